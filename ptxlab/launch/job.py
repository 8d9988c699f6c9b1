"""A launch that has passed its checks, before a back end is chosen for it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection
from dataclasses import dataclass

from ptxlab.base.errors import ArgumentError
from ptxlab.base.info import KernelInfo
from ptxlab.launch.arguments import Arguments, DeviceArray, entry_params
from ptxlab.launch.buffers import Download, lay_out
from ptxlab.launch.casting import describe
from ptxlab.launch.plan import Argument, Launch, Structure
from ptxlab.launch.shape import LaunchShape
from ptxlab.launch.structs import Packed
from ptxlab.ptx.tree import Module


@dataclass
class Job:
    ptx: str
    module: Module
    info: KernelInfo
    arguments: Arguments
    shape: LaunchShape
    timeout: float | None
    tracked: Collection[str] = ()  # the arrays whose never-written elements are wanted

    @property
    def on_device(self) -> bool:
        return any(isinstance(argument, DeviceArray) for argument in self.arguments.arrays.values())

    def launch(self, download: Download | None = None) -> Launch:
        """With `download`, every buffer is on the host."""
        pointers, buffers = lay_out(self.arguments.arrays, download, self.tracked)

        def argument(name: str) -> Argument:
            value = self.arguments.values[name] if name in self.arguments.values else pointers[name]
            if isinstance(value, Packed):
                return Structure(bytes(value.data), {at: pointers[each.name] for at, (each, _) in value.arrays.items()})
            return value

        arguments = [argument(param.name) for param in entry_params(self.info)]
        variables = {param.symbol: pointers[name] for name, param in self.arguments.params.items() if param.symbol}
        grid, block, shared = self.shape.grid, self.shape.block, self.shape.shared
        return Launch(
            self.ptx, self.module, self.info, grid, block, shared, arguments, buffers, self.timeout, variables
        )


def check_timeout(timeout: float | None) -> float | None:
    """The limit in seconds, or None for no limit."""
    if timeout is not None and not (isinstance(timeout, float | numbers.Real) and timeout > 0):
        raise ArgumentError(f"timeout is a number of seconds above 0, or None, and got {describe(timeout)}")
    return None if timeout is None or math.isinf(timeout) else float(timeout)
