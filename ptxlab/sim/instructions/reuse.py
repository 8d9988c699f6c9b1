"""Spares the address arithmetic that literal PTX repeats."""

from __future__ import annotations

from collections.abc import Hashable

from ptxlab.ptx.tree import Integer, Name, Operand
from ptxlab.sim.code.clock import CLOCKS
from ptxlab.sim.code.ops import Op, Routine
from ptxlab.sim.state.machine import Run

_ARITHMETIC = ("mov", "add", "sub", "mul", "mad", "shl", "shr", "and", "cvt")


def share_repeated_results(routine: Routine) -> None:
    """In straight-line code, an instruction that repeats an earlier one copies its result, if that is still held."""
    joins, registers = set(routine.body.labels.values()), routine.body.registers
    held: dict[str, object] = {}  # two registers hold the same value if they have the same object here
    computed: dict[Hashable, tuple[object, str]] = {}

    def meaning(operand: Operand) -> Hashable:
        if isinstance(operand, Name) and operand.name in registers:
            return held.setdefault(operand.name, object())
        return operand

    for index, op in enumerate(routine.ops):
        if index in joins:
            held.clear()
            computed.clear()
        if not _only_computes(op):
            held.update((name, object()) for name in op.writes)
            continue
        (name,), instruction = op.writes, op.instruction
        key = instruction.mnemonic, registers[name], *map(meaning, instruction.operands[1:])
        value, holder = computed.get(key) or (object(), name)
        if held.get(holder) is value:
            op.run = _copy(holder, name)
        held[name], computed[key] = value, (value, name)


def _only_computes(op: Op) -> bool:
    instruction = op.instruction
    return (
        instruction.opcode in _ARITHMETIC
        and not instruction.guard
        and len(op.writes) == 1
        and not op.effects.writes_carry
        and all(
            isinstance(each, Integer) or (isinstance(each, Name) and each.name not in CLOCKS)
            for each in instruction.operands
        )
    )


def _copy(source: str, destination: str) -> Run:
    return lambda state, group: group.__setitem__(destination, group[source])
