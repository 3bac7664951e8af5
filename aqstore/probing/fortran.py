"""BLAS and LAPACK without the GIL.

SciPy's wrappers hold it, so Dask's threads would take turns. Its Cython interface exports the same
routines as function pointers, and a call through ctypes lets the GIL go.
"""

import ctypes
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

Argument = str | int | float | np.ndarray


@cache
def _routine(name: str) -> Callable[..., None]:
    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    api, c_str, c_object = ctypes.pythonapi, ctypes.c_char_p, ctypes.py_object
    label = ctypes.PYFUNCTYPE(c_str, c_object)(("PyCapsule_GetName", api))(capsule)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, c_object, c_str)(("PyCapsule_GetPointer", api))
    return ctypes.CFUNCTYPE(None)(pointer(capsule, label))


def _references(argument: Argument) -> Iterator[object]:
    if isinstance(argument, str):
        yield argument.encode()
    elif isinstance(argument, int):
        yield ctypes.byref(ctypes.c_int(argument))
    elif isinstance(argument, float):
        yield ctypes.byref(ctypes.c_double(argument))
    else:
        column = argument[:, :1] if argument.ndim == 2 else argument
        if not column.flags.f_contiguous or argument.dtype not in (np.float64, np.intc):
            raise TypeError("BLAS and LAPACK take float64 arrays with contiguous columns")
        yield ctypes.c_void_p(argument.ctypes.data)
        if argument.ndim == 2:
            yield from _references(max(1, len(argument), argument.strides[1] // argument.itemsize))


def blas(name: str, *arguments: Argument) -> None:
    """Call a routine. A matrix, or a slice of one, brings its own leading dimension."""
    _routine(name)(*(reference for argument in arguments for reference in _references(argument)))


def lapack(name: str, *arguments: Argument) -> None:
    info = np.zeros(1, np.intc)
    blas(name, *arguments, info)
    if info[0]:
        raise np.linalg.LinAlgError(f"{name} failed with code {info[0]}")
