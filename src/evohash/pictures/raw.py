"""Camera raw files, developed by LibRaw through rawpy."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any, BinaryIO

from evohash.runtime.extras import require

EXTRA = "raw data"
SUFFIX = re.compile(
    r"\.(3fr|arw|cr[23w]|dc[rs]|dng|erf|fff|iiq|k25|kdc|mef|mos|mrw|nef|nrw|orf|pef|raf|rw[2l]|sr[2fw]|x3f)",
    re.IGNORECASE,
)
# Canon's three kinds, Fujifilm, Olympus and Panasonic. Most others begin as any TIFF does.
_OWN_START = re.compile(rb"II\*\0....CR|....ftypcrx |II....HEAPCCDR|FUJIFILMCCD|IIR[OS]|MMOR|IIU\0", re.DOTALL)
_OTHER_START = re.compile(rb"\xff\xd8\xff|\x89PNG|$")
_DNG_VERSION_TAG = re.compile(rb"II\*\0.*\x12\xc6\x01\0\x04\0\0\0\x01|MM\0\*.*\xc6\x12\0\x01\0\0\0\x04\x01", re.DOTALL)


def is_raw(path: str | os.PathLike[str], file: BinaryIO) -> bool:
    """The name counts too, since Pillow would take many raw files for a TIFF and read their thumbnail."""
    start = file.read(4096)
    file.seek(0)
    is_named_so = SUFFIX.fullmatch(PurePath(path).suffix) and not _OTHER_START.match(start)
    return bool(is_named_so or _OWN_START.match(start) or _DNG_VERSION_TAG.match(start))


@contextmanager
def opened(file: BinaryIO) -> Iterator[tuple[int, Callable[[], tuple[Any, tuple[int, int]]]]]:
    """The number of pixels, and a function that gives upright RGB values at half size and the full width and height."""
    with require("rawpy", "raw", "Reading camera raw files").RawPy() as shot:
        shot.open_buffer(file)
        sizes = shot.sizes
        size = (sizes.height, sizes.width) if sizes.flip & 4 else (sizes.width, sizes.height)
        yield sizes.width * sizes.height, lambda: (shot.postprocess(half_size=True, use_camera_wb=True), size)
