"""Arrays that another library holds on a GPU, seen through `__cuda_array_interface__` or DLPack."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ptxlab.base.errors import ArgumentError
from ptxlab.launch import dlpack
from ptxlab.launch.plan import DeviceMemory
from ptxlab.ptx.types import TYPES

DeviceArray = tuple[DeviceMemory, np.dtype, tuple[int, ...]]

LEGACY_STREAM = 1  # the default stream, as both protocols and the driver number it


def device_array(value: Any) -> DeviceArray | None:
    """The memory, dtype and shape of an array on a GPU, or None for any other object."""
    interface = failure = None
    try:
        interface = getattr(value, "__cuda_array_interface__", None)
    except dlpack.EXPORT_ERRORS as error:
        failure = error
    # The interface has no name for bfloat16, so libraries call it raw bytes or refuse it. DLPack has one, but is
    # the last resort, because PyTorch exports through it only from the current device.
    if interface is not None and interface["typestr"][1:] == "V2" and "bfloat16" in str(getattr(value, "dtype", "")):
        memory, _, shape = _from_interface(value, interface)
        return memory, TYPES["bf16"].dtype, shape
    if interface is None or "V" in interface["typestr"]:
        try:
            if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in dlpack.GPU_MEMORY:
                return _from_dlpack(value)
        except dlpack.EXPORT_ERRORS as error:
            failure = error
    if interface is not None:
        return _from_interface(value, interface)
    if failure is not None:
        raise ArgumentError(f"this {type(value).__name__} does not share its memory: {failure}")
    return None


@functools.lru_cache(maxsize=64)
def _dtype(typestr: str) -> np.dtype:
    return np.dtype(typestr)


def _from_interface(owner: object, interface: dict[str, Any]) -> DeviceArray:
    dtype, shape = _dtype(interface["typestr"]), tuple(interface["shape"])
    if interface.get("mask") is not None:
        raise ArgumentError("a masked GPU array cannot be passed to a kernel; pass its data")
    if not dtype.isnative:
        raise ArgumentError("a byte-swapped GPU array cannot be used in place; convert it to native byte order")
    if interface.get("strides") is not None:
        _require_c_order(shape, interface["strides"], dtype.itemsize)
    address, read_only = interface["data"]
    size = math.prod(shape) * dtype.itemsize
    return DeviceMemory(address or 0, size, interface.get("stream") or None, owner, read_only), dtype, shape


def _from_dlpack(owner: Any) -> DeviceArray:
    address, dtype, shape, strides, read_only, capsule = dlpack.export(owner, LEGACY_STREAM)
    if strides is not None:
        _require_c_order(shape, strides, dtype.itemsize)
    size = math.prod(shape) * dtype.itemsize
    return DeviceMemory(address, size, LEGACY_STREAM, (owner, capsule), read_only), dtype, shape


def _require_c_order(shape: Sequence[int], strides: Sequence[int], step: int) -> None:
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent > 1 and stride != step and 0 not in shape:
            raise ArgumentError(
                "a GPU array is used in place, so it must be C-contiguous; "
                "pass `cupy.ascontiguousarray(x)` or `x.contiguous()`"
            )
        step *= extent
