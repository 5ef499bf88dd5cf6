"""What a file is found to hold besides its pixels, in every format that is read."""

import io
import struct
from functools import cache

import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, PngImagePlugin
from sample_pictures import photo

from evohash.pictures.holdings import holdings_of
from evohash.pictures.loading import load_holdings

FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "HEIF", "AVIF", "JPEG2000", "PPM", "QOI", "TGA"]
WITH_TAGS = ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF"]
FILM = b"\0\0\0\x10ftypmp42\0\0\0\0"
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def saved(format="JPEG", **options):
    image, file = photo(2).resize((67, 65)), io.BytesIO()
    if format == "HEIF":
        pillow_heif.from_pillow(image).save(file, **options)
    else:
        image.save(file, format, **options)
    return file.getvalue()


@pytest.fixture
def held(tmp_path):
    def holdings(data):
        (tmp_path / "picture").write_bytes(data)
        return load_holdings(tmp_path / "picture")

    return holdings


def exif(tags, endian="<"):
    block = Image.Exif()
    block.endian = endian
    block.update(tags)
    return block.tobytes()


def xmp(content, attributes=""):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:my="http://example.org/" '
        f'xmlns:dc="http://purl.org/dc/elements/1.1/" {attributes}>{content}</rdf:Description></rdf:RDF></x:xmpmeta>'
    ).encode()


def with_segment(marker, content):
    data = saved()
    return data[:2] + bytes([0xFF, marker]) + struct.pack(">H", len(content) + 2) + content + data[2:]


def png_with(kind, content):
    (chunks := PngImagePlugin.PngInfo()).add(kind, content)
    return saved("PNG", pnginfo=chunks)


def place(degrees):
    return {0x8825: {1: "N", 2: (degrees, 0.0, 0.0), 3: "E", 4: (degrees, 0.0, 0.0)}}


@pytest.mark.parametrize("format", FORMATS)
def test_a_plain_file_holds_nothing_but_what_is_appended(held, format):
    assert held(data := saved(format)) == {}
    assert held(data + FILM) and held(data + b"a letter")
    assert held(data + FILM).keys().isdisjoint(held(data + FILM[:-1] + b"\1"))


@pytest.mark.parametrize("format", WITH_TAGS)
def test_tags_are_the_same_in_any_format_and_byte_order(held, format):
    tags = {0x013B: "Person One", 0x0131: "An editor", 0x0132: "2024:01:01 00:00:00", **place(46.0)}
    found = held(saved(format, exif=exif(tags, ">"), icc_profile=SRGB))
    assert found == held(saved(exif=exif(tags))) and set(found.values()) == {"an author or a copyright", "a place"}
    assert held(saved(exif=exif(place(47.0)))).keys() - found.keys()


IPTC = b"Photoshop 3.0\0" + b"8BIM\4\4\0\0\0\0\0\x0a" + b"\x1c\2\x5a\0\5Paris"
FACE = '<my:Regions><rdf:Bag><rdf:li my:Name="Person One"/></rdf:Bag></my:Regions>'
HELD = {
    "marked faces": lambda: saved(xmp=xmp(FACE)),
    "the tag XMP History": lambda: saved("WEBP", xmp=xmp("<my:History>found in the attic</my:History>")),
    "a rating": lambda: saved("AVIF", xmp=xmp("", 'xmp:Rating="-1"')),
    "tags that cannot be read": lambda: with_segment(0xE1, b"Exif\0\0II*\0\xff\xff\0\0"),
    "the tag IPTC 2:90": lambda: with_segment(0xED, IPTC),
    "data of an unknown kind": lambda: with_segment(0xEB, b"JP signed"),
    "a video": lambda: saved(exif=exif({0x0131: "An editor"}) + FILM),
    "a caption or comment": lambda: saved("GIF", comment="June"),
    "the camera's data": lambda: saved(exif=exif({0x8769: {0x927C: b"the maker's note"}})),
    "a date": lambda: saved(exif=exif({0x0132: "1999:01:01 00:00:00"})),
    "the tag workflow": lambda: png_with(b"tEXt", b"workflow\0{}"),
    "a colour profile": lambda: png_with(b"gAMA", struct.pack(">I", 100000)),
    "the tag 0x8482": lambda: saved("TIFF", tiffinfo={33922: (0.0, 0.0, 0.0, 7.5, 46.0, 0.0)}),
    "parts that cannot be read": lambda: saved("TGA", rle=True),
}


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("words", HELD)
def test_what_is_not_known_to_be_harmless_is_named(held, words):
    assert set(held(HELD[words]()).values()) == {words}


def test_private_chunks_and_further_pictures_count(held):
    webp = saved("WEBP") + b"mine\2\0\0\0ab"
    (heif := pillow_heif.from_pillow(photo(2))).add_from_pillow(photo(3))
    heif.save(two := io.BytesIO())
    assert held(png_with(b"prVt", b"layers")) and held(webp[:4] + struct.pack("<I", len(webp) - 8) + webp[8:])
    assert set(held(two.getvalue()).values()) == {"further pictures"}


def test_the_traces_of_saving_are_harmless(held):
    editor = xmp("<xmp:ModifyDate>2024-01-01</xmp:ModifyDate>", 'xmp:CreatorTool="An editor" xmp:Rating="0"')
    assert held(saved(xmp=editor, comment="Created with GIMP", dpi=(300, 300), progressive=True) + bytes(99)) == {}
    assert held(saved(exif=exif({0x0112: 1, 0x010E: "   ", **place(0.0)}), restart_marker_rows=1)) == {}
    assert held(png_with(b"tEXt", b"Software\0An editor")) == held(saved("TIFF", compression="tiff_lzw")) == {}


def test_fewer_keywords_in_another_layout_are_no_loss(held):
    def keywords(*words):
        return f"<dc:subject><rdf:Bag>{''.join(f'<rdf:li>{word}</rdf:li>' for word in words)}</rdf:Bag></dc:subject>"

    few = held(saved(xmp=xmp(keywords("lake"), 'xmp:Rating="5"')))
    assert few.keys() < held(saved(xmp=xmp(keywords("June", "lake") + "\n<xmp:Rating>5</xmp:Rating>"))).keys()


@cache
def tagged(format):
    return saved(format, **({"exif": exif(place(46.0)), "icc_profile": SRGB} if format in WITH_TAGS else {}))


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.sampled_from(FORMATS), st.integers(0, 900), st.binary(max_size=4), st.integers(0, 4))
def test_damage_is_never_an_error(format, start, new, lost):
    data = tagged(format)
    image = pillow_heif.HeifImageFile(io.BytesIO(data)) if format == "HEIF" else Image.open(io.BytesIO(data))
    assert all(holdings_of(data[:start] + new + data[start + lost :], image).values())
