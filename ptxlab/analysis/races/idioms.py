"""Finds code that races by the letter of PTX's memory model, and is right all the same."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ptxlab.ptx import flow
from ptxlab.ptx.effects import Action, Arithmetic
from ptxlab.sim.code.ops import Op, Routine, reachable
from ptxlab.sim.code.program import Program


def swap_guesses(program: Program) -> set[Op]:
    """The loads whose value a compare-and-swap goes on to expect. If one is stale, the swap merely fails."""
    direct = {routine for routine in program.routines.values() if any(map(_is_swap, routine.ops))}
    swapping = direct | {routine for routine in program.routines.values() if direct & reachable(routine.ops)}
    names = {routine.function.name for routine in swapping}
    return {load for routine in swapping for load in _guesses(routine, names)}


def _is_swap(op: Op) -> bool:
    return op.effects.operation is Arithmetic.COMPARE_AND_SWAP


def _guesses(routine: Routine, swapping: set[str]) -> Iterator[Op]:
    """A debug build calls a function for each swap, and then any argument may be the expected value."""
    makers: defaultdict[str, list[Op]] = defaultdict(list)
    wanted: list[str] = []
    for op in routine.ops:
        instruction, passes = op.instruction, op.effects.writes_memory and op.effects.space == "param"
        for name in flow.names_in(instruction.operands[0]) if passes else flow.writes(instruction):
            makers[name].append(op)
        if _is_swap(op):
            wanted += flow.names_in(instruction.operands[2])
        elif op.callees and swapping.intersection(flow.reads(instruction)):
            wanted += flow.reads(instruction)
    while wanted:
        for op in makers.pop(wanted.pop(), ()):
            if op.effects.action is Action.LOAD and op.effects.space != "param":
                yield op
            elif op.effects.action is not Action.ATOMIC:
                wanted += flow.reads(op.instruction)


def stores_a_float_sum(store: Op, routine: Routine) -> bool:
    """Whether what it stores comes straight from an addition of floats, by way of moves at most."""
    names = set(flow.names_in(store.instruction.operands[1]))
    for op in reversed(routine.ops[: routine.ops.index(store)]):
        if names.intersection(op.writes):
            if op.effects.operation is not Arithmetic.MOVE:
                return op.effects.operation is Arithmetic.ADD and op.effects.types[-1] in ("f32", "f64")
            names = set(op.reads)
    return False
