import math
from functools import partial

import numpy as np

from evohash.hashers.base import Hasher
from evohash.hashers.parameters import choice, number, whole
from evohash.hashers.rank_hash_judge import Judge, Quality
from evohash.hashers.rank_hash_network import Network, Objective, add_gradient
from evohash.learning.adam import adam
from evohash.learning.checkpoint import Checkpoint
from evohash.learning.neighborhoods import Neighborhoods
from evohash.learning.projection import project
from evohash.learning.ranking_loss import Batch, sharpness
from evohash.learning.ranking_task import INPUT_LENGTH, WIDEST_NEAR_SHARE, RankingTask
from evohash.learning.training import TrainingSet
from evohash.runtime.progress import task as progress
from evohash.runtime.threads import ThreadTeam, thread_count
from evohash.runtime.wording import note

# The fields of a `Network`, as a model keeps them.
_ARRAYS = ("hidden_", "output_", "feedback_", "vote_matrix_", "query_output_", "query_feedback_")

WIDE_SHARPNESS = 2.0  # at 16 bits; longer codes measure best with a little less
NEAR_SHARPNESS = 1.9
FIRST_SLOPE, LAST_SLOPE = 1.5, 6.0
OWN_SHARE = 0.3  # keeps the rows' bits good for queries, at a cost in MAP that wide batches alone do not pay
LONGEST_AT_FULL_RATE, LEAST_RATE_SHARE = 80, 0.1
LONGEST_AT_FULL_STEPS = 128
LONGEST_SOFT, STRICTNESS_POWER = 64, 0.4
WARM_UP_STEPS = 20
VOTE_STEPS = 0.12  # after the bits are fixed, as a share of the other steps
VOTE_RATE = 0.5
MOST_EPOCHS = 150
DISTINCT_BATCHES = 1000  # drawing costs about as much as learning, so batches come round again
STEPS_PER_CHECKPOINT = 50
START_SPREAD = 0.3
LABEL_NOISE = 0.4  # of a row's length, added to it so that a few labels are not just learnt by heart

TUNED_SHARES = (1.0, 0.7, 0.4)  # of the way from the start to the tuned weights, tried in turn
FAILED_MAP = 0.9  # of the start's: below it, tuning has not just traded one measure for another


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
    n_steps : steps of Adam, each on two batches of `batch_size` rows. Few rows, or over 128 bits, take fewer.
    learning_rate : Adam's first rate, which falls to 0. Codes of over 80 bits take a share of it.

    Attributes
    ----------
    start_map_, tuned_map_ : MAP on held-out rows of the ITQ start and of the fully tuned bits.
    start_recall_, tuned_recall_ : the same for the 10 nearest in a short list. None with labels, pairs or few rows.
    tuned_share_, is_tuned_ : how much of the tuning was kept so that no measure is below the start's, and if any was.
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
        if hasattr(self, "value_spreads_"):
            del expected["vote_matrix_"]
        if any(getattr(self, name).shape != shape for name, shape in expected.items()):
            raise ValueError("the arrays of its network do not match each other.")

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        scaling = self._scaling
        task = RankingTask(train, scaling, self.n_bits, self.neighborhood, self.n_jobs, rng, learns_product=True)
        has_query_bits = self.separate_queries or train.query_scaling is not None
        tuner, judge = Tuner(task, self, has_query_bits, train.seed, rng), Judge(task, train)
        with ThreadTeam(min(2, thread_count(self.n_jobs))) as team:
            votes = self._tune(tuner, judge, train, team)
        self.axes_ = task.axes
        for name, array in (dict(zip(_ARRAYS, vars(tuner.network).values(), strict=True)) | votes).items():
            if array is not None:
                setattr(self, name, array.copy())

    def _tune(self, tuner: "Tuner", judge: Judge, train: TrainingSet, team: ThreadTeam) -> dict[str, np.ndarray]:
        """Tune, then go back towards the start until no measure is below it. Returns the arrays of `best_votes`."""
        network = tuner.network
        asymmetric, start_votes = judge.best_votes(network, is_tuned=False)
        start = judge.hamming_quality(network)._replace(asymmetric=asymmetric)
        least = start if tuner.seeks_nearest else Quality(start.map)
        tuner.tune_bits(train.checkpoint, team)
        tuned, trials = tuner.state[0].copy(), []
        if not np.isfinite(tuned).all():
            raise ValueError("The tuning of rank-hash overflowed. Try a lower learning_rate.")
        # With nothing to check by, labels are trusted, since the start ignores them.
        can_gain = tuner.n_steps > 0 and (start.map is not None or train.is_supervised)
        for share in TUNED_SHARES * can_gain:
            tuner.state[0] = share * tuned + (1 - share) * tuner.start
            trials.append(judge.hamming_quality(network))
            if not trials[-1].falls_short_of(least):
                tuner.tune_votes(team)
                asymmetric, votes = judge.best_votes(network, is_tuned=True)
                trials[-1] = trials[-1]._replace(asymmetric=asymmetric)
                if not trials[-1].falls_short_of(least):
                    break
        else:
            share, votes, tuner.state[0] = 0.0, start_votes, tuner.start
            if not votes:
                tuner.tune_votes(team)
        self.start_map_, self.start_recall_ = start[:2]
        self.tuned_map_, self.tuned_recall_ = [*trials, start][0][:2]
        self.tuned_share_, self.is_tuned_ = share, share > 0
        if trials and (not share or (self.tuned_map_ or 0) < FAILED_MAP * (start.map or 0)):
            note(
                f"Tuning made the {self.n_bits} bits of rank-hash worse on held-out rows ({trials[0]}) than ITQ's, "
                f"which they started as ({start}). So {1 - share:.0%} of it was undone. More rows, or a lower "
                "learning_rate, may help."
            )
        return votes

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
        if hasattr(self, "value_spreads_"):  # votes by least squares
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

        self.seeks_nearest = not task.is_supervised and (budget.neighborhood or 0) < WIDEST_NEAR_SHARE
        # A soft loss pays for wide margins, which a long code gets by repeating itself along the leading axes. That
        # costs the detail which tells the nearest rows apart. So its loss is sharper, and wide batches count for less.
        self.strictness = max(1, task.n_bits / LONGEST_SOFT) ** STRICTNESS_POWER if self.seeks_nearest else 1
        share = 1 if task.is_supervised else min(1, LONGEST_AT_FULL_STEPS / task.n_bits)
        self.n_steps = min(math.ceil(share * budget.n_steps), MOST_EPOCHS * -(-task.n_rows // budget.batch_size))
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
        if self.task.scaling.metric.is_inner_product and self.network.query_output is None:
            return  # see `RankHash._has_own_votes`
        self.state[1:] = 0
        rate_share = self._rate_share() if self._is_all_near() else 1  # votes that start afresh have far to go
        if not self._is_all_near():
            self.network.votes[:] = self.network.for_queries.output
            values = self.network.votes_of(self.task.query_inputs[:2048])
            self.network.votes[:] /= 2 * np.sqrt(np.square(values).mean(axis=0)) + 1e-12
        objective = Objective(np.float32(0), sharpness(self.task.n_bits, NEAR_SHARPNESS), 0, only_votes=True)
        n_steps = math.ceil(VOTE_STEPS * self.n_steps)
        with progress("Tuning asymmetric ranking", n_steps) as advance:
            for step in range(n_steps):
                self._step(step, n_steps, [objective] * 2, team, VOTE_RATE * rate_share)
                advance(1)

    def _is_all_near(self) -> bool:
        return all(source.is_near for source in self.task.sources)

    def _rate_share(self) -> float:
        """A long code's start is good already, and the noise of large steps would undo more than they gain."""
        if self.task.is_supervised:
            return 1
        n_independent = min(self.task.n_bits, self.task.inputs.shape[1])
        return float(np.clip((LONGEST_AT_FULL_RATE / n_independent) ** 2, LEAST_RATE_SHARE, 1))

    def _objective(self, source: Neighborhoods, slope: float) -> Objective:
        wide = WIDE_SHARPNESS * (16 / self.task.n_bits) ** 0.12
        sharp = sharpness(self.task.n_bits, self.strictness * (NEAR_SHARPNESS if source.is_near else wide))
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
        if self.strictness > 1 and self.task.sources[1].is_near and not self.task.sources[side].is_near:
            self.gradients[side] /= self.strictness

    def _step(self, step: int, n_steps: int, objectives: list[Objective], team: ThreadTeam, factor: float) -> None:
        team.map(partial(self._find_gradient, step, objectives), (0, 1))
        rate = factor * self.budget.learning_rate * (1 - step / n_steps) * min(1, (step + 1) / WARM_UP_STEPS)
        adam(self.state, self.gradients, rate, step + 1)
