"""Real pictures for tests: parts of the two photos that come with scikit-learn."""

from functools import cache

import numpy as np
from PIL import Image, TiffImagePlugin


@cache
def _photos():
    from sklearn.datasets import load_sample_images

    return [Image.fromarray(pixels) for pixels in load_sample_images().images]


def photo(number):
    """One of 12 pictures of 210 x 203 pixels that do not overlap."""
    left, top = 213 * (number // 2 % 3), 213 * (number // 6)
    return _photos()[number % 2].crop((left, top, left + 210, top + 203))


def whole_photo(number):
    """One of the two, of 640 x 427 pixels."""
    return _photos()[number].copy()


def save_raw(path, image):
    """A DNG file: what a sensor with a Bayer filter would have recorded."""
    linear = (np.asarray(image, float) / 255) ** 2.2 * 60_000
    rows, columns = np.indices(linear.shape[:2])
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    for tag, kind, value in [(262, 3, 32803), (33421, 3, (2, 2)), (33422, 1, b"\0\1\1\2"), (50706, 1, b"\1\4\0\0")]:
        tags.tagtype[tag], tags[tag] = kind, value
    Image.fromarray(linear[rows, columns, rows % 2 + columns % 2].astype(np.uint16)).save(path, "TIFF", tiffinfo=tags)


def save_photos(folder, numbers):
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        photo(number).save(folder / f"{number}.jpg", quality=92)
    return folder
