"""What stays the same throughout a launch: its program, and how its threads are laid out in batches of lanes."""

from __future__ import annotations

import math

import numpy as np

from ptxlab.base.errors import ArgumentError, BackendError, Dim3
from ptxlab.launch.plan import Launch
from ptxlab.launch.shape import format_point
from ptxlab.sim.code.ops import Shared
from ptxlab.sim.code.program import Program
from ptxlab.sim.lanes import WARP

MAX_THREADS = 1 << 31  # with each block rounded up to whole warps
MAX_RESIDENT_LANES = 1 << 17
_BATCH_LANES = 1 << 15
_SERIAL_BATCH_LANES = 1 << 11  # where one lane at a time gets through a loop, each round costs all the others
_BATCH_BYTES = 96 << 20
_LANE_OVERHEAD = 32  # bytes of bookkeeping
_MAX_BLOCK_BYTES = 1 << 30
_HEAP_HINT_BYTES = 30 << 20


class Layout(Shared):
    """Lane `block * block_width + thread`: a block is padded to whole warps with lanes that never run."""

    def __init__(self, launch: Launch, program: Program, schedule: int | None = None) -> None:
        self.launch = launch
        self.program = program
        self.schedule = schedule
        self.block_size = math.prod(launch.block)
        self.block_width = -(-self.block_size // WARP) * WARP
        self.grid_size = math.prod(launch.grid)
        if self.grid_size * self.block_width > MAX_THREADS:
            threads = self.grid_size * self.block_width
            raise BackendError(f"the simulator runs at most {MAX_THREADS:,} threads, not {threads:,}; shrink the grid")
        block_bytes = self.block_width * (program.thread_bytes + _LANE_OVERHEAD) + program.shared_bytes + launch.shared
        if block_bytes > _MAX_BLOCK_BYTES:
            raise BackendError(
                f"a block needs {block_bytes:,} bytes of registers, local and shared memory, and the simulator "
                f"allows {_MAX_BLOCK_BYTES:,}; use smaller blocks or arrays"
            )
        lanes = _SERIAL_BATCH_LANES if program.serializes else _BATCH_LANES
        self.batch_blocks = max(1, min(lanes // self.block_width, _BATCH_BYTES // block_bytes))
        # Freeing one large block stops glibc from returning each vector's pages to the system, which costs up to 5x.
        np.empty(_HEAP_HINT_BYTES, np.uint8)
        self.most_blocks = min(self.grid_size, MAX_RESIDENT_LANES // self.block_width, _MAX_BLOCK_BYTES // block_bytes)
        if launch.cooperative:
            if self.most_blocks < self.grid_size:
                raise ArgumentError(
                    f"a cooperative launch runs all {self.grid_size:,} blocks at once, and the simulator has room "
                    f"for {self.most_blocks:,} of these; use a smaller grid, and loop over the rest"
                )
            self.batch_blocks = self.grid_size

    def coordinates(self, thread: int) -> tuple[Dim3, Dim3]:
        """`ctaid` and `tid`. A thread's number is `Batch.first_thread` plus its lane."""
        block, within = divmod(thread, self.block_width)
        return _unravel(block, self.launch.grid), _unravel(within, self.launch.block)

    def thread_name(self, thread: int) -> str:
        block, within = self.coordinates(thread)
        name = f"thread {format_point(within, self.launch.block)}"
        return name if self.grid_size == 1 else f"{name} of block {format_point(block, self.launch.grid)}"


def _unravel(linear: int, shape: Dim3) -> Dim3:
    return linear % shape[0], linear // shape[0] % shape[1], linear // (shape[0] * shape[1])
