"""The cases that `ptxlab.check` tries: their sizes, and how their inputs are drawn."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ptxlab.base.errors import ArgumentError
from ptxlab.base.info import KernelInfo, Param
from ptxlab.launch.arguments import const_names, entry_params
from ptxlab.launch.casting import describe
from ptxlab.launch.inputs import Fill, Recipe
from ptxlab.launch.scope import extent_names
from ptxlab.ptx.types import TYPES

Draw = Literal["random", "boundary", "rising", "falling"]

_OTHER_EXTENTS = (17, 19, 23, 5, 3)  # unequal, and just past a tile of 16
_LARGEST_SQUARE = 64
_LARGEST_REORDERED = 300  # warps that take turns are slow to simulate
_HARD_DRAWS: tuple[Draw, ...] = ("rising", "falling", "boundary", "boundary")


@dataclass
class Size:
    extents: dict[str, int]
    length: int  # of the arrays that declare no extent

    @property
    def elements(self) -> int:
        return math.prod(self.extents.values()) if self.extents else self.length


def choose_sizes(info: KernelInfo, sizes: Sequence[int | Mapping[str, int]], given: Mapping[str, str]) -> list[Size]:
    """Smallest first."""
    params = entry_params(info)
    used = {name for param in params for name in extent_names(param)}
    extents = [p.name for p in params if (p.name in used or p.bounds_index) and p.name not in given]
    open_ended = any(p.kind == "array" and (None in p.extents or not p.extents) for p in params)
    found: dict[object, Size] = {}
    for size in _checked_sizes(sizes, const_names(info)):
        for chosen in [dict(size)] if isinstance(size, Mapping) else _spread(size, extents):
            length = max(chosen.values(), default=1) if isinstance(size, Mapping) else size
            found.setdefault((*chosen.items(), length if open_ended else 0), Size(chosen, length))
    return sorted(found.values(), key=lambda size: size.elements)


def _checked_sizes(sizes: Iterable[Any], consts: list[str]) -> list[Any]:
    listed = list(sizes) if isinstance(sizes, Iterable) and not isinstance(sizes, Mapping) else []
    extents = [extent for size in listed for extent in (size.values() if isinstance(size, Mapping) else [size])]
    if not listed or not all(isinstance(extent, numbers.Integral) and int(extent) >= 0 for extent in extents):
        raise ArgumentError(f'sizes is a list such as [1, 33] or [{{"m": 2, "n": 3}}], and got {describe(sizes)}')
    for name in consts:
        if any(isinstance(size, Mapping) and name in size for size in listed):
            raise ArgumentError(f"sizes: `{name}` is a const; set it in `args`, with one check for each value")
    return [{name: int(n) for name, n in size.items()} if isinstance(size, Mapping) else int(size) for size in listed]


def _spread(size: int, extents: list[str]) -> Iterator[dict[str, int]]:
    """With several extents, each takes the size in turn: 1,000 for all of a matmul's would be too much."""
    if len(extents) < 2 or size <= _LARGEST_SQUARE:
        yield dict.fromkeys(extents, size)
    others = {name: _OTHER_EXTENTS[n % len(_OTHER_EXTENTS)] for n, name in enumerate(extents)}
    yield from ({**others, name: size} for name in extents)


@dataclass(frozen=True)
class Case:
    size: Size
    seed: int
    draw: Draw = "random"
    schedule: int | None = None

    def __str__(self) -> str:
        draw = "" if self.draw == "random" else f", {self.draw} values"
        return f"seed {self.seed}{draw}" + ("" if self.schedule is None else f", schedule {self.schedule}")


def cases(sizes: list[Size], seeds: int, is_strict: bool, has_atomics: bool) -> list[Case]:
    """Without atomics, only a race can make the order of warps matter, and a race is found in any order."""
    found = []
    for size in sizes:
        found += [Case(size, seed) for seed in range(seeds)]
        reorders = has_atomics and size.elements <= _LARGEST_REORDERED
        for seed, draw in enumerate(_HARD_DRAWS if is_strict else (), seeds):
            found.append(Case(size, seed, draw, seed if reorders else None))
    return found


class CaseGenerator(np.random.Generator):
    """The `rng` of a case. Whatever it returns, NumPy's own could have; but that hardly ever would."""

    def __init__(self, case: Case) -> None:
        super().__init__(np.random.PCG64(case.seed))
        self._draw = case.draw
        self._plain = np.random.Generator(self.bit_generator)

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        values = self._plain.integers(low, high, size, dtype, endpoint)
        low, high = (0, low) if high is None else (low, high)
        if np.ndim(low) or np.ndim(high):  # each element has a range of its own
            return values
        first, last = int(low), int(high) - (not endpoint)
        return self.harden(values, [v for v in (first, first + 1, -1, 0, 1, last - 1, last) if first <= v <= last])

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        values = self._plain.uniform(low, high, size)
        if np.ndim(low) or np.ndim(high):
            return values
        return self.harden(values, [low, np.nextafter(high, low), *[0.0] * (low < 0 < high)])

    def random(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        return self.harden(self._plain.random(size, dtype, out), [0.0])

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        values = self._plain.normal(loc, scale, size)
        return values if np.ndim(loc) or np.ndim(scale) else self.harden(values, [loc])

    def standard_normal(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        return self.harden(self._plain.standard_normal(size, dtype, out), [0.0])

    def permutation(self, x: Any, axis: int = 0) -> Any:
        values = self._plain.permutation(x, axis)
        return self.harden(values, []) if values.ndim == 1 and self._draw != "boundary" else values

    def harden(self, values: Any, ends: list[Any]) -> Any:
        """Sorted, which puts the extremes first and last; or with half at the `ends` of their range, and some tied."""
        if self._draw == "random":
            return values
        flat = np.array(values).reshape(-1)
        if self._draw == "boundary":
            chance = self._plain.random(flat.size)
            flat = np.where(chance < 0.5, self._plain.choice(np.array(ends, flat.dtype), flat.size), flat)
            flat = np.where(chance > 0.85, np.roll(flat, 1), flat)
        else:
            flat = np.sort(flat)[:: 1 if self._draw == "rising" else -1].copy()
        return flat.reshape(values.shape) if isinstance(values, np.ndarray) else type(values)(flat[0])


@dataclass(frozen=True)
class _Sorted(Fill):
    step: int = 1

    def make(self, param: Param, shape: tuple[int, ...]) -> np.ndarray:
        return np.sort(super().make(param, shape), None)[:: self.step].reshape(shape).copy()


class _Garbage(Fill):
    """Far from the inputs, above or below by the seed. A NaN would not do: `min` and `max` ignore it."""

    def _values(self, param: Param, count: int) -> np.ndarray:
        return (100 + (np.arange(count) + self.seed // 2) % 23) * (-1 if self.seed % 2 else 1)


@dataclass
class CaseRecipe(Recipe):
    """Goes by what the reference reads, since a wrong kernel may not read it."""

    case: Case
    inputs: set[str]
    outputs: set[str]
    is_strict: bool

    def __post_init__(self) -> None:
        self.length = self.case.size.length

    def fill(self, param: Param) -> Fill:
        seed, draw = self.case.seed, self.case.draw
        if param.name not in self.inputs:
            if self.is_strict:
                return _Garbage("garbage", seed)
            if param.name in self.outputs or super().fill(param).kind == "zeros":
                return Fill("zeros")
        kind = "fractions" if TYPES[param.type or "b8"].kind == "f" else "random"
        return _Sorted(kind, seed, 1 if draw == "rising" else -1) if draw in ("rising", "falling") else Fill(kind, seed)

    def scalar(self, param: Param) -> float:
        """A kernel that forgets a factor of 1 would pass."""
        if param.name not in self.inputs:
            return super().scalar(param)
        kind = TYPES[param.type or "b8"].kind
        return (
            1.5 + self.case.seed % 4
            if kind == "f"
            else (1 + self.case.seed) % 2
            if kind == "p"
            else 1 + 2 * (self.case.seed % 2)
        )

    def marks_gaps(self, param: Param) -> bool:
        return param.name not in self.inputs and super().marks_gaps(param)
