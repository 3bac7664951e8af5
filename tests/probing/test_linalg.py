import numpy as np
import pytest

from aqstore.probing import linalg


@pytest.mark.parametrize("small_kernels", [False, True])
@pytest.mark.parametrize(("count", "rows", "width"), [(3, 150, 7), (1, 5, 9), (20, 130, 900)])
def test_products_are_the_same_in_strips(small_kernels, count, rows, width, monkeypatch):
    monkeypatch.setattr(linalg, "_has_small_kernels", lambda: small_kernels)
    shapes = (rows, width), (count, width), (count, rows)
    values, vectors, amounts = map(np.random.default_rng(0).standard_normal, shapes)
    projected, combined = (
        np.einsum("kf,rf", vectors, values),
        np.einsum("kr,rf->kf", amounts, values),
    )
    np.testing.assert_allclose(linalg.project(vectors, values), projected, atol=1e-10)
    np.testing.assert_allclose(linalg.combine(amounts, values), combined, atol=1e-10)
