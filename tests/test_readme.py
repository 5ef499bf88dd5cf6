"""The examples of the README, the tutorial and the guides run, and the manual's links lead somewhere."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.feature_extraction.text import HashingVectorizer

from evohash.cli.app import run

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^(<!-- not run -->\n)?```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def pages(*patterns):
    return [path.relative_to(ROOT).as_posix() for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def embed(texts):
    """Stands for a language model, which would have to be downloaded."""
    return HashingVectorizer(analyzer="char", ngram_range=(3, 3), n_features=256).transform(texts).toarray()


def write_sample_files(rows):
    """The files that the examples speak of."""
    for name, part in {"base": rows[:100], "queries": rows[7:9], "more": rows[100:120]}.items():
        np.save(f"{name}.npy", part)
    Path("shards").mkdir()
    for number, part in enumerate(np.split(rows[:100], 2)):
        np.save(f"shards/{number}.npy", part)
    table = [["sku", *(f"f{column}" for column in range(64))]]
    table += [[f"item-{number}", *map(str, row)] for number, row in enumerate(rows[:100])]
    Path("items.csv").write_text("".join(",".join(cells) + "\n" for cells in table))
    products = [
        {"id": f"p{number}", "embedding": row.tolist(), "colour": ["blue", "red"][number % 2], "price": number * 2.5}
        for number, row in enumerate(rows[:100])
    ]
    Path("products.jsonl").write_text("".join(json.dumps(product) + "\n" for product in products))

    Path("documents").mkdir()
    Path("documents/pump.txt").write_text("Unpack the pump.\n\nFill it with water.\n\nFit the seal AB-1200.")
    Path("documents/boiler.txt").write_text("Where does the ash go? Into the tray.\n\nThe valve is AB-1235.")

    Path("Pictures").mkdir()
    for number in range(3):
        pixels = np.random.default_rng(number).integers(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((96, 96)).save(f"Pictures/{number}.jpg")
    for copy in ("cat.jpg", "Pictures/copy.jpg"):
        shutil.copy("Pictures/1.jpg", copy)


@pytest.fixture
def follow(digits, tmp_path, monkeypatch, capsys):
    """Run a page's blocks in order, hold each to the `text` block after it, and return each command's lines."""
    monkeypatch.chdir(tmp_path)
    write_sample_files(digits[0])

    def follow(page):
        names, printed, latest = {"embed": embed}, {}, None
        for not_run, language, code in BLOCK.findall(text_of(page)):
            if not_run:
                continue
            if language == "text":
                assert latest.split() == code.split()
            elif module := re.match(r"# (\w+\.py)\n", code):  # a file that the reader saves
                Path(module[1]).write_text(code)
                monkeypatch.syspath_prepend(tmp_path)
            elif language == "python":
                exec(code, names)
                latest = capsys.readouterr().out
            else:
                assert language == "sh"
                for program, *arguments in filter(None, (shlex.split(line, True) for line in code.splitlines())):
                    assert program == "evohash"
                    assert run(arguments) == 0, capsys.readouterr().err
                    latest = capsys.readouterr().out
                    printed[tuple(arguments[:2])] = latest.splitlines()
                    for flag in {"-o", "--html"} & set(arguments):
                        assert Path(arguments[arguments.index(flag) + 1]).exists()
        assert latest is not None
        return printed

    return follow


def test_the_readme(follow):
    printed = follow("README.md")
    assert printed["search", "db"][1].split()[:3] == ["0", "1", "7"]
    assert "copy.jpg" in "".join(printed["duplicates", "photos"])


def test_the_tutorial(follow):
    printed = "\n".join(follow("docs/tutorial.md")["bench", "base.npy"])
    itq, lsh = (np.float64(re.search(rf"^{name} +(\S+) +(\S+)", printed, re.M).groups()) for name in ("itq", "lsh"))
    assert (itq > lsh).all() and itq[1] > itq[0] and lsh[1] > lsh[0]


def test_the_guide_to_photos(follow):
    printed = follow("docs/guides/find-duplicate-photos.md")
    assert "1.jpg" in printed["search", "photos"][1] and "copy.jpg" in "".join(printed["duplicates", "photos"])


@pytest.mark.langchain
def test_the_guide_to_langchain(follow):
    follow("docs/guides/langchain.md")


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in pages("docs/guides/*.md") if not re.search("photos|langchain", page)]
)
def test_the_other_guides(page, follow):
    follow(page)


def test_the_code_names_only_pages_that_exist():
    files = pages("src/**/*.py", "benchmarks/*.py")
    named = {name for file in files for name in re.findall(r"docs/[\w/-]+\.\w+", text_of(file))}
    assert named and not {name for name in named if not (ROOT / name).exists()}


@pytest.mark.parametrize("page", pages("README.md", "docs/**/*.md"))
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", text_of(page)):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", BLOCK.sub("", text_of(target)), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], name
