"""Plain PTX: written by hand, or by another compiler."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import PureWindowsPath

from ptxlab.errors import CompileError, did_you_mean
from ptxlab.frontend.usage import read_usage
from ptxlab.info import KernelInfo
from ptxlab.ptx import checker, header
from ptxlab.ptx.parser import parse
from ptxlab.ptx.tree import Directive, Function, Instruction, Module, walk

# A file's name and a line of it.
Place = tuple[str, int]

_MAX_INLINING = 64


def read(source: str, arch: str | None, entry: str | None) -> tuple[str, Module, KernelInfo]:
    text = header.add_header(source, arch)
    try:
        module = parse(text)
        warnings = checker.check(module, text, arch, lambda: assemble_all(text, module))
    except CompileError as error:
        added = (len(text) - len(source)) * (error.line == 1)
        raise CompileError(error.message, error.line, error.column and max(1, error.column - added), source) from None
    function = choose_entry(module, entry)
    params, covered = read_usage(function)
    info = KernelInfo(demangle(function.name), function.name, "ptx", source, params, warnings=warnings, covered=covered)
    for instruction, places in locations(module):
        info.source_lines[instruction.line] = instruction.line
        if places:
            ends = dict.fromkeys((places[0], places[-1]))  # a Windows path splits at either slash
            info.origins[instruction.line] = ", inlined at ".join(f"{PureWindowsPath(f).name}:{n}" for f, n in ends)
    # ptxas refuses anything but ASCII, even in a comment.
    return text.encode("ascii", "replace").decode(), module, info


def assemble_all(text: str, module: Module) -> None:
    """Raises what ptxas objects to. It reads every function, whichever entry it is asked for."""
    from ptxlab import toolchain

    toolchain.assemble(text, next((each.name for each in module.functions.values() if each.is_entry), ""))


def choose_entry(module: Module, wanted: str | None) -> Function:
    entries = [function for function in module.functions.values() if function.is_entry]
    if wanted is None:  # including CUB adds an empty kernel of its own
        matches = [entry for entry in entries if demangle(entry.name) != "EmptyKernel"] or entries
    else:
        matches = [e for e in entries if e.name == wanted] or [e for e in entries if demangle(e.name) == wanted]
    if len(matches) == 1:
        return matches[0]
    if not entries:
        raise CompileError("there is no kernel here: one is an `.entry` in PTX, and a `__global__` function in CUDA")
    short = [demangle(entry.name) for entry in entries]
    names = [name if short.count(name) == 1 else entry.name for name, entry in zip(short, entries, strict=True)]
    if matches:
        raise CompileError(f"there are several kernels ({', '.join(names)}); choose one with `--entry` or `entry=`")
    hint = did_you_mean(str(wanted), names) or f"; choose from {', '.join(names)}"
    raise CompileError(f"there is no kernel `{wanted}`{hint}")


def demangle(symbol: str) -> str:
    """A C++ function's own name, without namespaces, template arguments and parameters."""
    start = re.match(r"_Z(N?)", symbol)
    name, position = symbol, start.end() if start else len(symbol)
    while start and (part := re.compile(r"L?([0-9]{1,4})").match(symbol, position)):
        position = part.end() + int(part[1])
        name = symbol[part.end() : position]
        if not start[1]:
            break
    return name if name.isidentifier() else symbol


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
