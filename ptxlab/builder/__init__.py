"""The builder language: Python syntax, lowered to PTX.

Its stages are `syntax`, `ir`, `lower`, `builtins` and `output`. Each imports only those before it.
"""

from __future__ import annotations

from collections.abc import Mapping

from ptxlab.base.errors import CompileError
from ptxlab.base.info import KernelInfo
from ptxlab.base.source import clean
from ptxlab.builder import cell, limits
from ptxlab.builder.builtins import BUILTINS
from ptxlab.builder.output.cuda_export import to_cuda
from ptxlab.builder.syntax.source import Source
from ptxlab.ptx import table

__all__ = ["build", "complete", "to_cuda"]


def build(
    source: str | bytes,
    arch: str | None = None,
    names: Mapping[str, object] | None = None,
    consts: Mapping[str, object] | None = None,
) -> tuple[str, KernelInfo]:
    """The PTX of a cell. `names` are the notebook's, and `consts` replace the defaults of `const` parameters."""
    text = clean(source)
    try:
        return cell.lower(Source(text), arch, {} if names is None else names, consts or {})
    except RecursionError:  # the caller's own stack was deep already, or Python's `ast` module ran out
        raise limits.LimitError(limits.too_deep().message, 1, 1, text) from None
    except CompileError as error:
        error.source, error.args = text, (error.message,)
        raise


def complete(prefix: str) -> list[str]:
    """The built-ins, opcodes and modifiers that continue `prefix`."""
    axes = [f"{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid", "gid") for axis in "xyz"]
    words = axes if "." in prefix else [*BUILTINS, "const"]
    return sorted({*(word for word in words if word.startswith(prefix)), *table.complete(prefix)})
