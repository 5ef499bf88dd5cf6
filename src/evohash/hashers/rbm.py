from typing import ClassVar

import numpy as np

from evohash.hashers.base import Hasher
from evohash.hashers.parameters import choice, number, whole
from evohash.learning.projection import by_blocks, medians, project
from evohash.learning.training import TrainingSet
from evohash.runtime.progress import task
from evohash.runtime.threads import spans

BATCH_ROWS = 100
STEPS_PER_EPOCH = 200
WEIGHT_DECAY = 2e-4
GAUSSIAN_RATE = 0.01  # of `learning_rate`: unbounded units diverge at the rate of binary ones


class RBM(Hasher):
    """Semantic hashing by stacked restricted Boltzmann machines (Salakhutdinov & Hinton, 2009).

    `n_hidden_layers` layers of `n_hidden_units` units (by default 100, or `n_bits` if that is more) lead to a
    layer of `n_bits`. Each is trained in turn by `n_steps` steps of one-step contrastive divergence; the first has
    Gaussian visible units. The paper's fine-tuning as an autoencoder is left out, as in Liu & Shao's comparison.
    Bits are cut at their medians or, unless `median_cut`, at a probability of one half.
    """

    _usual_rows = 30_000
    _published: ClassVar = {"n_hidden_units": 100, "median_cut": False}

    n_hidden_layers: int = whole(2, 0, 8)
    n_hidden_units: int | None = whole(None, 1, 2048)
    n_steps: int = whole(3000, 1)
    learning_rate: float = number(0.1, 0, 10, above=True)
    median_cut: bool = choice(True)

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        sizes = [self.n_hidden_units or max(100, self.n_bits)] * self.n_hidden_layers + [self.n_bits]
        epochs = [range(self.n_steps)[span] for span in spans(self.n_steps, STEPS_PER_EPOCH)]
        seed, state = int(rng.integers(2**63)), dict(train.checkpoint.state)
        inputs, layers = train.rows, []
        with task("Training layers", len(sizes) * len(epochs)) as advance:
            for depth, size in enumerate(sizes):
                machine = state.setdefault(f"layer {depth}", new_machine(inputs.shape[1], size, rng))
                done = state.setdefault(f"epochs {depth}", np.zeros(1, int))
                advance(int(done[0]))
                for epoch in range(done[0], len(epochs)):
                    self._train(machine, inputs, depth == 0, epochs[epoch], np.random.default_rng([seed, depth, epoch]))
                    done += 1
                    train.checkpoint.keep(state)
                    advance(1)
                layers.append(machine[0, :, :-1])
                inputs = by_blocks(lambda block: sigmoid(_drive(block, layers[-1])), inputs, self.n_jobs)
        self.layer_sizes_ = [int(size) for size in sizes]
        self.weights_ = np.concatenate([layer.ravel() for layer in layers])
        self.thresholds_ = np.zeros(self.n_bits, np.float32)
        if self.median_cut:
            self.thresholds_ = medians(self._last_drive, train.rows, self.n_jobs)

    def _train(
        self, machine: np.ndarray, inputs: np.ndarray, gaussian: bool, steps: range, rng: np.random.Generator
    ) -> None:
        rate = self.learning_rate * (GAUSSIAN_RATE if gaussian else 1)
        with np.errstate(over="ignore", invalid="ignore"):
            for step in steps:
                batch = inputs[rng.integers(len(inputs), size=BATCH_ROWS)]
                contrastive_step(machine, batch, gaussian, rate, 0.5 if step < self.n_steps / 10 else 0.9, rng)
        if not np.abs(machine).max() < 1e6:
            raise ValueError(f"rbm's training diverged. Lower learning_rate from {self.learning_rate}.")

    def _last_drive(self, rows: np.ndarray) -> np.ndarray:
        start = 0
        for depth, size in enumerate(self.layer_sizes_):
            stop = start + (rows.shape[1] + 1) * size
            rows = _drive(sigmoid(rows) if depth else rows, self.weights_[start:stop].reshape(-1, size))
            start = stop
        return rows

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return self._last_drive(rows) - self.thresholds_


def sigmoid(drive: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * drive)


def _drive(inputs: np.ndarray, layer: np.ndarray) -> np.ndarray:
    return project(inputs, layer[:-1], layer[-1])


def new_machine(n_visible: int, n_hidden: int, rng: np.random.Generator) -> np.ndarray:
    """[parameters, their velocities]. The last row holds the hidden biases and the last column the visible ones."""
    machine = np.zeros((2, n_visible + 1, n_hidden + 1), np.float32)
    machine[0, :-1, :-1] = rng.normal(0, 0.1, (n_visible, n_hidden))
    return machine


def contrastive_step(
    machine: np.ndarray, visible: np.ndarray, gaussian: bool, rate: float, momentum: float, rng: np.random.Generator
) -> None:
    parameters, velocity = machine
    weights, visible_bias, hidden_bias = parameters[:-1, :-1], parameters[:-1, -1], parameters[-1, :-1]
    hidden = sigmoid(visible @ weights + hidden_bias)
    dream = (rng.random(hidden.shape, np.float32) < hidden).astype(np.float32) @ weights.T + visible_bias
    if not gaussian:
        dream = sigmoid(dream)
    dream_hidden = sigmoid(dream @ weights + hidden_bias)
    share = np.float32(rate / len(visible))
    velocity *= momentum
    velocity[:-1, :-1] += share * (visible.T @ hidden - dream.T @ dream_hidden) - rate * WEIGHT_DECAY * weights
    velocity[:-1, -1] += share * (visible - dream).sum(axis=0)
    velocity[-1, :-1] += share * (hidden - dream_hidden).sum(axis=0)
    parameters += velocity
