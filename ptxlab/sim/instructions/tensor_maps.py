"""Tensor maps in simulated memory: the box that a copy names, and the instructions that change a map."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ptxlab.launch.tensor_maps import ELEMENTS, FIELDS, MAP_ALIGNMENT, MAP_BYTES, MAX_BOX, SWIZZLES
from ptxlab.ptx.effects import Action
from ptxlab.ptx.tree import Address, Integer, Operand
from ptxlab.ptx.types import TYPES
from ptxlab.sim.instructions.decoder import Decoder, elements
from ptxlab.sim.lanes import BITS, WARP, reinterpret, spread
from ptxlab.sim.state import access
from ptxlab.sim.state.events import AccessKind
from ptxlab.sim.state.group import Group
from ptxlab.sim.state.machine import Run, State
from ptxlab.sim.state.transfers import Place, Transfer
from ptxlab.sim.values.descriptors import CHUNK, Swizzle

_MOST_BOX_BYTES = 1 << 18
_OOB_NAN = b"\xf7\x7f"  # a NaN in each float type, however often it is repeated
_ATOMS = {0: 16, 1: 32, 3: 64}  # by `swizzle_atomicity`
# Of 16 packed elements: their bytes in the tensor, and in shared memory.
_PACKINGS = {"b4x16": (8, 8), "b4x16_p64": (8, 16), "b6x16_p32": (12, 16)}


class Box(NamedTuple):
    """It moves in pieces of one size: as large as the edge of the tensor allows."""

    tensor: Place
    offsets: np.ndarray  # in the tensor, of the pieces that are inside it
    tile_offsets: np.ndarray  # of all pieces, before the swizzle
    inside: np.ndarray
    swizzle: Swizzle
    filler: np.ndarray  # one piece
    type: str


class _Tiling(NamedTuple):
    """What a map says, innermost axis first. That axis is in bytes."""

    address: int
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    steps: tuple[np.ndarray, ...]  # of the pieces of a box, shaped so that they broadcast
    tile_offsets: np.ndarray
    pitch: int  # of the box's rows in shared memory
    bits: int
    swizzle: Swizzle
    filler: np.ndarray
    type: str


class _Unsupported(Exception):
    pass


class _Invalid(Exception):
    pass


def boxes(decoder: Decoder, operand: Operand) -> Callable[[State, Group, Transfer, AccessKind], Iterator[Box]]:
    """Reads `[map, {x, y}]`."""
    assert isinstance(operand, Address)
    target = decoder.target(operand, None)
    readers = [decoder.address_part(each, TYPES["s32"]) for each in elements(operand.extra[0])]
    by_rows = bool(decoder.choice("tile::gather4", "tile::scatter4"))
    make, rank = (_rows, 2) if by_rows else (_box, len(readers))

    def each_box(state: State, group: Group, transfer: Transfer, kind: AccessKind) -> Iterator[Box]:
        count, maps = len(group.lanes), target(group)
        corners = zip(*(spread(read(group), count).tolist() for read in readers), strict=True)
        for lane, address, corner in zip(group.lanes.tolist(), maps.each(count), corners, strict=True):
            place = transfer.place(lane, "load", maps.space, address, MAP_ALIGNMENT)
            if place.region.space in ("shared", "local"):
                fault = "a map must be in global or constant memory, or be a `const __grid_constant__` parameter"
                transfer.stop("trap", lane, f"gives a tensor map in {place.region.space} memory; {fault}")
            region, cells, _ = transfer.span(lane, "load", place, np.arange(MAP_BYTES), 1)
            for observer in state.observers:
                observer.map_read(group.op, lane, region, place.offset)
            try:
                yield make(transfer, lane, kind, _tiling(region.data[cells].tobytes(), rank), corner)
            except _Unsupported as unsupported:
                transfer.refuse(f"a tensor map with {unsupported}")
            except _Invalid as invalid:
                transfer.stop("trap", lane, f"copies through `{region.view_at(place.offset).name}`, {invalid}")

    return each_box


def _box(transfer: Transfer, lane: int, kind: AccessKind, tiling: _Tiling, corner: tuple[int, ...]) -> Box:
    if corner[0] * tiling.bits % (8 * CHUNK):
        fault = f"its first coordinate must be a multiple of {8 * CHUNK // np.gcd(tiling.bits, 8 * CHUNK)}"
        transfer.stop("misaligned", lane, f"copies a box that starts at {corner}, innermost axis first; {fault}")
    if kind != "load" and min(corner) < 0:
        transfer.stop("out-of-bounds", lane, f"stores a box at {corner}; only a load may start before the tensor")
    if kind != "load" and tiling.type in _PACKINGS and (kind, tiling.type) != ("store", "b4x16"):
        raise _Unsupported(f"elements of .{tiling.type}, as a destination,")
    offsets, inside = np.zeros((), np.int64), np.ones((), bool)
    starts = (corner[0] * tiling.bits // 8, *corner[1:])
    for start, steps, extent, stride in zip(starts, tiling.steps, tiling.extents, tiling.strides, strict=True):
        offsets, inside = offsets + (start + steps) * stride, inside & (start + steps >= 0) & (start + steps < extent)
    tensor = transfer.place(lane, kind, "global", tiling.address, CHUNK)
    return Box(tensor, offsets[inside], tiling.tile_offsets, inside, tiling.swizzle, tiling.filler, tiling.type)


def _rows(transfer: Transfer, lane: int, kind: AccessKind, tiling: _Tiling, coordinates: tuple[int, ...]) -> Box:
    """One box for each row, which follow each other in shared memory."""
    if len(tiling.tile_offsets) != 1:
        raise _Invalid(f"whose box has {len(tiling.tile_offsets)} rows; a gather or a scatter needs a box of one")
    column, *rows = coordinates
    each = [_box(transfer, lane, kind, tiling, (column, row)) for row in rows]
    return each[0]._replace(
        offsets=np.concatenate([box.offsets for box in each]),
        tile_offsets=tiling.tile_offsets + np.arange(len(rows))[:, None] * tiling.pitch,
        inside=np.concatenate([box.inside for box in each]),
    )


@lru_cache(maxsize=64)
def _tiling(data: bytes, rank: int) -> _Tiling:
    fields = np.frombuffer(data, FIELDS)[0]
    extents, box, skips = (fields[name][:rank].tolist() for name in ("global_dim", "box_dim", "element_stride"))
    strides = (1, *fields["global_stride"][: rank - 1].tolist())
    if fields["elemtype"] >= len(ELEMENTS) or not 1 <= box[0] <= MAX_BOX or fields["rank"] >= len(fields["box_dim"]):
        raise _Invalid("which is no tensor map; make one with `ptxlab.tensor_map`")
    if fields["rank"] + 1 != rank:
        raise _Invalid(f"a map of {fields['rank'] + 1} axes, with a `.{rank}d` instruction")
    name, swizzle = ELEMENTS[fields["elemtype"]], _swizzle(fields)
    if name not in _PACKINGS and (name not in TYPES or name == "tf32"):
        raise _Unsupported(f"elements of .{name}")
    packed, padded = _PACKINGS.get(name) or (16 * TYPES[name].size,) * 2
    row, pitch, extents[0] = box[0] * packed // 16, box[0] * padded // 16, extents[0] * packed // 16
    if pitch % CHUNK or any(stride % CHUNK for stride in strides[1:]):
        raise _Invalid(f"whose strides, and the rows of whose box, must be multiples of {CHUNK} bytes")
    if not 1 <= min(box + skips) <= max(box) <= MAX_BOX or pitch * np.prod(box[1:], dtype=float) > _MOST_BOX_BYTES:
        raise _Invalid(f"whose box of {box} has an axis outside 1 to {MAX_BOX}, or cannot fit in shared memory")
    if swizzle.lines > 1 and pitch > swizzle.span:
        raise _Invalid(f"whose box has rows of {pitch} bytes, which is wider than its swizzle of {swizzle.span}")
    if swizzle.lines > 1 and pitch < swizzle.span:
        raise _Unsupported(f"rows of {pitch} bytes under a wider swizzle, of {swizzle.span},")
    piece = int(np.gcd.reduce((CHUNK, packed, extents[0])))
    axes = [
        np.arange(0, length, skip, dtype=np.int64)
        for length, skip in zip((row, *box[1:]), (piece, *skips[1:]), strict=True)
    ]
    lines = np.arange(np.prod([len(each) for each in axes[1:]], dtype=int)).reshape(*map(len, axes[:0:-1]), 1)
    tile_offsets = lines * pitch + axes[0] // packed * padded + axes[0] % packed
    steps = tuple(each.reshape(-1, *[1] * axis) for axis, each in enumerate(axes))
    filler = np.frombuffer((_OOB_NAN if fields["fill_mode"] else bytes(2)) * CHUNK, BITS[piece], 1)
    address = int(fields["global_address"])
    return _Tiling(address, tuple(extents), strides, steps, tile_offsets, pitch, packed // 2, swizzle, filler, name)


def _swizzle(fields: np.void) -> Swizzle:
    if fields["interleave_layout"]:
        raise _Unsupported("an interleaved layout")
    if fields["swizzle_mode"] >= len(SWIZZLES) or fields["swizzle_atomicity"] not in _ATOMS:
        raise _Unsupported("a swizzle of 96 bytes, or one that flips halves of a chunk,")
    span = SWIZZLES[fields["swizzle_mode"]] or CHUNK
    return Swizzle(span, _ATOMS[fields["swizzle_atomicity"]] if span == SWIZZLES[-1] else CHUNK)


def _replace(decoder: Decoder) -> Run:
    assert FIELDS.fields is not None
    dtype, start = FIELDS.fields[str(decoder.choice(*FIELDS.fields))][:2]
    if dtype.shape:
        axis = decoder.operands[1]
        assert isinstance(axis, Integer)
        start += axis.value * dtype.base.itemsize
    target, value, names = decoder.address(), decoder.sources()[-1], decoder.registers(decoder.operands[-1])

    def run(state: State, group: Group) -> None:
        to = target(group)
        access.store(state, group, to._replace(offset=to.offset + start), [value(group)], names)

    return run


def _publish(decoder: Decoder) -> Run:
    """Each lane copies one word."""
    targets = decoder.target(decoder.operands[0], "global"), decoder.target(decoder.operands[1], "shared")

    def run(state: State, group: Group) -> None:
        words = (group.lanes % WARP * 4).astype(np.uint64)
        to, from_ = (
            each._replace(base=reinterpret(each.base, BITS[8]) + words) for each in (t(group) for t in targets)
        )
        access.store(state, group, to, access.load(state, group, from_, 4))
        for observer in state.observers:
            observer.map_fence(group.lanes, None)

    return run


def fence(decoder: Decoder) -> Run:
    target = decoder.target(decoder.operands[0], None) if decoder.operands else None

    def run(state: State, group: Group) -> None:
        maps = target and spread(target(group).absolute(), len(group.lanes)).tolist()
        for observer in state.observers:
            observer.map_fence(group.lanes, maps)

    return run


DECODERS = {"tensormap": lambda decoder: (_replace if decoder.effects.action is Action.STORE else _publish)(decoder)}
