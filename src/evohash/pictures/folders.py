"""The files below a folder, and the ids that name them."""

import os
import re
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

_ESCAPED = re.compile(r"[\x00-\x1f\x7f\udc80-\udcff]|\\(?=x[0-9a-f]{2})")


def picture_id(path: Path) -> str:
    r"""The absolute path as printable text. Control characters and bytes that are not UTF-8 become \xNN."""
    text = os.fsencode(path.as_posix()).decode("utf-8", "surrogateescape")
    return _ESCAPED.sub(lambda found: f"\\x{ord(found[0]) & 0xFF:02x}", text)


def picture_path(id: str) -> Path:
    """The inverse of `picture_id`."""
    return Path(os.fsdecode(re.sub(rb"\\x([0-9a-f]{2})", lambda found: bytes([int(found[1], 16)]), id.encode())))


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
            return os.path.exists(target) and not any(part[0] == "." for part in target.relative_to(root).parts[:-1])
        return root.is_relative_to(target)

    def skip_folder(error: OSError) -> None:
        listing.skipped[picture_id(Path(error.filename))] = reason_of(error)

    for name, subfolders, files in os.walk(root, onerror=skip_folder, followlinks=True):
        folder = Path(name)
        if folder.resolve() in visited:
            subfolders.clear()
            continue
        visited.add(folder.resolve())
        # Hidden folders hold the trash and thumbnail caches, whose copies must never be the ones to keep.
        listing.skipped |= {picture_id(folder / name): "hidden folder" for name in subfolders if name[0] == "."}
        subfolders[:] = sorted(name for name in subfolders if name[0] != "." and not is_alias(folder / name))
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
