"""One block's pipeline as the debugger draws it. `Pipeline` in `js/src/debug/protocol.ts`."""

from __future__ import annotations

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ptxlab.analysis.debugger.session import Session
from ptxlab.analysis.pipeline import Act, Barrier, Change, Extent, Pipeline, Work
from ptxlab.notebook.result import Json
from ptxlab.ptx.effects import Action, Unit
from ptxlab.sim.code.ops import Op
from ptxlab.sim.lanes import WARP

_PICTURED_EVENTS = 100
_MOST_ROWS = 32  # of stages, and of mbarriers
_DOINGS = {
    Unit.INBOUND: ("fill", "a copy may be filling it"),
    Unit.OUTBOUND: ("drain", "a copy may be reading it"),
    Unit.WARPGROUP_CORE: ("product", "a product may be reading it"),
    Unit.TENSOR_CORE: ("product", "the tensor core may be reading it"),
}


class Mark(NamedTuple):
    kind: str
    start: int
    end: int | None  # None if it never ends
    thread: int  # who is at the instruction that starts it
    op: Op
    text: str
    label: str = ""


@dataclass
class Row:
    group: str
    name: str
    marks: list[Mark] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)  # of an mbarrier


class Chart:
    """Its columns are the moments at which something happens, so it shows order and not duration."""

    def __init__(self, pipeline: Pipeline, session: Session) -> None:
        self.block, self._pipeline, self._arrays = session.block, pipeline, session.arrays
        self._layout, self._lines = session.replay.layout, session.lines
        barriers = [each for place, each in pipeline.barriers.items() if place.block == self.block]
        barriers.sort(key=lambda each: _order(each.place))
        stages, self.barriers = self._stages(), {each.place: self._phases(each) for each in barriers}
        self._is_whole = max(len(stages), len(barriers)) <= _MOST_ROWS
        self._rows = [*self._warps(), *stages[:_MOST_ROWS], *list(self.barriers.values())[:_MOST_ROWS]]
        self._threads: dict[int, int] = {}  # by time
        for row in self._rows:
            for mark in row.marks:
                self._threads.setdefault(mark.start, mark.thread)
        for row in self._rows:
            for mark in row.marks:
                self._threads.setdefault(mark.end or mark.start, mark.thread)
        self.times = sorted(self._threads)

    def column_at(self, time: int) -> int:
        """The one that comes next."""
        return bisect.bisect_right(self.times, time)

    def thread_at(self, column: int) -> int:
        return self._threads[self.times[column]]

    def describe(self, time: int) -> Json:
        """The columns around a moment. The window turns by halves, as the timeline's does."""
        now, half = self.column_at(time), _PICTURED_EVENTS // 2
        first = max(0, min((now - half // 2) // half * half, len(self.times) - _PICTURED_EVENTS))
        stop = min(first + _PICTURED_EVENTS, len(self.times))
        low, high = (self.times[first], self.times[stop - 1]) if self.times else (0, 0)
        rows = [
            {
                "group": row.group,
                "name": row.name,
                "state": state_of(row, time),
                "marks": [self._mark(m) for m in row.marks if m.start <= high and (m.end is None or m.end >= low)],
            }
            for row in self._rows
        ]
        cuts = ["The launch goes on past the last event that is kept."] * bool(self._pipeline.cut_at)
        cuts += [f"Only the first {_MOST_ROWS} stages and mbarriers are drawn."] * (not self._is_whole)
        return {
            "first": first,
            "stop": stop,
            "events": len(self.times),
            "now": now,
            "rows": rows,
            "cut": " ".join(cuts),
        }

    def _mark(self, mark: Mark) -> Json:
        return {
            "kind": mark.kind,
            "from": self.column_at(mark.start - 1),
            "to": None if mark.end is None else self.column_at(mark.end - 1),
            "isEndless": mark.end is None and not mark.label and not self._pipeline.cut_at,
            "thread": mark.thread,
            "line": self._lines[mark.op.line],
            "text": mark.text,
            "label": mark.label,
        }

    def _warps(self) -> list[Row]:
        """Neighbours that do the same share a row."""
        width = self._layout.block_width
        acts: list[list[Act]] = [[] for _ in range(width // WARP)]
        for act in self._pipeline.acts:
            if act.thread // width == self.block:
                acts[act.thread % width // WARP].append(act)
        rows = []
        for _, alike in itertools.groupby(
            range(len(acts)), lambda warp: [(act.op, act.start, act.end, act.barrier) for act in acts[warp]]
        ):
            first, *others = alike
            name = f"warps {first}\u2013{others[-1]}" if others else f"warp {first}"
            rows.append(Row("warps", name, [self._act(act) for act in acts[first]]))
        return rows

    def _act(self, act: Act) -> Mark:
        does, on = act.op.effects, f"`{self._name(act.barrier.place)}`" if act.barrier else ""
        work = "a copy" if does.unit in (Unit.INBOUND, Unit.OUTBOUND) else "products"
        kind, text = str(act.kind), "is at a barrier"
        if act.kind == "start":
            assert does.unit is not None
            kind, text = _DOINGS[does.unit][0], f"starts {work}"
        elif act.kind == "wait":
            text = f"waits for {on or ('the cluster' if not does.unit else 'its ' + work.replace('a copy', 'copies'))}"
        elif act.kind == "arrive":
            verbs = {Action.SIGNAL: "has the tensor core arrive at", Action.COUNT_BYTES: "counts bytes at"}
            text = f"{verbs.get(does.action, 'arrives at')} {on}"
        return Mark(kind, act.start, act.end, act.thread, act.op, text)

    def _stages(self) -> list[Row]:
        """A stage is the memory that the copies of one mbarrier fill. Other tiles each get a row too."""
        works = [(work, each) for work in self._pipeline.works for each in work.extents if each.block == self.block]
        filled: defaultdict[Barrier | None, set[Extent]] = defaultdict(set)
        for work, extent in works:
            if work.op.effects.unit is Unit.INBOUND:
                filled[work.barrier].add(extent)
        stages = list(dict.fromkeys(tuple(_merged(extents, 1)) for extents in filled.values()))
        known = [each for stage in stages for each in stage]
        units = dict.fromkeys(work for work, _ in works if work.op.effects.unit)
        others = {extent for work in units for extent in _merged(work.extents, 1) if extent.block == self.block}
        stages += [(each,) for each in _merged((e for e in others if not any(map(e.overlaps, known))), 0)]
        rows = []
        for stage in sorted(stages, key=lambda extents: _order(extents[0])):
            touched = {extent: any(map(extent.overlaps, stage)) for extent in {extent for _, extent in works}}
            marks = [_work(work) for work in dict.fromkeys(work for work, extent in works if touched[extent])]
            marks.sort(key=lambda mark: (mark.start, -mark.thread))  # the last drawn is the one that a click finds
            rows.append(Row("stages", self._names(stage), marks))
        return rows

    def _phases(self, barrier: Barrier) -> Row:
        starts = [
            change
            for before, change in zip([None, *barrier.changes], barrier.changes, strict=False)
            if before is None or before.phase != change.phase
        ]
        marks = [
            Mark(("even", "odd")[c.state.parity], c.time, after and after.time, c.thread, c.op, "", str(c.phase))
            for c, after in zip(starts, [*starts[1:], None], strict=False)
        ]
        marks = [mark._replace(text=f"phase {mark.label} begins") for mark in marks]
        marks += [
            Mark("arrive", each.time, each.time, each.thread, each.op, f"then {_state(each)}")
            for each in barrier.changes[1:]
        ]
        return Row("mbarriers", self._name(barrier.place), marks, barrier.changes)

    def _names(self, extents: tuple[Extent, ...]) -> str:
        """Compilers keep all tiles in one array, which is named once."""
        names = [self._name(each) for each in extents]
        array = names[0].partition("[")[0]
        return ", ".join(
            [names[0], *(name.removeprefix(array) if name.startswith(f"{array}[") else name for name in names[1:])]
        )

    def _name(self, extent: Extent) -> str:
        """As a subscript, where the bytes are just one."""
        view = self._arrays.view_of(extent.region, extent.start)
        start, size, name = extent.start - view.offset, extent.stop - extent.start, view.element(extent.start)
        if size > 8 and (extent.start, extent.stop) == (view.offset, view.end):
            name = view.name
        elif size > 8 and view.declared is None:
            indices = name.removeprefix(view.name).strip("[]").split(", ")
            for axis in range(len(view.shape)):
                if size == math.prod(view.shape[axis:]) * view.dtype.itemsize and not start % size:
                    name = view.name + f"[{', '.join(indices[:axis])}]" * bool(axis)
                    break
        if size > 8 and name == view.element(extent.start):
            is_flat = len(view.shape) == 1 and name.count("[") == 1
            name = f"{name[:-1]}:{-(-(start + size) // view.dtype.itemsize)}]" if is_flat else f"{name}\u2026"
        return name if extent.block == self.block else f"{name} in {self._layout.block_name(extent.block)}"


def state_of(row: Row, time: int) -> str:
    """Just after a moment."""
    if row.group == "mbarriers":
        count = bisect.bisect_right(row.changes, time, key=lambda change: change.time)
        return _state(row.changes[count - 1]) if count else "not set up"
    lasting = (mark.text for mark in row.marks if mark.start <= time and (mark.end is None or time < mark.end))
    return ", and ".join(dict.fromkeys(lasting))


def _state(change: Change) -> str:
    pending, expected, outstanding, _ = change.state
    lack = f", {outstanding:,} bytes to come" if outstanding > 0 else f", {-outstanding:,} bytes unexpected"
    return f"phase {change.phase}: {expected - pending:,} of {expected:,} arrived" + lack * bool(outstanding)


def _work(work: Work) -> Mark:
    own = ("write", "threads write it") if work.writes else ("read", "threads read it")
    if work.op.effects.action is Action.COPY:
        own = "write", "threads start copies into it"
    kind, text = _DOINGS[work.op.effects.unit] if work.op.effects.unit else own
    return Mark(kind, work.start, work.end, work.thread, work.op, text)


def _order(extent: Extent) -> tuple[int, int]:
    return extent.region.address, extent.start


def _merged(extents: Iterable[Extent], gap: int) -> list[Extent]:
    merged: list[Extent] = []
    for extent in sorted(extents, key=_order):
        merged.append(merged.pop().joined(extent) if merged and merged[-1].overlaps(extent, gap) else extent)
    return merged
