"""The colour GIST of Oliva and Torralba (2001), on a 32 x 32 picture.

Stored collections depend on these numbers: any change to them is a new version of the recipe.
"""

from functools import cache

import numpy as np
import scipy.fft

from evohash.pictures.loading import Image, pillow

SIDE = 32
GRID = 4
ORIENTATIONS = (8, 8, 4)  # per scale, finest first
DIMENSIONS = 3 * sum(ORIENTATIONS) * GRID * GRID

_MARGIN = 5
_CUTOFF_CYCLES = 4
_GRID_MEANS = np.repeat(np.eye(GRID, dtype=np.float32), SIDE // GRID, axis=0) * (GRID / SIDE)


def describe(image: Image) -> np.ndarray:
    """The 960 values of an RGB image of any size."""
    return gist(np.asarray(image.resize((SIDE, SIDE), pillow().Resampling.BILINEAR)))


def gist(pixels: np.ndarray) -> np.ndarray:
    """From (32, 32, 3) values in 0..255 to float32 mean Gabor magnitudes, by channel, filter, grid row and column."""
    if (pixels == pixels[0, 0]).all():
        return _blank(pixels[0, 0])
    return gist_of_channels(pixels.transpose(2, 0, 1))


def gist_of_channels(channels: np.ndarray) -> np.ndarray:
    """The same from (channels, 32, 32) values."""
    spectra = scipy.fft.fft2(_normalise_contrast(channels.astype(np.float32, order="C")))
    magnitudes = np.abs(scipy.fft.ifft2(spectra[:, None] * _gabor_bank(), overwrite_x=True))
    return (_GRID_MEANS.T @ (magnitudes.reshape(-1, SIDE) @ _GRID_MEANS).reshape(-1, SIDE, GRID)).ravel()


def _blank(colour: np.ndarray) -> np.ndarray:
    """One colour excites no filter. A trace of the colour stands in for the zeros, which have no cosine."""
    levels = colour.astype(np.float32) / 255
    return np.repeat(1e-6 * np.column_stack([levels, 1 - levels]).ravel(), DIMENSIONS // 6)


def _normalise_contrast(channels: np.ndarray) -> np.ndarray:
    """Remove slow changes of log brightness, then divide by the local contrast."""
    mirrored, blur = _prefilter()
    padded = np.log1p(channels)[:, mirrored[:, None], mirrored]
    detail = padded - blur @ padded @ blur
    contrast = np.sqrt(np.abs(blur @ detail.mean(axis=0) ** 2 @ blur))
    return (detail / (0.2 + contrast))[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]


@cache
def _prefilter() -> tuple[np.ndarray, np.ndarray]:
    """The source pixel of each padded one, and the Gaussian low-pass along one axis as a symmetric matrix."""
    mirrored = np.pad(np.arange(SIDE), _MARGIN, mode="symmetric")
    places = np.arange(len(mirrored))
    cycles = scipy.fft.fftfreq(len(places), 1 / len(places))
    impulse = scipy.fft.ifft(0.5 ** ((cycles / _CUTOFF_CYCLES) ** 2)).real
    return mirrored, impulse[places[:, None] - places].astype(np.float32)


@cache
def _gabor_bank() -> np.ndarray:
    """The 20 transfer functions: Gaussians in radial frequency and in angle."""
    frequencies = scipy.fft.fftfreq(SIDE)
    plane = frequencies + 1j * frequencies[:, None]
    bank = []
    for scale, count in enumerate(ORIENTATIONS):
        radial = 3.5 * (np.abs(plane) * 1.85**scale / 0.3 - 1) ** 2
        for turn in range(count):
            angle = (np.angle(plane) + np.pi * turn / count + np.pi) % (2 * np.pi) - np.pi
            bank.append(np.exp(-radial - np.pi * count**2 / 32 * angle**2))
    gains = np.array(bank)
    gains[gains < 1e-9] = 0  # products with these would be denormal, which is slow
    return gains.astype(np.complex64)
