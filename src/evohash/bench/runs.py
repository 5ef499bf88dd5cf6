"""The runs: planned with every mistake caught before the first, then each fitted once and scored under each rank."""

import traceback
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evohash import __version__
from evohash.bench import foreign
from evohash.bench.cache import digest, kept_record, source_digest, write_text
from evohash.bench.data import Inputs
from evohash.bench.experiment import Experiment, Split
from evohash.bench.foreign import code_with_foreign, fresh_model
from evohash.bench.given_codes import GivenCodes
from evohash.bench.methods import SET_BY_THE_BENCHMARK, Method, listed
from evohash.bench.protocols import Protocol
from evohash.bench.rankers import EncodedBase, code_with_hasher, split_codes, timed, watched
from evohash.bench.references import REFERENCE_RANKS, code_with_faiss, import_faiss
from evohash.bench.scoring import score
from evohash.hashers.base import Hasher
from evohash.hashers.traits import (
    CODE_RANKS,
    check_params,
    published_params,
    takes_any_row_count,
    uses_labels,
    warn_if_hamming_misleads,
)
from evohash.runtime.json_text import to_json
from evohash.runtime.parameters import check_choice, check_integer, check_name
from evohash.runtime.progress import task
from evohash.runtime.threads import thread_count
from evohash.search.codes import MAX_BITS
from evohash.vectors.metric import Metric
from evohash.vectors.rows import Rows

RANKS = (*CODE_RANKS, "planes", "own")
OWN_DISTANCE = {"spherical": "weighted", "bssc": "weighted", "cell-hash": "asymmetric"}  # the others' is Hamming's

_TIMED_QUERIES = 200
_RECORD_LAYOUT = 2  # raise it when records gain a measure, so that kept ones are made again
_KEPT_MODELS = ("ece", "rbpl-ece")  # their trees are results too


@dataclass(frozen=True)
class PlannedRun:
    method: Method  # its `params` are all of them, so that a changed default is another run
    n_bits: int
    seed: int | None
    ranks: tuple[str, ...]
    codes_digest: str | None = None
    source_digest: str | None = None
    takes_labels: bool = False
    shown_params: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.method.name} at {self.n_bits} bits" + (f", seed {self.seed}" if self.seed else "")


def check_lengths(n_bits: Any) -> list[int]:
    return sorted({check_integer("n_bits", length, 1, MAX_BITS) for length in listed(n_bits)})


def check_ranks(ranks: Any) -> list[str]:
    return list(dict.fromkeys(check_name("rank", rank, RANKS) for rank in listed(ranks)))


def plan_entries(
    inputs: Inputs, methods: list[Method], lengths: list[int], seeds: range, ranks: list[str], given: list[GivenCodes]
) -> tuple[list[PlannedRun], dict[str, str]]:
    """The runs that can start, and why each of the others cannot."""
    entries: list[PlannedRun] = []
    refused: dict[str, str] = {}
    for method in methods:
        if method.kind is None:
            run = PlannedRun(method, 0, None, (REFERENCE_RANKS[method.family],))
        else:
            run = _foreign_run(method, inputs, lengths) if method.is_foreign else _hasher_run(method, inputs, ranks)
        for bits in _lengths_of(method, lengths, inputs.rows.shape[1]):
            runs = [replace(run, n_bits=bits, seed=seed) for seed in seeds]
            try:
                if method.kind is not None and not method.is_foreign:
                    check_params(method.kind(n_bits=bits, **run.method.params))
                entries += runs
            except ValueError as error:
                refused |= {str(run): str(error) for run in runs}
    entries += _given_runs(given, [*(method.name for method in methods), *REFERENCE_RANKS])
    if not entries:
        reasons = " ".join(f"{run}: {reason}" for run, reason in list(refused.items())[:1])
        raise ValueError(reasons or "There is nothing to run. Name a method and a code length, or give codes.")
    return entries, refused


def _lengths_of(method: Method, lengths: list[int], n_dimensions: int) -> list[int]:
    if method.family != "sign" or n_dimensions > MAX_BITS:
        return lengths
    return [bits for bits in lengths if bits < n_dimensions] + [n_dimensions]  # what a database's own signs take


def settings_of(method: Method, protocol: Protocol) -> dict[str, Any]:
    """The protocol's, or the paper's if `as_published`. The user's override either."""
    assert method.kind is not None
    own, settings = dict(method.params), {}
    if protocol.trains_on_all and takes_any_row_count(method.kind):
        settings["n_rows"] = "all"
    if check_choice("as_published", own.pop("as_published", False), (True, False)):
        settings |= published_params(method.kind)
    elif method.instance is None and not method.is_users:
        settings |= protocol.params.get(method.family, {})
    return settings | own


def _hasher_run(method: Method, inputs: Inputs, ranks: list[str]) -> PlannedRun:
    assert method.kind is not None
    if getattr(method.instance, "metric", inputs.metric) not in (inputs.metric, "euclidean"):
        raise ValueError(
            f"{method.name} has the metric {method.instance.metric}, but the benchmark's is {inputs.metric}. "
            "The metric is set for the whole benchmark."
        )
    try:
        hasher: Hasher = method.kind(n_bits=8, **settings_of(method, inputs.protocol))
    except TypeError as error:
        raise ValueError(f"Cannot make a {method.family} for each run: {error}.") from error
    own = OWN_DISTANCE.get(method.family, "hamming")
    own_ranks = tuple(dict.fromkeys(own if rank == "own" else rank for rank in ranks))
    if own_ranks != ("asymmetric",):
        warn_if_hamming_misleads(hasher, 'Judge it by the rank "asymmetric".')
    params = {name: value for name, value in hasher.get_params(deep=False).items() if name not in SET_BY_THE_BENCHMARK}
    return PlannedRun(
        replace(method, params=params, instance=None),
        0,
        None,
        own_ranks,
        source_digest=source_digest(method.kind, params) if method.is_users else None,
        takes_labels=uses_labels(hasher),
        shown_params={
            name: value if isinstance(value, tuple) else foreign.shown(value) for name, value in params.items()
        },
    )


def _foreign_run(method: Method, inputs: Inputs, lengths: list[int]) -> PlannedRun:
    assert method.kind is not None
    model = foreign.fresh_model(method.kind, method.instance, method.params, min(lengths, default=8), 0)
    return PlannedRun(
        method,
        0,
        None,
        ("hamming",),
        source_digest=source_digest(method.kind, [method.instance, method.params]),
        takes_labels=foreign.takes_labels(model),
        shown_params={name: foreign.shown(getattr(model, name)) for name in foreign.parameter_names(method.kind, model)}
        | {name: foreign.shown(value) for name, value in method.params.items()},
    )


def _given_runs(given: list[GivenCodes], taken_names: list[str]) -> list[PlannedRun]:
    """Sets with one name and one length are that method's seeds."""
    counts, runs = Counter((codes.name, codes.n_bits) for codes in given), []
    for place, codes in enumerate(given):
        if codes.name in taken_names:
            raise ValueError(f"The given codes {codes.name!r} are named like a method. Choose another name.")
        seed = sum((other.name, other.n_bits) == (codes.name, codes.n_bits) for other in given[:place])
        own_seed = seed if counts[codes.name, codes.n_bits] > 1 else None
        runs.append(
            PlannedRun(Method(codes.name, codes.name), codes.n_bits, own_seed, ("hamming",), digest(codes.codes))
        )
    return runs


def codes_path(experiment: Experiment, codes_digest: str) -> Path:
    return experiment.folder / f"codes-{codes_digest}.npy"


@dataclass(frozen=True)
class Run:
    """A task that can be repeated: it keeps one record for each rank, and skips those that are kept."""

    experiment: Experiment
    entry: PlannedRun

    def path(self, rank: str) -> Path:
        entry, experiment = self.entry, self.experiment
        is_faiss = entry.method.kind is None and entry.codes_digest is None
        versions = [__version__, _RECORD_LAYOUT, import_faiss().__version__ if is_faiss else None, entry.source_digest]
        subject = [entry.method.family, entry.n_bits, entry.seed, entry.shown_params, entry.codes_digest, rank]
        measures = [experiment.k, experiment.map_at, experiment.precision_at, experiment.radius]
        return experiment.folder / f"run-{digest(subject, measures, versions)}.json"

    def records(self) -> dict[str, dict[str, Any]]:
        """The finished ranks."""
        return {rank: record for rank in self.entry.ranks if (record := kept_record(self.path(rank)))}

    def facts(self, has_labels: bool) -> dict[str, Any]:
        """What the reports need beside a kept record."""
        entry = self.entry
        return {
            "method": entry.method.name,
            "params": entry.shown_params,
            "uses_labels": entry.takes_labels and has_labels,
            "is_users": entry.method.is_users or entry.codes_digest is not None,
            "split": self.experiment.folder.name,
            "model": self.model_path,
        }

    @property
    def model_path(self) -> Path | None:
        is_kept = self.entry.method.kind and not self.entry.method.is_users and self.entry.method.family in _KEPT_MODELS
        return self.path("model").with_suffix(".safetensors") if is_kept else None

    @property
    def is_finished(self) -> bool:
        return len(self.records()) == len(self.entry.ranks) and (not self.model_path or self.model_path.exists())

    def __call__(self) -> str | None:
        """Returns why the method failed, if it did, so that the other runs can go on."""
        if self.is_finished:
            return None
        rows, split = self.experiment.rows(), self.experiment.split()
        try:
            with task(str(self.entry), 1):
                encoded, was_kept_waiting = watched(lambda: self._code(rows, split))
                doubt = {
                    "was_kept_waiting": was_kept_waiting and not self.entry.method.is_users
                }  # theirs may use a GPU
                if self.model_path and encoded.hasher:
                    encoded.hasher.save(self.model_path)
                for rank in [rank for rank in self.entry.ranks if rank not in self.records()]:
                    write_text(
                        self.path(rank), to_json(self._measure(encoded, rank, split, len(split.base(rows))) | doubt)
                    )
        except OSError:  # a full disk or a lost file would fail every other run too
            raise
        except Exception as error:
            reason = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
            return reason + self._place_of(error)
        return None

    def _place_of(self, error: Exception) -> str:
        """The last line of a user's own method that led to the error."""
        module = self.entry.method.kind.__module__ if self.entry.method.is_users else None
        own = [one for one in traceback.walk_tb(error.__traceback__) if one[0].f_globals.get("__name__") == module]
        return f" ({Path(own[-1][0].f_code.co_filename).name}, line {own[-1][1]})" if module and own else ""

    def _code(self, rows: Rows, split: Split) -> EncodedBase:
        entry, experiment = self.entry, self.experiment
        if entry.codes_digest:
            codes = np.load(codes_path(experiment, entry.codes_digest))
            return EncodedBase(lambda rank: split_codes(codes, entry.n_bits, split, len(rows)))
        method, seed = entry.method, entry.seed or 0
        if method.kind is None:
            metric = Metric.named(experiment.metric)
            return code_with_faiss(method.family, entry.n_bits, seed, metric, rows, split, experiment.n_jobs)
        if method.is_foreign:
            new_model = partial(fresh_model, method.kind, method.instance, method.params, entry.n_bits, seed)
            return code_with_foreign(new_model, entry.n_bits, rows, split)
        shared = {"metric": experiment.metric, "n_jobs": experiment.n_jobs}
        hasher = method.kind(n_bits=entry.n_bits, random_state=seed, **shared, **method.params)
        return code_with_hasher(hasher, rows, split)

    def _measure(self, encoded: EncodedBase, rank: str, split: Split, n_base: int) -> dict[str, Any]:
        ranker, k, n_jobs = encoded.ranker(rank), self.experiment.k, self.experiment.n_jobs
        n_timed = min(len(split.queries), _TIMED_QUERIES)
        return {
            "family": self.entry.method.family,
            "bits": self.entry.n_bits,
            "seed": self.entry.seed,
            "rank": rank,
            "has_query_bits": encoded.has_query_bits,
            "training_rows": encoded.training_rows,
            "ensemble_losses": getattr(encoded.hasher, "ensemble_losses_", None),
            "threads": thread_count(n_jobs),
            "is_on_cluster": self.experiment.is_on_cluster,
            "train_seconds": encoded.train_seconds,
            "encode_microseconds": encoded.encode_seconds and encoded.encode_seconds * 1e6,
            "search_milliseconds": timed(lambda: ranker.search(n_timed, k, n_jobs))[1] / n_timed * 1e3,
            **score(ranker, self.experiment, split, n_base),
        }
