"""A program's start, where nvcc's code registers its modules; its faults; and its end."""

from __future__ import annotations

import signal

from ptxlab.base.errors import BackendError
from ptxlab.programs.calls.table import call
from ptxlab.programs.device import Device
from ptxlab.programs.kernels import Function, Module
from ptxlab.programs.memory import Allocation
from ptxlab.programs.wire import PAGE

_LEAKS_NAMED = 4
_STACK_ADDRESSES = 0x7FF0 << 32


@call("__cudaRegisterFatBinary", survives=True)
def register_module(device: Device, wrapper: int) -> int:
    image = int.from_bytes(device.read(wrapper + 8, 8), "little")
    size = 16 + int.from_bytes(device.read(image + 8, 8), "little")
    data = device.read(image, size)
    code = next((each for each in device.built.code if each.image[:size] == data), None)
    if code is None:
        raise BackendError("a library holds kernels of its own; give their source files in its place")
    return device.new_handle(Module(code, device.memory))


@call("__cudaRegisterFatBinaryEnd", survives=True)
def finish_module(device: Device) -> None:
    pass


@call("__cudaRegisterFunction", survives=True)
def register_function(device: Device, module: int, stub: int, _: int, name: int) -> None:
    device.functions[stub] = Function(device.behind(module, Module), device.read_text(name), device.built.arch)


@call("__cudaRegisterVar", survives=True)
def register_variable(device: Device, module: int, shadow: int, _: int, name: int) -> None:
    device.symbols[shadow] = device.behind(module, Module), device.read_text(name)


@call("__cudaRegisterManagedVar", survives=True)
def register_managed_variable(device: Device, module: int, pointer: int, _: int, name: int) -> None:
    device.behind(module, Module).managed[device.read_text(name)] = pointer


@call("__cudaInitModule", survives=True)
def reveal_managed_variables(device: Device, handle: int) -> int:
    module = device.behind(handle, Module)
    for symbol, pointer in module.managed.items():
        device.give(pointer, module.variables[symbol].address)
        device.symbols[module.variables[symbol].address] = module, symbol
    return True


@call("__cudaGetKernel", "cudaGetKernel", survives=True)
def get_kernel(device: Device, out: int, stub: int) -> None:
    device.give(out, stub)


@call("__cudaUnregisterFatBinary", survives=True)
def unregister_module(device: Device) -> None:
    if device.printed and not device.fault:
        message = (
            "the program ends without waiting for this kernel, so a GPU may never show what it prints; "
            "call `cudaDeviceSynchronize()` after it"
        )
        device.find("unsynchronized", message, "warning", device.printed[0][0])
    device.show_printed()


@call("fault", survives=True)
def fault(device: Device, number: int, address: int) -> int:
    """The program has had a signal. Says whether it may try that instruction again."""
    allocation = device.memory.find(address) if number == signal.SIGSEGV else None
    if allocation is None or allocation.kind == "registered":
        advice = "; if the stack has overflowed, allocate large arrays with `malloc`" * (address > _STACK_ADDRESSES)
        what = "divides an integer by zero" if number == signal.SIGFPE else f"touches the address {address:#x}{advice}"
        device.find("crash", f"the host code crashes: it {what}")
        return False
    byte = address - allocation.address
    touches = f"the host code touches byte {byte:,} of {allocation}"
    if allocation.freed:
        device.find("use-after-free", f"{touches}, after {allocation.freed} freed it")
    elif allocation.is_on_device:
        device.find("device-pointer", f"{touches}, which is on the device; copy it with `cudaMemcpy` first")
    elif not 0 <= byte // PAGE <= (allocation.size - 1) // PAGE:
        device.find("out-of-bounds", touches)
    else:
        _judge_early_use(device, allocation, byte)
        device.wire.protect(address, address + 1)
        return True
    return False


def _judge_early_use(device: Device, allocation: Allocation, byte: int) -> None:
    if rival := device.guards.rival(allocation, byte):
        is_polled = allocation.kind == "pinned" and not rival.work.what.startswith("`cudaMem")
        does, doing = ("writes", "reading") if rival.kind == "load" else ("touches", "writing")
        device.find(
            "unsynchronized",
            f"the host code {does} byte {byte:,} of `{allocation.name}`, which {rival.work.what} on "
            f"{rival.work.place} may still be {doing}; wait for it first, as with `cudaDeviceSynchronize()`",
            "warning" if is_polled else "error",
        )


def judge_end(device: Device, is_clean: bool) -> None:
    """What only the end of the program shows. `is_clean` says that it returned 0."""
    for failed in device.unchecked.values():
        for finding in failed:
            device.note(finding)
    leaks = [each for each in device.memory.live if each.place and each.kind != "registered"]
    if leaks and is_clean and not device.fault and device.settings.check:
        named = list(dict.fromkeys(map(str, leaks)))
        more = f" and {len(named) - _LEAKS_NAMED:,} more" * (len(named) > _LEAKS_NAMED)
        times = f"; {len(leaks):,} allocations of {sum(each.size for each in leaks):,} bytes in all" * (
            len(leaks) > len(named)
        )
        device.find("leak", f"nothing frees {', '.join(named[:_LEAKS_NAMED])}{more}{times}", "warning", leaks[0].place)
