"""Which GPU to use, and whether the software for one is here. This imports nothing of CUDA."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import sys

from ptxlab.base.errors import BackendError

DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


@functools.cache
def has_driver() -> bool:
    try:
        ctypes.CDLL(DRIVER_LIBRARY)
    except OSError:
        return False
    return True


@functools.cache
def missing_software() -> str | None:
    """What keeps this machine from talking to any GPU."""
    if sys.platform == "emscripten":
        return "CUDA does not run in a browser"
    if sys.platform == "darwin":
        return "CUDA does not run on this system"
    if not has_driver():
        return "no NVIDIA driver is installed"
    package = importlib.util.find_spec("cuda")
    if package is not None and package.submodule_search_locations is None:
        return f"{package.origin} hides the cuda-bindings package; rename it"
    if package is None or importlib.util.find_spec("cuda.bindings") is None:
        return "the cuda-bindings package is missing (`pip install cuda-bindings`)"
    return None


def chosen_ordinal() -> int:
    text = os.environ.get("PTXLAB_DEVICE", "").strip() or "0"
    if not text.isdecimal() or len(text) > 4:
        raise BackendError(f"PTXLAB_DEVICE is {text!r}; set it to the number of a GPU, as `ptxlab doctor` lists them")
    return int(text)
