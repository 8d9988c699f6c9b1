"""The options of nvcc that ptxlab takes: in `options=`, and as flags of the magic and the command line."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from ptxlab.base.errors import ArgumentError, did_you_mean

_ON_OFF = ("true", "false")
_LEVELS = ("-O0", "-O1", "-O2", "-O3")  # of the host's code
_NO_EFFECT = ("-g", "-w", "-lineinfo", "--generate-line-info")
_HOST_OPTION = re.compile(r"-(?:f|W|O|m|pthread)[\w=.+-]*", re.ASCII)
# Each option's spellings, and its value: a name for it, the choices, or None if it has none.
_OPTIONS: dict[tuple[str, ...], tuple[str | tuple[str, ...] | None, str]] = {
    ("-I", "--include-path", "-isystem"): ("DIR", "look for headers there too"),
    ("-D", "--define-macro"): ("NAME[=VALUE]", "define a macro"),
    ("-U", "--undefine-macro"): ("NAME", "undefine a macro"),
    ("-include", "--pre-include"): ("FILE", "include a header first"),
    ("-std", "--std"): (("c++03", "c++11", "c++14", "c++17", "c++20", "c++23"), "the dialect (default: c++17)"),
    ("--use_fast_math", "-use_fast_math"): (None, "approximate division, roots and functions; flush subnormals"),
    ("--fmad", "-fmad"): (_ON_OFF, "fuse multiplies and adds"),
    ("--ftz", "-ftz"): (_ON_OFF, "flush subnormals to zero"),
    ("--prec-div", "-prec-div"): (_ON_OFF, "divide exactly"),
    ("--prec-sqrt", "-prec-sqrt"): (_ON_OFF, "take exact square roots"),
    ("-G", "--device-debug"): (None, "do not optimise"),
    ("--expt-relaxed-constexpr", "-expt-relaxed-constexpr"): (None, "let kernels call the host's constexpr functions"),
    ("--extended-lambda", "-extended-lambda", "--expt-extended-lambda"): (None, "allow __device__ lambdas"),
    ("-l", "--library"): ("NAME", "link a program with a library"),
    ("-L", "--library-path"): ("DIR", "look for libraries there too"),
    ("-Xcompiler", "--compiler-options"): ("OPTIONS", "options for a program's host code, as in -Xcompiler=-fopenmp"),
    ("--default-stream", "-default-stream"): (("legacy", "per-thread"), "what stream 0 is in a program"),
    **{(level,): (None, argparse.SUPPRESS) for level in _LEVELS},
    _NO_EFFECT: (None, argparse.SUPPRESS),
}
_MACRO = re.compile(r"(?P<name>[A-Za-z_]\w*(?:\([\w, .]*\))?)(?:=(?P<value>.*))?", re.ASCII)


@dataclass
class CudaFlags:
    """nvcc hands its arguments to a shell, so what users typed goes into `preamble` and `folders`, never `words`."""

    words: list[str] = field(default_factory=list)
    preamble: list[str] = field(default_factory=list)  # lines for the preprocessor
    folders: list[Path] = field(default_factory=list)
    arch: str | None = None
    # For whole programs. Only plain words get in.
    host_words: list[str] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)
    library_folders: list[Path] = field(default_factory=list)


class _Collect(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option_string: Any = None) -> None:
        word = self.option_strings[0] + ("" if self.nargs == 0 else f"={value}")
        setattr(namespace, self.dest, (*getattr(namespace, self.dest), word))


def add_cuda_flags(parser: argparse.ArgumentParser) -> None:
    """They gather in `cuda_options`, in their order."""
    group = parser.add_argument_group("options of nvcc, for CUDA C++")
    for spellings, (value, meaning) in _OPTIONS.items():
        takes: dict[str, Any] = (
            {"nargs": 0} if value is None else {"metavar" if isinstance(value, str) else "choices": value}
        )
        group.add_argument(*spellings, action=_Collect, dest="cuda_options", default=(), help=meaning, **takes)


def with_host_options_joined(words: Iterable[str]) -> list[str]:
    """argparse would take the value of `-Xcompiler -fopenmp` for a flag."""
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in ("-Xcompiler", "--compiler-options"):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def read_options(options: Sequence[str]) -> CudaFlags:
    parser = _OptionParser(add_help=False, allow_abbrev=False)
    add_cuda_flags(parser)
    parser.add_argument("-arch", "--gpu-architecture")
    given, unknown = parser.parse_known_args(with_host_options_joined(options))
    if unknown:
        known = [spellings[0] for spellings, (_, meaning) in _OPTIONS.items() if meaning != argparse.SUPPRESS]
        hint = did_you_mean(unknown[0].partition("=")[0], known) or f"; it takes {' '.join(known)}"
        parser.error(f"ptxlab does not take `{unknown[0]}`{hint}")
    flags = CudaFlags(arch=given.gpu_architecture and given.gpu_architecture.replace("compute_", "sm_"))
    for word in given.cuda_options:
        option, _, value = word.partition("=")
        if option in ("-I", "-L"):
            (flags.folders if option == "-I" else flags.library_folders).append(Path(value).expanduser().resolve())
        elif option == "-l":
            flags.libraries.append(_plain(option, value, re.compile(r"\w[\w.+-]*", re.ASCII), "-lm"))
        elif option == "-Xcompiler":
            parts = re.split(r"[ ,]+", value.strip())
            flags.host_words += [
                f"{option}={_plain(option, part, _HOST_OPTION, '-Xcompiler=-fopenmp')}" for part in parts
            ]
        elif option in (*_LEVELS, "--default-stream"):
            flags.host_words.append(word)
        elif option in ("-D", "-U", "-include"):
            flags.preamble.append(_directive(option, value))
        elif option not in _NO_EFFECT:
            flags.words.append(word)
    return flags


def as_words(options: Any) -> tuple[str, ...]:
    options = () if options is None else options
    words: list[Any] = (
        list(options) if isinstance(options, Iterable) and not isinstance(options, str | bytes) else [None]
    )
    if not all(isinstance(word, str | os.PathLike) for word in words):
        raise ArgumentError('options is a list of strings, such as ["-I", "include", "-DTILE=32"]')
    return tuple(map(os.fspath, words))


def _plain(option: str, value: str, pattern: re.Pattern[str], example: str) -> str:
    if not pattern.fullmatch(value):
        raise ArgumentError(f"options: {option} cannot take {value!r}; write it as in {example}")
    return value


def _directive(option: str, value: str) -> str:
    macro = _MACRO.fullmatch(value)
    stays_on_its_line = value.isprintable() and "/*" not in value and not value.rstrip().endswith("\\")
    if option == "-include" and stays_on_its_line and '"' not in value:
        return f'#include "{value}"'
    if option == "-U" and value.isidentifier():
        return f"#undef {value}"
    if option == "-D" and macro and stays_on_its_line:
        return f"#define {macro['name']} {1 if macro['value'] is None else macro['value']}"
    example = {"-D": "-DTILE=32", "-U": "-UTILE", "-include": "-include common.h"}[option]
    raise ArgumentError(f"options: {option} cannot take {value!r}; write it on one line, as in {example}")


class _OptionParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ArgumentError(f"options: {message}")
