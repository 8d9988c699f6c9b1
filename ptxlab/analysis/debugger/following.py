"""Follows a value back along a tape: through registers, memory, calls and shuffles, but not through addresses."""

from __future__ import annotations

import bisect
import functools
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ptxlab.analysis.debugger import tape, units
from ptxlab.analysis.debugger.arrays import ArrayElement, ArrayTable
from ptxlab.analysis.debugger.names import register_type
from ptxlab.analysis.debugger.replay import Replay
from ptxlab.analysis.debugger.tape import Entry, LastWrite, Tape, position_of, touching
from ptxlab.analysis.debugger.why import Link
from ptxlab.launch.plan import Steps
from ptxlab.ptx import flow, table
from ptxlab.ptx.effects import Action, Arithmetic, Unit
from ptxlab.ptx.printer import format_instruction
from ptxlab.ptx.tree import Integer, Not
from ptxlab.sim.code.ops import Frame, Op
from ptxlab.sim.lanes import WARP, WARPGROUP, spread
from ptxlab.sim.state.regions import Region

MAX_LINKS = 10_000
_MAX_LOOKS = 400_000  # at entries, in the search for who wrote what

_FORGOTTEN = "what came before is not followed"


class _Source(NamedTuple):
    """What one thread wrote in one entry: the register, or else the element, numbered `slot`.

    In a bulk write, the `slot` is the element's place in the region's data.
    """

    entry: int
    thread: int
    slot: int
    in_memory: bool


_Found = tuple[_Source, bytes | None]  # with the value, if whoever used it knows it


def last_write(replay: Replay, element: ArrayElement, first_thread: int, time: int) -> Steps[LastWrite]:
    write = LastWrite(element, first_thread)
    start, end = 0, time
    if element.array.space in ("shared", "local", "tensor"):
        start, end = replay.span(first_thread // replay.layout.block_width)
    if start < min(end, time):
        yield from replay.watch(write, start, min(end, time))
    return write


def record(replay: Replay, arrays: ArrayTable, lines: dict[int, int], thread: int, time: int) -> Steps[Follower]:
    """Records a thread's block up to a moment, and as many of its neighbours as the tape has room for."""
    width = replay.layout.block_width
    block = thread // width
    start, _ = replay.span(block)
    blocks = max(1, tape.BUDGET_BYTES // (tape.BYTES_PER_LANE * width * (time - start + 1)) // 2)
    first = max(0, min(block - blocks // 2, replay.layout.grid_size - blocks))
    size = replay.layout.cluster_size  # whole clusters, whose blocks write each other's shared memory
    recording = Tape(range(first // size * size * width, -(-(first + blocks) // size) * size * width))
    yield from replay.watch(recording, 0, time)
    return Follower(replay, arrays, lines, recording)


class Follower:
    """Builds the links behind a value, nearest first."""

    def __init__(self, replay: Replay, arrays: ArrayTable, lines: dict[int, int], recording: Tape) -> None:
        self._replay, self._arrays, self._lines, self._tape = replay, arrays, lines, recording
        self._entries = list(recording.entries)
        self._by_register: defaultdict[tuple[object, str | None], list[int]] = defaultdict(list)
        self._by_region: defaultdict[Region, list[int]] = defaultdict(list)
        for number, entry in enumerate(self._entries):
            for register in dict.fromkeys(entry.registers):
                self._by_register[entry.frame.storage, register].append(number)
            if entry.access and entry.access.kind != "load":
                self._by_region[entry.access.region].append(number)
        self._text = functools.cache(_text)
        self._looks = 0
        self.complete = True

    def of_element(self, element: ArrayElement, write: LastWrite) -> Link:
        region = next(each for each in reversed(self._by_region) if element.array.is_in(each))
        places = range(write.start_place, write.start_place + element.array.view.dtype.itemsize)
        first, *others = self._writers(region, places, len(self._entries), None)
        return self._grow(first, None, others)

    def of_register(self, frame: Frame, register: str, thread: int, value: bytes) -> Link | None:
        """None if the tape no longer has its last write."""
        for number in reversed(self._by_register[frame.storage, register]):
            entry = self._entries[number]
            if position_of(entry.threads, thread) is not None:
                return self._grow(_Source(number, thread, entry.registers.index(register), False), value, [])
        self.complete = False
        return None

    def _grow(self, first: _Source, value: bytes | None, others: list[_Source]) -> Link:
        """`others` wrote the rest of an element that was written in pieces."""
        root = self._link(first, value)
        links = {first: root}
        pending: deque[tuple[Link, _Source, bytes | None]] = deque((root, each, None) for each in others)
        pending += ((root, *found) for found in self._inputs(first, value, root))
        while pending:
            user, source, value = pending.popleft()
            if source not in links and (len(links) >= MAX_LINKS or self._looks > _MAX_LOOKS):
                self._end(user, _FORGOTTEN)
                continue
            if self._entries[source.entry].op.effects.action is Action.CALL:  # it only passes the value on
                pending.extendleft((user, *found) for found in self._inputs(source, value, user))
                continue
            if source not in links:
                link = links[source] = self._link(source, value)
                pending += ((link, *found) for found in self._inputs(source, value, link))
            if links[source] not in user.inputs:
                user.inputs.append(links[source])
        return root

    def _inputs(self, source: _Source, value: bytes | None, link: Link) -> Iterator[_Found]:
        entry = self._entries[source.entry]
        if source.thread not in self._tape.threads:
            self._end(link, "that block's registers are not followed")
        elif entry.giver:
            frame, given = entry.giver
            yield from self._register(source, frame, given[source.slot], source.thread, value, link)
        elif entry.exchange:
            yield from self._exchanged(source, value, link)
        elif entry.handed:
            yield from self._from_unit(source, value, link)
            return
        elif "D" in entry.op.matrices:
            yield from self._from_warp(source, link)
        elif "matrix" in entry.op.matrices and entry.op.matrices["matrix"].fragment.bits == 8:
            self._end(link, "a move of narrow matrices is not followed")
            return
        elif "matrix" in entry.op.matrices and "trans" in entry.op.instruction.modifiers:
            yield from self._transposed(source, value, link)
            return
        elif entry.access is None:
            first = source.thread // WARP * WARP
            for thread in range(first, first + WARP) if entry.op.effects.whole_warp else (source.thread,):
                for register in self._used(entry, thread):
                    yield from self._register(source, entry.frame, register, thread, None, link)
        elif source.in_memory and entry.access.sources:
            yield from self._register(
                source, entry.frame, entry.access.sources[source.slot], source.thread, value, link
            )
        replaces = source.in_memory and entry.op.effects.operation is Arithmetic.EXCHANGE
        if entry.access and entry.access.kind != "store" and not replaces:
            yield from self._loaded(source, None if source.in_memory else value, link)

    def _from_unit(self, source: _Source, value: bytes | None, link: Link) -> Iterator[_Found]:
        entry = self._entries[source.entry]
        assert entry.handed is not None
        op, access, thread = entry.op, entry.access, source.thread
        if op.effects.unit is Unit.WARPGROUP_CORE:
            yield from self._from_warpgroup(source, link)
        elif access is None or not access.is_bulk:  # an mbarrier that hears of the work
            return
        elif not source.in_memory:
            yield from self._loaded(source, value, link)
        elif thread in entry.handed.copies:
            yield from self._copied(source, value, link)
        elif "mma" in op.instruction.modifiers:
            yield from self._from_tensor_core(source, link)
        elif op.matrices:  # a store to tensor memory
            ((fragment, registers),) = op.matrices.values()
            register = registers[self._position(source) * fragment.bits // 32]
            yield from self._register(source, entry.frame, register, thread, None, link)
        elif thread in entry.handed.factors:
            self._end(link, "a copy into tensor memory is not followed")
        else:
            for name in self._used(entry, thread):
                yield from self._register(source, entry.frame, name, thread, None, link)

    def _copied(self, source: _Source, value: bytes | None, link: Link) -> Iterator[_Found]:
        entry = self._entries[source.entry]
        assert entry.handed is not None and entry.access is not None
        origin = units.origin_of(entry.handed.copies[source.thread], entry.access.region, source.slot)
        if origin is None:
            self._end(link, "filled in, as the box hangs over the edge")
            return
        link.element, dtype = self._arrays.spell(*origin)
        size = len(value) if value else self._arrays.spell(entry.access.region, source.slot)[1].itemsize
        if entry.access.kind == "atomic":
            value = None
            yield from self._written(source, entry.access.region, source.slot, size, None, link)
        elif value and origin[0].space == "global":  # a compiler's shared memory has no type of its own
            link.value = _typed(value, dtype, False)
        yield from self._written(source, *origin, size, value, link)

    def _from_warpgroup(self, source: _Source, link: Link) -> Iterator[_Found]:
        """A sum comes from a row of A, a column of B, and what was there."""
        entry, thread = self._entries[source.entry], source.thread
        assert entry.handed is not None and entry.operands is not None
        within = thread % self._replay.layout.block_width
        factors = entry.handed.factors.get(thread - within % WARPGROUP, [])
        if _adds(entry, thread):
            yield from self._register(source, entry.frame, entry.registers[source.slot], thread, None, link)
        sums = entry.op.matrices["D"]
        for row, column in units.held_in(sums, source.slot, thread % WARP):
            for lane, register in units.holders(entry.op.matrices.get("A"), row, None):
                yield from self._register(source, entry.frame, register, thread - thread % WARP + lane, None, link)
            top = within % WARPGROUP // WARP * sums.fragment.shape[0]
            yield from self._multiplied(source, factors, top + row, column, link)

    def _from_warp(self, source: _Source, link: Link) -> Iterator[_Found]:
        entry, (warp, own) = self._entries[source.entry], divmod(source.thread, WARP)
        for *stack, row, column in units.held_in(entry.op.matrices["D"], source.slot, own):
            for role, index in {"C": (row, column), "A": (row, None), "B": (None, column)}.items():
                for lane, register in units.holders(entry.op.matrices[role], *stack, *index):
                    yield from self._register(source, entry.frame, register, warp * WARP + lane, None, link)

    def _transposed(self, source: _Source, value: bytes | None, link: Link) -> Iterator[_Found]:
        """The event has the word that a lane moved, and its register has halves of two other lanes' words."""
        entry, (warp, own) = self._entries[source.entry], divmod(source.thread, WARP)
        assert entry.access is not None
        region, elements = entry.access.region, []
        for half, (lane, other_half) in enumerate(units.transposed_partners(own)):
            if source.in_memory:
                yield from self._register(source, entry.frame, entry.access.sources[0], warp * WARP + lane, None, link)
            else:
                place = self._place(source._replace(thread=warp * WARP + lane)) + 2 * other_half
                elements.append(self._arrays.spell(region, place)[0])
                yield from self._written(source, region, place, 2, value and value[2 * half :][:2], link)
        link.element = " and ".join(elements) or link.element

    def _from_tensor_core(self, source: _Source, link: Link) -> Iterator[_Found]:
        entry = self._entries[source.entry]
        assert entry.handed is not None and entry.access is not None
        factors = entry.handed.factors[source.thread]
        rows, columns = (sum(each.length for each in factors if each.tile.role == role) for role in "AB")
        if _adds(entry, source.thread):
            yield from self._written(source, entry.access.region, source.slot, entry.access.size, None, link)
        if rows * columns == np.count_nonzero(entry.threads == source.thread):
            yield from self._multiplied(source, factors, *divmod(self._position(source), columns), link)
        else:
            self._end(link, "factors in tensor memory, and masks, are not followed")

    def _multiplied(
        self, source: _Source, factors: list[units.Factor], row: int, column: int, link: Link
    ) -> Iterator[_Found]:
        for region, place, value in (*units.line_of(factors, "A", row), *units.line_of(factors, "B", column)):
            yield from self._written(source, region, place, len(value), value, link)

    def _position(self, source: _Source) -> int:
        """Of an element among those that its thread wrote in bulk."""
        entry = self._entries[source.entry]
        assert entry.access is not None
        return int(np.argmax(entry.access.index[entry.threads == source.thread] == source.slot // entry.access.size))

    def _used(self, entry: Entry, thread: int) -> list[str]:
        """Of the two values of a `selp`, only the one that it chose."""
        assert entry.operands is not None
        used = list(entry.operands.values)
        if entry.op.effects.operation is Arithmetic.SELECT:
            a, b, test = (getattr(each, "name", None) for each in entry.op.instruction.operands[1:])
            if test in used and a != b:
                spurned = b if entry.operands.of(str(test), thread) == b"\1" else a
                return [each for each in used if each != spurned]
        return used

    def _register(
        self, user: _Source, frame: Frame, register: str | None, thread: int, value: bytes | None, link: Link
    ) -> Iterator[_Found]:
        if register is None:
            return
        operands = self._entries[user.entry].operands
        value = (operands and operands.of(register, thread)) or value
        for number in self._before(self._by_register[frame.storage, register], user.entry):
            entry = self._entries[number]
            # The results of one instruction are not each other's inputs.
            is_sibling = entry.exchange and entry.time == self._entries[user.entry].time
            if not is_sibling and position_of(entry.threads, thread) is not None:
                yield _Source(number, thread, entry.registers.index(register), False), value
                return
        self._end(link, f"nothing wrote {register}" if self._tape.is_whole else _FORGOTTEN)

    def _exchanged(self, source: _Source, value: bytes | None, link: Link) -> Iterator[_Found]:
        entry = self._entries[source.entry]
        assert entry.exchange is not None
        exchange, first_thread = entry.exchange
        lane = source.thread - first_thread
        position = int(exchange.lanes.searchsorted(lane))
        if exchange.source is None:
            mask, value = int(spread(exchange.masks, len(exchange.lanes))[position]), None
            givers = [lane - lane % WARP + each for each in range(WARP) if mask >> each & 1]
        else:
            givers = [] if source.slot else [int(exchange.source[position])]
        for giver in givers:
            split = next((each for each in exchange.splits if position_of(each.lanes, giver) is not None), None)
            if split is not None:
                yield from self._register(source, split.frame, _offered(split.op), first_thread + giver, value, link)
            elif exchange.source is not None:
                self._end(link, f"lane {giver % WARP} took no part")

    def _loaded(self, source: _Source, value: bytes | None, link: Link) -> Iterator[_Found]:
        entry = self._entries[source.entry]
        assert entry.access is not None
        yield from self._written(source, entry.access.region, self._place(source), entry.access.size, value, link)

    def _written(
        self, user: _Source, region: Region, start: int, size: int, value: bytes | None, link: Link
    ) -> Iterator[_Found]:
        entry = self._entries[user.entry]
        is_input, thread = (False, 0) if entry.handed else (entry.is_input, user.thread)
        writers = [] if is_input else self._writers(region, range(start, start + size), user.entry, thread)
        for writer in writers:
            yield writer, value[:size] if value and len(writers) == 1 else None
        if writers or region.space == "param":
            return
        if is_input or self._tape.is_whole:
            self._end(link, "nothing wrote it" if region.stride else "as it was before the launch")
        else:
            self._end(link, _FORGOTTEN)

    def _writers(self, region: Region, places: range, before: int, thread: int | None) -> list[_Source]:
        """Who last wrote each of these bytes, latest first. In entry `before`, only threads below `thread` count."""
        wanted, writers = set(places), []
        for number in self._before(self._by_region[region], before + 1):
            entry = self._entries[number]
            assert entry.access is not None
            size = entry.access.size
            for place in sorted({each // size * size for each in wanted}):
                threads = entry.threads[touching(entry.access, place)]
                threads = threads[threads < thread] if number == before else threads
                if len(threads):
                    source = _Source(number, int(threads[-1]), 0, True)
                    slot = max(place, places.start) if entry.access.is_bulk else (place - self._place(source)) // size
                    writers.append(source._replace(slot=slot))
                    wanted -= set(range(place, place + size))
            if not wanted:
                break
        return writers

    def _before(self, numbers: list[int], limit: int) -> Iterator[int]:
        for index in reversed(range(bisect.bisect_left(numbers, limit))):
            self._looks += 1
            yield numbers[index]

    def _place(self, source: _Source) -> int:
        entry = self._entries[source.entry]
        assert entry.access is not None
        index = entry.access.index
        if entry.access.is_bulk:
            own = index[entry.threads == source.thread]
            return source.slot if source.in_memory else int(own[source.slot * len(own) // len(entry.registers)]) * 4
        return (int(index[entry.threads.searchsorted(source.thread) % len(index)]) + source.slot) * entry.access.size

    def _link(self, source: _Source, value: bytes | None) -> Link:
        entry, info = self._entries[source.entry], self._replay.layout.launch.info
        element = None
        if entry.access:
            element, dtype = self._arrays.spell(entry.access.region, self._place(source))
        register = None if source.in_memory else entry.registers[source.slot]
        name = str(element)
        if register in entry.frame.routine.body.registers:
            name = info.variables.get(str(register), str(register).partition("@")[0])
            dtype = register_type(info, entry.frame.routine, str(register)).dtype
        elif entry.access and entry.access.values:
            stored = entry.access.values[source.slot]
            value = stored[entry.threads.searchsorted(source.thread) % len(stored)].tobytes()
        block, thread = self._replay.layout.coordinates(source.thread)
        line = entry.op.line
        link = Link(self._text(entry.op), self._lines[line], line, block, thread, name, None, element)
        link.value = _typed(value, dtype, not source.in_memory)
        link.time, link.thread_name = entry.time, self._replay.layout.thread_name(source.thread)
        return link

    def _end(self, link: Link, note: str) -> None:
        link.note = note
        self.complete &= not note.endswith("not followed")


def _adds(entry: Entry, thread: int) -> bool:
    """Whether a product starts from the sums that were there."""
    instruction, signature = entry.op.instruction, table.match(entry.op.instruction)
    assert entry.operands is not None and signature is not None
    flag = instruction.operands[[slot.name for slot in signature.slots].index("add")]
    if isinstance(flag, Integer):
        return bool(flag.value)
    return (entry.operands.of(next(flow.names_in(flag)), thread) == b"\1") != isinstance(flag, Not)


def _text(op: Op) -> str:
    return " ".join(format_instruction(op.instruction).removesuffix(";").split())


def _offered(op: Op) -> str | None:
    """The register whose value a warp instruction shares, unless that is a constant."""
    return next((name for name in flow.names_in(op.instruction.operands[1]) if name in op.reads), None)


def _typed(value: bytes | None, dtype: np.dtype, may_be_wider: bool) -> Any:
    if value is None or len(value) < dtype.itemsize or (len(value) > dtype.itemsize and not may_be_wider):
        return None
    return np.frombuffer(value[: dtype.itemsize], dtype)[0]
