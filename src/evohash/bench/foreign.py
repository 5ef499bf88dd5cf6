"""Methods that are known only by `n_bits`, `fit` and a `transform` to packed codes."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import joblib
import numpy as np

from evohash.bench.cache import row_blocks
from evohash.bench.experiment import Split
from evohash.bench.rankers import EncodedBase, code_ranker, timed
from evohash.search.queries import Queries
from evohash.vectors.rows import Rows

_SEED_NAMES = ("random_state", "seed")
_NEEDS = "A method is a name, or a class or an instance with n_bits, fit(X) and a transform(X) to packed codes."


def check_usable(kind: type, instance: Any) -> None:
    subject = kind if instance is None else instance
    lacking = [name for name in ("fit", "transform") if not callable(getattr(subject, name, None))]
    if lacking or (instance is not None and not hasattr(instance, "n_bits")):
        raise ValueError(f"{kind.__name__} has no {(lacking or ['n_bits'])[0]}. {_NEEDS}")


def _constructor_names(kind: type) -> list[str]:
    parameters = inspect.signature(kind).parameters.values()
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]


def parameter_names(kind: type, instance: Any) -> list[str]:
    names = [name for name in _constructor_names(kind) if instance is None or hasattr(instance, name)]
    return [name for name in names if name not in ("n_bits", *_SEED_NAMES)]


def shown(value: Any) -> Any:
    """A parameter as JSON can hold it. Other objects are told apart by a digest."""
    if isinstance(value, np.generic):
        return shown(value.item())
    if isinstance(value, list | tuple):
        return [shown(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    try:
        return f"{getattr(value, '__name__', type(value).__name__)} {joblib.hash(value)[:6]}"
    except Exception:  # it cannot be pickled
        return f"{type(value).__name__} {id(value):x}"


def fresh_model(kind: type, instance: Any, params: dict[str, Any], n_bits: int, seed: int) -> Any:
    """A class gets the settings through its constructor, and a copy of an instance as attributes."""
    settings = params | {"n_bits": n_bits} | dict.fromkeys(_SEED_NAMES, seed)
    taken = {name: settings.pop(name) for name in _constructor_names(kind) if instance is None and name in settings}
    try:
        model = kind(**taken) if instance is None else deepcopy(instance)
    except TypeError as error:
        raise ValueError(f"Cannot make a {kind.__name__} for each run: {error}.") from error
    check_usable(kind, model)
    for name, value in settings.items():
        if hasattr(model, name) and not (name == "seed" and callable(model.seed)):
            try:
                setattr(model, name, value)
            except AttributeError as error:
                raise ValueError(
                    f"Cannot set {kind.__name__}.{name}. Take it in the constructor, and pass the class."
                ) from error
    return model


def _fit_takes(model: Any, *arguments: str) -> bool:
    try:
        inspect.signature(model.fit).bind(*arguments)
    except TypeError:
        return False
    return True


def takes_labels(model: Any) -> bool:
    if not _fit_takes(model, "rows", "labels"):
        return False
    second = list(inspect.signature(model.fit).parameters.values())[1:2]
    return not second or second[0].default is second[0].empty or second[0].name.lower() in ("y", "label", "labels")


def code_with_foreign(new_model: Callable[[], Any], n_bits: int, rows: Rows, split: Split) -> EncodedBase:
    """The model gets copies, as floats, so that it cannot spoil the data and its sums cannot overflow."""
    floats = np.result_type(rows.dtype, np.float32).type
    training, base = split.training(rows), split.base(rows)

    def fresh_arguments() -> tuple[Any, ...]:
        model, labels = new_model(), np.array(split.training_labels) if len(split.training_labels) else None
        gets_labels = takes_labels(model) and (labels is not None or not _fit_takes(model, "rows"))
        return model, np.array(training[:], floats), *[labels] * gets_labels

    def fitted(model: Any, *known: Any) -> Any:
        model.fit(*known)
        return model

    model, train_seconds = timed(fitted, fresh_arguments)

    def encode(transform: Any, source: Rows) -> np.ndarray:
        blocks = (np.array(source[span], floats) for span in row_blocks(source))
        return np.concatenate([_packed(transform(block), len(block), n_bits, model) for block in blocks])

    codes, seconds = timed(lambda: encode(model.transform, base))
    queries = Queries(encode(getattr(model, "transform_queries", model.transform), split.queries))
    ranker = code_ranker(codes, n_bits, queries)
    return EncodedBase(lambda rank: ranker, train_seconds, seconds / len(base), training_rows=len(training))


def _packed(output: Any, n_rows: int, n_bits: int, model: Any) -> np.ndarray:
    codes, n_bytes = np.asarray(output), (n_bits + 7) // 8
    if codes.shape == (n_rows, n_bits) and np.isin(codes, (-1, 0, 1)).all():
        return np.packbits(codes > 0, axis=1)
    name = type(model).__name__
    if codes.shape != (n_rows, n_bytes) or codes.dtype != np.uint8:
        raise ValueError(
            f"With n_bits={n_bits}, {name}.transform must return uint8 of the shape {(n_rows, n_bytes)}, as "
            f"numpy.packbits(bits, axis=1) does, not {codes.dtype} of the shape {codes.shape}."
        )
    if (codes[:, -1] & (1 << -n_bits % 8) - 1).any():
        raise ValueError(
            f"{name}.transform sets more than its {n_bits} bits. The lowest bits of the last byte must be 0."
        )
    return np.ascontiguousarray(codes)
