"""Values that someone typed or uploaded: numbers as text or CSV, or a `.npy` file."""

from __future__ import annotations

import csv
import io
import math
import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from ptxlab.base.errors import ArgumentError
from ptxlab.base.info import Param
from ptxlab.base.source import clean
from ptxlab.launch.casting import cast_array
from ptxlab.ptx.types import TYPES

MAX_TEXT_BYTES = 8 << 20
MAX_NPY_BYTES = 256 << 20

_INTEGER = re.compile(r"[+-]?(?:0x[0-9a-f]{1,32}|0b[01]{1,128}|[0-9]{1,40})", re.IGNORECASE)
_FLOAT = re.compile(r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?f?|inf(?:inity)?|nan)", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+(?:[eE][+-]?[0-9]+)?")
_BOOLEANS = {"true": 1, "false": 0}
_GROUPED_BY_POINTS = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")
_GROUPED_BY_SPACES = re.compile(r"(?:^|(?<=[,;|\t\"]))[+-]?[1-9][0-9]{0,2}(?: [0-9]{3}){0,3} 0[0-9]{2}(?![0-9])")
_MISSING = re.compile(r"n/?a|null|none|[-?]|#.*", re.IGNORECASE)
_COMMENT = re.compile(r"(?:^|(?<=[ \t]))#(?![A-Z/0]+[!?]|N/A).*|^```.*", re.MULTILINE)  # but not Excel's #DIV/0!
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_PASTED = _FULL_WIDTH | str.maketrans("\u2212\u2013\u201c\u201d", '--""')


@dataclass
class _Row:
    line: int
    cells: list[str]


def read_values(data: str | bytes, dtype: DTypeLike) -> np.ndarray:
    """An array of `dtype`: 1-D for a single row or column, 2-D for a table. A `.npy` file keeps its shape."""
    wanted = np.dtype(dtype)
    if not isinstance(data, str):
        data = bytes(data)
    values = _read_npy(data) if isinstance(data, bytes) and data.startswith(b"\x93NUMPY") else _read_text(data)
    name = next((type_.name for type_ in TYPES.values() if type_.kind in "pusf" and type_.dtype == wanted), None)
    if name is None:
        raise ArgumentError(f"values cannot be read as {wanted}; use a notebook variable")
    return cast_array(Param("values", "array", name), values)


def _read_npy(data: bytes) -> np.ndarray:
    if len(data) > MAX_NPY_BYTES:
        raise ArgumentError(f"a .npy file may be {MAX_NPY_BYTES >> 20} MiB; load it into a notebook variable")
    file, formats = io.BytesIO(data), np.lib.format
    try:
        first_version = formats.read_magic(file) == (1, 0)
        shape, fortran, dtype = (formats.read_array_header_1_0 if first_version else formats.read_array_header_2_0)(
            file
        )
    except Exception as error:  # NumPy parses the header as Python, which can fail in many ways
        raise ArgumentError(f"this .npy file is damaged: {str(error)[:200]}") from None
    if dtype.kind not in "biuf":
        why = "pickled objects, which are never loaded" if dtype.hasobject else f"{dtype}, not real numbers"
        raise ArgumentError(f"this .npy file holds {why}; save an array of numbers")
    # The header is not trusted with an allocation.
    if min(shape, default=1) <= 0 or math.prod(shape) * dtype.itemsize > len(data) - file.tell():
        raise ArgumentError(f"this .npy file is empty or cut short: its header gives the shape {shape}")
    values = np.frombuffer(data, dtype, math.prod(shape), file.tell())
    return values.reshape(shape, order="F" if fortran else "C").astype(dtype.newbyteorder("="), order="C")


def _read_text(data: str | bytes) -> list[int | float] | list[list[int | float]]:
    if len(data) > MAX_TEXT_BYTES:
        raise ArgumentError(f"text may be {MAX_TEXT_BYTES >> 20} MiB long; use a .npy file or a notebook variable")
    text = clean(data).translate(_PASTED)
    if "\0" in text or text.startswith("PK\x03\x04"):
        raise ArgumentError("this file is neither text nor .npy; save a spreadsheet as CSV, and an array with np.save")
    rows, separator = _rows(_unbracket(_COMMENT.sub("", text)))
    rows = _without_header(rows)
    if not rows:
        raise ArgumentError("there are no numbers here; type some, such as 1, 2, 3")
    decimal = _decimal_mark(rows, separator)
    table = [[_number(cell, row, decimal) for cell in row.cells] for row in rows]
    width = len(table[0])
    for row in rows:
        if len(row.cells) != width:
            raise ArgumentError(
                f"line {row.line} has {len(row.cells)} values and line {rows[0].line} has {width}; "
                "give each row the same number, or put a list on one line or in brackets"
            )
    return table if width > 1 and len(table) > 1 else [value for row in table for value in row]


def _unbracket(text: str) -> str:
    """A list as Python, NumPy, C or MATLAB writes it, as one row a line. Other text is unchanged."""
    match = re.fullmatch(
        r"\s*(?:\w+\s*=\s*)?(?:[\w.]*(?:array|tensor)\((?=\[))?([\[({].*[\]})])\s*;?\s*", text, re.DOTALL
    )
    if match is None:
        return text
    inner = re.sub(r"(?<=\])(?:,\s*\w+=[^=\[\]]{1,40}){0,3}\)$", "", match[1]) if match[1][0] == "[" else match[1]
    inner = inner.translate(str.maketrans("({)}", "[[]]"))
    if inner.count("[") != inner.count("]"):
        raise ArgumentError("the brackets do not match")
    lists = re.findall(r"\[([^\[\]]*)\]", inner)
    if stray := re.search(r"[^\s\[\],;]+", re.sub(r"\[[^\[\]]*\]", "", inner)):
        raise ArgumentError(f"`{stray[0][:20]}` stands outside the rows; put every value in a row's brackets")
    if len(lists) == 1 and ";" in lists[0]:
        parts = lists[0].split(";")
        if any(re.search(r"[0-9.](?:, |[ ])\s*[-+0-9.]|,.*,|[0-9.],-|\..*,|,.*\.", part) for part in parts):
            lists = parts
        elif all("," in part for part in parts):
            raise ArgumentError(
                f"`{parts[0].strip()[:40]}` is ambiguous, as it may be a row of two or one number; "
                "write decimals with a point, and a space after each comma"
            )
    return "\n".join(
        " ".join(row.replace(",", ", ").split()) if ";" not in row else " ".join(row.split()) for row in lists
    )


def _rows(text: str) -> tuple[list[_Row], str]:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip(" \t,;|")]
    if lines and lines[0][1].startswith("sep="):  # Excel's note of its separator
        lines = lines[1:]
    numeric = "\n".join(line for _, line in lines if re.match(r"""[\s,;|"']*[-+.0-9]""", line))
    unquoted = re.sub(r'"[^"\n]*"', "", numeric)
    separator = next((mark for mark in ";\t|," if mark in unquoted), ",")
    rows = [_Row(number, _cells(number, line, separator)) for number, line in lines]
    # A spreadsheet pads with empty columns; a gap inside the table is an error later.
    filled = sorted({column for row in rows for column, cell in enumerate(row.cells) if cell})
    for row in rows:
        row.cells = row.cells[filled[0] : filled[-1] + 1] if filled else []
    return [row for row in rows if len(row.cells) == 1 or any(row.cells)], separator


def _decimal_mark(rows: list[_Row], separator: str) -> str | None:
    """The mark that the values show to be the decimal one. Semicolons often go with decimal commas."""
    cells = [cell for row in rows for cell in row.cells]
    point = any("." in cell and "," not in cell and not _GROUPED_BY_POINTS.fullmatch(cell) for cell in cells)
    if not point and any(_DECIMAL_COMMA.fullmatch(cell) and not _THOUSANDS.fullmatch(cell) for cell in cells):
        return ","
    return "." if point or separator != ";" else None


def _cells(number: int, line: str, separator: str) -> list[str]:
    if grouped := _GROUPED_BY_SPACES.search(line):
        raise ArgumentError(
            f"line {number}: `{grouped[0][:40]}` is ambiguous, as it may be one number or several; "
            "leave out thousands separators and leading zeros"
        )
    if separator == "," and '"' not in line:
        _refuse_unclear_commas(number, line)
    try:
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:  # a field past the module's limit: a long line with only spaces in it
        cells = [cell.strip() for cell in line.split(separator)]
    if separator != "," and '"' not in line:
        cells = [part for cell in cells for part in cell.split(", ")]
    return [part for cell in cells for part in (cell.split() if _starts_as_number(cell) else [cell])]


def _refuse_unclear_commas(number: int, line: str) -> None:
    words = line.replace(", ", " ").split()
    for word in words:
        padded = _THOUSANDS.fullmatch(word) and re.search(",0", word)
        spaced = len(words) > 1 and (_THOUSANDS.fullmatch(word) or _DECIMAL_COMMA.fullmatch(word))
        if padded or spaced:
            raise ArgumentError(
                f"line {number}: `{word[:40]}` is ambiguous, as it may be one number or several; "
                "write decimals with a point, no thousands separators, and a space after each comma"
            )


def _starts_as_number(cell: str) -> bool:
    first = cell.split(maxsplit=1)[:1]
    return (bool(first) and _parse(first[0]) is not None) or bool(re.match(r"[-+]?\.?[0-9]", cell))


def _without_header(rows: list[_Row]) -> list[_Row]:
    """Titles and column names are the leading rows that hold no number."""
    start = next((n for n, row in enumerate(rows) if any(map(_starts_as_number, row.cells))), len(rows))
    if len(rows) > 1 and rows[0].cells == ["", *map(str, range(max(1, len(rows[0].cells) - 1)))]:
        start = 1  # the names that pandas gives to columns that have none
    header, rows = rows[:start], rows[start:]
    if header and rows and len(rows[0].cells) == 1:  # in a column, a spoilt first value looks like a header
        last = header[-1].cells[0]
        if not last or _MISSING.fullmatch(last) or (len(header) > 1 and re.search(r"(?<!\w)[0-9]", last)):
            return [header[-1], *rows]
    if header and rows and len(header[-1].cells) == 1 and len(rows[0].cells) == 2 and " " not in header[-1].cells[0]:
        raise ArgumentError(
            f"line {rows[0].line}: the header names one column and this line has two values, which is ambiguous; "
            "write decimals with a point, or remove the header"
        )
    if (
        header
        and rows
        and not header[-1].cells[0]
        and [row.cells[0] for row in rows] == list(map(str, range(len(rows))))
    ):
        return [_Row(row.line, row.cells[1:]) for row in rows]  # the index that pandas writes
    return rows


def _parse(cell: str) -> int | float | None:
    if _INTEGER.fullmatch(cell) and cell != "-0":
        return int(cell, 0 if cell.lower().lstrip("+-").startswith(("0x", "0b")) else 10)
    if _FLOAT.fullmatch(cell):
        return float(cell[:-1] if cell[-1] in "fF" and not cell.lower().endswith("inf") else cell)
    return _BOOLEANS.get(cell.lower())


def _number(cell: str, row: _Row, decimal: str | None) -> int | float:
    if (_THOUSANDS.fullmatch(cell) and decimal != ",") or (_GROUPED_BY_POINTS.fullmatch(cell) and decimal != "."):
        raise ArgumentError(
            f"line {row.line}: `{cell[:40]}` is ambiguous, as it may have thousands or decimals; "
            "separate the values with commas, write decimals with a point, and leave out thousands separators"
        )
    value = _parse(cell.replace(",", ".") if decimal == "," and _DECIMAL_COMMA.fullmatch(cell) else cell)
    if value is not None:
        if math.isinf(value) and "inf" not in cell.lower():
            raise ArgumentError(f"line {row.line}: `{cell[:40]}` is too large for any type")
        return value
    if not cell:
        raise ArgumentError(f"line {row.line} has an empty value; fill it in, with nan if there is none")
    hint = "; NumPy left values out when it printed this" if cell == "..." else ""
    raise ArgumentError(f"line {row.line}: `{cell[:40]}` is not a number{hint}")
