"""`while`, `for` over a `range`, and the loops that unroll."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from ptxlab.base.errors import CompileError
from ptxlab.builder import limits
from ptxlab.builder.ir import arithmetic, rules
from ptxlab.builder.ir.coalescing import own
from ptxlab.builder.ir.conversions import convert
from ptxlab.builder.ir.emitter import IrLabel, Test, registers
from ptxlab.builder.ir.values import (
    PRED,
    S32,
    S64,
    ArrayRef,
    Const,
    Reg,
    Scalar,
    Value,
    describe,
    is_nonnegative,
    known_value,
    whole_number,
)
from ptxlab.builder.lower import conditions, variables
from ptxlab.builder.lower.assignment import pairs
from ptxlab.builder.lower.context import Flow, LoopExits, Lowering, Storage, Unreadable, merge
from ptxlab.builder.lower.dispatch import at, constant, evaluate, lowers, number, run
from ptxlab.builder.syntax import usage
from ptxlab.ptx.types import Type


@lowers(ast.Break, ast.Continue)
def _leave(ctx: Lowering, node: ast.Break | ast.Continue) -> None:
    frame = ctx.frame
    if not frame.loops:
        raise CompileError(f"`{type(node).__name__.lower()}` is outside any loop")
    loop = frame.loops[-1]
    label, arrivals = (loop.end, loop.breaks) if isinstance(node, ast.Break) else (loop.next, loop.continues)
    ctx.branch(label)
    arrivals.append(frame.flow)
    frame.flow = None


def _body(ctx: Lowering, loop: LoopExits) -> None:
    """One pass, up to where `continue` arrives."""
    frame = ctx.frame
    frame.loops.append(loop)
    run(ctx, loop.body)
    frame.loops.pop()
    if loop.continues:
        frame.flow = merge([frame.flow, *loop.continues])
        loop.continues.clear()


def _repeat(ctx: Lowering, top: IrLabel, before: Flow) -> None:
    """The jump back. What is fixed at compile time must be the same on every pass."""
    for name, value in (before or {}).items():
        if not isinstance(value, Unreadable) and name not in ctx.frame.storage and ctx.frame.locals.get(name) != value:
            raise CompileError(
                f"`{name}` is fixed at compile time, so a loop cannot change it; "
                "use `unroll`, or pick a part of one array by its first index"
            )
    ctx.branch(top)


def _finish(ctx: Lowering, loop: LoopExits, done: IrLabel, flow: Flow, orelse: list[ast.stmt]) -> None:
    """What follows the passes: the `else` block, and the place where `break` arrives."""
    ctx.frame.flow = flow
    if orelse:
        ctx.label(done)
        run(ctx, orelse)
    ctx.label(loop.end)
    if loop.breaks:
        ctx.frame.flow = merge([ctx.frame.flow, *loop.breaks])


@lowers(ast.While)
def _while(ctx: Lowering, node: ast.While) -> None:
    stem = ctx.construct("while")
    loop = LoopExits(node.body, IrLabel(stem), IrLabel(f"{stem}_end"))
    done = IrLabel(f"{stem}_else") if node.orelse else loop.end
    ctx.label(loop.next)
    ctx.frame.loops.append(loop)  # the test is part of every pass
    known = conditions.jump(ctx, node.test, done, when=False)
    ctx.frame.loops.pop()
    before = ctx.frame.fork()
    if known is not False:
        _body(ctx, loop)
        if ctx.frame.flow is not None:
            _repeat(ctx, loop.next, before)
            if not node.orelse:
                ctx.fuse_exit(done)
    _finish(ctx, loop, done, None if known else before, node.orelse)


@lowers(ast.For)
def _for(ctx: Lowering, node: ast.For) -> None:
    match node.iter:
        case ast.Call(ast.Name("range")) if not ctx.knows("range"):
            with at(ctx, node.iter):
                steps = _range(ctx, node.iter)
            _counted(ctx, node, steps)
        case _:
            with at(ctx, node.iter):
                items = _items(ctx, node.iter)
            _unrolled(ctx, node, items)


def _arguments(call: ast.Call, name: str) -> list[ast.expr]:
    if call.keywords or not 1 <= len(call.args) <= 3:
        raise CompileError(f"write `{name}(stop)`, `{name}(start, stop)` or `{name}(start, stop, step)`")
    return call.args


def _is_kept(ctx: Lowering, name: str, node: ast.For) -> bool:
    """Whether a loop's variable is an ordinary one, whose value matters outside the loop."""
    frame = ctx.frame
    read_on_a_later_pass = bool(frame.loops) and name in frame.locals
    return read_on_a_later_pass or name in frame.usage.annotated or frame.usage.read_after(name, node.body)


def _set_aside(ctx: Lowering, names: set[str]) -> dict[str, Storage | None]:
    """Free these names for a loop's own use. Returns the registers that they had."""
    shadowed = {name: ctx.frame.storage.get(name) for name in names}
    for name in names:
        ctx.frame.forget(name)
    return shadowed


def _restore(ctx: Lowering, loop: LoopExits, shadowed: dict[str, Storage | None]) -> None:
    for name, storage in shadowed.items():
        ctx.frame.forget(name)
        for flow in filter(None, loop.breaks):
            flow.pop(name, None)
        if storage is not None:
            ctx.frame.storage[name] = storage


@dataclass
class _Range:
    type: Type
    start: Scalar
    stop: Scalar
    step: Scalar
    direction: int  # 0 where only the running kernel can tell


def _range(ctx: Lowering, call: ast.Call) -> _Range:
    values = [number(ctx, argument) for argument in _arguments(call, "range")]
    for argument, value in zip(call.args, values, strict=True):
        if arithmetic.is_float(value):
            text = ctx.source.segment(argument)[:60]
            raise ctx.source.error(f"`range` takes integers, but this is a float; cast it: `s32({text})`", argument)
    start, stop, step = [Const(0), *values, Const(1)] if len(values) == 1 else [*values, Const(1)][:3]
    wrapped = rules.type_of(step).kind == "u" and step.type and _is_negation(call.args[2])
    if wrapped:  # `-u` is unsigned, but is meant to count down
        step = convert(ctx, step, rules.with_kind(rules.type_of(step), "s"))
    known = known_value(step)
    if known and known.value == 0:
        raise ctx.source.error("the step of a `range` cannot be 0", call.args[2])
    direction = -1 if wrapped or (known and known.value < 0) else int(is_nonnegative(step))
    type_ = rules.common_type(start, stop, step, by_value=True)
    if direction < 0:
        constants = (value for value in (start, stop, step) if isinstance(value, Const))
        widest = any(not rules.fits(int(value.value), S32, by_value=True) for value in constants)
        type_ = S64 if widest else rules.with_kind(type_, "s")
    first = known_value(start)
    below_zero = (first and first.value < 0) or (not first and _is_negation(call.args[0]))
    if type_.kind == "u" and below_zero:
        ctx.warn(f"this `range` counts in {type_}, where a negative start is a huge number; cast its arguments to s32")
    start, stop, step = (convert(ctx, value, type_) for value in (start, stop, step))
    return _Range(type_, start, stop, step, direction)


def _is_negation(node: ast.expr) -> bool:
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)


def _counted(ctx: Lowering, node: ast.For, steps: _Range) -> None:
    if not isinstance(node.target, ast.Name):
        raise ctx.source.error("a `range` loop has one variable: `for i in range(n)`", node.target)
    frame, name = ctx.frame, node.target.id
    kept = _is_kept(ctx, name, node)
    shadowed = _set_aside(ctx, set() if kept else {name})
    # As in Python, the bounds are read once, and assigning to the variable does not change the count.
    apart = kept or frame.usage.assigned_in(name, node.body)
    steps.stop, steps.step = (_lasting(ctx, value, node) for value in (steps.stop, steps.step))
    counter = own(ctx, steps.start, None if apart else name)
    signs = () if steps.direction else _signs(ctx, steps)
    stem = ctx.construct("for")
    top, loop = IrLabel(stem), LoopExits(node.body, IrLabel(f"{stem}_next"), IrLabel(f"{stem}_end"))
    done = IrLabel(f"{stem}_else") if node.orelse else loop.end
    before = frame.fork()
    ctx.label(top)
    ctx.branch(done, ~Test(_goes_on(ctx, counter, steps, signs)))
    if apart:
        variables.assign(ctx, name, counter, len(ctx.code), changing=True)
    else:
        frame.locals[name] = counter
        frame.seen.add(name)
    _body(ctx, loop)
    if frame.flow is not None:
        ctx.label(loop.next)
        _advance(ctx, counter, steps, done)
        _repeat(ctx, top, before)
    frame.flow = frame.flow if _runs_once(steps) else merge([before, frame.flow])
    _restore(ctx, loop, shadowed)
    _finish(ctx, loop, done, frame.flow, node.orelse)


def _lasting(ctx: Lowering, value: Scalar, node: ast.For) -> Scalar:
    """`value`, copied if the loop assigns to the variable that it is in."""
    if isinstance(value, Const):
        return value
    frame = ctx.frame
    changed = (storage for name, storage in frame.storage.items() if frame.usage.assigned_in(name, [node]))
    return own(ctx, value) if value.register.final in registers(changed) or not value.register.final.owned else value


def _signs(ctx: Lowering, steps: _Range) -> tuple[Reg, ...]:
    return tuple(ctx.compute(f"setp.{sign}.s{steps.type.bits}", PRED, steps.step, 0) for sign in ("gt", "lt"))


def _goes_on(ctx: Lowering, counter: Reg, steps: _Range, signs: tuple[Reg, ...]) -> Reg:
    if steps.direction:
        return ctx.compute(f"setp.{'lt' if steps.direction > 0 else 'gt'}.{steps.type}", PRED, counter, steps.stop)
    up = ctx.compute(f"setp.lt.and.{steps.type}", PRED, counter, steps.stop, signs[0])
    down = ctx.compute(f"setp.gt.and.s{steps.type.bits}", PRED, counter, steps.stop, signs[1])
    return ctx.compute("or.pred", PRED, up, down)


def _advance(ctx: Lowering, counter: Reg, steps: _Range, done: IrLabel) -> None:
    stop, step = known_value(steps.stop), known_value(steps.step)
    if stop and step:
        furthest = int(stop.value - steps.direction + step.value)
        if not rules.fits(furthest, steps.type, by_value=True):  # the last step would wrap around
            limit = convert(ctx, Const(stop.value - step.value), steps.type)
            relation = "ge" if steps.direction > 0 else "le"
            ctx.branch(done, Test(ctx.compute(f"setp.{relation}.{steps.type}", PRED, counter, limit)))
    ctx.emit(f"add.{steps.type}", (counter,), counter, steps.step)


def _runs_once(steps: _Range) -> bool:
    start, stop = known_value(steps.start), known_value(steps.stop)
    return bool(start and stop and (stop.value - start.value) * steps.direction > 0)


def _items(ctx: Lowering, node: ast.expr) -> Sequence[Value]:
    items: Value
    match node:
        case ast.Call(ast.Name("unroll")) if not ctx.knows("unroll"):
            bounds = []
            for argument in _arguments(node, "unroll"):
                with at(ctx, argument):
                    bounds.append(whole_number(constant(ctx, argument), "an argument of `unroll`"))
            if bounds[2:] == [0]:
                raise ctx.source.error("the step of `unroll` cannot be 0", node.args[2])
            numbers = range(*bounds)
            ctx.count_copies(len(numbers[: limits.COPIES + 1]))
            return [Const(each) for each in numbers]
        case ast.List(elements):
            items = tuple(evaluate(ctx, item) for item in elements)
        case _:
            items = evaluate(ctx, node)
    if isinstance(items, ArrayRef):
        raise CompileError(f"loop over an array by its index: `for i in range(len({items.name}))`")
    if not isinstance(items, tuple):
        raise CompileError(f"a `for` runs over `range(...)`, `unroll(...)` or a tuple, but this is {describe(items)}")
    ctx.count_copies(len(items))
    return items


def _unrolled(ctx: Lowering, node: ast.For, items: Sequence[Value]) -> None:
    frame = ctx.frame
    if not all(isinstance(part, ast.Name | ast.Tuple | ast.List | ast.Store) for part in ast.walk(node.target)):
        raise ctx.source.error("the variable of a loop must be a name", node.target)
    names = [name.id for name in usage.names([node.target], ast.Store)]
    kept = {name for name in names if _is_kept(ctx, name, node)}
    items = [_lasting_item(ctx, item, node) for item in items]
    shadowed = _set_aside(ctx, set(names) - kept)
    outside = frame.storage.keys() | frame.locals.keys() | kept
    stem = ctx.construct("unroll")
    loop = LoopExits(node.body, IrLabel(""), IrLabel(f"{stem}_end"))
    outer = ctx.place, dict(frame.pinned), ctx.enclosing_copies
    ctx.enclosing_copies *= len(items)
    for index, item in enumerate(items):
        if frame.flow is None:
            break
        for name in (frame.storage.keys() | frame.locals.keys()) - outside:
            frame.forget(name)
        ctx.place = outer[0]
        _bind(ctx, node, item, kept)
        loop.next = IrLabel(f"{stem}_next{index}")
        _body(ctx, loop)
        ctx.label(loop.next)
    ctx.place, frame.pinned, ctx.enclosing_copies = outer
    inside = (frame.storage.keys() | (frame.flow or {}).keys()) - outside
    _restore(
        ctx, loop, {**dict.fromkeys(name for name in inside if not frame.usage.read_after(name, node.body)), **shadowed}
    )
    _finish(ctx, loop, IrLabel(""), frame.flow, node.orelse)


def _lasting_item(ctx: Lowering, item: Value, node: ast.For) -> Value:
    if isinstance(item, tuple):
        return tuple(_lasting_item(ctx, part, node) for part in item)
    return _lasting(ctx, item, node) if isinstance(item, Reg) else item


def _bind(ctx: Lowering, node: ast.For, item: Value, kept: set[str]) -> None:
    frame, notes = ctx.frame, [ctx.place.note] if ctx.place.note else []
    for target, value in pairs(ctx, node.target, item):
        assert isinstance(target, ast.Name)
        changes = frame.usage.assigned_in(target.id, node.body)
        if changes or target.id in kept or value is None:
            variables.assign(ctx, target.id, value, len(ctx.code), changing=True)
        if not changes:
            frame.pinned[target.id] = value
        if isinstance(value, Const | Type):
            notes.append(f"{target.id} = {value.value if isinstance(value, Const) else value}")
    ctx.place = ctx.place._replace(note=", ".join(notes))
