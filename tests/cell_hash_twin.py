"""What the codes of cell-hash stand for, in plain NumPy."""

import numpy as np
from scipy.spatial.distance import cdist


def parts_of(hasher, codes):
    """For each code: its cell's centre, its cell's decoder, and its bits as ±1."""
    bits, cell_bits = np.unpackbits(codes, axis=1, count=hasher.n_bits), len(hasher.centres_).bit_length() - 1
    cells = bits[:, :cell_bits] @ (1 << np.arange(cell_bits)[::-1])
    decoders = hasher.decoders_ * hasher.steps_[:, :, None].astype(float)
    return hasher.centres_[cells], decoders[cells], 2.0 * bits[:, cell_bits:] - 1


def reconstructions(hasher, codes):
    centres, decoders, signs = parts_of(hasher, codes)
    return hasher.mean_ + hasher.scale_ * (centres + np.einsum("ib,ibd->id", signs, decoders))


def distances(hasher, queries, codes):
    rows = reconstructions(hasher, codes)
    if hasher.metric != "dot":
        return cdist(queries, rows, hasher.metric)
    return -queries @ (rows * hasher.dot_lengths_[0] / np.linalg.norm(rows, axis=1, keepdims=True))[:, :-1].T
