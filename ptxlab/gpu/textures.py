"""Texture and surface objects, and tensor maps in memory: all last for one run of a kernel."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from ptxlab.gpu.driver import api, call
from ptxlab.gpu.job import Call
from ptxlab.gpu.tensor_maps import stored_map
from ptxlab.launch.plan import Sampling, Structure, parameter_bytes
from ptxlab.launch.textures import ADDRESS_MODES

_FETCH = re.compile(r"\btex\.1d\.v4\.\w+\.s32\b")  # `tex1Dfetch`, which takes plain memory and no CUDA array
_FORMATS = {"u": "UNSIGNED_INT{}", "i": "SIGNED_INT{}"}


@contextmanager
def objects(launch: Call, addresses: Sequence[int]) -> Iterator[Call]:
    """The launch with a handle in place of each such array's address. Afterwards, surfaces are copied back."""
    if not any(isinstance(each, Structure) and (each.textures or each.in_memory) for each in launch.arguments):
        yield launch
        return
    with ExitStack() as made:
        surfaces: list[tuple[Any, int, Sampling]] = []
        arguments = list(launch.arguments)
        for position, argument in enumerate(arguments):
            if not isinstance(argument, Structure):
                continue
            data = bytearray(parameter_bytes(argument, addresses))
            if argument.in_memory:
                arguments[position] = stored_map(made, bytes(data))
                continue
            for at, sampling in argument.textures.items():
                address = int.from_bytes(data[at : at + 8], "little")
                is_plain = len(sampling.extents) == 1 and not sampling.is_surface and _FETCH.search(launch.ptx)
                array = None if is_plain else _array(made, address, sampling)
                data[at : at + 8] = int(_object(made, array, address, sampling)).to_bytes(8, "little")
                surfaces += [(array, address, sampling)] * sampling.is_surface
            arguments[position] = replace(argument, data=bytes(data), pointers={}, textures={})
        try:
            yield launch._replace(arguments=arguments)
        except BaseException:
            made.pop_all()  # the kernel may still be running, and then freeing would wait for it
            raise
        for array, address, sampling in surfaces:
            _copy(array, address, sampling, is_back=True)


def _format(sampling: Sampling) -> Any:
    bits = 8 * sampling.dtype.itemsize
    name = _FORMATS.get(sampling.dtype.kind, "FLOAT" if bits == 32 else "HALF").format(bits)
    return getattr(api.CUarray_format, f"CU_AD_FORMAT_{name}")


def _array(made: ExitStack, address: int, sampling: Sampling) -> Any:
    wanted = api.CUDA_ARRAY3D_DESCRIPTOR()
    wanted.Width, wanted.Height, wanted.Depth = (*sampling.extents, 0, 0)[:3]
    wanted.Format, wanted.NumChannels = _format(sampling), sampling.channels
    wanted.Flags = api.CUDA_ARRAY3D_SURFACE_LDST * sampling.is_surface
    array = call(api.cuArray3DCreate, wanted)
    made.callback(api.cuArrayDestroy, array)
    _copy(array, address, sampling, is_back=False)
    return array


def _copy(array: Any, address: int, sampling: Sampling, is_back: bool) -> None:
    copy, (plain, opaque) = api.CUDA_MEMCPY3D(), ("dst", "src") if is_back else ("src", "dst")
    copy.WidthInBytes, (copy.Height, copy.Depth) = sampling.pitch, (*sampling.extents[1:], 1, 1)[:2]
    fields = {"MemoryType": api.CUmemorytype.CU_MEMORYTYPE_DEVICE, "Device": address, "Pitch": sampling.pitch}
    for name, value in (fields | {"Height": copy.Height}).items():
        setattr(copy, plain + name, value)
    setattr(copy, f"{opaque}MemoryType", api.CUmemorytype.CU_MEMORYTYPE_ARRAY)
    setattr(copy, f"{opaque}Array", array)
    call(api.cuMemcpy3D, copy)


def _object(made: ExitStack, array: Any, address: int, sampling: Sampling) -> Any:
    resource = api.CUDA_RESOURCE_DESC()
    if array is None:
        resource.resType, memory = api.CUresourcetype.CU_RESOURCE_TYPE_LINEAR, resource.res.linear
        memory.devPtr, memory.sizeInBytes = address, sampling.pitch
        memory.format, memory.numChannels = _format(sampling), sampling.channels
    else:
        resource.resType, resource.res.array.hArray = api.CUresourcetype.CU_RESOURCE_TYPE_ARRAY, array
    if sampling.is_surface:
        handle = call(api.cuSurfObjectCreate, resource)
        made.callback(api.cuSurfObjectDestroy, handle)
        return handle
    how = api.CUDA_TEXTURE_DESC()
    how.addressMode = [api.CUaddress_mode(ADDRESS_MODES.index(mode)) for mode in sampling.modes]
    how.filterMode = api.CUfilter_mode(int(sampling.is_linear))
    how.flags = api.CU_TRSF_NORMALIZED_COORDINATES * sampling.is_normalized | api.CU_TRSF_READ_AS_INTEGER * (
        not sampling.scales
    )
    handle = call(api.cuTexObjectCreate, resource, how, None)
    made.callback(api.cuTexObjectDestroy, handle)
    return handle
