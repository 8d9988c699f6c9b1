"""Binds each access of compiled code to the region that it points into, when it first runs or strays from the last."""

from __future__ import annotations

import numpy as np

from ptxlab.sim.native.context import Site, Status
from ptxlab.sim.native.coverage import is_covered
from ptxlab.sim.native.plan import Plan
from ptxlab.sim.native.steps import Kind, Step
from ptxlab.sim.state.memory import Memory
from ptxlab.sim.state.regions import WINDOWS, Region, space_of

_LARGEST_REGION = (1 << 31) - 64  # offsets have 32 bits and a sign


class Unrecorded(Exception):
    """An array is about to be written whose reads the screen has not recorded. It will, if the launch starts again."""


class Bindings:
    def __init__(self, plan: Plan, memory: Memory, written_arrays: set[int]) -> None:
        """`written_arrays` has the addresses of those known to be written, and grows."""
        self.table = np.zeros((len(plan.sites) + 1, len(Site)), np.uint64)
        self._plan, self._memory, self._written_arrays = plan, memory, written_arrays
        self._regions: dict[int, Region] = {}  # by site. Holding a region keeps its bytes alive
        self._shadows: dict[Region, tuple[np.ndarray, int]] = {}  # each with the size of its cells
        self._unrecorded: set[Region] = set()

    def forget(self, every_space: bool) -> None:
        """Shared and local memory are new in each batch, and the NumPy engine may move any array."""
        self._unbind([site for site, region in self._regions.items() if every_space or region.stride])
        self._shadows = {region: shadow for region, shadow in self._shadows.items() if not region.stride}

    def bind(self, site: int, address: int) -> Region | Status:
        """The region, or else why compiled code cannot make an access there."""
        step = self._plan.sites[site]
        length, space = step.size * step.count, step.space or space_of(address)
        window = 0 if step.space else WINDOWS.get(space, 0)
        region = self._memory.spaces[space].nearest(address - window)
        if region is None or address % length or not 0 <= address - window - region.address <= region.size - length:
            return Status.FAULT
        if region in self._memory.heap.usable or region.address % length or not _allows(region, step):
            return Status.DOUBT
        if step.kind is not Kind.LOAD and region.borrowed:
            region.own()
            self._unbind_region(region)
        shadow, cell = self._screen(region, step) if self._plan.mode.screens else (None, 1)
        self._regions[site] = region
        self.table[site] = (
            window + region.address,
            region.size - length + 1,
            region.data.ctypes.data,
            region.stride * (space == "shared"),
            region.stride * (space == "local"),
            0 if region.written is None else region.written.ctypes.data,
            not region.stride,
            0 if shadow is None else shadow.ctypes.data,
            cell.bit_length() - 1,
            bool(region.stride) or region.starts_unset,
            0 if region.touched is None else region.touched_by(step.kind.name.lower()).ctypes.data,
        )
        return region

    def is_shadowed(self, site: int) -> bool:
        return bool(self.table[site, Site.SHADOW])

    def note_unwritten(self, region: Region) -> None:
        """Shared and local memory start undefined."""
        if region.stride and region.written is None:
            region.written = np.zeros(len(region.data), np.uint8)

    def _screen(self, region: Region, step: Step) -> tuple[np.ndarray | None, int]:
        self.note_unwritten(region)
        if step not in self._plan.tracked or region.space not in ("global", "shared"):
            return None, 1
        if region.space == "global" and step.kind is not Kind.LOAD:
            self._written_arrays.add(region.address)
            if region in self._unrecorded:
                raise Unrecorded
        elif region.space == "global" and region.address not in self._written_arrays:
            self._unrecorded.add(region)
            return None, 1
        length = step.size * step.count
        if region not in self._shadows:
            self._shadows[region] = np.zeros(-(-len(region.data) // length), np.uint64), length
        shadow, cell = self._shadows[region]
        if length < cell:
            self._unbind_region(region)
            self._shadows[region] = shadow.repeat(cell // length), length
        return self._shadows[region]

    def _unbind_region(self, region: Region) -> None:
        self._unbind([site for site, bound in self._regions.items() if bound is region])

    def _unbind(self, sites: list[int]) -> None:
        for site in sites:
            self.table[site] = 0
            del self._regions[site]


def _allows(region: Region, step: Step) -> bool:
    spaces = {Kind.LOAD: ("const", "param", "local"), Kind.ATOMIC: ()}.get(step.kind, ("local",))
    return region.space in ("global", "shared", *spaces) and len(region.data) <= _LARGEST_REGION and is_covered(region)
