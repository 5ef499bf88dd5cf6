"""An id or a label is never silently a feature, and an ordinary table is not refused."""

import re
import subprocess
import sys
import uuid
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from sklearn import datasets

from evohash import make_hasher, read_vectors
from evohash.files import arrow
from evohash.files.table import named_rows

RNG = np.random.default_rng(0)
N = 120
FEATURES = {
    "floats": RNG.normal(size=(N, 12)).round(3),
    "bytes": RNG.exponential(30, (N, 32)).clip(0, 218).astype(int),
    "pixels": datasets.load_digits().data[:N].astype(int),
}
EXTRAS = {
    "shuffled ids": RNG.permutation(N) + 1000,
    "sparse ids": np.sort(RNG.choice(10**6, N, replace=False)),
    "classes": RNG.integers(0, 10, N),
    "sorted classes": np.arange(N) // 40 + 1,
    "two classes": RNG.choice([-1, 1], N),
}


def save(tmp_path, table, name="a.csv", header=False):
    frame, path = pd.DataFrame(table), tmp_path / name
    frame.to_parquet(path) if name.endswith("parquet") else frame.to_csv(path, header=header, index=False)
    return path


def beside(features, extra, first):
    return np.c_[extra, features] if first else np.c_[features, extra]


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("features", FEATURES)
def test_an_unnamed_counter_becomes_the_ids(tmp_path, features, first):
    path = save(tmp_path, beside(FEATURES[features], np.arange(N) + 100_001, first))
    with pytest.warns(UserWarning, match=r"took column \d+ for the ids"):
        table = read_vectors(path)
    assert np.allclose(table.vectors, FEATURES[features]) and table.ids.tolist() == list(range(100_001, 100_001 + N))


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("extra", EXTRAS)
@pytest.mark.parametrize("features", FEATURES)
def test_other_unnamed_ids_and_labels_are_refused_with_remedies_that_work(tmp_path, features, extra, first):
    rows = beside(FEATURES[features], EXTRAS[extra], first)
    path = save(tmp_path, rows)
    with pytest.raises(ValueError, match="rather than a feature") as error:
        read_vectors(path)
    without, within = re.findall(r"--key (\S+) to", str(error.value))
    assert np.allclose(read_vectors(path, key=without).vectors, FEATURES[features])
    assert np.allclose(read_vectors(path, key=within).vectors, rows)
    if "ids" in extra:
        assert np.array_equal(read_vectors(path, id_column="first" if first else -1).ids, EXTRAS[extra])


@pytest.mark.parametrize("n_rows", range(1, 8))
@pytest.mark.parametrize("width", [2, 3, 12])
def test_unnamed_ids_of_a_few_rows_never_become_a_dimension(tmp_path, n_rows, width):
    counted, gaps, large = np.arange(1, 8), np.array([3, 7, 8, 20, 21, 35, 50]), EXTRAS["shuffled ids"]
    floats, whole = FEATURES["floats"][:n_rows, :width], np.outer(range(9, 2, -1), range(9, 21))[:n_rows, :width]
    cases = [(floats, counted), (floats, gaps), (floats, large), (whole, large)]
    for features, ids in cases + [(whole, counted)] * (n_rows > 1) + [(whole, gaps)] * (n_rows > 4):
        path = save(tmp_path, pd.DataFrame(features).set_index(ids[:n_rows]).reset_index())
        with warnings.catch_warnings(action="ignore"):
            try:
                table = read_vectors(path)
            except ValueError as error:
                assert "--id-column 0" in str(error)
                table = read_vectors(path, id_column=0)
        assert np.allclose(table.vectors, features) and np.array_equal(table.ids, ids[:n_rows])


def test_sorted_labels_are_seen_beyond_the_first_rows(tmp_path):
    rows = np.c_[RNG.normal(size=(3000, 4)).round(2), np.arange(3000) // 1500]
    with pytest.raises(ValueError, match="column 4 looks like ids or labels"):
        read_vectors(save(tmp_path, rows))


ORDINARY = {
    **FEATURES,
    "bits": RNG.integers(0, 2, (N, 16)),
    "small counts": RNG.poisson(1.5, (N, 20)),
    "any bytes": RNG.integers(0, 256, (N, 16)),
    "large numbers": RNG.integers(0, 10**9, (N, 10)),
    "after a ReLU": RNG.normal(-1, 1, (N, 16)).clip(0).round(3),
    "iris": datasets.load_iris().data,
    "cancer": datasets.load_breast_cancer().data,
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_tables_are_read_whole_and_in_silence(tmp_path, name):
    with warnings.catch_warnings(action="error"):
        for count in (1, 2, 3, 10, 25, N):
            table = read_vectors(save(tmp_path, ORDINARY[name][:count], f"{count}.csv"))
            assert np.allclose(table.vectors, ORDINARY[name][:count]) and table.ids is None


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_digits, datasets.load_diabetes])
@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_real_frames_lose_their_target_and_nothing_else(tmp_path, load, name):
    data = load(as_frame=True)
    with pytest.warns(UserWarning, match="left out 'target'"):
        table = read_vectors(save(tmp_path, data.frame[:300], name, header=True))
    assert table.columns == list(data.feature_names) and np.allclose(table.vectors, data.data[:300])


FRAME = pd.DataFrame(FEATURES["floats"]).add_prefix("f")


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_names_decide_wherever_the_column_stands(tmp_path, name):
    frame = FRAME.copy()
    frame.insert(3, "Class", EXTRAS["classes"])
    frame.insert(7, "userId", EXTRAS["shuffled ids"])
    with pytest.warns(UserWarning, match="left out 'Class'"):
        table = read_vectors(save(tmp_path, frame, name, header=True))
    assert table.columns == list(FRAME) and np.array_equal(table.ids, EXTRAS["shuffled ids"])
    assert read_vectors(tmp_path / name, key="f2,F1", id_column="none").columns == ["f2", "f1"]
    with pytest.raises(ValueError, match=r"--id-column user is not a column\. Choose from: f0, f1"):
        read_vectors(tmp_path / name, id_column="user")
    with pytest.raises(ValueError, match="'year' looks like ids or labels"):
        read_vectors(save(tmp_path, FRAME.assign(year=EXTRAS["classes"] + 2000), name, header=True))
    with pytest.raises(ValueError, match="--id-column: doc_id, page_id, or none"):
        read_vectors(save(tmp_path, FRAME.assign(doc_id=range(N), page_id=range(5, N + 5)), name, header=True))


def test_columns_in_another_order_are_matched_by_name(tmp_path):
    straight, turned = save(tmp_path, FRAME, header=True), save(tmp_path, FRAME.iloc[:, ::-1], "b.csv", header=True)
    both = read_vectors([straight, turned])
    assert np.array_equal(both.vectors[:N], both.vectors[N:])
    hasher = make_hasher("lsh", n_bits=16, random_state=0).fit(named_rows(read_vectors(straight)))
    assert np.array_equal(hasher.transform(named_rows(read_vectors(turned))), hasher.transform(both.vectors[:N]))
    with pytest.raises(ValueError, match=r"c\.csv.*Unknown: \['f99'\]"):
        read_vectors([straight, save(tmp_path, FRAME.rename(columns={"f0": "f99"}), "c.csv", header=True)])


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 50)


ARROW_WRITERS = {
    "a.parquet": lambda table, path: pyarrow.parquet.write_table(table, path, row_group_size=50),
    "a.feather": pyarrow.feather.write_feather,
    "a.arrow": write_stream,
}


@pytest.mark.parametrize("name", ARROW_WRITERS)
@pytest.mark.parametrize("kind", [pa.list_(pa.float64()), pa.large_list(pa.float32()), pa.list_(pa.float16(), 12)])
def test_list_columns(tmp_path, monkeypatch, name, kind):
    monkeypatch.setattr(arrow, "_BATCH_ROWS", 32)
    rows, ids = FEATURES["floats"].astype(kind.value_type.to_pandas_dtype()), [f"doc {row}" for row in range(N)]
    columns = {"text": ["same"] * N, "id": ids, "year": EXTRAS["classes"], "v": pa.array(list(rows), kind)}
    ARROW_WRITERS[name](pa.table(columns | {"tags": [["a"]] * N}), str(tmp_path / name))
    with pytest.warns(UserWarning, match="left out 'text', 'year', 'tags'"):
        table = read_vectors(tmp_path / name)
    assert table.vectors.dtype == rows.dtype and np.array_equal(table.vectors, rows) and table.ids.tolist() == ids


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"v": [[1.0, 2], [3], [4, 5, 6]]}, "row 1 .* has 1 values, not 2"),
        ({"v": [[1.0, 2], None]}, "row 1 .* has no list of numbers"),
        ({"v": [[1.0, 2], [3, None]]}, "row 1 .* value 1 has no value"),
        ({"a": [1.5, None], "b": [2.5, 3.5]}, "row 1 .* column a has no value"),
        ({"title": [[1.0, 2]], "body": [[3.0, 4]]}, "--key: title, body"),
        ({"text": ["a"]}, "no columns of numbers"),
    ],
)
def test_bad_parquet(tmp_path, columns, message):
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    with pytest.raises(ValueError, match=message):
        read_vectors(tmp_path / "a.parquet")


@pytest.mark.skipif(not hasattr(pa, "uuid"), reason="needs pyarrow 18")
@pytest.mark.parametrize("name", ARROW_WRITERS)
def test_uuids_are_ids_as_text(tmp_path, name):
    ids = [uuid.UUID(int=row) for row in range(3)]
    table = pa.table({"key": pa.array([id.bytes for id in ids], pa.uuid()), "v": np.eye(3).tolist()})
    ARROW_WRITERS[name](table, str(tmp_path / name))
    assert read_vectors(tmp_path / name).ids.tolist() == list(map(str, ids))


@pytest.mark.parametrize("kind", [pa.string_view(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())])
def test_ids_in_any_of_arrows_kinds_of_text(tmp_path, kind):
    write_stream(pa.table({"sku": pa.array(list("abc"), kind), "v": np.eye(3).tolist()}), str(tmp_path / "a.arrow"))
    with pytest.warns(UserWarning, match="took 'sku' for the ids"):
        assert read_vectors(tmp_path / "a.arrow").ids.tolist() == list("abc")


WITHOUT_PANDAS_OR_ZONES = """
import sys, zoneinfo
from datetime import UTC, datetime, time, timedelta

class Absent:
    def find_spec(self, name, *rest):
        if name in ("pandas", "pytz", "tzdata"):
            raise ImportError(name)

sys.meta_path.insert(0, Absent())
zoneinfo.reset_tzpath([])
import pyarrow as pa
from evohash.files.arrow import python_values

moment = datetime(1970, 1, 1, 0, 0, 0, 1, UTC)
kinds = {pa.time64("ns"): time(0, 0, 0, 1), pa.duration("ns"): timedelta(microseconds=1)}
for kind, value in (kinds | {pa.timestamp("ns", zone): moment for zone in ("UTC", "Asia/Tokyo")}).items():
    assert python_values(pa.array([1000, None], kind)) == [value, None]
    assert python_values(pa.array([[1000], None, []], pa.list_(kind))) == [[value], None, []]
finer = {pa.time64("ns"): "00:00:00.000001001", pa.duration("ns"): 1.001e-6}
finer |= {pa.timestamp("ns"): "1970-01-01T00:00:00.000001001"}
finer |= {pa.timestamp("ns", "Asia/Tokyo"): "1970-01-01T00:00:00.000001001Z"}
for kind, value in finer.items():
    assert python_values(pa.array([1001, None], kind)) == [value, None]
"""


def test_with_pandas_nanoseconds_are_kept():
    assert arrow.python_values(pa.array([1001], pa.timestamp("ns", "UTC"))) == [pd.Timestamp(1001, tz="UTC")]


def test_times_need_neither_pandas_nor_a_database_of_zones():
    subprocess.run([sys.executable, "-c", WITHOUT_PANDAS_OR_ZONES], check=True)
