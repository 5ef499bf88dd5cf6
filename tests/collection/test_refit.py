from contextlib import contextmanager

import numpy as np
import pytest
from sklearn.base import clone

import evohash
from evohash import Collection
from evohash.collection.collection import store_of
from evohash.runtime.progress import reporting_to


def test_refit_equals_a_fit_on_the_live_rows(db, digits, small_segments):
    X = digits[0]
    db.add(X, ids=[f"row {n}" for n in range(len(X))])
    db.remove([f"row {n}" for n in range(0, len(X), 3)])
    ids, live = list(db), X[np.arange(len(X)) % 3 > 0]
    template = evohash.make_hasher("lsh", n_bits=48, random_state=1)
    with Collection.open(db.path) as reader:
        db.refit(template)
        stored = np.vstack([codes for _, codes, _ in store_of(reader).snapshot().blocks()])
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
        db.add(digits[0][:1])
        assert db.needs_refit
        db.refit()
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
