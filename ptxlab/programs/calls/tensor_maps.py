"""What programs for the runtime need of the driver API: making a tensor map, and telling how that went."""

from __future__ import annotations

import numpy as np

from ptxlab.base.errors import ArgumentError
from ptxlab.launch.tensor_maps import ELEMENTS, FIELDS, MAX_RANK, SWIZZLES, encode
from ptxlab.programs.calls import management
from ptxlab.programs.calls.table import Int, call
from ptxlab.programs.device import Device

# By `CUtensorMapDataType`.
_ELEMENTS = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f64", "bf16", "f32.ftz", "tf32", "tf32.ftz")
_INVALID_VALUE = 1


@call("cudaGetDriverEntryPoint")
def entry_point(device: Device, name: int, out: int, _: int, status: int) -> None:
    if (function := device.read_text(name)) != "cuTensorMapEncodeTiled":
        device.unsupported(f"`{function}`")
    device.give(out, device.built.address_of(function))
    if status:
        device.give(status, 0, 4)


@call("cudaGetDriverEntryPointByVersion")
def entry_point_by_version(device: Device, name: int, out: int, _: Int, flags: int, status: int) -> None:
    entry_point(device, name, out, flags, status)


@call("cuInit")
def initialize(device: Device) -> None:
    pass


@call("cuGetErrorString", survives=True)
def error_string(device: Device, code: Int, out: int) -> None:
    """The results that a call here can give have the runtime's numbers."""
    device.give(out, management.error_string(device, code))


@call("cuTensorMapEncodeTiled")
def encode_tiled(
    device: Device,
    out: int,
    element: Int,
    rank: Int,
    address: int,
    extents: int,
    strides: int,
    box: int,
    steps: int,
    interleave: Int,
    swizzle: Int,
    _: Int,
    fills_nan: Int,
) -> int:
    if interleave or not 0 <= element < len(_ELEMENTS) or not 0 <= swizzle < len(SWIZZLES):
        device.unsupported("a tensor map with interleaving, packed elements or a swizzle of wider atoms")

    def outermost_first(at: int, dtype: str, count: int) -> tuple[int, ...]:
        return tuple(np.frombuffer(device.read(at, count * int(dtype[1])), dtype)[::-1].tolist())

    name = _ELEMENTS[element]
    size = int(name.partition(".")[0].lstrip("usbtf")) // 8
    try:
        if not 1 <= rank <= MAX_RANK:
            raise ArgumentError(f"its rank is {rank}, and must be from 1 to {MAX_RANK}")
        shape, sides = outermost_first(extents, "u8", rank), outermost_first(box, "u4", rank)
        dtype, pitches = np.dtype(f"{'f' if 'f' in name else 'u'}{size}"), outermost_first(strides, "u8", rank - 1)
        data = encode(dtype, shape, (*pitches, size), address, sides, SWIZZLES[swizzle], "nan" if fills_nan else "zero")
    except ArgumentError as error:
        device.find("bad-tensor-map", f"`{device.name}` fails: {error}")
        return _INVALID_VALUE
    fields = np.frombuffer(data, FIELDS).copy()
    fields["global_address"], fields["elemtype"] = address, ELEMENTS.index(name)
    fields["element_stride"][0, :rank] = outermost_first(steps, "u4", rank)[::-1]
    device.write(out, fields.tobytes())
    return 0
