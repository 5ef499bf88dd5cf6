"""Generated pages and screenshots. No two are alike, but many share a layout and some differ in a single character."""

from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

font = cache(ImageFont.load_default)


def words(rng: np.random.Generator, count: int) -> str:
    return " ".join("".join(rng.choice(list("etaoinshrdlucmfw"), rng.integers(2, 9))) for _ in range(count))


def page(number: int) -> Image.Image:
    """Its own text, on the lines of every other page."""
    rng, image = np.random.default_rng(number), Image.new("L", (827, 1169), 255)
    for top in range(90, 1080, 24):
        ImageDraw.Draw(image).text((80, top), words(rng, 18)[:84], 20, font(16))
    return image


def invoice(number: int) -> Image.Image:
    """One page but for a number."""
    image = page(10_000)
    ImageDraw.Draw(image).text((620, 50), f"No. {4100 + number}", 20, font(16))
    return image


def _window(size: tuple[int, int]) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    rng, image = np.random.default_rng(0), Image.new("RGB", size, "#f4f5f7")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, size[0], 48), "#24508f")
    draw.rectangle((0, 48, 220, size[1]), "#dde1e8")
    draw.text((16, 12), "Inbox", "white", font(20))
    for top in range(70, size[1] - 40, 36):
        draw.text((20, top), words(rng, 2), "#333", font(14))
    return image, draw


def chat(number: int) -> Image.Image:
    """One window with a few lines of its own."""
    rng, (image, draw) = np.random.default_rng(number), _window((1280, 720))
    for top in range(80, 80 + 60 * rng.integers(2, 9), 60):
        draw.rounded_rectangle((250, top, 1000, top + 44), 8, "white", "#ccd")
        draw.text((264, top + 13), words(rng, rng.integers(3, 14)), "#222", font(14))
    return image


def dashboard(number: int) -> Image.Image:
    """One large window but for a small grey number."""
    rng, (image, draw) = np.random.default_rng(1), _window((1920, 1080))
    for top in range(80, 1000, 30):
        draw.text((260, top), words(rng, 24), "#222", font(13))
    draw.text((1800, 1040), f"12:{number % 60:02}", "#777", font(12))
    return image


KINDS = (page, invoice, chat, dashboard)


def save_documents(folder: Path, numbers: range) -> None:
    """Each kind for each number, alternately as PNG and as JPEG."""
    folder.mkdir(parents=True, exist_ok=True)
    for kind in KINDS:
        for number in numbers:
            kind(number).save(folder / f"{kind.__name__}-{number}.{'jpg' if number % 2 else 'png'}", quality=80)
