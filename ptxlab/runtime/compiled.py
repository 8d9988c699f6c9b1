"""A compiled kernel as the layers above know it. Users get it behind a `Kernel`."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ptxlab import gpu
from ptxlab.base.errors import ArgumentError, did_you_mean
from ptxlab.frontend import Request, Unit, compile_request
from ptxlab.launch.arguments import Arguments, check_arguments, const_names, entry_params
from ptxlab.launch.buffers import lay_out
from ptxlab.launch.plan import Launch
from ptxlab.launch.result import Run
from ptxlab.launch.shape import LaunchShape, ShapeRules, check_timeout
from ptxlab.launch.tensor_maps import implied_map


class CompiledKernel:
    def __init__(
        self, request: Request, unit: Unit | None = None, variables: Mapping[str, np.ndarray] | None = None
    ) -> None:
        """`variables` are those of the loaded module that the kernel belongs to, by symbol."""
        unit = unit or compile_request(request)
        self._request, self.variables = request, variables or {}
        self.ptx, self.module, self.info = unit.ptx, unit.module, unit.describe(request.entry)
        self.name, self.entry = self.info.name, self.module.functions[self.info.entry]
        self.params = {param.name: param for param in self.info.params}
        self._names = ChainMap(self.info.captured, request.names)  # type: ignore[arg-type]
        self._rules = ShapeRules(self.module, self.entry, self.info.covered)
        if self.info.language != "builder":
            self._rules.check_static_shared(self.info.source, self.entry.line if not request.cuda else None)
        self.last_run: Run | None = None
        self.outputs: dict[str, np.ndarray] = {}

    def __repr__(self) -> str:
        return f"<ptxlab.Kernel {self.name}({', '.join(self.params)})>"

    def specialize(self, consts: Mapping[str, object]) -> CompiledKernel:
        known = const_names(self.info)
        for name in consts:
            if name not in known:
                hint = did_you_mean(name, known) or f"; it has {', '.join(known) or 'none'}"
                raise ArgumentError(f"`{self.name}` has no const parameter `{name}`{hint}")
        request = replace(self._request, names=self._names, consts={**self._request.consts, **consts})
        return CompiledKernel(request, variables=self.variables)

    def check(self, args: Sequence[object]) -> Arguments:
        return check_arguments(self.info, self.entry, args, self._names, gpu.device_array, self.variables)

    def shape(
        self, arguments: Arguments, grid: Any, block: Any, shared: Any, cooperative: bool, cluster: Any = None
    ) -> LaunchShape:
        shape = self._rules.choose(grid, block, shared, arguments.shapes, cluster)
        return replace(shape, cooperative=True) if cooperative else shape

    def bind(
        self, arguments: Arguments, shape: LaunchShape, timeout: float | None, tracked: Collection[str] = ()
    ) -> Launch:
        """All that a back end needs. `tracked` names the arrays whose never-written elements are wanted."""
        pointers, buffers = lay_out(arguments.arrays, tracked=tracked)
        return Launch(
            self.ptx,
            self.module,
            self.info,
            shape.grid,
            shape.block,
            shape.shared,
            arguments=[
                *(arguments.argument(param.name, pointers) for param in entry_params(self.info)),
                *(implied_map(each, pointers[each.array]) for each in self.info.maps),
            ],
            buffers=buffers,
            timeout=check_timeout(timeout),
            variables={param.symbol: pointers[name] for name, param in arguments.params.items() if param.symbol},
            cooperative=shape.cooperative,
            cluster=shape.cluster,
            note=shape.note,
            bytes_moved=arguments.bytes_moved,
        )

    def unfilled_constant(self) -> str | None:
        """A warning about constant memory that the kernel reads, and that nothing can have filled."""
        for each in () if self.variables else self.info.globals:
            if each.space == "const" and each.used and each.initial is None:
                return (
                    f"`{each.name}` is constant memory with no initial value, so it reads as zeros; load the source "
                    f'with `m = ptxlab.module(...)`, and fill `m.variables["{each.name}"]`'
                )
        return None
