import struct

import numpy as np
import pandas as pd
import pytest

from evohash.files.labels import read_ground_truth, read_labels
from evohash.files.lists import read_ids, read_pairs, read_row_numbers
from evohash.files.spreadsheet import as_text, from_text
from evohash.files.table import id_array

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def file(tmp_path):
    def write(content, name="a.csv"):
        if isinstance(content, np.ndarray):
            np.save(tmp_path / "a.npy", content)
            return tmp_path / "a.npy"
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


LABELS = [1, 0, -1, 1, 0]


@pytest.mark.parametrize(
    "content",
    [
        "1\n0\n-1\n1\n0\n",
        "\ufeffLabel\r\n1\r\n0\r\n\r\n-1\r\n1\r\n0",
        "1.000000e+00\n0.0\nnan\n1.0\n0\n",
        "My labels\n\nquality\n1\n0\n-1\n1\n0\n",
        "t shirt\nankle boot\n-1\nT Shirt\nankle boot.\n",
        "animal\ndog\ncat\nNA\ndog\ncat\n",
        "id;f0;class\n0;0,5;dog\n1;1,5;cat\n2;2,5;\n3;3,5;dog\n4;4,5;cat\n",
        "row,label\n4,0\n3,1\n0,1\n1,0\n",
        "a.jpg 1\nb.jpg 0\nc.jpg -1\nd.jpg 1\ne.jpg 0\n",
        "a,room 9\nb,room 5\nc,\nd,room 9\ne,room 5\n",
        pd.DataFrame({"label": ["b", "a", None, "b", "a"]}).to_csv(index=False),
        pd.Series(LABELS).to_csv(),
        pd.DataFrame({"y": LABELS}).to_csv(),
        np.array(LABELS, np.float32)[:, None],
        np.array(LABELS)[None],
        np.array(["b", "a", "", "b", "a"]),
        np.array([[0, 1], [1, 0], [0, 0], [0, 1], [1, 0]]),
    ],
    ids=range(17),
)
def test_labels_as_people_save_them(file, content):
    assert read_labels(file(content), n_rows=5).tolist() == LABELS


def test_labels_in_json_and_parquet(file, tmp_path):
    frame = pd.DataFrame({"v": [[0.5, 1.5]] * 5, "label": ["b", "a", None, "b", "a"]})
    frame.to_parquet(tmp_path / "a.parquet")
    paths = [tmp_path / "a.parquet", file(frame.to_json(orient="records", lines=True), "a.jsonl")]
    for path in [*paths, file(str(LABELS), "a.json")]:
        assert read_labels(path).tolist() == LABELS


def test_labels_follow_their_ids(file):
    ids = np.array(["a", "b", "c"], object)
    assert read_labels(file("id,label\nc,7\na,5\n"), n_rows=3, ids=ids).tolist() == [5, -1, 7]
    with pytest.raises(ValueError, match="the id 'z', which none of the vectors has"):
        read_labels(file("id,label\nz,7\na,5\n"), n_rows=3, ids=ids)


def test_names_are_numbered_over_all_files(file):
    assert read_labels([file("dog\nemu\n"), file("cat\ndog\na\nA\n", "b.txt")]).tolist() == [3, 4, 2, 3, 1, 0]


SEVERAL = [[1, 0, 0], [1, 0, 1], [0, 0, 0], [0, 1, 0], [0, 0, 1]]
NAMED = [["cat"], ["cat", "sky"], [], ["dog"], ["sky"]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("", np.array(SEVERAL, np.uint8)),
        ("", 2.0 * np.array(SEVERAL) - 1),
        ("a.txt", "1 0 0 \r\n1 0 1 \r\n0 0 0 \r\n0 1 0 \r\n0 0 1 \r\n"),
        ("a.csv", pd.DataFrame(SEVERAL, columns=["cat", "dog", "sky"]).to_csv()),
        ("a.csv", "id;cat;dog;sky\n4;0;0;1\n1;TRUE;;1\n0;1;0;0\n3;0;1;0\n"),
        ("a.csv", "id,labels\n0,cat\n1,cat|sky\n2,\n3,dog\n4,sky\n"),
        ("a.csv", 'id,labels\n0,cat\n1,"cat, sky"\n2,\n3,dog\n4,sky\n'),
        ("a.csv", pd.DataFrame({"labels": NAMED}).to_csv()),
        ("a.jsonl", pd.DataFrame({"labels": NAMED}).to_json(orient="records", lines=True)),
        ("a.jsonl", pd.DataFrame({"labels": SEVERAL}).to_json(orient="records", lines=True)),
        ("a.json", "[[3], [3, 70], [], [5], [70]]"),
        ("a.parquet", pd.DataFrame({"labels": NAMED}).to_parquet()),
    ],
    ids=range(12),
)
def test_several_labels_a_row(file, name, content):
    assert read_labels(file(content, name), n_rows=5).astype(int).tolist() == SEVERAL


def test_a_comma_in_a_name_makes_no_list(file):
    assert read_labels(file('id,label\n0,"Paris, Texas"\n1,Paris\n2,Rome\n')).tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    ("content", "numbers"),
    [
        ("3\n0\n7\n", [3, 0, 7]),
        ("\ufefftrain\r\n3.0\r\n\r\n0\r\n7e0", [3, 0, 7]),
        (pd.Series([3, 0, 7]).to_csv(), [3, 0, 7]),
        ("id,is_train\n0,TRUE\n1,false\n2,\n", [1, 0, 0]),
        ("id,is_train\n2,1\n0,0\n1,1\n", [0, 1, 1]),
        (np.array([[3.0, 0, 7]]), [3, 0, 7]),
        ("1,2,3,4\n5,6,7,8\n", None),
    ],
    ids=range(7),
)
def test_row_numbers(file, content, numbers):
    found = read_row_numbers(file(content), (3, 4))
    assert numbers == (None if found is None else found.tolist())


@pytest.mark.parametrize(
    ("content", "ids", "chosen"),
    [
        ("id\n3\n1\n", [1, 2, 3], [2, 0]),
        ("2\n1\n", [1, 2, 3], [2, 1]),
        ("c.jpg\na.jpg\n", ["a.jpg", "b.jpg", "c.jpg"], [2, 0]),
        ("file,train\nc.jpg,1\nb.jpg,0\na.jpg,0\n", ["a.jpg", "b.jpg", "c.jpg"], [0, 0, 1]),
        (pd.Series([True, False, True]).to_csv(), [7, 8, 9], [1, 0, 1]),
    ],
    ids=range(5),
)
def test_training_rows_may_be_named_by_id(file, content, ids, chosen):
    assert read_row_numbers(file(content), (3, 4), id_array(np.array(ids, object))).tolist() == chosen


def test_values_on_one_line_are_no_list(file):
    with pytest.raises(ValueError, match="1 labels, but there are 3 vectors"):
        read_labels(file("1,0,1\n"), n_rows=3)
    with pytest.raises(ValueError, match="one column of row numbers"):
        read_row_numbers(file("3,0,7,1\n"), (9, 4))
    with pytest.raises(ValueError, match="one id a line"):
        read_ids(file("5,6,7\n"))


def test_another_column_is_not_taken_for_the_row_numbers(file):
    with pytest.raises(ValueError, match='called "train" if there are others'):
        read_row_numbers(file("row,fold\n5,2\n6,0\n7,1\n"), (9, 4))


@pytest.mark.parametrize("content", ["cat,dog,sky,\n0,0,1,\n1,1,0,\n1,0,1,\n", "cat,dog,sky\n,0,1\n1,1,\n1,,1\n"])
def test_empty_cells_do_not_hide_the_names_of_the_labels(file, content):
    assert read_labels(file(content), n_rows=3).tolist() == [[0, 0, 1], [1, 1, 0], [1, 0, 1]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1\n0\n", "2 labels, but there are 5 vectors"),
        ("0.5\n1\n1\n1\n1\n", "holds 0.5"),
        ("id,label\n", "no labels"),
        ("id\na\nb\nc\nd\ne\n", "its columns are id"),
        ("1\n0\n#REF!\n1\n0\n", "line 3 holds '#REF!'"),
        ("a,b,c\n1,2,3\n4,5,6\n", "column a holds '4'"),
        (np.array([[0, 1, 0], [1, 2, 0], [0, 0, 1], [0, 1, 1], [1, 0, 0]]), "column 2 holds '2'.* of 0 and 1"),
        ("id,cat,dog\n0,1,1\n1,0,n/a\n", "column dog holds 'n/a'"),
        ("id,label\na,emu\nb,cat\nc,cat\nd,dog\ne,dog\nf,cat\n", "6 labels, but there are 5"),
    ],
)
def test_bad_labels(file, content, message):
    with pytest.raises(ValueError, match=message):
        read_labels(file(content), n_rows=5)


@pytest.mark.parametrize(
    "content",
    [
        "0,1,1\n2,4,0\n",
        "0 1 1\n2 4 -1\n",
        "i;j;is_neighbor\n0;1;TRUE\n2;4;False\n",
        "Pairs\nsimilar,first,second\nyes,0,1\nno,2,4\n",
        ",u,v,w\n0,0,1,1\n1,2,4,0\n",
        "0E+00,1.0,1\n2,4,0\n",
        "a,b,1\nc,e,0\n",
        "first,second,verdict\n0,1,1\n2,4,0\n",
        "second,note,is_neighbor,first\n1,x,1,0\n4,y,0,2\n",
        np.array([[0, 1, 1], [2, 4, 0]], float),
    ],
    ids=range(10),
)
def test_pairs(file, content):
    ids = np.array(list("abcde"), object) if "c,e" in str(content) else None
    assert [part.tolist() for part in read_pairs(file(content), n_rows=5, ids=ids)] == [[0, 2], [1, 4], [True, False]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0,1\n2,3\n", "three columns"),
        ("1,5,1\n2,3,0\n", "seems to count from 1"),
        ("0,1,1\n2,3,0.5\n", "line 2 has '0.5' for is_neighbor"),
        ("0,1,1\n2,,0\n", "line 2 lacks"),
        ("a,b,1\nc,d,0\n", "the vectors have no ids"),
    ],
)
def test_bad_pairs(file, content, message):
    with pytest.raises(ValueError, match=message):
        read_pairs(file(content), n_rows=5)


@pytest.mark.parametrize(
    ("name", "content", "ids"),
    [
        ("a.txt", "a, b.jpg\n\n007\r\nc d\n", ["a, b.jpg", "007", "c d"]),
        ("a.txt", "the\nid\nof\n", ["the", "id", "of"]),
        ("a.txt", "ID\n5\n6\n", ["5", "6"]),
        ("a.csv", "id,score\n5,1.5\n6,2.5\nsum,4\n", ["5", "6", "sum"]),
        ("a.csv", "x7\n5\n6\n", ["x7", "5", "6"]),
        ("a.txt", "# 1.jpg\n5\n#\n", ["# 1.jpg", "5", "#"]),
        ("a.csv", 'query,rank,id,distance\n0,1,\'=x,3\n0,2,"a,b",4\n', ["=x", "a,b"]),
        ("", np.array([5, 2**62]), ["5", str(2**62)]),
    ],
)
def test_id_lists(file, name, content, ids):
    assert read_ids(file(content, name)) == ids


def test_a_word_above_numbers_is_a_heading_only_where_it_cannot_be_an_id(file):
    assert read_ids(file("sku\n5\n6\n"), are_numbers=True) == ["5", "6"]
    with pytest.raises(ValueError, match="line 3 has no id"):
        read_ids(file("id,score\n5,1\n,2\n6,3\n"))


def test_ground_truth(file):
    truth = np.array([[3, 1], [0, 2], [4, 1]], "<u4")
    with_distances = struct.pack("<II", 3, 2) + truth.tobytes() + np.ones(6, "<f4").tobytes()
    for path in (file(with_distances, "a.ibin"), file("3,1\n0,2\n4,1\n"), file(truth)):
        assert np.array_equal(read_ground_truth(path), truth)
    with pytest.raises(ValueError, match="whole numbers"):
        read_ground_truth(file(truth / 2))
    with pytest.raises(ValueError, match="line 2 holds 'n/a'"):
        read_ground_truth(file("3,1\n0,n/a\n4,1\n"))


@pytest.mark.parametrize("text", ["=1+1", "+1", "-x", "@a", " =x", "\tx", "'=x"])
def test_text_does_not_become_a_formula(text):
    assert as_text(text) == f"'{text}" and from_text(as_text(text)) == text
    assert [as_text(cell) for cell in ("plain", "'tis", -3, -0.5)] == ["plain", "'tis", -3, -0.5]
