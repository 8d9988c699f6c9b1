"""Other libraries' arrays, through DLPack. NumPy's own reader takes neither bfloat16 nor memory on a GPU."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ptxlab.base.errors import ArgumentError
from ptxlab.ptx.types import TYPES

HOST_MEMORY = (1, 3)  # kDLCPU, kDLCUDAHost
GPU_MEMORY = (2, 13)  # kDLCUDA, kDLCUDAManaged
EXPORT_ERRORS = (BufferError, KeyError, RuntimeError, TypeError, ValueError)

_TYPE_PREFIXES = {0: "s", 1: "u", 2: "f", 4: "bf"}
_BOOL = 6
_READ_ONLY, _IS_COPY = 1, 2


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


class Export(NamedTuple):
    address: int
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in bytes; None for C order
    read_only: bool
    capsule: object  # left unconsumed, so that the memory lasts as long as it does


def export(owner: Any, stream: int | None = None) -> Export:
    """Naming a `stream` makes the owner order its own work before that stream's."""
    try:
        capsule = owner.__dlpack__(stream=stream, max_version=(1, 0))  # only version 1 can say "read-only"
    except TypeError:
        capsule = owner.__dlpack__(stream=stream)
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    if name == b"dltensor":
        tensor, flags = _Tensor.from_address(address), 0
    elif name == b"dltensor_versioned" and (managed := _Versioned.from_address(address)).major == 1:
        tensor, flags = managed.tensor, managed.flags
    else:
        raise BufferError("its DLPack capsule is used up, or of a version after 1")
    type_name = "pred" if tensor.code == _BOOL else f"{_TYPE_PREFIXES.get(tensor.code)}{tensor.bits}"
    if type_name not in TYPES or tensor.lanes != 1:
        raise ArgumentError(f"an array of {getattr(owner, 'dtype', 'this type')} has no PTX type; view it as bytes")
    dtype, axes = TYPES[type_name].dtype, range(tensor.ndim)
    strides = tuple(tensor.strides[axis] * dtype.itemsize for axis in axes) if tensor.strides else None
    read_only = bool(flags & (_READ_ONLY | _IS_COPY))  # what is written to a copy would be lost
    shape = tuple(tensor.shape[axis] for axis in axes)
    return Export(tensor.data + tensor.byte_offset, dtype, shape, strides, read_only, capsule)


def host_array(value: Any) -> np.ndarray:
    """A view of the host memory of `value`, which has `__dlpack__`."""
    if hasattr(value, "__array__"):  # first, since it tells of read-only memory where an old DLPack cannot
        try:
            return np.asarray(value)
        except TypeError:
            pass
    if value.__dlpack_device__()[0] not in HOST_MEMORY:
        raise BufferError("it is neither in the host's memory nor on an NVIDIA GPU; move it to one of them")
    found = export(value)
    if 0 in found.shape:  # it may have no address
        return np.empty(found.shape, found.dtype)
    interface = {"version": 3, "typestr": f"|V{found.dtype.itemsize}", "data": (found.address, found.read_only)}
    interface |= {"shape": found.shape, "strides": found.strides}
    return np.asarray(SimpleNamespace(__array_interface__=interface, keeps=(value, found))).view(found.dtype)
