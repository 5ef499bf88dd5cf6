"""Exports of a collection or a model: the choice of format, and outputs that are whole or absent."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from evohash.collection.storage.catalog import FILE_NAME
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.storage.store import Store
from evohash.export import files, postgres, sqlite
from evohash.export.fields import shown_names, state_with_fields
from evohash.export.onnx_model import onnx_model
from evohash.export.python_source import python_source
from evohash.export.rows import ExportRows
from evohash.files.writing import check_parent
from evohash.hashers.base import Hasher
from evohash.hashers.ranking import warn_if_hamming_misleads
from evohash.runtime.atomic import atomic_path

SUFFIXES = {
    "npy": [".npy"],
    "csv": [".csv"],
    "parquet": [".parquet", ".pq"],
    "faiss": [".faiss", ".index"],
    "sqlite-vec": [".sqlite", ".sqlite3", ".db"],
    "pgvector": [".sql"],
    "model": [".safetensors"],
    "python": [".py"],
    "onnx": [".onnx"],
}
MODEL_FORMATS = ("model", "python", "onnx")
_FORMATS_WITH_COLUMNS = ("csv", "parquet", "sqlite-vec", "pgvector")

_WRITERS: dict[str, Callable[[ExportRows, Path], None]] = {
    "npy": files.write_npy,
    "csv": files.write_csv,
    "parquet": files.write_parquet,
    "faiss": files.write_faiss,
    "sqlite-vec": sqlite.write_sqlite_vec,
    "pgvector": postgres.write_pgvector,
}


def format_of(path: Path, format: str | None) -> str:
    if format is None:
        for name, suffixes in SUFFIXES.items():
            if path.suffix.lower() in suffixes:
                return name
    elif (name := str(format).lower().replace("_", "-")) in SUFFIXES:
        return name
    cause = f"The name {path.name!r} does not tell the format" if format is None else f"There is no format {format!r}"
    choices = ", ".join(f"{name} ({suffixes[0]})" for name, suffixes in SUFFIXES.items())
    raise ValueError(f"{cause}. Choose one of {choices}.")


def id_files_of(path: Path, format: str) -> list[Path]:
    """Where integer ids and string ids go if the format may not hold them."""
    return [Path(f"{path}.ids.npy"), Path(f"{path}.ids.json")] if format in ("npy", "faiss") else []


class Exported(NamedTuple):
    state: Snapshot
    files: list[Path]  # the one asked for, then the ids if its format cannot hold them


def export_collection(
    store: Store,
    path: str | os.PathLike[str],
    format: str | None,
    *,
    table: str = "codes",
    vectors: bool = False,
    show: Any = (),
    force: bool = False,
) -> Exported:
    """Write one state of the collection."""
    path = Path(os.path.expanduser(path))
    format = format_of(path, format)
    names = shown_names(store.snapshot(), show)
    if format in MODEL_FORMATS or not (vectors or names):
        store.snapshot().need_model(
            "Without vectors or show, an export" if format not in MODEL_FORMATS else "This export"
        )
    if path.parent.resolve().is_relative_to(store.folder.resolve()):
        raise ValueError(f"{path} is inside the collection, which keeps only its own files. Choose another place.")
    check_parent(path)
    _check_free(path, force)
    mode = _shared_mode(store.folder)
    if (names or (vectors and store.snapshot().has_model)) and format not in _FORMATS_WITH_COLUMNS:
        what = "fields" if names else "vectors beside a model"
        raise ValueError(f"The format {format} has no room for {what}. These have: {', '.join(_FORMATS_WITH_COLUMNS)}.")
    with state_with_fields(store, names, path.parent) as (state, fields):
        if format in MODEL_FORMATS:
            return Exported(state, export_model(state.hasher, path, format, force=force, mode=mode))
        if state.has_model:
            warn_if_hamming_misleads(state.hasher, "For codes that another tool will search, use rank-hash.")
        return Exported(state, _write_rows(ExportRows(state, table, vectors, fields), path, format, force, mode))


def _write_rows(rows: ExportRows, path: Path, format: str, force: bool, mode: int) -> list[Path]:
    id_files = id_files_of(path, format)
    written = [path, id_files[rows.has_text_ids]] if format == "npy" or (id_files and rows.has_text_ids) else [path]
    stale = [file for file in id_files if file not in written]  # an earlier export's ids would be taken for these
    for file in written + stale:
        _check_free(file, force)
    with ExitStack() as renames:
        for file, write in zip(written, [_WRITERS[format], files.write_ids], strict=False):
            write(rows, renames.enter_context(_new_file(file, mode & _mode_of(path))))
    for file in stale:
        file.unlink(missing_ok=True)
    return written


def export_model(
    hasher: Hasher, path: Path, format: str | None, *, table: str = "codes", force: bool = False, mode: int = 0o666
) -> list[Path]:
    path = Path(os.path.expanduser(path))
    format = format_of(path, format)
    if format not in (*MODEL_FORMATS, "pgvector"):
        raise ValueError(
            f"A model holds no codes to write as {format}. Export a collection, or choose onnx, python or pgvector."
        )
    _check_free(path, force)
    if format == "model":
        with _new_file(path, mode) as scratch:
            hasher.save(scratch)
        return [path]
    if format == "onnx":
        content = onnx_model(hasher)
    else:
        content = (python_source(hasher) if format == "python" else postgres.encoder_script(hasher, table)).encode()
    with _new_file(path, mode) as scratch:
        scratch.write_bytes(content)
    return [path]


def _check_free(path: Path, force: bool) -> None:
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder, a pipe or a device. Name a file to write.")
    if os.path.lexists(path) and not force:
        raise FileExistsError(f"{path} exists. Pass force=True to replace it.")
    for log in map(Path, (f"{path}-wal", f"{path}-journal")):  # SQLite would replay it into the new file
        if log.exists():
            raise FileExistsError(
                f"{log} exists, so a program has {path.name} open or did not close it. Close that program, or delete "
                f"{log.name} if none runs, or choose another name."
            )


def _mode_of(path: Path) -> int:
    return path.stat().st_mode & 0o777 if path.exists() else 0o777


def _shared_mode(folder: Path) -> int:
    """Whoever cannot read the collection may not read its export."""
    readers = (_mode_of(folder) & 0o011) << 2 & _mode_of(folder / FILE_NAME)
    return 0o600 | readers | readers >> 1


@contextmanager
def _new_file(path: Path, mode: int) -> Iterator[Path]:
    """At no moment open to more people than `mode` allows, or than the file that it replaces was."""
    mode = mode & _mode_of(path) & 0o666 | 0o600
    with atomic_path(path) as scratch:
        scratch.touch(mode)
        scratch.chmod(mode & _mode_of(scratch))
        yield scratch
        scratch.chmod(mode & _mode_of(scratch))  # a writer may have put another file in its place
