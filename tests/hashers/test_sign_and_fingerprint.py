import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError

import evohash
from evohash.hashers.base import Hasher

FIXTURES = Path(__file__).parent / "fixtures"
ROWS = np.random.default_rng(0).normal(0.3, size=(400, 20)).round(1)  # a few values are exactly 0


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
@pytest.mark.parametrize("n_bits", [20, 11])
def test_sign_gives_the_signs_of_the_first_dimensions(metric, n_bits):
    hasher = evohash.SignBits(n_bits, metric=metric).fit(ROWS[:200])
    expected = np.packbits(ROWS[:, :n_bits] > 0, axis=1)
    np.testing.assert_array_equal(hasher.transform(ROWS), expected)
    np.testing.assert_array_equal(hasher.transform_queries(ROWS), expected)


def test_sign_refuses_more_bits_than_dimensions():
    with pytest.raises(ValueError, match="one bit per dimension: 20 "):
        evohash.SignBits(21, metric="dot").fit(ROWS)


def test_a_stored_sign_model_gives_its_codes():
    hasher = evohash.load_hasher(FIXTURES / "v1" / "sign.safetensors")
    np.testing.assert_array_equal(hasher.transform(ROWS), np.packbits(ROWS > 0, axis=1))


@pytest.mark.slow
def test_the_longest_codes_are_stored_and_searched(tmp_path):
    hasher = evohash.LSH(4096, random_state=0).fit(ROWS[:40])
    with evohash.Collection.create(tmp_path / "db", hasher) as db:
        db.add(ROWS[:40])
        codes = hasher.transform(ROWS[:40])
        expected = np.sort(np.bitwise_count(codes[:3, None] ^ codes).sum(axis=2))
        np.testing.assert_array_equal(db.search(ROWS[:3], k=40, rank="hamming")[0], expected)
        assert db.search(ROWS[:3], k=1, rank="asymmetric")[1].ravel().tolist() == [0, 1, 2]


def test_the_fingerprint_follows_the_model():
    def fingerprint(rows=ROWS, **params):
        return evohash.LSH(**{"n_bits": 8, "random_state": 0} | params).fit(rows).fingerprint_

    others = [fingerprint(ROWS[1:]), fingerprint(random_state=1), fingerprint(n_bits=9), fingerprint(metric="cosine")]
    assert len({fingerprint(), fingerprint(n_jobs=1), *others}) == 5
    hasher = evohash.LSH(8, random_state=np.random.default_rng(0)).fit(ROWS)
    assert pickle.loads(pickle.dumps(hasher)).fingerprint_ == hasher.fingerprint_
    with pytest.raises(NotFittedError):
        _ = evohash.LSH().fingerprint_


def test_stored_models_keep_their_fingerprints():
    """Users' tables hold them."""
    paths = [FIXTURES / "v1" / "itq.safetensors", FIXTURES / "v2" / "separate-rank-hash.safetensors"]
    assert [evohash.load_hasher(path).fingerprint_ for path in paths] == ["2c4562018adc6dfa", "6e2063a801cafa43"]


def test_a_model_that_holds_other_objects_has_a_fingerprint():
    class Components(Hasher):
        def _learn(self, train, rng):
            self.pca_ = PCA(self.n_bits).fit(train.rows)

        def _values(self, rows):
            return self.pca_.transform(rows).astype(np.float32)

    first, second = (Components(4, random_state=0).fit(rows) for rows in (ROWS, ROWS[1:]))
    assert first.fingerprint_ == first.fingerprint_ != second.fingerprint_
