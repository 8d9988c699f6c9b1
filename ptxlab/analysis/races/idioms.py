"""Code that races by the letter of PTX's memory model, and works on today's GPUs. Each gets a warning by name."""

from __future__ import annotations

from enum import Enum


class Idiom(Enum):
    """What the code relies on, and the fix. Names in braces are spelled in the kernel's language."""

    SAME_VALUE = "both write the same value", "let one thread write it"
    ROUNDING = "both write the same value, but for rounding", "let one thread write it"
    TICKET = "a relaxed ticket stands in for an acquire", "put {fence} after the atomic"
    SPLIT_FENCE = (
        "the fence and the atomic are in different threads, with a barrier between",
        "put {fence} in the atomic's own thread, between it and the barrier",
    )
    SHUFFLE = "a shuffle or vote stands in for a barrier", "put {warp_barrier} beside it"
    RELAXED_FLAG = (
        "a barrier and then a relaxed flag stand in for a release, to show that the read has been made",
        "write the flag with a release, and read it with an acquire",
    )
    EXIT = "leaving the kernel stands in for reaching a barrier", "let that thread reach the barrier before it leaves"
    RELAXED_ARRIVAL = (
        "a relaxed arrival at the cluster's barrier stands in for releasing an mbarrier's set-up",
        "put a `fence.mbarrier_init` between the two",
    )
    USED_LOAD = (
        "using the registers of a `tcgen05.ld` stands in for waiting for it",
        "put a `tcgen05.wait::ld` before that use",
    )
    UNFENCED_COPY = "the wait for a `cp.async` stands in for a proxy fence", "put a `fence.proxy.async` after that wait"
    FIRST_GUESS = "a plain load makes the first guess of a compare-and-swap", "make it {atomic_load}"
    MIXED_SIZES = "atomic accesses of different sizes overlap", "give them one size"
    READ_ONLY = (
        "a read-only load (`ld.global.nc` or a texture) reads what this launch wrote, and may be stale",
        "use a plain load",
    )

    def __init__(self, reliance: str, fix: str) -> None:
        self.reliance, self.fix = reliance, fix
