"""NumPy's own inner loops for the transcendental functions, whose last bits no other library would match."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import NamedTuple

import numpy as np

BORROWED = ("sin", "cos", "log2", "exp2", "tanh")
_CAPSULE = b"numpy_1.24_ufunc_call_info"  # NumPy changes this name whenever it changes the structure


class _CallInfo(ctypes.Structure):
    _fields_ = (
        ("loop", ctypes.c_void_p),
        ("context", ctypes.c_void_p),
        ("data", ctypes.c_void_p),
        ("needs_python", ctypes.c_bool),
    )


class Loop(NamedTuple):
    """Called as `function(context, arrays, lengths, strides, data)`."""

    function: int
    context: int
    data: int
    capsule: object  # which owns the last two


@cache
def float64_loop(ufunc: np.ufunc) -> Loop:
    """By the interface that NumPy offers to compilers. It raises if this NumPy has another."""
    _, capsule = getattr(ufunc, "_resolve_dtypes_and_context")((np.dtype(np.float64), None))  # noqa: B009
    getattr(ufunc, "_get_strided_loop")(capsule, fixed_strides=(8, 8))  # noqa: B009
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    info = _CallInfo.from_address(pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, _CAPSULE))
    if info.needs_python:
        raise NotImplementedError
    return Loop(info.loop, info.context or 0, info.data or 0, capsule)
