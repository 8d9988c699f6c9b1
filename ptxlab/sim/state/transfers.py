"""Bulk accesses: one thread, or one warpgroup, touches a whole tile at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, NoReturn

import numpy as np

from ptxlab.base.errors import BackendError, render
from ptxlab.sim.state import access, strays, tensor_memory
from ptxlab.sim.state.access import VERBS, Target
from ptxlab.sim.state.events import Access, AccessKind, Copy, Registers, Tile
from ptxlab.sim.state.group import Group
from ptxlab.sim.state.machine import State
from ptxlab.sim.state.regions import RANK_SHIFT, WINDOWS, Region, space_of
from ptxlab.sim.values.descriptors import ADDRESS_MASK, Swizzle

Combine = Callable[[np.ndarray, np.ndarray], np.ndarray]  # what is there, and what comes


class Span(NamedTuple):
    """Elements of one region."""

    region: Region
    cells: np.ndarray  # of any shape
    size: int


class Place(NamedTuple):
    """Where an address points."""

    region: Region
    offset: int
    block: int  # of the batch, for shared memory

    @property
    def address(self) -> int:
        """In its own space, as the block that owns it would write it without its rank."""
        return self.region.address + self.offset


class Transfer:
    """Gathers what an instruction touches, lane by lane. `finish` tells the observers, and only then writes."""

    def __init__(self, state: State, group: Group) -> None:
        self._state, self._group = state, group
        self._touched: dict[tuple[AccessKind, str, Region, int], list[tuple[np.ndarray, np.ndarray]]] = {}
        self._writes: list[tuple[Span, np.ndarray, Combine | None]] = []

    def stop(self, kind: str, lane: int, fault: str) -> NoReturn:
        self._state.reporter.stop(kind, self._group, fault, self._group.lanes == lane)

    def refuse(self, what: str) -> NoReturn:
        """For what only a descriptor's value shows."""
        info, op = self._state.layout.launch.info, self._group.op
        line = info.source_lines.get(op.line)
        message = f"{what} is not simulated; it can run on a GPU" + f" (PTX line {op.line})" * (line is None)
        raise BackendError(render("error", message, info.source, line))

    def place(self, lane: int, kind: AccessKind, space: str | None, given: int, align: int) -> Place:
        layout, block = self._state.layout, lane // self._state.batch.block_width
        address = int(Target(space, np.array([given % 2**64], np.uint64)).absolute()[0])
        if layout.cluster_size > 1 and space_of(address) == "shared":
            rank = (address ^ WINDOWS["shared"]) >> RANK_SHIFT
            if rank < layout.cluster_size:
                block, address = block + rank - block % layout.cluster_size, address - (rank << RANK_SHIFT)
        region, offset = strays.nearest(self._state.memory, space, address)
        if region is None or not 0 <= offset < region.size:
            self.stop(
                "out-of-bounds", lane, f"{VERBS[kind]} {strays.describe(self._state.memory, space, given, address)}"
            )
        if offset % align:
            where = f"from byte {offset - region.view_at(offset).offset} of `{region.view_at(offset).name}` on"
            self.stop("misaligned", lane, f"{VERBS[kind]} {where}; the address must be a multiple of {align}")
        return Place(region, offset, block)

    def described(self, lane: int, start: int, block: int) -> Place:
        """Where the start address of a matrix descriptor points, which keeps only the low bits."""
        for region in self._state.memory.spaces["shared"].regions:
            if (offset := (start - region.address) & ADDRESS_MASK) < region.size:
                return Place(region, offset, block)
        self.stop("out-of-bounds", lane, f"gives a matrix descriptor whose address, {start:#x}, is in no shared array")

    def span(self, lane: int, kind: AccessKind, place: Place, offsets: np.ndarray, size: int) -> Span:
        """`offsets` are in bytes from the place, and multiples of `size`."""
        region, offsets = place.region, offsets + place.offset
        if offsets.size and not 0 <= offsets.min() <= offsets.max() <= region.size - size:
            stray = int(offsets[(offsets < 0) | (offsets > region.size - size)][0])
            view = region.view_at(place.offset)
            fault = f"`{view.element(stray)}`, but `{view.name}` has {strays.extents(view.extents or (1,))}"
            self.stop("out-of-bounds", lane, f"{VERBS[kind]} {fault}")
        heap = self._state.memory.heap
        if region in heap.usable and (freed := heap.unallocated(region, offsets.ravel(), size)).any():
            fault = heap.describe(region.address + int(offsets.ravel()[freed][0]))
            self.stop("out-of-bounds", lane, f"{VERBS[kind]} {fault}")
        return Span(region, ((offsets + region.stride * place.block) // size).astype(np.intp, copy=False), size)

    def tensor_span(self, lane: int, kind: AccessKind, block: int, rows: np.ndarray, columns: np.ndarray) -> Span:
        memory = self._state.tensor_memory
        if rows.max() >= tensor_memory.LANES:
            fault = f"lane {rows.max()} of tensor memory, which has {tensor_memory.LANES}"
            self.stop("out-of-bounds", lane, f"{VERBS[kind]} {fault}")
        stray = ~memory.reserved[block].take(columns, mode="clip") | (columns >= tensor_memory.COLUMNS)
        if stray.any():
            fault = f"column {columns[stray].min()} of tensor memory, which its block has not reserved"
            self.stop("out-of-bounds", lane, f"{VERBS[kind]} {fault}")
        return Span(memory.region, (block * tensor_memory.LANES + rows) * tensor_memory.COLUMNS + columns, 4)

    def read(self, lanes: int | np.ndarray, span: Span, operand: str = "") -> np.ndarray:
        """`lanes` share the elements evenly. Each `operand` has its own event."""
        self._note("load", operand, lanes, span)
        return span.region.elements(span.size)[span.cells]

    def write(self, lanes: int | np.ndarray, span: Span, values: np.ndarray, how: Combine | None = None) -> None:
        self._note("atomic" if how else "store", "", lanes, span)
        self._writes.append((span, values, how))

    def tell_tile(
        self, lane: int, role: str, span: Span, swizzle: Swizzle, per_chunk: int, turned: int | None = None
    ) -> None:
        chunks = span.cells.T if turned else span.cells
        for observer in self._state.observers:
            observer.tile(Tile(self._group.op, lane, role, span.region, chunks, swizzle, per_chunk, turned))

    def tell_copy(self, lane: int, target: Span, source: Span, inside: np.ndarray | None) -> None:
        if observers := self._state.observers:
            places, origins = (each.cells * each.size for each in (target, source))
            for observer in observers:
                observer.copy(Copy(lane, target.region, places, target.size, source.region, origins, inside))

    def finish(self, destinations: Registers = ()) -> None:
        """Each lane's elements go to the `destinations` in turn."""
        state, group = self._state, self._group
        for (kind, _, region, size), parts in self._touched.items():
            lanes, cells = (np.concatenate(column) for column in zip(*parts, strict=True))
            if not len(lanes):
                continue
            if kind != "load":
                access.prepare_write(state, group, kind, region)
            if region.touched is not None:
                access.mark_written(region.touched_by(kind), cells, size, 1)
            event = Access(kind, group.op, group.frame, lanes, region, cells, size, 1, destinations, is_bulk=True)
            for observer in state.observers:
                observer.access(event)
        for (region, cells, size), values, how in self._writes:
            memory = region.elements(size).view(values.dtype)
            memory[cells] = how(memory[cells], values) if how else values
            if region.written is not None:
                access.mark_written(region.written, cells, size, 1)
        if self._writes:
            state.scheduler.note_write()

    def _note(self, kind: AccessKind, operand: str, lanes: int | np.ndarray, span: Span) -> None:
        count, lanes = span.cells.size, np.atleast_1d(lanes)
        owners = lanes.repeat(count) if len(lanes) == 1 else lanes[np.arange(count) * len(lanes) // count]
        self._touched.setdefault((kind, operand, span.region, span.size), []).append((owners, span.cells.ravel()))
