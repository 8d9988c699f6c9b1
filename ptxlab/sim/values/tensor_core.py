"""A tensor core's sum of products, bit for bit, by the model of Khattak and Mikaitis.

It adds one group of products to the accumulator at a time. Each term is first cut toward zero, a fixed number of bits
below the largest exponent among them. A product is not normalised: its exponent is the sum of its factors'.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ptxlab.sim.values.formats import F16, F32, Format
from ptxlab.sim.values.spelling import Lanes

_ZERO = -4000  # the exponent of a zero, below any other even when added to one
_PRODUCTS_AT_ONCE = 1 << 16  # so that they stay in the cache


class Adder(NamedTuple):
    group: int  # products in each step
    fraction_bits: int  # kept below the largest exponent
    is_hopper: bool  # or later


def adder_of(chip: int, inputs: Format) -> Adder:
    """`chip` is 90 for sm_90. One that the model does not cover takes its nearest neighbour's adder."""
    is_hopper = chip >= 90
    if inputs.dtype.itemsize == 1:
        return Adder(32 if is_hopper else 16, 25 if chip >= 100 else 13, is_hopper)
    return Adder((32 if is_hopper else 16) // inputs.dtype.itemsize, 25 if is_hopper else 24, is_hopper)


def multiply_accumulate(adder: Adder, formats: list[Format], a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """D in the first of `formats`, from stacks of float64 matrices whose elements have the other three."""
    plain = a @ b + c
    if not _loses_nothing(adder, formats[0], a, b, c):
        finite = [np.nan_to_num(each, nan=0, posinf=0, neginf=0) for each in (a, b, c)]
        step = max(1, _PRODUCTS_AT_ONCE // (c[0].size * adder.group))
        parts = [slice(start, start + step) for start in range(0, len(a), step)]
        summed = np.concatenate([_sum(adder, formats, *(each[part] for each in finite)) for part in parts])
        plain = np.where(np.isfinite(plain), summed, plain)
    return formats[0].narrow(plain)


def _loses_nothing(adder: Adder, result: Format, a: Lanes, b: Lanes, c: Lanes) -> bool:
    """True of small whole numbers, which made-up inputs are."""
    most = np.abs(a).max() * np.abs(b).max() * a.shape[-1] + np.abs(c).max()
    fits = most < 2 << min(adder.fraction_bits, result.fraction_bits)
    return bool(fits) and all(np.array_equal(each, np.trunc(each)) for each in (a, b, c))


def _sum(adder: Adder, formats: list[Format], a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    result, a_exponents, b_exponents = formats[0], _exponents(a, formats[1]), _exponents(b, formats[2])
    lowest, accumulator = (-20 if result is F16 else -132) - adder.is_hopper, formats[3]
    for start in range(0, a.shape[-1], adder.group):
        group = slice(start, start + adder.group)
        largest = (a_exponents[..., group, None] + b_exponents[..., None, group, :]).max(axis=-2)
        scale = np.exp2(adder.fraction_bits - np.maximum(largest, _exponents(c, accumulator)).clip(lowest), dtype=float)
        terms = a[..., group, None] * b[..., None, group, :]
        terms *= scale[..., None, :]
        total = (np.trunc(terms, out=terms).sum(axis=-2) + np.trunc(c * scale)) / scale
        c, accumulator = F16.widen(F16.narrow(total)) if result is F16 else _cut(total, adder.fraction_bits), result
    return c


def _exponents(values: Lanes, format_: Format) -> Lanes:
    return np.where(values, np.maximum(np.frexp(values)[1] - 1, format_.lowest_exponent), _ZERO).astype(np.int16)


def _cut(total: Lanes, fraction_bits: int) -> Lanes:
    """Toward zero, to an f32 that may have fewer bits than usual."""
    unit = np.exp2(
        _exponents(total, F32).clip(F32.lowest_exponent) - min(fraction_bits, F32.fraction_bits), dtype=float
    )
    return (np.trunc(total / unit) * unit).astype(np.float32).astype(np.float64)
