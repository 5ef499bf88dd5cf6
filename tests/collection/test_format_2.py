"""Collections stored in format version 2 open, whole, for good. The folders beside this file are never rewritten."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from evohash import Collection
from evohash.collection.collection import snapshot_of

ROWS = (np.arange(3300)[:, None] ** 2 * np.array([3, 7, 11, 17]) // 13 % np.array([251, 241, 239, 233])).astype("u1")
QUERIES = ROWS[3200:] + 0.25


@pytest.fixture
def stored(tmp_path):
    return lambda name: shutil.copytree(Path(__file__).with_name("format-2") / name, tmp_path / name)


def indexes_of(db):
    return [list(segment.indexes) for segment in snapshot_of(db).segments]


def test_vectors_with_a_cell_index_and_a_removal(stored):
    true = cdist(QUERIES, ROWS[:3200])
    true[:, 5] = np.inf
    with Collection.open(stored("cells"), writable=True) as db:
        db.verify()
        assert (indexes_of(db), list(db)) == ([["cells"]], [id for id in range(3200) if id != 5])
        np.testing.assert_array_equal(db.get([0, 3199]), ROWS[[0, 3199]])
        distances, ids = db.search(QUERIES)
        np.testing.assert_allclose(distances, np.take_along_axis(true, ids, 1), rtol=1e-6)
        assert np.mean(distances <= np.sort(true)[:, 9:10] + 1e-3) > 0.97
        assert db.add(ROWS[:1]) == range(3200, 3201)


def test_cell_hash_under_the_inner_product_with_codes_in_cell_order(stored):
    expected = np.load(Path(__file__).with_name("format-2") / "cell-hash.npz")
    with Collection.open(stored("cell-hash")) as db:
        db.verify()
        assert (indexes_of(db), len(db), db.hasher.metric) == ([["ordered"]], 600, "dot")
        np.testing.assert_allclose(db.search(QUERIES[:20], k=3)[0], expected["distances"], rtol=1e-4)
        same = (db.hasher.transform(ROWS[:100]) == expected["codes"]).all(axis=1)
        assert same.mean() > 0.9  # a near tie may fall otherwise on another processor
