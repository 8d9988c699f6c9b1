"""What one warp did: each instruction that it issued, when, and with which lanes."""

from __future__ import annotations

import bisect
from array import array
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ptxlab.base.info import KernelInfo
from ptxlab.ptx.effects import Action
from ptxlab.sim.code.ops import Frame, Op
from ptxlab.sim.lanes import LANE_BITS, WARP
from ptxlab.sim.machine.loop import Machine
from ptxlab.sim.state.events import Exchange, Observer, Registers
from ptxlab.sim.state.group import Group
from ptxlab.sim.state.layout import Layout

_WRITES_LATER = (Action.CALL, Action.COLLECTIVE)


class Site(NamedTuple):
    frame: Frame
    op: Op


class Trace(Observer):
    """Step `k` is the warp's instruction number `k`, from 0. Sets of lanes are 32-bit masks.

    If the launch fails before the warp has left, a last step that was never issued shows where it stood.
    """

    def __init__(self, first_thread: int) -> None:
        self.first_thread = first_thread

    def start(self, layout: Layout) -> None:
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

    def watches_batch(self) -> bool:
        return 0 <= self.first_thread - self.batch.first_thread < self.batch.width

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
        for _, (frame, op, lanes) in failed.positions() if failed else ():
            assert failed is not None
            self.batch, self._lanes = failed.batch, None
            if mask := self._locate(lanes)[1]:
                self._append(frame, op, end + 1, mask, mask)
                break
        del self.batch, self.reporter  # they hold a whole machine
        self._lanes = None

    def issue(self, op: Op, group: Group, guard: np.ndarray | None) -> None:
        own, active = self._locate(group.lanes)
        if not active:
            return
        enabled = active
        if guard is not None:
            enabled = _mask(group.lanes[own][guard[own]]) if len(guard) > 1 else active * bool(guard[0])
        self._append(group.frame, op, self.batch.time, active, enabled)
        if op.effects.action not in _WRITES_LATER:
            self._write(group.frame, op.writes, enabled)

    def enter(self, frame: Frame, lanes: np.ndarray) -> None:
        if mask := self._locate(lanes)[1]:
            for changes in self._set.get(frame.storage, {}).values():
                if changes[-1][1] & mask:
                    changes.append((len(self.times), changes[-1][1] & ~mask))

    def hand_over(self, lanes: np.ndarray, giver: Frame, given: Registers, taker: Frame, taken: Registers) -> None:
        self._write(taker, taken, self._locate(lanes)[1])

    def exchange(self, exchange: Exchange) -> None:
        for frame, op, lanes in exchange.splits:
            self._write(frame, op.writes, self._locate(lanes)[1])

    def _locate(self, lanes: np.ndarray) -> tuple[slice, int]:
        """Where the warp's lanes are among these, and which they are."""
        if lanes is not self._lanes:
            own = among(lanes, self.first_thread - self.batch.first_thread, WARP)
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


def line_starts(trace: Trace, info: KernelInfo, lines: dict[int, int]) -> np.ndarray:
    """The steps at which the warp comes to a source line. `lines` has the source line of each PTX line.

    Each copy of an unrolled statement counts. Coming back to a statement from a helper that it called does not.
    """
    openings = {id(statement): line for line, statement in sorted(info.statements.items(), reverse=True)}
    firsts = set(openings.values())
    ptx_lines = [op.line for _, op in trace.sites]
    depths = [len(info.statements[each].calls) if each in info.statements else 0 for each in ptx_lines]
    visits = np.asarray(trace.visits)
    ptx_line = np.array(ptx_lines, np.int32)[visits]
    line = np.array([lines.get(each, 0) for each in ptx_lines], np.int32)[visits]
    depth = np.array(depths, np.int16)[visits]
    starts = np.ones(len(visits), bool)
    resumes = (depth[1:] < depth[:-1]) & (depth[1:] > 0)
    starts[1:] = (line[1:] != line[:-1]) & ~resumes
    if info.statements:
        starts[1:] |= np.isin(ptx_line[1:], list(firsts)) & (ptx_line[1:] != ptx_line[:-1])
    else:  # a loop on one line begins again at each jump back
        ranks = np.array([op.rank for _, op in trace.sites], np.int32)[visits]
        starts[1:] |= ranks[1:] <= ranks[:-1]
    return np.flatnonzero(starts)


def among(lanes: np.ndarray, first: int, count: int) -> slice:
    """Where `count` lanes from `first` on are in a list of lanes."""
    return slice(*lanes.searchsorted((first, first + count)).tolist())


def _mask(lanes: np.ndarray) -> int:
    return 0xFFFFFFFF if len(lanes) == WARP else int(LANE_BITS[lanes & 31].sum())


def flags(mask: int) -> np.ndarray:
    """A mask as 32 bools."""
    return LANE_BITS & np.uint32(mask) != 0
