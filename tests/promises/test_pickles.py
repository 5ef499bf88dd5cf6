"""Objects that releases pickled. Each file in the archive holds one, with an input and the results of release 0.1."""

import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import evohash

ARCHIVE = Path(__file__).parent / "fixtures" / "pickles-0.1.zip"
with zipfile.ZipFile(ARCHIVE) as archive:
    PICKLES = {Path(name).stem: archive.read(name) for name in archive.namelist()}
HASHERS = sorted(name for name in PICKLES if name not in ("index", "table", "unfitted"))


def test_every_method_of_the_release_has_a_pickle():
    assert len(set(HASHERS) & set(evohash.METHODS)) == 21


@pytest.mark.parametrize("name", HASHERS)
def test_a_pickled_hasher_gives_its_codes_and_rankings(name, tmp_path):
    hasher, rows, values, rankings = pickle.loads(PICKLES[name])
    np.testing.assert_allclose(hasher.decision_function(rows), values, rtol=1e-3, atol=1e-4)
    bits, is_clear = np.unpackbits(hasher.transform(rows), axis=1, count=hasher.n_bits), np.abs(values) > 1e-4
    np.testing.assert_array_equal(bits[is_clear], values[is_clear] > 0)
    with evohash.Collection.create(tmp_path / "db", hasher) as db:
        db.add(rows)
        for rank, distances in rankings.items():
            found = db.search(rows, k=len(rows), rank=rank)[0]
            assert np.isclose(found, distances, rtol=1e-3, atol=1e-4).mean() > 0.9, rank  # a bit at 0 may flip
    assert hasher.fit(rows, np.arange(len(rows)) % 3).transform(rows).shape == (len(rows), 2)


def test_a_pickled_unfitted_hasher_fits(digits):
    assert pickle.loads(PICKLES["unfitted"]).fit(digits[0][:200]).transform(digits[0][:3]).shape == (3, 2)


def test_a_pickled_index_answers_and_grows():
    index, codes, (distances, ids) = pickle.loads(PICKLES["index"])
    np.testing.assert_array_equal(index.search(codes[:5], k=4), (distances, ids))
    index.add(codes[:1])
    assert index.range_search(codes[:1], 0)[0][1].tolist() == [0, len(codes)]


def test_a_pickled_table_keeps_its_contents():
    table = pickle.loads(PICKLES["table"])
    assert (table.vectors.tolist(), table.ids.tolist(), table.columns) == ([[1, 2], [3, 4]], ["a", "b"], ["x", "y"])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_pickled_transformer_keeps_its_rows_and_its_index():
    transformer = pickle.loads(ARCHIVE.with_name("transformer-0.2.pickle").read_bytes())
    rows = np.arange(3200)[:, None] ** 2 * np.arange(3, 15, 3) // 13 % np.arange(225, 233, 2)
    true = np.sort(cdist(rows[:100] + 0.25, rows))[:, :3]
    assert np.isclose(transformer.kneighbors(rows[:100] + 0.25)[0], true).mean() > 0.95
