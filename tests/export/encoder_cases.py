"""Small models of every kind that exports, and the comparison of an exported encoder's results with theirs."""

import warnings
from functools import cache

import numpy as np
import pytest
from hashers.small_hashers import small_hasher

from evohash.export.encoder import EXPORTED_METHODS
from evohash.hashers.rank_hash_network import FEEDBACK_BITS
from evohash.vectors.metric import Metric

_rng = np.random.default_rng(0)
_ALL = _rng.normal(0.2, size=(1400, 24)) @ _rng.normal(size=(24, 24)) * _rng.lognormal(0, 0.3, (1400, 1))
_ALL[_rng.random(_ALL.shape) < 0.02] = 0
TRAIN, ROWS = np.split(_ALL.astype(np.float32), [400])
ROWS[:3] *= np.float32([[0], [1e-6], [1e3]])

LONG = {"n_bits": 77}  # more than one stretch of feedback, and padding
CASES = {method: (method, {}) for method in EXPORTED_METHODS} | {
    "rank-hash": ("rank-hash", LONG),
    "rank-hash-cosine": ("rank-hash", {"metric": "cosine", "separate_queries": True}),
    "rank-hash-dot": ("rank-hash", LONG | {"metric": "dot"}),
    "rank-hash-linear": ("rank-hash", {"n_terms": 0, "n_bits": 64}),
    "rank-hash-least-squares": ("rank-hash", {"metric": "dot", "n_steps": 0}),  # with rows enough, its votes are ITQ's
    "itq-dot": ("itq", {"metric": "dot", "n_bits": 16}),
    "lsh-one-bit": ("lsh", {"n_bits": 1}),
    "sign-cosine": ("sign", {"metric": "cosine", "n_bits": 24}),
    "sign-dot": ("sign", {"metric": "dot"}),
    "ece-dot": ("ece", {"metric": "dot"}),
    "rank-ece-cosine": ("rank-ece", {"metric": "cosine", "separate_queries": True, "n_generations": 6}),
}
_QUICK = ("rank-hash", "itq-dot", "rank-ece-cosine")
every_case = pytest.mark.parametrize(
    "name", [name if name in _QUICK else pytest.param(name, marks=pytest.mark.slow) for name in CASES]
)


@cache
def model(name):
    method, params = CASES[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # models this small are poor
        hasher = small_hasher(method, **params).fit(_ALL[-500:] if name.endswith("squares") else TRAIN)
    # So few steps of tuning may be discarded, which would leave the feedback and the terms at 0.
    for array in ("output_", "feedback_", "query_output_", "query_feedback_"):
        if hasattr(hasher, array):
            getattr(hasher, array)[:] += np.random.default_rng(len(array)).normal(0, 0.05, getattr(hasher, array).shape)
    return hasher


def assert_encodes_alike(hasher, rows, codes, query_codes, planes):
    ours = hasher.transform(rows), hasher.transform_queries(rows), hasher.query_planes(rows, planes.shape[1])
    for theirs, own, least in zip((codes, query_codes, planes), ours, (0.995, 0.995, 0.98), strict=True):
        assert (theirs.shape, theirs.dtype) == (own.shape, own.dtype)
        assert (theirs == own).reshape(len(rows), -1).all(axis=1).mean() >= least

    values = np.abs(hasher.decision_function(rows))
    for row in np.flatnonzero((codes != ours[0]).any(axis=1)):
        bits = np.flatnonzero(np.unpackbits(codes[row] ^ ours[0][row]))
        if hasattr(hasher, "feedback_"):  # a bit moves the later ones of its stretch
            bits = bits[np.unique(bits // FEEDBACK_BITS, return_index=True)[1]]
        assert (values[row, bits] <= 1e-4 * np.maximum(np.median(values, axis=0)[bits], values[row].max())).all()


def assert_reranked(hasher, rows, query, found, *, by_planes):
    """`found` are (id, distance): the 10 nearest among some 50 rows that the codes rank best. Ids count the rows."""
    planes = hasher.query_planes(query[None])[0] if by_planes else hasher.transform_queries(query[None])
    ranks = np.bitwise_count(planes[:, None] ^ hasher.transform(rows)).sum(axis=2).T @ 2 ** np.arange(len(planes))
    true = Metric.named(hasher.metric).distances(query[None], rows)[0]
    ids, distances = map(list, zip(*found, strict=True))
    last = np.sort(ranks)[49]
    assert len(ids) == 10 and distances == sorted(distances) and ranks[ids].max() <= last
    np.testing.assert_allclose(distances, true[ids], rtol=1e-4, atol=1e-4)
    assert set(np.flatnonzero((ranks < last) & (true < distances[-1] - 1e-3))) <= set(ids)
