"""What the arguments VECTORS, MODEL and ID stand for."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Any, ClassVar

import evohash
from evohash.cli.options import expand, matches, vector_paths
from evohash.cli.output import note, say
from evohash.cli.pictures import are_pictures, read_pictures
from evohash.runtime.parameters import ArgumentError

if TYPE_CHECKING:
    from evohash.collection.storage.segment import Model
    from evohash.files.other_columns import OtherColumns
    from evohash.hashers.base import Hasher


@dataclass(frozen=True)
class Source:
    """Vector files, and how the user wants them read. `read` fills in the `table`."""

    noun: ClassVar[str] = "vector"

    arguments: Sequence[str]
    key: str | None = None
    id_column: str | None = None
    transpose: bool = False
    table: Any = None
    paths: Sequence[Path] = ()
    others: "OtherColumns | None" = None  # collects the fields

    @property
    def name(self) -> str:
        return self.arguments[0] if len(self.arguments) == 1 else "The input"

    @property
    def usual_metric(self) -> str:
        from evohash.files.read import stored_metric

        return stored_metric(expand(self.arguments)) or "euclidean"

    def read(
        self, *, hasher: "Model | None" = None, features: str | None = None, jobs: int = -1, queries: bool = False
    ) -> "Source":
        if features is not None:
            raise ValueError(f"--features is for pictures, but {self.name} holds vectors.")
        from evohash.files.read import is_ann_benchmarks, read_table
        from evohash.files.table import Choices

        paths, key = vector_paths(self.arguments, queries=queries), self.key
        if queries and key is None and is_ann_benchmarks(paths[0]):
            key = "test"
            note(f'{paths[0]}: the queries are its array "test"; --key chooses another.')
        table = read_table(paths, Choices(key, self.id_column, self.transpose), self.others)
        if len(table.vectors) == 0:
            raise ValueError(f"{self.name} has no rows.")
        return replace(self, key=key, table=table, paths=paths)

    def keeping(self, others: "OtherColumns | None", choice: str | None) -> "Source":
        """Before `read`. `choice` is the text of --fields."""
        return replace(self, others=others)

    def say_fields(self) -> None:
        from evohash.files.table import listed

        if self.others and self.others.names:
            say(f"Kept as fields: {listed(self.others.names)}.")

    def with_ids(self, path: Path | None) -> "Source":
        if path is None:
            return self
        from evohash.files.id_lists import read_ids
        from evohash.files.table import id_array

        ids = id_array(read_ids(path))
        if len(ids) != len(self.table.vectors):
            raise ValueError(
                f"{path} has {len(ids):,} ids, but there are {len(self.table.vectors):,} vectors. "
                'Give one id a line. A header line should read "id".'
            )
        return replace(self, table=replace(self.table, ids=ids))

    def rows(self, client: Any = None) -> Any:
        """What a hasher or a collection takes. Workers are sent the paths."""
        from evohash.files.table import named_rows

        if client is None:
            return named_rows(self.table)
        from evohash.files.shared import SharedFiles

        return SharedFiles(self.paths, self.key, self.id_column, self.transpose)

    def fit(self, hasher: "Hasher", y: Any, client: Any, **options: Any) -> None:
        hasher.fit(self.rows(client), y, **options, **({} if client is None else {"client": client}))

    def store(self, db: "evohash.Collection", client: Any) -> None:
        db.add(self.rows(client), self.table.ids, fields=self.others, client=client)

    def blocks(self, hasher: "Model", size: Callable[[], int]) -> Iterator[tuple[range, Any]]:
        """Row numbers and their checked rows, in the model's column order. `size` is asked before each block."""
        from evohash.collection.inputs import rows_for
        from evohash.vectors.rows import check_finite

        with self.named_in_errors():
            rows, start = rows_for(hasher, self.rows()), 0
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
            flags = {"replace=True": "--replace", "recall": "--recall"}
            raise error.renamed({"X": self.name, "queries": (queries or self).name, **flags}) from error


@dataclass(frozen=True)
class PictureSource(Source):
    """Pictures and folders of them."""

    with_memory: bool = False  # for `duplicates`
    with_turns: bool = False  # for `search`

    noun = "picture"
    usual_metric = "cosine"

    def read(
        self, *, hasher: "Model | None" = None, features: str | None = None, jobs: int = -1, queries: bool = False
    ) -> Source:
        """Pictures are described as the `hasher`'s were, or else by `features`."""
        from evohash.pictures.fitting import recipe_of

        recipe = None if hasher is None else recipe_of(hasher)
        options = {"with_memory": self.with_memory, "with_turns": self.with_turns}
        return replace(
            self, table=read_pictures(self.arguments, features=features, recipe=recipe, jobs=jobs, **options)
        )

    def keeping(self, others: "OtherColumns | None", choice: str | None) -> Source:
        if choice is not None and others is not None:
            raise ValueError("--fields is for the columns of vector files. Pictures have none.")
        return self

    def with_ids(self, path: Path | None) -> Source:
        if path is not None:
            raise ValueError("--ids is for vector files. A picture's id is its path.")
        return self

    def fit(self, hasher: "Hasher", y: Any, client: Any, **options: Any) -> None:
        from evohash.pictures.fitting import fit_on_features

        fit_on_features(hasher, self.table.vectors, self.table.recipe, y, **options)

    def store(self, db: "evohash.Collection", client: Any) -> None:
        from evohash.pictures.updating import store_pictures

        store_pictures(db, self.table)


def source_of(
    arguments: Sequence[str], key: str | None, id_column: str | None, transpose: bool, scheduler: str | None = None
) -> Source:
    if not are_pictures(arguments):
        return Source(arguments, key, id_column, transpose)
    if key or id_column or transpose:
        raise ValueError("--key, --id-column and --transpose are for vector files, not for pictures.")
    if scheduler:
        raise ValueError("--scheduler is for vector files. Pictures are read on this machine.")
    return PictureSource(arguments)


def load_model(path: Path, jobs: int) -> "Hasher":
    """A model file, or the model of a collection."""
    if not path.is_dir():
        return evohash.load_hasher(path).set_params(n_jobs=jobs)
    with evohash.Collection.open(path, n_jobs=jobs) as db:
        need_model(db, path, "This command")
        return db.hasher


def need_model(db: "evohash.Collection", path: Path, purpose: str, otherwise: str = "") -> None:
    from evohash.collection.collection import store_of

    if not store_of(db).snapshot().has_model:
        step = f"evohash refit {quote(str(path))}"
        raise ValueError(f"{purpose} needs codes, and {path} has no model yet. {otherwise}To learn one, run: {step}")


def model_of(db: "evohash.Collection") -> "Model":
    """The collection's own hasher or, if it has none, what it knows of its vectors."""
    from evohash.collection.collection import store_of

    return store_of(db).snapshot().model


def id_kind(db: "evohash.Collection") -> str | None:
    from evohash.collection.collection import store_of

    return store_of(db).snapshot().id_kind


def note_if_stale(db: "evohash.Collection", path: Path) -> None:
    from evohash.collection.collection import store_of
    from evohash.collection.model_fit import why_stale

    if cause := why_stale(store_of(db).snapshot()):
        remedy = f"run: evohash refit {quote(str(path))}" if db.keeps_vectors else "build it anew from all the vectors."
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
    from evohash.files.id_lists import read_ids

    if not typed and path is None:
        raise ValueError("Name the ids, or a file of them with --ids.")
    texts = [*(typed or ()), *(read_ids(path) if path else ())]
    if id_kind(db) == "int":
        return [_whole_id(text, db) for text in texts]
    if model_of(db).feature_recipe_:
        from evohash.pictures.folders import id_of

        if os.name == "nt":  # whose shells expand no pattern, and whose files have no * or ? in their names
            texts = [found for text in texts for found in (text not in db and matches(text)) or [text]]
        return [id_of(text, db) for text in texts]
    return texts
