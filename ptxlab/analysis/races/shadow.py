"""Remembers who touched each cell of a region, and when."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ptxlab.analysis.races.ordering import THREAD
from ptxlab.sim.lanes import run_starts

Cells = np.ndarray | slice

_OVERFLOW_LIMIT = 1 << 18
_PAIR_LIMIT = 1 << 20


@dataclass(frozen=True, slots=True)
class Touch:
    """An access, reduced to what the history needs."""

    index: np.ndarray  # one for each lane
    size: int
    count: int
    lanes: np.ndarray
    stamp: int  # of lane 0

    def cells(self, cell_size: int) -> Iterator[tuple[int, Cells]]:
        """For each cell that a lane covers: which of its elements that is, and every lane's cell."""
        parts, index = self.size // cell_size, self.index
        # Neighbouring lanes often touch neighbouring cells, and a slice costs far less than an index.
        dense = index[-1] - index[0] == len(index) - 1 and bool((index[1:] > index[:-1]).all())
        for element in range(self.count):
            for part in range(parts):
                first = element * parts + part
                if dense:
                    yield element, slice(index[0] * parts + first, index[-1] * parts + first + 1, parts)
                else:
                    yield element, index * parts + first if first or parts > 1 else index


def as_array(cells: Cells) -> np.ndarray:
    return np.arange(cells.start, cells.stop, cells.step) if isinstance(cells, slice) else cells


class History:
    """The accesses of one kind to one region. Each cell has its latest; the others that matter form the overflow."""

    def __init__(self, cells: int) -> None:
        self.latest = np.zeros(cells, np.int64)
        self._overflowed = np.zeros(cells, bool)
        self._overflow: list[np.ndarray] = []  # each has a row of cells and a row of stamps
        self._overflow_size = 0
        self._overflow_limit = _OVERFLOW_LIMIT

    def add(self, cells: Cells, stamps: np.ndarray) -> None:
        earlier = self.latest[cells]
        if earlier.any():
            self._add_to_overflow(cells, earlier, (earlier != 0) & ((earlier ^ stamps) & THREAD != 0))
        self.latest[cells] = stamps
        if not isinstance(cells, slice):
            self._add_to_overflow(cells, stamps, self.latest[cells] != stamps)

    def pairs(self, cells: Cells, stamps: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Positions in `cells`, each with the stamp of an access to that cell by another thread than `stamps` has."""
        earlier = self.latest[cells]
        if not earlier.any():
            return
        if (foreign := (earlier ^ stamps) & THREAD).any():
            positions = np.flatnonzero((foreign != 0) & (earlier != 0))
            yield positions, earlier[positions]
        if self._overflow and (overflowed := self._overflowed[cells]).any():
            yield self._overflow_pairs(as_array(cells), np.flatnonzero(overflowed))

    def clear(self, cells: Cells) -> None:
        self.latest[cells] = 0
        if self._overflow and self._overflowed[cells].any():
            self._overflowed[cells] = False
            overflow = self._whole_overflow()
            self._set_overflow(overflow.compress(self._overflowed[overflow[0]], axis=1))

    def split_cells(self, parts: int) -> None:
        self.latest, self._overflowed = self.latest.repeat(parts), self._overflowed.repeat(parts)
        if self._overflow:
            cells, stamps = self._whole_overflow()
            self._set_overflow(np.stack(((cells[:, None] * parts + np.arange(parts)).ravel(), stamps.repeat(parts))))

    def _add_to_overflow(self, cells: Cells, stamps: np.ndarray, which: np.ndarray) -> None:
        if which.any():
            cells = as_array(cells)[which]
            self._overflowed[cells] = True
            self._overflow.append(np.stack((cells, stamps[which])))
            self._overflow_size += len(cells)
            if self._overflow_size > self._overflow_limit:
                self._thin_overflow()

    def _thin_overflow(self) -> None:
        """Keeps each cell's lowest and highest thread and its latest access. That can hide a race, never invent one."""
        overflow = self._whole_overflow()
        cells, stamps = overflow[:, np.argsort(overflow[0], kind="stable")]
        starts = run_starts(cells)
        by_thread = (stamps & THREAD) << 32 | stamps >> 32
        extremes = [extreme.reduceat(by_thread, starts) for extreme in (np.minimum, np.maximum)]
        kept = [*((each & THREAD) << 32 | each >> 32 for each in extremes), np.maximum.reduceat(stamps, starts)]
        self._set_overflow(np.stack((np.tile(cells[starts], len(kept)), np.concatenate(kept))))
        self._overflow_limit = max(_OVERFLOW_LIMIT, 2 * self._overflow_size)

    def _overflow_pairs(self, cells: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        positions = positions[np.argsort(cells[positions], kind="stable")]
        overflow, wanted = self._whole_overflow(), cells[positions]
        self._overflowed[wanted] = False  # for a moment, as a table of the cells wanted
        relevant = np.flatnonzero(~self._overflowed[overflow[0]])
        self._overflowed[wanted] = True
        overflow_cells, overflow_stamps = overflow[0, relevant], overflow[1, relevant]
        first, end = np.searchsorted(wanted, overflow_cells, "left"), np.searchsorted(wanted, overflow_cells, "right")
        counts = end - first
        if counts.sum() > _PAIR_LIMIT:  # many against many: the first and last lane at a cell stand for the rest
            hit = counts > 0
            return positions[np.concatenate((first[hit], end[hit] - 1))], np.tile(overflow_stamps[hit], 2)
        within = np.arange(counts.sum()) - (np.cumsum(counts) - counts).repeat(counts)
        return positions[first.repeat(counts) + within], overflow_stamps.repeat(counts)

    def _whole_overflow(self) -> np.ndarray:
        if len(self._overflow) > 1:
            self._overflow = [np.concatenate(self._overflow, axis=1)]
        return self._overflow[0]

    def _set_overflow(self, overflow: np.ndarray) -> None:
        self._overflow, self._overflow_size = [overflow] if overflow.size else [], overflow.shape[1]


class Forgotten(Exception):
    """The history asked for was thrown away."""


class Shadow:
    """The histories of one region. Accesses wait in a backlog until one that could clash with them comes.

    Most never meet one: an input is only read, a histogram only updated atomically. So a long backlog that nobody
    has asked for is forgotten, and if it is asked for after all, the launch must start again with `thorough`.
    """

    BACKLOG_LIMIT = 1 << 20

    def __init__(self, size: int, thorough: bool) -> None:
        self.cell_size = 16
        self.backlogs: dict[str, list[Touch] | None] = {}  # by kind; None once forgotten
        self._size = -(-size // self.cell_size) * self.cell_size
        self._thorough = thorough
        self._histories: dict[str, History] = {}
        self._backlog_sizes: dict[str, int] = {}

    def refine(self, cell_size: int) -> None:
        if cell_size < self.cell_size:
            for history in self._histories.values():
                history.split_cells(self.cell_size // cell_size)
            self.cell_size = cell_size

    def note(self, kind: str, touch: Touch) -> None:
        backlog = self.backlogs.setdefault(kind, [])
        if backlog is None:
            return
        backlog.append(touch)
        self._backlog_sizes[kind] = self._backlog_sizes.get(kind, 0) + len(touch.lanes) + 32
        if self._backlog_sizes[kind] > self.BACKLOG_LIMIT:
            if self._thorough or kind in self._histories:
                self.history(kind)
            else:
                self.backlogs[kind] = None

    def history(self, kind: str) -> History:
        backlog = self.backlogs.setdefault(kind, [])
        if backlog is None:
            raise Forgotten
        if kind not in self._histories:
            self._histories[kind] = History(self._size // self.cell_size)
        history = self._histories[kind]
        for touch in backlog:
            stamps = touch.lanes + np.int64(touch.stamp)
            for _, cells in touch.cells(self.cell_size):
                history.add(cells, stamps)
        backlog.clear()
        self._backlog_sizes[kind] = 0
        return history
