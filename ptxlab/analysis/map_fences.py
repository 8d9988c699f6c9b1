"""Finds a tensor copy through a map that the launch has changed, where the copy engine may still have the old one."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict

import numpy as np

from ptxlab.launch.tensor_maps import MAP_ALIGNMENT, MAP_BYTES
from ptxlab.ptx.effects import Action
from ptxlab.sim.code.ops import Op
from ptxlab.sim.state.events import Access, Observer
from ptxlab.sim.state.layout import Layout
from ptxlab.sim.state.regions import Region

_WRITE = np.dtype([("time", np.int64), ("block", np.int64)])
_FENCE = "`fence.proxy.tensormap::generic.{}`"


class MapFenceCheck(Observer):
    """It goes by the order of this run, and takes a fence in any thread of a block for the whole block's."""

    is_screened = True  # compiled code takes no kernel that has a tensor copy

    def start(self, layout: Layout) -> None:
        starts = (op for op in layout.program.ops() if op.effects.action is Action.START)
        self._copies_tensors = any("tensor" in op.instruction.modifiers for op in starts)
        self._writes: dict[int, np.ndarray] = {}  # by a region's address: the last to each place where a map can start
        self._ops: dict[int, Op] = {}  # by time
        self._releases: dict[int, list[int]] = defaultdict(list)  # their times, by block
        self._acquires: dict[tuple[int, int], int] = {}  # the time of the last, by block and map

    def access(self, access: Access) -> None:
        region = access.region
        if not self._copies_tensors or region.space != "global" or access.kind == "load" or access.is_bulk:
            return
        if region.address not in self._writes:
            self._writes[region.address] = np.zeros(-(-region.size // MAP_ALIGNMENT), _WRITE)
        writes, places = self._writes[region.address], access.index // (MAP_ALIGNMENT // access.size)
        writes["time"][places] = self.batch.time
        writes["block"][places] = self._blocks(access.lanes[: len(places)])
        self._ops[self.batch.time] = access.op

    def map_fence(self, lanes: np.ndarray, maps: list[int] | None) -> None:
        blocks = self._blocks(lanes).tolist()
        if maps is None:
            for block in set(blocks):
                self._releases[block].append(self.batch.time)
        else:
            self._acquires.update(dict.fromkeys(zip(blocks, maps, strict=True), self.batch.time))

    def map_read(self, op: Op, lane: int, region: Region, offset: int) -> None:
        if region.space != "global" or region.address not in self._writes:
            return
        lanes = np.array([lane])
        block = int(self._blocks(lanes)[0])
        acquired = self._acquires.get((block, region.address + offset), 0)
        parts = self._writes[region.address][offset // MAP_ALIGNMENT :][: MAP_BYTES // MAP_ALIGNMENT]
        for time, writer in parts[parts["time"] > 0].tolist():
            releases = self._releases_since(time, writer) + self._releases_since(time, block)
            if not releases:
                lack = f"with no release between; put a {_FENCE.format('release')} after that write"
                self._report(op, lanes, region.view_at(offset).name, self._ops[time], lack)
            elif acquired < min(releases):
                lack = f"and its block has not acquired it since the release; put a {_FENCE.format('acquire')} of it"
                self._report(op, lanes, region.view_at(offset).name, self._ops[time], f"{lack} before the copy")

    def _releases_since(self, time: int, block: int) -> list[int]:
        """The first, if there is one."""
        first = bisect_left(self._releases[block], time)
        return self._releases[block][first : first + 1]

    def _blocks(self, lanes: np.ndarray) -> np.ndarray:
        return (lanes.astype(np.int64) + self.batch.first_thread) // self.batch.block_width

    def _report(self, op: Op, lanes: np.ndarray, array: str, write: Op, lack: str) -> None:
        def message() -> str:
            return (
                f"{self.reporter.lane_name(lanes[0])} copies through a tensor map in `{array}` on "
                f"{self.reporter.line_name(op)}, which was changed on {self.reporter.line_name(write)}, {lack}"
            )

        self.reporter.report("race", op, lanes, message)
