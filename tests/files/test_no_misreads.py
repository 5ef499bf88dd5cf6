"""A reader either understands a file or refuses it, and keeps what tells its rows apart."""

import base64
import csv
import json
import os
import pickle
import struct
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.io

import evohash
from evohash import read_vectors
from evohash.cli.pictures import are_pictures
from evohash.cli.source import Source
from evohash.files import stacked
from evohash.files.labels import read_ground_truth, read_labels
from evohash.files.lists import read_ids, read_pairs
from evohash.files.read import stored_metric

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SAMPLES = Path(__file__).parent / "samples"
X = np.loadtxt(SAMPLES / "vecs.tsv")
IDS = ["ant", "bee", "cat", "dog", "eel", "fox"]


def assert_is_x(table, ids=IDS):
    assert table.vectors.shape == X.shape and np.allclose(table.vectors, X)
    assert (None if table.ids is None else table.ids.tolist()) == ids


def save(path, columns):
    frame = pd.DataFrame(columns)
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pa.table(columns), path)
    else:
        frame.to_csv(path, index=False) if path.suffix == ".csv" else frame.to_json(path, orient="records", lines=True)
    return path


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("semicolon-bars.csv", [10, 20, 30, 40, 50, 60]),
        ("api-batch.jsonl", IDS),
        ("pandas-wide.json", IDS),
        ("pandas-default.json", IDS),
        ("hf-folder", IDS),
        ("glove-nbsp-only.txt", ["the", "\xa0", "x", "a", "b", "c"]),
    ],
)
def test_samples(name, ids):
    assert_is_x(read_vectors(SAMPLES / name), ids)


@pytest.mark.parametrize("inner", [",", ";", "|", " ", ", "])
@pytest.mark.parametrize("outer", [",", ";", "|", "\t", ":", "=", " "])
@pytest.mark.parametrize("header", [True, False])
def test_one_separator_between_columns_and_another_within_the_vector(tmp_path, outer, inner, header):
    for rows in (X, X[:, :2], (X * 100).round().astype(int)):
        lines = [f"{id}{outer}{inner.join(map(str, row))}\n" for id, row in zip(IDS, rows, strict=True)]
        (tmp_path / "a.csv").write_text(f"id{outer}vector\n" * header + "".join(lines))
        try:
            table = read_vectors(tmp_path / "a.csv")
        except ValueError:
            assert rows is not X or not (outer == "\t" or (header and outer in ",;|" and outer not in inner))
        else:
            assert np.array_equal(table.vectors, rows.astype(np.float32))
            assert [id.strip(",") for id in table.ids] == IDS


def packed(row):
    return row.astype("<f4").tobytes()


UNREAD_FORMS = {
    "base64": lambda row: base64.b64encode(packed(row)).decode(),
    "printed bytes": lambda row: str(packed(np.tile(row, 4))),
    "sparse": lambda row: " ".join(f"{place}:{value}" for place, value in enumerate(row)),
    "spark": lambda row: f"(9,[0,1,2,3,4],{row.tolist()})",
    "slashes": lambda row: "/".join(map(str, row)),
    "printed object": lambda row: json.dumps({"v": row.tolist()}),
    "several": lambda row: [row.tolist(), row.tolist()],
}


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("form", UNREAD_FORMS)
def test_other_numbers_never_stand_in_for_vectors_that_are_not_recognised(tmp_path, suffix, form):
    columns = {"id": IDS, "score": X[:, 0].tolist(), "weight": X[:, 1].tolist()}
    for name, others in (("payload", columns), ("embedding", {"box": X[:, :4].tolist()})):
        path = save(tmp_path / f"a.{suffix}", others | {name: list(map(UNREAD_FORMS[form], X))})
        with pytest.raises(ValueError, match=name):
            read_vectors(path)
    assert np.allclose(read_vectors(path, key="box").vectors, X[:, :4])


@pytest.mark.parametrize("cells", [list(map(packed, X)), [None] * 5 + [X[0].tolist()], [{"v": [[1.5] * 5] * 2}] * 6])
def test_nor_for_bytes_gaps_and_structs(tmp_path, cells):
    with pytest.raises(ValueError, match="payload"):
        read_vectors(save(tmp_path / "a.parquet", {"score": X[:, 0], "payload": cells}))


def test_nor_does_a_short_list_stand_in_for_columns_of_features(tmp_path):
    columns = {f"f{place}": X[:, place] for place in range(5)} | {"box": X[:, :2].tolist()}
    with pytest.raises(ValueError, match="--key box or 0:5"):
        read_vectors(save(tmp_path / "a.parquet", columns))


@pytest.mark.parametrize("hidden", [X[:, None], X + 1j, np.array([*X, None], object)[:6]])
def test_nor_does_another_array(tmp_path, hidden):
    for other in ({"boxes": X[:, :4]}, {"scores": X[:, 0]}, {"labels": np.arange(6)}):
        np.savez(tmp_path / "a.npz", E=hidden, **other)
        with pytest.raises(ValueError, match=r"several arrays|Reshape|real numbers|pickled"):
            read_vectors(tmp_path / "a.npz")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_ordinary_columns_beside_the_vectors_are_left_out_with_a_note(tmp_path, suffix):
    others = {"day": ["2024-01-02T03:04:05.678+01:00"] * 6, "host": ["10.0.0.1"] * 6, "about": ["Costs 1.5 or 2.5"] * 6}
    for features in ({"v": X.tolist()}, {f"f{place}": X[:, place] for place in range(5)}):
        with pytest.warns(UserWarning, match="left out 'day', 'host', 'about'"):
            assert_is_x(read_vectors(save(tmp_path / f"a.{suffix}", {"id": IDS} | features | others)))


@pytest.mark.parametrize("key", ["response.body.data[0].embedding", "response.body.data.0.embedding", "embedding"])
def test_nested_values_are_reached_by_path(tmp_path, key):
    assert_is_x(read_vectors(SAMPLES / "api-batch.jsonl", key=key, id_column="id"), [f"r{row}" for row in range(6)])
    assert read_vectors(SAMPLES / "api-batch.jsonl", id_column="response.body.usage.total_tokens").ids[1] == 4
    (tmp_path / "a.jsonl").write_text((SAMPLES / "api-batch.jsonl").read_text().splitlines()[0])
    assert read_vectors(tmp_path / "a.jsonl", key=key).ids.tolist() == ["ant"]


def test_paths_choose_between_vectors_but_not_between_tables(tmp_path):
    records = [
        {"doc": {"sku": id}, "parts": [{"v": (-row).tolist()}, {"v": row.tolist()}]}
        for id, row in zip(IDS, X, strict=True)
    ]
    (path := tmp_path / "a.json").write_text(json.dumps({"result": {"hits": records}, "old": X[:2].tolist()}))
    with pytest.raises(ValueError, match="records lie within an object"):
        read_vectors(path, key="result.hits.parts[1].v")
    path.write_text(json.dumps({"hits": records}))
    with pytest.raises(ValueError, match=r"--key: parts\[0\]\.v, parts\[1\]\.v"):
        read_vectors(path)
    assert_is_x(read_vectors(path, key="parts[1].v", id_column="doc.sku"))
    with pytest.raises(ValueError, match="Save each as one list of numbers"):
        read_vectors(SAMPLES / "nested.json")
    assert_is_x(
        read_vectors(
            save(tmp_path / "a.parquet", {"doc": [{"id": i, "v": list(r)} for i, r in zip(IDS, X, strict=True)]})
        )
    )


def test_an_object_that_may_be_columns_or_rows_is_refused_with_remedies_that_work(tmp_path):
    pd.DataFrame(X).to_json(path := tmp_path / "a.json")
    with pytest.raises(ValueError, match="--key : if they name columns"):
        read_vectors(path)
    assert_is_x(read_vectors(path, key=":"), list(range(6)))
    pd.DataFrame(X, IDS).to_json(path, orient="index")
    assert_is_x(read_vectors(path, key=":", transpose=True))


@pytest.mark.parametrize("name", ["glove-twice.txt", "glove-twice.vec"])
def test_a_repeated_word_keeps_its_row(name):
    with pytest.warns(UserWarning, match="repeats of a word: <unk>#2"):
        table = read_vectors(SAMPLES / name)
    assert table.ids.tolist() == ["the", "a", "<unk>", "of", "<unk>#2", "to"] and np.allclose(table.vectors, X)
    assert_is_x(read_vectors(SAMPLES / name, id_column="none"), None)


def test_quotation_marks_as_words(tmp_path):
    table = read_vectors(SAMPLES / "glove-quote-and-spaces.txt")
    assert table.vectors.shape == (6, 4) and table.ids.tolist() == ["the", ",", ". . .", "at home", '"', "#"]
    assert read_ids(SAMPLES / "meta-punct.tsv") == ["the", ",", '"', "a,b", "to be", "in"]
    words = ['"', '"a', "b", 'c"', '"Al" Smith', "'"]
    lines = ["\t".join([word, *map(str, row)]) + "\n" for word, row in zip(words, X, strict=True)]
    (tmp_path / "a.tsv").write_text("".join(lines))
    assert_is_x(read_vectors(tmp_path / "a.tsv"), words)


FINE_COLUMNS = {
    "seconds": 1_790_000_000.0 + np.arange(6) * 7,
    "milliseconds": 1_790_000_000.0 + np.arange(6) / 1000,
    "seconds over years": 1_700_000_001.0 + np.array([0, 1, 3e7, 5e7, 6e7, 8e7]),
    "latitudes": 48.8566 + np.arange(6) * 1e-7,
    "tiny": np.arange(1, 7) * 1e-50,
}


@pytest.mark.parametrize("name", FINE_COLUMNS)
def test_text_keeps_float64_where_float32_would_lose_a_column(tmp_path, name):
    rows = np.c_[X[:, :2], FINE_COLUMNS[name]]
    pd.DataFrame(rows, columns=["a", "b", "t"]).to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "a.json").write_text(json.dumps(rows.tolist()))
    for path in (tmp_path / "a.csv", tmp_path / "a.json"):
        assert np.array_equal(read_vectors(path).vectors, rows)


def test_rows_that_differ_stay_different(tmp_path):
    (tmp_path / "a.csv").write_text("48.8566001,2.35\n48.8566002,2.35\n-33.9,151.2\n")
    assert len(np.unique(read_vectors(tmp_path / "a.csv").vectors, axis=0)) == 3
    for suffix in ("csv", "jsonl", "parquet"):
        with pytest.raises(ValueError, match=r"'t' holds numbers that differ only past their 16th digit"):
            read_vectors(save(tmp_path / f"a.{suffix}", {"a": X[:, 0], "t": 2**60 + np.arange(6)}))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("name", ["id", "doc_id"])
def test_ids_are_exact_over_64_bits(tmp_path, suffix, name):
    ids = [2**63 - 1, 2**63 - 2, -(2**63), 1790000000000000003, 1790000000000000001, 0]
    path = save(tmp_path / f"a.{suffix}", {name: ids, "v": X.tolist()})
    assert_is_x(read_vectors(path), ids)
    assert read_ids(path) == list(map(str, ids))
    labels = save(tmp_path / f"b.{suffix}", {name: ids[::-1], "label": list(range(6))})
    assert read_labels(labels, n_rows=6, ids=np.array(ids)).tolist() == [5, 4, 3, 2, 1, 0]
    pairs = save(tmp_path / f"c.{suffix}", {"first": ids[:3], "second": ids[3:], "is_neighbor": [1, 0, 1]})
    assert [rows.tolist() for rows in read_pairs(pairs, n_rows=6, ids=np.array(ids))[:2]] == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(ValueError, match="saved as a float"):
        read_vectors(save(path, {"id": 1.79e18 + np.arange(6) * 4096, "v": X.tolist()}))


@pytest.mark.parametrize(
    ("metric", "scale"), [("euclidean", 1e-50), ("euclidean", 1e40), ("dot", 1e-25), ("dot", 1e25)]
)
def test_rows_past_the_range_of_float32_distances_are_refused(tmp_path, metric, scale):
    hasher = evohash.make_hasher("lsh", n_bits=8, metric=metric, random_state=0).fit(X)
    with evohash.Collection.create(tmp_path / "db", hasher) as db:
        db.add(np.vstack([X, np.zeros((9, 5)), X[:1] * 1e-50, [[1e-300, 1, 1, 1, 1]]]))
        for use in (db.add, db.search):
            with pytest.raises(ValueError, match=r"row 0 .* Scale all vectors alike"):
                use(X * scale)
        assert len(db) == 17


@pytest.mark.parametrize(
    ("stated", "metric"), [("ip", "dot"), (b"dot", "dot"), ("Inner Product", "dot"), ("L2", "euclidean")]
)
def test_a_files_metric_is_kept(tmp_path, stated, metric):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["train"], file.attrs["distance"] = X, stated
    assert Source([str(path)]).usual_metric == Source([str(tmp_path)]).usual_metric == metric


@pytest.mark.parametrize("stated", ["jaccard", "hamming", "manhattan"])
def test_a_metric_that_we_lack_is_refused_by_name(tmp_path, stated):
    with h5py.File(path := tmp_path / "a.hdf5", "w") as file:
        file["train"], file["test"], file.attrs["distance"] = X, X, stated
    for use in (stored_metric, evohash.benchmark):
        with pytest.raises(ValueError, match=f"its metric is '{stated}'"):
            use(path)


def test_matlab(tmp_path):
    assert read_labels(SAMPLES / "one-hot.mat", n_rows=40).tolist() == [0, 1, 2, 3] * 10
    for content in (X + 1j, {"inner": X + 1j}):
        scipy.io.savemat(tmp_path / "a.mat", {"X": content})
        with pytest.raises(ValueError, match="Complex"):
            read_vectors(tmp_path / "a.mat")
    scipy.io.savemat(tmp_path / "a.mat", {"X": X}, format="4")
    with pytest.raises(ValueError, match=r"MATLAB v4.*save -v7"):
        read_vectors(tmp_path / "a.mat")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.pkl", pickle.dumps(X, 0), "pickle.*numpy.save"),
        ("a.npy", pickle.dumps(X), "pickle.*numpy.save"),
        ("a.bin", pickle.dumps(X, 2), "pickle.*numpy.save"),
        ("a.bin", struct.pack("<4i", 793712314, 12, 300, 5), r"fastText.*\.vec"),
        ("base-10M", struct.pack("<II", 6, 5) + packed(X), r"add its type to its name: \.fbin"),
        ("a.txt", (SAMPLES / "cut-word.txt").read_bytes(), "line 4 is not UTF-8"),
    ],
    ids=range(6),
)
def test_what_is_not_read_is_called_what_it_is(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=message):
        read_vectors(tmp_path / name)


def test_the_names_of_big_ann(tmp_path):
    (base := tmp_path / "base.1B.fbin.crop_nb_10000000").write_bytes(struct.pack("<II", 6, 5) + packed(X))
    assert_is_x(read_vectors(base), None)
    (truth := tmp_path / "bigann-10M.ibin").write_bytes(struct.pack("<6I4f", 2, 2, 5, 1, 0, 3, 0.5, 1, 0.5, 1))
    assert read_ground_truth(truth).tolist() == [[5, 1], [0, 3]]


def test_a_folder_is_read_as_shards_unless_it_holds_pictures(tmp_path):
    (tmp_path / "more").mkdir()
    for name, rows in (("more/a", X[4:]), ("a-10", X[2:4]), ("a-9", X[:2]), (".hidden", X)):
        np.save(tmp_path / f"{name}.npy", rows)
    for name in ("README.txt", "_SUCCESS", "plot.png"):
        (tmp_path / name).write_text("1 2 3")
    with pytest.warns(UserWarning, match=r"left out README\.txt, plot\.png"):
        assert_is_x(read_vectors(tmp_path), None)
    assert not are_pictures([tmp_path]) and not are_pictures([SAMPLES / "hf-folder"])
    (tmp_path / "more" / "cat.jpg").write_text("")
    assert are_pictures([tmp_path / "more"])


UNDER_A_LIMIT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
from evohash import read_vectors
rows = read_vectors(sys.argv[1]).vectors
assert rows[:][:, 0].tolist() == list(range(4000)) and rows[[3999, 5, 2001]][:, 1].tolist() == [0.5] * 3
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's limits")
def test_more_shards_than_files_may_be_open(tmp_path):
    for number in range(2000):
        rows = np.array([[2 * number, 0.5], [2 * number + 1, 0.5]])
        if number % 10 == 3:
            (tmp_path / f"{number}.jsonl").write_text(json.dumps(rows.tolist()))
        else:
            np.save(tmp_path / f"{number}.npy", np.asfortranarray(rows) if number % 2 else rows)
    subprocess.run([sys.executable, "-W", "ignore", "-c", UNDER_A_LIMIT, tmp_path], check=True)


@pytest.mark.skipif(sys.platform == "win32", reason="shards stay open there")
def test_a_closed_shard_is_found_within_its_file_and_noticed_if_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(stacked, "MOST_OPEN_SHARDS", 0)
    (tmp_path / "a.fvecs").write_bytes(b"".join(struct.pack("<i", 5) + packed(row) for row in X[:3]))
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file["padding"], file["X"] = np.zeros(9001), X[3:]
    assert_is_x(table := read_vectors(tmp_path), None)
    os.utime(tmp_path / "a.fvecs", (0, 0))
    with pytest.raises(ValueError, match="was changed"):
        table.vectors[:]


def test_a_long_cell_is_read_and_the_hosts_csv_limit_stays(tmp_path):
    limit, rows = csv.field_size_limit(), np.tile(X[:2], 8000)
    assert np.allclose(read_vectors(save(tmp_path / "a.csv", {"v": rows.tolist()})).vectors, rows)
    assert csv.field_size_limit() == limit == 131_072
