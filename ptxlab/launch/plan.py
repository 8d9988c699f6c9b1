"""A launch as a back end receives it, and what the back end hands back."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from ptxlab.base.errors import Dim3, Finding
from ptxlab.base.info import KernelInfo
from ptxlab.launch.shape import LaunchShape
from ptxlab.ptx.tree import Module

T = TypeVar("T")

# Work done in slices of some milliseconds. Each yields the fraction done, or None if unknown; `close()` cancels.
Steps = Generator[float | None, None, T]


def finish(steps: Steps[T]) -> T:
    """Run all the slices."""
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        return stop.value
    finally:
        steps.close()


@dataclass(slots=True)
class DeviceMemory:
    """Memory that another library holds on a GPU."""

    address: int
    size: int
    stream: int | None  # to wait on before a launch; None if the owner does not say
    owner: object  # keeps the memory alive
    read_only: bool = False


@dataclass
class Buffer:
    """One allocation. Arguments that overlap share one. A back end never changes host `data`."""

    data: np.ndarray | DeviceMemory  # contiguous bytes (uint8)
    track_writes: bool = False
    address: int | None = None  # on the simulator, of memory that outlasts the launch
    written: np.ndarray | None = None  # a bool for each byte, where some hold no value yet and must not be used
    track_touches: bool = False


@dataclass(frozen=True)
class Pointer:
    """An array argument: C-ordered, from `offset` bytes into `Launch.buffers[buffer]`."""

    name: str
    buffer: int
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Sampling:
    """How a texture or surface object reads its memory."""

    dtype: np.dtype
    channels: int
    extents: tuple[int, ...]  # in texels, x first
    pitch: int  # bytes from one row to the next
    is_surface: bool = False
    is_linear: bool = False  # its filter
    modes: tuple[str, ...] = ("clamp",) * 3  # for each axis: clamp, border, wrap or mirror
    is_normalized: bool = False  # its coordinates run from 0 to 1
    scales: bool = False  # its integers read as floats up to 1

    def __str__(self) -> str:
        channels = f" in {self.channels} channels" * (self.channels > 1)
        shape = "x".join(map(str, self.extents[::-1]))
        return f"{'surface' if self.is_surface else 'texture'} of {shape} {self.dtype}{channels}"


@dataclass(frozen=True)
class Structure:
    """A struct that is passed by value, with the addresses of arrays at some of its offsets."""

    data: bytes
    pointers: dict[int, Pointer]
    maps: tuple[int, ...] = ()  # the offsets of tensor maps, each of which starts with its array's address
    textures: dict[int, Sampling] = field(default_factory=dict)  # by offset: where a handle takes that address's place
    in_memory: bool = False  # a tensor map or a table of pointers in global memory; the parameter is its address


Argument = bytes | Pointer | Structure  # a scalar is its little-endian bytes


def parameter_bytes(argument: Argument, addresses: Sequence[int]) -> bytes:
    """`addresses` says where each buffer is."""
    if isinstance(argument, bytes):
        return argument
    if isinstance(argument, Pointer):
        return (addresses[argument.buffer] + argument.offset).to_bytes(8, "little")
    data = bytearray(argument.data)
    for offset, pointer in argument.pointers.items():
        data[offset : offset + 8] = parameter_bytes(pointer, addresses)
    return bytes(data)


@dataclass
class Launch:
    ptx: str
    module: Module  # parsed from `ptx`
    info: KernelInfo
    grid: Dim3
    block: Dim3
    shared: int
    arguments: list[Argument]  # one for each parameter of the entry
    buffers: list[Buffer]
    timeout: float | None = 10.0
    variables: dict[str, Pointer] = field(default_factory=dict)  # by symbol: the module's that the host holds
    cooperative: bool = False
    chip: int | None = None  # whose tensor cores to simulate, where it is not the target's: 90 for sm_90
    note: str = ""  # what of the shape was chosen by default
    bytes_moved: int = 0  # if each array is read or written once
    cluster: Dim3 | None = None
    textures: dict[int, tuple[int, Sampling]] = field(
        default_factory=dict
    )  # made beforehand; by handle, with an address
    others: list[Pointer] = field(default_factory=list)  # arrays that only pointers in memory lead to
    explain: Callable[[int], str | None] | None = None  # words a stray address that the host knows more about
    heap: Any = None  # what earlier launches have left of the simulator's `malloc`; see `Outcome.heap`

    @property
    def shape(self) -> LaunchShape:
        return LaunchShape(self.grid, self.block, self.shared, self.note, self.cooperative, self.cluster)

    @property
    def on_device(self) -> bool:
        return any(isinstance(buffer.data, DeviceMemory) for buffer in self.buffers)

    @property
    def pointers(self) -> list[Pointer]:
        """Every array: the variables, the arguments and what is inside them, then the others."""
        found = list(self.variables.values())
        for each in self.arguments:
            found += [each] if isinstance(each, Pointer) else [] if isinstance(each, bytes) else each.pointers.values()
        return found + self.others


@dataclass
class Outcome:
    """A launch that ran to its end. One that did not raises `LaunchError`."""

    buffers: list[np.ndarray | None]  # each buffer's final bytes; None where device memory was used in place
    time_ms: float | None
    stdout: str = ""
    findings: list[Finding] = field(default_factory=list)
    written: dict[int, np.ndarray] = field(default_factory=dict)  # tracked buffer -> a bool for each byte
    heap: Any = None
    touched: dict[int, dict[str, np.ndarray]] = field(default_factory=dict)  # the same, by "load", "store" or "atomic"
