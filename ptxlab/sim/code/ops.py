"""Decoded code: instructions ready to run, the functions they belong to, and call frames."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from ptxlab.base.info import Subscript
from ptxlab.ptx.effects import Action, Effects
from ptxlab.ptx.flow import Body
from ptxlab.ptx.tree import Function, Instruction, Variable
from ptxlab.sim.values.fragments import Fragment

CARRY = "carry flag"  # the space keeps it apart from any register's name
Position = tuple[int, ...]  # the ranks of the calls that lead to an instruction, then its own


class Shared:
    """Not part of a machine's state, so a copy of the machine shares it."""

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self


class SpinLoop(NamedTuple):
    """A loop whose course depends on memory, so that it might be waiting for another thread."""

    writes: tuple[str, ...]
    polls: bool


class Holding(NamedTuple):
    """A matrix in the registers of each warp."""

    fragment: Fragment
    registers: tuple[str | None, ...]  # None: an immediate


@dataclass(eq=False, repr=False)
class Op(Shared):
    """One instruction, decoded once for all lanes. `sim.instructions` fills in the functions."""

    instruction: Instruction
    effects: Effects
    run: Callable[[Any, Any], None] = field(init=False)  # takes the machine's state and a group of lanes
    guard: Callable[[Any], np.ndarray] | None = None  # takes the group, as do `sources`
    sources: tuple[Callable[[Any], np.ndarray], ...] = ()  # of an instruction that only computes
    reads: tuple[str, ...] = ()  # registers, the guard aside
    writes: tuple[str, ...] = ()
    address_reads: tuple[str, ...] = ()  # those of `reads` that form an address
    address_lanes: int = 32  # of each warp, those whose address counts
    element: Subscript | None = None
    callees: set[Routine] = field(default_factory=set)  # all that a call may go to
    signal: Op | None = None  # stands for its unit, as that tells an mbarrier of its work
    matrices: dict[str, Holding] = field(default_factory=dict)  # by role, such as "A"; for pictures of them
    next: Op = field(init=False)
    targets: list[Op] = field(default_factory=list)
    rank: int = 0  # lanes at a lower rank run first, which is what makes diverged lanes meet again
    hidden: bool = False  # not in the text: the end of a loop, or the `ret` after the last instruction
    loop: SpinLoop | None = None  # that this is the end of
    waits_for_clock: bool = False  # it reads the clock, for a loop that touches no memory and ends by that reading

    @property
    def line(self) -> int:
        return self.instruction.line

    @property
    def polls(self) -> bool:
        """It is how a thread looks for another thread's signal."""
        return self.effects.action is Action.SLEEP or (self.effects.reads_memory and self.effects.order is not None)


@dataclass(eq=False, repr=False)
class Routine(Shared):
    """A decoded `.entry` or `.func`."""

    function: Function
    body: Body
    number: int
    variables: dict[str, Variable]  # those of the body, and the parameters and results that are not registers
    ops: list[Op] = field(default_factory=list)  # in the order of the text


@dataclass(eq=False, repr=False)
class Frame(Shared):
    """One chain of calls. Lanes that came by the same chain share it."""

    routine: Routine
    caller: Frame | None = None
    call: Op | None = None
    position: Position = ()
    _callees: dict[tuple[Op, Routine], Frame] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.depth = len(self.position) // 2
        # A lane is in one frame at each depth, so frames of one depth and function can share their storage.
        self.storage = (self.depth, self.routine.number)

    def enter(self, call: Op, routine: Routine) -> Frame:
        if (call, routine) not in self._callees:
            self._callees[call, routine] = Frame(routine, self, call, (*self.position, call.rank, routine.number))
        return self._callees[call, routine]


class Split(NamedTuple):
    """Lanes that stand at one instruction: a warp split, or those of many warps at once."""

    frame: Frame
    op: Op
    lanes: np.ndarray


def reachable(ops: list[Op]) -> set[Routine]:
    """The functions that these instructions can lead into."""
    found: set[Routine] = set()
    while new := {callee for op in ops for callee in op.callees} - found:
        found |= new
        ops = [op for routine in new for op in routine.ops]
    return found
