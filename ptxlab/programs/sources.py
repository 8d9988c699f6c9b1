"""A program's source files, and places in them."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ptxlab import toolchain
from ptxlab.base.errors import Error
from ptxlab.toolchain.cuda import MAX_SOURCE_BYTES
from ptxlab.toolchain.flags import CudaFlags

HOST_SUFFIXES = (".cpp", ".cc", ".cxx", ".c")

_NOT_CODE = re.compile(r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n]){1,4}'""", re.DOTALL)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([^"\n]+)"', re.MULTILINE)
_MAIN = re.compile(r"(?:\b(?:int|int32_t|auto|signed)\s+|^)main\s*\([^;{}]{0,400}\)[^;{}()]{0,400}\{", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class SourceFile:
    name: str  # as it was typed; empty for a cell
    text: str
    suffix: str = ".cu"
    folder: Path | None = None  # where its `#include` looks first

    @property
    def compiled_as(self) -> str:
        """Its `__FILE__`. ptxas takes nothing but ASCII."""
        return re.sub(r"[^\w ./+=@-]", "_", self.name, flags=re.ASCII) or toolchain.SOURCE_NAME


@dataclass(frozen=True)
class Place:
    file: SourceFile
    line: int | None = None
    is_among_files: bool = False

    def __str__(self) -> str:
        if self.line is None:
            return "an unknown line"
        return f"line {self.line}" + f" of {self.file.name}" * self.is_among_files

    @property
    def code(self) -> str:
        return "".join(self.file.text.split("\n")[self.line - 1 : self.line]) if self.line else ""


def has_main(text: str, arch: str | None, flags: CudaFlags) -> bool:
    """Whether a source is a program. One that hides its `main` from NVRTC was written to give a kernel."""
    codes = (_NOT_CODE.sub(" ", each) for each in itertools.chain([text], _included(text, flags)))
    if (main := next(filter(None, map(_MAIN.search, codes)), None)) is None:
        return False
    before = main.string[: main.start()]
    is_conditional = len(re.findall(r"(?m)^[ \t]*#[ \t]*if", before)) > len(
        re.findall(r"(?m)^[ \t]*#[ \t]*endif", before)
    )
    try:
        return not (is_conditional and toolchain.is_device_code(text, arch, flags))
    except Error:
        return True


def _included(text: str, flags: CudaFlags) -> Iterator[str]:
    """A series of exercises may share one file with the `main`."""
    for name in _INCLUDE.findall(text):
        paths = (folder / name for folder in (*flags.folders, Path.cwd()))
        if path := next(filter(os.path.isfile, paths), None):
            with path.open(encoding="ascii", errors="replace") as file:
                yield file.read(MAX_SOURCE_BYTES)
