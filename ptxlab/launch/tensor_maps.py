"""Tensor maps: how an array is cut into the boxes that `cp.async.bulk.tensor` copies."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ptxlab.base.errors import ArgumentError
from ptxlab.base.info import ImpliedMap
from ptxlab.launch.casting import describe
from ptxlab.launch.dlpack import EXPORT_ERRORS, host_array
from ptxlab.launch.plan import Pointer, Structure

MAP_BYTES, MAP_ALIGNMENT = 128, 64
MAX_RANK, MAX_BOX, MAX_EXTENT = 5, 256, 1 << 31
CHUNK = 16  # bytes that a bulk copy moves as one
SWIZZLES = (0, 32, 64, 128)  # by `swizzle_mode`
# By `elemtype`.
ELEMENTS = (
    *("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32.ftz", "f64", "bf16", "tf32", "tf32.ftz"),
    *("b4x16", "b4x16_p64", "b6x16_p32"),
)
# A real map is opaque, so this layout is the simulator's own. Its fields have the names and values that
# `tensormap.replace` gives them, innermost axis first. The GPU back end has the driver encode them afresh.
FIELDS = np.dtype(
    [
        ("global_address", "<u8"),
        ("global_stride", "<u8", MAX_RANK - 1),
        *((name, "<u4", MAX_RANK) for name in ("global_dim", "box_dim", "element_stride")),
        *((name, "<u4") for name in ("rank", "elemtype", "interleave_layout", "swizzle_mode")),
        *((name, "<u4") for name in ("swizzle_atomicity", "fill_mode", "unused")),
    ]
)

_TYPED = {"int32": "s32", "int64": "s64", "float16": "f16", "float32": "f32", "float64": "f64", "bfloat16": "bf16"}


@dataclass(frozen=True, eq=False)
class TensorMap:
    array: Any  # what the kernel gets the address of
    data: bytes  # `FIELDS`, with no address yet

    def __repr__(self) -> str:
        fields = np.frombuffer(self.data, FIELDS)[0]
        shape, box = (tuple(fields[name][fields["rank"] :: -1].tolist()) for name in ("global_dim", "box_dim"))
        swizzle = f", swizzle {SWIZZLES[fields['swizzle_mode']]}" if fields["swizzle_mode"] else ""
        return f"<tensor map of {ELEMENTS[fields['elemtype']]} {shape}, in boxes of {box}{swizzle}>"


def tensor_map(array: Any, box: int | Sequence[int], swizzle: int = 0, *, fill: str = "zero") -> TensorMap:
    """The argument for a `CUtensorMap` parameter. What the kernel stores through it lands in `array`.

    `box` is the shape of one copy, in NumPy's order of axes. `swizzle` is 0, 32, 64 or 128 bytes. A load gives `fill`,
    "zero" or "nan", for elements outside the array.
    """
    array, dtype, shape, strides, address = _described(array)
    box = tuple(box) if isinstance(box, Sequence | np.ndarray) else (box,)
    data = encode(dtype, shape, strides, address, box, swizzle, fill)
    if isinstance(array, np.ndarray) and not array.flags.c_contiguous:  # its gaps go along, so that its strides hold
        length = sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)) // dtype.itemsize + 1
        array = as_strided(array.view(f"u{dtype.itemsize}"), (length,), (dtype.itemsize,)).view(dtype)
    return TensorMap(array, data)


def implied_map(wanted: ImpliedMap, pointer: Pointer) -> Structure:
    strides = _packed_strides(pointer.shape, pointer.dtype.itemsize)
    try:
        data = encode(pointer.dtype, pointer.shape, strides, pointer.offset, wanted.box, wanted.swizzle, "zero")
    except ArgumentError as error:
        raise ArgumentError(f"`{pointer.name}`, of shape {pointer.shape}, is copied in tiles, but {error}") from None
    return Structure(data, {0: pointer}, (0,))


def encode(
    dtype: np.dtype,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    address: int,
    box: tuple[Any, ...],
    swizzle: Any,
    fill: str,
) -> bytes:
    if dtype.itemsize not in (1, 2, 4, 8) or dtype.kind in "OUSTc" or not dtype.isnative:
        raise ArgumentError(f"a tensor map takes numbers of 1, 2, 4 or 8 bytes, and the array's dtype is {dtype}")
    element = _TYPED.get(dtype.name, f"u{8 * dtype.itemsize}")
    if fill not in ("zero", "nan") or (fill == "nan" and "f" not in element):
        raise ArgumentError(f'fill is "zero", or "nan" for floats of 16 bits or more, and got {fill!r} for {dtype}')
    # No step is ever taken along an axis of one element, and NumPy may report any stride for it.
    strides = (
        *(CHUNK if extent == 1 else stride for extent, stride in zip(shape, strides[:-1], strict=False)),
        *strides[-1:],
    )
    _check_array(shape, strides, dtype.itemsize, address)
    _check_box(box, len(shape), dtype.itemsize, swizzle)
    fields, rank = np.zeros((), FIELDS), len(shape)
    fields["global_dim"][:rank], fields["box_dim"][:rank], fields["element_stride"][:rank] = shape[::-1], box[::-1], 1
    fields["global_stride"][: rank - 1] = strides[-2::-1]
    fields["rank"], fields["elemtype"] = rank - 1, ELEMENTS.index(element)
    fields["swizzle_mode"], fields["fill_mode"] = SWIZZLES.index(swizzle), fill == "nan"
    return fields.tobytes()


def _check_box(box: tuple[Any, ...], rank: int, size: int, swizzle: Any) -> None:
    """`size` is an element's, in bytes."""
    if len(box) != rank or not all(isinstance(each, numbers.Integral) and 1 <= int(each) <= MAX_BOX for each in box):
        raise ArgumentError(f"box is a size from 1 to {MAX_BOX} for each of the array's {rank} axes, and got {box}")
    if not isinstance(swizzle, numbers.Integral) or swizzle not in SWIZZLES:
        raise ArgumentError(f"swizzle is 0, 32, 64 or 128 bytes, and got {describe(swizzle)}")
    row = f"a row of the box has {box[-1]} elements, or {box[-1] * size} bytes"
    if box[-1] * size % CHUNK:
        raise ArgumentError(f"{row}, and must have a multiple of {CHUNK} bytes; use a multiple of {CHUNK // size}")
    if swizzle and box[-1] * size > swizzle:
        raise ArgumentError(f"{row}, which is wider than its swizzle of {swizzle}; use {int(swizzle) // size} elements")


def _described(array: Any) -> tuple[Any, np.dtype, tuple[int, ...], tuple[int, ...], int]:
    """The array, its dtype, shape and strides, and how far it is from a multiple of 16 bytes on a GPU."""
    if face := getattr(array, "__cuda_array_interface__", None):
        dtype, shape = np.dtype(face["typestr"]), tuple(face["shape"])
        return array, dtype, shape, _packed_strides(shape, dtype.itemsize), face["data"][0]
    if not isinstance(array, np.ndarray):
        try:
            array = host_array(array)
        except (*EXPORT_ERRORS, AttributeError):
            raise ArgumentError(f"a tensor map is made of an array, and got {describe(array)}") from None
    owner = array.base if isinstance(array.base, np.ndarray) else array
    strides = _packed_strides(array.shape, array.itemsize) if array.flags.c_contiguous else array.strides
    return array, array.dtype, array.shape, strides, array.ctypes.data - owner.ctypes.data


def _packed_strides(shape: tuple[int, ...], size: int) -> tuple[int, ...]:
    return tuple(size * int(np.prod(shape[axis + 1 :], dtype=np.int64)) for axis in range(len(shape)))


def _check_array(shape: tuple[int, ...], strides: tuple[int, ...], size: int, address: int) -> None:
    if not 1 <= len(shape) <= MAX_RANK or not all(1 <= extent <= MAX_EXTENT for extent in shape):
        raise ArgumentError(
            f"a tensor has 1 to {MAX_RANK} axes of 1 to 2**31 elements, and the array's shape is {shape}"
        )
    if strides[-1] != size or min(strides) < 0:
        raise ArgumentError("a tensor's rows must lie in order, with no gaps inside; use np.ascontiguousarray")
    for axis, stride in enumerate(strides[:-1]):
        if stride % CHUNK:
            raise ArgumentError(
                f"axis {axis} of the array steps by {stride} bytes, and a tensor map needs a multiple of {CHUNK}; "
                f"pad the rows to a multiple of {CHUNK // size} elements"
            )
    if address % CHUNK:
        raise ArgumentError(f"the array starts {address % CHUNK} bytes past a multiple of {CHUNK}; pass a copy of it")
