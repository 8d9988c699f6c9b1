"""The conditions of breakpoints: expressions over one thread's variables and registers, in Python or in C."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from ptxlab.analysis.debugger.names import POSITIONS
from ptxlab.base.errors import ArgumentError
from ptxlab.launch.expressions import evaluate, free_names

# A `%` where an operand is due starts a register; after an operand it is the remainder.
_REGISTER = re.compile(r"((?:^|[^\w\s)\].]|\b(?:and|or|not|if|else|in)\b)\s*)%([A-Za-z_]\w*)")
_PREFIX = "register__"
_C_WORDS = {"&&": " and ", "||": " or ", "!": "~+", "true": "True", "false": "False", "warpSize": "32"}
_C_WORDS |= {"threadIdx": "tid", "blockDim": "ntid", "blockIdx": "ctaid", "gridDim": "nctaid"}
_C_TOKEN = re.compile(r"&&|\|\||!(?!=)|\b(?:(\d+)[uUlL]+\b|(\d+\.\d*)[fF]\b|\w+)")

Column = tuple[str, str]  # a name, and the axis that follows it


class UnknownInCondition(ArgumentError):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name.replace(_PREFIX, "%")


def _divide(a: Any, b: Any, symbol: str) -> Any:
    """Integers go toward zero, as PTX's `div` and `rem` do."""
    if not (isinstance(a, int | np.integer) and isinstance(b, int | np.integer)):
        return a / b if symbol == "Div" else a // b if symbol == "FloorDiv" else a % b
    quotient = abs(int(a)) // abs(int(b)) * (1 if (a < 0) == (b < 0) else -1)
    return int(a) - quotient * int(b) if symbol == "Mod" else quotient


class _KernelsMeaning(ast.NodeTransformer):
    def __init__(self, is_cuda: bool) -> None:
        self._divisions = (ast.FloorDiv, ast.Mod, *[ast.Div] * is_cuda)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        """`!` was written as `~+`, which binds as tightly."""
        self.generic_visit(node)
        match node:
            case ast.UnaryOp(ast.Invert(), ast.UnaryOp(ast.UAdd(), operand)):
                return ast.UnaryOp(ast.Not(), operand)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        operands = [node.left, node.right, ast.Constant(type(node.op).__name__)]
        return ast.Call(ast.Name(_divide.__name__), operands, []) if isinstance(node.op, self._divisions) else node


class Condition:
    def __init__(self, text: str, is_cuda: bool) -> None:
        if not isinstance(text, str):
            raise ArgumentError(f'`when` is an expression in quotes, such as "i == 37", not {text!r}')
        self._text = code = text.strip()
        if is_cuda:
            code = _C_TOKEN.sub(lambda token: token[1] or token[2] or _C_WORDS.get(token[0], token[0]), code)
        try:
            tree = ast.parse(_REGISTER.sub(rf"\1{_PREFIX}\2", code).strip(), mode="eval")
            self._code = ast.unparse(_KernelsMeaning(is_cuda).visit(tree))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            language = "C or Python" if is_cuda else "Python"
            raise ArgumentError(f"when: `{self._text}` is not a {language} expression; equality is `==`") from None
        self.names = free_names(self._code)
        self._axes = {
            (n.value.id, n.attr)
            for n in ast.walk(tree)
            if isinstance(n, ast.Attribute) and isinstance(n.value, ast.Name)
        }

    def columns(self, find: Callable[[str], np.ndarray | None]) -> dict[Column, np.ndarray]:
        """The values of those of its names that `find` knows."""
        found = {}
        for name in self.names:
            spelled = name.replace(_PREFIX, "%")
            if (values := find(spelled)) is not None:
                found[name, ""] = values
            elif spelled != name or name in POSITIONS:
                for axis in (axis for owner, axis in self._axes if owner == name):
                    if (values := find(f"{spelled}.{axis}")) is None:
                        raise UnknownInCondition(f"{name}.{axis}")
                    found[name, axis] = values
        return found

    def true_in(
        self, lanes: np.ndarray, columns: dict[Column, np.ndarray], shared: dict[str, Any], own: dict[str, Any]
    ) -> Iterator[int]:
        """Those of `lanes`, which index the columns, where it holds. Each array in `own` has a row for each lane."""
        cells = [_numbers(np.asarray(values)[lanes % len(values)]) for values in columns.values()]
        verdicts: dict[tuple[Any, ...], bool] = {}
        for lane, *row in zip(lanes.tolist(), *cells, strict=True):
            case = (*row, lane * bool(own))
            if case not in verdicts:
                arrays = shared | {name: rows[lane] for name, rows in own.items()}
                verdicts[case] = self._judge(dict(zip(columns, row, strict=True)), arrays)
            if verdicts[case]:
                yield lane

    def _judge(self, row: dict[Column, Any], scope: dict[str, Any]) -> bool:
        for (name, axis), value in row.items():
            if axis:
                setattr(scope.setdefault(name, SimpleNamespace()), axis, value)
            else:
                scope[name] = value
        try:
            result = evaluate(self._code, "when", scope, {_divide.__name__: _divide})
        except ArgumentError as error:
            if isinstance(error.__context__, IndexError | ZeroDivisionError):
                return False  # as in a lane that is about to skip the access
            if isinstance(error.__context__, NameError):
                raise UnknownInCondition(error.__context__.name or "") from None
            raise ArgumentError(str(error).replace(self._code, self._text).replace(_PREFIX, "%")) from None
        if np.ndim(result):
            raise ArgumentError(f"when: `{self._text}` gives an array; index it, or use `.any()`")
        return bool(result)


def _numbers(values: np.ndarray) -> list[Any]:
    """Integers do not wrap. Floats keep their type, so that `x == 0.1` holds for the f32 nearest 0.1."""
    return values.tolist() if values.dtype.kind in "biu" or values.dtype.itemsize > 8 else list(values)
