"""The memory behind `malloc` and `free`."""

from __future__ import annotations

import bisect
import copy
from typing import NamedTuple

import numpy as np

from ptxlab.base.errors import BackendError
from ptxlab.sim.lanes import BITS
from ptxlab.sim.state.regions import Region, Space, View

HEAP_BYTES = 8 << 20  # as on a GPU whose limit has not been raised
MAX_ALLOCATED = 256 << 20
_FIRST_REGION_BYTES = 1 << 16
_ARENA_SPACING = 1 << 32
_GRANULE = 16  # the alignment of allocations
_LEAST_GAP, _GREATEST_GAP = 64, 4096  # after an allocation come as many unused bytes as it has, within these


class Allocation(NamedTuple):
    arena: int  # the number of its region
    address: int
    size: int
    allocated: str  # "on line 3"
    freed: str | None = None  # "thread 0 freed them on line 5"

    def __deepcopy__(self, memo: dict[int, object]) -> Allocation:
        return self

    @property
    def name(self) -> str:
        return f"the {self.size:,} byte{'s' * (self.size != 1)} that `malloc` gave {self.allocated}"


class Heap:
    """No address is given out twice, so a stale pointer never reaches a new owner's memory."""

    def __init__(self, space: Space, start: int | None = None) -> None:
        """`start` is the address of a heap that outlasts its launch."""
        self.limit = HEAP_BYTES
        self._space, self._start = space, start
        self._allocations: list[Allocation] = []  # by address
        self._arenas: list[Region] = []
        self.usable: dict[Region, np.ndarray] = {}  # for each granule, how many of its first bytes are allocated
        self._in_use = self._reserved = 0
        self._next = self._end = 0

    def copy_into(self, space: Space) -> Heap:
        heap = copy.deepcopy(self, {id(self._space): space})
        for arena in heap.usable:
            space.add_at(arena, arena.address)
        return heap

    def allocate(self, size: int, place: str) -> int:
        """An address, or 0 if the heap is full."""
        rounded = _rounded(size)
        if self._in_use + rounded > self.limit:
            return 0
        stretch = rounded + min(max(rounded, _LEAST_GAP), _GREATEST_GAP)
        if self._next + stretch > self._end:
            self._grow(stretch)
        allocation = Allocation(len(self._arenas) - 1, self._next, size, place)
        self._allocations.append(allocation)
        granules = self._granules(allocation)
        granules[:], granules[-1] = _GRANULE, size + _GRANULE - rounded
        self._next += stretch
        self._in_use += rounded
        return allocation.address

    def release(self, address: int, by: str) -> str | None:
        """What is wrong with freeing that address, if anything."""
        if not address:
            return None
        number = self._last_from(address)
        allocation = self._allocations[number] if number >= 0 else None
        if allocation is None or address > allocation.address + allocation.size:
            return f"frees {address:#x}, which `malloc` did not give"
        if address != allocation.address:
            return f"frees a pointer to byte {address - allocation.address:,} of {allocation.name}, not to their start"
        if allocation.freed:
            return f"frees {allocation.name} a second time: {allocation.freed}"
        self._allocations[number] = allocation._replace(freed=by)
        self._granules(allocation)[:] = 0
        self._in_use -= _rounded(allocation.size)
        return None

    def unallocated(self, region: Region, offsets: np.ndarray, size: int) -> np.ndarray:
        """Which accesses of `size` bytes are not wholly inside an allocation."""
        usable, last = self.usable[region], offsets + (size - 1)
        return (usable[offsets // _GRANULE] == 0) | (usable[last // _GRANULE] <= last % _GRANULE)

    def describe(self, address: int) -> str:
        """A stray address, in terms of the nearest allocation."""
        number = self._last_from(address)
        meant = min(
            self._allocations[max(number, 0) : number + 2],
            key=lambda each: max(each.address - address, address - each.address - each.size),
        )
        byte = f"byte {address - meant.address:,} of {meant.name}"
        if meant.freed:
            return f"{byte}, after `free`: {meant.freed}"
        return f"past the end, from {byte}" if 0 <= address - meant.address < meant.size else byte

    def _last_from(self, address: int) -> int:
        return bisect.bisect_right(self._allocations, address, key=lambda each: each.address) - 1

    def _granules(self, allocation: Allocation) -> np.ndarray:
        region = self._arenas[allocation.arena]
        first = (allocation.address - region.address) // _GRANULE
        return self.usable[region][first : first + _rounded(allocation.size) // _GRANULE]

    def _grow(self, least: int) -> None:
        if self._reserved >= MAX_ALLOCATED:
            raise BackendError(f"the simulator lets kernels `malloc` {MAX_ALLOCATED:,} bytes in all, freed or not")
        size = max(least, min(max(self._reserved, _FIRST_REGION_BYTES), MAX_ALLOCATED - self._reserved))
        region = Region.blank("global", size, [View("heap", BITS[1], (size,))])
        if self._start is None:
            self._space.add(region)
        else:
            self._space.add_at(region, self._start + len(self._arenas) * _ARENA_SPACING)
        self._arenas.append(region)
        self.usable[region] = np.zeros(size // _GRANULE, np.uint8)
        self._reserved += size
        self._next, self._end = region.address, region.address + size


def _rounded(size: int) -> int:
    return max(1, -(-size // _GRANULE)) * _GRANULE
