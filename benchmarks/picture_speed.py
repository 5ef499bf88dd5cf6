"""The time of `build` and `duplicates`: python benchmarks/picture_speed.py [photos] [growth] [large] [gallery]

photos  against a loop over imagehash.phash, as its manual calls it and with JPEGs decoded at a reduced size
growth  from 2,000 to 20,000 made-up pictures, of which a tenth are copies; with the peak memory beyond mapped files
large   the same for 60,000, only on request
gallery the size of a page of 2,500 pairs, and Chromium's time to open it, only on request

Each command and each loop is a process of its own, so its time includes the imports.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from common import DATA, peak_memory
from photos import EDITS
from PIL import Image, ImageDraw

EVOHASH = "from evohash.cli.app import main; main()"
PHASH = """
import pathlib, sys, imagehash
from PIL import Image
for path in pathlib.Path(sys.argv[1]).iterdir():
    with Image.open(path) as image:
        if sys.argv[2] == "reduced":
            image.draft("L", (32, 32))  # all that pHash looks at
        imagehash.phash(image)
"""


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float


def cost_of(program: str, *arguments: object) -> Cost:
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    process = subprocess.Popen([sys.executable, "-c", program, *map(str, arguments)], stdout=quiet, stderr=quiet)
    with peak_memory(process.pid) as peak:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {arguments}")
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak.gb * 1000)


def our_costs(folder: Path, *options: object) -> list[Cost]:
    """Of `build`, a first `duplicates` and a second."""
    with tempfile.TemporaryDirectory() as place:
        commands = ("build", folder, "-o", db := Path(place, "db")), ("duplicates", db), ("duplicates", db)
        return [cost_of(EVOHASH, *command, *options) for command in commands]


def made_up(count: int) -> Path:
    """Pictures of 320 x 240 pixels. They are kept for the next run."""
    (folder := DATA / f"made-up-{count}").mkdir(parents=True, exist_ok=True)
    for number in range(count * 9 // 10):
        if not (path := folder / f"{number}.jpg").exists():
            rng = np.random.default_rng(number)
            image = Image.fromarray(rng.integers(256, size=(6, 8, 3), dtype=np.uint8)).resize((320, 240))
            for x, y, radius, *colour in rng.integers([0, 0, 3, 0, 0, 0], [320, 240, 40, 256, 256, 256], (30, 6)):
                ImageDraw.Draw(image).circle((x, y), radius, tuple(colour))
            if number % 9 == 0:
                list(EDITS.values())[rng.integers(len(EDITS))](image, rng).save(folder / f"{number}-copy.jpg")
            image.save(path, quality=85)
    return folder


def photos() -> None:
    folder = DATA / "photos"
    plain, reduced = (cost_of(PHASH, folder, way).seconds for way in ("plain", "reduced"))
    print(f"\nThe loop takes {plain:.1f} s, or {reduced:.1f} s at a reduced size\n")
    print("| threads | build | duplicates | both, to the loop | to the reduced loop | duplicates again |")
    print("|---" * 6 + "|")
    for jobs in sorted({len(os.sched_getaffinity(0)), 1}, reverse=True):
        build, first, second = (cost.seconds for cost in our_costs(folder, "--jobs", jobs))
        ratios = f"{(build + first) / plain:.2f} | {(build + first) / reduced:.2f}"
        print(f"| {jobs} | {build:.1f} s | {first:.1f} s | {ratios} | {second:.1f} s |", flush=True)


def growth(counts: tuple[int, ...] = (2000, 20_000)) -> None:
    totals = []
    print("\n| pictures | build | duplicates | duplicates again |\n|---|---|---|---|")
    for count, folder in {count: made_up(count) for count in counts}.items():
        costs = our_costs(folder)
        cells = (f"{cost.seconds:.1f} s ({cost.cpu_seconds:.1f} of CPU), {cost.megabytes:.0f} MB" for cost in costs)
        print(f"| {count:,} | " + " | ".join(cells) + " |", flush=True)
        totals.append(costs[0].seconds + costs[1].seconds)
    if len(totals) > 1:
        print(f"\nbuild and a first duplicates take {totals[1] / totals[0]:.1f} times as long")


def gallery() -> None:
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as place, sync_playwright() as playwright:
        (folder := Path(place, "pictures")).mkdir()
        for path in (made_up(2778) / f"{number}.jpg" for number in range(2500)):
            shutil.copy(path, folder)
            if int(path.stem) % 5:
                shutil.copy(path, folder / f"{path.stem}-copy.jpg")
            else:
                Image.open(path).resize((240, 180)).save(folder / f"{path.stem}-small.jpg", quality=85)
        cost_of(EVOHASH, "build", folder, "-o", db := Path(place, "db"), "--method", "lsh")
        cost_of(EVOHASH, "duplicates", db, "--html", html := DATA / "gallery.html", "--force")
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        (tools := page.context.new_cdp_session(page)).send("Performance.enable")
        page.goto(html.as_uri(), timeout=600_000)
        metrics = {each["name"]: each["value"] for each in tools.send("Performance.getMetrics")["metrics"]}
        size = f"{page.locator('img').count():,} thumbnails, {html.stat().st_size / 1e6:.0f} MB"
        print(f"{size}, opened in {metrics['ProcessTime']:.1f} s of the page's CPU time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["photos", "growth"])
    parts = parser.parse_args().parts
    our_costs(made_up(20))  # compiles the kernels
    for part in parts:
        {"photos": photos, "growth": growth, "large": lambda: growth((60_000,)), "gallery": gallery}[part]()
