"""`if`, `with guard`, `return` and the statements that stand alone."""

from __future__ import annotations

import ast

from ptxlab.base.errors import CompileError
from ptxlab.builder.ir.emitter import STRAIGHT_LINE, Gap, IrLabel, Test, registers
from ptxlab.builder.ir.values import ArrayRef
from ptxlab.builder.lower import conditions
from ptxlab.builder.lower.context import Flow, Intrinsic, Lowering, merge
from ptxlab.builder.lower.dispatch import at, evaluate, lowers, run


@lowers(ast.Pass)
def _pass(ctx: Lowering, node: ast.Pass) -> None:
    pass


@lowers(ast.Expr)
def _expression(ctx: Lowering, node: ast.Expr) -> None:
    if isinstance(node.value, ast.Constant):  # a docstring, or `...`
        return
    value = evaluate(ctx, node.value)
    if isinstance(value, Intrinsic):
        raise CompileError(f"this does nothing: it is {value.describe()}")
    if isinstance(value, ArrayRef):
        raise CompileError("this array is never used; give it a name: `tile = shared(f32, 256)`")
    match node.value:
        case ast.Compare() | ast.BinOp() | ast.UnaryOp():
            ctx.warn("the result of this line is not used; to assign, write a single `=`")
        case ast.Call(ast.Name(name)) if not ctx.knows(name):
            if name in ("exit", "trap") and not ctx.guard:
                ctx.frame.flow = None
            elif value is not None and not name.startswith(("atomic_", "asm")) and name in ctx.builtins:
                ctx.warn(f"`{name}` changes nothing in place, and its result is not used; write `v = {name}(...)`")


@lowers(ast.If)
def _if(ctx: Lowering, node: ast.If) -> None:
    """A chain of `elif` is walked without recursion, and shares one label at its end."""
    frame = ctx.frame
    end = IrLabel("")
    arrivals: list[Flow] = []
    rest: list[ast.stmt] = [node]
    arm = 0
    while len(rest) == 1 and isinstance(node := rest[0], ast.If):  # type: ignore[assignment]
        with at(ctx, node):
            skip = IrLabel("")
            known = conditions.jump(ctx, node.test, skip, when=False)
            if known is not None:
                rest = node.body if known else node.orelse
                if known:
                    break
                continue
            end.name = end.name or f"{ctx.construct('if')}_end"
            arm, rest = arm + 1, node.orelse
            skip.name = end.name.removesuffix("end") + (f"elif{arm}" if _is_elif(rest) else "else")
            before = frame.fork()
            run(ctx, node.body)
            if frame.flow is None:
                ctx.fuse_exit(skip)
            elif rest:
                ctx.branch(end)
            arrivals.append(frame.flow)
            frame.flow = before
            if rest:
                ctx.label(skip)
            else:
                skip.same_as, end.used = end, end.used or skip.used
    run(ctx, rest)
    ctx.label(end)
    if arrivals:
        frame.flow = merge([*arrivals, frame.flow])


def _is_elif(body: list[ast.stmt]) -> bool:
    return len(body) == 1 and isinstance(body[0], ast.If)


@lowers(ast.With)
def _with(ctx: Lowering, node: ast.With) -> None:
    match node.items:
        case [ast.withitem(ast.Call(ast.Name("guard"), [condition], []), None)]:
            with ctx.setting("branchless", True):
                test = conditions.test(ctx, condition)
        case _:
            raise CompileError("the only `with` in a kernel is `with guard(condition):`")
    for statement in node.body:
        if isinstance(statement, ast.While | ast.Return | ast.Break | ast.Continue):
            raise ctx.source.error(STRAIGHT_LINE, statement)
    if isinstance(test, bool):
        run(ctx, node.body if test else [])
        return
    frame = ctx.frame
    changed = (storage for name, storage in frame.storage.items() if frame.usage.assigned_in(name, node.body))
    if not ctx.guard and test.pred.register.final in registers(changed):
        test = Test(ctx.copy(test.pred), test.negated)
    before = frame.fork()
    with ctx.setting("guard", ctx.within_guard(test)):
        run(ctx, node.body)
    frame.flow = merge([before, frame.flow])


@lowers(ast.Return)
def _return(ctx: Lowering, node: ast.Return) -> None:
    frame = ctx.frame
    has_value = node.value and not (isinstance(node.value, ast.Constant) and node.value.value is None)
    if frame.returns is not None:
        value = frame.conform(evaluate(ctx, node.value, frame.want)) if node.value and has_value else None
        frame.returns.append((gap := Gap(ctx.place, ctx.guard), value))
        ctx.code.append(gap)
    elif has_value:
        raise CompileError("a kernel returns nothing; store the result in an array parameter: `out[i] = ...`")
    elif ctx.guard:
        raise CompileError(STRAIGHT_LINE)
    else:
        ctx.do("ret")
    frame.flow = None
