"""A launch on host arrays. It runs in the worker process, where nothing that it does can harm the notebook."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ptxlab.gpu.job import Call, Job, Slices
from ptxlab.gpu.supervisor import Worker, with_worker
from ptxlab.launch.plan import Buffer, Outcome, Steps

_ALIGNMENT = 64


def execute(call: Call, buffers: Sequence[Buffer], ordinal: int, timeout: float | None) -> Steps[Outcome]:
    regions, size = _lay_out(buffers)

    def task(worker: Worker) -> Steps[Outcome]:
        with worker.arena.reserve(size) as (key, memory):
            for region, buffer in zip(regions, buffers, strict=True):
                assert isinstance(buffer.data, np.ndarray)
                memory[region.before] = buffer.data.data
            time_ms, stdout = yield from worker.ask(Job(ordinal, call, (key, size), regions), timeout)

            def read(part: slice) -> np.ndarray:
                return np.frombuffer(memory, np.uint8)[part].copy()

            written = {index: read(region.written).view(bool) for index, region in enumerate(regions) if region.written}
            return Outcome([read(region.after) for region in regions], time_ms, stdout, written=written)

    return with_worker(task)


def _lay_out(buffers: Sequence[Buffer]) -> tuple[list[Slices], int]:
    end = 0

    def take(size: int) -> slice:
        nonlocal end
        start = end + -end % _ALIGNMENT
        end = start + size
        return slice(start, end)

    regions = [
        Slices(take(buffer.data.size), take(buffer.data.size), take(buffer.data.size) if buffer.track_writes else None)
        for buffer in buffers
    ]
    return regions, max(end, 1)
