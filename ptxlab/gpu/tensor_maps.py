"""Has the driver encode the tensor maps among a kernel's parameters."""

from __future__ import annotations

import ctypes
from contextlib import ExitStack

import numpy as np

from ptxlab.gpu.driver import api, call
from ptxlab.launch.tensor_maps import ELEMENTS, FIELDS, MAP_BYTES

_DATA_TYPES = {"u": "UINT", "s": "INT", "f": "FLOAT", "bf": "BFLOAT"}


def with_real_maps(parameter: bytes, offsets: tuple[int, ...]) -> bytes:
    data = bytearray(parameter)
    for offset in offsets:
        data[offset : offset + MAP_BYTES] = _encode(np.frombuffer(parameter, FIELDS, 1, offset)[0])
    return bytes(data)


def stored_map(made: ExitStack, fields: bytes) -> bytes:
    """The address of a real map in global memory, which lasts until `made` closes."""
    address = call(api.cuMemAlloc, MAP_BYTES)
    made.callback(api.cuMemFree, address)
    data = np.frombuffer(with_real_maps(fields, (0,)), np.uint8)
    call(api.cuMemcpyHtoD, address, data.ctypes.data, MAP_BYTES)
    call(api.cuCtxSynchronize)  # the copy may return before it lands, and the kernel's stream does not wait for it
    return int(address).to_bytes(8, "little")


def _encode(fields: np.void) -> bytes:
    rank, element = int(fields["rank"]) + 1, ELEMENTS[fields["elemtype"]]
    kind = element.rstrip("0123456789")
    encoded = call(
        api.cuTensorMapEncodeTiled,
        getattr(api.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{_DATA_TYPES[kind]}{element[len(kind) :]}"),
        rank,
        int(fields["global_address"]),
        [api.cuuint64_t(each) for each in fields["global_dim"][:rank].tolist()],
        # The bindings pass no array for an empty list, and the driver wants one even for a single axis.
        [api.cuuint64_t(each) for each in fields["global_stride"][: max(1, rank - 1)].tolist()],
        [api.cuuint32_t(each) for each in fields["box_dim"][:rank].tolist()],
        [api.cuuint32_t(each) for each in fields["element_stride"][:rank].tolist()],
        api.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        api.CUtensorMapSwizzle(int(fields["swizzle_mode"])),
        api.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_NONE,
        api.CUtensorMapFloatOOBfill(int(fields["fill_mode"])),
    )
    return ctypes.string_at(encoded.getPtr(), MAP_BYTES)
