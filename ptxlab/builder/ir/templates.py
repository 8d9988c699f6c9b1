"""Ready-made PTX with placeholders for registers: the text of an `asm`, or the call behind a `print`."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from ptxlab.builder.ir import folding, rules
from ptxlab.builder.ir.emitter import Location
from ptxlab.builder.ir.values import F32, F64, Const
from ptxlab.ptx import parser, tree


@lru_cache(maxsize=256)
def parse(text: str) -> list[tree.Statement]:
    """Shared by every copy that unrolling makes, so not to be changed."""
    return parser.parse_statements(text)


def literal(constant: Const) -> tree.Integer | tree.Float:
    """A constant as an immediate. A half has no literal of its own, so it is written as its bits."""
    type_ = rules.type_of(constant)
    if type_ in (F32, F64):
        return tree.Float(folding.to_bits(folding.cast(constant.value, type_)), type_.bits)
    return tree.Integer(folding.to_bits(constant) if type_.kind == "f" else int(constant.value))


def instantiate(
    body: list[tree.Statement], names: dict[str, str], place: Location, guard: tree.Name | tree.Not | None
) -> list[tree.Statement]:
    """A copy with `names` replaced, which stands at `place` in the source and runs under `guard`."""

    def copied(statement: tree.Statement) -> tree.Statement:
        statement = replace(statement, line=place.line, column=place.column)
        match statement:
            case tree.Instruction():
                statement.operands = tuple(renamed(operand, names) for operand in statement.operands)
                own = statement.guard and renamed(statement.guard, names)
                passes_argument = statement.opcode in ("ld", "st") and "param" in statement.modifiers  # never guarded
                statement.guard = own if isinstance(own, tree.Name | tree.Not) else None if passes_argument else guard
            case tree.Variable() | tree.Label():
                statement.name = names.get(statement.name, statement.name)
            case tree.Scope():
                statement.body = list(map(copied, statement.body))
        return statement

    return list(map(copied, body))


def renamed(operand: tree.Operand, names: dict[str, str]) -> tree.Operand:
    def name(old: tree.Name) -> tree.Name:
        return tree.Name(names.get(old.name, old.name), old.component)

    match operand:
        case tree.Name():
            return name(operand)
        case tree.Symbol(old, index_register=register):
            return replace(operand, name=names.get(old, old), index_register=register and names.get(register, register))
        case tree.Address(base, extra=extra):
            return replace(operand, base=base and name(base), extra=tuple(renamed(each, names) for each in extra))
        case tree.Vector(elements) | tree.Parenthesized(elements):
            return type(operand)(tuple(renamed(each, names) for each in elements))
        case tree.Not(inner) | tree.Negated(inner):
            return type(operand)(name(inner))
        case tree.Pair(first, second):
            return tree.Pair(renamed(first, names), renamed(second, names))
    return operand
