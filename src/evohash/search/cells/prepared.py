"""An index and its queries as the search kernel sees them."""

from collections.abc import Mapping, Sequence
from typing import Annotated, NamedTuple

import numpy as np
from numba import types

from evohash.runtime.locks import cached
from evohash.search.cells.byte_matrix import ByteMatrix, Room
from evohash.search.cells.centres import Centres
from evohash.search.cells.slots import Slots
from evohash.search.cells.space import Space, as_bytes
from evohash.simd.cell_blocks import BLOCK
from evohash.simd.cell_panels import PANEL
from evohash.simd.cell_rows import ROW_TYPES
from evohash.simd.memory import aligned
from evohash.simd.records import Bytes1, Bytes2, Doubles1, Floats1, Floats2, Ints1, Record
from evohash.vectors.metric import DOT

MAX_ROUNDS = 32

_LEAST_CAPACITY = 2048
_STRETCH_BYTES = 2**18
_LIKELY_LEAST_SHARE = 0.78


class Second(Record):
    """The second layer of a compressed collection. refining.py has the terms."""

    shrink: float
    runs: Annotated[np.ndarray, types.int64[:, ::1]]
    curves: Floats2
    decoder: ByteMatrix
    projected_centres: Floats2

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray], runs: np.ndarray, curves: np.ndarray) -> "Second":
        vectors, centres = arrays["second_decoder"], arrays["centres"]
        panels = np.diff(-(-arrays["bands"] // PANEL))
        decoder = ByteMatrix.of(vectors, centres.shape[1], vectors.shape[1] * np.arange(len(panels)).repeat(panels))
        shrink, projected = arrays["factors"][0], decoder.times(centres)
        return cls(shrink=shrink, runs=runs, curves=curves, decoder=decoder, projected_centres=projected)


class Book(Record):
    """A codebook. estimates.py has the terms."""

    opcode: int
    origin: Doubles1
    scale: float
    centres: Centres
    centre_squares: Doubles1
    biases: Floats1
    cell_mask: int  # the last bits of a key
    is_central: Bytes1
    decoder: ByteMatrix
    projected_centres: Floats2
    least_gain: float  # |Wᵀv|² / |v|² that nearly all queries like the rows reach, for their offset v from a cell
    is_layered: int
    n_axes: int  # of the second layer
    second: Second

    @cached
    def spares(self) -> list["Batch"]:
        return []

    @classmethod
    def of(cls, space: Space, arrays: Mapping[str, np.ndarray], second: Second | None = None) -> "Book":
        centres, (n_panels, band, _) = Centres.of(arrays["centres"], space.opcode == DOT), arrays["decoder"].shape
        vectors, width = arrays["decoder"].transpose(0, 2, 1).reshape(-1, band), len(space.origin)
        decoder = ByteMatrix.of(vectors, width, band * (np.arange(n_panels) * -(-width // band) // n_panels))
        biases = np.zeros(len(centres.squares), np.float32)
        biases[: len(centres.vectors)] = arrays.get("biases", 0)
        return cls(
            **space._asdict(),
            centres=centres,
            centre_squares=np.einsum("ij,ij->i", centres.vectors, centres.vectors).astype(np.float64),
            biases=biases,
            cell_mask=(1 << (len(biases) - 1).bit_length()) - 1,
            is_central=arrays["is_central"],
            decoder=decoder,
            projected_centres=decoder.times(centres.vectors),
            least_gain=arrays["least_gain"].item() or _likely_least_gain(vectors[:PANEL], decoder),
            is_layered=second is not None,
            n_axes=second.projected_centres.shape[1] if second else 0,
            second=second or 0,
        )


def _likely_least_gain(some: np.ndarray, decoder: ByteMatrix) -> float:
    """For version 1, which measured none: from |WᵀW|² / |W|² of some columns, and the share that W spans."""
    if some.shape[1] != len(decoder.scales):
        return 0.0
    usual = np.square(decoder.times(some), dtype=np.float64).sum() / (np.square(some).sum() + 1e-30)
    return float(_LIKELY_LEAST_SHARE * usual * min(1, len(decoder.steps) / some.shape[1]))


class Part(Record):
    """The `Slots` of some rows. The kernel counts rows and slots through all parts."""

    starts: Ints1
    rows: Annotated[np.ndarray, types.uint32[::1]]
    blocks: Bytes2
    first_row: int
    first_slot: int
    end_slot: int


class Stored(Record):
    """Some rows' vectors or second layers as bytes and, if that is their type, as float32."""

    end_row: int
    raw: Annotated[np.ndarray, types.Array(types.uint8, 2, "C", readonly=True)]
    floats: Floats2
    row_type: int


class Shape(NamedTuple):
    """All of an index that a `Batch` depends on."""

    n_cells: int
    n_bits: int
    width: int
    n_axes: int
    capacity: int  # for candidates: no less than the largest cell


class Index(Record):
    book: Book
    n_parts: int
    parts: Part
    stored: Stored
    n_rows: int
    n_slots: int
    sizes: Ints1  # of the cells
    stretch_bits: int  # 2 to this power of cells stay in the cache together

    @cached
    def shape(self) -> Shape:
        capacity = _LEAST_CAPACITY * -(-int(self.sizes.max()) // _LEAST_CAPACITY)
        n_cells, n_bits = self.book.projected_centres.shape
        return Shape(n_cells, n_bits, len(self.book.origin), self.book.n_axes, capacity)

    @classmethod
    def of(cls, book: Book, parts: Sequence[tuple[Slots, int]], vectors: Sequence[np.ndarray]) -> "Index":
        all_slots, first_rows = zip(*parts, strict=True)
        fields = dict(zip(Slots._fields, map(list, zip(*all_slots, strict=True)), strict=True))
        ends = np.cumsum([len(each.rows) for each in all_slots])
        raw, row_types = zip(*map(as_bytes, vectors), strict=True)
        floats = [
            (own if ROW_TYPES[kind] == "f4" else own[:0, :0]).view(np.float32)
            for own, kind in zip(raw, row_types, strict=True)
        ]
        end_rows = np.cumsum(list(map(len, raw)))
        return cls(
            book=book,
            n_parts=len(parts),
            parts=Part(len(parts), **fields, first_row=first_rows, first_slot=[0, *ends[:-1]], end_slot=ends),
            stored=Stored(len(raw), end_row=end_rows, raw=list(raw), floats=floats, row_type=row_types),
            stretch_bits=int(
                _STRETCH_BYTES * len(book.is_central) // (1 + 2 * all_slots[0].blocks.nbytes)
            ).bit_length(),
            n_rows=int(end_rows[-1]),
            n_slots=int(ends[-1]),
            sizes=np.diff(sum(each.starts for each in all_slots)),
        )


class Query(Record):
    """What the scan of a cell needs comes first."""

    tables: Bytes1  # for central cells
    worth: float  # of 1 in those
    bound: float  # the k-th distance, in the space of the points
    n_errors: float
    candidates: Ints1  # low << 32 | slot
    count: int
    n_near: int  # the rows so far whose low beat the bound
    n_near_allowed: int
    n_chosen: int  # of the candidates, to be measured next
    chosen_cells: Annotated[np.ndarray, types.uint16[::1]]  # theirs, for the second layer
    vector: Doubles1
    is_zero: int
    point: Floats1
    factor: float  # from its distances to the space's: squared, unless they are inner products
    slack: float  # how far rounding may have moved the point
    projected: Floats1  # Wᵀq
    second_projected: Floats1
    gaps: Floats1
    keys: Floats1  # infinite once their cell is taken
    least_gaps: Floats1  # of each panel; then its least key
    exact_gaps: Floats1  # NaN until the second layer needs one
    first_cell: int
    first_gap: float
    described: float
    strange: float
    hits: Doubles1  # a heap of distances, with the worst first
    tags: Ints1
    scanned: int
    measured: int
    found_at: Doubles1  # for each round, the rows scanned by its middle
    end_visit: int  # in this round
    goes_on: int


class Fetching(Record):
    """Where fetching is, which leads reading through the first part's blocks of a round's `cells`."""

    round: int  # counted through all searches
    rounds: Ints1  # the last that wanted each cell
    cells: Ints1
    n_cells: int
    next_cell: int
    block: int
    end: int
    lead: int  # in bytes


class Batch(Record):
    """Room for searching some queries. It is used again and again, since fresh memory costs more than a search."""

    most_queries: int
    most_k: int
    k: int
    queries: Query
    points: Floats2
    gaps: Floats2
    least_gaps: Floats2
    projected: Floats2
    second_projected: Floats2
    room: Room
    terms: Floats1
    tables: Bytes1  # of a cell that is not central
    lows: Floats1
    row: Doubles1
    visits: Ints1  # cell << 32 | query
    visit_gaps: Floats1
    order: Ints1
    places: Ints1
    fetching: Fetching

    shape = Shape(0, 0, 0, 0, 0)

    @staticmethod
    def bytes_for_a_query(shape: Shape, k: int) -> int:
        return (
            10 * shape.capacity + 16 * k + 32 * shape.n_cells + 12 * shape.width + 8 * shape.n_bits + 4 * shape.n_axes
        )

    @classmethod
    def of(cls, index: Index, count: int, k: int) -> "Batch":
        n_cells, n_bits, width, n_axes, capacity = index.shape
        gaps, least_gaps = index.book.centres.blank_gaps(count)
        points, projected, second = (aligned((count, size), np.float32) for size in (width, n_bits, n_axes))
        shared = {"gaps": gaps, "least_gaps": least_gaps, "projected": projected, "second_projected": second}
        queries = Query(
            count,
            **shared,
            tables=aligned((count, 4 * n_bits), np.uint8),
            candidates=np.empty((count, capacity + BLOCK), np.int64),
            keys=aligned(gaps.shape, np.float32),
            chosen_cells=np.empty((count, capacity + BLOCK), np.uint16),
            vector=aligned((count, width), np.float64),
            point=points,
            exact_gaps=np.empty((count, n_cells), np.float32),
            hits=np.empty((count, k)),
            tags=np.empty((count, k), np.int64),
            found_at=np.empty((count, MAX_ROUNDS)),
        )
        batch = cls(
            **shared,
            most_queries=count,
            most_k=k,
            queries=queries,
            points=points,
            room=Room.of(count, width),
            terms=aligned((PANEL + n_bits,), np.float32),
            tables=aligned((4 * n_bits,), np.uint8),
            lows=aligned((BLOCK,), np.float32),
            row=aligned((width,), np.float64),
            visits=np.empty(count * n_cells, np.int64),
            visit_gaps=np.empty(count * n_cells, np.float32),
            order=np.empty(count * n_cells, np.int64),
            fetching=Fetching(rounds=np.zeros(n_cells, np.int64), cells=np.empty(n_cells + 1, np.int64)),
            places=np.empty(n_cells + 2, np.int64),
        )
        batch.shape = index.shape
        return batch
