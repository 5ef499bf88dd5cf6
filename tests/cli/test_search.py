"""search --text, the flags that index a field for it, and search --distance."""

import json
from pathlib import Path

import numpy as np
import pytest

BODIES = ["wing flutter", "part AB-1234", "the wing of a glider", "北京大学"]


@pytest.fixture
def notes(cli):
    rows = [
        {"id": f"n{number}", "embedding": np.eye(4)[number].tolist(), "Body": body, "year": 2020 + number}
        for number, body in enumerate(BODIES)
    ]
    Path("notes.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    Path("query.jsonl").write_text(json.dumps(rows[2]) + "\n")


def hits(cli, line, *more):
    return [(row["query"], row["id"]) for row in json.loads(cli(f"{line} --format json", *more).out)]


def test_words_alone_and_with_vectors(cli, notes):
    assert "Indexed for search --text: Body." in cli("build notes.jsonl -o db --index-text body").err
    lines = cli("search db --show body --text", "Wings fluttering").out.splitlines()
    assert lines[0].split() == ["query", "rank", "id", "score", "Body"] and lines[1].endswith("wing flutter")
    assert hits(cli, "search db --text ab1234 --text 北京 --text -") == [(0, "n1"), (1, "n3")]
    assert hits(cli, "search db --text wing --where year>2020") == [(0, "n2")]
    assert hits(cli, "search db query.jsonl --text AB-1234 -k 2") == [("n2", "n1"), ("n2", "n2")]
    cli("remove db n1")
    assert "No rows were found" in cli("search db --text AB-1234").err


def test_a_collection_is_indexed_later(cli, notes):
    cli("build notes.jsonl -o db")
    cli("search db --text wing", fails="evohash compact db --index-text FIELD")
    cli("compact db --index-text title", fails="--index-text names the unknown field 'title'")
    cli("compact db --index-text year", fails="holds no text")
    cli("compact db --index-text all")
    assert hits(cli, "search db --text wing") == [(0, "n0"), (0, "n2")]
    cli("search db", fails="--text")
    cli("search db notes.jsonl --text wing", fails="--text once for each row")
    cli("search db --text wing --radius 0", fails="--radius does not go with --text")
    cli("search db --text wing --recall 0.9", fails="--recall is for a search with vectors")
    cli("search db base.npy --text wing", fails="base.npy")
    cli("build base.npy -o bare --index-text all", fails="needs a field of text")
    assert not Path("bare").exists()


def test_rows_within_a_distance(cli, notes):
    cli("build notes.jsonl -o db")
    assert hits(cli, "search db query.jsonl --distance 1.4") == [("n2", "n2")]
    assert hits(cli, "search db query.jsonl --distance 1.5 --where year>2021") == [("n2", "n2"), ("n2", "n3")]
    cli("search db query.jsonl --distance 1 -k 2", fails="does not go with -k")
    cli("search db query.jsonl --distance 1 --radius 0", fails="--radius does not go with --distance")
    cli("search db query.jsonl --distance nan", fails="distance")
