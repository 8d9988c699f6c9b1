"""The barrier of each cluster, at which arriving and waiting are two instructions."""

from __future__ import annotations

import numpy as np

from ptxlab.sim.code.ops import Split
from ptxlab.sim.state.batch import Batch
from ptxlab.sim.state.events import Observer
from ptxlab.sim.state.group import Group
from ptxlab.sim.state.reporter import Reporter
from ptxlab.sim.state.scheduler import Scheduler

_IDLE, _ARRIVED, _FREE = range(3)


class ClusterBarriers:
    def __init__(self, batch: Batch, scheduler: Scheduler, reporter: Reporter, observers: list[Observer]) -> None:
        self._batch, self._scheduler, self._reporter, self._observers = batch, scheduler, reporter, observers
        self._stages: np.ndarray | None = None
        self.waiting: list[Split] = []

    def arrive(self, group: Group) -> None:
        stages = self._used()
        if (again := stages[group.lanes] == _ARRIVED).any():
            fault = "arrives at the cluster's barrier twice; put a `barrier.cluster.wait` between"
            self._reporter.stop("barrier", group, fault, again)
        stages[group.lanes] = _ARRIVED
        self.settle()

    def wait(self, group: Group) -> None:
        if (early := self._used()[group.lanes] == _IDLE).any():
            fault = "waits at the cluster's barrier without having arrived; put a `barrier.cluster.arrive` before it"
            self._reporter.stop("deadlock", group, fault, early)
        self._scheduler.suspend()
        self.waiting.append(group.split)
        self.settle()

    def settle(self) -> None:
        """Completes each barrier that nobody is missing from, and lets its waiters go."""
        stages, batch = self._stages, self._batch
        if stages is None:
            return
        arrived, alive = (each.reshape(-1, batch.layout.cluster_width) for each in (stages == _ARRIVED, batch.alive))
        if len(lanes := np.flatnonzero(arrived & (arrived | ~alive).all(axis=1, keepdims=True))):
            stages[lanes] = _FREE
            self._scheduler.note_write()
            for observer in self._observers:
                observer.cluster_met(lanes)
        waiting, self.waiting = self.waiting, []
        for split in waiting:
            free = stages[split.lanes] == _FREE
            if not free.all():
                self.waiting.append(split._replace(lanes=split.lanes[~free]))
            if free.any():
                stages[split.lanes[free]] = _IDLE
                for observer in self._observers:
                    observer.cluster_awaited(split.lanes[free])
                self._scheduler.add(split.frame, split.op.next, split.lanes[free])

    def _used(self) -> np.ndarray:
        if self._stages is None:
            self._stages = np.zeros(self._batch.width, np.int8)
        return self._stages
