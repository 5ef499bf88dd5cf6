"""What a picture file holds besides the pixels that are compared, and so what deleting it might lose.

Each format is taken apart to its last byte. Whatever is not known to be harmless is a holding, and so is all of a file
that cannot be taken apart.
"""

import hashlib
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from evohash.pictures import tags
from evohash.pictures.tags import UNKNOWN, Part

Holdings = dict[str, str]  # for the digest of each part, the words that name it

_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_JPEG_CODING = {*range(0xC0, 0xD0), 0xDA, 0xDB, 0xDC, 0xDD}
_JPEG_HARMLESS = re.compile(rb"\xe0JFXX\0.*|\xeeAdobe.{7,9}|\xecDucky\0\x01\0\x04....\0\0", re.DOTALL)
_JPEG_XMP = b"\xe1http://ns.adobe.com/xap/1.0/\0"
_PNG_HARMLESS = {b"IHDR", b"PLTE", b"IDAT", b"tRNS", b"sRGB", b"pHYs", b"tIME", b"bKGD", b"sBIT", b"hIST", b"iDOT"}
_PNG_SRGB = {b"gAMA": (45455,), b"cHRM": (31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000)}
_HEIF_HARMLESS = {b"hdlr", b"dinf", b"pitm", b"iinf", b"iref", b"iloc", b"idat", b"iprp", b"ipma"}
_HEIF_HARMLESS |= {b"hvcC", b"av1C", b"ispe", b"pixi", b"irot", b"imir", b"pasp", b"auxC"}
_DAMAGE = (ValueError, LookupError, TypeError, struct.error, zlib.error)
_MOST_TEXT = 1 << 24  # bytes that a compressed chunk may unpack to


def holdings_of(data: bytes, image: Any) -> Holdings:
    """`image` is the file as Pillow has opened it, not yet loaded."""
    try:
        parts = list(_FORMATS[image.format](data) if image.format in _FORMATS else _plain(data, image))
    except _DAMAGE:
        parts = [("parts that cannot be read", data)]
    if image.has_transparency_data and (pixels := image.convert("RGBA")).getchannel("A").getextrema() != (255, 255):
        parts.insert(0, ("transparency", pixels.tobytes()))
    return {_digest(value): words for words, value in parts}


def _digest(value: object) -> str:
    return hashlib.sha256(value if isinstance(value, bytes) else ascii(value).encode()).hexdigest()[:24]


def _guarded(read: Callable[[bytes], Iterator[Part]], block: bytes) -> list[Part]:
    """A damaged block is a holding by itself, so that a copy with the same one can still go."""
    try:
        return list(read(block))
    except _DAMAGE:
        return [("tags that cannot be read", block)]


def _exif(block: bytes) -> list[Part]:
    return _guarded(tags.tiff, block.removeprefix(b"Exif\0\0"))


def _jpeg(data: bytes) -> Iterator[Part]:
    place, profile, is_in_a_scan = 2, b"", False
    while marker := _JPEG_MARKER.search(data, place):
        yield from () if is_in_a_scan else tags.leftover(data[place : marker.start()])
        if marker[0] == b"\xff\xd9":
            yield from tags.leftover(data[marker.end() :])
            break
        place, is_in_a_scan = marker.end() + struct.unpack_from(">H", data, marker.end())[0], marker[0] == b"\xff\xda"
        segment = marker[0][1:] + data[marker.end() + 2 : place]
        if segment.startswith(b"\xe0JFIF\0") and len(segment) >= 15:
            yield from tags.leftover(segment[15 + 3 * segment[13] * segment[14] :])
        elif segment.startswith(b"\xe1Exif\0"):
            yield from _exif(segment[7:])
        elif segment.startswith(_JPEG_XMP):
            yield from tags.xmp(segment.removeprefix(_JPEG_XMP))
        elif segment.startswith(b"\xe2ICC_PROFILE\0"):
            profile += segment[15:]
        elif segment.startswith(b"\xedPhotoshop 3.0\0"):
            yield from _guarded(tags.photoshop, segment[15:])
        elif segment[0] == 0xFE:
            yield from tags.tag("Comment", segment[1:])
        elif segment[0] not in _JPEG_CODING and not _JPEG_HARMLESS.fullmatch(segment) and any(segment[1:]):
            yield "further pictures" if segment.startswith(b"\xe2MPF\0") else UNKNOWN, segment
    yield from _guarded(tags.profile, profile)


def _png(data: bytes) -> Iterator[Part]:
    place = 8
    while (header := struct.unpack_from(">I4s", data, place))[1] != b"IEND":
        (length, kind), start = header, place + 8
        chunk, place = data[start : start + length], start + length + 4
        if kind in (b"tEXt", b"zTXt", b"iTXt", b"iCCP"):
            name, _, text = chunk.partition(b"\0")
            if kind == b"iTXt":
                text = _unpacked(text[2:].split(b"\0", 2)[2]) if text[0] else text[2:].split(b"\0", 2)[2]
            elif kind != b"tEXt":
                text = _unpacked(text[1:])
            if kind == b"iCCP":
                yield from _guarded(tags.profile, text)
            else:
                yield from tags.xmp(text) if name == b"XML:com.adobe.xmp" else tags.tag(name.decode("latin-1"), text)
        elif kind == b"eXIf":
            yield from _exif(chunk)
        elif usual := _PNG_SRGB.get(kind):
            if any(abs(a - b) > 100 for a, b in zip(struct.unpack(f">{len(usual)}I", chunk), usual, strict=True)):
                yield tags.PROFILE, chunk
        elif kind not in _PNG_HARMLESS:
            yield UNKNOWN, kind + chunk
    yield from tags.leftover(data[place + 8 : place + 8 + header[0]] + data[place + 12 + header[0] :])


def _unpacked(data: bytes) -> bytes:
    text = (unpacker := zlib.decompressobj()).decompress(data, _MOST_TEXT)
    if not unpacker.eof:
        raise ValueError("cut short, or too long")
    return text


def _webp(data: bytes) -> Iterator[Part]:
    place, end = 12, 8 + struct.unpack_from("<I", data, 4)[0]
    readers: dict[bytes, Any] = {b"EXIF": _exif, b"XMP ": tags.xmp, b"ICCP": tags.profile}
    while place < end:
        kind, length = struct.unpack_from("<4sI", data, place)
        chunk, place = data[place + 8 : place + 8 + length], place + 8 + length + length % 2
        if kind not in (b"VP8 ", b"VP8L", b"VP8X", b"ALPH"):
            yield from readers[kind](chunk) if kind in readers else [(UNKNOWN, kind + chunk)]
    yield from tags.leftover(data[place:])


def _gif(data: bytes) -> Iterator[Part]:
    def palette(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    place = 13 + palette(data[10])
    while (kind := data[place : place + 2])[0] != 0x3B:
        place, block = place + (11 + palette(data[place + 9]) if kind[0] == 0x2C else 2), bytearray()
        while length := data[place]:
            block += data[place + 1 : place + 1 + length]
            place += 1 + length
        place += 1
        if kind == b"!\xfe":
            yield from tags.tag("Comment", bytes(block))
        elif kind[0] != 0x2C and kind != b"!\xf9" and block[:-3] != b"NETSCAPE2.0":  # pixels, their timing, a loop
            yield UNKNOWN, bytes(block)
    yield from tags.leftover(data[place + 1 :])


def _boxes(data: bytes, place: int = 0) -> Iterator[tuple[bytes, int, bytes]]:
    """The kind, start and content of each box of HEIF or JPEG 2000."""
    while place < len(data):
        (size, kind), start = struct.unpack_from(">I4s", data, place), place + 8
        if size == 1:
            (size,), start = struct.unpack_from(">Q", data, start), start + 8
        if not start <= (place := place + size if size else len(data)) <= len(data):
            raise ValueError("not a box")
        yield kind, start, data[start:place]


def _heif(data: bytes) -> Iterator[Part]:
    """HEIC and AVIF: a list of items, whose bytes may lie anywhere in the file."""
    spans, boxes, end = [], list[tuple[bytes, int, bytes]](), 0
    for kind, start, content in _boxes(data):
        is_meta = kind == b"meta" and not boxes
        spans.append((end, start - end + len(content) * (is_meta or not end)))  # the first box names the format
        boxes += _boxes(content, 4) if is_meta else ()
        end = start + len(content)
    meta = {kind: content for kind, _, content in boxes}
    boxes += _boxes(meta[b"iprp"])
    properties = [box for kind, _, content in boxes if kind == b"ipco" for box in _boxes(content)]
    coded = max(struct.unpack(">4xII", content) for kind, _, content in properties if kind == b"ispe")
    for kind, _, content in boxes + properties:
        if kind == b"colr" and content[:4] != b"nclx":
            yield from tags.profile(content[4:])
        elif kind == b"colr":
            primaries, transfer = struct.unpack_from(">4xHH", content)
            yield from [(tags.PROFILE, content)] * (primaries not in (1, 2) or transfer not in (1, 2, 6, 13))
        elif kind == b"clap":  # coders add a margin and cut it off again
            width, across, height, down = struct.unpack_from(">4I", content)
            if coded[0] * across - width >= 64 * across or coded[1] * down - height >= 64 * down:
                yield "more of the picture than it shows", data
        elif kind == b"av1C" and content[2] & 0x40:
            yield "more than 8 bits", data
        elif kind not in _HEIF_HARMLESS and kind != b"ipco":
            yield UNKNOWN, kind + content

    shown = _shown_items(meta)
    places = _item_places(meta[b"iloc"])
    for _, _, entry in _boxes(meta[b"iinf"], 8 if meta[b"iinf"][0] else 6):
        item, kind = struct.unpack_from(">4xI2x4s" if entry[0] > 2 else ">4xH2x4s", entry)
        is_inline, extents = places[item]
        content = b"".join((meta[b"idat"] if is_inline else data)[start : start + length] for start, length in extents)
        spans += () if is_inline else extents
        if kind == b"Exif":
            yield from _exif(content[4 + int.from_bytes(content[:4]) :])
        elif kind == b"mime" and b"application/rdf+xml" in entry:
            yield from tags.xmp(content)
        elif item not in shown:
            yield "further pictures" if kind in (b"hvc1", b"av01", b"grid") else UNKNOWN, content
    yield from tags.uncovered(data, spans)


def _shown_items(meta: dict[bytes, bytes]) -> set[int]:
    """The main picture, its previews and their tiles. A map of depth or of brightness for HDR is none of them."""
    shown, links = {int.from_bytes(meta[b"pitm"][4:])}, meta.get(b"iref", b"\0\0\0\0")
    code = "I" if links[0] else "H"
    for wanted in (b"thmb", b"dimg"):
        for content in (content for kind, _, content in _boxes(links, 4) if kind == wanted):
            source, count = struct.unpack_from(f">{code}H", content)
            targets = struct.unpack(f">{code}H{count}{code}", content)[2:]
            known, new = ({source}, targets) if wanted == b"dimg" else (set(targets), (source,))
            shown.update(new if known <= shown else ())
    return shown


def _item_places(table: bytes) -> dict[int, tuple[bool, list[tuple[int, int]]]]:
    """For each item, whether it lies in the box of inline data, and the starts and lengths of its pieces."""
    version, place, places = table[0], 6, {}

    def number(size: int) -> int:
        nonlocal place
        if (place := place + size) > len(table):
            raise ValueError("cut short")
        return int.from_bytes(table[place - size : place])

    (start_size, length_size), (base_size, index_size) = divmod(table[4], 16), divmod(table[5], 16)
    for _ in range(number(id_size := 4 if version > 1 else 2)):
        item, method, _, base = number(id_size), number(2 * (version > 0)), number(2), number(base_size)
        extents = [
            (number(index_size * (version > 0)), number(start_size), number(length_size)) for _ in range(number(2))
        ]
        places[item] = method == 1, [(base + start, length) for _, start, length in extents]
    return places


def _jpeg_2000(data: bytes) -> Iterator[Part]:
    boxes = [(b"jp2c", 0, data)] if data.startswith(b"\xff\x4f") else list(_boxes(data))
    boxes += [box for kind, _, content in boxes if kind == b"jp2h" for box in _boxes(content)]
    is_decoded = False
    for kind, start, content in boxes:
        if kind == b"jp2c" and not is_decoded:
            is_decoded, place = True, 2
            while (marker := content[place : place + 2]) != b"\xff\xd9":
                if marker == b"\xff\x51" and any(
                    depth > 7 for depth in content[place + 40 :][: 3 * content[place + 39] : 3]
                ):
                    yield "more than 8 bits", data
                length, tile_length = struct.unpack_from(">2xH2xI", content, place)
                yield from tags.tag("Comment", content[place + 6 : place + 2 + length]) if marker == b"\xff\x64" else ()
                place += (tile_length or len(content) - place - 2 or 1) if marker == b"\xff\x90" else 2 + length
            yield from tags.leftover(content[place + 2 :])
        elif kind == b"colr":
            yield from tags.profile(content[3:]) if content[0] != 1 else ()
        elif kind not in (b"jP  ", b"jp2h", b"ihdr", b"cdef", b"pclr", b"cmap", b"res ") and (kind, start) != (
            b"ftyp",
            20,
        ):
            yield UNKNOWN, kind + content


def _qoi(data: bytes) -> Iterator[Part]:
    return tags.leftover(data[data.index(b"\0\0\0\0\0\0\0\1", 14) + 8 :])


def _plain(data: bytes, image: Any) -> Iterator[Part]:
    """BMP, PNM and TGA: a header, and rows of pixels. Where these are packed, their end is not known."""
    ((codec, _, start, layout),) = image.tile
    mode, stride = (layout, 0) if isinstance(layout, str) else layout[:2]
    if codec != "raw" or image.format not in ("BMP", "PPM", "TGA") or not (stride or mode.isalpha()):
        raise ValueError("packed")
    row = stride or image.width * len(mode)
    comments = {"PPM": re.findall(rb"#(.*)", data[:start]), "TGA": [data[18 : 18 + data[0]]]}
    for comment in comments.get(image.format, ()):
        yield from tags.tag("Comment", comment)
    yield from tags.leftover(data[start + row * image.height :].removesuffix(b"TRUEVISION-XFILE.\0"))


_FORMATS: dict[str, Callable[[bytes], Iterator[Part]]] = {
    "JPEG": _jpeg,
    "MPO": _jpeg,
    "PNG": _png,
    "WEBP": _webp,
    "GIF": _gif,
    "TIFF": tags.tiff,
    "HEIF": _heif,
    "AVIF": _heif,
    "JPEG2000": _jpeg_2000,
    "QOI": _qoi,
}
