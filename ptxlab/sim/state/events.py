"""What the simulator tells its observers. Lanes are indices into the running batch, in rising order.

No array in an event is changed afterwards, so an observer may keep it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ptxlab.sim.code.ops import Frame, Op, Split
from ptxlab.sim.state.batch import Batch
from ptxlab.sim.state.group import Group
from ptxlab.sim.state.layout import Layout
from ptxlab.sim.state.regions import Region
from ptxlab.sim.state.reporter import Reporter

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
