"""Single instructions: a dotted call emits exactly one, shaped by the instruction table."""

from __future__ import annotations

import ast
from typing import TypeAlias

from ptxlab.base.errors import CompileError
from ptxlab.builder.ir import arithmetic, folding, rules
from ptxlab.builder.ir.emitter import Both, IrOp, MemRef, Operand, Test
from ptxlab.builder.ir.values import (
    LANGUAGE_TYPES,
    PRED,
    S32,
    ArrayRef,
    Const,
    ElementRef,
    Reg,
    Value,
    Want,
    describe,
    scalar,
    whole_number,
)
from ptxlab.builder.lower import conditions, memory
from ptxlab.builder.lower.context import Intrinsic, Lowering
from ptxlab.builder.lower.dispatch import at, constant, evaluate
from ptxlab.builder.lower.expressions import place
from ptxlab.ptx import checker, table
from ptxlab.ptx.signature import Signature, Slot
from ptxlab.ptx.types import TYPES, Type

_CONTROL = ("bra", "brx", "call")
_SPACES = ("global", "shared", "local", "const", "param")
_USES = {"ld": "loaded", "ldu": "loaded", "st": "stored", "atom": "atomic", "red": "atomic"}
_TAKE_NEGATION = ("setp", "set", "vote", "bar", "barrier")  # `not p` is their operand `!p`
_WITHOUT_MODIFIERS = ("trap", "exit", "brkpt")

_Argument: TypeAlias = "Value | MemRef | Test"


def find(mnemonic: str) -> Value:
    opcode, *modifiers = mnemonic.split(".")
    known = opcode in table.OPCODES or table.unlisted(opcode, tuple(modifiers))
    return InstructionCall(mnemonic) if known and (modifiers or opcode in (*_WITHOUT_MODIFIERS, *_CONTROL)) else None


def _inputs(signature: Signature) -> list[Slot]:
    return [slot for slot in signature.slots if slot.role != "write"]


def _result_counts(signature: Signature) -> tuple[int, ...]:
    """How many names can take the results: without and with the optional predicate."""
    written = [slot for slot in signature.slots if slot.role == "write"]
    count = sum(slot.count for slot in written)
    return (count, count + 1) if written and written[-1].second else (count,)


class InstructionCall(Intrinsic):
    def __init__(self, mnemonic: str) -> None:
        self.name = mnemonic
        self.opcode, *modifiers = mnemonic.split(".")
        self.modifiers = tuple(modifiers)

    def call(self, ctx: Lowering, node: ast.Call, want: Want) -> Value:
        ctx.has_user_ptx = True
        candidates = self._taking(node)
        spaces = iter(word for word in (each.partition("::")[0] for each in self.modifiers) if word in _SPACES)
        arguments: list[_Argument] = []
        targets: list[ArrayRef | ElementRef] = []
        for position, argument in enumerate(node.args):
            slots = [_inputs(signature)[position] for signature in candidates]
            with at(ctx, argument):
                if slots[0].role == "address":
                    arguments.append(self._address(ctx, argument, next(spaces, None), targets))
                else:
                    arguments.append(_value(ctx, argument, slots, self.opcode in _TAKE_NEGATION))
        signature = self._choose(ctx, node, candidates, arguments, want)
        sources = []
        for position, (slot, value) in enumerate(zip(_inputs(signature), arguments, strict=True)):
            with at(ctx, node.args[position]):
                sources.append(self._operand(ctx, position, slot, value))
        results, written = self._results(ctx, signature, arguments, want)
        if self.opcode == "mov" and isinstance(node.args[0], ast.Attribute | ast.Name):
            sources[0] = _unwrap_special(ctx, sources[0])
        self._record(ctx, ctx.emit(self.name, written, *sources), targets)
        return results[0] if len(results) == 1 else tuple(results) or None

    def _taking(self, node: ast.Call) -> list[Signature]:
        """The signatures with as many inputs as the call gives."""
        if self.opcode in _CONTROL:
            raise CompileError(f"`{self.opcode}` and labels are for `asm` and plain PTX; use `if`, a loop or a helper")
        try:
            signatures = table.signatures(self.opcode, self.modifiers)
        except table.FormError as error:
            raise CompileError(str(error)) from None
        if not signatures:
            what = table.unlisted(self.opcode, self.modifiers)
            raise CompileError(f'`{self.name}` is {what}, which has no call form; write it with `asm("...")`')
        if any(signature.last_target or any(slot.coordinates for slot in signature.slots) for signature in signatures):
            raise CompileError(f'`{self.name}` has no call form; use the built-ins for tiles, or `asm("...")`')
        if node.keywords:
            raise CompileError(f"`{self.name}` takes its operands by position, and its modifiers after dots")
        fitting = [signature for signature in signatures if len(_inputs(signature)) == len(node.args)]
        if not fitting:
            forms = dict.fromkeys(self._usage(signature) for signature in signatures)
            gives_result = any(len(signature.slots) == len(node.args) for signature in signatures)
            raise CompileError(
                f"`{self.name}` cannot take {len(node.args)} operand{'s' * (len(node.args) != 1)}; "
                + "its destination is returned, so " * gives_result
                + f"write {' or '.join(list(forms)[:3])}"
            )
        return fitting

    def _usage(self, signature: Signature) -> str:
        def shown(slot: Slot) -> str:
            if slot.count > 1:
                return ", ".join(f"{slot.name}{index}" for index in range(slot.count)).join(
                    ("", "") if slot.role == "write" else "()"
                )
            return f"[{slot.name}]" if slot.role == "address" else slot.name

        results = ", ".join(shown(slot) for slot in signature.slots if slot.role == "write")
        return f"`{results}{' = ' * bool(results)}{self.name}({', '.join(map(shown, _inputs(signature)))})`"

    def _choose(
        self, ctx: Lowering, node: ast.Call, candidates: list[Signature], arguments: list[_Argument], want: Want
    ) -> Signature:
        for position, value in enumerate(arguments):
            count = len(value) if isinstance(value, tuple) else 1
            fitting = [each for each in candidates if _inputs(each)[position].count == count]
            if not fitting:
                counts = sorted({_inputs(each)[position].count for each in candidates})
                expected = " or ".join("one value" if each == 1 else f"a tuple of {each}" for each in counts)
                found = f"a tuple of {count}" if isinstance(value, tuple) else "one value"
                message = f"operand {position + 1} of `{self.name}` is {expected}, but this is {found}"
                raise ctx.source.error(message, node.args[position])
            is_pred = isinstance(value, Test) or (isinstance(value, Const | Reg) and value.type is PRED)
            candidates = [each for each in fitting if (_inputs(each)[position].type is PRED) == is_pred] or fitting
        if not isinstance(want, int):
            return candidates[0]
        for signature in candidates:
            if want in _result_counts(signature):
                return signature
        counts = sorted({count for signature in candidates for count in _result_counts(signature)})
        raise CompileError(f"`{self.name}` gives {' or '.join(map(str, counts))} result(s), but {want} are taken")

    def _address(
        self, ctx: Lowering, node: ast.expr, space: str | None, targets: list[ArrayRef | ElementRef]
    ) -> MemRef:
        if isinstance(node, ast.List):
            if len(node.elts) != 1:
                raise CompileError("an address is `[base]` or `[base + constant]`")
            target, offset = _base_and_offset(ctx, node.elts[0])
        else:
            target, offset = place(ctx, node), 0
            if not isinstance(target, ElementRef):
                text = ctx.source.segment(node)[:60]
                raise CompileError(f"`{self.name}` needs an address here: `[{text}]`, or an element such as `x[i]`")
        if isinstance(target, ArrayRef | ElementRef):
            array = target if isinstance(target, ArrayRef) else target.array
            self._check_space(array, space)
            targets.append(target)
            return (
                memory.locate(ctx, target) if isinstance(target, ElementRef) else MemRef(array.pointer or array, offset)
            )
        base = scalar(target)
        if space == "param" and isinstance(base, Reg) and base.register.variable in ctx.parameters:
            raise CompileError(f"the parameters are loaded already; use `{base.register.variable}` as it is")
        widths = (64,) if space in ("global", None) else (32, 64)
        if not isinstance(base, Reg) or not base.type.is_integer or base.type.bits not in widths:
            raise CompileError(
                f"an address is an array or a 64-bit integer in a register, but this is {describe(base)}; "
                "use an element with no brackets around it, or `addr(x[i])`"
            )
        return MemRef(base, offset)

    def _check_space(self, array: ArrayRef, space: str | None) -> None:
        if array.space.partition("::")[0] != (space or "global"):
            fix = f"write `.{array.space}`" + (f" for `.{space}`" if space else " among its modifiers")
            taken = f"`{self.name}` takes a {space or 'generic'} address"
            raise CompileError(f"`{array.name}` is in {array.space} memory, but {taken}; {fix}")

    def _operand(self, ctx: Lowering, position: int, slot: Slot, value: _Argument) -> Operand:
        if isinstance(value, MemRef | Test):
            return value
        what = f"operand {position + 1} of `{self.name}`"
        if isinstance(value, tuple):
            return tuple(self._scalar(ctx, what, slot, item) for item in value)
        operand = self._scalar(ctx, what, slot, value)
        return (operand,) if slot.braces else operand

    def _scalar(self, ctx: Lowering, what: str, slot: Slot, value: Value) -> Operand:
        if isinstance(value, ArrayRef):
            value.uses.add("address_taken")
            if not value.pointer and self.opcode in ("mov", "cvta") and slot.count == 1:
                return value
            value = memory.base_register(ctx, value)
        value = scalar(value)
        if slot.constant:
            return whole_number(value, what)
        if slot.type is None:
            return value
        self._check_held(slot)
        if isinstance(value, Const) and not value.type:
            value = _literal_for(value, slot.type, what)
        elif value.type and value.type is not slot.type and (problem := checker.operand_problem(slot, value.type)):
            can_cast = slot.type.name in LANGUAGE_TYPES and "x" not in (slot.type.kind, value.type.kind)
            fix = f"write `{slot.type}(v)`" if can_cast else "use `pack` or `bitcast`"
            raise CompileError(f"{what} {problem.partition(';')[0]}; operands are never converted, so {fix}")
        if isinstance(value, Reg):
            return value
        if slot.type.kind == "f" and rules.type_of(value).kind == "b":  # an integer literal is no float operand
            return ctx.in_register(value)
        has_no_literal = slot.type.kind in "xp" or rules.is_half(slot.type) or self.opcode == "cvt"
        return ctx.in_register(value) if has_no_literal and self.opcode != "mov" else value

    def _check_held(self, slot: Slot) -> None:
        if slot.type and slot.type.bits == 8 and not slot.wider:
            raise CompileError(f"this `{self.name}` needs 8-bit registers; use `pack`, `unpack` or `prmt.b32` instead")

    def _results(
        self, ctx: Lowering, signature: Signature, sources: list[_Argument], want: Want
    ) -> tuple[list[Reg], tuple[Operand, ...]]:
        if self.opcode == "mbarrier" and "shared::cluster" in self.modifiers and signature.slots[0].role == "write":
            return [], ("_",)  # another block's mbarrier gives no token
        results: list[Reg] = []
        written: list[Operand] = []
        for slot in (slot for slot in signature.slots if slot.role == "write"):
            self._check_held(slot)
            type_ = _result_type(slot, sources)
            parts = tuple(ctx.new(type_) for _ in range(slot.count))
            results += parts
            operand: Operand = parts if slot.count > 1 or slot.braces else parts[0]
            if slot.second and want == len(results) + 1:
                results.append(ctx.new(slot.second))
                operand = Both(operand, results[-1])
            written.append(operand)
        return results, tuple(written)

    def _record(self, ctx: Lowering, op: IrOp, targets: list[ArrayRef | ElementRef]) -> None:
        for target in targets:
            if isinstance(target, ElementRef) and self.opcode in _USES:
                memory.record(ctx, op, target, _USES[self.opcode])
            else:
                array = target if isinstance(target, ArrayRef) else target.array
                array.uses.add(_USES.get(self.opcode, "loaded" if self.opcode == "cp" else "address_taken"))


def _unwrap_special(ctx: Lowering, source: Operand) -> Operand:
    """`mov.u32(tid.x)` is itself the move that a special register needs."""
    match source, ctx.code[-1:]:
        case Reg(register), [IrOp("mov.u32", (Reg() as moved,), (str() as special,))]:
            if moved.register is register and not register.owned:
                ctx.code.pop()
                return special
    return source


def _value(ctx: Lowering, node: ast.expr, slots: list[Slot], takes_negation: bool) -> Value | Test:
    if isinstance(node, ast.List):
        raise CompileError("`[...]` is an address, but a value goes here; a vector is a tuple: `(a, b)`")
    slot = slots[0]
    if takes_negation and slot.type is PRED and isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        test = conditions.test(ctx, node)
        return folding.truth(test) if isinstance(test, bool) else test
    if slot.constant:
        return constant(ctx, node)
    return evaluate(ctx, node, slot.count if slot.count > 1 else slot.type if len(slots) == 1 else None)


def _base_and_offset(ctx: Lowering, node: ast.expr) -> tuple[Value, int]:
    """Split the constant terms from a sum."""
    terms: list[tuple[ast.operator, ast.expr]] = []
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        terms.append((node.op, node.right))
        node = node.left
    base: Value = None
    offset = 0
    for operator, term in reversed([*terms, (ast.Add(), node)]):
        value = evaluate(ctx, term)
        known = value.known if isinstance(value, Reg) and base is not None else value
        if isinstance(known, Const):
            offset += whole_number(known, "an offset") * (-1 if isinstance(operator, ast.Sub) else 1)
        elif base is None and isinstance(operator, ast.Add):
            base = value
        elif isinstance(base, Reg):
            base = arithmetic.binary(ctx, "-" if isinstance(operator, ast.Sub) else "+", base, scalar(value))
        else:
            raise CompileError("only a constant can be added to an array here; use `x[i]`, or `[addr(x[0]) + bytes]`")
    if not rules.fits(offset, S32, by_value=True):
        raise CompileError("the constant in an address must fit in s32; add it to the register first")
    return Const(offset) if base is None else base, offset


def _literal_for(literal: Const, type_: Type, what: str) -> Const:
    """A literal takes the type of its operand."""
    if type_.name == "tf32" or (type_.kind == "b" and isinstance(literal.value, float)):
        type_ = TYPES.get(f"f{type_.bits}", type_)
    elif type_.name not in LANGUAGE_TYPES:
        type_ = rules.with_kind(type_, "b")
    if type_.bits > 64 or not rules.literal_takes(literal, type_):
        raise CompileError(f"{what} is {type_}, which cannot hold {literal.value}")
    return folding.cast(literal.value, type_)


def _result_type(slot: Slot, sources: list[_Argument]) -> Type:
    assert slot.type
    if slot.type.name not in LANGUAGE_TYPES:
        return rules.with_kind(slot.type, "b")
    if slot.type.kind != "b":
        return slot.type
    flat = (item for source in sources for item in (source if isinstance(source, tuple) else (source,)))
    types = (item.type for item in flat if isinstance(item, Const | Reg) and item.type)
    return next((type_ for type_ in types if type_.bits == slot.type.bits), slot.type)
