"""Source of any of the three languages, turned into PTX text and what is known about it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ptxlab.base.errors import ArgumentError, CellSource, CompileError
from ptxlab.base.source import clean
from ptxlab.frontend import plain
from ptxlab.frontend.unit import Unit
from ptxlab.ptx.header import lowest_version
from ptxlab.ptx.parser import parse


@dataclass(frozen=True)
class Request:
    source: str | bytes
    arch: str | None = None
    entry: str | None = None
    names: Mapping[str, object] = field(default_factory=dict)  # the notebook's
    consts: Mapping[str, object] = field(default_factory=dict)
    cuda: bool = False
    folder: Path | None = None  # of the source's file, where its `#include` looks first
    options: tuple[str, ...] = ()  # nvcc's
    lines_above: int = 0  # in the source's cell

    @property
    def instance(self) -> str | None:
        """The entry, if it is one that the compiler can make of a template."""
        return self.entry if self.cuda and str(self.entry).rstrip().endswith(">") else None


def compile_request(request: Request) -> Unit:
    source = clean(request.source)
    if request.arch is not None:
        _check_arch(request.arch)
    try:
        unit = _compile(source, request)
    except CompileError as error:
        if error.source in (None, source):  # and not PTX that was made from it
            error.source = in_cell(source, request)
        raise error.with_traceback(None) from None  # the compiler's own frames say nothing about the mistake
    unit.info.source = in_cell(unit.info.source, request)
    return unit


def _compile(source: str, request: Request) -> Unit:
    if request.cuda:
        from ptxlab.frontend import cuda  # with its reader of DWARF, which the other languages can do without

        return cuda.read(source, request.arch, request.options, request.folder, request.instance)
    _refuse_cuda(source)
    if request.options:
        raise ArgumentError(
            f"`{request.options[0]}` is an option for CUDA C++; remove it, or add `--cuda` or `cuda=True`"
        )
    return plain.read(source, request.arch) if is_ptx(source) else _build(source, request)


def in_cell(source: str, request: Request) -> str:
    if not request.lines_above:
        return source
    placed = CellSource(source)
    placed.lines_above, placed.is_ptx = request.lines_above, not request.cuda and is_ptx(source)
    return placed


def _check_arch(arch: object) -> None:
    try:
        lowest_version(str(arch))
    except CompileError as error:  # the source is not to blame
        raise ArgumentError(error.message) from None


def is_ptx(source: str) -> bool:
    """PTX starts with a directive, or with a comment that Python does not have."""
    return re.match(r"(?:\s|#[^\n]*)*+(?:\.[a-z]|/[/*](?!(?s:.*)\n[ \t]*def \w+\())", source) is not None


def _refuse_cuda(source: str) -> None:
    if "__global__" not in source or re.search(r"^[ \t]*def \w|\.entry\b", source, re.MULTILINE):
        return
    line = source.count("\n", 0, source.index("__global__")) + 1
    raise CompileError("this is CUDA C++; add `--cuda` to the flags, or pass `cuda=True`", line)


def _build(source: str, request: Request) -> Unit:
    from ptxlab import builder

    ptx, info = builder.build(source, request.arch, request.names, request.consts)
    module = parse(ptx)
    if info.warnings:  # one may be of an instruction that only ptxas can judge
        plain.check_inline_asm(module, ptx, info)
    return Unit(ptx, module, info)
