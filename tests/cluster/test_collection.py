import os
import signal
import socket
import threading
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from awkward_data import clustered

import evohash
from evohash import Collection
from evohash.cluster.connection import connect
from evohash.collection.collection import snapshot_of
from evohash.collection.searching import RANKS
from evohash.runtime.progress import reporting_to

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def hasher(digits):
    return evohash.make_hasher("itq", n_bits=20, random_state=0).fit(digits[0])


@pytest.fixture
def shards(tmp_path, digits):
    """Repeated rows, so that ties cross the workers' shares."""
    paths = [tmp_path / f"shard{number}.npy" for number in range(3)]
    for path, copies in zip(paths, (2, 1, 3), strict=True):
        np.save(path, np.tile(digits[0].astype(np.uint8), (copies, 1)))
    return paths


def contents(db):
    state = snapshot_of(db)
    return [read(state.live.positions) for read in (state.ids_at, state.codes_at, state.vectors_at)]


def build_locally(folder, hasher, paths):
    db = Collection.create(folder, hasher)
    db.add(evohash.read_vectors(paths).vectors)
    return db


def test_workers_encode_and_search_as_one_machine_does(cluster, tmp_path, hasher, shards, digits):
    with build_locally(tmp_path / "local", hasher, shards) as local, Collection.create(tmp_path / "db", hasher) as db:
        assert db.add(shards, client=cluster.client) == range(len(local))
        assert db.info()["segments"] > 1
        np.testing.assert_equal(contents(db), contents(local))
        db.verify()
        for each in (db, local):
            each.remove(range(0, 9000, 5))
        for options in [*({"rank": rank} for rank in RANKS), {"shortlist": 60}, {"among": range(3000, 3007)}]:
            expected = local.search(digits[0][:30], k=25, **options)
            np.testing.assert_equal(db.search(digits[0][:30], k=25, client=cluster.client, **options), expected)


def test_workers_search_later_rows_with_their_index_as_one_machine_does(cluster, tmp_path):
    queries, rows = np.split(clustered(18_100), [100])
    with Collection.create(tmp_path) as db:
        for part in np.split(rows, [17_000, 17_003]):
            db.add(part)
        db.remove(range(1, 18_000, 7))
        assert len(snapshot_of(db).runs) == 1
        np.testing.assert_equal(db.search(queries, recall=0.7, client=cluster.client), db.search(queries, recall=0.7))


def test_workers_probe_the_cells_of_cell_hash_as_one_machine_does(cluster, tmp_path):
    queries, rows = np.split(clustered(9000, 12), [50])
    np.save(tmp_path / "rows.npy", rows)
    with Collection.create(tmp_path / "db", evohash.CellHash(20).fit(rows[:5000]), keep_vectors=False) as db:
        db.add(tmp_path / "rows.npy", client=cluster.client)
        db.remove(range(0, 8000, 5))
        for options in ({"recall": 0.7}, {"among": [1, 2, 8900]}):
            np.testing.assert_equal(db.search(queries, client=cluster.client, **options), db.search(queries, **options))


def test_workers_code_and_search_a_compressed_collection(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("evohash.collection.changes._LEARNT_HERE", 4000)
    queries, rows = np.split(clustered(17_000), [200])
    np.save(tmp_path / "rows.npy", rows)
    with Collection.create(tmp_path / "db", bits_per_dimension=6) as db:
        assert db.add(tmp_path / "rows.npy", client=cluster.client) == range(len(rows))
        assert (len(list(db.path.glob("*.codebook"))), list(db.path.glob("*.vectors"))) == (1, [])
        assert np.abs(db.get(range(len(rows))) - rows).mean() < 0.06
        db.remove(range(0, 8000, 5))
        np.testing.assert_equal(db.search(queries, client=cluster.client), db.search(queries))
        db.verify()


def test_a_files_ids_and_column_names_are_used(cluster, tmp_path, digits):
    frame = pd.DataFrame(digits[0][:50]).add_prefix("pixel")
    frame.iloc[:, ::-1].assign(id=[f"row {n}" for n in range(50)]).to_csv(tmp_path / "rows.csv", index=False)
    with Collection.create(tmp_path / "db", evohash.make_hasher("lsh", n_bits=8).fit(frame)) as db:
        db.add(tmp_path / "rows.csv", client=cluster.client)
        assert np.array_equal(db.get("row 7"), digits[0][7])


def test_a_bad_row_in_the_last_shard_commits_nothing(cluster, tmp_path, hasher, shards):
    np.save(shards[2], np.full((1, 64), np.nan))
    with Collection.create(tmp_path / "db", hasher) as db:
        with pytest.raises(ValueError, match=f"NaN in row {3 * 1797}"):
            db.add(shards, client=cluster.client)
        assert len(db) == 0
        db.verify()


def test_a_path_that_workers_cannot_see_is_named(cluster, tmp_path, hasher, shards, digits):
    with Collection.create(tmp_path / "db", hasher) as db:
        with pytest.raises(ValueError, match="must be the path"):
            db.add(digits[0], client=cluster.client)
        with pytest.raises(ValueError, match=r"dask\.distributed\.Client"):
            db.add(shards, client=cluster.address)
        if not os.path.isdir("/proc/self/fd"):
            pytest.skip("needs a path that means something else in another process")
        with open(shards[0], "rb") as file, pytest.raises(FileNotFoundError, match=r"The worker tcp://127\.0\.0\.1"):
            db.add(f"/proc/self/fd/{file.fileno()}", client=cluster.client)


def test_an_absent_scheduler_is_named(monkeypatch):
    monkeypatch.setattr("evohash.cluster.connection.CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=f"No Dask scheduler answers at {address}"), connect(address):
            pass


def test_a_worker_killed_in_mid_job_changes_nothing(cluster, tmp_path, hasher, shards):
    """The victim is stopped as the job starts, so it still holds tasks when the other worker's first one is done."""
    victim, first_done = cluster.workers[-1], threading.Event()
    held = []

    @contextmanager
    def kill_after_the_first_task(description, total):
        def advance(count):
            if not first_done.is_set():
                first_done.set()
                held.extend(cluster.client.processing()[victim_address])
                victim.kill()
                victim.wait()

        victim.send_signal(signal.SIGSTOP)
        yield advance

    victim_address = {pid: address for address, pid in cluster.client.run(os.getpid).items()}[victim.pid]
    with build_locally(tmp_path / "local", hasher, shards) as local, Collection.create(tmp_path / "db", hasher) as db:
        with reporting_to(kill_after_the_first_task):
            db.add(shards, client=cluster.client)
        cluster.add_workers(1)
        assert held
        np.testing.assert_equal(contents(db), contents(local))
        db.verify()


def test_workers_build_and_search_their_own_cell_indexes(cluster, tmp_path):
    rows, queries = np.split(clustered(4 * 2**14 + 50, 8), [-50])
    np.save(tmp_path / "rows.npy", rows)
    with Collection.create(tmp_path / "db", evohash.make_hasher("lsh", n_bits=8).fit(rows[:99])) as db:
        db.add(tmp_path / "rows.npy", client=cluster.client)
        assert ["cells" in segment.indexes for segment in snapshot_of(db).segments] == [True] * 4
        db.verify()
        db.remove(range(0, len(rows), 5))
        for options in ({"recall": 0.6}, {"recall": 1}, {"among": range(9000)}):
            np.testing.assert_equal(db.search(queries, client=cluster.client, **options), db.search(queries, **options))
