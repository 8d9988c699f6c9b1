"""Moves a warp's values from and to the host's memory, at offsets that are known to be good."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ptxlab.sim.lanes import WARP
from ptxlab.sim.native.assembly import Function
from ptxlab.sim.native.context import Field
from ptxlab.sim.native.steps import U32
from ptxlab.sim.native.traced import node_of

_POINTERS = f"<{WARP} x ptr>"
_CACHE_LINE = 64
_WARPS_AHEAD = 8  # where lanes are adjacent, warps mostly are too


def field(f: Function, name: Field, type_: str = "i64") -> str:
    """A field of `%context` that does not change while the function runs."""
    return f.pure(f"load {type_}, ptr {f.at('%context', int(name), 'i64')}")


def of_warp(f: Function, table: Field, warp: str) -> str:
    """The address of a warp's 32-bit entry."""
    return f.at(field(f, table, "ptr"), warp, "i32")


def adjacent(f: Function, indices: Any, active: Any, step: int) -> tuple[str, str]:
    """Whether the active lanes' indices rise by `step` for each lane, and what lane 0's would then be."""
    origins = indices - f.lane_numbers() * step
    mask = f.mask(active)
    first = f.variable("i32", f.pure(f"extractelement {f.typed(origins)}, i32 0"))
    with f.when(f.pure(f"icmp eq i32 {f.pure(f'and i32 {mask}, 1')}, 0")):
        # Any other lane is picked through memory, which is slow. `volatile` keeps that inside the branch.
        f.do(f"store volatile i32 {f.first_of(origins, mask)[1]}, ptr {first}")
    origin = f.new(f"load i32, ptr {first}")
    is_adjacent = f.pure(f"icmp eq i32 {f.mask(active & (origins != f.spread(origin, U32)))}, 0")
    return is_adjacent, f.pure(f"sext i32 {origin} to i64")


def _ways(
    f: Function, base: str, indices: Any, active: Any, size: int, count: int, unit: int
) -> Iterator[tuple[bool, list[tuple[str, str]]]]:
    """For each way to go, inside its branch: whether the lanes are adjacent, and where each element is."""
    is_adjacent, origin = adjacent(f, indices, active, size // unit) if count == 1 else ("false", "0")
    if count == 1:
        with f.when(is_adjacent):
            start = f.at(base, origin, f"i{8 * unit}")
            for line in range(0, WARP * size, _CACHE_LINE):
                _prefetch(f, f.at(start, _WARPS_AHEAD * WARP * size + line))
            yield True, [("ptr", start)]
    with f.when(f.pure(f"xor i1 {is_adjacent}, true")):
        starts = (f.at(base, step * size) for step in range(count))
        pointers = (f.pure(f"getelementptr i{8 * unit}, ptr {start}, {f.typed(indices)}") for start in starts)
        yield False, [(_POINTERS, each) for each in pointers]


def _prefetch(f: Function, place: str) -> None:
    """It cannot fault, so `place` may lie past the region."""
    f.call("void", "llvm.prefetch.p0", ("ptr", place), ("i32", "0"), ("i32", "3"), ("i32", "1"))


def _intrinsic(verb: str, size: int, is_adjacent: bool) -> str:
    return f"llvm.masked.{verb}.v{WARP}i{8 * size}.{'p0' if is_adjacent else f'v{WARP}p0'}"


def gather(
    f: Function, base: str, indices: Any, active: Any, dtype: np.dtype, count: int = 1, unit: int = 1
) -> list[Any]:
    """`count` elements for each lane, from `indices` in units of `unit` bytes. Inactive lanes get zero."""
    type_, size = f.type(dtype), dtype.itemsize
    results = [f.variable(type_) for _ in range(count)]
    for is_adjacent, places in _ways(f, base, indices, active, size, count, unit):
        name = _intrinsic("load" if is_adjacent else "gather", size, is_adjacent)
        for result, place in zip(results, places, strict=True):
            values = f.call(type_, name, place, ("i32", "1"), f.argument(active), (type_, "zeroinitializer"))
            f.do(f"store {type_} {values}, ptr {result}")
    return [f.vector(f.new(f"load {type_}, ptr {result}"), dtype) for result in results]


def scatter(f: Function, base: str, indices: Any, active: Any, elements: list[Any], unit: int = 1) -> None:
    """Of lanes that write one place, the last wins."""
    size = node_of(elements[0]).dtype.itemsize
    for is_adjacent, places in _ways(f, base, indices, active, size, len(elements), unit):
        name = _intrinsic("store" if is_adjacent else "scatter", size, is_adjacent)
        for values, place in zip(elements, places, strict=True):
            f.call("void", name, f.argument(values), place, ("i32", "1"), f.argument(active))
