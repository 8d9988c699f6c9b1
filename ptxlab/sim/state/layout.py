"""What stays the same throughout a launch: its program, and how its threads are laid out in batches of lanes."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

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
_TENSOR_MEMORY_BYTES = 1 << 20  # with what the checks keep of it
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
        self.cluster = launch.cluster or (1, 1, 1)
        self.cluster_size = math.prod(self.cluster)
        self.cluster_width = self.cluster_size * self.block_width
        self.clusters: Dim3 = tuple(map(operator.floordiv, launch.grid, self.cluster))
        if self.grid_size * self.block_width > MAX_THREADS:
            threads = self.grid_size * self.block_width
            raise BackendError(f"the simulator runs at most {MAX_THREADS:,} threads, not {threads:,}; shrink the grid")
        block_bytes = self.block_width * (program.thread_bytes + _LANE_OVERHEAD) + program.shared_bytes + launch.shared
        block_bytes += _TENSOR_MEMORY_BYTES * program.has_tensor_memory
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
        self.batch_blocks, self.most_blocks = (
            max(1, blocks // self.cluster_size) * self.cluster_size for blocks in (self.batch_blocks, self.most_blocks)
        )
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
        return self.block_position(block), unravel(within, self.launch.block)

    def block_position(self, number: Any) -> tuple[Any, Any, Any]:
        """The `ctaid` of a block, or of a vector of them. They are numbered cluster by cluster."""
        outer, inner = (
            unravel(number // self.cluster_size, self.clusters),
            unravel(number % self.cluster_size, self.cluster),
        )
        x, y, z = (outer[axis] * self.cluster[axis] + inner[axis] for axis in range(3))
        return x, y, z

    def block_number(self, position: Sequence[int]) -> int:
        outer, inner = zip(*map(divmod, position, self.cluster), strict=True)
        return ravel(outer, self.clusters) * self.cluster_size + ravel(inner, self.cluster)

    def thread_name(self, thread: int) -> str:
        name = f"thread {format_point(self.coordinates(thread)[1], self.launch.block)}"
        return name if self.grid_size == 1 else f"{name} of {self.block_name(thread // self.block_width)}"

    def block_name(self, number: int) -> str:
        return f"block {format_point(self.block_position(int(number)), self.launch.grid)}"


def ravel(point: Sequence[int], shape: Dim3) -> int:
    return int(point[0] + shape[0] * (point[1] + shape[1] * point[2]))


def unravel(linear: Any, shape: Dim3) -> tuple[Any, Any, Any]:
    return linear % shape[0], linear // shape[0] % shape[1], linear // (shape[0] * shape[1])
