"""The run loop. It is deterministic, so its callers may stop it anywhere: to show progress, or to step."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from time import perf_counter

import numpy as np

from ptxlab.launch.plan import Outcome
from ptxlab.sim.lanes import are_whole_warps, member_bits
from ptxlab.sim.state.events import Observer, Restart
from ptxlab.sim.state.group import Group, Guarded
from ptxlab.sim.state.machine import State
from ptxlab.sim.state.scheduler import FRUITLESS_WAKES

SLICE_SECONDS = 0.01
_STRIDE = 16  # instructions between looks at the clock, and at whether the launch is stuck
_PLACES_TOLD = 6


class Machine(State):
    """One launch in progress. Whoever runs it starts a new one on `Restart`."""

    completed = 0  # instructions; less than `batch.time` if one has faulted
    seconds = 0.0  # spent in `slices`
    offer: Callable[[Machine, int, float], int] | None = None  # to compiled code, which may run on from here
    _next_offer = 0

    @property
    def progress(self) -> float | None:
        return self.batch.first_block / self.layout.grid_size if self.batch.first_block else None

    def run(self, until: int, pause_at: float = math.inf) -> bool:
        """Runs until that many instructions have been issued in all, or that time. Says whether the launch goes on."""
        # Most observers ignore instructions, and with few lanes even an empty call shows.
        watching = [each for each in self.observers if type(each).issue is not Observer.issue]
        with np.errstate(all="ignore"):
            while (time := self.completed + 1) <= until:
                group = self.scheduler.select()
                if group is None or group.op.hidden:
                    group = self.upcoming()
                    if group is None:
                        return False
                if self.offer and time > self._next_offer:
                    self._next_offer = self.offer(self, until, pause_at)
                    if self.completed >= time and perf_counter() >= pause_at:
                        break
                    continue
                self.batch.time = time
                op = group.op
                if op.guard is None:
                    for observer in watching:
                        observer.issue(op, group, None)
                    op.run(self, group)
                else:
                    group = self._issue_guarded(group, op.guard(group), watching)
                if group.op is op:  # no branch leads straight to itself: it goes by its loop's end
                    group.op = op.next
                self.completed = time
                if not time % _STRIDE:
                    if self.scheduler.fruitless_wakes > FRUITLESS_WAKES:
                        self._widen()
                    if perf_counter() >= pause_at:
                        break
        return True

    def slices(self, until: int = sys.maxsize, length: float = SLICE_SECONDS, timed: bool = True) -> Iterator[None]:
        """`run`, with a pause every `length` seconds. The pauses do not count against the launch's timeout."""
        timeout = self.layout.launch.timeout if timed else None
        while self.completed < until:
            start = perf_counter()
            goes_on = self.run(until, start + length)
            self.seconds += perf_counter() - start
            if not goes_on or self.completed == until:
                return
            if timeout is not None and self.seconds > timeout:
                self.time_out()
            yield

    def upcoming(self, next_batch: bool = True) -> Group | None:
        """The lanes that run next, at an instruction of the text. None once the launch, or else the batch, is over."""
        while True:
            group, batch = self.scheduler.select(), self.batch
            if group is not None:
                if not group.op.hidden:
                    return group
                group.op.run(self, group)
            elif not batch.alive_count:
                if not (batch.unstarted_blocks and next_batch):
                    return None
                self.start_batch(batch.first_block + batch.blocks, batch.time)
            elif not self.collectives.give_up():
                if self.scheduler.resting:
                    self._widen()
                self._stop_at_standstill("deadlock", "no thread can go on")

    def time_out(self, limit: str | None = None) -> None:
        """Ends the launch, unless it is over. The limit is its own timeout unless another is named."""
        limit = limit or f"{self.layout.launch.timeout:g} s (if it only needs longer, raise the timeout)"
        with np.errstate(all="ignore"):
            if self.upcoming() is not None:
                self._stop_at_standstill("timeout", f"still running after {limit}")

    def outcome(self) -> Outcome:
        buffers = self.memory.buffers
        written = {
            number: region.written[: region.size].view(bool)
            for number, region in enumerate(buffers)
            if region.written is not None
        }
        final: list[np.ndarray | None] = [
            region.data if region.borrowed else region.data[: region.size] for region in buffers
        ]
        printed, findings = "".join(self.reporter.stdout), self.reporter.findings()
        touched = {number: region.touched for number, region in enumerate(buffers) if region.touched}
        return Outcome(final, self.seconds * 1000, printed, findings, written, self.memory.heap, touched)

    def _issue_guarded(self, group: Group, guard: np.ndarray, watching: list[Observer]) -> Group:
        """Gives the group that goes on."""
        op = group.op
        if len(guard) > 1 and np.count_nonzero(guard) in (0, len(guard)):
            guard = guard[:1]
        for observer in watching:
            observer.issue(op, group, guard)
        if len(guard) == 1:
            if guard[0]:
                op.run(self, group)
        elif op.effects.steers:
            self.scheduler.suspend()
            self.scheduler.add(group.frame, op.next, group.lanes[~guard])
            group = self.scheduler.resume(group.frame, op, group.lanes[guard])
            op.run(self, group)
        else:
            guarded = Guarded(group, guard)
            if op.effects.whole_warp and not are_whole_warps(guarded.lanes):
                fault = f"runs `{op.instruction.opcode}` while its guard stops others of its warp"
                self.reporter.stop("deadlock", guarded, fault, ~member_bits(guarded.lanes) != 0)
            op.run(self, guarded)
            guarded.flush()
        return group

    def _widen(self) -> None:
        """Blocks may be waiting for others that have not started, so more must run at once."""
        if self.layout.batch_blocks < self.layout.most_blocks and self.batch.unstarted_blocks:
            self.layout.batch_blocks = self.layout.most_blocks
            raise Restart

    def _stop_at_standstill(self, kind: str, cause: str) -> None:
        """Ends the launch, saying where each group of threads stands."""
        reporter, positions = self.reporter, self.positions()
        places: dict[str, list[np.ndarray]] = {}
        for doing, split in positions:
            places.setdefault(f"{doing} on {reporter.line_name(split.op)}", []).append(split.lanes)
        told = []
        for place, parts in list(places.items())[:_PLACES_TOLD]:
            lanes = np.concatenate(parts)
            others = f" and {len(lanes) - 1:,} more are" if len(lanes) > 1 else " is"
            told.append(f"{reporter.lane_name(lanes.min())}{others} {place}")
        if len(places) > _PLACES_TOLD:
            told.append(f"others stand at {len(places) - _PLACES_TOLD} more places")
        if self.batch.unstarted_blocks:
            told.append(f"{self.batch.unstarted_blocks:,} of {self.layout.grid_size:,} blocks have not started")
        _, op, lanes = positions[0][1]
        reporter.fail(kind, f"{cause}: {'; '.join(told)}", op, lanes, self.batch.alive_count)
