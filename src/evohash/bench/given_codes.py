"""Codes made by another tool, read in the forms that such tools write."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from evohash.bench.inputs import Inputs, names_files
from evohash.files.read import read_vectors
from evohash.search.codes import MAX_BITS
from evohash.vectors.rows import as_rows

MAX_NAME_LENGTH = 60


@dataclass(frozen=True)
class GivenCodes:
    name: str
    n_bits: int
    codes: np.ndarray  # packed; a row for each input row, then one for each given query


def read_given_codes(codes: Mapping[str, Any], inputs: Inputs) -> list[GivenCodes]:
    """A name has one set of codes, or a list with a set per length. A set may be a (rows, queries) tuple."""
    if not isinstance(codes, Mapping):
        raise ValueError("codes must map a name to its codes, such as {'my-method': array}.")
    given = []
    for name, sets in codes.items():
        if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
            raise ValueError(f"Name given codes with 1 to {MAX_NAME_LENGTH} printable characters, not {name!r}.")
        own = [_read(name, one, inputs) for one in (sets if isinstance(sets, list) else [sets])]
        if len({one.n_bits for one in own}) < len(own):
            raise ValueError(f"Two sets of codes named {name!r} have one length. Give them different names.")
        given += own
    return given


def _read(name: str, source: Any, inputs: Inputs) -> GivenCodes:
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
    codes, n_bits = _packed(np.concatenate(parts), what)
    if n_bits > MAX_BITS:
        raise ValueError(f"{what} has {n_bits:,} bits; the limit is {MAX_BITS:,}.")
    return GivenCodes(name, n_bits, np.ascontiguousarray(codes))


def _packed(values: np.ndarray, what: str) -> tuple[np.ndarray, int]:
    if ((values == 1) | (values == 0) | (values == -1)).all():  # MATLAB's sign() gives all three
        return np.packbits(values > 0, axis=1), values.shape[1]
    # Signed bytes are two's complement or offset by 128. The two differ in one bit that no Hamming distance sees.
    lowest, highest = (-128, 127) if values.min() < 0 else (0, 255)
    if not ((values >= lowest) & (values <= highest) & (values == np.round(values))).all():
        raise ValueError(f"{what} must hold packed bytes, or one bit a column as 0 and 1 or as -1 and 1.")
    codes = values.astype(np.int16).astype(np.uint8)
    used = int(np.bitwise_or.reduce(codes[:, -1]))
    return codes, 8 * codes.shape[1] - ((used & -used).bit_length() - 1 if used else 0)  # less numpy.packbits' padding
