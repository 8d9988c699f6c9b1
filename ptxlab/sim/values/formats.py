"""Floating-point formats: from their bits to float64, and back with any rounding."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ptxlab.sim.lanes import as_bits
from ptxlab.sim.values.spelling import Function, Lanes, lookup, on_pairs, unsigned

ROUNDINGS = ("rn", "rz", "rm", "rp")
TO_INTEGRAL = {"rn": np.rint, "rz": np.trunc, "rm": np.floor, "rp": np.ceil}

# Both turn -0.0 into +0.0, and `.sat` does so with NaN too.
CLAMPS: dict[str, Function] = {
    "sat": lambda x: np.where(x > 0, np.minimum(x, 1), 0),
    "relu": lambda x: np.where(x <= 0, 0, x),
}


@dataclass(frozen=True)
class Format:
    exponent_bits: int
    fraction_bits: int
    dtype: np.dtype  # a NumPy float of this format, or else the unsigned integer that holds its bits
    has_infinity: bool = True
    padding: int = 0  # unused low bits
    has_nan: bool = True

    @cached_property
    def bits_dtype(self) -> np.dtype:
        return unsigned(8 * self.dtype.itemsize)

    @cached_property
    def sign(self) -> int:
        return 1 << self.exponent_bits + self.fraction_bits + self.padding

    @cached_property
    def nan(self) -> int:
        """The canonical NaN, or the largest value of a format that has none."""
        return self.sign - (1 << self.padding)

    @cached_property
    def quiet_bit(self) -> int:
        return 1 << self.fraction_bits + self.padding - 1

    @cached_property
    def infinity(self) -> int:
        """The code after the largest finite one."""
        return (
            self.sign - (1 << self.fraction_bits + self.padding) if self.has_infinity else self.nan + (not self.has_nan)
        )

    @cached_property
    def lowest_exponent(self) -> int:
        return 2 - (1 << self.exponent_bits - 1)

    @cached_property
    def _values(self) -> Lanes:
        """The value of each code, for a format that is small enough to list."""
        codes = np.arange(self.sign)
        exponent, fraction = np.divmod(codes, 1 << self.fraction_bits)
        significand = np.where(exponent > 0, fraction + (1 << self.fraction_bits), fraction).astype(np.float64)
        scale = np.maximum(exponent - 1, 0) + self.lowest_exponent - self.fraction_bits
        magnitudes = np.where(codes < self.infinity, np.ldexp(significand, scale.astype(np.int32)), np.nan)
        if self.has_infinity:
            magnitudes[self.infinity] = np.inf
        return np.concatenate([magnitudes, -magnitudes])

    def native(self, lanes: Lanes) -> Lanes:
        """The same numbers, in a float dtype that NumPy can compare."""
        if self.dtype.kind == "f":
            return lanes.view(self.dtype)
        if self.exponent_bits == 8:  # the top of an f32, whose other bits do not count
            top = lanes.view(self.bits_dtype).astype(np.uint32) >> self.padding
            return (top << 23 - self.fraction_bits).view(np.float32)
        codes = lanes.view(self.bits_dtype)
        return self._values[codes if self.has_nan else codes & 2 * self.sign - 1]  # a byte has bits to spare

    def widen(self, lanes: Lanes) -> Lanes:
        return self.native(lanes).astype(np.float64, copy=False)

    def flush(self, lanes: Lanes) -> Lanes:
        """`.ftz`: subnormals become zeros of the same sign."""
        if not self.may_underflow(lanes):
            return lanes.view(self.dtype)
        bits = lanes.view(self.bits_dtype)
        return np.where(bits & self.infinity, bits, bits & self.sign).view(self.dtype)

    def may_underflow(self, lanes: Lanes) -> bool:
        """Whether any value is subnormal, or is the smallest normal one and so may have been rounded up from one."""
        below = (lanes.view(self.bits_dtype) & self.sign - 1) - 1  # a zero wraps round
        return bool(below.item(below.argmin()) < 1 << self.fraction_bits)

    def flush_result(self, x: Lanes, rounding: str) -> Lanes:
        """`.ftz` on a float64 about to be narrowed: zero what would still be tiny if rounded at full precision."""
        significand = TO_INTEGRAL[rounding](np.ldexp(x, self.fraction_bits + 1 - self.lowest_exponent))
        return np.where(np.abs(significand) < 2 << self.fraction_bits, np.copysign(0.0, x), x)

    def narrow(self, x: Lanes, rounding: str = "rn", finite: bool = False) -> Lanes:
        """Round float64 values to this format. With `finite`, what is too large becomes the largest finite value."""
        if self is F64:
            return x
        if rounding == "rn" and self.dtype.kind == "f" and not finite:
            return self.with_canonical_nans(x.astype(self.dtype))
        codes = self._magnitude_codes(x, rounding)
        largest = self.infinity - (1 << self.padding)
        limit = (
            largest if finite else np.where(np.isinf(x) | overflows_to_infinity(x, rounding), self.infinity, largest)
        )
        codes = np.fmin(codes, limit) + np.signbit(x) * float(self.sign)
        return np.where(np.isnan(x), self.nan, codes).astype(self.bits_dtype).view(self.dtype)

    def _magnitude_codes(self, x: Lanes, rounding: str) -> Lanes:
        # A significand that rounds up to the next power of two carries into the exponent field by itself.
        exponent = np.frexp(np.maximum(np.abs(x), 2.0**self.lowest_exponent))[1] - 1
        significand = np.abs(TO_INTEGRAL[rounding](np.ldexp(x, self.fraction_bits - exponent)))
        return ((exponent - self.lowest_exponent) * 2.0**self.fraction_bits + significand) * 2.0**self.padding

    def with_canonical_nans(self, fresh: Lanes) -> Lanes:
        """Replace the NaNs of a newly computed array, in place."""
        if has_nan(fresh):
            fresh.view(self.bits_dtype)[np.isnan(fresh)] = self.nan
        return fresh


F64 = Format(11, 52, np.dtype(np.float64))
F32 = Format(8, 23, np.dtype(np.float32))
F16 = Format(5, 10, np.dtype(np.float16))
BF16 = Format(8, 7, np.dtype(np.uint16))
TF32 = Format(8, 10, np.dtype(np.uint32), padding=13)
E4M3 = Format(4, 3, np.dtype(np.uint8), has_infinity=False)
E5M2 = Format(5, 2, np.dtype(np.uint8))
FORMATS = {"f64": F64, "f32": F32, "f16": F16, "bf16": BF16, "tf32": TF32, "e4m3": E4M3, "e5m2": E5M2}
FORMATS |= {
    f"e{e}m{m}": Format(e, m, np.dtype(np.uint8), has_infinity=False, has_nan=False)
    for e, m in ((2, 1), (2, 3), (3, 2))
}


def format_of(type_name: str) -> Format:
    """The format of a type, or of each half of a packed one."""
    return lookup(FORMATS, type_name.removesuffix("x2"))


def for_type(function: Function, type_name: str) -> Function:
    """`function`, applied to each half if the type is packed."""
    return on_pairs(function, format_of(type_name).dtype) if type_name.endswith("x2") else function


def has_nan(x: Lanes) -> bool:
    # argmax stops at the first NaN, and costs a fraction of isnan(x).any().
    top = x.item(x.argmax())
    return bool(top != top)


def overflows_to_infinity(x: Lanes, rounding: str) -> Lanes:
    """Whether a result of this sign that is too large becomes infinite, and not the largest finite value."""
    if rounding in ("rm", "rp"):
        return x < 0 if rounding == "rm" else x > 0
    return np.array([rounding != "rz"])


def with_f64_nans(function: Function, keeps_last: bool = False) -> Function:
    """f64 keeps the payload of one NaN operand. Hosts differ on that, and on the sign of a new NaN."""

    def propagating(*operands: Lanes) -> Lanes:
        result = function(*operands)
        if not has_nan(result):
            return result
        nan = np.array([F64.sign | F64.infinity | F64.quiet_bit], np.uint64)
        for operand in operands if keeps_last else reversed(operands):
            nan = np.where(np.isnan(operand), as_bits(operand) | F64.quiet_bit, nan)
        return np.where(np.isnan(result), nan, as_bits(result)).view(np.float64)

    return propagating


def flushing(function: Function, format_: Format) -> Function:
    """`function` with `.ftz` on its operands and its result."""
    return lambda *operands: format_.flush(function(*map(format_.flush, operands)))
