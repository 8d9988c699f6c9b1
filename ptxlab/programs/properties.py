"""What the simulated device says of itself. The limits are its architecture's; sizes and clocks are made up."""

from __future__ import annotations

from ptxlab.launch.shape import MAX_BLOCK, MAX_GRID, MAX_STATIC_SHARED, MAX_THREADS
from ptxlab.programs.memory import DEVICE_BYTES
from ptxlab.ptx.constants import WARP_SIZE
from ptxlab.ptx.header import target_number
from ptxlab.toolchain.occupancy import multiprocessor

MULTIPROCESSORS = 16
PITCH_ALIGNMENT = 512

Value = int | bytes | tuple[int, ...]

# The attributes whose names differ from those of their properties in more than case.
_ATTRIBUTES = {
    "maxThreadsDim": ("MaxBlockDimX", "MaxBlockDimY", "MaxBlockDimZ"),
    "maxGridSize": ("MaxGridDimX", "MaxGridDimY", "MaxGridDimZ"),
    "maxTexture1D": ("MaxTexture1DWidth",),
    "maxTexture2D": ("MaxTexture2DWidth", "MaxTexture2DHeight"),
    "maxTexture3D": ("MaxTexture3DWidth", "MaxTexture3DHeight", "MaxTexture3DDepth"),
    "major": ("ComputeCapabilityMajor",),
    "minor": ("ComputeCapabilityMinor",),
    "sharedMemPerBlock": ("MaxSharedMemoryPerBlock",),
    "sharedMemPerBlockOptin": ("MaxSharedMemoryPerBlockOptin",),
    "sharedMemPerMultiprocessor": ("MaxSharedMemoryPerMultiprocessor",),
    "reservedSharedMemPerBlock": ("ReservedSharedMemoryPerBlock",),
    "totalConstMem": ("TotalConstantMemory",),
    "memPitch": ("MaxPitch",),
    "regsPerBlock": ("MaxRegistersPerBlock",),
    "regsPerMultiprocessor": ("MaxRegistersPerMultiprocessor",),
    "memoryBusWidth": ("GlobalMemoryBusWidth",),
    "deviceOverlap": ("GpuOverlap",),
}


def properties(arch: str) -> dict[str, Value]:
    """The members of `cudaDeviceProp` that are not zero."""
    sm, number = multiprocessor(arch), target_number(arch)
    abilities = (
        "canMapHostMemory concurrentKernels unifiedAddressing streamPrioritiesSupported globalL1CacheSupported "
        "localL1CacheSupported managedMemory concurrentManagedAccess computePreemptionSupported cooperativeLaunch "
        "canUseHostPointerForRegisteredMem hostRegisterSupported memoryPoolsSupported deviceOverlap"
    )
    return {
        **dict.fromkeys(abilities.split(), 1),
        "name": f"ptxlab simulator ({arch})".encode(),
        "major": number // 10,
        "minor": number % 10,
        "totalGlobalMem": DEVICE_BYTES,
        "totalConstMem": 64 << 10,
        "sharedMemPerBlock": MAX_STATIC_SHARED,
        "sharedMemPerBlockOptin": most_shared(arch),
        "sharedMemPerMultiprocessor": sm.shared_kib << 10,
        "reservedSharedMemPerBlock": sm.reserved_shared,
        "regsPerBlock": 1 << 16,
        "regsPerMultiprocessor": 1 << 16,
        "warpSize": WARP_SIZE,
        "memPitch": 2**31 - 1,
        "maxThreadsPerBlock": MAX_THREADS,
        "maxThreadsDim": MAX_BLOCK,
        "maxGridSize": MAX_GRID,
        "maxThreadsPerMultiProcessor": sm.warps * WARP_SIZE,
        "maxBlocksPerMultiProcessor": sm.blocks,
        "multiProcessorCount": MULTIPROCESSORS,
        "textureAlignment": PITCH_ALIGNMENT,
        "texturePitchAlignment": 32,
        "maxTexture1D": 1 << 17,
        "maxTexture2D": (1 << 17, 1 << 16),
        "maxTexture3D": (1 << 14,) * 3,
        "asyncEngineCount": 2,
        "clusterLaunch": int(number >= 90),
        "memoryBusWidth": 256,
        "l2CacheSize": 4 << 20,
        "clockRate": 1_000_000,
        "memoryClockRate": 1_000_000,
    }


def most_shared(arch: str) -> int:
    """For one block that asks for it."""
    sm = multiprocessor(arch)
    return (sm.shared_kib << 10) - sm.reserved_shared


def attribute(arch: str, name: str) -> int:
    """`name` is what follows `cudaDevAttr`."""
    for member, value in properties(arch).items():
        names = _ATTRIBUTES.get(member, (member,))
        for each, part in zip(names, value if isinstance(value, tuple) else (value,), strict=True):
            if each.lower() == name.lower() and isinstance(part, int):
                return part
    return 0
