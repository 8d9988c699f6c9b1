"""The syntax tree of a PTX module.

Names of types, spaces and modifiers are kept without their dot. Positions count from 1 and take no part in equality.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Name:
    """A register, special register, variable, label, function or the sink `_`. `%tid.x` has the component "x"."""

    name: str
    component: str | None = None


@dataclass(frozen=True)
class Integer:
    """An integer literal, or a constant expression already evaluated."""

    value: int


@dataclass(frozen=True)
class Float:
    """A float literal: 32 bits wide if written `0f...`, else 64."""

    bits: int
    width: int


@dataclass(frozen=True)
class Symbol:
    """The address of a variable, as a value: `table+8`, `table[2]` (`index`), or `generic(table)` in an initialiser."""

    name: str
    offset: int = 0
    index: int | None = None
    generic: bool = False
    index_register: str | None = None  # `table[%r1+2]` has this and the index 2
    mask: int | None = None  # `0xFF00(table)` in an initialiser picks one byte of the address


@dataclass(frozen=True)
class Address:
    """`[base+offset]`. `extra` holds what follows a comma, as in a texture operand."""

    base: Name | None
    offset: int = 0
    extra: tuple[Operand, ...] = ()
    unified: bool = False


@dataclass(frozen=True)
class Vector:
    """`{a, b}`"""

    elements: tuple[Operand, ...]


@dataclass(frozen=True)
class Not:
    """`!p`"""

    operand: Name


@dataclass(frozen=True)
class Negated:
    """`-a`, which only `vmad` takes."""

    operand: Name


@dataclass(frozen=True)
class Pair:
    """`d|p`"""

    first: Operand
    second: Operand


@dataclass(frozen=True)
class Parenthesized:
    """`(a, b)`, the results or the arguments of a call."""

    elements: tuple[Operand, ...]


Operand = Name | Integer | Float | Symbol | Address | Vector | Not | Negated | Pair | Parenthesized


@dataclass(kw_only=True)
class Node:
    line: int = field(default=0, compare=False)
    column: int = field(default=0, compare=False)


@dataclass
class Instruction(Node):
    """`@%p1 ld.global.f32 ...` has the opcode "ld" and the modifiers ("global", "f32")."""

    opcode: str
    modifiers: tuple[str, ...] = ()
    operands: tuple[Operand, ...] = ()
    guard: Name | Not | None = None

    @property
    def mnemonic(self) -> str:
        return ".".join((self.opcode, *self.modifiers))


@dataclass
class Label(Node):
    name: str


@dataclass
class Comment(Node):
    """A `//` line for the printer. The parser drops comments."""

    text: str


@dataclass
class Variable(Node):
    """One declared name in any state space, registers and parameters included. `%r<5>` has the `count` 5."""

    space: str
    type: str
    name: str
    count: int | None = None
    vector: int = 1
    shape: tuple[int | None, ...] = ()  # None is `[]`
    align: int | None = None
    linkage: str | None = None
    initializer: Operand | None = None  # nested `Vector`s for an array
    attributes: tuple[str, ...] = ()  # kept as written, such as ".ptr.global.align 16"


@dataclass
class Directive(Node):
    """Any other directive, with its comma- or space-separated arguments as written.

    `label` is the name in front of a `.branchtargets`, `.calltargets` or `.callprototype`.
    """

    name: str
    arguments: tuple[str, ...] = ()
    label: str | None = None


@dataclass
class Scope(Node):
    """`{ ... }`"""

    body: list[Statement] = field(default_factory=list)


Statement = Instruction | Label | Comment | Variable | Directive | Scope


@dataclass
class Function(Node):
    """An `.entry` or a `.func`. A prototype has no body."""

    name: str
    is_entry: bool
    params: list[Variable] = field(default_factory=list)
    results: list[Variable] = field(default_factory=list)
    body: list[Statement] | None = None
    linkage: str | None = None
    directives: list[Directive] = field(default_factory=list)  # .maxntid, .reqntid, .noreturn, ...


@dataclass
class Module:
    version: tuple[int, int]
    target: str  # "sm_75"
    items: list[Function | Variable | Directive | Comment] = field(default_factory=list)
    address_size: int = 64
    target_options: tuple[str, ...] = ()  # "debug"

    @property
    def functions(self) -> dict[str, Function]:
        """The functions that have a body."""
        return {item.name: item for item in self.items if isinstance(item, Function) and item.body is not None}


def walk(body: list[Statement]) -> Iterator[Statement]:
    """Every statement in the order of the text, those of nested scopes included."""
    for statement in body:
        yield statement
        if isinstance(statement, Scope):
            yield from walk(statement.body)
