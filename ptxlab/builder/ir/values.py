"""What an expression can stand for while a kernel is lowered."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from ptxlab.base.errors import CompileError
from ptxlab.ptx.types import TYPES, Type

PRED, U8, U16, S32, U32, S64, U64 = (TYPES[name] for name in ("pred", "u8", "u16", "s32", "u32", "s64", "u64"))
B32, F16, BF16, F32, F64 = (TYPES[name] for name in ("b32", "f16", "bf16", "f32", "f64"))
HALF_OF = {TYPES["f16x2"]: F16, TYPES["bf16x2"]: BF16}
LANGUAGE_TYPES = {
    name: type_ for name, type_ in TYPES.items() if type_ in HALF_OF or (type_.kind != "x" and type_.bits <= 64)
}


@dataclass(frozen=True)
class Const:
    """A number known at compile time. A literal has no type until it meets one; a packed pair is held as its bits."""

    value: int | float
    type: Type | None = None


@dataclass(eq=False)
class VirtualRegister:
    """A PTX register. It gets its number when the module is written out."""

    type: Type
    variable: str | None = None
    owned: bool = False  # something will read it after this statement, so it cannot be taken over
    per_thread: bool = False  # computed from `tid`
    merged: VirtualRegister | None = None  # the variable's register that it turned out to be

    @property
    def final(self) -> VirtualRegister:
        register = self
        while register.merged:
            register = register.merged
        return register


@dataclass(frozen=True)
class Reg:
    """A register read as a type: `u32(i)` is the register of `i`."""

    register: VirtualRegister
    type: Type
    known: Const | None = None  # of a local that is assigned once, from a constant
    nonnegative: bool = False


Scalar: TypeAlias = Const | Reg


@dataclass(eq=False)
class ArrayRef:
    space: Literal["global", "shared", "shared::cluster", "local"]
    type: Type
    extents: tuple[Scalar | None, ...]  # None: not declared, or computed by `length` on demand
    name: str | None = None
    pointer: Reg | None = None  # of a global array or another block's; the others have a symbol
    align: int = 16
    swizzle: int = 0  # the bytes of a row, if its chunks change places from row to row
    length: ast.expr | None = None  # that extent, over the parameters
    uses: set[str] = field(default_factory=set)  # the flags of `Param` that hold for it


@dataclass(frozen=True)
class ElementRef:
    """`x[i]` as a place: not loaded yet."""

    array: ArrayRef
    indices: tuple[Scalar, ...]


@dataclass(frozen=True)
class Text:
    """A string. An f-string also holds run-time values, each with its format."""

    parts: tuple[str | tuple[Reg, str], ...]


# What the destination of an expression asks for: a type, or a number of results.
Want: TypeAlias = Type | int | None


class Named:
    """A built-in, an instruction or a helper, as a value. `Intrinsic` gives it its behaviour."""

    name: str

    def describe(self) -> str:
        return f"the function `{self.name}`; call it: `{self.name}(...)`"


Value: TypeAlias = "Const | Reg | Type | ArrayRef | ElementRef | Text | Named | tuple[Value, ...] | None"


def describe(value: Value) -> str:
    """What a message calls `value`."""
    match value:
        case Const(type=None):
            return f"the constant {value.value}"
        case Const() | Reg():
            return f"a value of type {value.type}"
        case Type():
            return f"the type {value}"
        case ArrayRef():
            return f"an array; index it: `{value.name or 'x'}[i]`"
        case Named():
            return value.describe()
        case tuple():
            return f"a tuple of {len(value)}"
    return {ElementRef: "an element", Text: "a string"}.get(type(value), "nothing (it has no result)")


def scalar(value: Value) -> Scalar:
    if not isinstance(value, Const | Reg):
        fix = '; to put a value into text, write an f-string: `f"v = {v}"`' * isinstance(value, Text)
        raise CompileError(f"expected a number, but this is {describe(value)}{fix}")
    return value


def whole_number(value: Value, what: str) -> int:
    """The value of an integer that must be known at compile time."""
    if isinstance(value, Reg):
        raise CompileError(
            f"{what} must be known at compile time; use a literal, a `const` parameter or a name assigned once"
        )
    if not isinstance(value, Const) or not isinstance(value.value, int) or value.type in HALF_OF:
        raise CompileError(f"{what} must be a whole number, but this is {describe(value)}")
    return value.value


def plain_text(value: Value, what: str) -> str:
    if not isinstance(value, Text):
        raise CompileError(f"{what} must be a string, but this is {describe(value)}")
    if not all(isinstance(part, str) for part in value.parts):
        raise CompileError(f"{what} is fixed at compile time, so it cannot hold run-time values")
    return "".join(map(str, value.parts))


def known_value(value: Scalar) -> Const | None:
    return value if isinstance(value, Const) else value.known


def is_nonnegative(value: Scalar) -> bool:
    if isinstance(value, Const):
        return value.value >= 0
    return value.nonnegative or value.type.kind in "ubp"
