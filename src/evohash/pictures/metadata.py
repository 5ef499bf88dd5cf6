"""What a picture file holds besides the pixels that are compared, and so what a copy of those would lose."""

import re
import zlib
from typing import Any

_LOSSLESS_FORMATS = ("PNG", "TIFF", "BMP", "PPM", "QOI", "TGA")
_EXIF, _GPS, _LATITUDE, _TIME, _SUBSECOND, _USER_COMMENT = 0x8769, 0x8825, 2, 0x9003, 0x9291, 0x9286
_WORDED_TAGS = (0x010E, 0x4746, 0x9C9B, 0x9C9C, 0x9C9E, 0x9C9F)  # the description, and Windows's rating and words
_WORDED_CHUNKS = ("Title", "Description", "Comment", "parameters", "prompt")  # of a PNG
_WORDED_XMP = re.compile(
    r"<(dc:(?:subject|title|description))\b.*?</\1>|xmp:(?:Rating|Label)\W+[1-9A-Za-z]\w*", re.DOTALL
)
_PHOTOSHOP_LAYERS, _IPTC = 37724, 0x0404
_WORDED_IPTC = re.compile(rb"\x1c\x02[\x05\x19\x69\x78]\0([^\x1c]+)")  # the title, keywords, headline and caption


def is_lossless(image: Any) -> bool:
    """Before the image is loaded, while it still has its file."""
    if image.format == "WEBP":
        image.fp.seek(0)
        return b"VP8L" in image.fp.read(4096)
    return image.format in _LOSSLESS_FORMATS and "jpeg" not in str(image.info.get("compression"))


def extra_of(image: Any) -> str:
    """Before the image is loaded, while its tiles still tell how it is stored."""
    if image.format == "PSD" or _PHOTOSHOP_LAYERS in getattr(image, "tag_v2", ()):
        return "layers"
    if image.format == "ICO" or getattr(image, "is_animated", False) or image.info.get("depth_images"):
        return "more frames"
    if re.search("MotionPhoto|MicroVideo", str(image.info.get("xmp"))):
        return "a video"
    is_deep = image.mode.startswith(("I", "F")) or image.info.get("bit_depth", 8) > 8
    return "more than 8 bits" if is_deep or any(re.search(";16[BLN]", str(tile[3])) for tile in image.tile) else ""


def time_taken(image: Any) -> str:
    try:
        tags = image.getexif().get_ifd(_EXIF)
        return f"{tags[_TIME]}.{tags.get(_SUBSECOND, '')}".replace("\0", "").strip(" .").encode("ascii").decode()
    except Exception:  # there is none, or the block is damaged
        return ""


def tags_of(image: Any) -> str:
    """A word for a place, one for a colour profile, and a checksum for each caption, list of keywords or rating."""
    info, tags = image.info, []
    texts = [found[0] for found in _WORDED_XMP.finditer(str(info.get("xmp")))]
    texts += [info.get(name) for name in _WORDED_CHUNKS] + _WORDED_IPTC.findall(
        info.get("photoshop", {}).get(_IPTC, b"")
    )
    if (profile := info.get("icc_profile")) and b"sRGB" not in profile.replace(b"\0", b""):
        tags.append("profile")
    try:
        exif = image.getexif()
        texts += [*map(exif.get, _WORDED_TAGS), exif.get_ifd(_EXIF).get(_USER_COMMENT, b"")[8:]]
        tags += ["place"] * (_LATITUDE in exif.get_ifd(_GPS))
    except Exception:  # the block is damaged
        pass
    words = (re.sub(r"\\[nrt]|\\x00|^b['\"]|\W", "", str(text)) for text in texts if text)
    return " ".join(sorted({*tags, *(f"{zlib.crc32(ascii(each).encode()):x}" for each in words if each)}))
