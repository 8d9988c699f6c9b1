"""Blackwell's tensor memory: 128 lanes by 512 columns of words for each block, reserved by the column."""

from __future__ import annotations

import numpy as np

from ptxlab.sim.code.ops import Op
from ptxlab.sim.state.batch import Batch
from ptxlab.sim.state.regions import Region, View
from ptxlab.sim.state.reporter import Reporter

LANES, COLUMNS = 128, 512
BYTES = 4 * LANES * COLUMNS
SIZES = (32, 64, 128, 256, 512)  # of an allocation, in columns
VIEW = View("tensor memory", np.dtype(np.uint32), (LANES, COLUMNS))


class TensorMemory:
    def __init__(self, batch: Batch, reporter: Reporter) -> None:
        self._batch, self._reporter = batch, reporter
        self.region = Region.blank("tensor", BYTES, [VIEW], batch.blocks)
        self.reserved = np.zeros((batch.blocks, COLUMNS), bool)
        self.relinquished: dict[int, Op] = {}  # by block
        self._allocations: dict[tuple[int, int], tuple[Op, int]] = {}  # by block and first column: who made it

    def allocate(self, op: Op, lane: int, count: int) -> int | None:
        """The first column, or None if there is no room."""
        block = lane // self._batch.block_width
        free = np.flatnonzero(~self.reserved[block].reshape(-1, count).any(axis=1))
        if not len(free):
            return None
        first = int(free[0]) * count
        self.reserved[block, first : first + count] = True
        self._allocations[block, first] = op, lane
        return first

    def free(self, block: int, first: int, count: int) -> bool:
        """Says whether those columns were reserved."""
        columns = self.reserved[block, first : first + count]
        if len(columns) < count or not columns.all():
            return False
        columns[:] = False
        return True

    def check_freed(self) -> None:
        """Of the blocks that have ended."""
        ended = ~self._batch.running_blocks()
        for block in np.flatnonzero(ended & self.reserved.any(axis=1)).tolist():
            kept = np.flatnonzero(self.reserved[block])
            op, lane = self._allocations[max(key for key in self._allocations if key <= (block, kept[0]))]
            self.reserved[block] = False
            message = (
                f"{self._reporter.lane_name(lane)} reserves tensor memory on {self._reporter.line_name(op)}, and its "
                f"block ends with {len(kept)} columns never freed; free them with `tcgen05.dealloc`"
            )
            self._reporter.report("leak", op, np.array([lane]), message.__str__)
