"""One symmetric system under many shifts, solved through a band matrix.

A single reduction, A = Q B Qᵀ, serves every shift, at the price of about four Cholesky
factorisations.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from aqstore.probing.fortran import blas, lapack

# Reducing to three diagonals reads the matrix for each column, which is quickest while it is in
# cache. A wider band takes only matrix products.
CACHED_SIZE = 1024
BAND = 64
BLOCK = 24  # columns of LAPACK's workspace
FEW_SHIFTS = 3  # for many vectors, factorising for each is then quicker than rotating them


def solve_shifted(matrix: np.ndarray, right: np.ndarray, shifts: Sequence[float]) -> np.ndarray:
    """Solve `(matrix + shift * I) x = b` for each shift and each row `b`: (shift, b, x).

    `matrix` is float64 in Fortran order. Its lower triangle is read, and overwritten.
    """
    size = len(matrix)
    if len(shifts) <= FEW_SHIFTS and len(right) > BLOCK and size <= CACHED_SIZE:
        with suppress(np.linalg.LinAlgError):  # a shift too small to outweigh the rounding
            return _by_cholesky(matrix, right, shifts)
    band = 1 if size <= CACHED_SIZE else BAND
    scales = _to_tridiagonal(matrix) if band == 1 else _to_band(matrix, band)

    def rotate(rows: np.ndarray, transpose: str) -> np.ndarray:
        rows = np.array(rows, order="C")
        moved = rows.reshape(-1, size).T[band:]
        length, count = moved.shape
        # Given no room for blocks, LAPACK reflects one at a time, which suits few vectors.
        work = np.empty(count if count <= BLOCK else BLOCK * count + 65 * 64)
        q = length, matrix[band:], scales
        lapack("dormqr", "L", transpose, length, count, *q, moved, work, len(work))
        return rows

    # LAPACK's layout: a row for each diagonal, below `band` spare rows.
    diagonals = np.zeros((3 * band + 1, size), order="F")
    for offset in range(band + 1):
        diagonals[2 * band + offset, : size - offset] = matrix.diagonal(-offset)
        diagonals[2 * band - offset, offset:] = matrix.diagonal(-offset)

    solutions = np.tile(rotate(right, "T"), (len(shifts), 1, 1))
    for shift, solution in zip(shifts, solutions, strict=True):
        shifted = diagonals.copy(order="F")
        shifted[2 * band] += shift
        lapack("dgbsv", size, band, band, len(right), shifted, np.empty(size, np.intc), solution.T)
    return rotate(solutions, "N")


def _by_cholesky(matrix: np.ndarray, right: np.ndarray, shifts: Sequence[float]) -> np.ndarray:
    solutions = np.array([right] * len(shifts), order="C")
    for shift, solution in zip(shifts, solutions, strict=True):
        shifted = matrix.copy(order="F")
        shifted[np.diag_indices(len(matrix))] += shift
        lapack("dposv", "L", len(matrix), len(right), shifted, solution.T)
    return solutions


def _to_tridiagonal(matrix: np.ndarray) -> np.ndarray:
    """As `_to_band` does for a band of 1."""
    size = len(matrix)
    diagonal, beside, scales = np.zeros((3, size))
    work = np.empty(BLOCK * size)
    lapack("dsytrd", "L", size, matrix, diagonal, beside, scales, work, len(work))
    return scales


def _to_band(matrix: np.ndarray, band: int) -> np.ndarray:
    """Leave B in the band, and Q's reflectors V below it. Returns their scales."""
    scales, work = np.zeros(len(matrix)), np.empty(band * band)
    for stop in range(band, len(matrix), band):
        start, rest = stop - band, matrix[stop:, stop:]
        rows, count = len(rest), min(len(rest), band)
        panel, t = matrix[stop:, start:stop], np.zeros((count, count), order="F")
        lapack("dgeqrt", rows, band, count, panel, t, work)  # the panel's Q is I − V T Vᵀ
        scales[start : start + count] = t.diagonal()
        v = panel[:, :count].copy(order="F")
        v[:count] = np.tril(v[:count], -1) + np.eye(count)
        # Reflecting `rest` from both sides takes V Wᵀ + W Vᵀ from it.
        vt, w = np.matmul(v, t, order="F"), np.empty_like(v)
        blas("dsymm", "L", "L", rows, count, 1.0, rest, vt, 0.0, w)
        blas("dgemm", "N", "N", rows, count, count, -0.5, v, (w.T @ vt).T, 1.0, w)
        blas("dsyr2k", "L", "N", rows, count, -1.0, v, w, 1.0, rest)
    return scales
