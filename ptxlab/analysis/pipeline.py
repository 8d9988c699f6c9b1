"""Records one cluster's pipeline: its mbarriers' phases, the work in flight, and who starts it and waits for it.

The simulator does asynchronous work at once. Here it lasts until the first wait that proves it done, as in the checks.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from ptxlab.analysis.races.groups import Groups
from ptxlab.ptx.effects import Action, Unit
from ptxlab.sim.code.ops import Op
from ptxlab.sim.code.program import Program
from ptxlab.sim.lanes import WARP, run_starts, spread, warpgroup_leaders
from ptxlab.sim.state.events import Access, Observer, Rendezvous
from ptxlab.sim.state.group import Group
from ptxlab.sim.state.layout import Layout
from ptxlab.sim.state.mbarriers import Mbarrier
from ptxlab.sim.state.regions import Region

MOST_EVENTS = 20_000

_UNITS = (Unit.INBOUND, Unit.OUTBOUND, Unit.WARPGROUP_CORE, Unit.TENSOR_CORE)
_UPDATES = (Action.ARRIVE, Action.ARRIVE_AFTER_COPIES, Action.COUNT_BYTES, Action.SIGNAL)


def has_pipeline(program: Program) -> bool:
    return any(op.instruction.opcode == "mbarrier" or op.effects.unit in _UNITS for op in program.ops())


class Extent(NamedTuple):
    """Bytes of one block's shared memory."""

    block: int
    region: Region
    start: int
    stop: int

    def overlaps(self, other: Extent, gap: int = 0) -> bool:
        return self[:2] == other[:2] and self.start < other.stop + gap and other.start < self.stop + gap

    def joined(self, other: Extent) -> Extent:
        return self._replace(start=min(self.start, other.start), stop=max(self.stop, other.stop))


class Change(NamedTuple):
    time: int
    thread: int
    op: Op
    phase: int  # under way afterwards, from 0
    state: Mbarrier


@dataclass(eq=False)
class Barrier:
    """One mbarrier."""

    place: Extent
    changes: list[Change] = field(default_factory=list)

    @property
    def phase(self) -> int:
        return self.changes[-1].phase if self.changes else 0


@dataclass(eq=False)
class Work:
    """A copy, a run of products, or threads' own reads or writes."""

    op: Op
    thread: int
    start: int
    end: int | None = None
    writes: bool = False
    extents: list[Extent] = field(default_factory=list)
    barrier: Barrier | None = None  # that it tells


@dataclass(eq=False)
class Act:
    """What one warp does."""

    kind: Literal["start", "arrive", "wait", "barrier"]
    op: Op
    thread: int
    start: int
    end: int | None
    barrier: Barrier | None = None


class Pipeline(Observer):
    """Threads are numbered through the grid. `cut_at` is the moment from which nothing is recorded, if there is one."""

    def __init__(self, cluster: int) -> None:
        self.cluster = cluster

    def start(self, layout: Layout) -> None:
        self._width, self._block_width = layout.cluster_width, layout.block_width
        self._first = self.cluster * self._width
        self.barriers: dict[Extent, Barrier] = {}
        self.works: list[Work] = []
        self.acts: list[Act] = []
        self.cut_at: int | None = None
        self._groups = Groups(self._width, [op for op in layout.program.ops() if op.effects.action is Action.AWAIT])
        self._flying: defaultdict[tuple[Unit | None, int], list[Work]] = defaultdict(list)  # by who started it
        self._told: defaultdict[Barrier, list[tuple[int, Work]]] = defaultdict(list)  # in which phase
        self._waits: dict[tuple[int, Barrier | None], Act] = {}  # by warp; None is the cluster's barrier
        self._meetings: dict[int, list[Act]] = {}  # by warp
        self._touches: dict[tuple[int, Region, bool], Work] = {}  # since the last act
        self._updates: list[Access] = []
        self._last_sync = 0

    def close(self) -> None:
        del self.batch, self.reporter  # they hold a whole machine

    def issue(self, op: Op, group: Group, guard: np.ndarray | None) -> None:
        action, unit = op.effects.action, op.effects.unit
        if action not in (Action.BARRIER, Action.CLUSTER_WAIT) and unit not in _UNITS:
            return
        threads, _ = self._own(group.lanes if guard is None else group.lanes[spread(guard, len(group.lanes))])
        if not len(threads):
            return
        if action is Action.COMMIT:
            self._groups.commit(op, threads - self._first, self.batch.time)
            self._last_sync = self.batch.time
        elif action is Action.AWAIT:
            times = self._groups.ended(op, threads - self._first, self.batch.time)
            for thread, time in zip(threads.tolist(), times.tolist(), strict=True):
                self._end((unit, thread), time)
            self._act("wait", op, threads)
        elif action is Action.CLUSTER_WAIT:
            self._wait(op, threads, None, False)
        elif action is Action.BARRIER:
            for act in self._act("barrier", op, threads):
                if "arrive" not in op.instruction.modifiers:
                    act.end, self._meetings[act.thread // WARP] = (
                        None,
                        [*self._meetings.get(act.thread // WARP, ()), act],
                    )

    def rendezvous(self, rendezvous: Rendezvous) -> None:
        lanes = rendezvous.lanes if rendezvous.waited is None else rendezvous.lanes[rendezvous.waited]
        for warp in np.unique(self._own(lanes)[0] // WARP).tolist():
            for act in self._meetings.pop(warp, ()):
                act.end = self.batch.time

    def cluster_awaited(self, lanes: np.ndarray) -> None:
        for warp in np.unique(self._own(lanes)[0] // WARP).tolist():
            if act := self._waits.pop((warp, None), None):
                act.end = self.batch.time

    def access(self, access: Access) -> None:
        op = access.op
        if access.region.space != "shared" or op.effects.action is Action.AWAIT_PHASE:
            return
        threads, own = self._own(access.lanes)
        if not len(threads):
            return
        cells = spread(access.index, len(access.lanes))[own]
        if op.effects.action in _UPDATES:
            self._updates.append(access)
        elif op.instruction.opcode == "mbarrier" and access.values:
            words = spread(access.values[0], len(access.lanes))[own]
            for barrier, which in self._barriers(access.region, cells):
                state = Mbarrier.of(int(words[which][-1]))
                barrier.changes.append(Change(self.batch.time, int(threads[which][0]), op, 0, state))
        elif op.effects.unit in _UNITS:
            self._start(access, threads, cells)
        elif op.effects.action in (Action.LOAD, Action.STORE, Action.ATOMIC, Action.REDUCTION, Action.COPY):
            self._touch(access, threads, cells)

    def updated(self, lanes: np.ndarray, changed: Callable[[], np.ndarray]) -> None:
        updates, self._updates = self._updates, []
        for access in updates:
            op, (threads, own) = access.op, self._own(access.lanes)
            flips, cells = (
                changed()[lanes.searchsorted(access.lanes[own])],
                spread(access.index, len(access.lanes))[own],
            )
            for barrier, which in self._barriers(access.region, cells):
                if op.effects.action is Action.SIGNAL:
                    self._tell(op, threads[which], barrier)
                if op.effects.unit is not Unit.INBOUND:
                    self._act("arrive", op, threads[which], barrier)
                state = Mbarrier.of(int(access.region.elements(8)[cells[which][0]]))
                phase = barrier.phase + int(flips[which].sum())
                barrier.changes.append(Change(self.batch.time, int(threads[which][0]), op, phase, state))

    def awaited(self, op: Op, lanes: np.ndarray, region: Region, cells: np.ndarray, done: np.ndarray) -> None:
        threads, own = self._own(lanes)
        done = spread(done, len(lanes))[own]
        for barrier, which in self._barriers(region, spread(cells, len(lanes))[own]):
            self._wait(op, threads[which & ~done], barrier, False)
            self._wait(op, threads[which & done], barrier, True)
            if (which & done).any():
                for phase, work in self._told[barrier]:
                    work.end = work.end or (self.batch.time if phase < barrier.phase else None)
                self._told[barrier] = [each for each in self._told[barrier] if each[1].end is None]

    def leave(self, op: Op, lanes: np.ndarray) -> None:
        """A thread may ask once, and go on without its phase."""
        for key, act in list(self._waits.items()):
            if act.thread - self.batch.first_thread in lanes:
                self._waits.pop(key).end = act.start

    def _own(self, lanes: np.ndarray) -> tuple[np.ndarray, slice]:
        if self.cut_at is None and len(self.acts) + len(self.works) > MOST_EVENTS:
            self.cut_at = self.batch.time
        first = self._first - self.batch.first_thread
        own = slice(0) if self.cut_at else slice(*lanes.searchsorted((first, first + self._width)).tolist())
        return lanes[own].astype(np.int64) + self.batch.first_thread, own

    def _extents(self, region: Region, cells: np.ndarray, size: int, count: int = 1) -> Iterator[Extent]:
        blocks, places = np.divmod(cells.astype(np.int64) * size, region.stride)
        for block in np.unique(blocks).tolist():
            own = places[blocks == block]
            yield Extent(self.batch.first_block + block, region, int(own.min()), int(own.max()) + size * count)

    def _barriers(self, region: Region, cells: np.ndarray) -> Iterator[tuple[Barrier, np.ndarray]]:
        for cell in np.unique(cells)[:, None]:
            (place,) = self._extents(region, cell, 8)
            yield self.barriers.setdefault(place, Barrier(place)), cells == cell

    def _act(
        self,
        kind: Literal["start", "arrive", "wait", "barrier"],
        op: Op,
        threads: np.ndarray,
        on: Barrier | None = None,
    ) -> list[Act]:
        time = self.batch.time
        acts = [Act(kind, op, thread, time, time, on) for thread in threads[run_starts(threads // WARP)].tolist()]
        self.acts += acts
        self._touches = {}
        self._last_sync = self._last_sync if kind == "start" else time
        return acts

    def _wait(self, op: Op, threads: np.ndarray, barrier: Barrier | None, is_done: bool) -> None:
        for thread in threads[run_starts(threads // WARP)][:, None] if len(threads) else ():
            key = int(thread[0]) // WARP, barrier
            if key not in self._waits:
                (self._waits[key],) = self._act("wait", op, thread, barrier)
            self._waits[key].end = self.batch.time if is_done else None
            if is_done:
                del self._waits[key]
                self._touches, self._last_sync = {}, self.batch.time

    def _start(self, access: Access, threads: np.ndarray, cells: np.ndarray) -> None:
        op, time = access.op, self.batch.time
        is_product = op.effects.unit in (Unit.WARPGROUP_CORE, Unit.TENSOR_CORE)
        actors = self._actors(op, threads)
        for actor in np.unique(actors).tolist():
            flying, own = self._flying[op.effects.unit, actor], actors == actor
            if not flying or flying[-1].start <= (self._last_sync if is_product else time - 1):
                flying.append(Work(op, actor, time, writes=access.kind != "load"))
                self.works.append(flying[-1])
                self._act("start", op, threads[own])
            flying[-1].extents += self._extents(access.region, cells[own], access.size)

    def _actors(self, op: Op, threads: np.ndarray) -> np.ndarray:
        if op.effects.unit is Unit.WARPGROUP_CORE:
            return warpgroup_leaders(threads, self._block_width)
        return threads - threads % WARP if op.instruction.opcode in ("st", "red") else threads

    def _tell(self, op: Op, threads: np.ndarray, barrier: Barrier) -> None:
        """An mbarrier hears of the copy that has just started, or of all the products so far."""
        for actor in np.unique(self._actors(op, threads)).tolist():
            key = op.effects.unit, actor
            flying = self._flying[key] = [work for work in self._flying[key] if work.end is None]
            for work in flying[-1:] if op.effects.unit is Unit.INBOUND else flying:
                told = [each for each in work.extents if each.block == barrier.place.block]
                if op.effects.unit is Unit.INBOUND and told and len(told) < len(work.extents):
                    # Each block of a multicast waits for its own copy.
                    work.extents = [each for each in work.extents if each not in told]
                    work = Work(work.op, work.thread, work.start, None, True, told)
                    self.works.append(work)
                work.barrier = work.barrier or barrier
                self._told[barrier].append((barrier.phase, work))

    def _end(self, key: tuple[Unit | None, int], until: int) -> None:
        if key in self._flying:
            for work in self._flying[key]:
                work.end = self.batch.time if work.start <= until else None
            self._flying[key] = [work for work in self._flying[key] if work.end is None]

    def _touch(self, access: Access, threads: np.ndarray, cells: np.ndarray) -> None:
        time, writes = self.batch.time, access.kind != "load"
        for extent in self._extents(access.region, cells, access.size, access.count):
            key = extent.block, extent.region, writes
            if key not in self._touches:
                near = threads[threads // self._block_width == extent.block]
                self._touches[key] = Work(access.op, int([*near[:1], threads[0]][0]), time, time, writes)
                self.works.append(self._touches[key])
            extents = self._touches[key].extents
            if extents and extents[-1].overlaps(extent, 1):
                extent = extents.pop().joined(extent)
            if extent not in extents[-64:]:
                extents.append(extent)
