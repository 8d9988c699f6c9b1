"""NVIDIA's rules for what a warp's memory access costs, on compute capability 5.0 and later.

Each function takes one row of 32 byte addresses for each warp, with `ABSENT` for a lane that takes no part.
"""

from __future__ import annotations

import numpy as np

from ptxlab.sim.lanes import WARP

ABSENT = -1
SECTOR_BYTES = 32
BANKS = 32
BANK_BYTES = 4


def sectors(addresses: np.ndarray) -> np.ndarray:
    """How many sectors each row touches. An aligned access of up to 32 bytes never straddles two."""
    return _firsts(np.sort(addresses // SECTOR_BYTES, axis=1)).sum(axis=1)


def lanes_per_phase(width: int) -> int:
    """The banks move 128 bytes a pass, so 64-bit accesses go by half-warps and 128-bit ones by quarter-warps."""
    return min(WARP, BANKS * BANK_BYTES // width)


def passes(addresses: np.ndarray, width: int, atomic: bool) -> np.ndarray:
    """The passes of each phase of each row: the most words that one bank is asked for.

    Lanes that load or store the same word share a pass. Those that update it atomically take turns.
    """
    slots = lanes_per_phase(width)
    words = np.sort(addresses.reshape(-1, slots) // max(width, BANK_BYTES), axis=1)
    served = words != ABSENT if atomic else _firsts(words)
    banks = (words & slots - 1) + np.arange(0, words.size, slots)[:, None]
    load = np.bincount(banks[served].astype(np.intp, copy=False), minlength=words.size)
    return load.reshape(len(addresses), -1, slots).max(axis=2)


def _firsts(rows: np.ndarray) -> np.ndarray:
    """In sorted rows, the first of each run of equal values."""
    firsts = rows != ABSENT
    firsts[:, 1:] &= rows[:, 1:] != rows[:, :-1]
    return firsts
