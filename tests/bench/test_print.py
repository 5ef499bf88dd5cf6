"""Tables and figures as a paper takes them."""

import re
import shutil
import subprocess
import time

import numba
import numpy as np
import pytest

from evohash import benchmark
from evohash.bench.plots import styles_of
from evohash.bench.rankers import timed

ROWS = np.random.default_rng(0).normal(size=(200, 100)).astype(np.float32)
PAPER = r"""\documentclass[%s]{%s}
\begin{document}
Table~\ref{tab:vectors-map} and table~\ref{tab:vectors-costs-16}.
\input{tables}
\end{document}
"""
NAMES = [r"=<b>$x_1$[red]|&%#~^\{}", "W" * 60, "A method whose name takes up many more words than most do"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Long names, many lengths, and more rows than a page has."""
    folder, lengths = tmp_path_factory.mktemp("paper"), range(8, 88, 8)
    codes = {name: [ROWS[:, first : first + bits] > 0 for bits in lengths for first in (0, 9)] for name in NAMES}
    codes |= {f"Tool {number}": ROWS[:, number : number + 16] > 0 for number in range(50)}
    benchmark(ROWS, methods="lsh", codes=codes, n_runs=2, output=folder, plots=False)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("style", [("twocolumn", "article"), ("conference", "IEEEtran")], ids=lambda style: style[1])
def test_the_tables_compile_and_fit_a_page_of_two_columns(style, folder):
    if not shutil.which("pdflatex") or subprocess.run(["kpsewhich", f"{style[1]}.cls"], check=False).returncode:
        pytest.skip(f"pdflatex with {style[1]} is not installed")
    (folder / "paper.tex").write_text(PAPER % style)
    for _ in range(2):  # the second run resolves the labels
        done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=folder, capture_output=True, check=False)
        assert done.returncode == 0, done.stdout[-2000:]
    log = (folder / "paper.log").read_text(errors="replace")
    assert not re.findall(r"Overfull.*|.*too large.*|.*multiply.defined.*|.*undefined references.*", log)
    source = (folder / "tables.tex").read_text()
    assert source.count(r"\label{") == source.count(r"\begin{tabular}") > 20


def test_a_method_keeps_its_look_whatever_it_is_compared_with():
    def styles(methods, **options):
        return styles_of(benchmark(ROWS, methods=methods, n_bits=8, **options).summary.series)

    few, more = styles(["itq"]), styles(["lsh", "itq(n_rounds=1)", "itq"], ranks=["hamming", "asymmetric"])
    assert few["itq", "hamming"] == more["itq", "hamming"]
    assert few["itq", "hamming"] == styles({"Short ITQ": "itq(n_rounds=1)"})["Short ITQ", "hamming"]
    assert more["itq", "hamming"].colour == more["itq", "asymmetric"].colour
    assert len(set(more.values())) == 6 == 2 * len({style.colour for style in more.values()})


def test_the_costs_leave_out_compiling():
    kernel, start = numba.njit(lambda values: values.sum()), time.perf_counter()
    total, seconds = timed(lambda: kernel(np.ones(3)))
    assert total == 3
    assert 0 < seconds < (time.perf_counter() - start) / 2
