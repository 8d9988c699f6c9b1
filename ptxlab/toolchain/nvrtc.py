"""NVRTC: ten times as quick as nvcc and in need of no host compiler, but for device code alone."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from types import ModuleType

from ptxlab.base.errors import BackendError
from ptxlab.toolchain import tools
from ptxlab.toolchain.diagnostics import SOURCE_NAME

_INTEGER_TYPES = [f"{sign}int{width}_t" for sign in ("", "u") for width in (8, 16, 32, 64, "ptr")]
_FLOAT_CONSTANTS = {
    "INFINITY": "__int_as_float(0x7f800000)",
    "NAN": "__int_as_float(0x7fffffff)",
    "M_PI": "3.14159265358979323846",
    "M_E": "2.7182818284590452354",
}
# NVRTC has no host headers, yet nearly every pasted kernel includes one. It has most of what they declare built in.
_C_HEADERS = {
    **dict.fromkeys(("assert", "stddef", "stdio", "stdlib", "string"), ""),
    "float": "#include <cuda/std/cfloat>\n",
    "limits": "#include <cuda/std/climits>\n",
    "math": "".join(f"#ifndef {name}\n#define {name} {value}\n#endif\n" for name, value in _FLOAT_CONSTANTS.items()),
    "stdint": "#include <cuda/std/cstdint>\n"
    + "".join(f"using ::cuda::std::{name}; namespace std {{ using ::{name}; }}\n" for name in _INTEGER_TYPES),
}
_HEADERS = {spelling: text for name, text in _C_HEADERS.items() for spelling in (f"{name}.h", f"c{name}")}
_HEADERS["cuda.h"] = ""  # the driver's API, which is all for the host


# NVRTC's debug information leaves out a function's shared variables, but describes them once they are plain locals.
_SHARED_AS_LOCAL = b"#undef __shared__\n#define __shared__\n"


def run_nvrtc(nvrtc: ModuleType, source: bytes, options: list[str], folders: list[Path], to_run: bool) -> tools.Product:
    """A build that is not `to_run` serves only to describe the source's names and types."""
    if not to_run:
        product = _compile(nvrtc, _SHARED_AS_LOCAL + source, [*options, "-default-device"], folders)
        if product.data is not None:
            return product
    return _compile(nvrtc, source, options, folders)


def _compile(nvrtc: ModuleType, source: bytes, options: list[str], folders: list[Path]) -> tools.Product:
    options = [*options, "--pre-include=math.h", *(f"-I{folder}" for folder in (*folders, *tools.header_folders()))]
    if sys.platform == "linux":  # as nvcc has it there
        options.append("--device-int128")
    flags = [os.fsencode(option) for option in options]
    texts, names = [text.encode() for text in _HEADERS.values()], [name.encode() for name in _HEADERS]
    status, program = nvrtc.nvrtcCreateProgram(source, SOURCE_NAME.encode(), len(names), texts, names)
    if status:
        raise BackendError(f"NVRTC could not start: {status.name}")

    def read(what: str) -> bytes:
        status, size = getattr(nvrtc, f"nvrtcGet{what}Size")(program)
        data = bytearray(size or 0)
        if status or getattr(nvrtc, f"nvrtcGet{what}")(program, data)[0]:
            raise BackendError(f"NVRTC did not hand over its {what}")
        return bytes(data)

    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = read("ProgramLog").rstrip(b"\0").decode(errors="replace")
        return tools.Product(None, log or status.name) if status else tools.Product(read("PTX"), log)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
