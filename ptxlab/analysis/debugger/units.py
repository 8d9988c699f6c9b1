"""Where an element that a bulk copy or a tensor core wrote came from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ptxlab.sim.code.ops import Holding
from ptxlab.sim.lanes import WARP
from ptxlab.sim.state.events import Copy, Tile
from ptxlab.sim.state.regions import Region
from ptxlab.sim.values.descriptors import CHUNK
from ptxlab.sim.values.fragments import squares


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


def held_in(holding: Holding, register: int, lane: int) -> list[list[int]]:
    """The indices of the elements in one register."""
    fragment, registers = holding
    positions = fragment.positions[lane].reshape(len(registers), -1)[register]
    return np.transpose(np.unravel_index(positions, fragment.shape)).tolist()


def holders(holding: Holding | None, *index: int | None) -> Iterator[tuple[int, str | None]]:
    """The lanes and registers that hold an element or, with None for an axis, a row or a column."""
    if holding is not None:
        fragment, registers = holding
        indices = np.unravel_index(fragment.positions.reshape(WARP, len(registers), -1), fragment.shape)
        found = np.all([each == at for each, at in zip(indices, index, strict=True) if at is not None], axis=0)
        yield from ((lane, registers[each]) for lane, each in np.argwhere(found.any(axis=2)).tolist())


def transposed_partners(lane: int) -> Iterator[tuple[int, int]]:
    """For each half of a lane's word of an 8x8 matrix, the lane and the half that have it after a transpose."""
    for position in squares(1, True).positions[lane].tolist():
        yield divmod(int(np.argmax(squares(1, False).positions == position)), 2)


def origin_of(copies: list[Copy], region: Region, place: int) -> tuple[Region, int] | None:
    """None for the filling of a box that hangs over its tensor's edge."""
    for copy in reversed(copies):
        places = copy.places if copy.inside is None else copy.places[copy.inside]
        found = np.flatnonzero(places == place - place % copy.size)
        if copy.target is region and len(found):
            return copy.source, int(copy.origins.flat[found[0]]) + place % copy.size
    return None
