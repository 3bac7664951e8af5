"""Preconditioned L-BFGS for a convex objective, as a coroutine.

It asks for the objective and never calls it, so many fits can share each pass over the data.
"""

from collections.abc import Callable, Generator, Sequence

import numpy as np

HISTORY = 16
MOST_EVALUATIONS = 2000

Search = Generator[np.ndarray, tuple[float, np.ndarray, np.ndarray], tuple[np.ndarray, bool]]


class _InverseHessian:
    """The last few steps and changes of gradient, in Byrd, Nocedal and Schnabel's compact form."""

    def __init__(self, size: int) -> None:
        self.steps, self.changes, self.whitened = np.zeros((3, HISTORY, size))
        self.curvatures = np.zeros(HISTORY)
        self.inverse = np.zeros((HISTORY, HISTORY))  # of the triangle of step·change, oldest first
        self.scale, self.updates = 1.0, 0

    def update(self, step: np.ndarray, change: np.ndarray, whitened: np.ndarray) -> None:
        curvature, size = step @ change, change @ whitened
        if curvature <= 0 or size <= 0:  # only rounding can do that
            return
        slot = self.updates % HISTORY
        self.steps[slot], self.changes[slot], self.whitened[slot] = step, change, whitened
        self.inverse[slot] = self.inverse[:, slot] = 0
        self.inverse[:, slot] = self.inverse @ self.steps.dot(change) / -curvature
        self.inverse[slot, slot], self.curvatures[slot] = 1 / curvature, curvature
        self.scale, self.updates = curvature / size, self.updates + 1

    def times(self, gradient: np.ndarray, whitened: np.ndarray) -> np.ndarray:
        # With few outputs, `@` holds the GIL however long the product takes, and `dot` does not.
        amounts = self.inverse @ self.steps.dot(gradient)
        base = self.scale * (whitened - amounts @ self.whitened)
        back = (self.curvatures * amounts - self.changes.dot(base)) @ self.inverse
        return base + back @ self.steps


def search(point: np.ndarray, tolerance: float, steepest: float) -> Search:
    """Yield points, and be sent each one's value, gradient and preconditioned gradient.

    Returns the last point, and whether it converged: the fall still expected is within
    `tolerance`, and, since outliers can fool that estimate, no slope is above `steepest`.
    """
    value, gradient, whitened = yield point
    inverse_hessian = _InverseHessian(len(point))
    evaluations = 1
    while True:
        direction = -inverse_hessian.times(gradient, whitened)
        slope = gradient @ direction
        # With no history the step's length is a guess, and so is the fall that it promises. A start
        # that only rounding parts from the optimum never gains any, and its steps prove too long.
        guessed = inverse_hessian.updates <= 1 and evaluations <= HISTORY
        expected = -slope / 2 * (1e6 if guessed else 1)
        if 0 <= expected <= tolerance and np.abs(gradient).max() <= steepest:
            return point, True
        length = 1.0
        while True:
            if (evaluations := evaluations + 1) > MOST_EVALUATIONS:
                return point, False
            step = length * direction
            new_value, new_gradient, new_whitened = yield point + step
            new_slope = new_gradient @ direction
            # Still going downhill proves a fall, by convexity, when rounding hides it in the value.
            if new_slope <= 0 or new_value <= value + 1e-4 * length * slope:
                break
            length *= min(0.5, max(0.1, slope / (slope - new_slope)))
        inverse_hessian.update(step, new_gradient - gradient, new_whitened - whitened)
        point, value, gradient, whitened = point + step, new_value, new_gradient, new_whitened


def in_lockstep(
    searches: Sequence[Search],
    evaluate: Callable[[list[int], np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]],
) -> list[tuple[np.ndarray, bool]]:
    """Finish the searches, with one call to `evaluate(which, points)` for all still running."""
    points = {number: next(each) for number, each in enumerate(searches)}
    ended = {}
    while which := list(points):
        answers = zip(*evaluate(which, np.array(list(points.values()))), strict=True)
        for number, answer in zip(which, answers, strict=True):
            try:
                points[number] = searches[number].send(answer)
            except StopIteration as stop:
                ended[number] = stop.value
                del points[number]
    return [ended[number] for number in range(len(searches))]
