"""The driver as one process sees it. Each `cu...` method is the call of that name.

It is as strict as the real one, and lazier: queued work runs only when a call must wait for it, so a missing wait shows
as a wrong result.
"""

import collections
import itertools
import math
import struct
from dataclasses import dataclass, field, replace

import numpy as np

from ptxlab.gpu import selftest
from ptxlab.launch.tensor_maps import ELEMENTS, FIELDS
from ptxlab.ptx.layout import initial_bytes, size_of
from tests.support.stand_in.chip import Entry, Status, compile_module, run_kernel
from tests.support.stand_in.textures import Textures

INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED = 1, 2, 3
NO_DEVICE, INVALID_DEVICE, INVALID_CONTEXT, INVALID_HANDLE = 100, 101, 201, 400
NOT_FOUND, NOT_READY, OUT_OF_RESOURCES = 500, 600, 701
DEFAULT_STREAM = 0
RESIDENT_THREADS = 1 << 16

_handles = itertools.count(0x5000_0000_0010, 0x10)
_addresses = itertools.count(0x0B00_0000_0000, 1 << 32)

Launched = collections.namedtuple("Launched", "entry device grid block shared parameters")


class Misuse(Status):
    """An error that a correct caller never meets."""


def require(condition, code):
    if not condition:
        raise Misuse(code)


@dataclass
class Context:
    device: int
    handle: int = field(default_factory=lambda: next(_handles))
    fault: int = 0
    clock: float = 0.0
    allocations: dict = field(default_factory=dict)
    modules: dict = field(default_factory=dict)
    functions: dict = field(default_factory=dict)
    events: dict = field(default_factory=dict)  # None before it is recorded, then its stream and its time
    streams: dict = field(default_factory=lambda: {DEFAULT_STREAM: collections.deque()})
    unprinted: list = field(default_factory=list)


@dataclass
class Function:
    entry: Entry
    module: int
    dynamic_limit: int
    has_large_clusters: bool = False


class Driver(Textures):
    def __init__(self, machine, pid, pause):
        self.machine, self.pid, self.pause = machine, pid, pause
        self.initialized = self.cooperative = False
        self.cluster, self.objects, self.arrays = None, {}, {}
        self.contexts = {}  # by device
        self.stacks = collections.defaultdict(list)  # by thread
        self.thread = self.data = None  # of the call in hand
        self.printed = []

    @property
    def context(self):
        require(self.stacks[self.thread], INVALID_CONTEXT)
        context = self.stacks[self.thread][-1]
        if context.fault:
            raise Status(context.fault)
        return context

    def gpu(self, device):
        require(self.initialized, NOT_INITIALIZED)
        require(device < len(self.machine.gpus), INVALID_DEVICE)
        return self.machine.gpus[device]

    def queue(self, stream):
        stream = DEFAULT_STREAM if stream == 1 else stream
        require(stream in self.context.streams, INVALID_HANDLE)
        return self.context.streams[stream]

    def advance(self, queue):
        """Do a slice of the queue's work, and say whether that was all."""
        context = self.context
        try:
            while queue:
                if next(queue[0], "done") != "done":
                    return False
                queue.popleft()
        except Status as fault:
            context.fault = fault.code
            context.unprinted.append(fault.printed)
            raise
        return True

    def wait(self, *streams):
        """Wait for these streams, or for all. Only a wait prints."""
        require(self.stacks[self.thread], INVALID_CONTEXT)
        context = self.stacks[self.thread][-1]
        try:
            for stream in streams or context.streams:
                while not self.advance(self.queue(stream)):
                    self.pause()
        finally:
            self.printed += context.unprinted
            context.unprinted.clear()

    def memory(self, address, size):
        for base, data in self.context.allocations.items():
            if base <= address and address + size <= base + data.size:
                return data[address - base : address - base + size]
        raise Misuse(INVALID_VALUE)

    def lookup(self, table, handle):
        require(handle in table, INVALID_HANDLE)
        return table[handle]

    def cuInit(self, flags):
        require(flags == 0, INVALID_VALUE)
        if not self.machine.gpus:
            raise Status(NO_DEVICE)
        self.initialized = True

    def cuDriverGetVersion(self):
        return self.machine.version

    def cuDeviceGetCount(self):
        require(self.initialized, NOT_INITIALIZED)
        return len(self.machine.gpus)

    def cuDeviceGet(self, ordinal):
        self.gpu(ordinal)
        return ordinal

    def cuDeviceGetName(self, device):
        return self.gpu(device).name.encode() + b"\0"

    def cuDeviceGetAttribute(self, which, device):
        gpu = self.gpu(device)
        return {75: gpu.capability // 10, 76: gpu.capability % 10, 97: gpu.max_shared}[which]

    def cuDeviceTotalMem(self, device):
        return self.gpu(device).memory

    def cuDevicePrimaryCtxRetain(self, device):
        self.gpu(device)
        return self.contexts.setdefault(device, Context(device)).handle

    def cuCtxPushCurrent(self, handle):
        contexts = {context.handle: context for context in self.contexts.values()}
        require(handle in contexts, INVALID_CONTEXT)
        self.stacks[self.thread].append(contexts[handle])

    def cuCtxPopCurrent(self):
        require(self.stacks[self.thread], INVALID_CONTEXT)
        return self.stacks[self.thread].pop().handle

    def cuCtxSetCurrent(self, handle):
        del self.stacks[self.thread][-1:]
        if handle:
            self.cuCtxPushCurrent(handle)

    def cuCtxGetCurrent(self):
        return self.stacks[self.thread][-1].handle if self.stacks[self.thread] else 0

    def cuCtxSynchronize(self):
        self.wait()

    def cuMemGetInfo(self):
        total = self.gpu(self.context.device).memory
        return total - sum(data.size for data in self.context.allocations.values()), total

    def cuMemAlloc(self, size):
        require(size > 0, INVALID_VALUE)
        if size > self.cuMemGetInfo()[0]:
            raise Status(OUT_OF_MEMORY)
        address = next(_addresses)
        self.context.allocations[address] = np.full(size, 0xCD, np.uint8)
        return address

    def cuMemFree(self, address):
        require(address in self.context.allocations, INVALID_VALUE)
        self.wait()
        del self.context.allocations[address]

    def cuMemcpyHtoD(self, address):
        # From pageable memory, it returns once the bytes are staged.
        self.wait(DEFAULT_STREAM)
        self.queue(DEFAULT_STREAM).append(_store(self.memory(address, len(self.data)), bytearray(self.data)))

    def cuMemcpyDtoH(self, address, size):
        self.wait(DEFAULT_STREAM)
        return self.memory(address, size).tobytes()

    def cuMemsetD32Async(self, address, value, count, stream):
        self.queue(stream).append(_store(self.memory(address, 4 * count).view(np.uint32), value))

    def cuPointerGetAttribute(self, which, address):
        require(which == 9, INVALID_VALUE)  # the device's ordinal
        for context in self.contexts.values():
            if any(0 <= address - base < data.size for base, data in context.allocations.items()):
                return context.device
        raise Status(INVALID_VALUE)

    def cuModuleLoadDataEx(self):
        self.wait()
        handle, ptx = next(_handles), self.data.decode()
        capability = self.gpu(self.context.device).capability
        entries, variables = compile_module(ptx, capability, self.machine.version), {}
        self.context.modules[handle] = {name: replace(entry, variables=variables) for name, entry in entries.items()}
        return handle

    def cuModuleUnload(self, module):
        self.lookup(self.context.modules, module)
        self.wait()
        for entry in self.context.modules.pop(module).values():
            while entry.variables:
                del self.context.allocations[entry.variables.popitem()[1]]
        self.context.functions = {key: each for key, each in self.context.functions.items() if each.module != module}

    def cuModuleGetFunction(self, module):
        entry = self.lookup(self.context.modules, module).get(self.data.decode())
        require(entry, NOT_FOUND)
        handle = next(_handles)
        self.context.functions[handle] = Function(entry, module, 48 * 1024 - entry.static_shared)
        return handle

    def cuModuleGetGlobal(self, module):
        entry, name = next(iter(self.lookup(self.context.modules, module).values())), self.data.decode()
        variable = next((each for each in entry.module.items if getattr(each, "name", None) == name), None)
        require(getattr(variable, "space", None) in ("global", "const"), NOT_FOUND)
        if name not in entry.variables:
            entry.variables[name] = next(_addresses)
            self.context.allocations[entry.variables[name]] = initial_bytes(variable)
        return entry.variables[name], size_of(variable)

    def cuFuncGetAttribute(self, which, function):
        entry = self.lookup(self.context.functions, function).entry
        return {0: entry.max_threads, 1: entry.static_shared, 4: entry.registers}[which]

    def cuFuncSetAttribute(self, function, which, value):
        function = self.lookup(self.context.functions, function)
        if which == 14:
            function.has_large_clusters = bool(value)
            return
        require(which == 8, INVALID_VALUE)  # the most dynamic shared memory
        require(value + function.entry.static_shared <= self.gpu(self.context.device).max_shared, INVALID_VALUE)
        function.dynamic_limit = value

    def parameterSizes(self, function):
        sizes = self.lookup(self.context.functions, function).entry.parameter_sizes
        return struct.pack(f"{len(sizes)}H", *sizes)

    def admitClusters(self, function, x, y, z):
        """The next launch is in clusters."""
        function = self.lookup(self.context.functions, function)
        require(x * y * z <= (16 if function.has_large_clusters else 8), INVALID_VALUE)
        self.cluster = x, y, z

    def cuTensorMapEncodeTiled(self, type_, address, interleave, swizzle, fill):
        """A real map is opaque, so this one is the simulator's, scrambled: only the stand-in's chip can read it."""
        extents, strides, box, steps = np.frombuffer(self.data, np.uint64).reshape(-1, 4).T
        require(address % 16 == 0 and not (strides % 16).any() and not interleave, INVALID_VALUE)
        fields, rank = np.zeros((), FIELDS), len(extents)
        fields["global_dim"][:rank], fields["box_dim"][:rank], fields["element_stride"][:rank] = extents, box, steps
        fields["global_address"], fields["global_stride"][: rank - 1], fields["rank"] = address, strides[1:], rank - 1
        fields["elemtype"] = ELEMENTS.index(
            ["u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f64", "bf16"][type_]
        )
        fields["swizzle_mode"], fields["fill_mode"] = swizzle, fill
        return fields.tobytes()[::-1]

    def admitTogether(self, threads):
        """The next launch is cooperative."""
        if threads > RESIDENT_THREADS:
            raise Status(720)
        self.cooperative = True

    def cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared, stream, has_extra):
        function, grid, block = self.lookup(self.context.functions, function), (gx, gy, gz), (bx, by, bz)
        entry, threads = (
            replace(function.entry, cooperative=self.cooperative, cluster=self.cluster, objects=self.objects),
            math.prod(block),
        )
        self.cooperative, self.cluster = False, None
        require(not has_extra and len(self.data) == sum(entry.parameter_sizes), INVALID_VALUE)
        require(min(*grid, *block) > 0 and shared <= function.dynamic_limit, INVALID_VALUE)
        if gx >= 2**31 or max(gy, gz) > 65535 or bz > 64 or threads > 1024 or entry.required_block not in (None, block):
            raise Status(INVALID_VALUE)
        if threads > entry.max_threads:
            raise Status(OUT_OF_RESOURCES)
        starts = itertools.accumulate(entry.parameter_sizes, initial=0)
        parameters = [self.data[start:end] for start, end in itertools.pairwise(starts)]
        launched = Launched(entry, self.context.device, grid, block, shared, parameters)
        if entry.name == selftest.ENTRY:  # what a test stages and records is for its own kernels
            self.queue(stream).append(self.machine.self_test(entry, *launched[2:], self.context.allocations))
            return
        self.machine.launches.append(launched)
        self.queue(stream).append(self.kernel(self.context, launched))

    def kernel(self, context, launched):
        entry, _, *arguments = launched
        run = self.machine.kernels.popleft() if self.machine.kernels else self.machine.kernel
        stdout = yield from (run or run_kernel)(entry, *arguments, context.allocations)
        context.unprinted.append((stdout or "", ""))
        context.clock += next(self.machine.times)

    def cuStreamCreate(self, flags):
        require(flags == 1, INVALID_VALUE)  # only streams that ignore the default one are modelled
        handle = next(_handles)
        self.context.streams[handle] = collections.deque()
        return handle

    def cuStreamSynchronize(self, stream):
        self.wait(stream)

    def cuStreamQuery(self, stream):
        if not self.advance(self.queue(stream)):
            raise Status(NOT_READY)

    def cuEventCreate(self, flags):
        require(flags == 0, INVALID_VALUE)
        handle = next(_handles)
        self.context.events[handle] = None
        return handle

    def cuEventRecord(self, event, stream):
        self.lookup(self.context.events, event)
        self.context.events[event] = record = {"stream": stream}
        self.queue(stream).append(_stamp(record, self.context))

    def cuEventQuery(self, event):
        record = self.lookup(self.context.events, event)
        if record and "time" not in record and not self.advance(self.queue(record["stream"])):
            raise Status(NOT_READY)

    def cuEventElapsedTime(self, start, end):
        first, last = (self.lookup(self.context.events, event) for event in (start, end))
        require(first and last, INVALID_HANDLE)
        require("time" in first and "time" in last, NOT_READY)
        return struct.pack("f", last["time"] - first["time"])


def _store(target, value):
    target[:] = value
    yield from ()


def _stamp(record, context):
    record["time"] = context.clock
    yield from ()
