"""The built-in names. Each family is a module that adds its own to `BUILTINS`."""

from ptxlab.builder.builtins import (
    arrays,
    asm,
    atomics,
    bits,
    clusters,
    maths,
    output,
    tensor_cores,
    threads,
    tiles,
    warp,
)
from ptxlab.builder.builtins.registry import BUILTINS

__all__ = [
    "BUILTINS",
    "arrays",
    "asm",
    "atomics",
    "bits",
    "clusters",
    "maths",
    "output",
    "tensor_cores",
    "threads",
    "tiles",
    "warp",
]
