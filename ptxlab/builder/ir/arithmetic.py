"""Operators: each picks its type by the rules, folds if it can, and otherwise emits its instruction."""

from __future__ import annotations

from dataclasses import replace

from ptxlab.base.errors import CompileError
from ptxlab.builder.ir import folding, rules
from ptxlab.builder.ir.conversions import convert, halves, join, truth
from ptxlab.builder.ir.emitter import Emitter, move_type
from ptxlab.builder.ir.values import F32, HALF_OF, PRED, U32, Const, Reg, Scalar, is_nonnegative
from ptxlab.ptx.types import Type

_INTEGER = {"+": "add", "-": "sub", "*": "mul.lo", "//": "div", "%": "rem", "min": "min", "max": "max"}
_BITWISE = {"&": "and", "|": "or", "^": "xor"}
_FLOAT = {"+": "add.rn", "-": "sub.rn", "*": "mul.rn", "/": "div.rn", "min": "min", "max": "max"}
_RELATIONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
_BY_VALUE = ("//", "%", "min", "max")
_KEEP_SIGN = ("+", "*", "//", "%", "min", "max")
_FLOAT_FIXES = {"//": "write `floor(a / b)`", "%": "write `a - b * floor(a / b)`"}


def is_literal(value: Scalar) -> bool:
    return value.type is None


def is_float(value: Scalar) -> bool:
    if value.type:
        return value.type.kind in "fx"
    return isinstance(value, Const) and isinstance(value.value, float)


def binary(out: Emitter, symbol: str, a: Scalar, b: Scalar) -> Scalar:
    if symbol == "**":
        return _power(out, a, b)
    _check_kinds(symbol, is_float(a) or is_float(b))
    if symbol in ("<<", ">>"):
        return _shift(out, symbol, a, b)
    if isinstance(a, Const) and isinstance(b, Const) and is_literal(a) and is_literal(b):
        return folding.binary(symbol, a, b)
    logical = symbol in _BITWISE and a.type is PRED and b.type is PRED
    type_ = PRED if logical else rules.common_type(a, b, by_value=symbol in _BY_VALUE)
    a, b = convert(out, a, type_), convert(out, b, type_)
    if isinstance(a, Const) and isinstance(b, Const) and type_ not in HALF_OF:
        return folding.binary(symbol, a, b)
    if symbol in _BITWISE:
        return out.compute(f"{_BITWISE[symbol]}.{PRED if logical else rules.with_kind(type_, 'b')}", type_, a, b)
    if not type_.is_integer:
        return float_operation(out, _FLOAT[symbol], type_, a, b)
    result = out.compute(f"{_INTEGER[symbol]}.{type_}", type_, a, b)
    if symbol in _KEEP_SIGN and is_nonnegative(a) and is_nonnegative(b):
        return replace(result, nonnegative=True)
    return result


def _check_kinds(symbol: str, on_floats: bool) -> None:
    if on_floats and symbol not in _FLOAT:
        fix = _FLOAT_FIXES.get(symbol, "to work on a float's bits, take `bitcast(u32, v)`")
        raise CompileError(f"`{symbol}` is for integers, and this has a float; {fix}")
    if not on_floats and symbol == "/":
        raise CompileError("`/` is for floats; write `//` to divide two integers, or cast one: `f32(a) / b`")


def float_operation(out: Emitter, stem: str, type_: Type, *operands: Scalar) -> Scalar:
    """`stem.type`, or where the target lacks that, the same on each half of a pair or in `f32`."""
    if not rules.is_half(type_) or out.has(f"{stem}.{type_}"):
        return out.compute(f"{stem}.{type_}", type_, *operands)
    if type_ in HALF_OF:
        lows, highs = zip(*(halves(out, operand, HALF_OF[type_]) for operand in operands), strict=True)
        low, high = (float_operation(out, stem, HALF_OF[type_], *parts) for parts in (lows, highs))
        return join(out, low, high, type_)
    return convert(out, out.compute(f"{stem}.f32", F32, *(convert(out, operand, F32) for operand in operands)), type_)


def _shift(out: Emitter, symbol: str, a: Scalar, b: Scalar) -> Scalar:
    """As in C, the amount has no say in the type, unless what is shifted is a literal."""
    if isinstance(b, Const) and b.value < 0:
        raise CompileError(f"cannot shift by a negative amount ({b.value}); shift the other way")
    if isinstance(a, Const) and isinstance(b, Const) and is_literal(a) and is_literal(b):
        return folding.binary(symbol, a, b)
    type_ = rules.common_type(a)
    if isinstance(a, Const) and is_literal(a) and rules.literal_takes(a, rules.common_type(b), by_value=symbol == ">>"):
        type_ = rules.common_type(b)
    a = convert(out, a, type_)
    amount = convert(out, b, U32) if b.type else b
    if isinstance(amount, Const):
        amount = Const(min(amount.value, type_.bits), U32)
    if isinstance(a, Const) and isinstance(amount, Const):
        return folding.binary(symbol, a, amount)
    return out.compute(f"shl.b{type_.bits}" if symbol == "<<" else f"shr.{type_}", type_, a, amount)


def _power(out: Emitter, base: Scalar, exponent: Scalar) -> Scalar:
    if not isinstance(exponent, Const) or exponent.value % 1 != 0 or exponent.type in HALF_OF:
        raise CompileError("`**` takes a constant whole exponent; see `1 << k`, `sqrt(x)` and `exp2(y * log2(x))`")
    one = Const(1.0 if is_float(exponent) else 1)
    if is_literal(base):
        base = binary(out, "*", base, one)
    else:
        type_ = rules.common_type(base, one)
        base, one = convert(out, base, type_), folding.cast(1, type_)
    if exponent.value < 0 and not is_float(base):
        raise CompileError("an integer has no negative power; make the base a float: `f32(v)`")
    if exponent.value == 0:
        return Const(1.0) if is_literal(base) and is_float(base) else one
    result = base
    for bit in f"{abs(int(exponent.value)):b}"[1:]:
        result = binary(out, "*", result, result)
        if bit == "1":
            result = binary(out, "*", result, base)
    return binary(out, "/", one, result) if exponent.value < 0 else result


def widen(out: Emitter, value: Scalar) -> Scalar:
    return convert(out, value, rules.widened(value.type)) if value.type else value


def negate(out: Emitter, value: Scalar) -> Scalar:
    value = widen(out, value)
    if isinstance(value, Const) and value.type not in HALF_OF:
        return folding.result(-value.value, value.type)
    type_ = rules.type_of(value)
    if type_.is_integer:
        return out.compute(f"neg.s{type_.bits}", type_, value)
    return float_operation(out, "neg", type_, value)


def invert(out: Emitter, value: Scalar) -> Scalar:
    if value.type is PRED:
        return logical_not(out, value)
    _check_kinds("~", is_float(value))
    value = widen(out, value)
    if isinstance(value, Const):
        return folding.result(~int(value.value), value.type)
    return out.compute(f"not.b{value.type.bits}", value.type, value)


def logical_not(out: Emitter, value: Scalar) -> Scalar:
    if isinstance(value, Reg) and value.type.is_integer:
        return compare(out, "==", value, Const(0))
    value = truth(out, value)
    return folding.truth(not value.value) if isinstance(value, Const) else out.compute("not.pred", PRED, value)


def compare(out: Emitter, symbol: str, a: Scalar, b: Scalar) -> Scalar:
    if not (is_literal(a) and is_literal(b)):
        type_ = rules.common_type(a, b, by_value=True)
        if type_ in HALF_OF:
            raise CompileError(f"{type_} holds two numbers; `unpack` it and compare each")
        a, b = convert(out, a, type_), convert(out, b, type_)
    if isinstance(a, Const) and isinstance(b, Const):
        return folding.truth(folding.COMPARISONS[symbol](a.value, b.value))
    # A NaN differs from everything, so `!=` is the one unordered comparison.
    relation = "neu" if symbol == "!=" and type_.kind == "f" else _RELATIONS[symbol]
    if rules.is_half(type_) and not out.has(f"setp.{relation}.{type_}"):
        type_, a, b = F32, convert(out, a, F32), convert(out, b, F32)
    return out.compute(f"setp.{relation}.{type_}", PRED, a, b)


def select(out: Emitter, condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    """`a` or `b`, which are computed already and have one type, not `pred`."""
    type_ = rules.type_of(a)
    return out.compute(f"selp.{move_type(type_)}", type_, a, b, condition)


def multiply_add(out: Emitter, a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    """`a * b + c` on integers, as one `mad.lo` unless part of it folds."""
    if isinstance(a, Const) and isinstance(b, Const):
        return binary(out, "+", binary(out, "*", a, b), c)
    if isinstance(c, Const) and c.value == 0:
        return binary(out, "*", a, b)
    type_ = rules.common_type(a, b, c)
    result = out.compute(f"mad.lo.{type_}", type_, *(convert(out, value, type_) for value in (a, b, c)))
    return replace(result, nonnegative=all(map(is_nonnegative, (a, b, c))))
