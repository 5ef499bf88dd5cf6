"""An encoder as a Python module that needs only NumPy."""

import base64
import textwrap

import numpy as np

from evohash.export.encoder import (
    QUERIES,
    Added,
    Encoder,
    FedBack,
    Projected,
    Scaled,
    Shifted,
    Softened,
    Step,
    Trees,
    encoder_of,
    in_order,
)
from evohash.export.sql import N_PLANES
from evohash.gp.rendering import formulas
from evohash.hashers.base import Hasher
from evohash.hashers.planes import MAX_PLANES, STEP_SHARES
from evohash.learning.scaling import LARGEST_SCALED

LONGEST_LINE = 200  # Python also limits how deep parentheses nest
MOST_WEIGHTS = 64_000_000

_MODULE = '''"""A {n_bits}-bit {method} model for the {metric} metric, exported by evohash.

`encode(X)` gives the codes to store, `encode_queries(X)` those to search with, and `query_planes(X)` a finer ranking.
X is rows of {n_features} numbers, or one such row. Codes are uint8, in numpy.packbits order. Compare only codes with
the same FINGERPRINT.
"""

import base64

import numpy as np

{constants}


def encode(X):
    return _codes({values}, _scaled(X))


def encode_queries(X):
    return _codes({query_values}, _scaled(X, are_queries=True))


@np.errstate(all="ignore")
def query_planes(X, n_planes={n_planes}):
    """(queries, planes, bytes). Rank the stored codes by the sum over j of 2 ** j * hamming(plane j, code)."""
    if n_planes not in range(1, {max_planes} + 1):
        raise ValueError("n_planes must be a whole number from 1 to {max_planes}.")
    votes = _votes(_scaled(X, are_queries=True), _product).astype(np.float64)
    sizes, largest = np.abs(votes) / np.maximum(np.abs(votes).max(axis=1, keepdims=True), 1e-300), 2**n_planes - 1
    trials = np.stack([np.minimum(sizes * (largest + 1) / share // 2 * 2 + 1, largest) for share in STEP_SHARES])
    best = ((trials * sizes).sum(axis=2) / np.sqrt(np.square(trials).sum(axis=2))).argmax(axis=0)
    odd = trials[best, np.arange(len(votes))].astype(np.int16)
    levels = (largest + np.where(votes > 0, odd, -odd)) // 2
    return np.packbits(levels[:, None] >> np.arange(n_planes)[:, None] & 1, axis=2)


@np.errstate(all="ignore")
def _scaled(X, are_queries=False):
    X = np.array(X, np.float64, order="C", ndmin=2)
    if X.ndim != 2 or X.shape[1] != {n_features} or not np.isfinite(X).all():
        raise ValueError("X must be rows of {n_features} finite numbers.")
{preparation}    return np.clip((X - MEAN) * (1 / SCALE), -{largest:g}, {largest:g}).astype(np.float32)


@np.errstate(all="ignore")
def _codes(values_of, x):
    """A value that is NaN gives the bit 0."""
{coding}    return np.packbits(values > 0, axis=1)


def _product(x, weights, bias=0):
    return (x.astype(np.float64) @ weights + bias).astype(np.float32)


def _exact_product(x, weights, bias=0):
    """Slow, but rounded as the model's fused multiply-adds are."""
    sums = np.full((len(x), weights.shape[1]), bias, np.float32)
    for column, row in zip(x.T.astype(np.float64), weights):
        sums = (sums + np.outer(column, row)).astype(np.float32)
    return sums


{functions}


def _array(shape, text):
    return np.frombuffer(base64.b64decode(text), "<f4").reshape(shape)


{arrays}
'''
_UNIT_LENGTH = """    units = np.ldexp(X, -np.frexp(np.abs(X).max(axis=1, keepdims=True))[1])
    units /= np.maximum(np.sqrt(np.square(units).sum(axis=1, keepdims=True)), 1e-300)
"""
_ONE_MORE_COORDINATE = """    if are_queries:
        X = np.column_stack([units * {query_length!r}, np.full(len(X), {query_extra!r})])
    else:
        shares = np.minimum((units * X).sum(axis=1, keepdims=True), {longest!r}) / {longest!r}
        X = {longest!r} * np.column_stack([units * shares, np.sqrt(1 - shares * shares)])
"""
_EXACT = "    values = values_of(x, _exact_product)  # IF can turn a last digit into any value\n"
_EXACT_WHERE_CLOSE = """    values = values_of(x, _product)
    is_close = np.abs(values).min(axis=1) < 1e-5 * np.abs(values).max(axis=1)  # then rounding may decide a bit
    if is_close.any():
        values[is_close] = values_of(x[is_close], _exact_product)
"""
_HELPERS = {
    Trees: """def AQ(a, b):
    return a / np.sqrt(1 + b * b)


def IF(a, b, c):
    return np.where(a < 0, b, c)""",
    FedBack: '''def _fed_back(values, weights):
    """Each bit in turn moves the values of the later bits in its stretch."""
    n_bits, stretch = weights.shape
    padding = (0, -n_bits % stretch)
    values, weights = np.pad(values, [(0, 0), padding]), np.pad(weights, [padding, (0, 0)])
    stretches = values.reshape(len(values), len(weights) // stretch, stretch)
    for bit in range(min(stretch, n_bits)):
        stretches += np.where(stretches[:, :, bit, None] > 0, weights[bit::stretch], -weights[bit::stretch])
    return values[:, :n_bits]''',
    Softened: """def _softened(x, values, spreads):
    relative = np.nan_to_num(values) / spreads
    return np.hstack([x, np.tanh(relative), np.tanh(relative / 3)])""",
}


def python_source(hasher: Hasher) -> str:
    """The text of a module that defines `encode`, `encode_queries` and `query_planes`."""
    encoder, arrays = encoder_of(hasher), dict[str, np.ndarray]()
    encoder.check_size("Python", MOST_WEIGHTS)
    kinds, scaling = set(map(type, encoder.steps)), encoder.scaling
    results = {"_values": encoder.values, "_votes": encoder.votes}
    if encoder.query_values.name != encoder.values.name:
        results["_query_values"] = encoder.query_values
    functions = [_function(name, result, arrays) for name, result in results.items()]
    functions += [text for kind, text in _HELPERS.items() if kind in kinds]
    functions += {step.name: _trees(step) for step in encoder.steps if isinstance(step, Trees)}.values()
    preparation = _UNIT_LENGTH + "    X = units\n" if scaling.metric.ignores_length else ""
    if QUERIES in encoder.steps:
        preparation = _UNIT_LENGTH + _ONE_MORE_COORDINATE.format(**vars(scaling))
    return _MODULE.format(
        **vars(encoder) | {"values": "_values", "query_values": "_query_values" if len(results) > 2 else "_values"},
        metric=scaling.metric.name,
        constants="\n".join(_constants(encoder)),
        n_planes=N_PLANES,
        max_planes=MAX_PLANES,
        preparation=preparation,
        largest=LARGEST_SCALED,
        coding=_EXACT if Trees in kinds else _EXACT_WHERE_CLOSE,
        functions="\n\n\n".join(functions),
        arrays="\n".join([_mean(scaling.mean), *map(_packed_array, arrays, arrays.values())]),
    )


def _constants(encoder: Encoder) -> list[str]:
    lines = [f'FINGERPRINT = "{encoder.fingerprint}"', f"N_BITS = {encoder.n_bits}"]
    if encoder.columns:
        lines.append(f"COLUMNS = {encoder.columns!a}  # the order that X must have")
    return [*lines, f"SCALE = {float(encoder.scaling.deviation)!r}", f"STEP_SHARES = {STEP_SHARES}"]


def _mean(mean: np.ndarray) -> str:
    lines = textwrap.wrap(str(mean.tolist()), 116, break_on_hyphens=False)
    return "\n    ".join(["MEAN = np.array(", *lines]) + "\n)"


def _packed_array(name: str, array: np.ndarray) -> str:
    """Python takes seconds to compile a list of a million numbers."""
    return f'{name} = _array({array.shape}, """\n{base64.encodebytes(array.astype("<f4").tobytes()).decode()}""")'


def _function(name: str, result: Step, arrays: dict[str, np.ndarray]) -> str:
    """Adds the arrays that it names to `arrays`."""

    def named(array: np.ndarray, suffix: str = "") -> str:
        arrays[constant := step.name.upper() + suffix] = array
        return constant

    def variable(step: Step) -> str:
        return "x" if isinstance(step, Scaled) else step.name

    lines = [f"def {name}(x, product):"]
    for step in in_order(result)[1:]:
        sources = ", ".join(map(variable, step.sources))
        match step:
            case Projected(weights=weights, bias=bias):
                text = f"product({sources}, {named(weights)}{'' if bias is None else ', ' + named(bias, '_BIAS')})"
                text = f"np.maximum({text}, 0)" if step.rectified else text
            case Added():
                text = " + ".join(map(variable, step.sources))
            case Shifted(thresholds=thresholds):
                text = f"{sources}[:, :N_BITS] - {named(thresholds)}"
            case FedBack(weights=weights):
                text = f"_fed_back({sources}, {named(weights)})"
            case Softened(spreads=spreads):
                text = f"_softened({sources}, {named(spreads, '_SPREADS')})"
            case Trees():
                text = f"_{step.name}({sources}.T)"
        lines.append(f"return {text}" if step == result else f"{step.name} = {text}")
    return "\n    ".join(lines)


def _trees(step: Trees) -> str:
    lines = [f"def _{step.name}(x):", "values = np.empty((x.shape[1], N_BITS), np.float32)"]

    def shorten(formula: str) -> str:
        if len(formula) <= LONGEST_LINE:
            return formula
        lines.append(f"part{len(lines)} = {formula}")
        return f"part{len(lines) - 1}"

    for bit, tree in enumerate(step.forest.trees()):
        (formula,) = formulas(tree, "x[{}]".format, lambda value: f"np.float32({float(value)!r})", shorten)
        lines.append(f"values[:, {bit}] = {formula}")
    return "\n    ".join([*lines, "return values"])
