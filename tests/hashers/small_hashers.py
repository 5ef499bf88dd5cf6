"""Any method with a budget small enough for tests."""

from hashers.quick_params import QUICK_PARAMS

import evohash
from evohash.hashers.traits import prepare_queries
from evohash.search.indexes import nearest
from evohash.search.segments import Selection

EVOLUTION = {"population_size": 20, "n_generations": 2}
LEARNERS = {
    "ece": EVOLUTION | {"n_rows": 200},
    "rbpl-ece": EVOLUTION | {"n_pairs": 500},
    "rank-ece": EVOLUTION | {"n_pairs": 500, "n_passes": 1, "n_steps": 4},
    "rank-hash": {"n_steps": 4, "n_terms": 16},
}


def small_hasher(method, **params):
    defaults = {"n_bits": 12, "random_state": 0} | (QUICK_PARAMS | LEARNERS).get(method, {})
    return evohash.make_hasher(method, **defaults | params)


def ranking(hasher, rows, queries, rank="asymmetric"):
    """The distances and positions of all the rows, for each query."""
    selection = Selection.of([hasher.transform(rows)], hasher.n_bits)
    return nearest(selection, prepare_queries(hasher, queries, rank), len(rows))
