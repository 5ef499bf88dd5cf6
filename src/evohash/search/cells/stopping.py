"""How far a query searches: the rule that its index measured, widened as far as the query is unlike those measured.

Two things can lose a neighbour. Its row is ruled out by too few *errors*, or the query stops before its cell, at one
whose *effort* passes the limit. Effort is the rows scanned times the fourth power of the cell's gap beyond the nearest
cell's, over the query's own `effort_unit`.
"""

from typing import NamedTuple

import numpy as np

from evohash.runtime.jit import callee
from evohash.vectors.metric import DOT

NO_LIMIT = 700.0  # a logarithm whose number is still finite

# Remoteness is 0 at the usual k-th distance and 1 at the rare one.
_REMOTE, _FOREIGN, _CROWDED, _MOST_CROWDED = 1.5, 5.5, -1.5, -4.5
_REMOTE_WEIGHT, _CROWDED_WEIGHT = 1.5, 0.35
_HOLLOW, _HOLLOW_POWER = 1.5, 3.0  # the k-th distance over the nearest centre's, both squared

# Errors to add. No query that we tried needed more than two in all, and each costs several times the rows measured.
_ERRORS_IF_STRANGE, _ERRORS_PER_UNDESCRIBED, _ERRORS_IF_CROWDED, _MOST_ADDED_ERRORS = 1.0, 4.0, 0.5, 3.0
_MANY_MEASURED, _MORE_FOR_A_HIT = 120, 6


class Rule(NamedTuple):
    """`usual` and `rare` are k-th distances of the measured queries, as `level` gives them."""

    n_errors: float
    log_effort: float
    usual: float
    rare: float
    usual_allowed: float  # the same, as they would be among only the allowed share of the rows
    rare_allowed: float
    allowed_share: float


@callee
def level(opcode: int, bound: float) -> float:
    return bound if opcode == DOT else np.log(bound)


@callee
def _between(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@callee
def strangeness(opcode: int, rule: Rule, bound: float) -> float:
    """From 0 to 1, where the neighbours are so much further than any measured that nothing measured applies."""
    remoteness = (level(opcode, bound) - rule.usual_allowed) / (rule.rare_allowed - rule.usual_allowed)
    return _between((remoteness - _REMOTE) / (_FOREIGN - _REMOTE), 0.0, 1.0)


@callee
def effort_unit(opcode: int, rule: Rule, bound: float, first_gap: float, lateness: float) -> float:
    """`lateness` is the mean of the rows scanned when each hit was found."""
    remoteness = (level(opcode, bound) - rule.usual) / (rule.rare - rule.usual)
    widening = _REMOTE_WEIGHT * _between(remoteness, 0.0, _REMOTE)
    widening += _CROWDED_WEIGHT * (_CROWDED - _between(remoteness, _MOST_CROWDED, _CROWDED))
    unit = np.sqrt(lateness) * np.exp(widening)
    if opcode == DOT:
        return unit
    # A mean of rows is near many centres and far from their rows, so their gaps say little.
    unit *= _between(bound / (_HOLLOW * first_gap + 1e-200), 1.0, np.e) ** _HOLLOW_POWER
    # Nor do they where rows lie close together, far from any centre.
    return unit * (max(bound, min(first_gap, 2 * bound)) * max(bound, first_gap)) ** 2.0


@callee
def errors_to_allow(rule: Rule, described: float, strange: float, k: int, measured: int) -> float:
    """Where estimates say little, a neighbour is a row whose estimate is far off, so more errors must be allowed.

    They say little if the decoder does not describe the query, if it is strange, or if they rule out few rows.
    """
    added = _ERRORS_PER_UNDESCRIBED * max(0.0, 1 - described) + _ERRORS_IF_STRANGE * strange
    added += _ERRORS_IF_CROWDED * _between(measured / (_MANY_MEASURED + _MORE_FOR_A_HIT * k) - 1, 0.0, 1.0)
    return rule.n_errors + min(added, _MOST_ADDED_ERRORS)


@callee
def is_foreign(described: float, strange: float) -> bool:
    """Whether the search has widened so far that its cost is best spared, if other rows may be much nearer."""
    return strange > 1 / 3 or described < 0.8
