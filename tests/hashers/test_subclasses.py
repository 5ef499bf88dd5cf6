"""A user's own subclass of `Hasher`: fitted, saved and loaded as ours are."""

import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import clone

import evohash
from evohash.cli.app import run

SOURCE = """
import evohash

class Columns(evohash.Hasher):
    def __init__(self, n_bits=64, *, skip=0, **common):
        super().__init__(n_bits, **common)
        self.skip = skip

    def _learn(self, train, rng):
        self.columns_ = train.rows.var(axis=0).argsort()[::-1][self.skip :][: self.n_bits].copy()

    def _values(self, rows):
        return rows[:, self.columns_]
"""


class Planes(evohash.Hasher):
    def __init__(self, n_bits=8, alpha=1.0):
        self.n_bits, self.alpha = n_bits, alpha

    def _learn(self, train, rng):
        self.planes_ = rng.normal(size=(train.rows.shape[1], self.n_bits)) * self.alpha

    def _values(self, rows):
        return rows @ self.planes_


@pytest.fixture
def rows(digits):
    return digits[0][:200]


def test_a_constructor_gains_the_parameters_of_every_hasher(rows):
    hasher = clone(Planes(12, alpha=2, metric="cosine", random_state=3))
    assert hasher.get_params() == evohash.LSH(12, metric="cosine", random_state=3).get_params() | {"alpha": 2}
    np.testing.assert_array_equal(hasher.fit(rows).transform(rows), clone(hasher).fit_transform(4 * rows))


def test_it_is_saved_and_serves_a_collection(rows, tmp_path):
    hasher = Planes(20, alpha=2, random_state=0).fit(rows)
    hasher.save(tmp_path / "model")
    loaded = evohash.load_hasher(tmp_path / "model")
    assert (type(loaded), loaded.alpha, loaded.fingerprint_) == (Planes, 2, hasher.fingerprint_)
    np.testing.assert_array_equal(loaded.transform(rows), hasher.transform(rows))
    with evohash.Collection.create(tmp_path / "db", hasher) as db:
        db.add(rows)
    with evohash.Collection.open(tmp_path / "db", writable=True) as db:
        assert db.search(rows[:3], k=1, shortlist=20)[1].ravel().tolist() == [0, 1, 2]
        db.refit()
        db.backup(tmp_path / "copy")
    with evohash.Collection.open(tmp_path / "copy") as db:
        db.verify()
        assert (type(db.hasher), db.hasher.alpha) == (Planes, 2)
        assert db.search(rows[:3], k=1, rank="hamming")[0].ravel().tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"_learn": lambda self, train, rng: setattr(self, "planes", 1)}, r"sets self\.planes, which would be lost"),
        ({"_values": lambda self, rows: rows[:, :3]}, r"here \(100, 8\), not float32 of the shape \(100, 3\)"),
        ({"_values": lambda self, rows: rows[:, :8] > 0}, "must return signed numbers"),
        ({"_values": lambda self, rows: rows[:, :8] * np.nan}, "NaN or infinity"),
    ],
)
def test_a_mistake_in_the_class_is_named(members, message, rows):
    with pytest.raises(ValueError, match=message):
        type("Faulty", (Planes,), members)().fit(rows)


def test_what_a_file_cannot_keep_is_named_and_nothing_is_written(rows, tmp_path):
    hasher = Planes().fit(rows)
    hasher.layers_ = [np.eye(2)]
    with pytest.raises(ValueError, match=r"Planes\.layers_ holds a list that a model file cannot keep"):
        hasher.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_class_with_its_own_transform_cannot_be_saved(rows, tmp_path):
    hasher = type("Inverted", (Planes,), {"transform": lambda self, X: ~Planes.transform(self, X)})().fit(rows)
    with pytest.raises(ValueError, match="Inverted has a transform of its own"):
        evohash.Collection.create(tmp_path / "db", hasher)
    assert not list(tmp_path.iterdir())


def test_a_changed_class_is_not_taken_for_damage(rows, tmp_path):
    type("Changing", (Planes,), {})().fit(rows).save(tmp_path / "model")
    type("Changing", (evohash.Hasher,), {})
    with pytest.raises(ValueError, match=r"does not fit .*Changing as it is now: .* no parameter 'alpha'"):
        evohash.load_hasher(tmp_path / "model")


@pytest.mark.slow
def test_only_the_user_makes_a_command_import_code(rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_columns.py").write_text(SOURCE + "open('imported', 'w').close()\n")
    np.save("rows.npy", rows)
    method = "--method my_columns:Columns --bits 16 --param skip=1"
    assert run(f"build rows.npy -o db {method}".split()) == 0
    os.remove("imported")

    def command(line, **variables):
        arguments = [sys.executable, "-c", "from evohash.cli.app import main; main()", *line.split()]
        return subprocess.run(arguments, capture_output=True, text=True, env=os.environ | variables, check=False)

    for line in ("search db rows.npy", "verify db"):
        refused = command(line)
        assert refused.returncode == 1 and "EVOHASH_IMPORT" in refused.stderr + refused.stdout
        assert "damage" not in (refused.stderr + refused.stdout).lower()
    assert not os.path.exists("imported")
    assert command("encode db rows.npy -o codes.npy", EVOHASH_IMPORT="my_columns").returncode == 0
    with evohash.Collection.open("db") as db:
        assert db.hasher.skip == 1
        np.testing.assert_array_equal(np.load("codes.npy"), db.hasher.transform(rows))
