"""A loaded module, as CUDA has one: several kernels, and variables that last from launch to launch."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ptxlab.base.errors import ArgumentError, did_you_mean
from ptxlab.frontend import Request, Unit, compile_request
from ptxlab.ptx.symbols import cpp_name
from ptxlab.runtime.compiled import CompiledKernel
from ptxlab.runtime.kernel import Kernel, file_request, text_request


class UnknownVariable(ArgumentError, KeyError):
    __str__ = ArgumentError.__str__


class Variables(Mapping[str, np.ndarray]):
    """A module's `__constant__` and `__device__` variables. The arrays are the variables themselves."""

    def __init__(self) -> None:
        self.by_symbol: dict[str, np.ndarray] = {}
        self._symbols: dict[str, str] = {}

    def adopt(self, unit: Unit) -> None:
        for variable in unit.variables:
            if variable.symbol not in self.by_symbol:
                self.by_symbol[variable.symbol] = variable.fresh()
                self._symbols.setdefault(variable.name, variable.symbol)

    def __getitem__(self, name: str) -> np.ndarray:
        qualified = (symbol for symbol in self.by_symbol if cpp_name(symbol).qualified == name)
        if (symbol := self._symbols.get(name) or next(qualified, name)) not in self.by_symbol:
            hint = did_you_mean(str(name), self) or f"; it has {', '.join(self) or 'none'}"
            raise UnknownVariable(f"the module has no variable `{name}` that the host can use{hint}")
        return self.by_symbol[symbol]

    def __setitem__(self, name: str, value: Any) -> None:
        variable = self[name]
        try:
            if variable.dtype.kind in "iu" and np.any(np.mod(value, 1)):
                raise ValueError("it takes whole numbers")
            variable[...] = value
        except (TypeError, ValueError, OverflowError) as error:
            raise ArgumentError(f"`{name}` is {variable.dtype} with shape {variable.shape}: {error}") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._symbols)

    def __len__(self) -> int:
        return len(self._symbols)

    def __repr__(self) -> str:
        return repr(dict(self))


class LoadedModule:
    """`module["name"]` is a `Kernel`, and `module.variables["name"]` a NumPy array."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._unit = compile_request(request)
        self._kernels: dict[str, Kernel] = {}
        self.variables = Variables()
        self.variables.adopt(self._unit)

    def __getitem__(self, name: str) -> Kernel:
        if not isinstance(name, str):
            raise ArgumentError(f"pick a kernel by its name, as in module[{next(iter(self), 'name')!r}]")
        if name not in self._kernels:
            request = replace(self._request, entry=name)
            # An instance of a template that the source does not use is compiled apart, and shares the variables.
            is_new = request.instance is not None and not self._unit.has(name)
            unit = compile_request(request) if is_new else self._unit
            self.variables.adopt(unit)
            self._kernels[name] = Kernel(CompiledKernel(request, unit, self.variables.by_symbol))
        return self._kernels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._unit.kernels)

    def __repr__(self) -> str:
        kernels, variables = ("; ".join(names) or "none" for names in (self, self.variables))
        return f"<ptxlab module, kernels: {kernels}, variables: {variables}>"


def module(
    source: str | bytes | os.PathLike[str],
    arch: str | None = None,
    entry: str | None = None,
    constants: Mapping[str, object] | None = None,
    cuda: bool = False,
    options: Iterable[str | os.PathLike[str]] | None = None,
) -> LoadedModule:
    """Load a source's text, or a `Path` to it, with all its kernels and variables. The rest is as for `compile`."""
    request = file_request if isinstance(source, os.PathLike) else text_request
    return LoadedModule(request(source, arch, entry, constants, cuda, options))
