"""With a real bin. Send2Trash finds its bin at import, so only children with a home of their own use it."""

import csv
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

import pytest
from sample_pictures import photo, save_photos

import evohash
from evohash.pictures import bins, trashing

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only here can a test have a bin of its own")

COMMAND = "from evohash.cli.app import main; main()"


@pytest.fixture(autouse=True)
def no_bin_here(monkeypatch):
    monkeypatch.setattr(trashing, "move_to_bin", lambda path: pytest.fail(f"{path} was to be moved"))


@pytest.fixture
def folder(tmp_path):
    """Four photos. Each has an equal file, and the first a smaller copy and a crop too."""
    folder = save_photos(tmp_path / "photos", range(4))
    (folder / "backup").mkdir()
    for number in range(4):
        os.utime(folder / f"{number}.jpg", (1e9, 1e9))
        shutil.copy(folder / f"{number}.jpg", folder / "backup")
    photo(0).resize((120, 116)).save(folder / 'small, "é"; 猫.jpg', quality=90)
    photo(0).crop((10, 10, 200, 190)).save(folder / "crop.jpg", quality=90)
    return folder


@pytest.fixture
def photos(folder):
    hasher = evohash.make_hasher("lsh", metric="cosine", random_state=0)
    with evohash.PictureCollection.create(folder.with_name("db"), folder, hasher=hasher) as photos:
        yield photos


@pytest.fixture
def home(tmp_path):
    (home := tmp_path / "home").mkdir()
    return home


def child(home, program, *arguments, **options):
    own = {"HOME": str(home), "XDG_DATA_HOME": str(home / "data")}
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "env": os.environ | own} | options
    return subprocess.run([sys.executable, "-c", program, *map(str, arguments)], timeout=600, check=False, **options)


def contents(folder):
    return {str(path): path.read_bytes() for path in folder.rglob("*.jpg")}


def binned(home):
    """Each file's place in the bin, by the path that a file manager would restore it to."""
    infos = {info: home / "data/Trash/files" / info.stem for info in home.glob("data/Trash/info/*")}
    lines = {place: info.read_text().splitlines()[1] for info, place in infos.items() if place.exists()}
    return {unquote(line.removeprefix("Path=")): place for place, line in lines.items()}


def logged(folder):
    texts = [path.read_text("utf-8") for path in sorted(folder.parent.glob("db-trashed-*.csv"), key=os.path.getmtime)]
    return [row for text in texts for row in csv.DictReader(text.splitlines())]


def write_table(photos, keep=(), drop=()):
    """The advice as the command prints it, with these names changed."""
    with open(path := photos.path.with_name("table.csv"), "w", encoding="utf-8", newline="") as file:
        (writer := csv.writer(file)).writerow(["group", "id", "keep"])
        for number, group in enumerate(photos.duplicates(), 1):
            for copy in group:
                name = copy.id.partition("/photos/")[2]
                writer.writerow([number, copy.id, name in keep or (copy.keep and name not in drop)])
    return path


def plan(photos, table, keep=()):
    own = trashing.plan_of_table(photos._db, photos.duplicates(keep=keep), trashing.read_table(table, photos._db))
    moves = {copy.id.partition("/photos/")[2]: keeper.id.partition("/photos/")[2] for copy, keeper in own.moves}
    return moves, {id.partition("/photos/")[2]: reason for id, reason in own.stayed.items()}


def test_the_command_fills_the_bin_and_lists_what_went_where(photos, folder, home):
    shutil.copy(folder / "1.jpg", save_photos(folder / "third", []))
    photos.update()
    before, ended = contents(folder), child(home, COMMAND, "duplicates", photos.path, "--trash", "--yes")

    assert ended.returncode == 0 and "Moved 6 files" in ended.stderr, ended.stderr
    assert sorted(Path(path).relative_to(folder).as_posix() for path in contents(folder)) == [
        *(f"{number}.jpg" for number in range(4)),
        "crop.jpg",
    ]
    assert contents(folder) | {path: place.read_bytes() for path, place in binned(home).items()} == before
    assert {row["id"]: Path(row["detail"]) for row in logged(folder)} == binned(home)
    assert all(row["outcome"] == "moved" and Path(row["copy_that_stays"]).exists() for row in logged(folder))
    assert set(photos) == set(contents(folder))
    assert all(copy.keep for group in photos.duplicates() for copy in group)


@pytest.mark.slow
def test_the_command_asks(photos, folder, home):
    table = write_table(photos, keep=["backup/1.jpg"], drop=["1.jpg"])
    arguments = "duplicates", photos.path, "--trash", table, "--keep", folder / "backup"
    ended = child(home, COMMAND, *arguments, stdin=None, input="y\n")
    assert ended.returncode == 1 and "2 files, " in ended.stderr and "--yes" in ended.stderr

    for answer, count in ("\n", 0), ("y\n", 2):
        ours, theirs = os.openpty()
        os.write(ours, answer.encode())
        ended = child(home, COMMAND, *arguments, stdin=theirs)
        os.close(ours), os.close(theirs)
        assert "Move them?" in ended.stderr and len(binned(home)) == count
    assert ended.returncode == 1 and f"Stayed: {folder}/backup/2.jpg: it is in a folder to keep" in ended.stderr


KILLED = """
import os, signal, sys, evohash
photos = evohash.PictureCollection.open(sys.argv[1], writable=True)
groups, left = photos.duplicates(), int(sys.argv[2])

def count(frame, event, function):
    global left
    is_ours = os.path.basename(frame.f_code.co_filename) in ("trashing.py", "plat_other.py")
    if is_ours and event in ("c_call", "c_return") and function.__name__ in ("rename", "fsync", "flush", "seek"):
        if (left := left - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

sys.setprofile(count)
photos.trash(groups)
"""


@pytest.mark.slow
def test_the_list_is_true_after_a_kill(photos, folder, home):
    before, outcomes = contents(folder), set()
    for step in (7, 8, 11, 12, 0):  # before and after the move and its line in the list, and at last not at all
        n_rows, n_binned = len(logged(folder)), len(binned(home))
        assert child(home, KILLED, photos.path, step).returncode == -signal.SIGKILL * bool(step)
        assert contents(folder) | {path: place.read_bytes() for path, place in binned(home).items()} == before
        assert set(binned(home)) <= {row["id"] for row in logged(folder)}
        for row in logged(folder)[n_rows:]:
            assert row["outcome"] == "moving" or Path(row["detail"]) == binned(home)[row["id"]]
            outcomes.add((row["outcome"], len(binned(home)) > n_binned))
    assert outcomes == {("moving", False), ("moving", True), ("moved", True)} and len(binned(home)) == 5


@pytest.mark.slow
def test_without_a_bin_the_files_stay_and_are_named(photos, folder, home):
    (home / "data").mkdir()
    (home / "data/Trash").touch()  # not even root can make a folder of that
    before, ended = contents(folder), child(home, COMMAND, "duplicates", photos.path, "--trash", "--yes")
    assert ended.returncode == 1 and ended.stderr.count(f"Stayed: {folder}/") == 5
    assert contents(folder) == before and set(photos) == set(before)
    assert [row["outcome"] for row in logged(folder)] == ["stayed"] * 5


@pytest.mark.slow
def test_a_bin_on_another_disk(tmp_path, home):
    if not os.access("/dev/shm", os.W_OK) or os.stat("/dev/shm").st_dev == home.stat().st_dev:
        pytest.skip("there is no second file system")
    (file := tmp_path / "a.jpg").write_bytes(b"picture")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        (home / "data").symlink_to(other)
        program = "import sys, pathlib, evohash.pictures.bins as bins; bins.move_to_bin(pathlib.Path(sys.argv[1]))"
        assert child(home, program, file).returncode == 0
        assert binned(home)[str(file)].read_bytes() == b"picture" and not file.exists()


@pytest.mark.parametrize("has_bin", [True, False])
@pytest.mark.parametrize("n_names", [1, 2])
def test_the_guard_for_windows_undoes_a_deletion(tmp_path, home, monkeypatch, has_bin, n_names):
    (file := tmp_path / "a.jpg").write_bytes(b"picture")
    if n_names == 2:
        os.link(file, home / "other name")
    send = (lambda path: path.rename(home / "binned")) if has_bin else os.unlink
    monkeypatch.setattr(bins, "send2trash", lambda: SimpleNamespace(send2trash=send))
    bins._send_guarded(file)
    assert (home / "binned" if has_bin else file).read_bytes() == b"picture"
    assert set(tmp_path.iterdir()) == {home} | (set() if has_bin else {file})


def rewrite(path):
    """Other bytes of the same size and date."""
    facts, data = path.stat(), bytearray(path.read_bytes())
    data[-10] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(facts.st_atime_ns, facts.st_mtime_ns))


def test_what_changes_in_between_stays(photos, folder):
    groups = photos.duplicates()
    rewrite(folder / "0.jpg")
    rewrite(folder / "backup/1.jpg")
    (folder / "2.jpg").unlink()
    (folder / "backup/3.xmp").write_text("five stars")
    reasons = photos.trash(groups).stayed
    assert len(reasons) == 5 and reasons == {row["id"]: row["detail"] for row in logged(folder)}
    assert [reasons[f"{folder}/backup/{number}.jpg"] for number in range(4)] == [
        f"its copy {folder}/0.jpg has changed since it was compared",
        "it has changed since it was compared",
        f"its copy {folder}/2.jpg is gone",
        "3.xmp belongs to it",
    ]


def test_one_file_under_two_names_stays(photos, folder, monkeypatch):
    groups = photos.duplicates()[1:]
    for number, link in (1, os.symlink), (2, os.link):
        (folder / f"{number}.jpg").unlink()
        link(folder / f"backup/{number}.jpg", folder / f"{number}.jpg")
    with pytest.raises(ValueError, match="No copy of"):
        photos.trash(groups[:1])
    assert "are one file" in photos.trash(groups[1:2]).stayed[f"{folder}/backup/2.jpg"]

    shutil.rmtree(folder / "backup")
    (folder / "backup").symlink_to(folder)
    assert "are one file" in photos.trash(groups[2:]).stayed[f"{folder}/backup/3.jpg"]
    with monkeypatch.context() as twice_mounted:  # where neither names nor numbers tell
        twice_mounted.setattr(Path, "resolve", lambda path: path)
        twice_mounted.setattr(Path, "samefile", lambda *_: False)
        assert trashing._is_one_file(folder / "3.jpg", folder / "backup/3.jpg")


def test_a_table_decides_what_goes(photos, folder):
    small = 'small, "é"; 猫.jpg'
    table = write_table(photos, keep=["backup/1.jpg", "backup/2.jpg", small], drop=["0.jpg", "1.jpg", "crop.jpg"])
    moves = {"0.jpg": small, "backup/0.jpg": small, "crop.jpg": small, "1.jpg": "backup/1.jpg", "backup/3.jpg": "3.jpg"}
    assert plan(photos, table) == (moves, {})

    rows = list(csv.reader(table.read_text("utf-8").splitlines()))
    words = {"True": " WAHR", "False": "No ", "keep": "Keep", "id": "ID"}
    with open(table, "w", encoding="utf-8-sig", newline="") as file:  # filtered, sorted and saved by a spreadsheet
        own = [["My photos"], [], *([words.get(value, value) for value in row[:0:-1]] for row in rows)]
        csv.writer(file, delimiter=";").writerows(
            [*own[:3], *sorted(row for row in own[3:] if row[0] == "No "), ["", ""]]
        )
    assert plan(photos, table) == (moves, {})
    assert plan(photos, table, keep=folder / "backup")[1].keys() == {"backup/0.jpg", "backup/3.jpg"}


def test_advice_that_keeps_no_copy_is_refused(photos, folder):
    (folder.parent / "link.jpg").symlink_to(folder / "2.jpg")
    photos.update([folder.parent / "link.jpg", save_photos(folder / "alone", [5])])
    for name in "1.jpg", "0.jpg", "2.jpg":  # nothing stays, only a crop, only a link
        with pytest.raises(ValueError, match=r"No copy of .* would stay"):
            photos.trash(write_table(photos, drop=[name]))
    with pytest.raises(ValueError, match="No copy of"):
        photos.trash([[replace(copy, keep=False) for copy in photos.duplicates()[1]]])
    with pytest.raises(ValueError, match="whole groups"):
        photos.trash(photos.duplicates()[1])

    table = write_table(photos)
    text = table.read_text("utf-8")
    for more, problem in {
        f"9,{folder}/alone/5.jpg,no": "No copy of",
        f"9,{folder}/1.jpg,no": "another row keeps",
        f"9,{folder}/alone/5.jpg,": "line 13 has '' for keep",
        f"9,{folder}/alone/5.jpg,x": "line 13 has 'x' for keep",
    }.items():
        table.write_text(text + more, "utf-8")
        with pytest.raises(ValueError, match=problem):
            photos.trash(table)


@pytest.mark.parametrize("is_updated", [False, True])
@pytest.mark.filterwarnings("ignore:Changed or gone")
def test_a_table_does_not_speak_for_files_that_changed_later(photos, folder, is_updated):
    table = write_table(photos)
    time.sleep(0.02)
    photo(1).rotate(90, expand=True).save(folder / "backup/1.jpg", quality=92)
    photo(2).resize((120, 116)).save(folder / "2.jpg")
    photo(7).save(folder / "3.jpg")
    if is_updated:
        photos.update()
    else:
        table.touch()
    moves, stayed = plan(photos, table)
    assert set(moves.values()) == {"0.jpg"} and stayed.keys() == {f"backup/{number}.jpg" for number in (1, 2, 3)}
