"""Launches, and what a program may ask and set of its kernels."""

from __future__ import annotations

import math
import struct

from ptxlab.base.errors import Dim3
from ptxlab.launch.plan import Steps
from ptxlab.programs.calls.table import Int, call, enumerator
from ptxlab.programs.device import Device, Failure
from ptxlab.programs.kernels import Function
from ptxlab.programs.launching import Configuration, launch
from ptxlab.programs.properties import MULTIPROCESSORS, most_shared
from ptxlab.programs.streams import Stream
from ptxlab.ptx.header import target_number
from ptxlab.ptx.layout import size_of

# These change only how fast a launch is, or let it start earlier than it does here.
_HINTS = (
    "Ignore AccessPolicyWindow SynchronizationPolicy ClusterSchedulingPolicyPreference Priority MemSyncDomainMap "
    "MemSyncDomain PreferredClusterDimension PreferredSharedMemoryCarveout ProgrammaticStreamSerialization"
)


@call("__cudaLaunchKernel", "cudaLaunchKernel", "cudaLaunchCooperativeKernel")
def launch_kernel(
    device: Device,
    function: Function,
    grid_xy: int,
    grid_z: int,
    block_xy: int,
    block_z: int,
    arguments: int,
    shared: int,
    stream: Stream,
) -> Steps[None]:
    grid, block = (dim3(struct.pack("<QQ", *words)) for words in ((grid_xy, grid_z), (block_xy, block_z)))
    return launch(device, function, Configuration(grid, block, shared, stream, "Cooperative" in device.name), arguments)


@call("cudaLaunchKernelExC")
def launch_configured(device: Device, configuration: int, function: Function, arguments: int) -> Steps[None]:
    return launch(device, function, _configuration(device, configuration), arguments)


def _configuration(device: Device, address: int) -> Configuration:
    abi = device.abi
    data, size = device.read(address, abi.size("launch")), abi.size("launch_attribute")
    cooperative, cluster = False, None
    for number in range(abi.number("launch", "numAttrs", data)):
        attribute = device.read(abi.number("launch", "attrs", data) + number * size, size)
        which = abi.number("launch_attribute", "id", attribute)
        name = enumerator(device, "cudaLaunchAttributeID", "cudaLaunchAttribute", which)
        if name == "Cooperative":
            cooperative = bool(abi.number("launch_attribute", "val.cooperative", attribute))
        elif name == "ClusterDimension":
            cluster = dim3(abi.field("launch_attribute", "val.clusterDim", attribute))
        elif name not in _HINTS.split():
            device.unsupported(f"`cudaLaunchAttribute{name}`")
    grid, block = (dim3(abi.field("launch", name, data)) for name in ("gridDim", "blockDim"))
    stream = device.stream(abi.number("launch", "stream", data))
    return Configuration(grid, block, abi.number("launch", "dynamicSmemBytes", data), stream, cooperative, cluster)


def dim3(data: bytes) -> Dim3:
    x, y, z = struct.unpack_from("<3I", data)
    return x, y, z


@call("cudaFuncGetAttributes")
def get_attributes(device: Device, out: int, function: Function) -> None:
    cubin, target = function.cubin, target_number(function.arch)
    values = {
        "sharedSizeBytes": cubin.shared_bytes,
        "constSizeBytes": sum(size_of(each) for each in function.module.declared.values() if each.space == "const"),
        "localSizeBytes": cubin.stack_bytes,
        "maxThreadsPerBlock": function.most_threads,
        "numRegs": cubin.registers,
        "ptxVersion": target,
        "binaryVersion": target,
        "maxDynamicSharedSizeBytes": function.most_dynamic_shared,
        "preferredShmemCarveout": function.attributes.get("PreferredSharedMemoryCarveout", -1),
        "nonPortableClusterSizeAllowed": function.attributes.get("NonPortableClusterSizeAllowed", 0),
    }
    for side, blocks in zip(("Width", "Height", "Depth"), function.cluster or (), strict=False):
        values[f"requiredCluster{side}"] = blocks
    device.write(out, device.abi.pack("function", values))


@call("cudaFuncSetAttribute")
def set_attribute(device: Device, function: Function, which: Int, value: Int) -> None:
    name = enumerator(device, "cudaFuncAttribute", "cudaFuncAttribute", which)
    if (
        name == "MaxDynamicSharedMemorySize"
        and not 0 <= value <= most_shared(function.arch) - function.cubin.shared_bytes
    ):
        raise Failure("InvalidValue")
    function.attributes[name] = value


@call("cudaFuncSetCacheConfig", "cudaFuncSetSharedMemConfig")
def prefer(device: Device, function: Function) -> None:
    """Caches change only a kernel's speed."""


@call("cudaOccupancyMaxActiveBlocksPerMultiprocessor", "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")
def occupancy(device: Device, out: int, function: Function, threads: Int, shared: int) -> None:
    if threads < 1:
        raise Failure("InvalidValue")
    fits = threads <= function.most_threads and shared <= function.most_dynamic_shared
    device.give(out, function.cubin.occupancy(threads, shared).blocks if fits else 0, 4)


@call("cudaOccupancyMaxPotentialClusterSize")
def largest_cluster(device: Device, out: int, function: Function) -> None:
    device.give(out, math.prod(function.cluster or (function.most_cluster_blocks,)), 4)


@call("cudaOccupancyMaxActiveClusters")
def active_clusters(device: Device, out: int, function: Function, configuration: int) -> None:
    wanted = _configuration(device, configuration)
    blocks = math.prod(wanted.cluster or function.cluster or (1,))
    if not all(wanted.block) or not 1 <= blocks <= function.most_cluster_blocks:
        raise Failure("InvalidClusterSize" if all(wanted.block) else "InvalidValue")
    device.give(out, function.cubin.occupancy(wanted.block, wanted.shared).blocks * MULTIPROCESSORS // blocks, 4)
