"""The two ways in which a machine uses compiled code: for a whole launch on trial, or by turns with its own loop."""

from __future__ import annotations

import contextlib
import math
import sys
import weakref
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np

from ptxlab.base.errors import LaunchError
from ptxlab.launch.plan import Outcome, Steps
from ptxlab.sim.code.ops import Shared
from ptxlab.sim.machine.loop import SLICE_SECONDS, Machine
from ptxlab.sim.native.context import Mode, Status
from ptxlab.sim.native.tier import Tier, tally
from ptxlab.sim.state.events import Observer, Restart
from ptxlab.sim.state.layout import Layout

if TYPE_CHECKING:
    from ptxlab.sim.native.code import Code
    from ptxlab.sim.native.runner import Runner

_ASK_AGAIN = 64  # instructions, while there is no code or the batch is watched
_SHORTEST_TURN = 128  # instructions: a shorter one costs more than it saves
_TURN_SECONDS = 0.02  # at least, since handing the registers back takes some milliseconds
_LONGEST_BACKOFF = 1 << 14


def mode_for(observers: Sequence[Observer]) -> Mode | None:
    return Mode(screens=bool(observers)) if all(observer.is_screened for observer in observers) else None


def metered(tier: Tier, machine: Machine, slices: Iterator[None]) -> Iterator[None]:
    """A machine's `slices`, whose time goes toward compiling."""
    counted, timeout = machine.seconds, machine.layout.launch.timeout or math.inf
    for _ in slices:
        tier.note_work(machine.seconds - counted, machine.seconds, machine.progress)
        yield
        start = perf_counter()
        while machine.seconds < timeout and tier.waits():
            machine.seconds += perf_counter() - start
            yield
            start = perf_counter()
        counted = machine.seconds
    tier.note_end(machine.seconds - counted)


class Trial:
    """Runs a launch from its start with no observers. It ends as the NumPy engine would have it, or not at all."""

    def __init__(self, tier: Tier, code: Code, layout: Layout, seconds: float) -> None:
        self._tier, self._code, self._layout = tier, code, layout
        self.seconds = seconds  # spent on the launch so far

    def run(self) -> Steps[Outcome | None]:
        from ptxlab.sim.native.bindings import Unrecorded

        tally["trials"] += 1
        while True:
            try:
                return (yield from self._attempt())
            except Unrecorded:
                pass
            except MemoryError:
                return None

    def reach(self, until: int, seconds: float) -> Steps[int]:
        """Gives the number of blocks, in whole batches, that compiled code gets through within those limits."""
        runner = None
        with contextlib.suppress(LaunchError):
            _, runner, status = yield from self._run_until(until, seconds)
        return 0 if runner is None else self._layout.grid_size if status is Status.DONE else runner.first_block

    def _attempt(self) -> Steps[Outcome | None]:
        machine, runner, status = yield from self._run_until(sys.maxsize)
        if status is Status.DONE:
            tally["launches"] += 1
            machine.seconds = self.seconds
            return machine.outcome()
        fault, length = runner.time, runner.segment.length
        while status is Status.FAULT and self._code.plan.mode.screens:  # a finding might come before the fault
            runner.skip_warp()
            status = runner.advance(fault + length, 0)
        if status in (Status.FAULT, Status.DONE, Status.AT_LIMIT, Status.PAUSED):
            del machine, runner
            machine, runner, _ = yield from self._run_until(fault)
            with np.errstate(all="ignore"):
                runner.give_back()
            machine.completed = runner.time
            tally["faults"] += 1
            machine.run(fault + length)
        return None

    def _run_until(self, until: int, seconds: float = math.inf) -> Steps[tuple[Machine, Runner, Status]]:
        from ptxlab.sim.native.runner import Runner

        start, timeout = perf_counter(), self._layout.launch.timeout
        machine = Machine(self._layout)
        runner = Runner(self._code, machine, self._tier.written_arrays)
        runner.take()
        while True:
            with np.errstate(all="ignore"):
                status = self._slice(runner, until, start + SLICE_SECONDS)
                self.seconds += perf_counter() - start
                if status is not Status.PAUSED or self.seconds > seconds:
                    return machine, runner, status
                if timeout is not None and self.seconds > timeout:
                    runner.give_back()
                    machine.time_out()
                    return machine, runner, Status.DONE
            yield runner.progress
            start = perf_counter()

    def _slice(self, runner: Runner, until: int, pause_at: float) -> Status:
        while True:
            status = runner.advance(until, pause_at)
            if status is not Status.DONE or not runner.next_batch():
                return status
            if perf_counter() >= pause_at:
                return Status.PAUSED


class Turns(Shared):
    """Lets compiled code run stretches of a launch for any copy of its machine, in batches that nobody watches."""

    def __init__(self, tier: Tier) -> None:
        self._tier = tier
        self._last_moment = sys.maxsize  # from here on, the NumPy engine has to run the launch
        self._rehearsed: tuple[int, int] | None = None  # the blocks in a batch, and those that needed no history
        self._backoff = 1
        self._latest: tuple[weakref.ref[Machine], Runner] | None = None

    def rehearse(self, layout: Layout, until: int) -> Steps[None]:
        """Once there is code for a kernel that might need the NumPy engine's history, finds out where it does not."""
        if self._rehearsed is None and (code := self._tier.code()) and code.plan.needs_history:
            seconds = (layout.launch.timeout or math.inf) / 4
            self._rehearsed = layout.batch_blocks, (yield from Trial(self._tier, code, layout, 0).reach(until, seconds))

    def __call__(self, machine: Machine, until: int, pause_at: float) -> int:
        """Gives the moment at which to ask again. It raises `Restart` if it has to leave a segment half done."""
        code, start = self._tier.code(), machine.completed
        if start >= self._last_moment:
            return sys.maxsize
        if code is None or not self._may_take(code, machine):
            return start + _ASK_AGAIN
        until = min(until, self._last_moment)
        if until - start < (1 if self._tier.is_forced else _SHORTEST_TURN) or not code.plan.can_start(machine):
            return start + 1
        runner = self._runner(code, machine)
        runner.take(is_turn=True)
        status = runner.advance(until, max(pause_at, perf_counter() + _TURN_SECONDS))
        if status in (Status.FAULT, Status.DOUBT):
            self._last_moment = runner.time
            raise Restart
        runner.give_back()
        machine.completed = runner.time
        tally["instructions in turns"] += runner.time - start
        if status in (Status.DONE, Status.PAUSED):
            return runner.time
        has_paid = self._tier.is_forced or runner.time - start >= _SHORTEST_TURN
        self._backoff = 1 if has_paid else min(2 * self._backoff, _LONGEST_BACKOFF)
        return runner.time + self._backoff

    def _may_take(self, code: Code, machine: Machine) -> bool:
        batch_blocks, blocks = self._rehearsed or (0, 0)
        is_rehearsed = batch_blocks == machine.layout.batch_blocks and machine.batch.first_block < blocks
        is_watched = any(observer.watches_batch() for observer in machine.observers)
        return not is_watched and (is_rehearsed or not code.plan.needs_history)

    def _runner(self, code: Code, machine: Machine) -> Runner:
        from ptxlab.sim.native.runner import Runner

        if self._latest is None or self._latest[0]() is not machine:
            self._latest = weakref.ref(machine), Runner(code, weakref.proxy(machine), set())
        return self._latest[1]
