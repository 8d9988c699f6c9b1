"""Takes a batch over from the NumPy engine, runs it in compiled code, and gives it back between any two segments."""

from __future__ import annotations

from itertools import takewhile
from time import perf_counter

import numpy as np

from ptxlab.ptx import flow
from ptxlab.sim.lanes import WARP, member_bits, spread
from ptxlab.sim.native.bindings import Bindings
from ptxlab.sim.native.code import Code
from ptxlab.sim.native.context import Field, Row, Status
from ptxlab.sim.native.cores import Helpers
from ptxlab.sim.native.frames import Frames, flags_of, masks_of
from ptxlab.sim.native.places import Places
from ptxlab.sim.native.plan import Segment, set_flag
from ptxlab.sim.native.steps import BY_BLOCK, Kind, Step
from ptxlab.sim.state.group import Group
from ptxlab.sim.state.machine import State
from ptxlab.sim.state.regions import Region
from ptxlab.sim.state.scheduler import FRUITLESS_WAKES
from ptxlab.sim.state.special import SPECIAL

_FUEL = 1 << 21  # some milliseconds
_MOST_BINDINGS = 32  # of one site in one segment, before its lanes are taken to point into several regions
_BY_WARP = (Field.ALIVE, Field.TOUCHED, Field.BLOCK_EPOCHS, Field.WARP_EPOCHS)
_OWN = ("shared", "local")  # the spaces that each batch has of its own
_BLOCKS_AHEAD = 1 << 14
_TRUE = np.ones(1, bool)


class Runner:
    """Between `take` and `give_back`, the state's registers, scheduler and time are out of date. Its memory is not."""

    def __init__(self, code: Code, state: State, written_arrays: set[int]) -> None:
        self._code, self._plan, self._state = code, code.plan, state
        layout, plan = state.layout, code.plan
        self._block_warps = layout.block_width // WARP
        warps = min(layout.batch_blocks, layout.grid_size) * self._block_warps
        self._frames = Frames(plan, warps)
        self._bindings = Bindings(plan, state.memory, written_arrays)
        self._binding_counts: dict[int, tuple[int, int]] = {}  # by site: a time, and how often it was bound then
        self._held = [(slot, plan.names[slot]) for slot in plan.slots if slot in plan.names]
        self._too_early: set[tuple[int, Step, Region]] = set()  # accesses that come before a variable is there
        self._rows = code.rows.copy()
        self._places = Places(plan, warps, self._block_warps)
        self._warp_tables = np.zeros((len(_BY_WARP), warps), np.uint32)
        self._by_warp = dict(zip(_BY_WARP, self._warp_tables, strict=True))
        self._blocks = np.arange(warps, dtype=np.uint32) // self._block_warps
        self._inputs = np.zeros(len(plan.inputs) + 1, np.uint64)
        self._tables: dict[str, np.ndarray] = {}  # of special registers
        self._recomputed: dict[str, np.ndarray] = {}
        self._context = context = np.zeros(len(Field), np.int64)
        self._address = context.ctypes.data
        tables: dict[Field, np.ndarray] = {
            Field.SEGMENTS: self._rows,
            Field.READY: self._places.ready,
            Field.INPUTS: self._inputs,
        }
        tables |= {Field.SITES: self._bindings.table, Field.PENDING: self._places.table, Field.BLOCKS: self._blocks}
        for name, table in (*tables.items(), *self._by_warp.items(), (Field.FRAMES, self._frames.data)):
            context[name] = table.ctypes.data
        context[Field.BLOCK_WARPS], context[Field.SEGMENT_COUNT] = self._block_warps, len(plan.segments)
        self._helpers = Helpers(context, warps // self._block_warps)
        self._tabled_blocks = range(0)  # those whose coordinates compiled code can read
        self._block_inputs = [(at, BY_BLOCK[each.name]) for at, each in enumerate(plan.inputs) if each.kind == "block"]

    @property
    def progress(self) -> float | None:
        return self.first_block / self._state.layout.grid_size or None

    @property
    def time(self) -> int:
        return int(self._context[Field.TIME])

    @property
    def segment(self) -> Segment:
        """At which it stopped."""
        return self._plan.segments[self._context[Field.SEGMENT]]

    def take(self, is_turn: bool = False) -> None:
        """Every lane must be ready at the head of a segment. On a turn, no register may be read that is not set."""
        state, context, batch = self._state, self._context, self._state.batch
        warps = batch.width // WARP
        self._places.clear(warps)
        self._is_turn = is_turn
        self._binding_counts.clear()
        self._too_early.clear()
        self._alive = self._by_warp[Field.ALIVE][:warps]
        self._launched = masks_of(batch.alive)
        self._start_batch(batch.first_block)
        for frame, op, lanes in state.scheduler.take_ready():
            self._places.send(
                self._plan.head(frame, op), self._alive if len(lanes) == batch.alive_count else self._masks(lanes)
            )
        for slot, (frame, name) in self._held if is_turn else ():
            if name in (values := batch.register_file(frame).values):
                self._frames.write(slot, values[name])
        self._frames.mark_all(is_set=is_turn)
        self._bindings.forget(every_space=is_turn)
        self._fill_inputs()
        context[Field.TIME], context[Field.WARPS] = batch.time, warps

    def next_batch(self) -> bool:
        """Says whether there is one. It must have taken this one from its start, and nobody may be observing."""
        state, blocks = self._state, self._state.batch.blocks
        first_block = self.first_block + blocks
        if first_block == state.layout.grid_size:
            return False
        if first_block + blocks > state.layout.grid_size or any(state.memory.spaces[each].regions for each in _OWN):
            state.start_batch(first_block, self.time)
            self.take()
        else:  # the state's batch would take longer to make than a light kernel to run
            self._start_batch(first_block)
            self._places.send(self._plan.entry, self._alive)
        return True

    def _start_batch(self, first_block: int) -> None:
        context, layout = self._context, self._state.layout
        self.first_block, context[Field.FIRST_THREAD] = first_block, first_block * layout.block_width
        self._warp_tables[:] = self._rows[:, Row.ROUNDS :] = context[Field.BARRIERS] = self._wakes = 0
        self._alive[:] = self._launched
        self._frames.start_batch(len(self._alive))
        blocks = self._tabled_blocks
        if first_block not in blocks or first_block + self._state.batch.blocks - 1 not in blocks:
            blocks = range(first_block, min(first_block + _BLOCKS_AHEAD + layout.batch_blocks, layout.grid_size))
            numbers = np.arange(blocks.start, blocks.stop, dtype=np.uint32)
            self._tabled_blocks, self._coordinates = blocks, np.array(layout.block_position(numbers), np.uint32)
            self._axes = [row.ctypes.data for row in self._coordinates]
        for number, axis in self._block_inputs:
            self._inputs[number] = self._axes[axis] + (first_block - blocks.start) * self._coordinates.itemsize

    def _catch_up(self) -> None:
        """Gives the state the batch that is running."""
        if self._state.batch.first_block != self.first_block:
            self._state.start_batch(self.first_block, self.time)
            self._state.scheduler.take_ready()

    def give_back(self) -> None:
        self._catch_up()
        state, batch = self._state, self._state.batch
        batch.time, batch.alive[:] = self.time, flags_of(self._alive)
        batch.alive_count = int(np.count_nonzero(batch.alive))
        if not batch.alive_count and not self._plan.mode.keeps_registers:
            return
        for slot, (frame, name) in self._held:
            batch.register_file(frame).write(name, None, self._frames.read(slot))
        self._recompute()
        self._places.give_back(state, state.root)

    def advance(self, until: int, pause_at: float) -> Status:
        """Runs on. After a `FAULT` or a `DOUBT` it is partway through a segment, and cannot be given back."""
        self._context[Field.UNTIL] = until
        while True:
            self._context[Field.FUEL] = _FUEL
            status = Status(self._code.run(self._address))
            self._helpers.invite()
            if (stop := self._serve(status)) is not None:
                return stop
            if status in (Status.PAUSED, Status.CALLBACK, Status.RESTS) and perf_counter() >= pause_at:
                return Status.PAUSED

    def skip_warp(self) -> None:
        """Drops the warp that has faulted, so that the screen can see what the others do in the segment."""
        self._places.pending[self.segment.number, self._context[Field.WARP]] = 0

    def _serve(self, status: Status) -> Status | None:
        """Does what compiled code has returned for, or else gives the reason why it cannot go on."""
        places, detail = self._places, int(self._context[Field.DETAIL])
        match status:
            case Status.UNBOUND:
                return self._bind(detail)
            case Status.UNPLACED:
                self._place(detail)
                return None
            case Status.CALLBACK:
                return self._call_back(self.segment)
            case Status.PAUSED if not (places.parked or places.resting):
                return None
            case Status.DONE if not (places.parked or places.resting):
                return status
            case Status.UNEVEN if self._is_turn:
                return Status.FOREIGN
            case Status.PAUSED | Status.DONE | Status.UNEVEN | Status.RESTS:
                return None if self._follow_waits(status) else Status.DOUBT
        return status

    def _follow_waits(self, status: Status) -> bool:
        """Says whether it is sure to have done as the scheduler would."""
        places, segment, layout = self._places, self.segment, self._state.layout
        if status is Status.UNEVEN:
            is_sure = places.park(segment, self._alive)
        elif status is Status.RESTS:
            assert segment.onward is not None
            places.remove(segment)
            places.resting.append((segment.onward, places.remove(segment.onward)))
            is_sure = not self._plan.mode.keeps_registers  # for the debugger, NumPy must be able to take over
        elif status is Status.DONE:
            self._wakes += 1
            could_widen = layout.batch_blocks < layout.most_blocks
            is_sure = bool(places.resting) and not (could_widen and self._wakes > FRUITLESS_WAKES)
            places.wake()
        else:
            is_sure = not (places.resting and segment.signals) and self._release()
        self._rows[:, Row.PAUSES] = self._plan.ends_waits if places.parked or places.resting else 0
        return is_sure

    def _release(self) -> bool:
        """Says whether no thread has left a released block with accesses that its barrier does not order."""
        freed = self._places.release(self._alive)
        touched, epochs = (self._by_warp[name][: len(freed)] for name in (Field.TOUCHED, Field.BLOCK_EPOCHS))
        is_ordered = not (touched & ~self._alive)[freed].any()
        self._context[Field.BARRIERS] += freed.any()
        touched[freed], epochs[freed] = 0, self._context[Field.BARRIERS] % 2**32
        return is_ordered

    def _place(self, number: int) -> None:
        self._catch_up()
        memory, name = self._state.memory, self._plan.inputs[number].name
        count = sum(len(space.regions) for space in memory.spaces.values())
        region = memory.region_of(*self._plan.names[name])
        self._inputs[number] = region.address
        if sum(len(space.regions) for space in memory.spaces.values()) > count:
            earlier = takewhile(lambda step: name not in step.inputs("symbol"), self.segment.steps)
            self._too_early |= {(self.time, step, region) for step in earlier}

    def _bind(self, site: int) -> Status | None:
        time, count = self._binding_counts.get(site, (-1, 0))
        self._binding_counts[site] = self.time, count + 1 if time == self.time else 1
        if self._binding_counts[site][1] > _MOST_BINDINGS:
            return Status.DOUBT
        step, region = self._plan.sites[site], self._bindings.bind(site, int(self._context[Field.ADDRESS]) % 2**64)
        if isinstance(region, Status):
            return region
        if (self.time, step, region) in self._too_early:
            return Status.FAULT
        for observer in self._state.observers:
            observer.reach(step.op, region)
        if region.space == "global" and (step.kind is not Kind.LOAD or self._bindings.is_shadowed(site)):
            self._rows[self._plan.homes[step].number, Row.IS_SHARABLE] = 0
        is_underaligned = region.declared is not None and step.size * step.count > region.declared[1]
        return Status.DOUBT if is_underaligned and self._plan.mode.screens else None

    def _masks(self, lanes: np.ndarray) -> np.ndarray:
        flags = np.zeros(self._state.batch.width, bool)
        flags[lanes] = True
        return masks_of(flags)

    def _fill_inputs(self) -> None:
        batch = self._state.batch
        for number, (kind, name, offset, size) in enumerate(self._plan.inputs):
            if kind == "symbol":
                self._inputs[number] = 0
            elif kind == "thread" and name not in self._tables:
                values = np.atleast_1d(SPECIAL[name](batch))[: batch.block_width]
                self._tables[name] = spread(values, batch.block_width).astype(np.uint32)
                self._inputs[number] = self._tables[name].ctypes.data
            elif kind == "launch":
                self._inputs[number] = SPECIAL[name](batch)
            elif kind == "parameter" and not self._inputs[number]:
                data = batch.memory.region_of(self._state.root, name).data
                self._inputs[number] = int.from_bytes(data[offset : offset + size].tobytes(), "little")

    def _recompute(self) -> None:
        """The registers that compiled code keeps nowhere. One that needs an address not yet given is not yet set."""
        state, plan = self._state, self._plan
        file = state.batch.register_file(state.root)
        lacking = {each.name for each, value in zip(plan.inputs, self._inputs, strict=False) if not value}
        group = Group(state.batch, state.root, plan.entry.op, np.arange(state.batch.width))
        for name, step in plan.recomputed.items():
            if lacking.intersection((*step.inputs("symbol"), *plan.reads[step])):
                lacking.add(name)
            elif name not in file.values or file.values[name] is not self._recomputed.get(name):
                group.op = step.op
                step.op.run(state, group)
                self._recomputed[name] = group[name]
        group.flush()

    def _call_back(self, segment: Segment) -> Status | None:
        """Has NumPy run one instruction, or else says why not."""
        self._catch_up()
        (step,), state, here = segment.steps, self._state, self._places.pending[segment.number]
        op, lanes = step.op, np.flatnonzero(flags_of(here))
        if op.guard:
            if (group := self._group(step, lanes, self._plan.reads[step][:1])) is None:
                return Status.DOUBT
            lanes = lanes[spread(op.guard(group), len(lanes))]
        if len(lanes):
            if op.effects.whole_warp and (~member_bits(lanes)).any():
                return Status.FOREIGN
            if (group := self._group(step, lanes, self._plan.reads[step])) is None:
                return Status.DOUBT
            state.batch.time = self.time + 1
            for name in flow.writes(op.instruction) if self._plan.mode.screens else ():
                if name in step.frame.routine.variables:  # what a call returns
                    self._bindings.note_unwritten(state.memory.region_of(step.frame, name))
            op.run(state, group)
            some = None if len(lanes) == state.batch.width else lanes
            for name in self._plan.writes(step):
                self._frames.write(name, group[self._plan.names[name][1]], some)
                if name in self._plan.maybe_unset:
                    self._frames.write(set_flag(name), _TRUE, some)
        assert segment.onward is not None
        self._places.send(segment.onward, self._places.remove(segment))
        self._context[Field.TIME] += 1
        return None

    def _group(self, step: Step, lanes: np.ndarray, names: list[str]) -> Group | None:
        """With the registers that are named. None if one is not set."""
        group = Group(self._state.batch, step.frame, step.op, lanes)
        some = None if len(lanes) == self._state.batch.width else lanes
        for name in names:
            if name in self._plan.maybe_unset and not self._frames.read(set_flag(name), some).all():
                return None
            group[self._plan.names[name][1]] = self._frames.read(name, some)
        return group
