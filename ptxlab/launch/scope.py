"""The values of a kernel's parameters, each worked out when something first needs it."""

from __future__ import annotations

import bisect
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ptxlab.base.errors import ArgumentError
from ptxlab.base.info import Param
from ptxlab.launch.casting import is_float, number_text
from ptxlab.launch.expressions import Names, evaluate, free_names

Shape = tuple[int, ...]


class CycleError(ArgumentError):
    """Parameters whose values wait for one another."""


class Bindings(Mapping[str, Any]):
    """Parameters by name, as expressions see them: scalars are Python numbers. Subclasses say how to choose."""

    def __init__(self, params: Iterable[Param], names: Names) -> None:
        self.params = {param.name: param for param in params}
        self.names = names
        self.chosen: dict[str, Any] = {p.name: p.value for p in self.params.values() if p.kind == "const"}
        self._waiting: list[str] = []

    def choose(self, param: Param) -> Any:
        raise NotImplementedError

    def value(self, name: str) -> Any:
        if name not in self.chosen:
            if name in self._waiting:
                loop = " needs ".join(f"`{n}`" for n in (*self._waiting[self._waiting.index(name) :], name))
                raise CycleError(f"{loop}: give one of them a value")
            self._waiting.append(name)
            try:
                self.chosen[name] = self.choose(self.params[name])
            finally:
                self._waiting.pop()
        return self.chosen[name]

    def __getitem__(self, name: str) -> Any:
        value = self.value(name)
        if isinstance(value, np.generic) and self.params[name].kind == "scalar":
            return float(value.astype(np.float64)) if is_float(value.dtype) else value.item()
        return value

    def __contains__(self, name: object) -> bool:
        return name in self.params

    def __iter__(self) -> Iterator[str]:
        return iter(self.params)

    def __len__(self) -> int:
        return len(self.params)

    def default(self, param: Param) -> Any:
        if param.symbol:
            return param.value
        assert param.default is not None
        # As in Python, the `n` on the right of `n: s32 = n` is the one from outside.
        own = {param.name: self.names[param.name]} if param.name in self.names else {}
        return evaluate(param.default, f"the default of `{param.name}`", own, self, self.names)

    def extents(self, param: Param) -> tuple[int | None, ...]:
        return tuple(None if text is None else self._extent(param, text) for text in param.extents)

    def _extent(self, param: Param, text: str) -> int:
        extent = int(text) if text.isdecimal() else self[text] if text in self else evaluate(text, "an extent", self)
        if not isinstance(extent, numbers.Integral) or not 0 <= int(extent) < 2**63:
            extent = number_text(extent) if isinstance(extent, int) else extent
            raise ArgumentError(
                f"`{param.name}` is declared {declaration(param)}, and `{text}` cannot be {extent}; "
                "an extent is from 0 to 2^63 - 1"
            )
        return int(extent)

    def solve(self, name: str, shapes: Iterable[tuple[Param, Shape]]) -> int | None:
        """The one value of the scalar `name` that gives these arrays their shapes, if there is one."""
        equations = [
            (text, length)
            for param, shape in shapes
            if len(shape) == len(param.extents)
            for text, length in zip(param.extents, shape, strict=True)
            if text is not None and name in free_names(text)
        ]
        for text, length in sorted(equations, key=lambda equation: len(free_names(equation[0]))):
            try:
                solution = length if text == name else self._invert(text, name, length)
            except CycleError:
                continue
            if solution is not None:
                return solution
        return None

    def _invert(self, text: str, name: str, length: int) -> int | None:
        others = {other: self[other] for other in free_names(text) if other != name and other in self}

        def extent(value: int) -> int:
            return evaluate(text, "an extent", {name: value}, others)

        try:
            end = 1
            while end < 1 << 40 and extent(end) <= length:  # doubling, so that `1 << n` is never huge
                end *= 2
            value = bisect.bisect_left(range(end), length, key=extent)
            return value if extent(value) == length != extent(value + 1) else None
        except ArgumentError:
            return None

    def check_shape(self, param: Param, shape: Shape) -> None:
        if not param.extents:
            return
        extents = self.extents(param)
        if fits(shape, extents):
            return
        scalars = dict.fromkeys(name for text in param.extents if text for name in free_names(text) if name in self)
        values = ", ".join(f"{name} = {self[name]}" for name in scalars)
        wanted = str(extents).replace("None", "any")
        given = f" with {values}" if values else ""
        fix = "pass an array of that shape" + (f", or change {' or '.join(scalars)}" if scalars else "")
        raise ArgumentError(
            f"`{param.name}` is declared {declaration(param)}, so{given} its shape must be {wanted}, not {shape}; "
            + (fix if len(shape) == len(extents) else "reshape it")
        )


def fits(shape: Shape, extents: tuple[int | None, ...]) -> bool:
    return len(shape) == len(extents) and all(e in (None, n) for n, e in zip(shape, extents, strict=True))


def declaration(param: Param) -> str:
    return f"{param.type}[{', '.join(text or ':' for text in param.extents)}]"


def extent_names(param: Param) -> set[str]:
    return {name for text in param.extents if text for name in free_names(text)}
