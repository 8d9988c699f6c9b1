"""Texture and surface objects: an array, and how a kernel's coordinates read it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ptxlab.base.errors import ArgumentError
from ptxlab.launch.casting import describe
from ptxlab.launch.dlpack import EXPORT_ERRORS, host_array
from ptxlab.launch.plan import Sampling

FILTERS = ("point", "linear")
ADDRESS_MODES = ("wrap", "clamp", "mirror", "border")  # in the order of CUDA's enumeration
_DTYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32")
_MOST = {1: (1 << 27,), 2: (1 << 17, 1 << 16), 3: (1 << 14,) * 3}  # texels, by the number of axes


@dataclass(frozen=True, eq=False)
class Texture:
    array: Any
    sampling: Sampling

    def __repr__(self) -> str:
        return f"<{self.sampling}>"


def texture(
    array: Any,
    filter: str = "point",
    address: str = "clamp",
    normalized: bool = False,
    *,
    channels: int = 1,
    read: str = "element",
) -> Texture:
    """The argument for a `cudaTextureObject_t` parameter. The array's last axis is `x`, or else its 2 or 4 `channels`.

    `filter` is "point" or "linear". `address` says what lies beyond the edges: "clamp", "border" (zero), or with
    `normalized` coordinates, from 0 to 1, also "wrap" or "mirror". With `read="normalized"`, integers of 8 or 16 bits
    read as floats up to 1.
    """
    for name, value, known in (
        ("filter", filter, FILTERS),
        ("address", address, ADDRESS_MODES),
        ("read", read, ("element", "normalized")),
    ):
        if not isinstance(value, str) or value not in known:
            raise ArgumentError(f"{name} is one of {', '.join(map(repr, known))}, and got {describe(value)}")
    plain = surface(array, channels=channels)
    dtype, scales = plain.sampling.dtype, read == "normalized"
    if address in ("wrap", "mirror") and not normalized:
        raise ArgumentError(f"address={address!r} works only on coordinates from 0 to 1; pass normalized=True")
    if scales and (dtype.kind == "f" or dtype.itemsize > 2):
        raise ArgumentError(f'read="normalized" is for integers of 8 or 16 bits, and the array\'s dtype is {dtype}')
    if filter == "linear" and dtype.kind != "f" and not scales:
        raise ArgumentError(
            f'a linear filter blends floats, and the dtype is {dtype}; convert it, or pass read="normalized"'
        )
    sampling = replace(plain.sampling, is_surface=False, is_linear=filter == "linear", modes=(address,) * 3)
    return Texture(plain.array, replace(sampling, is_normalized=bool(normalized), scales=scales))


def surface(array: Any, *, channels: int = 1) -> Texture:
    """The argument for a `cudaSurfaceObject_t` parameter. What the kernel writes to it lands in `array`."""
    if face := getattr(array, "__cuda_array_interface__", None):
        dtype, shape = np.dtype(face["typestr"]), tuple(face["shape"])
    else:
        try:
            array = array if isinstance(array, np.ndarray) else host_array(array)
        except (*EXPORT_ERRORS, AttributeError):
            raise ArgumentError(f"a texture or a surface is made of an array, and got {describe(array)}") from None
        dtype, shape = array.dtype.newbyteorder("="), array.shape
    if dtype.name not in _DTYPES:
        raise ArgumentError(f"a texel holds one of {', '.join(_DTYPES)}, and the array's dtype is {dtype}; convert it")
    if channels not in (1, 2, 4) or (channels > 1 and shape[-1:] != (channels,)):
        raise ArgumentError(
            f"channels is 1, or 2 or 4 as the array's last axis, and got {channels!r} for shape {shape}"
        )
    extents = (shape[:-1] if channels > 1 else shape)[::-1]
    if len(extents) not in _MOST or not all(
        1 <= each <= most for each, most in zip(extents, _MOST[len(extents)], strict=True)
    ):
        limits = "1 to 3 axes, none empty, of up to 2**27, 65,536 x 131,072 or 16,384 cubed"
        raise ArgumentError(f"a texture or a surface has {limits}, and the array's shape is {shape}")
    return Texture(
        array, Sampling(dtype, int(channels), extents, extents[0] * channels * dtype.itemsize, is_surface=True)
    )
