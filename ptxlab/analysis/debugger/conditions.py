"""The conditions of breakpoints: Python expressions over one lane's variables and registers."""

from __future__ import annotations

import ast
import re
from types import SimpleNamespace
from typing import Any

import numpy as np

from ptxlab.analysis.debugger.arrays import ArrayTable
from ptxlab.analysis.debugger.names import POSITIONS, Lanes
from ptxlab.base.errors import ArgumentError
from ptxlab.launch.expressions import evaluate, free_names

# A `%` where an operand is due starts a register; after an operand it is the remainder.
_REGISTER = re.compile(r"((?:^|[^\w\s)\].]|\b(?:and|or|not|if|else|in)\b)\s*)%([A-Za-z_]\w*)")
_PREFIX = "register__"


class Condition:
    """True if it holds in an active lane. A lane in which one of its names is unset does not count."""

    def __init__(self, text: str, arrays: ArrayTable) -> None:
        if not isinstance(text, str):
            raise ArgumentError(f'`when` is a Python expression in quotes, such as "i == 37", not {text!r}')
        self._text = text.strip()
        self._code = _REGISTER.sub(rf"\1{_PREFIX}\2", self._text)
        self._arrays = arrays
        try:
            self._names = free_names(self._code)
        except ArgumentError:
            raise ArgumentError(f"when: `{self._text}` is not a Python expression; equality is `==`") from None
        nodes = ast.walk(ast.parse(self._code, mode="eval"))
        self._axes = {
            (n.value.id, n.attr) for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.value, ast.Name)
        }

    def holds(self, lanes: Lanes, active: np.ndarray, time: int) -> bool:
        columns: dict[tuple[str, str], np.ma.MaskedArray] = {}
        memory = {}
        for name in self._names:
            spelled = name.replace(_PREFIX, "%")
            if name in self._arrays.by_name:
                memory[name] = self._arrays.read(self._arrays[name], lanes, time).copy()
            elif (values := lanes.find(spelled)) is not None:
                columns[name, ""] = values
            elif spelled != name or name in POSITIONS:
                axes = [axis for owner, axis in self._axes if owner == name] or [""]
                columns |= {(name, axis): lanes[f"{spelled}.{axis}".rstrip(".")] for axis in axes}
        for values in columns.values():
            active = active & ~np.ma.getmaskarray(values)
        private = [name for name in memory if self._arrays[name].space == "local"]
        cells = [_numbers(values.data) for values in columns.values()]
        cases = {
            (*(column[lane] for column in cells), lane * bool(private)) for lane in np.flatnonzero(active).tolist()
        }
        return any(
            self._judge(
                dict(zip(columns, row, strict=True)), memory | {name: memory[name][lane] for name in private}, lanes
            )
            for *row, lane in cases
        )

    def _judge(self, row: dict[tuple[str, str], Any], scope: dict[str, Any], lanes: Lanes) -> bool:
        for (name, axis), value in row.items():
            if axis:
                setattr(scope.setdefault(name, SimpleNamespace()), axis, value)
            else:
                scope[name] = value
        try:
            result = evaluate(self._code, "when", scope)
        except ArgumentError as error:
            if isinstance(error.__context__, IndexError | ZeroDivisionError):
                return False  # as in a lane that is about to skip the access
            if isinstance(error.__context__, NameError):
                raise lanes.unknown(error.__context__.name or "") from None
            raise ArgumentError(str(error).replace(_PREFIX, "%")) from None
        if np.ndim(result):
            raise ArgumentError(f"when: `{self._text}` gives an array; index it, or use `.any()`")
        return bool(result)


def _numbers(values: np.ndarray) -> list[Any]:
    """Integers do not wrap. Floats keep their type, so that `x == 0.1` holds for the f32 nearest 0.1."""
    return values.tolist() if values.dtype.kind in "biu" or values.dtype.itemsize > 8 else list(values)
