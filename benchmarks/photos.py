"""The `photos` set without its own near-copies, and the edits that the picture benchmarks apply."""

from functools import cache
from pathlib import Path

import numpy as np
from common import DATA
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps
from scipy.sparse.csgraph import connected_components

NEAR_COPY_CORRELATION = 0.85


def open_photo(path: Path, longest_side: int) -> Image.Image:
    with Image.open(path) as image:
        image.thumbnail((longest_side, longest_side))
        return image.convert("RGB")


@cache
def distinct_photos() -> list[Path]:
    """The largest file of each group of near-copies, in a seeded random order.

    Near-copies are judged on pixels, by the correlation of grey thumbnails, so by none of the methods compared.
    """
    paths = sorted((DATA / "photos").iterdir(), key=lambda path: (-path.stat().st_size, path.name))
    thumbnails = [np.ravel(open_photo(path, 128).convert("L").resize((24, 24))) for path in paths]
    groups = connected_components(np.corrcoef(thumbnails) > NEAR_COPY_CORRELATION)[1]
    firsts = np.unique(groups, return_index=True)[1]
    return [paths[number] for number in np.random.default_rng(0).permutation(firsts)]


def half_of_photos(*, tuning: bool = False) -> range:
    """Numbers of distinct photos. Thresholds are chosen on the first half, and figures reported on the second."""
    count = len(distinct_photos())
    return range(count // 2) if tuning else range(count // 2, count)


def _cropped(image: Image.Image, share: float, rng: np.random.Generator) -> Image.Image:
    """Loses `share` of the width and of the height, split at random between the two sides."""
    left, top = rng.uniform(0, share, 2)
    box = np.array([left, top, left + 1 - share, top + 1 - share]) * (image.size * 2)
    return image.crop(tuple(box.round().astype(int)))


def _watermarked(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Half-transparent text with an outline, about half as wide as the picture."""
    layer = Image.new("RGBA", image.size)
    size = max(8, min(image.width // 11, image.height // 4))
    ImageDraw.Draw(layer).text(
        (image.width * rng.uniform(0.3, 0.7), image.height * rng.uniform(0.15, 0.9)),
        "(c) SAMPLE",
        (255, 255, 255, 150),
        ImageFont.load_default(size),
        anchor="mm",
        stroke_width=max(1, size // 20),
        stroke_fill=(0, 0, 0, 150),
    )
    return Image.alpha_composite(image.convert("RGBA"), layer).convert("RGB")


def _bordered(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A white, black or coloured frame of 3% to 12% of the longer side: all round, or as bars on two sides."""
    width = round(max(image.size) * rng.uniform(0.03, 0.12))
    sides = [(width, width), (width, width), (width, 0), (0, width)][rng.integers(4)]
    return ImageOps.expand(image, sides, ["white", "black", tuple(rng.integers(256, size=3).tolist())][rng.integers(3)])


UPRIGHT_EDITS = {
    "resized": lambda image, rng: image.resize((max(1, image.width * 2 // 5), max(1, image.height * 2 // 5))),
    "recompressed": lambda image, rng: image,
    "cropped 10%": lambda image, rng: _cropped(image, 0.10, rng),
    "cropped 25%": lambda image, rng: _cropped(image, 0.25, rng),
    "brightened": lambda image, rng: ImageEnhance.Brightness(image).enhance(1.3),
    "watermarked": _watermarked,
}
EDITS = UPRIGHT_EDITS | {
    "turned": lambda image, rng: image.rotate(90 * rng.integers(1, 4), expand=True),
    "mirrored": lambda image, rng: ImageOps.mirror(image),
    "bordered": _bordered,
}


def _captioned(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    bar = round(image.height * rng.uniform(0.12, 0.22))
    image = ImageOps.expand(image, (0, bar, 0, 0), "white")
    font = ImageFont.load_default(max(6, min(bar // 2, image.width // 14)))
    ImageDraw.Draw(image).text((image.width / 2, bar / 2), "when it finally works", "black", font, anchor="mm")
    return image


def _stickered(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    image, side = image.copy(), min(image.size) * 0.3
    left, top = rng.uniform(0, 1, 2) * np.subtract(image.size, side)
    ImageDraw.Draw(image).ellipse((left, top, left + side, top + side), "gold", "black", 2)
    return image


def _noisy(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return Image.fromarray(np.clip(rng.normal(np.asarray(image), 10), 0, 255).astype(np.uint8))


def _reposted(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    image = ImageEnhance.Contrast(ImageOps.mirror(_cropped(image, 0.15, rng))).enhance(1.2)
    return _bordered(image.resize((image.width * 2 // 3, image.height * 2 // 3)), rng)


OTHER_EDITS = {
    "tilted": lambda image, rng: image.rotate(rng.choice([-1, 1]) * rng.uniform(2, 6), Image.Resampling.BICUBIC),
    "cropped 40%": lambda image, rng: _cropped(image, 0.40, rng),
    "square": lambda image, rng: ImageOps.fit(image, [min(image.size) * 19 // 20] * 2),
    "stretched": lambda image, rng: image.resize((image.width * 3 // 4, image.height)),
    "grey": lambda image, rng: image.convert("L"),
    "blurred": lambda image, rng: image.filter(ImageFilter.GaussianBlur(max(image.size) / 400)),
    "noisy": _noisy,
    "captioned": _captioned,
    "stickered": _stickered,
    "reposted": _reposted,
}


def edited_copies(number: int, edits: dict = EDITS) -> list[Path]:
    """A JPEG for each of the `edits` of one of the distinct photos. They are kept for the next run."""
    original = distinct_photos()[number]
    paths = [DATA / "photo-edits" / name / f"{original.stem}.jpg" for name in edits]
    if not all(path.exists() for path in paths):
        image, rng = open_photo(original, 1600), np.random.default_rng(number)
        for path, (name, edit) in zip(paths, edits.items(), strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            edit(image, rng).save(path, quality=25 if name == "recompressed" else 88)
    return paths
