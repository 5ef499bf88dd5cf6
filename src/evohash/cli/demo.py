"""The demo command."""

from typing import Annotated, Any

from typer import Option

from evohash.cli.output import out, say
from evohash.hashers.registry import DEFAULT_METHOD, check_method

BASELINES = ("lsh", "itq")
SHOWN_QUERIES, SHOWN_NEIGHBORS = 2, 6


def demo(
    method: Annotated[
        list[str] | None,
        Option(
            "--method",
            metavar="NAME",
            help="The method to show beside lsh and itq. May be repeated.",
            show_default=f"rbpl-ece and {DEFAULT_METHOD}",
        ),
    ] = None,
    bits: Annotated[int, Option("--bits", metavar="N", min=1, max=64, help="Code length.")] = 16,
) -> None:
    """Learn codes for handwritten digits and search them. Needs no download."""
    from rich import box
    from rich.table import Column, Table

    from evohash.bench.demo import SHORTLIST, Demo, K

    methods = list(map(check_method, method or ("rbpl-ece", DEFAULT_METHOD)))
    methods = [name for name in BASELINES if name not in methods] + methods
    job = Demo()
    out.print(
        f"{len(job.queries)} handwritten digits search {len(job.base):,} others. "
        f"Each is 64 numbers (256 bytes), and gets a code of {bits} bits."
    )
    say("The first run compiles its kernels, which takes a while; later runs start at once.")
    figures = (Column(name, justify="right") for name in ("MAP", f"recall@{K}", "fit"))
    table = Table("method", *figures, box=box.SIMPLE_HEAD)
    for name in methods:
        outcome = job.run(name, bits)
        table.add_row(name, f"{outcome.map:.3f}", f"{outcome.recall:.3f}", f"{outcome.fit_seconds:.1f} s")
    out.print(table)
    out.print("MAP ranks by the codes alone; a digit's nearest 2% are relevant.")
    out.print(f"Recall is the share of the true {K} nearest found from a shortlist of {SHORTLIST}.\n")
    out.print(f"{'query':14}nearest, found with {methods[-1]}", style="bold")
    for query, found in zip(job.queries[:SHOWN_QUERIES], outcome.found, strict=False):
        for left, *right in zip(*map(_drawn, [query, *job.base[found[:SHOWN_NEIGHBORS]]]), strict=True):
            out.print(f"{left:14}{'  '.join(right)}".rstrip(), no_wrap=True)
        out.print()
    out.print("Now with your own vectors or pictures:", style="bold")
    out.print("  evohash build vectors.npy -o db\n  evohash search db queries.npy")


def _drawn(digit: Any) -> list[str]:
    """8 x 8 grey levels from 0 to 16, two pixels to a character."""
    shapes = " \u2580\u2584\u2588" if out.encoding.startswith("utf") else " '.#"
    ink = (digit.reshape(4, 2, 8) >= 8).astype(int)
    return ["".join(shapes[shape] for shape in top + 2 * bottom) for top, bottom in ink]
