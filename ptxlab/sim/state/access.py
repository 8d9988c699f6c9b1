"""Loads and stores for many lanes at once, with their bounds and alignment checks."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ptxlab.base.info import Held, Subscript
from ptxlab.ptx.types import TYPES
from ptxlab.sim.lanes import BITS, as_bits, pick, reinterpret, spread
from ptxlab.sim.state import strays
from ptxlab.sim.state.events import Access, AccessKind, Registers
from ptxlab.sim.state.group import Group, Located
from ptxlab.sim.state.machine import State
from ptxlab.sim.state.regions import RANK_SHIFT, WINDOWS, Region, space_of

VERBS = {"load": "reads", "store": "writes", "atomic": "atomically updates"}
_U32, _U64 = BITS[4], BITS[8]


class Target(NamedTuple):
    """The addresses `base + offset` in a state space, or generic ones if `space` is None."""

    space: str | None
    base: np.ndarray  # only its bits count, whatever its dtype
    offset: int = 0

    def absolute(self) -> np.ndarray:
        """As generic addresses."""
        address = reinterpret(self.base, _U64) + np.uint64(self.offset % 2**64)
        if self.space in WINDOWS:
            return address & np.uint64(0xFFFFFFFF) ^ np.uint64(WINDOWS[self.space])
        return address

    def each(self, count: int) -> list[int]:
        """For each of `count` lanes, in its own space."""
        return [base + self.offset for base in spread(as_bits(self.base), count).tolist()]


class Portion(NamedTuple):
    """The part of an access that falls in one region."""

    region: Region
    cells: np.ndarray  # in elements from the start of `region.data`
    which: np.ndarray | None  # among the group's lanes; None for all


def load(
    state: State, group: Group, target: Target, size: int, count: int = 1, into: Registers = (), align: int = 0
) -> list[np.ndarray]:
    """`count` adjacent elements of `size` bytes, as bits. `into` tells observers which registers will get them."""
    places = reach(state, group, "load", target, size, count, align, destinations=into)
    return _gather(group, places, size, count)


def peek(state: State, group: Group, target: Target, size: int) -> tuple[np.ndarray, list[Portion]]:
    """A load that observers are not told of, and where it lands."""
    places = _locate(state, group, "load", target, size, 1, size)
    return _gather(group, places, size, 1)[0], places


def check_unused(state: State, group: Group, target: Target, size: int, rule: str) -> None:
    """For addresses that must be in an array although nothing is read there, so that the launch can go on."""
    _, lost = _scatter(group, target, size, 1)
    if lost.any():
        lanes = group.lanes[lost]
        message = f"{state.reporter.lane_name(lanes[0])} points at {_stray(state, group, target, lost)}; {rule}"
        state.reporter.report("out-of-bounds", group.op, lanes, lambda: message)


def _gather(group: Group, places: list[Portion], size: int, count: int) -> list[np.ndarray]:
    if places[0].which is None:
        elements, index = places[0].region.elements(size), places[0].cells
        return [elements[step:].take(index, mode="wrap") for step in range(count)]  # the fastest mode; none wraps
    loaded = [np.empty(len(group.lanes), BITS[size]) for _ in range(count)]
    for region, index, which in places:
        for step, values in enumerate(loaded):
            values[which] = region.elements(size)[step:].take(index)
    return loaded


def store(
    state: State, group: Group, target: Target, values: list[np.ndarray], sources: Registers = (), align: int = 0
) -> None:
    """Adjacent elements. Of lanes that write one address, the last wins."""
    size = values[0].itemsize
    for region, index, which in reach(state, group, "store", target, size, len(values), align, (), sources, values):
        for step, element in enumerate(values):
            element = as_bits(pick(element, which))
            region.elements(size)[step:][index] = element[-1:] if len(index) == 1 else element
        state.scheduler.note_write(private=region.space == "local", signals=group.op.effects.order is not None)


def reach(
    state: State,
    group: Group,
    kind: AccessKind,
    target: Target,
    size: int,
    count: int = 1,
    align: int = 0,
    destinations: Registers = (),
    sources: Registers = (),
    values: list[np.ndarray] | None = None,
) -> list[Portion]:
    """Checks an access, tells the observers, and says where it lands."""
    op, narrow = group.op, None
    if op.element is not None:
        _check_axes(state, group, kind, op.element)
        narrow = op.element.narrow
    touched = size
    if narrow:
        target, touched = Target(target.space, group[narrow[0]]), narrow[1]
    places = _locate(state, group, kind, target, touched, count, align or touched * count)
    for place in places:
        region, index, which = place
        if region in state.memory.heap.usable:
            _check_allocated(state, group, kind, place, touched, count)
        if kind != "load" or narrow:
            prepare_write(state, group, kind, region)
        if state.observers:
            lanes = group.lanes if which is None else group.lanes[which]
            stored = values and [pick(element, which) for element in values]
            event = Access(kind, op, group.frame, lanes, region, index, touched, count, destinations, sources, stored)
            for observer in state.observers:
                observer.access(event)
        if kind != "load" and region.written is not None:
            mark_written(region.written, index, touched, count)
        if region.touched is not None:
            mark_written(region.touched_by(kind), index, touched, count)
    return [place._replace(cells=place.cells * touched // size) for place in places] if narrow else places


def _locate(
    state: State, group: Group, kind: AccessKind, target: Target, size: int, count: int, align: int
) -> list[Portion]:
    if state.layout.cluster_size > 1 and target.space in ("shared", None):
        return _locate_in_cluster(state, group, kind, target, size, count, align)
    return _locate_in_block(state, group, kind, target, size, count, align)


def _locate_in_cluster(
    state: State, group: Group, kind: AccessKind, target: Target, size: int, count: int, align: int
) -> list[Portion]:
    """Finds a shared address in the lane's own block, and then moves to the block that it names."""
    cluster_size, addresses = state.layout.cluster_size, spread(target.absolute(), len(group.lanes))
    ranks = (addresses ^ np.uint64(WINDOWS["shared"])) >> np.uint64(RANK_SHIFT)
    is_shared = ranks < cluster_size
    ranks *= is_shared
    steps = (ranks.astype(np.intp) - group.blocks % cluster_size) * is_shared
    if target.space and not group.op.effects.remote and steps.any():
        fault = f"the shared memory of block {ranks[steps != 0][0]} of its cluster, which needs `.shared::cluster`"
        state.reporter.stop("out-of-bounds", group, f"{VERBS[kind]} {fault}", steps != 0)
    own = target._replace(base=reinterpret(target.base, _U64) - (ranks << np.uint64(RANK_SHIFT)))
    return [
        place._replace(cells=place.cells + pick(steps, place.which) * (place.region.stride // size))
        for place in _locate_in_block(state, group, kind, own, size, count, align)
    ]


def _locate_in_block(
    state: State, group: Group, kind: AccessKind, target: Target, size: int, count: int, align: int
) -> list[Portion]:
    space, register, offset = target
    dtype = _U32 if space in WINDOWS else _U64
    modulus = 1 << 8 * dtype.itemsize
    first = (int(as_bits(register)[0]) + offset) % modulus
    window = 0 if space else WINDOWS.get(space_of(first), 0)
    region = group.batch.memory.spaces[space or space_of(first)].nearest(first - window)
    if region is not None:
        last = region.size - size * count
        known = group.located.get(register)
        if known and known.region is region and known.unit == (size, align):
            shift = offset - known.offset
            if shift >= 0 and not shift % max(align, size) and group.greatest(known.places) + shift <= last:
                return [Portion(region, known.cells + shift // size if shift else known.cells, None)]
        places = reinterpret(register, dtype) + dtype.type((offset - window - region.address) % modulus)
        # No place exceeds their union, so one pass often settles both questions.
        union = int(np.bitwise_or.reduce(places))
        if not union % align and (union <= last or int(places.max()) <= last):
            cells = _index(group, region, places, size, None)
            group.located.put(register, Located(region, offset, (size, align), places, cells))
            return [Portion(region, cells, None)]
    return _locate_scattered(state, group, kind, target, size, count, align)


def _index(group: Group, region: Region, offsets: np.ndarray, size: int, which: np.ndarray | None) -> np.ndarray:
    index = offsets >> size.bit_length() - 1
    index = index.view(np.intp) if index.itemsize == np.dtype(np.intp).itemsize else index.astype(np.intp)
    if region.stride and len(region.data) > region.stride:
        return index + pick(group.rows(region.space == "local", region.stride // size), which)
    return index


def _scatter(group: Group, target: Target, size: int, count: int) -> tuple[list[Portion], np.ndarray]:
    """The part of an access in each region, and which lanes point into none."""
    addresses = spread(target.absolute(), len(group.lanes))
    spaces = group.batch.memory.spaces
    lost = np.ones(len(addresses), bool)
    places = []
    for space in [target.space] if target.space else spaces:
        for region in spaces[space].regions:
            offsets = addresses - np.uint64(WINDOWS.get(space, 0) + region.address)
            which = np.flatnonzero(offsets < np.uint64(max(0, region.size - size * count + 1)))
            if len(which):
                lost[which] = False
                places.append(Portion(region, _index(group, region, offsets[which], size, which), which))
    return places, lost


def _stray(state: State, group: Group, target: Target, lost: np.ndarray) -> str:
    first = target._replace(base=as_bits(pick(target.base, np.flatnonzero(lost)[:1])))
    given = (int(first.base[0]) + target.offset) % (1 << 8 * target.base.itemsize)
    return strays.describe(state.memory, target.space, given, int(first.absolute()[0]))


def _locate_scattered(
    state: State, group: Group, kind: AccessKind, target: Target, size: int, count: int, align: int
) -> list[Portion]:
    """The slow way, for lanes that point into several regions or into none."""
    places, lost = _scatter(group, target, size, count)
    if lost.any():
        state.reporter.stop("out-of-bounds", group, f"{VERBS[kind]} {_stray(state, group, target, lost)}", lost)
    addresses = spread(target.absolute(), len(group.lanes))
    crooked = addresses % np.uint64(align) != 0
    if crooked.any():
        meant, offset = strays.nearest(state.memory, target.space, int(addresses[crooked][0]))
        assert meant is not None
        view = meant.view_at(offset)
        where = f"{size * count} bytes at byte {offset - view.offset} of `{view.name}`"
        state.reporter.stop(
            "misaligned", group, f"{VERBS[kind]} {where}; the address must be a multiple of {align}", crooked
        )
    return places


def _check_allocated(state: State, group: Group, kind: AccessKind, place: Portion, size: int, count: int) -> None:
    heap, offsets = state.memory.heap, place.cells * size
    if (stray := heap.unallocated(place.region, offsets, size * count)).any():
        culprits = np.zeros(len(group.lanes), bool)
        culprits[slice(None) if place.which is None else place.which] = stray
        fault = heap.describe(place.region.address + int(offsets[stray][0]))
        state.reporter.stop("out-of-bounds", group, f"{VERBS[kind]} {fault}", culprits)


def _check_axes(state: State, group: Group, kind: AccessKind, element: Subscript) -> None:
    if all(_surely_within(group, *axis) for axis in zip(element.indices, element.extents, strict=True)):
        return
    indices = [_integers(group, index) for index in element.indices]
    extents = [None if extent is None else _integers(group, extent) for extent in element.extents]
    pairs = [(index, extent) for index, extent in zip(indices, extents, strict=True) if extent is not None]
    outside = np.zeros(len(group.lanes), bool)
    for index, extent in pairs:
        outside |= (index < 0) | (index >= extent)
    if outside.any():
        lane = np.flatnonzero(outside)[:1]
        spelled = f"{element.array}[{', '.join(str(pick(index, lane)[0]) for index in indices)}]"
        shape = tuple(":" if extent is None else int(pick(extent, lane)[0]) for extent in extents)
        message = f"{VERBS[kind]} `{spelled}`, but `{element.array}` has {strays.extents(shape)}"
        state.reporter.stop("out-of-bounds", group, message, outside)


def _surely_within(group: Group, index: Held | int, extent: Held | int | None) -> bool:
    if extent is None:
        return True
    if isinstance(extent, Held):
        extents = _integers(group, extent)
        extent = int(extents[0] if len(extents) == 1 else extents.min())
    if isinstance(index, int):
        return 0 <= index < extent
    # Read as unsigned, a negative index has its top bit set.
    return group.greatest(group[index.register]) < min(extent, 1 << TYPES[index.type].bits - 1)


def _integers(group: Group, number: Held | int) -> np.ndarray:
    if isinstance(number, Held):
        return reinterpret(group[number.register], TYPES[number.type].dtype)
    return np.array([number], np.uint64 if number >= 2**63 else np.int64)


def prepare_write(state: State, group: Group, kind: AccessKind, region: Region) -> None:
    if region.space in ("const", "param") or (kind == "atomic" and region.space == "local"):
        message = f"{VERBS[kind]} `{region.views[0].name}`, which {region.space} memory does not allow"
        state.reporter.stop("out-of-bounds", group, message)
    region.own()


def mark_written(written: np.ndarray, index: np.ndarray, size: int, count: int) -> None:
    for step in range(count):
        written.view(BITS[size])[step:][index] = np.ones(size, np.uint8).view(BITS[size])
