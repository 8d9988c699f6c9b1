"""Arrays made up for a kernel that was given none."""

from __future__ import annotations

import math
import zlib
from dataclasses import dataclass

import numpy as np

from ptxlab.base.errors import ArgumentError
from ptxlab.base.info import Param
from ptxlab.launch.casting import MAX_BYTES
from ptxlab.ptx.types import TYPES

FILLS = ("zeros", "ones", "ramp", "random")
DEFAULT_EXTENT = 64
MAX_AXES = 32  # many of NumPy's functions take no more

_PARTS = {"f16x2": "f16", "bf16x2": "bf16", "u16x2": "u16", "s16x2": "s16", "tf32": "f32", "b128": "u64"}


@dataclass(frozen=True)
class Fill:
    """A recipe for an array of any shape."""

    kind: str
    seed: int = 0

    def make(self, param: Param, shape: tuple[int, ...]) -> np.ndarray:
        assert param.type is not None
        dtype = TYPES[param.type].dtype
        require_small(param.name, shape, dtype)
        if self.kind == "zeros":
            return np.zeros(shape, dtype)
        part = TYPES[_PARTS.get(param.type, param.type)].dtype
        values = self._values(param, math.prod(shape) * dtype.itemsize // part.itemsize)
        with np.errstate(over="ignore"):
            return (values % 2 if param.type == "pred" else values).astype(part).view(dtype).reshape(shape)

    def _values(self, param: Param, count: int) -> np.ndarray:
        if self.kind == "ones":
            return np.ones(count, np.uint8)
        if self.kind == "ramp":
            return np.arange(count, dtype=np.int32)
        if self.kind == "random":  # whole numbers, so that they can index, and so that sums are exact
            return generator(param, self.seed).integers(0, 16, count, np.uint8)
        if self.kind == "fractions":  # of either sign, and still exact in sums
            return generator(param, self.seed).integers(-16, 17, count, np.int8) / np.float32(4)
        raise ArgumentError(f"`{self.kind}` is not a way to fill `{param.name}`; choose from {', '.join(FILLS)}")


def generator(param: Param, seed: int) -> np.random.Generator:
    """Seeded by the name too, so that two inputs differ."""
    return np.random.default_rng([seed, zlib.crc32(param.name.encode())])


class Recipe:
    """How inputs are made up."""

    length = DEFAULT_EXTENT  # where no extent is declared

    def fill(self, param: Param) -> Fill:
        return Fill("random" if param.loaded or param.address_taken else "zeros")

    def scalar(self, param: Param) -> float:
        """For one that is not an extent."""
        return 1

    def marks_gaps(self, param: Param) -> bool:
        """Whether what the array held before cannot matter, so that an element never written is a gap."""
        return not (param.loaded or param.address_taken or param.atomic)


def refit(name: str, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """`array` cut or repeated along each axis."""
    require_small(name, shape, array.dtype)
    if array.ndim != len(shape) or not array.size:
        return np.resize(array, shape)
    return array[np.ix_(*(np.arange(new) % old for new, old in zip(shape, array.shape, strict=True)))]


def require_small(name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    size = math.prod(max(1, extent) for extent in shape) * dtype.itemsize
    if size > MAX_BYTES:
        raise ArgumentError(
            f"`{name}` would have shape {shape} and take {min(size, 2**1000) / 2**30:,.1f} GiB, and a made-up array "
            f"may take {MAX_BYTES >> 30} GiB; use smaller extents, or pass your own array"
        )
