"""`cvt` and `cvt.pack`."""

from __future__ import annotations

import numpy as np

from ptxlab.ptx.types import TYPES, Type
from ptxlab.sim.lanes import as_bits
from ptxlab.sim.values import exact
from ptxlab.sim.values.formats import (
    BF16,
    CLAMPS,
    F16,
    F32,
    F64,
    ROUNDINGS,
    TF32,
    TO_INTEGRAL,
    Format,
    format_of,
    has_nan,
)
from ptxlab.sim.values.spelling import Decoder, Function, Lanes, NotSimulated, Spelling, join, split

_INTEGER_ROUNDINGS = {f"{rounding}i": TO_INTEGRAL[rounding] for rounding in ROUNDINGS}
_SCALE_NAN = 0xFF
_INTEGERS = {name: type_ for name, type_ in TYPES.items() if type_.kind in "us"}


def _between_integers(spelling: Spelling, target: Type, source: Type) -> Function:
    dtype = target.dtype
    if not spelling.take("sat"):
        return lambda a: a.astype(dtype)
    limits = np.iinfo(dtype), np.iinfo(source.dtype)
    low, high = max(limit.min for limit in limits), min(limit.max for limit in limits)
    return lambda a: a.clip(low, high).astype(dtype)


def _integer_to_float(spelling: Spelling, target: Format, source: Type) -> Function:
    rounding, saturates = spelling.required(*ROUNDINGS), spelling.take("sat")
    spelling.take("ftz")  # no integer is subnormal
    if saturates:
        return lambda a: target.narrow((a > 0).astype(np.float64))
    if source.bits < 64:
        if rounding == "rn" and target in (F32, F64):
            return lambda a: a.astype(target.dtype)
        return lambda a: target.narrow(a.astype(np.float64), rounding)

    def from_64_bits(a: Lanes) -> Lanes:
        high, low = (a >> 32) * 2.0**32, (a & 0xFFFFFFFF).astype(np.float64)
        if target is F64:
            return exact.directed(*exact.two_sum(high, low), rounding)
        return target.narrow(exact.odd_sum(high, low), rounding)

    return from_64_bits


def _reader(source: Format, flushes: bool) -> Function:
    """From the source's bits to float64. In `cvt`, `.ftz` applies to f32 alone."""
    if flushes and source is F32:
        return lambda a: F32.widen(F32.with_canonical_nans(F32.flush(a).copy()))
    return source.widen


def _float_to_integer(spelling: Spelling, target: Type, source: Format) -> Function:
    to_integral = _INTEGER_ROUNDINGS[spelling.required(*_INTEGER_ROUNDINGS)]
    read = _reader(source, spelling.take("ftz"))
    spelling.take("sat")  # these always saturate
    dtype, limits = target.dtype, np.iinfo(target.dtype)
    from_nan = np.array([1 << target.bits - 1 if source is F64 or target.bits == 64 else 0], np.uint64).astype(dtype)
    lowest, beyond, largest = float(limits.min), float(limits.max + 1), np.array([limits.max], dtype)

    def convert(a: Lanes) -> Lanes:
        whole = np.maximum(to_integral(read(a)), lowest)
        fits = whole < beyond
        if fits.all():
            return whole.astype(dtype)
        return np.where(fits, np.where(fits, whole, 0).astype(dtype), np.where(np.isnan(whole), from_nan, largest))

    return convert


def _to_tf32_ties_away(spelling: Spelling) -> Function:
    """ptxas does `.rna` with integers, so a NaN only loses its low bits."""
    finite, step = spelling.take("satfinite"), 1 << TF32.padding

    def convert(a: Lanes) -> Lanes:
        bits = np.where(np.isfinite(a), as_bits(a) + step // 2, as_bits(a)) // step * step
        return np.where(np.isfinite(bits.view(np.float32)), bits, bits - step) if finite else bits

    return convert


def _between_floats(spelling: Spelling, target: Format, source: Format) -> Function:
    if not spelling.untaken and (source, target) in ((F32, F32), (F64, F64), (BF16, F32)):
        return source.native
    if target is TF32 and spelling.take("rna"):
        return _to_tf32_ties_away(spelling)
    to_integral, rounding = spelling.choose(_INTEGER_ROUNDINGS), spelling.optional(*ROUNDINGS) or "rn"
    finite, clamp = spelling.take("satfinite"), spelling.choose(CLAMPS)
    flushes = spelling.take("ftz") and target is not F16  # ptxas drops it there
    read = _reader(source, flushes)
    keeps_payload = F64 in (source, target) and target in (F32, F64)

    def convert(a: Lanes) -> Lanes:
        x = to_integral(read(a)) if to_integral else read(a)
        if flushes and target is F32:
            x = F32.flush_result(x, rounding)
        if clamp:
            x = clamp(x)
        result = target.narrow(x, rounding, finite)
        if keeps_payload and has_nan(x):
            return np.where(np.isnan(x), as_bits(x.astype(target.dtype)) | target.quiet_bit, as_bits(result))
        return result

    return convert


def _pack_integers(spelling: Spelling) -> Function:
    spelling.required("sat")
    is_signed, bits = spelling.types[0][0] == "s", int(spelling.types[0][1:])
    mask = (1 << bits) - 1
    low = -(1 << bits - 1) if is_signed else 0

    def pack(a: Lanes, b: Lanes, c: Lanes | None = None) -> Lanes:
        pair = as_bits((a.clip(low, low + mask) & mask) << bits | b.clip(low, low + mask) & mask)
        return pair if c is None else as_bits(c) << 2 * bits | pair

    return pack


def _to_scale(spelling: Spelling, source: Format) -> Function:
    """A scale has no sign and no zero: its codes are 2**-127 to 2**127, and NaN."""
    rounds_up, largest = spelling.required("rz", "rp") == "rp", _SCALE_NAN - bool(spelling.take("satfinite"))

    def convert(a: Lanes) -> Lanes:
        x = np.abs(source.widen(a))
        significand, exponent = np.frexp(x.clip(2.0**-127, 2.0**128))
        codes = np.minimum(exponent + 126 + (rounds_up & (significand > 0.5)), largest)
        return np.where(np.isnan(x), _SCALE_NAN, codes).astype(np.uint8)

    return convert


def _from_scale(codes: Lanes) -> Lanes:
    return BF16.narrow(np.where(codes == _SCALE_NAN, np.nan, np.exp2(codes - 127.0)))


def _of_scales(spelling: Spelling, source: str) -> Function:
    if source == "ue8m0x2":
        spelling.required("rn")
        return _from_scale
    return _to_scale(spelling, format_of(source))


def _convert(spelling: Spelling) -> Function:
    if spelling.take("pack"):
        return _pack_integers(spelling)
    if len(spelling.types) != 2:
        raise NotSimulated
    target, source = spelling.types
    if source in _INTEGERS and target in _INTEGERS:
        return _between_integers(spelling, _INTEGERS[target], _INTEGERS[source])
    if source in _INTEGERS:
        return _integer_to_float(spelling, format_of(target), _INTEGERS[source])
    if target in _INTEGERS:
        return _float_to_integer(spelling, _INTEGERS[target], format_of(source))
    if "ue8m0x2" in spelling.types:
        convert = _of_scales(spelling, source)
    else:
        convert = _between_floats(spelling, format_of(target), format_of(source))
    if source == "e2m1x2":
        return lambda a: join(convert(a & 15), convert(a >> 4))
    pack: Function = (lambda low, high: high << 4 | low) if target == "e2m1x2" else join
    if source.endswith("x2"):
        half = np.dtype(np.uint8) if source == "ue8m0x2" else format_of(source).dtype
        return lambda a: pack(*map(convert, split(a, half)))
    if target.endswith("x2"):
        return lambda high, low: pack(convert(low), convert(high))
    return convert


DECODERS: dict[str, Decoder] = {"cvt": _convert}
