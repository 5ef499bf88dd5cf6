from itertools import combinations

import numpy as np
import pytest
from PIL import Image
from sample_pictures import photo

from evohash.pictures.describing import describer_of, make_recipe
from evohash.pictures.gist import describe, gist
from evohash.pictures.loading import load_picture


def plain_gist(pixels):
    """Every step as a two-dimensional Fourier filter, in float64."""

    def filtered(plane, gains):
        return np.fft.ifft2(np.fft.fft2(plane) * gains)

    def cycles(side):
        return np.meshgrid(*[np.fft.fftfreq(side) * side] * 2)

    low_pass = np.exp(-(np.hypot(*cycles(42)) ** 2) * np.log(2) / 4**2)
    planes = [np.pad(np.log(pixels[..., channel] + 1.0), 5, "symmetric") for channel in range(3)]
    planes = [plane - filtered(plane, low_pass).real for plane in planes]
    contrast = np.sqrt(np.abs(filtered(np.mean(planes, axis=0) ** 2, low_pass)))
    fx, fy = cycles(32)
    values = []
    for plane in planes:
        for peak, orientations in ((0.3, 8), (0.3 / 1.85, 8), (0.3 / 1.85**2, 4)):
            for turn in np.arange(orientations) * np.pi / orientations:
                angle = np.angle(np.exp(1j * (np.arctan2(fy, fx) + turn)))
                gains = np.exp(-3.5 * (np.hypot(fx, fy) / 32 / peak - 1) ** 2)
                gains *= np.exp(-2 * np.pi * 16 * (orientations / 32) ** 2 * angle**2)
                response = np.abs(filtered((plane / (0.2 + contrast))[5:-5, 5:-5], gains))
                values.append(response.reshape(4, 8, 4, 8).mean(axis=(1, 3)))
    return np.ravel(values)


def test_gist_equals_its_plain_twin():
    pixels = np.asarray(photo(2).resize((32, 32)))
    values = gist(pixels)
    assert (values.shape, values.dtype) == ((960,), np.float32)
    np.testing.assert_allclose(values, plain_gist(pixels), atol=1e-5)


def test_stripes_excite_their_own_channel_filter_and_cell():
    pixels = np.full((32, 32, 3), 128.0)
    pixels[8:16, 16:24, 1] += 60 * np.cos(2 * np.pi * 0.3 * np.arange(8))[:, None]
    channel, filter, row, column = np.unravel_index(gist(pixels).argmax(), (3, 20, 4, 4))
    assert (channel, filter, row, column) == (1, 4, 1, 2)


def test_blank_pictures_of_different_colours_differ():
    vectors = [describe(Image.new("RGB", (50, 40), colour)) for colour in ("black", "white", "grey", "red", "blue")]
    for a, b in combinations([vector / np.linalg.norm(vector) for vector in vectors], 2):
        assert 1 - a @ b > 0.1


def test_version_1_of_the_recipe_never_changes(tmp_path):
    y, x = np.mgrid[:301, :413]
    Image.fromarray(np.dstack([x * y // 97, x + 2 * y, (x // 40 + y // 25) * 90]).astype(np.uint8)).save(
        tmp_path / "a.png"
    )
    describer = describer_of({"name": "gist", "version": 1})
    vector = describer.describe(load_picture(tmp_path / "a.png", describer.least_side).image)
    np.testing.assert_allclose(
        vector[::137], [0.14421, 0.12218, 0.06838, 0.22776, 0.38611, 0.17152, 0.06099, 0.13667], atol=2e-4
    )


def test_unknown_recipes_are_refused_by_name():
    with pytest.raises(ValueError, match="gist version 2"):
        describer_of({"name": "gist", "version": 2})
    with pytest.raises(ValueError, match="Choose gist, dinov2"):
        make_recipe("hog")
    with pytest.raises(ValueError, match="evohash features"):
        make_recipe("sift")
