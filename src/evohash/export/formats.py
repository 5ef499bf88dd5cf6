"""Exports of a collection or a model: the choice of format, and outputs that are whole or absent."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from evohash.collection.collection import BaseCollection, snapshot_of
from evohash.collection.storage.snapshot import Snapshot
from evohash.collection.stored_fields import check_shown
from evohash.export import files, postgres, sqlite
from evohash.export.rows import ExportRows
from evohash.files.writing import check_parent
from evohash.runtime.atomic import atomic_path

if TYPE_CHECKING:
    from evohash.hashers.base import Hasher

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


class Exported(NamedTuple):
    state: Snapshot
    files: list[Path]  # the one asked for, then the ids if its format cannot hold them


def export_collection(
    db: BaseCollection, path: Any, format: str | None, *, table: str, vectors: bool, show: Any, force: bool
) -> Exported:
    """Write one state of the collection."""
    with db.snapshot() as view:
        return _export_view(view, path, format, table, vectors, show, force)


def _export_view(
    db: BaseCollection, path: Any, format: str | None, table: str, vectors: bool, show: Any, force: bool
) -> Exported:
    path, state = Path(os.path.expanduser(path)), snapshot_of(db)
    format, names = format_of(path, format), _shown_names(state, show)
    if path.parent.resolve().is_relative_to(db.path.resolve()):
        raise ValueError(f"{path} is inside the collection, which keeps only its own files. Choose another place.")
    if format in MODEL_FORMATS or not (vectors or names):
        state.need_model("This export" if format in MODEL_FORMATS else "Without vectors or show, an export")
    if (names or (vectors and state.has_model)) and format not in _FORMATS_WITH_COLUMNS:
        what = "fields" if names else "vectors beside a model"
        raise ValueError(f"The format {format} has no room for {what}. These have: {', '.join(_FORMATS_WITH_COLUMNS)}.")
    if format in MODEL_FORMATS:
        return Exported(state, export_model(state.hasher, path, format, force=force, sources=state.private_as))
    # Where the format may not hold the ids. An earlier export's would be taken for these, and so are deleted.
    id_files = [Path(f"{path}.ids.npy"), Path(f"{path}.ids.json")] if format in ("npy", "faiss") else []
    for file in [path, *id_files]:
        _check_free(file, force)
    with ExitStack() as stack:
        if state.has_model:
            from evohash.hashers.traits import warn_if_hamming_misleads

            warn_if_hamming_misleads(state.hasher, "For codes that another tool will search, use rank-hash.")
        rows = ExportRows(db, names, table, vectors)
        has_id_file = format == "npy" or (id_files and rows.has_text_ids)
        written = [path, id_files.pop(rows.has_text_ids)] if has_id_file else [path]
        for file, write in zip(written, [_WRITERS[format], files.write_ids], strict=False):
            write(rows, stack.enter_context(atomic_path(file, [path, *state.private_as])))
    for file in id_files:
        file.unlink(missing_ok=True)
    return Exported(state, written)


def _shown_names(state: Snapshot, show: Any) -> list[str]:
    known = state.manifest.fields.numbers
    if isinstance(show, str):
        show = known if show == "all" and show not in known else [show]
    elif not isinstance(show, Iterable | None):
        raise ValueError(f"show must be a field's name, a list of names or 'all', not {show!r:.60}.")
    check_shown(state, names := [] if show is None else list(show))
    return list(dict.fromkeys(names))


def export_model(
    hasher: "Hasher", path: Path, format: str | None, *, table: str = "codes", force: bool, sources: Sequence[Path] = ()
) -> list[Path]:
    from evohash.export.onnx_model import onnx_model  # late, since these import scikit-learn
    from evohash.export.postgres_routines import encoder_script
    from evohash.export.python_source import python_source

    path = Path(os.path.expanduser(path))
    if (format := format_of(path, format)) not in (*MODEL_FORMATS, "pgvector"):
        raise ValueError(
            f"A model holds no codes to write as {format}. Export a collection, or choose onnx, python or pgvector."
        )
    _check_free(path, force)
    with atomic_path(path, sources) as scratch:
        if format == "model":
            hasher.save(scratch)
        elif format == "onnx":
            scratch.write_bytes(onnx_model(hasher))
        else:
            text = python_source(hasher) if format == "python" else encoder_script(hasher, table)
            scratch.write_bytes(text.encode())
    return [path]


def _check_free(path: Path, force: bool) -> None:
    check_parent(path)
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
