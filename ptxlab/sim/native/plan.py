"""Cuts a kernel into segments, and decides where its registers live.

The NumPy engine runs one instruction for every lane before the next. Compiled code runs one segment for a warp before
the next warp. A segment is cut so that no lane can tell: it has no branch inside, a write to memory ends it, and it
does not read the memory that it writes.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ptxlab.ptx import flow
from ptxlab.ptx.effects import Action
from ptxlab.sim.code.ops import Frame, Op
from ptxlab.sim.code.program import Program
from ptxlab.sim.lanes import WARP
from ptxlab.sim.native.context import Mode
from ptxlab.sim.native.inlining import Inliner
from ptxlab.sim.native.steps import Input, Kind, Place, Step, qualified
from ptxlab.sim.native.traced import BOOL
from ptxlab.sim.state.machine import State

ACCESSES = (Kind.LOAD, Kind.STORE, Kind.ATOMIC, Kind.FORGET)
_ALONE = (Kind.BARRIER, Kind.LOOP_END, Kind.CALLBACK, Kind.FOREIGN)
_LAST = (*_ALONE, Kind.STORE, Kind.ATOMIC, Kind.BRANCH, Kind.EXIT, Kind.WARP_BARRIER)
_WEIGHTS = {"input": 0, "view": 0, "constant": 0, "loop": 300, "quotient": 100, "divide": 16, "sqrt": 16}  # others, 2
_ACCESS_WEIGHT = 40
_HEAVIEST = 2000  # so that a segment of the largest batch takes some milliseconds
_MOST_RECOMPUTED = 8
_CACHE_LINE = 64


@dataclass(eq=False)
class Segment:
    number: int
    steps: list[Step]
    weight: int = 0  # about a nanosecond for each warp
    onward: Segment | None = None  # where lanes go that neither branch nor leave
    target: Segment | None = None
    live: set[str] = field(default_factory=set)  # the registers whose values may be read from here on
    kept: set[str] = field(default_factory=set)  # those that it writes, and that must outlast it

    @property
    def frame(self) -> Frame:
        return self.steps[0].frame

    @property
    def op(self) -> Op:
        return self.steps[0].op

    @property
    def kind(self) -> Kind:
        return self.steps[-1].kind

    @property
    def length(self) -> int:
        """In instructions issued."""
        return len({step.op for step in self.steps if not step.op.hidden})

    @property
    def signals(self) -> bool:
        """Whether it ends with a write that may wake lanes which rest."""
        does = self.steps[-1].op.effects
        return does.writes_memory and does.order is not None

    @property
    def successors(self) -> list[Segment]:
        return [each for each in (self.onward, self.target) if each]


class Slot(NamedTuple):
    """A register's place in the frame of each warp. A predicate takes a bit for each lane."""

    offset: int
    dtype: np.dtype

    @property
    def size(self) -> int:
        return WARP // 8 if self.dtype == BOOL else WARP * self.dtype.itemsize


def set_flag(register: str) -> str:
    """The name of the predicate that says whether a lane has written the register."""
    return f"{register} is set"


def _work(step: Step) -> int:
    return sum(_WEIGHTS.get(node.operation, 2) for node in step.nodes())


def _targets(step: Step) -> list[Place]:
    """Where it may send lanes other than to the next instruction, whichever engine runs it."""
    frame, op = step.place
    if op.effects.action is Action.RETURN and frame.caller and frame.call:
        return [(frame.caller, frame.call.next)]
    return [step.target] if step.target else [(frame, each) for each in op.targets]


class Plan:
    def __init__(self, program: Program, mode: Mode) -> None:
        inliner = Inliner(program, mode.screens)
        self.mode, self.steps, self.names, self.dtypes = mode, inliner.steps, inliner.names, inliner.dtypes
        self.reads = {step: self._reads(step) for step in self.steps}
        self.segments = self._cut()
        self._heads = {(each.frame.position, each.op): each for each in self.segments}
        for segment in self.segments:
            self._link(segment)
        self.entry = self.head(inliner.root, program.entry.ops[0])
        self._find_live()
        self.maybe_unset = self.entry.live.union(*(step.unsets for step in self.steps))
        self.recomputed = self._recomputed()
        self._lay_out()
        self.sites = [step for step in self.steps if step.kind in ACCESSES]
        self.homes = {step: segment for segment in self.segments for step in segment.steps}
        self.tracked = self._tracked()
        found = (node.value for step in self.steps for node in step.nodes() if node.operation == "input")
        self.inputs: list[Input] = [each for each in dict.fromkeys(found) if each.kind not in ("register", "given")]
        self.ends_waits = np.array([each.signals or each.kind in (Kind.EXIT, Kind.BARRIER) for each in self.segments])
        self.has_barriers = any(step.kind in (Kind.BARRIER, Kind.WARP_BARRIER) for step in self.steps)
        # The NumPy engine may act on history that compiled code does not keep: of unset registers, loops and signals.
        everywhere = [each for op in program.ops() for each in (op, op.next, *op.targets)]
        has_waits = any(op.loop or "arrive" in op.instruction.modifiers for op in everywhere)
        self.needs_history = has_waits or bool(self.maybe_unset)

    def head(self, frame: Frame, op: Op) -> Segment:
        """The segment that starts there."""
        return self._heads[frame.position, op]

    def can_start(self, state: State) -> bool:
        """Whether every lane is ready at the head of a segment, and the first to run at one that is compiled."""
        group = state.scheduler.group
        first = None if group is None else self._heads.get((group.frame.position, group.op))
        if first is None or first.kind is Kind.FOREIGN:
            return False
        return all(doing == "running" and (at.frame.position, at.op) in self._heads for doing, at in state.positions())

    def writes(self, step: Step) -> list[str]:
        names = step.op.writes if step.kind in (Kind.CALLBACK, Kind.FOREIGN) else ()
        return self._registers([*step.results, *(qualified(step.frame, name) for name in names)])

    def _reads(self, step: Step) -> list[str]:
        """The guard's register comes first."""
        op = step.op
        names = [] if op.hidden else [*flow.reads(op.instruction), *op.reads]
        if op.element and not op.hidden:
            names += [getattr(each, "register", "") for each in (*op.element.indices, *op.element.extents)]
            names += [op.element.narrow[0]] if op.element.narrow else []
        if step.kind is Kind.FOREIGN and op.effects.action is Action.RETURN:
            names += [name for each in step.frame.routine.function.results for name in flow.scalar_names(each)]
        return self._registers([*(qualified(step.frame, name) for name in names), *step.inputs("register")])

    def _registers(self, names: list[str]) -> list[str]:
        return [name for name in dict.fromkeys(names) if name in self.dtypes]

    def _cut(self) -> list[Segment]:
        instructions = [list(parts) for _, parts in groupby(self.steps, lambda step: step.place)]
        arrivals = Counter(
            place for parts in instructions for place in ((parts[0].frame, parts[0].op.next), *_targets(parts[-1]))
        )
        segments: list[Segment] = []
        for parts in instructions:
            weight = sum(_work(step) + _ACCESS_WEIGHT * step.count * (step.kind in ACCESSES) + 1 for step in parts)
            if (
                not segments
                or len(parts) > 1
                or arrivals[parts[0].place] != 1
                or segments[-1].weight + weight > _HEAVIEST
                or not self._can_follow(segments[-1], parts[0])
            ):
                segments.append(Segment(len(segments), []))
            segments[-1].steps += parts
            segments[-1].weight += weight
        return segments

    def _can_follow(self, segment: Segment, step: Step) -> bool:
        last = segment.steps[-1]
        if (last.frame, last.op.next) != step.place or last.kind in _LAST or step.kind in _ALONE or step.op.hidden:
            return False
        # A variable gets its address when a lane first needs it, so that must happen in the order of the text.
        if any(each.guard and each.inputs("symbol") for each in (last, step)):
            return False
        if step.kind in (Kind.STORE, Kind.ATOMIC) and step.space != "local" and not self.mode.screens:
            read = {each.space for each in segment.steps if each.kind is Kind.LOAD}
            return not read & {step.space, None} and not (step.space is None and read)
        return True

    def _link(self, segment: Segment) -> None:
        last = segment.steps[-1]
        op = last.op
        if (op.instruction.guard and not op.hidden) or not (last.target or op.effects.branches or op.effects.leaves):
            segment.onward = self.head(last.frame, op.next)
        if last.target:
            segment.target = self.head(*last.target)

    def _find_live(self) -> None:
        written: dict[Segment, set[str]] = {}
        following = {
            segment: [*segment.successors, *(self.head(*place) for place in _targets(segment.steps[-1]))]
            for segment in self.segments
        }
        for segment in self.segments:
            written[segment] = set()
            for step in segment.steps:
                segment.live |= set(self.reads[step]) - written[segment]
                if not step.op.instruction.guard or step.op.hidden:
                    written[segment].update(self.writes(step))
            segment.live &= self.names.keys()
        is_settled = False
        while not is_settled:
            is_settled = True
            for segment in reversed(self.segments):
                after = set[str]().union(*(each.live for each in following[segment]))
                own = {name for step in segment.steps for name in self.writes(step)}
                segment.kept = own if self.mode.keeps_registers else own & after
                if new := after - written[segment] - segment.live:
                    segment.live |= new
                    is_settled = False

    def _recomputed(self) -> dict[str, Step]:
        """Registers that are set once, from what never changes, and cost less to work out again than to load."""
        counts = Counter(name for step in self.steps for name in self.writes(step))
        barred = self.maybe_unset.union(*(self.reads[step] for step in self.steps if step.kind is Kind.CALLBACK))
        found: dict[str, Step] = {}
        costs: dict[str, int] = {}
        for step in self.steps:
            names, sources = self.writes(step), self.reads[step]
            if (
                step.kind is not Kind.COMPUTE
                or step.guard
                or len(names) != 1
                or step.inputs("given")
                or step.frame.depth
            ):
                continue
            if (
                counts[names[0]] == 1
                and not step.op.callees
                and names[0] not in barred
                and all(name in found for name in sources)
            ):
                cost = _work(step) + sum(costs[name] for name in sources)
                if cost <= _MOST_RECOMPUTED:
                    found[names[0]], costs[names[0]] = step, cost
        return found

    def _lay_out(self) -> None:
        names = set[str]().union(*(segment.live | segment.kept for segment in self.segments))
        names &= self.names.keys()  # less the words of an argument on their way
        names.update(name for step in self.steps if step.kind is Kind.CALLBACK for name in self.writes(step))
        if self.mode.keeps_registers:
            names &= {
                name
                for step in self.steps
                if step.kind is not Kind.FOREIGN
                for name in (*self.reads[step], *self.writes(step))
            }
        dtypes = {name: self.dtypes[name] for name in sorted(names - self.recomputed.keys())}
        dtypes |= dict.fromkeys(map(set_flag, sorted(self.maybe_unset)), BOOL)
        self.slots: dict[str, Slot] = {}
        size = 0
        for name in sorted(dtypes, key=lambda name: -Slot(0, dtypes[name]).size):
            if dtypes[name].kind != "V":  # no step that compiled code runs has a 128-bit register
                self.slots[name] = Slot(size, dtypes[name])
                size += self.slots[name].size
        self.frame_size = (-(-size // _CACHE_LINE) | 1) * _CACHE_LINE  # odd, to use all of the cache's sets

    def _tracked(self) -> set[Step]:
        """The accesses that the screen must record. Shared memory that is only read between two barriers is spared."""
        tracked = {step for step in self.sites if step.space in ("global", None)}
        starts = [self.entry, *(each.onward for each in self.segments if each.kind is Kind.BARRIER and each.onward)]
        for start in starts if self.mode.screens else ():
            seen, pending = {start}, [start]
            while pending:
                if (segment := pending.pop()).kind is not Kind.BARRIER:
                    pending += set(segment.successors) - seen
                    seen.update(segment.successors)
            accesses = [step for each in seen for step in each.steps if step.kind in ACCESSES]
            accesses = [step for step in accesses if step.space in ("shared", None)]
            if any(step.kind is not Kind.LOAD for step in accesses):
                tracked.update(accesses)
        return tracked if self.mode.screens else set()
