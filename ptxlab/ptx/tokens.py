"""PTX text as a stream of tokens that know their place."""

from __future__ import annotations

import re
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, islice

from ptxlab.base.errors import CompileError

MAX_CHARACTERS = 16 * 2**20
MAX_STATEMENTS = 500_000
MAX_NESTING = 100

RESERVED_NAMES = frozenset({"WARP_SZ", "_", "function_name", "inlined_at"})
END = ""
STRING = r'"[^"\n]*"'
IDENTIFIER = r"(?:[A-Za-z_$][\w$]*|%[\w$]+)"
DOTTED = r"\.[\w$]+(?:::\w+)*"
NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)[eE][+-]?\d+\b|\d+\.\d*|\.\d+\b|\d\w*"

# A word keeps its dotted suffixes, so `ld.global.f32` and `%tid.x` are one token each.
_TOKEN = re.compile(
    rf"([,;\[\]]|{IDENTIFIER}(?:{DOTTED})*|{NUMBER}|{DOTTED}|{STRING}|<<|>>|[<>=!]=|&&|\|\||[^ \t\r\n\f\v])", re.ASCII
)
_COMMENT = re.compile(
    rf"//[^\n]*|{STRING}|/\*.*?(?:\*/|\Z)|#[ \t]*(?:line\b|\d)[^\n]*|@@DWARF[^\n]*"
    r"|\.source_begin\b.*?(?:\.source_end\b|\Z)",  # another language's text, kept for debuggers
    re.DOTALL,
)
_NOT_NEWLINE = re.compile(r"[^\n]")
_WORD = re.compile(IDENTIFIER, re.ASCII)


def is_word(token: str) -> bool:
    return _WORD.match(token) is not None


def without_comments(text: str) -> str:
    """`text` with spaces in place of its comments, so that all else keeps its line and column."""

    def blank(match: re.Match[str]) -> str:
        found = match[0]
        if found[0] == '"':
            return found
        if found.startswith("/*") and (len(found) < 4 or not found.endswith("*/")):
            line, column = text.count("\n", 0, match.start()) + 1, match.start() - text.rfind("\n", 0, match.start())
            raise CompileError("this comment never ends; close it with `*/`", line, column, text)
        return _NOT_NEWLINE.sub(" ", found) if "\n" in found else " " * len(found)

    return _COMMENT.sub(blank, text)


def refuse_if_too_long(text: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise CompileError(f"this PTX has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}")
    if (statements := text.count(";")) > MAX_STATEMENTS:
        raise CompileError(f"this PTX has {statements:,} statements, and the limit is {MAX_STATEMENTS:,}")


class Tokens:
    """A cursor over the tokens of `text`. Past the last one it gives `END`."""

    def __init__(self, text: str) -> None:
        refuse_if_too_long(text)
        parts = _TOKEN.split(without_comments(text).rstrip("\0"))  # NVRTC and NVVM hand back C strings
        self.text = text
        self.items: list[str] = [*parts[1::2], END, END, END]
        self.index = 0
        self._offsets = array("l", islice(accumulate(map(len, parts)), 0, None, 2))
        self._line_starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
        self._depth = 0

    def peek(self, ahead: int = 0) -> str:
        return self.items[self.index + ahead]

    def take(self) -> str:
        token = self.items[self.index]
        if token != END:
            self.index += 1
        return token

    def accept(self, token: str) -> bool:
        if self.items[self.index] != token:
            return False
        self.index += 1
        return True

    def expect(self, token: str, purpose: str = "") -> None:
        if not self.accept(token):
            raise self.unexpected(f"`{token}` {purpose}".rstrip())

    def identifier(self, what: str) -> str:
        if not _WORD.fullmatch(self.peek()):
            raise self.unexpected(what)
        return self.take()

    def string(self, what: str) -> str:
        if len(self.peek()) < 2 or self.peek()[0] != '"':
            raise self.unexpected(f"{what} in double quotes")
        return self.take()

    def place(self, index: int | None = None) -> tuple[int, int]:
        """The line and column of a token, by default the next one."""
        offset = self._offsets[self.index if index is None else index]
        line = bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1

    def error(self, message: str, index: int | None = None) -> CompileError:
        return CompileError(message, *self.place(index), self.text)

    def unexpected(self, wanted: str) -> CompileError:
        """Something is missing. If the line ends first, that is where, and not on the line that follows."""
        found = self.peek()
        if not (found.isascii() and found.isprintable()):
            return self.error(f"PTX is plain ASCII, and cannot hold the character U+{ord(max(found)):04X}")
        if self.index:
            line, column = self.place(self.index - 1)
            if found == END or line < self.place()[0]:
                return CompileError(f"expected {wanted}", line, column + len(self.peek(-1)), self.text)
        return self.error(f"expected {wanted}, found `{found[:40]}`" if found else f"expected {wanted}")

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise self.error(f"this is nested more than {MAX_NESTING} deep, which is the limit")
        yield
        self._depth -= 1
