"""Correct rounding in every mode, out of NumPy's round-to-nearest float64 arithmetic.

An operation is first done exactly, as a rounded value and its error. For narrower formats that pair is rounded to odd,
which can be rounded again with no harm. For float64, the operands are scaled to near 1, where nothing overflows or
underflows, and the sign of the error steers the last rounding.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ptxlab.sim.values.formats import TO_INTEGRAL, overflows_to_infinity
from ptxlab.sim.values.spelling import Lanes

_LARGEST = np.finfo(np.float64).max
_SPLITTER = 2.0**27 + 1
_SMALLEST_SAFE_PRODUCT = 2.0**-900
_NEGLIGIBLE = 200  # an addend this many binary places down matters only through its sign


def two_sum(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """The rounded sum and its exact error (Knuth)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _halves(a: Lanes) -> tuple[Lanes, Lanes]:
    scaled = a * _SPLITTER
    high = scaled - (scaled - a)
    return high, a - high


def _two_product(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """The rounded product and its exact error (Dekker)."""
    product, (a_high, a_low), (b_high, b_low) = a * b, _halves(a), _halves(b)
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def odd_sum(a: Lanes, b: Lanes, rounding: str = "rn") -> Lanes:
    """`a + b` rounded to odd. `rounding`, the mode that will follow, only decides the sign of a zero."""
    total, error = two_sum(a, b)
    inexact = np.abs(error) > 0
    bits = total.view(np.int64) - (inexact & (np.signbit(error) != np.signbit(total))) | inexact
    return _with_zero_sign(bits.view(np.float64), a, b, rounding)


def _with_zero_sign(total: Lanes, a: Lanes, b: Lanes, rounding: str) -> Lanes:
    """Terms that cancel give -0.0 when rounding down, and +0.0 otherwise."""
    return np.where(total == 0, -(-a - b), total) if rounding == "rm" else total


def directed(nearest: Lanes, error: Lanes, rounding: str) -> Lanes:
    """Turn a value rounded to nearest into one rounded by `rounding`, given the sign of what was lost."""
    if rounding == "rn":
        return nearest
    goal = {"rz": 0.0, "rm": -np.inf, "rp": np.inf}[rounding]
    return np.where(np.sign(error) * np.sign(goal - nearest) > 0, np.nextafter(nearest, goal), nearest)


def _scaled(nearest: Lanes, error: Lanes, exponent: Lanes, rounding: str) -> Lanes:
    """`(nearest + error) * 2**exponent`, rounded once even if it is subnormal or too large."""
    fraction, own_exponent = np.frexp(directed(nearest, error, rounding))
    exponent = exponent + own_exponent
    kept_bits = np.clip(exponent + 1074, -2, 53)
    significand = np.ldexp(fraction, kept_bits)
    if rounding == "rn":
        is_tie = np.abs(significand - np.trunc(significand)) == 0.5
        significand = np.where(is_tie, significand + np.sign(error) / 4, significand)
    result = np.ldexp(TO_INTEGRAL[rounding](significand), np.maximum(exponent - 53, -1074))
    return np.where(overflows_to_infinity(result, rounding), result, result.clip(-_LARGEST, _LARGEST))


def _ordinary(a: Lanes) -> Lanes:
    return np.isfinite(a) & (a != 0)


def add(a: Lanes, b: Lanes, rounding: str) -> Lanes:
    return a + b if rounding == "rn" else fused_multiply_add(a, np.ones(1), b, rounding)


def multiply(a: Lanes, b: Lanes, rounding: str) -> Lanes:
    if rounding == "rn":
        return a * b
    (a_fraction, a_exponent), (b_fraction, b_exponent) = np.frexp(a), np.frexp(b)
    result = _scaled(*_two_product(a_fraction, b_fraction), a_exponent + b_exponent, rounding)
    return np.where(_ordinary(a) & _ordinary(b), result, a * b)


def _remainder(whole: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """`whole - a * b`, where the two nearly cancel."""
    product, error = _two_product(a, b)
    return whole - product - error


def divide(a: Lanes, b: Lanes, rounding: str) -> Lanes:
    if rounding == "rn":
        return a / b
    (a_fraction, a_exponent), (b_fraction, b_exponent) = np.frexp(a), np.frexp(b)
    quotient = a_fraction / b_fraction
    error = _remainder(a_fraction, quotient, b_fraction) / b_fraction
    return np.where(_ordinary(a) & _ordinary(b), _scaled(quotient, error, a_exponent - b_exponent, rounding), a / b)


def square_root(a: Lanes, rounding: str) -> Lanes:
    if rounding == "rn":
        return np.sqrt(a)
    near_one = np.ldexp(a, -(np.frexp(a)[1] & ~1))
    root = np.sqrt(near_one)
    return directed(np.sqrt(a), _remainder(near_one, root, root), rounding)


def _fused_terms(a: Lanes, b: Lanes, c: Lanes) -> tuple[Lanes, Lanes]:
    """Two terms whose sum rounds as `a * b + c` does (Boldo and Melquiond)."""
    product, product_error = _two_product(a, b)
    total, total_error = two_sum(product, c)
    return total, odd_sum(total_error, product_error)


def traced_fma(*operands: Any) -> Lanes | None:
    """Compiled code has IEEE's fused multiply-add, to nearest, which for NumPy has to be built."""
    traced = [each for each in operands if not isinstance(each, np.ndarray)]
    return traced[0].fused(*operands) if traced else None


def fused_multiply_add(a: Lanes, b: Lanes, c: Lanes, rounding: str) -> Lanes:
    if rounding == "rn":
        if (fused := traced_fma(a, b, c)) is not None:
            return fused
        high, low = _fused_terms(a, b, c)
        result = high - (0.0 - low)  # unlike high + low, this keeps a -0.0
        underflows = (np.abs(a * b) < _SMALLEST_SAFE_PRODUCT) & (a != 0) & (b != 0)
        if np.isfinite(result).all() and not underflows.any():
            return result
    return _scaled_fused_multiply_add(a, b, c, rounding)


def _scaled_fused_multiply_add(a: Lanes, b: Lanes, c: Lanes, rounding: str) -> Lanes:
    (a_fraction, a_exponent), (b_fraction, b_exponent), (c_fraction, c_exponent) = map(np.frexp, (a, b, c))
    gap = np.where(c == 0, 0, c_exponent - a_exponent - b_exponent)
    addend = np.ldexp(c_fraction, gap.clip(-_NEGLIGIBLE, _NEGLIGIBLE))
    exponent = a_exponent + b_exponent + np.maximum(gap - _NEGLIGIBLE, 0)
    nearest, error = two_sum(*_fused_terms(a_fraction, b_fraction, addend))
    result = _scaled(_with_zero_sign(nearest, nearest, -nearest, rounding), error, exponent, rounding)
    # With a zero, infinite or NaN factor, or such an addend, the size of the product no longer matters.
    product = a_fraction * b_fraction
    special = _with_zero_sign(product + c, product, c, rounding)
    return np.where(_ordinary(product) & np.isfinite(c), result, special)
