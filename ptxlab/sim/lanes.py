"""Small operations on lane vectors. A vector of length 1 is a value that all lanes share."""

from __future__ import annotations

import numpy as np

WARP = 32
WARPGROUP = 4 * WARP
ALL_LANES = 0xFFFFFFFF
LANE_BITS = np.uint32(1) << np.arange(WARP, dtype=np.uint32)
BITS: dict[int, np.dtype] = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)} | {16: np.dtype("V16")}


def reinterpret(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The same bits as another type, cut or zero-extended to its width."""
    if values.itemsize != dtype.itemsize:
        if values.itemsize == 16:
            values = np.ascontiguousarray(values).view(BITS[8])[::2]
        values = values.view(BITS[values.itemsize]).astype(BITS[dtype.itemsize])
    return values.view(dtype)


def as_bits(values: np.ndarray) -> np.ndarray:
    return values.view(BITS[values.itemsize])


def spread(values: np.ndarray, count: int) -> np.ndarray:
    """One value for each of `count` lanes."""
    return values if len(values) == count else values.repeat(count)


def pick(values: np.ndarray, which: np.ndarray | None) -> np.ndarray:
    """The values of some lanes, or of all if `which` is None. A shared value stays shared."""
    return values if which is None or len(values) == 1 else values[which]


def run_starts(keys: np.ndarray) -> np.ndarray:
    """Where each run of equal keys begins."""
    return np.concatenate(([0], np.flatnonzero(keys[1:] != keys[:-1]) + 1))


def member_bits(lanes: np.ndarray, masks: np.ndarray | None = None) -> np.ndarray:
    """For each lane, the bits of those among `lanes` that share its warp and, if given, its mask."""
    keys = lanes >> 5
    if masks is not None and len(masks) > 1:
        keys = np.unique(keys.astype(np.int64) << 32 | masks, return_inverse=True)[1]
    return np.bincount(keys, weights=LANE_BITS[lanes & 31]).astype(np.uint32)[keys]


def warpgroup_leaders(lanes: np.ndarray, block_width: int) -> np.ndarray:
    return lanes - lanes % block_width % WARPGROUP


def in_whole_warpgroups(lanes: np.ndarray, block_width: int) -> np.ndarray:
    warps = warpgroup_leaders(lanes, block_width) // WARP
    return np.bincount(warps)[warps] == WARPGROUP


def are_whole_warps(lanes: np.ndarray) -> bool:
    firsts = lanes[::WARP]
    return len(lanes) % WARP == 0 and not (firsts & 31).any() and bool((lanes[31::WARP] == firsts + 31).all())
