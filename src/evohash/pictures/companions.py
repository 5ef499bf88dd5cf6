"""What belongs to a picture but lies outside it: a Live Photo's film, a sidecar of edits or tags, a raw file."""

import glob
import os
import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from evohash.pictures.file_tags import file_tags
from evohash.pictures.folders import PICTURE_SUFFIX, picture_id, sha256_of

_FOLDER_NOTES = (".picasa.ini", "picasa.ini", "descript.ion", ".bridgelabelsandratings")  # with a line for each picture
_SIDECAR_FOLDERS = {".comments": "{}.xml", "@eadir": "{}@SynoEAStream", "captureone": "Settings*/{}.cos"}


class Companions:
    """They are looked for anew in each run, since they come and go while the picture stays as it is."""

    def __init__(self) -> None:
        self._listings: dict[Path, list[tuple[str, str]]] = {}

    def exist(self, picture: Path) -> bool:
        try:
            return bool(self._files(picture) or file_tags(picture))
        except OSError:
            return True

    def lost(self, picture: Path, others: list[Path]) -> str | None:
        """The reason to keep a picture, unless the `others` have the very same companions."""
        try:
            if file_tags(picture) - {each for other in others for each in file_tags(other)}:
                return "it has tags in the file system"
            for file in self._files(picture):
                if not any(_is_equal(file, each) for other in others for each in self._files(other)):
                    return f"{picture_id(Path(file.name))} belongs to it"
        except OSError:
            return "its tags or the files beside it cannot be read"
        return None

    def _files(self, picture: Path) -> list[Path]:
        folder, name, stem, suffix = picture.parent, picture.name.lower(), picture.stem.lower(), picture.suffix.lower()
        if folder not in self._listings:
            self._listings[folder] = sorted((each.lower(), each) for each in os.listdir(folder))

        def named(start: str, rest: str = "") -> Iterator[Path]:
            listing = self._listings[folder]
            after = map(listing.__getitem__, range(bisect_left(listing, (start, "")), len(listing)))
            for lowered, each in takewhile(lambda pair: pair[0].startswith(start), after):
                if re.fullmatch(rest, lowered[len(start) :]) and lowered != name:
                    yield folder / each

        # a.xmp, a.mov and a_hevc.mov; a.jpg.xmp, a.jpg(1).json and darktable's a_01.jpg.xmp.
        files = [*named(stem, rf"(_hevc|_3)?\.[^.]+|(_\d\d)?{re.escape(suffix)}[.(].+"), *named(f"._{name}")]
        files += named(stem.replace("img_", "img_o", 1), r"\.aae") if stem.startswith("img_") else ()
        # Google Takeout cuts long names short, and puts the number of a repeated name last.
        files += named(name[:46], r"\.json") if len(name) > 46 else ()
        if numbered := re.fullmatch(r"(.+)(\(\d+\))", stem):
            files += named(numbered[1] + suffix, rf".*{re.escape(numbered[2])}\.json")
        files = [file for file in files if not PICTURE_SUFFIX.fullmatch(file.suffix) or file.name.startswith("._")]
        for notes in (file for each in _FOLDER_NOTES for file in named(each)):
            files += [notes] * (os.fsencode(name) in notes.read_bytes().lower())
        for inner, pattern in _SIDECAR_FOLDERS.items():
            files += (file for each in named(inner) for file in each.glob(pattern.format(glob.escape(picture.name))))
        return [file for file in files if file.is_file()]


def _is_equal(one: Path, other: Path) -> bool:
    """Not filecmp, which remembers its answers."""
    # The notes of a folder may say different things of the two pictures.
    if one.name.lower() in _FOLDER_NOTES or one.suffix.lower() != other.suffix.lower():
        return False
    return one.samefile(other) or (one.stat().st_size == other.stat().st_size and sha256_of(one) == sha256_of(other))
