"""A module loaded into the current context, and its kernels."""

from __future__ import annotations

import ctypes
import itertools
import math
import re
from collections.abc import Collection, Sequence
from typing import Any

from ptxlab.base.errors import Dim3
from ptxlab.gpu import faults
from ptxlab.gpu.driver import api, call
from ptxlab.gpu.faults import DriverError
from ptxlab.gpu.job import Call, DeviceInfo
from ptxlab.gpu.tensor_maps import with_real_maps
from ptxlab.launch.plan import Structure, parameter_bytes
from ptxlab.launch.shape import MAX_PORTABLE_CLUSTER

_DEFAULT_SHARED_LIMIT = 48 * 1024  # more must be opted into
_LOG_SIZE = 16 * 1024

# A `.global` variable, other than the text and tables that compilers keep there.
_GLOBAL_VARIABLE = re.compile(r"(?<![\w:])(?<!\.ptr\s)\.global\b(?![^;=]*\s(?:\$|__unnamed_|__cudart_)[^;=]*=)([^;=]*)")


class Image:
    """A loaded module. `held` are the variables that the host holds, and copies in before each run."""

    def __init__(self, ptx: str, held: Collection[str], device: DeviceInfo) -> None:
        self.prints = "vprintf" in ptx or "__assertfail" in ptx
        declared = (set(re.findall(r"[\w$%]+", each)) for each in _GLOBAL_VARIABLE.findall(ptx))
        self.has_state = any(words.isdisjoint(held) for words in declared)
        self.device = device
        self.handle = _load(ptx, device)
        self._functions: dict[str, LoadedKernel] = {}

    def function(self, entry: str) -> LoadedKernel:
        if entry not in self._functions:
            self._functions[entry] = LoadedKernel(self, entry)
        return self._functions[entry]

    def address_of(self, symbol: str) -> int:
        status, address, _ = api.cuModuleGetGlobal(self.handle, symbol.encode())
        if status:
            raise DriverError("cuModuleGetGlobal", int(status), status.name)
        return int(address)

    def unload(self) -> None:
        call(api.cuModuleUnload, self.handle)


class LoadedKernel:
    def __init__(self, image: Image, entry: str) -> None:
        self.image, self.prints, self.device = image, image.prints, image.device
        self._handle = call(api.cuModuleGetFunction, image.handle, entry.encode())
        self._static_shared = self._attribute("SHARED_SIZE_BYTES")
        self._dynamic_limit = _DEFAULT_SHARED_LIMIT - self._static_shared
        self._sizes: list[int] | None = None

    def with_variables(self, launch: Call, addresses: Sequence[int]) -> list[int]:
        """The buffers' `addresses`, with the module's own for those that stand for its variables."""
        own = {buffer: self.image.address_of(symbol) for symbol, buffer in launch.variables}
        return [own.get(buffer, address) for buffer, address in enumerate(addresses)]

    def _attribute(self, name: str) -> int:
        which = getattr(api.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return call(api.cuFuncGetAttribute, which, self._handle)

    def prepare(self, launch: Call, addresses: Sequence[int]) -> None:
        """Do all that comes before `start`, so that it is not timed with the kernel."""
        if launch.shared > self._dynamic_limit:
            self._allow_shared(launch.shared)
        values = [parameter_bytes(argument, addresses) for argument in launch.arguments]
        for position, argument in enumerate(launch.arguments):
            if isinstance(argument, Structure) and argument.maps:
                values[position] = with_real_maps(values[position], argument.maps)
        if launch.cluster and math.prod(launch.cluster) > MAX_PORTABLE_CLUSTER:
            which = api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
            call(api.cuFuncSetAttribute, self._handle, which, 1)
        sizes = list(map(len, values))
        if sizes != self._sizes:
            # The driver takes a pointer to each parameter's bytes, and copies them as it queues the kernel.
            self._values = ctypes.create_string_buffer(sum(sizes))
            starts = list(itertools.accumulate(sizes, initial=ctypes.addressof(self._values)))[:-1]
            self._pointers = (ctypes.c_void_p * len(starts))(*starts)
            self._parameters = ctypes.addressof(self._pointers) if starts else 0
            self._sizes = sizes
        self._values.raw = b"".join(values)

    def _allow_shared(self, size: int) -> None:
        if size + self._static_shared > self.device.max_shared:
            raise faults.too_much_shared(size, self._static_shared, self.device)
        which = api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call(api.cuFuncSetAttribute, self._handle, which, size)
        self._dynamic_limit = size

    def start(self, launch: Call, stream: Any) -> None:
        shape = (*launch.grid, *launch.block, launch.shared)
        try:
            if launch.cluster:
                call(
                    api.cuLaunchKernelEx,
                    _configuration(launch, launch.cluster, stream),
                    self._handle,
                    self._parameters,
                    0,
                )
            elif launch.cooperative:
                call(api.cuLaunchCooperativeKernel, self._handle, *shape, stream, self._parameters)
            else:
                call(api.cuLaunchKernel, self._handle, *shape, stream, self._parameters, 0)
        except DriverError as error:
            if error.code in faults.KERNEL_FAULTS:
                raise
            limits = self._attribute("MAX_THREADS_PER_BLOCK"), self._attribute("NUM_REGS")
            raise faults.refused_launch(error, launch, *limits) from None


def _configuration(launch: Call, cluster: Dim3, stream: Any) -> Any:
    size, together, config = api.CUlaunchAttribute(), api.CUlaunchAttribute(), api.CUlaunchConfig()
    size.id = api.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    size.value.clusterDim.x, size.value.clusterDim.y, size.value.clusterDim.z = cluster
    together.id = api.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
    together.value.cooperative = launch.cooperative
    config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
    config.sharedMemBytes, config.hStream = launch.shared, stream
    config.attrs, config.numAttrs = [size, together], 2
    return config


def _load(ptx: str, device: DeviceInfo) -> Any:
    log = bytearray(_LOG_SIZE)
    try:
        try:
            return _compile(ptx, log)
        except DriverError as error:
            if error.code not in (faults.UNSUPPORTED_PTX_VERSION, faults.INVALID_PTX):
                raise
            # Compilers write their own newest version whatever the code needs, and the driver checks what it does need.
            older = _with_version_at_most(ptx, faults.newest_ptx(device.driver, _text(log)))
            if older == ptx:
                raise
            return _compile(older, log)
    except DriverError as error:
        raise faults.refused_module(error, _text(log), ptx, device) from None


def _text(log: bytearray) -> str:
    return log.split(b"\0")[0].decode(errors="replace")


def _compile(ptx: str, log: bytearray) -> Any:
    options = [api.CUjit_option.CU_JIT_ERROR_LOG_BUFFER, api.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    log[:] = bytes(len(log))
    image = ptx.encode("ascii", "replace") + b"\0"  # even a comment must be ASCII
    return call(api.cuModuleLoadDataEx, image, len(options), options, [log, len(log)])


def _with_version_at_most(ptx: str, newest: tuple[int, int]) -> str:
    def lower(version: re.Match[str]) -> str:
        too_new = (int(version[2]), int(version[3])) > newest
        return f"{version[1]}{newest[0]}.{newest[1]}" if too_new else version[0]

    return re.sub(r"(\.version\s+)(\d+)\.(\d+)", lower, ptx)
