import gzip
import struct

import numpy as np
import pytest

from evohash import read_vectors
from evohash.vectors.rows import take_rows

X = np.random.default_rng(0).integers(0, 120, (7, 5))


def vecs(rows):
    return b"".join(struct.pack("<i", len(row)) + row.tobytes() for row in rows)


def read(tmp_path, name, data, **options):
    (tmp_path / name).write_bytes(data)
    return read_vectors(tmp_path / name, **options)


@pytest.mark.parametrize(("suffix", "dtype"), [("fvecs", "<f4"), ("FVEC", "<f4"), ("ivecs", "<i4"), ("bvecs", "u1")])
def test_vecs_are_mapped_in_their_own_type(tmp_path, suffix, dtype):
    table = read(tmp_path, f"a.{suffix}", vecs(X.astype(dtype)))
    assert isinstance(table.vectors, np.memmap) and table.vectors.dtype == dtype
    assert np.array_equal(table.vectors, X) and table.ids is None and table.columns is None


@pytest.mark.parametrize(
    ("suffix", "dtype"), [("fbin", "<f4"), ("u8bin", "u1"), ("i8bin", "i1"), ("ibin", "<i4"), ("f16bin", "<f2")]
)
def test_bin(tmp_path, suffix, dtype):
    rows = (X - 60).astype(dtype)
    vectors = read(tmp_path, f"a.{suffix}", struct.pack("<II", *X.shape) + rows.tobytes()).vectors
    assert vectors.dtype == dtype and np.array_equal(vectors, rows)


@pytest.mark.parametrize("array", [X.astype(">f8"), np.asfortranarray(X, np.float16), X > 60])
def test_npy_in_any_byte_order_and_layout(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    assert np.array_equal(read_vectors(tmp_path / "a.npy").vectors, array)
    assert np.array_equal(read_vectors(tmp_path / "a.npy", transpose=True).vectors, array.T)


def test_one_saved_vector_is_one_row(tmp_path):
    np.save(tmp_path / "a.npy", X[0])
    assert np.array_equal(read_vectors(tmp_path / "a.npy").vectors, X[:1])


@pytest.mark.parametrize("name", ["images-idx3-ubyte", "images.gz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_is_big_endian_and_gzip_is_told_by_its_bytes(tmp_path, name, pack):
    pictures = np.arange(300, 324).reshape(2, 3, 4)
    data = struct.pack(">4B3I", 0, 0, 0x0B, 3, 2, 3, 4) + pictures.astype(">i2").tobytes()
    assert np.array_equal(read(tmp_path, name, pack(data)).vectors, pictures.reshape(2, 12))


@pytest.mark.parametrize("end", [b"", b"\n"])
def test_binary_word2vec(tmp_path, end):
    words = ["the", "naïve", "42", '"', "#", "a", "b"]
    body = b"".join(w.encode() + b" " + row.tobytes() + end for w, row in zip(words, X.astype("<f4"), strict=True))
    table = read(tmp_path, "a.bin", b"7 5\n" + body)
    assert np.array_equal(table.vectors, X) and list(table.ids) == words


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.fvecs", b"", "is empty"),
        ("a.fvecs", vecs(X.astype("<f4"))[:-3], "cut short: row 6"),
        ("a.fvecs", vecs(X.astype("u1")), "row 1 does not have the 5 dimensions"),
        ("a.fvecs", vecs([np.ones(n, "<f4") for n in (3, 2, 4, 3)]), "row 1 does not have the 3 dimensions"),
        ("a.bvecs", X.astype("u1").tobytes(), "each row begins with its length"),
        ("a.fbin", struct.pack("<II", 7, 5) + X.astype("u1").tobytes(), "promises 7 x 5 float32"),
        ("a.u8bin", struct.pack("<II", 7, 5) + X.astype("<f4").tobytes(), "wrong type"),
        ("a.bin", struct.pack("<II", 7, 5) + X.astype("u1").tobytes(), r"add its type to its name: .*\.u8bin"),
        ("a.npy", b"1,2,3\n", r"does not begin as a \.npy"),
        ("a.parquet", b"version https://git-lfs.example/spec/v1\n", "git lfs pull"),
        ("a.xyz", b"\x01\x00\x07", "format is not known"),
        ("a.fvecs.gz", gzip.compress(vecs(X.astype("<f4")))[:-9], "damaged or cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named_with_the_cause(tmp_path, name, data, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read(tmp_path, name, data)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((0, 4)), "no rows"),
        (np.zeros((2, 3, 4)), "Reshape"),
        (np.array([{}, {}]), "pickled"),
        (np.array([["a", "b"]]), "must hold numbers"),
        (np.zeros((2, 2), complex), "real numbers"),
    ],
)
def test_arrays_that_are_not_vectors(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(ValueError, match=message):
        read_vectors(tmp_path / "a.npy")


def test_a_whole_numbered_edge_of_an_array_is_pointed_out(tmp_path):
    rows = np.random.default_rng(0).normal(size=(30, 6))
    np.save(tmp_path / "a.npy", np.c_[rows, np.arange(100, 130)])
    with pytest.warns(UserWarning, match="--id-column last"):
        read_vectors(tmp_path / "a.npy")
    table = read_vectors(tmp_path / "a.npy", id_column=-1)
    assert np.array_equal(table.vectors, rows) and table.ids.tolist() == list(range(100, 130))


def test_shards_index_as_one_array(tmp_path):
    paths = [tmp_path / f"{number}.npy" for number in range(3)]
    for path, part in zip(paths, (X[:3].astype("u1"), X[:0].astype("u1"), X[3:].astype(">f4")), strict=True):
        np.save(path, part)
    rows = read_vectors(paths).vectors
    assert rows.shape == X.shape and rows.dtype == np.float32 and np.array_equal(rows, X)
    for index in (4, -1, slice(2, 5), slice(None, None, -2), slice(3, 3), [6, 0, 0], X[:, 0] > 50, (slice(1, 5), 2)):
        assert np.array_equal(rows[index], X[index])
    assert np.array_equal(take_rows(rows, np.array([5, 1, 5])), X[[5, 1, 5]])
    with pytest.raises(IndexError):
        rows[7]
    np.save(paths[1], X[:, :4])
    with pytest.raises(ValueError, match=r"1\.npy has 4 dimensions, but .*0\.npy has 5"):
        read_vectors(paths)
