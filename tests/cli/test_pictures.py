import csv
import json
import os
import re
import shutil
from pathlib import Path
from urllib.parse import unquote_to_bytes

import numpy as np
import pytest
from PIL import Image
from sample_pictures import photo, save_photos, whole_photo

import evohash
from evohash.cli.app import run
from evohash.pictures import galleries

# As they lie on disk, and as they are shown.
AWKWARD_NAMES = {
    "<img src=x onerror=alert(1)>.jpg": None,
    "<script>alert(2)<script>.jpg": None,
    "\"quoted\" & 'single' &amp; #?%41.jpg": None,
    "{{ 7 * 7 }} [bold red].jpg": None,
    "猫 кошка قطة 🐈.jpg": None,
    os.fsdecode(b"caf\xe9\n.jpg"): r"caf\xe9\x0a.jpg",
}
SHOWN_NAMES = sorted(shown or name for name, shown in AWKWARD_NAMES.items())


@pytest.fixture
def cli(capsys):
    """Runs a command that should end with `status`, and gives its output and its messages."""

    def call(*arguments, status=0):
        ended = run(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert ended == status, printed.err
        return printed

    return call


@pytest.fixture(scope="module")
def album(tmp_path_factory):
    """A folder of five photos, with smaller copies of the first under awkward names, and its collection."""
    folder = save_photos(tmp_path_factory.mktemp("album") / "photos", range(5))
    for name in AWKWARD_NAMES:
        photo(0).resize((120, 116)).save(folder / name, quality=90)
    assert run(["build", str(folder), "-o", str(folder.with_name("db")), "--method", "itq"]) == 0
    return folder


def rows(printed):
    return json.loads(printed.out)


def test_a_folder_from_build_to_prune(cli, tmp_path):
    folder, db = save_photos(tmp_path / "photos", range(3)), tmp_path / "db"
    (folder / "notes.txt").write_text("not a picture")
    (folder / "empty.jpg").touch()
    photo(1).crop((10, 10, 200, 190)).save(query := tmp_path / "query.PNG")

    messages = cli("build", folder, "-o", db).err
    assert f"{folder}/notes.txt: not a picture" in messages and f"{folder}/empty.jpg: empty file" in messages
    found = rows(cli("search", db, query, "--format", "json"))
    assert (len(found), found[0]["query"], found[0]["id"]) == (3, str(query), str(folder / "1.jpg"))

    other = save_photos(tmp_path / "other/photos", [1, 5])
    assert "2 new, 0 changed, 0 unchanged" in cli("add", db, other).err
    (folder / "0.jpg").unlink()
    save_photos(other, [6])
    assert "--prune" in cli("add", db).err
    assert "0 pruned" in cli("add", db, other, "--prune").err
    shutil.rmtree(other)
    messages = cli("add", db, "--prune").err
    assert f"{other} is not there" in messages and "1 pruned" in messages and "holds 5 pictures" in messages


def test_a_model_file_carries_the_recipe(cli, album, tmp_path):
    cli("fit", album, "-o", model := tmp_path / "model.safetensors", "--method", "lsh", "--bits", 16)
    cli("encode", model, album, "-o", tmp_path / "codes.npy")
    cli("features", album, "-o", tmp_path / "gist.npy")
    expected = evohash.load_hasher(model).transform(np.load(tmp_path / "gist.npy"))
    np.testing.assert_array_equal(np.load(tmp_path / "codes.npy"), expected)


def test_a_query_is_known_by_its_content(cli, album, tmp_path):
    query = shutil.copy(album / "3.jpg", tmp_path / "download")
    assert rows(cli("search", album.with_name("db"), query, "--format", "json"))[0]["id"] == str(album / "3.jpg")


def test_mistakes_are_named(cli, album, tmp_path):
    db = album.with_name("db")
    assert "Found no picture" in cli("build", tmp_path, "-o", tmp_path / "db", status=1).err
    (tmp_path / "cut.jpg").write_bytes((album / "0.jpg").read_bytes()[:3000])
    assert "damaged picture" in cli("search", db, tmp_path / "cut.jpg", status=1).err
    assert "does not exist" in cli("search", db, tmp_path / "typo.jpg", status=1).err
    assert "does not exist" in cli("add", db, tmp_path / "typo", status=1).err
    assert "is a collection" in cli("features", db, "-o", tmp_path / "a.npy", status=1).err
    assert ".fvecs" in cli("features", album, "-o", tmp_path / "a.bvecs", status=1).err
    assert ".npy" in cli("features", album, "-o", tmp_path / "a.xlsx", status=1).err
    (tmp_path / "a.npy").write_text("precious")
    assert "--force" in cli("features", album, "-o", tmp_path / "a.npy", status=1).err


def test_every_features_format_reads_back(cli, album, tmp_path):
    tables = {}
    for suffix in ("npz", "csv", "npy", "fvecs"):
        cli("features", album, "-o", tmp_path / f"gist.{suffix}")
        tables[suffix] = evohash.read_vectors(tmp_path / f"gist.{suffix}")
        np.testing.assert_array_equal(np.float32(tables[suffix].vectors), tables["npz"].vectors)
    with evohash.Collection.open(album.with_name("db")) as db:
        np.testing.assert_array_equal(db.get(tables["npz"].ids), tables["npz"].vectors)
    with open(tmp_path / "gist.npy.pictures.csv", encoding="utf-8") as file:
        assert [row["picture"] for row in csv.DictReader(file)] == list(tables["csv"].ids) == list(tables["npz"].ids)


def test_sift_descriptors_are_opencvs(cli, tmp_path):
    import cv2

    (folder := tmp_path / "photos").mkdir()
    for name, image in {"a.png": photo(0), "b.png": Image.new("L", (50, 50)), "c.png": photo(2)}.items():
        image.save(folder / name)
    threads = cv2.getNumThreads()
    cli("features", folder, "-o", tmp_path / "sift.bvecs", "--features", "sift")
    assert cv2.getNumThreads() == threads

    vectors = evohash.read_vectors(tmp_path / "sift.bvecs").vectors
    with open(tmp_path / "sift.bvecs.pictures.csv") as file:
        _, plain, last = csv.DictReader(file)
    expected = cv2.SIFT_create().detectAndCompute(np.asarray(photo(2).convert("L")), None)[1]
    assert (vectors.dtype, plain["rows"], last["rows"]) == (np.uint8, "0", str(len(expected)))
    np.testing.assert_array_equal(vectors[int(last["first_row"]) :], expected)


def test_duplicates_name_the_copy_to_keep_and_delete_nothing(cli, album):
    found = rows(cli("duplicates", album.with_name("db"), "--format", "json"))
    assert [Path(row["id"]).name for row in found if row["keep"]] == ["0.jpg"]
    assert sorted(Path(row["id"]).name for row in found if not row["keep"]) == SHOWN_NAMES
    assert len(list(album.iterdir())) == 5 + len(AWKWARD_NAMES)


def test_each_format_says_what_kind_of_copy_it_is(cli, album):
    db, size = album.with_name("db"), (album / "{{ 7 * 7 }} [bold red].jpg").stat().st_size
    facts = {"keep": False, "kind": "same picture", "copy_of": str(album / "0.jpg"), "frees": size}
    assert rows(cli("duplicates", db, "--format", "json"))[1].items() > (facts | {"changes": ["resized"]}).items()
    assert cli("duplicates", db, "--format", "csv").out.splitlines()[:2] == ["group,id,keep", f"1,{album}/0.jpg,True"]
    detailed = list(csv.DictReader(cli("duplicates", db, "--format", "csv", "--details").out.splitlines()))
    assert detailed[1].items() > {name: str(value) for name, value in facts.items()}.items()
    printed = cli("duplicates", db)
    assert printed.out.count("same picture") == 6 and f"would free {6 * size / 1000:.1f} kB" in printed.err


def test_the_limits_for_vectors_are_refused(cli, album):
    for flag in ("--threshold", "--radius"):
        assert flag in cli("duplicates", album.with_name("db"), flag, 1, status=1).err


def test_mistakes_in_acting_on_the_advice_are_named(cli, album, tmp_path):
    def problem(*arguments):
        return cli("duplicates", album.with_name("db"), *arguments, status=1).err

    assert "no such folder" in problem("--keep", f"{album}s") and "is empty" in problem("--keep", "")
    assert "its own --keep" in problem("--keep", album, tmp_path, "--trash") and "--trash" in problem("--yes")


def test_search_finds_a_turned_copy(cli, album, tmp_path):
    photo(3).transpose(Image.Transpose.TRANSVERSE).save(query := tmp_path / "turned.png")

    def best(*flags):
        return rows(cli("search", album.with_name("db"), query, *flags, "--format", "json"))[0]

    assert best()["id"] == best("--turned", "--rank", "hamming")["id"] == str(album / "3.jpg")
    assert best()["distance"] < 0.01 < best("--no-turned")["distance"]


def test_a_collection_of_codes_alone_finds_copies_too(cli, album, tmp_path):
    cli("build", album, "-o", tmp_path / "db", "--model", album.with_name("db"), "--codes-only")
    assert len(rows(cli("duplicates", tmp_path / "db", "--format", "json"))) == 7
    cli("build", album, "-o", tmp_path / "db", "--model", album.with_name("db"), "--force")


@pytest.fixture(scope="module")
def visit():
    """Opens a page in Chromium, after checking that it asks for nothing else and runs nothing."""
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page, events = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.set_default_timeout(300_000)
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))

        def open_page(path):
            events.clear()
            page.goto(path.as_uri())
            assert [event for event in events if not event.startswith("data:")] == [path.as_uri()]
            assert page.locator("script, [onerror]").count() == 0
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            return page

        yield open_page


def test_the_duplicates_page_in_a_browser(cli, album, visit, tmp_path):
    cli("duplicates", album.with_name("db"), "--html", tmp_path / "page.html")
    page = visit(tmp_path / "page.html")

    keep, *copies = page.locator(".name").all_inner_texts()
    assert (keep, sorted(copies)) == ("0.jpg", SHOWN_NAMES)
    assert page.locator(".label").all_inner_texts() == ["1. Keep", *(f"{place}. Can go" for place in range(2, 8))]
    assert page.locator(".remark").all_inner_texts()[:3] == [
        "The best copy",
        "Chosen over 2, 3, 4, 5, 6, 7 because it has more pixels",
        "The same picture as 1: resized",
    ]
    assert "Dropping 6 files would free" in page.locator("header").inner_text()
    assert page.locator(".facts").first.inner_text().startswith("210 \N{MULTIPLICATION SIGN} 203")
    assert len(copies) == page.locator("img").count() - 1
    links = page.evaluate("[...document.images].map(image => new URL(image.parentNode.href).pathname)")
    assert {os.fsdecode(unquote_to_bytes(link)) for link in links} == {
        str(album / name) for name in ("0.jpg", *AWKWARD_NAMES)
    }

    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.locator("figure").nth(0).bounding_box()["y"] == page.locator("figure").nth(1).bounding_box()["y"]


def test_the_page_puts_most_to_free_first_and_compares_two_pictures(cli, album, visit, tmp_path):
    folder, db = save_photos(tmp_path / "photos", [0]), tmp_path / "db"
    shutil.copy(folder / "0.jpg", save_photos(folder / "safe", []))
    (tags := Image.Exif()).get_ifd(0x8769)[0x9003] = "2019:07:14 09:30:00"
    whole_photo(1).save(folder / "big.jpg", quality=95, exif=tags)
    whole_photo(1).resize((480, 320)).save(folder / "mailed.jpg", quality=95)
    shutil.copy(folder / "big.jpg", save_photos(folder / "old", []))
    os.utime(folder / "big.jpg", (1e9, 1e9))
    assert "--exclude: 1." in cli("build", folder, "-o", db, "--model", album.with_name("db"), "--exclude", "Old/").err
    cli("duplicates", db, "--html", tmp_path / "page.html", "--keep", folder / "safe")
    page = visit(tmp_path / "page.html")

    assert [text[:10] for text in page.locator("h2").all_inner_texts()] == ["Group 2: 2", "Group 1: 2"]
    assert "Taken 2019-07-14 09:30\nSaved 2001-09-0" in page.locator("figure").first.inner_text()
    assert f"because it is in a folder to keep\n{folder}/safe/0.jpg" in page.locator("figure").nth(2).inner_text()
    for size, way in ({"width": 1280, "height": 720}, "x"), ({"width": 360, "height": 740}, "y"):
        page.set_viewport_size(size)
        page.get_by_text("Compare with 1").first.click()
        one, other = (page.locator("img").nth(place).bounding_box() for place in range(2))
        assert other[way] > one[way] + 300 and min(one["width"], other["width"]) > min(size["width"] - 20, 600)
        page.get_by_text("Back to all").nth(1).click()
        assert page.locator("img").first.bounding_box()["width"] < 300
    assert page.evaluate("document.images[0].naturalWidth") == 640


def test_the_search_page_shows_what_is_printed(cli, album, visit, tmp_path):
    queries = [album / "<img src=x onerror=alert(1)>.jpg", album / "3.jpg"]
    found = rows(cli("search", album.with_name("db"), *queries, "--html", tmp_path / "page.html", "--format", "json"))
    page = visit(tmp_path / "page.html")

    assert page.locator("h2").all_inner_texts() == [query.name for query in queries]
    assert page.locator("figure:not(:first-child) .path").all_inner_texts() == [row["id"] for row in found]
    shown = [float(text.split()[1]) for text in page.locator(".distance").all_inner_texts()]
    np.testing.assert_allclose(shown, [row["distance"] for row in found], atol=1e-4)


def test_pictures_without_a_thumbnail_are_still_listed(cli, album, visit, tmp_path, monkeypatch):
    (folder := tmp_path / "photos").mkdir()
    for name in "abcde":
        shutil.copy(album / "0.jpg", folder / f"{name}.jpg")
    cli("build", folder, "-o", tmp_path / "db", "--model", album.with_name("db"))
    (folder / "a.jpg").unlink()
    (folder / "b.jpg").write_text("overwritten")
    monkeypatch.setattr(galleries, "MAX_THUMBNAILS", 2)

    assert "2 of these pictures" in cli("duplicates", tmp_path / "db", "--html", tmp_path / "page.html").err
    page = visit(tmp_path / "page.html")
    assert (page.locator("img").count(), page.locator("figure").count()) == (2, 3)

    cli("search", tmp_path / "db", folder / "c.jpg", "--html", tmp_path / "found.html")
    page = visit(tmp_path / "found.html")
    assert page.locator(".warning").all_inner_texts() == ["The file is gone", "Changed since it was added"]


def test_the_summaries_count_only_what_was_compared(cli, album, tmp_path):
    folder, db, page = save_photos(tmp_path / "photos", range(4)), tmp_path / "db", tmp_path / "page.html"
    shutil.copy(folder / "0.jpg", folder / "copy.jpg")
    cli("build", folder, "-o", db, "--model", album.with_name("db"))
    with evohash.Collection.open(db, writable=True) as pictures:
        pictures.update([str(folder / "0.jpg"), str(folder / "1.jpg")], {"year": 2020})

    def summaries(*options):
        said = cli("duplicates", db, "--html", page, "--force", *options).err.splitlines()[-1]
        return said, re.search("<p>(.*)</p>", page.read_text("utf-8"))[1]

    assert set(summaries("--where", '{"year": 2020}')) == {"No duplicates among 2 pictures."}

    (folder / "2.jpg").unlink()
    (folder / "3.jpg").write_text("overwritten")
    said, shown = summaries()
    assert shown.startswith("2 of 3 pictures have a duplicate.")
    assert said.endswith("gone or unreadable: 2.") and shown.endswith("gone or unreadable: 2.")

    folder.rename(tmp_path / "unplugged")
    assert set(summaries()) == {"No picture was compared. Left out, as gone or unreadable: 5."}
