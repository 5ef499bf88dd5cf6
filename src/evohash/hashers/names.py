"""The names of the methods and of their classes, which the registry and the model file both go by."""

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
    """The name under which the hasher's class is registered."""
    kind = type(hasher)
    for method, name in CLASS_NAMES.items():
        if (kind.__name__, kind.__module__) == (name, CLASS_MODULES[name]):
            return method
    raise ValueError(f"{kind.__name__} is not one of evohash.METHODS, so it could not be loaded again.")
