"""Any sequence of changes leaves what a dictionary and brute force say."""

import shutil
import tempfile
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
from filter_twin import FILTERS, FULL_RECORD, RECORDS, matches
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from scipy.spatial.distance import cdist

from evohash import LSH, Collection
from evohash.search.cells.codebook import HELD_OUT_ROWS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

INDEXED_ROWS = 2 * HELD_OUT_ROWS
LOWEST, HIGHEST = -(2**63), 2**63 - 1
# Close together, so that ids meet again, and around the places where a float or a narrower type would fail.
CENTRES = [0, 2**31, 2**32, 2**53, -(2**53), 1790000000000000000, LOWEST, HIGHEST]
NEAR = sorted({min(max(centre + step, LOWEST), HIGHEST) for centre in CENTRES for step in range(-3, 4)})
numbers = st.integers(-5, 40) | st.sampled_from(NEAR) | st.integers(LOWEST, HIGHEST)
runs = st.builds(lambda n: list(range(n, min(n + 5, HIGHEST + 1))), numbers)
number_lists = st.lists(numbers, max_size=8, unique=True) | runs.flatmap(st.permutations) | runs
shares = st.sampled_from([0.1, 0.5, 1])
some_records = st.lists(RECORDS, min_size=1, max_size=3)


def present(record):
    return {name: value for name, value in record.items() if value is not None}


def check(db, rows, records):
    assert (len(db), list(db)) == (len(rows), list(rows))
    assert db.get(list(rows)).tolist() == [row.tolist() for row in rows.values()]
    assert repr([sorted(present(record).items()) for record in db.fields(list(rows))]) == repr(
        [sorted(record.items()) for record in records.values()]
    )  # by repr, since 1 == 1.0 == True


class Life(RuleBasedStateMachine):
    """`begin(folder)` leaves a closed collection there. If it `grows`, it gets enough rows for a cell index."""

    def __init__(self, parent, begin, pool, id_of, suffixes, grows):
        super().__init__()
        self.grows = grows
        self.parent, self.begin, self.pool, self.id_of = Path(tempfile.mkdtemp(dir=parent)), begin, pool, id_of
        self.rng, self.db, self.knows_fields, self.suffixes = np.random.default_rng(0), None, False, suffixes

    @initialize()
    def create(self):
        self.begin(self.parent / "db")
        self.open(self.parent / "db")
        self.rows = dict(zip(self.reader, self.reader.get(self.reader), strict=True))
        self.records, self.next_id = {id: {} for id in self.rows}, max(self.rows, default=-1) + 1
        self.hasher = self.reader.hasher

    def open(self, folder):
        self.teardown()
        self.views = []
        self.db, self.reader = Collection.open(folder, writable=True), Collection.open(folder)

    def teardown(self):
        if self.db is not None:
            self.db.verify()
            self.db.close()
            self.reader.close()

    def remember(self, ids, X, records):
        self.forget(ids)
        for id, row, record in zip(ids, X, records or [{}] * len(ids), strict=True):
            self.rows[id], self.records[id] = row, present(record)
            self.knows_fields |= record == FULL_RECORD
            if self.id_of is int:
                self.next_id = max(self.next_id, id + 1)

    def forget(self, ids):
        for id in ids:
            self.rows.pop(id, None)
            self.records.pop(id, None)

    def drawn(self, records, count):
        """A filter may name only fields that the collection has seen, so the first record has them all."""
        records = records and [records[n] for n in self.rng.integers(len(records), size=count)]
        return [FULL_RECORD, *records[1:]] if records and not self.knows_fields else records

    def some_ids(self, share):
        return [id for id in self.rows if self.rng.random() < share]

    @rule(chosen=number_lists, replace=st.booleans(), records=some_records | st.none())
    def add(self, chosen, replace, records):
        ids, X = list(map(self.id_of, chosen)), self.rng.choice(self.pool, len(chosen))
        records = self.drawn(records, len(ids))
        if self.rows.keys() & ids and not replace:
            with pytest.raises(ValueError, match="exists already"):
                self.db.add(X, ids, fields=records)
        else:
            self.db.add(X, ids, fields=records, replace=replace)
            self.remember(ids, X, records)

    @precondition(lambda self: self.grows and len(self.rows) < INDEXED_ROWS)
    @rule(records=some_records)
    def add_many(self, records):
        ids, X = [self.id_of(1000 + n) for n in range(INDEXED_ROWS)], self.rng.choice(self.pool, INDEXED_ROWS)
        X += self.rng.integers(5, size=X.shape)
        self.db.add(X, ids, fields=(records := self.drawn(records, len(ids))), replace=True)
        self.remember(ids, X, records)

    @precondition(lambda self: self.id_of is int)
    @rule(count=st.integers(0, 9), records=some_records | st.none())
    def add_by_counter(self, count, records):
        if self.next_id + count > HIGHEST + 1:
            with pytest.raises(ValueError, match="No numbers are left"):
                self.db.add(self.pool[:count])
        else:
            X, ids = self.rng.choice(self.pool, count).astype(np.uint8), range(self.next_id, self.next_id + count)
            records = self.drawn(records, count)
            assert self.db.add(X, fields=records) == ids
            self.remember(ids, X, records)

    @rule(share=shares, records=some_records)
    def update(self, share, records):
        ids = self.some_ids(share)[::-1]
        self.db.update(ids, records := self.drawn(records, len(ids)))
        for id, record in zip(ids, records, strict=True):
            self.records[id] = present(self.records[id] | record)
            self.knows_fields = True

    @rule(share=shares)
    def remove(self, share):
        ids = self.some_ids(share)
        assert self.db.remove(ids) == len(ids)
        self.forget(ids)

    @precondition(lambda self: self.knows_fields)
    @rule(where=FILTERS)
    def remove_where(self, where):
        ids = [id for id, record in self.records.items() if matches(record, where)]
        assert self.db.remove(where=where) == len(ids)
        self.forget(ids)

    @rule(data=st.data(), fails=st.booleans(), records=some_records, chosen=number_lists)
    def transact(self, data, fails, records, chosen):
        before = deepcopy((self.rows, self.records, self.next_id, self.knows_fields))
        steps = [lambda: self.add(chosen, True, records), lambda: self.update(0.5, records), lambda: self.remove(0.5)]
        with suppress(ZeroDivisionError), self.db.transaction():
            for step in data.draw(st.lists(st.sampled_from(steps), max_size=4)):
                step()
                check(self.db, self.rows, self.records)
                check(self.reader, *before[:2])
            1 / (not fails)
        if fails:
            self.rows, self.records, self.next_id, self.knows_fields = before

    @rule()
    def take_a_snapshot(self):
        self.views = [
            *self.views[-1:],
            (self.reader.snapshot(), *deepcopy((self.rows, self.records)), self.knows_fields),
        ]

    @precondition(lambda self: self.views)
    @rule(where=FILTERS)
    def filter_the_snapshots(self, where):
        for view, _, records, knows_fields in self.views:
            if knows_fields:
                ids = [id for id, record in records.items() if matches(record, where)]
                assert [row["id"] for row in view.select(where, 5, 1)] == ids[1:6] and view.count(where) == len(ids)

    @rule(tables=st.none() | st.booleans())
    def compact(self, tables):
        self.db.compact(tables=tables)

    @precondition(lambda self: len(self.rows) > 1)
    @rule()
    def refit(self):
        self.db.refit(LSH(24, random_state=int(self.rng.integers(99))))
        self.hasher = self.db.hasher

    @rule()
    def reopen(self):
        self.db.verify()
        self.db.close()
        self.db = Collection.open(self.db.path, writable=True)

    @rule()
    def go_on_with_a_backup(self):
        self.reader.backup(copy := self.parent / ("copy" if self.db.path.name == "db" else "db"), force=True)
        self.open(copy)

    @rule(k=st.integers(1, 12), radius=st.integers(0, 16), chosen=st.none() | number_lists, where=FILTERS | st.none())
    def search(self, k, radius, chosen, where):
        among, where = None if chosen is None else list(map(self.id_of, chosen)), where if self.knows_fields else None
        ids = [id for id in self.rows if (among is None or id in among) and matches(self.records[id], where or {})]
        query, limits = self.rng.choice(self.pool, 1), {"among": among, "where": where}
        X = np.array([self.rows[id] for id in ids]).reshape(-1, query.shape[1])
        exact = cdist(query, X)[0]
        cases = [([each[0] for each in self.reader.search(query, k, recall=1, **limits)], exact, k)]
        if self.hasher is not None:
            hamming = np.bitwise_count(self.hasher.transform(X) ^ self.hasher.transform(query)).sum(axis=1)
            cases += [
                ([each[0] for each in self.reader.search(query, k, rank="hamming", **limits)], hamming, k),
                ([each[0] for each in self.reader.search(query, k, shortlist=9999, **limits)], exact, k),
                (self.reader.range_search(query, radius, **limits)[0], hamming, (hamming <= radius).sum()),
            ]
        for found, distances, count in cases:
            best = np.argsort(distances, kind="stable")[:count]
            assert found[1].tolist() == [ids[row] for row in best]
            np.testing.assert_allclose(found[0], distances[best], rtol=1e-6)
        distances, near = (each[0].tolist() for each in self.reader.search(query, k, **limits))
        assert len(set(near)) == min(k, len(ids))
        np.testing.assert_allclose(distances, exact[list(map(ids.index, near))], rtol=1e-6)

    @invariant()
    def holds_the_same(self):
        check(self.reader, self.rows, self.records)
        for view, rows, records, _ in self.views:
            check(view, rows, records)
            assert not any(id in view for id in list(self.rows.keys() - rows.keys())[:9])
        assert all((id in self.reader) == (id in self.rows) for id in map(self.id_of, [*range(-5, 46, 9), *NEAR[::2]]))
        self.suffixes.update(path.suffix for path in self.db.path.iterdir())


@pytest.fixture
def live(tmp_path, monkeypatch):
    """Runs the machine, and returns the suffixes of the files that it saw."""
    monkeypatch.setattr("evohash.collection.storage.compaction.FAN_IN", 2)
    monkeypatch.setattr("evohash.collection.storage.segment.MAX_SEGMENT_ROWS", 16)
    monkeypatch.setattr("evohash.collection.storage.compaction.BYTES_WORTH_FREEING", 4000)
    monkeypatch.setattr("evohash.collection.storage.past._LEAST_BYTES", 4000)

    def run(begin, pool, id_of, n_lives, grows=False):
        suffixes = set()
        run_state_machine_as_test(
            lambda: Life(tmp_path, begin, pool, id_of, suffixes, grows),
            settings=settings(max_examples=n_lives, stateful_step_count=40),
        )
        return suffixes

    return run


@pytest.fixture
def tiny_indexes(live, monkeypatch):
    monkeypatch.setattr("evohash.collection.storage.segment.MAX_SEGMENT_ROWS", 4096)
    monkeypatch.setattr("evohash.search.vector_search.CELLS_FROM_ROWS", INDEXED_ROWS)
    monkeypatch.setattr("evohash.search.lookup.TABLES_FROM_ROWS", 5)
    for name in ("_LEAST_ALLOWED", "_LEAST_ALLOWED_PER_HIT"):
        monkeypatch.setattr(f"evohash.search.vector_search.{name}", 1)


@pytest.mark.parametrize("id_of", [int, str])
def test_a_collection_is_a_dictionary(live, digits, hasher, id_of):
    live(lambda folder: Collection.create(folder, hasher).close(), digits[0][:40], id_of, 6)


@pytest.mark.slow
@pytest.mark.parametrize("id_of", [int, str])
def test_so_is_one_that_starts_without_a_model_and_gains_index_files(live, tiny_indexes, digits, id_of):
    assert ".cells" in live(lambda folder: Collection.create(folder).close(), digits[0][:40], id_of, 15, grows=True)


@pytest.mark.slow
def test_so_is_one_of_format_1(live, tiny_indexes):
    stored, pool = (
        Path(__file__).with_name("format-1") / "integers",
        np.random.default_rng(0).integers(250, size=(40, 6)),
    )
    assert {".cells", ".tables"} <= live(lambda folder: shutil.copytree(stored, folder), pool, int, 15, grows=True)
