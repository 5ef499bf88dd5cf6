"""The named experiments: who the queries are, which rows are relevant, and which code lengths are tried."""

from dataclasses import dataclass, field
from typing import Any, Literal

from evohash.hashers.registry import DEFAULT_METHOD
from evohash.runtime.parameters import check_name


@dataclass(frozen=True)
class Protocol:
    name: str
    relevance: Literal["two percent", "label", "k nearest"]
    n_queries: int
    n_bits: tuple[int, ...]
    ranks: tuple[str, ...] = ("hamming",)
    params: dict[str, dict[str, Any]] = field(default_factory=dict)
    headline: tuple[str, ...] = ("map",)  # the measures that lead its tables and plots
    trains_on_all: bool = False  # the methods that can do so learn from the whole base
    methods: tuple[str, ...] = (DEFAULT_METHOD, "itq", "lsh")


_POSTER_BITS = (12, 16, 24, 32, 48, 64)
_POSTER_MEASURES = ("map", "radius_precision")
# These defaults suit nearness in space. For classes, their authors' settings are better.
_FOR_CLASSES: dict[str, dict[str, Any]] = {
    "agh": {"n_layers": 2, "n_nearest_anchors": 2, "width_from": "distance", "keep_components": False},
    "rbm": {"median_cut": False},
    "ssh": {"orthogonal": False},
    "sth": {"unit_rows": True, "keep_codes": True, "n_neighbors": 10, "svm_cost": 1.0, "n_rows": "all"},
    "usplh": {"region_size": 2000, "decay": 0.125},
}

PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        # Liu and Shao, "Sequential Compact Code Learning for Unsupervised Image Hashing", TNNLS 2016.
        Protocol("ece", "two percent", 10_000, (16, 32, 48, 64, 80, 96), trains_on_all=True),
        # Wang, Kumar and Chang, "Sequential Projection Learning for Hashing with Compact Codes", ICML 2010.
        Protocol(
            "poster-mnist",
            "label",
            1000,
            _POSTER_BITS,
            params=_FOR_CLASSES,
            headline=_POSTER_MEASURES,
            trains_on_all=True,
        ),
        Protocol(
            "poster-sift",
            "two percent",
            10_000,
            _POSTER_BITS,
            params={"usplh": {"region_size": 2000}},
            headline=_POSTER_MEASURES,
            trains_on_all=True,
        ),
        # As papers on deep hashing score NUS-WIDE and MS-COCO.
        Protocol(
            "multi-label",
            "label",
            5000,
            (16, 32, 48, 64),
            params=_FOR_CLASSES,
            headline=("map_at_k_by_hits", "map_at_k", "precision_at_n"),
        ),
        Protocol(
            "recall",
            "k nearest",
            1000,
            (32, 64, 128, 256),
            ("hamming", "asymmetric"),
            headline=("recall",),
            methods=(DEFAULT_METHOD, "itq", "lsh", "sign"),
        ),
    )
}


def choose_protocol(name: str | None, *, has_labels: bool, asks_for_recall: bool) -> Protocol:
    """The protocol of that name or, with none, the one that fits what the user brought."""
    if name is None:
        return PROTOCOLS["recall" if asks_for_recall else "poster-mnist" if has_labels else "ece"]
    return PROTOCOLS[check_name("protocol", name, list(PROTOCOLS))]
