import csv
import pickle

import numpy as np
import pytest

from evohash import benchmark
from evohash.cli.app import run
from evohash.cluster.adapters import DaskExecutor

pytestmark = pytest.mark.slow

SCORES = ("method", "bits", "seed", "rank", "map", "map_at_k", "pr_area", "radius_precision", "recall", "split")


def scores(rows):
    return [[str("" if row[name] is None else row[name]) for name in SCORES] for row in rows]


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr("evohash.bench.report.can_draw", lambda: False)


def test_workers_get_paths_and_give_the_local_scores(cluster, digits, tmp_path, monkeypatch):
    sent, send = [], DaskExecutor.map
    monkeypatch.setattr(DaskExecutor, "map", lambda *call: sent.extend(call[2]) or send(*call))
    rows = digits[0]
    options = {
        "methods": ["itq", "pcah"],
        "n_bits": [16, 80],
        "queries": rows[:1100] + 0.25,
        "codes": {"raw": (rows > 4, rows[:1100] > 4)},
    }
    with pytest.warns(UserWarning, match="at 80 bits"):
        remote = benchmark(rows, output=tmp_path, client=cluster.client, **options)
        local = benchmark(rows, **options)
    assert scores(remote) == scores(local)
    assert remote.failures == local.failures
    assert [type(task).__name__ for task in sent] == ["TruthBlock"] * 2 + ["Run"] * 5
    assert max(len(pickle.dumps(task)) for task in sent) < 2000


def test_the_command_takes_a_scheduler_and_shards(cluster, digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", digits[0][:300])
    np.save("b.npy", digits[0][300:700])
    assert run(f"bench a.npy b.npy --methods lsh --bits 16 --runs 2 -o out --scheduler {cluster.address}".split()) == 0
    with open("out/results.csv", newline="") as file:
        assert scores(csv.DictReader(file)) == scores(benchmark(digits[0][:700], methods="lsh", n_bits=16, n_runs=2))
