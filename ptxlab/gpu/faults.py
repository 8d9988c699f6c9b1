"""The driver's error codes, in the user's terms."""

from __future__ import annotations

import math
import re

from ptxlab.base.errors import ArgumentError, BackendError, Dim3, Error, Finding, LaunchError
from ptxlab.gpu.job import Call, DeviceInfo

INVALID_VALUE = 1
OUT_OF_MEMORY = 2
NO_BINARY_FOR_GPU = 209
INVALID_PTX = 218
UNSUPPORTED_PTX_VERSION = 222
NOT_READY = 600
COOPERATIVE_LAUNCH_TOO_LARGE = 720
LAUNCH_OUT_OF_RESOURCES = 701

RESTART = "restart Python (the notebook's kernel) to use arrays on this GPU again"
UNCONTAINED = (
    f"The launch used GPU arrays in place, in this process, so this cannot be contained: {RESTART}. "
    "With NumPy arrays a kernel runs in a worker process, where it can do no such harm."
)

# After any of these, only a new process can use the GPU.
KERNEL_FAULTS = {
    700: ("out-of-bounds", "the kernel read or wrote memory that is not its own"),
    702: ("timeout", "the system's watchdog ended the kernel, as this GPU also drives a display"),
    710: ("assert", "an assertion failed"),
    714: ("out-of-bounds", "the call stack overflowed or was overwritten"),
    715: ("trap", "the kernel ran `trap` or an illegal instruction"),
    716: ("misaligned", "the kernel used an address that is not a multiple of the size of the access"),
    717: ("out-of-bounds", "an instruction used an address in a state space that it cannot reach"),
    718: ("trap", "the kernel jumped to an address that holds no code"),
    719: ("trap", "the kernel ran `trap`, or used a bad address"),
    721: ("trap", "the kernel ended without freeing its tensor memory"),
}

NO_GPU = (34, 100)  # the toolkit's stub for a driver, and a driver with no device

_ADVICE = {
    OUT_OF_MEMORY: "the GPU's memory is full; free some (`nvidia-smi` shows who holds it)",
    34: "the driver that was found is the CUDA toolkit's stub; take `stubs` out of LD_LIBRARY_PATH",
    46: "the GPU is busy, or reserved for one process",
    100: "the NVIDIA driver finds no GPU (CUDA_VISIBLE_DEVICES can hide them)",
    221: "the driver's PTX compiler (libnvidia-ptxjitcompiler) is missing; reinstall the driver",
    223: "the driver's PTX compiler is turned off; unset CUDA_DISABLE_PTX_JIT and CUDA_DISABLE_JIT",
    803: "the driver's library and its kernel module differ in version; reboot, or reinstall the driver",
    804: "this GPU cannot use a forward-compatibility driver; take `compat` out of LD_LIBRARY_PATH",
    912: "the grid does not divide into the kernel's clusters; make it a multiple of `.reqnctapercluster`",
    **dict.fromkeys(KERNEL_FAULTS, f"an earlier kernel in this process faulted; {RESTART}"),
}

_ASSERTION = re.compile(
    r":(\d+): .*?block: \[(\d+),(\d+),(\d+)\], thread: \[(\d+),(\d+),(\d+)\] Assertion `(.*?)` failed", re.DOTALL
)
# CUDA x.y goes with PTX (x - 4).y, but for these.
_PTX_VERSIONS = {(12, 6): (8, 5), (12, 7): (8, 6), (12, 8): (8, 7), (12, 9): (8, 8)}


class DriverError(BackendError):
    """A driver call that failed. `code` is None where the call could not be made at all."""

    def __init__(self, call: str, code: int | None, name: str) -> None:
        super().__init__(call, code, name)
        self.call, self.code, self.name = call, code, name

    def __str__(self) -> str:
        failure = f"{self.call}: {self.name}"
        return f"{_ADVICE[self.code]} ({failure})" if self.code in _ADVICE else f"the GPU driver failed ({failure})"


class Refusal(BackendError):
    """Something that this GPU or driver cannot do, and that leaves it in working order."""

    ptx_line: int | None = None


def newest_ptx(driver: tuple[int, int], log: str = "") -> tuple[int, int]:
    """The `log` of a refused module knows better than our table, which cannot foresee new drivers."""
    if said := re.search(r"current version is '(\d+)\.(\d+)'", log):
        return int(said[1]), int(said[2])
    return _PTX_VERSIONS.get(driver, (driver[0] - 4, driver[1]))


def describe_size(size: int) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:,} bytes"


def kernel_fault(error: DriverError, stdout: str, stderr: str) -> LaunchError:
    assert error.code is not None
    kind, message = KERNEL_FAULTS[error.code]
    finding = Finding(kind, "error", f"{message} (the GPU's {error.name})")
    if failures := sorted(_ASSERTION.findall(stderr), key=lambda failure: (_dim3(failure[1:4]), _dim3(failure[4:7]))):
        line, *place, text = failures[0]
        count = sum(failure[0] == line for failure in failures)
        message = f"assertion failed: {text}"
        finding = Finding("assert", "error", message, int(line), None, _dim3(place[:3]), _dim3(place[3:]), count)
    return LaunchError([finding], stdout=stdout)


def _dim3(digits: list[str]) -> Dim3:
    return int(digits[0]), int(digits[1]), int(digits[2])


def timed_out(limit: float) -> LaunchError:
    message = f"the kernel was still running on the GPU after {limit:g} s; look for an endless loop, or raise `timeout`"
    return LaunchError([Finding("timeout", "error", message)])


def out_of_memory(needed: int, free: int, device: DeviceInfo) -> Refusal:
    return Refusal(
        f"out of GPU memory: the arrays need {describe_size(needed)}, and the {device.name} has {describe_size(free)} "
        f"free of {describe_size(device.memory)}; use smaller arrays, or free some (`nvidia-smi` shows who holds it)"
    )


def too_much_shared(dynamic: int, static: int, device: DeviceInfo) -> ArgumentError:
    return ArgumentError(
        f"a block needs {dynamic + static:,} bytes of shared memory, and the {device.name} allows "
        f"{device.max_shared:,}; lower `shared` to {device.max_shared - static:,} at most"
    )


def refused_module(error: DriverError, log: str, ptx: str, device: DeviceInfo) -> Error:
    """Explain the failure to load `ptx`."""
    target = re.search(r"\.target\s+(sm_\d+[af]?)", ptx)
    version = re.search(r"\.version\s+(\d+)\.(\d+)", ptx)
    newest = newest_ptx(device.driver, log)
    if error.code not in (NO_BINARY_FOR_GPU, INVALID_PTX, UNSUPPORTED_PTX_VERSION):
        return error
    if target and not device.runs(target[1]):
        why = (
            f"the kernel's target is {target[1]}, and the {device.name} is sm_{device.capability}; "
            f"compile it with `--arch sm_{device.capability}`, or run it on the simulator (`--backend sim`)"
        )
    elif error.code == UNSUPPORTED_PTX_VERSION or (version and (int(version[1]), int(version[2])) > newest):
        why = (
            f"the driver is older than the PTX: it is for CUDA {device.driver[0]}.{device.driver[1]}, and reads up to "
            f"`.version {newest[0]}.{newest[1]}`; update the driver, do without the newer instructions, "
            "or use the simulator (`--backend sim`)"
        )
    else:
        why = "the GPU driver rejected the PTX"
    refusal = Refusal(f"{why} ({error.call}: {error.name})\n{log}".strip())
    if line := re.search(r"line (\d+); (error|fatal)", log):
        refusal.ptx_line = int(line[1])
    return refusal


def refused_launch(error: DriverError, call: Call, max_threads: int, registers: int) -> Error:
    """Explain why the driver would not start a kernel that can have `max_threads` in a block."""
    threads = math.prod(call.block)
    if error.code == OUT_OF_MEMORY:
        return Refusal(f"the GPU has no room for the kernel's local memory; use smaller local arrays ({error.name})")
    if error.code == COOPERATIVE_LAUNCH_TOO_LARGE:
        blocks = math.prod(call.grid)
        return ArgumentError(f"the GPU cannot run all {blocks:,} blocks of a cooperative launch at once; use fewer")
    if error.code not in (INVALID_VALUE, LAUNCH_OUT_OF_RESOURCES):
        return error
    if required := re.search(r"\.reqntid\s+(\d+(?:\s*,\s*\d+)*)", call.ptx):
        why = f"the kernel's `.reqntid` asks for a block of exactly {required[1]} threads"
    elif max_threads < min(threads, 1024) and ".maxntid" in call.ptx:
        why = f"the kernel's `.maxntid` allows {max_threads:,} threads; use a smaller block"
    elif max_threads < min(threads, 1024):
        why = (
            f"too many registers: each thread needs {registers}, so a block can have {max_threads:,} threads at most; "
            "use a smaller block, or keep fewer values live at once"
        )
    elif max_threads < threads:
        why = f"too many threads: a block can have {max_threads:,} at most; use a smaller block and a larger grid"
    else:
        why = f"each thread needs {registers} registers; try a smaller block or grid, or less shared or local memory"
    return ArgumentError(f"the GPU cannot launch grid {call.grid} with block {call.block}: {why} ({error.name})")
