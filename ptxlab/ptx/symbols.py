"""C++'s names for the symbols of a module, and the choice of a kernel by any of them."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from ptxlab.base.errors import CompileError, did_you_mean
from ptxlab.ptx.tree import Function, Module

_FILE_SCOPE = re.compile(r"(?:_INTERNAL_\w+|\(anonymous namespace\))::")  # no source can spell these


class CppName(NamedTuple):
    name: str  # reduce
    instance: str  # reduce<float, 256>
    qualified: str  # sums::reduce<float, 256>
    signature: str  # void sums::reduce<float, 256>(float*)
    scope: str = ""  # sums; for a function's static variable, that function's signature


@functools.lru_cache(maxsize=4096)
def cpp_name(symbol: str) -> CppName:
    """A symbol that is not mangled is its own name."""
    if symbol.startswith("_Z"):
        import demangle

        try:
            parts = demangle.signature(symbol)
        except demangle.DemanglingError:
            pass
        else:
            texts = (parts.base_name, parts.qualified_name, parts.demangled, parts.namespace)
            name = parts.base_name.partition("<")[0]
            return CppName(name if name.isidentifier() else symbol, *(_FILE_SCOPE.sub("", text) for text in texts))
    return CppName(symbol, symbol, symbol, symbol)


def is_library(symbol: str) -> bool:
    """Including CUB, Thrust or libcu++ adds kernels and variables of theirs to a module."""
    return cpp_name(symbol).qualified.startswith(("cuda::", "thrust::", "cub::"))


def kernels(module: Module) -> dict[str, Function]:
    """The entries, each by the shortest name that no other has."""
    entries = [function for function in module.functions.values() if function.is_entry]
    entries = [each for each in entries if not is_library(each.name)] or entries
    spellings = [_spellings(entry.name) for entry in entries]
    return {
        next(name for name in own if sum(name in other for other in spellings) == 1 or name == entry.name): entry
        for entry, own in zip(entries, spellings, strict=True)
    }


def find_entries(module: Module, wanted: str) -> list[Function]:
    entries = [function for function in module.functions.values() if function.is_entry]
    return [each for each in entries if each.name == wanted] or [
        each for each in entries if _squeezed(wanted) in map(_squeezed, _spellings(each.name))
    ]


def choose_entry(module: Module, wanted: str | None) -> Function:
    named = kernels(module)
    matches = list(named.values()) if wanted is None else find_entries(module, wanted)
    if len(matches) == 1:
        return matches[0]
    if not named:
        raise CompileError("there is no kernel here: one is an `.entry` in PTX, and a `__global__` function in CUDA")
    names = ", ".join(f"`{name}`" if "," in name else name for name in named)
    if matches:
        raise CompileError(f"there are several kernels ({names}); choose one with `--entry` or `entry=`")
    raise CompileError(f"there is no kernel `{wanted}`{did_you_mean(str(wanted), named) or f'; choose from {names}'}")


def _spellings(symbol: str) -> list[str]:
    name = cpp_name(symbol)
    return [name.name, name.instance, name.qualified, name.signature.removeprefix("void "), symbol]


def _squeezed(name: str) -> str:
    """Without spaces, and without the suffixes that a demangler gives to numbers, as in `256u`."""
    return re.sub(r"\s+|(?<=[<, ]\d)[ul]+\b|(?<=\d\d)[ul]+(?=[,>])", "", str(name))
