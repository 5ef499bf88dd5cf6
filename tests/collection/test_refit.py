from contextlib import contextmanager

import numpy as np
import pytest
from hashers.small_hashers import small_hasher
from sklearn.base import clone

import evohash
from evohash import Collection
from evohash.collection.collection import snapshot_of
from evohash.runtime.progress import reporting_to


def test_refit_equals_a_fit_on_the_live_rows(db, digits, small_segments):
    X = digits[0]
    db.add(X, ids=[f"row {n}" for n in range(len(X))])
    db.remove([f"row {n}" for n in range(0, len(X), 3)])
    ids, live = list(db), X[np.arange(len(X)) % 3 > 0]
    template = evohash.make_hasher("lsh", n_bits=48, random_state=1)
    with Collection.open(db.path) as reader:
        db.refit(template)
        stored = (state := snapshot_of(reader)).codes_at(state.live.positions)
        assert np.array_equal(stored, clone(template).fit(live).transform(live))
        assert list(reader) == ids
        assert not reader.search(live, k=1, rank="hamming")[0].any()
    assert len(list(db.path.glob("*.safetensors"))) == 1
    db.verify()


def test_a_refit_that_fails_changes_nothing(db, digits):
    db.add(digits[0][:100])
    before = {file: file.read_bytes() for file in db.path.iterdir()}
    with pytest.raises(ValueError, match="at most one bit"):
        db.refit(evohash.make_hasher("pcah", n_bits=100))
    assert {file: file.read_bytes() for file in db.path.iterdir()} == before


def test_refit_is_suggested_until_it_is_done(tmp_path, digits, hasher):
    with Collection.create(tmp_path, clone(hasher).fit(digits[0][:100])) as db:
        db.add(digits[0][:999])
        assert not db.needs_refit
        with pytest.warns(UserWarning, match="only 100 rows. For better codes, refit"):
            db.add(digits[0][:1])
        assert db.needs_refit
        db.refit()
        assert not db.needs_refit


DRIFTS = {
    "moved": lambda rows: rows + 20,
    "unit length": lambda rows: rows / np.linalg.norm(rows, axis=1, keepdims=True),
    "stretched": lambda rows: rows.mean(axis=0) + 5 * (rows - rows.mean(axis=0)),
}


@pytest.mark.parametrize("drift", DRIFTS)
def test_drift_is_noticed_until_a_refit(db, digits, drift, recwarn):
    db.add(digits[0][:600])
    assert not recwarn and not db.needs_refit
    with pytest.warns(UserWarning, match="unlike those that its model learned from"):
        db.add(DRIFTS[drift](digits[0][600:700]))
    assert db.needs_refit and len(db) == 700
    db.refit()
    assert not db.needs_refit


def test_drift_is_noticed_in_rows_that_come_one_by_one_or_replace_the_old(db, digits):
    db.add(digits[0][:600])
    with pytest.warns(UserWarning, match="unlike"):
        for row in digits[0][600:670]:
            db.add(row[None] + 20)
    db.remove(range(600, 670))
    assert not db.needs_refit
    with pytest.warns(UserWarning, match="unlike"):
        db.add(digits[0][:400] + 20, range(400), replace=True)


@pytest.mark.parametrize("method", ["itq", "rank-hash", "cell-hash", "ece", "agh"])
def test_more_rows_of_the_same_kind_are_no_drift_even_if_sorted(tmp_path, digits, method, recwarn):
    hasher = small_hasher(method, n_bits=16).fit(digits[0][:400])
    with Collection.create(tmp_path, hasher) as db:
        db.add(digits[0][np.argsort(digits[1])])
        assert not db.needs_refit and not [note for note in recwarn if "unlike" in str(note.message)]


def test_a_collection_without_vectors_warns_of_drift_but_cannot_be_refitted(tmp_path, digits, hasher):
    with Collection.create(tmp_path, hasher, keep_vectors=False) as db:
        with pytest.warns(UserWarning, match="build a new collection"):
            db.add(digits[0] + 20)
        assert not db.needs_refit


def test_an_interrupted_refit_resumes_to_the_same_model(db, digits):
    X, steps = digits[0][:300], []

    @contextmanager
    def interrupting_once(description, total):
        def advance(count):
            if not description.startswith("Evolving"):
                return
            steps.append(count)
            if len(steps) == 3:
                raise KeyboardInterrupt

        yield advance

    db.add(X)
    template = evohash.make_hasher("ece", n_bits=6, population_size=20, n_generations=2, random_state=0)
    with reporting_to(interrupting_once), pytest.raises(KeyboardInterrupt):
        db.refit(template)
    assert (db.hasher.n_bits, (db.path / "refit.checkpoint").exists()) == (32, True)
    db.refit(template)
    assert np.array_equal(db.hasher.decision_function(X), clone(template).fit(X).decision_function(X))
    assert not (db.path / "refit.checkpoint").exists()
