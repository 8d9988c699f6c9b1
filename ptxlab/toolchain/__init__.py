"""NVIDIA's compilers, from the `toolchain` extra or an installed CUDA toolkit. None needs a GPU."""

from ptxlab.toolchain.assembly import Assembly, assemble
from ptxlab.toolchain.cuda import compile_cuda, is_device_code
from ptxlab.toolchain.diagnostics import SOURCE_NAME
from ptxlab.toolchain.occupancy import ARCHITECTURES
from ptxlab.toolchain.tools import unavailable

__all__ = ["ARCHITECTURES", "SOURCE_NAME", "Assembly", "assemble", "compile_cuda", "is_device_code", "unavailable"]
