"""The process that owns the GPU for launches on host arrays. It reads requests from stdin and replies on stdout."""

from __future__ import annotations

import os
import pickle
import queue
import statistics
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import numpy as np

from ptxlab.base.errors import ArgumentError, Error
from ptxlab.gpu import arena, driver
from ptxlab.gpu.device import Device, open_device
from ptxlab.gpu.faults import Refusal
from ptxlab.gpu.job import GREETING, Clock, Job, ListDevices, Open, Reply, Request

Send = Callable[[Clock | Reply], None]

# A kernel is timed again while it has fewer runs than a row's count, and they have taken less than that row's seconds.
_TIMING_BUDGETS = ((3, 0.1), (15, 0.003))


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing which prints can garble a reply
    replies.write(b"\n" + GREETING)

    def send(message: Clock | Reply) -> None:
        replies.write(pickle.dumps(message))
        replies.flush()

    requests: queue.SimpleQueue[Request] = queue.SimpleQueue()
    pipe = os.fdopen(os.dup(0), "rb")
    with open(os.devnull, "rb") as nothing:  # on Windows, loading a DLL can hang while a thread is reading stdin
        os.dup2(nothing.fileno(), 0)
    threading.Thread(target=_listen, args=(pipe, requests), daemon=True).start()
    while True:
        request = requests.get()
        try:
            send(Reply(_answer(request, send)))
        except Error as error:
            send(Reply(error=error, spent=not isinstance(error, Refusal | ArgumentError)))


def _listen(pipe: BinaryIO, requests: queue.SimpleQueue[Request]) -> None:
    """The pipe closes when the notebook ends, however it does. Ending this process then ends any kernel too."""
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:
        os._exit(0)


def _answer(request: Request, send: Send) -> Any:
    count = driver.device_count()
    if isinstance(request, ListDevices):
        return [driver.describe(ordinal) for ordinal in range(count)]
    if request.ordinal >= count:
        raise Refusal(f"there is no GPU number {request.ordinal}: the driver finds {count}, and they count from 0")
    with open_device(request.ordinal) as device:
        return device.info if isinstance(request, Open) else _Launch(device, request, send).run()


class _Launch:
    """The first run gives the results. Later ones start from the same inputs, and what they write or print is lost."""

    def __init__(self, device: Device, job: Job, send: Send) -> None:
        self.device, self.job, self.send = device, job, send
        self.memory = np.frombuffer(arena.attach(*job.arena), np.uint8)
        self.inputs = [self.memory[region.before] for region in job.regions]
        self.addresses = device.allocate([data.size for data in self.inputs])
        self.times: list[float | None] = []

    def run(self) -> tuple[float | None, str]:
        self.device.function(self.job.call)  # compiling must not use up the time for timing
        begun = time.monotonic()
        stdout = self._run_once(self.inputs)
        for address, region in zip(self.addresses, self.job.regions, strict=True):
            self.device.download(address, self.memory[region.after])
        if any(region.written for region in self.job.regions):
            self._find_written()
        while None not in self.times and self._wants_another_time(time.monotonic() - begun):
            self._run_once(self.inputs)
        times = [ms for ms in self.times if ms is not None]
        return statistics.median_low(times) if times else None, stdout

    def _wants_another_time(self, spent: float) -> bool:
        return any(len(self.times) < runs and spent < seconds for runs, seconds in _TIMING_BUDGETS)

    def _run_once(self, inputs: Sequence[np.ndarray]) -> str:
        function = self.device.function(self.job.call)
        self.addresses = function.with_variables(self.job.call, self.addresses)
        for address, data in zip(self.addresses, inputs, strict=True):
            self.device.upload(address, data)
        self.send(Clock.START)
        ms, stdout = self.device.run(function, self.job.call, self.addresses)
        self.send(Clock.STOP)
        self.times.append(ms)
        return stdout

    def _find_written(self) -> None:
        """Run again over inverted outputs: a store changes a byte in one run or the other, whatever it stores."""
        inputs = [~data if region.written else data for data, region in zip(self.inputs, self.job.regions, strict=True)]
        self._run_once(inputs)
        for address, inverted, region in zip(self.addresses, inputs, self.job.regions, strict=True):
            if region.written:
                again = np.empty_like(inverted)
                self.device.download(address, again)
                changed = self.memory[region.after] != self.memory[region.before]
                self.memory[region.written] = changed | (again != inverted)
