"""One launch from a program: its raw arguments become a `Launch` on lasting memory, and its results go back there."""

from __future__ import annotations

import time
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from ptxlab.base.errors import ArgumentError, Dim3, Finding, LaunchError
from ptxlab.base.info import Param
from ptxlab.launch.arguments import Arguments
from ptxlab.launch.plan import Argument, Buffer, Launch, Pointer, Steps, Structure
from ptxlab.launch.shape import LaunchShape
from ptxlab.programs.device import Device, Failure, Stopped
from ptxlab.programs.kernels import Function
from ptxlab.programs.memory import Allocation
from ptxlab.programs.properties import MULTIPROCESSORS
from ptxlab.programs.report import LaunchRecord, ProgramFinding
from ptxlab.programs.streams import Footprint, Stream, Touch, Work
from ptxlab.programs.wire import BadAddress
from ptxlab.ptx.layout import members, pointee, scalar_type, size_of, subscripts
from ptxlab.ptx.types import TYPES
from ptxlab.runtime import backends

_BYTE = np.dtype(np.uint8)
_STICKY = {"assert": "Assert", "misaligned": "MisalignedAddress", "out-of-bounds": "IllegalAddress"}
_WORTH_REMEMBERING_MS = 100
_REMEMBERED = 3
_NEAR_NULL = 1 << 32


@dataclass(frozen=True)
class Configuration:
    grid: Dim3
    block: Dim3
    shared: int
    stream: Stream
    cooperative: bool = False


@dataclass
class _Ran:
    result: backends.Result
    footprint: Footprint | None


def launch(device: Device, function: Function, wanted: Configuration, arguments: int) -> Steps[None]:
    """`arguments` is the address of CUDA's array of pointers to them."""
    kernel, report = function.kernel, device.report
    report.launch_count += 1
    shown = str(LaunchShape(wanted.grid, wanted.block, wanted.shared, cooperative=wanted.cooperative))
    record = LaunchRecord(report.launch_count, kernel, shown, device.place, wanted.stream.name)
    known = len(report.findings)
    try:
        shape = _admit(device, function, wanted, record)
        if device.fault:
            record.why_not_kept = "It never started, since an earlier kernel had failed."
            return
        addresses = np.frombuffer(device.read(arguments, 8 * len(kernel.entry.params)), np.uint64).tolist()
        values = [device.read(at, size_of(param)) for at, param in zip(addresses, kernel.entry.params, strict=True)]
        work = device.issue(wanted.stream, f"`{kernel.name}`")
        yield from _run(device, function, shape, values, work, record)
    finally:
        if device.settings.keeps_launches:
            report.keep(record, len(report.findings) > known)


def _admit(device: Device, function: Function, wanted: Configuration, record: LaunchRecord) -> LaunchShape:
    kernel, error = function.kernel, "InvalidValue"
    try:
        if wanted.shared > function.most_dynamic_shared:
            raise ArgumentError(
                f"it asks for {wanted.shared:,} bytes of dynamic shared memory, and the kernel may have "
                f"{function.most_dynamic_shared:,} until `cudaFuncSetAttribute` allows more"
            )
        error = "InvalidConfiguration"
        shape = kernel.shape(Arguments(), wanted.grid, wanted.block, wanted.shared, wanted.cooperative)
        fit, error = function.cubin.occupancy(shape.block, shape.shared), "LaunchOutOfResources"
        if not fit.blocks:
            registers = function.cubin.registers
            raise ArgumentError(f"with {registers} registers each, a block may have {function.most_threads} threads")
        blocks, error = int(np.prod(shape.grid)), "CooperativeLaunchTooLarge"
        if shape.cooperative and blocks > fit.blocks * MULTIPROCESSORS:
            raise ArgumentError(f"{fit.blocks * MULTIPROCESSORS:,} such blocks can run at once, and it has {blocks:,}")
        return shape
    except ArgumentError as refusal:
        record.why_not_kept = f"It never started: {refusal}."
        # A function's result may have been tested, which cannot be seen from here. `<<<...>>>` has none.
        has_result = not device.name.startswith("__") and "<<<" not in record.place.code
        unseen = "unless the program tests the result, nothing tells it so" if has_result else "nothing checks for that"
        message = f"`{kernel.name}` never starts: {refusal}; {unseen}. Call `cudaGetLastError()` after a launch"
        finding = Finding("launch-error", "warning" if has_result else "error", message, record.place.line)
        record.findings = [finding]
        device.unchecked.setdefault(device.call.thread, []).append(
            ProgramFinding(finding, record.place.file, record.number)
        )
        raise Failure(error) from None


def _run(
    device: Device, function: Function, shape: LaunchShape, values: list[bytes], work: Work, record: LaunchRecord
) -> Steps[None]:
    while True:
        binding = _Binding(device, function, shape, values)
        record.launch = binding.launch
        try:
            ran = yield from _simulate(device, binding.launch)
        except LaunchError as error:
            if error.findings[0].kind == "out-of-bounds" and binding.left_some_out:
                function.follows_pointers = True
                continue
            record.outcome = error
            _note(device, function, record, error.findings, error.stdout, binding)
            if error.findings[0].kind in ("timeout", "deadlock"):
                raise Stopped from None
            device.fault = _STICKY.get(error.findings[0].kind, "LaunchFailure")
            return
        record.outcome, record.time_ms = ran.result, ran.result.run.time_ms
        _note(device, function, record, ran.result.run.findings, ran.result.run.stdout, binding)
        _store(device, binding, ran, work)
        return


def _simulate(device: Device, launch: Launch) -> Steps[_Ran]:
    """Programs repeat a launch to time it. The simulator is deterministic, so a long one need not run again."""
    settings = device.settings
    remembered: deque[_Ran] = device.values.setdefault("launches", deque(maxlen=_REMEMBERED))
    footprint = Footprint() if settings.check and len(device.streams.all) > 1 else None
    for ran in remembered:
        if (ran.footprint or not footprint) and _is_same(ran.result.launch, launch):
            device.seconds_saved += (ran.result.run.time_ms or 0) / 1000
            return ran
    observers = [footprint] if footprint else []
    ran = _Ran((yield from backends.execute(launch, "sim", settings.check, settings.schedule, observers)), footprint)
    if (ran.result.run.time_ms or 0) > _WORTH_REMEMBERING_MS and launch.heap is None:
        remembered.append(ran)
    return ran


def _is_same(a: Launch, b: Launch) -> bool:
    def equal(x: object, y: object) -> bool:
        return x is y or (isinstance(x, np.ndarray) and isinstance(y, np.ndarray) and np.array_equal(x, y))

    return (
        a.info is b.info
        and (a.shape, a.arguments, len(a.buffers)) == (b.shape, b.arguments, len(b.buffers))
        and all(x.address == y.address for x, y in zip(a.buffers, b.buffers, strict=True))
        and all(
            equal(x.written, y.written) and equal(x.data, y.data) for x, y in zip(a.buffers, b.buffers, strict=True)
        )
    )


def _note(
    device: Device, function: Function, record: LaunchRecord, findings: list[Finding], printed: str, binding: _Binding
) -> None:
    record.findings, place = findings, record.place
    if printed:
        device.printed.append((place, printed))
    for finding in findings:
        if binding.stray and finding is findings[0] and finding.kind == "out-of-bounds":
            kind, message = binding.stray
            device.note(ProgramFinding(Finding(kind, "error", message, place.line), place.file, record.number))
            continue
        told = replace(finding, message=f"{finding.message} (launch {record.number}, from {place})")
        device.note(ProgramFinding(told, function.module.code.file, record.number))


def _store(device: Device, binding: _Binding, ran: _Ran, work: Work) -> None:
    launch, outcome = ran.result.launch, ran.result.outcome
    if launch.heap is not None:
        device.heap = outcome.heap
    for number, (allocation, buffer, after) in enumerate(
        zip(binding.allocations, launch.buffers, outcome.buffers, strict=True)
    ):
        before = buffer.data
        assert isinstance(before, np.ndarray) and after is not None
        if buffer.address is None:
            continue
        if not np.may_share_memory(before, after):
            allocation.holds_numbers = number in binding.numeric
            if allocation.is_on_device:
                allocation.data, allocation.written = after, outcome.written.get(number)
                allocation.settle()
            else:
                _merge(device, allocation, after, before != after)
                if ran.footprint is None and number in outcome.written:
                    device.touch(allocation, Touch.of(work, "store", outcome.written[number]))
        for kind in ("load", "store", "atomic") if ran.footprint else ():
            if ran.footprint and (mask := ran.footprint.masks.get((allocation.address, kind))) is not None:
                device.touch(allocation, Touch.of(work, kind, mask))


def _merge(device: Device, allocation: Allocation, after: np.ndarray, changed: np.ndarray) -> None:
    """Only the bytes that the kernel changed, since the program's other threads may have changed others."""
    if allocation.kind == "registered":
        device.wire.write(allocation.address, np.where(changed, after, device.memory.contents(allocation)))
    else:
        np.copyto(allocation.data, after, where=changed)


class _Binding:
    """A `Launch` on the allocations that the arguments point to, or on all if the kernel follows pointers."""

    def __init__(self, device: Device, function: Function, shape: LaunchShape, values: list[bytes]) -> None:
        self._device, self._name = device, function.kernel.name
        self.allocations: list[Allocation] = []  # one for each buffer
        self.numeric: set[int] = set()  # the buffers that are given for pointers to plain numbers
        self.stray: tuple[str, str] | None = None  # the host's mistake behind a stray address: a kind and a message
        self._buffers: list[Buffer] = []
        self._numbers: dict[Allocation, int] = {}
        self._words: dict[str, int] = {}  # what may be addresses among the arguments
        self._names = {param.name for param in function.kernel.info.params}
        kernel, module, settings = function.kernel, function.module, device.settings
        variables = {}
        for symbol in function.symbols:
            allocation, array = module.variables[symbol], kernel.info.arrays.get(symbol)
            number = self._add(allocation, module.declared[symbol].space == "const")
            name = "::" * (allocation.name in self._names) + allocation.name
            variables[symbol] = _pointer(name, number, allocation, 0, TYPES[array.type].dtype if array else _BYTE)
        arguments = [self._argument(param, value) for param, value in zip(kernel.info.params, values, strict=True)]
        rest = [each for each in device.memory.live if each not in self._numbers and each.kind != "text"]
        self.left_some_out = bool(rest) and not function.follows_pointers
        others = [self._other(each) for each in rest] if function.follows_pointers else []
        left = None if settings.timeout is None else max(0.01, device.started + settings.timeout - time.monotonic())
        self.launch = Launch(
            kernel.ptx,
            kernel.module,
            kernel.info,
            shape.grid,
            shape.block,
            shape.shared,
            arguments,
            self._buffers,
            left,
            variables,
            shape.cooperative,
            others=others,
            explain=self._explain,
            heap=device.heap if device.built.uses_a_heap else None,
        )
        # The debugger replays the launch after the program has gone on.
        self._explained: dict[int, str | None] = {}

    def _add(self, allocation: Allocation, is_constant: bool = False) -> int:
        if allocation in self._numbers and not is_constant:
            return self._numbers[allocation]
        data = self._device.memory.contents(allocation)
        is_watched = allocation.offset is not None and self._device.settings.check  # for the host's early use
        self._buffers.append(Buffer(data, is_watched, None if is_constant else allocation.address, allocation.written))
        self.allocations.append(allocation)
        if not is_constant:
            self._numbers[allocation] = len(self._buffers) - 1
        return len(self._buffers) - 1

    def _argument(self, param: Param, value: bytes) -> Argument:
        if param.kind == "bytes":
            pointers = {}
            for at in range(0, len(value) - 7, 8):
                name = param.name + (subscripts(param.layout, at) if param.layout is not None else f"[{at // 8}]")
                if found := self._address(name, value[at : at + 8], _target(param.layout, at)):
                    pointers[at] = found
            return Structure(value, pointers)
        dtype = TYPES[param.type].dtype if param.kind == "array" and param.type else _BYTE
        pointer = self._address(param.name, value, dtype) if len(value) == 8 else None
        if pointer and param.kind == "array" and not param.guessed:
            self.numeric.add(pointer.buffer)
        return pointer or value

    def _address(self, name: str, word: bytes, dtype: np.dtype) -> Pointer | None:
        address = self._words[name] = int.from_bytes(word, "little")
        allocation = self._device.memory.find(address)
        if allocation is None or allocation.freed or not allocation.address <= address <= allocation.end:
            return None
        self._names.add(name)
        return _pointer(name, self._add(allocation), allocation, address - allocation.address, dtype)

    def _other(self, allocation: Allocation) -> Pointer:
        name = allocation.name if allocation.name not in self._names else f"{allocation.name}#{len(self._buffers)}"
        self._names.add(name)
        return _pointer(name, self._add(allocation), allocation, 0, _BYTE)

    def _explain(self, address: int) -> str | None:
        if address not in self._explained:
            self._explained[address] = self._describe(address)
        return self._explained[address]

    def _describe(self, address: int) -> str | None:
        allocation, words = self._device.memory.find(address), self._words
        if allocation is not None and allocation.freed:
            given = next((name for name, word in words.items() if self._device.memory.find(word) is allocation), None)
            how = f"through its `{given}`" if given else "through a pointer in memory"
            self.stray = "use-after-free", f"`{self._name}` uses {allocation} {how}, after {allocation.freed} freed it"
            return f"byte {address - allocation.address:,} of {allocation}, which {allocation.freed} freed"
        if address < _NEAR_NULL and not self._is_on_host(address):
            nulls = [f"`{name}`" for name, word in words.items() if not word]
            return f"address {address:#x}, through a null pointer" + f" ({' or '.join(nulls)} is 0)" * bool(nulls)
        if allocation is not None or not self._is_on_host(address):
            return None
        near = [name for name, word in words.items() if 0 <= address - word < 1 << 32 and self._is_on_host(word)]
        given = max(near, key=words.__getitem__, default=None)
        how = (
            f"is given a host pointer for `{given}`"
            if given
            else "follows a host pointer that was copied to the device"
        )
        fix = "a kernel can use only memory from `cudaMalloc`, `cudaMallocManaged` or `cudaHostAlloc`"
        shadow = self._device.symbols.get(words[given]) if given else None
        fix = "get a `__device__` variable's address with `cudaGetSymbolAddress`" if shadow else fix
        self.stray = "host-pointer", f"`{self._name}` {how}; {fix}"
        return f"address {address:#x}, which is in the host's memory" + (f": `{given}` points there" if given else "")

    def _is_on_host(self, address: int) -> bool:
        try:
            self._device.wire.read(address, 1)
        except BadAddress:
            return False
        return True


def _pointer(name: str, buffer: int, allocation: Allocation, offset: int, dtype: np.dtype) -> Pointer:
    return Pointer(name, buffer, offset, dtype, ((allocation.size - offset) // dtype.itemsize,))


def _target(dtype: np.dtype | None, offset: int) -> np.dtype:
    """The numbers that the pointer at an offset into a struct points to; bytes where that is not known."""
    if dtype is None:
        return _BYTE
    offset, dtype = offset % dtype.base.itemsize, dtype.base
    if (target := pointee(dtype)) is not None:
        return (scalar_type(target) or TYPES["u8"]).dtype
    inside = ((each, offset - start) for _, each, start in members(dtype) if 0 <= offset - start < each.itemsize)
    return next((_target(*each) for each in inside), _BYTE)
