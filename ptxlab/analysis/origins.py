"""Numbers the places where an undefined value is born, so that a vector of numbers can follow it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ptxlab.base.errors import Severity
from ptxlab.base.info import KernelInfo
from ptxlab.sim.code.ops import Op
from ptxlab.sim.state.reporter import Reporter

MARK = np.dtype(np.uint16)
DEFINED, UNSET = 0, 1  # `UNSET` was never written; it becomes an origin at the instruction that first reads it
_FIRST = 2


class _Origin(NamedTuple):
    kind: str
    op: Op
    register: str  # that it read, if any
    is_global: bool  # it read global memory
    lanes: np.ndarray  # those of its latest occurrence
    fault: Callable[[int], str]  # what the lane at that position did


class Origins:
    def __init__(self, info: KernelInfo) -> None:
        self._info = info
        self._marks: dict[tuple[str, Op, str, bool], int] = {}
        self._origins: dict[int, _Origin] = {}

    def mark(
        self, kind: str, op: Op, register: str, lanes: np.ndarray, fault: Callable[[int], str], is_global: bool = False
    ) -> int:
        mark = self._marks.setdefault(
            (kind, op, register, is_global), min(_FIRST + len(self._marks), np.iinfo(MARK).max)
        )
        self._origins[mark] = _Origin(kind, op, register, is_global, lanes, fault)
        return mark

    def are_of_temporaries(self, marks: np.ndarray) -> np.ndarray:
        """Whether each was born in a register that holds no variable."""
        registers = ((mark, origin.register) for mark, origin in self._origins.items())
        return np.isin(marks, [mark for mark, name in registers if name and name not in self._info.variables])

    def reach(self, reporter: Reporter, marks: np.ndarray, lanes: np.ndarray, op: Op, use: str) -> None:
        """Reports, at their origins, the values that `op` is about to use as a store, an address or a branch."""
        for mark in np.unique(marks[marks != DEFINED]).tolist():
            origin, users = self._origins[mark], lanes[marks == mark]
            message = partial(_message, reporter, origin, users[0], op, use)
            reporter.report(origin.kind, origin.op, users, message, self._severity(origin))

    def _severity(self, origin: _Origin) -> Severity:
        """Only global memory is the caller's in a library's kernel, such as Thrust's, which reads ahead by design."""
        is_private = origin.kind == "uninitialized" and not origin.is_global
        return "warning" if is_private and origin.op.line in self._info.library_lines else "error"


def _message(reporter: Reporter, origin: _Origin, lane: int, op: Op, use: str) -> str:
    position = int(np.argmax(origin.lanes == lane))
    thread = reporter.lane_name(origin.lanes[position])
    return f"{thread} {origin.fault(position)}; the value reaches {use} on {reporter.line_name(op)}"
