"""Takes a batch over from the NumPy engine, runs it in compiled code, and gives it back between any two segments."""

from __future__ import annotations

from collections import Counter
from time import perf_counter

import numpy as np

from ptxlab.ptx import flow
from ptxlab.sim.lanes import WARP, member_bits, spread
from ptxlab.sim.native.bindings import Bindings
from ptxlab.sim.native.code import Code
from ptxlab.sim.native.context import Field, Row, Status
from ptxlab.sim.native.cores import Helpers
from ptxlab.sim.native.frames import Frames, flags_of, masks_of
from ptxlab.sim.native.plan import Segment, set_flag
from ptxlab.sim.native.steps import BY_BLOCK, Kind, Step
from ptxlab.sim.state.group import Group
from ptxlab.sim.state.machine import State
from ptxlab.sim.state.special import SPECIAL, coordinate

_FUEL = 1 << 22  # some milliseconds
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
        self._rows = code.rows.copy()
        self._ready = np.zeros(len(plan.segments), np.uint8)
        self._all_pending = np.zeros(len(plan.segments) * warps, np.uint32)
        self._warp_tables = np.zeros((len(_BY_WARP), warps), np.uint32)
        self._by_warp = dict(zip(_BY_WARP, self._warp_tables, strict=True))
        self._blocks = np.arange(warps, dtype=np.uint32) // self._block_warps
        self._inputs = np.zeros(len(plan.inputs) + 1, np.uint64)
        self._tables: dict[str, np.ndarray] = {}  # of special registers
        self._recomputed: dict[str, np.ndarray] = {}
        self._parked: dict[Segment, np.ndarray] = {}  # the lanes that wait at each barrier for others to leave
        self._context = context = np.zeros(len(Field), np.int64)
        self._address = context.ctypes.data
        tables: dict[Field, np.ndarray] = {
            Field.SEGMENTS: self._rows,
            Field.READY: self._ready,
            Field.INPUTS: self._inputs,
        }
        tables |= {Field.SITES: self._bindings.table, Field.PENDING: self._all_pending, Field.BLOCKS: self._blocks}
        for name, table in (*tables.items(), *self._by_warp.items(), (Field.FRAMES, self._frames.data)):
            context[name] = table.ctypes.data
        context[Field.BLOCK_WARPS], context[Field.SEGMENT_COUNT] = self._block_warps, len(plan.segments)
        self._helpers = Helpers(context, warps // self._block_warps)
        self._coordinates = range(0), np.zeros((3, 0), np.uint32)  # of some blocks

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
        self._pending = self._all_pending[: len(self._ready) * warps].reshape(-1, warps)
        self._pending[self._ready != 0] = self._ready[:] = 0
        self._alive = self._by_warp[Field.ALIVE][:warps]
        self._launched = masks_of(batch.alive)
        self._start_batch(batch.first_block)
        for self._frame, op, lanes in state.scheduler.take_ready():
            self._send(self._plan.heads[op], self._alive if len(lanes) == batch.alive_count else self._masks(lanes))
        for name, values in batch.register_file(self._frame).values.items():
            if name in self._plan.slots:
                self._frames.write(name, values)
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
            self._send(self._plan.entry, self._alive)
        return True

    def _start_batch(self, first_block: int) -> None:
        context, layout = self._context, self._state.layout
        self.first_block, context[Field.FIRST_THREAD] = first_block, first_block * layout.block_width
        self._warp_tables[:] = self._rows[:, Row.ROUNDS :] = context[Field.BARRIERS] = 0
        self._alive[:] = self._launched
        self._frames.start_batch(len(self._alive))
        blocks, table = self._coordinates
        if first_block not in blocks or first_block + self._state.batch.blocks - 1 not in blocks:
            blocks = range(first_block, min(first_block + _BLOCKS_AHEAD + layout.batch_blocks, layout.grid_size))
            numbers = np.arange(blocks.start, blocks.stop, dtype=np.uint32)
            table = np.array([coordinate(numbers, layout.launch.grid, axis) for axis in range(3)])
            self._coordinates = blocks, table
        for number, (kind, name, *_) in enumerate(self._plan.inputs):
            if kind == "block":
                self._inputs[number] = table[BY_BLOCK[name], first_block - blocks.start :].ctypes.data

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
        file = batch.register_file(self._frame)
        for name in self._plan.slots.keys() & self._plan.registers.keys():
            file.write(name, None, self._frames.read(name))
        self._recompute()
        for segment, masks in self._parked.items():
            segment.op.run(state, state.scheduler.resume(self._frame, segment.op, np.flatnonzero(flags_of(masks))))
        for number in np.flatnonzero(self._ready).tolist():
            if len(lanes := np.flatnonzero(flags_of(self._pending[number]))):
                state.scheduler.add(self._frame, self._plan.segments[number].op, lanes)

    def advance(self, until: int, pause_at: float) -> Status:
        """Runs on. After a `FAULT` or a `DOUBT` it is partway through a segment, and cannot be given back."""
        context, bindings = self._context, Counter[tuple[int, int]]()
        context[Field.UNTIL] = until
        while True:
            context[Field.FUEL] = _FUEL
            status = self._code.run(self._address)
            self._helpers.invite()
            if status == Status.UNBOUND:
                site = int(context[Field.DETAIL])
                bindings[site, self.time] += 1
                if refusal := Status.DOUBT if bindings[site, self.time] > _MOST_BINDINGS else self._bind(site):
                    return refusal
            elif status == Status.UNPLACED:
                number = int(context[Field.DETAIL])
                self._catch_up()
                self._inputs[number] = self._state.memory.address_of(self._frame, self._plan.inputs[number].name)
            elif status == Status.CALLBACK:
                if refusal := self._call_back(self.segment):
                    return refusal
            elif status == Status.DONE and self._parked:
                return Status.DOUBT
            elif status != Status.PAUSED:
                return Status(status)
            if self._parked and not self._release():
                return Status.DOUBT
            if status in (Status.PAUSED, Status.CALLBACK) and perf_counter() >= pause_at:
                return Status.PAUSED

    def skip_warp(self) -> None:
        """Drops the warp that has faulted, so that the screen can see what the others do in the segment."""
        self._pending[self.segment.number, self._context[Field.WARP]] = 0

    def park(self) -> bool:
        """Sets aside the blocks that are at a barrier in part. Says whether none of them waits at one already."""
        here = self._pending[self.segment.number]
        uneven = np.where(self._in_blocks(here != self._alive), here, 0)
        if any(masks[self._in_blocks(uneven != 0)].any() for masks in self._parked.values()):
            return False
        self._parked[self.segment] = self._parked.get(self.segment, 0) | uneven
        here ^= uneven
        self._rows[:, Row.PAUSES] = [segment.kind is Kind.EXIT for segment in self._plan.segments]
        return True

    def _bind(self, site: int) -> Status | None:
        step, region = self._plan.sites[site], self._bindings.bind(site, int(self._context[Field.ADDRESS]) % 2**64)
        if isinstance(region, Status):
            return region
        for observer in self._state.observers:
            observer.reach(step.op, region)
        if region.space == "global" and (step.kind is not Kind.LOAD or self._bindings.is_shadowed(site)):
            self._rows[self._plan.homes[step].number, Row.IS_SHARABLE] = 0
        is_underaligned = region.declared is not None and step.size * step.count > region.declared[1]
        return Status.DOUBT if is_underaligned and self._plan.mode.screens else None

    def _release(self) -> bool:
        """Lets parked blocks go on once their other lanes have left, unless those had accessed memory."""
        for segment, masks in list(self._parked.items()):
            freed = self._in_blocks(masks != 0) & ~self._in_blocks(masks != self._alive)
            if freed.any():
                touched, epochs = (self._by_warp[name][: len(masks)] for name in (Field.TOUCHED, Field.BLOCK_EPOCHS))
                if (touched & ~self._alive)[freed].any() or segment.onward is None:
                    return False
                self._context[Field.BARRIERS] += 1
                touched[freed], epochs[freed] = 0, self._context[Field.BARRIERS] % 2**32
                self._send(segment.onward, masks * freed)
                masks[freed] = 0
            if not masks.any():
                del self._parked[segment]
        if not self._parked:
            self._rows[:, Row.PAUSES] = 0
        return True

    def _in_blocks(self, flags: np.ndarray) -> np.ndarray:
        """For each warp, whether any of its block is flagged."""
        return flags.reshape(-1, self._block_warps).any(axis=1).repeat(self._block_warps)

    def _masks(self, lanes: np.ndarray) -> np.ndarray:
        flags = np.zeros(self._state.batch.width, bool)
        flags[lanes] = True
        return masks_of(flags)

    def _send(self, segment: Segment, masks: np.ndarray) -> None:
        self._pending[segment.number] |= masks
        self._ready[segment.number] = 1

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
                data = batch.memory.region_of(self._frame, name).data
                self._inputs[number] = int.from_bytes(data[offset : offset + size].tobytes(), "little")

    def _recompute(self) -> None:
        """The registers that compiled code keeps nowhere. One that needs an address not yet given is not yet set."""
        state, plan = self._state, self._plan
        file = state.batch.register_file(self._frame)
        lacking = {each.name for each, value in zip(plan.inputs, self._inputs, strict=False) if not value}
        group = Group(state.batch, self._frame, plan.entry.op, np.arange(state.batch.width))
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
        (step,), state, here = segment.steps, self._state, self._pending[segment.number]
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
                if name in self._frame.routine.variables:  # what a call returns
                    self._bindings.note_unwritten(state.memory.region_of(self._frame, name))
            op.run(state, group)
            some = None if len(lanes) == state.batch.width else lanes
            for name in self._plan.writes(step):
                self._frames.write(name, group[name], some)
                if name in self._plan.maybe_unset:
                    self._frames.write(set_flag(name), _TRUE, some)
        assert segment.onward is not None
        self._send(segment.onward, here)
        here[:] = self._ready[segment.number] = 0
        self._context[Field.TIME] += 1
        return None

    def _group(self, step: Step, lanes: np.ndarray, names: list[str]) -> Group | None:
        """With the registers that are named. None if one is not set."""
        group = Group(self._state.batch, self._frame, step.op, lanes)
        some = None if len(lanes) == self._state.batch.width else lanes
        for name in names:
            if name in self._plan.maybe_unset and not self._frames.read(set_flag(name), some).all():
                return None
            group[name] = self._frames.read(name, some)
        return group
