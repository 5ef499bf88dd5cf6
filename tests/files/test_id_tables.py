"""`--ids` with a table: its other columns become fields."""

import numpy as np
import pandas as pd
import pytest

import evohash
from evohash.files.other_columns import OtherColumns
from evohash.files.read import read_table
from evohash.files.table import Choices

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TABLE = pd.DataFrame({"brand": ["Acme", "Bolt", "Acme"], "id": [7, 8, 9], "price": [5.5, 12.25, 30.5]})
FIELDS = TABLE.drop(columns="id").to_dict("records")
WRITERS = {
    "t.csv": lambda path: TABLE.to_csv(path),
    "german.csv": lambda path: TABLE.to_csv(path, sep=";", decimal=",", index=False),
    "t.txt": lambda path: TABLE.to_csv(path, sep="\t", index=False),
    "t.jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "t.parquet": lambda path: TABLE.assign(embedding=np.eye(3).tolist()).to_parquet(path),
}


def stored_fields(tmp_path, files, ids, wanted=None):
    others = OtherColumns(wanted, {}, ())
    table = read_table(files, Choices(), others, ids)
    with evohash.Collection.create(tmp_path / "db") as db:
        db.add(table.vectors, table.ids, fields=others)
        others.close()
        return [db.fields(id) for id in (7, 8, 9)]


@pytest.fixture
def shards(tmp_path):
    np.save(tmp_path / "a.npy", np.eye(3)[:2])
    np.save(tmp_path / "b.npy", np.eye(3)[2:])
    return [tmp_path / "a.npy", tmp_path / "b.npy"]


@pytest.mark.parametrize("name", WRITERS)
def test_the_other_columns_become_fields_of_all_shards(tmp_path, shards, name):
    WRITERS[name](tmp_path / name)
    assert stored_fields(tmp_path, shards, tmp_path / name) == FIELDS


def test_fields_chooses_among_them(tmp_path, shards):
    TABLE.to_csv(tmp_path / "t.csv")
    assert stored_fields(tmp_path, shards, tmp_path / "t.csv", ["brand"]) == TABLE[["brand"]].to_dict("records")


def test_the_vectors_own_file_may_give_the_ids(tmp_path):
    TABLE.assign(v=np.eye(3).tolist()).to_csv(tmp_path / "t.csv", index=False)
    assert stored_fields(tmp_path, [tmp_path / "t.csv"], tmp_path / "t.csv") == FIELDS


@pytest.mark.parametrize(("text", "ids"), [("sku\n7\n8\n9\n", [7, 8, 9]), ("x\n8\n9\n", ["x", "8", "9"])])
def test_the_count_of_rows_says_whether_a_first_word_is_a_heading(tmp_path, shards, text, ids):
    (tmp_path / "ids.txt").write_text(text)
    assert read_table(shards, Choices(), None, tmp_path / "ids.txt").ids.tolist() == ids


def test_a_total_below_the_ids_is_refused_by_their_count(tmp_path, shards):
    (tmp_path / "t.csv").write_text(TABLE[["id", "price"]].to_csv(index=False) + "Total,48.25\n")
    with pytest.raises(ValueError, match="4 ids, but there are 3 vectors"):
        read_table(shards, Choices(), None, tmp_path / "t.csv")


def test_a_table_of_another_length_is_refused(tmp_path, shards):
    TABLE[:2].to_csv(tmp_path / "t.csv")
    with pytest.raises(ValueError, match="2 ids, but there are 3 vectors"):
        read_table(shards, Choices(), None, tmp_path / "t.csv")
