"""The rows of a search: segments, the selection of their rows that may be found, and the indexes that find them."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from evohash.runtime.locks import cached
from evohash.search.codes import code_bytes
from evohash.search.hits import Hits

MAX_ROWS = 2**32 - 1
Masks = Sequence[np.ndarray | None] | None

_SPARSE_SHARE = 1 / 256
_SMALL_BYTES = 65_536
_JOINED_BYTES = 16 << 20


def read_only(array: np.ndarray) -> np.ndarray:
    """A flat read-only view, so that one compiled kernel serves memory and mapped files alike."""
    view = np.ascontiguousarray(array).reshape(-1)
    view.flags.writeable = False
    return view


_NO_MASK = read_only(np.empty(0, np.uint8))


class Segment:
    """Codes and vectors that never change, and by name what each `Index` has opened or built for them."""

    # What the rows mean, for the indexes of a stored segment.
    metric: Any = None
    n_bits = 0
    codebook: Any = None
    codebook_key: Any = None  # equal for rows that lie in the same cells
    members: Sequence["Segment"] = ()  # if it is a run of several
    has_floats = True  # or else layered codes, if it has `vectors`
    searched_files: Sequence[Any] = ()  # mappings without read-ahead

    def __init__(self, codes: np.ndarray, vectors: Any = None) -> None:
        self.codes, self.vectors = codes, vectors
        self.scattered = vectors  # the same, for reading a row here and there
        self.indexes: dict[str, Any] = {}
        self.nanoseconds_lost = 0.0  # by scans that tables would have spared
        self.rows_measured = 0  # by exact searches that a sketch would have spared

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def scan(self) -> Any:
        """The search of its cells, if it has any."""
        return self.indexes.get("cells") if self.has_floats else self.vectors.scan


class Stretch:
    """Consecutive rows as a kernel reads them. The first has the position `offset`; no `mask` allows them all."""

    def __init__(self, codes: np.ndarray, mask: np.ndarray | None, offset: int) -> None:
        self.codes, self.mask, self.offset = codes, mask, offset
        self.for_kernel = read_only(codes), _NO_MASK if mask is None else read_only(mask.view(np.uint8))

    members: "Selection"  # of a run's rows, the same segment by segment

    def __len__(self) -> int:
        return len(self.codes)

    @cached
    def n_allowed(self) -> int:
        return len(self) if self.mask is None else int(np.count_nonzero(self.mask))

    @cached
    def allowed_rows(self) -> np.ndarray:
        if self.mask is None:
            return np.arange(len(self))
        if self.n_allowed > len(self) * _SPARSE_SHARE:
            return np.flatnonzero(self.mask)
        # Several times as quick: skip the empty words of eight rows.
        whole = len(self) // 8 * 8
        words = np.flatnonzero(self.for_kernel[1][:whole].view(np.uint64) != 0)
        rows = np.append(words[:, None] * 8 + np.arange(8), np.arange(whole, len(self)))
        return rows[self.mask[rows]]


class TablePolicy(NamedTuple):
    """A segment gets tables in memory once its scans have lost as much time as building them takes.

    Only segments within the first `n_rows` positions do. With `at_first_radius`, one small radius is reason enough.
    """

    n_rows: int = 0
    at_first_radius: bool = False


_NO_NEW_TABLES = TablePolicy()


class Selection:
    """Segments, with a bool mask or None for each. Positions count through them in order.

    It holds what every search would otherwise work out again, so keep it for as long as its rows stay the same.
    """

    def __init__(
        self,
        segments: Sequence[Segment],
        n_bits: int,
        masks: Masks = None,
        policy: TablePolicy = _NO_NEW_TABLES,
        runs: Sequence[Segment] = (),
    ) -> None:
        """`runs` are the same rows in fewer pieces, for a search of the vectors."""
        self.segments, self.n_bits, self.policy = segments, n_bits, policy
        self.runs, self.shortcuts = runs or segments, dict[Any, Any]()
        self.masks = [None] * len(segments) if masks is None else masks
        self.n_rows, row_shape = sum(map(len, segments)), (code_bytes(n_bits),)
        for segment, mask in zip(segments, self.masks, strict=True):
            codes = segment.codes
            if codes.dtype != np.uint8 or codes.shape[1:] != row_shape:
                raise ValueError(
                    f"Codes of type {codes.dtype} and shape {codes.shape} are not packed {n_bits}-bit codes."
                )
            if mask is not None and (mask.dtype != bool or mask.shape != (len(codes),)):
                raise ValueError(f"A mask of type {mask.dtype} and shape {mask.shape} does not fit {len(codes)} rows.")
        if self.n_rows > MAX_ROWS:
            raise ValueError(f"One search reads at most {MAX_ROWS:,} codes, not {self.n_rows:,}. Split the collection.")

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray], n_bits: int, masks: Masks = None) -> "Selection":
        """Bare arrays of codes, which are always scanned."""
        return cls([Segment(np.asarray(codes)) for codes in arrays], n_bits, masks)

    @cached
    def stretches(self) -> list[Stretch]:
        """One for each segment."""
        stretches, offset = [], 0
        for segment, mask in zip(self.segments, self.masks, strict=True):
            stretches.append(Stretch(segment.codes, mask, offset))
            offset += len(segment)
        return stretches

    @cached
    def with_rows(self) -> list[tuple[Segment, Stretch]]:
        """The runs of which some rows are allowed."""
        pairs, end = [], 0
        for run in self.runs:
            own = slice(end, end := end + (len(run.members) or 1))
            if len(stretches := self.stretches[own]) > 1:
                stretches = [_joined(stretches, run.codes)]
                stretches[0].members = Selection(self.segments[own], self.n_bits, self.masks[own])
            pairs += [(run, stretches[0])] if stretches[0].n_allowed else []
        return pairs

    @cached
    def joined(self) -> list[Stretch]:
        """The same rows in as few stretches as is cheap."""
        return join_small(self.stretches)

    @cached
    def n_allowed(self) -> int:
        return sum(stretch.n_allowed for stretch in self.stretches)

    @cached
    def n_competing(self) -> int:
        """The allowed rows of the whole search. Set it where this selection is only a part of one."""
        return self.n_allowed

    @property
    def positions(self) -> np.ndarray:
        """Of the allowed rows."""
        masks = (np.ones(len(each), bool) if each.mask is None else each.mask for each in self.stretches)
        return np.flatnonzero(np.concatenate([np.empty(0, bool), *masks]))

    def narrowed(self, positions: np.ndarray) -> "Selection":
        """The same segments, with only these rows allowed."""
        mask = np.zeros(self.n_rows, bool)
        mask[positions] = True
        masks = [mask[each.offset :][: len(each)] for each in self.stretches]
        return Selection(self.segments, self.n_bits, masks, self.policy, self.runs)


class Index:
    """A way to search segments, and the file that speeds it up. The file is derived, so losing it loses no row.

    Once it is listed in indexes.py, adding, merging, `compact`, `refit`, `verify`, backups and workers handle it.
    """

    name: str  # the suffix of its files, and its key in `Segment.indexes`
    title: str  # of its files in messages, in the plural
    source: Literal["codes", "vectors"]  # a file that is made from the vectors outlasts a refit
    takes_recall = True

    def wanted(self, segment: Segment, is_asked_for: bool) -> bool:
        """Whether to store a file. One that some segment has counts as asked for."""
        return False

    def build(self, segment: Segment, n_jobs: int) -> np.ndarray:
        """The file's content, from all rows of the segment."""
        raise NotImplementedError

    def open(self, data: np.ndarray, segment: Segment) -> Any:
        """From the file's bytes, whose checksum is not yet tested, to what `search` uses. A ValueError is damage."""
        raise NotImplementedError

    def search(self, rows: Selection, queries: Any, k: int, recall: float | None, n_jobs: int) -> Hits:
        """Distances and positions, nearest first, ties by position. It does without a file where one is absent."""
        raise NotImplementedError

    def search_part(self, rows: Selection, queries: Any, k: int, recall: float | None) -> tuple[np.ndarray, ...]:
        """`search` of some of the rows, and third the values by which its hits compete with those of other rows."""
        distances, positions = self.search(rows, queries, k, recall, 1)
        return distances, positions, distances


def join_small(stretches: Sequence[Stretch]) -> list[Stretch]:
    """Copy each run of small neighbours into one stretch, since a kernel call costs more than the copy."""
    runs: list[list[Stretch]] = []
    end, size = -1, 0  # of the last run, if it is open
    for stretch in stretches:
        is_small = stretch.codes.nbytes < _SMALL_BYTES
        if not is_small or stretch.offset != end or size > _JOINED_BYTES:
            runs.append([])
            size = 0
        runs[-1].append(stretch)
        end, size = stretch.offset + len(stretch) if is_small else -1, size + stretch.codes.nbytes
    return list(map(_joined, runs))


def _joined(run: list[Stretch], codes: np.ndarray | None = None) -> Stretch:
    if len(run) == 1:
        return run[0]
    codes, mask = np.concatenate([stretch.codes for stretch in run]) if codes is None else codes, None
    for stretch in run:
        if stretch.mask is not None:
            mask = np.ones(len(codes), bool) if mask is None else mask
            mask[stretch.offset - run[0].offset :][: len(stretch)] = stretch.mask
    return Stretch(codes, mask, run[0].offset)


def divide(stretches: Sequence[Stretch], parts: int) -> list[list[Stretch]]:
    """Runs of about equal numbers of rows, in order."""
    if parts == 1:
        return [list(stretches)]
    share = -(-sum(map(len, stretches)) // parts)
    runs: list[list[Stretch]] = [[] for _ in range(parts)]
    done = 0
    for stretch in stretches:
        start = 0
        while start < len(stretch):
            rows = slice(start, min(len(stretch), start + share - done % share))
            mask = None if stretch.mask is None else stretch.mask[rows]
            runs[done // share].append(Stretch(stretch.codes[rows], mask, stretch.offset + start))
            done, start = done + rows.stop - start, rows.stop
    return runs


def sample(stretches: Sequence[Stretch], one_in: int) -> list[Stretch]:
    """Evenly spread rows, taken eight at a time to read whole cache lines. Positions are lost."""

    def thinned(array: np.ndarray) -> np.ndarray:
        whole, row_shape = len(array) // (8 * one_in), array.shape[1:]
        return array[: whole * 8 * one_in].reshape(whole, 8 * one_in, *row_shape)[:, :8].reshape(-1, *row_shape)

    picked, offset = [], 0
    for stretch in stretches:
        picked.append(Stretch(thinned(stretch.codes), None if stretch.mask is None else thinned(stretch.mask), offset))
        offset += len(picked[-1])
    return join_small(picked)
