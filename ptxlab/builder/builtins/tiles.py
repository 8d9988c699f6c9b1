"""Tiles in shared memory, and the bulk copies (TMA) that move them to and from a parameter's array."""

from __future__ import annotations

import ast
from typing import NamedTuple

from ptxlab.base.errors import CompileError
from ptxlab.base.info import ImpliedMap
from ptxlab.builder.builtins.clusters import HOPPER, integer, mbarrier_at
from ptxlab.builder.builtins.registry import builtin
from ptxlab.builder.ir.conversions import convert, typed
from ptxlab.builder.ir.emitter import MemRef, Operand
from ptxlab.builder.ir.symbols import identifier
from ptxlab.builder.ir.values import U16, U64, ArrayRef, Const, ElementRef, Scalar, describe, scalar
from ptxlab.builder.lower import memory
from ptxlab.builder.lower.context import Lowering
from ptxlab.builder.lower.dispatch import at, evaluate

_BOX_ALIGNMENT, _CHUNK, _MAX_BOX, _MAX_AXES = 128, 16, 256, 5
_NO_MULTICAST = Const(-1)


class Tile(NamedTuple):
    """A shared array, or what is left of it after its first indices."""

    array: ArrayRef
    address: MemRef
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"a {'x'.join(map(str, self.shape))} tile of `{self.array.name}`"


def tile_of(ctx: Lowering, node: ast.expr) -> Tile:
    with at(ctx, node):
        array = evaluate(ctx, node.value if isinstance(node, ast.Subscript) else node)
        given = evaluate(ctx, node.slice) if isinstance(node, ast.Subscript) else ()
        indices = given if isinstance(given, tuple) else (given,)
        if not isinstance(array, ArrayRef) or array.space != "shared" or None in array.extents:
            found = f"`{array.name}` is not one" if isinstance(array, ArrayRef) else f"this is {describe(array)}"
            raise CompileError(
                f"a tile is a shared array with extents, or a part of one such as `tiles[stage]`; {found}"
            )
        shape = tuple(int(extent.value) for extent in array.extents[len(indices) :] if isinstance(extent, Const))
        if not shape:
            raise CompileError(f"this is one element of `{array.name}`; for a tile, leave out its last indices")
        corner = (*(integer(ctx, scalar(each), "an index") for each in indices), *[typed(Const(0))] * len(shape))
        return Tile(array, memory.locate_unswizzled(ctx, ElementRef(array, corner)), shape)


def _box(ctx: Lowering, tile: Tile, corner: ElementRef, use: str) -> tuple[str, MemRef]:
    """The instruction's `.2d`, and its operand: the map that this tile of this array implies, and coordinates."""
    array, size = corner.array, corner.array.type.size
    if array.space != "global" or array.type is not tile.array.type or len(corner.indices) != len(tile.shape):
        raise CompileError(
            f"{tile}, which holds {tile.array.type}, needs a parameter of that type with {len(tile.shape)} axes, "
            f"but `{array.name}` is {array.space} {array.type} with {len(corner.indices)}"
        )
    if max(tile.shape) > _MAX_BOX or len(tile.shape) > _MAX_AXES or tile.shape[-1] * size % _CHUNK:
        rule = f"up to {_MAX_AXES} axes of up to {_MAX_BOX} elements, and rows of a multiple of {_CHUNK} bytes"
        raise CompileError(f"a bulk copy moves {rule}, and this is {tile}")
    tile.array.align = max(tile.array.align, _BOX_ALIGNMENT)
    array.uses.add(use)
    wanted = ImpliedMap(str(array.name), tile.shape, tile.array.swizzle)
    symbol = ctx.maps.setdefault(wanted, f"{identifier(wanted.array)}$map{len(ctx.maps)}")
    coordinates = tuple(integer(ctx, each, "a coordinate") for each in reversed(corner.indices))
    return f"{len(coordinates)}d", MemRef(ctx.compute("cvta.param.u64", U64, symbol), 0, coordinates)


@builtin("tma_load")
def _load(
    ctx: Lowering, tile: ast.expr, corner: ElementRef, mbarrier: ElementRef, *, multicast: Scalar = _NO_MULTICAST
) -> None:
    ctx.require(HOPPER, "tma_load")
    target = tile_of(ctx, tile)
    axes, box = _box(ctx, target, corner, "loaded")
    blocks: list[Operand] = []
    if multicast is not _NO_MULTICAST:
        blocks.append(ctx.in_register(convert(ctx, integer(ctx, multicast, "`multicast`, a mask of ranks,"), U16)))
    ending = ".mbarrier::complete_tx::bytes" + ".multicast::cluster" * len(blocks)
    ctx.do(
        f"cp.async.bulk.tensor.{axes}.shared::cluster.global{ending}",
        target.address,
        box,
        mbarrier_at(ctx, mbarrier),
        *blocks,
    )


@builtin("tma_store", "cp.async.bulk.tensor.{}.global.shared::cta.bulk_group", "stored")
@builtin("tma_add", "cp.reduce.async.bulk.tensor.{}.global.shared::cta.add.bulk_group", "atomic")
def _store(ctx: Lowering, mnemonic: str, use: str, corner: ElementRef, tile: ast.expr) -> None:
    ctx.require(HOPPER, "tma_store" if use == "stored" else "tma_add")
    source = tile_of(ctx, tile)
    axes, box = _box(ctx, source, corner, use)
    ctx.do(mnemonic.format(axes), box, source.address)


@builtin("tma_commit")
def _commit(ctx: Lowering) -> None:
    ctx.require(HOPPER, "tma_commit")
    ctx.do("cp.async.bulk.commit_group")


@builtin("tma_wait")
def _wait(ctx: Lowering, groups: int = 0) -> None:
    ctx.require(HOPPER, "tma_wait")
    ctx.do("cp.async.bulk.wait_group", group_count(groups))


@builtin("fence_proxy")
def _fence(ctx: Lowering) -> None:
    ctx.require(HOPPER, "fence_proxy")
    ctx.do("fence.proxy.async")


def group_count(groups: int) -> int:
    if not 0 <= groups < 64:
        raise CompileError(f"a wait leaves 0 to 63 groups unfinished, not {groups}")
    return groups
