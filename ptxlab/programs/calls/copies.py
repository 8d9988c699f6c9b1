"""The `cudaMemcpy` and `cudaMemset` families. Each is a box of bytes: its depth, its height, and its width."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ptxlab.programs.calls.table import Int, call, check_ordinal
from ptxlab.programs.device import Device
from ptxlab.programs.memory import Allocation, Array
from ptxlab.programs.streams import Stream, Touch, Work
from ptxlab.programs.wire import BadAddress

Box = tuple[int, int, int]

HOST_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, DEFAULT = range(5)

_DIRECTIONS = ("HostToHost", "HostToDevice", "DeviceToHost", "DeviceToDevice")


class Rows(NamedTuple):
    """Where a box lies."""

    address: int
    pitch: int = 0
    slice_pitch: int = 0


class _Side:
    """One end of a copy, in an allocation or in the host's own memory."""

    def __init__(self, device: Device, rows: Rows, box: Box, verb: str) -> None:
        self._device, self._rows, self._box = device, rows, box
        depth, height, width = box
        self.span = (depth - 1) * rows.slice_pitch + (height - 1) * rows.pitch + width
        found = device.memory.find(rows.address)
        self.is_pageable = found is None
        self.allocation = None if found is None or found.kind == "registered" else found
        self.start = rows.address - self.allocation.address if self.allocation else 0
        if height > 1 and width > rows.pitch:
            device.refuse(
                "out-of-bounds", f"has rows of {width:,} bytes, but a pitch of {rows.pitch:,}", "InvalidPitchValue"
            )
        if not rows.address:
            device.refuse("bad-pointer", f"{verb} through a null pointer")
        if found and found.freed:
            device.refuse("use-after-free", f"{verb} {found}, after {found.freed} freed it")
        if self.allocation and not 0 <= self.start <= self.allocation.size - self.span:
            at = f"from byte {self.start:,} of" if self.start else "but there are fewer in"
            device.refuse("out-of-bounds", f"{verb} {self.span:,} bytes{',' * (not self.start)} {at} {self.allocation}")

    @property
    def is_on_device(self) -> bool:
        return self.allocation is not None and self.allocation.is_on_device

    def part(self, data: np.ndarray) -> np.ndarray:
        return as_strided(data[self.start :], self._box, (self._rows.slice_pitch, self._rows.pitch, 1))

    def read(self) -> np.ndarray:
        return self.part(
            self.allocation.data if self.allocation else self._device.wire.read(self._rows.address, self.span)
        )

    def written(self) -> np.ndarray | None:
        return (
            None if self.allocation is None or self.allocation.written is None else self.part(self.allocation.written)
        )

    def write(self, values: np.ndarray | int, written: np.ndarray | None = None) -> None:
        allocation, wire, is_dense = self.allocation, self._device.wire, self.span == np.prod(self._box)
        if allocation is None:
            if is_dense and isinstance(values, np.ndarray):
                return wire.write(self._rows.address, values.reshape(-1))
            data = wire.read(self._rows.address, self.span)
            self.part(data)[...] = values
            return wire.write(self._rows.address, data)
        replaces_all = is_dense and self.span == allocation.size
        if replaces_all and written is None:
            allocation.written = None
        allocation.own(replaces_all)
        self.part(allocation.data)[...] = values
        if written is not None and allocation.written is None and allocation.is_on_device:
            allocation.written = np.ones(allocation.size, bool)
        if allocation.written is not None:
            self.part(allocation.written)[...] = True if written is None else written
            allocation.settle()

    def touch(self, work: Work, kind: str) -> None:
        if self.allocation is None:
            return
        mask = None
        if self.span != np.prod(self._box):
            mask = np.zeros(self.span, bool)
            as_strided(mask, self._box, (self._rows.slice_pitch, self._rows.pitch, 1))[...] = True
        self._device.touch(self.allocation, Touch(work, kind, self.start, self.start + self.span, mask))


def copy(device: Device, to: Rows, from_: Rows, box: Box, direction: int, stream: Stream) -> None:
    if not 0 <= direction <= DEFAULT:
        device.refuse("copy-direction", f"is given {direction} for its direction", "InvalidMemcpyDirection")
    if device.defers(stream, partial(copy, device, to, from_, box, direction)) or not all(box):
        return
    target, source = _Side(device, to, box, "writes"), _Side(device, from_, box, "reads")
    _check_direction(device, target, source, direction)
    for end, address, verb in ((target, to.address, "writes"), (source, from_.address, "reads")):
        if end.is_pageable and device.settings.check and 0 < (size := device.wire.measure(address)) < end.span:
            device.refuse("out-of-bounds", f"{verb} {end.span:,} bytes, but the host allocated only {size:,} there")
    work = device.issue(stream)
    # What the host waits for is CUDA's "API synchronization behavior".
    if device.is_async:
        waits = target.is_pageable or (source.is_pageable and not target.is_on_device and not _is_managed(target))
    else:
        waits = not (source.is_on_device and target.is_on_device)
    if device.fault:
        return device.wait() if waits else None
    source.touch(work, "load")
    target.touch(work, "store")
    if waits:
        device.wait(stream.clock)
    written = source.written()
    if written is not None and source.allocation and not target.is_on_device:
        _judge_unwritten(device, source.allocation, source.start, written)
    try:
        target.write(source.read(), written)
    except BadAddress:
        side, address = ("source", from_.address) if source.is_pageable else ("destination", to.address)
        fault = f"is given {address:#x} for its {side}, and the host has no {target.span:,} bytes there"
        device.refuse("out-of-bounds", fault)


def _is_managed(side: _Side) -> bool:
    return side.allocation is not None and side.allocation.kind == "managed"


def _check_direction(device: Device, target: _Side, source: _Side, direction: int) -> None:
    """Managed and pinned memory may stand on either side."""
    said = ((target, direction & 1), (source, direction >> 1))
    if direction == DEFAULT or not any(
        side.is_pageable if on_device else side.is_on_device for side, on_device in said
    ):
        return
    destination, origin = (
        f"`{side.allocation.name}` on the device" if side.allocation and side.is_on_device else "the host's memory"
        for side in (target, source)
    )
    actual = target.is_on_device + 2 * source.is_on_device
    if actual == HOST_TO_HOST:
        fix = "pass the pointer that `cudaMalloc` gave, or use `cudaMemcpyToSymbol` for a `__device__` variable"
    elif "Symbol" in device.name:
        fix = f"give `cudaMemcpy{_DIRECTIONS[actual]}`"
    else:
        fix = f"the destination comes first; if that is right, give `cudaMemcpy{_DIRECTIONS[actual]}`"
    device.refuse(
        "copy-direction",
        f"is told `cudaMemcpy{_DIRECTIONS[direction]}`, but copies from {origin} to {destination}: {fix}",
    )


def _judge_unwritten(device: Device, allocation: Allocation, start: int, written: np.ndarray) -> None:
    """Programs copy whole buffers of which they use a part, and structs have padding."""
    unset = written.size - int(np.count_nonzero(written))
    if unset == written.size:
        message = f"`{device.name}` reads {unset:,} bytes of {allocation}, and nothing has written any of them"
        if not any(device.unchecked.values()):  # a launch that never started is the cause, and gets the finding
            device.find("uninitialized", message)
    elif unset and allocation.holds_numbers:
        first = f"; the first is byte {start + int(written.argmin()):,}" * (written.shape[:2] == (1, 1))
        message = f"`{device.name}` reads {unset:,} bytes of {allocation} that nothing has written{first}"
        device.find("uninitialized", message, "warning")


@call("cudaMemcpy[Async]")
def memcpy(device: Device, to: int, from_: int, size: int, direction: Int, stream: Stream) -> None:
    copy(device, Rows(to), Rows(from_), (1, 1, size), direction, stream)


@call("cudaMemcpyPeer[Async]")
def memcpy_peer(device: Device, to: int, ordinal: Int, from_: int, peer: Int, size: int, stream: Stream) -> None:
    check_ordinal(ordinal, peer)
    memcpy(device, to, from_, size, DEFAULT, stream)


@call("cudaMemcpy2D[Async]")
def memcpy_2d(
    device: Device,
    to: int,
    to_pitch: int,
    from_: int,
    pitch: int,
    width: int,
    height: int,
    direction: Int,
    stream: Stream,
) -> None:
    copy(device, Rows(to, to_pitch), Rows(from_, pitch), (1, height, width), direction, stream)


@call("cudaMemcpy3D[Async]")
def memcpy_3d(device: Device, parameters: int, stream: Stream) -> None:
    data = device.read(parameters, device.abi.size("copy"))

    def field(name: str) -> int:
        return device.abi.number("copy", name, data)

    # Where an array takes part, its positions and the width count texels.
    arrays = [device.behind(handle, Array).sampling for handle in map(field, ("dstArray", "srcArray")) if handle]
    texel = arrays[0].pitch // arrays[0].extents[0] if arrays else 1
    box = field("extent.depth"), field("extent.height"), field("extent.width") * texel

    def rows(side: str) -> Rows:
        x, y, z = (field(f"{side}Pos.{axis}") for axis in "xyz")
        if handle := field(f"{side}Array"):
            return array_rows(device, handle, (z, y, x * texel), box)
        pitch = field(f"{side}Ptr.pitch")
        slice_pitch = pitch * field(f"{side}Ptr.ysize")
        return Rows(field(f"{side}Ptr.ptr") + x + y * pitch + z * slice_pitch, pitch, slice_pitch)

    copy(device, rows("dst"), rows("src"), box, field("kind"), stream)


def array_rows(device: Device, handle: int, start: Box, box: Box) -> Rows:
    array = device.behind(handle, Array)
    _, height, depth = (*array.sampling.extents, 1, 1)[:3]
    pitch, (z, y, x) = array.sampling.pitch, start
    if any(first + count > limit for first, count, limit in zip(start, box, (depth, height, pitch), strict=True)):
        device.refuse(
            "out-of-bounds", f"passes an edge of {array.allocation}, which has {height:,} rows of {pitch:,} bytes"
        )
    return Rows(array.allocation.address + (z * height + y) * pitch + x, pitch, pitch * height)


def variable_at(device: Device, shadow: int) -> Allocation:
    if shadow not in device.symbols:
        fault = "needs a `__device__` or `__constant__` variable itself, with no `&` and no quotes"
        device.refuse("bad-pointer", fault, "InvalidSymbol")
    module, symbol = device.symbols[shadow]
    return module.variables[symbol]


@call("cudaMemcpyToSymbol[Async]")
def to_symbol(device: Device, symbol: int, from_: int, size: int, offset: int, direction: Int, stream: Stream) -> None:
    memcpy(device, _inside(device, symbol, offset), from_, size, direction, stream)


@call("cudaMemcpyFromSymbol[Async]")
def from_symbol(device: Device, to: int, symbol: int, size: int, offset: int, direction: Int, stream: Stream) -> None:
    memcpy(device, to, _inside(device, symbol, offset), size, direction, stream)


def _inside(device: Device, symbol: int, offset: int) -> int:
    variable = variable_at(device, symbol)
    if offset > variable.size:
        device.refuse("out-of-bounds", f"starts at byte {offset:,} of {variable}")
    return variable.address + offset


@call("cudaGetSymbolAddress")
def symbol_address(device: Device, out: int, symbol: int) -> None:
    device.give(out, variable_at(device, symbol).address)


@call("cudaGetSymbolSize")
def symbol_size(device: Device, out: int, symbol: int) -> None:
    device.give(out, variable_at(device, symbol).size)


@call("cudaMemset3D[Async]")
def memset_3d(
    device: Device, to: int, pitch: int, rows: int, value: Int, width: int, height: int, depth: int, stream: Stream
) -> None:
    later = partial(memset_3d, device, to, pitch, rows, value, width, height, depth)
    if device.defers(stream, later) or not width * height * depth:
        return
    target = _Side(device, Rows(to, pitch, pitch * rows), (depth, height, width), "writes")
    if target.is_pageable:
        device.refuse("host-pointer", "is given the host's own memory; fill that with `memset`")
    if not -128 <= value < 256:
        device.find("memset-value", f"`{device.name}` sets each byte, so {value} becomes {value & 0xFF}", "warning")
    target.touch(device.issue(stream), "store")
    target.write(value & 0xFF)
    if not (target.is_on_device or device.is_async):
        device.wait(stream.clock)


@call("cudaMemset2D[Async]")
def memset_2d(device: Device, to: int, pitch: int, value: Int, width: int, height: int, stream: Stream) -> None:
    memset_3d(device, to, pitch, height, value, width, height, 1, stream)


@call("cudaMemset[Async]")
def memset(device: Device, to: int, value: Int, size: int, stream: Stream) -> None:
    memset_3d(device, to, size, 1, value, size, 1, 1, stream)
