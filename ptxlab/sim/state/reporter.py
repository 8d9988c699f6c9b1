"""Words a launch's findings, and keeps one of each kind for each line. A thread is `Batch.first_thread + lane`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from ptxlab.base.errors import Dim3, Finding, LaunchError, Severity
from ptxlab.launch.shape import format_point
from ptxlab.sim.code.ops import Op
from ptxlab.sim.state.events import Party

if TYPE_CHECKING:
    from ptxlab.sim.machine.loop import Machine

_PLACES_TOLD = 6


class Reporter:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._findings: dict[tuple[str, int], Finding] = {}
        self._counted: dict[tuple[str, int], np.ndarray] = {}  # the lanes of this batch in each finding's count

    def start_batch(self) -> None:
        self._counted.clear()

    def findings(self) -> list[Finding]:
        """Errors first, then in the order they happened."""
        return sorted(self._findings.values(), key=lambda finding: (finding.severity != "error", finding._time))

    def report(
        self, kind: str, op: Op, lanes: np.ndarray, message: Callable[[], str], severity: Severity = "error"
    ) -> None:
        """Notes a fault of `lanes` and goes on. `message`, about the first of them, is asked for only if it is new."""
        key = (kind, self.line(op))
        known = self._findings.get(key)
        if known is None or (known.severity, severity) == ("warning", "error"):
            self._findings[key] = self._finding(kind, severity, message(), op, lanes, known.count if known else 0)
        if key not in self._counted:
            self._counted[key] = np.zeros(self._machine.batch.width, bool)
        counted = self._counted[key]
        before = np.count_nonzero(counted)
        counted[lanes] = True
        self._findings[key].count += int(np.count_nonzero(counted) - before)

    def stop(self, kind: str, op: Op, lanes: np.ndarray, deed: str) -> NoReturn:
        """Ends the launch because of what `lanes` did. `deed` continues "thread 3 ..."."""
        self._raise(self._finding(kind, "error", f"{self.lane_name(lanes[0])} {deed}", op, lanes, len(lanes)))

    def stop_at_standstill(self, kind: str, cause: str) -> NoReturn:
        """Ends the launch, saying where each group of threads stands."""
        batch, blocks = self._machine.batch, self._machine.setup.grid_size
        positions = self.positions()
        places: dict[str, list[np.ndarray]] = {}
        for doing, party in positions:
            places.setdefault(f"{doing} on {self.line_name(party.op)}", []).append(party.lanes)
        told = []
        for place, parts in list(places.items())[:_PLACES_TOLD]:
            lanes = np.concatenate(parts)
            others = f" and {len(lanes) - 1:,} more are" if len(lanes) > 1 else " is"
            told.append(f"{self.lane_name(lanes.min())}{others} {place}")
        if len(places) > _PLACES_TOLD:
            told.append(f"others stand at {len(places) - _PLACES_TOLD} more places")
        if unstarted := blocks - batch.first_block - batch.blocks:
            told.append(f"{unstarted:,} of {blocks:,} blocks have not started")
        _, op, lanes = positions[0][1]
        self._raise(self._finding(kind, "error", f"{cause}: {'; '.join(told)}", op, lanes, batch.alive_count))

    def positions(self) -> list[tuple[str, Party]]:
        """Where every lane that has not left stands, and what it does there."""
        batch = self._machine.batch
        return [
            *(("running", party) for party in batch.scheduler.parties()),
            *(("looping until memory changes", party) for party, _ in batch.scheduler.resting),
            *(("waiting for the lanes in the mask", party) for party in batch.teams.waiting()),
            *(("waiting for all 32 lanes of the warp", party) for party in batch.scheduler.incomplete.values()),
            *(("waiting at a barrier", party) for party, _ in batch.barriers.waiting()),
        ]

    def coordinates(self, thread: int) -> tuple[Dim3, Dim3]:
        """`ctaid` and `tid`."""
        block, within = divmod(thread, self._machine.block_width)
        return _unravel(block, self._machine.launch.grid), _unravel(within, self._machine.launch.block)

    def thread_name(self, thread: int) -> str:
        launch = self._machine.launch
        block, within = self.coordinates(thread)
        name = f"thread {format_point(within, launch.block)}"
        return name if launch.grid == (1, 1, 1) else f"{name} of block {format_point(block, launch.grid)}"

    def lane_name(self, lane: int) -> str:
        return self.thread_name(self._machine.batch.first_thread + int(lane))

    def line(self, op: Op) -> int:
        """The source line, or failing that the negated PTX line."""
        return self._machine.launch.info.source_lines.get(op.line, -op.line)

    def line_name(self, op: Op) -> str:
        line = self.line(op)
        return f"line {line}" if line > 0 else f"PTX line {-line}"

    def _finding(self, kind: str, severity: Severity, message: str, op: Op, lanes: np.ndarray, count: int) -> Finding:
        machine = self._machine
        block, thread = self.coordinates(machine.batch.first_thread + int(lanes[0]))
        line = machine.launch.info.source_lines.get(op.line)
        return Finding(kind, severity, message, line, op.line, block, thread, count, _time=machine.time)

    def _raise(self, cause: Finding) -> NoReturn:
        raise LaunchError([cause, *self.findings()], self._machine.launch.info.source, "".join(self._machine.stdout))


def _unravel(linear: int, shape: Dim3) -> Dim3:
    return linear % shape[0], linear // shape[0] % shape[1], linear // (shape[0] * shape[1])
