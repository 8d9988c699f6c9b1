"""PTX text to a `Module`. It knows the grammar only: an instruction is any dotted word with operands."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import lru_cache
from typing import TypeVar

from ptxlab.base.errors import CompileError, did_you_mean
from ptxlab.ptx import constants
from ptxlab.ptx.operands import OperandParser
from ptxlab.ptx.printer import format_prototype
from ptxlab.ptx.tokens import END, Tokens, is_word
from ptxlab.ptx.tree import (
    Comment,
    Directive,
    Function,
    Instruction,
    Label,
    Module,
    Name,
    Node,
    Not,
    Scope,
    Statement,
    Variable,
)
from ptxlab.ptx.types import TYPES

_N = TypeVar("_N", bound=Node)

OPAQUE_TYPES = ("texref", "samplerref", "surfref")
_SPACES = (".reg", ".param", ".global", ".shared", ".local", ".const", ".tex")
_LINKAGES = (".visible", ".extern", ".weak", ".common")
_VECTORS = {".v2": 2, ".v4": 4, ".v8": 8}
_DATA = (".b8", ".b16", ".b32", ".b64")
_TARGET_LISTS = (".branchtargets", ".calltargets")
# The most numbers that each takes.
_TUNING = {
    **dict.fromkeys((".maxntid", ".reqntid", ".reqnctapercluster"), 3),
    **dict.fromkeys((".maxnreg", ".minnctapersm", ".maxnctapersm", ".maxclusterrank"), 1),
    **dict.fromkeys((".abi_preserve", ".abi_preserve_control", ".local_maxnreg", ".minperctamemory"), 1),
    **dict.fromkeys((".noreturn", ".explicitcluster", ".blocksareclusters"), 0),
}
# They hold notes for debuggers and tracers, and do not change what a kernel computes.
_TOOL_SECTIONS = (".nv_intermediate_source_section", ".metadata_section")

_C_WORDS = {
    *("if", "else", "for", "while", "do", "switch", "case", "break", "continue", "return", "goto"),
    *("void", "bool", "char", "short", "int", "long", "float", "double", "unsigned", "size_t", "auto", "const"),
    *("static", "extern", "struct", "typedef", "asm", "__shared__", "__device__"),
}
_C_OPERATORS = {"++", "--", *(f"{sign}=" for sign in ("+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"))}
_BARE_OPCODES = ("call", "bra", "pmevent")  # they have operands, and need no modifier
_NOT_C = (
    "this is C, not PTX: PTX has one instruction to a statement, as in `add.s32 d, a, b;`, and makes loops and "
    "conditions from `setp` and `@p bra`. For CUDA C++, write a `__global__` function and add `--cuda`"
)


def parse(text: str) -> Module:
    return _Parser(Tokens(text)).module()


def parse_statements(text: str) -> list[Statement]:
    """The inside of a function body, such as an `asm` template."""
    return _Parser(Tokens(text)).statements(until=END)


@lru_cache(maxsize=4096)
def _split_mnemonic(mnemonic: str) -> tuple[str, tuple[str, ...]]:
    opcode, *modifiers = mnemonic.split(".")
    return opcode, tuple(modifiers)


class _Parser(OperandParser):
    def __init__(self, tokens: Tokens) -> None:
        super().__init__(tokens)
        self._items: list[Function | Variable | Directive | Comment] = []
        self._listed_labels = 0

    def _at(self, start: int, node: _N) -> _N:
        node.line, node.column = self.tokens.place(start)
        return node

    def module(self) -> Module:
        tokens = self.tokens
        tokens.expect(".version", "first, as in `.version 7.0`")
        version = re.fullmatch(r"(\d{1,2})\.(\d{1,2})", tokens.peek(), re.ASCII)
        if not version:
            raise tokens.unexpected("a version such as `7.0`")
        tokens.take()
        tokens.expect(".target", "after `.version`, as in `.target sm_75`")
        module = Module((int(version[1]), int(version[2])), "", self._items)
        self._target(module)
        while tokens.peek() != END:
            if tokens.accept(".target"):
                self._target(module)
            elif tokens.accept(".address_size"):
                if tokens.peek() not in ("32", "64"):
                    raise tokens.unexpected("the address size 32 or 64")
                module.address_size = int(tokens.take())
            elif tokens.peek() in _TOOL_SECTIONS:
                tokens.take()
                self._skip_braces()
            else:
                self._items.extend(self._item())
        return module

    def _skip_braces(self) -> None:
        tokens = self.tokens
        start, depth = tokens.index, 1
        tokens.expect("{")
        while depth:
            if (token := tokens.take()) == END:
                raise tokens.error("this `{` is never closed; add a `}`", start)
            depth += (token == "{") - (token == "}")

    def _target(self, module: Module) -> None:
        start = self.tokens.index
        for word in self.separated(lambda: self.tokens.identifier("a target such as `sm_75`")):
            if re.fullmatch(r"(sm|compute)_\d{2,3}[af]?", word):
                module.target = word.replace("compute", "sm")
            elif word in ("debug", "texmode_unified", "texmode_independent", "map_f64_to_f32"):
                module.target_options += (word,)
            else:
                raise self.tokens.error(f"`{word}` is not a target; write one such as `sm_75`", start)
        if not module.target:
            raise self.tokens.error("`.target` needs an architecture such as `sm_75`", start)

    def _item(self) -> list[Function] | list[Variable] | list[Directive]:
        tokens = self.tokens
        word = tokens.peek(1) if tokens.peek() in _LINKAGES else tokens.peek()
        if word in (".entry", ".func"):
            return [self._function()]
        if word in _SPACES or word == ".align":
            return self._declaration()
        if directive := self._directive():
            return [directive]
        raise self._stray("a `.entry`, a `.func` or a variable")

    def _stray(self, wanted: str) -> CompileError:
        tokens = self.tokens
        token = tokens.peek()
        if self._is_c():
            return tokens.error(_NOT_C)
        if token == "#":
            return tokens.error("PTX has no preprocessor here, and its comments start with `//`")
        if not token.isascii() or not token.isprintable():
            return tokens.unexpected(wanted)
        known = {*_SPACES, *_LINKAGES, ".entry", ".func", ".pragma", ".address_size"}
        hint = "" if token in known else did_you_mean(token[:40], known)
        return tokens.error(f"expected {wanted}, found `{token[:40]}`{hint}")

    def _is_c(self) -> bool:
        """Whether the statement that starts here is a C declaration, assignment, call or flow of control."""
        word, following = self.tokens.peek(), self.tokens.peek(1)
        if word in _C_WORDS:
            return True
        if word in ("*", "+", "-"):  # `*p = 1`, `++i`
            return following == word or (word == "*" and is_word(following))
        if not is_word(word) or word in _BARE_OPCODES:
            return False
        is_applied = following in ("(", "[") and "." not in word
        return is_applied or following == "=" or following + self.tokens.peek(2) in _C_OPERATORS

    def _linkage(self) -> str | None:
        return self.tokens.take()[1:] if self.tokens.peek() in _LINKAGES else None

    def _function(self) -> Function:
        tokens = self.tokens
        start, linkage = tokens.index, self._linkage()
        is_entry = tokens.take() == ".entry"
        attributes = [Directive("attribute", (self._attribute(),))] if tokens.peek() == ".attribute" else []
        function = self._at(start, self._prototype(is_entry))
        function.linkage = linkage
        function.directives[:0] = attributes
        if tokens.peek() == "{":
            function.body = self._scope().body
        elif not tokens.accept(";") and not (tokens.peek() == END or tokens.peek().startswith(".")):
            raise tokens.unexpected("`{` to start the body")
        return function

    def _prototype(self, is_entry: bool) -> Function:
        tokens = self.tokens
        results = [] if is_entry else self._parameters()
        function = Function(tokens.identifier("the function's name"), is_entry, self._parameters(), results)
        while tokens.peek() in _TUNING or tokens.peek() in (".pragma", ".language"):
            is_language = tokens.peek() == ".language"
            function.directives.append(self._language() if is_language else self._directive() or self._tuning())
        return function

    def _parameters(self) -> list[Variable]:
        return self.bracketed(self._parameter, "(", ")") if self.tokens.peek() == "(" else []

    def _parameter(self) -> Variable:
        if self.tokens.peek() not in (".param", ".reg", ".align"):
            raise self._stray("a parameter such as `.param .u64 name`")
        return self._declarator(self._specifiers())

    def _tuning(self) -> Directive:
        tokens = self.tokens
        start, word = tokens.index, tokens.take()
        numbers = self.separated(lambda: constants.natural(tokens, "a number")) if _TUNING[word] else []
        if len(numbers) > _TUNING[word]:
            raise tokens.error(f"`{word}` has {len(numbers)} numbers, and takes at most {_TUNING[word]}", start)
        return self._at(start, Directive(word[1:], tuple(map(str, numbers))))

    def _language(self) -> Directive:
        tokens = self.tokens

        def item() -> str:
            is_name = tokens.peek().startswith('"')
            return tokens.string("a language") if is_name else str(constants.natural(tokens, "a language"))

        start = tokens.index
        return self._at(start, Directive(tokens.take()[1:], tuple(self.separated(item))))

    def _declaration(self) -> list[Variable]:
        shared_part = self._specifiers()
        variables = self.separated(lambda: self._declarator(shared_part))
        self.tokens.expect(";", "at the end of the declaration")
        return variables

    def _specifiers(self) -> Variable:
        """All that stands before the names of a declaration."""
        tokens = self.tokens
        start = tokens.index
        variable = Variable("", "", "", linkage=self._linkage())
        while (word := tokens.peek()).startswith("."):
            if word == ".attribute":
                variable.attributes += (self._attribute(),)
                continue
            tokens.take()
            if word in _SPACES and not variable.space:
                variable.space = word[1:]
            elif word in _VECTORS:
                variable.vector = _VECTORS[word]
            elif word == ".align":
                variable.align = constants.natural(tokens, "an alignment in bytes")
            elif word == ".ptr":
                variable.attributes += (self._pointer(),)
            elif not variable.type and (word[1:] in TYPES or word[1:] in OPAQUE_TYPES):
                variable.type = word[1:]
            else:
                hint = "" if variable.type else did_you_mean(word[:40], (f".{name}" for name in TYPES))
                raise tokens.error(f"`{word[:40]}` has no place in this declaration{hint}", tokens.index - 1)
        if not variable.space or not variable.type:
            raise tokens.error("a declaration needs a state space and a type, as in `.reg .b32 name;`", start)
        return variable

    def _pointer(self) -> str:
        tokens = self.tokens
        text = ".ptr" + (tokens.take() if tokens.peek() in _SPACES else "")
        return f"{text}.align {constants.natural(tokens, 'an alignment')}" if tokens.accept(".align") else text

    def _attribute(self) -> str:
        tokens = self.tokens

        def item() -> str:
            if tokens.accept(".unified"):
                numbers = self.bracketed(lambda: str(constants.natural(tokens, "a number")), "(", ")")
                return f".unified({', '.join(numbers)})"
            tokens.expect(".managed", "or `.unified`")
            return ".managed"

        tokens.take()
        return f".attribute({', '.join(self.bracketed(item, '(', ')'))})"

    def _declarator(self, shared_part: Variable) -> Variable:
        tokens = self.tokens
        variable = self._at(tokens.index, replace(shared_part, name=tokens.identifier("a name to declare")))
        if tokens.accept("<"):
            variable.count = constants.natural(tokens, "the number of registers")
            tokens.expect(">")
        extents: list[int | None] = []
        while tokens.accept("["):
            extents.append(None if tokens.peek() == "]" else constants.integer(tokens, "the array's length"))
            tokens.expect("]")
        variable.shape = (extents[0] or None, *extents[1:]) if extents else ()  # to ptxas, `[0]` is `[]`
        if tokens.accept("="):
            variable.initializer = self.initializer()
        return variable

    def _directive(self) -> Directive | None:
        start = self.tokens.index
        rule = self._DIRECTIVES.get(self.tokens.peek())
        return self._at(start, Directive(self.tokens.take()[1:], tuple(rule(self)))) if rule else None

    def _numbers(self, count: int, what: str) -> list[str]:
        return [str(constants.natural(self.tokens, what)) for _ in range(count)]

    def _loc(self) -> list[str]:
        tokens, what = self.tokens, "a file number, a line and a column"
        arguments = self._numbers(3, what)
        if tokens.accept(","):
            tokens.expect("function_name")
            label = tokens.take() + (f"+{self._numbers(1, 'an offset')[0]}" if tokens.accept("+") else "")
            tokens.expect(",")
            tokens.expect("inlined_at")
            arguments += ["function_name", label, "inlined_at", *self._numbers(3, what)]
        return arguments

    def _file(self) -> list[str]:
        arguments = [*self._numbers(1, "a file number"), self.tokens.string("a file name")]
        while self.tokens.accept(","):
            arguments += self._numbers(1, "a time stamp or a size")
        return arguments

    def _pragma(self) -> list[str]:
        strings = self.separated(lambda: self.tokens.string("a pragma"))
        self.tokens.expect(";")
        return strings

    def _names(self) -> list[str]:
        def item() -> list[str]:
            name = self.tokens.identifier("a name")
            if not self.tokens.accept("<"):
                return [name]
            count = constants.natural(self.tokens, "the number of labels")
            self._listed_labels += count
            if self._listed_labels > len(self.tokens.text):
                raise self.tokens.error(f"`{name}<{count}>` lists more labels than this PTX can hold")
            self.tokens.expect(">")
            return [f"{name}{number}" for number in range(count)]

        names = [name for group in self.separated(item) for name in group]
        self.tokens.expect(";")
        return names

    def _section(self) -> list[str]:
        """The name of a debug section, then each of its rows as text."""
        tokens = self.tokens
        rows = [tokens.take()]
        tokens.expect("{")
        while not tokens.accept("}"):
            if tokens.peek() in _DATA:
                rows.append(f"{tokens.take()} {', '.join(self.separated(self._datum))}")
            else:
                rows.append(tokens.identifier("`.b8`, `.b16`, `.b32`, `.b64`, a label or `}`") + ":")
                tokens.expect(":")
        return rows

    def _datum(self) -> str:
        tokens = self.tokens
        text = "-" if tokens.accept("-") else ""
        while True:
            token = tokens.peek()
            if not (token.isascii() and token[:1].isdigit()) and not is_word(token.lstrip(".")):
                raise tokens.unexpected("a number or a label")
            text += tokens.take()
            if tokens.peek() not in ("+", "-"):
                return text
            text += tokens.take()

    _DIRECTIVES = {".loc": _loc, ".file": _file, ".pragma": _pragma, ".alias": _names, ".section": _section}  # noqa: RUF012

    def _scope(self) -> Scope:
        tokens = self.tokens
        start = tokens.index
        tokens.expect("{")
        with tokens.nested():
            body = self.statements(until="}")
        if not tokens.accept("}"):
            raise tokens.error("this `{` is never closed; add a `}`", start)
        return self._at(start, Scope(body))

    def statements(self, until: str) -> list[Statement]:
        tokens = self.tokens
        body: list[Statement] = []
        while (token := tokens.peek()) != until and token != END:
            if token == "@" or is_word(token):
                body.append(self._labelled() if tokens.peek(1) == ":" else self._instruction())
            elif token == "{":
                body.append(self._scope())
            elif token == ".func" or (token in _LINKAGES and tokens.peek(1) == ".func"):
                self._inner_prototype()
            elif token in _SPACES or token in _LINKAGES or token == ".align":
                body += self._declaration()
            elif tokens.accept(".loc_intermediate"):  # a place in one of the `_TOOL_SECTIONS`
                self._numbers(3, "a file number, a line and a column")
            elif directive := self._directive():
                body.append(directive)
            else:
                raise self._stray("an instruction, a label or a declaration")
        return body

    def _inner_prototype(self) -> None:
        """A function may be declared inside another; it moves out, to just before that one."""
        start, function = self.tokens.index, self._function()
        if function.body is not None:
            raise self.tokens.error("a function cannot be defined inside another; is a `}` missing above?", start)
        self._items.append(function)

    def _labelled(self) -> Label | Directive:
        tokens = self.tokens
        start, name = tokens.index, tokens.identifier("a label")
        tokens.take()
        if tokens.peek() in _TARGET_LISTS:
            return self._at(start, Directive(tokens.take()[1:], tuple(self._names()), name))
        if tokens.accept(".callprototype"):
            prototype = format_prototype(self._prototype(is_entry=False))
            tokens.expect(";")
            return self._at(start, Directive("callprototype", (prototype,), name))
        return self._at(start, Label(name))

    def _instruction(self) -> Instruction:
        tokens = self.tokens
        start = tokens.index
        guard: Name | Not | None = None
        if tokens.accept("@"):
            guard = Not(self.name()) if tokens.accept("!") else self.name()
            if not is_word(tokens.peek()):
                raise tokens.unexpected("an instruction after the guard")
        if self._is_c():
            raise tokens.error(_NOT_C)
        mnemonic = tokens.take()
        while tokens.peek()[:1] == "." and not tokens.peek()[1:].isdigit():
            mnemonic += tokens.take()
        opcode, modifiers = _split_mnemonic(mnemonic)
        item = self.call_operand if opcode == "call" else self.operand
        operands = [] if tokens.peek() in (";", "}") else self.separated(item)
        if not tokens.accept(";"):
            same_line = tokens.peek() not in (END, "}") and tokens.place()[0] == tokens.place(tokens.index - 1)[0]
            raise tokens.unexpected("`,` or `;`" if same_line else "`;` at the end of the instruction")
        return self._at(start, Instruction(opcode, modifiers, tuple(operands), guard))
