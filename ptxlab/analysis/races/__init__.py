"""Finds data races as PTX's memory model defines them: accesses that conflict, are not morally strong, and are not
related in causality order. It never judges by the result. `docs/internals.md` describes the parts.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Literal

import numpy as np

from ptxlab.analysis.races.completion import Completion
from ptxlab.analysis.races.copies import Copies, Copy
from ptxlab.analysis.races.ordering import Ordering
from ptxlab.analysis.races.shadow import READ, WRITE, Manner, Shadow
from ptxlab.analysis.races.stamps import ASYNC, Forgotten, Touch
from ptxlab.analysis.races.survey import Survey, is_block_scoped
from ptxlab.analysis.races.units import Units
from ptxlab.analysis.races.verdicts import Judge
from ptxlab.ptx.effects import Action
from ptxlab.sim.code.ops import Op
from ptxlab.sim.lanes import spread
from ptxlab.sim.state.events import Access, Exchange, Observer, Rendezvous, Restart
from ptxlab.sim.state.group import Group
from ptxlab.sim.state.layout import Layout
from ptxlab.sim.state.regions import Region

_survey = lru_cache(maxsize=16)(Survey)
_CONTROLS = frozenset((Action.FENCE, Action.COMMIT_COPIES, Action.AWAIT_COPIES, Action.ARRIVE_AFTER_COPIES))


class RaceCheck(Observer):
    is_screened = True

    def __init__(self) -> None:
        # What earlier attempts at this launch have shown.
        self._thorough: set[str] = set()  # arrays whose whole history is needed
        self._not_guesses: set[Op] = set()
        self._flag_arrays: set[str] = set()

    def start(self, layout: Layout) -> None:
        self._survey = _survey(layout.program)
        self._ordering = Ordering(self._survey, bool(self._thorough))
        self._judge = Judge(self._survey, self._ordering, self._flag_arrays)
        self._shadows: dict[Region, Shadow] = {}
        self._guesses = {op for loads in self._survey.guesses.values() for op in loads} - self._not_guesses
        self._copies = Copies(0, False)
        self._atomics: list[Access] = []  # of the instruction under way

    def start_batch(self) -> None:
        for region, _, _, touch, *_ in self._copies.unfinished_reads():  # nothing will ever be ordered after these
            self._shadow(region, touch.size).note(READ, replace(touch, stamp=touch.stamp + ASYNC))
        self._ordering.start_batch(self.batch)
        self._judge.start_batch(self.batch, self.reporter)
        self._copies = Copies(self.batch.width, self._survey.awaits_copies)
        self._guessed: dict[Op, np.ndarray] = {}  # each lane's address, until its next swap
        is_needed = self._survey.has_units or self.batch.layout.cluster_size > 1
        self._units = Units(self._survey, self.batch, self.reporter, self._ordering) if is_needed else None
        self._has_async_stamps = is_needed
        self._forget_shared()

    def issue(self, op: Op, group: Group, guard: np.ndarray | None) -> None:
        action = op.effects.action
        if self._units:
            self._units.issue(op, group, guard)
        if action not in _CONTROLS:
            return
        lanes = group.lanes if guard is None else group.lanes[spread(guard, len(group.lanes))]
        if not len(lanes):
            return
        if action is Action.FENCE:
            self._ordering.fence(op, lanes)
        elif action is Action.COMMIT_COPIES:
            self._copies.commit(lanes)
        elif action is Action.AWAIT_COPIES:
            for copies, was_signalled in zip(self._copies.wait(op, lanes), (False, True), strict=True):
                for copy in copies:
                    self._finish(copy, op, self._stamp(), was_signalled)
        else:
            self._has_async_stamps = True
            for copy in self._copies.signal(lanes, self._stamp() + ASYNC):
                self._finish(copy, op, copy.touch.stamp, False)

    def arrive(self, lanes: np.ndarray, barrier: int) -> None:
        self._ordering.arrive(lanes, barrier)

    def exchange(self, exchange: Exchange) -> None:
        self._ordering.exchange(exchange)

    def rendezvous(self, rendezvous: Rendezvous) -> None:
        self._ordering.rendezvous(rendezvous)
        is_of_all = rendezvous.level == "block" and len(rendezvous.lanes) == self.batch.alive_count
        if is_of_all and not self._has_async_stamps and not self._ordering.lacks_shared_accesses():
            self._forget_shared()

    def cluster_met(self, lanes: np.ndarray) -> None:
        assert self._units
        self._ordering.cluster_met(lanes)
        self._units.lifetimes.cluster_met(lanes)

    def cluster_awaited(self, lanes: np.ndarray) -> None:
        assert self._units
        self._ordering.note(Completion.cluster_awaited, lanes)
        self._units.lifetimes.cluster_awaited(lanes)

    def leave(self, op: Op, lanes: np.ndarray) -> None:
        if self._units:
            try:
                self._units.lifetimes.leave(op, lanes)
            except Forgotten:
                self._thorough.add("")
                raise Restart from None

    def access(self, access: Access) -> None:
        if self._units and access.region.space == "shared":
            self._units.lifetimes.access(access)
        if access.region.space in ("global", "shared", "tensor"):
            if access.is_bulk:
                self._check(self._by_cell(access), None)
            elif access.kind == "atomic":
                self._atomics.append(access)
            else:
                self._check(access, None)

    def updated(self, lanes: np.ndarray, changed: Callable[[], np.ndarray]) -> None:
        accesses, self._atomics = self._atomics, []
        flags = changed() if accesses and self._survey.minds_change(accesses[0].op) else None
        for access in accesses:
            own = slice(None) if access.lanes is lanes else lanes.searchsorted(access.lanes)
            self._check(access, None if flags is None else flags[own])

    def _check(self, access: Access, changed: np.ndarray | None) -> None:
        region, op = access.region, access.op
        touch = Touch(spread(access.index, len(access.lanes)), access.size, access.count, access.lanes, self._stamp())
        manner, shadow = self._manner(access), self._shadow(region, access.size)
        if manner.unit:
            touch = replace(touch, stamp=touch.stamp + ASYNC)
        if self._guesses:
            self._follow_guesses(access, touch, manner)
        # A wait may have polled before the phase ended, so what it acquires does not order the wait itself.
        acquires_late = op.effects.action is Action.AWAIT_PHASE
        if not (manner.unit or acquires_late):
            self._ordering.access(access, touch, manner.size, changed)
        try:
            self._judge.check(access, touch, manner, shadow, self._copies.clashes(region, touch, manner.writes))
        except Forgotten:
            self._thorough.add(region.views[0].name)
            raise Restart from None
        if acquires_late:
            self._ordering.access(access, touch, manner.size, changed)
        if op.effects.action is Action.COPY:
            self._copies.start(region, op, manner.writes, touch)

    def _by_cell(self, access: Access) -> Access:
        """One long vector costs less than a vector for each cell of a chunk."""
        parts = access.size // self._shadow(access.region, access.size).cell_size
        if parts == 1 or access.kind == "atomic" or not access.region.stride:
            return access
        index = (access.index[:, None] * parts + np.arange(parts)).ravel()
        return replace(access, index=index, lanes=access.lanes.repeat(parts), size=access.size // parts)

    def _manner(self, access: Access) -> Manner:
        op, does = access.op, access.op.effects
        if access.is_bulk and does.unit:
            scope: Literal["gpu"] | None = "gpu" if access.kind == "atomic" else None
            return Manner(
                access.kind == "load", access.kind != "load", scope, access.size * bool(scope), unit=does.unit
            )
        if does.order is None:
            return WRITE if access.kind != "load" else READ._replace(is_guess=True) if op in self._guesses else READ
        is_narrow = is_block_scoped(op) and access.region.space == "global"
        size = access.size // 2 if does.types[-1].endswith("x2") else access.size  # a packed pair is two accesses
        is_flag = op in self._survey.flags and not (op in self._survey.in_step and access.region.space == "shared")
        is_data = does.volatile and not is_flag
        return Manner(access.kind != "store", access.kind != "load", "cta" if is_narrow else "gpu", size, is_data)

    def _follow_guesses(self, access: Access, touch: Touch, manner: Manner) -> None:
        """A load is taken for a first guess until a swap that expects its value turns out to be of another address."""
        loads = self._survey.guesses.get(access.op, set()) & self._guessed.keys()
        if not manner.is_guess and not loads:
            return
        addresses = touch.index * np.int64(touch.size) + access.region.address
        if manner.is_guess:
            self._guessed.setdefault(access.op, np.zeros(self.batch.width, np.int64))[touch.lanes] = addresses
        for load in loads:
            guessed = self._guessed[load][touch.lanes]
            self._guessed[load][touch.lanes] = 0
            if ((guessed != 0) & (guessed != addresses)).any():
                self._not_guesses.add(load)
                raise Restart

    def _finish(self, copy: Copy, finisher: Op, stamp: int, was_signalled: bool) -> None:
        """To others, a copy is an access made when its thread waits for it, or when it arrives at an mbarrier."""
        self._judge.note_copy(copy.region, copy.op, finisher)
        shadow, touch = self._shadow(copy.region, copy.touch.size), replace(copy.touch, stamp=stamp)
        if not was_signalled:
            shadow.note(WRITE if copy.writes else READ, touch)
        elif copy.writes:  # unless it has been overwritten since
            latest = shadow.history(WRITE).latest
            for _, cells in touch.cells(shadow.cell_size):
                latest[cells] = np.where(latest[cells] == copy.touch.stamps, touch.stamps, latest[cells])

    def _shadow(self, region: Region, size: int) -> Shadow:
        if region not in self._shadows:
            self._shadows[region] = Shadow(len(region.data), region.views[0].name in self._thorough)
        self._shadows[region].refine(size)
        return self._shadows[region]

    def _forget_shared(self) -> None:
        self._shadows = {region: shadow for region, shadow in self._shadows.items() if region.space == "global"}

    def _stamp(self) -> int:
        return self.batch.time << 32 | self.batch.first_thread
