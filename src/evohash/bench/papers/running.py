"""Match data to a paper's experiments, run those, and write the page."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evohash.bench import report
from evohash.bench.api import benchmark
from evohash.bench.cache import write_array
from evohash.bench.data import read_inputs
from evohash.bench.methods import check_methods, with_params
from evohash.bench.papers.comparing import Outcome, Section
from evohash.bench.papers.ece import ece_sections
from evohash.bench.papers.experiments import GIST_1M, MNIST, PAPERS, POSTER_SIFT, SIFT_1M, PaperSet
from evohash.bench.papers.poster import poster_sections
from evohash.bench.papers.stand_ins import DIGITS, PATCHES, StandIn
from evohash.bench.runs import check_lengths
from evohash.hashers.loading import load_hasher
from evohash.runtime.parameters import check_integer, check_name
from evohash.runtime.wording import counted, note

_VALIDATION_ROWS = 20_000
_OUTPUT = re.compile(r"report\.html|figure-.*-data-[12]\.(png|pdf|svg)")


@dataclass(frozen=True)
class Job:
    paper_set: PaperSet
    vectors: Any  # as `benchmark` takes them, or a StandIn
    labels: Any
    lengths: Sequence[int]
    n_runs: int = 1
    n_queries: int | None = None
    n_rows: int | None = None  # drawn from a stand-in


# ECE's time grows with the bits and with the square of the base, so it gets the lengths that the tables and trees need,
# and 800 base rows. The digits span 61 dimensions, too few for 64 bits of PCAH.
_SHORT_JOBS = {
    "ece": [
        Job(SIFT_1M, PATCHES, None, (16, 32, 48), n_queries=800, n_rows=1600),
        Job(GIST_1M, DIGITS, None, (16, 32, 48), n_queries=800, n_rows=1600),
    ],
    "poster": [
        Job(MNIST, DIGITS, None, MNIST.lengths[:-1], n_queries=400),
        Job(POSTER_SIFT, PATCHES, None, POSTER_SIFT.lengths, n_queries=400),
    ],
}


def reproduce(
    paper: str,
    sources: Sequence[Any],
    folder: Path,
    *,
    labels: Any = None,
    n_bits: Sequence[int] | None = None,
    n_runs: int | None = None,
    params: Mapping[str, Any] | None = None,
    force: bool = False,
    **running: Any,
) -> list[Section]:
    """Each of up to two `sources` gets the full protocol. With none, small stand-ins get a short one.

    `labels` are those of the first source, and `running` goes to `benchmark`.
    """
    paper = check_name("paper", paper, list(PAPERS))
    report.require_drawing()
    lengths = None if n_bits is None else check_lengths(n_bits)
    n_runs = None if n_runs is None else check_integer("n_runs", n_runs, 1)
    if len(sources) > 2:
        raise ValueError(f"A paper has two data sets, not {len(sources)}. For shards, name their folder.")
    if labels is not None and (paper == "ece" or not sources):
        raise ValueError("Labels serve only the poster's experiment, with a file of vectors. Leave them out.")
    _check_folder(folder, len(sources) or 2, force)

    jobs: list[Job] = []
    for place, source in enumerate(sources):
        own_labels = None if place else labels
        paper_set = _paper_set_for(paper, source, own_labels)
        if paper == "ece" and jobs:  # the second takes the place that is left
            paper_set = GIST_1M if jobs[0].paper_set is SIFT_1M else SIFT_1M
        jobs.append(Job(paper_set, source, own_labels, paper_set.lengths, paper_set.n_runs or 1))
    jobs = jobs or _SHORT_JOBS[paper]
    jobs = [replace(job, lengths=lengths or job.lengths, n_runs=n_runs or job.n_runs) for job in jobs]
    families = dict.fromkeys(family for job in jobs for family in job.paper_set.methods.values())
    changes = {method.family: method.params for method in with_params(check_methods(families.keys()), params or {})}
    if sources and paper == "ece" and not (n_runs or lengths):
        count = sum(len(job.paper_set.methods) * len(job.lengths) * job.n_runs for job in jobs)
        note(
            f"The full protocol is {counted(count, 'run')}, which take hours. If you stop, the same command resumes. "
            "--runs 1 --bits 32,48 is enough for the tables."
        )

    outcomes = [_run(job, folder / f"data-{place}", changes, force, running) for place, job in enumerate(jobs, 1)]
    sections = (ece_sections if paper == "ece" else poster_sections)(outcomes)
    contents: dict[str, str | bytes] = {
        f"{plot.name}.{suffix}": content
        for section in sections
        for plot in section.plots
        for suffix, content in plot.files.items()
    }
    contents["report.html"] = report.render("paper", paper=paper, sections=sections, outcomes=outcomes)
    for path in _outputs_in(folder):  # none may stay behind from another paper
        path.unlink()
    report.write_files(folder, contents)
    return sections


def _outputs_in(folder: Path) -> list[Path]:
    return sorted((path for path in folder.glob("*") if _OUTPUT.fullmatch(path.name)), reverse=True)


def _check_folder(folder: Path, n_sets: int, force: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file. Name a folder for the results.")
    if not force and (taken := _outputs_in(folder)):
        raise FileExistsError(f"{taken[0]} exists. Choose another folder, or add --force. Finished runs are reused.")
    for place in range(n_sets):
        report.check_folder(folder / f"data-{place + 1}", force)


def _paper_set_for(paper: str, source: Any, labels: Any) -> PaperSet:
    """Reading each source now finds a bad second one before hours are spent on the first."""
    unused: dict[str, Any] = dict.fromkeys(["protocol", "metric", "queries", "query_labels", "ground_truth", "train"])
    inputs = read_inputs(source, labels=labels, k=1, asks_for_recall=False, **unused)
    if paper == "poster":
        return POSTER_SIFT if inputs.labels is None else MNIST
    return GIST_1M if inputs.rows.shape[1] == GIST_1M.n_dimensions else SIFT_1M


def _run(job: Job, folder: Path, changes: dict[str, dict[str, Any]], force: bool, running: dict[str, Any]) -> Outcome:
    paper_set, vectors, labels = job.paper_set, job.vectors, job.labels
    stand_in = vectors if isinstance(vectors, StandIn) else None
    if stand_in:
        rows, classes = stand_in.load()
        drawn = np.sort(np.random.default_rng(0).permutation(len(rows))[: job.n_rows])
        labels = classes[drawn] if classes is not None and paper_set.n_labels else None
        vectors = folder / report.CACHE / f"{stand_in.name}.npy"
        vectors.parent.mkdir(parents=True, exist_ok=True)
        write_array(vectors, rows[drawn])
    run = partial(
        benchmark,
        vectors,
        protocol=paper_set.protocol,
        labels=labels,
        n_queries=job.n_queries,
        output=folder,
        plots=False,
        force=force,
        **running,
    )
    changed = {name: changes[family] for name, family in paper_set.methods.items() if changes[family]}
    params = {
        name: {"as_published": True} | paper_set.params.get(name, {}) | changed.get(name, {})
        for name in paper_set.methods
    }
    unset = [name for name in ("ECE", "RBPL-ECE") if name in params and "n_clusters" not in params[name]]
    if is_validated := bool(unset) and not stand_in:  # once for the data set, as in the paper, and not in each run
        trying = {"RBPL-ECE": {"n_rows": _VALIDATION_ROWS} | params["RBPL-ECE"] | {"n_clusters": "cv"}}
        trial = run(methods={"RBPL-ECE": "rbpl-ece"}, n_bits=paper_set.lengths[0], params=trying)
        for name in unset:
            params[name]["n_clusters"] = vars(load_hasher(trial.summary.records[0]["model"]))["n_clusters_"]
    results = run(methods=paper_set.methods, n_bits=job.lengths, n_runs=job.n_runs, params=params)
    return Outcome(paper_set, results, folder.name, stand_in and stand_in.description, changed, is_validated)
