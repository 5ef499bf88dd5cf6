import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sample_pictures import photo, save_photos

import evohash
from evohash.collection.collection import add_with_notes, remove_with_notes
from evohash.pictures import describing
from evohash.pictures import updating as pictures
from evohash.pictures.describing import describe_listing, make_recipe
from evohash.pictures.fitting import fit_on_features
from evohash.pictures.folders import list_files
from evohash.pictures.gist import describe
from evohash.pictures.updating import remembered_folders, update_pictures


@pytest.fixture(scope="module")
def hasher(tmp_path_factory):
    """Fitted on three pictures."""
    table = describe_listing(list_files([save_photos(tmp_path_factory.mktemp("three"), range(3))]), make_recipe())
    return fit_on_features(evohash.make_hasher("itq", metric="cosine", random_state=0), table.vectors, table.recipe)


@pytest.fixture
def db(hasher, tmp_path):
    with evohash.Collection.create(tmp_path / "db", hasher) as db:
        yield db


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that get opened as pictures."""
    names, load = [], describing.load_picture
    monkeypatch.setattr(describing, "load_picture", lambda path, side: names.append(path.name) or load(path, side))
    return names


def names(ids):
    return [Path(id).name for id in ids]


def test_a_code_learned_on_three_pictures_serves_others(hasher):
    rng = np.random.default_rng(0)
    parts = [photo(number).rotate(turn) for number in range(3, 12) for turn in (0, 90, 180, 270)]
    codes = np.unpackbits(hasher.transform([describe(part) for part in parts]), axis=1)
    boxes = [(left, top, left + 190, top + 185) for left, top in rng.integers(0, 18, (len(parts), 2))]
    cropped = np.unpackbits(
        hasher.transform([describe(part.crop(box)) for part, box in zip(parts, boxes, strict=True)]), axis=1
    )
    assert (
        (cropped[:, None] != codes).sum(axis=2).argmin(axis=1) == np.arange(len(parts))
    ).mean() > 0.75  # chance: 0.03
    assert (hasher.n_training_rows_, hasher.feature_recipe_) == (3, {"name": "gist", "version": 1})


def test_rank_hash_is_not_tuned_on_few_pictures_but_keeps_its_steps(tmp_path, monkeypatch):
    monkeypatch.setattr("evohash.pictures.fitting.LEAST_TRAINING_ROWS", 100)
    table = describe_listing(list_files([save_photos(tmp_path, range(1))]), make_recipe())
    hasher = fit_on_features(evohash.make_hasher("rank-hash", n_bits=16, random_state=0), table.vectors, table.recipe)
    assert hasher.tuned_map_ == hasher.start_map_
    assert hasher.n_steps == evohash.make_hasher("rank-hash").n_steps > 0


@pytest.mark.parametrize(("n_rows", "drawn"), [(None, 8000), (8500, 8500)])
def test_a_large_folder_is_sampled_unless_the_user_says(n_rows, drawn):
    rows = np.random.default_rng(0).normal(size=(9000, 8))
    hashers = [evohash.RankHash(4, n_steps=1, n_terms=0, random_state=0, n_rows=count) for count in (n_rows, drawn)]
    assert fit_on_features(hashers[0], rows, make_recipe()).n_rows == n_rows
    np.testing.assert_array_equal(hashers[0].axes_, hashers[1].fit(rows).axes_)


@pytest.mark.parametrize("labels", [["cat", "cat", "dog"], np.array([4, 4, 7])])
def test_labels_of_a_small_folder_are_kept(tmp_path, monkeypatch, labels):
    monkeypatch.setattr("evohash.pictures.fitting.LEAST_TRAINING_ROWS", 20)
    table = describe_listing(list_files([save_photos(tmp_path, range(3))]), make_recipe())
    codes = fit_on_features(evohash.make_hasher("s3plh", n_bits=8), table.vectors, table.recipe, labels).transform(
        table.vectors
    )
    assert np.bitwise_count(codes[0] ^ codes[1]) < np.bitwise_count(codes[0] ^ codes[2])


def test_a_second_look_decodes_only_what_is_new_or_changed(db, tmp_path, decoded):
    folder = save_photos(tmp_path / "photos", range(4))
    (folder / "cut.jpg").write_bytes((folder / "0.jpg").read_bytes()[:2000])
    assert update_pictures(db, [folder]).new == 4
    decoded.clear()
    save_photos(folder / "later", [5])
    photo(6).save(folder / "1.jpg")

    update = update_pictures(db, [folder])

    assert sorted(decoded) == ["1.jpg", "5.jpg"]
    assert (update.new, update.changed, update.unchanged, len(db)) == (1, 1, 3, 5)
    assert names(update.skipped) == ["cut.jpg"]
    assert names(db.search([describe(photo(6))], k=1)[1][0]) == ["1.jpg"]


def test_a_mended_file_and_a_removed_row_come_back(db, tmp_path):
    folder = save_photos(tmp_path / "photos", range(2))
    (folder / "2.jpg").touch()
    update_pictures(db, [folder])
    db.remove([str(folder / "0.jpg")])
    save_photos(folder, [2])
    update = update_pictures(db, [folder])
    assert (update.new, update.skipped, len(db)) == (2, {}, 3)


def test_only_prune_drops_rows_and_only_in_its_folder(db, tmp_path):
    first, second = (save_photos(tmp_path / name, range(2)) for name in ("photos", "photos2"))
    update_pictures(db, [first, second])
    assert remembered_folders(db) == [str(first), str(second)]
    (first / "0.jpg").unlink()
    (first / "1.jpg").write_bytes(b"damaged, but not deleted")
    (second / "0.jpg").unlink()

    assert (update_pictures(db, [first]).gone, len(db)) == (1, 4)
    update_pictures(db, [first], prune=True)
    assert set(db) == {str(first / "1.jpg"), str(second / "0.jpg"), str(second / "1.jpg")}


def test_prune_spares_pictures_that_the_walk_does_not_reach(db, tmp_path):
    update_pictures(db, [save_photos(tmp_path / "photos/.private", [0])])
    update_pictures(db, [tmp_path / "photos"], prune=True)
    assert len(db) == 1


def test_a_folder_is_the_same_by_any_path(db, tmp_path, monkeypatch, decoded):
    save_photos(tmp_path / "photos/inner", range(2))
    (tmp_path / "link").symlink_to("photos")
    monkeypatch.chdir(tmp_path)
    for path in ("photos/inner", "link", "./photos/../photos/", "link/inner/0.jpg", "."):
        assert update_pictures(db, [path]).skipped == {}  # nor are the collection's own files looked at
    assert (len(db), len(decoded)) == (2, 2)


def test_an_interrupted_run_keeps_its_finished_batches(db, tmp_path, monkeypatch):
    folder, load = save_photos(tmp_path / "photos", range(6)), describing.load_picture

    def load_until_5(path, side):
        if path.name == "5.jpg":
            raise KeyboardInterrupt
        return load(path, side)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pictures, "PICTURES_PER_CHANGE", 2)
        patch.setattr(describing, "load_picture", load_until_5)
        update_pictures(db, [folder])
    update = update_pictures(db, [folder])
    assert (update.unchanged, update.new) == (4, 2)


def test_vectors_do_not_depend_on_the_threads(tmp_path):
    listing = list_files([save_photos(tmp_path, range(8))])
    one, many = (describe_listing(listing, make_recipe(), n_jobs) for n_jobs in (1, 3))
    np.testing.assert_array_equal(one.vectors, many.vectors)


def test_a_moved_folder_is_not_decoded_again(db, tmp_path, decoded):
    update_pictures(db, [folder := save_photos(tmp_path / "photos", range(3))])
    db.update(str(folder / "1.jpg"), {"stars": 5})
    vector = db.get(str(folder / "1.jpg"))
    moved = shutil.copytree(folder, tmp_path / "moved", copy_function=shutil.copyfile)  # with new dates
    shutil.rmtree(folder)
    (moved / "2.jpg").write_bytes((moved / "2.jpg").read_bytes().replace(b"JFIF\0\1\1", b"JFIF\0\1\2"))
    decoded.clear()

    update = update_pictures(db, [moved])

    assert (update.moved, update.new, decoded) == (2, 1, ["2.jpg"])
    assert set(db) == {str(folder / "2.jpg"), *map(str, moved.iterdir())}
    assert db.fields(str(moved / "1.jpg")) == {"stars": 5}
    np.testing.assert_array_equal(db.get(str(moved / "1.jpg")), vector)
    assert update_pictures(db, [moved]).unchanged == 3


def test_what_release_0_1_could_not_read_is_tried_again(db, tmp_path):
    path = save_photos(tmp_path / "photos", [0]) / "0.jpg"
    path.write_bytes(path.read_bytes()[:-2])
    stamp = [path.stat().st_size, path.stat().st_mtime_ns]
    note = {"stamp": stamp, "problem": "damaged picture", "reader": Image.__version__}
    remove_with_notes(db, None, {f"skipped:{path}": note})
    assert update_pictures(db, [path.parent]).new == 1


def test_refit_keeps_the_recipe_and_the_folders(db, tmp_path, decoded):
    update_pictures(db, [folder := save_photos(tmp_path / "photos", range(4))])
    db.refit()
    assert update_pictures(db, [folder]).unchanged == len(decoded) == 4
    assert db.hasher.feature_recipe_ == {"name": "gist", "version": 1}


def test_a_model_of_vectors_refuses_pictures(digits, tmp_path):
    hasher = evohash.make_hasher("lsh").fit(digits[0])
    with evohash.Collection.create(tmp_path / "db", hasher) as db, pytest.raises(ValueError, match="fitted on vectors"):
        update_pictures(db, [tmp_path])


def test_the_notes_of_format_1_are_understood(db, tmp_path, decoded):
    path = save_photos(tmp_path / "photos", [0]) / "0.jpg"
    facts = {"stamp": [path.stat().st_size, path.stat().st_mtime_ns], "width": 210, "height": 203}
    add_with_notes(db, [describe(photo(0))], [str(path)], {f"folder:{path.parent}": True, f"picture:{path}": facts})
    assert (update_pictures(db, remembered_folders(db)).unchanged, decoded) == (1, [])
    assert pictures.stored_pictures(db)[str(path)].width == 210
