"""A launch that something else has set up and run: a whole program, or a Triton or Numba call."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ptxlab.base.errors import LaunchError
from ptxlab.launch.buffers import any_byte, array_of
from ptxlab.launch.plan import Launch
from ptxlab.ptx.types import type_name
from ptxlab.runtime.backends import Result
from ptxlab.runtime.compiled import CompiledKernel
from ptxlab.trials.report import Output, Report, Setup

_ARRAYS_SHOWN = 12


@dataclass(repr=False)
class Recording:
    kernel: CompiledKernel
    launch: Launch  # with the arrays as they were before
    outcome: Result | LaunchError
    backend: str = "sim"
    schedule: int | None = None

    def __repr__(self) -> str:
        return str(self.outcome) if isinstance(self.outcome, LaunchError) else repr(self.outcome.run)

    def report(self) -> Report:
        kernel, launch, outcome = self.kernel, self.launch, self.outcome
        report = Report(kernel, Setup({}, {}, launch.shape), launch, self.backend)
        if isinstance(outcome, LaunchError):
            report.error = outcome
            return report
        report.run, stored = outcome.run, {each.name for each in kernel.info.params if each.stored or each.atomic}
        for pointer in launch.pointers:
            buffer, after = launch.buffers[pointer.buffer], outcome.outcome.buffers[pointer.buffer]
            if after is None or not isinstance(buffer.data, np.ndarray) or len(report.outputs) == _ARRAYS_SHOWN:
                continue
            if pointer.name not in stored and np.may_share_memory(buffer.data, after):
                continue
            was_fresh = buffer.written is not None and not buffer.written.any()
            unwritten = ~any_byte(pointer, outcome.outcome.written[pointer.buffer]) if was_fresh else None
            arrays = array_of(pointer, buffer.data), array_of(pointer, after)
            changed = any_byte(pointer, buffer.data != after)
            if pointer.name in stored or changed.any() or was_fresh:
                report.outputs[pointer.name] = Output(
                    pointer.name, type_name(pointer.dtype), *arrays, changed, unwritten
                )
        return report
