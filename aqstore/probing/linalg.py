"""Dense linear algebra on the CPU.

A symmetric matrix here is float64 in Fortran order, and only its lower triangle counts.
"""

from functools import cache

import numpy as np
from threadpoolctl import threadpool_info

from aqstore.probing.fortran import blas, lapack

FEW_VECTORS = 64
STRIP = 64  # rows
SMALL_PRODUCT = 10**6  # multiplications; OpenBLAS's threshold
SMALL_KERNELS = {"SkylakeX", "Cooperlake", "SapphireRapids"}  # its names for AVX-512


def symmetric(size: int) -> np.ndarray:
    return np.zeros((size, size), order="F")


def add_gram(total: np.ndarray, rows: np.ndarray, factor: float = 1.0) -> np.ndarray:
    """`total += factor * rows.T @ rows`, for contiguous `rows` in either order."""
    count, size = rows.shape
    if count and rows.flags.c_contiguous:
        blas("dsyrk", "L", "N", size, count, float(factor), rows.T, 1.0, total)
    elif count:
        blas("dsyrk", "L", "T", size, count, float(factor), rows, 1.0, total)
    return total


def quadratic_forms(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """`v @ matrix @ v` for each row `v` of `vectors`."""
    vectors = np.ascontiguousarray(vectors)
    products = np.zeros_like(vectors)
    count, size = vectors.shape
    blas("dsymm", "L", "L", size, count, 1.0, matrix, vectors.T, 0.0, products.T)
    return np.vecdot(vectors, products)


def inverse_root(matrix: np.ndarray, shift: float) -> np.ndarray:
    """`R` such that `R.T @ R` is the inverse of `matrix + shift * I`. `matrix` is overwritten."""
    size = len(matrix)
    matrix[np.diag_indices(size)] += shift
    lapack("dpotrf", "L", size, matrix)
    lapack("dtrtri", "L", "N", size, matrix)
    return np.triu(matrix.T).T


@cache
def _has_small_kernels() -> bool:
    """Without them, strips are up to a third slower than one product."""
    return any(pool.get("architecture") in SMALL_KERNELS for pool in threadpool_info())


def _strips(count: int, rows: np.ndarray) -> np.ndarray:
    """Leading rows as a stack of strips whose product with `count` vectors is a small one.

    With few vectors BLAS spends most of a product repacking the rows. It skips that for small
    products, so a stack of those is several times faster than the one large one.
    """
    width = rows.shape[1]
    whole = len(rows) // STRIP * STRIP if STRIP * count * width <= SMALL_PRODUCT else 0
    return rows[:whole].reshape(-1, STRIP, width)


def project(vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`vectors @ rows.T`, fast for few vectors too."""
    if len(vectors) > FEW_VECTORS or not _has_small_kernels():
        return vectors @ rows.T
    strips = _strips(len(vectors), rows)
    head = (vectors @ strips.mT).swapaxes(0, 1).reshape(len(vectors), -1)
    return np.concatenate([head, (rows[head.shape[1] :] @ vectors.T).T], axis=1)


def combine(amounts: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`amounts @ rows`, fast for few sets of amounts too."""
    if len(amounts) > FEW_VECTORS or not _has_small_kernels():
        return amounts @ rows
    strips = _strips(len(amounts), rows)
    whole = len(strips) * strips.shape[1]
    head = amounts[:, :whole].reshape(len(amounts), *strips.shape[:2]).swapaxes(0, 1) @ strips
    return head.sum(axis=0) + amounts[:, whole:] @ rows[whole:]
