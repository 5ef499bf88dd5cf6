"""Tuning RankHash's network by Adam. Each step learns from two batches, which two threads can share."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from evohash.hashers.rank_hash_network import Network, Objective, add_gradient
from evohash.learning.checkpoint import Checkpoint
from evohash.learning.neighborhoods import Neighborhoods
from evohash.learning.ranking_loss import Batch, sharpness
from evohash.learning.ranking_task import INPUT_LENGTH, RankingTask
from evohash.runtime.jit import kernel
from evohash.runtime.progress import task as progress
from evohash.runtime.threads import ThreadTeam

WIDE_SHARPNESS = 2.0  # at 16 bits; longer codes measure best with a little less
NEAR_SHARPNESS = 1.9
FIRST_SLOPE, LAST_SLOPE = 1.5, 6.0
OWN_SHARE = 0.3  # keeps the rows' bits good for queries, at a cost in MAP that wide batches alone do not pay
LONGEST_AT_FULL_RATE, RATE_POWER = 96, 1.6
WARM_UP_STEPS = 20
VOTE_STEPS = 0.12  # after the bits are fixed, as a share of the other steps
VOTE_RATE = 0.5
MOST_EPOCHS = 150
DISTINCT_BATCHES = 1000  # drawing costs about as much as learning, so batches come round again
STEPS_PER_CHECKPOINT = 50
START_SPREAD = 0.3
LABEL_NOISE = 0.4  # of a row's length, added to it so that a few labels are not just learnt by heart


@dataclass(frozen=True)
class Budget:
    n_terms: int
    n_steps: int
    batch_size: int
    learning_rate: float
    has_query_bits: bool


class Tuner:
    """`state` holds all that changes, so a fit resumes from a checkpoint to the very same network."""

    def __init__(self, task: RankingTask, budget: Budget, seed: int, rng: np.random.Generator) -> None:
        self.task, self.budget, self.seed = task, budget, seed
        n_inputs = task.inputs.shape[1]
        self.shapes = Network.shapes(n_inputs, budget.n_terms, task.n_bits, budget.has_query_bits)
        self.state = np.zeros((3, sum(rows * columns for rows, columns in self.shapes)), np.float32)
        self.network = Network.over(self.state[0], self.shapes)
        self.network.hidden[:] = rng.normal(0, START_SPREAD / INPUT_LENGTH, self.network.hidden.shape)
        self.network.hidden[0] *= INPUT_LENGTH / 3
        self.network.output[1 : 1 + n_inputs] = task.itq_directions(rng)
        self.network.for_queries.output[:] = self.network.output
        self.network.votes[:] = self.network.output / 2
        self.start = self.state[0].copy()

        self.n_steps = min(budget.n_steps, MOST_EPOCHS * -(-task.n_rows // budget.batch_size))
        self.batches: dict[tuple[int, int], Batch] = {}
        self.gradients = np.zeros((2, len(self.start)), np.float32)

    def tune_bits(self, checkpoint: Checkpoint, team: ThreadTeam) -> None:
        if checkpoint.state:
            self.state[:] = checkpoint.state["network"]
        done = int(checkpoint.state.get("steps", 0))
        with progress("Tuning bits", self.n_steps) as advance:
            advance(done)
            for step in range(done, self.n_steps):
                slope = FIRST_SLOPE + (LAST_SLOPE - FIRST_SLOPE) * step / self.n_steps
                objectives = [self._objective(source, slope) for source in self.task.sources]
                self._step(step, self.n_steps, objectives, team, self._rate_share())
                if (step + 1) % STEPS_PER_CHECKPOINT == 0:
                    checkpoint.keep({"network": self.state, "steps": np.array(step + 1)})
                advance(1)

    def tune_votes(self, team: ThreadTeam) -> None:
        """Fit the query's side of asymmetric ranking to the finished bits."""
        self.state[1:] = 0
        rate_share = self._rate_share() if self._is_all_near() else 1  # votes that start afresh have far to go
        if not self._is_all_near():
            self.network.votes[:] = self.network.for_queries.output
            values = self.network.votes_of(self.task.query_inputs[:2048])
            self.network.votes[:] /= 2 * np.sqrt(np.square(values).mean(axis=0)) + 1e-12
        objective = Objective(np.float32(0), sharpness(self.task.n_bits, NEAR_SHARPNESS), 0, only_votes=True)
        n_steps = int(np.ceil(VOTE_STEPS * self.n_steps))
        with progress("Tuning asymmetric ranking", n_steps) as advance:
            for step in range(n_steps):
                self._step(step, n_steps, [objective] * 2, team, VOTE_RATE * rate_share)
                advance(1)

    def _is_all_near(self) -> bool:
        return all(source.is_near for source in self.task.sources)

    def _rate_share(self) -> float:
        """A long code's start is good already, and the noise of large steps would undo more than they gain."""
        if self.task.is_supervised or self.task.n_bits > self.task.inputs.shape[1]:
            return 1
        return min(1, LONGEST_AT_FULL_RATE / self.task.n_bits) ** RATE_POWER

    def _objective(self, source: Neighborhoods, slope: float) -> Objective:
        wide = WIDE_SHARPNESS * (16 / self.task.n_bits) ** 0.12
        sharp = sharpness(self.task.n_bits, NEAR_SHARPNESS if source.is_near else wide)
        own_share = OWN_SHARE if self.task.sources[1].is_near else 0
        return Objective(sharp, sharp if self._is_all_near() else np.float32(0), slope, own_share=own_share)

    def _find_gradient(self, step: int, objectives: list[Objective], side: int) -> None:
        key = (side, step % DISTINCT_BATCHES)
        if key not in self.batches:
            rng = np.random.default_rng([self.seed, side + 1, key[1]])
            self.batches[key] = self.task.sources[side].draw(self.budget.batch_size, rng)
        batch = self.batches[key]
        self.gradients[side] = 0
        z = self.task.inputs[batch.rows]
        if self.task.is_supervised:
            noise = np.random.default_rng([self.seed, side + 3, step]).standard_normal(z.shape, np.float32)
            z += noise * np.float32(LABEL_NOISE * INPUT_LENGTH / np.sqrt(z.shape[1]))
        query_z = None if batch.queries is None else self.task.query_inputs[batch.queries]
        add_gradient(self.network, z, batch, objectives[side], Network.over(self.gradients[side], self.shapes), query_z)

    def _step(self, step: int, n_steps: int, objectives: list[Objective], team: ThreadTeam, factor: float) -> None:
        team.map(partial(self._find_gradient, step, objectives), (0, 1))
        rate = factor * self.budget.learning_rate * (1 - step / n_steps) * min(1, (step + 1) / WARM_UP_STEPS)
        _adam(self.state, self.gradients, rate, step + 1)


@kernel
def _adam(state: np.ndarray, gradients: np.ndarray, rate: float, step: int) -> None:
    weights, means, squares = state[0], state[1], state[2]
    factor = np.float32(rate * np.sqrt(1 - 0.99**step) / (1 - 0.9**step))
    tiny = np.float32(1e-15)  # keeps an idle weight's averages above the slow subnormal numbers
    for i in range(len(weights)):
        gradient = gradients[0, i] + gradients[1, i] + tiny
        means[i] += np.float32(0.1) * (gradient - means[i])
        squares[i] += np.float32(0.01) * (gradient * gradient - squares[i])
        weights[i] -= factor * means[i] / (np.sqrt(squares[i]) + np.float32(1e-6))
