"""Any sequence of changes leaves what a dictionary and brute force say."""

import tempfile

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from scipy.spatial.distance import cdist

from evohash import Collection

LOWEST, HIGHEST = -(2**63), 2**63 - 1
# Close together, so that ids meet again, and around the places where a float or a narrower type would fail.
CENTRES = [0, 2**31, 2**32, 2**53, -(2**53), 1790000000000000000, LOWEST, HIGHEST]
NEAR = sorted({min(max(centre + step, LOWEST), HIGHEST) for centre in CENTRES for step in range(-3, 4)})
numbers = st.integers(-5, 40) | st.sampled_from(NEAR) | st.integers(LOWEST, HIGHEST)
runs = st.builds(lambda n: list(range(n, min(n + 5, HIGHEST + 1))), numbers)
number_lists = st.lists(numbers, max_size=8, unique=True) | runs.flatmap(st.permutations) | runs


class Life(RuleBasedStateMachine):
    def __init__(self, parent, hasher, pool, id_of):
        super().__init__()
        self.folder, self.hasher, self.pool, self.id_of = tempfile.mkdtemp(dir=parent), hasher, pool, id_of
        self.rows, self.next_id, self.rng, self.db = {}, 0, np.random.default_rng(0), None

    @initialize()
    def create(self):
        self.db, self.reader = Collection.create(self.folder, self.hasher), Collection.open(self.folder)

    def teardown(self):
        if self.db is not None:
            self.db.verify()
            self.db.close()
            self.reader.close()

    def remember(self, ids, X):
        for id, row in zip(ids, X, strict=True):
            self.rows.pop(id, None)
            self.rows[id] = row
            if self.id_of is int:
                self.next_id = max(self.next_id, id + 1)

    @rule(chosen=number_lists, replace=st.booleans())
    def add(self, chosen, replace):
        ids, X = list(map(self.id_of, chosen)), self.rng.choice(self.pool, len(chosen))
        if self.rows.keys() & ids and not replace:
            with pytest.raises(ValueError, match="exists already"):
                self.db.add(X, ids)
        else:
            self.db.add(X, ids, replace=replace)
            self.remember(ids, X)

    @rule(count=st.integers(0, 9))
    def add_by_counter(self, count):
        if self.id_of is int and self.next_id + count > HIGHEST + 1:
            with pytest.raises(ValueError, match="No numbers are left"):
                self.db.add(self.pool[:count])
        elif self.id_of is int:
            X, ids = self.rng.choice(self.pool, count).astype(np.uint8), range(self.next_id, self.next_id + count)
            assert self.db.add(X) == ids
            self.remember(ids, X)

    @rule(share=st.sampled_from([0.1, 0.5, 1]))
    def remove(self, share):
        ids = [id for id in self.rows if self.rng.random() < share]
        self.db.remove(ids)
        self.rows = {id: row for id, row in self.rows.items() if id not in ids}

    @rule()
    def compact(self):
        self.db.compact()

    @rule()
    def reopen(self):
        self.db.verify()
        self.db.close()
        self.db = Collection.open(self.folder, writable=True)

    @rule(k=st.integers(1, 12), radius=st.integers(0, 16), chosen=st.none() | number_lists)
    def search(self, k, radius, chosen):
        among = None if chosen is None else list(map(self.id_of, chosen))
        ids = [id for id in self.rows if among is None or id in among]
        X, query = np.array([self.rows[id] for id in ids]).reshape(-1, 64), self.rng.choice(self.pool, 1)
        hamming = np.bitwise_count(self.hasher.transform(X) ^ self.hasher.transform(query)).sum(axis=1)
        for found, distances, count in (
            ([each[0] for each in self.reader.search(query, k, rank="hamming", among=among)], hamming, k),
            ([each[0] for each in self.reader.search(query, k, shortlist=999, among=among)], cdist(query, X)[0], k),
            (self.reader.range_search(query, radius, among=among)[0], hamming, (hamming <= radius).sum()),
        ):
            best = np.argsort(distances, kind="stable")[:count]
            assert found[1].tolist() == [ids[row] for row in best]
            np.testing.assert_allclose(found[0], distances[best], rtol=1e-6)

    @invariant()
    def holds_the_same(self):
        assert (len(self.reader), list(self.reader)) == (len(self.rows), list(self.rows))
        assert self.reader.get(self.rows).tolist() == [row.tolist() for row in self.rows.values()]
        assert all((id in self.reader) == (id in self.rows) for id in map(self.id_of, [*range(-5, 46, 9), *NEAR[::2]]))


@pytest.mark.parametrize("id_of", [int, str])
def test_a_collection_is_a_dictionary(tmp_path, digits, hasher, id_of, monkeypatch):
    monkeypatch.setattr("evohash.collection.storage.merging.FAN_IN", 2)
    monkeypatch.setattr("evohash.collection.storage.segment.MAX_SEGMENT_ROWS", 16)
    monkeypatch.setattr("evohash.collection.storage.compaction.BYTES_WORTH_FREEING", 4000)
    run_state_machine_as_test(
        lambda: Life(tmp_path, hasher, digits[0][:40], id_of),
        settings=settings(max_examples=10, stateful_step_count=30),
    )
