"""Picture files as a viewer shows them: upright, opaque, 8-bit RGB."""

import io
import os
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

import numpy as np

from evohash.pictures.folders import RAW_SUFFIX
from evohash.pictures.holdings import Holdings, holdings_of
from evohash.runtime.extras import MissingExtraError, require
from evohash.runtime.locks import fork_safe_lock, holding
from evohash.runtime.threads import borrowed

if TYPE_CHECKING:
    from PIL.Image import Image as Image
else:
    Image = Any  # Pillow is an extra

MAX_PIXELS = 250_000_000
RAW = "raw data"  # the `extra` of a camera's raw file

# Pillow knows more, but hands some to other programs (EPS) and takes data files for others (HDF5).
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "TIFF", "BMP", "JPEG2000", "PPM", "PSD", "QOI", "ICO", "TGA")
# Raw files: Canon's three kinds, Fujifilm, Olympus and Panasonic. Most others begin as any TIFF does.
_RAW_START = re.compile(rb"II\*\0....CR|....ftypcrx |II....HEAPCCDR|FUJIFILMCCD|IIR[OS]|MMOR|IIU\0", re.DOTALL)
_OTHER_START = re.compile(rb"\xff\xd8\xff|\x89PNG|$")
_DNG_VERSION_TAG = re.compile(rb"II\*\0.*\x12\xc6\x01\0\x04\0\0\0\x01|MM\0\*.*\xc6\x12\0\x01\0\0\0\x04\x01", re.DOTALL)
_HEIF_START = re.compile(rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)", re.DOTALL)
_LOSSLESS_FORMATS = ("PNG", "TIFF", "BMP", "PPM", "QOI", "TGA")
_EXIF, _TIME, _SUBSECOND, _BITS_PER_SAMPLE, _PHOTOSHOP_LAYERS = 0x8769, 0x9003, 0x9291, 258, 37724
_NO_PART_OF_A_SCAN = re.compile(rb"\xff[^\x00\xc4\xd0-\xd7\xda\xdb\xdd\xff]")
_FLIPS = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM"}  # by EXIF's orientation
_SWAPS = {5: "TRANSPOSE", 6: "ROTATE_270", 7: "TRANSVERSE", 8: "ROTATE_90"}

# Pictures past this size are decoded one at a time, so that memory does not grow with the threads.
_HUGE_PIXELS = 50_000_000
_huge_picture_lock = fork_safe_lock()

Result = TypeVar("Result")


class UnreadablePictureError(ValueError):
    """The file's content is not a picture that we can use. The message is the reason, without the path."""


@dataclass(frozen=True)
class Picture:
    """`image` may be reduced; `width` and `height` are those of the whole upright picture.

    `extra` names pixels that the file holds beyond `image`, such as further frames. `taken` is the camera's time,
    and `steps` a JPEG's quantisation of brightness.
    """

    image: Image
    width: int
    height: int
    extra: str = ""
    taken: str = ""
    is_lossless: bool = False
    steps: tuple[int, ...] = ()


@cache
def pillow() -> Any:
    """PIL.Image, whose settings are the host program's."""
    module = require("PIL.Image", "images", "Reading pictures")
    module.init()
    return module


def borrowed_setting(name: str, get: Callable[[], int], put: Callable[[int], None], value: int) -> Any:
    """Change a library's setting for a block."""

    def change() -> Callable[[], object]:
        undo = partial(put, get())
        put(value)
        return undo

    return borrowed(name, change)


def _open(file: BinaryIO) -> Image:
    """As `Image.open`, but with neither its limit on pixels nor a plugin for HEIC, which are both process-wide."""
    module, start = pillow(), file.read(16)
    for factory, accepts in (module.OPEN[name] for name in _FORMATS if name in module.OPEN):
        with suppress(SyntaxError, IndexError, TypeError, struct.error):  # Pillow's ways to say "not this format"
            if accepts is None or ((answer := accepts(start)) and not isinstance(answer, str)):
                file.seek(0)
                return factory(file, "")
    if _HEIF_START.match(start):
        file.seek(0)
        return require("pillow_heif", "images", "Reading HEIC").HeifImageFile(file)
    raise UnreadablePictureError("not a picture" if start else "empty file")


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    module = pillow()
    with open(path, "rb") as file:
        try:
            yield file
        except module.DecompressionBombError as error:  # a few decoders check for themselves
            raise OSError(f"too many pixels for Pillow's limit of {2 * module.MAX_IMAGE_PIXELS:,}") from error
        except (UnreadablePictureError, MissingExtraError):
            raise
        except Exception as error:  # decoders meet damage with exceptions of every kind
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise  # the machine's trouble, not the file's
            raise UnreadablePictureError(f"damaged picture: {str(error).strip()}") from error


def load_picture(path: str | os.PathLike[str], least_side: int) -> Picture:
    """The first frame, reduced where that saves time, but not below `least_side` pixels on either side."""
    with _opened(path) as file:
        # The name counts too, since Pillow would take many raw files for a TIFF and read their thumbnail.
        start = file.read(4096)
        is_named_raw = RAW_SUFFIX.fullmatch(os.path.splitext(path)[1]) and not _OTHER_START.match(start)
        file.seek(0)
        if is_named_raw or _RAW_START.match(start) or _DNG_VERSION_TAG.match(start):
            return _developed(file, least_side)
        image = _open(file)

        def decode() -> Picture:
            try:
                return _decode(image, least_side)
            except OSError as error:
                if error.errno or not (mended := _with_end_marker(file, image, least_side)):
                    raise
                return mended

        return _within_limits(image.width * image.height, decode)


def _developed(file: BinaryIO, least_side: int) -> Picture:
    """By LibRaw, upright and at half size."""
    with require("rawpy", "raw", "Reading camera raw files").RawPy() as shot:
        shot.open_buffer(file)
        size = (shot.sizes.width, shot.sizes.height)[:: -1 if shot.sizes.flip & 4 else 1]
        develop = partial(shot.postprocess, half_size=True, use_camera_wb=True)
        image = pillow().fromarray(_within_limits(size[0] * size[1], develop))
    return Picture(_reduced(image, least_side), size[0], size[1], RAW)


def load_holdings(path: str | os.PathLike[str]) -> Holdings:
    """For a file that is not raw."""
    with _opened(path) as file:
        image = _open(io.BytesIO(data := file.read()))
        return _within_limits(image.width * image.height, partial(holdings_of, data, image))


def picture_of(image: Image, least_side: int) -> Picture:
    """The same for an image of the caller's, which is left as it is."""
    if not image.width or not image.height:
        raise ValueError("The image has no pixels.")
    image.load()
    return _as_shown(image, image.size, None, least_side)


def _within_limits(pixels: int, work: Callable[[], Result]) -> Result:
    if pixels > MAX_PIXELS:
        raise UnreadablePictureError(f"larger than the limit of {MAX_PIXELS // 10**6} million pixels")
    return holding(_huge_picture_lock, work) if pixels > _HUGE_PIXELS else work()


def _with_end_marker(file: BinaryIO, image: Image, least_side: int) -> Picture | None:
    """A JPEG that lacks only its end marker looks the same whatever is put before one. A truncated one does not."""
    if image.format not in ("JPEG", "MPO"):
        return None
    file.seek(0)
    _open(file)
    first_scan = file.tell()
    file.seek(0)
    content = file.read()
    if trailer := _NO_PART_OF_A_SCAN.search(content, first_scan):
        content = content[: trailer.start()]
    mended = [content + filling * 256 + b"\xff\xd9" for filling in (b"\0", b"\xa5")]
    # At full size, since a reduced picture is decoded without the last scans of a progressive file.
    first, second = (zlib.crc32(_open(io.BytesIO(each)).tobytes()) for each in mended)
    return _decode(_open(io.BytesIO(mended[0])), least_side) if first == second else None


def _decode(image: Image, least_side: int) -> Picture:
    size, extra, is_lossless = image.size, _extra_of(image), _is_lossless(image)
    draft = image.draft(None, (least_side, least_side)) if image.format in ("JPEG", "MPO") else None
    image.load()
    if not draft:
        size = image.size  # some formats turn themselves upright as they load
    picture = _as_shown(image, size, draft[1] if draft else None, least_side)
    steps = tuple(getattr(image, "quantization", {}).get(0) or ())
    return replace(picture, extra=extra, taken=_time_taken(image), is_lossless=is_lossless, steps=steps)


def _is_lossless(image: Any) -> bool:
    """Before the image is loaded, while it still has its file."""
    if image.format == "WEBP":
        image.fp.seek(0)
        return b"VP8L" in image.fp.read(4096)
    return image.format in _LOSSLESS_FORMATS and "jpeg" not in str(image.info.get("compression"))


def _extra_of(image: Any) -> str:
    """Before the image is loaded, while its tiles still tell how it is stored."""
    tiff_tags = getattr(image, "tag_v2", {})
    if image.format == "PSD" or _PHOTOSHOP_LAYERS in tiff_tags:
        return "layers"
    if image.format == "ICO" or getattr(image, "is_animated", False) or image.info.get("depth_images"):
        return "more frames"
    if re.search("MotionPhoto|MicroVideo", str(image.info.get("xmp"))):
        return "a video"
    if image.mode in ("CMYK", "LAB"):
        return "colours for print"
    depths = image.info.get("bit_depth", 8), *tiff_tags.get(_BITS_PER_SAMPLE, ())
    is_deep = image.mode.startswith(("I", "F")) or max(depths) > 8
    return "more than 8 bits" if is_deep or any(re.search(";16[BLN]", str(tile[3])) for tile in image.tile) else ""


def _time_taken(image: Any) -> str:
    try:
        tags = image.getexif().get_ifd(_EXIF)
        return f"{tags[_TIME]}.{tags.get(_SUBSECOND, '')}".replace("\0", "").strip(" .").encode("ascii").decode()
    except Exception:  # there is none, or the block is damaged
        return ""


def _as_shown(image: Image, size: tuple[int, int], drafted: Any, least_side: int) -> Picture:
    module, turn = pillow(), _upright_turn(image)
    image = _opaque_rgb(image)
    if drafted and drafted[2:] != image.size:
        # A reduced JPEG ends in a row and a column that are only partly picture.
        image = image.resize(image.size, module.Resampling.BICUBIC, drafted)
    if turn:
        image, size = image.transpose(module.Transpose[turn]), size[::-1] if turn in _SWAPS.values() else size
    return Picture(_reduced(image, least_side), *size)


def _reduced(image: Image, least_side: int) -> Image:
    factor = min(image.size) // least_side
    if factor <= 2:
        return image
    return image.resize((image.width // factor, image.height // factor), pillow().Resampling.BOX, reducing_gap=2)


def _upright_turn(image: Image) -> str | None:
    """Not ImageOps.exif_transpose, which also rewrites the metadata and fails on odd tags."""
    try:
        return (_FLIPS | _SWAPS).get(image.getexif().get(0x0112, 1))
    except Exception:  # viewers show a picture whose EXIF block is damaged
        return None


def _opaque_rgb(image: Image) -> Image:
    if image.mode.startswith(("I", "F")):
        image = _eight_bit(image)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    image = image.convert("RGBA")
    flat = _on_background(image, 255)
    # White shapes on transparency would all become one blank picture.
    return flat if min(band[0] for band in flat.getextrema()) < 208 else _on_background(image, 64)


def _on_background(image: Image, grey: int) -> Any:
    flat = pillow().new("RGB", image.size, (grey, grey, grey))
    flat.paste(image, mask=image)
    return flat


def _eight_bit(image: Image) -> Image:
    """Scale deep grey values, which Pillow would clip. White is the least usual full scale that holds them."""
    values = np.nan_to_num(np.array(image, np.float32), copy=False, posinf=0, neginf=0)
    visible = values != image.info["transparency"] if "transparency" in image.info else None
    if visible is not None:
        values *= visible
    values -= min(values.min(), 0)
    brightest = float(values.max())
    values *= 255 / next((white for white in (1, 255, 4095, 65535) if brightest <= white), brightest)
    grey = pillow().fromarray(np.rint(values, out=values).astype(np.uint8))
    if visible is not None:
        grey.putalpha(pillow().fromarray(visible))
    return grey
