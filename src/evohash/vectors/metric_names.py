"""The metrics' names and limits, apart from `Metric` so that the command line's help needs neither NumPy nor Numba."""

from enum import StrEnum


class MetricName(StrEnum):
    """A metric's opcode is its place in this list."""

    euclidean = "euclidean"
    cosine = "cosine"
    dot = "dot"


# Of a row. A distance grows as its length, or as the square; the cosine's float64 sums as the fourth power.
LARGEST_LENGTH = {MetricName.euclidean: 1e38, MetricName.dot: 1e19, MetricName.cosine: 1e75}
