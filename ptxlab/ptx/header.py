"""Targets and versions: what a module needs, and a header for PTX that has none."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ptxlab.base.errors import CompileError
from ptxlab.ptx import flow, table
from ptxlab.ptx.parser import parse
from ptxlab.ptx.special import SPECIAL_REGISTERS
from ptxlab.ptx.tokens import refuse_if_too_long, without_comments
from ptxlab.ptx.tree import Function, Module

Version = tuple[int, int]

DEFAULT_TARGET = 75
_FIRST_SPECIFIC = 90

_TARGETS_BY_VERSION = {
    (1, 0): "10 11",
    (1, 2): "12 13",
    (2, 0): "20 21",
    (3, 0): "30",
    (3, 1): "35",
    (4, 0): "32 50",
    (4, 1): "37 52",
    (4, 2): "53",
    (5, 0): "60 61 62",
    (6, 0): "70",
    (6, 1): "72",
    (6, 3): "75",
    (7, 0): "80",
    (7, 1): "86",
    (7, 4): "87",
    (7, 8): "89 90",
    (8, 0): "90a",
    (8, 6): "100 100a 101 101a",
    (8, 7): "120 120a",
    (8, 8): "100f 101f 103 103a 103f 120f 121 121a 121f",
    (9, 0): "88 110 110a 110f",
    (9, 4): "107 107a 107f",
}
TARGETS = {f"sm_{name}": version for version, names in _TARGETS_BY_VERSION.items() for name in names.split()}

# What a function's directives need.
DIRECTIVES = {
    "noreturn": (30, (6, 4)),
    **dict.fromkeys(("reqnctapercluster", "explicitcluster", "maxclusterrank"), (90, (7, 8))),
    **dict.fromkeys(("abi_preserve", "abi_preserve_control"), (80, (9, 0))),
    "blocksareclusters": (90, (9, 0)),
    "language": (0, (9, 2)),
    "minperctamemory": (80, (9, 4)),
}


def target_number(target: str) -> int:
    """90 for "sm_90a"."""
    parts = re.fullmatch(r"sm_([0-9]{2,3})[af]?", target)
    if not parts:
        raise CompileError(f"`{target[:40]}` is not a target; write one such as `sm_75` or `sm_90`")
    return int(parts[1])


def lowest_version(target: str) -> Version:
    if target not in TARGETS:
        current = (name for name in TARGETS if name[-1].isdigit() and target_number(name) >= DEFAULT_TARGET)
        known = ", ".join(sorted(current, key=target_number))
        raise CompileError(f"`{target[:40]}` is not a known target; the current ones are {known}")
    return TARGETS[target]


def requirements(module: Module, at_least: int = DEFAULT_TARGET, is_specific: bool = False) -> tuple[str, Version]:
    """The lowest target, sm_75 at least, and the lowest version that the module's functions need."""
    needs = [need for function in module.functions.values() for need in _needs(function)]
    is_specific = is_specific or any(specific for _, _, specific in needs)
    number = max([_FIRST_SPECIFIC if is_specific else DEFAULT_TARGET, at_least, *(number for number, _, _ in needs)])
    target = f"sm_{number}" + "a" * is_specific
    return target, max([lowest_version(target), *(version for _, version, _ in needs)])


def _needs(function: Function) -> Iterator[tuple[int, Version, bool]]:
    yield from ((*DIRECTIVES[each.name], False) for each in function.directives if each.name in DIRECTIVES)
    body = flow.flatten(function)
    for instruction in body.instructions:
        if signature := table.match(instruction, body.registers):
            yield signature.target, signature.version, signature.last_target is not None
        if instruction.opcode in ("mov", "cvt"):
            for name in flow.reads(instruction):
                if name in SPECIAL_REGISTERS and name not in body.registers:
                    yield SPECIAL_REGISTERS[name].target, SPECIAL_REGISTERS[name].version, False


def add_header(text: str, arch: str | None = None) -> str:
    """`text` with the header that it needs, if it has no `.version`. Every line keeps its number."""
    refuse_if_too_long(text)
    if re.search(r"\.version\b", without_comments(text)):
        return text
    provisional = ".version 9.0 .target sm_75 "
    try:
        module = parse(provisional + text)
    except CompileError as error:
        column = error.column and error.column - len(provisional) * (error.line == 1)
        raise CompileError(error.message, error.line, column, text) from None
    lowest, version = requirements(module)
    target = arch or lowest
    major, minor = max(version, lowest_version(target))
    return f".version {major}.{minor} .target {target} .address_size 64 {text}"
