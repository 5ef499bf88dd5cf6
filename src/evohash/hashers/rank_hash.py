from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from evohash.hashers.base import Hasher
from evohash.hashers.parameters import choice, number, whole
from evohash.hashers.rank_hash_network import Network, Objective, add_gradient
from evohash.learning.adam import adam
from evohash.learning.calibration import shortlist_recall
from evohash.learning.checkpoint import Checkpoint
from evohash.learning.neighborhoods import Neighborhoods
from evohash.learning.projection import RowFunction, by_blocks, project
from evohash.learning.ranking_loss import Batch, sharpness
from evohash.learning.ranking_task import INPUT_LENGTH, RankingTask
from evohash.learning.training import TrainingSet
from evohash.metrics.neighbors import exact_neighbors
from evohash.metrics.precision import map_among, mean_average_precision
from evohash.runtime.progress import task as progress
from evohash.runtime.threads import ThreadTeam, thread_count

# The fields of a `Network`, as a model keeps them.
_ARRAYS = ("hidden_", "output_", "feedback_", "vote_matrix_", "query_output_", "query_feedback_")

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

N_NEAREST, SHORTLIST = 10, 30
RECALL_NOISE = 0.01


class RankHash(Hasher):
    """Bits that start as ITQ's and are tuned by gradient to rank true neighbours first.

    It learns from neighbours under the metric, from labels (also a few among many unlabelled rows), from pairs, or
    from real queries. See docs/how-it-works/rank-hash.md.

    Parameters
    ----------
    neighborhood : the share of the rows that count as a row's neighbours. 0.02 suits wide retrieval and 0.001 the
        top 10. None serves both, or the top 10 if there are real queries. Labels and pairs override it.
    separate_queries : give queries bits of their own, which rank better. Store `transform`, and search with
        `transform_queries`. Under the metric "dot" queries always have their own.
    n_terms : nonlinear terms shared by the bits. 0 leaves only the linear part and the feedback between bits.
    n_steps : steps of Adam, each on two batches of `batch_size` rows. A small training set takes fewer.
    learning_rate : Adam's first rate, which falls to 0. Codes of over 96 bits take a share of it.

    Attributes
    ----------
    start_map_, tuned_map_ : MAP on held-out rows of the ITQ start and of the tuned bits. The better is kept.
    start_recall_, tuned_recall_ : the same for the 10 nearest in a short list, or None where those are no goal.
    """

    _uses_labels = True

    neighborhood: float | None = number(None, 0, 0.25, above=True)
    separate_queries: bool = choice(False)
    n_terms: int = whole(512, 0, 8192)
    n_steps: int = whole(2000, 0)
    batch_size: int = whole(512, 32, 4096)
    learning_rate: float = number(0.01, 0, 1, above=True)

    def _check_state(self) -> None:
        super()._check_state()
        shapes = Network.shapes(self.axes_.shape[1], self.hidden_.shape[1], self.n_bits, self._has_query_bits)
        expected = dict(zip(_ARRAYS, shapes, strict=False))
        if not self._has_own_votes:
            del expected["vote_matrix_"]
        if any(getattr(self, name).shape != shape for name, shape in expected.items()):
            raise ValueError("the arrays of its network do not match each other.")

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        scaling = self._scaling
        task = RankingTask(train, scaling, self.n_bits, self.neighborhood, self.n_jobs, rng, learns_product=True)
        has_query_bits = self.separate_queries or train.query_scaling is not None
        tuner, judge = Tuner(task, self, has_query_bits, train.seed, rng), judge_of(task)
        functions = tuner.network.values_of, tuner.network.for_queries.values_of
        self.start_map_, self.start_recall_ = start = judge(*functions)
        with ThreadTeam(min(2, thread_count(self.n_jobs))) as team:
            tuner.tune_bits(train.checkpoint, team)
            self.tuned_map_, self.tuned_recall_ = tuned = judge(*functions)
            is_better = tuned.beats(start)
            # With nothing to check by, labels are trusted, since the start ignores them.
            self.is_tuned_ = train.is_supervised if is_better is None else is_better
            if not self.is_tuned_:
                tuner.state[0] = tuner.start
            if has_query_bits or not scaling.metric.is_inner_product:
                tuner.tune_votes(team)
        self.axes_ = task.axes
        for name, array in zip(_ARRAYS, vars(tuner.network).values(), strict=True):
            if array is not None:
                setattr(self, name, array.copy())

    @property
    def _has_query_bits(self) -> bool:
        return hasattr(self, "query_output_")

    @property
    def _network(self) -> Network:
        return Network(*(getattr(self, name) for name in _ARRAYS if hasattr(self, name)))

    def _values(self, rows: np.ndarray) -> np.ndarray:
        return self._network.values_of(project(rows, self.axes_))

    def _query_values(self, queries: np.ndarray) -> np.ndarray:
        return self._network.for_queries.values_of(project(queries, self.axes_))

    @property
    def _has_own_votes(self) -> bool:
        """Votes that were learned on rows do not serve the queries of the inner product, which are too unlike them."""
        return self._has_query_bits or not self._scaling.metric.is_inner_product

    def _query_votes(self, queries: np.ndarray) -> np.ndarray:
        if not self._has_own_votes:
            return super()._query_votes(queries)
        return self._network.votes_of(project(queries, self.axes_))


class Tuner:
    """Tunes the network by Adam. Each step learns from two batches, which two threads can share.

    `state` holds all that changes, so a fit resumes from a checkpoint to the very same network.
    """

    def __init__(
        self, task: RankingTask, budget: RankHash, has_query_bits: bool, seed: int, rng: np.random.Generator
    ) -> None:
        self.task, self.budget, self.seed = task, budget, seed
        n_inputs = task.inputs.shape[1]
        self.shapes = Network.shapes(n_inputs, budget.n_terms, task.n_bits, has_query_bits)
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
        adam(self.state, self.gradients, rate, step + 1)


class Quality(NamedTuple):
    """None where it cannot be measured. Recall is measured only where the very nearest rows are a goal."""

    map: float | None
    recall: float | None

    def beats(self, other: "Quality") -> bool | None:
        """A gain in one may make up for a loss in the other, but not for a clear loss of recall."""
        if self.map is None or other.map is None:
            return None
        recall_gain = (self.recall or 0) - (other.recall or 0)
        return self.map - other.map + recall_gain > 0 and recall_gain > -RECALL_NOISE


def judge_of(task: RankingTask) -> Callable[[RowFunction, RowFunction], Quality]:
    """Judges a code by queries that the learner has not seen, given the rows' and the queries' values of the inputs."""
    n_jobs, own = task.n_jobs, slice(task.n_held_out)
    if task.queries is None and task.is_small and task.n_held_out > 2:

        def among_held_out(values_of: RowFunction, query_values_of: RowFunction) -> Quality:
            """Training rows may be known by heart, so none takes part."""
            codes, query_codes = (_packed(each(task.inputs[own])) for each in (values_of, query_values_of))
            found = map_among(codes, rows=task.points[own], query_codes_of=query_codes.__getitem__, n_jobs=n_jobs)
            return Quality(found, None)

        return among_held_out
    if task.queries is None and (task.is_small or not task.n_held_out):
        return lambda *_: Quality(None, None)

    base, relevant = task.sources[0].held_out_neighbors()
    asking = np.flatnonzero([len(places) for places in relevant])
    if not len(asking):
        return lambda *_: Quality(None, None)
    nearest = None
    if any(source.is_near for source in task.sources) and len(base) > 10 * SHORTLIST:
        nearest = exact_neighbors(task.points[base], task.query_points[asking], N_NEAREST, n_jobs=n_jobs)[1]

    def against_training_rows(values_of: RowFunction, query_values_of: RowFunction) -> Quality:
        bits = by_blocks(lambda part: values_of(task.inputs[part]) > 0, base, n_jobs)
        query_bits = query_values_of(task.query_inputs[asking]) > 0
        wanted = [relevant[query] for query in asking.tolist()]
        return Quality(
            mean_average_precision(_packed(bits), _packed(query_bits), wanted, n_jobs=n_jobs),
            None if nearest is None else shortlist_recall(bits, query_bits, nearest, SHORTLIST),
        )

    return against_training_rows


def _packed(values: np.ndarray) -> np.ndarray:
    return np.packbits(values > 0, axis=1)
