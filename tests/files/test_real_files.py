"""Files written by other projects."""

import warnings

import numpy as np
import pytest

from evohash import read_vectors
from evohash.files.labels import read_ground_truth, read_labels


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "start"),
    [
        ("formats/bigann_query.bvecs", (10_000, 128), "uint8", [3, 9, 17]),
        ("formats/model2vec_float16.safetensors", (29_528, 2), "float16", [-0.4646, 0.04636]),
        ("formats/neuroghost_embeddings.parquet", (295, 384), "float64", [-0.0225982, 0.0297293]),
        ("formats/opensearch_data.hdf5", (600, 16), "float32", [0.7363754, 0.112398]),
        ("formats/sift-query-3.tsv", (3, 128), "float32", [17, 21, 18]),
        ("formats/siftsmall_learn_256pts.fbin", (256, 128), "float32", [97, 18, 9]),
        ("mnist/t10k-images-idx3-ubyte.gz", (10_000, 784), "uint8", [0, 0, 0]),
    ],
)
def test_shape_type_and_first_values(real_data, name, shape, dtype, start):
    with warnings.catch_warnings(action="error", category=UserWarning):
        warnings.filterwarnings("ignore", ".*left out 'text'")
        vectors = read_vectors(real_data / name).vectors
    assert (vectors.shape, vectors.dtype) == (shape, dtype)
    assert np.allclose(vectors[0, : len(start)], start, rtol=1e-3)


def test_three_formats_agree_on_sift1m(real_data):
    first = read_vectors(real_data / "siftsmall/siftsmall_base.fvecs")
    second = read_vectors(real_data / "formats/sift128_base_10k_2.csv.gz")
    assert second.ids.tolist() == list(range(10_000, 20_000))
    rows, shuffled = np.vstack([first.vectors, second.vectors]), read_vectors(real_data / "sift1m-20k.npy").vectors
    assert sorted(map(bytes, rows.astype(np.uint8))) == sorted(map(bytes, shuffled))


def test_labels_and_ground_truth(real_data):
    sizes = np.bincount(read_labels(real_data / "mnist/t10k-labels-idx1-ubyte.gz"))
    assert (len(sizes), sizes.min(), sizes.max()) == (10, 892, 1135)
    assert read_ground_truth(real_data / "siftsmall/siftsmall_groundtruth.ivecs")[0, :3].tolist() == [2176, 3752, 882]
    assert read_ground_truth(real_data / "formats/opensearch_data.hdf5").shape == (100, 600)


def test_mnist_as_csv_with_and_without_its_labels(real_data, tmp_path):
    pixels = read_vectors(real_data / "mnist/t10k-images-idx3-ubyte.gz").vectors[:150]
    labels = read_labels(real_data / "mnist/t10k-labels-idx1-ubyte.gz")[:150]
    np.savetxt(tmp_path / "plain.csv", pixels, "%d", ",")
    assert np.array_equal(read_vectors(tmp_path / "plain.csv").vectors, pixels)
    np.savetxt(tmp_path / "labelled.csv", np.c_[labels, pixels], "%d", ",")
    with pytest.raises(ValueError, match=r"column 0 looks like ids or labels.*--key 1:785"):
        read_vectors(tmp_path / "labelled.csv")
