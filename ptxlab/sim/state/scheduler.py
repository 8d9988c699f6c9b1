"""Decides which lanes run next: the rearmost, unless they spin, in which case the others get their turn."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from random import Random

import numpy as np

from ptxlab.ptx.effects import Action
from ptxlab.sim.code.ops import Frame, Op, Position, SpinLoop, Split
from ptxlab.sim.lanes import WARP, are_whole_warps, as_bits, in_whole_warpgroups, member_bits
from ptxlab.sim.state.batch import Batch
from ptxlab.sim.state.group import Group, Writer

_MAX_UNITS = 64  # under a random schedule, warps beyond this many are paired up to keep the vectors long
_LONGEST_TURN = 6  # a turn lasts up to 2**6 instructions
_QUIET_POLLS = 3  # rounds of a polling loop with no change in memory, before it gives way
_POLLING_PATIENCE = 8  # rounds of a polling loop before it gives way whatever it does
PATIENCE = 4096  # the same for any other `SpinLoop`
FRUITLESS_WAKES = 256  # in a row, before blocks are taken to wait for others that have not started
QUIET_ROUNDS = 8  # of such a loop, before its registers are looked at for change


@dataclass
class _Streak:
    """Rounds of one loop that the same lanes have made in a row."""

    lanes: np.ndarray
    changes: int
    rounds: int = 0
    quiet_rounds: int = 0
    state: tuple[int, list[np.ndarray]] | None = None  # the count of all writes, and the loop's registers


@dataclass
class _Unit:
    """Warps that run in lockstep: all of them, unless the schedule is random."""

    ready: dict[Position, list[Split]] = field(default_factory=dict)
    streaks: dict[Position, _Streak] = field(default_factory=dict)


class Scheduler:
    def __init__(self, batch: Batch, random: Random | None) -> None:
        self._batch = batch
        self._random = random
        self._unit_of_warp: np.ndarray | None = None
        warps = batch.width // WARP
        if self._random:
            self._unit_of_warp = np.array(self._random.sample(range(warps), warps)) % _MAX_UNITS
        self._units = [_Unit() for _ in range(min(warps, _MAX_UNITS) if self._random else 1)]
        self._unit = self._units[0]
        self._turn_ends = 0
        self._rearmost: Position | None = None  # of the ready lanes in the running unit
        self.group: Group | None = None  # running
        self.resting: list[tuple[Split, int | None]] = []  # with the count of all writes at which it proved idle
        self.incomplete: dict[Position, Split] = {}  # parts of warps, at an instruction that needs all 32 lanes
        self.fruitless_wakes = 0
        self._changes = 0  # to anything that another thread can see
        self._writes = 0  # those, and writes to local memory

    def add(self, frame: Frame, op: Op, lanes: np.ndarray) -> None:
        """Makes lanes ready to run `op`."""
        position = (*frame.position, op.rank)
        if self._unit_of_warp is None:
            self._unit.ready.setdefault(position, []).append(Split(frame, op, lanes))
        else:
            units = self._unit_of_warp[lanes >> 5]
            for unit in np.unique(units):
                self._units[unit].ready.setdefault(position, []).append(Split(frame, op, lanes[units == unit]))
        if position in self._unit.ready and (self._rearmost is None or position < self._rearmost):
            self._rearmost = position

    def suspend(self, keep_registers: bool = True) -> None:
        """Stops running the current lanes. The caller says where they go."""
        assert self.group is not None
        if keep_registers:
            self.group.flush()
        self.group = None

    def deliver(self, split: Split, writers: Iterable[Writer], results: Iterable[np.ndarray]) -> None:
        """Lanes that have waited at an instruction get its results, and go on."""
        group = Group(self._batch, *split)
        for write, values in zip(writers, results, strict=False):
            write(group, values)
        group.flush()
        self.add(split.frame, split.op.next, split.lanes)

    def requeue(self) -> None:
        """Puts the running lanes back among the ready ones."""
        if self.group is not None:
            self.add(*self.group.split)
            self.suspend()

    def take_ready(self) -> list[Split]:
        """Removes all the lanes that could run, with their registers flushed. The caller says where they go."""
        self.requeue()
        splits, self._rearmost = self.splits(), None
        for unit in self._units:
            unit.ready.clear()
            unit.streaks.clear()
        return splits

    def resume(self, frame: Frame, op: Op, lanes: np.ndarray) -> Group:
        self.group = Group(self._batch, frame, op, lanes)
        return self.group

    def select(self) -> Group | None:
        """The lanes to run now. None if no lane can run."""
        while True:
            group = self.group
            if group is None or ((self._rearmost or self._random) and self._must_give_way(group)):
                group = self._switch()
                if group is None:
                    return None
            op = group.op
            if op.hidden and op.effects.action is not Action.RETURN:
                group.op = op.next
                if op.loop:
                    self._end_round(group, op, op.loop)
            elif op.effects.whole_warpgroup:
                if (group := self._gather_warpgroups(group)) is not None:
                    return group
            elif not op.effects.whole_warp or self._gather_warps(group):
                return group

    def splits(self) -> list[Split]:
        """The lanes that could run."""
        ready = [split for unit in self._units for splits in unit.ready.values() for split in splits]
        return ([] if self.group is None else [self.group.split]) + ready

    def note_write(self, private: bool = False, signals: bool = False) -> None:
        self._writes += 1
        if not private:
            self._changes += 1
            self.fruitless_wakes = 0
            # Waking at once lets the next thread take a lock while the last waits behind it for the rest of its warp.
            if signals and self.resting:
                self._wake()

    def _end_round(self, group: Group, end: Op, loop: SpinLoop) -> None:
        """`group` is about to go round `loop` again. It rests instead if it seems to wait for another thread."""
        streak = self._streak(group, end)
        idle = False
        if streak.state is not None:
            writes, registers = streak.state
            idle = writes == self._writes and all(
                (as_bits(old) == as_bits(group[name])).all() for name, old in zip(loop.writes, registers, strict=True)
            )
        streak.state = None
        if streak.quiet_rounds >= (0 if loop.polls else QUIET_ROUNDS) and streak.quiet_rounds.bit_count() <= 1:
            streak.state = (self._writes, [group[name] for name in loop.writes])
        impatient = loop.polls and (streak.quiet_rounds >= _QUIET_POLLS or streak.rounds >= _POLLING_PATIENCE)
        if idle or impatient or streak.rounds >= PATIENCE:
            del self._unit.streaks[(*group.frame.position, end.rank)]
            self.resting.append((group.split, self._writes if idle else None))
            self.suspend()

    def _streak(self, group: Group, end: Op) -> _Streak:
        streaks = self._unit.streaks
        first, last = (*group.frame.position, end.next.rank), (*group.frame.position, end.rank)
        for inner in [position for position in streaks if first <= position < last]:
            del streaks[inner]
        streak = streaks.get(last)
        if streak is None or not (streak.lanes is group.lanes or np.array_equal(streak.lanes, group.lanes)):
            streaks[last] = _Streak(group.lanes, self._changes)
            return streaks[last]
        streak.rounds += 1
        streak.quiet_rounds = streak.quiet_rounds + 1 if streak.changes == self._changes else 0
        streak.changes = self._changes
        return streak

    def _must_give_way(self, group: Group) -> bool:
        if self._rearmost is not None and self._rearmost <= (*group.frame.position, group.op.rank):
            return True
        return self._random is not None and self._batch.time >= self._turn_ends

    def _switch(self) -> Group | None:
        self.requeue()
        if not any(unit.ready for unit in self._units) and not self._wake():
            return None
        time = self._batch.time
        if self._random and (time >= self._turn_ends or not self._unit.ready):
            self._unit = self._random.choice([unit for unit in self._units if unit.ready])
            self._turn_ends = time + self._random.randint(1, 1 << self._random.randint(0, _LONGEST_TURN))
        splits = self._unit.ready.pop(min(self._unit.ready))
        self._rearmost = min(self._unit.ready, default=None)
        return self.resume(splits[0].frame, splits[0].op, _union([split.lanes for split in splits]))

    def _wake(self) -> bool:
        woken = [split for split, idle_at in self.resting if idle_at != self._writes]
        self.resting = [(split, idle_at) for split, idle_at in self.resting if idle_at == self._writes]
        for split in woken:
            self.add(*split)
        self.fruitless_wakes += bool(woken)
        return bool(woken)

    def _gather_warps(self, group: Group) -> bool:
        """Whether the group is whole warps. If not, its partial warps are set aside until the rest arrive."""
        if are_whole_warps(group.lanes):
            return True
        frame, op, lanes = group.split
        self.suspend()
        position = (*frame.position, op.rank)
        if position in self.incomplete:
            lanes = _union([lanes, self.incomplete.pop(position).lanes])
        whole = ~member_bits(lanes) == 0
        if whole.any():
            self.add(frame, op, lanes[whole])
        if not whole.all():
            self.incomplete[position] = Split(frame, op, lanes[~whole])
        return False

    def _gather_warpgroups(self, group: Group) -> Group | None:
        """The whole warpgroups that are there. They run at once, even if a random schedule has their warps apart."""
        frame, op, lanes = group.split
        if in_whole_warpgroups(lanes, self._batch.block_width).all():
            return group
        self.suspend()
        position = (*frame.position, op.rank)
        if position in self.incomplete:
            lanes = _union([lanes, self.incomplete.pop(position).lanes])
        whole = in_whole_warpgroups(lanes, self._batch.block_width)
        if not whole.all():
            self.incomplete[position] = Split(frame, op, lanes[~whole])
        return self.resume(frame, op, lanes[whole]) if whole.any() else None


def _union(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.sort(np.concatenate(parts), kind="stable")
