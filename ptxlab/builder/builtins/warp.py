"""What the lanes of a warp do together: shuffles, reductions and votes."""

from __future__ import annotations

from ptxlab.base.errors import CompileError
from ptxlab.builder.builtins.registry import builtin
from ptxlab.builder.ir import arithmetic, rules
from ptxlab.builder.ir.conversions import bitcast, coerce, convert, halves, join, truth, typed
from ptxlab.builder.ir.values import B32, PRED, S32, U16, U32, U64, Const, Scalar
from ptxlab.builder.lower.context import Lowering

WARP = 32
EVERY_LANE = Const(0xFFFFFFFF, U32)


def _mask(ctx: Lowering, mask: Scalar) -> Scalar:
    if arithmetic.is_float(mask) or mask.type is PRED:
        raise CompileError("`mask` is an integer with one bit for each lane, such as `ballot(p)` gives")
    return coerce(ctx, mask, U32, "`mask`", "mask")


@builtin("sync_warp")
def _sync_warp(ctx: Lowering, mask: Scalar = EVERY_LANE) -> None:
    ctx.do("bar.warp.sync", _mask(ctx, mask))


@builtin("shfl_down", "down")
@builtin("shfl_up", "up")
@builtin("shfl_xor", "bfly")
@builtin("shfl_idx", "idx")
def _shuffle(ctx: Lowering, mode: str, v: Scalar, n: Scalar, mask: Scalar = EVERY_LANE, width: int = WARP) -> Scalar:
    if width not in (1, 2, 4, 8, 16, 32):
        raise CompileError(f"`width` is 1, 2, 4, 8, 16 or 32, not {width}")
    if arithmetic.is_float(n):
        raise CompileError("the lane, or distance between lanes, must be an integer; cast it: `s32(n)`")
    # The upper byte marks the lane bits that stay fixed, and the lower is the lane that a source may not pass.
    clamp = (WARP - width) << 8 | (0 if mode == "up" else WARP - 1)
    operands = convert(ctx, n, S32), clamp, _mask(ctx, mask)

    def moved(value: Scalar) -> Scalar:
        """The instruction moves 32 bits, so other values are split or padded."""
        type_ = rules.type_of(value)
        if type_.bits == 32:
            return ctx.compute(f"shfl.sync.{mode}.b32", type_, ctx.in_register(value), *operands)
        if type_.bits > 32:
            low, high = map(moved, halves(ctx, value, B32 if type_.bits == 64 else U64))
            return join(ctx, low, high, type_)
        if type_.kind == "f":
            return bitcast(ctx, moved(bitcast(ctx, value, U16)), type_)
        return convert(ctx, moved(convert(ctx, value, S32)), type_)

    return moved(typed(v))


@builtin("warp_sum", "+")
@builtin("warp_min", "min")
@builtin("warp_max", "max")
def _reduce(ctx: Lowering, symbol: str, v: Scalar) -> Scalar:
    """A butterfly, which leaves the same result in every lane."""
    v = ctx.in_register(arithmetic.widen(ctx, typed(v)))
    for distance in (16, 8, 4, 2, 1):
        v = arithmetic.binary(ctx, symbol, v, _shuffle(ctx, "bfly", v, Const(distance)))
    return v


@builtin("ballot", "ballot.b32")
@builtin("any", "any.pred")
@builtin("all", "all.pred")
def _vote(ctx: Lowering, kind: str, p: Scalar, mask: Scalar = EVERY_LANE) -> Scalar:
    type_ = PRED if kind.endswith("pred") else U32
    return ctx.compute(f"vote.sync.{kind}", type_, ctx.in_register(truth(ctx, p)), _mask(ctx, mask))
