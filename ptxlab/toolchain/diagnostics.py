"""The log of a CUDA compiler that failed, as an error at a line of the user's source."""

from __future__ import annotations

import os
import re

from ptxlab.base.errors import BackendError, CompileError, CompileWarning, Error
from ptxlab.toolchain import tools

SOURCE_NAME = "ptxlab.cu"  # of the user's text, in messages and `.file`; courses include a `kernel.cu` of their own
ENTRY_NAME = "entry"  # and the line that instantiates a template

_MAX_MESSAGE_LINES = 30
_HOST_CODE = re.compile(
    r"host function|host variable|(?:cannot|could not) open source file \"(?:\w+|(?:sys/\w+|time|unistd)\.h)\""
)
_LIBRARIES = re.compile(r"\b(?:cu(?:blas|rand|fft|sparse|solver|dnn)|nccl|nvToolsExt|cuda_profiler_api)\w*\.h")
_NEEDS_HEADER = {
    r"u?int\d+_t": "cstdint",
    r"(?:FLT|DBL)_\w+": "cfloat",
    r"U?INT_M(?:AX|IN)": "climits",
    r"(?:__)?half\w*": "cuda_fp16.h",
    r"(?:__)?nv_bfloat16\w*": "cuda_bf16.h",
}
# What books and courses use and later releases of CUDA lack, each with what stands in its place.
_REMOVED = {
    rf'"cudaDeviceProp" has no member "{member}"': f"`cudaDeviceGetAttribute(&value, cudaDevAttr{attribute}, 0)`"
    for member, attribute in {
        "clockRate": "ClockRate",
        "memoryClockRate": "MemoryClockRate",
        "computeMode": "ComputeMode",
        "kernelExecTimeoutEnabled": "KernelExecTimeout",
    }.items()
} | {
    r'"cudaDeviceProp" has no member "deviceOverlap"': "`asyncEngineCount`",
    r'"cudaThreadSynchronize" is undefined': "`cudaDeviceSynchronize`",
    r'"cudaThreadExit" is undefined': "`cudaDeviceReset`",
    r'from "int" to "cudaMemLocation"': "`{cudaMemLocationTypeDevice, device}` for the device, and in a prefetch "
    "a 0 for flags after it",
    r"\btexture is not a template": "a `cudaTextureObject_t` from `cudaCreateTextureObject`",
}

# `kernel.cu(3): error: ...` from NVIDIA's front end, `kernel.cu:3:9: fatal error: ...` from the host's preprocessor.
_DIAGNOSTIC = re.compile(
    r"^(?P<file>\S.*?)[(:](?P<line>\d+)(?:\)|:\d+): (?:catastrophic |fatal )?error[^:\n]*: (?P<message>.*)"
    r"(?P<detail>(?:\n[ \t].*)*)",
    re.MULTILINE,
)


class NoInstance(CompileError):
    """The source compiles, but the template's instance that was asked for does not."""


def blames_the_source(log: str) -> bool:
    return _DIAGNOSTIC.search(log) is not None


def lacks_a_library(log: str) -> bool:
    first = _DIAGNOSTIC.search(log)
    return bool(first and _LIBRARIES.search(first["message"]))


def warnings(log: str) -> list[CompileWarning]:
    """Those about the user's own text. The host's pass and the device's both give each."""
    found = re.findall(rf"(?m)^{re.escape(SOURCE_NAME)}[(:](\d+)(?:\)|:\d+): warning[^:\n]*: (.*)", log)
    return [CompileWarning(message.strip(), int(line)) for line, message in dict.fromkeys(found)]


def compile_error(log: str, source: str, arch: str, entry: str | None) -> Error:
    first = _DIAGNOSTIC.search(log)
    if first is None:
        if re.search(r"gpu.architecture", log):
            return BackendError(f"the installed CUDA compiler does not know {arch}; choose another, such as sm_80")
        if rejected := re.search(r"(?m)^ptxas [^;\n]*(?:; )?(?:error|fatal) *: (.*)", log):  # after any warnings
            return CompileError(f"ptxas: {rejected[1]}{_advice(rejected[1], arch)}")
        return CompileError("\n".join(log.strip().splitlines()[:_MAX_MESSAGE_LINES]))
    # An unknown type in a signature first shows as a complaint about `__global__`.
    same_line = (
        each for each in _DIAGNOSTIC.finditer(log) if each.group("file", "line") == first.group("file", "line")
    )
    first = next((each for each in same_line if "is undefined" in each["message"]), first)
    message = first["message"].partition(". Consider using -default-device")[0].strip()
    if first["file"] == ENTRY_NAME:
        return NoInstance(f"there is no kernel `{entry}`: {message}")
    message += _advice(message, arch)
    if first["file"] == SOURCE_NAME:
        line = int(first["line"])
        return CompileError(message, line, _column(first["detail"], source, line), source)
    # The error shows in a header, so point at the template's use or at the `#include`.
    header = os.path.basename(first["file"])
    uses = re.findall(r"(?:at line (\d+) of |from )ptxlab\.cu(?::(\d+))?", log[: first.end()])
    includes = [
        n for n, text in enumerate(source.split("\n"), 1) if "#" in text and "include" in text and header in text
    ]
    at = int("".join(uses[-1])) if uses else next(iter(includes), None)
    return CompileError(f"{message} (in {header}, line {first['line']})", at, source=source)


def _advice(message: str, arch: str) -> str:
    if _HOST_CODE.search(message):  # only NVRTC says this
        return f"; for host code, {tools.missing('nvcc')}. nvcc also needs a C++ compiler, such as g++"
    if re.search("requires separate compilation|Unresolved extern", message):
        return "; ptxlab links no device code, so a kernel cannot launch kernels or call into another file"
    if old := re.search(r'identifier "(__shfl(?:_up|_down|_xor)?|__any|__all|__ballot)" is undefined', message):
        return f"; since sm_70 it is `{old[1]}_sync`, with a mask of lanes first, such as 0xffffffff"
    for pattern, instead in _REMOVED.items():
        if re.search(pattern, message):
            return f"; this release of CUDA no longer has that, so use {instead}"
    if re.search(
        r'identifier "__(?!half|nv_bfloat)\w+" is undefined|namespace "nvcuda::wmma"|incomplete type "nvcuda', message
    ):
        return f"; if it is newer than {arch}, choose a later architecture (`--arch sm_80`)"
    if re.search(r"not supported on \.target|requires \.target", message):
        needed = re.search(r"requires \.target (sm_\w+)", message)
        target = needed[1] if needed else "sm_100a" if "tcgen05" in message else "sm_90a"
        return f"; choose an architecture that has it, such as `--arch {target}`"
    for pattern, header in _NEEDS_HEADER.items():
        if re.search(rf'identifier "(?:{pattern})" is undefined', message):
            return f"; add `#include <{header}>`"
    if re.search(r"open source file|No such file", message):
        if _LIBRARIES.search(message):
            return "; it comes with the whole CUDA toolkit: install that, or give the header's folder with `-I`"
        return "; give the header's folder with `-I`, or remove the line if no kernel needs it"
    return ""


def _column(detail: str, source: str, line: int) -> int | None:
    """Where the compiler's caret points, if the text above it is the user's own and not a macro's expansion."""
    lines = source.split("\n")
    quoted = re.search(r"^(.*)\n([ \t]*)\^", detail, re.MULTILINE)
    if quoted is None or not 1 <= line <= len(lines) or quoted[1].strip() != lines[line - 1].strip():
        return None
    shift = len(lines[line - 1].rstrip()) - len(quoted[1].rstrip())
    return max(1, len(quoted[2]) + shift + 1)
