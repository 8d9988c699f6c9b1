"""Remembers who touched each cell of a region, and when."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from ptxlab.analysis.races.stamps import ACTOR, ASYNC, Cells, Forgotten, Touch, as_array, ranges
from ptxlab.base.errors import BackendError
from ptxlab.ptx.effects import Unit
from ptxlab.sim.lanes import run_starts

BACKLOG_LIMIT = 1 << 20
OVERFLOW_LIMIT = 1 << 18
PAIR_LIMIT = 1 << 20
MAX_CELLS = 1 << 28  # of one array; each takes 9 bytes for each manner of access

Pairs = tuple[np.ndarray, np.ndarray]  # positions among the lanes of an access, each with an earlier access's stamp


class Manner(NamedTuple):
    """What decides whether two accesses that nothing orders are a race."""

    reads: bool
    writes: bool
    scope: Literal["cta", "gpu"] | None = None  # None for a weak access
    size: int = 0  # of a strong access's elements
    is_data: bool = False  # volatile, and not the read of a flag
    is_guess: bool = False  # a weak load whose value a compare-and-swap of the same address expects
    unit: Unit | None = None  # that makes it asynchronously

    @property
    def overwrites(self) -> bool:
        """It is held against all earlier accesses, so it stands for them from then on."""
        return self.writes and not self.scope


READ, WRITE = Manner(True, False), Manner(False, True)


class History:
    """The accesses of one manner to one region. Each cell has its latest; the others that matter overflow.

    A long overflow is cut to a summary unless `thorough`: each cell's lowest and highest thread and latest access.
    """

    def __init__(self, cells: int, manner: Manner, thorough: bool) -> None:
        if 8 * cells > np.iinfo(np.intp).max:  # in a browser, where NumPy would raise ValueError
            raise MemoryError
        self.latest = np.zeros(cells, np.int64)
        self.is_summary = False
        self._manner, self._thorough = manner, thorough
        self._overflowed = np.zeros(cells, bool)
        self._overflow: list[np.ndarray] = []  # each has a row of cells and a row of stamps
        self._overflow_size = 0
        self._overflow_limit = OVERFLOW_LIMIT

    def add(self, cells: Cells, stamps: np.ndarray) -> None:
        if self._manner.overwrites:  # it has been held against the last one
            self.latest[cells] = stamps
            return
        earlier = self.latest[cells]
        # A thread's weak access stands for its earlier ones. But each strong one may have observed a write, and
        # inbound copies end in any order.
        if earlier.any():
            all_count = bool(self._manner.scope) or self._manner.unit is Unit.INBOUND
            self._spill(cells, earlier, (earlier != 0) & (((earlier ^ stamps) & ACTOR != 0) | all_count))
        self.latest[cells] = stamps
        if not isinstance(cells, slice):
            self._spill(cells, stamps, self.latest[cells] != stamps)

    def pairs(self, cells: Cells, own: np.ndarray, settled: Callable[..., np.ndarray]) -> Iterator[Pairs]:
        """The accesses to `cells`, in portions. It may leave out those by the thread in `own`, and `settled` ones.

        `settled(stamps, positions)` must hold for all positions at a cell if it does for the first and the last.
        """
        earlier = self.latest[cells]
        if not earlier.any():
            return
        if (foreign := (earlier ^ own) & ACTOR).any():
            positions = np.flatnonzero((foreign != 0) & (earlier != 0))
            yield positions, earlier[positions]
        if self._overflow and (overflowed := self._overflowed[cells]).any():
            positions, first, end, stamps = self._overflow_at(as_array(cells), np.flatnonzero(overflowed))
            open_ = ~(settled(stamps, positions[first]) & settled(stamps, positions[end - 1]))
            first, counts, stamps = first[open_], (end - first)[open_], stamps[open_]
            step = max(1, PAIR_LIMIT // counts.max(initial=1))
            for start in range(0, len(stamps), step):
                which, places = ranges(first[start : start + step], counts[start : start + step])
                yield positions[places], stamps[start + which]
            if self.is_summary and len(stamps):
                raise Forgotten

    def whole(self, cells: np.ndarray) -> Pairs:
        """Every access to `cells`."""
        if self.is_summary:
            raise Forgotten
        positions = np.flatnonzero(self.latest[cells])
        stamps = self.latest[cells[positions]]
        if not self._overflow:
            return positions, stamps
        by_cell, first, end, more = self._overflow_at(cells, np.flatnonzero(self._overflowed[cells]))
        which, places = ranges(first, end - first)
        return np.concatenate((positions, by_cell[places])), np.concatenate((stamps, more[which]))

    def clear(self, cells: Cells) -> None:
        self.latest[cells] = 0
        if self._overflow and self._overflowed[cells].any():
            self._overflowed[cells] = False
            overflow = self._whole_overflow()
            self._set_overflow(overflow.compress(self._overflowed[overflow[0]], axis=1))
            self.is_summary &= bool(self._overflow)

    def split_cells(self, parts: int) -> None:
        self.latest, self._overflowed = self.latest.repeat(parts), self._overflowed.repeat(parts)
        if self._overflow:
            cells, stamps = self._whole_overflow()
            self._set_overflow(np.stack(((cells[:, None] * parts + np.arange(parts)).ravel(), stamps.repeat(parts))))

    def _spill(self, cells: Cells, stamps: np.ndarray, which: np.ndarray) -> None:
        if which.any():
            cells = as_array(cells)[which]
            self._overflowed[cells] = True
            self._overflow.append(np.array((cells, stamps[which])))
            self._overflow_size += len(cells)
            if self._overflow_size > self._overflow_limit and not self._thorough:
                self._summarize()

    def _summarize(self) -> None:
        overflow = self._whole_overflow()
        cells, stamps = overflow[:, np.argsort(overflow[0], kind="stable")]
        starts = run_starts(cells)
        by_actor = (stamps & ACTOR) << 31 | stamps >> 32
        extremes = [extreme.reduceat(by_actor, starts) for extreme in (np.minimum, np.maximum)]
        kept = [*((each & ACTOR >> 1) << 32 | each >> 31 for each in extremes), np.maximum.reduceat(stamps, starts)]
        self._set_overflow(np.stack((np.tile(cells[starts], len(kept)), np.concatenate(kept))))
        self._overflow_limit = max(OVERFLOW_LIMIT, 2 * self._overflow_size)
        self.is_summary = True

    def _overflow_at(self, cells: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, ...]:
        """The positions sorted by cell; and for each access to one of those cells, its range of them and its stamp."""
        positions = positions[np.argsort(cells[positions], kind="stable")]
        overflow, wanted = self._whole_overflow(), cells[positions]
        self._overflowed[wanted] = False  # for a moment, as a table of the cells wanted
        found, stamps = overflow.compress(~self._overflowed[overflow[0]], axis=1)
        self._overflowed[wanted] = True
        return positions, wanted.searchsorted(found, "left"), wanted.searchsorted(found, "right"), stamps

    def _whole_overflow(self) -> np.ndarray:
        if len(self._overflow) > 1:
            self._overflow = [np.concatenate(self._overflow, axis=1)]
        return self._overflow[0]

    def _set_overflow(self, overflow: np.ndarray) -> None:
        self._overflow, self._overflow_size = [overflow] if overflow.size else [], overflow.shape[1]


class Shadow:
    """The histories of one region. Accesses wait in a backlog until one that could clash with them comes.

    Most never meet one: an input is only read, a histogram only updated atomically. So a long backlog that nobody
    has asked for is forgotten, and if it is asked for after all, the launch must start again with `thorough`.
    """

    def __init__(self, size: int, thorough: bool) -> None:
        self.cell_size = 16
        self.backlogs: dict[Manner, list[Touch] | None] = {}  # None once forgotten
        self._size = -(-size // self.cell_size) * self.cell_size
        self._thorough = thorough
        self._histories: dict[Manner, History] = {}
        self._backlog_sizes: dict[Manner, int] = {}
        self._owners = np.zeros(0, np.int32)

    def refine(self, cell_size: int) -> None:
        if cell_size < self.cell_size:
            # Untouched history costs no memory until it is split.
            if self._histories and self._size // cell_size > MAX_CELLS:
                raise BackendError(
                    f"an array that is accessed in several sizes may have {MAX_CELLS:,} of the smallest, and one has "
                    f"{self._size // cell_size:,}; shrink it, or turn the checks off with `--no-check` or `check=False`"
                )
            for history in self._histories.values():
                history.split_cells(self.cell_size // cell_size)
            self._owners = self._owners.repeat(self.cell_size // cell_size)
            self.cell_size = cell_size

    def claim(self, touch: Touch, blocks: np.ndarray) -> bool:
        """Notes the blocks of a strong access, and says whether each of its cells has had those of one block only."""
        if not len(self._owners):
            self._owners = np.zeros(self._size // self.cell_size, np.int32)
        alone, claims = True, blocks + 1
        for _, part in touch.cells(self.cell_size):
            cells = as_array(part)
            unclaimed = self._owners[cells] == 0
            self._owners[cells[unclaimed]] = claims[unclaimed]
            contested = self._owners[cells] != claims
            self._owners[cells[contested]] = -1
            alone &= not contested.any()
        return alone

    def note(self, manner: Manner, touch: Touch) -> None:
        backlog = self.backlogs.setdefault(manner, [])
        if backlog is None:
            return
        if (
            backlog
            and not manner.scope
            and backlog[-1].is_like(touch)
            and not (backlog[-1].stamp | touch.stamp) & ASYNC
        ):
            backlog[-1] = touch
            return
        backlog.append(touch)
        self._backlog_sizes[manner] = self._backlog_sizes.get(manner, 0) + len(touch.lanes) + 32
        if self._backlog_sizes[manner] > BACKLOG_LIMIT:
            if self._thorough or manner is WRITE or manner in self._histories:
                self.history(manner)
            else:
                self.backlogs[manner] = None

    def has_history(self, manner: Manner) -> bool:
        return manner in self._histories

    def history(self, manner: Manner) -> History:
        backlog = self.backlogs.setdefault(manner, [])
        if backlog is None:
            raise Forgotten
        if manner not in self._histories:
            self._histories[manner] = History(self._size // self.cell_size, manner, self._thorough)
        history = self._histories[manner]
        for touch in backlog:
            stamps = touch.stamps
            for _, cells in touch.cells(self.cell_size):
                history.add(cells, stamps)
        backlog.clear()
        self._backlog_sizes[manner] = 0
        return history
