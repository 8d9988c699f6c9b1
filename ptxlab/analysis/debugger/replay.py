"""A launch that has been run once, and can be brought to any of its moments. Moment `t` is after `t` instructions."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from time import perf_counter

import numpy as np

from ptxlab.analysis.debugger.snapshots import Snapshot, Snapshots
from ptxlab.base.errors import LaunchError
from ptxlab.launch.plan import Launch, Steps
from ptxlab.sim.machine import lay_out
from ptxlab.sim.machine.compiled import Turns, metered
from ptxlab.sim.machine.loop import Machine
from ptxlab.sim.native.context import Mode
from ptxlab.sim.native.tier import Tier
from ptxlab.sim.state.events import Observer, Restart

MAX_INSTRUCTIONS = 1 << 23  # bounds the traces, whatever the timeout

_SNAPSHOT_SECONDS = 0.001
_WORK_PER_SNAPSHOT = 1.5  # times what taking one costs
_RESTORING = 16  # a snapshot costs about as much as this many instructions
_NEARBY = 48  # after a long replay, this many steps back are cheap


class _BatchStarts(Observer):
    def __init__(self, times: list[int]) -> None:
        self._times = times

    def start_batch(self) -> None:
        self._times.append(self.batch.time)

    def watches_batch(self) -> bool:
        return False


class Replay:
    """Call `survey` first. It sets `end`, the last moment, and `failure` if the launch stops early."""

    def __init__(self, launch: Launch, schedule: int | None) -> None:
        self.layout = lay_out(launch, schedule)
        self.end = 0
        self.failure: LaunchError | None = None
        self._machine: Machine | None = None
        self._nearby: Snapshot | None = None
        self._tier = Tier(self.layout, Mode(keeps_registers=True))
        self._turns = Turns(self._tier)
        self._watched_starts: set[int] = set()

    def survey(self, observers: Sequence[Observer], timed_out_at: int | None = None) -> Steps[None]:
        """`timed_out_at` is the moment at which an earlier run of this launch ran out of time."""
        yield from self._tier.prepare()
        yield from self._turns.rehearse(self.layout, MAX_INSTRUCTIONS)
        while self._machine is None and self.failure is None:
            self._batch_starts: list[int] = []
            machine = Machine(self.layout, [_BatchStarts(self._batch_starts), *observers])
            machine.keeps_final_registers, machine.offer = True, self._turns
            try:
                yield from self._survey(machine, timed_out_at if self.layout.launch.timeout is not None else None)
                self._keep(machine)
            except Restart:
                pass
            except LaunchError as error:
                self.failure = LaunchError(error.findings, error.source, error.stdout)  # less the traceback's frames
            self.end = machine.completed

    def span(self, block: int) -> tuple[int, int]:
        """The moments at which a block's batch starts and ends."""
        starts = [*self._batch_starts[block // self.layout.batch_blocks :][:2], self.end, self.end]
        return starts[0], starts[1]

    def at(self, time: int, block: int | None = None) -> Machine:
        """The machine at a moment, to be looked at only. Between two batches, it is in that of `block`."""
        machine = self._rewind(time, block)
        try:
            if time - machine.completed > 4 * _NEARBY:
                machine.run(time - _NEARBY)
                self._nearby = Snapshot(machine)
            machine.run(time)
        except Restart:
            return self.at(time, block)
        # Results of calls and of shuffles that waited arrive on the way to the next instruction.
        with np.errstate(all="ignore"), contextlib.suppress(LaunchError):
            machine.upcoming(next_batch=block is not None and block >= machine.batch.first_block + machine.batch.blocks)
        self._keep(machine)
        return machine

    def watch(self, observer: Observer, start: int, end: int) -> Steps[None]:
        """Shows an observer the instructions between two moments."""
        machine = self._rewind(start, None)
        try:
            yield from _advance(machine, start)
        except Restart:
            return (yield from self.watch(observer, start, end))
        observer.batch, observer.reporter = machine.batch, machine.reporter
        observer.start(self.layout)
        machine.observers.append(observer)
        machine.offer = None  # the observer could not start again
        slices = machine.slices(end, _SNAPSHOT_SECONDS, timed=False)
        if self._tier.code() and start not in self._watched_starts:  # compiled code has left few snapshots here
            self._watched_starts.add(start)
            slices = self._taking_snapshots(machine, slices)
        for _ in slices:
            yield (machine.completed - start) / (end - start)
        self._keep(machine)

    def _keep(self, machine: Machine) -> None:
        machine.observers.clear()
        machine.offer = self._turns
        self._machine = machine

    def _rewind(self, time: int, block: int | None) -> Machine:
        """A machine at or before a moment. It is the caller's, so an interrupt leaves nothing half run."""
        machine, self._machine = self._machine, None
        snapshot = self._snapshots.before(time)
        if self._nearby is not None and snapshot.time < self._nearby.time <= time:
            snapshot = self._nearby
        is_past = machine is None or (block is not None and machine.batch.first_block > block)
        if machine is not None and not is_past and snapshot.time - _RESTORING <= machine.completed <= time:
            return machine
        del machine  # its memory serves the copy
        machine = snapshot.restore()
        machine.offer = self._turns
        return machine

    def _taking_snapshots(self, machine: Machine, slices: Iterator[None]) -> Iterator[None]:
        snapshots, next_snapshot = self._snapshots, 0.0
        for _ in slices:
            gap = machine.completed - snapshots.before(machine.completed).time
            if machine.seconds >= next_snapshot and gap >= max(snapshots.spacing, 1):
                start = perf_counter()
                snapshots.add(machine)
                next_snapshot = machine.seconds + _WORK_PER_SNAPSHOT * (perf_counter() - start)
            yield

    def _survey(self, machine: Machine, timed_out_at: int | None) -> Steps[None]:
        self._snapshots = Snapshots(machine)
        slices = machine.slices(min(timed_out_at or MAX_INSTRUCTIONS, MAX_INSTRUCTIONS), _SNAPSHOT_SECONDS)
        for _ in self._taking_snapshots(machine, metered(self._tier, machine, slices)):
            yield machine.progress
            yield from self._turns.rehearse(self.layout, MAX_INSTRUCTIONS)
        if machine.completed == MAX_INSTRUCTIONS:
            machine.time_out(f"{MAX_INSTRUCTIONS:,} instructions, the most that the debugger follows")
        elif machine.completed == timed_out_at:
            machine.time_out()


def _advance(machine: Machine, time: int) -> Steps[None]:
    first = machine.completed
    for _ in machine.slices(time, timed=False):
        yield (machine.completed - first) / (time - first)
