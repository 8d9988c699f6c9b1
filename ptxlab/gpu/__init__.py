"""The GPU back end. Importing it imports nothing of CUDA."""

from ptxlab.gpu.arrays import device_array
from ptxlab.gpu.backend import (
    chosen_device,
    device_arch,
    device_name,
    devices,
    download,
    execute,
    is_broken,
    unavailable,
    unsuited,
    upload,
)

__all__ = [
    "chosen_device",
    "device_arch",
    "device_array",
    "device_name",
    "devices",
    "download",
    "execute",
    "is_broken",
    "unavailable",
    "unsuited",
    "upload",
]
