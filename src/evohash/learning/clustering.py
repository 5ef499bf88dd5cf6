"""k-means, for anchors and for labels."""

import numpy as np
from scipy.sparse import csr_array

from evohash.runtime.threads import spans, thread_map


def k_means(
    rows: np.ndarray, n_clusters: int, rng: np.random.Generator, n_rounds: int = 10, n_jobs: int | None = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Centres and labels by Lloyd's rounds. Unlike scikit-learn's, the result is the same for any thread count."""
    centres = rows[rng.choice(len(rows), n_clusters, replace=False)]

    def nearest_centre(span: slice) -> np.ndarray:
        closeness = rows[span] @ centres.T
        closeness -= np.einsum("ij,ij->i", centres, centres) / 2
        return closeness.argmax(axis=1)

    def assign() -> np.ndarray:
        return np.concatenate(thread_map(nearest_centre, spans(len(rows), 2048), n_jobs))

    labels = assign()
    for _ in range(n_rounds):
        members = csr_array((np.ones(len(rows), rows.dtype), (labels, np.arange(len(rows)))), (n_clusters, len(rows)))
        sizes = np.bincount(labels, minlength=n_clusters)
        centres[sizes > 0] = (members @ rows)[sizes > 0] / sizes[sizes > 0, None]
        labels = assign()
    return centres, labels
