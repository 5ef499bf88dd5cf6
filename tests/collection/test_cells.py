"""The default search of a collection that is large enough for a cell index."""

import json
import shutil
import warnings

import awkward_data
import numpy as np
import pytest
from awkward_data import clustered, recall_of, true_distances
from scipy.spatial.distance import cdist

from evohash import Collection
from evohash.cli.app import run
from evohash.collection.collection import snapshot_of
from evohash.search import vector_search
from evohash.search.cells.build import build_cells
from evohash.search.cells.index import CellIndex, Limits
from evohash.vectors.metric import METRICS

ROWS, QUERIES = np.split(clustered(9400), [9000])


@pytest.fixture(autouse=True)
def cells_for_few_rows(monkeypatch):
    monkeypatch.setattr(vector_search, "CELLS_FROM_ROWS", 4000)


def filled(folder, rows, metric="euclidean"):
    db = Collection.create(folder, metric=metric)
    db.add(rows)
    return db


def has_index(db):
    return ["cells" in segment.indexes for segment in snapshot_of(db).segments]


@pytest.fixture(scope="module", params=list(METRICS))
def built(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vector_search, "CELLS_FROM_ROWS", 4000)
        with filled(tmp_path_factory.mktemp("cells"), ROWS, request.param) as db:
            yield db, true_distances(QUERIES, ROWS, request.param)


@pytest.mark.parametrize("k", [1, 10, 100, 400])
def test_the_recall_is_the_one_asked_for(built, k):
    db, true = built
    noise = 0.06 if k == 1 else 0.025  # four standard errors at 0.9, of these queries and the index's own
    low, usual, default = (recall_of(db.search(QUERIES, k, recall=recall), true) for recall in (0.7, 0.9, None))
    assert 0.7 - 2 * noise < low < 0.99  # it does save work
    assert usual > 0.9 - noise
    assert default > 0.99 - noise / 2
    assert recall_of(db.search(QUERIES, k, recall=1), true) == 1


def test_without_limits_the_kernel_is_an_exact_search(built):
    db, true = built
    index = snapshot_of(db).segments[0].indexes["cells"]
    *found, scanned = index.run(
        QUERIES[:40], 15, (1e4, 700.0, 0.0, 1.0, 0.0, 1.0, 1.0), None, 1
    )  # no round's candidates fit
    assert (recall_of(found, true[:40]), scanned) == (1, 40 * len(ROWS))
    np.testing.assert_equal((np.float32(found[0]), found[1]), db.search(QUERIES[:40], 15, recall=1))


def test_a_query_gets_one_answer_in_any_batch_on_any_threads(built):
    db = built[0]
    together = db.search(QUERIES, recall=0.8)
    with Collection.open(db.path, n_jobs=3) as other:
        np.testing.assert_equal([part[::-1] for part in other.search(QUERIES[::-1], recall=0.8)], list(together))
    alone = [db.search(query[None], recall=0.8) for query in QUERIES[:100]]
    np.testing.assert_equal([np.vstack(part) for part in zip(*alone, strict=True)], [part[:100] for part in together])


def test_a_stored_row_finds_itself(built):
    if built[0].info()["metric"] != "dot":
        assert built[0].search(ROWS, k=1, recall=0.5)[1].ravel().tolist() == list(range(len(ROWS)))
    else:
        assert built[0].search(np.zeros((1, 24)), k=3)[1].tolist() == [[0, 1, 2]]  # all tie


@pytest.mark.parametrize("kept", ["half", "far side", "few"])
def test_among_keeps_the_recall(built, kept):
    db, true = built
    queries = np.flatnonzero(QUERIES[:, 0] > 0)
    allowed = {"half": ROWS[:, 1] % 1e-3 < 5e-4, "far side": ROWS[:, 0] < -0.5, "few": np.arange(len(ROWS)) < 12}[kept]
    found = db.search(QUERIES[queries], recall=0.9, among=np.flatnonzero(allowed))
    assert recall_of(found, np.where(allowed, true[queries], np.inf)) > 0.87


@pytest.mark.parametrize("make", awkward_data.ALL, ids=lambda make: make.__name__)
def test_awkward_data_keeps_its_recall(tmp_path, make):
    rows, queries = make(6000)
    true = true_distances(queries, rows)
    with filled(tmp_path, rows) as db:
        assert has_index(db) == [True]
        assert recall_of(db.search(queries, recall=0.9), true) > 0.87
        assert recall_of(db.search(queries), true) > 0.975
        assert recall_of(db.search(queries, 1), true) > 0.965


@pytest.mark.parametrize("metric", list(METRICS))
@pytest.mark.parametrize("lengths", ["alike", "spread"])
def test_queries_unlike_the_rows_keep_their_recall(tmp_path, metric, lengths):
    rng, sizes = np.random.default_rng(0), np.r_[np.ones(8), np.full(40, 0.05)]
    rows = rng.normal(size=(6000, 48)) * sizes * (rng.lognormal(size=(6000, 1)) if lengths == "spread" else 1)
    unlike = {
        "large where the rows are small": rng.normal(size=(200, 48)) / sizes,
        "one-hot": np.vstack([3 * np.eye(48), -3 * np.eye(48)]),
        "shuffled": rng.permuted(rows[:200], axis=1),
    }
    with filled(tmp_path, rows, metric) as db:
        for name, queries in unlike.items():
            true = true_distances(queries, rows, metric)
            assert recall_of(db.search(queries), true) > 0.975, name
            assert recall_of(db.search(queries, recall=0.9), true) > 0.87, name


@pytest.mark.parametrize("recall", [0.99, 1])
@pytest.mark.parametrize("metric", ["dot", "euclidean"])
def test_a_large_offset_costs_no_recall(tmp_path, metric, recall):
    rows, queries = np.split(np.random.default_rng(0).normal(size=(4600, 8)), [4500])
    if metric == "dot":
        true, rows = -queries @ rows.T, rows + 1e7
    else:
        queries += 1e7
        true = np.square(rows).sum(axis=1) - 2 * queries @ rows.T
    with filled(tmp_path, rows[:4000], metric) as db:
        db.add(rows[4000:])
        found = db.search(queries, recall=recall)[1]
    assert np.mean(np.take_along_axis(true, found, 1) <= np.sort(true)[:, 9:10] + 1e-6) >= (1 if recall == 1 else 0.975)


@pytest.mark.parametrize("metric", list(METRICS))
@pytest.mark.parametrize("value", [0, 7])
def test_rows_that_are_all_equal(tmp_path, metric, value):
    with filled(tmp_path, np.full((4000, 3), value, np.int16), metric) as db:
        assert db.search(np.array([[7, 7, 7], [1, -2, 3]]), k=3)[1].tolist() == [[0, 1, 2]] * 2


def test_the_bytes_do_not_depend_on_the_threads():
    rows = ROWS[:4000].astype(np.float16)
    np.testing.assert_array_equal(*(build_cells(rows, METRICS["cosine"], n_jobs) for n_jobs in (1, 3)))


def test_removed_rows_and_several_segments(tmp_path):
    true = true_distances(QUERIES, ROWS)
    with filled(tmp_path, ROWS[:4000]) as db:
        db.add(ROWS[4000:8900])
        db.add(ROWS[8900:])
        assert has_index(db) == [True, True, False]
        db.remove(gone := np.unique(true.argsort(axis=1)[:, :3]))
        true[:, gone] = np.inf
        assert recall_of(db.search(QUERIES), true) > 0.975
        db.compact()
        assert has_index(db) == [True]
        assert recall_of(db.search(QUERIES), true) > 0.975
        db.verify()


def test_ordinary_queries_are_not_foreign_to_an_index_with_fewer_bits_than_dimensions(monkeypatch):
    monkeypatch.setattr("evohash.search.cells.codebook.MOST_BITS", 32)
    queries, rows = np.split(clustered(4400, 160), [400])
    index = CellIndex(build_cells(rows, METRICS["euclidean"]), rows, METRICS["euclidean"])
    distances = index.nearest(queries, 10, 0.9, None, len(rows), 1, Limits(may_defer=True))[0]
    assert np.isinf(distances[:, 0]).mean() < 0.05


def test_a_query_spends_little_on_a_segment_that_it_is_foreign_to(tmp_path, monkeypatch):
    rows, scanned, run = np.vstack([ROWS[:4500], ROWS[4500:] + 30]), [], CellIndex.run
    monkeypatch.setattr(CellIndex, "run", lambda *a, **b: scanned.append((found := run(*a, **b))[2]) or found)
    with filled(tmp_path, rows[:4500]) as db:
        db.add(rows[4500:])
        for shift, most in ((0, 0.3), (30, 0.3), (15, 1.1)):  # the last queries are foreign to both
            scanned.clear()
            assert recall_of(db.search(QUERIES + shift), true_distances(QUERIES + shift, rows)) > 0.975
            assert sum(scanned) < most * len(rows) * len(QUERIES)


def test_many_small_adds_end_up_indexed(tmp_path, monkeypatch):
    monkeypatch.setattr("evohash.collection.storage.compaction.CHEAP_BYTES", 1)
    with filled(tmp_path, ROWS[:3900]) as db:
        for rows in np.split(ROWS[3900:8100], [50, 300]):
            db.add(rows)
        assert has_index(db) == [True, False]
        assert len(snapshot_of(db).runs) == 1 and list(db) == list(range(8100))


def test_rows_added_later_need_not_be_like_the_first(tmp_path):
    with filled(tmp_path, ROWS[:50]) as db:
        db.add(ROWS[50:] + 150)
        true = true_distances(QUERIES + 150, np.vstack([ROWS[:50], ROWS[50:] + 150]))
        assert recall_of(db.search(QUERIES + 150), true) > 0.975


@pytest.mark.parametrize("harm", ["absent", "cut", "header", "centres"])
def test_without_a_sound_index_the_search_is_exact_and_says_so(built, tmp_path, harm, monkeypatch):
    folder = shutil.copytree(built[0].path, tmp_path / "db")
    data = bytearray((file := next(folder.glob("*.cells"))).read_bytes())
    data[{"header": 20, "centres": 5000}.get(harm, 0)] ^= 64
    file.unlink() if harm == "absent" else file.write_bytes(data[:-64] if harm == "cut" else data)
    with Collection.open(folder, writable=True) as db:
        with pytest.warns(UserWarning, match="9,000 rows .* searched exactly"):
            assert recall_of(db.search(QUERIES, recall=0.5), built[1]) == 1
        with pytest.raises(ValueError, match=r"cell indexes .* compact rebuilds"):
            db.verify()


def test_damaged_row_numbers_do_not_crash(built):
    data = np.fromfile(next(built[0].path.glob("*.cells")), np.uint8)
    index = CellIndex(data, ROWS, METRICS[built[0].info()["metric"]])
    start = index.sizes.offsets()["rows"]
    data[start:] = np.random.default_rng(0).integers(256, size=len(data) - start)
    for allowed in (None, np.ones(len(ROWS), bool)):
        rows = index.nearest(QUERIES[:20], 10, 0.9, allowed, len(ROWS), 1)[1]
        assert rows.min() >= 0
        assert rows.max() < len(ROWS)


def test_compact_gives_an_index_to_a_collection_without_one(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(vector_search, "CELLS_FROM_ROWS", 10**9)
        filled(tmp_path, ROWS).close()
    with Collection.open(tmp_path, writable=True) as db:
        with pytest.warns(UserWarning, match="Compacting"):
            db.search(QUERIES)
        db.compact()
        with warnings.catch_warnings(action="error"):
            assert recall_of(db.search(QUERIES), true_distances(QUERIES, ROWS)) > 0.975


def test_the_command_line_prints_the_measured_recall(tmp_path, capsys):
    rows, queries, db = (str(tmp_path / name) for name in ("rows.npy", "queries.npy", "db"))
    np.save(rows, ROWS[:5000])
    np.save(queries, QUERIES[:20])
    assert run(["build", rows, "-o", db, "--method", "lsh"]) == 0
    said = capsys.readouterr().err
    assert run(["inspect", db, "--format", "json"]) == 0
    recall = json.loads(capsys.readouterr().out)["recall"]
    assert 0.99 <= recall <= 1
    assert f"finds {recall:.1%} of the 10 nearest" in " ".join(said.split())
    assert run(["search", db, queries, "-k", "1", "--recall", "1", "--format", "csv"]) == 0
    found = [int(line.split(",")[2]) for line in capsys.readouterr().out.splitlines()[1:]]
    assert found == cdist(QUERIES[:20], ROWS[:5000]).argmin(axis=1).tolist()
    for wrong in (["--recall", "95"], ["--recall", "0.9", "--shortlist", "50"], ["--recall", "0.9", "--radius", "2"]):
        assert run(["search", db, queries, *wrong]) == 1
        assert "--recall" in capsys.readouterr().err
