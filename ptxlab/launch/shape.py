"""The launch shape: the default one, and CUDA's limits on any."""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ptxlab.base.errors import ArgumentError, CompileError, Dim3
from ptxlab.base.info import Param
from ptxlab.launch.casting import describe, number_text
from ptxlab.launch.expressions import cdiv
from ptxlab.ptx import flow
from ptxlab.ptx.layout import size_of
from ptxlab.ptx.tree import Function, Module, Variable, walk
from ptxlab.ptx.types import TYPES

MAX_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_CLUSTER, MAX_PORTABLE_CLUSTER = 16, 8
MAX_STATIC_SHARED = 48 * 1024
MAX_SHARED = 227 * 1024  # the most that any GPU gives one block

_POSITIONS = ("%tid", "%ntid", "%ctaid", "%nctaid")


@dataclass(frozen=True)
class LaunchShape:
    grid: Dim3
    block: Dim3
    shared: int
    note: str = ""  # what was chosen by default
    cooperative: bool = False  # all blocks run at once, and can wait for each other
    cluster: Dim3 | None = None

    @property
    def threads(self) -> int:
        return math.prod(self.grid) * math.prod(self.block)

    def __str__(self) -> str:
        shared = f", {self.shared:,} shared bytes" if self.shared else ""
        cluster = f", cluster {format_dim(self.cluster)}" if self.cluster else ""
        shape = f"grid {format_dim(self.grid)}{cluster}, block {format_dim(self.block)}{shared}"
        return shape + ", cooperative" * self.cooperative


def format_dim(dim: Dim3) -> str:
    return "x".join(map(str, dim[: _axes(dim)]))


def format_point(point: Dim3, dim: Dim3) -> str:
    """A thread or a block: `5`, or `(5, 0)` where `dim` has a second axis."""
    axes = _axes(dim)
    return str(point[:axes] if axes > 1 else point[0])


def _axes(dim: Dim3) -> int:
    return 3 if dim[2] > 1 else 2 if dim[1] > 1 else 1


class ShapeRules:
    """What one entry's PTX says about how it may be launched."""

    def __init__(self, module: Module, entry: Function, covered: str | None) -> None:
        self._module = module
        self._entry = entry
        self._covered = covered
        self._names = flow.reached_names(module, entry)
        self._required = self._directive("reqntid")
        self._most = math.prod(self._directive("maxntid") or (MAX_THREADS,))

    def choose(
        self, grid: Any, block: Any, shared: Any, arrays: Mapping[str, tuple[int, ...]], cluster: Any = None
    ) -> LaunchShape:
        """Check what is given, and fill in a `grid` or `block` of None from the shapes of the `arrays`."""
        note = ""
        if grid is None or block is None:
            largest = max(arrays, key=lambda name: math.prod(arrays[name]), default=None)
            name = self._covered if self._covered in arrays else largest
            extent = self._extent(arrays[name] if name else ())
            what = "launch" if grid is None and block is None else "grid" if grid is None else "block"
            if block is None or any(self._reads(axis, "%ctaid") for axis in "xyz"):
                note = f"default {what}" + (f", covering {name}" if name else "")
        block = self._check_block(self._default_block(extent) if block is None else block)
        cluster = self._check_cluster(cluster)
        if grid is None:
            grid = tuple(
                blocks * (max(1, cdiv(length, threads * blocks)) if self._reads(axis, "%ctaid", "%clusterid") else 1)
                for length, threads, blocks, axis in zip(extent, block, cluster or (1, 1, 1), "xyz", strict=True)
            )
        grid = _dim3("grid", grid, MAX_GRID)
        if cluster and any(map(operator.mod, grid, cluster)):
            raise ArgumentError(
                f"grid is {format_dim(grid)} blocks, which is no whole number of clusters of {format_dim(cluster)}"
            )
        return LaunchShape(grid, block, self._check_shared(shared), note, cluster=cluster)

    def check_static_shared(self, source: str, line: int | None) -> None:
        limit = MAX_SHARED if self._module.target.endswith(("a", "f")) else MAX_STATIC_SHARED
        if self._static_shared > limit:
            message = f"the kernel declares {self._static_shared:,} bytes of shared memory, and ptxas allows {limit:,}"
            raise CompileError(f"{message}; make it `extern`, and give its size at the launch", line, source=source)

    def _reads(self, axis: str, *registers: str) -> bool:
        return any(name in self._names or f"{name}.{axis}" in self._names for name in registers or _POSITIONS)

    def _extent(self, shape: tuple[int, ...]) -> Dim3:
        if not self._reads("y"):
            return (math.prod(shape), 1, 1)
        *leading, rows, columns = (1, 1, *shape)
        return (columns, rows, math.prod(leading))

    def _default_block(self, extent: Dim3) -> tuple[int, ...]:
        if self._required:
            return self._required
        if self._reads("y"):
            return (min(16, self._most), max(1, min(16, self._most // 16)))
        return (max(1, min(256, extent[0], self._most)),)

    def _check_block(self, value: Any) -> Dim3:
        block = _dim3("block", value, MAX_BLOCK)
        threads = block[0] * block[1] * block[2]
        if self._required and block != self._required:
            raise ArgumentError(
                f"block is {format_dim(block)}, but the kernel's .reqntid demands {format_dim(self._required)}"
            )
        if threads > min(self._most, MAX_THREADS):
            limit = f"the kernel's .maxntid allows {self._most}" if self._most < MAX_THREADS else "CUDA allows 1024"
            raise ArgumentError(
                f"block {format_dim(block)} has {threads} threads, and {limit}; use a smaller block and a larger grid"
            )
        return block

    def _check_cluster(self, value: Any) -> Dim3 | None:
        own = self._directive("reqnctapercluster")
        cluster = own if value is None else _dim3("cluster", value, (MAX_CLUSTER,) * 3)
        if cluster is None:
            if self._directive("explicitcluster"):
                raise ArgumentError("the kernel has .explicitcluster, so it needs a cluster size: pass one such as 2")
            return None
        if own and cluster != own:
            raise ArgumentError(f"cluster is {format_dim(cluster)}, but the kernel demands {format_dim(own)}")
        most = min(MAX_CLUSTER, math.prod(self._directive("maxclusterrank") or (MAX_CLUSTER,)))
        if math.prod(cluster) > most:
            limit = "the kernel's .maxclusterrank" if most < MAX_CLUSTER else "CUDA"
            raise ArgumentError(
                f"cluster {format_dim(cluster)} has {math.prod(cluster)} blocks, and {limit} allows {most}"
            )
        return cluster

    def _check_shared(self, value: Any) -> int:
        shared = _whole(value)
        if shared is None or shared < 0:
            raise ArgumentError(f"shared is a number of bytes, 0 or more, and got {describe(value)}")
        if shared and shared + self._static_shared > MAX_SHARED:
            static = f" beside the kernel's own {self._static_shared:,}" if self._static_shared else ""
            raise ArgumentError(
                f"shared is {number_text(shared)} bytes{static}, and no GPU gives a block over {MAX_SHARED:,}"
            )
        return shared

    def _directive(self, name: str) -> Dim3 | None:
        for directive in self._entry.directives:
            if directive.name == name:
                x, y, z = (*map(int, directive.arguments), 1, 1)[:3]
                return (x, y, z)
        return None

    @functools.cached_property
    def _static_shared(self) -> int:
        outer = [v for v in self._module.items if isinstance(v, Variable) and v.name in self._names]
        own = [v for v in walk(self._entry.body or []) if isinstance(v, Variable)]
        return sum(size_of(variable) for variable in (*outer, *own) if variable.space == "shared")


def element_shape(param: Param, array: Any) -> tuple[int, ...]:
    """The array's shape in the source's own elements, each of which may be a vector."""
    if param.lanes == 1 or not array.shape or array.dtype.itemsize != TYPES[param.type or "b8"].size:
        return array.shape
    *leading, last = array.shape
    return tuple(leading) if leading and last == param.lanes else (*leading, last // param.lanes)


def check_timeout(timeout: float | None) -> float | None:
    """The limit in seconds, or None for no limit."""
    if timeout is not None and not (isinstance(timeout, float | numbers.Real) and timeout > 0):
        raise ArgumentError(f"timeout is a number of seconds above 0, or None, and got {describe(timeout)}")
    return None if timeout is None or math.isinf(timeout) else float(timeout)


def _whole(value: Any) -> int | None:
    try:
        return None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        return None


def _dim3(what: str, value: Any, limits: Dim3) -> Dim3:
    many = isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim == 1)
    sizes = [_whole(size) for size in (value if many else (value,))]
    x, y, z = (*sizes, 1, 1, 1)[:3]
    if x is None or y is None or z is None or not 1 <= len(sizes) <= 3:
        hint = "; divide with `cdiv` or `//`" if isinstance(value, float) else ""
        raise ArgumentError(f"{what} is an int or up to three, such as (16, 16), and got {describe(value)}{hint}")
    for axis, size, limit in zip("xyz", (x, y, z), limits, strict=True):
        if not 1 <= size <= limit:
            raise ArgumentError(f"{what}.{axis} is {number_text(size).replace(',', '')}, and CUDA allows 1 to {limit}")
    return (x, y, z)
