from functools import partial
from typing import ClassVar

import numpy as np

from evohash.gp.evaluator import BLOCK, to_blocks
from evohash.gp.expressions import MAX_NODES, Forest
from evohash.gp.sums import TERM_NODES, Remainder, Sum, constant
from evohash.hashers.evolved import EvolvedHasher
from evohash.hashers.parameters import choice, number, whole
from evohash.hashers.rank_ece_tuning import BATCH_ROWS, DISTINCT_BATCHES, Code, Tuner, batches_of
from evohash.learning.neighborhoods import WIDE_SHARE
from evohash.learning.ranking_task import RankingTask
from evohash.learning.training import TrainingSet
from evohash.runtime.progress import task as progress
from evohash.runtime.threads import ThreadTeam

PRINCIPAL_LEAVES = 32
USUAL_TERMS = {"projections": 16, "features": 32}
PAIRS_PER_BATCH = 5000  # of neighbours
MOST_PULLS = 2**25  # gradients that a pass keeps, one for each formula and row

# As shares of `n_terms`: what the first pass keeps beyond it, and what it adds. Both fall from pass to pass.
FIRST_SPARE, FIRST_GROWTH = 0.5, 0.4
NEAR_THRESHOLD = 0.4  # the share of the rows that new terms are judged on: a small change moves no other row's bit
JUDGED_ROWS, JUDGED_VALUES = 4096, 2**22  # those are cut to the larger of these limits
DIRECTION_STEPS, LAST_STEPS = 0.4, 0.3  # as shares of `n_steps`: before the passes, and after the last pruning
FIRST_SLOPE, LAST_SLOPE = 1.2, 3.5
MOST_EPOCHS = 150


class RankECE(EvolvedHasher):
    """Each bit is a short sum of terms. Evolution chooses the terms and the ranking loss's gradient their weights.

    Parameters
    ----------
    leaves : "projections" on a tuned hyperplane for each bit and on principal axes, which rank better, or "features",
        which give formulas over named features.
    n_terms : the most terms in a bit's formula, beside its constant. None is 16 of projections, or 32 of features.
    start : "itq" starts each bit near one of ITQ's, and "empty" near a random hyperplane.
    separate_queries : give each bit a second formula, for queries. Store `transform`, and search with
        `transform_queries`.
    n_passes : how often each bit's weakest terms make way for evolved ones.
    n_pairs : pairs of neighbours that each evolution is scored on.
    n_steps : steps of Adam over all passes, each on two batches. A small training set takes fewer.

    The other parameters are those of `ECE`.
    """

    _first_defaults: ClassVar = {"n_passes": 2, "n_pairs": 120_000, "n_generations": 20, "max_nodes": 64}

    leaves: str = choice("projections", ("projections", "features"))
    n_terms: int | None = whole(None, 1, 128)
    start: str = choice("itq", ("itq", "empty"))
    separate_queries: bool = choice(False)
    n_passes: int = whole(8, 1)
    n_pairs: int = whole(500_000, 1, DISTINCT_BATCHES * PAIRS_PER_BATCH)
    n_steps: int = whole(2000, 0)
    n_generations: int = whole(5, 0)
    crossover_rate: float = number(0.3, 0, 1)
    tuning_rate: float = number(0.5, 0, 1)
    max_start_depth: int = whole(4, 2, 20)
    max_nodes: int = whole(MAX_NODES, 3, MAX_NODES)

    @property
    def _usual_rows(self) -> int:  # type: ignore[override]
        return min(100_000, 40_000_000 // self.n_bits)

    @property
    def _n_terms(self) -> int:
        return self.n_terms or USUAL_TERMS[self.leaves]

    @property
    def _evolved_nodes(self) -> int:
        return min(self.max_nodes, TERM_NODES)

    def _learn(self, train: TrainingSet, rng: np.random.Generator) -> None:
        task = RankingTask(train, self._scaling, self.n_bits, WIDE_SHARE, self.n_jobs, rng)
        n_steps = min(self.n_steps, MOST_EPOCHS * -(-task.n_rows // BATCH_ROWS))
        batch_of = batches_of(task.sources[0], train.seed)
        tuner_of = partial(Tuner, n_rows=len(task.inputs), batch_of=batch_of, n_bits=self.n_bits, seed=train.seed)
        with ThreadTeam(self.n_jobs) as team, progress("Evolving bits", self.n_passes + 1) as advance:
            directions = task.itq_directions(rng)
            if self.leaves == "projections":
                tuner = tuner_of(_stacked(task.inputs, None if task.queries is None else task.query_inputs), n_sides=1)
                self.leaf_axes_ = _leaf_axes_of(task, directions, tuner, int(DIRECTION_STEPS * n_steps), team)
                directions = np.eye(self.leaf_axes_.shape[1], self.n_bits, dtype=np.float32)
            else:
                directions = task.axes @ directions
            if self.start == "empty":
                directions = rng.standard_normal(directions.shape, np.float32)
            blurred = task.inputs[task.n_rows :] @ (task.axes / np.square(task.axes).sum(axis=0)).T
            leaves = self._leaves(_stacked(train.rows, blurred, task.queries))
            tuner = tuner_of(leaves, n_sides=1 + self.separate_queries)

            kept = train.checkpoint.state
            code = _code_of(kept) if kept else self._first_code(tuner, directions, team)
            advance(done := int(kept.get("turns", 0)))
            for turn in range(done, self.n_passes + 1):
                code = self._turn(code, turn, tuner, n_steps, team)
                train.checkpoint.keep(_state_of(code) | {"turns": np.array(turn + 1)})
                advance(1)
        trees = [formula.tree() for formula in code]
        self.opcodes_, self.operands_ = vars(Forest.join(trees[: self.n_bits])).values()
        if self.separate_queries:
            self.query_opcodes_, self.query_operands_ = vars(Forest.join(trees[self.n_bits :])).values()

    def _first_code(self, tuner: Tuner, directions: np.ndarray, team: ThreadTeam) -> Code:
        """Sums of leaves that come near the hyperplanes."""
        wanted = directions.T @ tuner.leaves[tuner.sample_places[0]].T
        wanted /= np.sqrt(np.square(wanted).mean(axis=1, keepdims=True)) + np.float32(1e-12)
        code = team.map(partial(Sum.fitting, blocks=tuner.samples[0], count=self._terms_kept(0)), list(wanted))
        return code * len(tuner.samples)

    def _terms_kept(self, turn: int) -> int:
        return round(self._n_terms * (1 + FIRST_SPARE * (1 - turn / self.n_passes) ** 2))

    def _turn(self, code: Code, turn: int, tuner: Tuner, n_steps: int, team: ThreadTeam) -> Code:
        """Prune each formula, give it new terms unless the passes are over, and tune all the weights."""
        ends = np.append(np.linspace(0, (1 - LAST_STEPS) * n_steps, self.n_passes + 1), n_steps).astype(int)
        slopes, is_last = np.linspace(FIRST_SLOPE, LAST_SLOPE, n_steps + 1), turn == self.n_passes
        n_batches = min(-(-self.n_pairs // PAIRS_PER_BATCH), MOST_PULLS // (len(code) * BATCH_ROWS))
        batches = range(first := 2 * ends[turn] + turn * n_batches, first + n_batches)
        pulls = [] if is_last else tuner.pulls(code, slopes[ends[turn]], batches, team)
        n_new = int(np.ceil(FIRST_GROWTH * self._n_terms * (1 - 0.8 * turn / self.n_passes)))

        def renewed(number: int) -> Sum:
            terms, max_nodes = tuner.weighed_terms(code, number), self.max_nodes if is_last else np.inf
            formula = code[number].pruned(terms, self._terms_kept(turn), max_nodes)
            if is_last:
                return formula
            rng, (places, values, pull) = np.random.default_rng([tuner.seed, turn + 1, number]), pulls[number]
            near = _near_threshold(values, tuner.leaves.shape[1], rng)
            rest = Remainder(formula, pull[near], to_blocks(tuner.leaves[places[near]]))
            return formula.with_terms(self._new_terms(rest, n_new, rng))

        return tuner.tuned(team.map(renewed, range(len(code))), slopes[ends[turn] : ends[turn + 1]], batches.stop, team)

    def _new_terms(self, rest: Remainder, count: int, rng: np.random.Generator) -> list[Forest]:
        return rest.best_among(rest.evolved_terms(self._settings(), rng), count)

    def _leaf_axes(self) -> np.ndarray | None:
        return getattr(self, "leaf_axes_", None)


def _leaf_axes_of(task: RankingTask, start: np.ndarray, tuner: Tuner, n_steps: int, team: ThreadTeam) -> np.ndarray:
    """A hyperplane for each bit, tuned so that no terms need be spent on turning it; then the principal axes."""
    terms = [constant(1), *Forest.of_features(range(len(start))).trees()]
    code = [Sum(terms, np.pad(direction, (1, 0))) for direction in start.T]
    code = tuner.tuned(code, np.linspace(FIRST_SLOPE, LAST_SLOPE, n_steps), 0, team)
    tuned = np.array([formula.weights[1:] for formula in code]).T
    tuned /= np.sqrt(task.variances @ np.square(tuned)).astype(np.float32)
    principal = task.axes[:, :PRINCIPAL_LEAVES] / np.float32(np.sqrt(task.variances[:PRINCIPAL_LEAVES].mean()))
    return np.hstack([task.axes @ tuned, principal])


def _near_threshold(values: np.ndarray, n_leaves: int, rng: np.random.Generator) -> np.ndarray:
    """The places of the values next to 0, in random order, and repeated to fill whole blocks."""
    count = min(int(np.ceil(NEAR_THRESHOLD * len(values))), max(JUDGED_ROWS, JUDGED_VALUES // n_leaves))
    return np.resize(rng.permutation(np.argsort(np.abs(values))[:count]), -(-count // BLOCK) * BLOCK)


def _stacked(first: np.ndarray, *others: np.ndarray | None) -> np.ndarray:
    more = [rows for rows in others if rows is not None and len(rows)]
    return np.vstack([first, *more]) if more else first


def _state_of(code: Code) -> dict[str, np.ndarray]:
    return vars(Forest.join([term for formula in code for term in formula.terms])) | {
        "weights": np.concatenate([formula.weights for formula in code]),
        "ends": np.cumsum([len(formula.terms) for formula in code]),
    }


def _code_of(state: dict[str, np.ndarray]) -> Code:
    terms, ends = Forest(state["opcodes"], state["operands"]).trees(), state["ends"].tolist()
    return [Sum(terms[start:end], state["weights"][start:end]) for start, end in zip([0, *ends], ends, strict=False)]
