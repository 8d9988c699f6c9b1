"""Lanes that run together, with their registers gathered into dense vectors."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ptxlab.sim.code.ops import Frame, Op, Shared
from ptxlab.sim.instructions.reuse import Remembered
from ptxlab.sim.lanes import bits, pick, reinterpret, spread
from ptxlab.sim.state.events import Party

if TYPE_CHECKING:
    from ptxlab.sim.state.batch import Batch
    from ptxlab.sim.state.regions import Region


class Located(NamedTuple):
    """An access whose lanes all fell inside one region."""

    region: Region
    offset: int  # added to the register
    unit: tuple[int, int]  # the element's size, and the alignment
    places: np.ndarray  # in bytes from the start of the region
    cells: np.ndarray


class RegisterFile:
    """The registers of one frame for a whole batch. Vectors are shared freely and copied before a partial write."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.values: dict[str, np.ndarray] = {}
        self._unshared: set[str] = set()

    def read(self, name: str, lanes: np.ndarray | None) -> np.ndarray:
        values = self.values[name]
        if lanes is not None and len(values) > 1:
            return values.take(lanes)
        self._unshared.discard(name)
        return values

    def write(self, name: str, lanes: np.ndarray | None, new: np.ndarray) -> None:
        # What lanes hold before their first write is undefined, so a first uniform value may as well go to all.
        if lanes is None or (len(new) == 1 and name not in self.values):
            self._unshared.discard(name)
            self.values[name] = new
            return
        if name not in self._unshared:
            old = self.values.get(name)
            self.values[name] = np.zeros(self.width, new.dtype) if old is None else spread(old, self.width).copy()
            self._unshared.add(name)
        values = self.values[name]
        values[lanes] = reinterpret(new, values.dtype)


class Group(dict[str, np.ndarray]):
    """Maps a register, special register or symbol to its value in each lane.

    A register is gathered on first use and scattered back by `flush`, so straight-line code under a branch
    costs no more than outside one.
    """

    def __init__(self, batch: Batch, frame: Frame, op: Op, lanes: np.ndarray) -> None:
        self.batch = batch
        self.frame = frame
        self.op = op  # the next to run
        self.lanes = lanes
        self._subset = None if len(lanes) == batch.width else lanes
        self._file = batch.register_file(frame)
        self._gathered: dict[str, np.ndarray] = {}
        self._rows: dict[tuple[bool, int], np.ndarray] = {}
        self._greatest: Remembered[int] = Remembered()
        self.located: Remembered[Located] = Remembered()  # by the register that holds the address

    def __missing__(self, name: str) -> np.ndarray:
        if name in self._file.values:
            values = self._file.read(name, self._subset)
        else:
            values = pick(self.batch.initial_value(self.frame, name), self._subset)
        self[name] = self._gathered[name] = values
        return values

    def flush(self) -> None:
        for name, values in self.items():
            if values is not self._gathered.get(name):
                self._file.write(name, self._subset, values)
                self._gathered[name] = values

    @property
    def party(self) -> Party:
        return Party(self.frame, self.op, self.lanes)

    @cached_property
    def blocks(self) -> np.ndarray:
        """Each lane's block, counted from the batch's first."""
        return self.lanes // self.batch.block_width

    def greatest(self, values: np.ndarray) -> int:
        """Read as unsigned."""
        known = self._greatest.get(values)
        return self._greatest.put(values, int(np.maximum.reduce(bits(values)))) if known is None else known

    def rows(self, per_lane: bool, stride: int) -> np.ndarray:
        """Where each lane's own copy starts in memory that has one copy of `stride` elements a lane, or a block."""
        if (per_lane, stride) not in self._rows:
            self._rows[per_lane, stride] = (self.lanes if per_lane else self.blocks) * stride
        return self._rows[per_lane, stride]


@dataclass(frozen=True, eq=False)
class Departed(Shared):
    """What lanes held as they left. Kept out of the register file, where it could change what others read as unset."""

    frame: Frame
    lanes: np.ndarray
    values: dict[str, np.ndarray]


class Guarded(Group):
    """The lanes of a group whose guard holds, for the length of one instruction."""

    def __init__(self, whole: Group, guard: np.ndarray) -> None:
        self._whole = whole
        self._which = np.flatnonzero(guard)
        super().__init__(whole.batch, whole.frame, whole.op, whole.lanes[self._which])

    def __missing__(self, name: str) -> np.ndarray:
        self[name] = self._gathered[name] = values = pick(self._whole[name], self._which)
        return values

    def flush(self) -> None:
        for name, values in self.items():
            if values is not self._gathered.get(name):
                merged = np.empty(len(self._whole.lanes), values.dtype)
                merged[:] = reinterpret(self._whole[name], values.dtype)
                merged[self._which] = values
                self._whole[name] = merged
