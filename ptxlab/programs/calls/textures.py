"""CUDA arrays, copies to and from them, and texture and surface objects."""

from __future__ import annotations

import math
import struct
from dataclasses import replace

import numpy as np

from ptxlab.launch.plan import Sampling
from ptxlab.launch.textures import ADDRESS_MODES
from ptxlab.programs.calls.allocation import allocate
from ptxlab.programs.calls.copies import Rows, array_rows, copy
from ptxlab.programs.calls.table import Int, call
from ptxlab.programs.device import Device, Failure
from ptxlab.programs.memory import Array, Texture
from ptxlab.programs.streams import Stream

_KINDS = "iuf"  # by `cudaChannelFormatKind`
_ARRAY, _LINEAR, _PITCHED = 0, 2, 3  # of `cudaResourceType`
_PLAIN_FLAGS = 0x02 | 0x08  # for surfaces, and for gathering


def _sampling(device: Device, format_: bytes, extents: tuple[int, ...], pitch: int | None = None) -> Sampling:
    *bits, kind = struct.unpack("<5i", format_)
    channels = sum(map(bool, bits))
    if kind > len(_KINDS):
        device.unsupported("a packed or compressed channel format")
    is_known = 0 <= kind < len(_KINDS) and bits[0] in ((16, 32) if _KINDS[kind] == "f" else (8, 16, 32))
    if not is_known or channels == 3 or bits != [bits[0]] * channels + [0] * (4 - channels):
        fault = "needs a format of 1, 2 or 4 equal channels, as from `cudaCreateChannelDesc<float>()`"
        device.refuse("bad-texture", fault, "InvalidChannelDescriptor")
    dtype = np.dtype(f"{_KINDS[kind]}{bits[0] // 8}")
    return Sampling(dtype, channels, extents, extents[0] * channels * dtype.itemsize if pitch is None else pitch)


@call("cudaMalloc3DArray")
def malloc_3d_array(device: Device, out: int, format_: int, width: int, height: int, depth: int, flags: Int) -> None:
    if flags & ~_PLAIN_FLAGS:
        device.unsupported("a layered or cubemap array")
    if not width or (depth and not height):
        raise Failure("InvalidValue")
    sampling = _sampling(device, device.read(format_, 20), tuple(filter(None, (width, height, depth))))
    allocation = allocate(device, "array", sampling.pitch * math.prod(sampling.extents[1:]))
    device.give(out, device.new_handle(Array(allocation, sampling)))


@call("cudaMallocArray")
def malloc_array(device: Device, out: int, format_: int, width: int, height: int, flags: Int) -> None:
    malloc_3d_array(device, out, format_, width, height, 0, flags)


@call("cudaFreeArray")
def free_array(device: Device, handle: int) -> None:
    if handle:
        allocation = device.destroy(handle, Array).allocation
        device.wait_for_all()
        if not allocation.freed:  # by a reset
            device.memory.free(allocation, device.place)


@call("cudaMemcpy2DToArray[Async]")
def to_array_2d(
    device: Device,
    to: int,
    x: int,
    y: int,
    from_: int,
    pitch: int,
    width: int,
    height: int,
    direction: Int,
    stream: Stream,
) -> None:
    box = 1, height, width
    copy(device, array_rows(device, to, (0, y, x), box), Rows(from_, pitch), box, direction, stream)


@call("cudaMemcpy2DFromArray[Async]")
def from_array_2d(
    device: Device,
    to: int,
    pitch: int,
    from_: int,
    x: int,
    y: int,
    width: int,
    height: int,
    direction: Int,
    stream: Stream,
) -> None:
    box = 1, height, width
    copy(device, Rows(to, pitch), array_rows(device, from_, (0, y, x), box), box, direction, stream)


@call("cudaMemcpyToArray[Async]")
def to_array(device: Device, to: int, x: int, y: int, from_: int, size: int, direction: Int, stream: Stream) -> None:
    copy(device, array_rows(device, to, (0, y, x), (1, 1, 0)), Rows(from_), (1, 1, size), direction, stream)


@call("cudaMemcpyFromArray[Async]")
def from_array(device: Device, to: int, from_: int, x: int, y: int, size: int, direction: Int, stream: Stream) -> None:
    copy(device, Rows(to), array_rows(device, from_, (0, y, x), (1, 1, 0)), (1, 1, size), direction, stream)


def _resource(device: Device, address: int) -> Texture:
    abi = device.abi
    data = device.read(address, abi.size("resource"))

    def field(name: str) -> int:
        return abi.number("resource", name, data)

    if (kind := field("resType")) == _ARRAY:
        array = device.behind(field("res.array.array"), Array)
        return Texture(array.allocation, array.allocation.address, array.sampling)
    if kind not in (_LINEAR, _PITCHED):
        device.unsupported("a mipmapped texture")
    start, format_ = field("res.linear.devPtr"), abi.field("resource", "res.linear.desc", data)
    if kind == _LINEAR:
        size = field("res.linear.sizeInBytes")
        sampling = _sampling(device, format_, (size // _sampling(device, format_, (1,)).pitch,))
    else:
        extents, pitch = (field("res.pitch2D.width"), field("res.pitch2D.height")), field("res.pitch2D.pitchInBytes")
        sampling = _sampling(device, format_, extents, pitch)
        size = pitch * (extents[1] - 1) + _sampling(device, format_, extents).pitch
    allocation = device.memory.find(start)
    if allocation is None or allocation.freed:
        device.refuse("use-after-free" if allocation else "host-pointer", "needs live memory from `cudaMalloc`")
    if not all(sampling.extents) or not allocation.address <= start <= allocation.end - size:
        device.refuse(
            "out-of-bounds", f"describes {size:,} bytes from byte {start - allocation.address:,} of {allocation}"
        )
    return Texture(allocation, start, sampling)


@call("cudaCreateTextureObject")
def create_texture(device: Device, out: int, resource: int, description: int, view: int) -> None:
    texture, data = _resource(device, resource), device.read(description, device.abi.size("texture"))
    is_linear, scales, is_normalized, is_srgb, border = (
        bool(device.abi.number("texture", name, data))
        for name in ("filterMode", "readMode", "normalizedCoords", "sRGB", "borderColor")
    )
    if view or is_srgb or border:
        device.unsupported("a texture with a view, sRGB or a border colour")
    modes = np.frombuffer(device.abi.field("texture", "addressMode", data), np.uint32)
    dtype = texture.sampling.dtype
    if modes.max() >= len(ADDRESS_MODES):
        device.refuse("bad-texture", "is given an address mode that does not exist; clear the description first")
    if scales and dtype.itemsize > 2:
        device.refuse("bad-texture", "can normalise only integers of 8 or 16 bits", "InvalidNormSetting")
    if is_linear and dtype.kind != "f" and not scales:
        device.refuse("bad-texture", "can filter only what is read as floats", "InvalidFilterSetting")
    sampling = replace(texture.sampling, is_linear=is_linear, modes=tuple(ADDRESS_MODES[each] for each in modes))
    sampling = replace(sampling, is_normalized=is_normalized, scales=scales and dtype.kind != "f")
    _create(device, out, replace(texture, sampling=sampling))


@call("cudaCreateSurfaceObject")
def create_surface(device: Device, out: int, resource: int) -> None:
    texture = _resource(device, resource)
    if texture.allocation.kind != "array":
        device.refuse("bad-texture", "needs an array from `cudaMallocArray`")
    _create(device, out, replace(texture, sampling=replace(texture.sampling, is_surface=True)))


def _create(device: Device, out: int, texture: Texture) -> None:
    handle = device.new_handle(texture)
    device.textures[handle] = texture
    device.give(out, handle)


@call("cudaDestroyTextureObject", "cudaDestroySurfaceObject")
def destroy_texture(device: Device, handle: int) -> None:
    if handle:
        device.destroy(handle, Texture)
        del device.textures[handle]
