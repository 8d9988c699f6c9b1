"""Observation order: a strong write also precedes whatever follows a strong read that saw it, with no fence at all.

That is why the last block may reset the ticket counter, and why a flag that has been polled may be read plainly.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ptxlab.analysis.races import shadow
from ptxlab.analysis.races.shadow import History, Manner
from ptxlab.analysis.races.stamps import ACTOR, ASYNC, changes, wide


def observed(
    histories: dict[Manner, History],
    cells: np.ndarray,
    writes: np.ndarray,
    lanes: np.ndarray,
    precedes: Callable[[np.ndarray, np.ndarray], np.ndarray],
    block_width: int,
) -> np.ndarray:
    """For each stamped write to a cell, whether a read that observed it precedes what the lane does now.

    `histories` are the region's strong ones, and that of the writes. The rows of one lane must have one cell. If there
    is much to go through, it stops once the lowest lanes have shown a race, and gives False for the others.
    """
    askers, first, asker_of = np.unique(lanes, return_index=True, return_inverse=True)
    seen, start, step, work = np.zeros(len(lanes), bool), 0, 1, 0
    while start < len(askers):
        some = first[start : start + step]
        found = [(manner, *history.whole(cells[some])) for manner, history in histories.items()]
        positions, stamps = (np.concatenate([each[column] for each in found]) for column in (1, 2))
        traits = np.array([(m.reads, m.writes, m.scope == "gpu", m.size) for m, _, _ in found])
        traits = traits.repeat([len(each[1]) for each in found], axis=0)
        order = np.lexsort((stamps, positions))
        positions, stamps, traits = positions[order], stamps[order], traits[order].T
        known = _known_writes(positions, stamps, traits, precedes(stamps, lanes[some][positions]), block_width)

        rows = np.flatnonzero((asker_of >= start) & (asker_of < start + step))
        distinct, numbers = np.unique(np.concatenate((stamps[known], writes[rows])), return_inverse=True)
        keys = wide(np.concatenate((positions[known], asker_of[rows] - start))) * len(distinct) + numbers
        seen[rows] = np.isin(keys[-len(rows) :], keys[: -len(rows)])
        work += len(stamps)
        if not seen[asker_of < start + step].all() and work * len(askers) > shadow.PAIR_LIMIT * (start + step):
            break
        start, step = start + step, max(1, shadow.PAIR_LIMIT * len(some) // max(1, len(stamps)))
    return seen


def _known_writes(
    cells: np.ndarray, stamps: np.ndarray, traits: np.ndarray, ordered: np.ndarray, block_width: int
) -> np.ndarray:
    """Of the accesses to some cells, in order, the writes that an `ordered` read observed."""
    reads, writes, is_wide, sizes = traits[0] != 0, traits[1] != 0, traits[2] != 0, traits[3]
    numbers, blocks = np.arange(len(cells)), (stamps & ACTOR & ~ASYNC) // block_width
    source = np.roll(np.maximum.accumulate(np.where(writes, numbers, -1)), 1)  # the write before each access
    source[:1] = -1
    observes = reads & (source >= 0) & (cells[source] == cells)
    in_scope = (is_wide[source] & is_wide) | (blocks[source] == blocks)
    is_own = (stamps[source] ^ stamps) & ACTOR == 0
    observes &= np.where(sizes[source] == 0, is_own, in_scope & (sizes[source] == sizes))  # a weak write has no size
    # A sequence is a write and the atomics that each observed the one before.
    sequences = ((writes & ~observes) | changes(cells)).cumsum()
    last_known = np.full(len(cells) + 1, -1)
    np.maximum.at(last_known, sequences[source[observes & ordered]], source[observes & ordered])
    return writes & (numbers <= last_known[sequences])
