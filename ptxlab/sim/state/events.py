"""What the simulator tells its observers. Lanes are indices into the running batch, in rising order.

No array in an event is changed afterwards, so an observer may keep it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ptxlab.sim.code.ops import Frame, Op, Split
from ptxlab.sim.state.batch import Batch
from ptxlab.sim.state.group import Group
from ptxlab.sim.state.layout import Layout
from ptxlab.sim.state.regions import Region
from ptxlab.sim.state.reporter import Reporter
from ptxlab.sim.values.descriptors import Swizzle

Registers = tuple[str | None, ...]  # None: an immediate or the sink
AccessKind = Literal["load", "store", "atomic"]


@dataclass(slots=True)
class Access:
    """Lanes about to touch one region: each `count` adjacent elements of `size` bytes."""

    kind: AccessKind
    op: Op
    frame: Frame
    lanes: np.ndarray
    region: Region
    index: np.ndarray  # in elements from the start of `region.data`; of length 1 if all lanes share it
    size: int
    count: int
    destinations: Registers = ()  # for each element, the register that gets it
    sources: Registers = ()  # for each element, the register it comes from
    values: list[np.ndarray] | None = None  # for each element, what a store writes
    is_bulk: bool = False  # a lane touches many elements, and is in `lanes` once for each


class Tile(NamedTuple):
    """A matrix in shared memory that an instruction touches, in chunks of 16 bytes."""

    op: Op
    lane: int  # the first of those that ask for it
    role: str
    region: Region
    chunks: np.ndarray  # a table, as it would lie with no swizzle: in chunks from the start of `region.data`
    swizzle: Swizzle
    per_chunk: int  # elements
    turned: int | None  # if the table's rows run along M or N, and not along K: how long that is


class Copy(NamedTuple):
    """Where the pieces of one lane's bulk copy come from. Places are in bytes from the start of a region's data."""

    lane: int
    target: Region
    places: np.ndarray
    size: int  # of a piece
    source: Region
    origins: np.ndarray  # of the pieces that are `inside`; the rest are a box's filling
    inside: np.ndarray | None


@dataclass
class Exchange:
    """A finished shuffle, vote, match or reduction. Arrays follow `lanes`, the union of the splits."""

    splits: list[Split]
    lanes: np.ndarray
    masks: np.ndarray
    members: np.ndarray  # the bits of the lanes that took part with each
    source: np.ndarray | None  # the lane that a shuffle read
    mismatched: np.ndarray | None  # the mask leaves this lane out, or names one that never came
    unsourced: np.ndarray | None  # the lane that a shuffle read took no part


@dataclass
class Rendezvous:
    """A completed barrier. Lanes with the same number in `sets` met each other."""

    level: Literal["block", "warp", "some"]  # each set is all that is left of a block, of a warp, or neither
    lanes: np.ndarray
    sets: np.ndarray  # the block, the warp, or a lane or block of the set
    waited: np.ndarray | None = None  # False for a lane that signalled and went on; None if all waited
    barrier: int = 0  # which of the block's, if not all waited


class Restart(Exception):
    """Asks for the launch to begin again. An observer may raise it after noting what to do differently."""


class Observer:
    """Override what you need. `batch.time` numbers the instruction under way; findings go to `reporter`."""

    batch: Batch
    reporter: Reporter
    is_screened = False  # it only makes findings, and none in a launch that passes the screen of `sim.native`

    def watches_batch(self) -> bool:
        """If not, compiled code may run `batch`, and then only `start_batch` and `reach` are sure to be called."""
        return True

    def reach(self, op: Op, region: Region) -> None:
        """Compiled code has `op` access `region`, once or more."""

    def start(self, layout: Layout) -> None:
        """The launch begins, or begins again."""

    def start_batch(self) -> None:
        """`batch` is a new one: all lanes of the last have left."""

    def enter(self, frame: Frame, lanes: np.ndarray) -> None:
        """Lanes start the kernel or a function, with fresh registers and local memory."""

    def issue(self, op: Op, group: Group, guard: np.ndarray | None) -> None:
        """`op` is about to run. `guard` is true for the lanes it acts on; of length 1 if they agree."""

    def access(self, access: Access) -> None:
        """Memory is about to be touched."""

    def updated(self, lanes: np.ndarray, changed: Callable[[], np.ndarray]) -> None:
        """An atomic has been made. `changed()` says whether each lane changed the value, or an mbarrier's phase."""

    def tile(self, tile: Tile) -> None:
        """A tile is about to be touched. Its `Access` follows."""

    def copy(self, copy: Copy) -> None:
        """A bulk copy is about to be made. Its `Access` events follow."""

    def map_read(self, op: Op, lane: int, region: Region, offset: int) -> None:
        """A tensor copy takes its map from that byte of a region."""

    def map_fence(self, lanes: np.ndarray, maps: list[int] | None) -> None:
        """Lanes release their writes to the tensor map proxy, or each acquires the map at a generic address."""

    def awaited(self, op: Op, lanes: np.ndarray, region: Region, cells: np.ndarray, done: np.ndarray) -> None:
        """Lanes have asked whether phases have ended. `cells` are the mbarriers, as an `Access` would index them."""

    def hand_over(self, lanes: np.ndarray, giver: Frame, given: Registers, taker: Frame, taken: Registers) -> None:
        """An argument or a result passes between frames."""

    def exchange(self, exchange: Exchange) -> None:
        """Lanes of a warp have swapped values."""

    def arrive(self, lanes: np.ndarray, barrier: int) -> None:
        """Lanes signal a barrier and go on. They turn up later in a `Rendezvous`, as not having waited."""

    def rendezvous(self, rendezvous: Rendezvous) -> None:
        """Lanes have met at a barrier."""

    def cluster_met(self, lanes: np.ndarray) -> None:
        """All the lanes of some clusters have arrived at the cluster's barrier."""

    def cluster_awaited(self, lanes: np.ndarray) -> None:
        """Lanes have waited for that, and go on."""

    def leave(self, op: Op, lanes: np.ndarray) -> None:
        """Lanes have left the kernel."""
