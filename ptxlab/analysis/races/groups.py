"""Bulk stores and `wgmma` end in the groups that their threads commit."""

from __future__ import annotations

import numpy as np

from ptxlab.ptx.effects import Action, Unit
from ptxlab.ptx.tree import Integer
from ptxlab.sim.code.ops import Op

_MOST_SPARED = 63  # groups that a wait may leave unfinished; with more, it is taken to finish none


class Groups:
    def __init__(self, width: int, waits: list[Op]) -> None:
        self._width, self._depth = width, 1 + min(_MOST_SPARED, max(map(_spared, waits), default=0))
        self._commits: dict[Unit | None, np.ndarray] = {}  # the times of each lane's last few, newest first

    def commit(self, op: Op, lanes: np.ndarray, time: int) -> None:
        commits = self._of(op)
        commits[1:, lanes], commits[0, lanes] = commits[:-1, lanes], time

    def ended(self, op: Op, lanes: np.ndarray, time: int) -> np.ndarray:
        """For each lane of a wait, the time up to which its work has now ended; 0 if none has."""
        assert op.effects.action is Action.AWAIT
        if not op.instruction.operands:
            return np.full(len(lanes), time, np.int64)
        return self._of(op)[_spared(op), lanes] if _spared(op) < self._depth else np.zeros(len(lanes), np.int64)

    def _of(self, op: Op) -> np.ndarray:
        if op.effects.unit not in self._commits:
            self._commits[op.effects.unit] = np.zeros((self._depth, self._width), np.int64)
        return self._commits[op.effects.unit]


def _spared(wait: Op) -> int:
    return next((each.value for each in wait.instruction.operands if isinstance(each, Integer)), 0)
