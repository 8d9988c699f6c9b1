"""Literals, names, operators, indexing and calls."""

from __future__ import annotations

import ast
import math

from ptxlab.base.errors import CompileError, did_you_mean
from ptxlab.builder import limits
from ptxlab.builder.ir import arithmetic, folding, rules
from ptxlab.builder.ir.conversions import convert, typed
from ptxlab.builder.ir.values import (
    HALF_OF,
    ArrayRef,
    Const,
    ElementRef,
    Reg,
    Scalar,
    Text,
    Value,
    Want,
    describe,
    plain_text,
    whole_number,
)
from ptxlab.builder.lower import memory
from ptxlab.builder.lower.context import Intrinsic, Lowering
from ptxlab.builder.lower.dispatch import at, constant, evaluate, lowers, number
from ptxlab.builder.syntax import hints
from ptxlab.builder.syntax.source import dotted_name
from ptxlab.ptx import table
from ptxlab.ptx.special import SPECIAL_REGISTERS
from ptxlab.ptx.types import Type

SYMBOLS: dict[type[ast.operator], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
}
_UNARY = {
    ast.USub: arithmetic.negate,
    ast.UAdd: arithmetic.widen,
    ast.Invert: arithmetic.invert,
    ast.Not: arithmetic.logical_not,
}


@lowers(ast.Constant)
def _literal(ctx: Lowering, node: ast.Constant, want: Want) -> Value:
    if isinstance(node.value, bool):
        return folding.truth(node.value)
    if isinstance(node.value, int | float):
        return folding.result(node.value, None)
    if isinstance(node.value, str):
        return Text((node.value,))
    raise CompileError(f"`{ctx.source.segment(node)[:40]}` has no meaning in a kernel; use a number")


@lowers(ast.JoinedStr)
def _f_string(ctx: Lowering, node: ast.JoinedStr, want: Want) -> Value:
    parts: list[str | tuple[Reg, str]] = []
    for piece in node.values:
        if isinstance(piece, ast.FormattedValue):
            spec = plain_text(constant(ctx, piece.format_spec), "a format") if piece.format_spec else ""
            parts += as_text(evaluate(ctx, piece.value), spec).parts
        elif isinstance(piece, ast.Constant):
            parts.append(str(piece.value))
    return _bounded(Text(tuple(parts)))


def as_text(value: Value, spec: str = "") -> Text:
    """`format(value, spec)`, with what is known at compile time already written out."""
    if isinstance(value, Reg):
        return Text(((value, spec),))
    if isinstance(value, Text) and not spec:
        return value
    if isinstance(value, Const) and value.type in HALF_OF:
        half, bits = HALF_OF[value.type], int(value.value)
        low, high = (folding.from_bits(each, half) or Const(math.nan) for each in (bits & 0xFFFF, bits >> 16))
        return Text(("(", *as_text(low, spec).parts, ", ", *as_text(high, spec).parts, ")"))
    if isinstance(value, tuple) and not spec:
        items = [part for item in value for part in (", ", *as_text(item).parts)]
        return _bounded(Text(("(", *items[1:], ")")))
    if not isinstance(value, Const | Type | Text):
        raise CompileError(f"only numbers and strings can be printed, but this is {describe(value)}")
    if isinstance(value, Const) and value.type and value.type.kind == "f" and not spec:
        spec = FLOAT_FORMATS[value.type.name]
    shown = value.value if isinstance(value, Const) else str(value) if isinstance(value, Type) else None
    try:
        if len(spec) > 12 or any(spec[index : index + 4].isdigit() for index in range(len(spec) - 3)):
            raise ValueError("it is too wide")
        return Text((format(plain_text(value, "a padded string") if shown is None else shown, spec),))
    except (ValueError, OverflowError) as error:
        raise CompileError(f"cannot use the format `{spec[:20]}` here: {error}") from None


# Enough digits to tell neighbouring results apart, and few enough that 0.1 shows as 0.1.
FLOAT_FORMATS = {"f16": ".4g", "bf16": ".4g", "f32": ".7g", "f64": ".15g"}


def _bounded(text: Text) -> Text:
    if sum(map(len, text.parts)) > limits.TEXT_CHARACTERS:
        raise limits.LimitError(f"this string is too long (the limit is {limits.TEXT_CHARACTERS:,} characters)")
    return text


@lowers(ast.Tuple)
def _tuple(ctx: Lowering, node: ast.Tuple, want: Want) -> Value:
    items = tuple(evaluate(ctx, item) for item in node.elts)
    if _size(items) > limits.TUPLE_ITEMS:
        raise limits.LimitError(f"this tuple is too large (the limit is {limits.TUPLE_ITEMS:,} items)")
    return items


def _size(items: tuple[Value, ...]) -> int:
    return sum(1 + _size(item) if isinstance(item, tuple) else 1 for item in items)


@lowers(ast.Name)
def _name(ctx: Lowering, node: ast.Name, want: Want) -> Value:
    value = _find(ctx, node.id)
    return value.read(ctx) if isinstance(value, Intrinsic) else value


def _find(ctx: Lowering, name: str) -> Value:
    of_kernel = len(ctx.inlining) > 1 and name in ctx.kernel_names and not ctx.knows(name) and name not in ctx.builtins
    pass_it = f"pass it to `{ctx.inlining[-1]}` as an argument" if of_kernel else ""
    if name in ctx.notebook:
        if of_kernel:
            ctx.warn(f"this is the notebook's `{name}`; if you mean the kernel's, {pass_it}")
        try:
            return ctx.find(name)
        except CompileError:
            _refuse_foreign(ctx, name)
            raise
    value = ctx.find(name)
    if value is not None:
        return value
    if name in ctx.frame.usage.assignments:
        raise CompileError(f"`{name}` is read before it is assigned; give it a value first")
    if of_kernel:
        raise CompileError(f"`{name}` belongs to the kernel; {pass_it}")
    _refuse_foreign(ctx, name)
    if name == "const":
        raise CompileError("`const` stands alone, after a parameter: `N: const = 16`; in a body, `N = 16` is enough")
    if f"%{name}" in SPECIAL_REGISTERS and not SPECIAL_REGISTERS[f"%{name}"].is_vector:
        type_ = SPECIAL_REGISTERS[f"%{name}"].type
        raise CompileError(f'`{name}` is not built in; read it with `asm("mov.{type_} $0, %{name};", out={type_})`')
    if name in table.OPCODES:
        example = next(iter(table.complete(f"{name}.")), f"{name}.s32")
        raise CompileError(f"`{name}` is not defined; the instruction needs its modifiers, as in `{example}...(...)`")
    known = [*ctx.frame.seen, *ctx.frame.pinned, *ctx.cell, *ctx.builtins]
    raise CompileError(f"`{name}` is not defined" + did_you_mean(name, known))


def _refuse_foreign(ctx: Lowering, name: str) -> None:
    if not ctx.knows(name.partition(".")[0]) and (ours := hints.our_spelling(name, set(ctx.builtins))):
        raise CompileError(f"`{name}` is not in this language; write `{ours}`")


@lowers(ast.Attribute)
def _attribute(ctx: Lowering, node: ast.Attribute, want: Want) -> Value:
    name = dotted_name(node) or ""
    root = name.partition(".")[0]
    if name and not isinstance(ctx.builtins.get(root), Intrinsic) and not ctx.knows(root):
        _refuse_foreign(ctx, name)
        if root in table.OPCODES:
            raise CompileError(f"`{name}` is an instruction; call it: `{name}(...)`")
        if root in hints.MODULES:
            raise CompileError(f"`{name}` is not in this language" + did_you_mean(node.attr, ctx.builtins))
    if root in ("shared", "local"):
        _refuse_foreign(ctx, name)
    base = evaluate(ctx, node.value)
    if isinstance(base, Intrinsic):
        return base.attribute(ctx, node.attr)
    if isinstance(base, ArrayRef):
        raise CompileError(f"an array has no `.{node.attr}`; use `len({base.name})` or the extents that it declares")
    if name and root in ctx.builtins and ctx.knows(root):
        raise CompileError(f"`{root}` is your own variable here, so it has no `.{node.attr}`; give it another name")
    raise CompileError(f"there is no `.{node.attr}` on {describe(base)}")


@lowers(ast.BinOp)
def _binary(ctx: Lowering, node: ast.BinOp, want: Want) -> Value:
    chain = [node]  # a long sum leans to the left, and is walked without recursion
    while isinstance(chain[-1].left, ast.BinOp):
        chain.append(chain[-1].left)
    value = number(ctx, chain[-1].left)
    for link in reversed(chain):
        with at(ctx, link):
            value = apply(ctx, link.op, value, link.right)
    return value


def apply(ctx: Lowering, operator: ast.operator, left: Scalar, right: ast.expr) -> Scalar:
    symbol = SYMBOLS.get(type(operator))
    if symbol is None:
        raise CompileError("`@` is not supported; a kernel works on one element at a time")
    with ctx.setting("wants_constant", ctx.wants_constant or symbol == "**"):
        operand = number(ctx, right, left.type if arithmetic.is_float(left) else None)
    return arithmetic.binary(ctx, symbol, left, operand)


@lowers(ast.UnaryOp)
def _unary(ctx: Lowering, node: ast.UnaryOp, want: Want) -> Value:
    return _UNARY[type(node.op)](ctx, number(ctx, node.operand))


@lowers(ast.Subscript)
def _subscript(ctx: Lowering, node: ast.Subscript, want: Want) -> Value:
    value = place(ctx, node)
    return memory.load(ctx, value) if isinstance(value, ElementRef) else value


def place(ctx: Lowering, node: ast.expr) -> Value:
    """As `evaluate`, but `x[i]` is the element itself and is not loaded."""
    if not isinstance(node, ast.Subscript):
        return evaluate(ctx, node)
    with at(ctx, node):
        base = evaluate(ctx, node.value)
        if isinstance(base, ArrayRef):
            return _element(ctx, base, node.slice)
        if not isinstance(base, tuple):
            raise CompileError(f"only an array or a tuple can be indexed, but this is {describe(base)}")
        position = constant(ctx, node.slice)
        if isinstance(position, Reg):
            raise CompileError(
                "an index into a tuple must be known at compile time; loop with `unroll`, or use `local(T, n)`"
            )
        index = whole_number(position, "an index into a tuple")
        if not -len(base) <= index < len(base):
            raise CompileError(f"a tuple of {len(base)} has no item {index}")
        return base[index]


def _element(ctx: Lowering, array: ArrayRef, node: ast.expr) -> ElementRef:
    value = evaluate(ctx, node)
    items = value if isinstance(value, tuple) else (value,)
    axes = len(array.extents)
    if len(items) != axes:
        example = ", ".join("ijklmn"[axis % 6] for axis in range(axes))
        raise CompileError(
            f"`{array.name}` has {axes} {'axis' if axes == 1 else 'axes'}, but this gives {len(items)} "
            f"{'index' if len(items) == 1 else 'indices'}; write `{array.name}[{example}]`"
        )
    nodes = node.elts if isinstance(node, ast.Tuple) else [node] * axes
    return ElementRef(array, tuple(_index(ctx, item, source) for item, source in zip(items, nodes, strict=True)))


def _index(ctx: Lowering, value: Value, node: ast.expr) -> Scalar:
    with at(ctx, node):
        if not isinstance(value, Const | Reg):
            raise CompileError(f"an index must be an integer, but this is {describe(value)}")
        if arithmetic.is_float(value):
            raise CompileError(
                f"an index must be an integer, but this is {rules.type_of(value)}; "
                f"cast it: `s32({ctx.source.segment(node)[:60]})`"
            )
        return arithmetic.widen(ctx, typed(value))


@lowers(ast.Call)
def _call(ctx: Lowering, node: ast.Call, want: Want) -> Value:
    callee = _callee(ctx, node.func)
    if isinstance(callee, Intrinsic):
        return callee.call(ctx, node, want)
    if not isinstance(callee, Type):
        name = dotted_name(node.func)
        fix = f"; your variable hides the built-in `{name}`, so give it another name" if name in ctx.builtins else ""
        fix = fix or "; leave out the brackets" * (not node.args)
        raise CompileError(f"this is not a function but {describe(callee)}{fix}")
    if len(node.args) != 1 or node.keywords:
        raise CompileError(f"a cast takes one value: `{callee}(v)`")
    return convert(ctx, number(ctx, node.args[0], callee), callee)


def _callee(ctx: Lowering, node: ast.expr) -> Value:
    name = dotted_name(node)
    if name is None:
        return evaluate(ctx, node)
    with at(ctx, node):
        if ("." in name or not ctx.knows(name)) and (instruction := ctx.instruction(name)):
            return instruction
        if "." not in name:
            return _find(ctx, name)
        root = name.partition(".")[0]
        if not (ctx.knows(root) or root in ctx.builtins or root in hints.MODULES):
            _refuse_foreign(ctx, name)
            raise CompileError(f"`{root}` is not an instruction" + did_you_mean(root, table.OPCODES))
    return evaluate(ctx, node)
