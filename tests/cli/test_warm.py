import os
import subprocess
import sys

import pytest

from evohash.runtime import kernel_cache

MAIN = "from evohash.cli.app import main; main()"
USE = """
import itertools, sys, warnings, numpy as np, evohash
from numba.core import event

warnings.simplefilter("ignore")
rng = np.random.default_rng(1)

def use(db, rows, ids):
    rows.flags.writeable = ids.flags.writeable = len(rows) % 2 == 0
    for part in np.array_split(np.arange(len(rows)), [len(rows) - 3, len(rows) - 1]):
        db.add(rows[part[0] : part[-1] + 1], ids[part], fields={"year": part % 7})
    db.remove(ids[5:9])
    for k, queries in [(1, rows[0]), (10, rows[:3].astype(float)), (100, rows[:40]), (5, rows[1].tolist())]:
        for options in [{}, {"recall": 0.3}, {"where": {"year": {"$lt": 4}}}, {"among": ids[::2]}, {"among": ids[:9]}]:
            db.search(queries, k, **options)
    db.compact()
    db.close()
    evohash.Collection.open(db.path).search(rows[:2])

models = [evohash.load_hasher(name) for name in ("lsh", "rank-hash")]
kinds = ["float32", "int64", "bool", "float16", "float64", "uint8", "int8", "int16"]
with event.install_recorder("numba:compile") as compiled:
    for name, (kind, metric) in enumerate(zip(kinds, itertools.cycle(["dot", "euclidean", "cosine"]))):
        for n_rows, width in [(301, 7), (17_000, 520 if name == 0 else 12)][: 2 if name < 3 else 1]:
            rows = (rng.uniform(0, 9, (n_rows, width)) ** 2 // 2).astype(kind)
            use(db := evohash.Collection.create(f"{name}-{n_rows}", metric=metric), rows, np.arange(n_rows))
            copy = evohash.Collection.open(db.path).compress(f"{name}-{n_rows}-small", bits_per_dimension=5)
            use(copy, rows[:51], 10**12 + rng.permutation(10**6)[:51])
    for name, model in enumerate(models):
        use(evohash.Collection.create(f"model-{name}", model), rng.normal(size=(300, 64)), np.arange(300).astype(str))
print(sorted({(each.data["dispatcher"].__name__, str(each.data["args"])) for _, each in compiled.buffer}))
"""


@pytest.mark.slow
def test_after_warm_nothing_is_compiled_to_add_and_search(cli, tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels"), "PYTHONPYCACHEPREFIX": str(tmp_path)}

    def printed(*arguments):
        command = [sys.executable, "-c", *arguments]
        done = subprocess.run(command, env=environment, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    said = printed(MAIN, "warm")
    assert said.count("Later runs use the result") == 1 and str(tmp_path / "kernels") in said
    for method in ("lsh", "rank-hash"):
        cli(f"fit base.npy -o {method} --method {method}")
    assert printed(USE).strip() == "[]"
    assert "Compiling" not in printed(MAIN, "build", "base.npy", "-o", "db") + printed(MAIN, "search", "db", "base.npy")


def test_warm_fails_where_it_can_store_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "folders", lambda: [tmp_path / "base.npy" / "cache"])
    cli("warm", fails="NUMBA_CACHE_DIR")
