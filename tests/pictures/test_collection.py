import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sample_pictures import photo, save_photos

import evohash
from evohash.cli.app import run


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Six photos in `Pictures`, and their collection `db`."""
    home = tmp_path_factory.mktemp("home")
    save_photos(home / "Pictures", range(6))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        evohash.PictureCollection.create("~/db", ["~/Pictures"], features="gist").close()
    return home


@pytest.fixture
def photos(home):
    with evohash.PictureCollection.open(home / "db") as photos:
        yield photos


def test_search_takes_paths_and_images(photos, home):
    path, mirrored = home / "Pictures/2.jpg", photo(4).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    with Image.open(path) as opened:
        distances, ids = photos.search([path, str(path), opened, photo(3).convert("RGBA"), mirrored], k=3)
    assert [Path(id).name for id in ids[:, 0]] == ["2.jpg", "2.jpg", "2.jpg", "3.jpg", "4.jpg"]
    assert distances.shape == (5, 3) and (np.diff(distances) >= 0).all() and distances[:, 0].max() < 0.01
    assert photos.search(mirrored)[1].shape == (1, 6) and mirrored.size == (210, 203)
    assert photos.search(mirrored, turned=False)[0][0, 0] > 0.01
    assert sorted(photos.search(mirrored, turned=True)[1][0]) == sorted(photos)


def test_the_command_line_gives_the_same(photos, home, capsys):
    query = str(home / "Pictures/1.jpg")
    assert run(["search", str(home / "db"), query, "--format", "json"]) == 0
    printed, (distances, ids) = json.loads(capsys.readouterr().out), photos.search(query)
    assert [row["id"] for row in printed] == ids[0].tolist()
    np.testing.assert_allclose([row["distance"] for row in printed], distances[0], atol=1e-6)


def test_a_life_from_create_to_remove(tmp_path):
    (save_photos(folder := tmp_path / "photos", range(2)) / "notes.txt").write_text("no picture")
    with pytest.warns(UserWarning, match="notes.txt: not a picture"):
        photos = evohash.PictureCollection.create(tmp_path / "db", folder, hasher=evohash.make_hasher("lsh"))
    with photos:
        assert photos.duplicates() == []
        photo(0).resize((140, 135)).save(folder / "small.jpg")
        assert photos.update().new == 1 and folder / "small.jpg" in photos
        [[best, copy]] = photos.duplicates()
        assert (Path(best), copy.keep) == (folder / "0.jpg", False)
        assert photos.remove(copy) == 1 and photos.duplicates() == []
        (folder / "1.jpg").unlink()
        assert (photos.update(prune=True).gone, len(photos)) == (1, 2)
    with evohash.Collection.open(tmp_path / "db") as db:
        db.verify()


def test_mistakes_are_named(photos, home, tmp_path):
    (tmp_path / "empty.jpg").touch()
    evohash.Collection.create(tmp_path / "vectors").close()
    create = evohash.PictureCollection.create
    for error, words, call in [
        (ValueError, "empty.jpg: empty file", lambda: photos.search(tmp_path / "empty.jpg")),
        (FileNotFoundError, "typo", lambda: photos.search(tmp_path / "typo.jpg")),
        (ValueError, "is a folder", lambda: photos.search(tmp_path)),
        (ValueError, "Image.fromarray", lambda: photos.search(np.zeros((9, 9, 3), np.uint8))),
        (ValueError, "is empty", lambda: photos.search([])),
        (ValueError, "writable=True", photos.update),
        (ValueError, "fitted on vectors", lambda: evohash.PictureCollection.open(tmp_path / "vectors")),
        (FileExistsError, "force=True", lambda: create(home / "db", home / "Pictures")),
        (ValueError, "save the image", lambda: create(tmp_path / "new", [photo(0)])),
        (ValueError, "Found no picture", lambda: create(tmp_path / "new", [])),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert not (tmp_path / "new").exists()
