"""Where tasks run: here in turn, or on the workers of a cluster."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

from evohash.runtime.extras import import_late
from evohash.runtime.progress import task

Item = TypeVar("Item")
Result = TypeVar("Result")


class Executor(Protocol):
    """Workers on other machines. A task may run twice, so it must leave the same files each time."""

    def map(self, function: Callable[[Item], Result], items: Sequence[Item], description: str) -> Iterable[Result]:
        """`function` of each item, in order, shown as the progress of `description`."""

    def count_threads(self) -> int:
        """How many tasks run at once."""

    def check_visible(self, paths: Iterable[str | os.PathLike[str]]) -> None:
        """Refuse paths that some worker cannot read, or where it finds another file."""


def map_here(function: Callable[[Item], Result], items: Sequence[Item], description: str) -> Iterable[Result]:
    """`Executor.map` without workers."""
    with task(description, len(items)) as advance:
        for item in items:
            yield function(item)
            advance(1)


def cluster_support() -> Any:
    """The one way up to `evohash.cluster`, for the public functions that are handed Dask's objects."""
    return import_late("evohash.cluster.adapters")


def executor_of(client: Any) -> Executor | None:
    return None if client is None else cluster_support().DaskExecutor(client)
