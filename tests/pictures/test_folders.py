import os
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from evohash.pictures.folders import list_files, picture_id, picture_path


@given(st.lists(st.sampled_from([b"\\", b"x", b"ff", b"5c", b"\xff", b"\n", "é".encode(), b"\xc3"])).map(b"".join))
@example(b"\\xff")
@example(b"\\x5cxff")
def test_an_id_is_printable_and_leads_back_to_its_file(name):
    path = Path(os.fsdecode(b"/photos/a" + name))
    assert picture_id(path).isprintable()
    assert picture_path(picture_id(path)) == path


def test_an_ordinary_id_is_the_path():
    assert picture_id(Path("/фото/a\\b <猫>.jpg")) == "/фото/a\\b <猫>.jpg"


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def below(root, ids):
    return [id.removeprefix(f"{root}/") for id in ids]


def test_subfolders_count_once_however_they_are_named(tmp_path):
    touch(tmp_path, "b.jpg", "a.jpg", "2020/june/c.jpg")
    listing = list_files([tmp_path, tmp_path / "2020/june/..", tmp_path / "a.jpg"])
    assert below(tmp_path, listing.files) == ["a.jpg", "b.jpg", "2020/june/c.jpg"]


def test_links_are_followed_but_never_double_a_picture(tmp_path):
    touch(tmp_path, "photos/real/a.jpg", "photos/.store/d", "elsewhere/b.jpg", "c.jpg")
    links = {
        "alias.jpg": "real/a.jpg",
        "favourites": "real",
        "loop": ".",
        "up": "..",
        "more": "../elsewhere",
        "more-again": "../elsewhere",
        "c.jpg": "../c.jpg",
        "d.jpg": ".store/d",
        "broken.jpg": "nothing",
    }
    for name, target in links.items():
        (tmp_path / "photos" / name).symlink_to(target)
    listing = list_files([tmp_path / "photos"])
    assert below(tmp_path / "photos", listing.files) == ["c.jpg", "d.jpg", "more/b.jpg", "real/a.jpg"]
    assert below(tmp_path / "photos", sorted(listing.skipped)) == [".store", "broken.jpg"]


def test_pipes_and_hidden_folders_are_listed_as_skipped(tmp_path):
    touch(tmp_path, ".Trash/a.jpg", ".b.jpg")
    os.mkfifo(tmp_path / "pipe.jpg")
    listing = list_files([tmp_path])
    assert below(tmp_path, listing.files) == [".b.jpg"]
    assert listing.skipped == {f"{tmp_path}/.Trash": "hidden folder", f"{tmp_path}/pipe.jpg": "not a regular file"}
    assert len(list_files([tmp_path / ".Trash"]).files) == 1


def test_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="typo does not exist"):
        list_files([tmp_path / "typo"])
