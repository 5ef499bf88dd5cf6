import gzip
import io
import json

import numpy as np
import pandas as pd
import pytest

from evohash import read_vectors

X = (np.random.default_rng(0).normal(size=(12, 5)) * [1, 1, 1, 30, 2000]).round(4)
WORDS = ["apple", "pear", "007", "fig", "lime", "kiwi", "date", "pêche", "#1", "grape", "nan", "lemon"]
NAMES = ["f0", "f1", "f2", "f3", "f4"]
FRAME = pd.DataFrame(X, columns=NAMES)
NAMED = FRAME.set_axis(pd.Index(WORDS, name="id")).to_csv()
PLAIN = FRAME.to_csv(index=False, header=False)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def read(tmp_path, text, name="a.csv", **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_vectors(tmp_path / name, **options)


def saved(**options):
    file = io.StringIO()
    np.savetxt(file, X, **options)
    return file.getvalue()


def per_row(template, between=","):
    return "".join(template.format(w, between.join(map(str, row))) + "\n" for w, row in zip(WORDS, X, strict=True))


HABITS = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "spaces": lambda text: text.replace(",", " "),
    "padded": lambda text: text.replace(",", " , "),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": lambda text: text.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": lambda text: "".join(
        ",".join(f'"{cell}"' for cell in line.split(",")).replace(".", ",") + "\n" for line in text.splitlines()
    ),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n,,,,\n\n"),
    "comments": lambda text: "# made by a script, version 2\n" + text,
    "excel's hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "closing separator": lambda text: text.replace("\n", ",\n"),
    "no last newline": str.rstrip,
    "typographic minus": lambda text: text.replace("-", "\u2212"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("habit", HABITS)
def test_habits_of_saving_change_nothing(tmp_path, habit):
    table = read(tmp_path, HABITS[habit](NAMED), "named.csv")
    assert np.array_equal(table.vectors, X.astype(np.float32))
    assert table.ids.tolist() == WORDS and table.columns == NAMES
    table = read(tmp_path, HABITS[habit](PLAIN), "plain.csv")
    assert np.array_equal(table.vectors, X.astype(np.float32)) and table.ids is None and table.columns is None


ROWS = list(range(12))
LAYOUTS = {
    "pandas": (FRAME.to_csv(), ROWS, NAMES),
    "pandas twice": (FRAME.reset_index(names="Unnamed: 0").to_csv(), ROWS, NAMES),
    "pandas without names": (pd.DataFrame(X).to_csv(), ROWS, None),
    "pandas without names or index": (pd.DataFrame(X).to_csv(index=False), None, None),
    "pandas' numbers in another order": (pd.DataFrame(X)[[3, 1, 0, 4, 2]].to_csv(), ROWS, None),
    "pandas without header": (FRAME.to_csv(header=False), ROWS, None),
    "index and id": (FRAME.assign(ID=WORDS).to_csv(), WORDS, NAMES),
    "R": (NAMED.removeprefix("id,"), WORDS, NAMES),
    "savetxt": (saved(), None, None),
    "savetxt with header": (saved(header=",".join(NAMES), delimiter=","), None, NAMES),
    "savetxt with spaced header": (saved(header=" ".join(NAMES)), None, NAMES),
    "aligned": (saved(fmt="%14.4f"), None, None),
    "thousands": (FRAME.map("{:,.4f}".format).to_csv(index=False), None, NAMES),
    "R with spaces": (FRAME.set_axis(WORDS).to_csv(sep=" ", quoting=2, index_label=False), WORDS, NAMES),
    "title": ("Embeddings of 2024,,,,\nExported on 3 May\nRows:,12\n\n" + NAMED, WORDS, NAMES),
    "title as wide as the header": ("Made by,Ann\nid,v\n" + per_row('{},"[{}]"'), WORDS, None),
    "groups above the header": (",first,,second,,\n" + NAMED, WORDS, NAMES),
    "printed arrays of two lines": (per_row('{},"[{} \n ]"', " "), WORDS, None),
    "printed arrays alone": ("v\n" + per_row('"[{1}]"', "\n "), None, None),
    "quoted list": ("id,embedding\r\n" + per_row('{},"[{}]"', ", "), WORDS, None),
    "list alone": (per_row("[{1}]"), None, None),
    "list after a colon": (per_row("{}:[{}]"), WORDS, None),
    "postgres array": (per_row('{},"{{{}}}"'), WORDS, None),
    "commas after a tab": (per_row("{}\t{}"), WORDS, None),
    "spaces after a tab": (per_row("{}\t{}", " "), WORDS, None),
    "printed array": ("name,v\n" + per_row('{},"[{}]"', "\n "), WORDS, None),
    "glove": (per_row("{} {}", " "), WORDS, None),
    "word2vec": ("12 5\n" + per_row("{} {} ", " "), WORDS, None),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(tmp_path, layout):
    text, ids, columns = LAYOUTS[layout]
    table = read(tmp_path, text)
    assert np.array_equal(table.vectors, X.astype(np.float32))
    assert (None if table.ids is None else table.ids.tolist(), table.columns) == (ids, columns)


def test_words_may_look_like_anything(tmp_path):
    words = [",", '"', "#", ". . .", "1990", "no\xa0break", "[", "id", "at a@b.c", "total", ";", "sum"]
    text = "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in zip(words, X, strict=True))
    table = read(tmp_path, text, "glove.txt")
    assert table.ids.tolist() == words and np.array_equal(table.vectors, X.astype(np.float32))


@pytest.mark.parametrize("template", ["row {}", "{} b", "a {} 2 3", "x;{}|y"])
@pytest.mark.parametrize("place", [0, 12])
@pytest.mark.parametrize("header", [True, False])
def test_separators_within_ids_do_not_cut_the_line(tmp_path, template, place, header):
    frame, ids = pd.DataFrame(X.T).add_prefix("f"), [template.format(row) for row in range(5)]
    expected = frame.to_numpy(np.float32)
    frame.insert(place, "id", ids)
    table = read(tmp_path, frame.to_csv(index=False, header=header))
    assert np.array_equal(table.vectors, expected) and table.ids.tolist() == ids


def test_word2vec_whose_words_are_numbers(tmp_path):
    table = read(tmp_path, "2 3\n17 1 2 3\n4 5 6 7\n", "nodes.emb")
    assert table.ids.tolist() == [17, 4] and table.vectors.tolist() == [[1, 2, 3], [5, 6, 7]]


SMALL = ["0,1,2,3,4,5\n6,7,8,9,10,11\n", "3,1,2\n", "1,2\n3,4\n", "1,2,3\n0.5,0.2,0.1\n"]


@pytest.mark.parametrize("text", [*SMALL, "1,0\n0.6,0.8\n", "1,0,2,4,3\n5,3,2,8,1\n7,7,1,0,2\n9,1,4,4,6\n"])
def test_small_tables_keep_every_row(tmp_path, text):
    assert np.allclose(read(tmp_path, text).vectors, np.loadtxt(io.StringIO(text), delimiter=",", ndmin=2))


def test_transposing_swaps_ids_and_column_names(tmp_path):
    table = read(tmp_path, FRAME.set_axis([f"s{row}" for row in ROWS]).T.to_csv(), transpose=True)
    assert np.array_equal(table.vectors, X.astype(np.float32)) and (table.ids[3], table.columns) == ("s3", NAMES)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('id,embedding\na,\nb,"[1,2,3]"\nc,"[4,5,6]"\n', 2),
        ('sku,v\na,failed\nb,"[1,2,3]"\nc,"[4,5,6]"\n', 2),
        (',v\n0,NA\n1,"[1,2,3]"\n2,"[4,5,6]"\n', 2),
        ('a,\nb,"[1,2,3]"\nc,"[4,5,6]"\n', 1),
        ('doc1,failed\ndoc2,"[1,2,3]"\ndoc3,"[4,5,6]"\n', 1),
        ("f0,f1,f2\n0.1,0.2,0.3\n0.4,0.5,oops\n", 3),
        ("a,b\n0.1,(0.2)\n0.4,(0.5)\n", 2),
        ("a,red,big,old,NA,NA\nb,red,big,new,0.1,0.2\nc,tan,big,new,0.3,0.4\n", 1),
        ('a,"[1,2"\nb,"[1,2,3]"\nc,"[4,5,6]"\n', 1),
        ('v\n""\n"[1,2,3]"\n"[4,5,6]"\n', 2),
        (NAMED.replace("\napple", "\n#2,,,0.9,,\napple"), 2),
        (NAMED.replace("\napple", "\nunit,m,kg,s,A,K\napple"), 2),
        (NAMED.replace("\nkiwi", "\n#2,,,0.9,,\nkiwi"), 7),
        (NAMED.replace("\nkiwi", "\nid,f0,f1,f2,f3,f4\nkiwi"), 7),
        (2 * pd.DataFrame(X).to_csv(index=False), 14),
        (NAMED + "# the end\n", 14),
        (NAMED + f"Total,{','.join(map(str, X.sum(axis=0).round(2)))}\n", 14),
        ("NA,NA,NA,NA,NA\n" + PLAIN, 1),
        ("#DIV/0!,#DIV/0!,#REF!,#N/A,#NAME?\n" + PLAIN, 1),
        ("Embeddings\n" + PLAIN, 1),
        ("first\n" + per_row("{} {}", " "), 1),
        (per_row("{} {}", " ").replace("\npear", " pear"), 1),
        ("0,1,2,3,4\n5,3,2,8,1\n7,7,1,0,2\n", 1),
        ("3,1,0,4,2\n" + PLAIN, 1),
        ("0,1,2\n9,4,4\n5,5,1\n", 1),
        ("w0,failed\nw1,47,42\nw2,39,72\n", 1),
        ("failed,failed,failed,failed,failed\n" + PLAIN, 1),
        ("id,v\n" + per_row("{},[{}]"), 1),
        (NAMED.replace(",", " ").replace(".", ","), 1),
    ],
    ids=range(29),
)
def test_a_line_that_is_no_row_is_named(tmp_path, text, line):
    with pytest.raises(ValueError, match=rf"line {line}\b"):
        read(tmp_path, text)


@pytest.mark.parametrize("word", ["sum", "Total", "#2", "# 2", "word"])
@pytest.mark.parametrize("place", [0, 3])
def test_no_id_makes_a_row_a_total_or_a_comment(tmp_path, word, place):
    words = ["the", "of", "and"]
    words.insert(place, word)
    table = read(tmp_path, pd.DataFrame(X[:4], pd.Index(words, name="word"), NAMES).to_csv())
    assert table.ids.tolist() == words and np.array_equal(table.vectors, X[:4].astype(np.float32))


@pytest.mark.parametrize("decimal", [".", ","])
@pytest.mark.parametrize("separator", ["\t", ";"])
def test_an_index_and_ids_above_no_header(tmp_path, separator, decimal):
    table = read(tmp_path, FRAME.set_axis(WORDS).reset_index().to_csv(header=False, sep=separator, decimal=decimal))
    assert np.array_equal(table.vectors, X.astype(np.float32))


def test_pandas_header_above_whole_numbers(tmp_path):
    rows = np.random.default_rng(0).integers(0, 99, (9, 32))
    assert np.array_equal(read(tmp_path, pd.DataFrame(rows).to_csv(index=False)).vectors, rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NAMED.replace("0.1257", ""), "line 2, column f0 has no value"),
        (NAMED.replace("0.1257", "NaN"), r"line 2, column f0 has no value \(NaN\)"),
        (NAMED.replace("0.1257", "1e60"), "line 2, column f0 .* infinity"),
        (NAMED.replace("0.1257", "abc"), "line 2, column f0 holds 'abc'"),
        (NAMED.replace("-0.1321", "(0.1321)"), r"line 2, column f1 holds '\(0.1321\)'"),
        (PLAIN.replace("0.1257", "#DIV/0!"), "line 1, column 0 holds '#DIV/0!'"),
        (PLAIN.replace("0.1257,", ""), "line 1 has 4 values"),
        (PLAIN.replace("\n", ",nan\n"), "line 1, column 5 has no value"),
        (PLAIN + "1,2,3,4,5,6\n", "line 13 has 6 values"),
        (NAMED.replace("f4\n", "f4,f5\n"), "line 1 has 7 values"),
        (NAMED.replace("fig", '"fig'), "line 5 has a quotation mark"),
        ("a;b\n1,234;2,345\n3,456;4,567\n", "decimals or thousands"),
        ("a;b\n1,5;2,25\n3.456;4,5\n", "line 3, column a holds '3.456'"),
        ('id,v\na,"[1,2,3]"\nb,"[1,2]"\n', "line 3 has 2 values, not 3"),
        ("id,v\na,[0.1 0.2 ... 0.8 0.9]\n", "shortened when it was printed"),
        ("13 5\n" + per_row("{} {}", " "), "promises 13 vectors, but it has 12"),
        ("id,f0,f1\n", "no rows of numbers"),
        (NAMED.encode("utf-16"), "not UTF-8"),
        (NAMED.encode("cp1252"), "not UTF-8"),
    ],
    ids=range(19),
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


RECORDS = [
    {"id": word, "embedding": row, "year": 2000 + len(word)} for word, row in zip(WORDS, X.tolist(), strict=True)
]


def json_lines(records):
    return "".join(json.dumps(record) + "\n\n" for record in records)


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (json_lines(RECORDS), WORDS),
        (json_lines(X.tolist()), None),
        (json_lines({"id": record["id"], "data": {"v": record["embedding"]}} for record in RECORDS), WORDS),
        (json_lines({**record, "embedding": str(record["embedding"])} for record in RECORDS), WORDS),
        (FRAME.assign(id=WORDS).to_json(orient="records", lines=True), WORDS),
        (json.dumps(RECORDS, indent=1), WORDS),
        (json.dumps({"model": "m", "data": RECORDS}), WORDS),
        (json.dumps({"ids": WORDS, "embeddings": X.tolist()}), WORDS),
        (json.dumps(dict(zip(WORDS, X.tolist(), strict=True))), WORDS),
    ],
    ids=range(9),
)
def test_json(tmp_path, text, ids):
    table = read(tmp_path, text, "a.jsonl")
    assert np.array_equal(table.vectors, X.astype(np.float32))
    assert (None if table.ids is None else table.ids.tolist()) == ids


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ('{"id": "x", "embedding": [1, 2]}', "line 25 has 2 values, not 5"),
        ('{"id": "x", "embedding": [1, 2, null, 4, 5]}', "line 25, column embedding, value 2 has no value"),
        ('{"id": "x"}', "line 25 has no list of numbers under 'embedding'"),
        ('{"embedding": [1, 2, 3, 4, 5]}', "line 25 has no id"),
        ('{"id": "x", "embedding": [1, 2', "line 25 is not JSON"),
        ("[" * 100_000, "line 25 is nested too deeply"),
    ],
    ids=range(6),
)
def test_bad_json(tmp_path, last, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, json_lines(RECORDS) + last, "a.jsonl")


BY_ID = dict(zip(WORDS, X.tolist(), strict=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(BY_ID).replace('"fig"', '"pear"'), "the key 'pear' twice"),
        (json.dumps(BY_ID | {"fig": None}), "record 3 .* has no list"),
        (json.dumps(BY_ID | {"fig": [1, 2]}), "record 3 .* has 2 values"),
        (json.dumps([None, *RECORDS]), "record 0 .* has no list"),
        (json.dumps({"data": [{"id": "x"}, *RECORDS]}), "record 0 .* has no list"),
        (json.dumps({"embeddings": [None, *X.tolist()]}), "record 0 .* has no list"),
        (json.dumps({"query": X[0].tolist(), "data": RECORDS}), "records lie within an object"),
        (json.dumps({"a": {"f0": 0.1, "f1": 0.2}, "b": {"f0": 0.3}}), "records lie within an object"),
        (FRAME.to_json(orient="index"), "may name columns or rows"),
        (json_lines([{"a": [{"v": [1, 2]}]}] * 9000 + [{"a": [{"v": [1, 2]}, {"v": [3, 4]}]}]), r"a\[1\]\.v"),
    ],
    ids=range(10),
)
def test_no_record_is_passed_over(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text, "a.json")
