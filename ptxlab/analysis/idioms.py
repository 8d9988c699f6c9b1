"""Finds code that races by the letter of PTX's memory model, and is right all the same."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ptxlab.ptx import flow
from ptxlab.ptx.tree import Instruction
from ptxlab.sim.code.ops import Op, Routine
from ptxlab.sim.code.program import Program


def swap_guesses(program: Program) -> set[Op]:
    """The loads whose value a compare-and-swap goes on to expect. If one is stale, the swap merely fails."""
    swapping = {routine for routine in program.routines.values() if any(map(_is_swap, routine.ops))}
    callers = swapping
    while callers := {each for each in program.routines.values() if callers.intersection(each.callees)} - swapping:
        swapping |= callers
    names = {routine.function.name for routine in swapping}
    return {load for routine in swapping for load in _guesses(routine, names)}


def _is_swap(op: Op) -> bool:
    return op.instruction.opcode == "atom" and "cas" in op.instruction.modifiers


def _guesses(routine: Routine, swapping: set[str]) -> Iterator[Op]:
    """A debug build calls a function for each swap, and then any argument may be the expected value."""
    makers: defaultdict[str, list[Op]] = defaultdict(list)
    wanted: list[str] = []
    for op in routine.ops:
        instruction = op.instruction
        for name in flow.names_in(instruction.operands[0]) if _passes(instruction) else flow.writes(instruction):
            makers[name].append(op)
        if _is_swap(op):
            wanted += flow.names_in(instruction.operands[2])
        elif instruction.opcode == "call" and swapping.intersection(flow.reads(instruction)):
            wanted += flow.reads(instruction)
    while wanted:
        for op in makers.pop(wanted.pop(), ()):
            if op.instruction.opcode == "ld" and "param" not in op.instruction.modifiers:
                yield op
            elif op.instruction.opcode != "atom":
                wanted += flow.reads(op.instruction)


def _passes(instruction: Instruction) -> bool:
    return instruction.opcode == "st" and "param" in instruction.modifiers


def stores_a_float_sum(store: Op, routine: Routine) -> bool:
    """Whether what it stores comes straight from an addition of floats, by way of moves at most."""
    names = set(flow.names_in(store.instruction.operands[1]))
    for op in reversed(routine.ops[: routine.ops.index(store)]):
        if names.intersection(op.writes):
            if op.instruction.opcode != "mov":
                return op.instruction.opcode in ("add", "fma") and op.instruction.modifiers[-1] in ("f32", "f64")
            names = set(op.reads)
    return False
