"""The operand that a constant condition skips. It emits nothing, but counts for the type as it would at run time."""

from __future__ import annotations

import ast
from dataclasses import replace

from ptxlab.base.errors import CompileError, CompileWarning
from ptxlab.builder import limits
from ptxlab.builder.ir.conversions import convert
from ptxlab.builder.ir.rules import type_of
from ptxlab.builder.ir.values import ArrayRef, Reg, Value, Want, scalar
from ptxlab.builder.lower import variables
from ptxlab.builder.lower.context import Lowering, Storage
from ptxlab.builder.lower.dispatch import evaluate


def skip(ctx: Lowering, node: ast.expr, want: Want = None) -> Value:
    """A value of the type that `node` has. None if it has none, as `t[k - 1]` where `k` is past the tuple."""
    if not ctx.joins_types:
        return None
    ctx.has_skipped = True
    uses = {array: set(array.uses) for array in ctx.parameters.values() if isinstance(array, ArrayRef)}
    aside = _aside(ctx)
    try:
        return evaluate(aside, node, want)
    except limits.LimitError:
        raise
    except CompileError:
        return None
    finally:
        ctx.steps = aside.steps
        for array, before in uses.items():
            array.uses = before


def joined(ctx: Lowering, taken: Value, skipped: Value, want: Want = None) -> Value:
    """`taken`, in the type that a choice between the two has at run time."""
    if not ctx.joins_types:
        return taken
    try:
        storage = variables.common_storage(_aside(ctx), [taken, skipped], want)
    except CompileError:  # such a choice cannot be made at run time
        return taken
    return _converted(ctx, taken, storage)


def _converted(ctx: Lowering, value: Value, storage: Storage) -> Value:
    if not isinstance(storage, Reg):
        assert isinstance(value, tuple)
        return tuple(_converted(ctx, *pair) for pair in zip(value, storage, strict=True))
    number = scalar(value)
    ctx.has_skipped = True
    if type_of(number) is not storage.type:
        message = (
            f"this is {type_of(number)} only because its condition is a constant, and would be {storage.type} "
            "otherwise; cast it to the type that you mean"
        )
        ctx.retyped.append(CompileWarning(message, ctx.place.line, ctx.place.column))
    return convert(ctx, number, storage.type)


def _aside(ctx: Lowering) -> Lowering:
    """A copy in which lowering leaves no trace on the kernel."""
    return replace(
        ctx,
        code=[],
        constructs=ctx.constructs.copy(),
        captured=dict(ctx.captured),
        arrays=list(ctx.arrays),
        strings={},
        print_buffer=None,
        externs=set(),
        warnings={},
        retyped=[],
    )
