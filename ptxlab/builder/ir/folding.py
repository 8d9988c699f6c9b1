"""Arithmetic on constants, with the results that the instructions would give."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable
from typing import Any

from ptxlab.base.errors import CompileError
from ptxlab.builder import limits
from ptxlab.builder.ir import rules
from ptxlab.builder.ir.values import HALF_OF, PRED, Const
from ptxlab.ptx.types import Type

# Bits of precision, and the power of two at which the type overflows.
_FORMATS = {"f16": (11, 16), "bf16": (8, 128), "f32": (24, 128), "f64": (53, 1024)}
_STRUCT_CODES = {"f16": "<e", "bf16": "<f", "f32": "<f", "f64": "<d"}

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def truth(value: bool) -> Const:
    return Const(int(value), PRED)


def round_float(value: int | float, type_: Type) -> float:
    """The nearest value of a float type, ties to even, rounded once."""
    if value == 0 or (isinstance(value, float) and not math.isfinite(value)):
        return float(value)
    precision, overflow = _FORMATS[type_.name]
    numerator, denominator = abs(value).as_integer_ratio()
    scale = denominator.bit_length() - 1
    step = max(numerator.bit_length() - scale, 3 - overflow) - precision  # the exponent of the last place
    dropped = step + scale
    if dropped > 0:
        numerator = (numerator + (1 << dropped - 1) - 1 + (numerator >> dropped & 1)) >> dropped
    else:
        step = -scale
    magnitude = math.inf if numerator.bit_length() + step > overflow else math.ldexp(numerator, step)
    return -magnitude if value < 0 else magnitude


def cast(value: int | float, type_: Type) -> Const:
    """`value` as `type_(value)` converts it. A packed pair gets it in both halves."""
    if type_ is PRED:
        return truth(value != 0)
    if type_ in HALF_OF:
        return Const(to_bits(cast(value, HALF_OF[type_])) * 0x10001, type_)
    if type_.kind == "f":
        return Const(round_float(value, type_), type_)
    low, high = rules.bounds(type_)
    if isinstance(value, float):
        return Const(int(min(max(value, low), high)), type_)
    return Const((value - low) % (1 << type_.bits) + low, type_)


def to_bits(constant: Const) -> int:
    type_ = rules.type_of(constant)
    if type_.kind != "f":
        return int(constant.value) % (1 << type_.bits)
    packed = struct.pack(_STRUCT_CODES[type_.name], constant.value)
    return int.from_bytes(packed[-type_.size :], "little")


def from_bits(bits: int, type_: Type) -> Const | None:
    """None for a NaN, whose payload a Python float may not keep."""
    if type_.kind != "f":
        return Const(bits, type_) if type_ in HALF_OF else cast(bits, type_)
    code = _STRUCT_CODES[type_.name]
    (value,) = struct.unpack(code, bits.to_bytes(type_.size, "little").rjust(struct.calcsize(code), b"\0"))
    return None if math.isnan(value) else Const(value, type_)


def _quotient(a: int, b: int) -> int:
    if b == 0:
        raise CompileError("this divides by zero")
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _divide(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _shift_left(a: int, b: int) -> int:
    if a and b > limits.CONSTANT_BITS:
        raise limits.too_large()
    return a << b if a else 0


def _ignoring_nan(pick: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: b if a != a else a if b != b else pick(a, b, key=lambda v: (v, v == 0 and math.copysign(1, v)))


_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "//": _quotient,
    "%": lambda a, b: a - _quotient(a, b) * b,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": _shift_left,
    ">>": operator.rshift,
    "min": _ignoring_nan(min),
    "max": _ignoring_nan(max),
}


def result(value: int | float, type_: Type | None) -> Const:
    """A folded value: wrapped or rounded if it has a type, exact if it is still a literal."""
    if type_:
        return cast(value, type_)
    if isinstance(value, int) and value.bit_length() >= limits.CONSTANT_BITS:
        raise limits.too_large()
    return Const(value)


def binary(symbol: str, a: Const, b: Const) -> Const:
    """Both are literals, or `a` has the type of the result."""
    if isinstance(a.value, float) or isinstance(b.value, float):
        return result(_OPERATIONS[symbol](float(a.value), float(b.value)), a.type)
    return result(_OPERATIONS[symbol](a.value, b.value), a.type)
