"""The device's memory: allocations that last from call to call, each at an address of its own."""

from __future__ import annotations

import bisect
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ptxlab.launch.plan import Sampling
from ptxlab.programs.sources import Place
from ptxlab.programs.wire import PAGE, SHARED_BYTES, STAGE_BYTES, Wire

DEVICE_BYTES = 8 << 30
HEAP_ADDRESS = 0x1000 << 32  # of the kernels' own `malloc`

# Addresses that a process leaves free, so that the host can map some and faults on the others.
_FIRST, _END = 0x2000 << 32, 0x5000 << 32
_GAP = 1 << 28

Kind = Literal[
    "device", "variable", "array", "managed", "pinned", "registered", "text"
]  # the last is the runtime's own


@dataclass(eq=False)
class Allocation:
    kind: Kind
    address: int
    size: int
    name: str
    place: Place | None  # that made it; None for a module's variable
    data: np.ndarray  # empty if it is registered, for then the bytes are the program's
    written: np.ndarray | None = None  # a bool for each byte, until all hold a value
    offset: int | None = None  # in the file that the program maps
    is_lent: bool = False  # a launch keeps `data` and `written` as they are, so a change needs copies
    holds_numbers: bool = False  # and so no padding, as the last kernel to write it saw it
    is_remembered: bool = False  # with a long launch, which need not run again on the same bytes at the same address
    freed: Place | None = None
    touches: list = field(default_factory=list)  # see `streams.py`

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def is_on_device(self) -> bool:
        """The host cannot touch it."""
        return self.kind in ("device", "variable", "array")

    def __str__(self) -> str:
        origin = f" from {self.place}" if self.place and self.place.line else ""
        return f"`{self.name}` ({self.size:,} byte{'s' * (self.size != 1)}{origin})"

    def own(self, replaces_all: bool = False) -> None:
        if self.is_lent:
            self.data = np.empty_like(self.data) if replaces_all else self.data.copy()
            self.written = None if self.written is None else self.written.copy()
            self.is_lent = False

    def settle(self) -> None:
        if self.written is not None and self.written[-1] and self.written.all():
            self.written = None


@dataclass(frozen=True)
class Array:
    """What `cudaMallocArray` makes. Here its rows lie one after another."""

    allocation: Allocation
    sampling: Sampling


@dataclass(frozen=True)
class Texture:
    """A texture object or a surface object."""

    allocation: Allocation
    address: int
    sampling: Sampling


class Memory:
    """An address is not given out again until all have been, so a stale pointer finds the allocation that it had.

    Only a loop that allocates anew for each repeat of a long launch gets the same address back, as it would from CUDA.
    """

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self.live: dict[Allocation, None] = {}
        self.in_use = 0
        self._all: list[Allocation] = []  # by address, with the freed ones
        self._for_repeats: dict[tuple[Place | None, int], int] = {}  # by the allocating line and the size
        self._next_address, self._next_offset = _FIRST, STAGE_BYTES

    def allocate(self, kind: Kind, size: int, name: str, place: Place | None, unset: bool = False) -> Allocation | None:
        """None if there is no room. If it is `unset`, its bytes hold no value until they are written."""
        if self.in_use + size > DEVICE_BYTES:
            return None
        span = -(-size // _GAP) * _GAP + _GAP
        spans = ((each.address, each.size + _GAP) for each in self.live if each.kind != "registered")
        again = self._for_repeats.pop((place, size), None)
        address = _room(again or self._next_address, span, spans, _FIRST, _END, _GAP)
        if address is None:
            return None
        allocation = Allocation(kind, address, size, name, place, np.empty(0, np.uint8))
        if allocation.is_on_device:
            allocation.data, allocation.written = np.zeros(size, np.uint8), np.zeros(size, bool) if unset else None
        elif not self._share(allocation):
            return None
        allocation.is_remembered, self.in_use = address == again, self.in_use + size
        self._next_address = self._next_address if address == again else address + span
        return self._add(allocation, span)

    def register(self, address: int, size: int, name: str, place: Place) -> Allocation:
        return self._add(Allocation("registered", address, size, name, place, np.empty(0, np.uint8)), size)

    def free(self, allocation: Allocation, place: Place) -> None:
        del self.live[allocation]
        if allocation.is_remembered and allocation.kind != "registered":
            self._for_repeats[allocation.place, allocation.size] = allocation.address
        if allocation.kind == "registered":
            self._all.remove(allocation)
        else:
            self.in_use -= allocation.size
        if allocation.offset is not None:
            self._wire.unmap(allocation.address, _pages(allocation.size), allocation.offset)
        allocation.freed, allocation.data, allocation.written = place, np.empty(0, np.uint8), None

    def find(self, address: int) -> Allocation | None:
        """The allocation, live or freed, that an address was most likely meant for. None for the host's own memory."""
        slack = _GAP // 2 if _FIRST - _GAP <= address < _END else 0
        before = bisect.bisect_right(self._all, address + slack, key=lambda each: each.address)
        return self._all[before - 1] if before and address < self._all[before - 1].end + slack else None

    def contents(self, allocation: Allocation) -> np.ndarray:
        """Its bytes as they are now, in an array that will not change."""
        if allocation.kind == "registered":
            return self._wire.read(allocation.address, allocation.size)
        allocation.is_lent = allocation.is_on_device
        return allocation.data if allocation.is_lent else allocation.data.copy()

    def _share(self, allocation: Allocation) -> bool:
        size = _pages(allocation.size)
        spans = ((each.offset, each.size) for each in self.live if each.offset is not None)
        offset = _room(self._next_offset, size, spans, STAGE_BYTES, SHARED_BYTES, PAGE)
        if offset is None or not self._wire.map(allocation.address, size, offset):
            return False
        allocation.offset, self._next_offset = offset, offset + size
        allocation.data = self._wire.shared[offset : offset + allocation.size]
        return True

    def _add(self, allocation: Allocation, span: int) -> Allocation:
        first, last = (
            bisect.bisect_left(self._all, address, key=lambda each: each.address)
            for address in (allocation.address, allocation.address + span)
        )
        self._all[first:last] = [allocation]
        self.live[allocation] = None
        return allocation


def _pages(size: int) -> int:
    return -(-size // PAGE) * PAGE


def _room(start: int, size: int, taken: Iterable[tuple[int, int]], first: int, end: int, unit: int) -> int | None:
    """The first place for `size` from `start` on, or failing that from `first` on, among `taken` starts and sizes."""
    spans = [*sorted(taken), (end, 0)]
    for at in (start, first):
        for begin, length in spans:
            if at + size <= begin:
                return at
            at = max(at, -(-(begin + length) // unit) * unit)
    return None
