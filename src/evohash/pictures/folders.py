"""The files below a folder, and the ids that name them."""

import hashlib
import os
import re
import stat
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from pathlib import Path

_ESCAPED = re.compile(r"[\x00-\x1f\x7f\udc80-\udcff]|\\(?=x[0-9a-f]{2})")

# Whatever lies in these is about to go, or is made from a picture elsewhere, so it must never be the copy to keep.
_BINS = {
    "recycle bin": r"\$recycle\.bin|recycler|[#@.]recycle(\.bin)?|recycle bin|@sharebin|trashbox|network trash folder"
    r"|\.trash(es|-\d+)?",
    "thumbnail folder": r"@eadir|\.?@__thumb|\.thumbnails|__macosx|.*\.lrdata",
    "system folder": r"system volume information|[#.]snapshots?|@recently-snapshot|@tmp",
}
_BIN_NAMES = {kind: re.compile(names, re.IGNORECASE) for kind, names in _BINS.items()}


def picture_id(path: Path) -> str:
    r"""The absolute path as printable text. Control characters and bytes that are not UTF-8 become \xNN."""
    text = os.fsencode(path.as_posix()).decode("utf-8", "surrogateescape")
    return _ESCAPED.sub(lambda found: f"\\x{ord(found[0]) & 0xFF:02x}", text)


def picture_path(id: str) -> Path:
    """The inverse of `picture_id`."""
    return Path(os.fsdecode(re.sub(rb"\\x([0-9a-f]{2})", lambda found: bytes([int(found[1], 16)]), id.encode())))


def id_of(picture: str | os.PathLike[str], ids: Container[str]) -> str:
    """The id that a user means by an id or by any path."""
    if isinstance(picture, str) and picture in ids:
        return picture
    path = Path(os.path.expanduser(picture))
    own = picture_id(path.parent.resolve() / path.name)
    return own if own in ids else picture_id(path.resolve())


def _bin_kind(name: str) -> str | None:
    return next((kind for kind, names in _BIN_NAMES.items() if names.fullmatch(name)), None)


def _why_skipped(name: str) -> str | None:
    return "hidden folder" if name[0] == "." else _bin_kind(name)


def is_in_a_bin(path: Path) -> bool:
    """Such a file was named by the user, or added by release 0.1."""
    return any(map(_bin_kind, path.parts[:-1])) or "/.local/share/Trash/" in path.as_posix()


@dataclass(frozen=True, slots=True)
class File:
    id: str
    size: int
    modified_ns: int

    def is_current(self) -> bool:
        """Whether the file is still there, and unchanged."""
        try:
            facts = picture_path(self.id).stat()
        except OSError:
            return False
        return (facts.st_size, facts.st_mtime_ns) == (self.size, self.modified_ns)


def version_of(facts: os.stat_result) -> str:
    """Changes with the bytes, even if a program puts the date of modification back."""
    return f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"


def digest_of(file: File) -> str:
    with open(picture_path(file.id), "rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    if not file.is_current():
        raise OSError("changed while it was read")
    return digest


@dataclass
class Listing:
    """`files` may or may not be pictures. `skipped` gives the reason for whatever is already known not to be one."""

    folders: list[str] = field(default_factory=list)
    files: dict[str, File] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)


def list_files(paths: Iterable[str | os.PathLike[str]], *, leave_out: Path | None = None) -> Listing:
    """The files named and those below the folders named, each folder's in order of name."""
    listing, visited = Listing(), {leave_out.resolve()} if leave_out else set()
    for path in map(Path, paths):
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist.")
        if path.is_dir():
            listing.folders.append(picture_id(path.resolve()))
            _walk(path.resolve(), listing, visited)
        else:
            _list_file(path.parent.resolve() / path.name, listing)
    return listing


def _walk(root: Path, listing: Listing, visited: set[Path]) -> None:
    def is_alias(path: Path) -> bool:
        """A link to something that the walk meets under its own name, or that holds the whole folder."""
        if not os.path.islink(path):
            return False
        target = Path(os.path.realpath(path))
        if target.is_relative_to(root):
            return os.path.exists(target) and not any(map(_why_skipped, target.relative_to(root).parts[:-1]))
        return root.is_relative_to(target)

    def skip_folder(error: OSError) -> None:
        listing.skipped[picture_id(Path(error.filename))] = reason_of(error)

    for name, subfolders, files in os.walk(root, onerror=skip_folder, followlinks=True):
        folder = Path(name)
        if folder.resolve() in visited:
            subfolders.clear()
            continue
        visited.add(folder.resolve())
        listing.skipped |= {picture_id(folder / name): why for name in subfolders if (why := _why_skipped(name))}
        subfolders[:] = sorted(name for name in subfolders if not _why_skipped(name) and not is_alias(folder / name))
        for path in (folder / name for name in sorted(files)):
            if not is_alias(path):
                _list_file(path, listing)


def _list_file(path: Path, listing: Listing) -> None:
    id = picture_id(path)
    try:
        facts = path.stat()
    except OSError as error:
        listing.skipped[id] = reason_of(error)
        return
    if stat.S_ISREG(facts.st_mode):
        listing.files[id] = File(id, facts.st_size, facts.st_mtime_ns)
    else:  # reading a pipe would wait for ever
        listing.skipped[id] = "not a regular file"


def reason_of(error: OSError) -> str:
    return (error.strerror or str(error)).lower()
