"""Follows undefined values through registers, shuffles, and shared and local memory.

They come from reading what nothing wrote, shuffling from a lane that takes no part, and dividing by zero. Correct
kernels compute and drop such values all the time, so only one that reaches global memory, an address or a branch is
a finding.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np

from ptxlab.analysis.divergence import Divergence, MaskFault
from ptxlab.analysis.origins import DEFINED, MARK, UNSET, Origins
from ptxlab.ptx.effects import Action, Arithmetic, Unit
from ptxlab.ptx.layout import padding
from ptxlab.ptx.liveness import read_before_written
from ptxlab.ptx.tree import Integer, Name, Not, Operand, Vector
from ptxlab.sim.code.ops import CARRY, Frame, Op, Routine
from ptxlab.sim.code.program import RESERVED_SHARED
from ptxlab.sim.lanes import BITS, WARP, pick, spread
from ptxlab.sim.state.events import Access, Exchange, Observer, Registers
from ptxlab.sim.state.group import Group, Remembered
from ptxlab.sim.state.layout import Layout
from ptxlab.sim.state.regions import Region

Marks = np.ndarray | None  # one for each of some lanes; None if all are defined

_HANDLED_BY_EVENTS = (Action.CALL, Action.STORE, Action.COPY)
_UNSET_CARRY = "reads the carry flag, which no `.cc` instruction of this function has set"
_unset_at_entry: WeakKeyDictionary[Routine, set[str]] = WeakKeyDictionary()  # a program launches a kernel many times


class _MarkedMemory:
    """A mark for each byte of a region, stored `^ UNSET` so that fresh zeros mean never written."""

    def __init__(self, region: Region) -> None:
        self._rows = np.zeros(len(region.data), MARK).reshape(-1, region.stride)
        self._size = region.size
        self._all_defined: bool | None = False  # None: not looked at since the last write
        self._defined: Remembered[int] = Remembered()  # indices, with the size of their elements, found all defined
        declared = region.views[0].declared
        self._padding = np.zeros(region.stride, bool)
        if declared is not None and declared.base.names:
            self._padding[: declared.itemsize] = padding(declared)
        if region.views[0].name == RESERVED_SHARED:  # its users set single bits of words that they never initialise
            self._rows[:] = DEFINED ^ UNSET

    def _elements(self, size: int) -> np.ndarray:
        return self._rows.reshape(-1).view(f"V{size * MARK.itemsize}")

    def read(self, index: np.ndarray, size: int) -> Marks:
        """An element with any defined byte counts as defined, and so does mere padding: it travels with structures."""
        if self._all_defined is None and self._rows.size <= 16 * len(index):
            self._all_defined = bool((self._rows[:, : self._size] == DEFINED ^ UNSET).all())
        if self._all_defined or self._defined.get(index) == size:
            return None
        stored = self._elements(size).take(index).view(MARK)
        if (stored == DEFINED ^ UNSET).all():
            self._defined.put(index, size)
            return None
        is_padding = self._padding.reshape(-1, size).all(axis=1).take(index, mode="wrap")
        return np.where(is_padding, MARK.type(DEFINED), (stored.reshape(-1, size) ^ UNSET).min(axis=1))

    def write(self, index: np.ndarray, size: int, marks: Marks) -> None:
        if marks is None and (self._all_defined or self._defined.get(index) == size):
            return
        stored = (np.zeros(1, MARK) if marks is None else marks[-len(index) :]) ^ UNSET
        self._elements(size)[index] = stored.repeat(size).view(f"V{size * MARK.itemsize}")
        self._all_defined = None
        if marks is None:
            self._defined.put(index, size)
        else:
            self._defined = Remembered()

    def reset(self, lanes: np.ndarray) -> None:
        self._rows[lanes] = 0
        self._all_defined, self._defined = False, Remembered()


class UndefinedCheck(Observer):
    is_screened = True

    def start(self, layout: Layout) -> None:
        self._origins = Origins(layout.launch.info)
        self._divisions = {op for op in layout.program.ops() if _divides_integers(op)}
        self._field_updates = set(_bit_field_masks(list(layout.program.ops())))
        self._pools = any(op.effects.action is Action.COLLECTIVE for op in layout.program.ops())

    def start_batch(self) -> None:
        self._registers: dict[tuple[int, int], dict[str, np.ndarray]] = {}  # only those with a mark in some lane
        self._memory: dict[Region, _MarkedMemory] = {}
        self._divergence = Divergence()

    def enter(self, frame: Frame, lanes: np.ndarray) -> None:
        routine = frame.routine
        if routine not in _unset_at_entry:
            _unset_at_entry[routine] = read_before_written(routine.body) | {CARRY} & routine.body.registers.keys()
        for name in _unset_at_entry[routine]:
            self._set(frame, name, lanes, np.full(1, UNSET, MARK))
        for region in self.batch.memory.locals.get(frame.storage, {}).values():
            if region in self._memory:
                self._memory[region].reset(lanes)

    def issue(self, op: Op, group: Group, guard: np.ndarray | None) -> None:
        frame = group.frame
        if self._pools and guard is not None and len(guard) > 1 and op.effects.steers:
            self._divergence.note_branch(op, self.batch.time, group.lanes, guard)
        marked = self._registers.get(frame.storage, {})
        if not marked and op not in self._divisions:
            return
        guard_name = _name(op.instruction.guard)
        if op not in self._divisions and marked.keys().isdisjoint((*op.reads, *op.writes, guard_name)):
            return
        doubt = self._get(frame, op, guard_name, group.lanes)
        if op.effects.steers or not op.writes:
            self._use(doubt, group.lanes, op, "a branch")
        which = None if guard is None else np.flatnonzero(spread(guard, len(group.lanes)))
        lanes = group.lanes if which is None else group.lanes[which]
        users = lanes if op.address_lanes == WARP else lanes[lanes % WARP < op.address_lanes]
        for name in op.reads if op.effects.branches else op.address_reads:
            self._use(self._get(frame, op, name, users), users, op, "an address" if op.address_reads else "a branch")
        if op.effects.action in _HANDLED_BY_EVENTS or op.effects.operation is Arithmetic.SHUFFLE:
            return
        if op.effects.accumulates:
            self._accumulate(op, frame, lanes, spread(pick(op.sources[0](group), which), len(lanes)))
            return
        result = self._result(op, group, which, lanes)
        for name in op.writes:
            self._set(frame, name, lanes, result)
            if doubt is not None:
                self._set(frame, name, group.lanes[doubt != DEFINED], doubt[doubt != DEFINED])

    def _accumulate(self, op: Op, frame: Frame, lanes: np.ndarray, adds: np.ndarray) -> None:
        """Each sum of a `wgmma` depends on its old value only if that is added, and on the lane's part of A."""
        factors = [name for name in op.reads if name not in op.writes and name not in op.address_reads]
        shared = [each for name in factors if (each := self._get(frame, op, name, lanes)) is not None]
        for name in op.writes:
            old = self._get(frame, op, name, lanes) if adds.any() else None
            found = shared if old is None else [*shared, old * adds]
            self._set(frame, name, lanes, np.max(found, axis=0) if found else None)

    def _result(self, op: Op, group: Group, which: np.ndarray | None, lanes: np.ndarray) -> Marks:
        operation, operands, frame = op.effects.operation, op.instruction.operands, group.frame

        def value(number: int) -> np.ndarray:
            return spread(pick(op.sources[number](group), which), len(lanes))

        def marks(number: int) -> np.ndarray:
            found = self._get(frame, op, _name(operands[number + 1]), lanes)
            return np.zeros(len(lanes), MARK) if found is None else found

        if op in self._field_updates:
            return None
        if operation is Arithmetic.SELECT:
            return np.maximum(np.where(value(2), marks(0), marks(1)), marks(2))
        if operation is Arithmetic.AND or (operation is Arithmetic.OR and op.effects.types == ("pred",)):
            # A defined false, or a defined true for `or`, settles the result whatever the other operand is.
            settles = [
                ((value(side) != 0) == (operation is Arithmetic.OR)) & (marks(side) == DEFINED) for side in (0, 1)
            ]
            return np.maximum(marks(0), marks(1)) * ~(settles[0] | settles[1])
        names = [name for name in op.reads if name not in op.address_reads]
        found = [each for name in names if (each := self._get(frame, op, name, lanes)) is not None]
        packs = operation is Arithmetic.INSERT or (operation is Arithmetic.MOVE and isinstance(operands[1], Vector))
        if packs and found:
            return self._packed(np.array(found), len(found) < len(names))
        if op in self._divisions and (by_zero := value(1) == 0).any():
            mark = self._origins.mark("divide-by-zero", op, "", lanes[by_zero], lambda _: "divides an integer by zero")
            found.append(by_zero * MARK.type(mark) * (marks(1) == DEFINED))
        return np.max(found, axis=0) if found else None

    def _packed(self, parts: np.ndarray, has_defined_part: bool) -> np.ndarray:
        """Compilers take a word's padding, and a word that they build piece by piece, from a register never written."""
        is_filler = self._origins.are_of_temporaries(parts)
        return (parts * ~(is_filler & (has_defined_part | ~is_filler.all(axis=0)))).max(axis=0)

    def access(self, access: Access) -> None:
        region, op, frame, lanes = access.region, access.op, access.frame, access.lanes
        memory = None
        if region.stride:
            memory = self._memory.get(region) or self._memory.setdefault(region, _MarkedMemory(region))
        elif not (region.starts_unset or self._registers.get(frame.storage)):
            return
        if access.is_bulk:
            self._bulk(access, memory)
            return
        # A narrow element's compare-and-swap loop reads it only to keep its neighbours as they are.
        narrow = op.element is not None and op.element.narrow is not None
        for element in range(access.count):
            index = access.index + element if element else access.index
            given = self._get(frame, op, access.sources[element], lanes) if access.sources else None
            found = None
            if memory is None:
                self._use(given, lanes, op, "a store")
                if region.starts_unset and access.kind != "store" and not narrow:
                    found = self._blame(access, index, _unset_elements(region, index, access.size))
                    if access.kind == "atomic" and op.effects.operation is not Arithmetic.EXCHANGE:
                        self._use(found, lanes, op, "a store")
            elif access.kind != "store" and not narrow:
                found = self._blame(access, index, memory.read(index, access.size))
            if memory is not None and access.kind != "load":
                keeps = found is not None and op.effects.operation is not Arithmetic.EXCHANGE
                memory.write(index, access.size, found if keeps else given)
            if access.destinations:
                self._set(frame, access.destinations[element], lanes, found)

    def _bulk(self, access: Access, memory: _MarkedMemory | None) -> None:
        """What a unit writes counts as defined, so what it reads is judged at once, unless that goes to registers."""
        op, lanes = access.op, access.lanes
        if memory is not None and access.kind != "load":
            is_freed = op.effects.action is Action.DEALLOCATE
            memory.write(access.index, access.size, np.full(1, UNSET, MARK) if is_freed else None)
        elif memory is not None:
            marks = self._blame(access, access.index, memory.read(access.index, access.size))
            if marks is None:
                return
            if access.destinations:
                lanes = np.unique(lanes)
                columns = marks.reshape(len(lanes), len(access.destinations), -1).min(axis=2).T
                for name, column in zip(access.destinations, columns, strict=True):
                    self._set(access.frame, name, lanes, column)
            elif op.effects.unit is Unit.OUTBOUND:
                self._use(marks, lanes, op, "a store")
            elif op.effects.unit is not Unit.INBOUND:  # rows whose results are dropped may well be unwritten
                blocks = lanes // self.batch.block_width
                self._use(marks * ~np.isin(blocks, blocks[marks == DEFINED]), lanes, op, "the tensor cores")

    def _blame(self, access: Access, index: np.ndarray, marks: Marks) -> Marks:
        """The `marks` that an access reads, with itself as the origin of those that nothing wrote."""
        if marks is None:
            return None
        marks = spread(marks, len(access.lanes))
        if (unset := marks == UNSET).any():
            region, places = access.region, spread(index, len(marks))[unset] * access.size

            def fault(position: int) -> str:
                return f"reads `{region.element(int(places[position]))}`, which nothing has written"

            is_global = region.space == "global"
            marks[unset] = self._origins.mark("uninitialized", access.op, "", access.lanes[unset], fault, is_global)
        return marks

    def hand_over(self, lanes: np.ndarray, giver: Frame, given: Registers, taker: Frame, taken: Registers) -> None:
        call = taker.call if taker.depth > giver.depth else giver.call
        for source, name in zip(given, taken, strict=False):
            self._set(taker, name, lanes, self._get(giver, call, source, lanes) if call else None)

    def exchange(self, exchange: Exchange) -> None:
        if len(exchange.splits) > 1:
            self._divergence.note_meeting(exchange.splits, self.batch.time)
        if exchange.mismatched is None and not any(self._registers.values()):
            return
        offered = np.zeros(self.batch.width, MARK)
        if exchange.source is not None:
            for frame, op, lanes in exchange.splits:
                if (marks := self._get(frame, op, _name(op.instruction.operands[1]), lanes)) is not None:
                    offered[lanes] = marks
        for frame, op, lanes in exchange.splits:
            mine = np.searchsorted(exchange.lanes, lanes)
            faults = self._mask_faults(exchange, op, mine)
            for name in op.writes:
                if exchange.source is not None:
                    is_data = name == _name(getattr(op.instruction.operands[0], "first", op.instruction.operands[0]))
                    self._set(
                        frame, name, lanes, np.maximum(offered[exchange.source[mine]], faults) if is_data else None
                    )
                elif faults.any():
                    self._set(frame, name, lanes[faults != DEFINED], faults[faults != DEFINED])

    def _mask_faults(self, exchange: Exchange, op: Op, mine: np.ndarray) -> np.ndarray:
        faults = np.zeros(len(mine), MARK)
        if exchange.mismatched is None:
            return faults
        wrong = (exchange.mismatched | self._divergence.left_behind(exchange))[mine]
        absent = wrong if exchange.unsourced is None else wrong | exchange.unsourced[mine]
        if absent.any():
            culprits = mine[absent]
            lanes = exchange.lanes[culprits]
            fault = MaskFault(exchange, op, culprits, self._divergence, self.reporter, self.batch.time)
            faults[absent] = self._origins.mark("warp-mask", fault.blamed, "", lanes, fault.describe)
        return faults

    def _get(self, frame: Frame, op: Op, name: str | None, lanes: np.ndarray) -> Marks:
        held = self._registers.get(frame.storage, {}).get(name or "")
        if held is None or not (marks := held[lanes]).any():
            return None
        if (unset := marks == UNSET).any():
            shown = self.batch.layout.launch.info.variables.get(str(name), str(name).split("@")[0])
            fault = _UNSET_CARRY if name == CARRY else f"reads `{shown}`, which nothing has written"
            marks[unset] = self._origins.mark("uninitialized", op, str(name), lanes[unset], lambda _: fault)
        return marks

    def _set(self, frame: Frame, name: str | None, lanes: np.ndarray, marks: Marks) -> None:
        marked = self._registers.setdefault(frame.storage, {})
        if name is None:
            return
        if marks is not None and marks.any():
            if name not in marked:
                marked[name] = np.zeros(self.batch.width, MARK)
            marked[name][lanes] = marks
        elif name in marked:
            marked[name][lanes] = DEFINED
            if not marked[name].any():
                del marked[name]

    def _use(self, marks: Marks, lanes: np.ndarray, op: Op, use: str) -> None:
        if marks is not None:
            self._origins.reach(self.reporter, marks, lanes, op, use)


def _unset_elements(region: Region, index: np.ndarray, size: int) -> Marks:
    """Of global memory that a program has allocated and not filled."""
    assert region.written is not None
    flags = region.written.view(BITS[size]).take(index).view(np.uint8)
    return None if flags.all() else np.where(flags.reshape(-1, size).any(axis=1), DEFINED, UNSET).astype(MARK)


def _name(operand: Operand | None) -> str | None:
    if isinstance(operand, Not):
        return operand.operand.name
    return operand.name if isinstance(operand, Name) else None


def _bit_field_masks(ops: list[Op]) -> Iterator[Op]:
    """The `and` of each `ld`, `and`, `st` that sets a bit field. The word's other fields need not be defined yet."""
    for index, (load, mask) in enumerate(pairwise(ops)):
        operands = mask.instruction.operands
        if load.effects.action is not Action.LOAD or mask.effects.operation is not Arithmetic.AND:
            continue
        word, address = load.instruction.operands[:2]
        stores = (op.instruction for op in ops[index + 2 : index + 5] if op.effects.action is Action.STORE)
        if operands[1] == word and isinstance(operands[2], Integer) and any(st.operands[0] == address for st in stores):
            yield mask


def _divides_integers(op: Op) -> bool:
    return op.effects.operation is Arithmetic.DIVIDE and op.effects.types[0] not in ("f32", "f64")
