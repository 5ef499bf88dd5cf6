"""`Collection`: the stored rows, composed with the packages that they know nothing of, pictures and exports."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from evohash.collection.collection import BaseCollection, rows_of
from evohash.collection.refit import refit
from evohash.collection.storage.segment import hashers
from evohash.collection.storage.snapshot import Snapshot
from evohash.runtime.extras import import_late
from evohash.runtime.parameters import check_flag
from evohash.runtime.wording import note


class Collection(BaseCollection):
    """Rows on disk under ids that never shift, to search for the nearest. Get one from `create` or `open`.

    Each change is all or nothing, and durable once it has returned. Each call sees the latest commit, whole.
    Threads may share a collection, a forked child may use its parent's, and several processes may write.
    """

    def duplicates(
        self, *, radius: int | None = None, threshold: float | None = None, where: Any = None
    ) -> list[np.ndarray]:
        """The ids of each group of near-identical rows, in the order of adding.

        Two rows are linked if their distance is at most `threshold` (by default 5% of the median distance between
        rows). At least 99% of such pairs are found, and a group is a connected set. Under the metric "dot" the
        distance here is Euclidean. `radius` also asks that the model's codes differ in at most that many bits.
        Without vectors only the codes count, and by default they must be equal. Pictures have their own defaults.
        With `where`, only the rows that match are compared. A compressed collection allows for its codes' errors, and
        warns how far apart linked rows may then be.
        """
        state, rows = rows_of(self, where)
        if state.schema.recipe and state.keeps_vectors and threshold is None:
            usual_radius, threshold = import_late("evohash.pictures.fitting").duplicate_limits(state.hasher)
            radius = usual_radius if radius is None else radius
        return import_late("evohash.collection.duplicates").find_duplicates(state, rows, radius, threshold)

    def refit(self, hasher: Any = None, *, y: Any = None, queries: Any = None) -> None:
        """Learn a new model from the stored vectors, and swap it in with its codes.

        `hasher` gives the method and parameters; by default they stay, and a first model is a 64-bit rank-hash.
        The metric always stays.
        `y` has a label for each id of `list(self)`: labels are not stored, so give them again. The same holds for
        `queries`, a sample of real ones. Other threads go on adding meanwhile. After Ctrl-C the same call resumes.
        """

        def fit(state: Snapshot, rows: Any, **options: Any) -> Any:
            old, recipe = state.coder and state.hasher, state.schema.recipe
            fresh = hashers().unfitted(old if hasher is None else hasher, state.schema.metric, state.n_threads)
            if queries is not None:
                options["queries"] = queries
            elif y is None and hasattr(old, "n_training_queries_"):
                note("The old model learned from real queries, which are not stored. The new one learns without them.")
            if recipe:
                return import_late("evohash.pictures.fitting").fit_on_features(fresh, rows, recipe, y, **options)
            return fresh.fit(rows, y, **options)

        old, new = refit(self._store, fit)
        if old is not None and old.fingerprint_ != new.fingerprint_:
            stale = f"Exports of model {old.fingerprint_} are stale: export the codes and the encoder again."
            note(f"The model is now {new.fingerprint_}. {stale}")

    def export(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        *,
        table: str = "codes",
        vectors: bool = False,
        show: str | Iterable[str] | None = None,
        force: bool = False,
    ) -> None:
        """Write the rows for another tool, or the model. See docs/reference/exports.md.

        `format` follows the suffix of `path` unless it is given: "npy", "csv", "parquet", "faiss", "sqlite-vec" (.db)
        or "pgvector" (.sql) for the rows, and "model" (.safetensors), "onnx" or "python" (.py) for the model.
        `table` names the table of sqlite-vec and pgvector. Rows have their ids and, with a model, their codes.
        `vectors` adds the vectors, and `show` fields: a name, a list of names, or "all".
        A file that exists is replaced only with `force`.
        """
        flags = {"vectors": check_flag("vectors", vectors), "force": check_flag("force", force)}
        import_late("evohash.export.formats").export_collection(self, path, format, table=table, show=show, **flags)
