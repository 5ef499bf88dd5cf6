"""The advice of a target recall, and the signs of the dimensions beside it."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import evohash
from evohash import benchmark

ROWS = np.random.default_rng(0).normal(size=(540, 6)) @ np.random.default_rng(1).normal(size=(6, 20))
BASE, QUERIES = ROWS[40:].astype(np.float32), ROWS[:40].astype(np.float32)
NEAREST = np.argsort(cdist(QUERIES, BASE))[:, :10]


def recall(distances, shortlist):
    own = np.take_along_axis(distances, NEAREST, axis=1)[..., None]
    before, tied = (distances[:, None] < own).sum(axis=2), (distances[:, None] == own).sum(axis=2)
    return np.clip((shortlist - before) / tied, 0, 1).mean()


def hamming(query_codes, codes):
    return np.bitwise_count(query_codes[:, None] ^ codes).sum(axis=2, dtype=int)


def cost(target):
    return target["bits"], target["shortlist"]


def test_each_rank_gets_the_least_that_reaches_the_target():
    results = benchmark(BASE, queries=QUERIES, methods="lsh", n_bits=[4, 21, 60], target_recall=0.9, shortlist=80)
    assert list(results.targets) == ["hamming", "planes", "asymmetric"]
    for rank in ("hamming", "planes"):
        target = results.targets[rank]
        hasher = evohash.LSH(target["bits"], random_state=0).fit(BASE)
        planes = hasher.query_planes(QUERIES) if rank == "planes" else hasher.transform(QUERIES)[:, None]
        distances = sum(2**j * hamming(planes[:, j], hasher.transform(BASE)) for j in range(planes.shape[1]))
        assert recall(distances, target["shortlist"] - 1) < 0.9 - 1e-9 <= recall(distances, target["shortlist"])
        assert all(row["recall"] < 0.9 for row in results if row["rank"] == rank and row["bits"] < target["bits"])
    assert results.target == min(map(results.targets.get, ["hamming", "asymmetric"]), key=cost)
    assert "By Hamming distance: lsh at" in str(results)
    assert "flatters" not in str(results)


def test_stored_rows_as_queries_are_said_to_flatter():
    with pytest.warns(UserWarning, match="stored rows, which flatters"):
        assert "flatters" in str(benchmark(BASE, methods="lsh", n_bits=8, target_recall=0.5))


def test_sign_also_runs_with_a_bit_for_every_dimension():
    results = benchmark(BASE, queries=QUERIES, methods="sign", n_bits=[8, 64], shortlist=30)
    assert ([row["bits"] for row in results], results.failures) == ([8, 20], {})
    signs = (np.packbits(part > 0, axis=1) for part in (QUERIES, BASE))
    assert results[1]["recall"] == pytest.approx(recall(hamming(*signs), 30))


@pytest.mark.parametrize("is_given", [False, True])
def test_sign_is_a_default_baseline_unless_given_codes_have_its_name(is_given):
    rows = BASE[:, :6]
    codes = {"sign": rows > 0} if is_given else None
    options = {"params": {"rank-hash": {"n_steps": 1, "n_terms": 8}}, "ranks": "hamming", "n_bits": 6}
    results = benchmark(rows, protocol="recall", codes=codes, **options)
    assert [row["method"] for row in results] == ["rank-hash", "itq", "lsh", "sign"]
    assert (results[-1]["train_seconds"] is None) == is_given
