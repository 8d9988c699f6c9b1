"""Plain PTX: written by hand, or by another compiler."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from pathlib import PureWindowsPath

from ptxlab import toolchain
from ptxlab.base.errors import CompileError
from ptxlab.base.info import KernelInfo
from ptxlab.frontend.unit import Unit
from ptxlab.ptx import checker, header
from ptxlab.ptx.parser import parse
from ptxlab.ptx.tree import Directive, Instruction, Module, walk

# A file's name and a line of it.
Place = tuple[str, int]

_MAX_INLINING = 64


def read(source: str, arch: str | None) -> Unit:
    text = header.add_header(source, arch)
    try:
        module = parse(text)
        warnings = checker.check(module, text, arch, lambda: _assemble_all(text, module))
    except CompileError as error:
        added = (len(text) - len(source)) * (error.line == 1)
        raise CompileError(error.message, error.line, error.column and max(1, error.column - added), source) from None
    info = KernelInfo("", "", "ptx", source, [], warnings=warnings)
    for instruction, places in locations(module):
        info.source_lines[instruction.line] = instruction.line
        if places:
            ends = dict.fromkeys((places[0], places[-1]))  # a Windows path splits at either slash
            info.origins[instruction.line] = "from " + ", inlined at ".join(
                f"{PureWindowsPath(f).name}:{n}" for f, n in ends
            )
    # ptxas refuses anything but ASCII, even in a comment.
    return Unit(text.encode("ascii", "replace").decode(), module, info)


def check_inline_asm(module: Module, ptx: str, info: KernelInfo) -> None:
    """Otherwise the simulator would run an instruction that every GPU refuses."""
    try:
        checker.check(module, ptx, assemble=lambda: _assemble_all(ptx, module))
    except CompileError as error:
        line = info.source_lines.get(error.line or 0)
        raise CompileError(f"in the PTX made from this source: {error.message}", line) from None


def _assemble_all(text: str, module: Module) -> None:
    """Raises what ptxas objects to. It reads every function, whichever entry it is asked for."""
    toolchain.assemble(text, next((each.name for each in module.functions.values() if each.is_entry), ""))


def tie_lines(module: Module, info: KernelInfo, is_source: Callable[[str], bool], library: re.Pattern[str]) -> None:
    """Fill in what `info` knows of lines, from a compiler's `.loc`. The last two arguments judge a file's name."""
    latest = None
    for instruction, places in locations(module):
        own = [index for index, (file, _) in enumerate(places) if is_source(file)]
        latest = places[own[0]][1] if own else None if places else latest
        if latest is not None:
            info.source_lines[instruction.line] = latest
        # What a finding adds to its own line: the place in another file of the user's, and the calls that led there.
        inner = [place for place in places[: own[0] if own else None] if not library.search(place[0])]
        elsewhere = [(PureWindowsPath(file).name, line) for file, line in (inner if own else inner or places)[:1]]
        if elsewhere and not own:
            info.header_lines[instruction.line] = f"line {elsewhere[0][1]} of {elsewhere[0][0]}"
            if not inner:
                info.library_lines.add(instruction.line)
        others = [f"in {file}:{line}" for file, line in elsewhere]
        callers = dict.fromkeys(f"called from line {places[at][1]}" for at in own[1:] if places[at] != places[own[0]])
        if others or callers:
            info.origins[instruction.line] = ", ".join([*others, *callers])


def locations(module: Module) -> Iterator[tuple[Instruction, list[Place]]]:
    """Each instruction, with the place that `.loc` gives it and then the calls that it was inlined at."""
    directives = [item for item in module.items if isinstance(item, Directive) and item.name == "file"]
    files = {directive.arguments[0]: directive.arguments[1].strip('"') for directive in directives}
    for function in module.functions.values():
        chains: dict[tuple[str, ...], list[Place]] = {}
        current: list[Place] = []
        for statement in walk(function.body or []):
            if isinstance(statement, Instruction):
                yield statement, current
            elif isinstance(statement, Directive) and statement.name == "loc":
                here, caller = statement.arguments[:3], statement.arguments[6:]
                outer = chains.get(caller) or _place(files, caller)
                current = chains[here] = _place(files, here) + outer[-_MAX_INLINING:]


def _place(files: dict[str, str], position: tuple[str, ...]) -> list[Place]:
    """Nothing for line 0, which compilers give to code that has no line."""
    known = position and position[0] in files and position[1] != "0"
    return [(files[position[0]], int(position[1]))] if known else []
