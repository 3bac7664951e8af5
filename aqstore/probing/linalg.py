"""Dense linear algebra on the CPU.

SciPy's wrappers hold the GIL, so Dask's threads would take turns. Its Cython interface exports
the same routines as function pointers, and a call through ctypes lets the GIL go.

A symmetric matrix here is float64 in Fortran order, and only its lower triangle counts.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from scipy.linalg import cython_blas, cython_lapack, solve_banded

BLOCK = 24  # columns of LAPACK workspace
STRIP = 64  # rows
SMALL_PRODUCT = 10**6  # multiplications; OpenBLAS's threshold


@cache
def _routine(name: str) -> Callable[..., None]:
    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    api, c_str, c_object = ctypes.pythonapi, ctypes.c_char_p, ctypes.py_object
    label = ctypes.PYFUNCTYPE(c_str, c_object)(("PyCapsule_GetName", api))(capsule)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, c_object, c_str)(("PyCapsule_GetPointer", api))
    return ctypes.CFUNCTYPE(None)(pointer(capsule, label))


def _call(name: str, *arguments: str | int | float | np.ndarray) -> None:
    """Call a routine as Fortran does, with every argument by reference."""
    pointers: list[object] = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            if not argument.flags.f_contiguous or argument.dtype not in (np.float64, np.intc):
                raise TypeError(f"{name} takes float64 arrays in Fortran order")
            pointers.append(ctypes.c_void_p(argument.ctypes.data))
        elif isinstance(argument, str):
            pointers.append(argument.encode())
        else:
            kind = ctypes.c_int if isinstance(argument, int) else ctypes.c_double
            pointers.append(ctypes.byref(kind(argument)))  # type: ignore[arg-type]
    _routine(name)(*pointers)


def _lapack(name: str, *arguments: str | int | float | np.ndarray) -> None:
    info = np.zeros(1, np.intc)
    _call(name, *arguments, info)
    if info[0]:
        raise np.linalg.LinAlgError(f"{name} failed with code {info[0]}")


def symmetric(size: int) -> np.ndarray:
    return np.zeros((size, size), order="F")


def add_gram(total: np.ndarray, rows: np.ndarray, factor: float = 1.0) -> np.ndarray:
    """`total += factor * rows.T @ rows`, for contiguous `rows` in either order."""
    count, size = rows.shape
    if count and rows.flags.c_contiguous:
        _call("dsyrk", "L", "N", size, count, float(factor), rows.T, size, 1.0, total, size)
    elif count:
        _call("dsyrk", "L", "T", size, count, float(factor), rows, count, 1.0, total, size)
    return total


def quadratic_forms(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """`v @ matrix @ v` for each row `v` of `vectors`."""
    vectors = np.ascontiguousarray(vectors)
    products = np.zeros_like(vectors)
    count, size = vectors.shape
    _call("dsymm", "L", "L", size, count, 1.0, matrix, size, vectors.T, size, 0.0, products.T, size)
    return np.vecdot(vectors, products)


def solve_shifted(matrix: np.ndarray, right: np.ndarray, shifts: Sequence[float]) -> np.ndarray:
    """Solve `(matrix + shift * I) x = b` for each shift and each row `b`: (shift, b, x).

    One reduction to tridiagonal form serves every shift, at the price of about four Cholesky
    factorisations. `matrix` is overwritten.
    """
    size = len(matrix)
    diagonal, beside, reflectors = np.zeros((3, size))
    work = np.empty(BLOCK * max(size, len(shifts) * len(right)) + 65 * 64)
    _lapack("dsytrd", "L", size, matrix, size, diagonal, beside, reflectors, work, len(work))

    def rotate(rows: np.ndarray, transpose: str) -> np.ndarray:
        rows = np.array(rows, order="C")
        reduction = matrix, size, reflectors
        shape = size, rows.size // size
        _lapack("dormtr", "L", "L", transpose, *shape, *reduction, rows.T, size, work, len(work))
        return rows

    rotated = rotate(right, "T").T
    bands = (np.array([np.roll(beside, 1), diagonal + shift, beside]) for shift in shifts)
    return rotate(np.array([solve_banded((1, 1), band, rotated).T for band in bands]), "N")


def inverse_root(matrix: np.ndarray, shift: float) -> np.ndarray:
    """`R` such that `R.T @ R` is the inverse of `matrix + shift * I`. `matrix` is overwritten."""
    size = len(matrix)
    matrix[np.diag_indices(size)] += shift
    _lapack("dpotrf", "L", size, matrix, size)
    _lapack("dtrtri", "L", "N", size, matrix, size)
    return np.triu(matrix.T).T


def _strips(count: int, rows: np.ndarray) -> np.ndarray:
    """Leading rows as a stack of strips whose product with `count` vectors is a small one.

    With few vectors BLAS spends most of a product repacking the rows. It skips that for small
    products, so a stack of those is several times faster than the one large one.
    """
    width = rows.shape[1]
    whole = len(rows) // STRIP * STRIP if STRIP * count * width <= SMALL_PRODUCT else 0
    return rows[:whole].reshape(-1, STRIP, width)


def project(vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`vectors @ rows.T`, for few vectors."""
    strips = _strips(len(vectors), rows)
    head = (vectors @ strips.mT).swapaxes(0, 1).reshape(len(vectors), -1)
    return np.concatenate([head, (rows[head.shape[1] :] @ vectors.T).T], axis=1)


def combine(amounts: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`amounts @ rows`, for few sets of amounts."""
    strips = _strips(len(amounts), rows)
    whole = len(strips) * strips.shape[1]
    head = amounts[:, :whole].reshape(len(amounts), *strips.shape[:2]).swapaxes(0, 1) @ strips
    return head.sum(axis=0) + amounts[:, whole:] @ rows[whole:]
