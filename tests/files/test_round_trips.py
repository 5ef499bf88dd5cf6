"""A table written by pandas, NumPy, pyarrow or json in any of their usual ways comes back equal, or is refused."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from evohash import read_vectors

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@dataclass
class Table:
    rows: np.ndarray
    ids: list
    names: list

    @property
    def plain(self):
        return pd.DataFrame(self.rows, columns=self.names)

    @property
    def wide(self):
        return pd.concat([pd.DataFrame({"id": self.ids}), self.plain], axis=1)

    @property
    def indexed(self):
        return self.plain.set_axis(self.ids)

    @property
    def listed(self):
        return pd.DataFrame({"id": self.ids, "embedding": self.rows.tolist()})

    @property
    def arrays(self):
        return pd.DataFrame({"id": self.ids, "embedding": list(self.rows)})


def dump(path, value, **options):
    path.write_text(json.dumps(value, **options))


FRAME_WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path),
    "bare.csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "german.csv": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", index=False),
    "quoted.csv.gz": lambda frame, path: frame.to_csv(path, quoting=1, index=False),
    "headless.csv": lambda frame, path: frame.to_csv(path, header=False, index=False),
    "parquet": lambda frame, path: frame.rename(columns=str).to_parquet(path),
    "feather": lambda frame, path: pyarrow.feather.write_feather(frame.rename(columns=str), path),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    **{
        f"{orient}.json": lambda frame, path, orient=orient: frame.to_json(path, orient=orient)
        for orient in ("columns", "records", "index", "split", "table", "values")
    },
    **{
        f"dict-{orient}.json": lambda frame, path, orient=orient: dump(path, frame.to_dict(orient), indent=1)
        for orient in ("dict", "list", "records", "index", "split", "tight")
    },
}
KEEP_THE_INDEX = ("csv", "parquet", "feather", *(f"{orient}.json" for orient in ("columns", "index", "split", "table")))
# Each way, and whether it writes the ids.
WAYS = {
    f"{layout}-.{name}": (
        lambda table, path, layout=layout, write=write: write(getattr(table, layout), path),
        layout != "plain",
    )
    for name, write in FRAME_WRITERS.items()
    for layout in ("plain", "wide", "listed", "indexed", "arrays")
    if (layout != "indexed" or name in KEEP_THE_INDEX) and (layout != "arrays" or name in ("csv", "parquet", "jsonl"))
} | {
    "a.npy": (lambda table, path: np.save(path, table.rows), False),
    "a.npz": (lambda table, path: np.savez(path, ids=table.ids, vectors=table.rows), True),
    "savetxt.txt": (lambda table, path: np.savetxt(path, table.rows), False),
    "savetxt.csv": (lambda table, path: np.savetxt(path, table.rows, "%.9g", ","), False),
    "pyarrow.csv": (
        lambda table, path: pyarrow.csv.write_csv(pa.Table.from_pandas(table.wide.rename(columns=str)), path),
        True,
    ),
    "lists.json": (lambda table, path: dump(path, table.rows.tolist()), False),
    "lists.jsonl": (lambda table, path: path.write_text("".join(f"{row}\n" for row in table.rows.tolist())), False),
    "by-id.json": (lambda table, path: dump(path, dict(zip(table.ids, table.rows.tolist(), strict=True))), True),
    "chroma.json": (lambda table, path: dump(path, {"ids": table.ids, "embeddings": table.rows.tolist()}), True),
    "service.json": (
        lambda table, path: dump(path, {"usage": {"n": 3}, "data": table.listed.to_dict("records")}),
        True,
    ),
}


@st.composite
def tables(draw):
    n_rows, width = draw(st.integers(1, 12)), draw(st.integers(2, 9))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows = (rng.normal(size=(n_rows, width)) * draw(st.sampled_from([1, 1, 1000]))).round(draw(st.sampled_from([4, 6])))
    words = st.text("abcé猫 ,;|\"'-.1", min_size=1, max_size=5).map(lambda text: f"w{text}z")
    id_kind = draw(st.sampled_from([words, st.integers(-(2**63), 2**63 - 1), st.integers(100, 999)]))
    names = draw(st.sampled_from([[f"f{place}" for place in range(9)], list(range(9)), list("abcdefghk")]))
    return Table(rows, draw(st.lists(id_kind, min_size=n_rows, max_size=n_rows, unique=True)), names[:width])


def assert_comes_back(table, way, folder):
    write, has_ids = WAYS[way]
    write(table, folder / way)
    found = read_vectors(folder / way)
    vectors = np.asarray(found.vectors)
    if (way.startswith("wide") and "headless" in way) or "values" in way:  # unnamed numbers may be taken as they stand
        vectors, has_ids = (vectors[:, 1:], False) if found.ids is None and has_ids else (vectors, has_ids)
    assert vectors.shape == table.rows.shape and np.allclose(vectors, table.rows, rtol=1e-6, atol=1e-9)
    if has_ids and (found.ids is not None or len(vectors) > 1):  # one record's key may as well name its field
        assert list(map(str, found.ids)) == list(map(str, table.ids))


@settings(max_examples=200)
@given(tables(), st.sampled_from(list(WAYS)))
def test_a_table_comes_back_equal_or_is_refused(tmp_path_factory, table, way):
    # An object of lists is the usual way to save vectors by their ids, so only its names can show columns.
    assume(way != "plain-.dict-list.json" or table.names[0] == "f0")
    try:
        assert_comes_back(table, way, tmp_path_factory.getbasetemp())
    except ValueError as error:
        assert way in str(error) and "damaged" not in str(error)


@pytest.mark.parametrize("way", [way for way in WAYS if not way.endswith(("index.json", "table.json", "values.json"))])
def test_the_ordinary_ways_are_not_refused(tmp_path, way):
    rows = np.random.default_rng(0).normal(size=(7, 5)).round(5)
    assert_comes_back(
        Table(rows, [f"doc {row}" for row in range(7)], [f"f{place}" for place in range(5)]), way, tmp_path
    )
