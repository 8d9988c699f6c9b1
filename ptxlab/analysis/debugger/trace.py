"""What one warp did: each instruction that it issued, when, and with which lanes."""

from __future__ import annotations

import bisect
from array import array
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ptxlab.sim.code.ops import Frame, Op
from ptxlab.sim.lanes import LANE_BITS, WARP
from ptxlab.sim.machine.loop import Machine
from ptxlab.sim.state.events import Exchange, Observer, Registers
from ptxlab.sim.state.group import Group

_WRITES_LATER = ("call", "shfl", "vote", "match", "redux", "elect")


class Site(NamedTuple):
    frame: Frame
    op: Op


class Trace(Observer):
    """Step `k` is the warp's instruction number `k`, from 0. Sets of lanes are 32-bit masks.

    If the launch fails before the warp has left, a last step that was never issued shows where it stood.
    """

    def __init__(self, first_thread: int) -> None:
        self.first_thread = first_thread

    def start(self, machine: Machine) -> None:
        self._machine = machine
        self.sites: list[Site] = []
        self.times = array("q")  # the moment after each step
        self.visits = array("i")  # indices into `sites`
        self.active = array("I")
        self.enabled = array("I")  # of the active lanes, those whose guard held
        self.issued = 0
        self._numbers: dict[tuple[Frame, Op], int] = {}
        self._set: dict[tuple[int, int], dict[str, list[tuple[int, int]]]] = {}  # from which step on, in which lanes
        self._lanes: np.ndarray | None = None
        self._own = slice(0), 0

    def __len__(self) -> int:
        return len(self.times)

    def site(self, step: int) -> Site | None:
        return self.sites[self.visits[step]] if 0 <= step < len(self.visits) else None

    def step_at(self, time: int) -> int:
        """The step that comes next at a moment."""
        return bisect.bisect_right(self.times, time)

    def set_lanes(self, frame: Frame, register: str, step: int) -> int:
        """The lanes that have written a register before a step."""
        changes = self._set.get(frame.storage, {}).get(register, [])
        index = bisect.bisect_right(changes, step, key=lambda change: change[0])
        return changes[index - 1][1] if index else 0

    def steps_through(self, wanted: Iterable[bool], stop: int | None = None) -> np.ndarray:
        """The steps at some sites. `wanted` has a flag for each."""
        return np.flatnonzero(np.fromiter(wanted, bool)[np.asarray(self.visits)[:stop]])

    def close(self, end: int, failed: Machine | None) -> None:
        """`failed` is the machine at `end`, if the launch stopped there."""
        self.issued = self.step_at(end)
        for column in (self.times, self.visits, self.active, self.enabled):
            del column[self.issued :]
        for _, (frame, op, lanes) in failed.reporter.positions() if failed else ():
            assert failed is not None
            self._machine, self._lanes = failed, None
            if mask := self._locate(lanes)[1]:
                self._append(frame, op, end + 1, mask, mask)
                break
        del self._machine
        self._lanes = None

    def issue(self, op: Op, group: Group, guard: np.ndarray | None) -> None:
        own, active = self._locate(group.lanes)
        if not active:
            return
        enabled = active
        if guard is not None:
            enabled = _mask(group.lanes[own][guard[own]]) if len(guard) > 1 else active * bool(guard[0])
        self._append(group.frame, op, self._machine.time, active, enabled)
        if not (op.steers and op.instruction.opcode in _WRITES_LATER):
            self._write(group.frame, op.writes, enabled)

    def enter(self, frame: Frame, lanes: np.ndarray) -> None:
        if mask := self._locate(lanes)[1]:
            for changes in self._set.get(frame.storage, {}).values():
                if changes[-1][1] & mask:
                    changes.append((len(self.times), changes[-1][1] & ~mask))

    def hand_over(self, lanes: np.ndarray, giver: Frame, given: Registers, taker: Frame, taken: Registers) -> None:
        self._write(taker, taken, self._locate(lanes)[1])

    def exchange(self, exchange: Exchange) -> None:
        for frame, op, lanes in exchange.parties:
            self._write(frame, op.writes, self._locate(lanes)[1])

    def _locate(self, lanes: np.ndarray) -> tuple[slice, int]:
        """Where the warp's lanes are among these, and which they are."""
        if lanes is not self._lanes:
            own = among(lanes, self.first_thread - self._machine.batch.first_thread, WARP)
            self._lanes, self._own = lanes, (own, _mask(lanes[own]))
        return self._own

    def _append(self, frame: Frame, op: Op, time: int, active: int, enabled: int) -> None:
        number = self._numbers.get((frame, op))
        if number is None:
            number = self._numbers[frame, op] = len(self.sites)
            self.sites.append(Site(frame, op))
        self.times.append(time)
        self.visits.append(number)
        self.active.append(active)
        self.enabled.append(enabled)

    def _write(self, frame: Frame, registers: Registers, mask: int) -> None:
        known = self._set.setdefault(frame.storage, {})
        for name in registers if mask else ():
            changes = known.get(name or "") or known.setdefault(name or "", [(0, 0)])
            if mask & ~changes[-1][1]:
                changes.append((len(self.times), changes[-1][1] | mask))


def among(lanes: np.ndarray, first: int, count: int) -> slice:
    """Where `count` lanes from `first` on are in a list of lanes."""
    return slice(*lanes.searchsorted((first, first + count)).tolist())


def _mask(lanes: np.ndarray) -> int:
    return 0xFFFFFFFF if len(lanes) == WARP else int(LANE_BITS[lanes & 31].sum())


def flags(mask: int) -> np.ndarray:
    """A mask as 32 bools."""
    return LANE_BITS & np.uint32(mask) != 0
