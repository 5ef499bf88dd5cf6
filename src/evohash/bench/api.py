"""`evohash.benchmark`: check everything, find the ground truth, make the runs, write the reports."""

import operator
import os
import platform
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from evohash import __version__
from evohash.bench import report
from evohash.bench.cache import digest, fingerprint, kept_array, row_blocks, write_array
from evohash.bench.data import Inputs, read_inputs
from evohash.bench.experiment import Experiment, LabelCount, Split, draw_split
from evohash.bench.given_codes import GivenCodes, read_given_codes
from evohash.bench.methods import Method, check_methods, with_params
from evohash.bench.references import import_faiss
from evohash.bench.report import Results
from evohash.bench.runs import PlannedRun, Run, check_lengths, check_ranks, codes_path, plan_entries
from evohash.bench.scoring import IS_IN_BASE, check_given, truth_blocks
from evohash.bench.tables import FLATTERED
from evohash.files.shared import SharedFiles
from evohash.files.writing import write_npy
from evohash.learning.supervision import is_labelled
from evohash.metrics.precision import nearest_two_percent
from evohash.runtime.atomic import as_path
from evohash.runtime.executor import Executor, executor_of, map_here
from evohash.runtime.parameters import check_flag, check_integer, check_number
from evohash.runtime.threads import thread_count


def benchmark(
    X: Any,
    *,
    methods: Any = None,
    n_bits: int | Iterable[int] | None = None,
    n_runs: int = 1,
    random_state: int = 0,
    new_splits: bool = False,
    protocol: str | None = None,
    metric: str | None = None,
    params: Mapping[str, Any] | None = None,
    ranks: str | Iterable[str] | None = None,
    queries: Any = None,
    n_queries: int | None = None,
    train: Any = None,
    labels: Any = None,
    query_labels: Any = None,
    n_labels: int | str = 1000,
    ground_truth: Any = None,
    codes: Mapping[str, Any] | None = None,
    k: int = 10,
    shortlist: int | None = None,
    target_recall: float | None = None,
    map_at: int = 1000,
    precision_at: int = 100,
    radius: int = 2,
    output: str | os.PathLike[str] | None = None,
    plots: bool = True,
    force: bool = False,
    n_jobs: int | None = -1,
    client: Any = None,
) -> Results:
    """Compare hashing methods on `X`: every method, at every length, with every seed.

    Args:
        X: vectors, as an array, a file, a list of files or the name of a known data set.
        methods: names from `METHODS`, "faiss-itq", "faiss-pq", "faiss-opq" or "all"; classes and configured
            instances, ours or any with `n_bits`, `fit` and a `transform` to packed codes; "module:Class";
            "itq(n_rounds=5)"; or a dict of these by name. Default: rank-hash, itq, lsh, and under "recall" sign.
        n_bits: code lengths. Default: those of `codes` and of the instances, else the protocol's.
        n_runs: runs of each method and length. Their seeds count up from `random_state`, which also draws the queries.
        new_splits: each run's own seed draws its queries and labelled rows anew.
        protocol: "ece", "poster-mnist", "poster-sift", "multi-label" or "recall". Default: "recall" with ground truth,
            "poster-mnist" with classes, "multi-label" with several labels a row,
            "recall" with a target recall, else "ece".
        metric: "euclidean", "cosine" or "dot", of the methods and the ground truth. Default: the file's, or Euclidean.
        params: {"itq": {"name": value}} for one method, or {"name": value} for all the methods that have it.
        ranks: of "hamming", "weighted", "asymmetric", "planes" and "own" (the distance in the method's paper).
            Each gets a row.
        queries: an array or a file. Without it, `n_queries` random rows of `X` leave the base to be the queries.
        train: the rows to learn from, as numbers or a mask, or training vectors; an array or a file. Default: the base.
        labels, query_labels: a class, or several labels, for each row and each given query.
        n_labels: how many training rows show their labels to the methods: a number from 0, "all", or so many of
            each class, as in "100/class".
        ground_truth: for each given query, the numbers of its nearest rows, from 0 and nearest first.
        codes: another tool's codes by name: an array or a file with a code for each row, a (rows, queries) tuple
            of two, or a list of these for several lengths and seeds.
        k, shortlist: recall is the share of the `k` nearest rows among the `shortlist` nearest codes.
            The default shortlist is 1% of the base, from 100 to 1,000.
        target_recall: find the fewest bits that reach this recall within the shortlist, for each rank.
        map_at: the k of both kinds of MAP@k.
        precision_at: the N of precision at N.
        radius: the inclusive Hamming radius of `radius_precision`.
        output: a folder for the reports. Ground truth and finished runs are kept there and never repeated.
        plots: False leaves the plots and report.html out of `output`.
        force: replace the reports of another experiment in `output`.
        n_jobs: threads. With `client`, the threads of each task, by default 1.
        client: a Dask client, whose workers find the ground truth and make the runs. They must see `output`.

    Returns:
        A list with a dict for each method, length, seed and rank.
        It also has `setup`, `failures`, `target`, `targets` and `precision_curves`.
    """
    chosen = None if methods is None else with_params(check_methods(methods), params or {})
    lengths = None if n_bits is None else check_lengths(n_bits)
    ranks = None if ranks is None else check_ranks(ranks)
    counts = {"n_runs": n_runs, "k": k, "map_at": map_at, "precision_at": precision_at}
    counts |= {name: n for name, n in {"n_queries": n_queries, "shortlist": shortlist}.items() if n is not None}
    for name, count in counts.items():
        check_integer(name, count, 1)
    check_integer("radius", radius, 0)
    label_count, new_splits = LabelCount.of(n_labels), check_flag("new_splits", new_splits)
    seeds = range(check_integer("random_state", random_state, 0, 2**31 - 1 - n_runs), random_state + n_runs)
    if target_recall is not None:
        check_number("target_recall", target_recall, 0, 1, above=True)
    thread_count(n_jobs)
    plots, force, workers = check_flag("plots", plots), check_flag("force", force), executor_of(client)
    if workers and n_jobs == -1:
        n_jobs = 1  # a cluster gives each of a worker's threads a task
    folder = None if output is None else as_path(output)
    if folder is not None:
        report.check_folder(folder, force)

    inputs = read_inputs(
        X,
        protocol=protocol,
        metric=metric,
        queries=queries,
        labels=labels,
        query_labels=query_labels,
        ground_truth=ground_truth,
        train=train,
        k=k,
        asks_for_recall=target_recall is not None,
    )
    given = read_given_codes(codes or {}, inputs, lengths or [])
    if chosen is None:  # given codes of a default method's name take its place
        usual = [name for name in inputs.protocol.methods if name not in (codes or {})]
        chosen = with_params(check_methods(usual), params or {})
    if lengths is None:
        stated = {one.n_bits for one in given} | {bits for method in chosen for bits in method.lengths}
        lengths = check_lengths(stated or inputs.protocol.n_bits)
    ranks = ranks or [
        *inputs.protocol.ranks,
        *["planes"] * (target_recall is not None and inputs.protocol.name == "recall"),
    ]
    entries, failures = plan_entries(inputs, chosen, lengths, seeds, ranks, given)
    if workers and inputs.files is not None:
        inputs.files = SharedFiles.of(inputs.files, workers)
    splits = [draw_split(inputs, n_queries, label_count, seed) for seed in (seeds if new_splits else seeds[:1])]
    setup, names, truth = _describe(inputs, splits, k)
    if len(splits) > 1:
        _check_new_splits(names, given)
    setup |= {
        "labels_per_class": label_count.number if label_count.is_per_class else None,
        "new_splits": new_splits,
        "shortlist": min(shortlist or max(min(setup["base_rows"] // 100, 1000), 100, k), setup["base_rows"]),
        "target_recall": target_recall,
        "map_at": map_at,
        "precision_at": min(precision_at, setup["base_rows"]),
        "radius": radius,
        "seeds": list(seeds),
        **_environment(chosen, n_jobs),
    }
    for refused, reason in failures.items():
        warnings.warn(f"{refused} cannot run: {reason}", stacklevel=2)
    if target_recall is not None and inputs.queries is None:
        warnings.warn(FLATTERED, stacklevel=2)

    with ExitStack() as cleanup:
        home = folder or Path(cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        report.claim_folder(home, setup, force)
        draw = plots and folder is not None and report.can_draw()
        caches = [home.resolve() / report.CACHE / name for name in names]
        measures = setup["relevant_rows"], k, map_at, setup["precision_at"], radius
        experiments = [Experiment(inputs.rows, one, inputs.metric, *measures, n_jobs, bool(workers)) for one in caches]
        for experiment, split in zip(experiments, splits, strict=True):
            experiment.keep_split(split)
        runs = [Run(experiments[_run_number(entry, seeds) if len(splits) > 1 else 0], entry) for entry in entries]
        given_codes = {digest(one.codes): one.codes for one in given}
        for run in runs:
            if own := run.entry.codes_digest:
                write_array(codes_path(run.experiment, own), given_codes[own])
        if workers:
            shared = _shared_vectors(caches[0], inputs, workers)
            experiments = [replace(one, vectors=shared) for one in experiments]
            runs = [replace(run, experiment=replace(run.experiment, vectors=shared)) for run in runs]
        _find_truth(experiments, setup, truth, workers)
        records = _make_runs(runs, failures, workers, setup["training_labels"] > 0)
    results = Results(records, setup, failures, inputs.protocol.headline)
    if folder is not None:
        lists = {
            f"{part}-{seed}" if new_splits else part: numbers
            for seed, split in zip(seeds, splits, strict=False)
            for part, numbers in split.row_numbers(len(inputs.rows)).items()
        }
        report.write_reports(folder, results, lists, draw=draw)
    return results


def _check_new_splits(names: list[str], given: list[GivenCodes]) -> None:
    if len(set(names)) == 1:
        raise ValueError("New splits need something to draw, but neither the queries nor the labelled rows are random.")
    for (name, n_bits), count in Counter((one.name, one.n_bits) for one in given).items():
        if count != len(names):  # codes that were learned on one split have seen the queries of the others
            raise ValueError(
                f"With new splits, {name!r} needs a set of {n_bits}-bit codes for each of the {len(names)} runs, "
                f"in their order and learned on that run's training rows. It has {count}."
            )


def _run_number(entry: PlannedRun, seeds: range) -> int:
    """The sets of given codes count from 0, whatever the first seed is."""
    return (entry.seed or 0) - (0 if entry.codes_digest else seeds[0])


def _describe(inputs: Inputs, splits: list[Split], k: int) -> tuple[dict[str, Any], list[str], np.ndarray | None]:
    """What a score cannot be compared without, each split's digest, and the given ground truth once it is checked."""
    split = splits[0]
    base, relevance = split.base(inputs.rows), inputs.protocol.relevance
    check_integer("k", k, 1, len(base))
    two_percent = nearest_two_percent(len(base))
    n_relevant, rule = {
        "two percent": (two_percent, f"the nearest 2% ({two_percent:,} a query, {inputs.metric})"),
        "k nearest": (k, f"the {k:,} nearest ({inputs.metric})"),
        "label": (None, "the same label" if split.base_labels.ndim == 1 else "a shared label"),
    }[relevance]
    data, truth = fingerprint(inputs.rows), None
    if inputs.ground_truth is not None and inputs.queries is not None:
        truth = check_given(inputs.ground_truth, base, inputs.queries, max(n_relevant or 0, k), inputs.metric)
    # The last two parts are a given training set. Users compare results by this digest, so it must not change.
    parts = [list(vars(one).values())[: None if inputs.training_rows is not None else -2] for one in splits]
    names = [digest(data, *own, inputs.metric, n_relevant, truth) for own in parts]
    setup = {
        "data": inputs.name,
        "data_sha256": data,
        "protocol": inputs.protocol.name,
        "split": names[0],
        "base_rows": len(base),
        "dimensions": base.shape[1],
        "queries": len(split.queries),
        "query_source": "random" if len(split.held_out) else "given",
        "metric": inputs.metric,
        "relevant": rule,
        "relevant_rows": n_relevant,
        "ground_truth": "computed" if truth is None else "given",
        "training_rows": len(split.training(inputs.rows)),
        "training_source": "base" if inputs.training_rows is None else "given",
        "training_labels": int(is_labelled(split.training_labels).sum()),
        "k": k,
    }
    return setup, names, truth


def _environment(methods: list[Method], n_jobs: int | None) -> dict[str, Any]:
    versions = {"evohash": __version__, "python": platform.python_version()}
    versions |= {name: version(name) for name in ("numpy", "scipy", "scikit-learn", "numba")}
    if any(method.kind is None for method in methods):
        versions["faiss"] = import_faiss().__version__
    return {"platform": platform.platform(), "threads": thread_count(n_jobs), "versions": versions}


def _shared_vectors(cache: Path, inputs: Inputs, workers: Executor) -> SharedFiles:
    """The vectors as workers get them. Those that lie in no file are written to the `cache`."""
    try:
        workers.check_visible([cache / "queries.npy"])
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{error} On a cluster, the benchmark needs an output folder there.") from error
    if inputs.files is not None:
        return inputs.files
    path = cache / "vectors.npy"
    if kept_array(path) is None:
        write_npy(path, len(inputs.rows), (inputs.rows[span] for span in row_blocks(inputs.rows)))
    return SharedFiles.of(path, workers)


def _find_truth(
    experiments: list[Experiment], setup: dict[str, Any], given: np.ndarray | None, workers: Executor | None
) -> None:
    by_split = [truth_blocks(experiment, setup["base_rows"], setup["queries"]) for experiment in experiments]
    missing = [block for blocks in by_split for block in blocks if block.read() is None]
    if given is None:
        list(_run_all(missing, "Ground truth", workers))
    else:
        for block in missing:
            block.keep_given(given)
    setup["queries_in_base"] = max(sum(int(one.rows()[:, IS_IN_BASE].sum()) for one in own) for own in by_split)
    if setup["queries_in_base"]:
        warnings.warn(
            f"{setup['queries_in_base']:,} of the {setup['queries']:,} queries also occur in the base, "
            "which the methods may be trained on. That flatters every score.",
            stacklevel=3,
        )


def _make_runs(
    runs: list[Run], failures: dict[str, str], workers: Executor | None, has_labels: bool
) -> list[dict[str, Any]]:
    """The records of all runs, kept or new. A run that fails is added to `failures`."""
    waiting = [run for run in runs if not run.is_finished]
    for reason, run in zip(_run_all(waiting, "Runs", workers), waiting, strict=True):
        if reason is not None:
            failures[str(run.entry)] = reason
            warnings.warn(f"{run.entry} failed: {reason}", stacklevel=3)
    records = [record | run.facts(has_labels) for run in runs for record in run.records().values()]
    if not records:
        raise ValueError("Every run failed. {}: {}".format(*next(iter(failures.items()))))
    return records


def _run_all(tasks: list[Any], description: str, workers: Executor | None) -> Iterable[Any]:
    """A task keeps its own work on disk, so an interruption loses only those that are running."""
    return (workers.map if workers else map_here)(operator.call, tasks, description) if tasks else ()
