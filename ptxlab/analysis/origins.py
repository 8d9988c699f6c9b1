"""Numbers the places where an undefined value is born, so that a vector of numbers can follow it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ptxlab.sim.code.ops import Op
from ptxlab.sim.state.reporter import Reporter

MARK = np.dtype(np.uint16)
DEFINED, UNSET = 0, 1  # `UNSET` was never written; it becomes an origin at the instruction that first reads it
_FIRST = 2


class _Origin(NamedTuple):
    kind: str
    op: Op
    lanes: np.ndarray  # those of its latest occurrence
    fault: Callable[[int], str]  # what the lane at that position did


class Origins:
    def __init__(self) -> None:
        self._marks: dict[tuple[str, Op, str], int] = {}
        self._origins: dict[int, _Origin] = {}

    def mark(self, kind: str, op: Op, subject: str, lanes: np.ndarray, fault: Callable[[int], str]) -> int:
        mark = self._marks.setdefault((kind, op, subject), min(_FIRST + len(self._marks), np.iinfo(MARK).max))
        self._origins[mark] = _Origin(kind, op, lanes, fault)
        return mark

    def reach(self, reporter: Reporter, marks: np.ndarray, lanes: np.ndarray, op: Op, use: str) -> None:
        """Reports, at their origins, the values that `op` is about to use as a store, an address or a branch."""
        for mark in np.unique(marks[marks != DEFINED]).tolist():
            origin, users = self._origins[mark], lanes[marks == mark]
            reporter.report(origin.kind, origin.op, users, partial(_message, reporter, origin, users[0], op, use))


def _message(reporter: Reporter, origin: _Origin, lane: int, op: Op, use: str) -> str:
    position = int(np.argmax(origin.lanes == lane))
    thread = reporter.lane_name(origin.lanes[position])
    return f"{thread} {origin.fault(position)}; the value reaches {use} on {reporter.line_name(op)}"
