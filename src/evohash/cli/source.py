"""What the arguments VECTORS, MODEL and ID stand for."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evohash.cli.inputs import vector_paths
from evohash.cli.output import note
from evohash.cli.pictures import are_pictures, read_pictures

if TYPE_CHECKING:
    from evohash.collection.collection import Collection
    from evohash.hashers.base import Hasher


@dataclass(frozen=True)
class Source:
    """Vector files or pictures, and how the user wants them read."""

    arguments: Sequence[str]
    key: str | None = None
    id_column: str | None = None
    transpose: bool = False
    table: Any = None
    paths: Sequence[Path] = ()

    @property
    def is_pictures(self) -> bool:
        return are_pictures(self.arguments)

    @property
    def name(self) -> str:
        return self.arguments[0] if len(self.arguments) == 1 else "The input"

    def check_scheduler(self, scheduler: str | None) -> None:
        if scheduler and self.is_pictures:
            raise ValueError("--scheduler is for vector files. Pictures are read on this machine.")

    def read(
        self, *, hasher: "Hasher | None" = None, features: str | None = None, jobs: int = -1, queries: bool = False
    ) -> "Source":
        """The same source with its `table`. Pictures are described as the `hasher`'s were, or by `features`."""
        if self.is_pictures:
            if self.key or self.id_column or self.transpose:
                raise ValueError("--key, --id-column and --transpose are for vector files, not for pictures.")
            return replace(self, table=read_pictures(self.arguments, features=features, hasher=hasher, jobs=jobs))
        if features is not None:
            raise ValueError(f"--features is for pictures, but {self.name} holds vectors.")
        from evohash.files.read import is_ann_benchmarks, read_vectors

        paths, key = vector_paths(self.arguments, queries=queries), self.key
        if queries and key is None and is_ann_benchmarks(paths[0]):
            key = "test"
            note(f'{paths[0]}: the queries are its array "test"; --key chooses another.')
        table = read_vectors(paths, key=key, id_column=self.id_column, transpose=self.transpose)
        if len(table.vectors) == 0:
            raise ValueError(f"{self.name} has no rows.")
        return replace(self, key=key, table=table, paths=paths)

    def with_ids(self, path: Path | None) -> "Source":
        if path is None:
            return self
        from evohash.files.id_lists import read_ids
        from evohash.files.table import id_array

        if not self.paths:
            raise ValueError("--ids is for vector files. A picture's id is its path.")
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

    def blocks(self, hasher: "Hasher", size: Callable[[], int]) -> Iterator[tuple[range, Any]]:
        """Row numbers and their checked rows, in the model's column order. `size` is asked before each block."""
        from evohash.hashers.inputs import in_model_order
        from evohash.vectors.rows import check_finite

        with self.named_in_errors():
            rows, start = in_model_order(hasher, self.rows()), 0
        while start < len(rows):
            block = rows[start : start + max(size(), 1)]
            numbers, start = range(start, start + len(block)), start + len(block)
            check_finite(block, numbers, self.name)
            yield numbers, block

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """The library calls its input X, which means nothing at a prompt."""
        try:
            yield
        except ValueError as error:
            if subject := re.match(r"(X|queries) ", str(error)):
                raise ValueError(f"{self.name} {str(error)[subject.end() :]}") from error
            raise


def load_model(path: Path, jobs: int) -> "Hasher":
    """A model file, or the model of a collection."""
    from evohash.collection.collection import Collection
    from evohash.hashers.loading import load_hasher

    if not path.is_dir():
        return load_hasher(path).set_params(n_jobs=jobs)
    with Collection.open(path, n_jobs=jobs) as db:
        return db.hasher


def stored_ids(db: "Collection", typed: Sequence[str] | None, path: Path | None) -> list[Any]:
    """Ids from the command line and from a file, in the collection's own type."""
    from evohash.files.id_lists import read_ids
    from evohash.files.lists import plain_text

    if not typed and path is None:
        raise ValueError("Name the ids, or a file of them with --ids.")
    texts = [*(typed or ()), *(read_ids(path) if path else ())]
    if db._id_kind == "int":
        texts = [text if text.isdecimal() else plain_text(text) for text in texts]
        if words := [text for text in texts if not re.fullmatch(r"\s*[-+]?[0-9]{1,19}\s*", text)]:
            raise ValueError(f"The ids in {db.path} are whole numbers, and {words[0]!r} is not one.")
        return list(map(int, texts))
    if db.hasher.feature_recipe_:
        from evohash.pictures.folders import picture_id

        return [text if text in db else picture_id(Path(text).expanduser().resolve()) for text in texts]
    return texts
