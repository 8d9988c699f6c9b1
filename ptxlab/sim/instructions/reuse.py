"""Spares work that literal PTX repeats: the same address arithmetic, and accesses at offsets from one address."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from ptxlab.ptx.tree import Integer, Name, Operand
from ptxlab.sim.state.special import CLOCKS

if TYPE_CHECKING:
    from ptxlab.sim.code.ops import Op, Routine, Run

T = TypeVar("T")

_ARITHMETIC = ("mov", "add", "sub", "mul", "mad", "shl", "shr", "and", "cvt")
_VECTORS_REMEMBERED = 6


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
        and "cc" not in instruction.modifiers
        and all(
            isinstance(each, Integer) or (isinstance(each, Name) and each.name not in CLOCKS)
            for each in instruction.operands
        )
    )


def _copy(source: str, destination: str) -> Run:
    return lambda group: group.__setitem__(destination, group[source])


class Remembered(Generic[T]):
    """Something worked out from each of the last few vectors. A register's vector is replaced, never changed."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[np.ndarray, T]] = {}  # holding the vector keeps its id its own

    def get(self, vector: np.ndarray) -> T | None:
        entry = self._entries.get(id(vector))
        return entry and entry[1]

    def put(self, vector: np.ndarray, fact: T) -> T:
        if len(self._entries) >= _VECTORS_REMEMBERED:
            del self._entries[next(iter(self._entries))]
        self._entries[id(vector)] = vector, fact
        return fact

    def __deepcopy__(self, memo: dict[int, object]) -> Remembered[T]:
        return Remembered()
