"""The one way into the lowering of a node. It stamps places on instructions and errors, and refuses unknown syntax."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any, TypeVar

from ptxlab.base.errors import CompileError
from ptxlab.builder import limits
from ptxlab.builder.ir.emitter import Location, NameScope
from ptxlab.builder.ir.values import Scalar, Value, Want, scalar
from ptxlab.builder.lower.context import Lowering
from ptxlab.builder.syntax.source import Node

_Handler = TypeVar("_Handler", bound=Callable[..., Any])
_HANDLERS: dict[type[ast.AST], Callable[..., Any]] = {}

_NOT_IN_THE_LANGUAGE = {
    (ast.List, ast.Set, ast.Dict): "a kernel has no lists, sets or dictionaries; use a tuple `(a, b)` or `local(T, n)`",
    (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp): "a kernel has no comprehensions; use a `for` loop",
    (ast.Lambda, ast.FunctionDef): "a helper is a `def` at the top level of the cell, above the kernel",
    (ast.Import, ast.ImportFrom): "a kernel imports nothing: `sqrt`, `exp` and the like are built in",
    (ast.Global, ast.Nonlocal): "a kernel cannot change names outside itself; write to an array",
    (ast.Raise, ast.Try, ast.TryStar): 'a kernel has no exceptions; stop it with `assert condition, "text"`',
    (ast.NamedExpr,): "`:=` is not supported; assign on a line of its own",
    (ast.Starred,): "`*` unpacking is not supported; name each value",
    (ast.Slice,): "an array cannot be sliced; index one element",
    (ast.Match,): "`match` is not supported; use `if` and `elif`",
    (ast.Delete,): "`del` is not supported; leave it out",
    (ast.ClassDef,): "a kernel has no classes",
}


def lowers(*kinds: type[ast.AST]) -> Callable[[_Handler], _Handler]:
    """Register a function `(ctx, node, want)` for expressions, or `(ctx, node)` for statements."""

    def register(handler: _Handler) -> _Handler:
        _HANDLERS.update(dict.fromkeys(kinds, handler))
        return handler

    return register


class at:
    """Within this block, instructions come from `node`, and so do errors that have no place yet."""

    __slots__ = ("_ctx", "_node", "_outer", "_scope")

    def __init__(self, ctx: Lowering, node: Node, scope: NameScope | None = None) -> None:
        self._ctx, self._node, self._scope = ctx, node, scope

    def __enter__(self) -> None:
        ctx = self._ctx
        self._outer = ctx.place, ctx.node, ctx.depth
        ctx.place = Location(*ctx.source.position(self._node), ctx.place.note, self._scope or ctx.place.scope)
        ctx.depth += self._node is not ctx.node
        ctx.node = self._node

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        ctx = self._ctx
        if isinstance(error, CompileError) and error.line is None:
            error.line, error.column = ctx.source.position(self._node)
        ctx.place, ctx.node, ctx.depth = self._outer


def _handler(ctx: Lowering, node: ast.AST) -> Callable[..., Any]:
    ctx.steps += 1
    ctx.check_depth()
    if ctx.steps > limits.STEPS:
        raise limits.too_long(limits.STEPS, "expressions")
    if type(node) not in _HANDLERS:
        raise unsupported(node)
    return _HANDLERS[type(node)]


def unsupported(node: ast.AST) -> CompileError:
    reasons = (reason for kinds, reason in _NOT_IN_THE_LANGUAGE.items() if isinstance(node, kinds))
    return CompileError(next(reasons, "this Python syntax is not supported in a kernel"))


def evaluate(ctx: Lowering, node: ast.expr, want: Want = None) -> Value:
    with at(ctx, node):
        value: Value = _handler(ctx, node)(ctx, node, want)
    return value


def number(ctx: Lowering, node: ast.expr, want: Want = None) -> Scalar:
    with at(ctx, node):
        return scalar(_handler(ctx, node)(ctx, node, want))


def constant(ctx: Lowering, node: ast.expr) -> Value:
    """As `evaluate`, but a local that is assigned once from a constant reads as that constant."""
    with ctx.setting("wants_constant", True):
        return evaluate(ctx, node)


def run(ctx: Lowering, body: list[ast.stmt]) -> None:
    """Lower statements, up to the first that cannot be reached."""
    for node in body:
        if ctx.frame.flow is None:
            return
        with at(ctx, node, NameScope(tuple(ctx.inlining), {**ctx.frame.flow, **ctx.frame.pinned})):
            ctx.count_locals()
            _handler(ctx, node)(ctx, node)
