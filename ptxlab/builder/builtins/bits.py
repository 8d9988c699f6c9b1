"""Values as bits."""

from __future__ import annotations

from ptxlab.base.errors import CompileError
from ptxlab.builder.builtins.registry import builtin
from ptxlab.builder.ir import conversions, rules
from ptxlab.builder.ir.values import HALF_OF, Const, Scalar, Value
from ptxlab.builder.lower.context import Lowering
from ptxlab.ptx.types import TYPES, Type

_PAIR_OF = {half: pair for pair, half in HALF_OF.items()}


@builtin("bitcast")
def _bitcast(ctx: Lowering, T: Type, v: Scalar) -> Scalar:
    return conversions.bitcast(ctx, v, T)


@builtin("pack")
def _pack(ctx: Lowering, lo: Scalar, hi: Scalar) -> Scalar:
    lo, hi = _like(ctx, lo, hi), _like(ctx, hi, lo)
    low, high = rules.type_of(lo), rules.type_of(hi)
    if low.bits != high.bits or low.bits not in (8, 16, 32):
        raise CompileError(f"`pack` takes two values of one width, 8, 16 or 32 bits, but these are {low} and {high}")
    whole = _PAIR_OF[low] if low is high and low in _PAIR_OF else TYPES[f"b{2 * low.bits}"]
    return conversions.join(ctx, lo, hi, whole)


def _like(ctx: Lowering, value: Scalar, other: Scalar) -> Scalar:
    if isinstance(value, Const) and not value.type and other.type and rules.literal_takes(value, other.type):
        return conversions.convert(ctx, value, other.type)
    return conversions.typed(value)


@builtin("unpack")
def _unpack(ctx: Lowering, v: Scalar, T: Type) -> Value:
    if isinstance(v, Const) and not v.type and 8 <= T.bits <= 32:
        v = conversions.bitcast(ctx, v, TYPES[f"b{2 * T.bits}"])
    whole = rules.type_of(v)
    if T.bits < 8 or whole.bits not in (2 * T.bits, 4 * T.bits):
        raise CompileError(
            f"`unpack` splits a value into halves or quarters, but {whole} has {whole.bits} bits and {T} has {T.bits}"
        )
    return conversions.halves(ctx, v, T)
