"""The blocks that run at the same time, and their threads' registers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ptxlab.sim.code.clock import Clock
from ptxlab.sim.code.ops import Frame, Shared
from ptxlab.sim.lanes import WARP, reinterpret, spread
from ptxlab.sim.state.layout import Layout
from ptxlab.sim.state.memory import Memory


class RegisterFile:
    """The registers of one frame for a whole batch. Vectors are shared freely and copied before a partial write."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.values: dict[str, np.ndarray] = {}
        self._unshared: set[str] = set()

    def read(self, name: str, lanes: np.ndarray | None) -> np.ndarray:
        values = self.values[name]
        if lanes is not None and len(values) > 1:
            return values.take(lanes)
        self._unshared.discard(name)
        return values

    def write(self, name: str, lanes: np.ndarray | None, new: np.ndarray) -> None:
        # What lanes hold before their first write is undefined, so a first uniform value may as well go to all.
        if lanes is None or (len(new) == 1 and name not in self.values):
            self._unshared.discard(name)
            self.values[name] = new
            return
        if name not in self._unshared:
            old = self.values.get(name)
            self.values[name] = np.zeros(self.width, new.dtype) if old is None else spread(old, self.width).copy()
            self._unshared.add(name)
        values = self.values[name]
        values[lanes] = reinterpret(new, values.dtype)


@dataclass(frozen=True, eq=False)
class Departed(Shared):
    """What lanes held as they left. Kept out of the register file, where it could change what others read as unset."""

    frame: Frame
    lanes: np.ndarray
    values: dict[str, np.ndarray]


class Batch:
    def __init__(self, layout: Layout, memory: Memory, clock: Clock, first_block: int, time: int) -> None:
        self.layout = layout
        self.memory = memory
        self.clock = clock
        self.time = time  # instructions issued so far in the launch, the one under way included
        self.first_block = first_block
        self.blocks = min(layout.batch_blocks, layout.grid_size - first_block)
        self.unstarted_blocks = layout.grid_size - first_block - self.blocks
        self.block_width = layout.block_width
        self.width = self.blocks * self.block_width
        self.first_thread = first_block * self.block_width  # add a lane for a number that is unique in the grid
        self.alive = np.tile(np.arange(self.block_width) < layout.block_size, self.blocks)
        self.alive_count = self.blocks * layout.block_size
        self.register_files: dict[tuple[int, int], RegisterFile] = {}  # by `Frame.storage`
        self.special: dict[str, np.ndarray] = {}  # the special registers read so far
        self.departed: list[Departed] = []
        memory.start_batch(self.blocks, self.width)

    def register_file(self, frame: Frame) -> RegisterFile:
        if frame.storage not in self.register_files:
            self.register_files[frame.storage] = RegisterFile(self.width)
        return self.register_files[frame.storage]

    def running_blocks(self) -> np.ndarray:
        """For each block, whether any of its lanes has not left."""
        return np.logical_or.reduce(self.alive.reshape(self.blocks, -1), axis=1)

    def alive_bits(self) -> np.ndarray:
        """For each warp, the lanes that have not left."""
        return np.packbits(self.alive.reshape(-1, WARP), axis=1, bitorder="little").view("<u4")[:, 0]
