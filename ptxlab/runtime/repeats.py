"""The short path for an unchecked launch on GPU arrays that is like an earlier one in all but their addresses."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ptxlab import gpu
from ptxlab.base.errors import ArgumentError
from ptxlab.launch.expressions import free_names
from ptxlab.launch.plan import Buffer, Launch, finish
from ptxlab.launch.result import Execution
from ptxlab.runtime import backends

MAX_REMEMBERED = 64


class Recognised(NamedTuple):
    key: object  # all that checking the arguments depends on
    buffers: list[Buffer]
    arguments: int


@dataclass
class Repeat:
    launch: Launch  # with no buffers, so that it keeps no array alive
    first: Execution

    def run(self, call: Recognised) -> Execution:
        launch, run = copy.copy(self.launch), copy.copy(self.first)
        launch.buffers = call.buffers
        outcome = finish(gpu.execute(launch))
        run.findings, run.stdout, run.time_ms = [], outcome.stdout, outcome.time_ms
        return run


def recognise(
    args: Sequence[Any], grid: Any, block: Any, shared: Any, timeout: Any, cluster: Any = None
) -> Recognised | None:
    """None unless every argument is a number or an array on a GPU."""
    key: list[object] = [repr((grid, block, shared, timeout, cluster))]  # `repr` tells 1 from 1.0, and 0.0 from -0.0
    buffers = []
    for value in args:
        kind = type(value)
        if kind is int or kind is bool:
            key.append(value)
        elif kind is float:
            key.append(value.hex())
        elif isinstance(value, np.generic):
            key.append((value.dtype, value.tobytes()))
        else:
            try:
                found = None if isinstance(value, np.ndarray) else gpu.device_array(value)
            except ArgumentError:
                return None  # the long path says which parameter it is
            if found is None:
                return None
            key.append((found[1], found[2], found[0].read_only))
            buffers.append(Buffer(found[0]))
    return Recognised(tuple(key), buffers, len(args)) if buffers else None


def remember(repeats: dict[object, Repeat], call: Recognised, result: backends.Result) -> None:
    launch = copy.copy(result.launch)
    left_off = [param for param in launch.info.params if param.kind != "const"][call.arguments :]
    if launch.variables or any(param.default and free_names(param.default) for param in left_off):
        return  # it may have another value next time
    if len(repeats) >= MAX_REMEMBERED:
        repeats.clear()
    launch.buffers = []
    repeats[call.key] = Repeat(launch, result.run)
