"""The stand-in's CUDA arrays, textures and surfaces. An array is an allocation whose address is its handle."""

import ctypes
import math
from dataclasses import replace

import numpy as np

from ptxlab.launch.plan import Sampling
from tests.support.stand_in.chip import Status

DTYPES = {1: "u1", 2: "u2", 3: "u4", 8: "i1", 9: "i2", 10: "i4", 16: "f2", 32: "f4"}  # by CUarray_format
MODES = ("wrap", "clamp", "mirror", "border")
ARRAY_MEMORY, LINEAR_RESOURCE, READ_AS_INTEGER, NORMALIZED, SURFACE_FLAG = 3, 2, 1, 2, 2
RESOURCE_BYTES = 144


def structure(name, data):
    from cuda.bindings import driver

    made = getattr(driver, name)()
    ctypes.memmove(made.getPtr(), data, len(data))
    return made


def texels(format_, channels, extents):
    dtype = np.dtype(DTYPES[int(format_)])
    return Sampling(dtype, channels, extents, extents[0] * channels * dtype.itemsize)


class Textures:
    def cuArray3DCreate(self):
        wanted = structure("CUDA_ARRAY3D_DESCRIPTOR", self.data)
        sampling = texels(
            wanted.Format, wanted.NumChannels, tuple(filter(None, (wanted.Width, wanted.Height, wanted.Depth)))
        )
        address = self.cuMemAlloc(sampling.pitch * math.prod(sampling.extents[1:]))
        self.arrays[address] = replace(sampling, is_surface=bool(wanted.Flags & SURFACE_FLAG))
        return address

    def cuArrayDestroy(self, array):
        del self.arrays[array]
        self.cuMemFree(array)

    def cuMemcpy3D(self):
        copy, allocations = structure("CUDA_MEMCPY3D", self.data), self.context.allocations
        source = copy.srcArray if copy.srcMemoryType == ARRAY_MEMORY else copy.srcDevice
        target = copy.dstArray if copy.dstMemoryType == ARRAY_MEMORY else copy.dstDevice
        size = copy.WidthInBytes * copy.Height * copy.Depth
        assert max(copy.srcPitch, copy.dstPitch) == copy.WidthInBytes and size == allocations[int(source)].size
        self.wait(0)
        allocations[int(target)][:size] = allocations[int(source)]

    def resource(self):
        resource = structure("CUDA_RESOURCE_DESC", self.data[:RESOURCE_BYTES])
        if resource.resType != LINEAR_RESOURCE:
            return int(resource.res.array.hArray), self.arrays[int(resource.res.array.hArray)]
        memory = resource.res.linear
        one = texels(memory.format, memory.numChannels, (1,))
        return int(memory.devPtr), texels(memory.format, memory.numChannels, (memory.sizeInBytes // one.pitch,))

    def add_object(self, address, sampling):
        handle = max(self.objects, default=0x51000000) + 1
        self.objects[handle] = address, sampling
        return handle

    def cuSurfObjectCreate(self):
        address, sampling = self.resource()
        if not sampling.is_surface:
            raise Status(1)
        return self.add_object(address, sampling)

    def cuTexObjectCreate(self):
        (address, sampling), how = self.resource(), structure("CUDA_TEXTURE_DESC", self.data[RESOURCE_BYTES:])
        scales = sampling.dtype.kind != "f" and not how.flags & READ_AS_INTEGER
        sampling = replace(sampling, is_surface=False, is_linear=bool(how.filterMode), scales=scales)
        modes = tuple(MODES[int(each)] for each in how.addressMode)
        return self.add_object(address, replace(sampling, modes=modes, is_normalized=bool(how.flags & NORMALIZED)))

    def cuTexObjectDestroy(self, handle):
        del self.objects[handle]

    cuSurfObjectDestroy = cuTexObjectDestroy
