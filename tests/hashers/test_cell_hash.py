"""The codes of cell-hash and their ranking, against plain NumPy."""

import pickle
from dataclasses import replace
from functools import cache

import cell_hash_twin as twin
import numba
import numpy as np
import pytest
from awkward_data import clustered
from instruction_sets import OTHER_SETS, run_on
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score

import evohash
from evohash.hashers.model_file import read_model, write_model
from evohash.hashers.traits import prepare_queries
from evohash.search.cell_codes.searching import scorer
from evohash.search.indexes import nearest
from evohash.search.segments import Selection
from evohash.simd.code_blocks import dot, spread_signs, sums_reaching, times_square

QUERIES, BASE = np.split(clustered(1540, 21) + 1, [40])


@cache
def fitted(metric="euclidean", n_bits=27, n_cells=8):
    return evohash.CellHash(n_bits, n_cells=n_cells, metric=metric, random_state=0).fit(BASE)


@pytest.mark.parametrize(
    "metric, n_bits, n_cells",
    [("euclidean", 27, 8), ("cosine", 70, 4), ("dot", 32, 1), ("euclidean", 3, 8), ("euclidean", 14, 512)],
)
def test_rows_are_ranked_by_the_distance_to_their_reconstruction(metric, n_bits, n_cells):
    hasher = fitted(metric, n_bits, n_cells)
    codes, queries = hasher.transform(BASE), prepare_queries(hasher, QUERIES, "asymmetric")
    expected, scores_of = twin.distances(hasher, QUERIES, codes), scorer(queries.book, codes)
    for k in (1, 20, len(BASE) + 1):
        distances, positions = nearest(Selection.of([codes[:700], codes[700:]], n_bits), queries, k)
        np.testing.assert_allclose(distances, np.sort(expected)[:, :k], rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(distances, np.take_along_axis(expected, positions, 1), rtol=1e-4, atol=1e-4)
    np.testing.assert_array_equal(np.sort(positions[0]), np.arange(len(BASE)))
    in_order = expected[0, np.argsort(scores_of(queries.points[0]))]
    np.testing.assert_allclose(in_order, np.sort(expected[0]), rtol=1e-4, atol=1e-4)


def test_equal_codes_come_in_the_order_of_their_rows():
    hasher = fitted()
    rows = Selection.of([np.tile(hasher.transform(BASE[:1]), (900, 1))], hasher.n_bits)
    assert nearest(rows, prepare_queries(hasher, QUERIES[:1], "asymmetric"), 5)[1].tolist() == [[0, 1, 2, 3, 4]]


def test_no_flip_of_one_bit_brings_a_reconstruction_nearer():
    hasher = fitted()
    centres, decoders, signs = twin.parts_of(hasher, hasher.transform(QUERIES))
    errors = (QUERIES - hasher.mean_) / hasher.scale_ - centres - np.einsum("ib,ibd->id", signs, decoders)
    flipped = np.square(errors[:, None] + 2 * signs[:, :, None] * decoders).sum(axis=2)
    assert (flipped.min(axis=1) > np.square(errors).sum(axis=1) - 1e-3).all()


def test_it_finds_more_neighbours_than_itq(digits):
    queries, base = np.split(digits[0], [300])
    truth = np.argsort(cdist(queries, base))[:, :10]

    def recall(method):
        hasher = evohash.make_hasher(method, n_bits=24, random_state=0).fit(base)
        found = nearest(Selection.of([hasher.transform(base)], 24), prepare_queries(hasher, queries, "asymmetric"), 10)
        return (found[1][:, :, None] == truth[:, None]).sum() / truth.size

    assert recall("cell-hash") > recall("itq") + 0.03


def test_the_score_is_that_of_the_asymmetric_ranking():
    hasher, rows, labels = fitted(), BASE[:101], (BASE[:101, 0] > 1).astype(int)
    ranking, others = -twin.distances(hasher, rows, hasher.transform(rows)), ~np.eye(101, dtype=bool)
    true = cdist(rows, rows)
    for y, relevant in [(None, true <= np.sort(true)[:, 2:3]), (labels, labels == labels[:, None])]:
        each = [average_precision_score(a[kept], b[kept]) for a, b, kept in zip(relevant, ranking, others, strict=True)]
        assert hasher.score(rows, y) == pytest.approx(np.mean(each), abs=0.01)


def test_a_pickle_holds_the_model_alone_and_a_new_fit_is_used():
    hasher = pickle.loads(before := pickle.dumps(fitted()))
    np.testing.assert_array_equal(hasher.transform(QUERIES), fitted().transform(QUERIES))
    assert len(before) < 3 * hasher.decoders_.nbytes
    codes = hasher.fit(-BASE).transform(QUERIES)
    np.testing.assert_array_equal(codes, pickle.loads(pickle.dumps(hasher)).transform(QUERIES))


@pytest.mark.parametrize("n_cells, message", [(6, "power of two"), (0, "n_cells"), (32, "n_cells"), (16, "only 10")])
def test_a_bad_number_of_cells_is_refused(n_cells, message):
    with pytest.raises(ValueError, match=message):
        evohash.CellHash(4, n_cells=n_cells).fit(BASE[:10])


def test_a_model_whose_arrays_do_not_match_is_refused(tmp_path):
    fitted().save(tmp_path / "model")
    model = read_model(tmp_path / "model")
    write_model(tmp_path / "model", replace(model, state=model.state | {"centres_": model.state["centres_"][:7]}))
    with pytest.raises(ValueError, match="cells do not match"):
        evohash.load_hasher(tmp_path / "model")


@numba.njit
def _operate(block, tables, least, matrix, signs, out):
    spread_signs(block, 4, 8, 64, signs)
    times_square(signs, matrix, 64, out)
    return sums_reaching(block, 0, 8, tables, least), dot(signs, out, 64)


def test_the_vector_operations():
    rng = np.random.default_rng(0)
    codes, tables = rng.integers(256, size=(64, 8), dtype=np.uint8), rng.integers(32, size=(16, 16), dtype=np.uint8)
    matrix = rng.integers(-9, 9, (64, 64)).astype(np.float32)
    signs, out = np.empty(64, np.float32), np.empty(64, np.float32)
    sums = tables[np.arange(16), np.stack([codes >> 4, codes & 15], axis=2).reshape(64, -1)].sum(axis=1)
    block = codes.reshape(4, 16, -1).transpose(2, 1, 0).ravel()
    passed, product = _operate(block, tables.ravel(), int(sums[5]), matrix.ravel(), signs, out)
    assert [passed >> row & 1 for row in range(64)] == (sums >= sums[5]).tolist()
    np.testing.assert_array_equal(signs, 2.0 * np.unpackbits(codes[1]) - 1)
    np.testing.assert_array_equal(out, signs @ matrix)
    assert product == signs @ out


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHER_SETS)
def test_other_instruction_sets_agree(name):
    run_on(name, f"{__file__}::test_the_vector_operations")
