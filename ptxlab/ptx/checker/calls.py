"""Checks a `call` against the function that it calls."""

from __future__ import annotations

import math

from ptxlab.ptx import flow
from ptxlab.ptx.checker.context import Context, Mistake
from ptxlab.ptx.tree import Directive, Float, Function, Integer, Name, Operand, Parenthesized, Variable
from ptxlab.ptx.types import TYPES


def check_call(context: Context) -> None:
    operands = list(context.instruction.operands)
    results = _take_group(operands)
    callee = operands.pop(0) if operands else None
    arguments = _take_group(operands)
    if not isinstance(callee, Name) or len(operands) > 1 or not all(isinstance(each, Name) for each in operands):
        raise Mistake("a call is written `call (results), function, (arguments);`, with either list optional")
    found = {name: context.find(name) for each in context.instruction.operands for name in flow.names_in(each)}
    for operand in (*results, *arguments):
        _check_passable(context, operand, is_result=operand in results)
    function = context.find(callee.name)
    if isinstance(function, Variable) and function.space == "reg":
        targets = [found.get(name) for each in operands for name in flow.names_in(each)]
        if not any(isinstance(each, Directive | Variable) for each in targets):
            raise context.mistake(
                callee, "is a register, so the call must end with a `.callprototype` or `.calltargets`"
            )
    elif not isinstance(function, Function) or function.is_entry:
        raise context.mistake(callee, "must be a `.func`")
    else:
        _check_list(context, function, "result", results, function.results)
        _check_list(context, function, "argument", arguments, function.params)


def _take_group(operands: list[Operand]) -> tuple[Operand, ...]:
    if not operands or not isinstance(group := operands[0], Parenthesized):
        return ()
    del operands[0]
    return group.elements


def _check_passable(context: Context, operand: Operand, is_result: bool) -> None:
    if isinstance(operand, Name) and not operand.component:
        found = None if operand.name == "_" and is_result else context.find(operand.name)
        if found is None or (isinstance(found, Variable) and found.space in ("reg", "param")):
            return
    elif isinstance(operand, Integer | Float) and not is_result:
        return
    raise context.mistake(
        operand, f"must be a whole register{' or' if is_result else ', a constant or'} a .param variable"
    )


def _check_list(
    context: Context, function: Function, kind: str, given: tuple[Operand, ...], declared: list[Variable]
) -> None:
    is_variadic = bool(declared) and declared[-1].shape == (None,)
    if not len(declared) - is_variadic <= len(given) <= len(declared):
        wanted = f"{len(declared)} {kind}{'s' * (len(declared) != 1)}"
        raise Mistake(f"`{function.name}` on line {function.line} has {wanted}, but this call has {len(given)}")
    for operand, parameter in zip(given, declared, strict=False):
        actual = context.names.find(operand.name) if isinstance(operand, Name) and not operand.component else None
        if isinstance(actual, Variable) and _size(parameter) and _size(actual) != _size(parameter):
            raise context.mistake(operand, f"has {_size(actual)} bytes, but `{parameter.name}` has {_size(parameter)}")


def _size(variable: Variable) -> int:
    """0 where it is not known."""
    element = TYPES[variable.type].size if variable.type in TYPES else 0
    return element * variable.vector * math.prod(extent or 0 for extent in variable.shape)
