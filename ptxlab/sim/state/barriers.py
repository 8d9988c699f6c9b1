"""The sixteen barriers of each block."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ptxlab.sim.code.ops import Op, Shared, Split
from ptxlab.sim.lanes import WARP, pick
from ptxlab.sim.state.batch import Batch
from ptxlab.sim.state.events import Observer, Rendezvous
from ptxlab.sim.state.group import Group, Writer
from ptxlab.sim.state.reporter import Reporter
from ptxlab.sim.state.scheduler import Scheduler

BARRIERS = 16


@dataclass(frozen=True, eq=False)
class BarrierUse(Shared):
    """How one instruction takes part in a barrier."""

    waits: bool
    aligned: bool
    reduce: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None  # of the true votes and of all votes
    writers: tuple[Writer, ...] = ()


class _Barrier:
    def __init__(self, batch: Batch) -> None:
        self.arrived = np.zeros(batch.width, bool)
        self.votes = np.zeros(batch.width, bool)
        self.expected_warps = np.zeros(batch.blocks, np.intp)  # 0: all that have not left
        self.waiting: list[tuple[Split, BarrierUse]] = []


class Barriers:
    def __init__(self, batch: Batch, scheduler: Scheduler, reporter: Reporter, observers: list[Observer]) -> None:
        self._batch, self._scheduler, self._reporter, self._observers = batch, scheduler, reporter, observers
        self._open: dict[int, _Barrier] = {}

    def waiting(self) -> list[tuple[Split, BarrierUse]]:
        return [entry for barrier in self._open.values() for entry in barrier.waiting]

    def arrive(
        self, group: Group, use: BarrierUse, numbers: np.ndarray, threads: np.ndarray | None, votes: np.ndarray | None
    ) -> None:
        batch, lanes = self._batch, group.lanes
        self._validate(group, numbers, threads)
        if len(lanes) == batch.alive_count and threads is None and votes is None and len(numbers) == 1:
            self._completed(Rendezvous("block", lanes, group.blocks))
            return
        if use.waits:
            self._check_divergence(group, use)
            self._scheduler.suspend()
        for number in np.unique(numbers).tolist():
            which = None if len(numbers) == 1 else numbers == number
            if number not in self._open:
                self._open[number] = _Barrier(batch)
            barrier, split = self._open[number], Split(group.frame, group.op, pick(lanes, which))
            barrier.arrived[split.lanes] = True
            barrier.votes[split.lanes] = False if votes is None else pick(votes, which)
            barrier.expected_warps[pick(group.blocks, which)] = 0 if threads is None else pick(threads, which) // WARP
            if use.waits:
                barrier.waiting.append((split, use))
            for observer in () if use.waits else self._observers:
                observer.arrive(split.lanes, number)
        self.settle()

    def settle(self) -> None:
        """Releases every barrier that is complete."""
        for number, barrier in list(self._open.items()):
            while self._release(number, barrier):
                pass
            if not barrier.arrived.any():
                del self._open[number]

    def _release(self, number: int, barrier: _Barrier) -> bool:
        batch = self._batch
        arrived, alive = (flags.reshape(batch.blocks, -1, WARP) for flags in (barrier.arrived, batch.alive))
        present = arrived.any(axis=2)
        complete = present & (arrived | ~alive).all(axis=2)
        involved = (present | alive.any(axis=2)).sum(axis=1)
        needed = np.where(barrier.expected_warps, barrier.expected_warps, involved)
        chosen = complete & (complete.cumsum(axis=1) <= needed[:, None]) & (complete.sum(axis=1) >= needed)[:, None]
        if not chosen.any():
            return False
        leaving = (arrived & chosen[:, :, None]).ravel()
        lanes = np.flatnonzero(leaving)
        barrier.arrived[lanes] = False
        blocks = lanes // batch.block_width
        tally = (np.bincount(blocks, barrier.votes[lanes]), np.bincount(blocks))
        waited = self._let_go(barrier, leaving, tally)[lanes]
        whole = waited.all() and (needed == involved)[blocks].all()
        self._completed(
            Rendezvous("block" if whole else "some", lanes, blocks, None if waited.all() else waited, number)
        )
        return True

    def _let_go(self, barrier: _Barrier, leaving: np.ndarray, tally: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        waited = np.zeros_like(leaving)
        waiting, barrier.waiting = barrier.waiting, []
        for split, use in waiting:
            free = leaving[split.lanes]
            if not free.all():
                barrier.waiting.append((split._replace(lanes=split.lanes[~free]), use))
            if free.any():
                lanes = split.lanes[free]
                waited[lanes] = True
                results = [use.reduce(*tally)[lanes // self._batch.block_width]] if use.reduce else []
                self._scheduler.deliver(split._replace(lanes=lanes), use.writers, results)
        return waited

    def _completed(self, rendezvous: Rendezvous) -> None:
        self._scheduler.note_write()
        for observer in self._observers:
            observer.rendezvous(rendezvous)

    def _validate(self, group: Group, numbers: np.ndarray, threads: np.ndarray | None) -> None:
        if numbers.max() >= BARRIERS:
            fault = f"names barrier {numbers.max()}, but a block has barriers 0 to {BARRIERS - 1}"
            self._reporter.stop("trap", group, fault, numbers >= BARRIERS)
        if threads is not None and (threads % WARP).any():
            fault = f"gives a barrier a thread count that is not a multiple of {WARP}"
            self._reporter.stop("trap", group, fault, threads % WARP != 0)

    def _check_divergence(self, group: Group, use: BarrierUse) -> None:
        for (_, op, lanes), other in self.waiting():
            if use.aligned and other.aligned and op is not group.op:
                apart = lanes[np.isin(lanes >> 5, group.lanes >> 5)]
                if len(apart):
                    self._report_divergence(op, apart, group.op, group.lanes[group.lanes >> 5 == apart[0] >> 5][0])

    def _report_divergence(self, op: Op, lanes: np.ndarray, other_op: Op, other_lane: int) -> None:
        reporter = self._reporter
        message = (
            f"{reporter.lane_name(lanes[0])} waits at the barrier on {reporter.line_name(op)} while "
            f"{reporter.lane_name(other_lane)}, of the same warp, waits at the one on {reporter.line_name(other_op)}; "
            "move the barrier to where the whole warp reaches it"
        )
        reporter.report("barrier", op, lanes, lambda: message)
