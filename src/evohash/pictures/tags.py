"""The tags of EXIF and TIFF, XMP, IPTC and Photoshop, and colour profiles: all but those known to be harmless.

Harmless is what says how the pixels are stored, or which program saved them and when, and a preview.
"""

import re
import struct
from collections.abc import Iterable, Iterator
from typing import Any
from xml.etree import ElementTree

from evohash.runtime.extras import require

Part = tuple[str, object]  # what it is, in words that follow "it has", and a value that is equal wherever it recurs

PROFILE, UNKNOWN = "a colour profile", "data of an unknown kind"

_HARMLESS = re.compile(
    # How the pixels are stored
    r"(New)?SubfileType|(Exif|Related)?Image(Width|Length|Height)|Pixel[XY]Dimension|BitsPerSample|Compression"
    r"|PhotometricInterpretation|FillOrder|(Strip|Tile)(Offsets|ByteCounts)|Orientation|SamplesPerPixel|RowsPerStrip"
    r"|M(in|ax)SampleValue|[XY]Resolution|ResolutionUnit|PlanarConfiguration|PageNumber|Predictor|ColorMap|SampleFormat"
    r"|Tile(Width|Length)|JPEGTables|JpegIF(Offset|ByteCount)|YCbCr\w+|ReferenceBlackWhite|WhitePoint"
    r"|PrimaryChromaticities|ComponentsConfiguration|CompressedBitsPerPixel|(Exif|FlashPix)Version|GPSVersionID"
    r"|Interop(erability)?(Index|Version)|ColorSpace|Padding|OffsetSchema|ExtraSamples|0x(0303|511[012])"
    # Which program saved them, and when
    r"|(Processing)?Software|SubsecTime|OffsetTime|date:(create|modify|timestamp)"
)
_HARMLESS_XMP = re.compile(
    r"format|ColorMode|ICCProfile|CreatorTool|ModifyDate|MetadataDate|(Native|LegacyIPTC)Digest|FlashpixVersion"
    r"|(Original)?DocumentID|InstanceID|History|DerivedFrom|Thumbnails"
)
_STANDARD_XMP = ("{http://ns.adobe.com/", "{http://purl.org/dc/", "{http://cipa.jp/exif/")
_SAVED_BY = re.compile(
    r"Created with (The )?GIMP|CREATOR: gd-jpeg v[\d.]+ \(using IJG JPEG v\d+\), [\w =]+|Lavc[\d.]+|AppleMark"
    r"|Compressed by jpeg-recompress|Optimized by JPEGmini [\w. ]+|Created by OpenJPEG version [\d.]+"
    r"|File written by Adobe Photoshop\W+[\d.]+|Intel\(R\) JPEG Library, version [\d.,\[\] ]+"
)
_MEANINGS = {
    "GPS.*": "a place",
    "(Make|Lens|Exposure|Focal|ISO|Shutter|Aperture|FNum|Subsec|OffsetTime|Subject[ADL]).*|Model": "the camera's data",
    "(Date(Time)?(Original|Digitized|Created)?|CreateDate|Creation Time)": "a date",
    ".*(Region|Person|Face).*": "marked faces",
    ".*(Rating|Label).*": "a rating",
    ".*(Keywords|Subject|TagsList)": "keywords",
    ".*(Description|Title|Comment|Caption|Headline)": "a caption or comment",
    "Artist|(XP)?Author|Creator|Copyright|Rights": "an author or a copyright",
}

_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
_GIMP = "{http://www.gimp.org/xmp/}"  # its version, platform and time of saving
_NUMBER_CODES = dict(enumerate("ssHIIsshiifdI", 1))  # struct's, for each of TIFF's types
_SUBFOLDERS = _EXIF, _GPS, _INTEROP = 0x8769, 0x8825, 0xA005
_PIXEL_SPANS = (
    ("StripOffsets", "StripByteCounts"),
    ("TileOffsets", "TileByteCounts"),
    ("JpegIFOffset", "JpegIFByteCount"),
)
_IPTC_NAMES = {
    5: "Title",
    25: "Keywords",
    55: "DateCreated",
    80: "Creator",
    105: "Headline",
    116: "Copyright",
    120: "Caption",
}
# Photoshop's settings for printing, showing and saving, its previews, and its checksum of the IPTC block.
_HARMLESS_RESOURCES = {1005, 1010, 1011, 1013, 1016, 1024, 1026, 1030, 1033, 1034, 1036, 1037, 1041, 1044, 1049}
_HARMLESS_RESOURCES |= {1050, 1054, 1057, 1061, 1062, 1064, 1069, 1072, 1082, 1083, 10000}


def tag(name: str, value: object) -> Iterator[Part]:
    """EXIF, XMP and PNG use the same names, so a tag that a program has moved from one to another is still known."""
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if isinstance(value, str):
        value = value.strip("\0 \t\r\n")
    if value in ("", ()) or _HARMLESS.fullmatch(name) or _SAVED_BY.fullmatch(str(value)):
        return
    words = next((words for names, words in _MEANINGS.items() if re.fullmatch(names, name, re.IGNORECASE)), None)
    if words == "a date":
        yield words, re.sub(r"\W|(?<=\d)T", "", str(value))
    elif words != "a rating" or value not in ("0", (0,)):
        yield words or f"the tag {ascii(name)[1:-1][:40]}", (name.lower(), value)


def leftover(data: bytes) -> Iterator[Part]:
    """Bytes that belong to nothing, unless they only fill up."""
    if data.strip(b"\0") and data.strip(b"\xff") and data.strip():
        yield "a video" if b"ftyp" in data else UNKNOWN, data.rstrip(b"\0")


def uncovered(data: bytes, spans: Iterable[tuple[int, int]]) -> Iterator[Part]:
    """`spans` are starts and lengths. A few bytes between two are for alignment."""
    end = 0
    for start, length in sorted(spans):
        yield from leftover(data[end:start]) if start - end > 3 else ()
        end = max(end, start + length)
    yield from leftover(data[end:])


def profile(data: bytes) -> Iterator[Part]:
    """Pictures without one are shown as sRGB. Wider profiles often name it too, so the red must also be sRGB's."""
    red = data.find(b"rXYZ", 128)
    x = struct.unpack_from(">8xi", data, struct.unpack_from(">I", data, red + 4)[0])[0] / 65536 if red > 0 else 0
    text = data.replace(b"\0", b"").lower()
    if data and not (b"srgb" in text and b"linear" not in text and abs(x - 0.436) < 0.002):
        yield PROFILE, data


def tiff(data: bytes) -> Iterator[Part]:
    """A TIFF file or an EXIF block. Pillow passes over what it cannot read, and cannot tell which bytes it has read."""
    order, names = {b"II*\0": "<", b"MM\0*": ">"}[data[:4]], require("PIL.ExifTags", "images", "Reading pictures")
    spans, todo = [(0, 8)], [(0, struct.unpack_from(f"{order}I", data, 4)[0])]
    folders: dict[int, dict[str, Any]] = {}
    while todo:
        kind, start = todo.pop()
        if not start:
            continue
        if kind in folders:
            raise ValueError("more pages than a picture and its preview")
        tags, (count,) = folders.setdefault(kind, {}), struct.unpack_from(f"{order}H", data, start)
        own_names = {_GPS: names.GPSTAGS, _INTEROP: {1: "InteropIndex", 2: "InteropVersion"}}.get(kind, {})
        spans.append((start, 12 * count + 6))
        for place in range(start + 2, start + 2 + 12 * count, 12):
            number, value = _entry(data, order, place, spans)
            if number in _SUBFOLDERS:
                todo.append((number, value[0]))
            else:
                tags[own_names.get(number) or names.TAGS.get(number, f"0x{number:04X}")] = value
        for starts, lengths in _PIXEL_SPANS:
            spans += zip(tags.get(starts, ()), tags.get(lengths, ()), strict=True)
        if kind not in _SUBFOLDERS:
            todo.append((1, struct.unpack_from(f"{order}I", data, start + 2 + 12 * count)[0]))
    yield from _tiff_tags([each for tags in folders.values() for each in tags.items()])
    yield from uncovered(data, spans)


def _entry(data: bytes, order: str, place: int, spans: list[tuple[int, int]]) -> tuple[int, Any]:
    number, kind, count, start = struct.unpack_from(f"{order}HHII", data, place)
    is_ratio = kind in (5, 10)
    layout = struct.Struct(f"{order}{count * (1 + is_ratio)}{_NUMBER_CODES[kind]}")
    start = start if layout.size > 4 else place + 8
    spans.append((start, layout.size))
    values = layout.unpack_from(data, start)
    if is_ratio:  # programs write one number as different fractions
        values = tuple(float(f"{a / b:.7g}") if b else 0.0 for a, b in zip(values[::2], values[1::2], strict=True))
    return number, values[0] if _NUMBER_CODES[kind] == "s" else values


def _tiff_tags(tags: list[tuple[str, Any]]) -> Iterator[Part]:
    values = dict(tags)
    has_no_fix = values.get("GPSLatitude") == values.get("GPSLongitude") == (0, 0, 0)
    is_date_of_saving = "Software" in values or "DateTimeOriginal" in values
    blocks = {"XMLPacket": xmp, "InterColorProfile": profile, "ImageResources": photoshop}
    for name, value in tags:
        if name in blocks:
            yield from blocks[name](value)
        elif name == "ExtraSamples" and 0 in value:  # a channel that is not shown
            raise ValueError("a channel of unknown meaning")
        elif name == "UserComment" and isinstance(value, bytes):
            yield from tag(name, re.sub(rb"^(ASCII|UNICODE)\0", b"", value))
        elif not (has_no_fix and name.startswith(("GPSLat", "GPSLong"))) and not (
            is_date_of_saving and name == "DateTime"
        ):
            yield from tag(name, value)


def xmp(data: bytes) -> Iterator[Part]:
    try:
        root = ElementTree.fromstring(data.strip(b"\0 \r\n")) if b"<!DOCTYPE" not in data else None
    except ElementTree.ParseError:
        root = None
    if root is None or (lists := list(root.iter(f"{_RDF}RDF"))) not in ([root], list(root)):
        yield "tags that cannot be read", data
        return
    for description in (each for outer in lists for each in outer):
        properties: list[tuple[str, object]] = list(description.attrib.items())
        for element in description:
            # Each keyword counts by itself, so that a file with fewer can go.
            items = element.findall(f"{_RDF}Bag/*") or element.findall(f"{_RDF}Alt/*") or [element]
            properties += [(element.tag, _value_of(item)) for item in items]
        for name, value in properties:
            own, is_standard = name.rpartition("}")[2], name.startswith(_STANDARD_XMP)
            if not name.startswith((_RDF, _GIMP)) and not (is_standard and _HARMLESS_XMP.fullmatch(own)):
                yield from tag(own if is_standard else f"XMP {own}", value)


def _value_of(element: ElementTree.Element) -> object:
    """Its text, or all the names and values inside it. XMP may write each as an attribute or as an element."""
    values = [
        ("" if each is element or each.tag.startswith(_RDF) else each.tag, text)
        for each in element.iter()
        if (text := (each.text or "").strip())
    ]
    values += [
        pair for each in element.iter() for pair in each.items() if not pair[0].endswith(("}parseType", "}lang"))
    ]
    return values[0][1] if len(values) == 1 and not values[0][0] else tuple(values)


def photoshop(data: bytes) -> Iterator[Part]:
    """Its blocks of resources, one of which holds the IPTC tags."""
    place = 0
    while data.startswith(b"8BIM", place):
        number, name_length = struct.unpack_from(">HB", data, place + 4)
        start = place + 12 + name_length // 2 * 2
        (length,) = struct.unpack_from(">I", data, start - 4)
        block, place = data[start : start + length], start + length + length % 2
        if number == 1028:
            yield from _iptc(block)
        elif number not in _HARMLESS_RESOURCES:
            yield "Photoshop's paths or settings", (number, block)
    yield from leftover(data[place:])


def _iptc(data: bytes) -> Iterator[Part]:
    place = 0
    while data.startswith(b"\x1c", place):
        record, number, length = struct.unpack_from(">xBBH", data, place)
        value, place = data[place + 5 : place + 5 + length], place + 5 + length
        if (record, number) not in ((1, 0), (1, 90), (2, 0)):  # versions, and the character set
            yield from tag((record == 2 and _IPTC_NAMES.get(number)) or f"IPTC {record}:{number}", value)
    yield from leftover(data[place:])
