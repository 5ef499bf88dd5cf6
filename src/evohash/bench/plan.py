"""From methods, lengths, seeds and parameters to the list of runs, with every mistake caught before the first."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from evohash.bench.cache import digest
from evohash.bench.given_codes import GivenCodes
from evohash.bench.protocols import Protocol
from evohash.bench.references import REFERENCE_RANKS, import_faiss
from evohash.hashers.base import Hasher
from evohash.hashers.boosted import BoostedHasher
from evohash.hashers.ranking import CODE_RANKS, warn_if_hamming_misleads
from evohash.hashers.registry import CLASS_NAMES, DEFAULT_METHOD, METHODS, make_hasher
from evohash.hashers.traits import check_params, uses_labels
from evohash.runtime.parameters import check_choice, check_integer, check_name, did_you_mean
from evohash.search.codes import MAX_BITS

DEFAULT_METHODS = (DEFAULT_METHOD, "itq", "lsh")
OWN_DISTANCE = ("spherical", "bssc", "ece", "rbpl-ece")  # their papers rank by what we call "weighted"
_SET_BY_THE_BENCHMARK = ("n_bits", "metric", "random_state", "n_jobs")


@dataclass(frozen=True)
class PlannedRun:
    method: str
    n_bits: int
    seed: int | None
    ranks: tuple[str, ...]
    params: dict[str, Any] = field(default_factory=dict)  # all of them, so that a changed default is another run
    codes_digest: str | None = None
    uses_labels: bool = False

    def __str__(self) -> str:
        return f"{self.method} at {self.n_bits} bits" + (f", seed {self.seed}" if self.seed else "")


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def check_methods(methods: Any) -> list[str]:
    names: list[str] = []
    for word in DEFAULT_METHODS if methods is None else _listed(methods):
        name = check_name("method", word, [*CLASS_NAMES, *REFERENCE_RANKS, "all"])
        names += CLASS_NAMES if name == "all" else [name]
        if name in REFERENCE_RANKS:
            import_faiss()
    return list(dict.fromkeys(names))


def check_lengths(n_bits: Any) -> list[int]:
    return sorted({check_integer("n_bits", length, 1, MAX_BITS) for length in _listed(n_bits)})


def check_ranks(ranks: Any) -> list[str]:
    return list(dict.fromkeys(check_name("rank", rank, [*CODE_RANKS, "own"]) for rank in _listed(ranks)))


def _has_published_settings(method: str) -> bool:
    return issubclass(METHODS[method], BoostedHasher)


def _parameter_names(method: str) -> list[str]:
    return [*make_hasher(method).get_params(), *["as_published"] * _has_published_settings(method)]


def _hasher(method: str, params: Mapping[str, Any]) -> Hasher:
    """`as_published` starts from the paper's settings, where the class has them, instead of the defaults."""
    own = dict(params)
    if _has_published_settings(method) and check_choice("as_published", own.pop("as_published", False), (True, False)):
        own = METHODS[method].as_published().get_params() | own
    return make_hasher(method, **own)


def params_by_method(params: Mapping[str, Any], methods: list[str]) -> dict[str, dict[str, Any]]:
    """A mapping under a method's name is for that method. Any other value is for every method that has it."""
    if not isinstance(params, Mapping):
        raise ValueError(f"params must be a dict such as {{'itq': {{'name': value}}}}, not {params!r}.")
    known = {method: _parameter_names(method) for method in methods if method in CLASS_NAMES}
    chosen: dict[str, dict[str, Any]] = {method: {} for method in known}
    for name, value in sorted(params.items(), key=lambda item: isinstance(item[1], Mapping)):
        if isinstance(value, Mapping):
            method = check_name("method", name, [*CLASS_NAMES, *REFERENCE_RANKS])
            if method not in known:
                raise ValueError(f"There are parameters for {method}, which takes none or is not among the methods.")
            _hasher(method, value)
            chosen[method] |= value
        elif takers := [method for method in known if name in known[method]]:
            for method in takers:
                chosen[method][name] = value
        else:
            choices = sorted({other for names in known.values() for other in names} - {*_SET_BY_THE_BENCHMARK})
            hint = did_you_mean(name, choices) if choices else ""
            raise ValueError(f"None of the methods has a parameter {name!r}. {hint}")
    for name in _SET_BY_THE_BENCHMARK:
        if any(name in own for own in chosen.values()):
            raise ValueError(f"{name} is set for the whole benchmark, not as a method's parameter.")
    return chosen


def plan_entries(
    protocol: Protocol,
    methods: list[str],
    lengths: list[int],
    seeds: range,
    ranks: list[str],
    params: dict[str, dict[str, Any]],
    given: list[GivenCodes],
) -> tuple[list[PlannedRun], dict[str, str]]:
    """The runs that can start, and why each of the others cannot."""
    entries: list[PlannedRun] = []
    refused: dict[str, str] = {}
    for method in methods:
        if method in REFERENCE_RANKS:
            entries += [
                PlannedRun(method, bits, seed, (REFERENCE_RANKS[method],)) for bits in lengths for seed in seeds
            ]
            continue
        own = "asymmetric" if method == "cell-hash" else "weighted" if method in OWN_DISTANCE else "hamming"
        own_ranks = tuple(dict.fromkeys(own if rank == "own" else rank for rank in ranks))
        hasher = _hasher(method, protocol.params.get(method, {}) | params[method])
        if own_ranks != ("asymmetric",):
            warn_if_hamming_misleads(hasher, 'Judge it by the rank "asymmetric".')
        settings = {name: value for name, value in hasher.get_params().items() if name not in _SET_BY_THE_BENCHMARK}
        sees_labels = uses_labels(hasher) and protocol.relevance == "label"
        for bits in lengths:
            runs = [PlannedRun(method, bits, seed, own_ranks, settings, None, sees_labels) for seed in seeds]
            try:
                check_params(hasher.set_params(n_bits=bits))
                entries += runs
            except ValueError as error:
                refused |= {str(run): str(error) for run in runs}
    for codes in given:
        if codes.name in methods or codes.name in REFERENCE_RANKS:
            raise ValueError(f"The given codes {codes.name!r} are named like a method. Choose another name.")
        entries.append(PlannedRun(codes.name, codes.n_bits, None, ("hamming",), codes_digest=digest(codes.codes)))
    if not entries:
        reasons = " ".join(f"{run}: {reason}" for run, reason in list(refused.items())[:1])
        raise ValueError(reasons or "There is nothing to run. Name a method and a code length, or give codes.")
    return entries, refused
