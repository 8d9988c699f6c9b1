"""Everything that ptxlab reports, and the one routine that prints it beside the line it is about."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

Dim3 = tuple[int, int, int]
Severity = Literal["error", "warning"]

_EXCERPT_WIDTH = 160
# "line 5", but not in quoted code, and not a line of something else: a header, or "line 2 of the template".
_MENTION = re.compile(r"`[^`]*`|\(in [^()]*, line \d+\)|\b(?P<ptx>PTX )?line (?P<line>\d{1,9})\b(?! of )")


class CellSource(str):
    """A source that starts below the top of its cell. Whatever is printed with it numbers lines as the editor does."""

    lines_above = 0
    is_ptx = False


def editor_line(source: str | None, line: int, is_ptx: bool = False) -> int:
    """The number to show for a line of `source`, or of its PTX."""
    return line + source.lines_above if isinstance(source, CellSource) and (source.is_ptx or not is_ptx) else line


def with_editor_lines(message: str, source: str | None) -> str:
    """`message`, with the lines that it mentions numbered as `editor_line` does."""

    def shown(found: re.Match[str]) -> str:
        if not found["line"]:
            return found[0]
        return f"{found['ptx'] or ''}line {editor_line(source, int(found['line']), bool(found['ptx']))}"

    return _MENTION.sub(shown, message)


def excerpt(source: str | None, line: int | None, column: int | None = None, digits: int = 0) -> list[str]:
    """The line under its number, and a caret under `column`. Lines and columns count from 1."""
    lines = source.split("\n") if source else []
    if line is None or not 1 <= line <= len(lines):
        return []
    start = max(0, (column or 0) - _EXCERPT_WIDTH // 2) if len(lines[line - 1]) > _EXCERPT_WIDTH else 0
    text = lines[line - 1][start : start + _EXCERPT_WIDTH].replace("\t", " ").rstrip()
    number = str(editor_line(source, line)).rjust(digits)
    return [f"{number} | {text}", *([f"{' ' * len(number)} | {' ' * (column - 1 - start)}^"] if column else [])]


def render(label: str, message: str, source: str | None, line: int | None, column: int | None = None) -> str:
    """`label: message`, then the excerpt."""
    return _render(f"{label}: {with_editor_lines(message, source)}", source, line, excerpt(source, line, column))


def _render(text: str, source: str | None, line: int | None, lines: list[str]) -> str:
    return "\n  ".join([text if line is None else f"line {editor_line(source, line)}: {text}", *lines])


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A suggestion to append to a message, or nothing if no known word is close."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f"; did you mean `{close[0]}`?" if close else ""


@dataclass(frozen=True)
class CompileWarning:
    """Something that compiles but is probably not what was meant."""

    message: str
    line: int
    column: int | None = None

    def render(self, source: str | None = None) -> str:
        return render("warning", self.message, source, self.line, self.column)


@dataclass
class Finding:
    """A fault at one place in a kernel. `block` and `thread` name one of the `count` threads that hit it."""

    kind: str
    severity: Severity
    message: str
    line: int | None = None
    ptx_line: int | None = None
    block: Dim3 | None = None
    thread: Dim3 | None = None
    count: int = 1
    time: int = field(default=0, repr=False, compare=False)  # the simulator's instruction count when it happened

    def render(self, source: str | None = None) -> str:
        text, lines = shown_finding(self, source)
        return _render(f"{self.severity} ({self.kind}): {text}", source, self.line, lines)

    def __str__(self) -> str:
        return self.render()


def shown_finding(finding: Finding, source: str | None) -> tuple[str, list[str]]:
    """Its message, and the excerpts of its own line and of those that it mentions, such as a race's other access."""
    text = finding.message + (f" ({finding.count:,} threads)" if finding.count > 1 else "")
    lines = {finding.line or 0}
    if finding.kind != "assert":  # whose message is the kernel's own text
        lines |= {int(found["line"]) for found in _MENTION.finditer(text) if found["line"] and not found["ptx"]}
        text = with_editor_lines(text, source)
    digits = len(str(editor_line(source, max(lines))))
    return text, [row for line in sorted(lines) for row in excerpt(source, line, digits=digits)]


class Error(Exception):
    """The base of every error that ptxlab raises."""


class CompileError(Error):
    """A mistake in a kernel's source."""

    def __init__(
        self, message: str, line: int | None = None, column: int | None = None, source: str | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.line = line
        self.column = column
        self.source = source

    def __str__(self) -> str:
        return render("error", self.message, self.source, self.line, self.column)


class ArgumentError(Error):
    """An argument, flag or launch shape that does not suit the kernel."""


class BackendError(Error):
    """No GPU, no toolchain, or an instruction that is not simulated."""


class LaunchError(Error):
    """A launch that stopped early. `findings` starts with the cause; `stdout` is what it had printed."""

    def __init__(self, findings: list[Finding], source: str | None = None, stdout: str = "") -> None:
        super().__init__(findings)
        self.findings = findings
        self.source = source
        self.stdout = stdout

    def __str__(self) -> str:
        return "\n".join(finding.render(self.source) for finding in self.findings)


class KernelWarning(UserWarning):
    """A launch ran to its end, with findings."""
