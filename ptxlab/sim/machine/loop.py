"""One launch in progress. It is deterministic, runs an instruction at a time, and `copy.deepcopy` snapshots it."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence

import numpy as np

from ptxlab.base.errors import BackendError
from ptxlab.launch.plan import Launch, Outcome
from ptxlab.sim.code.ops import Frame, Shared
from ptxlab.sim.code.program import Program, decoded
from ptxlab.sim.lanes import WARP
from ptxlab.sim.state.batch import Batch
from ptxlab.sim.state.events import Observer, Restart
from ptxlab.sim.state.group import Group, Guarded
from ptxlab.sim.state.memory import Memory
from ptxlab.sim.state.reporter import Reporter

MAX_THREADS = 1 << 31  # with each block rounded up to whole warps
MAX_RESIDENT_LANES = 1 << 17
_BATCH_LANES = 1 << 15
_SERIAL_BATCH_LANES = 1 << 11  # where one lane at a time gets through a loop, each round costs all the others
_BATCH_BYTES = 96 << 20
_LANE_OVERHEAD = 32  # bytes of bookkeeping
_MAX_BLOCK_BYTES = 1 << 30
_HEAP_HINT_BYTES = 30 << 20
_FRUITLESS_WAKES = 256


class Widen(Restart):
    """Blocks wait for others that have not started, so more must run at once."""


class Setup(Shared):
    """What stays the same throughout a launch."""

    def __init__(self, launch: Launch, schedule: int | None = None) -> None:
        self.launch = launch
        self.schedule = schedule
        self.block_size = math.prod(launch.block)
        self.block_width = -(-self.block_size // WARP) * WARP
        self.grid_size = math.prod(launch.grid)
        if self.grid_size * self.block_width > MAX_THREADS:
            threads = self.grid_size * self.block_width
            raise BackendError(f"the simulator runs at most {MAX_THREADS:,} threads, not {threads:,}; shrink the grid")
        self.program = program = decoded(launch.module, launch.info)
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


class Machine:
    """Call `upcoming`, `step` and `run` under `np.errstate(all="ignore")`, and start over on `Restart`."""

    def __init__(self, setup: Setup, observers: Sequence[Observer] = ()) -> None:
        self.setup = setup
        self.observers = list(observers)
        self.block_size, self.block_width = setup.block_size, setup.block_width
        self.random = None if setup.schedule is None else random.Random(setup.schedule)
        self.memory = Memory(setup.launch, setup.program)
        self.keeps_final_registers = False  # of lanes that leave; only a debugger needs them
        self.time = 0  # instructions issued so far
        self.stdout: list[str] = []
        self.stdout_length = 0
        self.reporter = Reporter(self)
        self._root = Frame(setup.program.entry)
        for observer in self.observers:
            observer.start(self)
        self._start_batch(0)

    @property
    def launch(self) -> Launch:
        return self.setup.launch

    @property
    def program(self) -> Program:
        return self.setup.program

    @property
    def progress(self) -> float | None:
        return self.batch.first_block / self.setup.grid_size if self.batch.first_block else None

    def upcoming(self) -> Group | None:
        """The lanes that `step` will run and their instruction, or None once the launch is over."""
        while True:
            batch = self.batch
            group = batch.scheduler.select()
            if group is not None:
                return group
            if not batch.alive_count:
                if batch.first_block + batch.blocks == self.setup.grid_size:
                    return None
                batch.close()
                self._start_batch(batch.first_block + batch.blocks)
            elif not batch.teams.give_up():
                if batch.scheduler.resting:
                    self._widen()
                self.reporter.stop_at_standstill("deadlock", "no thread can go on")

    def step(self, group: Group) -> None:
        """Runs the instruction of the group that `upcoming` gave."""
        op = group.op
        self.time += 1
        guard = op.guard and op.guard(group)
        if guard is not None and len(guard) > 1 and np.count_nonzero(guard) in (0, len(guard)):
            guard = guard[:1]
        for observer in self.observers:
            observer.issue(op, group, guard)
        group.op = op.next
        if guard is None or len(guard) == 1:
            if guard is None or guard[0]:
                op.run(group)
        elif op.steers:
            scheduler = self.batch.scheduler
            scheduler.suspend()
            scheduler.add(group.frame, op.next, group.lanes[~guard])
            op.run(scheduler.resume(group.frame, op.next, group.lanes[guard]))
        else:
            guarded = Guarded(group, guard)
            op.run(guarded)
            guarded.flush()

    def run(self, instructions: int) -> bool:
        """Runs that many instructions, and says whether the launch goes on."""
        for _ in range(instructions):
            group = self.upcoming()
            if group is None:
                return False
            self.step(group)
        if self.batch.scheduler.fruitless_wakes > _FRUITLESS_WAKES:
            self._widen()
        return True

    def outcome(self, time_ms: float | None) -> Outcome:
        buffers = self.memory.buffers
        written = {
            number: region.written[: region.size].view(bool)
            for number, region in enumerate(buffers)
            if region.written is not None
        }
        final: list[np.ndarray | None] = [region.data[: region.size] for region in buffers]
        return Outcome(final, time_ms, "".join(self.stdout), self.reporter.findings(), written)

    def _start_batch(self, first_block: int) -> None:
        self.batch = batch = Batch(self, first_block, min(self.setup.batch_blocks, self.setup.grid_size - first_block))
        lanes = np.arange(batch.width) if batch.alive_count == batch.width else np.flatnonzero(batch.alive)
        self.reporter.start_batch()
        for observer in self.observers:
            observer.start_batch(batch)
            observer.enter(self._root, lanes)
        batch.scheduler.add(self._root, self._root.routine.start, lanes)

    def _widen(self) -> None:
        setup = self.setup
        if setup.batch_blocks < setup.most_blocks and self.batch.first_block + self.batch.blocks < setup.grid_size:
            setup.batch_blocks = setup.most_blocks
            raise Widen
