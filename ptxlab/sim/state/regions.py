"""Simulated memory: one region for each array or variable, set far apart so that a stray address hits none."""

from __future__ import annotations

import bisect
import copy
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ptxlab.ptx.layout import subscripts
from ptxlab.sim.lanes import BITS
from ptxlab.sim.values.descriptors import Swizzle

# Where each state space appears among generic addresses. Addresses inside these spaces have 32 bits. The bias keeps
# the low half of a generic address from passing for one of them.
WINDOW_BIAS = 1 << 31
WINDOWS = {
    space: window << 32 | WINDOW_BIAS
    for space, window in {"shared": 0x7F01, "local": 0x7F02, "const": 0x7F03, "param": 0x7F04}.items()
}
# In a cluster, a shared address also says which block's memory it is in, by these bits, as it does on a GPU.
RANK_SHIFT = 24
RANK_BITS = 0x7F << RANK_SHIFT
_GAPS = {"global": 1 << 40, "shared": 1 << 18, "local": 1 << 12, "const": 1 << 18, "param": 1 << 16}
_SPACE_OF_WINDOW = {start >> 32: space for space, start in WINDOWS.items()}
_ALIGNMENT = 1024


def space_of(generic_address: int) -> str:
    return _SPACE_OF_WINDOW.get(generic_address >> 32, "global")


@dataclass(frozen=True)
class View:
    """A named array inside a region."""

    name: str
    dtype: np.dtype
    shape: tuple[int, ...]
    offset: int = 0
    declared: np.dtype | None = None  # its type in C, whose elements may be structs
    swizzle: int = 0  # in bytes

    @property
    def extents(self) -> tuple[int, ...]:
        return self.shape if self.declared is None else self.declared.shape

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def swizzled(self, offset: Any) -> Any:
        """From where a byte would lie with no swizzle to where it does lie, or back."""
        return Swizzle(self.swizzle).apply(offset) if self.swizzle else offset

    def element(self, offset: int) -> str:
        """The element at a byte offset into the region, as source would spell it. It may lie outside the array."""
        if self.declared is not None:
            return self.name + subscripts(self.declared, offset - self.offset)
        if not self.shape:
            return self.name
        first = (self.swizzled(offset) - self.offset) // self.dtype.itemsize
        rest: list[int] = []
        for extent in reversed(self.shape[1:]):
            first, index = divmod(first, max(extent, 1))
            rest.insert(0, index)
        return f"{self.name}[{', '.join(map(str, (first, *rest)))}]"


@dataclass(eq=False)
class Region:
    """`size` bytes in one state space. `data` holds a copy for each block if shared, and for each lane if local."""

    space: str
    size: int
    views: list[View]
    data: np.ndarray
    stride: int = 0  # bytes from one copy to the next
    address: int = 0  # in its own space
    borrowed: bool = False  # `data` is the caller's, to be copied before the first write
    written: np.ndarray | None = None  # a flag for each byte, if asked for
    starts_unset: bool = False  # the bytes that are not `written` hold no value
    touched: dict[str, np.ndarray] | None = None  # if asked for: by kind of access, a flag for each byte
    declared: tuple[str, int] | None = None  # a variable's symbol, and the alignment that it is sure to have
    _typed: dict[int, np.ndarray] = field(default_factory=dict)

    @classmethod
    def blank(cls, space: str, size: int, views: list[View], copies: int | None = None) -> Region:
        stride = _padded(size)
        return cls(space, size, views, np.zeros(stride * (copies or 1), np.uint8), stride if copies else 0)

    def __deepcopy__(self, memo: dict[int, object]) -> Region:
        data = self.data if self.borrowed else self.data.copy()
        return replace(self, data=data, written=copy.copy(self.written), touched=copy.deepcopy(self.touched), _typed={})

    def elements(self, size: int) -> np.ndarray:
        """All copies, as unsigned integers of `size` bytes."""
        if size not in self._typed:
            self._typed[size] = self.data[: len(self.data) // size * size].view(BITS[size])
        return self._typed[size]

    def own(self) -> None:
        if self.borrowed:
            data = np.concatenate((self.data, np.zeros(_padded(self.size) - self.size, np.uint8)))
            self.data, self.borrowed, self._typed = data, False, {}

    def track_writes(self, so_far: np.ndarray | None = None) -> None:
        self.written = np.zeros(_padded(self.size), np.uint8)
        if so_far is not None:
            self.written[: self.size], self.starts_unset = so_far, True

    def touched_by(self, kind: str) -> np.ndarray:
        assert self.touched is not None
        if kind not in self.touched:
            self.touched[kind] = np.zeros(_padded(self.size), np.uint8)
        return self.touched[kind]

    def view_at(self, offset: int) -> View:
        return min(self.views, key=lambda view: max(view.offset - offset, offset - view.end + 1, 0))

    def element(self, place: int) -> str:
        """The name of the element at a byte of `data`."""
        offset = place % self.stride if self.stride else place
        return self.view_at(offset).element(offset)


def _padded(size: int) -> int:
    return max(32, -(-size // 32) * 32)


class Space:
    """The regions of one state space, by address."""

    def __init__(self, name: str) -> None:
        self.regions: list[Region] = []
        self._gap = _GAPS[name]
        self._borders: list[int] = []  # halfway to the region before
        self._free = self._gap

    def add(self, region: Region, alignment: int = 1) -> Region:
        self._free += -self._free % alignment
        region.address = self._free
        self.regions.append(region)
        self._borders.append(region.address - self._gap // 2)
        self._free += self._gap + -(-region.size // _ALIGNMENT) * _ALIGNMENT
        return region

    def add_at(self, region: Region, address: int) -> Region:
        """For memory whose address the host has chosen. Regions that are added later lie above it."""
        region.address = address
        place = bisect.bisect_left(self.regions, address, key=lambda each: each.address)
        self.regions.insert(place, region)
        self._borders.insert(place, 0)
        for number in range(place, min(place + 2, len(self.regions))):
            start, before = self.regions[number].address, self.regions[number - 1]
            gap = min(self._gap, start - before.address - before.size) if number else self._gap
            self._borders[number] = start - gap // 2
        self._free = max(self._free, address + self._gap + -(-region.size // _ALIGNMENT) * _ALIGNMENT)
        return region

    def nearest(self, address: int) -> Region | None:
        """The region that an address was most likely meant for."""
        place = bisect.bisect_right(self._borders, address)
        return self.regions[place - 1] if place and address < self._free else None
