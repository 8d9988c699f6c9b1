"""What came of running a program, and its plain-text form."""

from __future__ import annotations

import signal
from dataclasses import dataclass, field

import numpy as np

from ptxlab.base.errors import Error, Finding, LaunchError
from ptxlab.launch.plan import Launch
from ptxlab.programs.sources import Place, SourceFile
from ptxlab.runtime.backends import Result
from ptxlab.runtime.compiled import CompiledKernel

LAUNCHES_LISTED = 1000
HISTORY_BYTES = 1 << 30
SIMULATED_TIMES = "Times that the program measures are the simulator's, and say nothing of a GPU's."


@dataclass
class ProgramFinding:
    finding: Finding
    file: SourceFile
    launch: int | None = None  # the number of the launch that it is about

    def render(self) -> str:
        return f"{self.file.name}: " * bool(self.file.name) + self.finding.render(self.file.text)


@dataclass
class LaunchRecord:
    number: int  # from 1
    kernel: CompiledKernel
    shape: str
    place: Place
    stream: str
    findings: list[Finding] = field(default_factory=list)
    time_ms: float | None = None
    launch: Launch | None = None  # with the memory as it was before; None if it never started, or is not kept
    outcome: Result | LaunchError | None = None
    why_not_kept: str = ""


@dataclass
class ProgramReport:
    backend: str | None = None
    why_not_gpu: str | None = None
    checked: bool = False
    error: Error | None = None  # that kept it from starting, or stopped it
    status: int | None = None  # its exit status, or the negated signal that ended it; None if ptxlab stopped it
    seconds: float = 0.0
    output: str = ""
    findings: list[ProgramFinding] = field(default_factory=list)
    launches: list[LaunchRecord] = field(default_factory=list)
    launch_count: int = 0
    under_way: str | None = None  # the kernel that is being simulated
    measures_time: bool = False
    _held: dict[int, int] = field(default_factory=dict)  # the sizes of the arrays that `launches` keep, by id

    @property
    def errors(self) -> list[ProgramFinding]:
        return [each for each in self.findings if each.finding.severity == "error"]

    @property
    def exit_status(self) -> int:
        """As a shell gives it."""
        if self.status is None or self.error or any(each.finding.kind != "crash" for each in self.errors):
            return 1
        return 128 - self.status if self.status < 0 else self.status

    @property
    def ending(self) -> str:
        if self.status is None:
            return "stopped" if self.seconds else "did not run"
        if self.status >= 0:
            return f"exit status {self.status}"
        return f"ended by {next((each.name for each in signal.Signals if each == -self.status), 'a signal')}"

    def notes(self) -> list[str]:
        notes = [SIMULATED_TIMES] * self.measures_time
        if self.backend == "gpu":
            notes.append("Not checked: on a GPU the program uses NVIDIA's runtime; `--backend sim` checks it.")
        return notes

    def keep(self, record: LaunchRecord, is_notable: bool) -> None:
        """Past the limits, only launches with something new to show are kept."""
        if len(self.launches) >= LAUNCHES_LISTED and not is_notable:
            return
        arrays = [buffer.data for buffer in record.launch.buffers] if record.launch else []
        after = record.outcome.outcome.buffers if isinstance(record.outcome, Result) else []
        owners = (
            each if each.base is None else each.base for each in (*arrays, *after) if isinstance(each, np.ndarray)
        )
        sizes = {id(each): each.nbytes for each in owners if id(each) not in self._held}
        if is_notable or sum(self._held.values()) + sum(sizes.values()) <= HISTORY_BYTES:
            self._held |= sizes
        else:
            record.launch = record.outcome = None
            record.why_not_kept = f"Its memory was not kept: earlier launches hold {HISTORY_BYTES >> 30} GiB."
        self.launches.append(record)
