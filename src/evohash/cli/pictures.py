"""The `features` command, and what the other commands need to take pictures."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, confirm

import evohash
from evohash.cli.options import Force, Jobs, expand
from evohash.cli.output import check_output, note, print_rows, say
from evohash.runtime.wording import counted, listed

if TYPE_CHECKING:
    from evohash.pictures.advice import Copy
    from evohash.pictures.describing import PictureTable
    from evohash.pictures.duplicates import Findings
    from evohash.pictures.trashing import Plan

PICTURES = "Pictures"
# JPEG, PNG, GIF, WebP, HEIC and AVIF, as downloads without a usable name begin.
PICTURE_START = re.compile(
    rb"\xff\xd8\xff[\xc0-\xfe]|\x89PNG\r\n|GIF8[79]a|RIFF....WEBP|....ftyp(hei|mif|avi)", re.DOTALL
)

Features = Annotated[
    str | None,
    Option(
        "--features",
        metavar="NAME",
        help="How pictures become vectors: gist, dinov2 or dinov2:FOLDER.",
        show_default="gist",
        rich_help_panel=PICTURES,
    ),
]
Exclude = Annotated[
    list[str] | None,
    Option(
        "--exclude",
        metavar="PATTERN",
        help="Leave out a name or a path, such as Screenshots or '*.gif', also in `add`. Repeatable.",
        rich_help_panel=PICTURES,
    ),
]
Keep = Annotated[
    list[str] | None,
    Option(
        "--keep",
        metavar="FOLDER",
        help="Nothing in it goes, and its copy is the one to stay. Repeatable.",
        rich_help_panel=PICTURES,
    ),
]
Trash = Annotated[
    bool, Option("--trash", help="Move what can go to the system's bin, after asking.", rich_help_panel=PICTURES)
]
EditedTable = Annotated[
    Path | None,
    Argument(metavar="TABLE", help="With --trash: your edit of what --format csv printed.", show_default=False),
]
Yes = Annotated[bool, Option("--yes", help="With --trash: do not ask.", rich_help_panel=PICTURES)]
Prune = Annotated[
    bool, Option("--prune", help="Drop the rows of these folders' deleted pictures.", rich_help_panel=PICTURES)
]
Html = Annotated[
    Path | None, Option("--html", metavar="FILE", help="Also write a page of thumbnails.", rich_help_panel=PICTURES)
]
Details = Annotated[
    bool, Option("--details", help="In CSV too, say what kind of copy each picture is.", rich_help_panel=PICTURES)
]
Turned = Annotated[
    bool | None,
    Option(
        "--turned/--no-turned",
        metavar="",
        help="Rank every picture by the nearest of its eight turns and mirrorings, or only as it is.",
        show_default="turned copies count, with gist",
        rich_help_panel=PICTURES,
    ),
]

Sources = Sequence[str | Path]


def are_pictures(sources: Sources) -> bool:
    """Whether a picture or a folder of them is among the arguments. Other files are then listed as skipped."""
    return any(not _holds_shards(path) if path.is_dir() else _is_picture(path) for path in expand(sources))


def _holds_shards(folder: Path) -> bool:
    """Whether vector files outnumber the pictures among its first files."""
    from evohash.collection.storage.catalog import is_collection
    from evohash.files.formats import SIDE_SUFFIXES, VECTOR_SUFFIXES, files_below
    from evohash.files.opening import format_suffix

    files = list(islice(files_below(folder), 1000))
    suffixes = list(map(format_suffix, files))
    if is_collection(folder) or (suffixes and set(suffixes) <= SIDE_SUFFIXES):
        return len(files) > 1 and not is_collection(folder)
    n_shards = sum(suffix in VECTOR_SUFFIXES for suffix in suffixes)
    return n_shards > 0 and n_shards > sum(map(_is_picture, files))


def _is_picture(path: Path) -> bool:
    from evohash.pictures.folders import PICTURE_SUFFIX, RAW_SUFFIX

    if PICTURE_SUFFIX.fullmatch(path.suffix) or RAW_SUFFIX.fullmatch(path.suffix):
        return True
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return bool(PICTURE_START.match(file.read(12)))


def _picture_paths(sources: Sources) -> list[Path]:
    from evohash.collection.storage.catalog import is_collection

    paths = expand(sources)
    if len(paths) == 1 and is_collection(paths[0]):  # among others, a pattern may have caught it
        raise ValueError(f"{paths[0]} is a collection, not a folder of pictures.")
    return paths


def our_pixel_limit() -> AbstractContextManager[None]:
    """TIFF's and WebP's decoders heed Pillow's own limit, which the library leaves to its host. Here that is us."""
    from evohash.pictures.loading import MAX_PIXELS, borrowed_setting, pillow

    limit = pillow(), "MAX_IMAGE_PIXELS"
    return borrowed_setting("pixels", partial(getattr, *limit), partial(setattr, *limit), MAX_PIXELS)


def read_pictures(
    sources: Sources,
    *,
    features: str | None = None,
    recipe: dict[str, Any] | None = None,
    jobs: int = -1,
    exclude: Sequence[str] = (),
    **options: Any,
) -> "PictureTable":
    """Describe pictures by a model's `recipe` or, with no model yet, by `features`."""
    from evohash.pictures.describing import describe_listing, make_recipe
    from evohash.pictures.exclusions import Exclusions
    from evohash.pictures.folders import list_files

    listing = list_files(_picture_paths(sources), exclusions=Exclusions.typed(exclude))
    with our_pixel_limit():
        table = describe_listing(listing, recipe or make_recipe(features), jobs, **options)
    _report_skipped(sources, table.skipped, len(table.ids), listing.n_excluded)
    return table


def add_pictures(db: "evohash.Collection", sources: Sources, *, prune: bool = False) -> None:
    """With no sources, every remembered folder is looked at again."""
    with our_pixel_limit():
        update = evohash.PictureCollection(db).update(_picture_paths(sources) or None, prune=prune)
    found = update.new + update.changed + update.unchanged + update.moved + update.gone
    _report_skipped(sources or [f"the folders of {db.path}"], update.skipped, found, update.excluded)
    others = f", {update.moved:,} moved" * bool(update.moved) + f", {update.gone:,} pruned" * prune
    say(
        f"{update.new:,} new, {update.changed:,} changed, {update.unchanged:,} unchanged{others}. "
        f"{db.path} holds {counted(len(db), 'picture')}."
    )
    if update.gone and not prune:
        note(f"Still listed, though deleted: {counted(update.gone, 'picture')}. Add --prune to drop such rows.")


def tidy_copies(
    db: "evohash.Collection",
    where: Any,
    format: str,
    *,
    details: bool,
    html: Path | None,
    keep: Sequence[str] | None,
    trash: bool,
    table: Path | None,
    yes: bool,
) -> None:
    """`duplicates`, for pictures."""
    from evohash.pictures.bins import send2trash
    from evohash.pictures.duplicates import find_copies
    from evohash.pictures.galleries import write_duplicates_gallery
    from evohash.pictures.trashing import plan_of, plan_of_table, read_table

    if trash:
        send2trash()
    edits = read_table(table, db) if table else None
    with our_pixel_limit():
        findings = find_copies(db, where, [folder for text in keep or () for folder in _folders(text)])
        if html:
            write_duplicates_gallery(html, findings)
            say(f"Wrote {html}.")
    if edits:
        plan = plan_of_table(db, findings.groups, edits)
        print_rows(["id", "copy_that_stays"], [[(copy.id, keeper.id) for copy, keeper in plan.moves]], format)
    else:
        _print_copies(findings, format, details)
    if trash:
        _trash(db, plan if edits else plan_of(findings.groups), yes)


def _folders(text: str) -> list[Path]:
    if not text:  # a shell's variable that is not set
        raise ValueError("--keep needs a folder, but is empty.")
    return expand([text])


def _trash(db: "evohash.Collection", plan: "Plan", yes: bool) -> None:
    from rich.filesize import decimal

    from evohash.pictures.trashing import carry_out

    sizes = {copy.id: os.path.getsize(copy) if copy.keep else copy.frees for copy, _ in plan.moves}
    if own := [copy for copy, _ in plan.moves if copy.keep]:
        note(f"The table drops {counted(len(own), 'file')} that evohash would keep: {listed(list(map(str, own)))}.")
    if plan.moves:
        say(f"To move to the bin: {counted(len(sizes), 'file')}, {decimal(sum(sizes.values()))}.")
        if not yes and not (sys.stdin and sys.stdin.isatty()):
            raise ValueError("Nothing was moved, since there is no terminal to ask on. Add --yes to go ahead.")
        if not yes and not confirm("Move them?", err=True):
            return say("Nothing was moved.")
    done = carry_out(db, plan)
    for id, reason in done.stayed.items():
        say(f"{id}: {reason}", label="Stayed", style="yellow")
    moved = f"Moved {counted(len(done.moved), 'file')} to the bin."
    freed = f" Emptying it frees {decimal(sum(map(sizes.__getitem__, done.moved)))}." * bool(done.moved)
    say(f"{moved}{freed} {done.log} lists what went where." if done.log else "Nothing was moved.")
    if done.stayed:
        raise ValueError(f"{counted(len(done.stayed), 'file')} could not go.")


def _print_copies(findings: "Findings", format: str, details: bool) -> None:
    from rich.filesize import decimal

    from evohash.pictures.galleries import summary_of

    def details_of(copy: "Copy") -> tuple[Any, ...]:
        changes, reason = ", ".join(copy.changes), copy.kept_because
        if format == "table":
            remarks = filter(None, [changes, reason and f"kept because {reason}"])
            return copy.kind, "" if copy.keep else decimal(copy.frees), "; ".join(remarks)
        if format == "json":
            return copy.kind, copy.copy_of, copy.changes, reason, copy.frees
        return (copy.kind, copy.copy_of or "", changes, reason or "", copy.frees) if details else ()

    more = (
        ["kind", "frees", "remarks"] if format == "table" else ["kind", "copy_of", "changes", "kept_because", "frees"]
    )
    groups = findings.groups
    rows = [(number, copy.id, copy.keep, *details_of(copy)) for number, group in enumerate(groups, 1) for copy in group]
    print_rows(["group", "id", "keep", *more * (details or format != "csv")], [rows], format)
    say(summary_of(findings, f"{counted(len(groups), 'group')} of {counted(len(rows), 'row')} in all."))


def _report_skipped(sources: Sources, skipped: Mapping[str, str], found: int, n_excluded: int = 0) -> None:
    for id, reason in sorted(skipped.items()):
        say(f"{id}: {reason}", label="Skipped", style="yellow")
    if n_excluded:
        say(f"Files and folders left out by --exclude: {n_excluded:,}.")
    if not found:
        hint = " Vector files are read only if they are named themselves." if any(map(os.path.isdir, sources)) else ""
        raise ValueError(f"Found no picture that can be read in {', '.join(map(str, sources))}.{hint}")


def features(
    pictures: Annotated[list[str], Argument(metavar="PICTURES", help="Folders of pictures, or picture files.")],
    output: Annotated[
        Path, Option("-o", "--output", metavar="VECTORS", help="A .npy, .npz, .csv, .fvecs or .bvecs file to write.")
    ],
    features: Annotated[
        str, Option("--features", metavar="NAME", help="gist, dinov2, dinov2:FOLDER, or sift for local descriptors.")
    ] = "gist",
    jobs: Jobs = -1,
    force: Force = False,
) -> None:
    """Write the feature vectors of pictures to a file."""
    from evohash.pictures.features import row_list_path, sift_of_listing, write_features
    from evohash.pictures.folders import list_files

    is_sift = features.lower() == "sift"
    row_list = row_list_path(output, is_sift)
    for path in filter(None, (output, row_list)):
        check_output(path, force)
    if is_sift:
        with our_pixel_limit():
            vectors, row_counts, skipped = sift_of_listing(list_files(_picture_paths(pictures)), jobs)
        _report_skipped(pictures, skipped, len(row_counts))
        if not len(vectors):
            raise ValueError("SIFT found no keypoints: the pictures are too small or too plain.")
    else:
        table = read_pictures(pictures, features=features, jobs=jobs)
        vectors, row_counts = table.vectors, dict.fromkeys(table.ids, 1)
    write_features(output, vectors, row_counts, row_list)
    say(
        f"Wrote {len(vectors):,} x {vectors.shape[1]} values from {counted(len(row_counts), 'picture')} to {output}."
        + (f" {row_list} lists each picture's rows." if row_list else "")
    )
