"""Pairs of pictures that may be copies: near in the codes of their layouts, in any of the eight turns."""

import numpy as np

from evohash.hashers.registry import make_hasher
from evohash.hashers.traits import packed_codes
from evohash.pictures.glances import FRAME, INSIDE, LAYOUT_DIMENSIONS, MIDDLE, VIEWS, layout_turns
from evohash.runtime.progress import task
from evohash.runtime.threads import spans, thread_count
from evohash.search.index import HammingIndex

BITS = 256
SHORTLIST = 12  # for each turn and view
PROPOSALS, FRAME_PROPOSALS = 10, 3

_SAMPLE = 500
_BLOCK = 64


def propose(layouts: np.ndarray, new: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """Sorted rows of (holder, part): a picture, and one that may show all or most of it. One of them is `new`."""
    sample = layouts[:: -(-len(layouts) // _SAMPLE), INSIDE][:, layout_turns()].reshape(-1, LAYOUT_DIMENSIONS)
    hasher = make_hasher("lsh", n_bits=BITS, random_state=0).fit(np.vstack([sample, np.eye(2, LAYOUT_DIMENSIONS)]))
    indexes = [HammingIndex(BITS, n_jobs=thread_count(n_jobs)) for _ in VIEWS]
    for view, index in enumerate(indexes):
        index.add(
            np.vstack(
                [packed_codes(hasher, layouts[span, view].astype(np.float32)) for span in spans(len(layouts), 4096)]
            )
        )

    def nearest(rows: np.ndarray, own_view: int, views: tuple[int, ...], most: int = PROPOSALS) -> np.ndarray:
        queries = np.asarray(layouts[rows, own_view], np.float32)[:, layout_turns()]
        codes = packed_codes(hasher, queries.reshape(-1, LAYOUT_DIMENSIONS))
        found = [indexes[view].search(codes, SHORTLIST)[1].reshape(*queries.shape[:2], -1) for view in views]
        likeness = [
            np.einsum("qtkd,qtd->qtk", layouts[others, view], queries)
            for others, view in zip(found, views, strict=True)
        ]
        order = np.argsort(-np.hstack(likeness).reshape(len(rows), -1), kind="stable")
        ranked = np.take_along_axis(np.hstack(found).reshape(len(rows), -1), order, axis=1).tolist()
        pairs = [
            (other, row)
            for row, others in zip(rows.tolist(), ranked, strict=True)
            for other in [other for other in dict.fromkeys(others) if other != row][:most]
        ]
        return np.array(pairs, np.int32).reshape(-1, 2)

    pairs = []
    with task("Comparing codes", len(new)) as advance:
        for span in spans(len(new), _BLOCK):
            pairs.append(nearest(new[span], INSIDE, (INSIDE, MIDDLE)))
            pairs.append(nearest(new[span], FRAME, (FRAME,), FRAME_PROPOSALS))
            if len(new) < len(layouts):  # the older pictures will not look for the one that they were cut from
                pairs.append(nearest(new[span], MIDDLE, (INSIDE,))[:, ::-1])
            advance(span.stop - span.start)
    return np.unique(np.vstack(pairs), axis=0)
