"""Where an element that a bulk copy or a tensor core wrote came from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ptxlab.sim.code.ops import Op
from ptxlab.sim.lanes import WARP, WARPGROUP
from ptxlab.sim.state.events import Copy, Tile
from ptxlab.sim.state.regions import Region
from ptxlab.sim.values.descriptors import CHUNK


class Factor(NamedTuple):
    """A tile of a product, with the bytes that its chunks held."""

    tile: Tile
    data: np.ndarray

    @property
    def length(self) -> int:
        """Along M or N."""
        return self.tile.turned or len(self.tile.chunks)

    def line(self, number: int) -> Iterator[tuple[Region, int, bytes]]:
        """The place and the value of each element in a row of A or a column of B, or of each byte of narrower ones."""
        tile, size = self.tile, max(1, CHUNK // self.tile.per_chunk)
        if tile.turned:
            column, within = divmod(number, tile.per_chunk)
            places = [(row, column, within * CHUNK // tile.per_chunk) for row in range(len(tile.chunks))]
        else:
            places = [(number, column, at) for column in range(tile.chunks.shape[1]) for at in range(0, CHUNK, size)]
        for row, column, at in places:
            value = self.data[row, column].tobytes()[at : at + size]
            yield tile.region, int(tile.chunks[row, column]) * CHUNK + at, value


def line_of(factors: list[Factor], role: str, number: int) -> Iterator[tuple[Region, int, bytes]]:
    """A pair of blocks has a factor in two halves."""
    for factor in factors:
        if factor.tile.role == role:
            if 0 <= number < factor.length:
                yield from factor.line(number)
            number -= factor.length


def sums_in(op: Op, register: int, thread: int) -> list[tuple[int, int]]:
    """The rows and columns of a `wgmma`'s sums that a register holds. `thread` counts through its block."""
    fragment, registers = op.matrices["D"]
    (rows, columns), (warp, lane) = fragment.shape, divmod(thread % WARPGROUP, WARP)
    held = fragment.positions[lane].reshape(len(registers), -1)[register]
    return [(warp * rows + each // columns, each % columns) for each in held.tolist()]


def holders_of_row(op: Op, row: int) -> Iterator[tuple[int, str | None]]:
    """The lanes and registers that hold a row of a `wgmma`'s A, if it is in registers."""
    if "A" in op.matrices:
        fragment, registers = op.matrices["A"]
        rows = fragment.positions.reshape(WARP, len(registers), -1)[..., 0] // fragment.shape[1]
        yield from ((lane, registers[each]) for lane, each in np.argwhere(rows == row % fragment.shape[0]).tolist())


def origin_of(copies: list[Copy], region: Region, place: int) -> tuple[Region, int] | None:
    """None for the filling of a box that hangs over its tensor's edge."""
    for copy in reversed(copies):
        places = copy.places if copy.inside is None else copy.places[copy.inside]
        found = np.flatnonzero(places == place - place % copy.size)
        if copy.target is region and len(found):
            return copy.source, int(copy.origins.flat[found[0]]) + place % copy.size
    return None
