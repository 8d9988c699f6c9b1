"""The whole state of a launch in progress, as instructions see it. `copy.deepcopy` snapshots it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from random import Random

import numpy as np

from ptxlab.sim.code.clock import Clock
from ptxlab.sim.code.ops import Frame, Split
from ptxlab.sim.state.barriers import Barriers
from ptxlab.sim.state.batch import Batch, Departed
from ptxlab.sim.state.clusters import ClusterBarriers
from ptxlab.sim.state.collectives import Collectives
from ptxlab.sim.state.events import Observer
from ptxlab.sim.state.group import Group
from ptxlab.sim.state.layout import Layout
from ptxlab.sim.state.mbarriers import Waits
from ptxlab.sim.state.memory import Memory
from ptxlab.sim.state.reporter import Reporter
from ptxlab.sim.state.scheduler import Scheduler
from ptxlab.sim.state.tensor_memory import TensorMemory

_GATHERING = ("waiting for all 32 lanes of the warp", "waiting for all 128 threads of the warpgroup")


class State:
    def __init__(self, layout: Layout, observers: Sequence[Observer] = ()) -> None:
        self.layout = layout
        self.memory = Memory(layout.launch, layout.program)
        self.reporter = Reporter(layout.launch.info)
        self.keeps_final_registers = False  # of lanes that leave; only a debugger needs them
        self.observers = list(observers)
        self._random = None if layout.schedule is None else Random(layout.schedule)
        self._clock = Clock()
        self.root = Frame(layout.program.entry)
        for observer in observers:
            observer.start(layout)
        self.start_batch(0, 0)

    def start_batch(self, first_block: int, time: int) -> None:
        self.batch = batch = Batch(self.layout, self.memory, self._clock, first_block, time)
        self.scheduler = Scheduler(batch, self._random)
        self.barriers = Barriers(batch, self.scheduler, self.reporter, self.observers)
        self.collectives = Collectives(batch, self.scheduler, self.observers)
        self.cluster_barriers = ClusterBarriers(batch, self.scheduler, self.reporter, self.observers)
        self.waits = Waits(batch, self.reporter)
        self._tensor_memory: TensorMemory | None = None
        self.reporter.start_batch(batch)
        lanes = np.arange(batch.width) if batch.alive_count == batch.width else np.flatnonzero(batch.alive)
        for observer in self.observers:
            observer.batch, observer.reporter = batch, self.reporter
            observer.start_batch()
            observer.enter(self.root, lanes)
        self.scheduler.add(self.root, self.root.routine.ops[0], lanes)

    @property
    def tensor_memory(self) -> TensorMemory:
        self._tensor_memory = self._tensor_memory or TensorMemory(self.batch, self.reporter)
        return self._tensor_memory

    def retire(self, group: Group) -> None:
        """The running lanes leave the kernel, so nobody waits for them any longer."""
        batch = self.batch
        if self.keeps_final_registers:
            batch.departed.append(Departed(group.frame, group.lanes, dict(group)))
        self.scheduler.suspend(keep_registers=False)
        batch.alive_count -= len(group.lanes)
        batch.alive[group.lanes if batch.alive_count else slice(None)] = False
        for observer in self.observers:
            observer.leave(group.op, group.lanes)
        if self._tensor_memory:
            self._tensor_memory.check_freed()
        if batch.alive_count:
            self.cluster_barriers.settle()
            self.barriers.settle()
            self.collectives.settle()

    def positions(self) -> list[tuple[str, Split]]:
        """Where every lane that has not left stands, and what it does there."""
        return [
            *(("running", split) for split in self.scheduler.splits()),
            *(position for split, _ in self.scheduler.resting for position in self.waits.explain(split)),
            *(("waiting for the lanes in the mask", split) for split in self.collectives.waiting()),
            *((_GATHERING[split.op.effects.whole_warpgroup], split) for split in self.scheduler.incomplete.values()),
            *(("waiting at a barrier", split) for split, _ in self.barriers.waiting()),
            *(("waiting at the cluster's barrier", split) for split in self.cluster_barriers.waiting),
        ]


Run = Callable[[State, Group], None]  # what `group.op` does to the group's lanes
