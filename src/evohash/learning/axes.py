"""Principal axes and the rotation of iterative quantisation."""

import numpy as np
import scipy.linalg

from evohash.runtime.threads import spans, thread_imap

BLOCK_ROWS = 4096
MAX_COVARIANCE_DIMENSIONS = 4096


def covariance(rows: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
    """rows' rows / n in float64, for rows that are centred already."""
    if rows.shape[1] > MAX_COVARIANCE_DIMENSIONS:
        raise ValueError(
            f"This method handles at most {MAX_COVARIANCE_DIMENSIONS:,} dimensions, not {rows.shape[1]:,}. "
            "Reduce them first, or use rank-hash or itq."
        )

    def product(span: slice) -> np.ndarray:
        block = rows[span].astype(np.float64)
        return block.T @ block

    return sum(thread_imap(product, spans(len(rows), BLOCK_ROWS), n_jobs), np.zeros(())) / len(rows)


def top_eigenvectors(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` algebraically largest eigenvalues of a symmetric matrix, descending, and their unit columns."""
    values, vectors = scipy.linalg.eigh(matrix, subset_by_index=(len(matrix) - count, len(matrix) - 1))
    return values[::-1], _with_fixed_signs(vectors[:, ::-1])


def _with_fixed_signs(vectors: np.ndarray) -> np.ndarray:
    return vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])])


def principal_axes(rows: np.ndarray, count: int, n_jobs: int | None = 1) -> tuple[np.ndarray, np.ndarray]:
    """Variances, descending, and axes as columns: `count` of them, or as many as the rows span."""
    count = min(count, *rows.shape)
    if rows.shape[1] <= MAX_COVARIANCE_DIMENSIONS // 2:
        variances, axes = top_eigenvectors(covariance(rows, n_jobs), count)
    else:
        from sklearn.utils.extmath import randomized_svd

        _, lengths, transposed = randomized_svd(rows, count, n_oversamples=32, random_state=0)
        variances, axes = lengths.astype(np.float64) ** 2 / len(rows), _with_fixed_signs(transposed.T)
    spanned = variances > 1e-13 * variances[0]  # below this lies float32's rounding
    return variances[spanned], axes[:, spanned]


def check_bit_limit(method: str, n_bits: int, most: int, rows: np.ndarray, others: str = "rank-hash or lsh") -> None:
    if n_bits > most:
        raise ValueError(
            f"{method} gives at most one bit per independent dimension: {most} for these {len(rows):,} "
            f"training rows of {rows.shape[1]} feature(s), but n_bits is {n_bits}. Ask for fewer bits, "
            f"or use {others}, which have no such limit."
        )


def exactly_principal_axes(rows: np.ndarray, n_bits: int, method: str, n_jobs: int | None = 1) -> np.ndarray:
    """One axis for each bit, or an error that names the limit."""
    axes = principal_axes(rows, n_bits, n_jobs)[1]
    check_bit_limit(method, n_bits, axes.shape[1], rows)
    return axes


def itq_rotation(
    projected: np.ndarray, rng: np.random.Generator, n_rounds: int = 50, n_jobs: int | None = 1
) -> np.ndarray:
    """The rotation R that brings projected @ R near its signs, by alternating between the two."""
    projected = np.ascontiguousarray(projected, np.float32)
    rotation = np.linalg.qr(rng.normal(size=(projected.shape[1],) * 2))[0].astype(np.float32)

    def correlation(span: slice) -> np.ndarray:
        rotated = projected[span] @ rotation
        return projected[span].T @ np.copysign(np.float32(1), rotated, out=rotated)

    for _ in range(n_rounds):
        total = sum(thread_imap(correlation, spans(len(projected), BLOCK_ROWS), n_jobs), np.float64(0))
        left, _, right = np.linalg.svd(total)
        rotation = (left @ right).astype(np.float32)
    return rotation
