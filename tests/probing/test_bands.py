import numpy as np
import pytest
import scipy.linalg

from aqstore.probing.bands import solve_shifted


@pytest.mark.parametrize("targets", [1, 3, 9, 25])  # 9 are rotated in blocks, and 25 factorised
@pytest.mark.parametrize("size", [1, 2, 3, 97, 1025, 1088, 1100])
def test_every_shift_is_solved_from_the_lower_triangle(size, targets):
    random, shifts = np.random.default_rng(size), [1e-3, 1, 5000]
    rows, right = random.normal(size=(size // 2 + 1, size)), random.normal(size=(targets, size))
    gram = rows.T @ rows  # singular, as with fewer rows than features
    lower = np.asfortranarray(np.where(np.tri(size, dtype=bool), gram, np.nan))
    expected = [scipy.linalg.solve(gram + shift * np.eye(size), right.T).T for shift in shifts]
    for found, wanted in zip(solve_shifted(lower, right, shifts), expected, strict=True):
        assert np.linalg.norm(found - wanted) < 1e-8 * np.linalg.norm(wanted)
