"""A run: one method at one length with one seed, fitted once and scored under each rank."""

import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from evohash import __version__
from evohash.bench.cache import digest, kept_record, write_text
from evohash.bench.experiment import Experiment
from evohash.bench.foreign import code_with_foreign, fresh_model
from evohash.bench.plan import PlannedRun
from evohash.bench.rankers import EncodedBase, code_with_hasher, split_codes, timed
from evohash.bench.references import code_with_faiss, import_faiss
from evohash.bench.scoring import score
from evohash.bench.split import Split
from evohash.runtime.json_text import to_json
from evohash.runtime.progress import task
from evohash.vectors.metric import Metric
from evohash.vectors.rows import Rows

_TIMED_QUERIES = 200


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
        versions = [__version__, import_faiss().__version__ if is_faiss else None, entry.source_digest]
        subject = [entry.method.family, entry.n_bits, entry.seed, entry.shown_params, entry.codes_digest, rank]
        measures = [experiment.k, experiment.map_at, experiment.precision_at, experiment.radius]
        return experiment.folder / f"run-{digest(subject, measures, versions)}.json"

    def records(self) -> dict[str, dict[str, Any]]:
        """The finished ranks."""
        return {rank: record for rank in self.entry.ranks if (record := kept_record(self.path(rank)))}

    @property
    def is_finished(self) -> bool:
        return len(self.records()) == len(self.entry.ranks)

    def __call__(self) -> str | None:
        """Returns why the method failed, if it did, so that the other runs can go on."""
        if self.is_finished:
            return None
        rows, split = self.experiment.rows(), self.experiment.split()
        try:
            with task(str(self.entry), 1):
                encoded = self._code(rows, split)
                for rank in [rank for rank in self.entry.ranks if rank not in self.records()]:
                    write_text(self.path(rank), to_json(self._measure(encoded, rank, split, len(split.base(rows)))))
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
            model = fresh_model(method.kind, method.instance, method.params, entry.n_bits, seed)
            return code_with_foreign(model, entry.n_bits, rows, split)
        shared = {"metric": experiment.metric, "n_jobs": experiment.n_jobs}
        hasher = method.kind(n_bits=entry.n_bits, random_state=seed, **shared, **method.params)
        return code_with_hasher(hasher, rows, split)

    def _measure(self, encoded: EncodedBase, rank: str, split: Split, n_base: int) -> dict[str, Any]:
        ranker, k, n_jobs = encoded.ranker(rank), self.experiment.k, self.experiment.n_jobs
        n_timed = min(len(split.queries), _TIMED_QUERIES)
        ranker.search(min(n_timed, 2), k, n_jobs)  # loads the kernel
        return {
            "family": self.entry.method.family,
            "bits": self.entry.n_bits,
            "seed": self.entry.seed,
            "rank": rank,
            "has_query_bits": encoded.has_query_bits,
            "training_rows": encoded.training_rows,
            "ensemble_losses": encoded.ensemble_losses,
            "train_seconds": encoded.train_seconds,
            "encode_microseconds": encoded.encode_seconds and encoded.encode_seconds * 1e6,
            "search_milliseconds": timed(lambda: ranker.search(n_timed, k, n_jobs))[1] / n_timed * 1e3,
            **score(ranker, self.experiment, split, n_base),
        }
