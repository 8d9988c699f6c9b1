"""The order that barriers of whole blocks and warps give, which needs no clocks."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ptxlab.analysis.races.stamps import ACTOR
from ptxlab.sim.lanes import WARP
from ptxlab.sim.state.events import Rendezvous


class Extent(NamedTuple):
    """Of a batch."""

    first_thread: int
    width: int
    block_width: int
    scope_width: int  # a cluster's


class Epochs:
    """When each block and each warp last met at a barrier of all its threads."""

    def __init__(self, extent: Extent) -> None:
        self.extent = extent
        self.block = np.zeros(extent.width // extent.block_width, np.int64)
        self.warp = np.zeros(extent.width // WARP, np.int64)

    def advance(self, meeting: Rendezvous, time: int) -> None:
        times = self.block if meeting.level == "block" else self.warp
        times[meeting.sets if len(meeting.lanes) < self.extent.width else slice(None)] = time

    def cover_block(self, stamps: np.ndarray, lanes: np.ndarray) -> np.ndarray:
        """For each pair, whether the stamped access came before a barrier of the lane's whole block."""
        first_thread, _, block_width, _ = self.extent
        blocks = lanes // block_width
        return (((stamps & ACTOR) - first_thread) // block_width == blocks) & (stamps >> 32 <= self.block[blocks])

    def cover(self, stamps: np.ndarray, lanes: np.ndarray) -> np.ndarray:
        """The same, or before one of its whole warp, or in its own thread."""
        theirs, times = (stamps & ACTOR) - self.extent.first_thread, stamps >> 32
        apart, blocks = (theirs ^ lanes).view(np.uint64), lanes // self.extent.block_width
        covered = (times <= self.block[blocks]) & (theirs // self.extent.block_width == blocks)
        if (in_warp := apart < WARP).any():
            covered |= (apart == 0) | (in_warp & (times <= self.warp[lanes >> 5]))
        return covered
