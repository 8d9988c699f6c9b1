"""Floating-point arithmetic whose result the manual defines to the bit."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from ptxlab.sim.lanes import as_bits
from ptxlab.sim.values import approximate, exact
from ptxlab.sim.values.formats import CLAMPS, F32, F64, ROUNDINGS, Format, flushing, for_type, format_of, with_f64_nans
from ptxlab.sim.values.spelling import Decoder, Function, Lanes, Spelling, signed

_ONE = np.ones(1)

# Each takes float64 operands and a rounding mode.
_F64_OPERATIONS: dict[str, Function] = {
    "add": exact.add,
    "sub": lambda a, b, rounding: exact.add(a, -b, rounding),
    "mul": exact.multiply,
    "fma": exact.fused_multiply_add,
    "div": exact.divide,
    "rcp": lambda a, rounding: exact.divide(_ONE, a, rounding),
    "sqrt": exact.square_root,
}

# For operands of 24 bits or fewer: a float64 that rounds to their format as the exact result would.
_NARROW_OPERATIONS: dict[str, Function] = {
    "add": exact.odd_sum,
    "sub": lambda a, b, rounding: exact.odd_sum(a, -b, rounding),
    "mul": lambda a, b, rounding: a * b,
    "fma": lambda a, b, c, rounding: exact.odd_sum(a * b, c, rounding),
    "div": lambda a, b, rounding: a / b,
    "rcp": lambda a, rounding: 1 / a,
    "sqrt": lambda a, rounding: np.sqrt(a),
}

_NUMPY_OPERATIONS: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
}


def _nearest_f32(operation: Function) -> Function:
    def nearest(*operands: Lanes) -> Lanes:
        return F32.with_canonical_nans(operation(*operands))

    return nearest


def _fma_nearest_f32(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    if (fused := exact.traced_fma(a, b, c)) is not None:
        return F32.with_canonical_nans(fused)
    product = np.multiply(a, b, dtype=np.float64)
    total = product + c
    # Rounding twice goes wrong only if the first rounding lands on a tie of the second. A tie, like a NaN, has
    # 28 low zero bits, and it takes an inexact sum to land on it by mistake.
    low_bits = total.view(np.uint64).astype(np.uint32) << 4
    if np.count_nonzero(low_bits) < len(total):
        addend = c.astype(np.float64)
        inexact = (total - addend != product) | (total - product != addend)
        if np.count_nonzero(inexact) and not low_bits[inexact].all():
            return F32.narrow(exact.odd_sum(product, addend))
    return total.astype(np.float32)


def _unless_tiny(quick: Function, general: Function) -> Function:
    """`.ftz` changes an f32 result only at the very bottom of the range."""

    def flushed(*operands: Lanes) -> Lanes:
        result = quick(*map(F32.flush, operands))
        return general(*operands) if F32.may_underflow(result) else result

    return flushed


def _narrow_arithmetic(spelling: Spelling, operation: Function, rounding: str) -> Function:
    # In the mixed forms, such as `fma.rn.f32.f16`, all operands but the last have the second type.
    format_ = format_of(spelling.types[0])
    sources = [format_of(spelling.types[-1])] * (len(spelling.signature.slots) - 2) + [format_]
    flushes, clamp = spelling.take("ftz"), spelling.choose(CLAMPS)

    def compute(*operands: Lanes) -> Lanes:
        inputs = map(format_.flush, operands) if flushes else operands
        result = operation(*map(Format.widen, sources, inputs), rounding)
        if flushes:
            result = format_.flush_result(result, rounding)
        return format_.narrow(clamp(result) if clamp else result, rounding)

    return compute


def _arithmetic(spelling: Spelling) -> Function:
    if "approx" in spelling.untaken or "full" in spelling.untaken:
        return approximate.decode(spelling)
    name, rounding = "fma" if spelling.opcode == "mad" else spelling.opcode, spelling.optional(*ROUNDINGS) or "rn"
    if spelling.types == ["f64"]:
        operation = partial(_F64_OPERATIONS[name], rounding=rounding)
        return _finished(spelling, with_f64_nans(operation, keeps_last=name in ("add", "sub", "mul")))
    flushes = "ftz" in spelling.untaken
    is_common = spelling.types == ["f32"] and rounding == "rn" and spelling.untaken in ([], ["ftz"])
    general = _narrow_arithmetic(spelling, _NARROW_OPERATIONS[name], rounding)
    if not is_common:
        return for_type(general, spelling.types[0])
    quick = _fma_nearest_f32 if name == "fma" else _nearest_f32(_NUMPY_OPERATIONS[name])
    return _unless_tiny(quick, general) if flushes else quick


def _finished(spelling: Spelling, function: Function) -> Function:
    """Add `.ftz` and packing to a function on single numbers."""
    if spelling.take("ftz"):
        function = flushing(function, format_of(spelling.types[0]))
    return for_type(function, spelling.types[0])


def _is_nan(bits: Lanes, format_: Format) -> Lanes:
    return bits & format_.sign - 1 > format_.infinity


def _change_sign(spelling: Spelling) -> Function:
    format_, negates = format_of(spelling.types[0]), spelling.opcode == "neg"

    def change(a: Lanes) -> Lanes:
        bits = as_bits(a)
        changed = bits ^ format_.sign if negates else bits & format_.sign - 1
        return np.where(_is_nan(bits, format_), bits | F64.quiet_bit if format_ is F64 else format_.nan, changed)

    return _finished(spelling, change)


def _copy_sign(spelling: Spelling) -> Function:
    sign = format_of(spelling.types[0]).sign
    return lambda a, b: as_bits(a) & sign | as_bits(b) & sign - 1


def _ordered(bits: Lanes, format_: Format) -> Lanes:
    """Integers that compare as the floats do, with -0.0 below +0.0."""
    integers = bits.view(signed(8 * bits.itemsize))
    return integers ^ integers >> 8 * bits.itemsize - 1 & format_.sign - 1


def _extreme(spelling: Spelling) -> Function:
    format_, prefers = format_of(spelling.types[0]), np.less if spelling.opcode == "min" else np.greater
    keeps_nan, xor_sign, absolute = spelling.take("NaN"), spelling.take("xorsign"), spelling.take("abs")

    def of_two(a: Lanes, b: Lanes) -> Lanes:
        a_nan, b_nan = _is_nan(a, format_), _is_nan(b, format_)
        best = np.where(b_nan | prefers(_ordered(a, format_), _ordered(b, format_)) & ~a_nan, a, b)
        nan = b | F64.quiet_bit if format_ is F64 else format_.nan
        return np.where(a_nan | b_nan if keeps_nan else a_nan & b_nan, nan, best)

    def extreme(*operands: Lanes) -> Lanes:
        bits = [as_bits(operand) for operand in operands]
        best = reduce(of_two, [x & format_.sign - 1 for x in bits] if absolute else bits)
        return np.where(_is_nan(best, format_), best, best | (bits[0] ^ bits[1]) & format_.sign) if xor_sign else best

    return _finished(spelling, extreme)


def _is_subnormal(a: Lanes) -> Lanes:
    return (np.abs(a) < np.finfo(a.dtype).smallest_normal) & (a != 0)


_PROPERTIES: dict[str, Function] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda a: ~np.isnan(a),
    "notanumber": np.isnan,
    "normal": lambda a: np.isfinite(a) & ~_is_subnormal(a),
    "subnormal": _is_subnormal,
}

DECODERS: dict[str, Decoder] = {
    **dict.fromkeys((*_F64_OPERATIONS, "mad"), _arithmetic),
    **dict.fromkeys(("abs", "neg"), _change_sign),
    **dict.fromkeys(("min", "max"), _extreme),
    "copysign": _copy_sign,
    "testp": lambda spelling: _PROPERTIES[spelling.required(*_PROPERTIES)],
}
