"""Collections that keep layered codes in place of their vectors."""

import json
import re
import shutil
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest
from awkward_data import clustered
from rich.filesize import decimal
from scipy.spatial.distance import cdist

import evohash
from evohash import Collection
from evohash.cli.app import run
from evohash.collection.collection import snapshot_of
from evohash.collection.storage import layered
from evohash.collection.storage.parts import DamageError

QUERIES, ROWS = np.split(clustered(12_400, 48), [400])
NOISE = 0.02  # four standard errors of a recall near 0.95, of these queries and the codebook's own


@pytest.fixture(autouse=True)
def codebooks_from_few_rows(monkeypatch):
    monkeypatch.setattr(layered, "ROWS_TO_LEARN_FROM", 4000)
    monkeypatch.setattr(layered, "ROWS_TO_CODE", 500)


def true_distances(queries, rows, metric="euclidean"):
    return -np.float64(queries) @ rows.T if metric == "dot" else np.nan_to_num(cdist(queries, rows, metric), nan=1.0)


def recall_of(ids, true):
    k = ids.shape[1]
    assert (np.diff(np.sort(ids)) > 0).all()
    return (np.take_along_axis(true, ids, 1) <= np.partition(true, k - 1)[:, k - 1 : k]).mean()


def kinds(db):
    """For each segment, None if it holds floats, and else the number of its codebook."""
    books = [entry.codebook for entry in snapshot_of(db).manifest.segments]
    return [book and list(dict.fromkeys(filter(None, books))).index(book) for book in books]


def compressed(folder, rows, metric="euclidean", **aim):
    with Collection.create(folder / "floats", metric=metric) as db:
        db.add(rows, fields={"n": np.arange(len(rows))})
        return db.compress(folder / "small", **aim)


@pytest.fixture(scope="module", params=["euclidean", "cosine", "dot"])
def small(request, tmp_path_factory):
    with compressed(tmp_path_factory.mktemp("layers"), ROWS[:6000], request.param, recall=0.95) as db:
        yield db, true_distances(QUERIES, ROWS[:6000], request.param)


def test_the_recall_is_the_one_asked_for_and_the_one_told(small):
    (db, true), info = small, small[0].info()
    assert 0.95 <= info["best_recall"] < 0.975
    assert 2 < info["bits_per_dimension"] < 6
    assert recall_of(db.search(QUERIES)[1], true) == pytest.approx(info["recall"], abs=NOISE)
    assert recall_of(db.search(QUERIES, recall=0.95)[1], true) > 0.95 - NOISE
    assert 0.8 - 2 * NOISE < recall_of(db.search(QUERIES, recall=0.8)[1], true) < recall_of(db.search(QUERIES)[1], true)
    assert next(db.path.glob("*.layered")).stat().st_size < 6000 * (48 * info["bits_per_dimension"] / 8 + 10.1)
    assert not list(db.path.glob("*.vectors"))


def test_more_recall_than_the_codes_have_is_refused_with_their_figure(small):
    for recall in (0.99, 1):
        with pytest.raises(ValueError, match=f"can find {small[0].info()['best_recall']:.3f} of the 10 nearest"):
            small[0].search(QUERIES, recall=recall)


def test_distances_are_those_to_the_reconstructions(small):
    db, true = small
    distances, ids = db.search(QUERIES)
    to_reconstructions = true_distances(QUERIES, db.get(range(6000)), db.info()["metric"])
    for expected in (true, to_reconstructions):
        assert np.abs(distances / np.take_along_axis(expected, ids, 1) - 1).mean() < 0.02
    np.testing.assert_array_equal(db.get(7), db.get([9, 7, 7])[1])


def test_a_query_gets_one_answer_in_any_batch_on_any_threads(small):
    together = small[0].search(QUERIES)
    with Collection.open(small[0].path, n_jobs=3) as other:
        np.testing.assert_equal([part[::-1] for part in other.search(QUERIES[::-1])], list(together))
        np.testing.assert_equal(other.search(QUERIES[5]), [part[5:6] for part in together])


@pytest.mark.parametrize("below", [3, 40, 3000])
def test_filters_keep_the_recall(small, below):
    ids = small[0].search(QUERIES, where={"n": {"$lt": below}})[1]
    assert ids.shape[1] == min(below, 10)
    assert recall_of(ids, small[1][:, :below]) > 0.95 - NOISE


def test_the_copy_has_the_live_rows_with_their_ids_and_fields_and_the_source_stays(tmp_path):
    hasher, names = evohash.make_hasher("lsh", n_bits=8).fit(ROWS[:2000]), [f"row {n}" for n in range(2000)]
    with Collection.create(tmp_path / "db", hasher) as db:
        for part in (slice(1500), slice(1500, 2000)):
            db.add(ROWS[part], names[part], fields={"n": range(2000)[part]})
        db.remove(names[::3])
        before = {file.name: file.read_bytes() for file in db.path.glob("*.*") if file.suffix != ".lock"}
        with (
            pytest.warns(UserWarning, match="has no model"),
            db.compress(tmp_path / "copy", bits_per_dimension=6) as copy,
        ):
            assert (list(copy), copy.hasher, copy.info()["bits_per_dimension"]) == (list(db), None, 6)
            assert copy.fields(list(db)) == db.fields(list(db))
            assert np.abs(copy.get(list(db)) - db.get(list(db))).mean() < 0.03
            assert copy.search(ROWS[1:3], 1)[1].ravel().tolist() == names[1:3]
            copy.verify()
        assert before == {name: (db.path / name).read_bytes() for name in before}


def test_queries_like_the_rows_get_no_warning(small):
    with Collection.open(small[0].path) as db, warnings.catch_warnings(action="error"):
        for queries in (QUERIES, *QUERIES[:100]):
            db.search(queries)


@pytest.mark.parametrize("metric", ["cosine", "dot"])
def test_one_query_that_the_codes_cannot_serve_is_told_so(tmp_path, metric):
    rng, sizes = np.random.default_rng(0), np.r_[np.ones(8), np.full(40, 0.005)]
    with (
        compressed(tmp_path, rng.normal(size=(4000, 48)) * sizes, metric, recall=0.9) as db,
        pytest.warns(UserWarning, match="of the 10 nearest for such queries"),
    ):
        db.search(rng.normal(size=48) * (sizes < 1))


@pytest.mark.parametrize("at_once", [400, 1])
def test_means_of_rows_are_told_the_recall_that_they_get(tmp_path, at_once):
    means = sum(np.roll(QUERIES, shift, axis=0) for shift in range(8)) / 8
    with compressed(tmp_path, ROWS[:6000], bits_per_dimension=2.5) as db:
        with pytest.warns(UserWarning, match="for such queries") as said:
            ids = np.vstack([db.search(some)[1] for some in np.split(means, 400 // at_once)])
        told = float(re.search(r"about ([\d.]+)", str(said[-1].message))[1])
        assert told == pytest.approx(recall_of(ids, true_distances(means, ROWS[:6000])), abs=3 * NOISE)


def test_real_queries_set_the_bits_and_where_they_go(tmp_path):
    rng, sizes = np.random.default_rng(0), np.r_[np.ones(8), np.full(40, 0.05)]
    rows, queries = rng.normal(size=(5000, 48)) * sizes, rng.normal(size=(1400, 48)) / sizes
    with compressed(tmp_path, rows, "dot", recall=0.9, queries=queries[400:]) as db:
        assert recall_of(db.search(queries[:400])[1], true_distances(queries[:400], rows, "dot")) > 0.9 - 1.5 * NOISE


@pytest.mark.parametrize(("width", "bits"), [(1, 8), (5, 1), (33, 2.5), (50, 8), (1030, 1.5)])
def test_any_width_and_any_bits(tmp_path, width, bits, monkeypatch):
    monkeypatch.setattr("evohash.search.layers.axes.BAND_DIMENSIONS", 400)
    monkeypatch.setattr("evohash.search.layers.learning.MOST_BITS", 64)
    queries, rows = np.split(clustered(1220, width), [20])
    with compressed(tmp_path, rows, bits_per_dimension=bits) as db:
        error = np.square(db.get(range(1200)) - rows).mean()
        assert error < max(2.5 * 4.0**-bits, 1e-3)
        assert snapshot_of(db).layered[0].book.bits_per_dimension <= max(bits, 32 / width)
        distances, ids = db.search(queries, 3)
        np.testing.assert_allclose(distances, np.linalg.norm(rows[ids] - queries[:, None], axis=2), 0.15, 0.3)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
def test_zero_rows_and_copies(tmp_path, metric):
    rows = np.vstack([np.zeros((600, 48)), np.tile(ROWS[:20], (30, 1))])
    with compressed(tmp_path, rows, metric, bits_per_dimension=4) as db:
        queries = np.vstack([QUERIES[:20], np.zeros(48)])
        distances, ids = db.search(queries, 1200)
        np.testing.assert_allclose(
            distances, np.take_along_axis(true_distances(queries, rows, metric), ids, 1), 1e-3, 1e-3
        )


def test_large_offsets_keep_their_digits(tmp_path):
    with compressed(tmp_path, np.float64(ROWS[:2000]) + 1.7e9, bits_per_dimension=6) as db:
        assert np.abs(db.get(range(2000)) - 1.7e9 - ROWS[:2000]).mean() < 0.03
        assert recall_of(db.search(np.float64(QUERIES) + 1.7e9)[1], true_distances(QUERIES, ROWS[:2000])) > 0.96


def test_it_fills_from_the_first_row_and_never_codes_a_row_twice(tmp_path, monkeypatch):
    monkeypatch.setattr(layered, "_ROOM_IN_MEMORY", 100_000)
    with Collection.create(tmp_path / "db", bits_per_dimension=4.5) as db:
        db.add(ROWS[:1])
        assert (db.search(QUERIES[0], recall=1)[1].tolist(), db.info()["best_recall"]) == ([[0]], 1)
        for part in np.array_split(ROWS[1:4200], 3):
            db.add(part)
        assert kinds(db) == [0]
        first = db.get(range(4200))
        for part in np.array_split(ROWS[4200:], 26):
            db.add(part)
        assert set(kinds(db)) == {0}
        db.add(ROWS[:9], range(4300, 4309), replace=True)
        db.remove(range(0, 12_000, 4))
        rows, live = ROWS.copy(), np.arange(12_000) % 4 > 0
        rows[4300:4309] = ROWS[:9]
        true = np.where(live, true_distances(QUERIES, rows), np.inf)
        db.backup(tmp_path / "backup")
        db.compact()
        assert kinds(db) == [0]
        with Collection.open(tmp_path / "backup") as backup:
            for each in (db, backup):
                each.verify()
                np.testing.assert_array_equal(each.get(np.flatnonzero(live[:4200])), first[live[:4200]])
                assert recall_of(each.search(QUERIES)[1], true) == pytest.approx(each.info()["recall"], abs=NOISE)
        assert sorted(file.suffix for file in db.path.glob("?" * 16 + ".*")) == [
            ".codebook",
            ".ids",
            ".ids",
            ".layered",
            ".past",
        ]
        db.remove(list(db))
        assert not list(db.path.glob("*.codebook"))


@pytest.mark.parametrize("change", [lambda rows: rows + 9, lambda rows: rows / 50], ids=["moved", "shrunk"])
def test_rows_that_have_drifted_get_a_codebook_of_their_own(tmp_path, change):
    with Collection.create(tmp_path, bits_per_dimension=4.5) as db:
        db.add(ROWS[:4000])
        db.add(change(ROWS[4000:6000]))
        assert kinds(db) == [0, None]
        db.add(change(ROWS[6000:8000]))
        db.compact()
        assert kinds(db) == [0, 1]
        true = true_distances(change(QUERIES), np.vstack([ROWS[:4000], change(ROWS[4000:8000])]))
        assert recall_of(db.search(change(QUERIES))[1], true) > db.info()["recall"] - NOISE


def test_small_adds_get_a_new_codebook_once_they_have_outgrown_the_last(tmp_path, monkeypatch):
    for name, value in {"_OUTGROWN": 1.1, "_OUTGROWN_IN_STEPS": 1.5, "_AWAITED_BYTES_SHARE": 9}.items():
        monkeypatch.setattr(layered, name, value)
    with Collection.create(tmp_path, bits_per_dimension=4.5) as db:
        db.add(ROWS[:4000])
        for rows in np.split(ROWS[4000:], 16):
            db.add(rows)
        assert kinds(db) == [0] * 5 + [1] * 4 and len(snapshot_of(db).runs) == 2
        assert recall_of(db.search(QUERIES)[1], true_distances(QUERIES, ROWS)) > db.info()["recall"] - NOISE


def test_a_reader_lays_rows_out_anew_after_a_compaction(tmp_path):
    with Collection.create(tmp_path, bits_per_dimension=4.5) as db, Collection.open(tmp_path) as reader:
        db.add(ROWS[:4000])
        db.add(ROWS[4000:4500])
        reader.search(QUERIES)
        db.remove(range(500))
        db.compact()
        db.add(ROWS[4500:5000])
        assert reader.search(ROWS[4500:5000], k=1)[1].ravel().tolist() == list(range(4500, 5000))


@pytest.mark.slow
def test_the_recall_that_is_told_falls_as_the_rows_grow_closer(tmp_path):
    sizes = np.r_[np.ones(3), np.full(29, 0.015)]
    queries, rows = np.split(np.random.default_rng(0).normal(size=(64_400, 32)) * sizes, [400])
    with Collection.create(tmp_path, bits_per_dimension=1) as db:
        db.add(rows[:4000])
        told = db.info()["best_recall"]
        for part in np.array_split(rows[4000:], 5):
            db.add(part)
        assert set(kinds(db)) == {0}
        assert db.info()["best_recall"] < told - 0.05
        assert recall_of(db.search(queries)[1], true_distances(queries, rows)) > db.info()["recall"] - 2 * NOISE


def test_rows_are_coded_while_another_thread_compacts(tmp_path):
    with Collection.create(tmp_path, bits_per_dimension=6) as db, ThreadPoolExecutor() as pool:
        db.add(ROWS[:4000])
        adding = pool.submit(lambda: [db.add(part) for part in np.split(ROWS[4000:], 20)])
        for n_removed in count(1):
            db.remove(n_removed - 1)
            db.compact()
            if adding.done():
                break
        adding.result()
        db.verify()
        assert list(db) == list(range(n_removed, 12_000))
        assert_each_row_is_its_own(db.get(list(db)), ROWS[n_removed:])


def assert_each_row_is_its_own(decoded, rows):
    """Another row is about 1.4 off. A single value that lies far out may be coded loosely."""
    assert np.sqrt(np.mean((decoded - rows) ** 2, axis=1)).max() < 0.15


KILLED_WRITER = """
import sys
import numpy as np
from evohash import Collection
from evohash.collection.storage import layered

layered.ROWS_TO_LEARN_FROM, layered.ROWS_TO_CODE, rows = 4000, 500, np.load(sys.argv[2])
with Collection.open(sys.argv[1], writable=True) as db:
    while True:
        db.add(rows[(len(db) + np.arange(700)) % len(rows)])
        print(len(db), flush=True)
        if len(db) % 2100 == 0:
            db.compact()
"""


@pytest.mark.slow
def test_a_killed_writer_leaves_every_row_that_it_acknowledged(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    Collection.create(tmp_path / "db", bits_per_dimension=6).close()
    for pause in np.random.default_rng(0).exponential(0.1, 10):
        command = [sys.executable, "-c", KILLED_WRITER, tmp_path / "db", tmp_path / "rows.npy"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
            first = writer.stdout.readline()
            time.sleep(pause)
            writer.kill()
            acknowledged = int((first + writer.stdout.read()).split()[-1])
        with Collection.open(tmp_path / "db") as db:
            db.verify()
            assert len(db) in (acknowledged, acknowledged + 700)
            assert_each_row_is_its_own(db.get(range(len(db))), ROWS[np.arange(len(db)) % len(ROWS)])
    with Collection.open(tmp_path / "db", writable=True) as db:
        db.compact()
        assert None not in kinds(db)


def test_too_few_rows_stay_floats(tmp_path):
    with pytest.warns(UserWarning, match="would outweigh 50 rows"), compressed(tmp_path, ROWS[:50]) as db:
        np.testing.assert_array_equal(db.get(range(50)), ROWS[:50])


def test_a_bad_row_stores_nothing(tmp_path):
    rows = ROWS[:5000].copy()
    rows[4321, 7] = np.nan
    with Collection.create(tmp_path, bits_per_dimension=2) as db:
        with pytest.raises(ValueError, match="NaN in row 4321, column 7"):
            db.add(rows)
        assert (len(db), list(db.path.glob("*.codebook"))) == (0, [])


@pytest.mark.parametrize(
    ("aim", "words"),
    [
        ({"recall": 0.9, "bits_per_dimension": 3}, "either them or recall"),
        ({"recall": 95}, "recall must be"),
        ({"bits_per_dimension": 0.5}, "bits_per_dimension must be"),
        ({"queries": QUERIES[:9]}, "100 or more"),
        ({"queries": np.full((200, 48), np.inf)}, "queries holds infinity"),
        ({"recall": 0.999}, "Even 8 bits a dimension give these rows only 0.9"),
    ],
)
def test_a_bad_aim_is_named_and_leaves_nothing(tmp_path, aim, words):
    with pytest.raises(ValueError, match=words):
        compressed(tmp_path, ROWS[:1500], **aim)
    assert [file.name for file in tmp_path.iterdir()] == ["floats"]


def test_what_needs_the_floats_says_so(small, tmp_path):
    db = small[0]
    searches = [
        lambda options=options: db.search(QUERIES, **options) for options in ({"rank": "exact"}, {"shortlist": 50})
    ]
    for call in (db.refit, lambda: db.compress(tmp_path), *searches):
        with pytest.raises(ValueError, match="is compressed"):
            call()


def test_the_command_line_builds_and_compresses(tmp_path, capsys):
    rows, queries, db, copy, direct = (
        str(tmp_path / name) for name in ("rows.npy", "queries.npy", "db", "copy", "direct")
    )
    np.save(rows, ROWS[:4500])
    np.save(queries, QUERIES)
    assert run(["build", rows, "-o", db]) == 0
    assert run(["compress", db, "-o", copy, "--recall", "0.9", "--queries", queries]) == 0
    said = " ".join(capsys.readouterr().err.split())
    assert run(["inspect", copy, "--format", "json"]) == 0
    info = json.loads(capsys.readouterr().out)
    assert f"to {decimal(info['bytes'])}" in said
    assert f"On those queries, the default search finds {info['recall']:.1%}" in said
    assert run(["search", copy, queries, "--recall", "0.99"]) == 1
    assert "no higher a --recall" in " ".join(capsys.readouterr().err.split())
    assert run(["compress", db, "-o", copy]) == 1
    assert "--force" in capsys.readouterr().err
    assert run(["build", rows, "-o", direct, "--bits-per-dimension", "3", "--bits", "64"]) == 1
    assert run(["build", rows, "-o", direct, "--bits-per-dimension", "3"]) == 0
    assert run(["export", direct, "-o", rows, "--vectors", "--force"]) == 0
    with Collection.open(direct) as built:
        assert kinds(built) == [0]
        np.testing.assert_array_equal(np.load(rows), built.get(list(built)))


@pytest.mark.parametrize("suffix", ["layered", "codebook"])
@pytest.mark.parametrize("place", [9, 700, -1])
def test_damage_is_named_and_never_copied(small, tmp_path, suffix, place):
    folder = shutil.copytree(small[0].path, tmp_path / "db", ignore=shutil.ignore_patterns("*.lock"))
    data = bytearray((file := next(folder.glob(f"*.{suffix}"))).read_bytes())
    data[place] ^= 64
    file.write_bytes(data)
    for call in (Collection.verify, lambda db: db.backup(tmp_path / "copy")):
        with pytest.raises(DamageError, match=file.name), Collection.open(folder) as db:
            db.search(QUERIES[:3])
            call(db)
