"""Finds byte atomics. PTX has none, so they swap the word around the byte, with its other bytes as they were.

    and.b64 word, byte, -4;   cvt.u32.u64 a, byte;   and.b32 b, a, 3;   shl.b32 shift, b, 3;
    ld.relaxed.u32 old, [word];
    mov.u32 assumed, old;   bfi.b32 new, value, assumed, shift, 8;   atom.cas.b32 old, [word], assumed, new;

The load and the swap are judged as accesses to the byte alone.
"""

from __future__ import annotations

from dataclasses import replace

from ptxlab.base.info import Subscript
from ptxlab.ptx.effects import Action, Arithmetic
from ptxlab.ptx.tree import Address, Integer, Name, Operand
from ptxlab.sim.code.ops import Op


class _Definitions:
    """The latest instruction in the text to write each register."""

    def __init__(self) -> None:
        self.ops: dict[Operand | None, Op] = {}
        self.places: dict[Operand | None, int] = {}

    def sources(self, register: Operand | None, mnemonic: str, *constants: int) -> tuple[Operand, ...]:
        """Its operands but for those last constants, if it is that instruction and they still hold what it read."""
        op = self.ops.get(register)
        if op is None or op.instruction.mnemonic != mnemonic or op.instruction.guard:
            return ()
        sources = op.instruction.operands[1:]
        count = len(sources) - len(constants)
        unchanged = all(self.places.get(each, -1) < self.places[register] for each in sources)
        return sources[:count] if unchanged and sources[count:] == tuple(map(Integer, constants)) else ()

    def source(self, register: Operand | None, mnemonic: str, *constants: int) -> Operand | None:
        return next(iter(self.sources(register, mnemonic, *constants)), None)


def mark_byte_atomics(ops: list[Op]) -> None:
    if not any(op.effects.operation is Arithmetic.COMPARE_AND_SWAP for op in ops):
        return
    defined = _Definitions()
    for place, op in enumerate(ops):
        if op.effects.operation is Arithmetic.COMPARE_AND_SWAP and (byte := _byte_swapped(op, defined)):
            old, word = op.instruction.operands[:2]
            look = defined.ops.get(old)
            for each in (op, look) if look and _looks_at(look, word) else (op,):
                each.element = replace(each.element or Subscript("", (), ()), narrow=(byte.name, 1))
        for name in op.writes:
            defined.ops[Name(name)], defined.places[Name(name)] = op, place


def _looks_at(op: Op, word: Operand) -> bool:
    return op.effects.action is Action.LOAD and op.effects.order is not None and op.instruction.operands[1] == word


def _byte_swapped(swap: Op, defined: _Definitions) -> Name | None:
    """The register that holds the byte's address."""
    _, word, assumed, new = swap.instruction.operands[:4]
    inserted = defined.sources(new, "bfi.b32", 8)
    if not isinstance(word, Address) or word.offset or not inserted or inserted[1] != assumed:
        return None
    byte = defined.source(word.base, "and.b64", -4)
    low_bits = defined.source(defined.source(inserted[2], "shl.b32", 3), "and.b32", 3)
    return byte if isinstance(byte, Name) and defined.source(low_bits, "cvt.u32.u64") == byte else None
