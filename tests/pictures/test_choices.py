"""Folders to keep, and patterns to leave out."""

import os
import shutil
from pathlib import Path

import pytest
from PIL import Image
from sample_pictures import photo, save_photos

import evohash
from evohash.pictures.exclusions import Exclusions
from evohash.pictures.folders import ids_in, list_files, picture_id

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")

FILES = ["a.jpg", "b.GIF", "Old/c.jpg", "Older/d.jpg", "2019/Old/e.jpg", "Trip [1]/f.jpg", "Cafe\u0301/g.jpg"]


@pytest.fixture
def root(tmp_path, monkeypatch):
    """~/tmp/Pictures, from the folder above it. ~/link leads there too."""
    for path in map((root := tmp_path / "tmp/Pictures").joinpath, FILES):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (tmp_path / "link").symlink_to(root)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(root.parent)
    return root


def stems(ids):
    return "".join(sorted(Path(id).stem for id in ids))


def create(tmp_path, folder, **options):
    hasher = evohash.make_hasher("lsh", metric="cosine", random_state=0)
    return evohash.PictureCollection.create(tmp_path / "db", folder, hasher=hasher, **options)


@pytest.mark.parametrize(
    ("patterns", "left_out"),
    [
        (["Old", "old/", "OLD", "*/Old/*", "**/Old/**", "Ol?"], "ce"),
        (["Pictures/Old", "./Pictures/old/", "~/link/Old", "../link/Old/*", "~/tmp/Pictures/Old/"], "c"),
        (["2019/Old", "2019", "Pictures/*/Old", "Pictures/**/e.jpg"], "e"),
        (["*.gif", "b.gif"], "b"),
        (["Old*"], "cde"),
        (["Trip [1]"], "f"),
        (["Caf\xe9"], "g"),
    ],
)
def test_what_a_pattern_leaves_out(root, patterns, left_out):
    for pattern in patterns:
        for named in [root], [root.parents[1] / "link"]:
            kept = stems(list_files(named, exclusions=Exclusions.typed([pattern])).files)
            assert set("abcdefg") - set(kept) == set(left_out), pattern


def test_a_shell_may_name_what_is_left_out(root):
    assert stems(list_files(list(root.iterdir()), exclusions=Exclusions.typed(["Old", "*.gif"])).files) == "adfg"


def test_a_pattern_that_matches_nothing_is_named(root):
    for typo in "Odl", "Pictures/Odl", "/Old", "tmp":
        with pytest.raises(ValueError, match=f"Cannot exclude {typo}:"):
            list_files([root], exclusions=Exclusions.typed([typo]))
    for later in "*.png", "**/tmp/**", "Pic*":
        with pytest.warns(UserWarning, match="nothing is left out"):
            assert len(list_files([root], exclusions=Exclusions.typed([later])).files) == len(FILES)


def test_patterns_are_remembered_also_after_a_move(tmp_path, monkeypatch):
    root = save_photos(tmp_path / "Pictures", [0])
    save_photos(root / "Old", [1])
    save_photos(root / "Scans", [2])
    monkeypatch.chdir(tmp_path)
    create(tmp_path, root, exclude=["Pictures/Old", "scans"]).close()
    monkeypatch.chdir(root)
    for number, folder in enumerate(["Old/deep", "new/Scans/deep", "new/Old"], 3):
        save_photos(root / folder, [number])
    with evohash.PictureCollection.open((tmp_path / "db").rename(tmp_path / "moved"), writable=True) as photos:
        assert photos.update().excluded == 3
        photos.update([root / "Old/deep", root / "new/Scans/deep/4.jpg"])
        assert stems(photos) == "05"
        assert photos.update(root.rename(tmp_path / "Photos")).moved == 2
        assert photos.update().new == 0 and stems(photos) == "05"


def test_a_folder_to_keep_is_known_under_any_name(root):
    ids = list(list_files([root]).files)
    for name in "Pictures/Old", "Pictures/Old/", "../link/Old", "Pictures/Older/../Old":
        assert stems(ids_in(Path(name), ids)) == "c"
    (root / "Old/file.jpg").symlink_to(root / "a.jpg")
    (root / "Old/folder").symlink_to(root / "2019")
    (root / "Old/up").symlink_to(root)
    (root / "2019/Old/further").symlink_to(root / "Trip [1]")
    assert stems(ids_in(root / "Old", ids)) == "acef"

    (root / "empty").mkdir()
    for name, problem in {"Odl": "no such folder", "a.jpg": "not a folder", "empty": "none of the"}.items():
        with pytest.raises(ValueError, match=problem):
            ids_in(root / name, ids)
    with pytest.raises(ValueError, match="If they have moved"):
        ids_in(root.rename(root.with_name("Photos")) / "Older", [picture_id(root / "Older/d.jpg")])


def test_the_kept_folder_has_the_copy_that_stays_unless_another_holds_more(tmp_path):
    other, kept = save_photos(tmp_path / "p/album2", range(4)), save_photos(tmp_path / "p/album", [0])
    for path in other.iterdir():
        os.utime(path, (1e9, 1e9))
    shutil.copy(kept / "0.jpg", kept / "twin.jpg")
    photo(1).save(kept / "1.jpg", quality=92, optimize=True)  # other bytes, the same pixels
    photo(2).resize((120, 116)).save(kept / "2.jpg", quality=92)
    photo(3).save(kept / "3.jpg", quality=92)
    (tags := Image.Exif())[0x010E] = "Grandmother's garden"
    photo(3).save(other / "3.jpg", quality=92, exif=tags)

    def going(**options):
        groups = photos.duplicates(**options)
        assert all(group[0].kind == "best" for group in groups)
        return sorted(copy.id.partition("/p/")[2] for group in groups for copy in group if not copy.keep)

    with create(tmp_path, tmp_path / "p") as photos:
        assert going() == going(keep=other) == [f"album/{name}.jpg" for name in [*"0123", "twin"]]
        assert going(keep=kept) == ["album2/0.jpg", "album2/1.jpg"]
        assert going(keep=[kept, other]) == []
