"""The real download path, against a server on loopback that holds small stand-ins."""

import gzip
import hashlib
import io
import logging
import struct
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pooch
import pytest

from evohash.cli.app import run
from evohash.files import datasets
from evohash.files.datasets import dataset_name, load_dataset

RNG = np.random.default_rng(0)
BASE, QUERIES = RNG.integers(0, 256, (40, 16)), RNG.integers(0, 256, (3, 16))
TRUTH = RNG.integers(0, 40, (3, 5))


def archive(stem):
    file = io.BytesIO()
    parts = {
        "base.fvecs": BASE.astype("<f4"),
        "query.fvecs": QUERIES.astype("<f4"),
        "groundtruth.ivecs": TRUTH.astype("<i4"),
    }
    with tarfile.open(fileobj=file, mode="w:gz") as tar:
        for name, rows in parts.items():
            data = b"".join(struct.pack("<i", len(row)) + row.tobytes() for row in rows)
            member = tarfile.TarInfo(f"{stem}/{stem}_{name}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return file.getvalue()


def idx(name):
    rows = BASE if name.startswith("train") else QUERIES
    array = rows.reshape(-1, 4, 4) if "images" in name else rows[:, 0] % 10
    return gzip.compress(
        struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.astype("u1").tobytes()
    )


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def served(tmp_path, monkeypatch):
    """The server's folder. Every source's address and checksums point to it."""
    folder = tmp_path / "served"
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        for name, source in datasets.SOURCES.items():
            (folder / name).mkdir(parents=True)
            downloads = []
            for download in source.downloads:
                data = archive(download.name[:-7]) if download.name.endswith(".tar.gz") else idx(download.name)
                (folder / name / download.name).write_bytes(data)
                downloads.append(replace(download, size=len(data), checksum=f"md5:{hashlib.md5(data).hexdigest()}"))
            monkeypatch.setitem(datasets.SOURCES, name, datasets.Source(f"{address}/{name}/", tuple(downloads)))
        monkeypatch.setenv("EVOHASH_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("EVOHASH_MIRROR", raising=False)
        monkeypatch.chdir(tmp_path)
        yield folder
        server.shutdown()


@pytest.mark.parametrize("name", list(datasets.SOURCES))
def test_a_set_is_downloaded_once(served, name):
    level = pooch.get_logger().level
    load_dataset(name)
    assert pooch.get_logger().level == level == logging.NOTSET
    served.rename(served.with_name("gone"))
    dataset = load_dataset(name)
    assert np.array_equal(dataset.base, BASE) and np.array_equal(dataset.queries, QUERIES)
    if "mnist" in name:
        assert np.array_equal(dataset.labels, BASE[:, 0] % 10) and len(dataset.query_labels) == 3
    else:
        assert np.array_equal(dataset.ground_truth, TRUTH)


@pytest.mark.parametrize("fault", ["checksum is wrong", "404"])
def test_a_failed_download_says_where_to_put_the_file(served, tmp_path, fault):
    original = served / "siftsmall/siftsmall.tar.gz"
    data = original.read_bytes()
    original.unlink() if fault == "404" else original.write_bytes(data[:-1])
    by_hand = tmp_path / "cache/siftsmall/siftsmall.tar.gz"
    with pytest.raises(OSError, match=fault) as error:
        load_dataset("siftsmall")
    assert str(error.value).endswith(f"put it at {by_hand}") and list(by_hand.parent.iterdir()) == []
    by_hand.write_bytes(data)
    assert np.array_equal(load_dataset("siftsmall").base, BASE)


def test_a_mirror_replaces_the_address(monkeypatch):
    source = datasets.SOURCES["siftsmall"]
    monkeypatch.setenv("EVOHASH_MIRROR", source.address.removesuffix("siftsmall/"))
    monkeypatch.setitem(datasets.SOURCES, "siftsmall", replace(source, address=source.address + "moved/"))
    assert np.array_equal(load_dataset("siftsmall").base, BASE)


def test_a_name_is_the_base_to_build_and_the_queries_to_search(tmp_path, capsys):
    assert run(["build", "SIFT1M", "-o", "db", "--method", "lsh"]) == 0
    assert run(["search", "db", "sift1m", "-k", "1", "--format", "csv"]) == 0
    found = [int(line.split(",")[2]) for line in capsys.readouterr().out.splitlines()[1:]]
    assert found == np.linalg.norm(QUERIES[:, None] - BASE, axis=2).argmin(axis=1).tolist()
    (tmp_path / "mnist").touch()
    assert dataset_name("mnist") is None


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_ftp_as_texmex_serves_it(served, monkeypatch):
    pytest.importorskip("pyftpdlib")
    from pyftpdlib import authorizers, handlers, servers

    handler = type("Anonymous", (handlers.FTPHandler,), {"authorizer": authorizers.DummyAuthorizer()})
    handler.authorizer.add_anonymous(str(served))
    server, done = servers.FTPServer(("127.0.0.1", 0), handler), threading.Event()

    def serve():
        while not done.is_set():
            server.serve_forever(timeout=0.01, blocking=False, handle_exit=False)

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        monkeypatch.setenv("EVOHASH_MIRROR", f"ftp://127.0.0.1:{server.address[1]}")
        assert np.array_equal(load_dataset("gist1m").base, BASE)
    finally:
        done.set()
        thread.join()
        server.close_all()
