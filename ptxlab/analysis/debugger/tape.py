"""A bounded record of how values moved, from which one value can be followed back."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ptxlab.analysis.debugger.arrays import ArrayElement
from ptxlab.analysis.debugger.trace import among
from ptxlab.analysis.debugger.units import Factor
from ptxlab.ptx.effects import Action
from ptxlab.sim.code.ops import Frame, Op
from ptxlab.sim.lanes import pick, spread
from ptxlab.sim.state.events import Access, Copy, Exchange, Observer, Registers, Tile
from ptxlab.sim.state.group import Group
from ptxlab.sim.values.descriptors import CHUNK

BUDGET_BYTES = 96 << 20
BYTES_PER_LANE = 24  # of a typical instruction

_ENTRY_BYTES = 900
_TOLD_BY_EVENTS = (Action.LOAD, Action.ATOMIC, Action.COPY, Action.CALL, Action.COLLECTIVE)


class Operands(NamedTuple):
    """The registers that an instruction read, addresses aside."""

    threads: np.ndarray
    values: dict[str, np.ndarray]

    def of(self, register: str, thread: int) -> bytes | None:
        values, position = self.values.get(register), position_of(self.threads, thread)
        return None if values is None or position is None else values[position % len(values)].tobytes()


@dataclass
class Handed:
    """What one instruction gave a unit to do, by the thread that asked."""

    time: int
    copies: dict[int, list[Copy]] = field(default_factory=dict)
    factors: dict[int, list[Factor]] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Entry:
    """Threads of one instruction write `registers`, or memory, or both."""

    time: int
    op: Op
    frame: Frame
    threads: np.ndarray
    registers: Registers
    operands: Operands | None
    access: Access | None = None
    giver: tuple[Frame, Registers] | None = None  # of an argument or a result
    exchange: tuple[Exchange, int] | None = None  # with its batch's first thread
    is_input: bool = False  # a load from an argument that nothing had written
    size: int = _ENTRY_BYTES
    handed: Handed | None = None


def position_of(threads: np.ndarray, thread: int) -> int | None:
    position = int(threads.searchsorted(thread))
    return position if position < len(threads) and threads[position] == thread else None


def touching(access: Access, place: int) -> np.ndarray:
    """The positions, among an access's lanes, of those that cover a byte of the region's data."""
    cell = place // access.size
    return np.flatnonzero(spread((access.index <= cell) & (access.index > cell - access.count), len(access.lanes)))


class LastWrite(Observer):
    """Finds the last write to an element. Of shared and local memory, it is that of the warp at `first_thread`."""

    def __init__(self, element: ArrayElement, first_thread: int) -> None:
        self._element, self._first_thread = element, first_thread
        self.time = self.thread = 0  # the time stays 0 if there is none
        self.start_place = 0  # the element's first byte in the region's data

    def access(self, access: Access) -> None:
        array, _, offset, lane = self._element
        if access.kind == "load" or not array.is_in(access.region):
            return
        batch = self.batch
        lane += self._first_thread - batch.first_thread
        start = offset + access.region.stride * (lane if array.space == "local" else lane // batch.block_width)
        for place in range(start, start + array.view.dtype.itemsize, access.size):
            if len(positions := touching(access, place)):
                self.time, self.thread = self.batch.time, batch.first_thread + int(access.lanes[positions[-1]])
                self.start_place = start


class Tape(Observer):
    """Records all that some threads do, and the global writes of the others. When full, it drops the oldest."""

    def __init__(self, threads: range) -> None:
        self.threads = threads
        self.entries: deque[Entry] = deque()
        self.is_whole = True
        self._operands: dict[Op, Operands] = {}
        self._size = 0
        self._handed = Handed(0)

    def issue(self, op: Op, group: Group, guard: np.ndarray | None) -> None:
        own = np.arange(*self._own(group.lanes).indices(len(group.lanes)))
        if guard is not None:
            own = own[spread(guard, len(group.lanes))[own]]
        if not len(own):
            return
        if op.effects.action is Action.START:
            self._handed = Handed(self.batch.time)
        values = {
            name: pick(group[name], own) for name in op.reads if op.reads.count(name) > op.address_reads.count(name)
        }
        self._operands[op] = Operands(self._threads(group.lanes[own]), values)
        if op.writes and op.effects.action not in _TOLD_BY_EVENTS:
            self._add(op, group.frame, self._operands[op].threads, op.writes)

    def access(self, access: Access) -> None:
        own, everyone = self._own(access.lanes), len(access.lanes)
        parts = [own]
        if access.kind != "load" and access.region.space == "global":
            parts = [slice(0, own.start), own, slice(own.stop, everyone)]
        for part in parts:
            if part.start < part.stop:
                index, *values = (_copy(each, part) for each in (access.index, *(access.values or ())))
                threads = self._threads(access.lanes[part])
                registers = access.destinations if part is own else ()
                entry = self._add(
                    access.op, access.frame, threads, registers, index.nbytes + sum(v.nbytes for v in values)
                )
                entry.access = replace(access, lanes=threads, index=index, values=values or None)
                entry.is_input = access.region.borrowed or access.region.space in ("param", "const")

    def tile(self, tile: Tile) -> None:
        if (thread := self.batch.first_thread + tile.lane) in self.threads and tile.role != "box":
            factor = Factor(tile, tile.region.elements(CHUNK)[tile.chunks])
            self._handed.factors.setdefault(thread, []).append(factor)

    def copy(self, copy: Copy) -> None:
        if (thread := self.batch.first_thread + copy.lane) in self.threads:
            self._handed.copies.setdefault(thread, []).append(copy)

    def hand_over(self, lanes: np.ndarray, giver: Frame, given: Registers, taker: Frame, taken: Registers) -> None:
        call = taker.call if taker.depth > giver.depth else giver.call
        if call is not None and len(own := lanes[self._own(lanes)]):
            self._add(call, taker, self._threads(own), taken).giver = giver, given

    def exchange(self, exchange: Exchange) -> None:
        for frame, op, lanes in exchange.splits:
            if len(own := lanes[self._own(lanes)]):
                entry = self._add(op, frame, self._threads(own), op.writes, 3 * exchange.lanes.nbytes)
                entry.exchange = exchange, self.batch.first_thread

    def _own(self, lanes: np.ndarray) -> slice:
        return among(lanes, self.threads.start - self.batch.first_thread, len(self.threads))

    def _threads(self, lanes: np.ndarray) -> np.ndarray:
        return (lanes + self.batch.first_thread).astype(np.uint32)

    def _add(self, op: Op, frame: Frame, threads: np.ndarray, registers: Registers, size: int = 0) -> Entry:
        entry = Entry(self.batch.time, op, frame, threads, registers, self._operands.get(op))
        if self._handed.time == entry.time:
            entry.handed = self._handed
            size *= 3  # about as much again for the places, and for the values
        entry.size += size + threads.nbytes
        entry.size += sum(each.nbytes for each in entry.operands.values.values()) if entry.operands else 0
        self.entries.append(entry)
        self._size += entry.size
        while self._size > BUDGET_BYTES and len(self.entries) > 3:
            self._size -= self.entries.popleft().size
            self.is_whole = False
        return entry


def _copy(values: np.ndarray, part: slice) -> np.ndarray:
    """A slice would keep the whole vector alive."""
    return values if len(values) == 1 else values[part].copy()
