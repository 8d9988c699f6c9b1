"""From one type to another: casts, `bitcast`, and what assignment does silently."""

from __future__ import annotations

import math

from ptxlab.base.errors import CompileError
from ptxlab.builder.ir import folding, rules
from ptxlab.builder.ir.emitter import Emitter, move_type
from ptxlab.builder.ir.values import B32, BF16, F32, F64, HALF_OF, PRED, S32, U16, Const, Reg, Scalar
from ptxlab.ptx.types import TYPES, Type


def typed(value: Scalar) -> Scalar:
    """A literal with the type that it has alone."""
    return folding.cast(value.value, rules.type_of(value)) if isinstance(value, Const) and not value.type else value


def convert(out: Emitter, value: Scalar, target: Type) -> Scalar:
    """`target(value)`"""
    source = value.type
    if source is target:
        return value
    if source and ("x" in (source.kind, target.kind) or 128 in (source.bits, target.bits)):
        raise CompileError(f"{source} does not convert to {target}; use `pack`, `unpack` or `bitcast`")
    if isinstance(value, Const) and not (target.is_integer and math.isnan(value.value)):
        out.admit(target)
        return folding.cast(value.value, target)
    value = out.in_register(value)  # a NaN too: what integer it gives depends on the two types
    if target is PRED:
        return _nonzero(out, value)
    if value.type is PRED:
        return out.compute(f"selp.{move_type(target)}", target, folding.cast(1, target), folding.cast(0, target), value)
    if value.type.is_integer and target.is_integer and value.type.bits == target.bits != 8:
        return Reg(value.register, target)
    mnemonic = _cvt(value.type, target)
    ends = (value.type, target)
    # Beside bf16, ptxas takes an 8-bit integer only in an 8-bit register.
    if BF16 in ends and F32 not in ends and (not out.has(mnemonic) or 8 in (value.type.bits, target.bits)):
        return convert(out, _to_f32_for_bf16(out, value), target)
    return out.compute(mnemonic, target, value)


def _cvt(source: Type, target: Type) -> str:
    """PTX demands a rounding modifier where a float narrows, or meets an integer, and bans it elsewhere."""
    if target.kind == "f":
        rounding = "" if source.kind == "f" and target.bits > source.bits else ".rn"
    else:
        rounding = ".rzi" if source.kind == "f" else ""
    return f"cvt{rounding}.{rules.as_number(target)}.{rules.as_number(source)}"


def _to_f32_for_bf16(out: Emitter, value: Reg) -> Scalar:
    """An inexact value is rounded to odd, so that rounding it again gives what rounding once would."""
    if value.type.bits <= 16:
        return convert(out, value, F32)
    source = rules.as_number(value.type)
    truncated = out.compute(f"cvt.rz.f32.{source}", F32, value)
    inexact = out.compute(f"setp.ne.{source}", PRED, convert(out, truncated, source), value)
    return out.compute("or.b32", F32, truncated, convert(out, inexact, B32))


def _nonzero(out: Emitter, value: Reg) -> Reg:
    if value.type.kind != "f":
        return out.compute(f"setp.ne.{move_type(value.type)}", PRED, value, 0)
    type_ = F64 if value.type is F64 else F32
    return out.compute(f"setp.neu.{type_}", PRED, convert(out, value, type_), Const(0.0, type_))


def truth(out: Emitter, value: Scalar) -> Scalar:
    """`value` as a condition."""
    if value.type in HALF_OF:
        raise CompileError(f"{value.type} holds two numbers, so it is not a condition; `unpack` it first")
    return convert(out, value, PRED)


def register_class(type_: Type) -> tuple[str, str]:
    """The prefix of the registers that hold `type_`, and the type that they are declared with."""
    if type_ in (PRED, F32, F64):
        return {"pred": "%p", "f32": "%f", "f64": "%fd"}[type_.name], type_.name
    bits = max(type_.bits, 16)
    return {16: "%rs", 32: "%r", 64: "%rd", 128: "%rq"}[bits], f"b{bits}"


def bitcast(out: Emitter, value: Scalar, target: Type) -> Scalar:
    out.admit(target)
    if isinstance(value, Const) and not value.type:
        value = _literal_of_width(value, target.bits)
    source = rules.type_of(value)
    if source.bits != target.bits:
        raise CompileError(
            f"`bitcast` keeps every bit, but {source} has {source.bits} and {target} has {target.bits}; "
            f"to convert the value, write `{target}(v)`"
        )
    if isinstance(value, Const):
        return folding.from_bits(folding.to_bits(value), target) or out.compute(f"mov.b{target.bits}", target, value)
    if target.bits == 8 or source is target:
        return convert(out, value, target)
    if register_class(source) == register_class(target):
        return Reg(value.register, target)
    return out.compute(f"mov.b{target.bits}", target, value)


def _literal_of_width(literal: Const, bits: int) -> Scalar:
    type_ = TYPES.get(f"{'f' if isinstance(literal.value, float) else 'u'}{bits}")
    return folding.cast(literal.value, type_) if type_ and rules.literal_takes(literal, type_) else typed(literal)


def coerce(out: Emitter, value: Scalar, target: Type, destination: str, text: str = "...") -> Scalar:
    """What assigning `value` gives. `destination` and `text`, the value's source, are for the error."""
    if isinstance(value, Const) and not value.type:
        if rules.literal_takes(value, target):
            return convert(out, value, target)
        if target.kind == "b" and isinstance(value.value, float):
            value = _literal_of_width(value, target.bits)
    source = rules.type_of(value)
    if rules.keeps_bits(source, target):
        return bitcast(out, value, target)
    if rules.assignable(source, target):
        return convert(out, value, target)
    if "x" in (source.kind, target.kind):
        fix = "use `pack`, `unpack` or `bitcast`"
    else:
        fix = f"this needs a cast: `{target}({text if len(text) <= 60 else '...'})`"
    raise CompileError(f"{destination} is {target}, but the value is {source}; {fix}")


def halves(out: Emitter, value: Scalar, part: Type) -> tuple[Reg, ...]:
    """The parts of `value`, lowest first."""
    whole = out.in_register(value)
    count = whole.type.bits // part.bits
    if part.bits == 8:
        word = convert(out, bitcast(out, whole, rules.with_kind(whole.type, "u")), S32)
        shifted = (out.compute("shr.u32", S32, word, 8 * index) if index else word for index in range(count))
        return tuple(out.compute(_cvt(S32, part), part, byte) for byte in shifted)
    parts = tuple(out.new(part) for _ in range(count))
    out.emit(f"mov.b{whole.type.bits}", (parts,), whole)
    return parts


def join(out: Emitter, low: Scalar, high: Scalar, whole: Type) -> Scalar:
    """The inverse of `halves`, for two parts."""
    if isinstance(low, Const) and isinstance(high, Const):
        folded = folding.from_bits(folding.to_bits(high) << whole.bits // 2 | folding.to_bits(low), whole)
        if folded:
            return folded
    if whole.bits == 16:
        low, high = (convert(out, bitcast(out, part, TYPES["u8"]), U16) for part in (low, high))
        return out.compute("mad.lo.u16", whole, high, 256, low)
    return out.compute(f"mov.b{whole.bits}", whole, (out.in_register(low), out.in_register(high)))
