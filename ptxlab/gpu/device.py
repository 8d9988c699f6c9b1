"""One GPU: its context, memory and module cache, and running a kernel on it to its end."""

from __future__ import annotations

import functools
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ptxlab.base.errors import BackendError
from ptxlab.gpu import faults, textures
from ptxlab.gpu.capture import Printed, capture
from ptxlab.gpu.driver import api, call, describe, elapsed_ms
from ptxlab.gpu.faults import DriverError
from ptxlab.gpu.function import Image, LoadedKernel
from ptxlab.gpu.job import Call

MAX_MODULES = 32

_SPIN_SECONDS = 0.001  # a short kernel ends sooner than a sleep would
_MAX_PAUSE_SECONDS = 0.005
_NOTHING_PRINTED = Printed()


class Device:
    """Use it inside `with device:`, which makes its context current, and frees what was allocated as it ends."""

    def __init__(self, ordinal: int) -> None:
        self.info = describe(ordinal)
        # The primary context is the one that CuPy and PyTorch use. It is held until the process ends.
        self._context = call(api.cuDevicePrimaryCtxRetain, call(api.cuDeviceGet, ordinal))
        self._stream = api.CUstream(0)
        self._images: OrderedDict[tuple[str, frozenset[str]], Image] = OrderedDict()
        self._allocations: list[int] = []
        self._running = False  # a kernel was started, and has not been seen to end
        self._lock = threading.Lock()
        with self:
            self._start, self._end = call(api.cuEventCreate, 0), call(api.cuEventCreate, 0)

    def __enter__(self) -> Device:
        self._lock.acquire()
        try:
            call(api.cuCtxPushCurrent, self._context)
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        try:
            while self._allocations and not self._running:  # freeing would wait for the kernel
                call(api.cuMemFree, self._allocations.pop())
        except DriverError:
            if error[0] is None:
                raise
        finally:
            self._lock.release()
            api.cuCtxPopCurrent()  # its status could only repeat a fault

    def require_idle(self) -> None:
        """Most driver calls would wait, deaf to Ctrl-C, for a kernel that an earlier launch gave up on."""
        # The stream is asked, as Ctrl-C may have come before the event that marks the kernel's end was recorded.
        if self._running and not self._has_ended(api.cuStreamQuery, self._stream):
            raise BackendError(f"an earlier kernel is still running on the GPU; wait for it, or {faults.RESTART}")

    def allocate(self, sizes: Sequence[int]) -> list[int]:
        addresses = []
        try:
            for size in sizes:
                addresses.append(int(call(api.cuMemAlloc, max(size, 1))))
                self._allocations.append(addresses[-1])
        except DriverError as error:
            if error.code != faults.OUT_OF_MEMORY:
                raise
            free = call(api.cuMemGetInfo) + sum(sizes[: len(addresses)])
            raise faults.out_of_memory(sum(sizes), free, self.info) from None
        return addresses

    def upload(self, address: int, data: np.ndarray) -> None:
        """The copy may still be under way on return, ahead of later work on the default stream."""
        if data.nbytes:
            call(api.cuMemcpyHtoD, address, data.ctypes.data, data.nbytes)

    def download(self, address: int, data: np.ndarray) -> None:
        if data.nbytes:
            call(api.cuMemcpyDtoH, data.ctypes.data, address, data.nbytes)

    def function(self, launch: Call) -> LoadedKernel:
        """The launch's kernel, with the `.global` variables that the host does not hold as they are initialised."""
        key = launch.ptx, frozenset(symbol for symbol, _ in launch.variables)
        if key in self._images and self._images[key].has_state:
            self._images.pop(key).unload()
        if key not in self._images:
            if len(self._images) >= MAX_MODULES:
                self._images.popitem(last=False)[1].unload()
            self._images[key] = Image(*key, self.info)
        self._images.move_to_end(key)
        return self._images[key].function(launch.entry)

    def run(
        self, function: LoadedKernel, launch: Call, addresses: Sequence[int], timeout: float | None = None
    ) -> tuple[float | None, str]:
        """Run the kernel on the default stream, and return its time in milliseconds and what it printed."""
        with textures.objects(launch, addresses) as launch:
            function.prepare(launch, addresses)
            if function.prints:
                with capture() as printed:
                    fault = self._run(function, launch, timeout)
            else:
                fault, printed = self._run(function, launch, timeout), _NOTHING_PRINTED
            if fault is not None:
                raise faults.kernel_fault(fault, printed.stdout, printed.stderr)
        return elapsed_ms(self._start, self._end), printed.stdout

    def _run(self, function: LoadedKernel, launch: Call, timeout: float | None) -> DriverError | None:
        call(api.cuEventRecord, self._start, self._stream)
        try:
            self._start_kernel(function, launch)
            call(api.cuEventRecord, self._end, self._stream)
            self._wait(timeout)
            if function.prints:
                call(api.cuCtxSynchronize)  # which is when the driver prints
        except DriverError as error:
            if error.code not in faults.KERNEL_FAULTS:
                raise
            self._running = False
            api.cuCtxSynchronize()  # it prints a failed assertion, and returns the same fault
            return error
        return None

    def _start_kernel(self, function: LoadedKernel, launch: Call) -> None:
        self._running = True  # first, since Ctrl-C can come just as the driver returns
        try:
            function.start(launch, self._stream)
        except Exception:
            self._running = False
            raise

    def _wait(self, timeout: float | None) -> None:
        """Poll, because a blocking call could be ended neither by Ctrl-C nor by another thread."""
        begun = time.monotonic()
        while not self._has_ended(api.cuEventQuery, self._end):
            waited = time.monotonic() - begun
            if timeout is not None and waited > timeout:
                raise faults.timed_out(timeout)
            if waited > _SPIN_SECONDS:
                time.sleep(min(waited / 20, _MAX_PAUSE_SECONDS))

    def _has_ended(self, query: Callable[[Any], Any], handle: Any) -> bool:
        (status,) = query(handle)
        if status == faults.NOT_READY:
            return False
        self._running = False
        if status:
            raise DriverError(query.__name__, int(status), status.name)
        return True


@functools.cache
def open_device(ordinal: int) -> Device:
    return Device(ordinal)
