"""Preconditioned L-BFGS for a convex objective, as a coroutine.

It asks for the objective and never calls it, so many fits can share each pass over the data.
"""

from collections import deque
from collections.abc import Callable, Generator

import numpy as np

HISTORY = 12
MOST_EVALUATIONS = 2000

Search = Generator[np.ndarray, tuple[float, np.ndarray], tuple[np.ndarray, bool]]


def minimise(
    point: np.ndarray,
    precondition: Callable[[np.ndarray], np.ndarray],
    first_scale: float,
    tolerance: float,
) -> Search:
    """Yield points, and be sent each one's value and gradient.

    Returns the last point, and whether the fall still expected there was within `tolerance`.
    """
    value, gradient = yield point
    whitened = precondition(gradient)
    history: deque[tuple[np.ndarray, np.ndarray, np.ndarray, float]] = deque(maxlen=HISTORY)
    scale, evaluations = first_scale, 1
    while True:
        direction = -_newton_step(gradient, whitened, history, scale)
        slope = gradient @ direction
        # Without history the step's length is a guess, and so is the fall that it promises.
        if -slope / 2 <= (tolerance if len(history) > 1 else tolerance * 1e-6):
            return point, True
        length = 1.0
        while True:
            if (evaluations := evaluations + 1) > MOST_EVALUATIONS:
                return point, False
            new_value, new_gradient = yield point + length * direction
            new_slope = new_gradient @ direction
            # Still going downhill proves a fall, by convexity, when rounding hides it in the value.
            if new_slope <= 0 or new_value <= value + 1e-4 * length * slope:
                break
            length *= min(max(slope / (slope - new_slope), 0.1), 0.5)
        new_whitened = precondition(new_gradient)
        step, change = length * direction, new_gradient - gradient
        whitened_change = new_whitened - whitened
        if (curvature := step @ change) > 0 and (size := change @ whitened_change) > 0:
            history.append((step, change, whitened_change, curvature))
            scale = curvature / size
        point, value, gradient, whitened = point + step, new_value, new_gradient, new_whitened


def _newton_step(
    gradient: np.ndarray,
    whitened: np.ndarray,
    history: deque[tuple[np.ndarray, np.ndarray, np.ndarray, float]],
    scale: float,
) -> np.ndarray:
    """The two-loop recursion. Carrying whitened copies along saves a second preconditioning."""
    rest, result, amounts = gradient.copy(), whitened.copy(), []
    for step, change, whitened_change, curvature in reversed(history):
        amounts.append(step @ rest / curvature)
        rest -= amounts[-1] * change
        result -= amounts[-1] * whitened_change
    result *= scale
    for (step, change, _, curvature), amount in zip(history, reversed(amounts), strict=True):
        result += (amount - change @ result / curvature) * step
    return result
