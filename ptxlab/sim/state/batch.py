"""The blocks that run at the same time, and all the state of their threads."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ptxlab.ptx.types import TYPES
from ptxlab.sim.code.ops import Frame
from ptxlab.sim.lanes import BITS, WARP
from ptxlab.sim.state.barriers import Barriers
from ptxlab.sim.state.collectives import Teams
from ptxlab.sim.state.group import Departed, RegisterFile
from ptxlab.sim.state.scheduler import Scheduler
from ptxlab.sim.state.special import SPECIAL

if TYPE_CHECKING:
    from ptxlab.sim.machine.loop import Machine


class Batch:
    """Lane `block * block_width + thread`; a block is padded to whole warps with lanes that never run."""

    def __init__(self, machine: Machine, first_block: int, blocks: int) -> None:
        self.machine: Machine = machine
        self.memory = machine.memory
        self.reporter = machine.reporter
        self.first_block = first_block
        self.blocks: int = blocks
        self.block_width = machine.block_width
        self.width = blocks * self.block_width
        self.first_thread = first_block * self.block_width  # add a lane for a number that is unique in the grid
        self.alive = np.tile(np.arange(self.block_width) < machine.block_size, blocks)
        self.alive_count = blocks * machine.block_size
        self.register_files: dict[tuple[int, int], RegisterFile] = {}  # by `Frame.storage`
        self.departed: list[Departed] = []
        self.scheduler = Scheduler(self)
        self.barriers = Barriers(self)
        self.teams = Teams(self)
        self._special: dict[str, np.ndarray] = {}
        self.memory.start_batch(blocks, self.width)

    def register_file(self, frame: Frame) -> RegisterFile:
        if frame.storage not in self.register_files:
            self.register_files[frame.storage] = RegisterFile(self.width)
        return self.register_files[frame.storage]

    def initial_value(self, frame: Frame, name: str) -> np.ndarray:
        """Of a name that no instruction has written: zero, a special register's value, or a symbol's address."""
        type_ = frame.routine.body.registers.get(name)
        if type_ is not None:
            return np.zeros(1, bool if type_ is TYPES["pred"] else BITS[type_.size])
        if name not in SPECIAL:
            return np.array([self.memory.address_of(frame, name)], np.uint64)
        if name not in self._special:
            self._special[name] = np.atleast_1d(np.asarray(SPECIAL[name](self)).astype(np.uint32, copy=False))
        return self._special[name]

    def alive_bits(self) -> np.ndarray:
        """For each warp, the lanes that have not left."""
        return np.packbits(self.alive.reshape(-1, WARP), axis=1, bitorder="little").view("<u4")[:, 0]

    def retire(self, lanes: np.ndarray) -> None:
        """Lanes leave the kernel, so nobody waits for them any longer."""
        self.alive_count -= len(lanes)
        self.alive[lanes if self.alive_count else slice(None)] = False
        if self.alive_count:
            self.barriers.settle()
            self.teams.settle()

    def close(self) -> None:
        """Frees the vectors now; the batch itself is part of a cycle and waits for the garbage collector."""
        self.register_files.clear()
        self.departed.clear()
        self._special.clear()
