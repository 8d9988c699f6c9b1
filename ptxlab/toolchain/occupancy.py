"""How many blocks of a kernel fit on one multiprocessor at a time."""

from __future__ import annotations

from dataclasses import dataclass

from ptxlab.base.errors import BackendError
from ptxlab.ptx.constants import WARP_SIZE

MAX_BLOCK_THREADS = 1024

_SCHEDULERS = 4
_SCHEDULER_REGISTERS = 16384
_REGISTER_UNIT = 256  # a warp's registers are allotted in multiples of this


@dataclass(frozen=True)
class _Multiprocessor:
    warps: int
    blocks: int
    shared_kib: int
    barriers: int | None = None  # None where they never limit occupancy
    reserved_shared: int = 1024  # bytes that the system takes for each block
    shared_unit: int = 128


_MULTIPROCESSORS = {
    "sm_75": _Multiprocessor(32, 16, 64, reserved_shared=0, shared_unit=256),
    "sm_80": _Multiprocessor(64, 32, 164),
    "sm_86": _Multiprocessor(48, 16, 100),
    "sm_87": _Multiprocessor(48, 16, 164),
    "sm_88": _Multiprocessor(48, 16, 100),
    "sm_89": _Multiprocessor(48, 24, 100),
    "sm_90": _Multiprocessor(64, 32, 228, barriers=64),
    "sm_100": _Multiprocessor(64, 32, 228, barriers=64),
    "sm_103": _Multiprocessor(64, 32, 228, barriers=32),
    "sm_110": _Multiprocessor(48, 24, 228, barriers=24),
    "sm_120": _Multiprocessor(48, 24, 100, barriers=24),
    "sm_121": _Multiprocessor(48, 24, 100, barriers=24),
}
ARCHITECTURES = tuple(_MULTIPROCESSORS)


@dataclass(frozen=True)
class Occupancy:
    blocks: int  # 0: the block does not fit, and a launch would fail
    warps: int
    max_warps: int
    limit: str  # the resource that runs out first


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def multiprocessor(arch: str) -> _Multiprocessor:
    if (sm := _MULTIPROCESSORS.get(arch.rstrip("af"))) is None:
        raise BackendError(f"occupancy is not known for {arch}, only for {', '.join(ARCHITECTURES)}")
    return sm


def occupancy(arch: str, threads: int, registers: int, shared: int, barriers: int) -> Occupancy:
    """For blocks of `threads` threads with `shared` bytes in all, with as much of L1 as shared memory as can be."""
    sm = multiprocessor(arch)
    warps = _round_up(threads, WARP_SIZE) // WARP_SIZE
    limits = {"warps": sm.warps // warps if threads <= MAX_BLOCK_THREADS else 0, "blocks": sm.blocks}
    if registers:
        warps_a_scheduler = _SCHEDULER_REGISTERS // _round_up(registers * WARP_SIZE, _REGISTER_UNIT)
        limits["registers"] = warps_a_scheduler * _SCHEDULERS // warps
    if shared + sm.reserved_shared:
        limits["shared memory"] = sm.shared_kib * 1024 // _round_up(shared + sm.reserved_shared, sm.shared_unit)
    if barriers and sm.barriers:
        limits["barriers"] = sm.barriers // barriers
    limit = min(limits, key=limits.__getitem__)
    return Occupancy(limits[limit], limits[limit] * warps, sm.warps, limit)
