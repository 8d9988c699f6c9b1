"""The device, its properties and limits, and errors."""

from __future__ import annotations

from ptxlab.programs import properties
from ptxlab.programs.calls.table import Int, call, check_ordinal, code_of, enumerator
from ptxlab.programs.device import Device, Failure
from ptxlab.programs.kernels import Module
from ptxlab.programs.memory import DEVICE_BYTES

# NVIDIA's words for the errors that the simulated device can return, since programs print and compare them.
MEANINGS = {
    "Success": "no error",
    "InvalidValue": "invalid argument",
    "MemoryAllocation": "out of memory",
    "InitializationError": "initialization error",
    "InvalidConfiguration": "invalid configuration argument",
    "InvalidPitchValue": "invalid pitch argument",
    "InvalidSymbol": "invalid device symbol",
    "InvalidChannelDescriptor": "invalid channel descriptor",
    "InvalidMemcpyDirection": "invalid copy direction for memcpy",
    "InvalidDeviceFunction": "invalid device function",
    "InvalidDevice": "invalid device ordinal",
    "InvalidResourceHandle": "invalid resource handle",
    "NotReady": "device not ready",
    "IllegalAddress": "an illegal memory access was encountered",
    "LaunchOutOfResources": "too many resources requested for launch",
    "InvalidClusterSize": "a kernel launch error has occurred due to cluster misconfiguration",
    "InvalidFilterSetting": "linear filtering not supported for non-float type",
    "InvalidNormSetting": "read as normalized float not supported for data type",
    "Assert": "device-side assert triggered",
    "HostMemoryAlreadyRegistered": "part or all of the requested memory range is already mapped",
    "HostMemoryNotRegistered": "pointer does not correspond to a registered memory region",
    "MisalignedAddress": "misaligned address",
    "LaunchFailure": "unspecified launch failure",
    "CooperativeLaunchTooLarge": "too many blocks in cooperative launch",
    "IllegalState": "the operation cannot be performed in the present state",
    "StreamCaptureUnsupported": "operation not permitted when stream is capturing",
    "StreamCaptureInvalidated": "operation failed due to a previous error during capture",
    "StreamCaptureMerge": "operation would result in a merge of separate capture sequences",
    "StreamCaptureUnmatched": "capture was not ended in the same stream as it began",
    "StreamCaptureUnjoined": "capturing stream has unjoined work",
    "StreamCaptureIsolation": "dependency created on uncaptured work in another stream",
    "StreamCaptureImplicit": "operation would make the legacy stream depend on a capturing blocking stream",
    "CapturedEvent": "operation not permitted on an event last recorded in a capturing stream",
}
_LIMITS = {"StackSize": 1024, "PrintfFifoSize": 1 << 20}
_UNKNOWN = "unrecognized error code"


@call("cudaGetLastError", "cudaPeekAtLastError", survives=True)
def last_error(device: Device) -> int:
    thread = device.call.thread
    device.unchecked.pop(thread, None)
    error = device.last_errors.get(thread) if "Peek" in device.name else device.last_errors.pop(thread, None)
    return code_of(device, device.fault if device.is_broken else error)


@call("cudaGetErrorName", survives=True)
def error_name(device: Device, code: Int) -> int:
    return device.lasting_text(device.abi.names["cudaError"].get(code, _UNKNOWN))


@call("cudaGetErrorString", survives=True)
def error_string(device: Device, code: Int) -> int:
    name = device.abi.names["cudaError"].get(code, _UNKNOWN)
    return device.lasting_text(MEANINGS.get(name.removeprefix("cuda").removeprefix("Error"), name))


@call("cudaGetDeviceCount", survives=True)
def count(device: Device, out: int) -> None:
    device.give(out, 1, 4)


@call("cudaGetDevice", "cudaChooseDevice", survives=True)
def current(device: Device, out: int) -> None:
    device.give(out, 0, 4)


@call("cudaSetDevice", "cudaInitDevice", survives=True)
def choose(device: Device, ordinal: Int) -> None:
    if ordinal:
        device.find(
            "bad-handle", f"`{device.name}` asks for device {ordinal}, and the simulator has only device 0", "warning"
        )
    check_ordinal(ordinal)


@call("cudaDriverGetVersion", "cudaRuntimeGetVersion", survives=True)
def version(device: Device, out: int) -> None:
    device.give(out, device.abi.numbers["Version"]["runtime"], 4)


@call("cudaGetDeviceProperties", survives=True)
def get_properties(device: Device, out: int, ordinal: Int) -> None:
    check_ordinal(ordinal)
    device.write(out, device.abi.pack("properties", properties.properties(device.built.arch)))


@call("cudaDeviceGetAttribute", survives=True)
def get_attribute(device: Device, out: int, which: Int, ordinal: Int) -> None:
    check_ordinal(ordinal)
    name = enumerator(device, "cudaDeviceAttr", "cudaDevAttr", which)
    device.give(out, properties.attribute(device.built.arch, name), 4)


@call("cudaMemGetInfo")
def memory_left(device: Device, free: int, total: int) -> None:
    device.give(free, DEVICE_BYTES - device.memory.in_use)
    device.give(total, DEVICE_BYTES)


@call("cudaDeviceCanAccessPeer")
def can_access_peer(device: Device, out: int, ordinal: Int, peer: Int) -> None:
    check_ordinal(ordinal, peer)
    device.give(out, 0, 4)


@call("cudaDeviceEnablePeerAccess", "cudaDeviceDisablePeerAccess")
def no_peer(device: Device) -> None:
    raise Failure("InvalidDevice")


@call("cudaSetDeviceFlags", "cudaDeviceSetCacheConfig", "cudaDeviceSetSharedMemConfig")
def set_preference(device: Device, value: Int) -> None:
    device.values[device.name.replace("Set", "Get")] = value


@call("cudaGetDeviceFlags", "cudaDeviceGetCacheConfig")
def get_preference(device: Device, out: int) -> None:
    device.give(out, device.values.get(device.name, 0), 4)


@call("cudaDeviceGetSharedMemConfig")
def bank_size(device: Device, out: int) -> None:
    device.give(out, 1, 4)  # four bytes, on every GPU since Maxwell


@call("cudaDeviceSetLimit")
def set_limit(device: Device, which: Int, value: int) -> None:
    name = enumerator(device, "cudaLimit", "cudaLimit", which)
    device.values["limit", name] = value
    if name == "MallocHeapSize":
        device.heap.limit = value


@call("cudaDeviceGetLimit")
def get_limit(device: Device, out: int, which: Int) -> None:
    name = enumerator(device, "cudaLimit", "cudaLimit", which)
    first = device.heap.limit if name == "MallocHeapSize" else _LIMITS.get(name, 0)
    device.give(out, device.values.get(("limit", name), first))


@call("cudaProfilerStart", "cudaProfilerStop", "cudaCtxResetPersistingL2Cache")
def change_nothing(device: Device) -> None:
    pass


@call("cudaDeviceReset", "cudaThreadExit", survives=True)
def reset(device: Device) -> None:
    """A kernel's fault outlasts it, as on a GPU."""
    device.wait_for_all()
    for allocation in [each for each in device.memory.live if each.place]:
        device.memory.free(allocation, device.place)
    for module in device.every(Module):
        module.reset()
