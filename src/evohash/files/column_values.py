"""Telling an unnamed column of ids or labels from a feature, by how its values differ from the others'."""

import numpy as np


def whole(values: np.ndarray) -> np.ndarray:
    """Per column: whether all values that are there are whole numbers."""
    return ((values == np.round(values)) | np.isnan(values)).all(axis=0)


def counts_rows(values: np.ndarray, others: np.ndarray, row_numbers: np.ndarray) -> bool:
    """The column goes up by 1 from row to row, and the others do not."""
    if len(values) < 2 or not whole(values) or np.ptp(values - row_numbers) != 0 or np.ptp(values) == 0:
        return False
    if len(values) < 4 and not (_among_fractions(others) or _far_above(values, others)):
        return False  # chance can do that much
    return bool((np.ptp(others - row_numbers[:, None], axis=0) == 0).mean() < 0.5)


def looks_like(values: np.ndarray, others: np.ndarray, *, named: bool) -> str | None:
    """Says "ids" or "labels" if the sampled column stands out from the `others` as those do."""
    distinct = np.unique(values)
    if len(distinct) < 2 or not whole(values) or np.isnan(values).any():
        return None
    all_differ, alone = len(distinct) == len(values), _among_fractions(others)
    if alone and not named and others.shape[1] >= 4 and (len(values) >= 8 or whole(others).sum() == 0):
        return "ids" if all_differ else "labels"
    if all_differ and len(values) >= 20:
        ascending = (np.diff(values) > 0).all() and (np.diff(others, axis=0) > 0).all(axis=0).mean() < 0.5
        if ascending or alone or (_repeats(others).mean() > 0.9 and _far_above(values, others, 1.5)):
            return "ids"
    if all_differ and not named and others.shape[1] >= 8 and _far_above(values, others):
        return "ids"
    return "labels" if _like_classes(values, others, alone) else None


def _among_fractions(others: np.ndarray) -> bool:
    varying = others[:, np.ptp(others, axis=0) != 0]
    return varying.size > 0 and bool(whole(varying).mean() <= 0.1)


def _far_above(values: np.ndarray, others: np.ndarray, factor: float = 10) -> bool:
    return bool(values.max() > factor * np.abs(np.nan_to_num(others)).max())


def _repeats(columns: np.ndarray) -> np.ndarray:
    return (np.diff(np.sort(columns, axis=0), axis=0) == 0).any(axis=0)


def _like_classes(values: np.ndarray, others: np.ndarray, alone: bool) -> bool:
    """A few consecutive small numbers. Among whole-numbered features they must also have a range of their own."""
    classes, sizes = np.unique(values, return_counts=True)
    if len(values) < 20 or not _few_and_consecutive(classes, len(values)):
        return False
    if alone:
        return True
    if others.shape[1] < 8:
        return False
    highest = others.max(axis=0)
    if highest.min() > 4 * classes[-1]:
        return True
    # A picture's corner pixel also takes a few small values, but nearly always the same one.
    balanced = sizes.max() <= len(values) * min(3 / len(classes), 0.8)
    return bool(balanced and (highest == classes[-1]).mean() < 0.1 and abs(np.median(highest) - classes[-1]) > 2)


def _few_and_consecutive(classes: np.ndarray, count: int) -> bool:
    return classes[0] in (-1, 0, 1) and len(classes) <= count / 2 and np.ptp(classes) < len(classes) * 1.2 + 1
