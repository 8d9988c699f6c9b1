"""Everything that ptxlab reports, and the one routine that prints it beside the line it is about."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

Dim3 = tuple[int, int, int]
Severity = Literal["error", "warning"]

_EXCERPT_WIDTH = 160


def render(label: str, message: str, source: str | None, line: int | None, column: int | None = None) -> str:
    """`label: message`, then the line of `source`, with a caret under `column`. Lines and columns count from 1."""
    text = f"{label}: {message}" if line is None else f"line {line}: {label}: {message}"
    lines = source.split("\n") if source else []
    if line is None or not 1 <= line <= len(lines):
        return text
    start = max(0, (column or 0) - _EXCERPT_WIDTH // 2) if len(lines[line - 1]) > _EXCERPT_WIDTH else 0
    excerpt = lines[line - 1][start : start + _EXCERPT_WIDTH].replace("\t", " ").rstrip()
    text += f"\n  {line} | {excerpt}"
    if column:
        text += f"\n  {' ' * len(str(line))} | {' ' * (column - 1 - start)}^"
    return text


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
        threads = f" ({self.count:,} threads)" if self.count > 1 else ""
        return render(f"{self.severity} ({self.kind})", self.message + threads, source, self.line)

    def __str__(self) -> str:
        return self.render()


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
