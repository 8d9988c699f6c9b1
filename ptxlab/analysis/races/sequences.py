"""Strong accesses, and the release sequences that they leave in memory."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ptxlab.analysis.races.stamps import wide
from ptxlab.sim.code.ops import Op

# The rows of a snapshot, which has a column for each lane: up to when it can vouch for its own accesses, its warp's
# and its block's; the clock of what it knows besides; and a clock of what else it releases.
OWN, OF_WARP, OF_BLOCK, KNOWN, ALSO = range(5)
LANE_BITS = 20


@dataclass(eq=False)
class Flags:
    """Stands for a region whose cells are accessed strongly."""

    size: int  # in bytes
    is_shared: bool
    cell_sizes: set[int] = field(default_factory=set)


class Signal(NamedTuple):
    """A strong access."""

    op: Op
    flags: Flags
    cells: np.ndarray
    lanes: np.ndarray
    changed: np.ndarray | None  # of an atomic, whether each lane changed the value; of an mbarrier, ended a phase

    def part(self, which: np.ndarray) -> Signal:
        changed = None if self.changed is None else self.changed[which]
        return Signal(self.op, self.flags, self.cells[which], self.lanes[which], changed)

    def by_cell_and_lane(self) -> np.ndarray:
        return wide(self.cells) << LANE_BITS | self.lanes


class _Released:
    """Snapshots by key. Few are ever asked for, so they are filed only then."""

    def __init__(self) -> None:
        self.unfiled: list[tuple[np.ndarray, np.ndarray]] = []
        self._filed: dict[int, list[int]] = {}

    def update(self, keys: np.ndarray, snapshots: np.ndarray) -> None:
        """Puts in `snapshots` those that are later."""
        for some_keys, some in self.unfiled:
            self._filed.update(zip(some_keys.tolist(), some[:ALSO].T.tolist(), strict=True))
        self.unfiled.clear()
        for position, key in enumerate(keys.tolist()) if self._filed else ():
            if key in self._filed and self._filed[key][OWN] > snapshots[OWN, position]:
                snapshots[:ALSO, position] = self._filed[key]


@dataclass
class Sequences:
    """The release sequences of one size in a region: for each cell, the clock that a read of it would acquire."""

    heads: np.ndarray  # of an mbarrier, that of its completed phases
    open_phases: np.ndarray
    breaks: np.ndarray  # how many sequences have ended
    writers: np.ndarray  # of the last strong write: its block plus 1, negated if that was its scope
    near_heads: dict[int, int] = field(default_factory=dict)  # in global memory, by cell and block
    near_breaks: dict[int, int] = field(default_factory=dict)  # `breaks` when each of those was made
    # By cell and lane, for each reach: the snapshot that the lane last released there, and what it has only read there.
    released: tuple[_Released, ...] = field(default_factory=lambda: (_Released(), _Released()))
    observed: tuple[dict[int, int], ...] = field(default_factory=lambda: ({}, {}))

    def start_batch(self) -> None:
        self.near_heads, self.near_breaks = {}, {}
        self.released, self.observed = (_Released(), _Released()), ({}, {})

    def end(self, cells: np.ndarray) -> None:
        self.heads[cells] = self.open_phases[cells] = 0
        self.breaks[cells] += 1
