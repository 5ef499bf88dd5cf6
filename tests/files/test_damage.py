"""Damaged and hostile files give a ValueError that names the file, quickly and in little memory."""

import io
import json
import os
import struct
import subprocess
import sys
import tracemalloc
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.io

from evohash import read_vectors
from evohash.files import arrow, delimited, opening, sheet
from evohash.files.labels import read_ground_truth, read_labels
from evohash.files.lists import read_ids, read_pairs

pytestmark = pytest.mark.filterwarnings("ignore")

ROUNDS = int(os.environ.get("EVOHASH_FUZZ_ROUNDS", 40))
X = np.random.default_rng(0).normal(size=(6, 4)).round(2).astype("<f4")


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def npz(member):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("X.npy"), member)
    return file.getvalue()


def safetensors(shape, size):
    header = json.dumps({"X": {"dtype": "F32", "shape": shape, "data_offsets": [0, size]}}).encode()
    return struct.pack("<Q", len(header)) + header + X.tobytes()


def text(template, between):
    return "".join(template.format(n, between.join(map(str, row))) + "\n" for n, row in enumerate(X)).encode()


def pairs_of(path):
    return read_pairs(path, n_rows=9)


def labels_of(path):
    return read_labels(path, n_rows=4)


SOUND = [
    ("a.fvecs", b"".join(struct.pack("<i", 4) + row.tobytes() for row in X), read_vectors),
    ("a.fbin", struct.pack("<II", 6, 4) + X.tobytes(), read_vectors),
    ("a.idx", struct.pack(">4B2I", 0, 0, 0x0D, 2, 6, 4) + X.astype(">f4").tobytes(), read_vectors),
    ("a.bin", b"6 4\n" + b"".join(b"word " + row.tobytes() for row in X), read_vectors),
    ("a.npy", npy(X), read_vectors),
    ("a.npz", npz(npy(X)), read_vectors),
    ("a.safetensors", safetensors([6, 4], 96), read_vectors),
    ("a.csv", b"id,f0,f1,f2,f3\n" + text("{},{}", ","), read_vectors),
    ("b.csv", text('r{};"[{}]"', ", "), read_vectors),
    ("c.csv", b"0;1;2;3\n" + text("{1}", ";").replace(b".", b","), read_vectors),
    ("a.vec", b"6 4\n" + text("w{} {}", " "), read_vectors),
    ("a.jsonl", text('{{"id": {}, "v": [{}]}}', ","), read_vectors),
    ("labels.csv", b"id,label\n0,a\n1,b\n2,a\n3,-1\n", labels_of),
    ("pairs.csv", b"first,second,is_neighbor\n0,1,1\n2,3,0\n4,5,true\n", pairs_of),
    ("ids.txt", b"id\na b\n5\n", read_ids),
    ("truth.csv", b"1,2,3\n4,5,6\n", read_ground_truth),
]
SPLINTERS = [*(bytes([byte]) for byte in b'\0\xff\n ,;\t"#[]{}:.-e9'), b"\xff\xff\xff\x7f", b"nan", b"1e999", b"null"]
# Ours name a line, a row or a remedy. These would be Python's or NumPy's own, let through.
LEAKS = ("index out of", "zero-size", "NoneType", "not supported between", "unhashable", "StopIteration", "empty seq")


def mutated(data, rng):
    for _ in range(rng.integers(1, 4)):
        start = rng.integers(len(data) + 1) if rng.random() < 0.7 else rng.integers(12)
        splinter = SPLINTERS[rng.integers(len(SPLINTERS))]
        kept = [start, start + len(splinter), start + rng.integers(30), len(data)][
            rng.choice(4, p=[0.3, 0.4, 0.2, 0.1])
        ]
        data = data[:start] + splinter + data[kept:]
    return data


def rows_read(read, path):
    """What was read, as a list with an entry for each row."""
    result = read(path)
    if read is read_vectors:
        ids = [None] * len(result.vectors) if result.ids is None else map(str, result.ids)
        return list(zip(ids, np.asarray(result.vectors).tolist(), strict=True))
    return np.transpose(result).tolist() if read is pairs_of else np.asarray(result).tolist()


def assert_every_line_is_a_row(found, sound, data, changed, name):
    """No line below the header is lost, and each that was left alone gives the row that it gave before."""
    blank = b" \t" if name.endswith("txt") else b" \t,;"
    before, after = data.splitlines(), [line for line in changed.splitlines() if line.strip(blank)]
    headers = len(before) - len(sound)
    rows = dict(zip(before[headers:], sound, strict=True))
    kept = [rows[line] for line in after if line in rows]
    if name == "labels.csv":  # names are numbered anew, and a row that is not listed has no label
        places = [int(line[:1]) for line in after if line in rows]
        assert [found[place] == -1 for place in places] == [label == -1 for label in kept], changed
        assert len({found[place] for place in places}) == len(set(kept)), changed
    else:
        # Without its header, or with a damaged id among few, a column of ids may be only a column.
        vectors = [row[1] for row in found] if isinstance(sound[0], tuple) else found
        assert all((row[1] if isinstance(row, tuple) else row) in vectors for row in kept)
        assert all(row in found for row in kept) or found[0][0] is None
        is_cut_within_quotes = name.endswith("csv") and any(line.count(b'"') % 2 for line in after)
        if (not headers or after[0] == before[0]) and not is_cut_within_quotes:
            assert len(found) == len(after) - headers, changed


@pytest.mark.parametrize(("name", "data", "read"), SOUND, ids=[name for name, _, _ in SOUND])
def test_mutations_are_read_or_refused(tmp_path, name, data, read):
    rng, refused, is_text = np.random.default_rng(0), 0, name.endswith(("csv", "vec", "txt", "jsonl"))
    (tmp_path / name).write_bytes(data)
    sound = rows_read(read, tmp_path / name)
    for number in range(ROUNDS):
        path = tmp_path / f"{number}{name}"
        path.write_bytes(changed := mutated(data, rng))
        try:
            found = rows_read(read, path)
        except ValueError as error:
            refused += 1
            assert name in str(error) and not any(leak in str(error) for leak in LEAKS), changed
            assert "is damaged or cut short:" not in str(error) or not is_text
            continue
        if is_text:
            assert_every_line_is_a_row(found, sound, data, changed, name)
        else:  # no value is made up, and none is lost, unless the file has no count
            order = ">f4" if name == "a.idx" else "<f4"
            values = np.array([vector for _, vector in found], order)
            assert all(row.tobytes() in changed for row in values[~np.isnan(values).any(axis=1)]), changed
            assert values.size == X.size or name == "a.fvecs", changed
    assert refused > 0


UNDER_A_CAP = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
from evohash import read_vectors
for path in sys.argv[1:]:
    try:
        read_vectors(path)
        print("read", path)
    except ValueError as error:
        print("memory" if isinstance(error.__cause__, MemoryError) else "refused", path)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory limits")
def test_headers_that_claim_too_much_are_refused_under_a_memory_cap(tmp_path):
    huge = 2**31 - 1
    inflated = npy(X).replace(b"(6, 4), }          ", b"(4000000000, 128)} ")
    mat = io.BytesIO()
    scipy.io.savemat(mat, {"X": X})
    files = {
        "a.fvecs": struct.pack("<i", huge) + X.tobytes(),
        "a.fbin": struct.pack("<II", 2**32 - 1, 2**32 - 1) + X.tobytes(),
        "a.idx": struct.pack(">4B3I", 0, 0, 8, 3, huge, huge, 28) + X.tobytes(),
        "a.bin": b"4000000000 300\nword " + X.tobytes(),
        "a.vec": b"4000000000 4\n" + text("w{} {}", " "),
        "a.npy": inflated,
        "a.npz": npz(inflated),
        "a.safetensors": safetensors([huge, 4], 16 * huge),
        "b.safetensors": struct.pack("<Q", 2**40) + b"{}",
        "a.mat": mat.getvalue().replace(struct.pack("<ii", 6, 4), struct.pack("<ii", 2**28, 128)),
        "b.mat": mat.getvalue()[:132] + struct.pack("<I", huge) + mat.getvalue()[136:],
        "a.parquet": b"PAR1" + X.tobytes() + struct.pack("<I", huge) + b"PAR1",
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    for name, chunks in (("a.h5", None), ("b.h5", (1000, 128))):
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("X", (10**10, 128), "f4", chunks=chunks)
    paths = sorted(map(str, tmp_path.iterdir()))
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP, *paths], capture_output=True, text=True, env=environment
    )
    assert result.stdout.splitlines() == [f"refused {path}" for path in paths], result.stderr


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "MAX_LINE_CHARACTERS", 1000)
    (tmp_path / "a.csv").write_text("1," * 1000)
    with pytest.raises(ValueError, match="line 1 is longer than the limit"):
        read_vectors(tmp_path / "a.csv")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_memory_does_not_grow_with_the_rows(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(sheet, "BATCH_VALUES", 2000)
    monkeypatch.setattr(sheet, "SAMPLE_VALUES", 400)
    monkeypatch.setattr(arrow, "_BATCH_ROWS", 50)
    monkeypatch.setattr(delimited, "HEAD_CHARACTERS", 400)
    row, peaks = np.random.default_rng(0).integers(0, 9, 40).tolist(), []
    for count in (100, 100, 3000):
        path = tmp_path / f"{count}.{suffix}"
        if suffix == "parquet":
            pyarrow.parquet.write_table(pa.table({"v": [row] * count}), path)
        else:
            path.write_text(f"{row if suffix == 'jsonl' else str(row)[1:-1]}\n" * count)
        tracemalloc.start()
        vectors = read_vectors(path).vectors
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert isinstance(vectors, np.memmap) and vectors.shape == (count, 40)
    assert peaks[2] - peaks[1] < vectors.nbytes / 2
