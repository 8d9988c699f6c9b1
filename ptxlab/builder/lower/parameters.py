"""The kernel's parameters: what they declare, and the loads at the top of the kernel."""

from __future__ import annotations

import ast
import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ptxlab.base.errors import ArgumentError, CompileError, did_you_mean
from ptxlab.base.info import Param
from ptxlab.builder.ir import arithmetic
from ptxlab.builder.ir.coalescing import own
from ptxlab.builder.ir.conversions import convert, typed
from ptxlab.builder.ir.emitter import MemRef
from ptxlab.builder.ir.symbols import Symbols
from ptxlab.builder.ir.values import PRED, U8, U64, ArrayRef, Const, Reg, Scalar, Value, describe, whole_number
from ptxlab.builder.limits import LimitError
from ptxlab.builder.lower import memory
from ptxlab.builder.lower.context import Lowering, from_python, is_constant, to_python
from ptxlab.builder.lower.dispatch import at, evaluate, number
from ptxlab.builder.lower.helpers import declared_parameters, is_const
from ptxlab.builder.syntax import usage
from ptxlab.ptx.types import Type

_EXTENT_FUNCTIONS = ("cdiv", "min", "max", "abs")


@dataclass
class Parameter:
    node: ast.arg
    info: Param
    symbol: str = ""  # "" for a const, which is not in the PTX
    type: Type = U64  # as it is passed
    array: ArrayRef | None = None

    def described(self) -> Param:
        """With what the kernel turned out to do with it."""
        flags: dict[str, Any] = dict.fromkeys(self.array.uses if self.array else (), True)
        return replace(self.info, **flags)


def bind(ctx: Lowering, kernel: ast.FunctionDef, consts: Mapping[str, object], symbols: Symbols) -> list[Parameter]:
    """Load every parameter, and make it a local."""
    declared = declared_parameters(ctx, kernel)
    values = _constants(ctx, declared, consts)
    types = {node.arg: _declared_type(ctx, node) for node, _ in declared if node.arg not in values}
    names = {node.arg for node, _ in declared}
    parameters = []
    for node, default in declared:
        with at(ctx, node):
            if node.arg in values:
                info = Param(node.arg, "const", value=to_python(values[node.arg]))
                parameter = Parameter(node, info)
            else:
                parameter = _load(ctx, node, types[node.arg], symbols.claim(node.arg))
        text = _default_text(ctx, default, names) if default else None
        parameters.append(replace(parameter, info=replace(parameter.info, default=text)))
    ctx.parameters = {name: ctx.find(name) for name in names}
    ctx.frame.seen.update(ctx.parameters)
    for parameter in parameters:
        if parameter.array:
            parameter.info = replace(parameter.info, extents=_shape(ctx, parameter.array, parameter.node))
    _make_variables(ctx, parameters)
    return parameters


def _constants(
    ctx: Lowering, parameters: list[tuple[ast.arg, ast.expr | None]], given: Mapping[str, object]
) -> dict[str, Value]:
    declared = [pair for pair in parameters if is_const(pair[0].annotation)]
    names = [node.arg for node, _ in declared]
    for name in given:
        if name not in names:
            known = f"; it has {', '.join(names)}" if names else ""
            raise ArgumentError(f"the kernel has no const parameter `{name}`{did_you_mean(name, names) or known}")
    values: dict[str, Value] = {}
    defaults = {node.arg: default for node, default in declared if default and node.arg not in given}

    def settle(node: ast.arg, pending: tuple[str, ...]) -> None:
        name = node.arg
        with at(ctx, node):
            ctx.check_depth()
            if name in given:
                value = from_python(given[name], f"the value given for `{name}`")
            elif name in defaults:
                used = {used.id for used in usage.names([defaults[name]], ast.Load)}
                for other, _ in parameters:
                    if other.arg not in used or isinstance(other.annotation, ast.Subscript):
                        continue  # an array's name means the notebook's array here
                    if other.arg not in names:
                        raise CompileError(
                            f"`{name}` is fixed at compile time, but `{other.arg}` is known only at the launch; "
                            f"make it `{other.arg}: const` too"
                        )
                    if other.arg not in (*values, *pending, name):  # a const that comes later
                        settle(other, (*pending, name))
                value = _const_default(ctx, defaults[name], values)
            else:
                raise CompileError(f"the const parameter `{name}` needs a default: `{name}: const = 16`")
        ctx.frame.locals[name] = values[name] = value

    for node, _ in declared:
        if node.arg not in values:
            settle(node, ())
    return values


def _const_default(ctx: Lowering, node: ast.expr, earlier: dict[str, Value]) -> Value:
    """Folded like any constant. What that cannot do (`int(np.sqrt(256))`, `1 / 3`) is run as Python."""
    try:
        with ctx.capture():
            value = evaluate(ctx, node)
        if is_constant(value):
            return value
    except LimitError:
        raise
    except CompileError:
        if isinstance(node, ast.Name):
            raise
    known = {
        name: to_python(value) for name, value in (ctx.builtins | ctx.cell | earlier).items() if is_constant(value)
    }
    with at(ctx, node):
        try:
            code = compile(ast.Expression(node), "<default>", "eval")
            result = eval(code, {"np": np, "cdiv": lambda a, b: -(-a // b), **ctx.notebook, **known})
        except Exception as error:
            raise CompileError(f"this default cannot be computed: {type(error).__name__}: {error}") from None
        return from_python(result, "this default")


def _declared_type(ctx: Lowering, node: ast.arg) -> Type:
    name, annotation = node.arg, node.annotation
    if annotation is None:
        raise ctx.source.error(
            f"`{name}` needs a type: `{name}: s32` for a number, `{name}: f32[n]` for an array, or `{name}: const`",
            node,
        )
    element = annotation.value if isinstance(annotation, ast.Subscript) else annotation
    with ctx.capture():
        type_ = evaluate(ctx, element)
    if not isinstance(type_, Type):
        raise ctx.source.error(f"expected a type such as `f32` or `f32[n]`, but this is {describe(type_)}", element)
    with at(ctx, element):
        ctx.admit(type_)
    return type_


def _load(ctx: Lowering, node: ast.arg, type_: Type, symbol: str) -> Parameter:
    name = node.arg
    if isinstance(node.annotation, ast.Subscript):
        generic = ctx.compute("ld.param.u64", U64, MemRef(symbol))
        array = ArrayRef("global", type_, (), name, own(ctx, ctx.compute("cvta.to.global.u64", U64, generic), name))
        ctx.frame.locals[name] = array
        return Parameter(node, Param(name, "array", type_.name), symbol, U64, array)
    passed = memory.stored_type(type_)
    loaded = ctx.compute(f"ld.param.{passed}", U8 if type_ is PRED else type_, MemRef(symbol))
    ctx.frame.locals[name] = own(ctx, convert(ctx, loaded, type_), name)
    return Parameter(node, Param(name, "scalar", type_.name), symbol, passed)


def _extent_nodes(node: ast.arg) -> list[ast.expr]:
    assert isinstance(node.annotation, ast.Subscript)
    inside = node.annotation.slice
    return inside.elts if isinstance(inside, ast.Tuple) and inside.elts else [inside]


def _shape(ctx: Lowering, array: ArrayRef, node: ast.arg) -> tuple[str | None, ...]:
    """Give `array` its extents. Returns them as Python expressions."""
    nodes = _extent_nodes(node)
    extents: list[Scalar | None] = []
    texts: list[str | None] = []
    for extent in nodes:
        with at(ctx, extent):
            if isinstance(extent, ast.Slice):
                if extents or extent.lower or extent.upper or extent.step:
                    raise CompileError("only the first extent can be left open, as `:`; name the others: `f32[:, n]`")
                extents.append(None)
                texts.append(None)
            elif not _is_dynamic(ctx, extent):
                _require_declared(ctx, extent)
                value = evaluate(ctx, extent)
                for size in (
                    whole_number(each, "an extent") for each in (value if isinstance(value, tuple) else (value,))
                ):
                    if size < 0:
                        raise CompileError(f"an extent cannot be negative, but this is {size}")
                    extents.append(typed(Const(size)))
                    texts.append(str(size))
            else:
                texts.append(ast.unparse(_with_constants(ctx, extent)))
                extents.append(_dynamic_extent(ctx, array, extent, alone=len(nodes) == 1))
    if not extents:
        raise ctx.source.error("an array needs an extent, or `:` for any length", nodes[0])
    array.extents = tuple(extents)
    return tuple(texts)


def _require_declared(ctx: Lowering, extent: ast.expr) -> None:
    if isinstance(extent, ast.Name) and ctx.find(extent.id) is None:
        name = extent.id
        raise CompileError(f"`{name}` is not defined" + (did_you_mean(name, ctx.parameters) or f"; add `{name}: s32`"))


def _is_dynamic(ctx: Lowering, node: ast.expr) -> bool:
    return any(isinstance(ctx.parameters.get(name.id), Reg | ArrayRef) for name in usage.names([node], ast.Load))


def _dynamic_extent(ctx: Lowering, array: ArrayRef, node: ast.expr, alone: bool) -> Scalar | None:
    """No address needs the extent of a one-axis array, so that is only computed where `len` asks for it."""
    with ctx.capture() as code:
        value = number(ctx, node)
        if arithmetic.is_float(value):
            raise CompileError(f"an extent must be an integer, but this is {value.type}")
        value = arithmetic.widen(ctx, value)
    if alone and code:
        array.length = node
        return None
    ctx.code += code
    return own(ctx, value) if isinstance(value, Reg) and not value.register.final.owned else value


def _with_constants(ctx: Lowering, node: ast.expr) -> ast.expr:
    """An extent with its constant parts folded, so that it needs no names but those of scalar parameters."""
    with at(ctx, node):
        ctx.check_depth()
        if not _is_dynamic(ctx, node):
            return ast.parse(str(whole_number(evaluate(ctx, node), "each part of an extent")), mode="eval").body
        match node:
            case ast.Name(name) if isinstance(ctx.parameters[name], Reg):
                return node
            case ast.BinOp(left, operator, right):
                folded = ast.BinOp(_with_constants(ctx, left), operator, _with_constants(ctx, right))
                # Python works out the shape and rounds down; the kernel works out the strides and goes toward zero.
                if isinstance(operator, ast.FloorDiv | ast.Mod) and any(
                    isinstance(part, ast.USub) for part in ast.walk(folded)
                ):
                    raise CompileError("an extent cannot divide a negative number; to round up, write `cdiv(n, 4)`")
                return folded
            case ast.UnaryOp(ast.USub() | ast.UAdd() | ast.Invert() as operator, operand):
                return ast.UnaryOp(operator, _with_constants(ctx, operand))
            case ast.Call(ast.Name(name), arguments, []) if name in _EXTENT_FUNCTIONS and not ctx.knows(name):
                return ast.Call(node.func, [_with_constants(ctx, argument) for argument in arguments], [])
        raise CompileError("an extent is made of scalar parameters, constants, operators, `cdiv`, `min` and `max`")


def _default_text(ctx: Lowering, node: ast.expr, parameters: set[str]) -> str:
    """A default, with the cell's constants filled in: whoever evaluates it does not have the cell."""
    _refuse_huge(ctx, node)
    fill = {name: ctx.builtins[name] for name in ("inf", "nan") if name not in ctx.notebook} | ctx.cell
    used = {name.id for name in usage.names([node], ast.Load)} - parameters
    texts = {name: _python_text(fill[name]) for name in used if name in fill and is_constant(fill[name])}
    if not texts and node.lineno == node.end_lineno:
        return ctx.source.segment(node)
    node = copy.deepcopy(node)
    for name in usage.names([node], ast.Load):
        name.id = texts.get(name.id, name.id)
    return ast.unparse(node)


def _refuse_huge(ctx: Lowering, node: ast.expr) -> None:
    """Python would work on `2**10**9` for minutes."""
    for part in ast.walk(node):
        if isinstance(part, ast.BinOp) and isinstance(part.op, ast.Pow | ast.LShift):
            try:
                with ctx.capture():
                    evaluate(ctx, part)
            except LimitError:
                raise
            except CompileError:
                continue  # Python can do more than the builder, and it is Python that evaluates a default


def _python_text(value: Value) -> str:
    if isinstance(value, tuple):
        return f"({''.join(f'{_python_text(item)}, ' for item in value)})"
    plain = to_python(value)
    if isinstance(plain, float) and not math.isfinite(plain):
        return f"float('{plain}')"
    return f"({plain})" if str(plain).startswith("-") else str(plain)


def _make_variables(ctx: Lowering, parameters: list[Parameter]) -> None:
    """A scalar that the kernel assigns to gets a copy if an extent needs its first value."""
    frame = ctx.frame
    annotations = [parameter.node.annotation for parameter in parameters if parameter.array]
    in_extents = {name.id for name in usage.names(filter(None, annotations), ast.Load)}
    for parameter in parameters:
        name, value = parameter.info.name, ctx.parameters[parameter.info.name]
        if isinstance(value, Reg):
            if frame.usage.assignments[name] and name in in_extents:
                value.register.variable = None
                with at(ctx, parameter.node):
                    value = own(ctx, value, name)
            frame.locals[name] = frame.storage[name] = value
