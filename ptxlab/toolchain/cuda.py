"""CUDA C++ to PTX: with NVRTC where it can, and with nvcc where the source has host code."""

from __future__ import annotations

import functools
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from ptxlab.base.errors import ArgumentError, BackendError, CompileError
from ptxlab.toolchain import tools
from ptxlab.toolchain.diagnostics import ENTRY_NAME, SOURCE_NAME, blames_the_source, compile_error, lacks_a_library
from ptxlab.toolchain.flags import CudaFlags
from ptxlab.toolchain.nvrtc import run_nvrtc

MAX_SOURCE_BYTES = 4 << 20
DEFAULT_ARCH = "sm_75"

_POINTER = "__ptxlab_entry"
_POINTER_LINE = re.compile(rf"^.*\b{_POINTER} = ([\w$]+);\n", re.MULTILINE)
_TEMPLATE_ID = re.compile(r"(?!.*(?://|/\*))[\w: ]+<[\w:<>, ()*&+\-/.\[\]]*>", re.ASCII)
_SAFE_IN_A_SHELL = re.compile(r"[\w /.+@=()-]*")

Compiler = Callable[[bytes, list[str], list[Path], bool], tools.Product]


@dataclass(frozen=True)
class Compiled:
    ptx: str  # with `.loc` lines
    debug_ptx: str  # of an unoptimised build, which alone describes names and types; empty if that build failed
    instance: str | None  # the symbol of the template's instance that was asked for


def compile_cuda(
    source: str, arch: str | None = None, flags: CudaFlags | None = None, instance: str | None = None
) -> Compiled:
    """`instance` is a kernel to instantiate, such as `reduce<float, 256>`. A `CompileError` has a line of `source`."""
    flags = flags or CudaFlags()
    arch = tools.check_arch(arch or flags.arch or DEFAULT_ARCH)
    text, words = translation_unit(source, flags, instance), _words(arch, flags)
    logs: list[str] = []
    for compiler in _compilers(logs):
        optimised, debug = _both_builds(compiler, text, words, [*flags.folders, Path.cwd()])
        if optimised.data is not None:
            ptx = ptx_text(optimised)
            pointer = _POINTER_LINE.search(ptx)
            return Compiled(_POINTER_LINE.sub("", ptx), ptx_text(debug), pointer[1] if pointer else None)
        logs.append(optimised.log.replace("\r\n", "\n"))
    if not logs:
        raise BackendError(tools.missing("NVRTC or nvcc"))
    # nvcc has the last word, unless it never came to read the source, as when there is no host compiler.
    raise compile_error(next(filter(blames_the_source, reversed(logs)), logs[-1]), source, arch, instance)


def is_device_code(source: str, arch: str | None, flags: CudaFlags) -> bool:
    """Whether NVRTC, which takes no host code, compiles the source."""
    if (nvrtc := tools.load_library("nvrtc")) is None:
        return False
    words = _words(tools.check_arch(arch or flags.arch or DEFAULT_ARCH), flags)
    return run_nvrtc(nvrtc, translation_unit(source, flags), words, [*flags.folders, Path.cwd()], True).data is not None


def _words(arch: str, flags: CudaFlags) -> list[str]:
    return [f"-arch={arch.replace('sm', 'compute')}", *with_dialect(flags.words)]


def with_dialect(words: list[str]) -> list[str]:
    return words if any(word.startswith("-std") for word in words) else [*words, "-std=c++17"]


def translation_unit(source: str, flags: CudaFlags, instance: str | None = None, name: str = SOURCE_NAME) -> bytes:
    if (size := len(source.encode(errors="replace"))) > MAX_SOURCE_BYTES:
        raise CompileError(f"the source is {size:,} bytes long, and the limit is {MAX_SOURCE_BYTES:,}")
    if "\0" in source:
        raise CompileError("the source holds a NUL character", source.count("\n", 0, source.index("\0")) + 1)
    lines = ['#line 1 "options"', *flags.preamble, f'#line 1 "{name}"', source]
    if instance is not None:
        if not _TEMPLATE_ID.fullmatch(instance):
            raise ArgumentError(f"entry is {instance!r}; name a kernel as C++ does, such as `reduce<float, 256>`")
        # Taking its address instantiates it, and the initialiser tells which symbol it got.
        lines += ["", f'#line 1 "{ENTRY_NAME}"', f"__device__ auto {_POINTER} = &{instance};"]
    return "\n".join([*lines, ""]).encode(errors="replace")


def _compilers(logs: list[str]) -> Iterator[Compiler]:
    """Each in turn, while `logs` gathers what those before it said."""
    if nvrtc := tools.load_library("nvrtc"):
        yield functools.partial(run_nvrtc, nvrtc)
    if nvcc := tools.find_program("nvcc"):
        yield functools.partial(_run_nvcc, nvcc)
        # The wheel's nvcc lacks the headers of cuBLAS and the like, and may be too new for the host's compiler.
        installed = tools.find_program("nvcc", in_wheels=False)
        if installed not in (None, nvcc) and (lacks_a_library(logs[-1]) or not blames_the_source(logs[-1])):
            yield functools.partial(_run_nvcc, str(installed))


def _both_builds(
    compiler: Compiler, text: bytes, words: list[str], folders: list[Path]
) -> tuple[tools.Product, tools.Product]:
    with ThreadPoolExecutor(1) as pool:
        debug = pool.submit(compiler, text, list(dict.fromkeys([*words, "-G"])), folders, False)
        return compiler(text, words if "-G" in words else [*words, "-lineinfo"], folders, True), debug.result()


def _run_nvcc(nvcc: str, source: bytes, words: list[str], folders: list[Path], _to_run: bool) -> tools.Product:
    with tempfile.TemporaryDirectory(prefix="ptxlab-") as links:
        includes = [f"-I{for_a_shell(folder, Path(links, str(number)))}" for number, folder in enumerate(folders)]
        return tools.run(nvcc, ["-ptx", *words, *includes], {SOURCE_NAME: source}, "kernel.ptx")


def for_a_shell(folder: Path, link: Path) -> Path:
    """nvcc splits a path at commas, and gives it to a shell that expands `$` in it."""
    if sys.platform == "win32" or _SAFE_IN_A_SHELL.fullmatch(str(folder)):
        return folder
    link.symlink_to(folder)
    return link


def ptx_text(product: tools.Product) -> str:
    ptx = (product.data or b"").rstrip(b"\0").decode("ascii", "replace").replace("\ufffd", "?").replace("\r\n", "\n")
    return re.sub(rf'(\.file\s+\d+\s+").*[/\\](?={re.escape(SOURCE_NAME)}")', r"\1", ptx)
