"""The calls of the CUDA runtime, a family to a file. `table.py` says how one is declared."""

from ptxlab.programs.calls import allocation, copies, execution, lifetime, management, ordering, tensor_maps, textures  # noqa: F401
from ptxlab.programs.calls.table import answer

__all__ = ["answer"]
