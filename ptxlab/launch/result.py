"""What a finished launch tells its caller."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ptxlab.base.errors import Finding
from ptxlab.base.info import KernelInfo
from ptxlab.launch.shape import LaunchShape

BACKEND_NAMES = {"sim": "simulator", "gpu": "GPU", "both": "GPU and simulator"}


@dataclass(repr=False, eq=False)
class Run:
    """A launch that ran to its end.

    `backend` is "sim", "gpu" or "both". `checked` says whether the race and uninitialised-read checks ran, and
    `findings` holds what they found. `stdout` is what the kernel printed. `time_ms` is the kernel's time on a GPU
    (None if the driver cannot tell), and otherwise the time that simulating it took.
    """

    backend: str
    _info: KernelInfo
    _shape: LaunchShape
    checked: bool = False
    findings: list[Finding] = field(default_factory=list)
    stdout: str = ""
    time_ms: float | None = None
    _why_not_gpu: str | None = None
    _why_unchecked: str | None = None
    _difference: str | None = None
    _bytes_moved: int = 0

    @property
    def _bandwidth(self) -> float | None:
        """GB/s, if each array is read or written once."""
        return self._bytes_moved / self.time_ms / 1e6 if self._bytes_moved and self.time_ms else None

    def _status(self) -> str:
        parts = [f"{self._info.name} on the {BACKEND_NAMES[self.backend]}", describe_shape(self._shape)]
        if self.time_ms is not None:
            parts.append(f"{self.time_ms:.3g} ms" if self.time_ms < 100 else f"{self.time_ms:,.0f} ms")
        if self._bandwidth is not None:
            parts.append(f"{self._bandwidth:.1f} GB/s")
        parts.append("checked" if self.checked else "not checked")
        return " | ".join(parts)

    def _notes(self) -> list[str]:
        notes = []
        if self._why_not_gpu:
            notes.append(f"Not on a GPU: {self._why_not_gpu}")
        if self._why_unchecked:
            notes.append(f"Not checked: {self._why_unchecked}")
        if self.backend == "both":
            notes.append(self._difference or "The GPU and the simulator agree.")
        return notes

    def __repr__(self) -> str:
        findings = [finding.render(self._info.source) for finding in self.findings]
        return "\n".join(filter(None, [self._status(), *self._notes(), self.stdout.rstrip("\n"), *findings]))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        from ptxlab import notebook

        return notebook.mimebundle(self)


def describe_shape(shape: LaunchShape) -> str:
    return f"{shape} ({shape.note})" if shape.note else str(shape)
