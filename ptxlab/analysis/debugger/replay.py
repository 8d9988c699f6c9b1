"""A launch that has been run once, and can be brought to any of its moments. Moment `t` is after `t` instructions."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from time import perf_counter

import numpy as np

from ptxlab.analysis.debugger.snapshots import Snapshot, Snapshots, discard
from ptxlab.base.errors import LaunchError
from ptxlab.launch.plan import Launch, Steps
from ptxlab.sim.machine.loop import Machine, Setup
from ptxlab.sim.state.batch import Batch
from ptxlab.sim.state.events import Observer, Restart

MAX_INSTRUCTIONS = 1 << 23  # bounds the traces, whatever the timeout

_STRIDE = 16  # as in `simulate`, since the machine decides between strides whether to start over
_SLICE_SECONDS = 0.01
_SNAPSHOT_SECONDS = 0.001
_WORK_PER_SNAPSHOT = 1.5  # times what taking one costs
_NEARBY = 48  # after a long replay, this many steps back are cheap


class _BatchStarts(Observer):
    def start(self, machine: Machine) -> None:
        self.times: list[int] = []

    def start_batch(self, batch: Batch) -> None:
        self.times.append(batch.machine.time)


class Replay:
    """Call `survey` first. It sets `end`, the last moment, and `failure` if the launch stops early."""

    _machine: Machine | None = None

    def __init__(self, launch: Launch, schedule: int | None) -> None:
        self.setup = Setup(launch, schedule)
        self.reporter = Machine(self.setup).reporter  # for its names of threads and lines
        self.end = 0
        self.failure: LaunchError | None = None
        self._batches = _BatchStarts()
        self._nearby: Snapshot | None = None

    def __del__(self) -> None:
        if discard is not None:  # Python empties the module as it exits
            discard(self._machine)

    def survey(self, observers: Sequence[Observer], timed_out_at: int | None = None) -> Steps[None]:
        """`timed_out_at` is the moment at which an earlier run of this launch ran out of time."""
        while True:
            machine = Machine(self.setup, [self._batches, *observers])
            machine.keeps_final_registers = True
            self.end = 0
            try:
                yield from self._survey(machine, timed_out_at)
                machine.observers, self._machine = [], machine
                return
            except Restart:
                pass
            except LaunchError as error:
                self.failure = LaunchError(error.findings, error.source, error.stdout)
                return
            finally:
                if machine is not self._machine:
                    discard(machine)

    def span(self, block: int) -> tuple[int, int]:
        """The moments at which a block's batch starts and ends."""
        starts = [*self._batches.times[block // self.setup.batch_blocks :][:2], self.end, self.end]
        return starts[0], starts[1]

    def at(self, time: int, block: int | None = None) -> Machine:
        """The machine at a moment, to be looked at only. Between two batches, it is in that of `block`."""
        machine = self._rewind(time, block)
        if time - machine.time > 4 * _NEARBY:
            _advance(machine, time - _NEARBY)
            self._nearby = Snapshot(machine)
        _advance(machine, time)
        batch = machine.batch
        # Results of calls and of shuffles that waited arrive on the way to the next instruction.
        with np.errstate(all="ignore"), contextlib.suppress(LaunchError):
            is_over = batch.scheduler.select() is None and not batch.alive_count
            if not is_over or (block is not None and block >= batch.first_block + batch.blocks):
                machine.upcoming()
        self._machine = machine
        return machine

    def watch(self, observer: Observer, start: int, end: int) -> Steps[None]:
        """Shows an observer the instructions between two moments."""
        machine = self._rewind(start, None)
        yield from _slices(machine, start)
        machine.observers = [observer]
        observer.start(machine)
        yield from _slices(machine, end)
        machine.observers, self._machine = [], machine

    def _rewind(self, time: int, block: int | None) -> Machine:
        """A machine at or before a moment. It is the caller's, so an interrupt leaves nothing half run."""
        machine, self._machine = self._machine, None
        snapshot = self._snapshots.before(time)
        if self._nearby is not None and snapshot.time < self._nearby.time <= time:
            snapshot = self._nearby
        is_past = machine is None or (block is not None and machine.batch.first_block > block)
        if machine is not None and not is_past and snapshot.time - _STRIDE <= machine.time <= time:
            return machine
        discard(machine)
        return snapshot.restore()

    def _survey(self, machine: Machine, timed_out_at: int | None) -> Steps[None]:
        self._snapshots = snapshots = Snapshots(machine)
        spent, next_snapshot, next_slice = 0.0, _SNAPSHOT_SECONDS, _SLICE_SECONDS
        while True:
            start = perf_counter()
            with np.errstate(all="ignore"):
                if not self._stride(machine):
                    return
                spent += perf_counter() - start
                limit = self._limit_passed(machine.time, spent, timed_out_at)
                if limit and machine.upcoming() is not None:
                    machine.reporter.stop_at_standstill("timeout", f"still running after {limit}")
            if spent >= next_snapshot and machine.time - snapshots.latest_time >= snapshots.spacing:
                start = perf_counter()
                snapshots.add(machine)
                next_snapshot = spent + max(_SNAPSHOT_SECONDS, _WORK_PER_SNAPSHOT * (perf_counter() - start))
            if spent >= next_slice:
                next_slice = spent + _SLICE_SECONDS
                yield machine.progress

    def _stride(self, machine: Machine) -> bool:
        """`Machine.run`, keeping `end` just short of an instruction that faults."""
        for _ in range(_STRIDE):
            group = machine.upcoming()
            if group is None:
                return False
            machine.step(group)
            self.end = machine.time
        return machine.run(0)

    def _limit_passed(self, time: int, spent: float, timed_out_at: int | None) -> str | None:
        timeout = self.setup.launch.timeout
        if time >= MAX_INSTRUCTIONS:
            return f"{time:,} instructions, the most that the debugger follows"
        if timeout is not None and (spent > timeout or time >= (timed_out_at or MAX_INSTRUCTIONS)):
            return f"{timeout:g} s (if it only needs longer, raise the timeout)"
        return None


def _advance(machine: Machine, time: int) -> None:
    with np.errstate(all="ignore"):
        while machine.time < time:
            group = machine.upcoming()
            assert group is not None
            machine.step(group)


def _slices(machine: Machine, time: int) -> Steps[None]:
    first = machine.time
    while machine.time < time:
        start = perf_counter()
        while machine.time < time and perf_counter() - start < _SLICE_SECONDS:
            _advance(machine, min(time, machine.time + _STRIDE))
        yield (machine.time - first) / (time - first)
