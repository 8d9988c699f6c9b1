"""The sixteen barriers of each block."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ptxlab.sim.code.ops import Op, Shared, Writer
from ptxlab.sim.lanes import WARP, pick
from ptxlab.sim.state.events import Party, Rendezvous
from ptxlab.sim.state.group import Group

if TYPE_CHECKING:
    from ptxlab.sim.state.batch import Batch

BARRIERS = 16


@dataclass(frozen=True, eq=False)
class BarrierUse(Shared):
    """How one instruction takes part in a barrier."""

    op: Op
    waits: bool
    aligned: bool
    reduce: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None  # of the true votes and of all votes
    write: Writer | None = None


class _Barrier:
    def __init__(self, batch: Batch) -> None:
        self.arrived = np.zeros(batch.width, bool)
        self.votes = np.zeros(batch.width, bool)
        self.expected_warps = np.zeros(batch.blocks, np.intp)  # 0: all that have not left
        self.waiting: list[tuple[Party, BarrierUse]] = []


class Barriers:
    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._open: dict[int, _Barrier] = {}

    def waiting(self) -> list[tuple[Party, BarrierUse]]:
        return [entry for barrier in self._open.values() for entry in barrier.waiting]

    def arrive(
        self, group: Group, use: BarrierUse, numbers: np.ndarray, threads: np.ndarray | None, votes: np.ndarray | None
    ) -> None:
        batch, lanes = self._batch, group.lanes
        self._validate(use.op, lanes, numbers, threads)
        if len(lanes) == batch.alive_count and threads is None and votes is None and len(numbers) == 1:
            self._completed(Rendezvous("block", lanes, group.blocks))
            return
        if use.waits:
            self._check_split(use, lanes)
            batch.scheduler.suspend()
        else:
            for observer in batch.machine.observers:
                observer.arrive(lanes)
        for number in np.unique(numbers).tolist():
            which = None if len(numbers) == 1 else numbers == number
            if number not in self._open:
                self._open[number] = _Barrier(batch)
            barrier, party = self._open[number], Party(group.frame, use.op, pick(lanes, which))
            barrier.arrived[party.lanes] = True
            barrier.votes[party.lanes] = False if votes is None else pick(votes, which)
            barrier.expected_warps[pick(group.blocks, which)] = 0 if threads is None else pick(threads, which) // WARP
            if use.waits:
                barrier.waiting.append((party, use))
        self.settle()

    def settle(self) -> None:
        """Releases every barrier that is complete."""
        for number, barrier in list(self._open.items()):
            while self._release(barrier):
                pass
            if not barrier.arrived.any():
                del self._open[number]

    def _release(self, barrier: _Barrier) -> bool:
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
        self._completed(Rendezvous("block" if whole else "some", lanes, blocks, None if waited.all() else waited))
        return True

    def _let_go(self, barrier: _Barrier, leaving: np.ndarray, tally: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        waited = np.zeros_like(leaving)
        waiting, barrier.waiting = barrier.waiting, []
        for party, use in waiting:
            free = leaving[party.lanes]
            if not free.all():
                barrier.waiting.append((party._replace(lanes=party.lanes[~free]), use))
            if free.any():
                lanes = party.lanes[free]
                waited[lanes] = True
                if use.reduce and use.write:
                    group = Group(self._batch, party.frame, party.op, lanes)
                    use.write(group, use.reduce(*tally)[group.blocks])
                    group.flush()
                self._batch.scheduler.add(party.frame, party.op.next, lanes)
        return waited

    def _completed(self, rendezvous: Rendezvous) -> None:
        self._batch.scheduler.note_write()
        for observer in self._batch.machine.observers:
            observer.rendezvous(rendezvous)

    def _validate(self, op: Op, lanes: np.ndarray, numbers: np.ndarray, threads: np.ndarray | None) -> None:
        if numbers.max() >= BARRIERS:
            deed = f"names barrier {numbers.max()}, but a block has barriers 0 to {BARRIERS - 1}"
            self._batch.reporter.stop("trap", op, lanes[np.broadcast_to(numbers >= BARRIERS, lanes.shape)], deed)
        if threads is not None and (threads % WARP).any():
            deed = f"gives a barrier a thread count that is not a multiple of {WARP}"
            self._batch.reporter.stop("trap", op, lanes[np.broadcast_to(threads % WARP != 0, lanes.shape)], deed)

    def _check_split(self, use: BarrierUse, lanes: np.ndarray) -> None:
        for party, other in self.waiting():
            if use.aligned and other.aligned and other.op is not use.op:
                split = party.lanes[np.isin(party.lanes >> 5, lanes >> 5)]
                if len(split):
                    self._report_split(other.op, split, use.op, lanes[lanes >> 5 == split[0] >> 5][0])

    def _report_split(self, op: Op, lanes: np.ndarray, other_op: Op, other_lane: int) -> None:
        reporter = self._batch.reporter
        message = (
            f"{reporter.lane_name(lanes[0])} waits at the barrier on {reporter.line_name(op)} while "
            f"{reporter.lane_name(other_lane)}, of the same warp, waits at the one on {reporter.line_name(other_op)}; "
            "move the barrier to where the whole warp reaches it"
        )
        reporter.report("barrier", op, lanes, lambda: message)
