"""Quality and speed of search by keywords, beside a plain FTS5 query: keywords.py [COPIES]

It needs the NPL test collection (Vaswani and Cameron) as Terrier distributes it, gzipped, in the folder `npl` of
EVOHASH_TEST_DATA. The first run embeds it with MiniLM, and needs the packages that make_data.py lists.
With COPIES, the abstracts are stored so many times over, and only the times mean anything.
"""

import gzip
import os
import re
import sqlite3
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from common import DATA, cpu_seconds
from make_data import minilm

import evohash

K, FUSED_ROWS, RANK_CONSTANT, REPEATS = 10, 100, 60, 3


def read(name: str) -> str:
    return gzip.decompress(Path(os.environ.get("EVOHASH_TEST_DATA", DATA), "npl", f"{name}.gz").read_bytes()).decode()


def embedded(name: str, texts: list[str]) -> np.ndarray:
    if not (path := DATA / f"{name}.npy").exists():
        order = np.argsort(list(map(len, texts)), kind="stable")
        np.save(path, minilm([" ".join(texts[i].split()) for i in order], 256)[np.argsort(order)])
    return np.load(path)


def ndcg(found: list[list[int]], relevant: list[set[int]]) -> float:
    discounts = 1 / np.log2(np.arange(K) + 2)
    gains = [discounts[: len(ids)] @ [id in true for id in ids] for ids, true in zip(found, relevant, strict=True)]
    return float(np.mean([gain / discounts[: len(true)].sum() for gain, true in zip(gains, relevant, strict=True)]))


def main(copies: int, folder: Path) -> None:
    numbers, texts = zip(*re.findall(r"<DOCNO>(\d+)</DOCNO>(.*?)</DOC>", read("doc-text.trec"), re.S), strict=True)
    topics = dict(re.findall(r"<num>(\d+)</num><title>(.*?)</title>", read("query-text.trec"), re.S))
    judged, row_of = defaultdict(set), {number: row for row, number in enumerate(numbers)}
    for topic, _, number, _ in map(str.split, read("qrels").splitlines()):
        judged[topic].add(row_of[number])
    relevant, rows = [judged[topic] for topic in topics], np.tile(embedded("npl", list(texts)), (copies, 1))
    queries, texts = (
        list(zip(topics.values(), embedded("npl-queries", list(topics.values())), strict=True)),
        texts * copies,
    )

    sql = sqlite3.connect(folder / "plain.sqlite")
    sql.execute("CREATE VIRTUAL TABLE plain USING fts5(body, tokenize=porter)")
    with sql:
        plain_seconds = cpu_seconds(
            lambda: sql.executemany("INSERT INTO plain (rowid, body) VALUES (?, ?)", enumerate(texts))
        )
    with evohash.Collection.create(folder / "db", metric="cosine", n_jobs=1) as db:
        db.add(rows, fields={"body": texts})
        before, own_seconds = db.info()["bytes"], cpu_seconds(lambda: db.index_text("body"))
        share = (db.info()["bytes"] - before) / sum(map(len, texts))
        print(f"Indexing {len(db):,} rows: {own_seconds:.2f} s, and plain FTS5 {plain_seconds:.2f} s.")
        print(f"The index has {share:.0%} of the text's size.")

    def plain(db, text, vector, k=K):
        words = " OR ".join(f'"{word}"' for word in dict.fromkeys(re.findall(r"\w+", text)))
        return [row for (row,) in sql.execute("SELECT rowid FROM plain(?) ORDER BY bm25(plain) LIMIT ?", (words, k))]

    def plain_fused(db, text, vector):
        scores = defaultdict(float)
        for ranking in (plain(db, text, vector, FUSED_ROWS), db.search(vector, FUSED_ROWS)[1][0].tolist()):
            for rank, row in enumerate(ranking, 1):
                scores[row] += 1 / (RANK_CONSTANT + rank)
        return sorted(scores, key=scores.get, reverse=True)[:K]

    def measure(find, queries_per_opening: int) -> tuple[list[list[int]], float]:
        """Opening forgets all words, as a commit does."""
        found, seconds = [], 0.0
        for start in range(0, len(queries), queries_per_opening):
            with evohash.Collection.open(folder / "db", n_jobs=1) as db:
                db.search(rows[0])
                begun = time.process_time()
                found += [list(find(db, *query)) for query in queries[start : start + queries_per_opening]]
                seconds += time.process_time() - begun
        return found, seconds * 1000 / len(queries)

    def keywords(db, text, vector):
        return db.search_text(text, K)[1][0]

    def fused(db, text, vector):
        return db.search_text(text, K, vectors=vector)[1][0]

    ways = {  # how to search, after how many queries to open anew, and the way to compare with
        "vectors": (lambda db, text, vector: db.search(vector, K)[1][0], len(queries), "vectors"),
        "plain FTS5": (plain, len(queries), "plain FTS5"),
        "keywords": (keywords, len(queries), "plain FTS5"),
        "keywords, each the first after opening": (keywords, 1, "plain FTS5"),
        "plain FTS5, fused": (plain_fused, len(queries), "plain FTS5, fused"),
        "fused": (fused, len(queries), "plain FTS5, fused"),
    }
    print(f"{'':40}  nDCG@10  CPU ms  of plain  same rows")
    rounds = [{name: measure(*way[:2]) for name, way in ways.items()} for _ in range(REPEATS if copies == 1 else 1)]
    results = {name: min((each[name] for each in rounds), key=lambda run: run[1]) for name in ways}
    for name, (found, ms) in results.items():
        baseline = ways[name][2]
        same = np.mean([len({*own} & {*other}) / K for own, other in zip(found, results[baseline][0], strict=True)])
        print(f"{name:40}  {ndcg(found, relevant):7.3f}  {ms:6.2f}  {ms / results[baseline][1]:8.2f}  {same:9.3f}")
    sql.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else 1, Path(scratch))
