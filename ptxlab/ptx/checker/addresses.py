"""Checks operands that are addresses in memory."""

from __future__ import annotations

from dataclasses import replace

from ptxlab.ptx.checker.context import Context, describe, is_register, sketch
from ptxlab.ptx.checker.values import check_value
from ptxlab.ptx.printer import format_operand
from ptxlab.ptx.signature import Slot
from ptxlab.ptx.special import SpecialRegister
from ptxlab.ptx.tree import Address, Float, Integer, Name, Operand, Symbol, Variable
from ptxlab.ptx.types import TYPES, Type

_STRICT_ON_WIDTH = ("ld", "st", "atom", "red")


def check_address(context: Context, operand: Operand, slot: Slot) -> None:
    spaces = context.spaces
    space = spaces[-1 if slot.name == "from" else 0] if spaces else None
    if slot.coordinates:
        operand, space = _without_coordinates(context, operand, slot), None
    elif slot.name == "mbarrier" and context.opcode == "cp":
        space = "shared"
    elif slot.name == "object":
        space = "global"
    elif slot.name == "tensor":
        space = "tensor"
    if isinstance(operand, Integer | Float) and "tensor" in context.instruction.modifiers:
        context.object_to(operand, "must be an address in brackets", ptxas_allows=True)
        return
    base = _base(context, operand)
    if base is None:
        if space != "local":
            raise context.mistake(operand, "is a fixed address, which only .local takes; put it in a register")
        return
    found = context.find(base.name)
    if isinstance(found, SpecialRegister) or is_register(found):
        _check_register(context, operand, context.type_of(base, found), space)
    elif isinstance(found, Variable):
        context.check_space(operand, found, found.space if slot.coordinates else space)
        _check_direction(context, operand, found)
    else:
        raise context.mistake(operand, f"is {describe(found)}, but must be a register or a variable")


def _without_coordinates(context: Context, operand: Operand, slot: Slot) -> Address:
    wanted = Slot("read", slot.type or TYPES["s32"], slot.coordinates, braces=True, name="x")
    if not isinstance(operand, Address) or len(operand.extra) != 1:
        raise context.mistake(operand, f"must be a map's address and coordinates, as in `[%rd1, {sketch(wanted)}]`")
    check_value(context, operand.extra[0], wanted)
    return replace(operand, extra=())


def _check_direction(context: Context, operand: Operand, variable: Variable) -> None:
    if context.opcode == "st" and any(variable is each for each in context.function.params):
        raise context.mistake(operand, "is a parameter, which cannot be written; copy it to a register or to .local")
    if context.opcode == "ld" and any(variable is each for each in context.function.results):
        raise context.mistake(operand, "is this function's result, which cannot be read; keep it in a register")


def _base(context: Context, operand: Operand) -> Name | None:
    if isinstance(operand, Address) and not operand.extra:
        return operand.base
    if isinstance(operand, Symbol) and operand.index is not None and context.opcode in ("ld", "ldu", "st"):
        if operand.index_register:
            context.find(operand.index_register)
        return Name(operand.name)
    example = format_operand(operand) if isinstance(operand, Name) else "%rd1+4"
    raise context.mistake(operand, f"must be an address in brackets, as in `[{example}]`")


def _check_register(context: Context, operand: Operand, type_: Type, space: str | None) -> None:
    if not type_.is_integer or type_.bits > 64:
        problem = f"holds a .{type_}, but an address is an integer; use a .u64 register"
        context.object_to(operand, problem, ptxas_allows=context.opcode == "fence")
        return
    # ptxas takes a shared address where these have no state space, and CUTLASS counts on it.
    is_loose = context.opcode in ("tcgen05", "clusterlaunchcontrol")
    if type_.bits < (64 if space in (None, "global") and not is_loose else 32):
        problem = f"holds a .{type_}, which is too narrow for a {space or 'generic'} address; use a .u64 register"
        is_strict = context.opcode in _STRICT_ON_WIDTH and "async" not in context.instruction.modifiers[:1]
        context.object_to(operand, problem, ptxas_allows=type_.bits < 32 or not is_strict)
