"""What the arguments VECTORS, MODEL and ID stand for."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import evohash
from evohash.cli.options import expand, matches, refuse, vector_paths
from evohash.cli.output import note, quoted
from evohash.cli.pictures import are_pictures, read_pictures
from evohash.runtime.parameters import ArgumentError

if TYPE_CHECKING:
    from evohash.collection.storage.manifest import Schema
    from evohash.collection.storage.snapshot import Snapshot
    from evohash.files.other_columns import OtherColumns
    from evohash.hashers.base import Hasher


@dataclass
class Source:
    """Vector files, and how the user wants them read. `read` fills in the `table`."""

    noun: ClassVar[str] = "vector"

    arguments: Sequence[str]
    key: str | None = None
    id_column: str | None = None
    transpose: bool = False
    ids: Path | None = None
    table: Any = None
    paths: Sequence[Path] = ()

    @property
    def name(self) -> str:
        return self.arguments[0] if len(self.arguments) == 1 else "The input"

    @property
    def usual_metric(self) -> str:
        from evohash.files.read import stored_metric

        return stored_metric(expand(self.arguments)) or "euclidean"

    def read(
        self, schema: "Schema | None" = None, others: "OtherColumns | None" = None, *, queries: bool = False
    ) -> "Source":
        """`schema` is that of the model or collection which the rows are for. `others` collects the fields."""
        from evohash.files.read import is_ann_benchmarks, read_table
        from evohash.files.table import Choices

        self.paths = vector_paths(self.arguments, queries=queries)
        if queries and self.key is None and is_ann_benchmarks(self.paths[0]):
            self.key = "test"
            note(f'{self.paths[0]}: the queries are its array "test"; --key chooses another.')
        self.table = read_table(self.paths, Choices(self.key, self.id_column, self.transpose), others, self.ids)
        if len(self.table.vectors) == 0:
            raise ValueError(f"{self.name} has no rows.")
        return self

    def rows(self, client: Any = None) -> Any:
        """What a hasher or a collection takes. Workers are sent the paths."""
        from evohash.files.table import named_rows

        if client is None:
            return named_rows(self.table)
        from evohash.files.shared import SharedFiles

        return SharedFiles(self.paths, self.key, self.id_column, self.transpose)

    def fit(self, hasher: "Hasher", y: Any, client: Any, **options: Any) -> None:
        hasher.fit(self.rows(client), y, **options, **({} if client is None else {"client": client}))

    def store(self, db: "evohash.Collection", others: "OtherColumns | None", client: Any) -> None:
        db.add(self.rows(client), self.table.ids, fields=others, client=client)

    def blocks(self, in_order: Callable[[Any], Any], size: Callable[[], int]) -> Iterator[tuple[range, Any]]:
        """Row numbers and their checked rows, with the columns `in_order`. `size` is asked before each block."""
        from evohash.vectors.rows import check_finite

        with self.named_in_errors():
            rows, start = in_order(self.rows()), 0
        while start < len(rows):
            block = rows[start : start + max(size(), 1)]
            numbers, start = range(start, start + len(block)), start + len(block)
            check_finite(block, numbers, self.name)
            yield numbers, block

    @contextmanager
    def named_in_errors(self, queries: "Source | None" = None) -> Iterator[None]:
        """The library names its arguments, which mean nothing at a prompt."""
        try:
            yield
        except ArgumentError as error:
            flags = {"replace=True": "--replace", "recall": "--recall", "distance": "--distance"}
            raise error.renamed(
                {"X": self.name, "vectors": self.name, "queries": (queries or self).name, **flags}
            ) from error


@dataclass
class PictureSource(Source):
    """Pictures and folders of them."""

    features: str | None = None
    jobs: int = -1
    exclude: Sequence[str] = ()
    with_memory: bool = False  # for `duplicates`
    with_turns: bool = False  # for `search`

    noun = "picture"
    usual_metric = "cosine"

    def read(self, schema: "Schema | None" = None, others: Any = None, *, queries: bool = False) -> Source:
        if schema is not None and not schema.recipe:
            raise ValueError(
                f"{self.name} names pictures, but the collection or model was made from vectors, so it does not know "
                "how to describe a picture. Give it vectors, or fit or build on a folder of pictures."
            )
        self.table = read_pictures(
            self.arguments,
            features=self.features,
            recipe=schema.recipe if schema else None,
            jobs=self.jobs,
            exclude=self.exclude,
            with_memory=self.with_memory,
            with_turns=self.with_turns,
        )
        return self

    def fit(self, hasher: "Hasher", y: Any, client: Any, **options: Any) -> None:
        from evohash.pictures.fitting import fit_on_features

        fit_on_features(hasher, self.table.vectors, self.table.recipe, y, **options)

    def store(self, db: "evohash.Collection", others: Any, client: Any) -> None:
        from evohash.pictures.updating import store_pictures

        store_pictures(db, self.table)


def source_of(arguments: Sequence[str], jobs: int, features: str | None = None, **flags: Any) -> Source:
    """`flags` are those that only vector files take."""
    if are_pictures(arguments):
        if (flags.get("fields") or "").strip().lower() == "none":  # pictures bring none anyway
            del flags["fields"]
        refuse(flags, "is for vector files, not for pictures.")
        return PictureSource(arguments, features=features, jobs=jobs)
    source = Source(arguments, **{name: flags[name] for name in flags.keys() - {"fields", "scheduler"}})
    refuse({"features": features}, f"is for pictures, but {source.name} holds vectors.")
    return source


def state_of(db: "evohash.Collection") -> "Snapshot":
    from evohash.collection.collection import snapshot_of

    return snapshot_of(db)


def load_model(path: Path, jobs: int) -> "Hasher":
    """A model file, or the model of a collection."""
    if not path.is_dir():
        return evohash.load_hasher(path).set_params(n_jobs=jobs)
    with evohash.Collection.open(path, n_jobs=jobs) as db:
        need_model(db, path, "This command")
        return db.hasher


def need_model(db: "evohash.Collection", path: Path, purpose: str, otherwise: str = "") -> None:
    if not state_of(db).has_model:
        state_of(db).need_floats(purpose)
        step = f"evohash refit {quoted(path)}"
        raise ValueError(f"{purpose} needs codes, and {path} has no model yet. {otherwise}To learn one, run: {step}")


def note_if_stale(db: "evohash.Collection", path: Path) -> None:
    from evohash.collection.refit import why_stale

    if cause := why_stale(state_of(db)):
        remedy = f"run: evohash refit {quoted(path)}" if db.keeps_vectors else "build it anew from all the vectors."
        note(f"{cause} For better codes, {remedy}")


def _whole_id(text: str, db: "evohash.Collection") -> int:
    """Spreadsheets write 7 as 7.0 or 7e0. Past 2 ** 53 such a number has been rounded, and would name another row."""
    spelled = re.sub(r",(00?)$", "", text.strip().replace("\u2212", "-"))
    if re.fullmatch(r"[-+]?[0-9]{1,19}", spelled):
        return int(spelled)
    if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]{1,2})?", spelled):
        number = Fraction(spelled)
        if number.denominator == 1 and abs(number) < 2**53:
            return int(number)
    raise ValueError(f"The ids in {db.path} are whole numbers, and {text!r} is not one. Write out all its digits.")


def stored_ids(db: "evohash.Collection", typed: Sequence[str] | None, path: Path | None) -> list[Any]:
    """Ids from the command line and from a file, in the collection's own type."""
    from evohash.files.lists import read_ids

    if not typed and path is None:
        raise ValueError("Name the ids, or a file of them with --ids.")
    are_numbers = state_of(db).id_kind == "int"
    texts = [*(typed or ()), *(read_ids(path, are_numbers=are_numbers) if path else ())]
    if are_numbers:
        return [_whole_id(text, db) for text in texts]
    if state_of(db).schema.recipe:
        from evohash.pictures.folders import id_of

        if os.name == "nt":  # whose shells expand no pattern, and whose files have no * or ? in their names
            texts = [found for text in texts for found in (text not in db and matches(text)) or [text]]
        return [id_of(text, db) for text in texts]
    return texts
