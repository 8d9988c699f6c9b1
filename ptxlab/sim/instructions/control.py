"""Branches, and leaving the kernel."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ptxlab.sim.instructions.decoder import Decoder
from ptxlab.sim.lanes import spread
from ptxlab.sim.state.group import Group
from ptxlab.sim.state.machine import Run, State


def _branch(state: State, group: Group) -> None:
    group.op = group.op.targets[0]


def _indexed_branch(decoder: Decoder) -> Run:
    op = decoder.op
    (read,) = op.sources = tuple(decoder.sources())

    def run(state: State, group: Group) -> None:
        index = spread(read(group), len(group.lanes))
        if (beyond := index >= len(op.targets)).any():
            fault = f"picks target {index[beyond][0]} from a list of {len(op.targets)}"
            state.reporter.stop("out-of-bounds", group, fault, beyond)
        state.scheduler.suspend()
        for choice in np.unique(index):
            state.scheduler.add(group.frame, op.targets[choice], group.lanes[index == choice])

    return run


def _trap(state: State, group: Group) -> None:
    # Cooperative groups trap where they find no workspace for the grid's barrier.
    lacks_workspace = "%envreg2" in state.batch.special and not state.batch.memory.grid_barrier
    hint = "; `grid.sync()` needs a cooperative launch: add `--cooperative`, or pass `cooperative=True`"
    state.reporter.stop("trap", group, f"reaches `{group.op.instruction.opcode}`" + hint * lacks_workspace)


DECODERS: dict[str, Callable[[Decoder], Run]] = {
    "bra": lambda decoder: _branch,
    "brx": _indexed_branch,
    "exit": lambda decoder: State.retire,
    "trap": lambda decoder: _trap,
    "brkpt": lambda decoder: _trap,
}
