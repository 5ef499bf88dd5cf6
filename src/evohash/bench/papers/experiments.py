"""What the two papers ran, and the figures that they print."""

from dataclasses import dataclass, field
from typing import Any

from evohash.bench.protocols import PROTOCOLS


@dataclass(frozen=True)
class PaperSet:
    """One of a paper's two data sets, and what was run on it."""

    name: str
    n_rows: int
    n_dimensions: int
    protocol: str
    methods: dict[str, str]  # ours by the paper's names, in its order
    params: dict[str, dict[str, Any]] = field(default_factory=dict)  # what this paper sets beyond `as_published`
    n_labels: int | None = None
    n_runs: int | None = None  # where the paper says

    @property
    def n_queries(self) -> int:
        return PROTOCOLS[self.protocol].n_queries

    @property
    def lengths(self) -> tuple[int, ...]:
        return PROTOCOLS[self.protocol].n_bits


_ECE_METHODS = {
    **{"LSH": "lsh", "KLSH": "klsh", "RBM": "rbm", "BSSC": "bssc", "PCAH": "pcah", "SpH": "spectral", "AGH": "agh"},
    **{"STH": "sth", "KSH": "ksh", "CH": "ch", "ITQ": "itq", "SpherH": "spherical", "LLH": "llh"},
    **{"ECE": "ece", "RBPL-ECE": "rbpl-ece"},
}
_ECE_PARAMS: dict[str, dict[str, Any]] = {"KSH": {"n_anchors": 500}, "AGH": {"n_anchors": 200, "n_nearest_anchors": 50}}
_POSTER_METHODS = {"LSH": "lsh", "SH": "spectral", "SIKH": "sikh"}

SIFT_1M = PaperSet("SIFT 1M", 1_000_000, 128, "ece", _ECE_METHODS, _ECE_PARAMS, n_runs=10)
GIST_1M = PaperSet("GIST 1M", 1_000_000, 960, "ece", _ECE_METHODS, _ECE_PARAMS, n_runs=10)
# With labels, the poster's "PCAH" is the orthogonal solution of its semi-supervised objective.
MNIST = PaperSet(
    "MNIST",
    70_000,
    784,
    "poster-mnist",
    _POSTER_METHODS | {"RBM": "rbm", "BSSC": "bssc", "PCAH": "ssh", "S3PLH": "s3plh"},
    {"PCAH": {"orthogonal": True}},
    n_labels=1000,
)
POSTER_SIFT = PaperSet("SIFT", 1_000_000, 128, "poster-sift", _POSTER_METHODS | {"PCAH": "pcah", "USPLH": "usplh"})

PAPERS = {"ece": (SIFT_1M, GIST_1M), "poster": (MNIST, POSTER_SIFT)}

# Liu and Shao's table III: MAP, seconds to train and microseconds to test, for each of TABLE_3_COLUMNS.
TABLE_3_COLUMNS = [("SIFT 1M", 32), ("SIFT 1M", 48), ("GIST 1M", 32), ("GIST 1M", 48)]
TABLE_3: dict[str, list[tuple[float, float, float]]] = {
    "LSH": [(0.240, 0.3, 1.1), (0.280, 0.6, 1.9), (0.107, 1.4, 2.7), (0.135, 2.1, 3.0)],
    "KLSH": [(0.150, 10.5, 14.6), (0.230, 10.7, 16.2), (0.110, 29.5, 27.2), (0.120, 30.7, 38.0)],
    "RBM": [(0.245, 45_000, 3.3), (0.262, 58_000, 3.7), (0.123, 55_000, 3.4), (0.142, 62_000, 3.7)],
    "BSSC": [(0.280, 2200, 11.2), (0.293, 2600, 13.4), (0.112, 3200, 13.0), (0.130, 3800, 15.1)],
    "PCAH": [(0.252, 6.5, 1.2), (0.235, 7.4, 1.9), (0.090, 49.2, 2.8), (0.075, 52.3, 3.0)],
    "SpH": [(0.275, 25.8, 28.3), (0.284, 88.2, 101.9), (0.130, 65.3, 40.2), (0.148, 131.1, 116.3)],
    "AGH": [(0.161, 144.7, 55.7), (0.267, 184.2, 72.0), (0.134, 242.5, 83.7), (0.160, 279.4, 95.6)],
    "STH": [(0.270, 1200, 17.4), (0.318, 1800, 19.8), (0.123, 1900, 21.3), (0.171, 2500, 25.2)],
    "KSH": [(0.324, 2100, 32.0), (0.339, 2300, 37.4), (0.136, 2600, 34.2), (0.161, 2900, 38.1)],
    "CH": [(0.320, 93.4, 53.5), (0.360, 98.2, 54.4), (0.175, 194, 64.1), (0.206, 210.5, 71.5)],
    "ITQ": [(0.275, 721.0, 32.1), (0.319, 896.3, 35.7), (0.144, 1340, 33.8), (0.167, 1570, 36.0)],
    "SpherH": [(0.303, 1030, 39.4), (0.330, 1120, 38.1), (0.158, 1920, 36.2), (0.175, 2330, 36.4)],
    "LLH": [(0.259, 988.4, 25.0), (0.287, 1240, 28.7), (0.138, 1570, 27.4), (0.143, 1900, 29.8)],
    "ECE": [(0.350, 55_000, 28.2), (0.412, 62_000, 31.7), (0.233, 61_000, 30.8), (0.249, 67_000, 35.0)],
    "RBPL-ECE": [(0.335, 917, 32.1), (0.387, 984, 33.5), (0.204, 1700, 32.7), (0.213, 1900, 33.9)],
}
TABLE_3_SPREADS = {"ECE": [0.009, 0.014, 0.018, 0.017], "RBPL-ECE": [0.012, 0.020, 0.024, 0.021]}

# Its tables IV and V: the percentages of MAP that RBPL-ECE gains, and of training and test time that it saves.
TABLE_4 = {
    "CH": (7.502, -902.3, 38.41),
    "ITQ": (21.31, -9.82, 6.16),
    "SpherH": (17.27, 57.21, 12.07),
    "KSH": (14.21, 12.14, 10.42),
    "STH": (21.69, 45.33, -69.19),
}
TABLE_5 = {
    "CH": (16.57, -776.2, 48.98),
    "ITQ": (41.67, -26.86, 3.25),
    "SpherH": (29.11, 11.46, 9.67),
    "KSH": (50.00, 34.61, 4.39),
    "STH": (65.85, 10.53, -53.52),
}
