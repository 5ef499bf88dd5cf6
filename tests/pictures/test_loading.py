import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageDraw, ImageOps
from sample_pictures import photo

from evohash.pictures.gist import describe
from evohash.pictures.loading import UnreadablePictureError, load_picture

pillow_heif.register_heif_opener()  # to write the samples


@pytest.fixture
def vector(tmp_path):
    """The GIST of an image, after a trip through a file."""

    def through_file(image, name="picture.png", **options):
        image.save(tmp_path / name, **options)
        return describe(load_picture(tmp_path / name, 64).image)

    return through_file


def distance(a, b):
    return 1 - a @ b / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "heic"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation_is_the_same_photo(vector, tmp_path, orientation, suffix):
    upright = photo(2).resize((301, 203) if suffix != "heic" else (96, 64))
    undo = upright.copy()
    undo.getexif()[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)
    stored = Image.fromarray(np.asarray(ImageOps.exif_transpose(undo)))
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"quality": 95} if suffix != "tiff" else {}

    found = vector(stored, f"turned.{suffix}", exif=exif.tobytes(), **options)

    assert distance(found, vector(upright)) < (1e-6 if suffix in ("png", "tiff") else 3e-3)
    picture = load_picture(tmp_path / f"turned.{suffix}", 64)
    assert (picture.width, picture.height) == upright.size


def test_damaged_exif_does_not_hide_the_picture(vector):
    assert distance(vector(photo(2), "a.png", exif=b"Exif\0\0garbage"), vector(photo(2))) < 1e-6


def icon(shape, colour, hidden=(0, 0, 0)):
    image = Image.new("RGBA", (300, 300), (*hidden, 0))
    getattr(ImageDraw.Draw(image), shape)((60, 60, 240, 240), fill=(*colour, 255))
    return image


def test_colour_under_full_transparency_changes_nothing(vector):
    noisy = np.array(icon("ellipse", (200, 30, 30)))
    hidden = noisy[..., 3] == 0
    noisy[hidden, :3] = np.random.default_rng(0).integers(0, 256, (hidden.sum(), 3))
    np.testing.assert_array_equal(vector(Image.fromarray(noisy)), vector(icon("ellipse", (200, 30, 30))))


@pytest.mark.parametrize("colour", [(0, 0, 0), (128, 128, 128), (255, 255, 255)])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_icons_on_transparency_differ(vector, colour, mode):
    disc, square = (icon(shape, colour, hidden=colour).convert(mode) for shape in ("ellipse", "rectangle"))
    assert distance(vector(disc), vector(square)) > 0.05


def test_an_icon_equals_its_copy_flattened_on_white(vector):
    image = icon("ellipse", (0, 0, 90))
    flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    np.testing.assert_array_equal(vector(image), vector(flat))


@pytest.mark.parametrize(
    ("name", "dtype", "white"),
    [
        ("a.png", "<u2", 65535),
        ("a.png", "<u2", 4095),
        ("a.png", "<u2", 255),
        ("a.pgm", "<u2", 65535),
        ("a.tiff", ">u2", 65535),
        ("a.tiff", "i4", 65535),
        ("a.tiff", "f4", 1),
    ],
)
def test_deep_grey_is_scaled_and_not_clipped(vector, name, dtype, white):
    grey = photo(2).convert("L")
    deep = Image.fromarray((np.asarray(grey) * (white / 255)).astype(dtype))
    assert distance(vector(deep, name), vector(grey)) < 1e-4


def test_the_transparent_value_of_16_bit_grey_is_hidden(vector):
    shape = np.asarray(icon("ellipse", (0, 0, 0)))[..., 3] > 0
    first, second = (
        vector(Image.fromarray(np.where(shape, 9000, key).astype(np.uint16)), transparency=key) for key in (5, 60000)
    )
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("a.jpg", "CMYK"),
        ("a.tiff", "CMYK"),
        ("a.tiff", "LAB"),
        ("a.gif", "RGB"),
        ("a.png", "P"),
        ("a.webp", "RGB"),
        ("a.avif", "RGB"),
        ("a.bmp", "RGB"),
        ("a.jp2", "RGB"),
        ("a.tga", "RGB"),
    ],
)
def test_ordinary_formats_and_modes(vector, name, mode):
    assert distance(vector(photo(2).convert(mode), name), vector(photo(2))) < 0.005


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.png", "a.tiff", "a.mpo"])
def test_an_animation_is_its_first_frame(vector, name):
    assert distance(vector(photo(2), name, save_all=True, append_images=[photo(3)]), vector(photo(2))) < 0.005


@pytest.mark.parametrize("size", [(1, 1), (1, 3000), (5000, 2)])
def test_extreme_shapes(vector, size):
    assert np.isfinite(vector(photo(2).resize(size), "a.jpg")).all()


def test_the_content_decides_and_not_the_suffix(vector):
    np.testing.assert_array_equal(vector(photo(2), "wrong.jpg", format="PNG"), vector(photo(2)))


def test_a_jpeg_is_decoded_at_reduced_size(tmp_path, monkeypatch):
    photo(2).resize((1601, 1203)).save(tmp_path / "large.jpg")
    allocated, allocate = [], Image.core.new
    monkeypatch.setattr(Image.core, "new", lambda mode, size: allocated.append(size) or allocate(mode, size))
    picture = load_picture(tmp_path / "large.jpg", 64)
    assert max(allocated) == (201, 151)
    assert (picture.width, picture.height) == (1601, 1203)


@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "webp", "tiff", "bmp", "heic", "avif"])
def test_truncated_files_are_refused(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    photo(2).resize((96, 96)).save(path)
    whole = path.read_bytes()
    for length in (1, 20, len(whole) // 2, len(whole) * 9 // 10):
        path.write_bytes(whole[:length])
        with pytest.raises(UnreadablePictureError, match=r"damaged|not a picture"):
            load_picture(path, 64)


@pytest.mark.parametrize(
    ("content", "reason"),
    [(b"", "empty file"), (b"a note", "not a picture"), (b"%!PS-Adobe-3.0\n%%BoundingBox: 0 0 9 9\n", "not a picture")],
)
def test_other_files_are_refused_with_the_reason(tmp_path, content, reason):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(UnreadablePictureError, match=reason):
        load_picture(tmp_path / "a.jpg", 64)


@pytest.mark.parametrize(("side", "reason"), [(15_000, "damaged"), (16_000, "250 million"), (90_000, "250 million")])
def test_the_pixel_limit_is_judged_on_the_header(tmp_path, side, reason):
    Image.new("1", (8, 8)).save(path := tmp_path / "a.png")
    png = bytearray(path.read_bytes())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    path.write_bytes(png)
    with pytest.raises(UnreadablePictureError, match=reason):
        load_picture(path, 64)


HOST = """
import sys, warnings
import cv2, numpy
from PIL import Image
from evohash.pictures.describing import describe_listing
from evohash.pictures.folders import list_files
from evohash.pictures.describing import make_recipe
from evohash.pictures.features import sift_of_listing

Image.init()
Image.MAX_IMAGE_PIXELS = 1234
cv2.setNumThreads(3)
settings = lambda: (Image.MAX_IMAGE_PIXELS, list(warnings.filters), cv2.getNumThreads(), set(Image.OPEN))
before, listing = settings(), list_files(sys.argv[1:])
sys.modules["pillow_heif"] = None
table = describe_listing(listing, make_recipe())
assert len(table.ids) == 1 and "HEIC needs pillow_heif" in table.skipped.popitem()[1]
del sys.modules["pillow_heif"]
assert len(describe_listing(listing, make_recipe()).ids) == len(sift_of_listing(listing)[1]) == 2
assert settings() == before
"""


def test_only_heic_needs_pillow_heif_and_the_host_keeps_its_settings(tmp_path):
    for name in ("a.jpg", "b.heic"):
        photo(2).resize((96, 64)).save(tmp_path / name)
    subprocess.run([sys.executable, "-c", HOST, tmp_path], check=True)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_more(tmp_path, progressive):
    photo(0).save(path := tmp_path / "a.jpg", progressive=progressive)
    whole, expected = path.read_bytes(), load_picture(path, 20).image
    for trailer in (b"", b"\0" * 40, b"\xff\xe1 a phone's own data"):
        path.write_bytes(whole[:-2] + trailer)
        assert load_picture(path, 20).image == expected
    for cut in (60, 1000):
        path.write_bytes(whole[:-cut])
        with pytest.raises(UnreadablePictureError, match="damaged"):
            load_picture(path, 20)
