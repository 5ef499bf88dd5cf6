"""Results go to standard output and messages to standard error. A user's text is never markup or a control code."""

import csv
import errno
import io
import json
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from evohash.files.spreadsheet import as_text

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

Row = Sequence[Any]
_SHOWN_CHARACTERS = 200
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def write_any_text() -> None:
    """A file or a pipe gets UTF-8, whatever the locale. A terminal keeps its encoding, and spells out what it lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
        keeps_bytes = sys.stdout.errors == "surrogateescape" and encoding == "utf-8"  # of names that are not UTF-8
        sys.stdout.reconfigure(encoding=encoding, errors="surrogateescape" if keeps_bytes else "backslashreplace")


def printable(value: Any) -> str:
    """The text with control characters spelled out, so that it cannot drive the terminal."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(value))


def say(message: str, *, label: str = "", style: str = "") -> None:
    """A message on standard error. The terminal wraps it, so paths in it can be copied."""
    lines = "\n".join(map(printable, message.split("\n")))
    err.print(Text.assemble((f"{label}: " if label else "", style), lines), soft_wrap=True)


def note(message: str) -> None:
    say(message, label="Note", style="yellow")


def quoted(path: Path) -> str:
    """For a command that the user is to copy. Windows's shells differ on single quotes."""
    return subprocess.list2cmdline([path]) if os.name == "nt" else shlex.quote(str(path))


def since(start: float) -> str:
    return f"{time.monotonic() - start:,.1f} s"


def plain(values: Any) -> list[Any]:
    """An array as Python's values. A float32 keeps its own shortest digits: 0.1, not 0.10000000149."""
    is_narrow = values.dtype.kind == "f" and values.dtype.itemsize < 8
    return (values.astype(str).astype(float) if is_narrow else values).tolist()


def check_output(path: Path, force: bool, *, inputs: Iterable[str | Path | None] = ()) -> None:
    """Refuse, before any long work, an output file that cannot or may not be written."""
    from evohash.files.writing import check_parent

    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file to write.")
    check_parent(path)
    if os.path.lexists(path):
        if any(source and os.path.exists(source) and path.exists() and path.samefile(source) for source in inputs):
            raise ValueError(f"{path} is also an input. Choose another name for the output.")
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} is a pipe or a device. Name a file to write.")
        if not force:
            raise FileExistsError(f"{path} exists. Add --force to replace it.")


def print_rows(
    columns: Sequence[str], blocks: Iterable[Sequence[Row]], format: str = "table", *, fields: Sequence[str] = ()
) -> None:
    """Print blocks of rows as they come. Values are Python's own numbers, strings, booleans and lists of numbers.

    The values of `fields` follow those of the columns. They may be None, and are never rounded.
    """
    if fields:
        from evohash.export.fields import spelled
        from evohash.files.fields import headings, without_dates

        own, columns = len(columns), [*columns, *headings(fields, columns)]
        shown = {"json": without_dates, "csv": spelled}.get(format, lambda value: _field_text(spelled(value)))
        blocks = ([(*row[:own], *map(shown, row[own:])) for row in block] for block in blocks)
    try:
        {"table": _print_table, "csv": _print_csv, "json": _print_json}[format](columns, iter(blocks))
        sys.stdout.flush()
    except OSError as error:
        if os.name == "nt" and error.errno == errno.EINVAL and not error.filename:  # its word for a closed pipe
            raise BrokenPipeError(errno.EPIPE, error.strerror) from error
        raise


def _field_text(value: Any) -> str:
    """A table is for reading, so it shows only the start of a long text."""
    text = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[: _SHOWN_CHARACTERS - 3]}..."


def _print_csv(columns: Sequence[str], blocks: Any) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    block = next(blocks, ())  # a failure in the first block leaves no lone header
    writer.writerow(map(as_text, columns))
    while block is not None:
        writer.writerows(map(as_text, row) for row in block)
        block = next(blocks, None)


def _print_json(columns: Sequence[str], blocks: Any) -> None:
    opening = "[\n"
    for block in filter(None, blocks):
        sys.stdout.write(opening + ",\n".join(json.dumps(dict(zip(columns, row, strict=True))) for row in block))
        opening = ",\n"
    sys.stdout.write("[]\n" if opening == "[\n" else "\n]\n")


def _print_table(columns: Sequence[str], blocks: Any) -> None:
    """Rich's own table holds every row and cuts long ids; this one streams, and widens when it must."""
    widths: list[int] = []
    for block in filter(None, blocks):
        texts = [_column_texts(values) for values in zip(*block, strict=True)]
        to_right = [type(value) in (int, float) for value in block[0]]
        is_first, least = not widths, widths or list(map(cell_len, columns))
        widths = [max(width, *map(cell_len, column)) for width, column in zip(least, texts, strict=True)]
        if is_first:
            out.print(_aligned(list(map(printable, columns)), widths, to_right), style="bold", soft_wrap=True)
        sys.stdout.writelines(_aligned(row, widths, to_right) + "\n" for row in zip(*texts, strict=True))


def _column_texts(values: Sequence[Any]) -> list[str]:
    if isinstance(values[0], bool):
        return ["yes" if value else "no" for value in values]
    if isinstance(values[0], float):  # about five digits, with the decimal points in line
        largest = max(map(abs, values))
        style = ".3e" if 0 < largest < 1e-3 or largest >= 1e9 else f".{max(5 - len(f'{largest:.0f}'), 1)}f"
        return [format(value, style) for value in values]
    return list(map(printable, values))


def _aligned(texts: Sequence[str], widths: Sequence[int], to_right: Sequence[bool]) -> str:
    gaps = (" " * (width - cell_len(text)) for text, width in zip(texts, widths, strict=True))
    values = (gap + text if right else text + gap for text, gap, right in zip(texts, gaps, to_right, strict=True))
    return "  ".join(values).rstrip()
