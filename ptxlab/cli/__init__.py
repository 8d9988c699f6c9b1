"""The `ptxlab` command."""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import ptxlab
from ptxlab.base.errors import ArgumentError, Error
from ptxlab.cli import course
from ptxlab.launch.plan import finish
from ptxlab.programs.sources import HOST_SUFFIXES
from ptxlab.runtime.compiled import CompiledKernel
from ptxlab.runtime.kernel import is_cuda_file, read_source
from ptxlab.toolchain.flags import with_host_options_joined
from ptxlab.trials import whole
from ptxlab.trials.options import Options, add_compile_flags, add_run_flags, explain_unknown, options_from
from ptxlab.trials.trial import Trial, compile_cell

SUCCESS, FAILURE, WRONG_USAGE, INTERRUPTED = 0, 1, 2, 130

_SOURCES = (".cu", *HOST_SUFFIXES)
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class _PlainText(io.TextIOBase):
    """Source text and file names are quoted, and a terminal would obey the escapes in them."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.flush, self.fileno = stream.flush, stream.fileno  # type: ignore[method-assign]

    def write(self, text: str) -> int:
        self._stream.write(_CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text))
        return len(text)

    def close(self) -> None:
        """The stream is not ours to close."""


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # source lines are quoted, whatever the console's code page
    with contextlib.redirect_stdout(_PlainText(sys.stdout)), contextlib.redirect_stderr(_PlainText(sys.stderr)):
        return _main(argv)


def _main(argv: Sequence[str] | None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    end = words.index("--") if "--" in words and _passes_words_on(words) else len(words)
    own = with_host_options_joined(words[:end])
    arguments, unknown = _parser().parse_known_args(own, argparse.Namespace(passed_on=words[end + 1 :]))
    if arguments.command is _run:  # nvcc takes files and options in any order, and argparse does not
        arguments.more = [Path(word) for word in unknown if word.lower().endswith(_SOURCES) and word[0] != "-"]
        unknown = [word for word in unknown if Path(word) not in arguments.more]
    if unknown:
        arguments.parser.error(explain_unknown(unknown, arguments.parser))
    try:
        status = arguments.command(arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILURE
    except (ArgumentError, OSError) as error:
        message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        print(f"ptxlab: error: {message}", file=sys.stderr)
        return WRONG_USAGE
    except Error as error:
        print(f"{getattr(arguments, 'file', 'ptxlab')}: {error}", file=sys.stderr)
        return SUCCESS if getattr(arguments, "allow_errors", False) else FAILURE
    except KeyboardInterrupt:
        return INTERRUPTED


def _passes_words_on(words: list[str]) -> bool:
    """In `ptxlab run -- -odd.ptx` the dashes only end the flags."""
    before = words[: words.index("--")]
    return words[0] == "lab" or (words[0] == "run" and any(word.lower().endswith(_SOURCES) for word in before))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("ptxlab", description="Learn, write and debug NVIDIA PTX, with or without a GPU.")
    parser.add_argument("--version", action="version", version=f"ptxlab {ptxlab.__version__}")
    commands = parser.add_subparsers(required=True, metavar="{lab,site,build,run,doctor}")
    parsers = {}
    for name, command in {"lab": _lab, "site": _site, "build": _build, "run": _run, "doctor": _doctor}.items():
        parsers[name] = commands.add_parser(name, help=_HELP[name], description=_HELP[name], allow_abbrev=False)
        parsers[name].set_defaults(command=command, parser=parsers[name])
    parsers["lab"].add_argument("folder", nargs="?", type=Path, default=Path(course.DEFAULT_FOLDER), metavar="FOLDER")
    parsers["lab"].add_argument("--copy-only", action="store_true", help="do not start JupyterLab")
    parsers["lab"].epilog = "What follows -- goes to JupyterLab, as in: ptxlab lab -- --port 9000"
    parsers["site"].add_argument("folder", type=Path, metavar="FOLDER")
    parsers["site"].add_argument("--notebooks", type=Path, metavar="DIR", help="use these in place of the course")
    parsers["doctor"].add_argument("--gpu", action="store_true", help="also compare the GPU with the simulator")
    for name in ("build", "run"):
        parsers[name].add_argument("file", type=Path, metavar="FILE", help="a .ptxk (builder), .ptx or .cu file")
        add_compile_flags(parsers[name])
    add_run_flags(parsers["run"])
    parsers["run"].epilog = "A program may have more files, and gets what follows --: ptxlab run a.cu b.cpp -- 1000"
    return parser


_HELP = {
    "lab": f"copy the course to a folder (default: {course.DEFAULT_FOLDER}) and open it in JupyterLab",
    "site": "build a static web site in which the course runs in the browser",
    "build": "print a kernel's PTX",
    "run": "run a kernel, or a CUDA program that has a main(), with the magic's flags",
    "doctor": "say what works here, and how to get the rest",
}


def _compile(arguments: argparse.Namespace, source: bytes) -> tuple[CompiledKernel, Options]:
    options = options_from(arguments)
    options = replace(options, cuda=options.cuda or is_cuda_file(arguments.file))
    kernel = compile_cell(source, options, {}, arguments.file.parent)
    for warning in kernel.info.warnings:
        print(f"{arguments.file}: {warning.render(kernel.info.source)}", file=sys.stderr)
    return kernel, options


def _build(arguments: argparse.Namespace) -> int:
    kernel, _ = _compile(arguments, read_source(arguments.file))
    print(kernel.ptx, end="" if kernel.ptx.endswith("\n") else "\n")
    return SUCCESS


def _run(arguments: argparse.Namespace) -> int:
    options, sources = options_from(arguments), {path: read_source(path) for path in (arguments.file, *arguments.more)}
    if files := whole.files_of(sources, options, bool(arguments.passed_on)):
        from ptxlab.cli import program

        status = program.run(whole.program(files, options), arguments.passed_on)
        return SUCCESS if options.allow_errors else status
    kernel, options = _compile(arguments, sources[arguments.file])
    if not options.run:
        print(f"{kernel.name} compiles; not run")
        return SUCCESS
    if options.debug:
        print("ptxlab: --debug opens a tab in a notebook; in a script, use Kernel.debug", file=sys.stderr)
    report = finish(Trial(kernel, options, {}).steps())
    if isinstance(report.error, ArgumentError):
        raise report.error
    print(report.text())
    return FAILURE if report.failed and not options.allow_errors else SUCCESS


def _doctor(arguments: argparse.Namespace) -> int:
    from ptxlab.cli import doctor

    if arguments.gpu:
        print("Comparing the GPU with the simulator, which takes up to two minutes...", file=sys.stderr)
    text, healthy = doctor.report(arguments.gpu)
    print(text)
    return SUCCESS if healthy else FAILURE


def _site(arguments: argparse.Namespace) -> int:
    from ptxlab.cli import site

    folder = arguments.folder.expanduser()
    files = site.build(folder, arguments.notebooks and arguments.notebooks.expanduser())
    print(f"The site is in {folder.resolve()}. Students get these files:", *files, sep="\n  ")
    print("To try it, run `python -m http.server --bind 127.0.0.1` in that folder.")
    return SUCCESS


def _lab(arguments: argparse.Namespace) -> int:
    folder = arguments.folder.expanduser()
    copied, kept = course.copy_to(folder)
    print(f"The course is in {folder.resolve()} ({len(copied)} files copied).")
    if kept:
        print(f"Left as they are, since they differ from the course's: {', '.join(map(str, kept))}")
    return SUCCESS if arguments.copy_only else course.open_in_jupyterlab(folder, arguments.passed_on)
