"""Collections of cell-hash that keep no vectors."""

import json

import cell_hash_twin as twin
import numpy as np
import pytest
from awkward_data import clustered

import evohash
from evohash.cli.app import run

QUERIES, BASE = np.split(clustered(12_400, 12), [400])


@pytest.fixture(scope="module")
def hasher():
    return evohash.CellHash(29, n_cells=64, random_state=0).fit(BASE[:5000])


@pytest.fixture
def db(tmp_path, hasher, monkeypatch):
    """Two segments with an index, and one without."""
    monkeypatch.setattr("evohash.search.cell_codes.searching.ORDERED_FROM_ROWS", 1000)
    with evohash.Collection.create(tmp_path / "db", hasher, keep_vectors=False) as collection:
        for rows in np.split(BASE, [8000, 11_500]):
            collection.add(rows)
        yield collection


def test_a_recall_of_1_is_the_whole_scan_of_the_allowed_rows(db, hasher):
    expected = twin.distances(hasher, QUERIES[:50], hasher.transform(BASE))
    db.remove(range(0, len(BASE), 3))
    expected[:, ::3] = np.inf
    for among in (None, np.arange(7000, 11_700), np.array([1, 2, 11_999])):
        distances, ids = db.search(QUERIES[:50], 12, recall=1, among=among)
        np.testing.assert_allclose(distances, np.sort(expected if among is None else expected[:, among])[:, :12], 1e-4)
        np.testing.assert_allclose(distances, np.take_along_axis(expected, ids, 1), 1e-4)


@pytest.mark.parametrize("shift", [0, 2])
def test_recall_is_the_share_of_the_whole_scan_that_is_found(db, shift):
    whole = db.search(QUERIES + shift, recall=1)[1]
    found = {recall: db.search(QUERIES + shift, recall=recall)[1] for recall in (None, 0.9, 0.6)}
    shares = {recall: (ids[:, :, None] == whole[:, None]).sum() / whole.size for recall, ids in found.items()}
    assert shares[None] > 0.98 and shares[0.9] > 0.89 and 0.6 < shares[0.6] < shares[None]


def test_an_answer_depends_on_neither_the_batch_nor_the_segments(db):
    db.remove(range(0, len(BASE), 9))
    distances, ids = db.search(QUERIES, recall=0.7)
    for number in range(0, len(QUERIES), 20):
        np.testing.assert_equal(db.search(QUERIES[number, None], recall=0.7), ([distances[number]], [ids[number]]))
    assert len(list(db.path.glob("*.ordered"))) == 2
    db.compact()
    assert len(list(db.path.glob("*.ordered"))) == 1
    with evohash.Collection.open(db.path, n_jobs=3) as again:
        np.testing.assert_equal(again.search(QUERIES, recall=0.7), (distances, ids))


@pytest.mark.parametrize("place", [8, 70, 1000, -700])
def test_a_damaged_index_is_reported_and_rebuilt(db, place):
    db.compact()
    expected, [file] = db.search(QUERIES[:20]), db.path.glob("*.ordered")
    content = bytearray(file.read_bytes())
    content[place] ^= 0xFF
    file.write_bytes(content)
    if place > 0:
        with evohash.Collection.open(db.path) as again:
            np.testing.assert_equal(again.search(QUERIES[:20]), expected)
    with pytest.raises(ValueError, match=r"codes in cell order .* compact rebuilds"):
        db.verify()
    db.compact()
    db.verify()
    np.testing.assert_equal(db.search(QUERIES[:20]), expected)


def test_each_use_of_the_hamming_distance_is_warned_of(db, tmp_path, recwarn):
    db.search(QUERIES[:2])
    db.export(tmp_path / "model.safetensors")
    assert not recwarn
    for use in (
        lambda: db.search(QUERIES[:2], rank="hamming"),
        lambda: db.search(QUERIES[:2], rank="weighted"),
        lambda: db.range_search(QUERIES[:2], 1),
        db.duplicates,
        lambda: db.export(tmp_path / "codes.npy"),
    ):
        with pytest.warns(UserWarning, match="means little"):
            use()
    with pytest.raises(ValueError, match="recall"):
        db.search(QUERIES[:2], rank="hamming", recall=0.9)


def test_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("base.npy", BASE[:600])
    np.save("queries.npy", BASE[:3])

    def output_of(command):
        assert run(command.split()) == 0
        return capsys.readouterr()

    output_of("fit base.npy -o model --method cell-hash --bits 60")
    assert "means little" in output_of("encode model queries.npy -o codes.npy").err
    output_of("build base.npy -o small --model model --codes-only")
    output_of("build base.npy -o full --method lsh")
    output_of("refit full --method cell-hash")
    for search in ("small queries.npy --recall 0.9", "full queries.npy --shortlist 20"):
        lines = output_of(f"search {search} -k 1 --format csv").out.splitlines()
        assert [line.split(",")[2] for line in lines[1:]] == ["0", "1", "2"]
    assert json.loads(output_of("inspect small --format json").out)["method"] == "cell-hash"


def test_the_benchmark_scores_the_reconstructions_and_warns_of_the_rest():
    with pytest.warns(UserWarning, match="means little"):
        results = evohash.benchmark(BASE[:900], methods="cell-hash", n_bits=32, ranks=["hamming", "own"], n_queries=50)
    scores = {row["rank"]: row["map"] for row in results}
    assert scores["asymmetric"] > max(0.8, scores["hamming"] + 0.1)
