import csv
import io
import json
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import evohash
from evohash.cli import search as search_command
from evohash.cli.app import run

LSH = "--method lsh --bits 32"


def found(cli, line):
    return pd.read_csv(io.StringIO(cli(f"{line} --format csv").out))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_fit_and_encode_agree_with_the_library(cli, digits):
    rows = digits[0][:300]
    assert cli("fit base.npy -o m --method ITQ --bits 12 --metric cosine").out == ""
    cli("encode m base.npy queries.npy -o codes.npy")
    hasher = evohash.make_hasher("itq", n_bits=12, metric="cosine", random_state=0).fit(rows)
    assert np.array_equal(np.load("codes.npy"), hasher.transform(digits[0][:307]))
    cli("fit base.npy -o m --method lsh", fails="--force")
    cli("fit base.npy -o m --method lsh --seed 5 --param n_bits=9 --force")
    assert (evohash.load_hasher("m").n_bits, evohash.load_hasher("m").random_state) == (9, 5)


def test_labels_and_pairs_reach_the_method(cli, digits):
    rows, labels = digits[0][:300], digits[1][:300]
    np.savetxt("labels.txt", labels, "%d")
    pairs = np.arange(299), np.arange(1, 300), labels[:-1] == labels[1:]
    np.savetxt("pairs.csv", np.transpose(pairs), "%d", ",")
    for option, given in (("--labels labels.txt", {"y": labels}), ("--pairs pairs.csv", {"pairs": pairs})):
        cli(f"fit base.npy -o m --method ssh --bits 8 --force {option}")
        expected = evohash.make_hasher("ssh", n_bits=8, random_state=0).fit(rows, **given)
        assert np.array_equal(evohash.load_hasher("m").transform(rows), expected.transform(rows))
    cli(f"fit base.npy -o n {LSH} --labels labels.txt", fails="lsh does not learn from labels")
    cli("fit queries.npy -o n --method ssh --labels labels.txt", fails="300 labels, but there are 7")


def test_search_prints_what_the_library_finds_in_any_size_of_block(cli, monkeypatch):
    cli(f"build base.npy -o db {LSH}")
    with evohash.Collection.open("db") as db:
        distances, ids = db.search(np.load("queries.npy"), 3)
        hits = db.range_search(np.load("queries.npy"), 6)
    for block in (100_000, 7):
        monkeypatch.setattr(search_command, "HITS_PER_BLOCK", block)
        table = found(cli, "search db queries.npy -k 3")
        assert list(table) == ["query", "rank", "id", "distance"] and table["rank"].tolist() == [1, 2, 3] * 7
        assert np.array_equal(table["id"], ids.ravel()) and np.array_equal(
            np.float32(table.distance), distances.ravel()
        )
        assert json.loads(cli("search db queries.npy -k 3 --format json").out) == table.to_dict("records")
        shown = [line.split() for line in cli("search db queries.npy -k 3").out.splitlines()]
        assert shown[0] == list(table) and np.allclose(np.array(shown[1:], float), table, atol=1e-3)
        table = found(cli, "search db queries.npy --radius 6")
        assert len(table) > 7 and table["id"].tolist() == [id for _, ids in hits for id in ids]
    Path("some.txt").write_text("5\n17\n")
    assert set(found(cli, "search db queries.npy --among some.txt --rank hamming")["id"]) == {5, 17}
    assert json.loads(cli("search db queries.npy --radius 0 --format json").out) == []


def test_the_life_of_a_collection(cli, digits):
    frame = pd.DataFrame(digits[0][:200]).add_prefix("p").set_axis(pd.Index([f"d{n}" for n in range(200)], name="id"))
    frame[:10].to_csv("few.csv")
    frame[10:].iloc[:, ::-1].to_csv("more.csv")
    frame[:1].rename({"d0": "d5"}).to_csv("copy.csv")
    cli(f"build few.csv -o db {LSH}")
    assert "evohash refit db" in cli("add db more.csv").err
    cli("add db copy.csv", fails="--replace")
    assert "replaced 1" in cli("add db copy.csv --replace").err
    assert found(cli, "duplicates db").values.tolist() == [[1, "d0"], [1, "d5"]]
    cli("remove db d5 d6")
    cli("remove db d7 d6", fails="d6")
    assert "refit db" not in cli("refit db --bits 24").err
    cli("compact db")
    assert "198 rows" in cli("verify db").err
    with evohash.Collection.open("db") as db:
        assert (type(db.hasher).__name__, db.hasher.n_bits, db.hasher.n_training_rows_) == ("LSH", 24, 198)
    assert np.array_equal(found(cli, "get db d150 d7").set_index("id"), frame.loc[["d150", "d7"]])
    cli("get db d150 -o row.npy")
    assert np.array_equal(np.load("row.npy"), frame.loc[["d150"]])
    nearest = found(cli, "search db more.csv -k 1")
    assert nearest["query"].tolist() == nearest["id"].tolist() == list(frame.index[10:])
    codes = next(Path("db").glob("*.codes"))
    codes.chmod(0o644)
    codes.write_bytes(bytes(255 - byte for byte in codes.read_bytes()))
    cli("verify db", fails=codes.name)


def test_codes_only_from_a_model(cli):
    cli(f"fit base.npy -o m {LSH}")
    cli("build base.npy -o db --model m --bits 8", fails="--bits cannot be used")
    cli("build base.npy -o db --model m --codes-only")
    assert "ids 300 to 306" in cli("add db queries.npy").err
    assert found(cli, "search db queries.npy -k 1 --rank hamming").distance.tolist() == [0] * 7
    cli("get db 3", fails="codes alone")
    cli("remove db abc", fails="whole numbers")


def test_ids_stay_text(cli):
    ids = ["=1+1", "[bold]x[/]", "a\x1b[2Jb", "007", ":smile:", 'q,"r"', "漢字"]
    with open("ids.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([id] for id in ids)
    cli(f"build queries.npy -o db --ids ids.csv {LSH}")
    assert [row["id"] for row in json.loads(cli("search db queries.npy -k 1 --format json").out)] == ids
    table = cli("search db queries.npy -k 1").out
    assert "[bold]x[/]" in table and ":smile:" in table and r"a\x1b[2Jb" in table and "\x1b" not in table
    Path("hits.csv").write_text(cli("search db queries.npy -k 1 --format csv").out, encoding="utf-8")
    assert ",'=1+1," in Path("hits.csv").read_text(encoding="utf-8")
    assert "holds 0" in cli("remove db --ids hits.csv").err
    cli("verify", "[red]no[/red]", fails="[red]no[/red] is not a collection")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"build nan.npy -o new {LSH}", "nan.npy holds NaN in row 250"),
        ("build nan.npy -o new --model db", "nan.npy holds NaN in row 250"),
        ("build nan.npy -o db --force --model m", "NaN"),
        ("build nan.npy -o empty --model m", "NaN"),
        ("encode m nan.npy -o new.npy", "nan.npy holds NaN in row 250"),
        ("encode m narrow.npy -o new.npy", "narrow.npy has 5 features"),
        ("encode base.npy base.npy -o new.npy", "base.npy"),
        ("encode m base.npy -o base.npy --force", "also an input"),
        ("add db nan.npy", "NaN"),
        ("add db base.npy --replace", "needs ids"),
        ("add db base.npy --prune", "for folders of pictures"),
        ("search db narrow.npy --format csv", "narrow.npy has 5 dimensions"),
        ("search db queries.npy -k 3 --radius 2", "does not go with -k"),
        ("search db queries.npy --html new.html", "built from vectors"),
        ("fit missing.npy -o new --method lsh", "missing.npy does not exist"),
        ("fit base.npy -o no/such/m --method lsh", "does not exist"),
        ("fit base.npy -o new --method ikq", "Did you mean 'itq'"),
        ("fit base.npy -o new --method lsh --param n_bit=3", "Did you mean 'n_bits'"),
        ("fit base.npy -o new --method lsh --param 3", "NAME=VALUE"),
        ("fit base.npy -o new --method lsh --jobs 0", "n_jobs"),
        ("fit base.npy -o db --method lsh --force", "is a folder"),
        (f"build twice.csv -o new {LSH}", "'a' occurs more than once"),
        (f"build base.npy -o db {LSH}", "--force"),
        (f"build base.npy -o . --force {LSH}", "not a collection"),
        (f"build base.npy -o base.npy --force {LSH}", "not a collection"),
        ("build base.npy -o db --force --model db", "would delete the input"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(cli, line, message):
    rows = np.load("base.npy")
    np.save("narrow.npy", rows[:, :5])
    rows[250, 3] = np.nan
    np.save("nan.npy", rows)
    Path("twice.csv").write_text("id,x,z\na,1.5,2.5\na,3.5,1.5\n")
    os.mkdir("empty")
    evohash.make_hasher("lsh", n_bits=8, random_state=0).fit(rows[:20]).save("m")
    cli("build queries.npy -o db --model m")
    before = contents("."), sorted(Path().rglob("*"))
    cli(line, fails=message)
    assert (contents("."), sorted(Path().rglob("*"))) == before


def test_force_replaces_a_collection_and_nothing_else(cli):
    os.mkdir("db")
    cli(f"build queries.npy -o db {LSH}")
    Path("db/thesis.tex").write_text("years of work")
    cli(f"build base.npy -o db --force {LSH}", fails="thesis.tex")
    os.remove("db/thesis.tex")
    os.symlink("db", "link")
    cli(f"build base.npy -o link --force {LSH}")
    assert "300 rows" in cli("verify db").err and sorted(os.listdir()) == ["base.npy", "db", "link", "queries.npy"]


def test_a_quoted_pattern_names_shards(cli):
    cli(f"build *.npy -o db {LSH}")
    assert found(cli, "search db queries.npy -k 1")["id"].tolist() == list(range(300, 307))


def test_demo_prints_what_it_measured(cli):
    lines = [line.split() for line in cli("demo --method itq").out.splitlines()]
    figures = {line[0]: list(map(float, line[1:3])) for line in lines if line[:1] in (["lsh"], ["itq"])}
    assert 0.2 < figures["lsh"][0] < figures["itq"][0] < 1 and 0.5 < figures["lsh"][1] < figures["itq"][1] <= 1


def test_siftsmall_from_end_to_end(cli, real_data):
    folder = real_data / "siftsmall"
    cli("build -o db --method itq", str(folder / "siftsmall_base.fvecs"))
    out = cli("search --shortlist 500 --format csv db", str(folder / "siftsmall_query.fvecs")).out
    ids = pd.read_csv(io.StringIO(out))["id"].to_numpy().reshape(100, 10)
    truth = evohash.read_vectors(folder / "siftsmall_groundtruth.ivecs").vectors[:, :10]
    assert np.mean([np.isin(true, row) for true, row in zip(truth, ids, strict=True)]) >= 0.9


def test_brackets_in_a_folders_name_are_no_pattern(cli):
    for folder, name in [("run [1]", "queries.npy"), ("run 1", "base.npy")]:
        os.mkdir(folder)
        os.rename(name, f"{folder}/0.npy")
    assert "Stored 7 " in cli("build -o db", "run [1]/*.npy", *LSH.split()).err
    assert "Stored 300 " in cli("build -o other", "run [0-9]/*.npy", *LSH.split()).err


def test_a_tilde_is_the_home_folder_in_every_path(cli, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(home))
    os.rename("base.npy", home / "base.npy")
    (home / "ids.txt").write_text("5\n")
    for line in [
        "fit ~/base.npy --output=~/m --method lsh",
        "build ~/base.npy -o ~/db --model ~/m",
        "get ~/db --ids ~/id*.txt -o ~/row.npy",
        "backup ~/db ~/copy",
        "export ~/copy -o ~/codes.csv",
    ]:
        cli(line)
    assert {"m", "db", "row.npy", "copy", "codes.csv"} < set(os.listdir(home)) and not os.path.exists("~")
    os.mkdir("~")
    cli("build queries.npy -o ./~/db --model ~/m --force")
    assert "300 rows" in cli("verify ~/db").err and "7 rows" in cli("verify ./~/db").err


@pytest.mark.parametrize("more", ["--bits 8", "--seed 1", "--method lsh", "--param n_steps=1", "--codes-only"])
def test_build_learns_a_model_only_when_asked(cli, monkeypatch, more):
    monkeypatch.setattr(evohash.RankHash, "fit", lambda *_, **__: sys.exit(7))
    cli("build base.npy -o db --metric cosine")
    with evohash.Collection.open("db") as db:
        assert db.hasher is None and db.search(2 * np.load("base.npy")[5], 1)[0] == pytest.approx(0, abs=1e-6)
    assert run(f"build base.npy -o other {more}".split()) == (0 if "lsh" in more else 7)
    assert "lsh" not in more or evohash.Collection.open("other").hasher.n_bits == 64


def test_a_command_that_needs_codes_names_the_step_that_makes_them(cli):
    cli("build base.npy -o db")
    lines = [
        *(f"search db queries.npy {more}" for more in ("--radius 2", "--shortlist 50", "--rank hamming")),
        *(f"export db -o out.{suffix}" for suffix in ("npy", "csv", "parquet", "faiss", "db", "sql", "py", "onnx")),
        "export db -o out.safetensors",
        "encode db queries.npy -o codes.npy",
        "build queries.npy -o other --model db",
        "duplicates db --radius 1",
        "compact db --tables",
        "inspect db --bit 0",
    ]
    for line in lines:
        cli(line, fails="run: evohash refit db")
    cli("search db queries.npy --rank exact")
    cli(f"refit db {LSH}")
    for line in lines:
        cli(line)


def test_a_table_of_ids_brings_its_other_columns_as_fields(cli):
    for name, first in [("first.csv", 0), ("more.csv", 7)]:
        Path(name).write_text("id,year\n" + "".join(f"d{n},{2000 + n}\n" for n in range(first, first + 7)))
    assert "Kept as fields: year." in cli("build queries.npy -o db --ids first.csv").err
    cli("add db queries.npy --ids more.csv")
    assert found(cli, "get db d1 d13 --show year").year.tolist() == [2001, 2013]


def test_ids_to_search_among_that_the_collection_lacks(cli, digits):
    with evohash.Collection.create("db") as db:
        db.add(digits[0][:3], ["a", "b", "total"])
    Path("some.txt").write_text("id\na\nb\nTotal\n")
    cli("search db queries.npy --among some.txt", fails="'Total' is no id, but looks like a row of totals")
    Path("some.txt").write_text("id\na\ntotal\nz\n")
    assert "lacks 1 of these ids, such as 'z'" in cli("search db queries.npy --among some.txt").err
    assert set(found(cli, "search db queries.npy --among some.txt")["id"]) == {"a", "total"}
