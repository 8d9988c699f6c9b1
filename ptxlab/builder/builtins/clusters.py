"""Clusters of blocks, and the mbarriers that threads and copies signal."""

from __future__ import annotations

from dataclasses import replace

from ptxlab.base.errors import CompileError
from ptxlab.builder.builtins.registry import BUILTINS, builtin
from ptxlab.builder.builtins.threads import Special
from ptxlab.builder.ir.coalescing import own
from ptxlab.builder.ir.conversions import convert
from ptxlab.builder.ir.emitter import IrLabel, MemRef, Test
from ptxlab.builder.ir.rules import type_of
from ptxlab.builder.ir.values import PRED, S32, U64, ArrayRef, Const, ElementRef, Scalar, Value, describe
from ptxlab.builder.lower import memory
from ptxlab.builder.lower.context import Lowering

HOPPER = 90
REMOTE = "shared::cluster"

BUILTINS.update(
    cluster_rank=Special("cluster_rank", "cluster_ctarank"), cluster_size=Special("cluster_size", "cluster_nctarank")
)


def integer(ctx: Lowering, value: Scalar, what: str) -> Scalar:
    """As 32 bits."""
    if not type_of(value).is_integer and type_of(value) is not PRED:
        raise CompileError(f"{what} must be an integer, but this is {describe(value)}")
    return convert(ctx, value, S32)


def mbarrier_at(ctx: Lowering, element: ElementRef, may_be_remote: bool = False) -> MemRef:
    array = element.array
    if not array.space.startswith("shared") or array.type.bits != 64 or not array.type.is_integer:
        raise CompileError(
            f"an mbarrier is an element of `shared(u64, n)`, but `{array.name}` is {array.space} {array.type}"
        )
    if array.space == REMOTE and not may_be_remote:
        raise CompileError("only the block that holds an mbarrier can do this; others can only arrive at it")
    return memory.locate(ctx, element)


@builtin("cluster_sync")
def _cluster_sync(ctx: Lowering) -> None:
    ctx.require(HOPPER, "cluster_sync")
    ctx.do("barrier.cluster.arrive")
    ctx.do("barrier.cluster.wait")


@builtin("peer")
def _peer(ctx: Lowering, array: Value, rank: Scalar) -> ArrayRef:
    ctx.require(HOPPER, "peer")
    if not isinstance(array, ArrayRef) or array.space != "shared":
        what = (
            f"`{array.name}` is in {array.space} memory"
            if isinstance(array, ArrayRef)
            else f"this is {describe(array)}"
        )
        raise CompileError(f"`peer` takes a whole shared array, as in `peer(part, 1)[i]`, but {what}")
    pointer = ctx.compute(f"mapa.{REMOTE}.u64", U64, array, integer(ctx, rank, "a block's rank"))
    return replace(array, space="shared::cluster", pointer=own(ctx, pointer))


@builtin("mbarrier_init")
def _init(ctx: Lowering, element: ElementRef, count: Scalar) -> None:
    ctx.require(HOPPER, "mbarrier_init")
    op = ctx.do("mbarrier.init.shared.b64", mbarrier_at(ctx, element), integer(ctx, count, "the count of arrivals"))
    memory.record(ctx, op, element, "stored")


@builtin("mbarrier_arrive")
def _arrive(ctx: Lowering, element: ElementRef, *, expect: Scalar = Const(0)) -> None:  # noqa: B008 (it is frozen)
    ctx.require(HOPPER, "mbarrier_arrive")
    address, space = mbarrier_at(ctx, element, may_be_remote=True), element.array.space
    more = [] if expect == Const(0) else [integer(ctx, expect, "`expect`, a number of bytes,")]
    scope = ".release.cluster" * (space == REMOTE)
    op = ctx.emit(f"mbarrier.arrive{'.expect_tx' * len(more)}{scope}.{space}.b64", ("_",), address, *more)
    memory.record(ctx, op, element, "atomic")


@builtin("mbarrier_wait")
def _wait(ctx: Lowering, element: ElementRef, parity: Scalar) -> None:
    ctx.require(HOPPER, "mbarrier_wait")
    address, parity = mbarrier_at(ctx, element), integer(ctx, parity, "the parity of a phase")
    again, ended = IrLabel(ctx.construct("wait")), ctx.new(PRED)
    ctx.label(again)
    op = ctx.emit("mbarrier.try_wait.parity.acquire.cluster.shared.b64", (ended,), address, parity)
    memory.record(ctx, op, element, "loaded")
    ctx.branch(again, ~Test(ended))
