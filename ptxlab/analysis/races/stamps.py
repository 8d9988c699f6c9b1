"""An access is known by its stamp, `time << 32 | actor`. An actor is a thread, or that thread's asynchronous side."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

ACTOR = 0xFFFFFFFF  # the mask of a stamp's actor
ASYNC = 1 << 31  # added to a thread's number, for operations that it starts and that are outside its program order

Cells = np.ndarray | slice


class Forgotten(Exception):
    """The answer needs history that was thrown away, so the launch must start again and keep it."""


@dataclass(frozen=True, slots=True)
class Touch:
    """An access, reduced to what the history needs."""

    index: np.ndarray  # one for each lane
    size: int
    count: int
    lanes: np.ndarray
    stamp: int  # of lane 0

    @property
    def stamps(self) -> np.ndarray:
        return self.lanes + np.int64(self.stamp)

    def is_like(self, other: Touch) -> bool:
        """Whether it has the very same vectors, as when a loop repeats an access."""
        return (
            self.index is other.index
            and self.lanes is other.lanes
            and (self.size, self.count) == (other.size, other.count)
        )

    def cells(self, cell_size: int) -> Iterator[tuple[int, Cells]]:
        """For each cell that a lane touches: which of its elements is there, and every lane's cell."""
        parts, index = self.size // cell_size, self.index
        if not parts:
            yield from ((element, (index + element) * self.size // cell_size) for element in range(self.count))
            return
        # Neighbouring lanes often touch neighbouring cells, and a slice costs far less than an index.
        dense = len(index) == 1 or (index[-1] - index[0] == len(index) - 1 and bool((index[1:] > index[:-1]).all()))
        for element in range(self.count):
            for part in range(parts):
                first = element * parts + part
                if dense:
                    yield element, slice(index[0] * parts + first, index[-1] * parts + first + 1, parts)
                else:
                    yield element, index * parts + first if first or parts > 1 else index


def as_array(cells: Cells) -> np.ndarray:
    return np.arange(cells.start, cells.stop, cells.step) if isinstance(cells, slice) else cells


def wide(numbers: np.ndarray) -> np.ndarray:
    """For packing into a key: in a browser, NumPy's indices and counts have only 32 bits."""
    return numbers.astype(np.int64, copy=False)


def changes(*columns: np.ndarray) -> np.ndarray:
    """For each row, whether it differs from the one before. The first does."""
    flags = np.empty(len(columns[0]), bool)
    flags[:1] = True
    if len(flags) > 1:
        np.not_equal(columns[0][1:], columns[0][:-1], out=flags[1:])
        for column in columns[1:]:
            flags[1:] |= column[1:] != column[:-1]
    return flags


def rises(keys: np.ndarray) -> bool:
    return len(keys) < 2 or bool((keys[1:] >= keys[:-1]).all())


def where(flags: np.ndarray) -> np.ndarray | slice | None:
    """An index of the rows that are flagged, which copies nothing if all are. None if none is."""
    count = np.count_nonzero(flags)
    return None if not count else slice(None) if count == len(flags) else flags.nonzero()[0]


def ranges(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The members of many ranges, end to end: which range each is of, and its value."""
    owners = np.arange(len(counts)).repeat(counts.astype(np.intp, copy=False))
    return owners, np.arange(len(owners)) + (starts + counts - counts.cumsum())[owners]
