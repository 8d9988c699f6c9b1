"""A compiled source, which may hold several kernels."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ptxlab.base.errors import CompileError
from ptxlab.base.info import KernelInfo, ModuleVariable, Param
from ptxlab.frontend.usage import read_usage
from ptxlab.frontend.variables import module_variables
from ptxlab.ptx import flow, symbols
from ptxlab.ptx.tree import Module


@dataclass
class Unit:
    ptx: str
    module: Module
    info: KernelInfo  # what holds for all its kernels; of builder source, the one kernel's own
    aliases: dict[str, str] = field(default_factory=dict)  # a template's instance as it was asked for -> its symbol
    as_declared: Callable[[str, list[Param]], list[Param]] = lambda entry, params: params

    @functools.cached_property
    def kernels(self) -> list[str]:
        return [self.info.name] if self.info.language == "builder" else list(symbols.kernels(self.module))

    @functools.cached_property
    def variables(self) -> list[ModuleVariable]:
        return [] if self.info.language == "builder" else module_variables(self.module, self.info.arrays)

    def has(self, entry: str) -> bool:
        return bool(symbols.find_entries(self.module, self.aliases.get(entry, entry)))

    def describe(self, entry: str | None) -> KernelInfo:
        if self.info.language == "builder":
            if entry not in (None, self.info.name, self.info.entry):
                raise CompileError(f"there is no kernel `{entry}`: the kernel is the last `def`, `{self.info.name}`")
            return self.info
        source = self.info.source
        if not self.kernels and (template := re.search(r"template\s*<[^;{}]*__global__", source)):
            message = 'a template makes no kernel until it is instantiated; name one, as in `--entry "k<float>"`'
            raise CompileError(message, source.count("\n", 0, template.start()) + 1, source=source)
        function = symbols.choose_entry(self.module, entry and self.aliases.get(entry, entry))
        guessed, covered = read_usage(function)
        params = self.as_declared(function.name, guessed)
        covered = next((new.name for old, new in zip(guessed, params, strict=True) if old.name == covered), None)
        used = flow.reached_names(self.module, function) if self.variables else ()
        names = {param.name for param in params}
        variables = [
            replace(each, name="::" * (each.name in names) + each.name, used=each.symbol in used)
            for each in self.variables
        ]
        name = symbols.cpp_name(function.name).name
        return replace(self.info, name=name, entry=function.name, params=params, covered=covered, globals=variables)
