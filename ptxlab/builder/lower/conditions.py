"""Comparisons, and what short-circuits: `and`, `or`, chained comparisons and `a if c else b`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from ptxlab.base.errors import CompileError
from ptxlab.builder.ir import arithmetic, rules
from ptxlab.builder.ir.coalescing import own, put, release
from ptxlab.builder.ir.conversions import convert, truth
from ptxlab.builder.ir.emitter import Code, IrLabel, IrOp, Test
from ptxlab.builder.ir.values import PRED, Const, Reg, Scalar, Value, Want, scalar
from ptxlab.builder.lower import skipped, variables
from ptxlab.builder.lower.context import Lowering
from ptxlab.builder.lower.dispatch import at, evaluate, lowers, number
from ptxlab.builder.syntax import usage
from ptxlab.ptx.types import Type

_RELATIONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def _comparisons(ctx: Lowering, node: ast.Compare) -> list[Callable[[], Scalar]]:
    """One function for each link of the chain, to call in order. Each operand is evaluated once."""
    for middle in node.comparators[:-1]:
        _warn_if_meant_as_logic(ctx, middle)
    operands = [evaluate(ctx, node.left)]

    def link(operator: ast.cmpop, right: ast.expr) -> Scalar:
        with at(ctx, node):
            left = operands[-1]
            operands.append(evaluate(ctx, right, left.type if isinstance(left, Reg) else None))
            return _compare(ctx, node, operator, left, operands[-1])

    return [partial(link, operator, right) for operator, right in zip(node.ops, node.comparators, strict=True)]


def _warn_if_meant_as_logic(ctx: Lowering, middle: ast.expr) -> None:
    """`i < n & j < m` joins two comparisons in C, but is the chain `i < (n & j) < m` in Python."""
    if isinstance(middle, ast.BinOp) and isinstance(middle.op, ast.BitAnd | ast.BitOr):
        line, column = ctx.source.position(middle)
        if not ctx.source.lines[line - 1][: column - 1].rstrip().endswith("("):
            word = "and" if isinstance(middle.op, ast.BitAnd) else "or"
            text = ctx.source.segment(middle)[:60]
            ctx.warn(f"this compares with `({text})`, as Python reads it; to join two comparisons, write `{word}`")


def _compare(ctx: Lowering, node: ast.Compare, operator: ast.cmpop, a: Value, b: Value) -> Scalar:
    if isinstance(operator, ast.In | ast.NotIn) and isinstance(b, tuple):
        found: Scalar = Const(0, PRED)
        for position, item in enumerate(b):
            equal = _compare(ctx, node, ast.Eq(), a, item)
            found = arithmetic.binary(ctx, "|", found, equal) if position else equal
        return found if isinstance(operator, ast.In) else arithmetic.logical_not(ctx, found)
    if isinstance(a, Type) and isinstance(b, Type) and isinstance(operator, ast.Eq | ast.NotEq | ast.Is | ast.IsNot):
        ctx.type_tests += 1
        return Const(int((a is b) == isinstance(operator, ast.Eq | ast.Is)), PRED)
    symbol = _RELATIONS.get(type(operator))
    if symbol is None:
        raise CompileError("`is` is for types and `in` for tuples; compare numbers with `==`, `!=`, `<` and so on")
    a, b = scalar(a), scalar(b)
    if isinstance(a, Reg) and isinstance(b, Const):
        _warn_if_constant(ctx, node, symbol, a, b)
    elif isinstance(b, Reg) and isinstance(a, Const):
        _warn_if_constant(ctx, node, _MIRRORED.get(symbol, symbol), b, a)
    return arithmetic.compare(ctx, symbol, a, b)


def _warn_if_constant(ctx: Lowering, node: ast.Compare, symbol: str, value: Reg, limit: Const) -> None:
    if not value.type.is_integer or arithmetic.is_float(limit):
        return
    compared_as = rules.common_type(value, limit, by_value=True)
    unsigned = compared_as if value.type.kind == "s" else rules.as_number(value.type)
    outcome = rules.unsigned_makes_constant(symbol, unsigned, limit.value) if unsigned.kind == "u" else None
    if outcome is None or any(name.id in ctx.frame.pinned for name in usage.names([node], ast.Load)):
        return  # one copy of an unrolled loop may well compare with 0
    low, high = rules.bounds(unsigned)
    if limit.value < 0 and compared_as.kind == "u":
        effect = f"{limit.value} counts as {limit.value % (1 << compared_as.bits)} in this comparison"
    else:
        effect = f"this comparison is always {str(outcome).lower()}"
    ctx.warn(f"{effect}, because {unsigned} is unsigned ({low} to {high}); cast to a signed type first: `s64(v)`")


def _is_chain(node: ast.expr) -> bool:
    while isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        node = node.operand
    return isinstance(node, ast.BoolOp) or (isinstance(node, ast.Compare) and len(node.ops) > 1)


def _as_test(ctx: Lowering, value: Scalar) -> Test | bool:
    value = truth(ctx, value)
    return bool(value.value) if isinstance(value, Const) else Test(value)


def test(ctx: Lowering, node: ast.expr) -> Test | bool:
    """A condition as a predicate, or as its truth if that is known. `not` costs no instruction."""
    negated = False
    while isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        node, negated = node.operand, not negated
    value = number(ctx, node)
    with at(ctx, node):
        result = _as_test(ctx, value)
    if isinstance(result, bool):
        return result != negated
    return ~result if negated else result


def _branch(ctx: Lowering, condition: Test | bool, label: IrLabel, when: bool) -> bool | None:
    if isinstance(condition, bool):
        return condition
    ctx.branch(label, condition if when else ~condition)
    return None


def jump(ctx: Lowering, node: ast.expr, label: IrLabel, when: bool) -> bool | None:
    """Jumps where the condition's truth is `when`. If that is known at compile time, returns it and jumps nowhere."""
    if ctx.guard or not _is_chain(node):
        return _branch(ctx, test(ctx, node), label, when)
    with at(ctx, node):
        ctx.check_depth()
        if isinstance(node, ast.UnaryOp):
            known = jump(ctx, node.operand, label, not when)
            return None if known is None else not known
        if isinstance(node, ast.BoolOp):
            parts = [partial(jump, ctx, operand) for operand in node.values]
            return _jump_chain(ctx, parts, isinstance(node.op, ast.Or), label, when)
        assert isinstance(node, ast.Compare)
        links = [partial(_jump_on, ctx, link) for link in _comparisons(ctx, node)]
        return _jump_chain(ctx, links, False, label, when)


def _jump_on(ctx: Lowering, value: Callable[[], Scalar], label: IrLabel, when: bool) -> bool | None:
    return _branch(ctx, _as_test(ctx, value()), label, when)


def _jump_chain(
    ctx: Lowering, parts: list[partial[bool | None]], decisive: bool, label: IrLabel, when: bool
) -> bool | None:
    """The first part whose truth is `decisive` settles the whole: true for `or`, false for `and`."""
    settled = IrLabel("")
    known: bool | None = None
    for part in parts:
        known = part(label, when) if part is parts[-1] else part(settled, decisive)
        if known is decisive:
            break
    if not settled.used:
        return known
    if when == decisive and known is not decisive:
        settled.same_as, label.used = label, True
        return None
    if known is not None and known is not decisive:
        ctx.branch(label)
    settled.name = f"{ctx.construct('or' if decisive else 'and')}_end"
    ctx.label(settled)
    return known if known is decisive else None


@contextmanager
def only_if(ctx: Lowering, condition: Test, skip: IrLabel) -> Iterator[None]:
    """What the block emits runs only where `condition` holds: behind a branch, or predicated inside `with guard`."""
    if ctx.guard:
        with ctx.setting("guard", ctx.within_guard(condition)):
            yield
    else:
        ctx.branch(skip, ~condition)
        yield
        ctx.label(skip)


@lowers(ast.Compare)
def _comparison(ctx: Lowering, node: ast.Compare, want: Want) -> Value:
    first, *links = _comparisons(ctx, node)
    value = first()
    for link in links:
        condition = _as_test(ctx, value)
        if condition is False:
            break
        value = link() if condition is True else _replace_where(ctx, condition, value, link, is_or=False)
    return value


@lowers(ast.BoolOp)
def _boolean(ctx: Lowering, node: ast.BoolOp, want: Want) -> Value:
    """As in Python, the result is the operand that settles it, or the last."""
    is_or = isinstance(node.op, ast.Or)
    value = number(ctx, node.values[0])
    for operand in node.values[1:]:
        condition = _as_test(ctx, value)
        if isinstance(condition, bool):
            pair = (value, skipped.skip(ctx, operand)) if condition is is_or else (number(ctx, operand), value)
            value = scalar(skipped.joined(ctx, *pair))
        else:
            value = _replace_where(ctx, ~condition if is_or else condition, value, partial(number, ctx, operand), is_or)
    return value


def _replace_where(ctx: Lowering, go_on: Test, left: Scalar, operand: Callable[[], Scalar], is_or: bool) -> Scalar:
    guard = ctx.within_guard(go_on) if ctx.guard or ctx.branchless else None
    with ctx.capture() as code, ctx.setting("guard", guard):
        right = operand()
    if not code and left.type is PRED and right.type is PRED:
        return arithmetic.binary(ctx, "|" if is_or else "&", left, right)
    type_ = rules.joined_type([left, right])
    result = own(ctx, convert(ctx, left, type_))
    with ctx.capture(code), ctx.setting("guard", guard):
        put(ctx, result, convert(ctx, right, type_), since=0)
    if not guard and len(code) == 1 and isinstance(only := code[0], IrOp) and only.template is None:
        guard = only.guard = go_on  # one instruction is not worth a branch
    if guard:
        ctx.code += code
    else:
        with only_if(ctx, go_on, IrLabel(ctx.construct("or" if is_or else "and") + "_end")):
            ctx.code += code
    return release(result)


@lowers(ast.IfExp)
def _choice(ctx: Lowering, node: ast.IfExp, want: Want) -> Value:
    otherwise, type_tests = IrLabel(""), ctx.type_tests
    condition = (
        jump(ctx, node.test, otherwise, False) if _is_chain(node.test) and not ctx.guard else test(ctx, node.test)
    )
    if isinstance(condition, bool):
        taken, other = (node.body, node.orelse) if condition else (node.orelse, node.body)
        if ctx.type_tests != type_tests:  # no type is compared at run time: this picks the code for one type
            return evaluate(ctx, taken, want)
        return skipped.joined(ctx, evaluate(ctx, taken, want), skipped.skip(ctx, other, want), want)
    guards = (ctx.within_guard(condition), ctx.within_guard(~condition)) if condition and ctx.guard else (None, None)
    arms: list[tuple[Code, Value]] = []
    for arm, guard in zip((node.body, node.orelse), guards, strict=True):
        with ctx.capture() as code, ctx.setting("guard", guard):
            arms.append((code, evaluate(ctx, arm, want)))
    (first, a), (second, b) = arms
    result = variables.common_storage(ctx, [a, b], want)
    if condition and not first and not second and isinstance(result, Reg) and result.type is not PRED:
        a, b = (convert(ctx, scalar(value), result.type) for value in (a, b))
        return arithmetic.select(ctx, condition.pred, *((b, a) if condition.negated else (a, b)))
    for (code, value), guard in zip(arms, guards, strict=True):
        with ctx.capture(code), ctx.setting("guard", guard):
            variables.fill(ctx, result, value, since=0)
    if ctx.guard:
        ctx.code += first + second
        return result
    stem = ctx.construct("select")
    otherwise.name, end = f"{stem}_else", IrLabel(f"{stem}_end")
    if condition:
        ctx.branch(otherwise, ~condition)
    ctx.code += first
    ctx.branch(end)
    ctx.code += [otherwise, *second, end]
    return result
