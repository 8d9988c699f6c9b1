"""Tables of pointers. A list of arrays stands for their addresses, which only the launch knows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from ptxlab import gpu
from ptxlab.base.info import Param
from ptxlab.launch.arguments import DeviceArray
from ptxlab.launch.buffers import array_of
from ptxlab.launch.plan import Launch
from ptxlab.launch.structs import Packed

_POINTER_BYTES = 8
_LOWEST_ADDRESS = 1 << 16
_REACH = 1 << 30  # how far past an entry an address may be, and still be blamed on it


@dataclass(frozen=True)
class Table:
    arrays: list[Any]  # contiguous NumPy arrays, or arrays on a GPU

    def packed(self, name: str) -> Packed:
        packed = Packed(bytearray(_POINTER_BYTES * len(self.arrays)), in_memory=True)
        for at, array in enumerate(self.arrays):
            param = Param(f"{name}[{at}]", "array", address_taken=True, guessed=True)
            on_gpu = gpu.device_array(array)
            packed.arrays[_POINTER_BYTES * at] = param, DeviceArray(*on_gpu) if on_gpu else array
        return packed


def stray_explainer(launch: Launch) -> Callable[[int], str | None]:
    """Words a stray address that seems to come from an array of addresses. The launch's arrays are on the host."""
    tables = {
        each.name: array_of(each, cast(np.ndarray, launch.buffers[each.buffer].data)).reshape(-1).view(np.uint64)
        for each in launch.pointers
        if each.dtype in (np.int64, np.uint64)
    }

    def explain(address: int) -> str | None:
        near = [
            (address - int(entries[at]), name, at)
            for name, entries in tables.items()
            for at in np.flatnonzero((entries >= max(_LOWEST_ADDRESS, address - _REACH)) & (entries <= address))
        ]
        if not near:
            return None
        _, name, at = min(near)
        return (
            f"address {address:#x}, which is in no array. If `{name}[{at}]` is from `data_ptr()`, "
            f"pass a list of the tensors themselves for `{name}`: the simulator has addresses of its own"
        )

    return explain
