"""Codes made by another tool, read in the forms that such tools write."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from evohash.bench.data import Inputs, names_files
from evohash.bench.methods import check_name_text
from evohash.files.read import read_vectors
from evohash.runtime.wording import note
from evohash.search.codes import MAX_BITS
from evohash.vectors.rows import as_rows


@dataclass(frozen=True)
class GivenCodes:
    name: str
    n_bits: int
    codes: np.ndarray  # packed; a row for each input row, then one for each given query


def read_given_codes(codes: Mapping[str, Any], inputs: Inputs, lengths: list[int]) -> list[GivenCodes]:
    """A name has one set of codes, or a list of sets for several lengths and seeds. A set may be (rows, queries).

    `lengths` are those that the user stated.
    """
    if not isinstance(codes, Mapping):
        raise ValueError("codes must map a name to its codes, such as {'my-method': array}.")
    given = []
    for name, sets in codes.items():
        check_name_text(name, "given codes")
        own = [_read(name, one, inputs, lengths) for one in (sets if isinstance(sets, list) else [sets])]
        if len({(one.n_bits, one.codes.tobytes()) for one in own}) < len(own):
            raise ValueError(f"Two sets of codes named {name!r} are the same. Each seed needs its own.")
        given += own
    return given


def _read(name: str, source: Any, inputs: Inputs, lengths: list[int]) -> GivenCodes:
    what = f"The code set {name!r}"
    parts = [
        np.asarray(as_rows(read_vectors(part).vectors if names_files(part) else part, what)[:])
        for part in (source if isinstance(source, tuple) else [source])
    ]
    sizes = [len(inputs.rows)] if inputs.queries is None else [len(inputs.rows), len(inputs.queries)]
    if [len(part) for part in parts] not in (sizes, [sum(sizes)]):
        needs = " and then for each of the ".join(f"{n:,} {kind}" for n, kind in zip(sizes, ("rows", "queries")))  # noqa: B905
        found = " and ".join(f"{len(part):,}" for part in parts)
        raise ValueError(f"{what} has {found} codes. It needs one for each of the {needs}.")
    if len({(part.shape[1], part.dtype) for part in parts}) > 1:
        raise ValueError(f"{what} has one width or number type for the rows and another for the queries.")
    codes, n_bits = _packed(np.concatenate(parts), what, lengths)
    if n_bits > MAX_BITS:
        raise ValueError(f"{what} has {n_bits:,} bits; the limit is {MAX_BITS:,}.")
    return GivenCodes(name, n_bits, np.ascontiguousarray(codes))


def _packed(values: np.ndarray, what: str, lengths: list[int]) -> tuple[np.ndarray, int]:
    if ((values == 1) | (values == 0) | (values == -1)).all():  # MATLAB's sign() gives all three
        return np.packbits(values > 0, axis=1), values.shape[1]
    # Signed bytes are two's complement or offset by 128. The two differ in one bit that no Hamming distance sees.
    lowest, highest = (-128, 127) if values.min() < 0 else (0, 255)
    if not ((values >= lowest) & (values <= highest) & (values == np.round(values))).all():
        raise ValueError(f"{what} must hold packed bytes, or one bit a column as 0 and 1 or as -1 and 1.")
    codes = values.astype(np.int16).astype(np.uint8)
    return codes, _length(codes, what, lengths)


def _length(codes: np.ndarray, what: str, stated: list[int]) -> int:
    """Bytes cannot tell padding from a bit that is always 0, so they count in full unless a length is stated."""
    full, used = 8 * codes.shape[1], int(np.bitwise_or.reduce(codes[:, -1]))
    lowest_unused, highest_unused = (used & -used).bit_length() - 1 if used else 8, 8 - used.bit_length()
    fitting = [bits for bits in stated if 0 <= full - bits <= min(max(lowest_unused, highest_unused), 7)]
    n_bits = min(fitting, default=full)
    if len(fitting) != 1 and max(lowest_unused, highest_unused):
        note(
            f"{what} never sets {8 - used.bit_count()} of the bits in its last byte, and counts as {n_bits} bits. "
            "If that is wrong, state its one length with --bits (in Python, n_bits), or give a column for each bit."
        )
    if full - n_bits > lowest_unused:  # packed from the lowest bit up, as Faiss does
        codes[:, -1] <<= full - n_bits
    return n_bits
