"""A kernel as CUDA C++, with one `asm volatile` statement for each instruction."""

from __future__ import annotations

import math
import textwrap
from collections import defaultdict
from typing import NamedTuple

from ptxlab.base.errors import BackendError
from ptxlab.base.info import KernelInfo
from ptxlab.builder.builtins.output import PRINT_BUFFER, STRING_PREFIX
from ptxlab.builder.ir import templates
from ptxlab.builder.ir.emitter import LOWEST_TARGET
from ptxlab.builder.output import cuda_names
from ptxlab.ptx import flow, header, parser, printer, table, tree
from ptxlab.ptx.types import TYPES, Type

_ORDER_MEMORY = ("bar", "barrier", "fence", "membar", "cp", "mbarrier")
_HEADERS = {"__half": "cuda_fp16.h", "__nv_bfloat16": "cuda_bf16.h", "printf(": "stdio.h", "assert(": "assert.h"}
_INDENT = "    "


class _Carrier(NamedTuple):
    """Inline asm has no constraint for a predicate or an 8-bit register, so each goes in and out as a wider integer."""

    type: str
    enter: str
    leave: str


_PREDICATE = _Carrier("pred", "setp.ne.s32 {}, {}, 0;", "selp.s32 {}, 1, 0, {};")
_BYTE = _Carrier("b8", "cvt.u8.u16 {}, {};", "cvt.u16.u8 {}, {};")


def to_cuda(ptx: str, info: KernelInfo) -> str:
    return _Export(parser.parse(ptx), info).text()


class _Export:
    def __init__(self, module: tree.Module, info: KernelInfo) -> None:
        self.module, self.info = module, info
        self.function = module.functions[info.entry]
        self.body = flow.flatten(self.function)
        self.symbols = {
            item.name: item for item in module.items if isinstance(item, tree.Variable)
        } | self.body.variables
        self.pool = cuda_names.CNames()
        self.name = self.pool.claim(info.name if info.entry.startswith("_Z") else info.entry)
        self.declared = dict(
            zip((p.name for p in self.function.params), (p for p in info.params if p.kind != "const"), strict=False)
        )
        self.names = {symbol: self.pool.claim(param.name) for symbol, param in self.declared.items()}
        self.labels = {label: self.pool.claim(label) for label in self.body.labels}
        self.variables: dict[str, list[str]] = defaultdict(list)  # by C++ type
        self.arrays: list[str] = []
        # The setting-up of a `print` or `assert`, which ends in C++'s own `printf` or `assert`.
        self.strings: dict[str, str] = {}
        self.printed: list[str] = []

    def text(self) -> str:
        if self.info.maps:
            raise BackendError(
                f"to_cuda cannot export the tensor maps that the tiles of `{self.info.maps[0].array}` need"
            )
        statements = self._statements()
        declarations = [
            line
            for type_, names in self.variables.items()
            for line in textwrap.wrap(
                f"{type_} {', '.join(names)};", 112, subsequent_indent=_INDENT, break_long_words=False
            )
        ]
        parameters = ", ".join(self._parameter(variable) for variable in self.function.params)
        linkage = "" if cuda_names.is_in_c_library(self.name) else 'extern "C" '
        lines = [f"{linkage}__global__ void {self.name}({parameters})", "{"]
        lines += [_INDENT + line for line in (*self.arrays, *declarations)] + statements + ["}"]
        code = "\n".join(lines)
        includes = [f"#include <{file}>\n" for word, file in _HEADERS.items() if word in code]
        top = cuda_names.comment(f"{self.info.name}, exported by ptxlab. Compile with: nvcc -arch={self._arch()}")
        return f"{top}\n{''.join(includes)}\n{code}\n"

    def _arch(self) -> str:
        return (
            self.module.target if header.target_number(self.module.target) >= LOWEST_TARGET else f"sm_{LOWEST_TARGET}"
        )

    def _refuse(self, what: str, node: tree.Node) -> BackendError:
        return BackendError(f"to_cuda cannot export {what} (line {node.line} of the PTX)")

    def _parameter(self, variable: tree.Variable) -> str:
        if variable.shape:
            raise self._refuse(f"the structure parameter `{variable.name}`", variable)
        return f"{self._parameter_type(variable.name)} {self.names[variable.name]}"

    def _parameter_type(self, symbol: str) -> str:
        param = self.declared[symbol]
        if param.kind == "array":
            return f"{cuda_names.value_type(TYPES[param.type]) if param.type else 'void'}*"
        passed = next(variable.type for variable in self.function.params if variable.name == symbol)
        return cuda_names.value_type(TYPES[param.type or passed])

    def _statements(self) -> list[str]:
        labels_at = defaultdict(list)
        for label, index in self.body.labels.items():
            labels_at[index].append(f"{self.labels[label]}:;")
        source, lines, shown = self.info.source.split("\n"), [], None
        for index, instruction in enumerate(self.body.instructions):
            lines += labels_at[index]
            statement = self._statement(instruction)
            if not statement:
                continue
            line = self.info.source_lines.get(instruction.line)
            is_closing = index == len(self.body.instructions) - 1 and statement == "return;"
            if line and line != shown and self.info.language != "ptx" and not is_closing:
                lines += ["", _INDENT + cuda_names.comment(source[line - 1].strip()[:200])]
                shown = line
            if isinstance(guard := instruction.guard, tree.Name | tree.Not):
                negated = isinstance(guard, tree.Not)
                statement = f"if ({'!' * negated}{self._variable(next(flow.names_in(guard)))}) {statement}"
            lines.append(_INDENT + statement)
        return lines + labels_at[len(self.body.instructions)]

    def _statement(self, instruction: tree.Instruction) -> str | None:
        if self.info.language == "builder" and self._prepares_call(instruction):
            return None
        match instruction.opcode, instruction.operands:
            case "ret", _:
                return "return;"
            case "bra", (tree.Name(label),):
                return f"goto {self.labels[label]};"
            case "call", operands:
                return self._call(instruction, next(each.name for each in operands if isinstance(each, tree.Name)))
            case "brx", _:
                raise self._refuse("an indirect branch", instruction)
            case "ld", (tree.Name(register), tree.Address(tree.Name(symbol), 0)) if symbol in self.declared:
                return self._load_parameter(register, symbol, instruction)
        return self._asm(instruction)

    def _load_parameter(self, register: str, symbol: str, load: tree.Instruction) -> str | None:
        name, given = self.names[symbol], self._parameter_type(symbol)
        held = cuda_names.register_type(self._type(register))
        if (
            given == held
            and self.info.variables.get(register) == self.declared[symbol].name
            and register not in self.names
        ):
            self.names[register] = name
            return None
        loaded = cuda_names.value_type(TYPES[load.modifiers[-1]])
        is_number = given not in cuda_names.HALVES.values() and (given in ("float", "double")) == (
            loaded in ("float", "double")
        )
        value = f"({loaded}){name}" if is_number else f"reinterpret_cast<{loaded}&>({name})"
        if (held in ("float", "double")) != (loaded in ("float", "double")):
            value = f"reinterpret_cast<{held}&>({name})"
        return f"{self._variable(register)} = {name if given == held else value};"

    def _prepares_call(self, instruction: tree.Instruction) -> bool:
        """Follow the strings and values on their way to `vprintf` or `__assertfail`."""
        match instruction.opcode, instruction.operands:
            case "mov" | "cvta", (tree.Name(register), tree.Name(source)):
                if source.startswith(STRING_PREFIX) and source in self.symbols:
                    data = self.symbols[source].initializer
                    assert isinstance(data, tree.Vector)
                    text = bytes(each.value for each in data.elements[:-1] if isinstance(each, tree.Integer))
                    self.strings[register] = cuda_names.string(text)
                elif source in self.strings or source == PRINT_BUFFER:
                    self.strings[register] = self.strings.get(source, "")
                return register in self.strings
            case "st", (tree.Address(tree.Name(place)), value):
                if place == PRINT_BUFFER and isinstance(value, tree.Name):
                    self.printed.append(self._variable(value.name))
                elif "param" in instruction.modifiers and place.partition("@")[0] in ("$format", "$message"):
                    self.printed.insert(0, self.strings.get(next(flow.names_in(value), ""), ""))
                return place == PRINT_BUFFER or "param" in instruction.modifiers
        return False

    def _call(self, instruction: tree.Instruction, function: str) -> str:
        arguments, self.printed = ", ".join(self.printed), []
        if not arguments:
            raise self._refuse(f"a call of `{function}`", instruction)
        return f"printf({arguments});" if function == "vprintf" else f"assert(!{arguments});"

    def _type(self, register: str) -> Type:
        name = self.info.register_types.get(register)
        return TYPES[name] if name else self.body.registers[register]

    def _variable(self, register: str) -> str:
        if register not in self.names:
            wanted = self.info.variables.get(register, register)
            is_pointer = any(param.name == wanted and param.kind == "array" for param in self.declared.values())
            self.names[register] = self.pool.claim(f"{wanted}_address" if is_pointer else wanted)
            self.variables[cuda_names.register_type(self._type(register))].append(self.names[register])
        return self.names[register]

    def _address_of(self, symbol: str, user: tree.Instruction) -> str:
        variable = self.symbols.get(symbol)
        if variable is None or variable.space not in ("shared", "local"):
            raise self._refuse(f"this use of `{symbol}`, which is neither a register nor a shared or local array", user)
        if symbol not in self.names:
            self.names[symbol] = self.pool.claim(symbol)
            known = self.info.arrays.get(symbol)
            type_ = TYPES[
                known.type if known and known.type in TYPES and self.info.language == "builder" else variable.type
            ]
            count = "" if None in variable.shape else math.prod(filter(None, variable.shape)) * variable.vector
            space = "extern " * (count == "") + "__shared__ " * (variable.space == "shared")
            align = variable.align or type_.size * variable.vector
            self.arrays.append(
                f"{space}__align__({align}) {cuda_names.value_type(type_)} {self.names[symbol]}[{count}];"
            )
        return f"__cvta_generic_to_{variable.space}({self.names[symbol]})"

    def _asm(self, instruction: tree.Instruction) -> str:
        bare = tree.Instruction(instruction.opcode, instruction.modifiers, instruction.operands)
        registers = self.body.registers
        written = list(dict.fromkeys(name for name in flow.writes(bare) if name in registers))
        read = [
            name
            for name in dict.fromkeys(flow.reads(bare))
            if name in registers or name in self.symbols or name in self.declared
        ]
        is_known = bool(table.signatures(bare.opcode, bare.modifiers))  # an unknown one may read its destination too
        outputs = [f'"{"=" if is_known else "+"}{self._bound(name, instruction)}' for name in written]
        inputs = [f'"{self._bound(name, instruction)}' for name in read]
        carried = [name for name in dict.fromkeys(written + read) if name in registers and registers[name].bits <= 8]
        carriers = {name: _PREDICATE if registers[name].kind == "p" else _BYTE for name in carried}
        inner = {name: f"{carriers[name].type[0]}{index}" for index, name in enumerate(carried)}
        numbered = [
            {name: f"\0{index}" for index, name in enumerate(names, start)}
            for names, start in ((written, 0), (read, len(written)))
        ]
        bare.operands = tuple(
            templates.renamed(operand, numbered[position > 0 or not written] | inner)
            for position, operand in enumerate(bare.operands)
        )
        steps = [printer.format_instruction(bare)]
        if inner:
            declared = [f".reg .{carriers[name].type} {inner[name]};" for name in inner]
            before = [carriers[name].enter.format(inner[name], numbered[1][name]) for name in read if name in inner]
            after = [carriers[name].leave.format(numbered[0][name], inner[name]) for name in written if name in inner]
            steps = ["{", *declared, *before, *steps, *after, "}"]
        touches_memory = bare.opcode in _ORDER_MEMORY or any(isinstance(each, tree.Address) for each in bare.operands)
        sections = [", ".join(outputs), ", ".join(inputs), '"memory"' * (touches_memory or not is_known)]
        while len(sections) > 1 and not sections[-1]:
            sections.pop()
        template = " ".join(steps).replace("%", "%%").replace("\0", "%")
        return f'asm volatile("{template}"{"".join(f" : {section}".rstrip() for section in sections)});'

    def _bound(self, name: str, user: tree.Instruction) -> str:
        """The constraint letter and the C++ expression of one operand."""
        if name in self.body.registers:
            return f'{cuda_names.constraint(self._type(name))}"({self._variable(name)})'
        address = self._address_of(name, user)
        is_narrow = user.opcode in ("mov", "cvta") and user.modifiers[-1].endswith("32")
        return f'r"((unsigned){address})' if is_narrow else f'l"({address})'
