"""Answers the debugger's tab. `js/src/debug/protocol.ts` lists its commands."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ptxlab.analysis.debugger.breakpoints import Breakpoint, run_to
from ptxlab.analysis.debugger.conditions import Condition
from ptxlab.analysis.debugger.session import Session
from ptxlab.analysis.debugger.why import Why
from ptxlab.analysis.pipeline import Pipeline, has_pipeline
from ptxlab.base.errors import Finding
from ptxlab.launch.plan import Steps
from ptxlab.notebook import moments
from ptxlab.notebook.arrays import ArrayPages
from ptxlab.notebook.pipeline import Chart, state_of
from ptxlab.notebook.result import Json
from ptxlab.ptx.constants import WARP_SIZE
from ptxlab.ptx.effects import Action
from ptxlab.ptx.types import type_name
from ptxlab.trials.report import Output

_WALKS = ("step", "line", "seek", "run", "event")  # after a jump, nearly everything would be marked as changed
_MOST_NOTES = 8


class Debugging:
    """`start` opens a session on the launch that is shown, and gives that launch's findings too."""

    def __init__(self, start: Callable[[], Steps[tuple[Session, list[Finding]]]]) -> None:
        self._start = start
        self._session: Session | None = None
        self._findings: list[Finding] = []
        self._why: Why | None = None
        self._pipeline: Pipeline | None = None
        self._chart: Chart | None = None
        self._left_at: tuple[int, int, int] | None = None  # block, warp and step, to go back to after a new run
        self.pages = ArrayPages()
        # What the page showed before the last move, and what it shows now, to mark the difference.
        self._before: dict[str, Any] = {}
        self._shown: dict[str, Any] = {}

    def forget(self) -> None:
        """The launch has changed."""
        if self._session is not None:
            self._left_at = self._session.block, self._session.warp, self._session.step
        self._session = self._why = self._pipeline = self._chart = None
        self._before, self._shown = {}, {}
        self.pages.describe({})

    def answer(self, command: Json, rows: str, array: str) -> Steps[Json]:
        """Obeys a command, and describes where that leaves the debugger."""
        session = self._session or (yield from self._open())
        was = session.trace, session.time
        extra = yield from self._obey(session, **command)
        if (session.trace, session.time) != was:
            is_walk = command["kind"] in _WALKS and session.trace is was[0]
            self._before, self._shown = self._shown if is_walk else {}, {}
        if command["kind"] == "finding" and (named := _named_element(session, extra.get("note", ""))):
            array, extra["element"] = named
        elif "lane" in extra and (touched := moments.touched_element(session, extra["lane"])):
            name, extra["element"], block = touched
            array = _named_in(session, name, block)
        chart = yield from self._chart_of(session)
        extra["pipeline"] = chart and chart.describe(session.time)
        self._shown[rows] = {}
        listed = moments.variable_rows(session) if rows == "variables" else moments.register_rows(session)
        place = moments.describe_place(session)
        return {**place, "rows": [self._marked(row, rows) for row in listed], **self._memory(session, array), **extra}

    def _open(self) -> Steps[Session]:
        session, self._findings = yield from self._start()
        if self._left_at is not None:
            block, warp, step = self._left_at
            yield from _select(session, block, warp)
            session.move(step)
        self._session = session
        return session

    def _chart_of(self, session: Session) -> Steps[Chart | None]:
        """Of the followed warp's block."""
        layout = session.replay.layout
        if (self._chart is None or self._chart.block != session.block) and has_pipeline(layout.program):
            if self._pipeline is None or self._pipeline.cluster != session.block // layout.cluster_size:
                pipeline = Pipeline(session.block // layout.cluster_size)
                yield from session.replay.watch(pipeline, *session.replay.span(session.block))
                pipeline.close()
                self._pipeline = pipeline
            self._chart = Chart(self._pipeline, session)
        return self._chart

    def _go_to_event(
        self, session: Session, column: int | None = None, by: int = 0, thread: int | None = None
    ) -> Steps[Json]:
        """To just before it, in the warp of `thread` or else in one that takes part."""
        chart = yield from self._chart_of(session)
        if chart is None or not chart.times:
            return {}
        if column is None:
            column = chart.column_at(session.time + 1) if by > 0 else chart.column_at(session.time) - 1
        if column >= len(chart.times):
            session.move_to_time(session.replay.span(session.block)[1])
            return {}
        column = max(0, column)
        block, within = divmod(chart.thread_at(column) if thread is None else thread, session.replay.layout.block_width)
        if by and block != session.block:  # stepping stays in one chart
            block, within = session.block, session.warp * WARP_SIZE
        yield from _select(session, block, within // WARP_SIZE)
        session.move_to_time(chart.times[column] - 1)
        return {"lane": within % WARP_SIZE}

    def _obey(self, session: Session, kind: str, **given: Any) -> Steps[Json]:
        match kind:
            case "step":
                session.move(session.step + given["by"])
            case "line":
                session.move_by_line(given["by"])
            case "seek":
                session.move(given["step"])
            case "select":
                yield from _select(session, given["block"], given["warp"])
            case "run":
                return (yield from _run(session, given["by"], given["breakpoints"]))
            case "event":
                return (yield from self._go_to_event(session, **given))
            case "finding" if given["index"] < len(self._findings):
                finding = self._findings[given["index"]]
                return {"lane": (yield from session.visit_finding(finding)), "note": finding.message}
            case "why":
                time = session.replay.end if given["atEnd"] else session.time
                name, block = _choices(session).get(given["array"], (given["array"], None))
                self._why = yield from session.why(name, (given["index"],), time, block)
                return {"why": moments.describe_why(self._why), **(yield from self._visit(session, 0))}
            case "whyHeld":
                self._why = yield from session.why_held(given["name"], given["lane"])
                return {"why": moments.describe_why(self._why)}
            case "link":
                return (yield from self._visit(session, given["index"]))
        return {}

    def _visit(self, session: Session, index: int) -> Steps[Json]:
        if self._why is None or index >= len(self._why.chain):
            return {}
        link = self._why.chain[index]
        return {"lane": (yield from session.visit(link.block, link.thread, link.time, link.ptx_line))}

    def _marked(self, row: Json, kind: str) -> Json:
        self._shown[kind][row["name"]] = values = row["values"]
        before = self._before[kind].get(row["name"], [""] * WARP_SIZE) if kind in self._before else values
        return {**row, "changed": [old != new for old, new in zip(before, values, strict=True)]}

    def _memory(self, session: Session, name: str) -> Json:
        sources = _choices(session)
        arrays = {name: session.arrays[source] for name, (source, _) in sources.items()}
        choices = [{"name": name, "space": array.space} for name, array in arrays.items()]
        if name not in arrays:
            name = next((name for name, array in arrays.items() if array.space == "shared"), next(iter(arrays), ""))
        if not name:
            return {"arrays": [], "memory": None}
        after = np.atleast_1d(session.memory(sources[name][0], block=sources[name][1])).copy()
        if after.itemsize > 8 or after.dtype.names:  # the table has no column for these
            after = after.view(np.uint8)
        self._shown[f"array {name}"] = after
        before = self._before.get(f"array {name}", after)
        changed = before.view(f"u{after.itemsize}") != after.view(f"u{after.itemsize}")
        (memory,) = self.pages.describe({name: Output(name, type_name(after.dtype), before, after, changed)})
        return {"arrays": choices, "memory": memory, "memoryNotes": self._notes(session, *sources[name])}

    def _notes(self, session: Session, name: str, block: int) -> list[str]:
        """What the numbers alone would not say."""
        array = session.arrays[name]
        if array.view.swizzle:
            return ["As the source indexes it; the Layout tab shows its swizzle."]
        rows = self._chart.barriers if self._chart and block == self._chart.block else {}
        return [
            f"`{row.name}` is an mbarrier, {state_of(row, session.time)}"
            for place, row in rows.items()
            if array.is_in(place.region)
        ][:_MOST_NOTES]


def _choices(session: Session) -> dict[str, tuple[str, int]]:
    """Each array and its block, by the name that the memory pane lists. In a cluster, all blocks' shared ones."""
    arrays = {name: array for name, array in session.arrays.by_name.items() if array.view.end > array.view.offset}
    size = session.replay.layout.cluster_size
    first = session.block - session.block % size
    pairs = [(name, session.block) for name in arrays]
    pairs += [
        (name, block) for block in range(first, first + size) for name in arrays if arrays[name].space == "shared"
    ]
    return {_named_in(session, *pair): pair for pair in pairs}


def _named_element(session: Session, message: str) -> tuple[str, int] | None:
    """An instruction that touches whole tiles has no one address, so only its finding says which element is meant."""
    site = session.trace.site(session.step)
    if site is None or site.op.effects.action not in (Action.START, Action.DEALLOCATE):
        return None
    choices = _choices(session)
    for name, subscript, block in re.findall(r"`([^`\[]+)(\[[\d, \[\]]+)`( in block (?:\d+|\(.*?\)))?", message):
        if label := next((each for each in (name + block, name) if each in choices), None):
            with contextlib.suppress(ValueError):  # it is out of bounds, or part of a struct
                index = tuple(map(int, re.findall(r"\d+", subscript)))
                return label, int(np.ravel_multi_index(index, session.arrays[name].view.shape))
    return None


def _named_in(session: Session, name: str, block: int) -> str:
    return name if block == session.block else f"{name} in {session.replay.layout.block_name(block)}"


def _select(session: Session, block: int, warp: int) -> Steps[None]:
    setup = session.replay.layout
    last_warp = (setup.block_size - 1) // WARP_SIZE
    return session.select(max(0, min(block, setup.grid_size - 1)), max(0, min(warp, last_warp)))


def _run(session: Session, direction: int, breakpoints: list[Json]) -> Steps[Json]:
    """To the nearest breakpoint ahead or behind whose condition holds, or else to that end of the warp's life."""
    is_cuda = session.launch.info.language == "cuda"
    points = [
        Breakpoint(each["line"], each["isSource"], Condition(each["when"], is_cuda) if each["when"].strip() else None)
        for each in breakpoints
    ]
    hit = yield from run_to(session, points, direction)
    if hit is None:
        session.move(session.trace.issued * (direction > 0))
        return {"note": "The condition holds in no thread on the way here."} if any(p.condition for p in points) else {}
    return {} if hit.lane is None else {"lane": hit.lane}
