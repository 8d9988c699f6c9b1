"""What passes between the notebook and the worker. Both sides import this, so it imports nothing of CUDA."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any, NamedTuple

from ptxlab.base.errors import Dim3, Error
from ptxlab.launch.plan import Argument

GREETING = b"ptxlab worker\n"  # what comes before it on the worker's stdout is Python's start-up noise


@dataclass(frozen=True)
class DeviceInfo:
    ordinal: int
    name: str
    capability: int  # 90 for sm_90
    memory: int
    max_shared: int  # bytes for a block, once opted into
    driver: tuple[int, int]  # the newest CUDA release that the driver supports

    def runs(self, target: str) -> bool:
        """sm_90 runs on any later GPU, sm_100f within its major version, and sm_90a on that GPU alone."""
        number = int(target.removeprefix("sm_").rstrip("af"))
        if target.endswith("a"):
            return number == self.capability
        return number <= self.capability and (not target.endswith("f") or number // 10 == self.capability // 10)


class Call(NamedTuple):
    """A launch without its memory."""

    ptx: str
    entry: str
    grid: Dim3
    block: Dim3
    shared: int
    arguments: list[Argument]
    variables: tuple[tuple[str, int], ...] = ()  # the symbol and buffer of each that the host holds
    cooperative: bool = False
    cluster: Dim3 | None = None


@dataclass(frozen=True)
class Slices:
    """Where the arena has one buffer's bytes before and after the run, and if asked for, which were written."""

    before: slice
    after: slice
    written: slice | None


@dataclass(frozen=True)
class ListDevices:
    """Answered by a `DeviceInfo` for each GPU."""


@dataclass(frozen=True)
class Open:
    """Answered by the GPU's `DeviceInfo`, once it has a context."""

    ordinal: int


@dataclass(frozen=True)
class Job:
    """Answered by the kernel's time and what it printed."""

    ordinal: int
    call: Call
    arena: tuple[int | str, int]  # its key and size
    regions: list[Slices]


Request = ListDevices | Open | Job


class Clock(enum.Enum):
    """Sent around each run of a kernel, so that compiling and copying do not count against the time limit."""

    START = enum.auto()
    STOP = enum.auto()


@dataclass(frozen=True)
class Reply:
    value: Any = None
    error: Error | None = None
    spent: bool = False  # the worker's context may be ruined
