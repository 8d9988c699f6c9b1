"""Built-in functions. The annotations of each say how its arguments are evaluated and checked."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from ptxlab.base.errors import CompileError, did_you_mean
from ptxlab.builder.ir.values import LANGUAGE_TYPES, ElementRef, Value, Want, describe, plain_text, whole_number
from ptxlab.builder.lower.context import Intrinsic, Lowering
from ptxlab.builder.lower.dispatch import at, constant, evaluate, number
from ptxlab.builder.lower.expressions import place
from ptxlab.ptx.types import Type

_Function = TypeVar("_Function", bound=Callable[..., Value])

Constant = Value  # as an annotation: a local that is assigned once from a constant arrives as that constant


class _Syntax(Intrinsic):
    """A name that is part of a statement."""

    def __init__(self, name: str, usage: str) -> None:
        self.name, self.usage = name, usage

    def call(self, ctx: Lowering, node: ast.Call, want: Want) -> Value:
        raise CompileError(f"`{self.name}` is only for `{self.usage}`")


BUILTINS: dict[str, Value] = {
    **LANGUAGE_TYPES,
    "range": _Syntax("range", "for i in range(n):"),
    "unroll": _Syntax("unroll", "for k in unroll(4):"),
    "guard": _Syntax("guard", "with guard(p):"),
}


def _element(ctx: Lowering, node: ast.expr, what: str) -> ElementRef:
    value = place(ctx, node)
    if not isinstance(value, ElementRef):
        raise CompileError(f"{what} must be an element of an array, such as `x[i]`, but this is {describe(value)}")
    return value


def _type(ctx: Lowering, node: ast.expr, what: str) -> Type:
    value = evaluate(ctx, node)
    if not isinstance(value, Type):
        raise CompileError(f"{what} must be a type such as `f32`, but this is {describe(value)}")
    ctx.admit(value)
    return value


def _results(ctx: Lowering, node: ast.expr, what: str) -> Value | list[Value]:
    if isinstance(node, ast.Constant) and node.value is None:
        return []
    return [evaluate(ctx, item) for item in node.elts] if isinstance(node, ast.List) else evaluate(ctx, node)


_READERS: dict[str, Callable[[Lowering, ast.expr, str], object]] = {
    "Value": lambda ctx, node, what: evaluate(ctx, node),
    "Constant": lambda ctx, node, what: constant(ctx, node),
    "Scalar": lambda ctx, node, what: number(ctx, node),
    "int": lambda ctx, node, what: whole_number(constant(ctx, node), what),
    "str": lambda ctx, node, what: plain_text(constant(ctx, node), what),
    "ElementRef": _element,
    "Type": _type,
    "Value | list[Value]": _results,
    "ast.expr": lambda ctx, node, what: node,
}


# The families whose names a notebook may already use for constants of its own, and that therefore give way to those.
_YIELDING = ("clusters", "tiles", "tensor_cores")


class Builtin(Intrinsic):
    def __init__(self, name: str, function: Callable[..., Value], fixed: tuple[object, ...]) -> None:
        self.name, self.function, self.fixed = name, function, fixed
        self.yields = function.__module__.rpartition(".")[2] in _YIELDING

    def call(self, ctx: Lowering, node: ast.Call, want: Want) -> Value:
        signature = _signature(self.function, len(self.fixed))
        keywords = {keyword.arg or "**": keyword.value for keyword in node.keywords}
        for keyword in node.keywords:
            if keyword.arg not in signature.parameters:
                suggestion = did_you_mean(keyword.arg or "", signature.parameters)
                raise ctx.source.error(f"{self._usage(signature)} has no `{keyword.arg or '**'}=`{suggestion}", keyword)
        try:
            bound = signature.bind(*node.args, **keywords)
        except TypeError as error:
            raise CompileError(f"{error}; write {self._usage(signature)}") from None
        if bound.arguments.get("mask") in node.args[1:] and _looks_like_a_mask(node.args[0]):
            raise CompileError(f"the mask does not come first, as it does in CUDA; write {self._usage(signature)}")
        for name, given in bound.arguments.items():
            parameter = signature.parameters[name]
            if isinstance(given, tuple):
                bound.arguments[name] = tuple(self._read(ctx, parameter, each) for each in given)
            else:
                bound.arguments[name] = self._read(ctx, parameter, given)
        return self.function(ctx, *self.fixed, *bound.args, **bound.kwargs)

    def _read(self, ctx: Lowering, parameter: inspect.Parameter, node: ast.expr) -> Any:
        with at(ctx, node):
            role = f"`{parameter.name}`" if parameter.default is not parameter.empty else "this argument"
            return _READERS[parameter.annotation](ctx, node, f"{role} of `{self.name}`")

    def _usage(self, signature: inspect.Signature) -> str:
        def shown(parameter: inspect.Parameter) -> str:
            name = "x[i]" if parameter.annotation == "ElementRef" else parameter.name
            return (
                "*" * (parameter.kind is parameter.VAR_POSITIONAL)
                + name
                + "=" * (parameter.default is not parameter.empty)
            )

        return f"`{self.name}({', '.join(map(shown, signature.parameters.values()))})`"


def _looks_like_a_mask(node: ast.expr) -> bool:
    return re.fullmatch(r"[-~]?\d+|\w*(mask|full)[\w.()]*", ast.unparse(node), re.IGNORECASE) is not None


@cache
def _signature(function: Callable[..., Value], fixed: int) -> inspect.Signature:
    """Without the context and the fixed arguments."""
    signature = inspect.signature(function)
    return signature.replace(parameters=list(signature.parameters.values())[1 + fixed :])


def builtin(name: str, *fixed: object) -> Callable[[_Function], _Function]:
    """Make `name(...)` call the function with the context, then `fixed`, then the call's own arguments."""

    def register(function: _Function) -> _Function:
        BUILTINS[name] = Builtin(name, function, fixed)
        return function

    return register
