"""The recall of a filtered search, also where the filter shuts out the rows near the query.

    python benchmarks/filter_recall.py [SET ...] [--tuning]

"topic" is a row's cluster, one of 50. "near" filters keep the topics nearest to the queries, and "far" ones the
furthest, so each set of queries comes from one topic. "outside" leaves out just the nearest topics.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator

import numpy as np
from common import load
from sklearn.cluster import MiniBatchKMeans
from vector_sets import SETS, job_named

import evohash
from evohash.vectors.metric import Metric

N_TOPICS, GROUPS, QUERIES_IN_A_GROUP = 50, 10, 30
RECALLS = (0.9, 0.99)


def topics_of(rows: np.ndarray, metric: Metric) -> tuple[MiniBatchKMeans, np.ndarray]:
    model = MiniBatchKMeans(N_TOPICS, n_init=1, random_state=0).fit(metric.points(rows[:20_000]))
    return model, np.concatenate([model.predict(metric.points(part)) for part in np.array_split(rows, 20)])


def filters(by_distance: list[int]) -> Iterator[tuple[str, dict]]:
    for share in (0.9, 0.5, 0.1, 0.02, 0.005, 0.0001):
        yield f"random {share:.2%}", {"price": {"$lt": share}}
    yield "near 1", {"topic": by_distance[0]}
    for count in (1, 5):
        yield f"outside {count}", {"topic": {"$nin": by_distance[:count]}}
    for count in (25, 5, 1):
        yield f"far {count}", {"topic": {"$in": by_distance[-count:]}}
    yield "middle 1", {"topic": by_distance[N_TOPICS // 2]}


def measure(db: evohash.Collection, model: MiniBatchKMeans, queries: np.ndarray, metric: Metric, k: int) -> None:
    own, results = model.predict(metric.points(queries)), {}
    for topic in np.argsort(-np.bincount(own))[: 2 * GROUPS : 2]:
        group = queries[own == topic][:QUERIES_IN_A_GROUP]
        by_distance = np.argsort(model.transform(model.cluster_centers_[[topic]])[0]).tolist()
        for name, where in filters(by_distance):
            true = db.search(group, k, where=where, recall=1)[0]
            for recall in RECALLS:
                start = time.thread_time()
                found = np.vstack([db.search(query, k, where=where, recall=recall)[0] for query in group])
                seconds = (time.thread_time() - start) / len(group)
                results.setdefault(name, {}).setdefault(recall, []).append((np.mean(found <= true[:, -1:]), seconds))
    for name, by_recall in results.items():
        means = {recall: np.mean(pairs, axis=0) for recall, pairs in by_recall.items()}
        print(f"  {name:<14}", *(f"{asked}: {got:.3f} in {t * 1000:5.2f} ms " for asked, (got, t) in means.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="*", default=["photo-sift", "glosses", "terms"])
    parser.add_argument("--tuning", action="store_true", help="use the queries that are set aside for tuning")
    parser.add_argument("-k", type=int, default=10)
    options = parser.parse_args()
    for name in options.sets:
        job = job_named(name, 3000)
        queries = np.float32(load(SETS[name][1])[:3000]) if options.tuning else job.queries
        metric = Metric.named(job.metric)
        model, topics = topics_of(job.rows, metric)
        with tempfile.TemporaryDirectory() as folder:
            with evohash.Collection.create(folder, metric=job.metric) as db:
                db.add(job.rows, fields={"topic": topics, "price": np.random.default_rng(0).random(len(topics))})
            print(f"{name}, k = {options.k}", flush=True)
            with evohash.Collection.open(folder, n_jobs=1) as db:
                measure(db, model, queries, metric, options.k)


if __name__ == "__main__":
    main()
