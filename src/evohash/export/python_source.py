"""An evolved model as a Python function that needs only NumPy."""

import textwrap

import numpy as np

from evohash.gp.expressions import Forest
from evohash.gp.rendering import formulas
from evohash.hashers.base import Hasher
from evohash.hashers.evolved import EvolvedHasher, trees_and_axes
from evohash.hashers.registry import method_of
from evohash.learning.scaling import LARGEST_SCALED
from evohash.vectors.metric import COSINE, EUCLIDEAN, Metric

LONGEST_LINE = 200  # Python also limits how deep parentheses nest

_HEAD = '''"""A {n_bits}-bit {method} model, exported by evohash.

`encode(X)` gives the codes to store, and `encode_queries(X)` those to search with.
"""

import numpy as np

{constants}


def AQ(a, b):
    return a / np.sqrt(1 + b * b)


def IF(a, b, c):
    return np.where(a < 0, b, c)


def _leaves(X):
    X = np.array(X, np.float64, order="C")
    if X.ndim != 2 or X.shape[1] != len(MEAN) or not np.isfinite(X).all():
        raise ValueError("X must be rows of {n_features} finite numbers.")
'''
_ENCODER = '''

@np.errstate(all="ignore")
def {name}(X):
    """uint8 codes in numpy.packbits order, for rows of {n_features} numbers. A value that is NaN gives the bit 0."""
'''
_UNIT_LENGTH = """    X = np.ldexp(X, -np.frexp(np.abs(X).max(axis=1, keepdims=True))[1])
    X /= np.maximum(np.sqrt(np.square(X).sum(axis=1, keepdims=True)), 1e-300)
"""
_SCALE = f"""    x = np.clip((X - MEAN) * (1 / SCALE), -{LARGEST_SCALED:g}, {LARGEST_SCALED:g}).astype(np.float32).T
"""
_PROJECT = """    projections = np.zeros((AXES.shape[1], len(X)), np.float32)
    for weights, feature in zip(AXES.astype(np.float64), x):  # rounded as the model's fused multiply-adds are
        projections = (projections + np.outer(weights, feature)).astype(np.float32)
    x = projections
"""


def _array(name: str, array: np.ndarray) -> str:
    lines = textwrap.wrap(str(array.tolist()), 116, break_on_hyphens=False)
    return "\n    ".join([f"{name} = np.array(", *lines]) + f",\n    np.{array.dtype},\n)"


def _encoder(name: str, trees: list[Forest], n_features: int) -> str:
    body = ["x = _leaves(X)", "bits = np.empty((x.shape[1], N_BITS), bool)"]

    def shorten(formula: str) -> str:
        if len(formula) <= LONGEST_LINE:
            return formula
        body.append(f"part{len(body)} = {formula}")
        return f"part{len(body) - 1}"

    for bit, tree in enumerate(trees):
        (formula,) = formulas(tree, "x[{}]".format, lambda value: f"np.float32({float(value)!r})", shorten)
        body.append(f"bits[:, {bit}] = {formula} > 0")
    body.append("return np.packbits(bits, axis=1)")
    return _ENCODER.format(name=name, n_features=n_features) + "".join(f"    {line}\n" for line in body)


def python_source(hasher: Hasher) -> str:
    """The text of a module that defines `encode(X)` and `encode_queries(X)`."""
    if not isinstance(hasher, EvolvedHasher):
        raise ValueError(f"Only ece, rbpl-ece and rank-ece models export as Python, and this is {method_of(hasher)}.")
    preparation = {EUCLIDEAN: "", COSINE: _UNIT_LENGTH}.get(Metric.named(hasher.metric).opcode)
    if preparation is None:
        raise ValueError(
            f"A model for the {hasher.metric} metric does not export as Python, since it encodes rows and queries in "
            "two ways. Load it with evohash.load_hasher, and use transform and transform_queries."
        )
    trees, query_trees, axes = trees_and_axes(hasher)
    constants = [f"N_BITS = {hasher.n_bits}", f"SCALE = {hasher.scale_!r}", _array("MEAN", hasher.mean_)]
    if hasattr(hasher, "feature_names_in_"):
        constants.append(f"COLUMNS = {list(hasher.feature_names_in_)!a}  # the order that X must have")
    if axes is not None:
        constants.append(_array("AXES", axes))
    head = _HEAD.format(
        n_bits=hasher.n_bits, method=method_of(hasher), n_features=hasher.n_features_in_, constants="\n".join(constants)
    )
    leaves = preparation + _SCALE + _PROJECT * (axes is not None) + "    return x\n"
    for_queries = "\n\nencode_queries = encode\n"
    if query_trees:
        for_queries = _encoder("encode_queries", query_trees, hasher.n_features_in_)
    return head + leaves + _encoder("encode", trees, hasher.n_features_in_) + for_queries
