"""Whether a cell or a command means a whole program or one kernel, and the program that its flags describe."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ptxlab.base.errors import ArgumentError, BackendError
from ptxlab.base.source import clean
from ptxlab.frontend import Request, in_cell
from ptxlab.programs.sources import HOST_SUFFIXES, SourceFile, has_main
from ptxlab.runtime.kernel import is_cuda_file
from ptxlab.toolchain.flags import read_options
from ptxlab.trials.options import Options

if TYPE_CHECKING:
    from ptxlab.programs.running import Program

# Any other flag describes one launch.
_FOR_PROGRAMS = {
    "backend",
    "arch",
    "timeout",
    "schedule",
    "check",
    "cuda",
    "cuda_options",
    "debug",
    "allow_errors",
    "arguments",
}


def of_cell(cell: str, options: Options, lines_above: int) -> Program | None:
    """None if the cell gives a kernel."""
    if options.cuda and not _flag_of_one_launch(options):
        file = SourceFile("", in_cell(clean(cell), Request(cell, cuda=True, lines_above=lines_above)))
        if _has_main(file, options):
            return program([file], options, keeps_launches=True)
    if options.arguments:
        raise ArgumentError("what follows `--` goes to a program's `main`; a kernel's inputs are given with `--args`")
    return None


def files_of(sources: Mapping[Path, bytes], options: Options, has_arguments: bool) -> list[SourceFile]:
    """A program's files, or nothing if the command is about one kernel."""
    paths = list(sources)
    is_sure, flag = len(paths) > 1 or has_arguments, _flag_of_one_launch(options)
    if is_sure and flag:
        raise ArgumentError(f"`{flag}` is for one kernel of one file, and more files or `--` are for a whole program")
    is_host_code = paths[0].suffix.lower() in HOST_SUFFIXES
    if flag or not (is_sure or options.cuda or is_host_code or is_cuda_file(paths[0])):
        return []
    files = []
    for path in paths:
        suffix = path.suffix.lower() if path.suffix.lower() in HOST_SUFFIXES and not options.cuda else ".cu"
        files.append(SourceFile(str(path), clean(sources[path]), suffix, path.expanduser().parent))
    return files if is_sure or _has_main(files[0], options) else []


def program(files: Sequence[SourceFile], options: Options, keeps_launches: bool = False) -> Program:
    from ptxlab.programs import building

    if reason := building.unavailable():
        raise BackendError(f"{reason}. To run one kernel alone, name it with `--entry`")
    from ptxlab.programs.device import Settings  # with the simulator, which one kernel on a GPU can do without
    from ptxlab.programs.running import Program

    timeout = options.timeout if "timeout" in options.given and math.isfinite(options.timeout) else None
    settings = Settings(options.check, options.schedule, timeout, keeps_launches)
    return Program(files, options.arch, read_options(options.cuda_options), options.backend, settings)


def _flag_of_one_launch(options: Options) -> str | None:
    if options.backend == "both":
        return "--backend both"
    return next(("--no-run" if name == "run" else f"--{name}" for name in sorted(options.given - _FOR_PROGRAMS)), None)


def _has_main(file: SourceFile, options: Options) -> bool:
    flags = read_options(options.cuda_options)
    flags.folders[:0] = [file.folder.resolve()] if file.folder else []
    return has_main(file.text, options.arch, flags)
