"""Assignment statements: plain, annotated, augmented and to tuples."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ptxlab.base.errors import CompileError
from ptxlab.builder.ir.conversions import coerce
from ptxlab.builder.ir.values import ArrayRef, Const, ElementRef, Reg, Value, Want, describe, scalar
from ptxlab.builder.lower import memory, variables
from ptxlab.builder.lower.context import Lowering
from ptxlab.builder.lower.dispatch import at, constant, evaluate, lowers, number, unsupported
from ptxlab.builder.lower.expressions import SYMBOLS, apply, place
from ptxlab.ptx.types import Type

_FOLDABLE = (
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.BoolOp, ast.IfExp, ast.Constant, ast.Name, ast.Call),
    *(ast.operator, ast.unaryop, ast.cmpop, ast.boolop, ast.Load),
)
_PURE_FUNCTIONS = ("min", "max", "abs", "cdiv", "len", "popc", "clz")


def pairs(ctx: Lowering, target: ast.expr, value: Value) -> Iterator[tuple[ast.expr, Value]]:
    """Each name or element in `target`, with its part of `value`."""
    if not isinstance(target, ast.Tuple | ast.List):
        yield target, value
        return
    for item in target.elts:
        if isinstance(item, ast.Starred):
            raise ctx.source.error(unsupported(item).message, item)
    if not isinstance(value, tuple) or len(value) != len(target.elts):
        raise ctx.source.error(f"this takes {len(target.elts)} values, but gets {describe(value)}", target)
    for item, part in zip(target.elts, value, strict=True):
        yield from pairs(ctx, item, part)


def _wanted_by(ctx: Lowering, target: ast.expr) -> Want:
    if isinstance(target, ast.Tuple | ast.List):
        return len(target.elts)
    if isinstance(target, ast.Name):
        storage = ctx.frame.storage.get(target.id)
        return len(storage) if isinstance(storage, tuple) else storage.type if storage else None
    if isinstance(target, ast.Subscript) and isinstance(target.value, ast.Name):
        array = ctx.frame.locals.get(target.value.id)
        return array.type if isinstance(array, ArrayRef) else None
    return None


@lowers(ast.Assign)
def _assign(ctx: Lowering, node: ast.Assign) -> None:
    since = len(ctx.code)
    wants = {_wanted_by(ctx, target) for target in node.targets}
    value = evaluate(ctx, node.value, wants.pop() if len(wants) == 1 else None)
    if value is None:
        raise ctx.source.error("this has no result to assign", node.value)
    work = [pair for target in node.targets for pair in pairs(ctx, target, value)]
    sources = [node.value] * len(work)
    if isinstance(node.value, ast.Tuple) and len(node.value.elts) == len(work):
        sources = node.value.elts
    pending = [value for _, value in work]
    # Before any target is assigned, since that can change what a name in a later source means.
    knowns = [_known(ctx, source, item) for source, item in zip(sources, pending, strict=True)]
    for (target, _), source, known in zip(work, sources, knowns, strict=True):
        item = pending.pop(0)
        text = ctx.source.segment(source) if source is not node.value or item is value else "..."
        if isinstance(target, ast.Name):
            variables.keep_safe(ctx, target.id, pending)
        with at(ctx, source):
            _store(ctx, target, item, since, text, known)


def _store(ctx: Lowering, target: ast.expr, value: Value, since: int, text: str, known: Const | None) -> None:
    if isinstance(target, ast.Name):
        if target.id == "_" and "_" not in ctx.frame.usage.read:
            ctx.frame.forget("_")  # it takes whatever is not wanted, of any type
        variables.assign(ctx, target.id, value, since, text, known)
        return
    element = _destination(ctx, target)
    value = coerce(ctx, scalar(value), element.array.type, f"`{element.array.name}`", text)
    with at(ctx, target):
        memory.store(ctx, element, value)


def _destination(ctx: Lowering, target: ast.expr) -> ElementRef:
    if isinstance(target, ast.Subscript):
        destination = place(ctx, target)
        if isinstance(destination, ElementRef):
            return destination
        raise ctx.source.error("a tuple cannot be changed; assign a whole new one, or use `local(T, n)`", target)
    raise ctx.source.error("only a name or an element of an array can be assigned to", target)


def _known(ctx: Lowering, node: ast.expr, value: Value) -> Const | None:
    """What the register `value` holds, if `node` is made of constants and locals assigned once from constants."""
    if not isinstance(value, Reg):
        return None
    for part in ast.walk(node):
        if not isinstance(part, _FOLDABLE):
            return None
        if isinstance(part, ast.Name):
            local = ctx.frame.pinned.get(part.id, ctx.frame.locals.get(part.id))
            if part.id == "laneid" or (isinstance(local, Reg) and not local.known):
                return None
        elif isinstance(part, ast.Call) and not _is_pure(ctx, part.func):
            return None
    try:
        with ctx.capture():
            known = coerce(ctx, scalar(constant(ctx, node)), value.type, "")
    except CompileError:  # such as a division by zero, which is left to run time
        return None
    return known if isinstance(known, Const) else None


def _is_pure(ctx: Lowering, callee: ast.expr) -> bool:
    if not isinstance(callee, ast.Name) or ctx.knows(callee.id):
        return False
    return callee.id in _PURE_FUNCTIONS or isinstance(ctx.builtins.get(callee.id), Type)


def annotated_type(ctx: Lowering, node: ast.expr) -> Type:
    with at(ctx, node):
        if isinstance(node, ast.Subscript) and isinstance(evaluate(ctx, node.value), Type):
            raise CompileError("an array is made with `shared(T, n)` or `local(T, n)`, not by an annotation")
        type_ = evaluate(ctx, node)
        if not isinstance(type_, Type):
            raise CompileError(f"an annotation is a type such as `f32`, but this is {describe(type_)}")
        return type_


@lowers(ast.AnnAssign)
def _annotated(ctx: Lowering, node: ast.AnnAssign) -> None:
    if not isinstance(node.target, ast.Name):
        raise CompileError("only a name can have an annotation")
    name, type_ = node.target.id, annotated_type(ctx, node.annotation)
    if node.value is None:
        variables.declare(ctx, name, type_)
        return
    since, text = len(ctx.code), ctx.source.segment(node.value)
    value = number(ctx, node.value, type_)
    if name in ctx.frame.storage:
        variables.declare(ctx, name, type_)
    with at(ctx, node.value):
        value = coerce(ctx, value, type_, f"`{name}`", text)
        variables.assign(ctx, name, value, since, text, _known(ctx, node.value, value))


@lowers(ast.AugAssign)
def _augmented(ctx: Lowering, node: ast.AugAssign) -> None:
    since, target = len(ctx.code), node.target
    text = f"{ctx.source.segment(target)} {SYMBOLS.get(type(node.op))} {_bracketed(ctx, node.value)}"
    if isinstance(target, ast.Name):
        variables.assign(ctx, target.id, apply(ctx, node.op, number(ctx, target), node.value), since, text)
        return
    element = _destination(ctx, target)
    address = memory.locate(ctx, element)
    value = apply(ctx, node.op, memory.load(ctx, element, address), node.value)
    memory.store(ctx, element, coerce(ctx, value, element.array.type, f"`{element.array.name}`", text), address)


def _bracketed(ctx: Lowering, node: ast.expr) -> str:
    text = ctx.source.segment(node)
    return text if isinstance(node, ast.Name | ast.Constant | ast.Subscript | ast.Call) else f"({text})"
