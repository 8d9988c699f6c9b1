"""A kernel's machine code, with the plan that it follows."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ptxlab.sim.code.program import Program
from ptxlab.sim.native import driver, jit
from ptxlab.sim.native.context import Mode, Row, Status
from ptxlab.sim.native.plan import Plan, Segment
from ptxlab.sim.native.segments import SegmentFunction
from ptxlab.sim.native.steps import Kind

_STOPS = {Kind.CALLBACK: Status.CALLBACK, Kind.FOREIGN: Status.FOREIGN}


class Code:
    def __init__(self, program: Program, mode: Mode, on_written: Callable[[], None]) -> None:
        """`on_written` is called when Python's part of the work is over, and LLVM's begins."""
        self.plan = plan = Plan(program, mode)
        declared: set[str] = set()
        shared = {segment: _shared_routine(segment) for segment in plan.segments}
        functions = [SegmentFunction(plan, segment, declared) for segment in plan.segments if not shared[segment]]
        text = jit.text_of(declared, *functions)
        on_written()
        self._module = jit.compiled(text)
        self.run = jit.entry(driver.run_routine())
        self.rows = np.zeros((len(plan.segments), len(Row)), np.int64)
        for (segment, name), row in zip(shared.items(), self.rows, strict=True):
            row[Row.FUNCTION] = jit.address_of(name) if name else self._module.address(f"segment{segment.number}")
            row[Row.LENGTH], row[Row.WEIGHT] = segment.length, segment.weight
            row[Row.ROOM] = max(segment.length, mode.keeps_registers)  # a debugger's moment is before hidden steps
            row[Row.RESUME] = min([segment.number + 1, *(each.number for each in segment.successors)])
            row[Row.ONWARD] = segment.onward.number if segment.onward else 0
            row[Row.IS_BARRIER] = segment.kind in (Kind.BARRIER, Kind.WARP_BARRIER)
            row[Row.IS_SHARABLE] = not name and not segment.op.loop


def _shared_routine(segment: Segment) -> str | None:
    if segment.kind in _STOPS:
        return driver.stopping_routine(_STOPS[segment.kind])
    return driver.barrier_routine() if segment.kind is Kind.BARRIER else None
