"""Words a launch's findings, and keeps one of each kind for each line."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

import numpy as np

from ptxlab.base.errors import Finding, LaunchError, Severity
from ptxlab.base.info import KernelInfo
from ptxlab.sim.code.ops import Op
from ptxlab.sim.state.batch import Batch
from ptxlab.sim.state.group import Group


class Reporter:
    def __init__(self, info: KernelInfo) -> None:
        self.stdout: list[str] = []
        self.stdout_length = 0
        self._info = info
        self._findings: dict[tuple[str, str], Finding] = {}

    def start_batch(self, batch: Batch) -> None:
        self._batch = batch
        self._counted: dict[tuple[str, str], np.ndarray] = {}  # the lanes of this batch in each finding's count

    def findings(self) -> list[Finding]:
        """Errors first, then in the order they happened."""
        return sorted(self._findings.values(), key=lambda finding: (finding.severity != "error", finding.time))

    def report(
        self, kind: str, op: Op, lanes: np.ndarray, message: Callable[[], str], severity: Severity = "error"
    ) -> None:
        """Notes a fault of `lanes` and goes on. `message`, about the first of them, is asked for only if it is new."""
        key = (kind, self.line_name(op))
        known = self._findings.get(key)
        if known is None or (known.severity, severity) == ("warning", "error"):
            self._findings[key] = self._finding(kind, severity, message(), op, lanes, known.count if known else 0)
        if key not in self._counted:
            self._counted[key] = np.zeros(self._batch.width, bool)
        counted = self._counted[key]
        before = np.count_nonzero(counted)
        counted[lanes] = True
        self._findings[key].count += int(np.count_nonzero(counted) - before)

    def stop(self, kind: str, group: Group, fault: str, culprits: np.ndarray | None = None) -> NoReturn:
        """Ends the launch for what the group's lanes do, or those flagged. `fault` continues "thread 3 ..."."""
        lanes = group.lanes if culprits is None else group.lanes[np.broadcast_to(culprits, group.lanes.shape)]
        self.fail(kind, f"{self.lane_name(lanes[0])} {fault}", group.op, lanes, len(lanes))

    def fail(self, kind: str, message: str, op: Op, lanes: np.ndarray, count: int) -> NoReturn:
        cause = self._finding(kind, "error", message, op, lanes, count)
        raise LaunchError([cause, *self.findings()], self._info.source, "".join(self.stdout))

    def lane_name(self, lane: int) -> str:
        return self._batch.layout.thread_name(self._batch.first_thread + int(lane))

    def line_name(self, op: Op) -> str:
        line = self._info.source_lines.get(op.line)
        return f"line {line}" if line else self._info.header_lines.get(op.line, f"PTX line {op.line}")

    def _finding(self, kind: str, severity: Severity, message: str, op: Op, lanes: np.ndarray, count: int) -> Finding:
        batch = self._batch
        block, thread = batch.layout.coordinates(batch.first_thread + int(lanes[0]))
        line = self._info.source_lines.get(op.line)
        return Finding(kind, severity, message, line, op.line, block, thread, count, batch.time)
