"""Arithmetic functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

from ptxlab.base.errors import CompileError
from ptxlab.builder.builtins.registry import BUILTINS, builtin
from ptxlab.builder.ir import arithmetic, folding, rules
from ptxlab.builder.ir.conversions import convert, halves, join, typed
from ptxlab.builder.ir.values import F32, F64, HALF_OF, S32, Const, Scalar, Value, is_nonnegative, scalar
from ptxlab.builder.lower.context import Lowering

BUILTINS.update(inf=Const(math.inf), nan=Const(math.nan))

_LOG2_E = math.log2(math.e)

# The instruction, the factors before and after it, and the same function for a literal.
_APPROXIMATIONS: dict[str, tuple[str, float, float, Callable[[float], float]]] = {
    "exp": ("ex2", _LOG2_E, 1, math.exp),
    "exp2": ("ex2", 1, 1, math.exp2),
    "log": ("lg2", 1, math.log(2), math.log),
    "log2": ("lg2", 1, 1, math.log2),
    "sin": ("sin", 1, 1, math.sin),
    "cos": ("cos", 1, 1, math.cos),
    "tanh": ("tanh", 1, 1, math.tanh),
}


@builtin("min", "min")
@builtin("max", "max")
def _extreme(ctx: Lowering, name: str, *values: Value) -> Scalar:
    if len(values) == 1 and isinstance(values[0], tuple) and values[0]:
        values = values[0]
    elif len(values) < 2:
        raise CompileError(f"`{name}` takes two or more numbers: `{name}(a, b)`; across a warp, use `warp_{name}(v)`")
    return reduce(partial(arithmetic.binary, ctx, name), map(scalar, values))


@builtin("abs")
def _abs(ctx: Lowering, x: Scalar) -> Scalar:
    x = arithmetic.widen(ctx, x)
    if isinstance(x, Const) and x.type not in HALF_OF:
        return folding.result(abs(x.value), x.type)
    type_ = rules.type_of(x)
    return x if type_.kind == "u" else arithmetic.float_operation(ctx, "abs", type_, x)


@builtin("fma")
def _fma(ctx: Lowering, a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    type_ = rules.common_type(a, b, c)
    operands = [convert(ctx, value, type_) for value in (a, b, c)]
    if type_.is_integer:
        return arithmetic.multiply_add(ctx, *operands)
    return arithmetic.float_operation(ctx, "fma.rn", type_, *operands)


def _fold(function: Callable[[float], float], x: Scalar) -> Const | None:
    """Of a literal. Outside the function's domain the instruction decides."""
    try:
        return Const(float(function(x.value))) if isinstance(x, Const) and not x.type else None
    except (ArithmeticError, ValueError):
        return None


def _as_float(ctx: Lowering, x: Scalar) -> Scalar:
    return convert(ctx, x, rules.common_type(x, Const(1.0)))


@builtin("sqrt", "sqrt.rn", math.sqrt)
@builtin("rsqrt", "rsqrt.approx", lambda x: 1 / math.sqrt(x))
def _root(ctx: Lowering, stem: str, function: Callable[[float], float], x: Scalar) -> Scalar:
    if folded := _fold(function, x):
        return folded
    x = _as_float(ctx, x)
    return arithmetic.float_operation(ctx, stem, rules.type_of(x), x)


@builtin("floor", "rmi", math.floor)
@builtin("ceil", "rpi", math.ceil)
def _whole(ctx: Lowering, rounding: str, function: Callable[[float], int], x: Scalar) -> Scalar:
    if not arithmetic.is_float(x):
        return x
    if isinstance(x, Const) and x.type not in HALF_OF:
        return Const(math.copysign(function(x.value), x.value), x.type) if math.isfinite(x.value) else x
    type_ = rules.type_of(x)
    if type_ in HALF_OF:
        low, high = (_whole(ctx, rounding, function, half) for half in halves(ctx, x, HALF_OF[type_]))
        return join(ctx, low, high, type_)
    through = F32 if rules.is_half(type_) and not ctx.has(f"cvt.{rounding}.{type_}.{type_}") else type_
    return convert(ctx, ctx.compute(f"cvt.{rounding}.{through}.{through}", through, convert(ctx, x, through)), type_)


def _approximate(ctx: Lowering, name: str, x: Scalar) -> Scalar:
    opcode, before, after, function = _APPROXIMATIONS[name]
    if folded := _fold(function, x):
        return folded
    x = _as_float(ctx, x)
    type_ = rules.type_of(x)
    if type_ is F64:
        raise CompileError(f"`{name}` is a hardware approximation, and there is none for f64; write `{name}(f32(x))`")
    if type_ in HALF_OF:
        low, high = (_approximate(ctx, name, half) for half in halves(ctx, x, HALF_OF[type_]))
        return join(ctx, low, high, type_)
    x = _scale(ctx, convert(ctx, x, F32), before)
    return convert(ctx, _scale(ctx, ctx.compute(f"{opcode}.approx.f32", F32, x), after), type_)


def _scale(ctx: Lowering, x: Scalar, factor: float) -> Scalar:
    return x if factor == 1 else arithmetic.binary(ctx, "*", x, Const(factor))


for _name in _APPROXIMATIONS:
    builtin(_name, _name)(_approximate)


@builtin("cdiv")
def _cdiv(ctx: Lowering, a: Scalar, b: Scalar) -> Scalar:
    """The quotient, plus one if it was rounded down. Unlike `(a + b - 1) // b`, this holds for any signs and sizes."""
    if arithmetic.is_float(a) or arithmetic.is_float(b):
        raise CompileError("`cdiv` is for integers; for floats write `ceil(a / b)`")
    if a.type or b.type:
        type_ = rules.common_type(a, b, by_value=True)
        a, b = convert(ctx, a, type_), convert(ctx, b, type_)
    quotient, remainder = arithmetic.binary(ctx, "//", a, b), arithmetic.binary(ctx, "%", a, b)
    if is_nonnegative(b):
        rounded_down = arithmetic.compare(ctx, ">", remainder, Const(0))
    else:
        same_sign = arithmetic.compare(ctx, ">=", arithmetic.binary(ctx, "^", remainder, b), Const(0))
        rounded_down = arithmetic.binary(ctx, "&", arithmetic.compare(ctx, "!=", remainder, Const(0)), same_sign)
    return arithmetic.binary(
        ctx, "+", quotient, Const(rounded_down.value) if isinstance(rounded_down, Const) else rounded_down
    )


@builtin("popc", "popc")
@builtin("clz", "clz")
def _count_bits(ctx: Lowering, opcode: str, x: Scalar) -> Scalar:
    if arithmetic.is_float(x):
        raise CompileError(f"`{opcode}` counts the bits of an integer; for a float's, take `bitcast(u32, x)`")
    result_type, x = x.type and S32, arithmetic.widen(ctx, typed(x))
    width = rules.type_of(x).bits
    if isinstance(x, Const):
        bits = folding.to_bits(x)
        return Const(bits.bit_count() if opcode == "popc" else width - bits.bit_length(), result_type)
    return ctx.compute(f"{opcode}.b{width}", S32, x)
