import dask.array
import numpy as np
import pytest
from sklearn.base import clone

import evohash
from evohash.cli.app import run

pytestmark = pytest.mark.slow


def test_batches_evolve_on_workers_as_they_do_here(cluster, tmp_path, digits):
    X, y = digits[0][:400], digits[1][:400]
    paths = [tmp_path / "first.npy", tmp_path / "second.npy"]
    for path, half in zip(paths, np.split(X, 2), strict=True):
        np.save(path, half)
    hasher = evohash.make_hasher("rbpl-ece", n_bits=8, population_size=20, n_generations=2, random_state=3)
    for labels in (None, y):
        clone(hasher).fit(X, labels).save(tmp_path / "here")
        clone(hasher).fit(paths, labels, client=cluster.client).save(tmp_path / "there")
        np.testing.assert_equal(*(evohash.load_hasher(tmp_path / name)._learned() for name in ("here", "there")))


def test_a_dask_array_is_transformed_lazily(cluster, digits):
    hasher = evohash.make_hasher("itq", n_bits=12, random_state=0).fit(digits[0])
    codes = hasher.transform(dask.array.from_array(digits[0], chunks=(500, 40)))
    assert isinstance(codes, dask.array.Array)
    assert np.array_equal(cluster.client.compute(codes).result(), hasher.transform(digits[0]))


def test_the_commands_print_the_same_with_a_scheduler(cluster, tmp_path, digits, capsys):
    vectors, queries, printed = str(tmp_path / "vectors.npy"), str(tmp_path / "queries.npy"), []
    np.save(vectors, digits[0])
    np.save(queries, digits[0][:5])
    for options in ([], ["--scheduler", cluster.address]):
        db = str(tmp_path / f"db{len(options)}")
        assert run(["build", vectors, "-o", db, "--method", "itq", "--bits", "32", *options]) == 0
        assert run(["add", db, vectors, *options]) == 0
        capsys.readouterr()
        assert run(["search", db, queries, "--format", "csv", *options]) == 0
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]
    assert len(printed[0].splitlines()) == 1 + 5 * 10
