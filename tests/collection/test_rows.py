"""Creating, adding, removing and getting."""

import os
import tracemalloc
from functools import partial
from pathlib import PureWindowsPath

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone

import evohash
from evohash import Collection
from evohash.collection.collection import add_with_notes, notes_of, remove_with_notes
from evohash.collection.storage.catalog import file_uri
from evohash.vectors.rows import LazyRows


def folder_size(db):
    return sum(file.stat().st_size for file in db.path.iterdir())


def test_ids_never_shift(db, digits):
    X = digits[0][:500]
    db.add(X, ids=range(2000, 2500))
    db.remove(2000)
    assert db.search(X[1:2], k=1)[1].tolist() == [[2001]]
    db.compact()
    db.close()
    with Collection.open(db.path) as again:
        assert again.search(X[1:2], k=1)[1].tolist() == [[2001]]
        assert (len(again), 2000 in again, 2001 in again) == (499, False, True)
        assert np.array_equal(again.get(2001), X[1])


def test_the_counter_never_reuses_a_number(db, digits):
    X = digits[0]
    assert db.add(X[:3]) == range(3)
    db.add(X[:1], ids=[1], replace=True)
    assert db.add(X[:1]) == range(3, 4)
    db.add(X[:2], ids=[50, -7])
    db.remove(list(db))
    db.compact()
    db.close()
    with Collection.open(db.path, writable=True) as again:
        assert again.add(X[:2]) == range(51, 53)


@pytest.mark.parametrize(
    "ids",
    [
        ["", "007", "7", "a\0", "a", "'; DROP TABLE ids; --", "猫\n", "caf\udce9.jpg"],
        [2**63 - 1, -(2**63), 0, -1, 5, 6, 7, 2**53 + 1],
    ],
)
def test_odd_ids_come_back_as_given(db, digits, ids):
    X = digits[0][: len(ids)]
    db.add(X, ids=ids)
    assert list(db) == db.search(X, k=1)[1].ravel().tolist() == ids
    assert np.array_equal(db.get(ids[::-1]), X[::-1])
    with pytest.raises(ValueError, match="need ids"):
        db.add(X)
    db.verify()


@pytest.mark.parametrize("convert", [np.array, tuple, iter, pd.Series, pd.Index])
@pytest.mark.parametrize("ids", [["b", "a"], [9, 4]])
def test_ids_come_in_any_sequence(db, digits, ids, convert):
    db.add(digits[0][:2], ids=convert(ids))
    assert list(db) == ids


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([7, 7], "7 occurs 2 times"),
        ([7, 1], "1 exists already"),
        ([7], "1 ids for 2 rows"),
        ([7, "8"], "all integers or all strings"),
        (["7", "8"], "ids are integers"),
        ([7.0, 8.0], "not float"),
        (np.array([True, False]), "not bool"),
        ([7, None], "NoneType"),
        (np.array([7, 2**63], np.uint64), "64 signed bits"),
        (np.array([[7], [8]]), "flat list"),
        ({7, 8}, "no order"),
        (["a", "b" * 10_001], "at most 10,000"),
    ],
)
def test_bad_ids_change_nothing(db, digits, ids, message):
    db.add(digits[0][:3])
    with pytest.raises(ValueError, match=message):
        db.add(digits[0][:2], ids=ids)
    assert list(db) == [0, 1, 2]


def test_ids_may_come_from_a_generator_that_reads_the_collection(db, digits):
    db.add(digits[0][:4])
    db.remove(id for id in db if id % 2)
    assert np.array_equal(db.get(db), digits[0][[0, 2]])
    assert db.search(digits[0][:1], among=(id for id in (1, 2) if id in db))[1].tolist() == [[2]]


def test_an_unknown_id_is_named_and_nothing_is_removed(db, digits):
    db.add(digits[0][:3], ids=["a", "b", "c"])
    for call in (db.remove, db.get):
        with pytest.raises(ValueError, match=r"^The collection has no id 'ab'"):
            call(["a", "ab"])
        with pytest.raises(KeyError):
            call("ab")
    assert list(db) == ["a", "b", "c"]
    assert not any(stranger in db for stranger in (0, None, 1.5, ("a",), b"a"))


def test_a_bad_row_late_in_the_input_is_named_and_leaves_no_file(db, digits, small_segments):
    X, before = digits[0].copy(), set(db.path.iterdir())
    X[1500, 3] = np.nan
    with pytest.raises(ValueError, match="NaN in row 1500"):
        db.add(X)
    with pytest.raises(ValueError, match="63 dimensions"):
        db.add(X[:, 1:])
    assert (len(db), set(db.path.iterdir()), db.add(X[:0])) == (0, before, range(0))


@pytest.mark.parametrize("dtype", ["u1", "i1", "f2", ">f4", "f8", "i8", "?"])
def test_vectors_keep_their_type(db, digits, dtype):
    X = np.asfortranarray(digits[0][:50].astype(dtype))
    db.add(X)
    assert db.get(range(50)).dtype == X.dtype.newbyteorder("=")
    assert np.array_equal(db.get(range(50)), X)
    assert not db.search(X, k=1, shortlist=50)[0].any()


def test_rows_of_another_type_are_not_rounded(db, digits):
    X = digits[0][:20]
    db.add(X.astype(np.uint8))
    db.add(scipy.sparse.csr_array(X + 0.25))
    for _ in range(2):
        assert np.array_equal(db.get(range(40)), np.vstack([X, X + 0.25]))
        db.compact()


def test_named_columns_are_stored_in_the_models_order_and_outlive_a_refit(tmp_path, digits, hasher):
    frame = pd.DataFrame(digits[0][:200]).add_prefix("pixel")
    with Collection.create(tmp_path, clone(hasher).fit(frame)) as db:
        db.add(frame.iloc[:, ::-1])
        db.refit()
        assert np.array_equal(db.get(range(200)), frame)
        assert db.search(frame.iloc[:3, ::-1], k=1)[1].ravel().tolist() == [0, 1, 2]


def test_the_collection_has_its_own_model(tmp_path, digits, hasher):
    X, mine = digits[0][:200], clone(hasher)
    with Collection.create(tmp_path, mine.fit(X)) as db:
        db.add(X)
        mine.fit(-X)
        db.hasher.fit(-X)
        assert not db.search(X, k=1, rank="hamming")[0].any()


def test_misuse_is_named(tmp_path, db, digits, hasher):
    with pytest.raises(FileExistsError, match="writable=True"):
        Collection.create(db.path, hasher)
    with pytest.raises(FileExistsError, match="empty folder"):
        Collection.create(tmp_path, hasher)
    with pytest.raises(ValueError, match="not fitted"):
        Collection.create(tmp_path / "new", clone(hasher))
    with pytest.raises(FileNotFoundError, match="no such folder"):
        Collection.open(tmp_path / "new")
    with Collection.open(db.path) as reader, pytest.raises(ValueError, match="writable=True"):
        reader.add(digits[0])
    with pytest.raises(ValueError, match="closed"):
        len(reader)


def test_a_folder_may_have_any_name_and_other_files(tmp_path, digits, hasher):
    with Collection.create(tmp_path / ("a#%41 é" if os.name == "nt" else "a?mode=ro#%41 é"), hasher) as db:
        (db.path / "my.codes").write_text("mine")
        db.add(digits[0][:5])
        assert (db.path / "my.codes").exists()


def test_codes_only_takes_under_two_bytes_a_row_beyond_the_codes(tmp_path, digits, hasher):
    rng = np.random.default_rng(0)
    with Collection.create(tmp_path, hasher, keep_vectors=False) as db:
        db.add(np.tile(digits[0].astype(np.uint8), (120, 1)))
        assert folder_size(db) < (4 + 0.6) * len(db)
        db.remove(rng.choice(len(db), len(db) // 3, replace=False))
        db.add(digits[0][:1], ids=[next(iter(db))], replace=True)
        db.compact()
        assert folder_size(db) < (4 + 2) * len(db)
        for call in (db.refit, lambda: db.get(0), lambda: db.search(digits[0], rank="exact")):
            with pytest.raises(ValueError, match="codes alone"):
                call()
        db.compact(tables=True)
        db.compact()
        assert len(list(db.path.glob("*.tables"))) == 1
        db.verify()


def test_small_adds_leave_few_segments(db, digits):
    for row in range(100):
        db.add(digits[0][row : row + 1])
    assert db.info()["segments"] == 1 + 4 + 4  # 100 is 144 in base 8
    assert np.array_equal(db.get(range(100)), digits[0][:100])


def test_an_add_never_holds_its_input(tmp_path):
    class Repeated(LazyRows):
        shape, dtype = (400_000, 512), np.dtype(np.uint8)

        def __getitem__(self, rows):
            return np.resize(sample, (len(range(len(self))[rows]), 512))

    sample = np.random.default_rng(0).integers(256, size=(100, 512), dtype=np.uint8)
    model = evohash.make_hasher("lsh", n_bits=8, random_state=0).fit(sample)
    with Collection.create(tmp_path, model, keep_vectors=False, n_jobs=1) as db:
        db.add(sample)
        tracemalloc.start()
        db.add(Repeated())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 400_000 * 512 / 4


def test_notes_change_with_the_rows_or_not_at_all(db, digits):
    add_with_notes(db, digits[0][:2], ["a", "b"], notes={"p:a": [1], "p:\udce9": {"x": 2}, "q": 0})
    with pytest.raises(KeyError):
        remove_with_notes(db, ["c"], notes={"p:a": None})
    assert (list(db), notes_of(db, "p:")) == (["a", "b"], {"a": [1], "\udce9": {"x": 2}})
    remove_with_notes(db, ["a"], notes={"p:a": None, "q": 1})
    assert (list(db), notes_of(db)) == (["b"], {"p:\udce9": {"x": 2}, "q": 1})
    db.verify()


def test_space_is_freed_without_being_asked(db, digits):
    empty = folder_size(db)
    db.add(digits[0])
    fresh = folder_size(db)
    for step in range(12):
        db.add(digits[0] + step, ids=range(len(db)), replace=True)
        assert folder_size(db) < 2.5 * fresh
    assert np.array_equal(db.get(range(len(db))), digits[0] + 11)
    db.remove(range(10, len(db)))
    assert folder_size(db) < empty + 20 * digits[0][0].nbytes
    db.verify()


@pytest.mark.parametrize("value", ["no", "", 2, 0.0, [False]])
def test_a_flag_is_true_or_false(tmp_path, db, digits, hasher, value):
    db.add(digits[0][:1])
    np.save(tmp_path / "rows.npy", digits[0][:3])
    for name, call in {
        "replace": partial(db.add, digits[0][1:2], [0]),
        "tables": db.compact,
        "force": partial(db.export, tmp_path / "codes.csv"),
        "writable": partial(Collection.open, db.path),
        "keep_vectors": partial(Collection.create, tmp_path / "new", hasher),
        "transpose": partial(evohash.read_vectors, tmp_path / "rows.npy"),
    }.items():
        with pytest.raises(ValueError, match=f"^{name} must be True or False"):
            call(**{name: value})
    assert np.array_equal(db.get(0), digits[0][0])
    db.add(digits[0][1:2], [0], replace=np.True_)


def test_a_path_that_starts_like_a_windows_share_opens(db, digits):
    assert file_uri(PureWindowsPath(r"\\nas\my share\db")) == "file:////nas/my%20share/db"
    assert file_uri(PureWindowsPath(r"C:\db")) == "file:///C:/db"
    if os.name == "posix":
        db.add(digits[0][:2])
        with Collection.open(f"/{db.path}") as shared:
            assert len(shared) == 2
