"""The GPU back end. Importing it imports nothing of CUDA."""

from ptxlab.gpu.arrays import device_array
from ptxlab.gpu.backend import chosen_device, devices, download, execute, is_broken, unavailable, unsuited, upload

__all__ = [
    "chosen_device",
    "device_array",
    "devices",
    "download",
    "execute",
    "is_broken",
    "unavailable",
    "unsuited",
    "upload",
]
