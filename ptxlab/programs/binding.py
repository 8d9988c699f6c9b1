"""A launch's raw arguments, matched with the allocations that they point to."""

from __future__ import annotations

import time

import numpy as np

from ptxlab.base.info import Param
from ptxlab.launch.plan import Argument, Buffer, Launch, Pointer, Structure
from ptxlab.launch.shape import LaunchShape
from ptxlab.programs.device import Device
from ptxlab.programs.kernels import Function
from ptxlab.programs.memory import Allocation
from ptxlab.programs.wire import BadAddress
from ptxlab.ptx.layout import members, pointee, scalar_type, subscripts
from ptxlab.ptx.types import TYPES

_BYTE = np.dtype(np.uint8)
_NEAR_NULL = 1 << 32


class Binding:
    """A `Launch` on the allocations that the arguments point to, or on all if the kernel follows pointers."""

    def __init__(self, device: Device, function: Function, shape: LaunchShape, values: list[bytes]) -> None:
        self._device, self._name = device, function.kernel.name
        self.allocations: list[Allocation] = []  # one for each buffer
        self.numeric: set[int] = set()  # the buffers that are given for pointers to plain numbers
        self.stray: tuple[str, str] | None = None  # the host's mistake behind a stray address: a kind and a message
        self._buffers: list[Buffer] = []
        self._numbers: dict[Allocation, int] = {}
        self._words: dict[str, int] = {}  # what may be addresses among the arguments
        self._names = {param.name for param in function.kernel.info.params}
        kernel, module, settings = function.kernel, function.module, device.settings
        variables = {}
        for symbol in function.symbols:
            allocation, array = module.variables[symbol], kernel.info.arrays.get(symbol)
            number = self._add(allocation, module.declared[symbol].space == "const")
            name = "::" * (allocation.name in self._names) + allocation.name
            variables[symbol] = _pointer(name, number, allocation, 0, TYPES[array.type].dtype if array else _BYTE)
        arguments = [self._argument(param, value) for param, value in zip(kernel.info.params, values, strict=True)]
        textures = device.textures if function.uses_textures else {}
        sampled = {each.allocation: each.sampling.dtype for each in textures.values() if not each.allocation.freed}
        others = [self._other(each, dtype) for each, dtype in sampled.items() if each not in self._numbers]
        rest = [each for each in device.memory.live if each not in self._numbers and each.kind != "text"]
        self.left_some_out = bool(rest) and not function.follows_pointers
        others += [self._other(each, _BYTE) for each in rest] if function.follows_pointers else []
        left = None if settings.timeout is None else max(0.01, device.started + settings.timeout - time.monotonic())
        self.launch = Launch(
            kernel.ptx,
            kernel.module,
            kernel.info,
            shape.grid,
            shape.block,
            shape.shared,
            arguments,
            self._buffers,
            left,
            variables,
            shape.cooperative,
            cluster=shape.cluster,
            textures={handle: (each.address, each.sampling) for handle, each in textures.items()},
            others=others,
            explain=lambda address: self._explain(address),  # snapshots would copy a method with its owner
            heap=device.heap if device.built.uses_a_heap else None,
        )
        self._explained: dict[int, str | None] = {}

    def detach(self) -> None:
        """The debugger replays the launch after the program has gone on, or has ended."""
        self.launch.explain, self.launch.timeout = self._explained.get, None

    def _add(self, allocation: Allocation, is_constant: bool = False) -> int:
        if allocation in self._numbers and not is_constant:
            return self._numbers[allocation]
        data = self._device.memory.contents(allocation)
        # With one stream, only the host can race with a kernel.
        may_race = allocation.offset is not None or len(self._device.streams.all) > 1
        address = None if is_constant else allocation.address
        is_watched = may_race and self._device.settings.check and not is_constant
        self._buffers.append(Buffer(data, False, address, allocation.written, is_watched))
        self.allocations.append(allocation)
        if not is_constant:
            self._numbers[allocation] = len(self._buffers) - 1
        return len(self._buffers) - 1

    def _argument(self, param: Param, value: bytes) -> Argument:
        if param.kind == "bytes":
            pointers = {}
            for at in range(0, len(value) - 7, 8):
                name = param.name + (subscripts(param.layout, at) if param.layout is not None else f"[{at // 8}]")
                if found := self._address(name, value[at : at + 8], _target(param.layout, at)):
                    pointers[at] = found
            return Structure(value, pointers)
        dtype = TYPES[param.type].dtype if param.kind == "array" and param.type else _BYTE
        pointer = self._address(param.name, value, dtype) if len(value) == 8 else None
        if pointer and param.kind == "array" and not param.guessed:
            self.numeric.add(pointer.buffer)
        return pointer or value

    def _address(self, name: str, word: bytes, dtype: np.dtype) -> Pointer | None:
        address = self._words[name] = int.from_bytes(word, "little")
        allocation = self._device.memory.find(address)
        if allocation is None or allocation.freed or not allocation.address <= address <= allocation.end:
            return None
        self._names.add(name)
        return _pointer(name, self._add(allocation), allocation, address - allocation.address, dtype)

    def _other(self, allocation: Allocation, dtype: np.dtype) -> Pointer:
        name = allocation.name if allocation.name not in self._names else f"{allocation.name}#{len(self._buffers)}"
        self._names.add(name)
        return _pointer(name, self._add(allocation), allocation, 0, dtype)

    def _explain(self, address: int) -> str | None:
        if address not in self._explained:
            self._explained[address] = self._describe(address)
        return self._explained[address]

    def _describe(self, address: int) -> str | None:
        allocation, words = self._device.memory.find(address), self._words
        if allocation is not None and allocation.freed:
            given = next((name for name, word in words.items() if self._device.memory.find(word) is allocation), None)
            how = f"through its `{given}`" if given else "through a pointer in memory"
            self.stray = "use-after-free", f"`{self._name}` uses {allocation} {how}, after {allocation.freed} freed it"
            return f"byte {address - allocation.address:,} of {allocation}, which {allocation.freed} freed"
        if address < _NEAR_NULL and not self._is_on_host(address):
            nulls = [f"`{name}`" for name, word in words.items() if not word]
            which = f" ({' or '.join(nulls)} is 0)" if 0 < len(nulls) <= 3 else ""  # a struct may be full of zeros
            return f"address {address:#x}, through a null pointer{which}"
        if allocation is not None or not self._is_on_host(address):
            return None
        near = [name for name, word in words.items() if 0 <= address - word < 1 << 32 and self._is_on_host(word)]
        given = max(near, key=words.__getitem__, default=None)
        how = (
            f"is given a host pointer for `{given}`"
            if given
            else "follows a host pointer that was copied to the device"
        )
        fix = "a kernel can use only memory from `cudaMalloc`, `cudaMallocManaged` or `cudaHostAlloc`"
        shadow = self._device.symbols.get(words[given]) if given else None
        fix = "get a `__device__` variable's address with `cudaGetSymbolAddress`" if shadow else fix
        self.stray = "host-pointer", f"`{self._name}` {how}; {fix}"
        return f"address {address:#x}, which is in the host's memory" + (f": `{given}` points there" if given else "")

    def _is_on_host(self, address: int) -> bool:
        try:
            self._device.wire.read(address, 1)
        except BadAddress:
            return False
        return True


def _pointer(name: str, buffer: int, allocation: Allocation, offset: int, dtype: np.dtype) -> Pointer:
    return Pointer(name, buffer, offset, dtype, ((allocation.size - offset) // dtype.itemsize,))


def _target(dtype: np.dtype | None, offset: int) -> np.dtype:
    """The numbers that the pointer at an offset into a struct points to; bytes where that is not known."""
    if dtype is None:
        return _BYTE
    offset, dtype = offset % dtype.base.itemsize, dtype.base
    if (target := pointee(dtype)) is not None:
        return (scalar_type(target) or TYPES["u8"]).dtype
    inside = ((each, offset - start) for _, each, start in members(dtype) if 0 <= offset - start < each.itemsize)
    return next((_target(*each) for each in inside), _BYTE)
