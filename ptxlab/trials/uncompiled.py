"""What a kernel's name means once its cell has failed to compile: not the kernel that the cell made before."""

from __future__ import annotations

import builtins
import re
from collections.abc import MutableMapping
from typing import Any, NoReturn

from ptxlab.base.errors import CompileError, Error
from ptxlab.base.source import clean
from ptxlab.ptx.symbols import cpp_name
from ptxlab.runtime.kernel import Kernel

_DEFINITION = re.compile(r"^[ \t]*def[ \t]+(\w+)", re.MULTILINE)
_ENTRY = re.compile(r"\.entry\s+([\w$]+)|__global__\s+(?:void\s+|__launch_bounds__\([^()]*\)\s*)+(\w+)")
_SPOILT = re.compile(r"\b(\w+)\s*\(\s*(?:\w+\s*:|\.param)")  # parameters, with the word before the name misspelt


class Uncompiled:
    """Says so when it is used as a kernel."""

    def __init__(self, name: str, error: Error) -> None:
        self.name = name
        self.reason = f"`{name}` did not compile. Mend its cell, and run that again.\n{error}"

    def __repr__(self) -> str:
        return self.reason

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(Kernel, name):
            raise AttributeError(name)  # IPython and its inspectors ask for all sorts
        raise CompileError(self.reason)

    def __getitem__(self, shape: object) -> NoReturn:
        raise CompileError(self.reason)


def stand_in(names: MutableMapping[str, Any], source: str, entry: str | None, error: Error) -> None:
    """Give the names that `source` would have defined to an `Uncompiled`, unless they hold something else."""
    for name in re.findall(r"\w+", entry.partition("<")[0])[-1:] if entry else _kernel_names(clean(source)):
        is_free = name not in names and not hasattr(builtins, name)
        if is_free or isinstance(names.get(name), Kernel | Uncompiled):
            names[name] = Uncompiled(name, error)


def _kernel_names(source: str) -> set[str]:
    """Read from the text, since it may not parse. A `def` that nothing calls is no helper."""
    code = re.sub(r"#.*", "", source)
    entries = {cpp_name(ptx or cuda).name for ptx, cuda in _ENTRY.findall(code)}
    declared = [*_DEFINITION.findall(code)[-20:], *_SPOILT.findall(code[-20_000:])[-1:]]
    return entries or {
        name for name in declared if name == declared[-1] or len(re.findall(rf"\b{name}\s*\(", code)) < 2
    }
