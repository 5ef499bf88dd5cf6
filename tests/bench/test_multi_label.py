"""The protocol of papers on deep hashing, against the few lines with which those papers score."""

import numpy as np
import pandas as pd
import pytest

from evohash import benchmark
from evohash.cli.app import run

RNG = np.random.default_rng(0)
TAGS = np.eye(6, dtype=bool)[RNG.integers(6, size=330)] | (RNG.random((330, 6)) < 0.1)
ROWS = (TAGS @ RNG.normal(size=(6, 12)) + RNG.normal(size=(330, 12))).astype(np.float32)
BITS = ROWS[:, :9] > 0
MEASURES = ("map", "map_at_k", "map_at_k_by_hits", "precision_at_n")


def scores(labels, query_labels, **options):
    given = {"queries": ROWS[:30], "codes": {"mine": (BITS[30:], BITS[:30])}, "map_at": 40, "precision_at": 15}
    return benchmark(ROWS[30:], labels=labels, query_labels=query_labels, **{"methods": []} | given | options)


def obvious(query, rng):
    distances = (BITS[30:] != BITS[query]).sum(axis=1)
    hits = (TAGS[30:] & TAGS[query]).any(axis=1)[np.argsort(distances + rng.random(300))]
    precisions = hits * hits.cumsum() / np.arange(1, 301)
    first = precisions[:40].sum()
    return precisions.sum() / hits.sum(), first / min(40, hits.sum()), first / max(hits[:40].sum(), 1), hits[:15].mean()


def test_the_measures_are_the_means_over_random_orders_of_the_ties():
    (row,), rng = scores(TAGS[30:], TAGS[:30]), np.random.default_rng(1)
    expected = np.mean([obvious(query, rng) for query in range(30) for _ in range(100)], axis=0)
    assert [row[name] for name in MEASURES] == pytest.approx(expected, abs=5e-3)
    assert row["protocol"] == "multi-label"
    assert row["map_at_k_by_hits"] > row["map_at_k"] + 0.1


def test_lists_and_files_of_labels_score_as_a_table_does(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    lists = [list(np.array(["ant", "bee", "cat", "dog", "emu", "fox"])[marks]) for marks in TAGS]
    (expected,) = scores(TAGS[30:], TAGS[:30])
    for name, part in {"base": slice(30, None), "queries": slice(30)}.items():
        pd.DataFrame({"label": map("|".join, lists[part])}).to_csv(f"{name}.csv")
        np.savetxt(f"{name}.txt", TAGS[part], "%d")
        np.save(f"{name}.npy", ROWS[part])
    for labels in [(lists[30:], lists[:30]), ("base.csv", "queries.csv"), ("base.txt", "queries.txt")]:
        assert scores(*labels)[0]["map"] == expected["map"]
    command = "bench base.npy --queries queries.npy --labels base.txt --query-labels queries.txt --methods lsh --bits 8"
    assert run(f"{command} --map-at 40 --precision-at 15".split()) == 0
    assert {"MAP@40", "MAP@40 divided by the hits found", "Precision at 15"} <= {*capsys.readouterr().out.splitlines()}


def test_columns_are_matched_by_name_and_rows_by_id(tmp_path):
    frame, (expected,) = pd.DataFrame(TAGS, columns=list("abcdef")).astype(int), scores(TAGS[30:], TAGS[:30])
    base, queries = frame[30:].reset_index(drop=True), frame.iloc[:30, ::-1]
    assert scores(base, queries)[0]["map"] == expected["map"]
    files = tmp_path / "base.csv", tmp_path / "queries.csv"
    for path, part in zip(files, (base, queries), strict=True):
        part[::-1].to_csv(path, index_label="id")
    assert scores(*files)[0]["map"] == expected["map"]
    queries.rename(columns={"a": "z"}).to_csv(files[1])
    for labels in (files, (base, queries.rename(columns={"a": "z"}))):
        with pytest.raises(ValueError, match=r"(?i)only.* or only.*a.*z"):
            scores(*labels)


def test_methods_learn_from_the_labels_that_they_may_see():
    class Spy:
        n_bits = 9

        def fit(self, X, y):
            seen.append(y)

        def transform(self, X):
            return X[:, :9] > 0

    seen = []
    spy, ssh, given = scores(TAGS[30:], TAGS[:30], methods=[Spy, "ssh"], n_labels=100)
    assert (spy["uses_labels"], ssh["uses_labels"], spy["map"]) == (True, True, given["map"])
    shown = seen[0].any(axis=1)
    assert shown.sum() == 100
    np.testing.assert_array_equal(seen[0][shown], TAGS[30:][shown])
