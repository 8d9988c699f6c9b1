"""Written arrays as the card shows them: counts, a picture and one page. `Output` in `js/src/protocol.ts`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ptxlab.base.errors import ArgumentError
from ptxlab.launch.casting import element_text, is_float
from ptxlab.notebook.pictures import describe_picture
from ptxlab.trials.report import Output

CHANGED, UNWRITTEN, WRONG = 1, 2, 4

PAGE_ROWS = 8
PAGE_COLUMNS = 16
WHOLE_VECTOR = 32  # one that is no longer is sent as one page


@dataclass(frozen=True)
class _Matrix:
    """An output with its leading axes merged into one."""

    output: Output
    actual: np.ndarray
    before: np.ndarray | None
    expected: np.ndarray | None
    marks: np.ndarray

    @property
    def is_short(self) -> bool:
        return len(self.actual) == 1 and self.actual.size <= WHOLE_VECTOR


class ArrayPages:
    """Holds the last run's arrays, and remembers the page of each that the reader turned to."""

    def __init__(self) -> None:
        self._matrices: dict[str, _Matrix] = {}
        self._turned_to: dict[str, tuple[int, int, str]] = {}

    def describe(self, outputs: dict[str, Output]) -> list[dict[str, Any]]:
        self._matrices = {name: _as_matrix(output) for name, output in outputs.items() if output.after.size}
        return [self._describe(matrix) for matrix in self._matrices.values()]

    def page(self, name: str, row: int, column: int, radix: str) -> dict[str, Any]:
        matrix = self._matrix(name)
        self._turned_to[name] = row, column, radix
        return _page(matrix, row, column, radix)

    def next_wrong(self, name: str, row: int, column: int) -> tuple[int, int]:
        """The first wrong element after this one, starting again from the top after the last."""
        marks = self._matrix(name).marks
        columns = marks.shape[1]
        start = row * columns + column + 1
        return divmod((start + int(np.argmax(np.roll(marks.reshape(-1) & WRONG, -start)))) % marks.size, columns)

    def _matrix(self, name: str) -> _Matrix:
        if name not in self._matrices:
            raise ArgumentError(f"the last run left no array `{name}`")
        return self._matrices[name]

    def _describe(self, matrix: _Matrix) -> dict[str, Any]:
        output = matrix.output
        rows, columns = matrix.actual.shape
        wrong = _count(output.wrong)
        first_wrong = divmod(int(np.argmax(matrix.marks & WRONG)), columns) if wrong else None
        row, column = first_wrong if first_wrong and not matrix.is_short else (0, 0)
        opening = row - row % 4, column - column % 4, "dec"
        row, column, radix = self._turned_to.get(output.name, opening)
        written = None if output.unwritten is None else (matrix.marks & UNWRITTEN) == 0
        return {
            "name": output.name,
            "type": output.type,
            "shape": output.after.shape,
            "rows": rows,
            "columns": columns,
            "changed": _count(matrix.marks & CHANGED),
            "unwritten": None if output.unwritten is None else _count(output.unwritten),
            "wrong": wrong,
            "firstWrong": first_wrong,
            "picture": describe_picture(
                matrix.actual, matrix.before, matrix.expected if wrong else None, matrix.marks, written
            ),
            "page": _page(matrix, row, column if column < columns else 0, radix),
        }


def _count(mask: np.ndarray | None) -> int:
    return 0 if mask is None else int(np.count_nonzero(mask))


def _as_matrix(output: Output) -> _Matrix:
    shape = (-1, output.after.shape[-1] if output.after.ndim else 1)
    marks = output.changed.astype(np.uint8)
    if output.unwritten is not None:
        marks = np.where(output.unwritten, np.uint8(UNWRITTEN), np.uint8(CHANGED))
    if output.wrong is not None:
        marks |= output.wrong * np.uint8(WRONG)
    # Where writes are tracked, what was there before is filler that nothing reads.
    shows_before = output.unwritten is None and output.changed.any()
    return _Matrix(
        output,
        output.after.reshape(shape),
        output.before.reshape(shape) if shows_before else None,
        None if output.expected is None else np.broadcast_to(output.expected, output.after.shape).reshape(shape),
        marks.reshape(shape),
    )


def _page(matrix: _Matrix, row: int, column: int, radix: str) -> dict[str, Any]:
    rows, columns = matrix.actual.shape
    row, column = max(0, min(row, rows - PAGE_ROWS)), max(0, min(column, columns - 1))
    window = np.s_[row : row + PAGE_ROWS, column : column + (WHOLE_VECTOR if matrix.is_short else PAGE_COLUMNS)]
    leading = matrix.output.after.shape[:-1]

    def texts(array: np.ndarray | None) -> list[list[str]] | None:
        return None if array is None else _format(array[window], matrix.actual.dtype, radix)

    return {
        "row": row,
        "column": column,
        "radix": radix,
        "rowLabels": [
            ", ".join(map(str, np.unravel_index(index, leading))) if leading else ""
            for index in range(row, min(rows, row + PAGE_ROWS))
        ],
        "marks": matrix.marks[window].tolist(),
        "before": texts(matrix.before),
        "actual": texts(matrix.actual),
        "expected": texts(matrix.expected),
    }


def _format(values: np.ndarray, dtype: np.dtype, radix: str) -> list[list[str]]:
    """Expected values may have another type. They are shown in the array's own where that can hold them."""
    if values.dtype != dtype:
        with np.errstate(all="ignore"):
            cast = values.astype(dtype)
        if is_float(dtype) or np.array_equal(cast, values):
            values = cast
        else:
            radix = "dec"
    if radix == "dec":
        return [list(map(element_text, row)) for row in values]
    size = dtype.itemsize
    prefix, pattern = ("0x", f"0{2 * size}X") if radix == "hex" else ("", f"0{8 * size}b")
    return [[prefix + format(int.from_bytes(value.tobytes(), "little"), pattern) for value in row] for row in values]
