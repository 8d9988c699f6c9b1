"""Launches on, and copies of, memory that CuPy or PyTorch holds. That memory is only valid in this process."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ptxlab.base.errors import ArgumentError, LaunchError
from ptxlab.gpu import faults
from ptxlab.gpu.arrays import LEGACY_STREAM
from ptxlab.gpu.choice import chosen_ordinal
from ptxlab.gpu.device import Device, open_device
from ptxlab.gpu.driver import api, call, device_count
from ptxlab.gpu.faults import DriverError
from ptxlab.gpu.job import Call
from ptxlab.launch.plan import DeviceMemory, Launch, Outcome

_device_count = functools.cache(device_count)


def execute(launch: Launch, kernel_call: Call) -> Outcome:
    """The kernel runs once, after the work that is queued for its arrays, and has ended when this returns."""
    memories = [buffer.data for buffer in launch.buffers if isinstance(buffer.data, DeviceMemory)]
    with _device_of(memories) as device:
        _await_owners(device, memories)
        function = device.function(kernel_call)
        buffers = [buffer.data for buffer in launch.buffers]
        addresses = [
            each.address if isinstance(each, DeviceMemory) else device.allocate([each.size])[0] for each in buffers
        ]
        addresses = function.with_variables(kernel_call, addresses)
        copies = {index: data for index, data in enumerate(buffers) if isinstance(data, np.ndarray)}
        for index, data in copies.items():
            device.upload(addresses[index], data)
        try:
            time_ms, stdout = device.run(function, kernel_call, addresses, launch.timeout)
        except LaunchError as error:
            error.findings[0].message += f". {faults.UNCONTAINED}"
            raise
        results: list[np.ndarray | None] = [None] * len(addresses)
        for index, data in copies.items():
            results[index] = _copy_out(device, addresses[index], data.size)
    return Outcome(results, time_ms, stdout)


def download(memory: DeviceMemory) -> np.ndarray:
    with _device_of([memory]) as device:
        _await_owners(device, [memory])
        return _copy_out(device, memory.address, memory.size)


def upload(memory: DeviceMemory, data: np.ndarray) -> None:
    if memory.read_only:
        raise ArgumentError("the kernel wrote to a read-only GPU array; pass a copy of it")
    if data.nbytes != memory.size:
        raise ValueError(f"{data.nbytes} bytes do not fit a GPU array of {memory.size}")
    with _device_of([memory]) as device:
        _await_owners(device, [memory])
        device.upload(memory.address, np.ascontiguousarray(data))
        call(api.cuStreamSynchronize, LEGACY_STREAM)  # the owner's stream may not wait for this one


def _copy_out(device: Device, address: int, size: int) -> np.ndarray:
    data = np.empty(size, np.uint8)
    device.download(address, data)
    return data


def _device_of(memories: Sequence[DeviceMemory]) -> Device:
    if _device_count() == 1:
        return open_device(0)
    ordinals = sorted({_ordinal_of(memory) for memory in memories if memory.size})
    if len(ordinals) > 1:
        raise ArgumentError(f"the arrays are on GPUs {ordinals[0]} and {ordinals[1]}; move them all to one")
    return open_device(ordinals[0] if ordinals else chosen_ordinal())


def _ordinal_of(memory: DeviceMemory) -> int:
    which = api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    try:
        return int(call(api.cuPointerGetAttribute, which, memory.address))
    except DriverError as error:
        if error.code != faults.INVALID_VALUE:
            raise
        raise ArgumentError(f"an array claims to be at {memory.address:#x} on a GPU, and no GPU has that") from None


def _await_owners(device: Device, memories: Sequence[DeviceMemory]) -> None:
    """Wait for the work that may be queued for these arrays, but for that on the default stream, which we share."""
    device.require_idle()
    for memory in memories:
        if memory.stream is None:  # PyTorch does not say
            call(api.cuCtxSynchronize)
            return
        if memory.stream != LEGACY_STREAM:
            call(api.cuStreamSynchronize, memory.stream)
