"""Where the lanes of a batch stand while compiled code runs it, as a mask for each warp.

Compiled code moves the lanes that are ready. Those that wait are set aside here, by the scheduler's own rules: at a
barrier that part of their block has not reached, or after so many rounds of a loop that the others get their turn.
"""

from __future__ import annotations

import numpy as np

from ptxlab.sim.code.ops import Frame, Split
from ptxlab.sim.native.frames import flags_of
from ptxlab.sim.native.plan import Plan, Segment
from ptxlab.sim.state.machine import State


class Places:
    def __init__(self, plan: Plan, warps: int, block_warps: int) -> None:
        self._plan, self._block_warps = plan, block_warps
        self.ready = np.zeros(len(plan.segments), np.uint8)
        self.table = np.zeros(len(plan.segments) * warps, np.uint32)
        self.pending = self.table.reshape(-1, warps)
        self.parked: dict[Segment, np.ndarray] = {}
        self.resting: list[tuple[Segment, np.ndarray]] = []

    def clear(self, warps: int) -> None:
        self.pending[self.ready != 0] = self.ready[:] = 0
        self.pending = self.table[: len(self.ready) * warps].reshape(-1, warps)

    def send(self, segment: Segment, masks: np.ndarray) -> None:
        self.pending[segment.number] |= masks
        self.ready[segment.number] = 1

    def remove(self, segment: Segment) -> np.ndarray:
        masks = self.pending[segment.number].copy()
        self.pending[segment.number] = self.ready[segment.number] = 0
        return masks

    def give_back(self, state: State, root: Frame) -> None:
        def own(frame: Frame) -> Frame:
            return own(frame.caller).enter(frame.call, frame.routine) if frame.caller and frame.call else root

        def split(segment: Segment, masks: np.ndarray) -> Split:
            return Split(own(segment.frame), segment.op, np.flatnonzero(flags_of(masks)))

        scheduler = state.scheduler
        for segment, masks in self.parked.items():
            segment.op.run(state, scheduler.resume(*split(segment, masks)))
        scheduler.resting += [(split(*each), None) for each in self.resting]
        for number in np.flatnonzero(self.ready).tolist():
            if self.pending[number].any():
                scheduler.add(*split(self._plan.segments[number], self.pending[number]))

    def wake(self) -> None:
        while self.resting:
            self.send(*self.resting.pop())

    def park(self, barrier: Segment, alive: np.ndarray) -> bool:
        """Sets aside the blocks that are at a barrier in part. Says whether none of them waits at another."""
        here = self.pending[barrier.number]
        uneven = np.where(self._in_blocks(here != alive), here, 0)
        blocks = self._in_blocks(uneven != 0)
        if any(masks[blocks].any() for segment, masks in self.parked.items() if segment is not barrier):
            return False
        self.parked[barrier] = self.parked.get(barrier, 0) | uneven
        here ^= uneven
        return True

    def release(self, alive: np.ndarray) -> np.ndarray:
        """Lets the parked blocks go on that have nobody left to wait for, and flags their warps."""
        released = np.zeros(len(alive), bool)
        for barrier, masks in list(self.parked.items()):
            freed = self._in_blocks(masks != 0) & ~self._in_blocks(masks != alive)
            if freed.any():
                assert barrier.onward is not None
                self.send(barrier.onward, masks * freed)
                masks[freed], released[freed] = 0, True
            if not masks.any():
                del self.parked[barrier]
        return released

    def _in_blocks(self, flags: np.ndarray) -> np.ndarray:
        """For each warp, whether any of its block is flagged."""
        return flags.reshape(-1, self._block_warps).any(axis=1).repeat(self._block_warps)
