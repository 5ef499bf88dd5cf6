import json

import h5py
import numpy as np
import pytest
import safetensors.numpy
import scipy.io
import scipy.sparse

from evohash import read_vectors
from evohash.files import containers
from evohash.files.labels import read_ground_truth, read_labels
from evohash.files.read import stored_metric
from evohash.vectors.rows import as_rows

X = np.random.default_rng(0).normal(size=(12, 5)).astype(np.float32)
Y = np.arange(12) % 3 + 1


def save_hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **options)


def save_matlab_73(path, arrays, **options):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            node = file.create_dataset(name, data=np.c_[array].T.astype(np.float64), **options)
            node.attrs["MATLAB_class"] = np.bytes_("double")
        file["#refs#/a"] = np.ones((4, 4))
        file.create_dataset("nothing", data=np.zeros(2, np.uint64)).attrs["MATLAB_empty"] = 1
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


WRITERS = {
    "plain.npz": lambda path, arrays: np.savez(path, **arrays),
    "packed.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "plain.h5": save_hdf5,
    "packed.hdf5": lambda path, arrays: save_hdf5(path, arrays, compression="gzip"),
    "v5.mat": scipy.io.savemat,
    "v7.mat": lambda path, arrays: scipy.io.savemat(path, arrays, do_compression=True),
    "plain73.mat": save_matlab_73,
    "packed73.mat": lambda path, arrays: save_matlab_73(path, arrays, compression="gzip"),
    "a.safetensors": lambda path, arrays: safetensors.numpy.save_file(arrays, path, {"made": "here"}),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("block_bytes", [64, 1 << 24])
def test_the_one_matrix_is_found_with_its_ids_and_labels(tmp_path, monkeypatch, name, block_bytes):
    monkeypatch.setattr(containers, "_BLOCK_BYTES", block_bytes)
    WRITERS[name](tmp_path / name, {"features": X, "labels": Y, "ids": np.arange(12) * 7})
    table = read_vectors(tmp_path / name)
    assert np.array_equal(table.vectors, X) and table.ids.tolist() == list(range(0, 84, 7))
    assert read_vectors(tmp_path / name, id_column="none").ids is None
    assert np.array_equal(read_vectors(tmp_path / name, transpose=True).vectors, X.T)
    assert np.array_equal(read_labels(tmp_path / name), Y)


@pytest.mark.parametrize("name", WRITERS)
def test_two_matrices_need_a_key(tmp_path, name):
    WRITERS[name](tmp_path / name, {"base": X, "probe": X[:6], "tags": Y * 100 + np.arange(12)})
    with pytest.raises(ValueError, match=r"--key: base \(12 x 5\), probe \(6 x 5\)"):
        read_vectors(tmp_path / name)
    with pytest.raises(ValueError, match=r"--key bass is not one of its arrays.*base"):
        read_vectors(tmp_path / name, key="bass")
    assert np.array_equal(read_vectors(tmp_path / name, key="Probe").vectors, X[:6])
    assert read_vectors(tmp_path / name, key="base", id_column="tags").ids[1] == 201
    with pytest.raises(ValueError, match="12 ids, but 'probe' has 6 rows"):
        read_vectors(tmp_path / name, key="probe", id_column="tags")


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_is_cut_short_is_refused(tmp_path, name):
    WRITERS[name](tmp_path / name, {"features": X})
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-30])
    with pytest.raises(ValueError, match=name):
        read_vectors(tmp_path / name)


def test_text_ids(tmp_path):
    names = [f"né {number}" for number in range(12)]
    np.savez(tmp_path / "a.npz", X=X, names=names)
    save_hdf5(tmp_path / "a.h5", {"set/X": X, "set/ids": np.array(names, h5py.string_dtype())})
    scipy.io.savemat(tmp_path / "a.mat", {"X": X, "ids": np.array(names, object)})
    for name in ("a.npz", "a.h5", "a.mat"):
        assert read_vectors(tmp_path / name).ids.tolist() == names


def test_ann_benchmarks(tmp_path):
    path = tmp_path / "a.hdf5"
    save_hdf5(path, {"train": X, "test": X[:2], "neighbors": [[0, 3], [1, 4]], "distances": np.ones((2, 2))})
    assert stored_metric(path) is None
    with h5py.File(path, "a") as file:
        file.attrs["distance"] = np.bytes_("angular")
    assert np.array_equal(read_vectors(path).vectors, X) and stored_metric(path) == "cosine"
    assert read_ground_truth(path).tolist() == [[0, 3], [1, 4]]


def test_matlab_cells_structs_and_samples_in_columns(tmp_path):
    views = np.empty(2, object)
    views[:] = [X, X[:, :3]]
    scipy.io.savemat(tmp_path / "a.mat", {"views": views, "data": {"columns": X.T}})
    with pytest.raises(ValueError, match=r"views\{1\}.*views\{2\}.*data\.columns"):
        read_vectors(tmp_path / "a.mat")
    assert np.array_equal(read_vectors(tmp_path / "a.mat", key="views{2}").vectors, X[:, :3])
    with pytest.warns(UserWarning, match="5 vectors of 12 dimensions; --transpose"):
        read_vectors(tmp_path / "a.mat", key="data.columns")


def test_sparse_matrices_are_made_dense_a_block_at_a_time(tmp_path):
    scipy.sparse.save_npz(tmp_path / "a.npz", scipy.sparse.csc_array(X))
    scipy.io.savemat(tmp_path / "a.mat", {"X": scipy.sparse.csc_array(X.astype(float))})
    for name in ("a.npz", "a.mat"):
        assert np.array_equal(read_vectors(tmp_path / name).vectors[2:4], X[2:4])


def test_bfloat16_at_an_odd_offset(tmp_path):
    header = json.dumps({"w": {"dtype": "BF16", "shape": [2, 2], "data_offsets": [0, 8]}}).encode().ljust(101)
    bits = np.array([0x3F80, 0xC000, 0x3E20, 0x7180], "<u2")
    (tmp_path / "a.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bits.tobytes())
    assert read_vectors(tmp_path / "a.safetensors").vectors.tolist() == [[1, -2], [0.15625, 2.0**100]]


@pytest.mark.parametrize("user_block", [0, 1024, 65536])
def test_hdf5_that_is_still_open_or_follows_a_user_block(tmp_path, user_block):
    rows = np.arange(12.0).reshape(4, 3)
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=user_block) as file:
        file["X"] = rows
        assert np.array_equal(read_vectors(tmp_path / "a.h5").vectors, rows)
    with h5py.File(tmp_path / "a.h5"):
        assert np.array_equal(read_vectors(tmp_path / "a.h5").vectors, rows)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_floats_are_widened(name):
    narrow = np.array([[1, -0.5], [3, 0.25]]).astype(getattr(pytest.importorskip("ml_dtypes"), name))
    assert as_rows(narrow)[:].dtype == as_rows(narrow[0])[:].dtype == np.float32
    assert as_rows(narrow)[np.array([1])].tolist() == [[3, 0.25]]
