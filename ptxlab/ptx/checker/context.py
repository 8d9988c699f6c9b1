"""One instruction in its scope: what its names refer to, and how to word a complaint about it."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeGuard

from ptxlab.base.errors import did_you_mean
from ptxlab.ptx.advice import either
from ptxlab.ptx.printer import format_operand
from ptxlab.ptx.scopes import Declaration, Names, component_position
from ptxlab.ptx.signature import Slot
from ptxlab.ptx.special import SPECIAL_REGISTERS, SpecialRegister
from ptxlab.ptx.tree import Function, Instruction, Label, Name, Operand, Variable, Vector
from ptxlab.ptx.types import TYPES, Type

_SPACES = ("global", "shared", "local", "const", "param")
_SELECTOR = re.compile(r"b[0-7]{1,4}|h[0-3]{1,2}")
_CUDA_NAMES = {"threadIdx": "%tid", "blockIdx": "%ctaid", "blockDim": "%ntid", "gridDim": "%nctaid"}
_MOST_CANDIDATES = 500
_MOST_SPELLED = 8


class Mistake(Exception):
    """What ptxas would reject. `about` is the text to point at."""

    def __init__(self, message: str, about: str = "") -> None:
        super().__init__(message)
        self.about = about


@dataclass
class Context:
    instruction: Instruction
    function: Function
    names: Names
    need: Callable[[str, int, tuple[int, int]], None]  # given a feature, its target and its version
    warnings: list[str] = field(default_factory=list)

    @property
    def opcode(self) -> str:
        return self.instruction.opcode

    @property
    def spaces(self) -> list[str]:
        """The state spaces that the modifiers name: none for a generic address."""
        return [space for word in self.instruction.modifiers if (space := word.partition("::")[0]) in _SPACES]

    def mistake(self, operand: Operand, problem: str) -> Mistake:
        text = format_operand(operand)[:80]
        return Mistake(f"`{text}` in `{self.instruction.mnemonic}` {problem}", text)

    def object_to(self, operand: Operand, problem: str, *, ptxas_allows: bool) -> None:
        if not ptxas_allows:
            raise self.mistake(operand, problem)
        self.warnings.append(f"{self.mistake(operand, problem)} (ptxas lets this pass)")

    def find(self, name: str) -> Declaration | SpecialRegister:
        found = self.names.find(name) or SPECIAL_REGISTERS.get(name)
        if found is None:
            raise Mistake(self._undeclared(name), name)
        return found

    def check_space(self, operand: Operand, variable: Variable, space: str | None) -> None:
        if variable.space != space and (space or variable.space in ("param", "const")):
            instead = f", not .{space}" if space else ""
            raise self.mistake(operand, f"is a .{variable.space} variable; use .{variable.space}{instead}")

    def as_vector(self, operand: Operand) -> Vector | None:
        """The elements of `{a, b}`, or of a vector register named whole."""
        if isinstance(operand, Vector):
            return operand
        if not isinstance(operand, Name) or operand.component:
            return None
        found = self.names.find(operand.name) or SPECIAL_REGISTERS.get(operand.name)
        length = _length(found) if isinstance(found, SpecialRegister) or is_register(found) else 1
        return Vector(tuple(Name(operand.name, letter) for letter in "xyzw"[:length])) if length > 1 else None

    def type_of(self, name: Name, register: Variable | SpecialRegister, selectors: bool = False) -> Type:
        """The type of a register or one element of it. `selectors` allows the `.b0` of video instructions."""
        length, position = _length(register), component_position(name.component)
        if length > 1 and (position is None or position >= length):
            raise self.mistake(name, f"must pick {either(f'.{letter}' for letter in 'xyzw'[:length])} of the vector")
        if length == 1 and name.component and not (selectors and _SELECTOR.fullmatch(name.component)):
            raise self.mistake(name, f"has no part `.{name.component[:20]}`: `{name.name}` is not a vector")
        if isinstance(register, SpecialRegister):
            self.need(name.name, register.target, register.version)
            return register.type
        return TYPES[register.type]

    def _undeclared(self, name: str) -> str:
        if name == "_":
            return f"`{self.instruction.mnemonic}` cannot have the sink `_` here; name a register"
        if name.lstrip("%") in _CUDA_NAMES:
            return f"`{name}` is CUDA C++; in PTX it is `{_CUDA_NAMES[name.lstrip('%')]}`"
        blocks, stem = self.names.outwards(), name.rstrip("0123456789")
        known = [item for block in blocks for item in list(block.single.items())[:_MOST_CANDIDATES]]
        if self.opcode in ("bra", "call") and stem == name.lstrip("%"):
            kind, wanted = ("label", Label) if self.opcode == "bra" else ("function", Function)
            if hint := did_you_mean(name[:80], (other for other, each in known if isinstance(each, wanted))):
                return f"there is no {kind} `{name}` here{hint}"
        if self.opcode in ("bra", "call"):
            return f"there is no label `{name}` here" if self.opcode == "bra" else f"`{name}` is not declared above"
        if stem != name and (variable := next((block.ranges[stem] for block in blocks if stem in block.ranges), None)):
            declared = f"`{stem}<{variable.count}>` on line {variable.line} stops before `{stem}{variable.count}`"
            return f"`{name}` is not declared: {declared}; raise the count"
        is_numbered = stem != name and name[0] == "%"
        hint = "" if is_numbered else did_you_mean(name[:80], [*SPECIAL_REGISTERS, *(other for other, _ in known)])
        return f"`{name}` is not declared{hint or f'; declare it with `.reg` and its type, as in `.reg .b32 {name};`'}"


def is_register(found: object) -> TypeGuard[Variable]:
    return isinstance(found, Variable) and found.space == "reg"


def describe(found: Declaration | SpecialRegister) -> str:
    if isinstance(found, Variable):
        return "a register" if found.space == "reg" else f"a .{found.space} variable"
    return {Function: "a function", SpecialRegister: "a special register"}.get(type(found), "a label")


def sketch(slot: Slot) -> str:
    """How an operand is written, with made-up names."""
    if slot.count > _MOST_SPELLED:
        return f"{{{slot.name}0, ..., {slot.name}{slot.count - 1}}}"
    if slot.count > 1 or slot.braces:
        return "{" + ", ".join(f"{slot.name}{position}" for position in range(slot.count)) + "}"
    if slot.coordinates:
        return f"[{slot.name}, {{{', '.join(f'x{axis}' for axis in range(slot.coordinates))}}}]"
    return f"[{slot.name}]" if slot.role == "address" else slot.name


def _length(register: Variable | SpecialRegister) -> int:
    return register.vector if isinstance(register, Variable) else 4 if register.is_vector else 1
