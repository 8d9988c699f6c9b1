"""Learn, write and debug NVIDIA PTX, with or without a GPU. In a notebook, start with `%load_ext ptxlab`."""

import importlib as _importlib
import typing as _typing

from ptxlab import notebook as _notebook
from ptxlab.base.errors import ArgumentError, BackendError, CompileError, Error, Finding, KernelWarning, LaunchError

if _typing.TYPE_CHECKING:
    from ptxlab.adapters.numba_kernels import from_numba
    from ptxlab.adapters.triton_kernels import from_triton
    from ptxlab.launch.result import Run
    from ptxlab.launch.tensor_maps import tensor_map
    from ptxlab.launch.textures import surface, texture
    from ptxlab.runtime.kernel import Kernel, compile, load
    from ptxlab.runtime.modules import module
    from ptxlab.trials.marking import check

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "BackendError",
    "CompileError",
    "Error",
    "Finding",
    "Kernel",
    "KernelWarning",
    "LaunchError",
    "Run",
    "check",
    "compile",
    "from_numba",
    "from_triton",
    "load",
    "module",
    "surface",
    "tensor_map",
    "texture",
]

# Loaded on first use, so that the GPU's worker process starts without the compiler.
_HOMES = {
    "Kernel": "runtime.kernel",
    "compile": "runtime.kernel",
    "load": "runtime.kernel",
    "Run": "launch.result",
    "check": "trials.marking",
    "module": "runtime.modules",
    "from_numba": "adapters.numba_kernels",
    "from_triton": "adapters.triton_kernels",
    "tensor_map": "launch.tensor_maps",
    "texture": "launch.textures",
    "surface": "launch.textures",
}


def __getattr__(name: str) -> _typing.Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ptxlab' has no attribute {name!r}")
    globals()[name] = getattr(_importlib.import_module(f"ptxlab.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__", "load_ipython_extension"]


def load_ipython_extension(ipython: _typing.Any) -> None:
    _notebook.load(ipython)
