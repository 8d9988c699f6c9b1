"""Source files to an executable, with the real nvcc."""

from __future__ import annotations

import functools
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ptxlab.base.errors import CompileError, CompileWarning, Error
from ptxlab.frontend import Unit
from ptxlab.launch.plan import Steps
from ptxlab.programs import shim
from ptxlab.programs.processes import run_tools
from ptxlab.programs.sources import SourceFile
from ptxlab.ptx.symbols import is_library
from ptxlab.toolchain import SOURCE_NAME, cuda, diagnostics, tools
from ptxlab.toolchain.flags import CudaFlags

_OF_CUDA = re.compile(r"(?:__)?cuda[A-Z]\w*|cu[A-Z]\w*")
_IN_THE_SHIM = re.compile(r"__cuda(?:Push|Pop)CallConfiguration|cudaCreateChannelDesc|cudaM(?:alloc|emset)3D\w*")
_LIBRARIES = {
    "cublas": "cuBLAS",
    "cudnn": "cuDNN",
    "cufft": "cuFFT",
    "curand": "cuRAND",
    "cusolver": "cuSOLVER",
    "cusparse": "cuSPARSE",
    "nccl": "NCCL",
    "npp": "NPP",
    "nvrtc": "NVRTC",
}
_LIBRARY = "|".join(_LIBRARIES)
# The wheels lack this header, which many programs include.
_PROFILER_API = """#include <driver_types.h>
extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();
"""
# Return addresses are then those of the file, and each call has a frame. addr2line misreads DWARF 5's file names.
_HOST_OPTIONS = "-Xcompiler=-fno-pie,-no-pie,-fno-optimize-sibling-calls,-gdwarf-4,-g1"


class BuildError(CompileError):
    def __init__(self, error: CompileError, file: SourceFile | None = None) -> None:
        super().__init__(error.message, error.line, error.column, file.text if file else None)
        self.file = file


@dataclass
class DeviceCode:
    """What one `.cu` file holds for the GPU."""

    file: SourceFile
    image: bytes  # the fat binary, by which the running program names it
    compiled: cuda.Compiled
    log: str  # of ptxas

    @functools.cached_property
    def unit(self) -> Unit:
        from ptxlab.frontend.cuda import unit_of

        unit = unit_of(self.compiled, self.file.text, checked=True)
        unit.info.source = self.file.text
        return unit


@dataclass
class Executable:
    """It lasts until it is closed or dropped."""

    files: Sequence[SourceFile]
    arch: str
    home: tempfile.TemporaryDirectory[str]
    abi: shim.Abi | None = None  # None if it is linked to NVIDIA's runtime
    code: list[DeviceCode] = field(default_factory=list)
    warnings: list[tuple[SourceFile, CompileWarning]] = field(default_factory=list)

    @property
    def path(self) -> Path:
        return Path(self.home.name, "program")

    @functools.cached_property
    def uses_a_heap(self) -> bool:
        """Whether kernels call `malloc`."""
        return any(re.search(r"\.extern \.func.*\bmalloc\b", each.compiled.ptx) for each in self.code)

    def folder_of(self, file: SourceFile) -> Path:
        return Path(self.home.name, str(self.files.index(file))).resolve()

    def full_name(self, file: SourceFile) -> str:
        """As the compilers' line tables spell it."""
        return os.path.normpath(self.folder_of(file) / file.compiled_as)

    def address_of(self, function: str) -> int:
        return next(int(words[2], 16) for words in _symbols([self.path.name], self.path.parent) if words[0] == function)

    def close(self) -> None:
        self.home.cleanup()


def unavailable() -> str | None:
    """Why whole programs cannot be built here, or None if they can."""
    if sys.platform != "linux":
        return "this needs Linux, or WSL on Windows, to run a whole program"
    return None if tools.find_program("nvcc") else tools.missing("nvcc")


def build(files: Sequence[SourceFile], arch: str, flags: CudaFlags, for_simulator: bool) -> Steps[Executable]:
    nvcc, installed = str(tools.find_program("nvcc")), tools.find_program("nvcc", in_wheels=False)
    try:
        return (yield from _build(os.path.abspath(nvcc), files, arch, flags, for_simulator))
    except BuildError as error:  # the wheel's nvcc lacks the libraries of a whole toolkit, and their headers
        if installed in (None, nvcc) or not re.search(rf"(?:{_LIBRARY})\w*\.h|cannot find -l", error.message):
            raise
    return (yield from _build(os.path.abspath(str(installed)), files, arch, flags, for_simulator))


def _build(
    nvcc: str, files: Sequence[SourceFile], arch: str, flags: CudaFlags, for_simulator: bool
) -> Steps[Executable]:
    built = Executable(files, tools.check_arch(arch), tempfile.TemporaryDirectory(prefix="ptxlab-"))
    try:
        Path(built.home.name, "cuda_profiler_api.h").write_text(_PROFILER_API)
        for file in files:
            yield from _compile(nvcc, built, file, flags, for_simulator)
        yield from _link(nvcc, built, flags, for_simulator)
    except BaseException:
        built.close()
        raise
    return built


def _compile(nvcc: str, built: Executable, file: SourceFile, flags: CudaFlags, for_simulator: bool) -> Steps[None]:
    folder, name, is_cuda = built.folder_of(file), f"unit{file.suffix}", file.suffix == ".cu"
    folder.mkdir()
    try:
        (folder / name).write_bytes(cuda.translation_unit(file.text, flags, name=file.compiled_as))
    except CompileError as error:
        raise BuildError(error, file) from None
    folders = [*([file.folder.resolve()] if file.folder else []), *flags.folders, Path.cwd()]
    words = [f"-I{cuda.for_a_shell(each, folder / f'include{number}')}" for number, each in enumerate(folders)]
    # `-arch=sm_90a` would also build for plain sm_90, which lacks the instructions that it was chosen for.
    virtual = built.arch.replace("sm", "compute")
    words += [f"-gencode=arch={virtual},code=[{built.arch},{virtual}]"]
    words += [*(cuda.with_dialect(flags.words) if file.suffix != ".c" else ())]
    words += [*flags.host_words, "-isystem", ".."]
    kept = ["--keep", "-Xptxas=-v", *(["-lineinfo"] * ("-G" not in words))] if is_cuda and for_simulator else []
    jobs = [([nvcc, *words, _HOST_OPTIONS, *kept, "-c", name, "-o", "unit.o"], folder)]
    # An unoptimised build tells names and types. It is slow, so a file with only a library's kernels goes without.
    describing = [nvcc, *dict.fromkeys([*words, "-G"]), "-ptx", name, "-o", "debug.ptx"], folder
    has_kernels = bool(kept) and "__global__" in file.text
    product, *_ = yield from run_tools(*jobs, *[describing] * has_kernels)
    log = re.sub(rf"(?<![\w./-]){re.escape(file.compiled_as)}(?=[(:\s]|$)", SOURCE_NAME, product.log)
    if product.data is None:
        raise _compile_error(log, built, file, for_simulator)
    built.warnings += [(file, each) for each in diagnostics.warnings(log)]
    if kept:
        ptx = _read_ptx(folder / "unit.ptx", built.full_name(file))
        if not has_kernels and not all(map(is_library, re.findall(r"\.entry\s+([\w$]+)", ptx))):
            yield from run_tools(describing)
        debug = _read_ptx(folder / "debug.ptx", built.full_name(file))
        image = (folder / "unit.fatbin").read_bytes()
        built.code.append(DeviceCode(file, image, cuda.Compiled(ptx, debug, None), log))


def _read_ptx(path: Path, own: str) -> str:
    def renamed(file: re.Match[str]) -> str:
        return f'{file[1]}"{SOURCE_NAME}"' if os.path.normpath(path.parent / file[2]) == own else file[0]

    text = cuda.ptx_text(tools.Product(path.read_bytes(), "")) if path.exists() else ""
    return re.sub(r'(\.file\s+\d+\s+)"([^"]*)"', renamed, text)


def _compile_error(log: str, built: Executable, file: SourceFile, for_simulator: bool) -> Error:
    log = re.sub(r"(?m)^(?:ptxas info|\s+\d+ bytes stack frame).*\n", "", log)
    error = diagnostics.compile_error(log, file.text, built.arch, None)
    if not isinstance(error, CompileError):
        return error
    if for_simulator and (header := re.search(rf"\b({_LIBRARY})(?!_kernel)\w*\.h: No such file", error.message)):
        error.message = _refusal(header[1], header[0].partition(":")[0])
    return BuildError(error, file)


def _refusal(library: str, what: str) -> str:
    return (
        f"`{what}` belongs to {_LIBRARIES[library]}, which runs only on a GPU; "
        "remove that use, or run one kernel alone with `--entry`"
    )


def _link(nvcc: str, built: Executable, flags: CudaFlags, for_simulator: bool) -> Steps[None]:
    home = Path(built.home.name)
    inputs, libraries = [f"{number}/unit.o" for number in range(len(built.files))], flags.libraries
    if for_simulator:
        wanted = _undefined(inputs, home)
        if used := next(filter(None, (re.match(rf"({_LIBRARY})[a-z]*[A-Z]\w*", name) for name in wanted)), None):
            raise _at_first_mention(_refusal(used[1], used[0]), used[0].removesuffix("_v2"), built)
        calls = [name for name in wanted if _OF_CUDA.fullmatch(name) and not _IN_THE_SHIM.fullmatch(name)]
        if any(name.startswith("cudaGetDriverEntryPoint") for name in calls):
            calls = list({*calls, "cuTensorMapEncodeTiled"})
        (home / "calls.c").write_text(shim.stubs(calls))
        stand_in, built.abi = yield from shim.provide(nvcc, home)
        inputs += [stand_in.name, "calls.c", "-cudart=none", "-cudadevrt=none", "-lpthread", "-ldl"]
        libraries = [name for name in libraries if not re.match(f"cuda|{_LIBRARY}", name)]
    inputs += [f"-L{cuda.for_a_shell(each, home / f'lib{at}')}" for at, each in enumerate(flags.library_folders)]
    command = [nvcc, "--no-device-link", _HOST_OPTIONS, *flags.host_words, *inputs, *(f"-l{n}" for n in libraries)]
    (product,) = yield from run_tools(([*command, "-o", built.path.name], home))
    if product.data is None:
        raise _link_error(product.log, built)


def _symbols(objects: list[str], folder: Path) -> list[list[str]]:
    """Each with its name, its kind and, if it is defined, its address."""
    listed = subprocess.run(["nm", "-gP", *objects], cwd=folder, capture_output=True, text=True, errors="replace")
    return [line.split() for line in listed.stdout.splitlines() if " " in line]


def _undefined(objects: list[str], folder: Path) -> list[str]:
    symbols = [words[:2] for words in _symbols(objects, folder)]
    return sorted({name for name, kind in symbols if kind == "U"} - {name for name, kind in symbols if kind != "U"})


def _link_error(log: str, built: Executable) -> Error:
    if missing := re.search(r"undefined reference to `([^'\n]*)'", log):
        if missing[1] == "main":
            return BuildError(CompileError("no file defines `main`; to run one kernel alone, name it with `--entry`"))
        message = f"nothing defines `{missing[1]}`; give the file that does, or its library with `-l`"
        message = "OpenMP needs `-Xcompiler -fopenmp`" if missing[1].startswith("omp_") else message
        return _at_first_mention(message, missing[1].partition("(")[0].partition("<")[0].rpartition(":")[2], built)
    if twice := re.search(r"multiple definition of `([^'\n]*)'", log):
        return BuildError(CompileError(f"two files define `{twice[1]}`"))
    return BuildError(CompileError("\n".join(log.strip().splitlines()[:20])))


def _at_first_mention(message: str, name: str, built: Executable) -> BuildError:
    for file in built.files:
        if found := re.search(rf"(?m)^(?:(?!//).)*?\b{re.escape(name)}\b", file.text):
            return BuildError(CompileError(message, file.text.count("\n", 0, found.start()) + 1), file)
    return BuildError(CompileError(message))
