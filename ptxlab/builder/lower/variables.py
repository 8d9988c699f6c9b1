"""Giving names their values. A number lives in a register; an array, type or string is simply named."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ptxlab.base.errors import CompileError
from ptxlab.builder.ir import rules
from ptxlab.builder.ir.coalescing import own, put
from ptxlab.builder.ir.conversions import coerce, convert, typed
from ptxlab.builder.ir.emitter import registers
from ptxlab.builder.ir.values import (
    ArrayRef,
    Const,
    Reg,
    Scalar,
    Text,
    Value,
    Want,
    describe,
    is_nonnegative,
    known_value,
    scalar,
)
from ptxlab.builder.lower.context import Intrinsic, Lowering, Storage, Unreadable, is_constant
from ptxlab.ptx.types import Type


def leaves(value: Value) -> Iterator[Value]:
    if isinstance(value, tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def _is_numeric(value: Value) -> bool:
    return all(isinstance(leaf, Const | Reg) for leaf in leaves(value))


def common_storage(ctx: Lowering, values: list[Value], want: Want = None) -> Storage:
    """New registers that can hold whichever of `values` a path gives."""
    if all(isinstance(value, Const | Reg) for value in values):
        return ctx.new(rules.joined_type([scalar(value) for value in values], want if isinstance(want, Type) else None))
    tuples = [value for value in values if isinstance(value, tuple)]
    if len(tuples) == len(values) and len({len(value) for value in tuples}) == 1:
        return tuple(common_storage(ctx, list(items)) for items in zip(*tuples, strict=True))
    odd = next((value for value in values if not _is_numeric(value)), values[0])
    raise CompileError(
        f"a choice made at run time gives numbers, the same count on every path, but one path gives {describe(odd)}"
    )


def fill(ctx: Lowering, storage: Storage, value: Value, since: int) -> None:
    """Put one of the values given to `common_storage` there."""
    for target, item in zip(leaves(storage), leaves(value), strict=True):
        assert isinstance(target, Reg)
        target.register.owned = True  # a value that comes twice must not draw two of them together
        put(ctx, target, convert(ctx, scalar(item), target.type), since)
    for target in leaves(storage):
        assert isinstance(target, Reg)
        target.register.owned = False


def declare(ctx: Lowering, name: str, type_: Type) -> None:
    """`name: type_`"""
    storage = ctx.frame.storage.get(name)
    if storage is None:
        _check_not_named(ctx, name)
        ctx.frame.storage[name] = own(ctx, ctx.new(type_), name)
        ctx.frame.seen.add(name)
    elif not isinstance(storage, Reg) or storage.type is not type_:
        raise CompileError(f"`{name}` is already {describe(storage)}, and a variable has one type; use another name")


def _check_not_named(ctx: Lowering, name: str) -> None:
    current = ctx.frame.locals.get(name)
    if current is None or isinstance(current, Unreadable):
        return
    if isinstance(current, ArrayRef):
        raise CompileError(f"`{name}` is an array; to store into it, index it: `{name}[i] = ...`")
    raise CompileError(f"`{name}` is fixed at compile time, so it cannot become a variable; use another name")


def keep_safe(ctx: Lowering, name: str, pending: list[Value]) -> None:
    """Before `name` is overwritten, copy what the values still to be assigned take from it."""
    if pending and name in ctx.frame.storage:
        pending[:] = _rescue(ctx, tuple(pending), ctx.frame.storage[name])


def _rescue(ctx: Lowering, values: tuple[Value, ...], storage: Storage) -> tuple[Value, ...]:
    doomed = set(registers((storage,)))

    def rescued(value: Value) -> Value:
        if isinstance(value, tuple):
            return tuple(map(rescued, value))
        return ctx.copy(value) if isinstance(value, Reg) and value.register.final in doomed else value

    return tuple(map(rescued, values))


def assign(
    ctx: Lowering,
    name: str,
    value: Value,
    since: int,
    text: str = "...",
    known: Const | None = None,
    changing: bool = False,
) -> None:
    """`name = value`. Temporaries were computed in `ctx.code[since:]`, and `text` is their source.

    `known` is the value if it could be folded, and `changing` says that this is not the name's only assignment.
    """
    frame = ctx.frame
    if value is None:
        raise CompileError(f"`{text}` has no result to assign")
    if isinstance(value, Intrinsic) and not value.is_function:
        raise CompileError(f"a variable cannot hold {value.describe()}")
    once = frame.usage.assignments[name] == 1 and name not in frame.locals and not changing
    storage = frame.storage.get(name)
    if storage is not None:
        _overwrite(ctx, name, storage, value, since, text)
        frame.locals[name] = storage
    elif _is_numeric(value) and not (once and isinstance(value, tuple) and is_constant(value)):
        _check_not_named(ctx, name)
        storage = _first(ctx, name, value)
        if once and isinstance(storage, Reg):
            storage = _remember(storage, scalar(value), known)
        frame.locals[name] = frame.storage[name] = storage
    else:
        frame.locals[name] = hold(ctx, name, value, copy=True)
    frame.seen.add(name)


def _remember(variable: Reg, value: Scalar, known: Const | None) -> Reg:
    """What is known of its one value stays true of a variable that is assigned once."""
    value = typed(value)
    nonnegative = variable.type.is_integer and is_nonnegative(value)
    return replace(variable, known=known or known_value(value), nonnegative=nonnegative)


def _first(ctx: Lowering, name: str, value: Value) -> Storage:
    if isinstance(value, tuple):
        return tuple(_first(ctx, f"{name}[{index}]", item) for index, item in enumerate(value))
    return own(ctx, typed(scalar(value)), name)


def _overwrite(ctx: Lowering, name: str, storage: Storage, value: Value, since: int, text: str) -> None:
    if isinstance(storage, Reg) and isinstance(value, Const | Reg):
        try:
            value = coerce(ctx, value, storage.type, f"`{name}`", text)
        except CompileError as error:
            if name.isidentifier() and name not in ctx.parameters and value.type:
                error.message += f", or give it the type where it is first assigned: `{name}: {value.type} = ...`"
            raise
        put(ctx, storage, value, since)
    elif isinstance(storage, tuple) and isinstance(value, tuple) and len(storage) == len(value):
        items = list(value)
        for index, part in enumerate(storage):
            items[index + 1 :] = _rescue(ctx, tuple(items[index + 1 :]), part)
            _overwrite(ctx, f"{name}[{index}]", part, items[index], since, "...")
    else:
        raise CompileError(
            f"`{name}` is {describe(storage)}, and a variable has one type, but this is {describe(value)}"
        )


def hold(ctx: Lowering, name: str, value: Value, copy: bool) -> Value:
    """`value` made to last beyond its statement. With `copy`, it also outlasts changes to the variables in it."""
    if isinstance(value, tuple):
        return tuple(hold(ctx, f"{name}[{index}]", item, copy) for index, item in enumerate(value))
    if isinstance(value, ArrayRef):
        value.name = value.name or name.replace("[", "_").replace("]", "")
    elif isinstance(value, Reg) and (copy or not value.register.final.owned):
        return replace(value, register=own(ctx, value, name).register)
    elif isinstance(value, Text) and not all(isinstance(part, str) for part in value.parts):
        parts = (part if isinstance(part, str) else (own(ctx, part[0]), part[1]) for part in value.parts)
        return Text(tuple(parts))
    return value
