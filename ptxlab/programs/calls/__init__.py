"""The calls of the CUDA runtime, a family to a file. `table.py` says how one is declared."""

from ptxlab.programs.calls import (  # noqa: F401
    allocation,
    copies,
    execution,
    graphs,
    lifetime,
    management,
    ordering,
    tensor_maps,
    textures,
)
from ptxlab.programs.calls.table import answer

__all__ = ["answer"]
