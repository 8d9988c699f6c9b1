"""Checks operands that are values: registers, constants, the addresses of variables, and vectors of them."""

from __future__ import annotations

from dataclasses import replace

from ptxlab.ptx.checker import leniency, video
from ptxlab.ptx.checker.context import Context, Mistake, describe, is_register, sketch
from ptxlab.ptx.constants import float_value
from ptxlab.ptx.operand_types import accepts, constant_problem, operand_problem
from ptxlab.ptx.printer import format_operand
from ptxlab.ptx.signature import Slot
from ptxlab.ptx.special import SpecialRegister
from ptxlab.ptx.tree import Address, Float, Function, Integer, Name, Negated, Not, Operand, Symbol, Variable, Vector
from ptxlab.ptx.types import TYPES, Type

SINK = Name("_")

_MAY_BRACE_ONE = ("ld", "ldu", "st", "mov")
_ONCE_NARROWER = ("%tid", "%ntid", "%ctaid", "%nctaid", "%gridid")  # old PTX reads them as 16 or 32 bits


def check_value(context: Context, operand: Operand, slot: Slot) -> None:
    vector = context.as_vector(operand)
    wants_vector = slot.count > 1 or slot.braces
    if vector is None and not wants_vector:
        check_scalar(context, operand, slot)
    elif vector and len(vector.elements) == slot.count and (wants_vector or context.opcode in _MAY_BRACE_ONE):
        _check_elements(context, vector, slot)
    else:
        problem = f"must be a vector of {slot.count}, as in `{sketch(slot)}`" if wants_vector else "must be one value"
        if not wants_vector and isinstance(operand, Name):
            problem += f"; pick one, as in `{operand.name}.x`"
        elif not wants_vector and context.opcode == "mov":
            problem += "; only `mov.b16`, `mov.b32` and `mov.b64` pack and unpack"
        context.object_to(operand, problem, ptxas_allows=leniency.allows_shape(context.instruction, slot, bool(vector)))


def check_scalar(context: Context, operand: Operand, slot: Slot) -> None:
    if slot.constant and not isinstance(operand, Integer | Float):
        raise context.mistake(operand, "must be a constant")
    if slot.role == "write" and not isinstance(operand, Name):
        allowed = leniency.allows_constant_destination(context.instruction)
        context.object_to(operand, "is the destination, so it must be a register", ptxas_allows=allowed)
    match operand:
        case Name():
            _check_name(context, operand, slot)
        case Integer() | Float():
            _check_type(context, operand, None, slot)
        case Not(inner) if slot.type is TYPES["pred"] or leniency.allows_register(
            context.instruction, slot, TYPES["pred"]
        ):
            _check_name(context, inner, slot)
        case Negated(inner) if context.opcode == "vmad":
            _check_name(context, inner, slot)
        case Symbol():
            _check_symbol(context, operand, slot)
        case Address():
            raise context.mistake(operand, "is an address, but must be a value; load it with `ld` first")
        case Negated():
            raise context.mistake(operand, "cannot carry a sign; use `neg` first")
        case _:
            raise context.mistake(operand, f"must be a .{slot.type} register or a constant")


def _check_type(context: Context, operand: Operand, type_: Type | None, slot: Slot) -> None:
    """For a constant, or a register of `type_`."""
    if type_ and not accepts(slot, type_):
        allowed = leniency.allows_register(context.instruction, slot, type_)
        context.object_to(operand, operand_problem(slot, type_) or "", ptxas_allows=allowed)
    elif isinstance(operand, Integer | Float):
        if problem := constant_problem(slot, operand):
            raise context.mistake(operand, problem)
        if isinstance(operand, Float) and operand.width == 32 and slot.type is TYPES["f64"]:
            problem = f"is a 32-bit pattern, so it is not {float_value(operand)!r} here; write that, or use `0d`"
            context.object_to(operand, problem, ptxas_allows=True)


def _check_elements(context: Context, vector: Vector, slot: Slot) -> None:
    elements = [each for each in vector.elements if each != SINK]
    if not elements:
        raise context.mistake(vector, "must name at least one register")
    if slot.role == "read" and len(elements) < slot.count:
        context.object_to(vector, "reads the sink `_`", ptxas_allows=True)
    types = [_element_type(context, each, slot) for each in elements]
    if len({leniency.width_in_vector(each) for each in types if each}) > 1:
        raise context.mistake(vector, "mixes registers of different widths")
    for element, type_ in zip(elements, types, strict=True):
        is_narrowed = isinstance(element, Name) and element.name in _ONCE_NARROWER and context.opcode == "mov"
        try:
            _check_type(context, element, type_, replace(slot, wider=True) if is_narrowed else slot)
        except Mistake as mistake:
            if not leniency.allows_elements(context.instruction, slot, types):
                raise
            context.warnings.append(f"{mistake} (ptxas lets this pass)")


def _element_type(context: Context, element: Operand, slot: Slot) -> Type | None:
    """None for a constant."""
    if isinstance(element, Integer | Float) and slot.role == "read":
        return None
    if isinstance(element, Name):
        found = context.find(element.name)
        if isinstance(found, SpecialRegister) and slot.role == "write":
            context.object_to(element, "is read-only", ptxas_allows=True)
        if isinstance(found, SpecialRegister) or is_register(found):
            return context.type_of(element, found, selectors=True)
        if isinstance(found, Variable) and not found.shape and found.type in TYPES:
            context.object_to(element, f"is {describe(found)}, not a register", ptxas_allows=True)
            return TYPES[found.type]
    raise context.mistake(element, "must be a register, to be in a vector")


def _check_name(context: Context, name: Name, slot: Slot) -> None:
    found = context.find(name.name)
    if is_register(found):
        _check_type(context, name, context.type_of(name, found, selectors=video.is_video(context.opcode)), slot)
    elif slot.role == "write":
        raise context.mistake(name, f"is {describe(found)}, but the destination must be a register")
    elif isinstance(found, SpecialRegister):
        _check_special(context, name, found, slot)
    elif isinstance(found, Variable) and _takes_addresses(context):
        _check_address_of(context, name, found, slot)
    elif not (isinstance(found, Function) and context.opcode == "mov"):
        fix = "; load it with `ld`, or take its address with `mov`" * isinstance(found, Variable)
        problem = f"is {describe(found)}, but must be a register or a constant{fix}"
        context.object_to(name, problem, ptxas_allows=isinstance(found, Function) and not slot.fixed)


def _check_special(context: Context, name: Name, register: SpecialRegister, slot: Slot) -> None:
    types = [TYPES[word] for word in context.instruction.modifiers if word in TYPES]
    if context.opcode != "mov" and not (context.opcode == "cvt" and all(each.is_integer for each in types)):
        copy = f"mov.{register.type} %r1, {format_operand(name)};"
        raise context.mistake(name, f"is a special register; copy it first, as in `{copy}`")
    wanted = replace(slot, wider=True) if name.name in _ONCE_NARROWER else slot
    _check_type(context, name, context.type_of(name, register), wanted)


def _takes_addresses(context: Context) -> bool:
    return context.opcode in ("mov", "cvta", "mapa", "getctarank") and "to" not in context.instruction.modifiers


def _check_address_of(context: Context, operand: Operand, variable: Variable, slot: Slot) -> None:
    if slot.type and not slot.type.is_integer:
        raise context.mistake(operand, "stands for its address, which is an integer; use .u64, or load it with `ld`")
    if context.opcode == "cvta" and _takes_addresses(context):
        context.check_space(operand, variable, context.spaces[0])


def _check_symbol(context: Context, symbol: Symbol, slot: Slot) -> None:
    """`name+4` or `name[1]`"""
    found = context.find(symbol.name)
    if symbol.index_register:
        context.find(symbol.index_register)
    if isinstance(found, Variable) and found.space != "reg":
        if symbol.index is not None and not _takes_addresses(context):
            raise context.mistake(symbol, "is in memory, but must be a register; load it with `ld` first")
        _check_address_of(context, symbol, found, slot)
    elif symbol.index is not None or not isinstance(found, Variable | SpecialRegister | Function):
        raise context.mistake(symbol, f"is {describe(found)}, not an array")
    elif isinstance(found, Variable) and (problem := operand_problem(slot, TYPES[found.type])):
        is_strict = (slot.fixed and context.opcode != "isspacep") or slot.type is TYPES["pred"]
        context.object_to(symbol, problem, ptxas_allows=not is_strict)
