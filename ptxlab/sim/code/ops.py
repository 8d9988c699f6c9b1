"""Decoded code: instructions ready to run, the functions they belong to, and call frames."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np

from ptxlab.base.info import Access as Element
from ptxlab.ptx.flow import Body
from ptxlab.ptx.tree import Function, Instruction, Variable

if TYPE_CHECKING:
    from ptxlab.sim.state.group import Group

Run = Callable[["Group"], None]
Reader = Callable[["Group"], np.ndarray]
Writer = Callable[["Group", np.ndarray], None]
Position = tuple[int, ...]  # the ranks of the calls that lead to an instruction, then its own


class Shared:
    """Not part of a machine's state, so a copy of the machine shares it."""

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self


@dataclass(eq=False, repr=False)
class Op(Shared):
    """One instruction, decoded once for all lanes."""

    instruction: Instruction
    run: Run = field(init=False)
    next: Op = field(init=False)
    targets: list[Op] = field(default_factory=list)
    rank: int = 0  # lanes at a lower rank run first, which is what makes diverged lanes meet again
    hidden: bool = False  # bookkeeping that the text does not show, such as the end of a loop
    guard: Reader | None = None
    steers: bool = False  # it may send its lanes elsewhere, or make them wait
    whole_warps: bool = False  # it runs only once all 32 lanes of a warp have reached it
    reads: tuple[str, ...] = ()  # registers, the guard aside
    writes: tuple[str, ...] = ()
    address_reads: tuple[str, ...] = ()  # those of `reads` that form an address
    sources: tuple[Reader, ...] = ()  # of an instruction that only computes
    element: Element | None = None
    reads_memory: bool = False
    polls: bool = False  # it is how a thread looks for another thread's signal
    order: str | None = None  # "relaxed", "acquire", "release" or "acq_rel"; None for a plain access
    scope: str = "gpu"

    @property
    def line(self) -> int:
        return self.instruction.line


@dataclass(eq=False, repr=False)
class Routine(Shared):
    """A decoded `.entry` or `.func`."""

    function: Function
    body: Body
    number: int
    variables: dict[str, Variable]  # those of the body, and the parameters and results that are not registers
    ops: list[Op] = field(default_factory=list)  # in the order of the text
    start: Op = field(init=False)
    callees: list[Routine] = field(default_factory=list)
    calls_indirectly: bool = False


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
