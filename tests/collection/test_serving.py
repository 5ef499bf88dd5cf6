"""What a service needs: backups, changes during long jobs, and its own types of vectors and ids."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import evohash
from evohash import Collection
from evohash.collection import changes, refit
from evohash.collection.storage import compaction
from evohash.collection.storage.segment import Layout

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROWS = np.random.default_rng(0).integers(17, size=(400, 64)).astype(np.float32)


def test_a_backup_is_a_collection_of_its_own(db, tmp_path, small_segments):
    db.add(ROWS, [f"id-{n}" for n in range(400)], fields={"n": range(400)})
    db.compact(tables=True)
    db.remove("id-0")
    with Collection.open(db.path) as reader:
        reader.backup(tmp_path / "copy")
    db.remove(where={"n": {"$lt": 300}})
    with Collection.open(tmp_path / "copy", writable=True) as copy:
        assert (len(copy), copy.fields("id-7"), list(copy.path.glob("*.tables")) != []) == (399, {"n": 7}, True)
        copy.add(ROWS[0], ["new"])
    with pytest.raises(FileExistsError):
        db.backup(tmp_path / "copy")
    db.backup(tmp_path / "copy", force=True)
    with Collection.open(tmp_path / "copy") as copy:
        assert list(copy) == list(db)


def test_a_backup_replaces_nothing_that_it_should_not(db, tmp_path):
    db.add(ROWS[:20])
    db.backup(tmp_path / "copy")
    (tmp_path / "documents").mkdir()
    (tmp_path / "documents/letter.txt").write_text("mine")
    for target in (db.path, db.path / "inside", tmp_path, tmp_path / "documents"):
        with pytest.raises((ValueError, FileExistsError)):
            db.backup(target, force=True)
    [vectors] = db.path.glob("*.vectors")
    vectors.write_bytes(vectors.read_bytes()[::-1])
    with pytest.raises(ValueError, match="No copy was made"), Collection.open(db.path) as reader:
        reader.backup(tmp_path / "copy", force=True)
    with Collection.open(tmp_path / "copy") as copy:
        assert np.array_equal(copy.get(copy), ROWS[:20])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy", "db", "documents"]
    assert (tmp_path / "documents/letter.txt").read_text() == "mine"


def test_backups_hold_whole_states_while_the_writer_goes_on(db, tmp_path):
    def write():
        for step in range(1, 25):
            db.add(ROWS[:30] + step, range(30), fields={"step": step}, replace=True)
            db.compact()

    db.add(ROWS[:30], fields={"step": 0})
    with ThreadPoolExecutor(1) as pool, Collection.open(db.path) as reader:
        writing, step = pool.submit(write), 0
        while step < 24 and not (writing.done() and writing.exception()):
            reader.backup(tmp_path / "copy", force=True)
            with Collection.open(tmp_path / "copy") as copy:
                [step] = {record["step"] for record in copy.fields(range(30))}
                assert np.array_equal(copy.get(range(30)), ROWS[:30] + step)
        writing.result()


JOBS = {
    "learning": (refit, "write_model", lambda db: db.refit(evohash.LSH(24))),
    "encoding": (Layout, "with_indexes", lambda db: db.refit(evohash.LSH(24))),
    "compacting": (compaction, "join", lambda db: db.compact()),
    "indexing": (compaction, "join", lambda db: [db.add(ROWS[n], [n], fields={"n": n}) for n in range(100, 108)]),
}


@pytest.mark.parametrize("name", JOBS)
def test_changes_go_on_during_a_long_job(db, monkeypatch, name):
    module, step, job = JOBS[name]
    work, has_paused, may_go_on = getattr(module, step), threading.Event(), threading.Event()

    def paused_once(*arguments):
        if not has_paused.is_set():
            has_paused.set()
            assert may_go_on.wait(120), "The changes waited for the job."
        return work(*arguments)

    db.add(ROWS[:100], range(100), fields={"n": range(100)})
    db.remove(range(10, 20))
    monkeypatch.setattr(module, step, paused_once)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(job, db)
        while not has_paused.wait(0.05):
            assert not running.done(), running.exception()
        for id in range(-1, -11, -1):
            db.add(ROWS[id], [id], fields={"n": id})
        db.add(ROWS[300], [30], fields={"n": 300}, replace=True)
        db.remove([0, 50, -3])
        db.update(60, {"seen": True})
        assert db.search(ROWS[-2], k=1)[1].tolist() == [[-2]]
        may_go_on.set()
        running.result()
    db.verify()
    ids = {*range(-10, 108 if name == "indexing" else 100)} - {*range(10, 20), 0, 50, -3}
    assert set(db) == ids and db.search(ROWS[0], where={"seen": True})[1].tolist() == [[60]]
    rows = ROWS[[record["n"] for record in db.fields(db)]]
    assert np.array_equal(db.get(db), rows) and db.fields(30) == {"n": 300}
    assert all(id in near for id, (_, near) in zip(db, db.range_search(rows, 0), strict=True))


def test_an_add_that_a_refit_overtakes_gets_the_new_codes(db, monkeypatch):
    db.add(ROWS[:50])
    encode = changes._encode

    def overtaken(*arguments):
        monkeypatch.undo()
        entries = encode(*arguments)
        db.refit(evohash.LSH(24))
        return entries

    monkeypatch.setattr(changes, "_encode", overtaken)
    db.add(ROWS[50:60])
    db.verify()
    assert db.hasher.n_bits == 24 and 55 in db.range_search(ROWS[55], 0)[0][1]


def test_remove_may_pass_over_unknown_ids(db):
    assert db.remove(["a"], missing_ok=True) == 0
    db.add(ROWS[:3])
    assert (db.remove([1, 7, 1], missing_ok=True), db.remove(1, missing_ok=True), list(db)) == (1, 0, [0, 2])


def test_a_uuid_is_its_text(db):
    ids = [uuid.UUID(int=n) for n in range(3)]
    db.add(ROWS[:3], ids, fields={"n": range(3)})
    db.remove(ids[0])
    assert (list(db), ids[1] in db, db.fields(ids[2])) == (list(map(str, ids[1:])), True, {"n": 2})
    assert np.array_equal(db.get(ids[1]), ROWS[1])
    assert db.search(ROWS[1], among=pd.Series(ids[2:]))[1].tolist() == [[str(ids[2])]]


SHAPES = {
    "a column of arrays": lambda rows: pd.Series(list(rows), index=range(len(rows))[::-1]),
    "a column of lists": lambda rows: pd.DataFrame({"embedding": rows.tolist()}),
    "arrow lists": lambda rows: pa.array([[0.0], *rows.tolist()])[1:],
    "arrow chunks": lambda rows: pa.chunked_array([rows[:2].tolist(), rows[2:].tolist()], pa.list_(pa.float32(), 64)),
    "pandas on arrow": lambda rows: pd.Series(rows.tolist(), dtype=pd.ArrowDtype(pa.large_list(pa.float32()))),
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_column_of_vectors_goes_wherever_vectors_do(db, shape):
    rows = ROWS[:30]
    db.add(shape(rows))
    assert np.array_equal(db.get(db), rows)
    np.testing.assert_equal(db.search(shape(rows)), db.search(rows))
    hashers = [evohash.LSH(16, random_state=0).fit(given) for given in (shape(rows), rows)]
    np.testing.assert_array_equal(hashers[0].transform(shape(rows)), hashers[1].transform(rows))


@pytest.mark.parametrize("column", [pa.array([[1.0, 2.0], [3.0]]), pd.Series([[1, 2], [3]]), pa.array([[1.0], None])])
def test_a_ragged_column_is_refused(tmp_path, column):
    with Collection.create(tmp_path / "db") as db, pytest.raises(ValueError, match=r"one length|missing"):
        db.add(column)


def test_one_vector_is_a_batch_of_one(db, hasher):
    db.add(ROWS[:30])
    index = evohash.HammingIndex(32)
    index.add(hasher.transform(ROWS[:30]))
    uses = [hasher.transform, hasher.transform_queries, hasher.decision_function, hasher.query_planes, db.search]
    for use in (*uses, lambda X: db.range_search(X, 5)):
        for one in (ROWS[3], ROWS[3].tolist(), pd.Series(ROWS[3]), pa.array(ROWS[3])):
            np.testing.assert_equal(use(one), use(ROWS[3:4]))
    np.testing.assert_equal(index.search(hasher.transform(ROWS[3])[0]), index.search(hasher.transform(ROWS[3])))
