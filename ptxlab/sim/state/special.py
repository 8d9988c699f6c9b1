"""The special registers, for a device that gives every block a multiprocessor of its own."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ptxlab.base.errors import Dim3
from ptxlab.sim.lanes import LANE_BITS, WARP
from ptxlab.sim.state.batch import Batch

_MULTIPROCESSORS = 128


def coordinate(linear: np.ndarray, shape: Dim3, axis: int) -> np.ndarray:
    return (linear // (1, shape[0], shape[0] * shape[1])[axis] % shape[axis]).astype(np.uint32)


def _threads(batch: Batch) -> np.ndarray:
    return np.arange(batch.block_width, dtype=np.uint32)


def _blocks(batch: Batch) -> np.ndarray:
    return np.arange(batch.first_block, batch.first_block + batch.blocks, dtype=np.int64)


def _by_block(batch: Batch, values: np.ndarray) -> np.ndarray:
    return values[:1] if (values == values[0]).all() else values.astype(np.uint32).repeat(batch.block_width)


def _tid(axis: int, batch: Batch) -> np.ndarray | int:
    shape = batch.layout.launch.block
    return np.tile(coordinate(_threads(batch), shape, axis), batch.blocks) if shape[axis] > 1 else 0


def _ctaid(axis: int, batch: Batch) -> np.ndarray:
    return _by_block(batch, batch.layout.block_position(_blocks(batch))[axis])


def _ntid(axis: int, batch: Batch) -> int:
    return batch.layout.launch.block[axis]


def _nctaid(axis: int, batch: Batch) -> int:
    return batch.layout.launch.grid[axis]


def _clusterid(axis: int, batch: Batch) -> np.ndarray:
    return _by_block(batch, coordinate(_blocks(batch) // batch.layout.cluster_size, batch.layout.clusters, axis))


def _cluster_ctaid(axis: int, batch: Batch) -> np.ndarray:
    return _by_block(batch, coordinate(_blocks(batch) % batch.layout.cluster_size, batch.layout.cluster, axis))


def _by_lane(values: np.ndarray, batch: Batch) -> np.ndarray:
    return np.tile(values, batch.width // WARP)


_AXES: dict[str, Callable[[int, Batch], np.ndarray | int]] = {
    "%tid": _tid,
    "%ctaid": _ctaid,
    "%ntid": _ntid,
    "%nctaid": _nctaid,
    "%clusterid": _clusterid,
    "%cluster_ctaid": _cluster_ctaid,
    "%nclusterid": lambda axis, batch: batch.layout.clusters[axis],
    "%cluster_nctaid": lambda axis, batch: batch.layout.cluster[axis],
}
_BELOW = LANE_BITS - np.uint32(1)
_LANE_MASKS = {"eq": LANE_BITS, "lt": _BELOW, "le": _BELOW | LANE_BITS, "ge": ~_BELOW, "gt": ~(_BELOW | LANE_BITS)}

SPECIAL: dict[str, Callable[[Batch], np.ndarray | int]] = {
    **{f"{name}.{letter}": partial(value, axis) for name, value in _AXES.items() for axis, letter in enumerate("xyz")},
    **{f"{name}.w": lambda batch: 0 for name in _AXES},
    **{f"%lanemask_{name}": partial(_by_lane, masks) for name, masks in _LANE_MASKS.items()},
    **{f"%envreg{number}": lambda batch: 0 for number in range(32)},
    "%envreg1": lambda batch: batch.memory.grid_barrier >> 32,
    "%envreg2": lambda batch: batch.memory.grid_barrier & 0xFFFFFFFF,
    "%laneid": partial(_by_lane, np.arange(WARP, dtype=np.uint32)),
    "%warpid": lambda batch: np.tile(_threads(batch) // WARP, batch.blocks),
    "%nwarpid": lambda batch: 64,
    "%smid": lambda batch: _by_block(batch, _blocks(batch) % _MULTIPROCESSORS),
    "%nsmid": lambda batch: _MULTIPROCESSORS,
    "%cluster_ctarank": lambda batch: _by_block(batch, _blocks(batch) % batch.layout.cluster_size),
    "%cluster_nctarank": lambda batch: batch.layout.cluster_size,
    "%is_explicit_cluster": lambda batch: batch.layout.launch.cluster is not None,
    "%gridid": lambda batch: 1,
    "%dynamic_smem_size": lambda batch: batch.layout.launch.shared,
    "%total_smem_size": lambda batch: batch.layout.launch.shared + batch.layout.program.shared_bytes,
}
