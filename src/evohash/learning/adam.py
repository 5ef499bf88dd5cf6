"""The optimiser of the ranking learners (Kingma & Ba, 2015)."""

import numpy as np

from evohash.runtime.jit import kernel


@kernel
def adam(state: np.ndarray, gradients: np.ndarray, rate: float, step: int) -> None:
    """Step number `step`, from 1, down the sum of two gradients. `state` is the weights and their two averages."""
    weights, means, squares = state[0], state[1], state[2]
    factor = np.float32(rate * np.sqrt(1 - 0.99**step) / (1 - 0.9**step))
    tiny = np.float32(1e-15)  # keeps an idle weight's averages above the slow subnormal numbers
    for i in range(len(weights)):
        gradient = gradients[0, i] + gradients[1, i] + tiny
        means[i] += np.float32(0.1) * (gradient - means[i])
        squares[i] += np.float32(0.01) * (gradient * gradient - squares[i])
        weights[i] -= factor * means[i] / (np.sqrt(squares[i]) + np.float32(1e-6))
