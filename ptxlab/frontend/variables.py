"""A module's variables and a kernel's arrays, with the names and types that the source gave them."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from ptxlab.base.info import ArrayInfo, KernelInfo, ModuleVariable
from ptxlab.ptx import flow
from ptxlab.ptx.depot import split_depot
from ptxlab.ptx.layout import initial_bytes, scalar_type, size_of
from ptxlab.ptx.symbols import cpp_name, is_library
from ptxlab.ptx.tree import Address, Instruction, Module, Variable, walk
from ptxlab.ptx.types import TYPES

if TYPE_CHECKING:
    from ptxlab.toolchain.dwarf import Declaration, Declarations

_COMPILERS_OWN = ("$", "__unnamed_", "__cudart_", "__const_", "__const.")
_MOST_PADDING = 31  # bytes between two objects of a depot


def module_variables(module: Module, arrays: Mapping[str, ArrayInfo]) -> list[ModuleVariable]:
    """Those that the host can read and write. It cannot know the first value of one that starts as an address."""
    found = [
        each
        for each in module.items
        if isinstance(each, Variable)
        and each.space in ("const", "global")
        and each.linkage != "extern"
        and each.count is None
        and each.type in TYPES
        and size_of(each)
        and not any(flow.names_in(each.initializer))
        and not each.name.startswith(_COMPILERS_OWN)
        and not is_library(each.name)
    ]
    names = Counter(cpp_name(each.name).name for each in found)
    variables = []
    for each in found:
        name, known = cpp_name(each.name), arrays.get(each.name)
        dtype = known.declared if known and known.declared is not None else _ptx_dtype(each)
        dtype = dtype if dtype.itemsize == size_of(each) else _ptx_dtype(each)
        initial = None if each.initializer is None else initial_bytes(each).tobytes()
        is_typed = each.type != "b8" or bool(known and known.declared is not None)
        unique = name.name if names[name.name] == 1 else name.qualified
        variables.append(ModuleVariable(unique, each.name, each.space, dtype, initial, is_typed))
    return variables


def _ptx_dtype(variable: Variable) -> np.dtype:
    element = TYPES[variable.type].dtype
    count = size_of(variable) // element.itemsize
    inner = [*(extent or 1 for extent in variable.shape[1:]), *[variable.vector] * (variable.vector > 1)]
    shape = (count // int(np.prod(inner)), *inner) if variable.shape else tuple(inner)
    return np.dtype((element, shape)) if shape else element


def name_arrays(module: Module, declarations: Declarations, info: KernelInfo) -> None:
    """Fill `info.arrays`, for every variable outside registers."""
    by_name = {cpp_name(symbol).signature: each for symbol, each in declarations.variables.items()}
    locals_of = {cpp_name(symbol).signature: each for symbol, each in declarations.locals.items()}
    inner = [each for function in module.functions.values() for each in walk(function.body or [])]
    bodies = [flow.flatten(each) for each in module.functions.values() if _may_need_tracing(each.body or [], info)]
    objects = [each for body in bodies for each in split_depot(body)]
    accesses: defaultdict[str, list[Instruction]] = defaultdict(list)
    for body in bodies:
        for symbol, instruction in _accesses(body):
            accesses[symbol].append(instruction)
    for variable in (*module.items, *inner):
        if (
            isinstance(variable, Variable)
            and variable.space in ("const", "global", "shared")
            and variable.type in TYPES
        ):
            name = cpp_name(variable.name)
            statics = (each for each in locals_of.get(name.scope, ()) if each.name == name.name)
            known = by_name.get(name.signature) or next(
                (each for each in statics if each.dtype.itemsize == size_of(variable)), None
            )
            info.arrays[variable.name] = _array(name.name, variable, known, accesses[variable.name])
    candidates = [each for function in declarations.locals.values() for each in function if each.in_memory]
    source, taken = info.source.split("\n"), Counter[int]()
    for variable in objects:
        lines = {info.source_lines.get(each.line, 0) for each in accesses[variable.name]}
        known = _local_behind(variable, [source[n - 1] for n in lines if 0 < n <= len(source)], candidates, taken)
        info.arrays[variable.name] = _array(
            known.name if known else variable.name, variable, known, accesses[variable.name]
        )


def _may_need_tracing(body: list, info: KernelInfo) -> bool:
    return info.language == "numba" or any(
        isinstance(each, Variable) and each.space in ("local", "shared") for each in walk(body)
    )


def _array(name: str, variable: Variable, known: Declaration | None, accesses: list[Instruction]) -> ArrayInfo:
    dynamic = variable.space == "shared" and None in variable.shape
    size = size_of(variable)
    if known is None or not known.dtype.itemsize or not (dynamic or known.dtype.itemsize <= size):
        # A compiler declares every array as bytes, but the instructions that touch one show what it holds.
        types = [TYPES[each.modifiers[-1]] for each in accesses if each.modifiers[-1] in TYPES]
        type_ = min(types, key=lambda each: (each.size, each.kind != "f"), default=TYPES[variable.type])
        type_ = type_ if variable.type == "b8" and not size % type_.size else TYPES[variable.type]
        return ArrayInfo(name, type_.name, None if dynamic else (size // type_.size,) * bool(variable.shape))
    dtype = known.dtype
    type_ = scalar_type(dtype) or TYPES["b8"]
    parts = dtype.base.itemsize // type_.size
    return ArrayInfo(name, type_.name, None if dynamic else dtype.shape + (parts,) * (parts > 1), dtype)


def _local_behind(
    variable: Variable, lines: list[str], candidates: list[Declaration], taken: Counter[int]
) -> Declaration | None:
    """An optimised build does not say which local lies where: take the one of that size that these lines name most."""

    def mentions(local: Declaration) -> int:
        return sum(local.name in re.findall(r"\w+", line) for line in lines)

    fitting = [each for each in candidates if 0 <= size_of(variable) - each.dtype.itemsize <= _MOST_PADDING]
    named = [each for each in fitting if mentions(each)]
    # Objects lie in the order of their declarations, which settles a tie.
    best = min(named, key=lambda each: (-mentions(each), taken[id(each)], -each.dtype.itemsize), default=None)
    taken[id(best)] += 1
    return best


def _accesses(body: flow.Body) -> Iterator[tuple[str, Instruction]]:
    """Each memory instruction whose address is computed from a variable's, with that variable."""
    bases: defaultdict[str, set[str]] = defaultdict(set)
    for instruction in body.instructions:
        addresses = [each for each in instruction.operands if isinstance(each, Address)]
        names = [name for each in addresses for name in flow.names_in(each)] if addresses else flow.reads(instruction)
        found = set().union(*(bases[name] if name in body.registers else {name} for name in names))
        if addresses:
            yield from ((symbol, instruction) for symbol in found)
        else:
            for name in flow.writes(instruction):
                bases[name] |= {symbol for symbol in found if not symbol.startswith("%")}
