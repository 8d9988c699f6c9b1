"""What was emitted, as a PTX module: registers numbered, source lines as comments, and the `KernelInfo`."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

from ptxlab.base.errors import CompileError, CompileWarning
from ptxlab.base.info import ArrayInfo, Held, KernelInfo, Statement, Subscript
from ptxlab.builder.ir import templates
from ptxlab.builder.ir.conversions import register_class
from ptxlab.builder.ir.emitter import (
    LOWEST_TARGET,
    Both,
    IrLabel,
    IrOp,
    Location,
    MemRef,
    NameScope,
    Operand,
    Test,
    placeholder,
    registers,
)
from ptxlab.builder.ir.symbols import Symbols, identifier
from ptxlab.builder.ir.values import ArrayRef, Const, Reg, Scalar, VirtualRegister
from ptxlab.builder.lower import memory
from ptxlab.builder.lower.context import Lowering
from ptxlab.builder.lower.parameters import Parameter
from ptxlab.ptx import checker, header, parser, printer, tree

END = "end"  # the note of the `ret` that closes the kernel

_CLASS_ORDER = ("%p", "%rs", "%r", "%rd", "%rq", "%f", "%fd")
_COMMENT_WIDTH = 200
_PROTOTYPES = {
    "vprintf": ".extern .func (.param .b32 status) vprintf(.param .b64 format, .param .b64 values);",
    "__assertfail": ".extern .func __assertfail(.param .b64 message, .param .b64 file, .param .b32 line,"
    " .param .b64 function, .param .b64 character_size);",
}


def write(
    ctx: Lowering, name: str, entry: str, parameters: list[Parameter], symbols: Symbols, arch: str | None
) -> tuple[str, KernelInfo]:
    info = KernelInfo(name, entry, "builder", ctx.source.text, [parameter.described() for parameter in parameters])
    writer = _Writer(ctx, info, symbols)
    body = writer.body()
    passed = [tree.Variable("param", each.type.name, each.symbol) for each in parameters if each.symbol]
    passed += [tree.Variable("param", "b8", symbol, shape=(128,), align=64) for symbol in ctx.maps.values()]
    info.maps = list(ctx.maps)
    function = tree.Function(entry, True, passed, body=writer.declarations() + body, linkage="visible")
    module = tree.Module((9, 0), arch or f"sm_{LOWEST_TARGET}", [*writer.globals(), function])
    warnings = [*ctx.warnings, *_finish_header(ctx, module, arch)]
    text, lines = printer.print_with_lines(module)
    info.source_lines = {lines[id(each)]: each.line for each in tree.walk(body) if isinstance(each, tree.Instruction)}
    info.accesses = {lines[id(instruction)]: access for instruction, access in writer.accesses}
    info.statements = writer.statements(lines)
    info.warnings = sorted(dict.fromkeys(warnings), key=lambda warning: warning.line)
    info.captured, info.covered = ctx.captured, ctx.covered
    return text, info


def _finish_header(ctx: Lowering, module: tree.Module, arch: str | None) -> list[CompileWarning]:
    """Check the module, and ask for the lowest target and version that it needs."""
    target, version = header.requirements(module, ctx.needs, ctx.is_specific)
    module.target = arch or target
    if ctx.is_specific and module.target[-1].isdigit():
        raise CompileError(f"this kernel is for one generation of chips, so its target needs an `a`: `--arch {target}`")
    module.version = max(version, header.lowest_version(module.target))
    return checker.check(module, ctx.source.text, arch) if ctx.has_user_ptx or ctx.is_specific else []


class _Writer:
    def __init__(self, ctx: Lowering, info: KernelInfo, symbols: Symbols) -> None:
        self.ctx = ctx
        self.info = info
        self._taken = symbols
        self.accesses: list[tuple[tree.Instruction, Subscript]] = []
        self._scoped: list[tuple[NameScope, list[tree.Statement]]] = []
        self._symbols = {array: symbols.claim(array.name or array.space) for array in ctx.arrays}
        self._names: dict[VirtualRegister, tree.Name] = {}
        self._counts: Counter[tuple[str, str]] = Counter()
        for array, symbol in self._symbols.items():
            array.name = array.name if symbol == identifier(array.name or "") else symbol
            shape = tuple(int(extent.value) for extent in array.extents if isinstance(extent, Const))
            info.arrays[symbol] = ArrayInfo(array.name or symbol, array.type.name, shape or None, swizzle=array.swizzle)

    def body(self) -> list[tree.Statement]:
        code = self.ctx.code
        branches = (op.sources[0] for op in code if isinstance(op, IrOp) and op.mnemonic == "bra")
        targets = {label.final for label in branches if isinstance(label, IrLabel)}
        body: list[tree.Statement] = []
        heading = None
        for item in code:
            if isinstance(item, IrLabel) and item in targets:
                body.append(tree.Label(item.name))
            elif isinstance(item, IrOp) and not _is_idle_move(item):
                if heading != (heading := (item.place.line, item.place.note)):
                    body.append(tree.Comment(self._comment(item.place)))
                made = self._made(item)
                body += made
                if item.place.scope:
                    self._scoped.append((item.place.scope, made))
        return body

    def statements(self, lines: dict[int, int]) -> dict[int, Statement]:
        numbers: dict[int, Held | int | float | None] = {}  # by identity: most values are in many scopes
        statements = {}
        for scope in dict.fromkeys(scope for scope, _ in self._scoped):
            numbers |= {id(value): self._number(value) for value in scope.names.values() if id(value) not in numbers}
            names = {name: number for name, value in scope.names.items() if (number := numbers[id(value)]) is not None}
            statements[scope] = Statement(scope.calls, names)
        instructions = ((scope, each) for scope, made in self._scoped for each in tree.walk(made))
        return {
            lines[id(each)]: statements[scope] for scope, each in instructions if isinstance(each, tree.Instruction)
        }

    def _number(self, value: object) -> Held | int | float | None:
        if isinstance(value, Reg) and value.register.final in self._names:
            return Held(self._names[value.register.final].name, value.type.name)
        return value.value if isinstance(value, Const) else None

    def declarations(self) -> list[tree.Statement]:
        classes = sorted(self._counts.items(), key=lambda item: _CLASS_ORDER.index(item[0][0]))
        return [
            *(tree.Variable("reg", type_, prefix, count + 1) for (prefix, type_), count in classes),
            *(self._array(array) for array in self._symbols if array.extents != (None,)),
        ]

    def globals(self) -> list[tree.Function | tree.Variable | tree.Directive | tree.Comment]:
        items: list[tree.Function | tree.Variable | tree.Directive | tree.Comment] = []
        for name in sorted(self.ctx.externs):
            items += parser.parse(f".version 7.0 .target sm_75 {_PROTOTYPES[name]}").items
        for text, symbol in self.ctx.strings.items():
            data = tree.Vector(tuple(map(tree.Integer, (*text.encode(errors="replace"), 0))))
            items.append(tree.Comment(ascii(text)[:_COMMENT_WIDTH]))
            items.append(tree.Variable("global", "b8", symbol, shape=(len(data.elements),), align=1, initializer=data))
        dynamic = (self._array(array) for array in self._symbols if array.extents == (None,))
        return items + [replace(variable, linkage="extern") for variable in dynamic]

    def _array(self, array: ArrayRef) -> tree.Variable:
        shape = self.info.arrays[self._symbols[array]].shape
        type_ = memory.stored_type(array.type).name
        return tree.Variable(
            array.space, type_, self._symbols[array], shape=(math.prod(shape) if shape else None,), align=array.align
        )

    def _comment(self, place: Location) -> str:
        if place.note == END:
            return f"end of {self.info.name}"
        text = self.ctx.source.lines[place.line - 1].strip()
        text = text if len(text) <= _COMMENT_WIDTH else text[:_COMMENT_WIDTH] + " ..."
        return f"{text}   [{place.note[:_COMMENT_WIDTH]}]" if place.note else text

    def _instruction(self, op: IrOp) -> tree.Instruction:
        opcode, *modifiers = op.mnemonic.split(".")
        operands = tuple(map(self._operand, op.results + op.sources))
        line, column, *_ = op.place
        instruction = tree.Instruction(opcode, tuple(modifiers), operands, self._guard(op), line=line, column=column)
        if op.element:
            array = op.element.array
            indices = tuple(map(self._held, op.element.indices))
            extents = tuple(self._held(extent) if extent else None for extent in array.extents)
            self.accesses.append((instruction, Subscript(array.name or "", indices, extents)))
        return instruction

    def _made(self, op: IrOp) -> list[tree.Statement]:
        if op.template is None:
            return [self._instruction(op)]
        operands = registers(op.results + op.sources)
        names = {placeholder(index): self._name(register).name for index, register in enumerate(operands)}
        labels = (each.name for each in tree.walk(op.template) if isinstance(each, tree.Label))
        names |= {label: f"$asm_{label}" for label in labels if label in self._taken}  # ptxas would take the parameter
        return templates.instantiate(op.template, names, op.place, self._guard(op))

    def _guard(self, op: IrOp) -> tree.Name | tree.Not | None:
        return self._test(op.guard) if op.guard else None

    def _test(self, test: Test) -> tree.Name | tree.Not:
        name = self._name(test.pred.register)
        return tree.Not(name) if test.negated else name

    def _held(self, value: Scalar) -> Held | int:
        return int(value.value) if isinstance(value, Const) else Held(self._name(value.register).name, value.type.name)

    def _name(self, register: VirtualRegister) -> tree.Name:
        register = register.final
        if register not in self._names:
            kind = register_class(register.type)
            self._counts[kind] += 1
            name = f"{kind[0]}{self._counts[kind]}"
            self._names[register] = tree.Name(name)
            self.info.register_types[name] = register.type.name
            if register.variable:
                self.info.variables[name] = register.variable
        return self._names[register]

    def _operand(self, operand: Operand) -> tree.Operand:
        match operand:
            case Reg():
                return self._name(operand.register)
            case Const():
                return templates.literal(operand)
            case int():
                return tree.Integer(operand)
            case MemRef(base, offset, coordinates):
                name = None if base is None else self._operand(base)
                extra = (self._operand(coordinates),) if coordinates else ()
                return tree.Address(name if isinstance(name, tree.Name) else None, offset, extra)
            case IrLabel():
                return tree.Name(operand.final.name)
            case ArrayRef():
                return tree.Name(self._symbols[operand])
            case tuple():
                return tree.Vector(tuple(map(self._operand, operand)))
            case Test():
                return self._test(operand)
            case Both(first, second):
                return tree.Pair(self._operand(first), self._operand(second))
        symbol, _, component = operand.partition(".")
        return tree.Name(symbol, component or None)


def _is_idle_move(op: IrOp) -> bool:
    """A copy whose two registers turned out to be one."""
    match op.results, op.sources:
        case (Reg() as target,), (Reg() as source,) if op.is_copy:
            return target.register.final is source.register.final
    return False
