"""What a finished launch tells its caller."""

from __future__ import annotations

from dataclasses import dataclass, field

from ptxlab.base.display import Facade
from ptxlab.base.errors import Finding
from ptxlab.base.info import KernelInfo
from ptxlab.launch.shape import LaunchShape

BACKEND_NAMES = {"sim": "simulator", "gpu": "GPU", "both": "GPU and simulator"}


@dataclass(repr=False, eq=False)
class Execution:
    """A launch that ran to its end, with all that the card says of it."""

    backend: str
    info: KernelInfo
    shape: LaunchShape
    checked: bool = False
    findings: list[Finding] = field(default_factory=list)
    stdout: str = ""
    time_ms: float | None = None
    why_not_gpu: str | None = None
    why_unchecked: str | None = None
    difference: str | None = None
    bytes_moved: int = 0

    @property
    def bandwidth(self) -> float | None:
        """GB/s, if each array is read or written once."""
        return self.bytes_moved / self.time_ms / 1e6 if self.bytes_moved and self.time_ms else None

    def status(self) -> str:
        parts = [f"{self.info.name} on the {BACKEND_NAMES[self.backend]}", describe_shape(self.shape)]
        if self.time_ms is not None:
            parts.append(f"{self.time_ms:.3g} ms" if self.time_ms < 100 else f"{self.time_ms:,.0f} ms")
        if self.bandwidth is not None:
            parts.append(f"{self.bandwidth:.1f} GB/s")
        parts.append("checked" if self.checked else "not checked")
        return " | ".join(parts)

    def notes(self) -> list[str]:
        notes = []
        if self.why_not_gpu:
            notes.append(f"Not on a GPU: {self.why_not_gpu}")
        if self.why_unchecked:
            notes.append(f"Not checked: {self.why_unchecked}")
        if self.backend == "both":
            notes.append(self.difference or "The GPU and the simulator agree.")
        return notes

    def __repr__(self) -> str:
        findings = [finding.render(self.info.source) for finding in self.findings]
        return "\n".join(filter(None, [self.status(), *self.notes(), self.stdout.rstrip("\n"), *findings]))


class Run(Facade[Execution]):
    """A launch that ran to its end.

    `backend` is "sim", "gpu" or "both". `checked` says whether the race and uninitialised-read checks ran, and
    `findings` holds what they found. `stdout` is what the kernel printed. `time_ms` is the kernel's time on a GPU
    (None if the driver cannot tell), and otherwise the time that simulating it took.
    """

    def __init__(self, record: Execution) -> None:
        super().__init__(record)
        self.backend, self.checked, self.findings = record.backend, record.checked, record.findings
        self.stdout, self.time_ms = record.stdout, record.time_ms


def describe_shape(shape: LaunchShape) -> str:
    return f"{shape} ({shape.note})" if shape.note else str(shape)
