"""A `Module` as PTX text: ASCII only, one statement a line, with operands in a column."""

from __future__ import annotations

from collections.abc import Iterable

from ptxlab.ptx.tree import (
    Address,
    Comment,
    Directive,
    Float,
    Function,
    Instruction,
    Integer,
    Label,
    Module,
    Name,
    Negated,
    Not,
    Operand,
    Pair,
    Parenthesized,
    Scope,
    Statement,
    Symbol,
    Variable,
    Vector,
    walk,
)

_INDENT = "    "
_WIDEST_ALIGNED = 24  # a longer mnemonic does not push every other line's operands to the right
_ENDS_IN_SEMICOLON = ("pragma", "alias", "branchtargets", "calltargets", "callprototype")
_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(32), 127) if chr(code) not in "\t\n\r"}
# The operand that is read digit by digit, and how many hexadecimal digits it has.
_PATTERNS = {"prmt": (3, 4), "lop3": (4, 2)}


def ascii_only(text: str) -> str:
    """ptxas rejects other characters even in comments, so they become backslash escapes. Lines stay as they are."""
    return text.translate(_ESCAPES).encode("ascii", "backslashreplace").decode()


def print_module(module: Module) -> str:
    return print_with_lines(module)[0]


def print_with_lines(module: Module) -> tuple[str, dict[int, int]]:
    """The text, and the line of each function, parameter and statement by its `id`."""
    printer = _Printer()
    printer.module(module)
    return ascii_only("\n".join(printer.lines)) + "\n", printer.line_of


def format_operand(operand: Operand) -> str:
    match operand:
        case Name(name, component):
            return f"{name}.{component}" if component else name
        case Integer(value):
            return _format_integer(value)
        case Float(bits, width):
            return f"0f{bits:08X}" if width == 32 else f"0d{bits:016X}"
        case Symbol():
            return _format_symbol(operand)
        case Address(base, offset, extra, unified):
            place = _plus(format_operand(base), offset) if base else str(offset)
            return f"[{', '.join((place, *map(format_operand, extra)))}]{'.unified' * unified}"
        case Vector(elements):
            return f"{{{_format_list(elements)}}}"
        case Parenthesized(elements):
            return f"({_format_list(elements)})"
        case Not(inner):
            return f"!{format_operand(inner)}"
        case Negated(inner):
            return f"-{format_operand(inner)}"
        case Pair(first, second):
            return f"{format_operand(first)}|{format_operand(second)}"


def format_instruction(instruction: Instruction, width: int = 0) -> str:
    """The instruction with its `;`. The guard and mnemonic are padded to `width`."""
    head = _head(instruction)
    texts = [format_operand(operand) for operand in instruction.operands]
    position, digits = _PATTERNS.get(instruction.opcode, (len(texts), 0))
    match instruction.operands[position:]:
        case (Integer(value), *_) if value >= 0:
            texts[position] = f"0x{value:0{digits}X}"
    return f"{head:<{width}} {', '.join(texts)};" if texts else f"{head};"


def format_variable(variable: Variable) -> str:
    """The declaration without its `;`."""
    pointer = [text for text in variable.attributes if text.startswith(".ptr")]
    words = [
        variable.linkage and f".{variable.linkage}",
        f".{variable.space}",
        *(text for text in variable.attributes if text not in pointer),
        variable.align is not None and f".align {variable.align}",
        variable.vector > 1 and f".v{variable.vector}",
        f".{variable.type}",
        *pointer,
        variable.name,
    ]
    text = " ".join(word for word in words if word)
    text += "" if variable.count is None else f"<{variable.count}>"
    text += "".join(f"[{'' if extent is None else extent}]" for extent in variable.shape)
    return text if variable.initializer is None else f"{text} = {format_operand(variable.initializer)}"


def format_prototype(function: Function) -> str:
    """What follows `.callprototype`."""
    results = f"{_format_parameters(function.results)} " if function.results else ""
    head = f"{results}{function.name} {_format_parameters(function.params)}"
    return " ".join((head, *map(_format_directive, function.directives)))


def _format_parameters(parameters: list[Variable]) -> str:
    return f"({', '.join(map(format_variable, parameters))})"


def _format_list(operands: Iterable[Operand]) -> str:
    return ", ".join(map(format_operand, operands))


def _format_integer(value: int) -> str:
    """Hexadecimal where it shows a pattern of bits, as in a mask."""
    digits = f"{value:X}"
    patterned = set(digits[1:]) <= {"0", "F"} or len(set(digits)) <= 2
    return f"0x{digits}" if value >= 0xFFFF and patterned and value % 1000 else str(value)


def _plus(base: str, offset: int) -> str:
    return f"{base}+{offset}" if offset else base  # ptxas wants `+-4`, not `-4`


def _format_symbol(symbol: Symbol) -> str:
    if symbol.index is not None:
        index = _plus(symbol.index_register, symbol.index) if symbol.index_register else symbol.index
        text = f"{symbol.name}[{index}]"
    elif symbol.generic:
        text = _plus(f"generic({symbol.name})", symbol.offset)
    else:
        text = f"{symbol.name}+{symbol.offset}"
    return text if symbol.mask is None else f"0x{symbol.mask:X}({text})"


def _head(instruction: Instruction) -> str:
    guard = f"@{format_operand(instruction.guard)} " if instruction.guard else ""
    return guard + instruction.mnemonic


def _format_directive(directive: Directive) -> str:
    name, arguments = directive.name, directive.arguments
    if name == "loc":
        text = ", ".join(" ".join(part) for part in (arguments[:3], arguments[3:5], arguments[5:]) if part)
    elif name == "file":
        text = f"{arguments[0]} {', '.join(arguments[1:])}"
    else:
        text = ", ".join(arguments)
    label = f"{directive.label}: " if directive.label else ""
    return f"{label}.{name} {text}".rstrip() + ";" * (name in _ENDS_IN_SEMICOLON)


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.line_of: dict[int, int] = {}
        self._width = 0

    def _add(self, node: object, text: str) -> None:
        self.lines.append(text)
        self.line_of.setdefault(id(node), len(self.lines))

    def _gap(self) -> None:
        if self.lines[-1] and not self.lines[-1].endswith(("{", ":")):
            self.lines.append("")

    def module(self, module: Module) -> None:
        self.lines += [
            ".version {}.{}".format(*module.version),
            f".target {', '.join((module.target, *module.target_options))}",
            f".address_size {module.address_size}",
        ]
        previous: object = None
        for item in module.items:
            if not isinstance(previous, Comment) and (isinstance(item, Function) or type(item) is not type(previous)):
                self._gap()
            if isinstance(item, Function):
                self._function(item)
            else:
                self._statement(item, "")
            previous = item

    def _function(self, function: Function) -> None:
        words = [
            function.linkage and f".{function.linkage}",
            ".entry" if function.is_entry else ".func",
            *(directive.arguments[0] for directive in function.directives if directive.name == "attribute"),
            _format_parameters(function.results) if function.results else "",
            f"{function.name}(",
        ]
        self._add(function, " ".join(word for word in words if word) + ("" if function.params else ")"))
        for position, parameter in enumerate(function.params, 1):
            self._add(parameter, _INDENT + format_variable(parameter) + "," * (position < len(function.params)))
        if function.params:
            self.lines.append(")")
        for directive in function.directives:
            if directive.name != "attribute":
                self._statement(directive, "")
        if function.body is None:
            self.lines[-1] += ";"
            return
        widths = (len(_head(each)) for each in walk(function.body) if isinstance(each, Instruction))
        self._width = max((width for width in widths if width <= _WIDEST_ALIGNED), default=0)
        self._block(function, function.body, "")

    def _block(self, node: object, body: list[Statement], indent: str) -> None:
        self._add(node, indent + "{")
        previous: Statement | None = None
        for statement in body:
            ends_declarations = not indent and isinstance(previous, Variable) and not isinstance(statement, Variable)
            if not isinstance(previous, Comment) and (ends_declarations or isinstance(statement, Comment | Label)):
                self._gap()
            self._statement(statement, indent + _INDENT)
            previous = statement
        self.lines.append(indent + "}")

    def _statement(self, statement: Statement, indent: str) -> None:
        match statement:
            case Instruction():
                self._add(statement, indent + format_instruction(statement, self._width))
            case Label(name):
                self._add(statement, f"{indent[len(_INDENT) :]}{name}:")
            case Comment(text):
                for line in text.splitlines() or [""]:
                    self._add(statement, f"{indent}// {line}".rstrip())
            case Variable():
                self._add(statement, f"{indent}{format_variable(statement)};")
            case Scope(body):
                self._block(statement, body, indent)
            case Directive("section", (name, *rows)):
                self._add(statement, f".section {name}")
                self.lines += ["{", *(_INDENT + row for row in rows), "}"]
            case Directive():
                self._add(statement, indent + _format_directive(statement))
