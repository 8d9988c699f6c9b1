"""Answers whether an earlier access precedes what a lane does now, working out no more than the question needs.

Most questions are settled by the last barrier. So all other synchronisation only goes into a log, which a
`Completion` takes when a question remains: one by the letter of the model, and others that allow for idioms.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ptxlab.analysis.races.completion import Completion, Track
from ptxlab.analysis.races.epochs import Epochs, Extent
from ptxlab.analysis.races.idioms import Idiom
from ptxlab.analysis.races.sequences import Flags
from ptxlab.analysis.races.stamps import ACTOR, Forgotten, Touch, where
from ptxlab.analysis.races.survey import Survey
from ptxlab.sim.code.ops import Op
from ptxlab.sim.lanes import WARP
from ptxlab.sim.state.batch import Batch
from ptxlab.sim.state.events import Access, Exchange, Rendezvous
from ptxlab.sim.state.regions import Region

LOG_LIMIT = 1 << 22  # in lanes
_ENTRY_SIZE = 64
_GLOBAL, _SHARED = 0, 1
_STRICT: frozenset[Idiom] = frozenset()
_NEED_AN_ACQUIRE = frozenset((Idiom.SPLIT_FENCE, Idiom.MIXED_SIZES))


class Ordering:
    def __init__(self, survey: Survey, thorough: bool) -> None:
        """Unless `thorough`, it drops a long log, and raises `Forgotten` if that turns out to be needed."""
        self._survey, self._thorough = survey, thorough
        self._flags: dict[Region, Flags] = {}

    def start_batch(self, batch: Batch) -> None:
        self._batch = batch
        self._flags = {region: flags for region, flags in self._flags.items() if not flags.is_shared}
        if not self._flags:  # then nothing orders one batch after another
            self._log: list[tuple[int, Callable[..., None], tuple[Any, ...]]] = []
            self._log_size, self._is_whole = 0, True
            self._models: dict[frozenset[Idiom], tuple[Completion, int]] = {}  # each with how much it has taken
            self._idioms: set[Idiom] = set()  # those that anything so far could bear on
            self._has_clocks = False  # whether a lane may know of more than its epochs
        self._has_signals = False
        extent = Extent(batch.first_thread, batch.width, batch.block_width, batch.layout.cluster_width)
        self.epochs = Epochs(extent)
        # Whether each lane has accessed global memory, and shared memory, since it was last at a barrier of its block.
        self._unshown = np.zeros((2, batch.width), bool)
        self._left_unshown = batch.alive_count, np.zeros((2, batch.width // WARP), bool)
        self._marked: list[np.ndarray | None] = [None, None]  # lanes known to be flagged there
        # Of the last barrier that was no epoch: a number for the set that a lane waited for, and for that it signalled.
        self._awaited, self._signalled, self._signal_time = np.zeros((3, batch.width), np.int64)
        self._meetings = 0
        self._last_meeting: Rendezvous | None = None
        self._arrival_times: dict[int, np.ndarray] = {}
        self._note(0, Completion.start_batch, extent)

    def precedes(self, stamps: np.ndarray, lanes: np.ndarray) -> np.ndarray:
        """For each pair, whether the stamped access precedes what the lane does now, in base causality order."""
        ordered = self.epochs.cover(stamps, lanes)
        if self._meetings:
            theirs = (stamps & ACTOR) - self._batch.first_thread
            here = (theirs >= 0) & (theirs < self._batch.width)
            theirs = theirs * here
            ordered |= (
                here & (self._signalled[theirs] == self._awaited[lanes]) & (stamps >> 32 <= self._signal_time[theirs])
            )
        if self._has_clocks and (open_ := where(~ordered)) is not None:
            ordered[open_] = self._model(_STRICT).precedes(stamps[open_], lanes[open_])
        return ordered

    def idioms(self) -> frozenset[Idiom]:
        return frozenset(self._idioms)

    def precedes_with(
        self, idioms: frozenset[Idiom], stamps: np.ndarray, lanes: np.ndarray, track: Track | None = None
    ) -> np.ndarray:
        """`track` is that of the stamped accesses, if a unit made them."""
        if track:
            return self._model(idioms).has_ended(track, stamps, lanes)
        if not idioms or (idioms <= _NEED_AN_ACQUIRE and not self._has_clocks):
            return self.precedes(stamps, lanes)
        return self._model(idioms).precedes(stamps, lanes)

    def is_fenced(self, space: str, stamps: np.ndarray, lanes: np.ndarray) -> np.ndarray:
        return self._model(_STRICT).is_fenced(space, stamps, lanes, self.precedes)

    def distinct(self, lanes: np.ndarray) -> np.ndarray:
        return self._model(_STRICT).distinct(lanes)

    def note(self, take: Callable[..., None], lanes: np.ndarray, op: Op | None = None) -> None:
        """`take` is a method of `Completion`."""
        self._has_clocks = True
        self._note(len(lanes), take, *([op] if op else []), lanes)

    def cluster_arrive(self, op: Op, lanes: np.ndarray) -> None:
        if not op.effects.releases:
            self._idioms.add(Idiom.RELAXED_ARRIVAL)
        self.note(Completion.cluster_arrive, lanes, op)

    def cluster_met(self, lanes: np.ndarray) -> None:
        width = self._batch.layout.cluster_width
        members = (np.unique(lanes // width)[:, None] * width + np.arange(width)).ravel()
        if len(departed := np.setdiff1d(members, lanes, assume_unique=True)):
            self._idioms.add(Idiom.EXIT)
        self._has_clocks = True
        self._note(len(members), Completion.cluster_met, lanes, departed)

    def end(self, track: Track, lanes: np.ndarray, times: np.ndarray) -> None:
        self._has_clocks = True
        self._note(len(lanes), Completion.end, track, lanes, times)

    def load_used(self, lanes: np.ndarray, times: np.ndarray) -> None:
        self._idioms.add(Idiom.USED_LOAD)
        self._note(len(lanes), Completion.load_used, lanes, times)

    def arrive(self, lanes: np.ndarray, barrier: int) -> None:
        if barrier not in self._arrival_times:
            self._arrival_times[barrier] = np.zeros(self._batch.width, np.int64)
        self._arrival_times[barrier][lanes] = self._batch.time
        self._note(len(lanes), Completion.arrive, lanes, barrier)

    def rendezvous(self, meeting: Rendezvous) -> None:
        for part, is_epoch in self._by_epoch(meeting):
            self._note(len(part.lanes) * (len(part.lanes) < self._batch.width), Completion.meet, part, is_epoch)
            if is_epoch:
                self.epochs.advance(part, self._batch.time)
                if part.level == "block":
                    self._flag_unshown(_GLOBAL, part.lanes, False)
                continue
            self._met(part)
            if part.level != "some":
                self._idioms.add(Idiom.EXIT)
        if self._survey.has_fence:
            self._idioms.add(Idiom.SPLIT_FENCE)
        if meeting.level == "block":  # for forgetting shared memory, it counts even if it is no epoch
            self._flag_unshown(_SHARED, meeting.lanes, False)

    def _met(self, meeting: Rendezvous) -> None:
        lanes, waited, last = meeting.lanes, meeting.waited, self._last_meeting
        self._has_clocks, self._last_meeting = True, meeting
        self._signal_time[lanes] = self._batch.time
        if last and last.lanes is lanes and last.sets is meeting.sets and last.waited is waited is None:
            return
        self._meetings += 1
        self._signalled[lanes] = numbers = meeting.sets + np.int64(self._meetings << 32)
        if waited is not None:
            self._signal_time[lanes[~waited]] = self._arrival_times[meeting.barrier][lanes[~waited]]
            lanes, numbers = lanes[waited], numbers[waited]
        self._awaited[lanes] = numbers

    def lacks_shared_accesses(self) -> bool:
        """Whether a thread has left with accesses to shared memory that no barrier of its block has shown."""
        return bool(self._departed()[_SHARED].any())

    def _departed(self) -> np.ndarray:
        """For global and shared memory, the warps that a thread has left with accesses not yet shown."""
        batch = self._batch
        if self._left_unshown[0] != batch.alive_count:
            self._left_unshown = batch.alive_count, np.any((self._unshown & ~batch.alive).reshape(2, -1, WARP), axis=2)
        return self._left_unshown[1]

    def _flag_unshown(self, row: int, lanes: np.ndarray, value: bool) -> None:
        where = self._batch.alive if len(lanes) == self._batch.alive_count else lanes
        self._unshown[row][slice(None) if len(lanes) == self._batch.width else where] = value
        self._marked[row] = lanes if value else None

    def exchange(self, exchange: Exchange) -> None:
        self._idioms.add(Idiom.SHUFFLE)
        self._note(
            len(exchange.lanes) * (len(exchange.lanes) < self._batch.width),
            Completion.exchange,
            exchange.lanes,
            exchange.members,
        )

    def fence(self, op: Op, lanes: np.ndarray) -> None:
        self._has_clocks |= self._has_signals and op.effects.acquires
        self._note(len(lanes), Completion.fence, op, lanes)

    def access(self, access: Access, touch: Touch, size: int, changed: np.ndarray | None) -> None:
        """`size` is that of a strong access's elements."""
        op, region = access.op, access.region
        if touch.lanes is not self._marked[row := _GLOBAL if region.space == "global" else _SHARED]:
            self._flag_unshown(row, np.unique(touch.lanes) if access.is_bulk else touch.lanes, True)
        if op.effects.order is None:
            if access.kind != "load" and region in self._flags:
                self._note(len(touch.lanes), Completion.overwrite, self._flags[region], touch)
        elif self._survey.releases or (self._survey.may_flag_a_barrier and region.space == "global"):
            if region not in self._flags:
                self._flags[region] = Flags(len(region.data), region.space == "shared")
            flags, self._has_signals = self._flags[region], True
            self._has_clocks |= op.effects.acquires
            flags.cell_sizes.add(size)
            if len(flags.cell_sizes) > 1:
                self._idioms.add(Idiom.MIXED_SIZES)
            if self._survey.may_flag_a_barrier and op.effects.order == "relaxed" and not flags.is_shared:
                self._idioms.add(Idiom.RELAXED_FLAG)
            if op in self._survey.tickets:
                self._idioms.add(Idiom.TICKET)
            self._note(len(touch.lanes), Completion.signal, op, flags, touch, size, changed)

    def _by_epoch(self, meeting: Rendezvous) -> list[tuple[Rendezvous, bool]]:
        """A barrier is an epoch of a block or warp unless a thread has left that with accesses not yet shown."""
        if meeting.level == "some" or not self._departed().any():
            return [(meeting, meeting.level != "some")]
        warps = self._batch.block_width // WARP if meeting.level == "block" else 1
        lacking = np.any(self._departed().reshape(2, -1, warps), axis=(0, 2))
        if lacking.all():
            return [(meeting, False)]
        lacking = lacking[meeting.sets]
        parts = ((~lacking, True), (lacking, False))
        return [
            (replace(meeting, lanes=meeting.lanes[own], sets=meeting.sets[own]), flag)
            for own, flag in parts
            if own.any()
        ]

    def _note(self, size: int, take: Callable[..., None], *event: Any) -> None:
        self._log.append((self._batch.time, take, event))
        self._log_size += size + _ENTRY_SIZE
        if self._log_size > LOG_LIMIT and not self._thorough:
            self._models = {idioms: (self._model(idioms), 0) for idioms in self._models}
            self._log, self._log_size, self._is_whole = [], 0, False

    def _model(self, idioms: frozenset[Idiom]) -> Completion:
        if idioms not in self._models and not self._is_whole:
            raise Forgotten
        model, taken = self._models.get(idioms) or (Completion(self._survey, idioms), 0)
        for model.time, take, event in self._log[taken:]:
            take(model, *event)
        self._models[idioms] = model, len(self._log)
        return model
