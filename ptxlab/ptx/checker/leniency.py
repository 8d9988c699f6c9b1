"""Operands that break PTX's rules, and that ptxas 13 takes all the same. They get a warning, not an error."""

from __future__ import annotations

from ptxlab.ptx.operand_types import accepts
from ptxlab.ptx.signature import Slot
from ptxlab.ptx.tree import Instruction
from ptxlab.ptx.types import TYPES, Type


def allows_register(instruction: Instruction, slot: Slot, register: Type) -> bool:
    opcode, wanted = instruction.opcode, slot.type
    if wanted is None:
        return False
    if register.kind == "p":
        return opcode == "movmatrix" or wanted.name == "bf16x2"
    if opcode == "set" and slot.role == "write" and wanted.name in ("bf16", "bf16x2"):
        return register.bits == wanted.bits and register.name != "f16"
    if register.name == "f16x2":  # it passes for an integer
        fits = wanted.bits == 32 or (slot.wider and wanted.bits < 32)
        is_integer = wanted.is_integer or wanted.name in ("u16x2", "s16x2")
        return (not slot.fixed or opcode == "cvt") and (wanted.kind == "p" or (fits and is_integer))
    return opcode == "isspacep" and slot.role == "read" and register.is_integer and register.bits == 32


def allows_no_mbarrier(instruction: Instruction) -> bool:
    return instruction.opcode in ("red", "st") and "async" in instruction.modifiers and len(instruction.operands) == 2


def allows_extra_operand(instruction: Instruction) -> bool:
    """Four operands, as `atom.cas` has, for another atomic on bits."""
    types = {"b32", "b128"}.intersection(instruction.modifiers)
    return instruction.opcode == "atom" and bool(types) and len(instruction.operands) == 4


def allows_constant_destination(instruction: Instruction) -> bool:
    return instruction.opcode == "createpolicy" and "cvt" in instruction.modifiers


def allows_shape(instruction: Instruction, slot: Slot, is_vector: bool) -> bool:
    """A vector for one value, or one value for a vector."""
    if is_vector and instruction.opcode == "mma":
        return slot.name == "b" and slot.count == 1 and not {"e4m3", "e5m2"}.isdisjoint(instruction.modifiers)
    if is_vector and instruction.opcode == "mbarrier":
        return slot.name == "count"
    if is_vector:
        return slot.count == 1 and slot.type is not None and slot.type.name in ("bf16x2", "tf32")
    return instruction.opcode == "mov" and slot.role == "read" and not slot.fixed


def allows_elements(instruction: Instruction, slot: Slot, types: list[Type | None]) -> bool:
    """ptxas gives a vector one type, which is loose if its elements differ. None stands for a constant."""
    registers = [each for each in types if each]
    if not registers:  # constants count as 64-bit values
        return slot.type is TYPES["f64"]
    if slot.type is None or not accepts(slot, TYPES[f"b{width_in_vector(registers[0])}"]):
        return False
    if any(each.kind == "b" for each in registers):
        return True
    if slot.type.kind == "b":
        return len(registers) < len(types) or any(each.kind == "p" for each in registers)
    if len(registers) < len(types) or (instruction.opcode in ("mma", "wmma") and slot.type.bits < 64):
        return False
    return all(each.is_integer and each.bits == slot.type.bits for each in registers)


def width_in_vector(register: Type) -> int:
    return 32 if register.kind == "p" else register.bits
