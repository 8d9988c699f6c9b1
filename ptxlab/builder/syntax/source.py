"""Builder source to a Python syntax tree, and the way back from a node to its place in the text."""

from __future__ import annotations

import ast
import keyword
import re
import warnings

from ptxlab.base.errors import CompileError
from ptxlab.builder import limits
from ptxlab.builder.syntax import hints

# Strings and comments are matched only so that the other two are not looked for inside them.
_TOKENS = re.compile(
    r"""
      \#[^\n]*
    | '''(?:[^\\]|\\.)*?(?:'''|\Z) | \"\"\"(?:[^\\]|\\.)*?(?:\"\"\"|\Z)
    | '(?:[^'\\\n]|\\.)*'? | "(?:[^"\\\n]|\\.)*"?
    | (?P<typographic> \u201c[^\u201c\u201d\n]*\u201d | \u2018[^\u2018\u2019\n]*\u2019 | [\u2212\u2013] )
    | (?<![\w.]) (?P<mnemonic> [a-z][a-z0-9]*+ (?:\.\w++(?:::\w++)*+)++ ) (?=[ ]*\()
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_TYPEWRITER = str.maketrans("\u201c\u201d\u2018\u2019\u2212\u2013", "\"\"''--")

Node = ast.expr | ast.stmt | ast.arg | ast.keyword


class Source:
    """A cell. What Python cannot parse (`ld.global`, a common indent) is hidden from it without moving a line."""

    def __init__(self, text: str) -> None:
        if len(text) > limits.SOURCE_CHARACTERS:
            raise limits.LimitError(
                f"the source has {len(text):,} characters; the limit is {limits.SOURCE_CHARACTERS:,}", 1, 1
            )
        self.text = text
        self.lines = text.split("\n")
        self._visible = _dedent(self.lines)
        self._parsed = _TOKENS.sub(_disguise, "\n".join(self._visible)).split("\n")
        self.tree = self._parse()
        if self._parsed != self._visible:
            self._restore_mnemonics()

    def position(self, node: Node) -> tuple[int, int]:
        return node.lineno, self._column(node.lineno, self._characters(node.lineno, node.col_offset))

    def segment(self, node: Node) -> str:
        """The text of `node`, on one line."""
        last = node.end_lineno or node.lineno
        lines = self._visible[node.lineno - 1 : last]
        lines[-1] = lines[-1][: self._characters(last, node.end_col_offset or 0)]
        lines[0] = lines[0][self._characters(node.lineno, node.col_offset) :]
        return " ".join(line.strip() for line in lines)

    def error(self, message: str, node: Node) -> CompileError:
        return CompileError(message, *self.position(node), self.text)

    def _characters(self, line: int, offset: int) -> int:
        """`ast` counts columns in UTF-8 bytes."""
        text = self._parsed[line - 1]
        return offset if text.isascii() else len(text.encode()[:offset].decode(errors="ignore"))

    def _column(self, line: int, characters: int) -> int:
        return max(1, characters + 1 + len(self.lines[line - 1]) - len(self._visible[line - 1]))

    def _parse(self) -> ast.Module:
        if "\0" in self.text:
            line = self.text.count("\n", 0, self.text.index("\0")) + 1
            raise CompileError("this is not text: it holds a NUL character; save the file as UTF-8", line, 1)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return ast.parse("\n".join(self._parsed))
        except SyntaxError as error:
            line = min(max(error.lineno or 1, 1), len(self.lines))
            message = hints.for_syntax_error(error.msg, self.lines[line - 1])
            raise CompileError(message, line, self._column(line, (error.offset or 1) - 1)) from None
        except (RecursionError, MemoryError):
            longest = max(range(len(self.lines)), key=lambda index: len(self.lines[index]))
            raise limits.LimitError(limits.too_deep().message, longest + 1, 1) from None

    def _restore_mnemonics(self) -> None:
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and not node.func.id.strip("_"):
                node.func.id = self.segment(node.func)


def _disguise(match: re.Match[str]) -> str:
    text = match[0]
    if match["typographic"]:
        return text.translate(_TYPEWRITER)
    if match["mnemonic"] and any(keyword.iskeyword(part) or not part.isidentifier() for part in text.split(".")):
        return "_" * len(text)
    return text


def _dedent(lines: list[str]) -> list[str]:
    """Take away the indent of the first line of code. A tab is four columns, as Jupyter shows it."""
    bodies = [line.lstrip(" \t") for line in lines]
    indents = [len(line[: len(line) - len(body)].expandtabs(4)) for line, body in zip(lines, bodies, strict=True)]
    margin = next((indent for indent, body in zip(indents, bodies, strict=True) if body and body[0] != "#"), 0)
    return [" " * (indent - margin) + body for indent, body in zip(indents, bodies, strict=True)]


def dotted_name(node: ast.expr) -> str | None:
    """ "a.b.c" for a chain of attributes on a name."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else None
