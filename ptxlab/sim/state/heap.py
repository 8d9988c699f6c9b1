"""The memory behind `malloc` and `free`."""

from __future__ import annotations

from ptxlab.base.errors import BackendError
from ptxlab.sim.lanes import BITS
from ptxlab.sim.state.regions import Region, Space, View

HEAP_BYTES = 8 << 20  # as on a GPU whose limit has not been raised
MAX_ALLOCATED = 256 << 20
_FIRST_REGION_BYTES = 1 << 16
_ALIGNMENT = 16


class Heap:
    """No address is given out twice: to the race check, its second owner would seem to clash with its first."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._sizes: dict[int, int] = {}  # by address
        self._in_use = self._reserved = 0
        self._next = self._end = 0

    def allocate(self, wanted: int) -> int:
        """An address, or 0 if the heap is full."""
        size = max(1, -(-wanted // _ALIGNMENT)) * _ALIGNMENT
        if self._in_use + size > HEAP_BYTES:
            return 0
        if self._next + size > self._end:
            self._grow(max(size, self._reserved, _FIRST_REGION_BYTES))
        address, self._next = self._next, self._next + size
        self._sizes[address] = size
        self._in_use += size
        return address

    def release(self, address: int) -> bool:
        """Whether the address was one to free."""
        size = self._sizes.pop(address, 0)
        self._in_use -= size
        return bool(size) or not address

    def _grow(self, size: int) -> None:
        if self._reserved >= MAX_ALLOCATED:
            raise BackendError(f"the simulator lets one launch `malloc` {MAX_ALLOCATED:,} bytes in all, freed or not")
        size = min(size, max(MAX_ALLOCATED - self._reserved, HEAP_BYTES))
        region = self._space.add(Region.blank("global", size, [View("heap", BITS[1], (size,))]))
        self._reserved += size
        self._next, self._end = region.address, region.address + size
