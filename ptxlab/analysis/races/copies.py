"""The `cp.async` copies that their threads have not yet waited for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ptxlab.analysis.races.shadow import Touch
from ptxlab.ptx.effects import Action
from ptxlab.ptx.tree import Integer
from ptxlab.sim.code.ops import Op
from ptxlab.sim.state.regions import Region

_WORD = 4  # copies move whole, aligned words


class Copy(NamedTuple):
    region: Region
    op: Op
    touch: Touch
    groups: np.ndarray  # for each lane, how many groups it had committed before


class Copies:
    def __init__(self, width: int) -> None:
        self._width = width
        self._committed = np.zeros(width, np.int32)
        self._unfinished: list[Copy] = []
        self._stamps: dict[Region, np.ndarray] = {}  # for each word, of the copy on its way there

    def start(self, region: Region, op: Op, touch: Touch) -> None:
        if region not in self._stamps:
            self._stamps[region] = np.zeros(len(region.data) // _WORD, np.int64)
        for _, words in touch.cells(_WORD):
            self._stamps[region][words] = touch.lanes + np.int64(touch.stamp)
        self._unfinished.append(Copy(region, op, touch, self._committed[touch.lanes]))

    def clashes(self, region: Region, touch: Touch) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Positions among the lanes of `touch`, each with the stamp of a copy that may still be writing there."""
        if self._unfinished and region in self._stamps:
            for byte in range(0, touch.size * touch.count, _WORD):
                stamps = self._stamps[region][(touch.index * touch.size + byte) // _WORD]
                if len(positions := np.flatnonzero(stamps)):
                    yield positions, stamps[positions]

    def control(self, op: Op, lanes: np.ndarray) -> list[Copy]:
        """Follows a `cp.async` that copies nothing itself, and gives the copies that it finishes."""
        operands = op.instruction.operands
        if op.effects.action is Action.COMMIT_COPIES:
            self._committed[lanes] += 1
            return []
        finished_below = np.zeros(self._width, np.int32)
        spared = operands[0].value if operands and isinstance(operands[0], Integer) else -1
        finished_below[lanes] = self._committed[lanes] - min(spared, 1 << 30)
        copies, self._unfinished, finished = self._unfinished, [], []
        for copy in copies:
            done = copy.groups < finished_below[copy.touch.lanes]
            if done.any():
                finished.append(_part(copy, done))
                for _, words in finished[-1].touch.cells(_WORD):
                    self._stamps[copy.region][words] = 0
            if not done.all():
                self._unfinished.append(_part(copy, ~done))
        return finished


def _part(copy: Copy, which: np.ndarray) -> Copy:
    touch = replace(copy.touch, index=copy.touch.index[which], lanes=copy.touch.lanes[which])
    return copy._replace(touch=touch, groups=copy.groups[which])
