"""The registers of a batch as compiled code holds them: a frame for each warp."""

from __future__ import annotations

import numpy as np

from ptxlab.sim.lanes import ALL_LANES, WARP, reinterpret
from ptxlab.sim.native.plan import Plan, set_flag
from ptxlab.sim.native.traced import BOOL

_ALIGNMENT = 64


def masks_of(flags: np.ndarray) -> np.ndarray:
    """From a flag for each lane to a mask for each warp."""
    return np.packbits(flags, bitorder="little").view("<u4")


def flags_of(masks: np.ndarray) -> np.ndarray:
    return np.unpackbits(np.ascontiguousarray(masks).view(np.uint8), bitorder="little").view(bool)


class Frames:
    def __init__(self, plan: Plan, warps: int) -> None:
        self._plan = plan
        held = np.zeros(warps * plan.frame_size + _ALIGNMENT, np.uint8)
        start = -held.ctypes.data % _ALIGNMENT
        self.data = held[start : start + warps * plan.frame_size].reshape(warps, -1)
        self.warps = warps  # in use: the last batch may have fewer

    def start_batch(self, warps: int) -> None:
        self.warps = warps
        self.mark_all(is_set=False)

    def mark_all(self, is_set: bool) -> None:
        for name in self._plan.maybe_unset:
            self._column(set_flag(name))[:] = ALL_LANES * is_set

    def read(self, name: str, lanes: np.ndarray | None = None) -> np.ndarray:
        """A copy."""
        column = self._column(name)
        if self._plan.slots[name].dtype == BOOL:
            return flags_of(column) if lanes is None else flags_of(column)[lanes]
        return column.flatten() if lanes is None else column[lanes >> 5, lanes & 31]

    def write(self, name: str, values: np.ndarray, lanes: np.ndarray | None = None) -> None:
        column, dtype = self._column(name), self._plan.slots[name].dtype
        if dtype == BOOL:
            flags = flags_of(column)
            flags[slice(None) if lanes is None else lanes] = values
            column[:, 0] = masks_of(flags)
        elif lanes is None:
            column[:] = reinterpret(values, dtype).reshape(-1, min(len(values), WARP))
        else:
            column[lanes >> 5, lanes & 31] = reinterpret(values, dtype)

    def _column(self, name: str) -> np.ndarray:
        slot = self._plan.slots[name]
        return self.data[: self.warps, slot.offset : slot.offset + slot.size].view(
            np.uint32 if slot.dtype == BOOL else slot.dtype
        )
