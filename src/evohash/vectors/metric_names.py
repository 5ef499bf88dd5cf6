"""The metrics' names, apart from `Metric` so that the command line's help needs neither NumPy nor Numba."""

from enum import StrEnum


class MetricName(StrEnum):
    """A metric's opcode is its place in this list."""

    euclidean = "euclidean"
    cosine = "cosine"
    dot = "dot"
