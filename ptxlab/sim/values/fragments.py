"""Which elements of a matrix each lane of a warp holds."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from ptxlab.sim.lanes import WARP
from ptxlab.sim.values.spelling import Lanes, NotSimulated, Spelling, lookup

ELEMENT_BITS = {
    **{"b1": 1, "s4": 4, "u4": 4, "s8": 8, "u8": 8, "e4m3": 8, "e5m2": 8, "e2m1": 4, "e2m3": 6, "e3m2": 6},
    **{"b16": 16, "f16": 16, "bf16": 16, "tf32": 32, "f32": 32, "s32": 32, "f64": 64},
}

_LANE = np.arange(WARP)[:, None]


@dataclass(frozen=True)
class Fragment:
    """`positions[lane, i]` is where a lane's element i lies in the flattened matrix. An element may be held twice."""

    shape: tuple[int, ...]
    positions: Lanes
    bits: int

    @cached_property
    def _holders(self) -> Lanes:
        return np.unique(self.positions, return_index=True)[1].reshape(self.shape)

    def gather(self, registers: Sequence[Lanes]) -> Lanes:
        """The bits of each warp's matrix."""
        elements = np.stack(registers, axis=1).view(f"u{max(self.bits // 8, 1)}")
        if self.bits < 8:
            elements = elements[..., None] >> np.arange(0, 8, self.bits, dtype=np.uint8) & (1 << self.bits) - 1
        return elements.reshape(-1, self.positions.size).take(self._holders, axis=1)

    def scatter(self, matrices: Lanes) -> tuple[Lanes, ...]:
        """The registers that hold these matrices, one for each warp."""
        elements = matrices.reshape(len(matrices), -1).take(self.positions, axis=1)
        registers = elements.reshape(len(matrices) * WARP, -1).view(np.uint64 if self.bits == 64 else np.uint32)
        return tuple(np.ascontiguousarray(registers.T))


def take_shape(spelling: Spelling) -> tuple[int, int, int]:
    """M, N and K from a modifier such as `.m16n8k8`."""
    for word in spelling.untaken:
        if match := re.fullmatch(r"m(\d+)n(\d+)k(\d+)", word):
            spelling.take(word)
            return int(match[1]), int(match[2]), int(match[3])
    raise NotSimulated


def matrix_shape(role: str, m: int, n: int, k: int) -> tuple[int, int]:
    return {"a": (m, k), "b": (k, n)}.get(role, (m, n))


def tiled_fragment(role: str, shape: tuple[int, int], type_name: str, registers: int) -> Fragment:
    """The layout of matrix `role` ("a", "b", "c" or "d") in every `mma` but the f16 `m8n8k4`.

    The matrix is cut into tiles of 8 rows (for B, columns), taken downwards first. Four lanes share a row of a tile,
    each with a short run of elements. The manual leaves `wmma`'s layout open, so it gets the same one.
    """
    bits = lookup(ELEMENT_BITS, type_name)
    per_register = max(32 // bits, 1)
    run = per_register if role in "ab" else 2
    tile, within = np.divmod(np.arange(registers * per_register) % (shape[0] * shape[1] // WARP), run)
    row, column, height, width = _LANE // 4, _LANE % 4 * run + within, 8, 4 * run
    if role == "b":
        row, column, height, width = column, row, width, height
    across, down = np.divmod(tile, shape[0] // height)
    return Fragment(shape, (down * height + row) * shape[1] + across * width + column, bits)


def quad_fragment(role: str, layout: str, type_name: str) -> Fragment:
    """The layout in `mma.m8n8k4` on f16, where four groups of eight lanes each do a product of their own."""
    shape = matrix_shape(role, 8, 8, 4)
    index, low, high = np.arange(4 if role in "ab" else 8), _LANE % 4, _LANE // 16 * 4
    row, column = {
        ("a", "row"): (low + high, index),
        ("a", "col"): (index + high, low),
        ("b", "row"): (low, index + high),
        ("b", "col"): (index, low + high),
        ("c", "f16"): (low + high, index),
        ("c", "f32"): ((low & 1) + (index & 2) + high, (index & 5) + (low & 2)),
    }[(role, layout) if role in "ab" else ("c", type_name)]
    group = _LANE // 4 % 4
    return Fragment((4, *shape), (group * shape[0] + row) * shape[1] + column, ELEMENT_BITS[type_name])


def tensor_memory_fragment(shape: str, registers: int, halves: int, apart: int) -> tuple[Lanes, Lanes]:
    """For `tcgen05.ld` and `.st`: the lane and column of tensor memory that each thread's words are in.

    A register has two `halves` in adjacent columns if it is packed. `apart` is the second half-warp's first column.
    """
    index, half = np.divmod(np.arange(registers * halves), halves)
    row, column = {
        "32x32b": (_LANE, index),
        "16x32bx2": (_LANE % 16, index),
        "16x64b": (_LANE // 4 + _LANE % 2 * 8, _LANE // 2 % 2 + index * 2),
        "16x128b": (_LANE // 4 + index % 2 * 8, _LANE % 4 + index // 2 * 4),
        "16x256b": (_LANE // 4 + index // 2 % 2 * 8, _LANE % 4 * 2 + index % 2 + index // 4 * 8),
    }[shape]
    return row, column * halves + half + _LANE // 16 * apart


_SQUARE = tiled_fragment("a", (8, 8), "b16", 1)


@cache
def squares(count: int, is_transposed: bool) -> Fragment:
    """The layout in `ldmatrix` and `stmatrix`, of 8x8 matrices as they lie in memory."""
    positions = np.arange(64).reshape(8, 8).T.take(_SQUARE.positions) if is_transposed else _SQUARE.positions
    return Fragment((count, 8, 8), np.hstack([positions + 64 * each for each in range(count)]), 16)


@cache
def byte_rows(shape: str, registers: int) -> Fragment:
    """The layout in `ldmatrix` and `stmatrix`, of matrices with rows of 16 bytes as they lie in memory."""
    register, byte = np.divmod(np.arange(4 * registers), 4)
    quad, member = _LANE // 4, _LANE % 4
    row, column = {
        "m8n16": (register * 8 + quad, member * 4 + byte),
        "m16n16": (register // 2 * 16 + member * 4 + byte, register % 2 * 8 + quad),
        "m16n8": (register * 8 + member * 2 + byte % 2, byte // 2 * 8 + quad),
    }[shape]
    height = 16 if shape == "m16n16" else 8
    return Fragment((registers * 8 // height, height, 16), row * 16 + column, 8)


def transpose(register: Lanes) -> Lanes:
    """Transpose the 8x8 matrix of 16-bit elements that each warp holds in one register."""
    return _SQUARE.scatter(_SQUARE.gather([register]).swapaxes(1, 2))[0]
