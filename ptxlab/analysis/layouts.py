"""Finds the tiles of shared memory that a launch's matrix instructions and tensor copies touch."""

from __future__ import annotations

import contextlib
from collections import defaultdict

import numpy as np

from ptxlab.base.errors import LaunchError
from ptxlab.launch.plan import Steps
from ptxlab.ptx.effects import Action, Unit, effects
from ptxlab.ptx.tree import Instruction
from ptxlab.sim.code.ops import Op
from ptxlab.sim.lanes import WARP, spread
from ptxlab.sim.machine.loop import Machine
from ptxlab.sim.state.events import Access, Observer, Restart, Tile
from ptxlab.sim.state.layout import Layout
from ptxlab.sim.values.descriptors import CHUNK, Swizzle

_BY_ROWS = ("ldmatrix", "stmatrix")


def has_layout(instruction: Instruction) -> bool:
    """Not `wmma`, whose layout NVIDIA leaves open."""
    is_move = instruction.opcode == "tcgen05" and effects(instruction).action is Action.START
    return instruction.opcode == "mma" or is_move or touches_tile(instruction)


def touches_tile(instruction: Instruction) -> bool:
    does = effects(instruction)
    is_product = does.unit in (Unit.WARPGROUP_CORE, Unit.TENSOR_CORE)
    return instruction.opcode in _BY_ROWS or (
        does.action is Action.START and (is_product or "tensor" in instruction.modifiers)
    )


class _FirstTiles(Observer):
    """Those of each instruction's first run."""

    def __init__(self) -> None:
        self.tiles: defaultdict[Op, dict[str, Tile]] = defaultdict(dict)
        self._first_times: dict[Op, int] = {}

    def tile(self, tile: Tile) -> None:
        self.tiles[tile.op].setdefault(tile.role, tile)

    def access(self, access: Access) -> None:
        """Each 8x8 matrix of an `ldmatrix` comes by itself, and is one column of the table."""
        op, time = access.op, self.batch.time
        if op.instruction.opcode not in _BY_ROWS or self._first_times.setdefault(op, time) != time:
            return
        rows = (spread(access.index, len(access.lanes))[:WARP:4] * access.size // CHUNK)[:, None]
        known = self.tiles[op].get("rows")
        if len(rows) == 8 and (known is None or known.region is access.region):
            chunks = rows if known is None else np.hstack((known.chunks, rows))
            self.tiles[op]["rows"] = Tile(op, int(access.lanes[0]), "rows", access.region, chunks, Swizzle(), 8, None)


def first_tiles(layout: Layout, ops: list[Op]) -> Steps[dict[Op, dict[str, Tile]]]:
    """By instruction and role. It runs the first batch of blocks, until it has them all or the launch fails."""
    finder, wanted = _FirstTiles(), {op for op in ops if touches_tile(op.instruction)}
    if wanted:
        machine = Machine(layout, [finder])
        with contextlib.suppress(LaunchError, Restart):
            for _ in machine.slices():
                if machine.batch.first_block or wanted <= finder.tiles.keys():
                    break
                yield None
    return finder.tiles
