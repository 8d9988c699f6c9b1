"""The read-only registers that every thread has."""

from __future__ import annotations

from dataclasses import dataclass

from ptxlab.ptx.notation import OLDEST_TARGET, OLDEST_VERSION
from ptxlab.ptx.types import TYPES, Type


@dataclass(frozen=True)
class SpecialRegister:
    type: Type
    help: str
    is_vector: bool  # read as `.x`, `.y` or `.z`
    target: int
    version: tuple[int, int]


def _register(
    help: str, type: str = "u32", target: int = OLDEST_TARGET, version: tuple[int, int] = OLDEST_VERSION
) -> SpecialRegister:
    return SpecialRegister(TYPES[type.removeprefix("v4.")], help, type.startswith("v4."), target, version)


_LANE_MASKS = {"eq": "equal to", "lt": "below", "le": "up to", "gt": "above", "ge": "at or above"}

SPECIAL_REGISTERS = {
    "%tid": _register("the thread's position in its block", "v4.u32"),
    "%ntid": _register("the size of the block, in threads", "v4.u32"),
    "%ctaid": _register("the block's position in the grid", "v4.u32"),
    "%nctaid": _register("the size of the grid, in blocks", "v4.u32"),
    "%laneid": _register("the thread's position in its warp, from 0 to 31"),
    "%warpid": _register("the warp's slot on its multiprocessor"),
    "%nwarpid": _register("the number of warp slots on a multiprocessor"),
    "%smid": _register("the multiprocessor that runs the thread"),
    "%nsmid": _register("a bound on the multiprocessors' numbers"),
    "%gridid": _register("the launch's serial number", "u64"),
    **{
        f"%lanemask_{suffix}": _register(f"the mask of the lanes {relation} this one")
        for suffix, relation in _LANE_MASKS.items()
    },
    "%clock": _register("the low 32 bits of the cycle counter"),
    "%clock_hi": _register("the high 32 bits of the cycle counter", version=(5, 0)),
    "%clock64": _register("the cycle counter", "u64"),
    "%globaltimer": _register("a clock in nanoseconds", "u64", 30, (3, 1)),
    "%globaltimer_lo": _register("the low 32 bits of a clock in nanoseconds", "u32", 30, (3, 1)),
    "%globaltimer_hi": _register("the high 32 bits of a clock in nanoseconds", "u32", 30, (3, 1)),
    "%total_smem_size": _register("the bytes of shared memory that the block has", version=(4, 1)),
    "%dynamic_smem_size": _register("the bytes of dynamic shared memory that the block has", version=(4, 1)),
    "%aggr_smem_size": _register("the bytes of the block's own and reserved shared memory", "u32", 90, (8, 1)),
    **{
        f"%reserved_smem_offset_{part}": _register("a bound of the system's part of shared memory", "b32", 80, (7, 6))
        for part in ("begin", "end", "cap", "0", "1")
    },
    "%clusterid": _register("the cluster's position in the grid", "v4.u32", 90, (7, 8)),
    "%nclusterid": _register("the size of the grid, in clusters", "v4.u32", 90, (7, 8)),
    "%cluster_ctaid": _register("the block's position in its cluster", "v4.u32", 90, (7, 8)),
    "%cluster_nctaid": _register("the size of the cluster, in blocks", "v4.u32", 90, (7, 8)),
    "%cluster_ctarank": _register("the block's number in its cluster", "u32", 90, (7, 8)),
    "%cluster_nctarank": _register("the number of blocks in the cluster", "u32", 90, (7, 8)),
    "%is_explicit_cluster": _register("whether the launch asked for clusters", "pred", 90, (7, 8)),
    "%current_graph_exec": _register("the CUDA graph that is running, or 0", "u64", 50, (8, 0)),
    "%perctamemoryoffset": _register("where the block's own part of global memory starts", "u64", 80, (9, 4)),
    "%perctamemorysize": _register("the bytes of the block's own part of global memory", "u32", 80, (9, 4)),
    "%locality_domain_id": _register("the part of the GPU that the thread runs in", "u32", 100, (9, 5)),
    "%locality_domain_supplemental_sm": _register("whether the multiprocessor is supplemental", "u32", 100, (9, 5)),
    **{f"%envreg{number}": _register("a value that the driver sets", "b32") for number in range(32)},
    **{f"%pm{number}": _register("a performance counter") for number in range(4)},
    **{f"%pm{number}": _register("a performance counter", version=(3, 0)) for number in range(4, 8)},
    **{f"%pm{number}_64": _register("a performance counter", "u64", 50, (4, 0)) for number in range(8)},
}
