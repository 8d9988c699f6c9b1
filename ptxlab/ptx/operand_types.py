"""PTX's rules on which registers and constants may stand for an operand of a given type."""

from __future__ import annotations

from ptxlab.ptx.advice import either
from ptxlab.ptx.constants import float_value
from ptxlab.ptx.signature import Slot
from ptxlab.ptx.tree import Float, Integer
from ptxlab.ptx.types import TYPES, Type

# Formats that exist only as the types of instructions, and live in `.b` registers.
BITS_ONLY = frozenset(
    {"bf16", "bf16x2", "f32x2", "tf32", "u16x2", "s16x2", "e4m3x2", "e5m2x2", "e2m1x2", "e2m3x2", "e3m2x2", "ue8m0x2"}
)


def declared_type(type_: Type) -> Type:
    """The type to declare a register with, for it to hold values of `type_`."""
    return TYPES[f"b{type_.bits}"] if type_.name in BITS_ONLY else type_


def accepts(slot: Slot, register: Type) -> bool:
    wanted = slot.type
    if wanted is None or wanted is register:
        return True
    if slot.role == "address":
        return register.is_integer and register.bits <= 64
    if "p" in (wanted.kind, register.kind):
        return False
    if register.bits != wanted.bits and not (slot.wider and register.bits > wanted.bits):
        return False
    return "b" in (wanted.kind, register.kind) or (wanted.is_integer and register.is_integer)


def operand_problem(slot: Slot, register_type: Type) -> str | None:
    """Why a register of this type cannot be the operand, and the fix, as a clause: "is .f32, but ..."."""
    register, wanted = declared_type(register_type), slot.type
    if wanted is None or accepts(slot, register):
        return None
    if slot.role == "address":
        return f"is .{register_type}, but an address is an integer; use a .u64 register"
    suitable = [name for name, each in TYPES.items() if each.bits == wanted.bits and name not in BITS_ONLY]
    choices = either(f".{name}" for name in suitable if accepts(slot, TYPES[name]))
    return f"is .{register_type}, but must be {choices}{' or wider' * slot.wider}; {_fix(slot, wanted, register)}"


def _fix(slot: Slot, wanted: Type, register: Type) -> str:
    if slot.role == "write":
        return f"write to a .{declared_type(wanted)} register"
    if wanted.kind == "p":
        return "make a predicate from it with `setp`"
    if register.kind == "p":
        return "turn it into a number with `selp`"
    keep_bits = f"keep its bits with `mov.b{wanted.bits}`"
    if "x" in (wanted.kind, register.kind) or 128 in (wanted.bits, register.bits):
        return keep_bits if wanted.bits == register.bits else "use a register of that width"
    to, source = (f"u{each.bits}" if each.kind == "b" else each.name for each in (wanted, register))
    if wanted.kind == "f":
        rounding = "" if register.kind == "f" and register.bits < wanted.bits else ".rn"
    else:
        rounding = ".rzi" if register.kind == "f" else ""
    return f"convert it with `cvt{rounding}.{to}.{source}`" + f", or {keep_bits}" * (wanted.bits == register.bits)


def constant_problem(slot: Slot, constant: Integer | Float) -> str | None:
    """As `operand_problem`, for an immediate."""
    wanted = slot.type
    if wanted is None:
        return None
    if wanted.kind == "x" or wanted.name in ("f16", "bf16"):
        return f"is a constant, which .{wanted} operands cannot be; `mov.b{wanted.bits}` its bits into a register first"
    if isinstance(constant, Integer):
        if wanted.kind == "f":
            return f"is an integer, but must be .{wanted}; write `{constant.value}.0`"
        if slot.values is not None and constant.value not in slot.values:
            values = slot.values
            steps = f", in steps of {values.step}" if isinstance(values, range) and values.step > 1 else ""
            return "must be " + (f"{values[0]} to {values[-1]}{steps}" if len(values) > 3 else either(map(str, values)))
        return None
    if wanted.kind == "f" or (wanted.kind == "b" and wanted.bits == constant.width):
        return None
    if wanted.name == "b32":
        return "is a 64-bit float, but must be 32 bits; write its bits as `0f...`, or use .f32"
    return f"is the float {float_value(constant):g}, but must be .{wanted}; write an integer"
