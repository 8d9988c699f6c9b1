"""The operands of the comparison: columns of 16 bytes a thread, the same on every machine and NumPy."""

from __future__ import annotations

import functools
import hashlib

import ml_dtypes
import numpy as np

from ptxlab.ptx.types import TYPES

THREADS = 1024
CELL = 16
_VALUES = 32  # of each type, so that the first two operands meet in every pair

# The format of the elements of each float type. Any other type is an integer.
FLOATS: dict[str, type] = {
    **dict.fromkeys(("f16", "f16x2"), np.float16),
    **dict.fromkeys(("bf16", "bf16x2"), ml_dtypes.bfloat16),
    **dict.fromkeys(("f32", "tf32"), np.float32),
    "f64": np.float64,
    "e4m3x2": ml_dtypes.float8_e4m3fn,
    "e5m2x2": ml_dtypes.float8_e5m2,
}

# Operands for which the manual defines only some values, or whose results are exact only for some.
_RESTRICTED = {
    "lane": range(32),
    "clamp": [0, 3, 16, 31, 0x1000, 0x101F, 0x1800, 0x181F, 0x1C00, 0x1C1F, 0x1E1F],
    "whole fp8": [0x38B84000, 0x40C00038, 0xB8384040, 0x00C0B838, 0x3840C0B8],
}


def _noise(count: int, *seed: object) -> np.ndarray:
    return np.frombuffer(hashlib.shake_128(repr(seed).encode()).digest(8 * count), "<u8")


def _integers(bits: int) -> np.ndarray:
    top = 1 << (bits - 1)
    edges = [0, 1, 2, 7, 8, 15, 16, 31, 32, 33, 63, 64, 127, 128, 255, 256, 0x7FFF, 0x8000, 0xFFFFFF, 1 << 23]
    edges += [-1, -2, -129, top - 1, top, top + 1]
    return np.array([value % (2 * top) for value in edges], f"u{bits // 8}")


def _floats(dtype: type, flavour: str) -> np.ndarray:
    limits = ml_dtypes.finfo(dtype)
    if flavour == "whole":  # sums of products of these are exact in any order
        return np.array([-2, -1, 0, 1, 2, 3], dtype)
    values = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0]
    if flavour == "tame":  # where the manual bounds the error of an approximation
        return np.array(values + [sign * step / 4 for step in range(1, 13) for sign in (1, -1)], dtype)
    eps, tiny, least, most = map(float, (limits.eps, limits.tiny, limits.smallest_subnormal, limits.max))
    values += [least, -least, tiny - least, tiny, most, -most, 1 + eps, 1 - eps / 2, 0.5, 1.5, -2.5, 1 / 3]
    values += [255.5, 65520.0, 464.0, 1 + 2**-8, 1 + 2**-11, 2.0**31, -(2.0**63), 3e-8]
    with np.errstate(all="ignore"):
        return np.array(values).astype(dtype)


def _values(type_name: str, flavour: str) -> np.ndarray:
    if type_name == "pred":
        return np.array([0, 1, 1], np.uint8)
    if flavour in _RESTRICTED:
        return np.array(_RESTRICTED[flavour], np.uint32)
    if type_name in FLOATS:
        floats = _floats(FLOATS[type_name], flavour)
        values = floats.view(f"u{floats.itemsize}")
    else:
        values = _integers(16 if type_name.endswith("x2") else min(TYPES[type_name].bits, 64))
    if flavour in ("edges", "nonzero"):
        values = np.concatenate([values, _noise(_VALUES - values.size, type_name).astype(values.dtype)])
    return np.where(values == 0, values.dtype.type(3), values) if flavour == "nonzero" else values


@functools.cache
def column(type_name: str, flavour: str, position: int) -> np.ndarray:
    """The bytes of the operand at `position`, each thread's cell filled with elements of the type."""
    values = _values(type_name, flavour)
    shape = THREADS, CELL // values.itemsize
    picks = _noise(shape[0] * shape[1], type_name, position).reshape(shape) % values.size
    if position < 2 and flavour in ("edges", "nonzero", "tame"):
        picks[:, 0] = np.arange(THREADS) // _VALUES**position % values.size
    return values[picks].reshape(-1).view(np.uint8)
