"""`ptxlab doctor`: what works on this machine, and how to get the rest."""

from __future__ import annotations

import importlib
import importlib.metadata
import platform
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ptxlab
from ptxlab import gpu
from ptxlab.gpu.faults import describe_size, newest_ptx
from ptxlab.launch.plan import finish
from ptxlab.programs import building
from ptxlab.sim.native import tier
from ptxlab.toolchain import tools
from ptxlab.trials.options import parse_flags
from ptxlab.trials.trial import Trial, compile_cell

# What is optional is only ever ABSENT. What is here and does not work has FAILED.
OK, ABSENT, FAILED = "ok", "--", "FAILED"
COMPARISON_SECONDS = 80.0  # two more kernels may run after it, and each has a time limit

_PACKAGE = Path(ptxlab.__file__).parent
_EXAMPLES = (_PACKAGE / "examples", _PACKAGE.parent / "examples")  # in a wheel; in a checkout
_TRAP = 'def trial(y: s32[1]):\n    asm("trap;")'
_TRIAL = "def trial(y: s32[64]):\n    y[tid.x] = 3 * y[tid.x] + tid.x"
_CUDA_TRIAL = "#include <cuda_fp16.h>\n__global__ void trial(half* y) { y[0] = y[1]; }"
_WIDGET_EXTENSIONS = {"anywidget": "anywidget", "@jupyter-widgets/jupyterlab-manager": "jupyterlab_widgets"}


class Row(NamedTuple):
    status: str
    topic: str
    text: str


def report(compare: bool = False) -> tuple[str, bool]:
    """The text, and whether all that is installed works. `compare` also holds the GPU against the simulator."""
    deadline = time.monotonic() + COMPARISON_SECONDS
    rows = [
        _attempt("simulator", lambda: _trial_launch("sim")),
        _compiled_row(),
        *_gpu_rows(),
        *_toolchain_rows(),
        *_notebook_rows(),
        *(_comparison_rows(deadline) if compare else ()),
    ]
    system = f"{platform.system()} {platform.machine()}"
    head = f"ptxlab {ptxlab.__version__}, Python {platform.python_version()}, NumPy {np.__version__}, {system}"
    return "\n".join([head, "", *map(_format, rows)]), all(row.status != FAILED for row in rows)


def _format(row: Row) -> str:
    label = f"{row.status:<7}{row.topic:<13}"
    return label + textwrap.indent(row.text, " " * len(label)).lstrip()


def _attempt(topic: str, check: Callable[[], str]) -> Row:
    try:
        return Row(OK, topic, check())
    except Exception as error:  # a broken installation can raise anything, and this is where it should be told
        return Row(FAILED, topic, str(error) or type(error).__name__)


def _trial_launch(backend: str) -> str:
    y = np.arange(64, dtype=np.int32)
    ptxlab.compile(_TRIAL).launch(y, grid=1, block=64, backend=backend, check=backend == "sim")
    if not np.array_equal(y, 4 * np.arange(64)):
        raise ptxlab.BackendError("a trial launch gave a wrong result")
    return "a trial launch gave the right result"


def _compiled_row() -> Row:
    if tier.has_llvmlite():
        return Row(OK, "fast", f"long launches on the simulator are compiled, by {_installed('llvmlite')}")
    return Row(ABSENT, "fast", "long launches on the simulator are slow; the `fast` extra compiles them")


def _gpu_rows() -> Iterator[Row]:
    try:
        devices = gpu.devices()
    except ptxlab.BackendError:
        devices = []
    if devices:
        cuda, ptx = ("{}.{}".format(*version) for version in (devices[0].driver, newest_ptx(devices[0].driver)))
        yield Row(OK, "driver", f"CUDA {cuda}, PTX up to {ptx}, through {_installed('cuda-bindings')}")
        listing = [f"{d.ordinal}: {d.name}, sm_{d.capability}, {describe_size(d.memory)}" for d in devices]
        yield Row(OK, "devices", "\n".join(listing + ["PTXLAB_DEVICE chooses one"] * (len(devices) > 1)))
    if reason := gpu.unavailable():
        yield Row(FAILED if gpu.is_broken() else ABSENT, "GPU", f"{reason}, so kernels run on the simulator")
    else:
        yield _attempt("GPU", lambda: f"{_trial_launch('gpu')} on the {gpu.chosen_device().name}")


def _comparison_rows(deadline: float) -> Iterator[Row]:
    from ptxlab.gpu.comparison.survey import survey

    def instructions() -> str:
        text, agreed = survey(gpu.chosen_device(), ptxlab.compile, max(0, deadline - time.monotonic()))
        if not agreed:
            raise ptxlab.BackendError(text)
        return text

    if gpu.unavailable():
        yield Row(FAILED, "comparison", "`--gpu` needs a GPU that works")
        return
    yield _attempt("kernels", lambda: _compare_examples(deadline))
    yield _attempt("a fault", _survive_a_fault)
    yield _attempt("instructions", instructions)


def _compare_examples(deadline: float) -> str:
    paths = next(filter(None, (sorted(folder.glob("*.ptxk")) for folder in _EXAMPLES)), None)
    if paths is None:
        raise ptxlab.BackendError("this installation of ptxlab has no examples; install it again")
    problems = []
    for path in paths:
        if time.monotonic() > deadline:
            problems.append(f"{path.stem}: not reached in time")
            continue
        source = path.read_text("utf-8")
        options = parse_flags(f"{source.splitlines()[0].removeprefix('#')} --backend both --timeout 5")
        result = finish(Trial(compile_cell(source, options, {}), options, {}).steps())
        if problem := (result.run and result.run.difference) or next(iter(result.problems()), None):
            problems.append(f"{path.stem}: {problem.splitlines()[0]}")
    summary = f"{len(paths) - len(problems)} of {len(paths)} examples agree bit for bit, and are right"
    if problems:
        raise ptxlab.BackendError("\n".join([summary, *problems]))
    return summary


def _survive_a_fault() -> str:
    try:
        ptxlab.compile(_TRAP).launch(np.zeros(1, np.int32), grid=1, block=1, backend="gpu", check=False)
    except ptxlab.LaunchError as error:
        if error.findings[0].kind != "trap":
            raise
        return f"a trap was reported, and after it {_trial_launch('gpu')}"
    raise ptxlab.BackendError("a trap went unreported")


def _toolchain_rows() -> Iterator[Row]:
    assembler = tools.find_program("ptxas") or (tools.load_library("nvjitlink") and "nvJitLink")
    disassembler = assembler and tools.find_program("nvdisasm")
    compiler = (tools.load_library("nvrtc") and "NVRTC") or tools.find_program("nvcc")
    checks = [
        ("registers", assembler, "ptxas or nvJitLink", lambda: ptxlab.compile(_TRIAL).assemble("sm_80")),
        ("SASS", disassembler, "nvdisasm", lambda: ptxlab.compile(_TRIAL).assemble("sm_80").sass),
        ("CUDA C++", compiler, "NVRTC or nvcc", lambda: ptxlab.compile(_CUDA_TRIAL, cuda=True)),
    ]
    for topic, tool, needed, check in checks:
        yield _tool_row(topic, str(tool), check) if tool else Row(ABSENT, topic, tools.missing(needed))
    lacking = building.unavailable() or (not shutil.which("g++") and "this needs a C++ compiler, such as g++")
    yield Row(ABSENT, "programs", lacking) if lacking else Row(OK, "programs", "nvcc and g++ are here")


def _tool_row(topic: str, tool: str, check: Callable[[], object]) -> Row:
    row = _attempt(topic, lambda: str(check()))
    return row._replace(text=f"from {tool}" if row.status == OK else f"{tool}: {row.text}")


def _notebook_rows() -> Iterator[Row]:
    yield _attempt("widgets", lambda: ", ".join(map(_importable, ("IPython", "ipywidgets", "anywidget"))))
    if lab := _installed("jupyterlab"):
        yield _attempt("JupyterLab", lambda: f"{lab}, {_widget_extensions()}")
    elif elsewhere := shutil.which("jupyter-lab"):
        yield Row(ABSENT, "JupyterLab", f"{elsewhere} is in another environment, which needs anywidget too")
    else:
        yield Row(ABSENT, "JupyterLab", "`ptxlab lab` needs it: `pip install jupyterlab`")


def _installed(package: str) -> str | None:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return None


def _importable(name: str) -> str:
    try:
        importlib.import_module(name)
    except ImportError as error:
        raise ptxlab.BackendError(f"{error}; run `{sys.executable} -m pip install {name.lower()}`") from None
    return _installed(name) or name


def _widget_extensions() -> str:
    from jupyter_core.paths import jupyter_path

    for extension, package in _WIDGET_EXTENSIONS.items():
        if not any(Path(folder, extension).is_dir() for folder in jupyter_path("labextensions")):
            raise ptxlab.BackendError(f"it lacks the extension {extension}: `pip install --force-reinstall {package}`")
    return "with the widget extensions"
