"""The files below a folder, and the ids that name them."""

import hashlib
import os
import re
import stat
from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from evohash.pictures.exclusions import Exclusions

PICTURE_SUFFIX = re.compile(
    r"\.(jpe?g|jpe|jfif|mpo|a?png|webp|hei[cf]|hif|avif|gif|tiff?|bmp|jp2|j2k|p[bgnp]m|psd|qoi|ico|tga)", re.IGNORECASE
)
RAW_SUFFIX = re.compile(
    r"\.(3fr|arw|cr[23w]|dc[rs]|dng|erf|fff|iiq|k25|kdc|mef|mos|mrw|nef|nrw|orf|pef|raf|rw[2l]|sr[2fw]|x3f)",
    re.IGNORECASE,
)
_ESCAPED = re.compile(r"[\x00-\x1f\x7f\udc80-\udcff]|\\(?=x[0-9a-f]{2})")

# Whatever lies in these is about to go, or is made from a picture elsewhere, so it must never be the copy to keep.
_BINS = {
    "recycle bin": r"\$recycle\.bin|recycler|[#@.]recycle(\.bin)?|recycle bin|@sharebin|trashbox|network trash folder"
    r"|\.trash(es|-\d+)?",
    "thumbnail folder": r"@eadir|\.?@__thumb|\.thumbnails|__macosx|.*\.lrdata",
    "system folder": r"system volume information|[#.]snapshots?|@recently-snapshot|@tmp",
}
# A program knows the files in these by their paths, and deletes them as it likes, so they neither go nor replace one.
_LIBRARIES = (
    r"(\.((migrated)?(photos?|ap)library|lrlibrary|lrcat-data|cocatalog|(imovie|tv|music)library|fcpbundle|theater"
    r"|rtfd|scriv|xcassets|dtbase2)|/(iphoto|photo booth) library|\.app/contents|\.library/images)/"
)
_IN_A_LIBRARY, _A_LIBRARY = re.compile(_LIBRARIES, re.IGNORECASE), re.compile(_LIBRARIES + "$", re.IGNORECASE)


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
    return next((kind for kind, names in _BINS.items() if re.fullmatch(names, name, re.IGNORECASE)), None)


def _why_skipped(folder: Path) -> str | None:
    if _A_LIBRARY.search(f"{folder.as_posix()}/"):
        return "a program's own library"
    return "hidden folder" if folder.name[0] == "." else _bin_kind(folder.name)


def in_libraries(ids: Iterable[str]) -> set[str]:
    """Those that lie in a program's own library, or lead there by a link."""
    resolved = cache(os.path.realpath)

    def real(id: str) -> str:
        folder, name = os.path.split(path := picture_path(id) if "\\" in id else id)
        return os.path.realpath(path) if os.path.islink(path) else os.path.join(resolved(folder), name)

    return {id for id in ids if _IN_A_LIBRARY.search(f"{id}\0{real(id)}".replace(os.sep, "/"))}


def ids_in(folder: Path, ids: Collection[str]) -> set[str]:
    """Those that lie in a folder to keep, under whatever name, or that a link in it leads to."""
    if not folder.is_dir():
        raise ValueError(f"Cannot keep {folder}: {'it is not a' if folder.exists() else 'there is no such'} folder.")
    roots, places = [real := folder.resolve()], {_identity(real)}
    for root in roots:
        for parent, folders, files in os.walk(root):
            for link in filter(os.path.islink, (os.path.join(parent, name) for name in folders + files)):
                target = Path(os.path.realpath(link))
                if not real.is_relative_to(target) and (place := _identity(target)) not in places:
                    places.add(place)
                    roots.append(target)

    @cache
    def holds(parent: Path) -> bool:
        return any(_identity(each) in places for path in (parent, parent.resolve()) for each in (path, *path.parents))

    def is_in(path: Path) -> bool:
        return holds(path.parent) or (len(places) > 1 and _identity(path) in places)

    if found := {id for id in ids if is_in(picture_path(id))}:
        return found
    raise ValueError(
        f"Cannot keep {folder}: none of the collection's pictures lies in it. If they have moved there, add it first."
    )


def _identity(path: Path) -> object:
    """The same under any spelling. Some network drives give every file the number 0."""
    try:
        facts = path.stat()
    except OSError:
        return path
    return (facts.st_dev, facts.st_ino) if facts.st_ino else os.path.realpath(path).casefold()


def is_in_a_bin(path: Path) -> bool:
    """A collection holds such a file if the user named it, or if an older release took it in."""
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
    """On most disks it changes with the bytes, even if a program puts the date of modification back."""
    return f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"


def shows_every_change(facts: os.stat_result) -> bool:
    """Whether `version_of` can be trusted. Windows gives the time of creation, and so may FAT's coarse clock."""
    return os.name != "nt" and facts.st_ctime_ns % 10**7 != 0


def sha256_of(path: Path) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def digest_if_readable(file: File) -> str:
    """Else empty: decoding it will name the cause."""
    try:
        return digest_of(file)
    except OSError:
        return ""


def digest_of(file: File) -> str:
    digest = sha256_of(picture_path(file.id))
    if not file.is_current():
        raise OSError("changed while it was read")
    return digest


@dataclass
class Listing:
    """`files` may or may not be pictures. `skipped` gives the reason for whatever is already known not to be one."""

    folders: list[str] = field(default_factory=list)
    files: dict[str, File] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    exclusions: Exclusions = field(default_factory=Exclusions)
    n_excluded: int = 0  # files and whole folders


def list_files(
    paths: Collection[str | os.PathLike[str]], *, leave_out: Path | None = None, exclusions: Exclusions | None = None
) -> Listing:
    """The files named and those below the folders named, each folder's in order of name."""
    listing, visited = Listing(exclusions=exclusions or Exclusions()), {leave_out.resolve()} if leave_out else set()
    for path in map(Path, paths):
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist.")
        path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        if listing.exclusions.match_named(path, is_alone=len(paths) == 1):
            listing.n_excluded += 1
        elif path.is_dir():
            listing.folders.append(picture_id(path))
            _walk(path, listing, visited)
        else:
            _list_file(path, listing)
    listing.exclusions.check_all_used()
    return listing


def _walk(root: Path, listing: Listing, visited: set[Path]) -> None:
    def is_alias(path: Path) -> bool:
        """A link to something that the walk meets under its own name, or that holds the whole folder."""
        if not os.path.islink(path):
            return False
        target = Path(os.path.realpath(path))
        if target.is_relative_to(root):
            between = target.parents[: len(target.relative_to(root).parts) - 1] if target != root else ()
            return os.path.exists(target) and not any(map(_why_skipped, between))
        return root.is_relative_to(target)

    def skip_folder(error: OSError) -> None:
        listing.skipped[picture_id(Path(error.filename))] = reason_of(error)

    for name, subfolders, files in os.walk(root, onerror=skip_folder, followlinks=True):
        folder = Path(name)
        if folder.resolve() in visited:
            subfolders.clear()
            continue
        visited.add(folder.resolve())
        for names in subfolders, files:
            wanted = [name for name in names if not listing.exclusions.match(folder / name)]
            listing.n_excluded += len(names) - len(wanted)
            names[:] = wanted
        skipped = {name: why for name in subfolders if (why := _why_skipped(folder / name))}
        listing.skipped |= {picture_id(folder / name): why for name, why in skipped.items()}
        subfolders[:] = sorted(name for name in subfolders if name not in skipped and not is_alias(folder / name))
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


def reason_of(error: Exception) -> str:
    return (error.strerror or str(error)).lower() if isinstance(error, OSError) else str(error)
