"""Shared and local arrays, and what can be asked of any array."""

from __future__ import annotations

import math

from ptxlab.base.errors import CompileError
from ptxlab.builder import limits
from ptxlab.builder.builtins.registry import Constant, builtin
from ptxlab.builder.ir.conversions import typed
from ptxlab.builder.ir.emitter import IrOp
from ptxlab.builder.ir.values import ArrayRef, Const, ElementRef, Scalar, Value, describe, whole_number
from ptxlab.builder.lower import memory
from ptxlab.builder.lower.context import InlineFrame, Lowering
from ptxlab.builder.lower.dispatch import evaluate
from ptxlab.builder.lower.variables import leaves
from ptxlab.builder.syntax.usage import Usage
from ptxlab.ptx.types import Type

_LARGEST_ALIGNMENT = 1 << 15
_SWIZZLES, _SWIZZLE_ROWS = (32, 64, 128), 8


@builtin("shared")
def _shared(ctx: Lowering, T: Type, *extents: Constant, align: int = 16, swizzle: int = 0) -> ArrayRef:
    shape = _shape(extents)
    if swizzle:
        rows, row = (0, 0) if len(shape) < 2 else (int(each.value) for each in shape[-2:] if isinstance(each, Const))
        if swizzle not in _SWIZZLES or row * T.size != swizzle or rows % _SWIZZLE_ROWS:
            raise CompileError(
                f"`swizzle` is 32, 64 or 128, the bytes of one row, and needs a multiple of {_SWIZZLE_ROWS} rows, "
                f"as in `shared({T}, 64, {128 // T.size}, swizzle=128)`"
            )
        align = max(align, _SWIZZLE_ROWS * swizzle)
    array = _declare(ctx, ArrayRef("shared", T, shape or (None,), align=align, swizzle=swizzle))
    # ptxas allows more on the targets of Hopper and Blackwell, which swizzled tiles are for.
    has_tiles = any(each.swizzle for each in ctx.arrays)
    limit, size = limits.TILE_BYTES if has_tiles else limits.SHARED_BYTES, _bytes_in(ctx, "shared")
    if size > limit:
        raise CompileError(
            f"the shared arrays take {size:,} bytes, but the limit is {limit:,} ({limit >> 10} KB); make them smaller"
            + ", or use `shared(T)` with `--shared BYTES`" * (not has_tiles)
        )
    ctx.is_specific |= size > limits.SHARED_BYTES
    return array


@builtin("local")
def _local(ctx: Lowering, T: Type, *extents: Constant, align: int = 16) -> ArrayRef:
    if not extents:
        raise CompileError(f"a local array needs an extent: `local({T}, 8)`")
    array = _declare(ctx, ArrayRef("local", T, _shape(extents), align=align))
    if (size := _bytes_in(ctx, "local")) > limits.LOCAL_BYTES:
        raise CompileError(f"the local arrays take {size:,} bytes, but a thread has {limits.LOCAL_BYTES:,} (512 KB)")
    return array


def _shape(extents: tuple[Value, ...]) -> tuple[Scalar, ...]:
    sizes = [whole_number(extent, "the extent of a shared or local array") for extent in leaves(extents)]
    if any(size < 1 for size in sizes):
        raise CompileError(f"an extent must be at least 1, but this has {min(sizes)}")
    return tuple(typed(Const(size)) for size in sizes)


def _declare(ctx: Lowering, array: ArrayRef) -> ArrayRef:
    if array.align.bit_count() != 1 or not array.type.size <= array.align <= _LARGEST_ALIGNMENT:
        raise CompileError(
            f"`align` is a power of two from {array.type.size}, the size of {array.type}, to {_LARGEST_ALIGNMENT}"
        )
    if len(ctx.arrays) >= limits.ARRAYS:
        raise limits.too_long(limits.ARRAYS, "shared and local arrays")
    ctx.arrays.append(array)
    return array


def _bytes_in(ctx: Lowering, space: str) -> int:
    total = 0
    for array in ctx.arrays:
        if array.space == space and array.extents != (None,):
            count = math.prod(int(extent.value) for extent in array.extents if isinstance(extent, Const))
            total += -total % array.align + count * array.type.size
    return total


@builtin("len")
def _len(ctx: Lowering, x: Value) -> Value:
    if isinstance(x, tuple):
        return Const(len(x))
    if not isinstance(x, ArrayRef):
        raise CompileError(f"`len` takes an array or a tuple, but this is {describe(x)}")
    first = x.extents[0]
    if first:
        return Const(first.value) if isinstance(first, Const) else first
    if not x.length:
        raise CompileError(f"`{x.name}` declares no extent, so `len` cannot tell; pass its length as a parameter")
    with ctx.setting("frame", InlineFrame(Usage([]), dict(ctx.parameters))), ctx.capture() as code:
        length = evaluate(ctx, x.length)
    for op in code:
        if isinstance(op, IrOp):
            op.place = ctx.place  # the call's, not the declaration's
    ctx.code += code
    return length


@builtin("addr")
def _addr(ctx: Lowering, element: ElementRef) -> Value:
    element.array.uses.add("address_taken")
    return memory.pointer_to(ctx, memory.locate(ctx, element))
