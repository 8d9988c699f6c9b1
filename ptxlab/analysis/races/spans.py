"""How far apart the threads are that two whole instructions bring together at a cell of shared memory.

A loop repeats its accesses with the very same vectors, so this is worked out once, and a warp barrier then settles
a whole instruction with no work for each lane.
"""

from __future__ import annotations

import numpy as np

from ptxlab.analysis.races.shadow import READ, WRITE, Manner, Shadow
from ptxlab.analysis.races.stamps import ASYNC, Touch
from ptxlab.sim.lanes import WARP

_MOST_RIVALS = 4
_REMEMBERED = 64


class Spans:
    def __init__(self) -> None:
        self._known: dict[tuple[int, ...], tuple[int, Touch, Touch]] = {}  # holding the vectors keeps their ids theirs

    def is_harmless(self, shadow: Shadow, manner: Manner, touch: Touch, warp_epochs: np.ndarray) -> bool:
        """Whether a weak access meets only its own thread's in the backlog, or its warp's from before a barrier."""
        rivals = [(earlier, backlog) for earlier, backlog in shadow.backlogs.items() if earlier.writes or manner.writes]
        for earlier, backlog in rivals:
            if (
                earlier not in (READ, WRITE)
                or backlog is None
                or len(backlog) > _MOST_RIVALS
                or shadow.has_history(earlier)
            ):
                return False
        if manner.writes and self._span(touch, touch):
            return False
        for other in (other for _, backlog in rivals for other in backlog or ()):
            span = self._span(touch, other) if manner.writes else self._span(other, touch)
            if span >= WARP or other.stamp & ASYNC or (span and other.stamp >> 32 > warp_epochs.min()):
                return False
        return True

    def _span(self, write: Touch, other: Touch) -> int:
        """The bits in which two lanes differ that meet at a cell: 0 within a thread, and below 32 within a warp."""
        if (write.size, write.count) != (other.size, other.count):
            return WARP
        key = (id(write.index), id(write.lanes), id(other.index), id(other.lanes))
        if key not in self._known:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            span = 0
            if write is not other or not (write.index[1:] > write.index[:-1]).all():
                writers = np.full(max(write.index.max(), other.index.max()) + 1, -1)
                writers[write.index] = write.lanes
                met = writers[other.index]
                span = int(np.bitwise_or.reduce((met ^ other.lanes) * (met >= 0)))
            self._known[key] = span, write, other
        return self._known[key][0]
