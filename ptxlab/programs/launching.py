"""One launch from a program: whether it may start, its run on the simulator, and its results in lasting memory."""

from __future__ import annotations

import math
import operator
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from ptxlab.base.errors import ArgumentError, Dim3, Finding, LaunchError
from ptxlab.launch.arguments import Arguments
from ptxlab.launch.plan import Launch, Steps
from ptxlab.launch.shape import LaunchShape
from ptxlab.programs.binding import Binding
from ptxlab.programs.device import Device, Failure, Stopped
from ptxlab.programs.kernels import Function
from ptxlab.programs.memory import Allocation
from ptxlab.programs.properties import MULTIPROCESSORS
from ptxlab.programs.report import LaunchRecord, ProgramFinding
from ptxlab.programs.streams import Stream, Touch, Work
from ptxlab.ptx.layout import size_of
from ptxlab.runtime import backends

_STICKY = {"assert": "Assert", "misaligned": "MisalignedAddress", "out-of-bounds": "IllegalAddress"}
_WORTH_REMEMBERING_MS = 100
# A timing loop may go round many launches, one for each stream. Each keeps its memory, so few large ones are kept.
_FEWEST_REMEMBERED, _MOST_REMEMBERED = 3, 128
_REMEMBERED_BYTES = 128 << 20


@dataclass(frozen=True)
class Configuration:
    grid: Dim3
    block: Dim3
    shared: int
    stream: Stream
    cooperative: bool = False
    cluster: Dim3 | None = None


def launch(device: Device, function: Function, wanted: Configuration, arguments: int) -> Steps[None]:
    """`arguments` is the address of CUDA's array of pointers to them."""
    params = function.kernel.entry.params
    addresses = np.frombuffer(device.read(arguments, 8 * len(params)), np.uint64).tolist()
    values = [device.read(at, size_of(param)) for at, param in zip(addresses, params, strict=True)]
    if device.capture_of(wanted.stream):
        _admit(device, function, wanted, _record(device, function, wanted))

    def start(stream: Stream) -> Steps[None]:
        return _start(device, function, replace(wanted, stream=stream), values)

    if not device.defers(wanted.stream, start):
        yield from start(wanted.stream)


def _record(device: Device, function: Function, wanted: Configuration) -> LaunchRecord:
    shown = str(LaunchShape(wanted.grid, wanted.block, wanted.shared, "", wanted.cooperative, wanted.cluster))
    return LaunchRecord(device.report.launch_count + 1, function.kernel, shown, device.place, wanted.stream.name)


def _start(device: Device, function: Function, wanted: Configuration, values: list[bytes]) -> Steps[None]:
    kernel, report, record = function.kernel, device.report, _record(device, function, wanted)
    report.launch_count += 1
    known = len(report.findings)
    try:
        shape = _admit(device, function, wanted, record)
        if device.fault:
            record.why_not_kept = "It never started, since an earlier kernel had failed."
            return
        work = device.issue(wanted.stream, f"`{kernel.name}`")
        report.under_way = kernel.name
        yield from _run(device, function, shape, values, work, record)
    finally:
        report.under_way = None
        if record.outcome is None and not record.why_not_kept:
            record.why_not_kept = "The program was stopped before this launch finished."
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
        cluster, error = wanted.cluster or function.cluster, "InvalidClusterSize"
        if cluster and math.prod(cluster) > function.most_cluster_blocks:
            fix = "build it with `--arch sm_90`" if function.most_cluster_blocks == 1 else "use a smaller one"
            raise ArgumentError(f"a cluster may have {function.most_cluster_blocks} of its blocks; {fix}")
        error = (
            error
            if cluster and any(map(operator.mod, wanted.grid, [n or 1 for n in cluster]))
            else "InvalidConfiguration"
        )
        shape = kernel.shape(Arguments(), wanted.grid, wanted.block, wanted.shared, wanted.cooperative, cluster)
        record.shape = str(shape)
        fit, error = function.cubin.occupancy(shape.block, shape.shared), "LaunchOutOfResources"
        if not fit.blocks:
            registers = function.cubin.registers
            raise ArgumentError(f"with {registers} registers each, a block may have {function.most_threads} threads")
        blocks, error = math.prod(shape.grid), "CooperativeLaunchTooLarge"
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
        binding = Binding(device, function, shape, values)
        record.launch = binding.launch
        try:
            result = yield from _simulate(device, binding)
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
        finally:
            binding.detach()
        result.run.why_not_gpu = None
        record.outcome, record.time_ms = result, result.run.time_ms
        _note(device, function, record, result.run.findings, result.run.stdout, binding)
        _store(device, binding, result, work)
        return


def _simulate(device: Device, binding: Binding) -> Steps[backends.Result]:
    """Programs repeat a launch to time it. The simulator is deterministic, so a long one need not run again."""
    settings, launch = device.settings, binding.launch
    remembered: deque[backends.Result] = device.values.setdefault("launches", deque(maxlen=_MOST_REMEMBERED))
    for result in () if device.heap.usable else remembered:
        if _is_same(result.launch, launch):
            device.seconds_saved += (result.run.time_ms or 0) / 1000
            return result
    result = yield from backends.execute(launch, "sim", settings.check, settings.schedule)
    if (result.run.time_ms or 0) > _WORTH_REMEMBERING_MS and not result.outcome.heap.usable:
        remembered.append(result)
        while len(remembered) > _FEWEST_REMEMBERED and sum(map(_size, remembered)) > _REMEMBERED_BYTES:
            remembered.popleft()
        for allocation in binding.allocations:
            allocation.is_remembered = True
    return result


def _size(result: backends.Result) -> int:
    return sum(after.nbytes for after in result.outcome.buffers if after is not None)


def _is_same(a: Launch, b: Launch) -> bool:
    def equal(x: object, y: object) -> bool:
        return x is y or (isinstance(x, np.ndarray) and isinstance(y, np.ndarray) and np.array_equal(x, y))

    return (
        a.info is b.info
        and (a.shape, a.arguments, a.textures, len(a.buffers)) == (b.shape, b.arguments, b.textures, len(b.buffers))
        and all(
            (x.address, x.track_touches) == (y.address, y.track_touches)
            for x, y in zip(a.buffers, b.buffers, strict=True)
        )
        and all(
            equal(x.written, y.written) and equal(x.data, y.data) for x, y in zip(a.buffers, b.buffers, strict=True)
        )
    )


def _note(
    device: Device, function: Function, record: LaunchRecord, findings: list[Finding], printed: str, binding: Binding
) -> None:
    record.findings, place = findings, record.place
    if printed:
        device.printed.append((place, printed))
    for finding in findings:
        if binding.stray and finding is findings[0] and finding.kind == "out-of-bounds":
            kind, message = binding.stray
            device.note(ProgramFinding(Finding(kind, "error", message, place.line), place.file, record.number))
            continue
        message = finding.message.partition("; pass `ptxlab.")[0]  # advice for a launch from Python
        if finding.kind == "timeout":  # the launch had only what was left of the program's time
            message = message.replace(f"{binding.launch.timeout:g} s", f"{device.settings.timeout:g} s")
        told = replace(finding, message=f"{message} (launch {record.number}, from {place})")
        device.note(ProgramFinding(told, function.module.code.file, record.number))


def _store(device: Device, binding: Binding, result: backends.Result, work: Work) -> None:
    launch, outcome = result.launch, result.outcome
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
        for kind, flags in sorted(outcome.touched.get(number, {}).items()):
            device.touch(allocation, Touch.of(work, kind, flags.view(bool)))


def _merge(device: Device, allocation: Allocation, after: np.ndarray, changed: np.ndarray) -> None:
    """Only the bytes that the kernel changed, since the program's other threads may have changed others."""
    if allocation.kind == "registered":
        device.wire.write(allocation.address, np.where(changed, after, device.memory.contents(allocation)))
    else:
        np.copyto(allocation.data, after, where=changed)
