"""Lanes that run together, with their registers gathered into dense vectors."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ptxlab.sim.code.ops import Frame, Op, Split
from ptxlab.sim.lanes import BITS, as_bits, pick, reinterpret
from ptxlab.sim.state.batch import Batch
from ptxlab.sim.state.regions import RANK_SHIFT, Region
from ptxlab.sim.state.special import SPECIAL

T = TypeVar("T")

_VECTORS_REMEMBERED = 6


class Remembered(Generic[T]):
    """Something worked out from each of the last few vectors. A register's vector is replaced, never changed."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[np.ndarray, T]] = {}  # holding the vector keeps its id its own

    def get(self, vector: np.ndarray) -> T | None:
        entry = self._entries.get(id(vector))
        return entry and entry[1]

    def put(self, vector: np.ndarray, fact: T) -> T:
        if len(self._entries) >= _VECTORS_REMEMBERED:
            del self._entries[next(iter(self._entries))]
        self._entries[id(vector)] = vector, fact
        return fact

    def __deepcopy__(self, memo: dict[int, object]) -> Remembered[T]:
        return Remembered()


class Located(NamedTuple):
    """An access whose lanes all fell inside one region."""

    region: Region
    offset: int  # added to the register
    unit: tuple[int, int]  # the element's size, and the alignment
    places: np.ndarray  # in bytes from the start of the region
    cells: np.ndarray


class Group(dict[str, np.ndarray]):
    """Maps a register, special register or symbol to its value in each lane.

    A register is gathered on first use and scattered back by `flush`, so straight-line code under a branch
    costs no more than outside one.
    """

    def __init__(self, batch: Batch, frame: Frame, op: Op, lanes: np.ndarray) -> None:
        self.batch = batch
        self.frame = frame
        self.op = op  # under way, or else the next to run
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
            values = pick(self._initial_value(name), self._subset)
        self[name] = self._gathered[name] = values
        return values

    def _initial_value(self, name: str) -> np.ndarray:
        """Of a name that no instruction has written: zero, a special register's value, or a symbol's address."""
        batch, type_ = self.batch, self.frame.routine.body.registers.get(name)
        if type_ is not None:
            return np.zeros(1, bool if type_.kind == "p" else BITS[type_.size])
        if name not in SPECIAL:
            address = np.array([batch.memory.address_of(self.frame, name)], np.uint64)
            if batch.layout.cluster_size > 1 and batch.memory.is_shared(self.frame, name):
                return address | self._initial_value("%cluster_ctarank").astype(np.uint64) << np.uint64(RANK_SHIFT)
            return address
        if name not in batch.special:
            batch.special[name] = np.atleast_1d(np.asarray(SPECIAL[name](batch)).astype(np.uint32, copy=False))
        return batch.special[name]

    def flush(self) -> None:
        for name, values in self.items():
            if values is not self._gathered.get(name):
                self._file.write(name, self._subset, values)
                self._gathered[name] = values

    @property
    def split(self) -> Split:
        return Split(self.frame, self.op, self.lanes)

    @cached_property
    def blocks(self) -> np.ndarray:
        """Each lane's block, counted from the batch's first."""
        return self.lanes // self.batch.block_width

    def greatest(self, values: np.ndarray) -> int:
        """Read as unsigned."""
        known = self._greatest.get(values)
        return self._greatest.put(values, int(np.maximum.reduce(as_bits(values)))) if known is None else known

    def rows(self, per_lane: bool, stride: int) -> np.ndarray:
        """Where each lane's own copy starts in memory that has one copy of `stride` elements a lane, or a block."""
        if (per_lane, stride) not in self._rows:
            self._rows[per_lane, stride] = (self.lanes if per_lane else self.blocks) * stride
        return self._rows[per_lane, stride]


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


Reader = Callable[[Group], np.ndarray]
Writer = Callable[[Group, np.ndarray], None]
