"""What an `mbarrier` holds, and who waits for which. One is a 64-bit word: three 20-bit counts and a phase bit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ptxlab.sim.code.ops import Op, Split
from ptxlab.sim.state.batch import Batch
from ptxlab.sim.state.regions import Region
from ptxlab.sim.state.reporter import Reporter

COUNT = (1 << 20) - 1
EXPECTED, BYTES, PHASE = 20, 40, 63


class Mbarrier(NamedTuple):
    pending: int  # arrivals
    expected: int  # in each phase
    outstanding: int  # bytes; negative if more have come than were expected
    parity: int  # of the phase under way

    @classmethod
    def of(cls, word: int) -> Mbarrier:
        outstanding = ((word >> BYTES) + (COUNT + 1) // 2 & COUNT) - (COUNT + 1) // 2
        return cls(word & COUNT, word >> EXPECTED & COUNT, outstanding, word >> PHASE)


def changed(word: int, arrivals: int = 0, dropped: int = 0, more_bytes: int = 0) -> int:
    pending, expected = (word - arrivals) & COUNT, ((word >> EXPECTED) - dropped) & COUNT
    outstanding, phase = ((word >> BYTES) + more_bytes) & COUNT, word >> PHASE
    if pending == outstanding == 0:
        pending, phase = expected, 1 - phase
    return pending | expected << EXPECTED | outstanding << BYTES | phase << PHASE


class Waits:
    """The mbarrier at which each lane's last wait failed, so that a launch that hangs can say who waits for what."""

    def __init__(self, batch: Batch, reporter: Reporter) -> None:
        self._batch, self._reporter = batch, reporter
        self._cells: dict[tuple[Region, Op], np.ndarray] = {}  # for each lane, the word's index plus 1
        self._expecters: dict[tuple[Region, int], Op] = {}

    def note(self, op: Op, lanes: np.ndarray, region: Region, cells: np.ndarray, done: np.ndarray) -> None:
        if (region, op) not in self._cells:
            self._cells[region, op] = np.zeros(self._batch.width, np.int32)
        self._cells[region, op][lanes] = (cells + 1) * ~done

    def note_expecter(self, op: Op, region: Region, cells: np.ndarray) -> None:
        self._expecters.update(((region, cell), op) for cell in np.unique(cells).tolist())

    def explain(self, split: Split) -> Iterator[tuple[str, Split]]:
        """What resting lanes do."""
        lanes = split.lanes
        for (region, op), cells in self._cells.items():
            for cell in np.unique(cells[lanes][cells[lanes] != 0]).tolist() if op.rank >= split.op.rank else ():
                yield self._lack(region, cell - 1), Split(split.frame, op, lanes[cells[lanes] == cell])
                lanes = lanes[cells[lanes] != cell]
        if len(lanes):
            yield "looping until memory changes", split._replace(lanes=lanes)

    def _lack(self, region: Region, cell: int) -> str:
        pending, expected, outstanding, parity = Mbarrier.of(int(region.elements(8)[cell]))
        expecter = self._expecters.get((region, cell))
        who = f"the `expect_tx` on {self._reporter.line_name(expecter)}" if expecter else "any `expect_tx`"
        if not expected:
            lack = "no `mbarrier.init` has set it up"
        elif outstanding < 0:
            lack = f"{-outstanding:,} more bytes have come than {who} said"
        elif outstanding and not pending:
            lack = f"{outstanding:,} fewer bytes have come than {who} said"
        elif pending == expected:
            lack = f"nobody has arrived in that phase; the one before had parity {1 - parity}"
        else:
            lack = f"{pending:,} of its {expected:,} arrivals {'is' if pending == 1 else 'are'} missing"
        return f"waiting for the phase with parity {parity} of the mbarrier `{region.element(cell * 8)}` ({lack})"
