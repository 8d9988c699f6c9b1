"""Finding and running NVIDIA's programs and libraries."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from ptxlab.base.errors import ArgumentError, BackendError

TIME_LIMIT = 120  # seconds for one run of a program

# A call that makes each binding load its library, which it otherwise puts off.
_PROBES = {"nvrtc": "nvrtcVersion", "nvjitlink": "version"}
# Where each release's wheels unpack, under `nvidia/`. Older cuda-pathfinders know neither ptxas nor CUDA 13's programs.
_WHEELS = {13: ("cu13",), 12: ("cuda_runtime", "cuda_nvcc", "cuda_cccl")}


@dataclass(frozen=True)
class Product:
    """What a compiler made, or None if it failed, and what it said."""

    data: bytes | None
    log: str


def missing(what: str) -> str:
    """Say that `what` is not here, and how to get it."""
    if sys.platform == "emscripten":
        return f"this needs {what}, and NVIDIA's tools run on Linux and Windows, not in a browser"
    if sys.platform == "darwin":
        return f"this needs {what}, which NVIDIA makes only for Linux and Windows"
    return (
        f'this needs {what}: install ptxlab\'s `toolchain` extra (`pip install ".[toolchain]"` in a clone '
        "of ptxlab) or the CUDA toolkit; neither needs a GPU"
    )


def unavailable() -> str | None:
    """Why PTX cannot be assembled here, or None if it can."""
    return None if find_program("ptxas") or load_library("nvjitlink") else missing("ptxas or nvJitLink")


def check_arch(arch: object) -> str:
    if not isinstance(arch, str) or not re.fullmatch(r"sm_\d{2,3}[af]?", arch, re.ASCII):
        raise ArgumentError(f"{arch!r} is not an architecture; write it like `sm_80`")
    return arch


def load_library(name: str) -> ModuleType | None:
    """The binding of NVRTC or nvJitLink, if the library behind it is installed."""
    try:
        binding = importlib.import_module(f"cuda.bindings.{name}")
        getattr(binding, _PROBES[name])()
    except Exception:  # each release of the bindings has its own exceptions for a missing library
        return None
    return binding


def _wheel_roots(major: int | None = None) -> list[Path]:
    """The folders of NVIDIA's wheels for one major release of CUDA, or for all with the newest first."""
    package = importlib.util.find_spec("nvidia")
    homes = (package and package.submodule_search_locations) or ()
    releases = [major] if major else _WHEELS
    return [Path(home, name) for release in releases for name in _WHEELS.get(release, ()) for home in homes]


def _toolkit_roots() -> list[Path]:
    roots = [*map(os.environ.get, ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")), "/usr/local/cuda"]
    return [Path(root) for root in roots if root]


def find_program(name: str, in_wheels: bool = True) -> str | None:
    """Look in NVIDIA's wheels, on PATH, and in the CUDA toolkit."""
    wheels, toolkits = (
        [str(root / "bin") for root in roots] for roots in (_wheel_roots() * in_wheels, _toolkit_roots())
    )
    return shutil.which(name, path=os.pathsep.join(filter(None, [*wheels, os.environ.get("PATH"), *toolkits])))


def header_folders() -> list[Path]:
    """Where CUDA's headers are: those of the runtime, the compiler's own, and CUB's and libcu++'s.

    Wheels of two releases are often installed side by side, and only NVRTC's own headers compile.
    """
    nvrtc = load_library("nvrtc")
    wheels = [root / "include" for root in _wheel_roots(nvrtc.nvrtcVersion()[1] if nvrtc else None)]
    toolkits = [each for root in _toolkit_roots() for each in (root / "include", *root.glob("targets/*/include"))]
    whole = [each for each in toolkits if (each / "cuda_runtime.h").is_file()][:1]
    # A toolkit supplies what PyTorch's choice of wheels leaves out.
    return [folder for each in wheels + whole for folder in (each, each / "cccl") if folder.is_dir()]


def run(program: str, options: list[str], inputs: dict[str, bytes], output: str | None = None) -> Product:
    """Run `program` on the files `inputs`, in a folder of its own. Its product is the file `output`, or its stdout."""
    with tempfile.TemporaryDirectory(prefix="ptxlab-") as folder:
        for name, data in inputs.items():
            Path(folder, name).write_bytes(data)
        command = [os.path.abspath(program), *options, *inputs, *(("-o", output) if output else ())]
        try:
            done = subprocess.run(
                command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIME_LIMIT
            )
        except subprocess.TimeoutExpired:
            raise BackendError(f"{Path(program).name} did not finish within {TIME_LIMIT} s") from None
        except OSError as error:
            raise BackendError(f"cannot run {program}: {error}") from None
        log = (done.stderr + done.stdout if output else done.stderr).decode(errors="replace")
        if done.returncode != 0:
            return Product(None, log or f"{Path(program).name} ended with status {done.returncode}")
        return Product(Path(folder, output).read_bytes() if output else done.stdout, log)
