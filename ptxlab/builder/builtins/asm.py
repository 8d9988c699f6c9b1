"""`asm`: PTX text with numbered operands."""

from __future__ import annotations

import re

from ptxlab.base.errors import CompileError
from ptxlab.builder.builtins.registry import builtin
from ptxlab.builder.ir import templates
from ptxlab.builder.ir.conversions import typed
from ptxlab.builder.ir.emitter import placeholder
from ptxlab.builder.ir.values import F32, F64, ArrayRef, Const, Reg, Value, describe
from ptxlab.builder.lower.context import Lowering
from ptxlab.ptx import flow, printer, table, tree
from ptxlab.ptx.tokens import without_comments
from ptxlab.ptx.types import Type

_OPERAND = re.compile(r"\$(\$|[0-9]+)")
# A template's own `%r1` or `%r<4>` would hide the kernel's registers, so it is renamed.
_LIKE_OURS = re.compile(r"%(p|rs|r|rd|rq|f|fd)(?=[0-9]+\b(?![$])|\s*<)")
_RENAMED = "%asm_"
# A float literal, until the instruction around it shows how wide it must be.
_FLOAT = re.compile(r"\0([^\0]*)\0")


@builtin("asm")
def _asm(ctx: Lowering, template: str, *inputs: Value, out: Value | list[Value] = ()) -> Value:
    ctx.has_user_ptx = True
    results = [_result(ctx, each) for each in (out if isinstance(out, list) else [] if out == () else [out])]
    registers: list[Reg] = []
    texts = [_text(ctx, result, registers) for result in results]
    written = len(registers)
    texts += [_text(ctx, value, registers) for value in inputs]
    body = _parse(_substitute(template, texts, len(results)))
    _review(ctx, body, {placeholder(index) for index in range(written, len(registers))})
    ctx.count_instructions(sum(1 for _ in tree.walk(body)))
    ctx.emit("asm", tuple(registers[:written]), *registers[written:]).template = body
    return (tuple(results) or None) if isinstance(out, list) else results[0] if results else None


def _result(ctx: Lowering, type_: Value) -> Value:
    if isinstance(type_, tuple) and type_ and all(isinstance(item, Type) for item in type_):
        return tuple(_result(ctx, item) for item in type_)
    if not isinstance(type_, Type):
        raise CompileError(
            f"`out` is a type, a tuple of types (one vector) or a list (several results), but has {describe(type_)}"
        )
    return ctx.new(type_)


def _text(ctx: Lowering, value: Value, registers: list[Reg]) -> str:
    """How an operand is written. Its registers are added to `registers`."""
    if isinstance(value, tuple):
        return "{" + ", ".join(_text(ctx, item, registers) for item in value) + "}"
    if isinstance(value, ArrayRef):
        raise CompileError(f"an array is not an operand; pass an address: `addr({value.name}[0])`")
    if not isinstance(value, Const | Reg):
        raise CompileError(f"an operand of `asm` is a number or a tuple of numbers, but this is {describe(value)}")
    if isinstance(value, Const) and not value.type and isinstance(value.value, float):
        return f"\0{value.value!r}\0"
    operand = ctx.immediate(typed(value))
    if isinstance(operand, Const):
        return printer.format_operand(templates.literal(operand))
    registers.append(operand)
    return placeholder(len(registers) - 1)


def _substitute(template: str, operands: list[str], results: int) -> str:
    unused = set(range(len(operands)))

    def operand(match: re.Match[str]) -> str:
        if match[1] == "$":
            return "$"
        if len(match[1]) > 4 or int(match[1]) >= len(operands):
            raise CompileError(
                f"the template uses `{match[0][:8]}`, but there is no such operand: it has {results} result(s) "
                f"from `out=` and then {len(operands) - results} input(s), numbered from `$0`"
            )
        unused.discard(int(match[1]))
        return operands[int(match[1])]

    if "\0" in template:
        raise CompileError("a template cannot hold a NUL character")
    template = without_comments(template)
    if cuda := re.search(r"%[0-9]+", template):
        raise CompileError(f"operands are written with `$` here: `${cuda[0][1:8]}`, not `{cuda[0][:8]}`")
    text = _OPERAND.sub(operand, _LIKE_OURS.sub(rf"{_RENAMED}\1", template))
    if unused:
        first = min(unused)
        role = "a result" if first < results else "an input"
        raise CompileError(f"the template never uses `${first}`, which is {role}; use it, or leave it out")
    return _FLOAT.sub(_float_literal, text)


def _float_literal(match: re.Match[str]) -> str:
    """PTX would read a 32-bit literal in a 64-bit instruction as other bits, without a word."""
    before = match.string[match.string.rfind(";", 0, match.start()) + 1 : match.start()]
    is_wide = re.search(r"\.(f64|b64|b128)\b", before) and not re.search(r"mov\.b64\b.*\{", before, re.DOTALL)
    return printer.format_operand(templates.literal(Const(float(match[1]), F64 if is_wide else F32)))


def _parse(text: str) -> list[tree.Statement]:
    """The statements, in a scope if they have names of their own: that lets a template be inlined twice."""
    try:
        body = templates.parse(text)
    except CompileError as error:
        where = f"line {error.line} of the template" if "\n" in text.strip() else "the template"
        raise CompileError(f"in {where}: {re.sub(r'%operand[$][0-9]+[$]', 'an operand', error.message)}") from None
    return body if all(isinstance(each, tree.Instruction | tree.Scope) for each in body) else [tree.Scope(body)]


def _review(ctx: Lowering, body: list[tree.Statement], inputs: set[str]) -> None:
    statements = list(tree.walk(body))
    declared = {each.name for each in statements if isinstance(each, tree.Variable)}
    for instruction in (each for each in statements if isinstance(each, tree.Instruction)):
        if ctx.guard and (instruction.guard or instruction.opcode in ("bra", "brx")):
            raise CompileError("a template with guards or branches of its own cannot be inside `with guard`; use `if`")
        # An instruction that the table lacks may only read its first operand.
        if inputs.intersection(flow.writes(instruction)) and table.variants(instruction.opcode, instruction.modifiers):
            raise CompileError(
                f"`{instruction.opcode}` writes to an input of the template; take a result with `out=`, "
                'which is `$0`: `v = asm("add.s32 $0, $1, 1;", v, out=s32)`'
            )
        for name in (*flow.reads(instruction), *flow.writes(instruction)):
            if name.startswith(_RENAMED) and not declared & {name, name.rstrip("0123456789")}:
                raise CompileError(
                    f"the template uses `%{name.removeprefix(_RENAMED)}` without declaring it; "
                    "pass the kernel's values as operands, `$0` and so on"
                )
            if isinstance(array := ctx.parameters.get(name), ArrayRef):
                array.uses.add("address_taken")
