"""Runs to a breakpoint. One with a condition is tried on every thread, those of the followed warp first."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np

from ptxlab.analysis.debugger.conditions import Condition, UnknownInCondition
from ptxlab.analysis.debugger.names import Lanes, group_value
from ptxlab.analysis.debugger.session import Session
from ptxlab.analysis.debugger.trace import flags
from ptxlab.launch.plan import Steps
from ptxlab.sim.code.ops import Op
from ptxlab.sim.lanes import WARP
from ptxlab.sim.state.events import Observer
from ptxlab.sim.state.group import Group

_SLICE_SECONDS = 0.01


class Breakpoint(NamedTuple):
    line: int
    is_source: bool  # or else a line of the PTX
    condition: Condition | None


class Hit(NamedTuple):
    step: int
    lane: int | None  # where a condition held


def run_to(session: Session, points: Sequence[Breakpoint], direction: int, anywhere: bool = False) -> Steps[Hit | None]:
    """Goes to the nearest hit ahead or behind. With `anywhere`, the present step counts, and then those passed."""
    now = session.step
    hit = yield from _first_hit(session, points, direction, lambda steps: (steps - now) * direction >= (not anywhere))
    if hit is None and anywhere:
        hit = yield from _first_hit(session, points, direction, lambda steps: steps < now)
    conditional = [point for point in points if point.condition]
    if hit is None and conditional:
        hit = yield from _in_another_warp(session, conditional, direction, 0 if anywhere else session.time)
    if hit is not None:
        session.move(hit.step)
    return hit


def _first_hit(
    session: Session, points: Sequence[Breakpoint], direction: int, wanted: Callable[[np.ndarray], np.ndarray]
) -> Steps[Hit | None]:
    """Among the followed warp's steps that are `wanted`."""
    trace, visits = session.trace, []
    for point in points:
        at_line = (op.line == point.line for _, op in trace.sites)
        steps = session.starts_of(point.line) if point.is_source else trace.steps_through(at_line)
        visits += [(step, point.condition) for step in steps[wanted(steps)].tolist()]
    pause = perf_counter() + _SLICE_SECONDS
    for step, condition in sorted(visits, key=lambda visit: visit[0] * direction):
        lane = None if condition is None else _true_lane(session, condition, step)
        if condition is None or lane is not None:
            return Hit(step, lane)
        if perf_counter() > pause:
            yield step / len(trace)
            pause = perf_counter() + _SLICE_SECONDS
    return None


def _true_lane(session: Session, condition: Condition, step: int) -> int | None:
    """A lane in which one of the condition's names is unset does not count."""
    trace, arrays = session.trace, session.arrays
    time = trace.times[step] - 1
    lanes, active = Lanes(session.replay, trace, step, time), flags(trace.active[step])
    memory = {name: arrays.read(arrays[name], lanes, time).copy() for name in condition.names if name in arrays.by_name}
    own = {name: memory.pop(name) for name in list(memory) if arrays[name].space == "local"}
    try:
        columns = condition.columns(lambda name: None if name in arrays.by_name else lanes.find(name))
        for values in columns.values():
            active = active & ~np.ma.getmaskarray(values)
        return next(condition.true_in(np.flatnonzero(active), columns, memory, own), None)
    except UnknownInCondition as error:
        raise lanes.unknown(error.name) from None


def _in_another_warp(session: Session, points: list[Breakpoint], direction: int, now: int) -> Steps[Hit | None]:
    """One replay names the warps that may have a hit, and each of those is then followed to make sure."""
    replay, own = session.replay, session.trace.first_thread
    # Warps run side by side, so from one hit the next is in a later warp at the same moment.
    is_at_hit = (yield from _first_hit(session, points, 1, lambda steps: steps == session.step)) is not None
    lookout, probe = _Lookout(session, points, direction), copy.copy(session)
    start, end = (now, replay.end) if direction > 0 else (0, min(now + 1, replay.end))
    while start < end:
        reached = end
        for progress in replay.watch(lookout, start, end):
            if lookout.sighted and direction > 0:
                reached = lookout.batch.time
                break
            yield progress
        for first_thread in lookout.take():
            yield from probe.select(*divmod(first_thread // WARP, replay.layout.block_width // WARP))
            times, counts_now = np.asarray(probe.trace.times) - 1, not is_at_hit or (first_thread - own) * direction > 0
            ahead = (times - now) * direction >= (not counts_now)
            if hit := (yield from _first_hit(probe, points, direction, ahead.__getitem__)):
                yield from session.select(probe.block, probe.warp)
                return hit
        start = reached
    return None


class _Lookout(Observer):
    """Sights each warp in which a condition holds, or cannot be judged, at any instruction of a breakpoint's line."""

    def __init__(self, session: Session, points: list[Breakpoint], direction: int) -> None:
        self._session, self._points, self._direction = session, points, direction
        self.sighted: dict[int, int] = {}  # a warp's first thread -> the nearest time
        self._taken = {session.trace.first_thread}
        self._judged: list[object] = []

    def take(self) -> list[int]:
        nearest = sorted(self.sighted, key=lambda each: (self.sighted[each] * self._direction, each * self._direction))
        self._taken.update(nearest)
        self.sighted = {}
        return nearest

    def issue(self, op: Op, group: Group, guard: np.ndarray | None) -> None:
        for line, is_source, condition in self._points:
            if condition and line == (self._session.lines.get(op.line) if is_source else op.line):
                warps = np.unique(group.lanes[self._possible(condition, op, group)] // WARP)
                for first in set((warps * WARP + self.batch.first_thread).tolist()) - self._taken:
                    if self._direction < 0 or first not in self.sighted:
                        self.sighted[first] = self.batch.time

    def _possible(self, condition: Condition, op: Op, group: Group) -> np.ndarray:
        """Positions among the group's lanes."""
        everyone, arrays = np.arange(len(group.lanes)), self._session.arrays
        named = [arrays[name] for name in condition.names if name in arrays.by_name]
        memory = {
            array.view.name: array.whole(self.batch.memory) for array in named if array.space in ("global", "const")
        }
        try:
            columns = condition.columns(lambda name: group_value(self._session.replay.layout, op, group, name))
            # Most instructions of a line leave what the condition reads as it was.
            inputs = [condition, group.lanes, *columns.values()]
            if not named and len(inputs) == len(self._judged) and all(map(_is_same, inputs, self._judged)):
                return everyone[:0]
            self._judged = inputs
            return np.fromiter(condition.true_in(everyone, columns, memory, {}), int)
        except UnknownInCondition:
            return everyone


def _is_same(a: object, b: object) -> bool:
    return a is b or (isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.array_equal(a, b))
