"""The names of the methods and of their classes, which the registry and the model file both go by."""

from evohash.hashers.own_classes import class_path

# A method lives in the module of its own name.
CLASS_NAMES = {
    "rank-hash": "RankHash",
    "cell-hash": "CellHash",
    "rank-ece": "RankECE",
    "ece": "ECE",
    "rbpl-ece": "BatchECE",
    "s3plh": "S3PLH",
    "usplh": "USPLH",
    "ssh": "SSH",
    "sign": "SignBits",
    "lsh": "LSH",
    "sikh": "SIKH",
    "klsh": "KLSH",
    "pcah": "PCAH",
    "itq": "ITQ",
    "spectral": "SpectralHash",
    "spherical": "SphericalHash",
    "agh": "AGH",
    "ch": "CH",
    "ksh": "KSH",
    "sth": "STH",
    "bssc": "BSSC",
    "rbm": "RBM",
    "llh": "LLH",
}
CLASS_MODULES = {name: f"evohash.hashers.{method.replace('-', '_')}" for method, name in CLASS_NAMES.items()}


def method_of(hasher: object) -> str:
    return method_of_class(type(hasher))


def method_of_class(kind: type) -> str:
    """The name under which the class is registered, or "module:Class" for a user's own class."""
    for method, name in CLASS_NAMES.items():
        if (kind.__name__, kind.__module__) == (name, CLASS_MODULES[name]):
            return method
    return class_path(kind)


def is_own_method(method: str) -> bool:
    return ":" in method
