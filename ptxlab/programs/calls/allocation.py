"""Allocating and freeing memory of each kind, and asking about it."""

from __future__ import annotations

from ptxlab.programs.calls.table import Int, call, check_ordinal
from ptxlab.programs.device import Device, Failure
from ptxlab.programs.memory import Allocation, Kind
from ptxlab.programs.properties import PITCH_ALIGNMENT
from ptxlab.programs.streams import Stream, Touch

_FREED_BY = {"device": "cudaFree", "managed": "cudaFree", "pinned": "cudaFreeHost", "array": "cudaFreeArray"}
_MEMORY_TYPES = {"pinned": 1, "registered": 1, "text": 1, "managed": 3}  # the others are 2, `cudaMemoryTypeDevice`


def allocate(device: Device, kind: Kind, size: int) -> Allocation:
    if not device.is_async:
        device.refuse_in_a_capture()
    name = device.name_in_source(f"{kind} memory")
    allocation = device.memory.allocate(kind, size, name, device.place, unset=device.settings.check)
    if allocation is None:
        raise Failure("MemoryAllocation")
    return allocation


@call("cudaMalloc", "cudaMallocAsync", "cudaMallocFromPoolAsync")
def malloc(device: Device, out: int, size: int) -> None:
    _allocate_at(device, "device", out, size)


@call("cudaMallocManaged")
def malloc_managed(device: Device, out: int, size: int) -> None:
    _allocate_at(device, "managed", out, size)


@call("cudaMallocHost", "cudaHostAlloc")
def malloc_host(device: Device, out: int, size: int) -> None:
    _allocate_at(device, "pinned", out, size)


def _allocate_at(device: Device, kind: Kind, out: int, size: int) -> None:
    device.give(out, 0)
    if size:
        device.give(out, allocate(device, kind, size).address)


@call("cudaMallocPitch")
def malloc_pitch(device: Device, out: int, pitch: int, width: int, height: int) -> None:
    rounded = -(-width // PITCH_ALIGNMENT) * PITCH_ALIGNMENT
    _allocate_at(device, "device", out, rounded * height)
    device.give(pitch, rounded)


@call("cudaMalloc3D")
def malloc_3d(device: Device, out: int, width: int, height: int, depth: int) -> None:
    malloc_pitch(device, out, out + 8, width, height * depth)
    device.give(out + 16, width)
    device.give(out + 24, height)


@call("cudaFree", "cudaFreeHost")
def free(device: Device, address: int) -> None:
    if address:
        device.refuse_in_a_capture()
        allocation = to_free(device, address)
        device.wait_for_all()
        device.memory.free(allocation, device.place)


@call("cudaFreeAsync")
def free_async(device: Device, address: int, stream: Stream) -> None:
    if address:
        allocation = to_free(device, address)
        device.touch(allocation, Touch(device.issue(stream), "store", 0, allocation.size))
        device.memory.free(allocation, device.place)


def to_free(device: Device, address: int) -> Allocation:
    allocation = device.memory.find(address)
    if allocation is None or allocation.kind == "registered":
        device.refuse(
            "bad-free", f"is given {address:#x}, which CUDA did not allocate; host memory takes `free` or `delete`"
        )
    if allocation.freed:
        device.refuse("use-after-free", f"frees {allocation} a second time: {allocation.freed} freed it")
    if allocation.place is None:
        device.refuse("bad-free", f"is given the variable `{allocation.name}`, which is never freed")
    if address != allocation.address:
        device.refuse("bad-free", f"is given byte {address - allocation.address:,} of {allocation}, not its start")
    if (proper := _FREED_BY[allocation.kind]) != device.name.removesuffix("Async"):
        device.refuse("bad-free", f"cannot free {allocation}, which is {allocation.kind} memory; use `{proper}`")
    return allocation


@call("cudaHostRegister")
def register(device: Device, address: int, size: int) -> None:
    if any(each.address < address + size and address < each.end for each in device.memory.live):
        raise Failure("HostMemoryAlreadyRegistered")
    if not size:
        raise Failure("InvalidValue")
    for byte in (address, address + size - 1):
        device.read(byte, 1)
    device.memory.register(address, size, "registered memory", device.place)


@call("cudaHostUnregister")
def unregister(device: Device, address: int) -> None:
    allocation = device.memory.find(address)
    if allocation is None or (allocation.kind, allocation.address) != ("registered", address):
        raise Failure("HostMemoryNotRegistered")
    device.wait_for_all()
    device.memory.free(allocation, device.place)


@call("cudaHostGetDevicePointer")
def device_pointer(device: Device, out: int, address: int) -> None:
    allocation = _around(device, address)
    if allocation is None or allocation.is_on_device:
        device.refuse("host-pointer", "needs memory from `cudaHostAlloc` or `cudaHostRegister`")
    device.give(out, address)


@call("cudaPointerGetAttributes")
def pointer_attributes(device: Device, out: int, address: int) -> None:
    values = {"device": -2, "hostPointer": address}
    if allocation := _around(device, address):
        on_host = address * (not allocation.is_on_device)
        values = {"type": _MEMORY_TYPES.get(allocation.kind, 2), "devicePointer": address, "hostPointer": on_host}
    device.write(out, device.abi.pack("pointer", values))


@call("cudaMemPrefetchAsync", "cudaMemAdvise")
def advise(device: Device, address: int, size: int) -> None:
    """Where managed memory lies changes only its speed."""
    allocation = _around(device, address)
    if allocation is None or allocation.kind != "managed":
        device.refuse("bad-pointer", "needs memory from `cudaMallocManaged`")
    if address + size > allocation.end:
        device.refuse("out-of-bounds", f"is given {size:,} bytes, which go past the end of {allocation}")


@call("cudaStreamAttachMemAsync")
def attach(device: Device, stream: Stream, address: int, size: int) -> None:
    advise(device, address, size)


@call("cudaDeviceGetDefaultMemPool", "cudaDeviceGetMemPool")
def default_pool(device: Device, out: int, ordinal: Int) -> None:
    check_ordinal(ordinal)
    device.give(out, device.values.setdefault("pool", device.new_handle(object())))


@call("cudaMemPoolSetAttribute", "cudaMemPoolTrimTo")
def tune_pool(device: Device) -> None:
    """The simulated device keeps no freed memory to tune."""


def _around(device: Device, address: int) -> Allocation | None:
    found = device.memory.find(address)
    return found if found and not found.freed and found.address <= address < found.end else None
