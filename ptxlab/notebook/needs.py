"""`%%ptxneeds`: a cell that runs where all that it names is there, and otherwise says what is missing in one line."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Callable
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand

from ptxlab import gpu, toolchain
from ptxlab.programs import building
from ptxlab.toolchain import tools

_MAGIC = "%%ptxneeds"


def _toolchain() -> str | None:
    return toolchain.unavailable() and tools.missing("the CUDA compilers")


def _programs() -> str | None:
    reason = building.unavailable()
    return reason and (_toolchain() or reason)


def _gpu() -> str | None:
    reason = gpu.unavailable()
    return reason and f"this needs a GPU, and {reason}"


def _package(name: str) -> Callable[[], str | None]:
    remedy = ", which a browser lacks" if sys.platform == "emscripten" else f" (`pip install {name}`)"
    return lambda: None if importlib.util.find_spec(name) else f"this needs the {name} package{remedy}"


# Each gives the reason why it is not met, or None.
_NEEDS = {"toolchain": _toolchain, "gpu": _gpu} | {name: _package(name) for name in ("triton", "torch", "ml_dtypes")}
_NEEDS |= {"numba": _package("numba_cuda"), "programs": _programs}


def _unmet(line: str) -> str | None:
    names = line.partition("#")[0].replace(",", " ").lower().split()
    if not names or not _NEEDS.keys() >= set(names):
        raise UsageError(f"{_MAGIC} takes one or more of {', '.join(_NEEDS)}, on its own line; got `{line.strip()}`")
    return next(filter(None, (_NEEDS[name]() for name in names)), None)


def _drop_if_met(lines: list[str]) -> list[str]:
    """So that the rest is an ordinary cell, with its own magic, errors and line numbers. The magic gets all others."""
    first = lines[0].split(maxsplit=1) if lines else []
    try:
        if first[:1] != [_MAGIC] or _unmet("".join(first[1:])):
            return lines
    except UsageError:
        return lines
    start = next((index for index, line in enumerate(lines[1:], 1) if line.strip()), 0)
    return lines[start:] if start and lines[start].startswith("%%") else ["#\n", *lines[1:]]


@no_var_expand
def ptxneeds(line: str, cell: str | None = None) -> None:
    """Skip this cell, and say why, unless all that it names is here: toolchain, programs, gpu, or a package."""
    if cell is None:
        raise UsageError(f"start the cell with `{_MAGIC}` (two percent signs), and write its code below")
    reason = _unmet(line)
    if reason is None:
        raise UsageError(f"{_MAGIC} must be the first line of its cell")
    reason = " ".join(reason.split()).rstrip(".")
    if "NBGRADER_EXECUTION" in os.environ:  # where a check that is skipped would earn its point
        raise UsageError(f"not marked: {reason}.")
    print(f"Skipped: {reason}.")


def register(shell: Any) -> None:
    shell.register_magic_function(ptxneeds, "line_cell")
    if _drop_if_met not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.append(_drop_if_met)
