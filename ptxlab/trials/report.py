"""What came of a trial, and its plain-text form."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ptxlab.base.errors import Dim3, Error, Finding, LaunchError
from ptxlab.launch.casting import element_text
from ptxlab.launch.expect import Verdict
from ptxlab.launch.plan import Launch
from ptxlab.launch.result import BACKEND_NAMES, Execution, describe_shape
from ptxlab.launch.shape import LaunchShape
from ptxlab.runtime.compiled import CompiledKernel

_WHOLE = 64
_EDGE_ITEMS = 4


@dataclass
class Setup:
    """The inputs and launch shape of one run."""

    values: dict[str, Any]  # for every parameter: a NumPy scalar, an array, or a const's value
    origins: dict[str, str]  # "--args", "set", "resized", "shape", "default", "made up" or "const"
    shape: LaunchShape

    @property
    def grid(self) -> Dim3:
        return self.shape.grid

    @property
    def block(self) -> Dim3:
        return self.shape.block

    @property
    def shared(self) -> int:
        return self.shape.shared


@dataclass
class Output:
    """An array that the kernel writes, or that something is expected of. The masks have its shape."""

    name: str
    type: str
    before: np.ndarray
    after: np.ndarray
    changed: np.ndarray
    unwritten: np.ndarray | None = None
    expected: np.ndarray | None = None
    wrong: np.ndarray | None = None

    def text(self) -> str:
        head = f"{self.name}: {self.type}[{', '.join(map(str, self.after.shape))}] ="
        body = (" " if self.after.ndim < 2 else "\n") + preview(self.after, self.unwritten)
        gaps = 0 if self.unwritten is None else int(self.unwritten.sum())
        return head + body + (f"\n  {gaps:,} of {self.after.size:,} elements never written (-)" if gaps else "")


@dataclass
class Report:
    """Has a `run`, or an `error`."""

    kernel: CompiledKernel
    setup: Setup | None = None
    launch: Launch | None = None  # with the arrays as they were before the run
    backend: str | None = None
    why_not_gpu: str | None = None
    run: Execution | None = None
    error: Error | None = None
    outputs: dict[str, Output] = field(default_factory=dict)
    verdicts: list[Verdict] = field(default_factory=list)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # all of them, after the run

    @property
    def findings(self) -> list[Finding]:
        return self.error.findings if isinstance(self.error, LaunchError) else self.run.findings if self.run else []

    @property
    def stdout(self) -> str:
        return self.error.stdout if isinstance(self.error, LaunchError) else self.run.stdout if self.run else ""

    @property
    def failed(self) -> bool:
        return bool(self.problems())

    def problems(self) -> list[str]:
        """What fails the cell."""
        if self.error is not None and not isinstance(self.error, LaunchError):
            message = str(self.error)
            return [message if message.startswith(("line ", "error: ")) else f"error: {message}"]
        source = self.kernel.info.source
        errors = [finding.render(source) for finding in self.findings if finding.severity == "error"]
        return errors + [_verdict_line(verdict) for verdict in self.verdicts if not verdict.passed]

    def status(self) -> str:
        if self.run is not None:
            passed = all(verdict.passed for verdict in self.verdicts)
            verdict = " | as expected" if passed else " | NOT as expected"
            return self.run.status() + (verdict if self.verdicts else "")
        if self.setup is None or self.backend is None or not isinstance(self.error, LaunchError):
            return f"{self.kernel.name} did not run"
        return f"{self.kernel.name} on the {BACKEND_NAMES[self.backend]} | {describe_shape(self.setup.shape)} | stopped"

    def text(self) -> str:
        source = self.kernel.info.source
        notes = self.run.notes() if self.run else [f"Not on a GPU: {self.why_not_gpu}"] if self.why_not_gpu else []
        lines = [
            self.status(),
            *notes,
            self._inputs_line(),
            self.stdout.rstrip("\n"),
            *(output.text() for output in self.outputs.values()),
            *(finding.render(source) for finding in self.findings if finding.severity != "error"),
            *(_verdict_line(verdict) for verdict in self.verdicts if verdict.passed),
            *self.problems(),
        ]
        return "\n".join(filter(None, lines))

    def _inputs_line(self) -> str:
        if self.setup is None or not self.setup.values:
            return ""
        parts = [
            f"{name}{list(value.shape)}" if isinstance(value, np.ndarray) else f"{name} = {value!s}"
            for name, value in self.setup.values.items()
        ]
        return "Inputs: " + ", ".join(f"{p} ({o})" for p, o in zip(parts, self.setup.origins.values(), strict=True))


def preview(array: np.ndarray, gaps: np.ndarray | None = None) -> str:
    """The array, or its corners if it is large, with a dash for each of the `gaps`."""
    kept = [
        np.arange(n) if array.size <= _WHOLE or n <= 2 * _EDGE_ITEMS else np.r_[: _EDGE_ITEMS + 1, n - _EDGE_ITEMS : n]
        for n in array.shape
    ]
    corners = np.ix_(*kept)
    cells = np.array(list(map(element_text, array[corners].flat)), object).reshape(tuple(map(len, kept)))
    if gaps is not None:
        cells[gaps[corners]] = "-"
    width = max(map(len, cells.flat), default=0) if array.ndim > 1 else 0
    threshold = _WHOLE if array.size <= _WHOLE else 0
    formatter: Any = {"all": lambda cell: cell.rjust(width)}
    return np.array2string(cells, 120, threshold=threshold, edgeitems=_EDGE_ITEMS, formatter=formatter)


def _verdict_line(verdict: Verdict) -> str:
    return f"expect {verdict.text}: {'ok' if verdict.passed else 'FAILED'}, {verdict.message}"
