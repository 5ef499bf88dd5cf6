"""Patterns for the files and folders to leave out. See docs/reference/pictures.md."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from evohash.runtime.wording import note

_WILDCARDS = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}  # no [ ], so that "Photos [2020]" is a name


class Exclusions:
    """Each of the `patterns` is a whole path, with its links resolved, or else the end of one.

    `folders` are those that a collection has taken in already.
    """

    def __init__(self, patterns: Iterable[str] = (), folders: Iterable[Path] = ()) -> None:
        self.patterns = {pattern: _expression(pattern) for pattern in patterns}
        self._folders, self._unused = set(folders), dict[str, str]()

    @classmethod
    def typed(cls, texts: Iterable[str | os.PathLike[str]]) -> Self:
        patterns = {_pattern(os.fspath(text)): os.fspath(text) for text in texts}
        (own := cls(patterns))._unused = patterns
        return own

    @classmethod
    def remembered(cls, patterns: Sequence[Path], folders: Sequence[Path], named: Sequence[Path]) -> Self:
        """A folder that is gone may be among the `named` under a new name, so its patterns hold for those too."""
        gone = [folder for folder in folders if not folder.is_dir()]
        ends = [path.relative_to(old) for path in patterns for old in gone if old in path.parents]
        new = [path for path in map(Path.resolve, named) if path not in folders and path.is_dir()]
        return cls(map(Path.as_posix, [*patterns, *(folder / end for folder in new for end in ends)]), folders)

    def match(self, path: Path) -> bool:
        names = {_composed(each.as_posix()) for each in (path, Path(os.path.realpath(path)))} if self.patterns else ()
        found = [pattern for pattern, expression in self.patterns.items() if any(map(expression.search, names))]
        for pattern in found:
            self._unused.pop(pattern, None)
        return bool(found)

    def match_named(self, path: Path, *, is_alone: bool) -> bool:
        """A shell's `Pictures/*` names what is to be left out too. The names above a folder of pictures never count."""
        if not self.patterns or path in self._folders:
            return False
        if inner := [each for each in (path, *path.parents) if not self._folders.isdisjoint(each.parents)]:
            return any(map(self.match, inner))
        return not (is_alone and path.is_dir()) and self.match(path)

    def check_all_used(self) -> None:
        for pattern, text in self._unused.items():
            if not re.search(r"[*?]", text) and not (os.path.isabs(pattern) and os.path.lexists(pattern)):
                raise ValueError(
                    f"Cannot exclude {text}: there is no such file or folder among the pictures. "
                    "Check its spelling. A pattern for what may come later needs a * or a ?."
                )
            note(f"So far, nothing is left out by {text}.")


def _pattern(text: str) -> str:
    path = Path(os.path.expanduser(text))
    is_from_here = re.match(r"\.\.?([/\\]|$)", text) or (len(path.parts) > 1 and os.path.isdir(path.parts[0]))
    if path.anchor or is_from_here:
        return Path(os.path.realpath(path)).as_posix()
    if not path.parts:
        raise ValueError("A pattern to exclude cannot be empty.")
    return re.sub(r"^(\*+/)+|(/\*+)+$", "", path.as_posix())  # */Old/* is Old, but not one above the pictures


def _expression(pattern: str) -> re.Pattern[str]:
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", _composed(pattern))
    body = "".join(_WILDCARDS.get(part) or re.escape(part) for part in parts)
    return re.compile(rf"\A{body}(/|\Z)" if os.path.isabs(pattern) else rf"/{body}\Z", re.IGNORECASE | re.DOTALL)


def _composed(text: str) -> str:
    """A Mac may store an accent apart from its letter."""
    return unicodedata.normalize("NFC", text)
