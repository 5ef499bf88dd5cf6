"""Finished bits or steps of a fit, kept on disk so that the same fit can resume."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from evohash.runtime.atomic import atomic_path
from evohash.runtime.progress import task

SECONDS_BETWEEN_WRITES = 10


class Checkpoint:
    """`state` is what an earlier run of the same fit kept, or empty. Without a path nothing is written."""

    def __init__(self, path: Path | None = None, fingerprint: str = "") -> None:
        self.path, self.fingerprint = path, fingerprint
        self.state: dict[str, np.ndarray] = {}
        self._written_at, self._unwritten = time.monotonic(), False
        if path is not None and path.exists():
            self._read(path)

    def _read(self, path: Path) -> None:
        try:
            with safe_open(path, "numpy") as file:
                kept_for = (file.metadata() or {})["checkpoint_of"]
            if kept_for == self.fingerprint:
                self.state = safetensors.numpy.load_file(path)
        except (SafetensorError, KeyError) as error:
            raise ValueError(f"{path} exists and is not a checkpoint. Move or delete it.") from error

    def keep(self, state: dict[str, np.ndarray]) -> None:
        """Record a consistent state. It is copied, and written now and then."""
        if self.path is not None:
            self.state, self._unwritten = {name: np.array(array, order="C") for name, array in state.items()}, True
            if time.monotonic() - self._written_at > SECONDS_BETWEEN_WRITES:
                self.write()

    def each_bit(self, n_bits: int, learn: Callable[[], np.ndarray]) -> Iterator[np.ndarray]:
        """Each bit's array in turn: as it was kept, or else from `learn`, once the caller has taken in the last."""
        bits = list(self.state.get("bits", ()))
        with task("Learning bits", n_bits) as advance:
            for bit in range(n_bits):
                if bit == len(bits):
                    bits.append(learn())
                    self.keep({"bits": np.array(bits)})
                yield bits[bit]
                advance(1)

    def write(self) -> None:
        if self.path is not None and self._unwritten:
            with atomic_path(self.path) as scratch:
                scratch.write_bytes(safetensors.numpy.save(self.state, {"checkpoint_of": self.fingerprint}))
            self._written_at, self._unwritten = time.monotonic(), False

    def discard(self) -> None:
        if self.path is not None:
            self.path.unlink(missing_ok=True)
