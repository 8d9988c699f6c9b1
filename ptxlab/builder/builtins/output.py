"""`print` and `assert`, as calls of the device's `vprintf` and `__assertfail`."""

from __future__ import annotations

import ast
import re
from contextlib import nullcontext

from ptxlab.base.errors import CompileError
from ptxlab.builder import limits
from ptxlab.builder.builtins.registry import builtin
from ptxlab.builder.ir import arithmetic, rules, templates
from ptxlab.builder.ir.conversions import convert, halves
from ptxlab.builder.ir.emitter import IrLabel, MemRef, placeholder
from ptxlab.builder.ir.values import F64, HALF_OF, U64, ArrayRef, Const, Reg, Scalar, Value, plain_text
from ptxlab.builder.lower import conditions, memory
from ptxlab.builder.lower.context import Lowering
from ptxlab.builder.lower.dispatch import at, constant, lowers
from ptxlab.builder.lower.expressions import FLOAT_FORMATS, as_text

PRINT_BUFFER = "$print_values"
STRING_PREFIX = "$text"

_FORMAT = re.compile(
    r"(?P<align>[<>]?)(?P<flags>[-+ ]?#?0?)(?P<size>[0-9]{0,3}(?:\.[0-9]{1,2})?)(?P<kind>[dxXofeEgG]?)"
)


@builtin("print")
def _print(ctx: Lowering, *values: Value, sep: str = " ", end: str = "\n") -> None:
    parts = [part for value in values for part in (sep, *as_text(value).parts)][1:]
    pieces: list[str] = []
    arguments: list[Scalar] = []
    for part in (*parts, end):
        pieces.append(part.replace("%", "%%") if isinstance(part, str) else _conversion(ctx, *part, arguments))
    if len(arguments) > limits.PRINTED_VALUES:
        raise CompileError(f"one `print` takes at most {limits.PRINTED_VALUES} run-time values; split it in two")
    buffer = _argument_buffer(ctx, arguments) if arguments else 0
    _call(ctx, "vprintf", {"format": _string(ctx, "".join(pieces)), "values": buffer}, result="status")


def _conversion(ctx: Lowering, value: Reg, spec: str, arguments: list[Scalar]) -> str:
    """The `%` conversion for Python's `format(value, spec)`. What it consumes is added to `arguments`."""
    if value.type in HALF_OF:
        low, high = (_conversion(ctx, half, spec, arguments) for half in halves(ctx, value, HALF_OF[value.type]))
        return f"({low}, {high})"
    parts = _FORMAT.fullmatch(spec)
    is_float = value.type.kind == "f"
    as_float = bool(parts and (parts["kind"] in tuple("feEgG") or (is_float and not parts["kind"])))
    if not parts or (not as_float and (is_float or "." in parts["size"])):
        raise CompileError(
            f"the device cannot print {value.type} with the format `{spec[:20]}`; "
            "it has a sign, a width and a precision, with d, x or o for integers and f, e or g for floats"
        )
    start = "%" + "-" * (parts["align"] == "<") + parts["flags"].replace("-", "") + parts["size"]
    if as_float:
        arguments.append(convert(ctx, value, F64))
        return start + (parts["kind"] or ("g" if "." in parts["size"] else FLOAT_FORMATS[value.type.name]))
    arguments.append(number := arithmetic.widen(ctx, value))
    type_ = rules.type_of(number)
    letter = parts["kind"] if parts["kind"] in tuple("xXo") else "d" if type_.kind == "s" else "u"
    return start + "ll" * (type_.bits == 64) + letter


def _argument_buffer(ctx: Lowering, arguments: list[Scalar]) -> Reg:
    """Store the values in local memory, each aligned to its size. Every `print` shares one buffer."""
    if ctx.print_buffer is None:
        ctx.arrays.append(ArrayRef("local", U64, (Const(0),), PRINT_BUFFER, align=8))
        ctx.print_buffer = ctx.arrays[-1]
    buffer, offset = ctx.print_buffer, 0
    for argument in arguments:
        type_ = rules.type_of(argument)
        offset += -offset % type_.size
        ctx.do(f"st.local.{type_}", MemRef(buffer, offset), argument)
        offset += type_.size
    (room,) = buffer.extents
    assert isinstance(room, Const)
    buffer.extents = (Const(max(room.value, (offset + 7) // 8)),)
    return ctx.compute("cvta.local.u64", U64, memory.base_register(ctx, buffer))


def _string(ctx: Lowering, text: str) -> Reg:
    """The generic address of a string in global memory."""
    if "\0" in text:
        raise CompileError("a string cannot hold a NUL character: the device would take it for the end")
    if text not in ctx.strings:
        if sum(map(len, ctx.strings)) + len(text) > limits.SOURCE_CHARACTERS:
            raise limits.too_long(limits.SOURCE_CHARACTERS, "characters of strings")
        ctx.strings[text] = f"{STRING_PREFIX}{len(ctx.strings) + 1}"
    return ctx.compute("cvta.global.u64", U64, ctx.compute("mov.u64", U64, ctx.strings[text]))


def _call(ctx: Lowering, function: str, arguments: dict[str, Reg | int], result: str | None = None) -> None:
    """A call by PTX's convention: each argument is stored to a `.param` variable.

    The `$` keeps those apart from the kernel's parameters, which ptxas does not let them hide.
    """
    ctx.externs.add(function)
    registers = [value for value in arguments.values() if isinstance(value, Reg)]
    lines = []
    for name, value in arguments.items():
        bits = 32 if name == "line" else 64
        text = placeholder(registers.index(value)) if isinstance(value, Reg) else value
        lines.append(f".param .b{bits} ${name}; st.param.b{bits} [${name}], {text};")
    returned = f".param .b32 ${result}; call (${result}), " if result else "call "
    ctx.count_instructions(len(lines))
    op = ctx.do("call", *registers)
    op.template = templates.parse(f"{{ {' '.join(lines)} {returned}{function}, (${', $'.join(arguments)}); }}")


@lowers(ast.Assert)
def _assert(ctx: Lowering, node: ast.Assert) -> None:
    if isinstance(node.test, ast.Tuple):
        raise CompileError('leave out the brackets: `assert condition, "text"`')
    message = ctx.source.segment(node.test)
    if node.msg:
        with at(ctx, node.msg), ctx.capture():
            message = plain_text(constant(ctx, node.msg), "the message of an `assert`")
    holds = conditions.test(ctx, node.test)
    if holds is True:
        return
    with nullcontext() if holds is False else conditions.only_if(ctx, ~holds, IrLabel(f"{ctx.construct('assert')}_ok")):
        texts = {"message": message, "file": "cell", "function": ctx.inlining[-1]}
        where = {name: _string(ctx, text) for name, text in texts.items()}
        arguments: dict[str, Reg | int] = {"message": where["message"], "file": where["file"], "line": node.lineno}
        _call(ctx, "__assertfail", arguments | {"function": where["function"], "character_size": 1})
    if holds is False and not ctx.guard:
        ctx.frame.flow = None
