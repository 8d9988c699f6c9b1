"""The flags that `%%ptxkernel` and `ptxlab run` share."""

from __future__ import annotations

import argparse
import functools
import re
import shlex
from dataclasses import dataclass, field, fields
from typing import Any, NoReturn

from ptxlab.base.errors import ArgumentError, did_you_mean
from ptxlab.runtime.backends import BACKENDS
from ptxlab.toolchain.flags import add_cuda_flags, with_host_options_joined


@dataclass(frozen=True)
class Options:
    """`grid`, `block`, `cluster`, `shared`, `args` and `expect` are Python text, evaluated anew for each run."""

    grid: str | None = None
    block: str | None = None
    shared: str | None = None
    args: str | None = None
    expect: tuple[str, ...] = ()
    rtol: float | None = None
    atol: float | None = None
    backend: str = "auto"
    arch: str | None = None
    entry: str | None = None
    timeout: float = 10.0
    schedule: int | None = None
    cooperative: bool = False
    cluster: str | None = None
    run: bool = True
    check: bool = True
    cuda: bool = False
    cuda_options: tuple[str, ...] = ()
    debug: bool = False
    allow_errors: bool = False
    arguments: tuple[str, ...] = ()  # of a whole program
    given: frozenset[str] = field(default=frozenset(), compare=False)  # the names of those that a flag has set


def add_compile_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--arch", metavar="sm_NN", help="the target architecture (default: the lowest that the kernel needs)")
    add("--entry", metavar="NAME", help="the kernel to take, where the source has several, or a template's instance")
    add("--cuda", action="store_true", help="the source is CUDA C++")
    add_cuda_flags(parser)


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--grid", metavar="E", help="blocks in the grid: an int or up to three, such as 4,4")
    add("--block", metavar="E", help="threads in a block: an int or up to three, such as 16,16")
    add("--shared", metavar="E", help="bytes of dynamic shared memory")
    add("--cluster", metavar="E", help="blocks in a cluster, which share their shared memory: an int or up to three")
    add("--cooperative", action="store_true", help="run all blocks at once, as grid.sync() needs")
    add("--args", metavar="CALL", action="append", help='starting inputs in Python call syntax: "y, x, a=2.0"')
    add("--expect", metavar="NAME=E", action="append", help='what an array must hold afterwards: "y=a*x+y"')
    add("--rtol", type=_tolerance, help="relative tolerance of --expect for floats")
    add("--atol", type=_tolerance, help="absolute tolerance of --expect for floats")
    add("--backend", choices=BACKENDS, help="where to run (default: auto, the GPU where one works)")
    add("--timeout", metavar="S", type=_seconds, help="stop the kernel after this many seconds (default: 10)")
    add("--schedule", metavar="SEED", type=_seed, help="simulate the warps in a seeded random order")
    add("--no-run", dest="run", action="store_false", help="compile only")
    add("--no-check", dest="check", action="store_false", help="skip the race and uninitialised-read checks")
    add("--debug", action="store_true", help="open the debugger (in a notebook)")
    add("--allow-errors", action="store_true", help="show errors and findings without failing")


def parse_flags(line: str) -> Options:
    """The options on a magic's first line."""
    try:
        words = shlex.split(_with_brackets_escaped(_as_typed(line)), comments=True)
    except ValueError:
        raise ArgumentError(f"the flags have a quote that is never closed: {line.strip()}") from None
    end = words.index("--") if "--" in words else len(words)
    passed_on = argparse.Namespace(arguments=tuple(words[end + 1 :]))
    namespace, unknown = _parser().parse_known_args(with_host_options_joined(_rejoined(words[:end])), passed_on)
    if unknown:
        raise ArgumentError(explain_unknown(unknown, _parser()))
    return options_from(namespace)


def _as_typed(line: str) -> str:
    """A dash stands for two hyphens before a flag's name, and for a minus anywhere else."""

    def dash(match: re.Match[str]) -> str:
        return f"--{match[1]}" if f"--{match[1]}" in _flags(_parser()) else match[0]

    return re.sub(r"(?<!\S)[\u2013\u2014]([a-z-]+)", dash, line).translate(_PASTED)


def _with_brackets_escaped(line: str) -> str:
    """Inside brackets, spaces and quotes are Python's: `--args x=np.load('x.npy')` needs no quotes of its own."""
    depth, pieces = 0, []
    for piece in re.findall(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'|.""", line, re.DOTALL):
        pieces.append("".join(f"\\{character}" for character in piece) if depth else piece)
        depth = max(0, depth + (piece in ("(", "[", "{")) - (piece in (")", "]", "}")))
    return "".join(pieces)


def _rejoined(words: list[str]) -> list[str]:
    """`--block 16, 16` needs no quotes: a word that ends in a comma goes on."""
    joined: list[str] = []
    for word in words:
        if joined and joined[-1].endswith(",") and not word.startswith("--"):
            joined[-1] += f" {word}"
        else:
            joined.append(word)
    return joined


def options_from(namespace: argparse.Namespace) -> Options:
    given: dict[str, Any] = {each.name: getattr(namespace, each.name, None) for each in fields(Options)}
    given["expect"] = tuple(given["expect"] or ())
    given["args"] = ", ".join(text.rstrip(", ") for text in given["args"]) if given["args"] else None
    given = {name: value for name, value in given.items() if value is not None}
    # argparse fills in these switches and lists whether they are there or not.
    switched = (name for name, value in given.items() if value != getattr(Options, name) or name == "timeout")
    return Options(**given, given=frozenset(switched))


def explain_unknown(words: list[str], parser: argparse.ArgumentParser) -> str:
    flag, known = words[0].partition("=")[0], _flags(parser)
    if flag in ("-h", "--help"):
        return parser.format_help()
    if not re.match(r"--|-[A-Za-z]", flag):
        return f'unexpected `{" ".join(words)}`: put a value that has spaces in quotes, as in --expect "y = a*x + y"'
    return f"unknown flag `{flag}`" + (did_you_mean(flag, known) or f"; the flags are {' '.join(known)}")


def _flags(parser: argparse.ArgumentParser) -> list[str]:
    return list(dict.fromkeys(re.findall(r"(?<![\w-])--\w[\w-]*", parser.format_help())))


def flags_help() -> str:
    return _parser().format_help()


# What slides and word processors make of spaces, quotes and minus signs.
_PASTED = str.maketrans("\xa0\u201c\u201d\u2018\u2019\u2013\u2014\u2212", " \"\"''---")


class _FlagParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ArgumentError(message)


@functools.cache
def _parser() -> argparse.ArgumentParser:
    parser = _FlagParser(prog="%%ptxkernel", add_help=False, allow_abbrev=False)
    add_run_flags(parser)
    add_compile_flags(parser)
    return parser


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"`{text}` is not a number") from None


def _tolerance(text: str) -> float:
    if not _number(text) >= 0:
        raise argparse.ArgumentTypeError(f"a tolerance is 0 or more, not {text}")
    return float(text)


def _seconds(text: str) -> float:
    if not _number(text) > 0:
        raise argparse.ArgumentTypeError(f"give a number of seconds above 0, not {text}")
    return float(text)


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"a seed is a whole number, 0 or more, not {text}")
    return int(text)
