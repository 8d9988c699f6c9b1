"""Values that someone typed or uploaded: numbers as text or CSV, or a `.npy` file."""

from __future__ import annotations

import csv
import io
import math
import re

import numpy as np
from numpy.typing import DTypeLike

from ptxlab.base.errors import ArgumentError
from ptxlab.base.info import Param
from ptxlab.base.source import clean
from ptxlab.launch.casting import cast_array, describe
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


_Rows = dict[int, list[str]]  # the cells of each line, by its number


def read_values(data: str | bytes, dtype: DTypeLike, skipped: list[str] | None = None) -> np.ndarray:
    """An array of `dtype`: 1-D for a single row or column, 2-D for a table. A `.npy` file keeps its shape.

    Text is what someone typed, and bytes are a file. Only a file can have a header, which `skipped` is told about.
    """
    wanted = np.dtype(dtype)
    is_npy = isinstance(data, bytes) and data.startswith(b"\x93NUMPY")
    if problem := size_problem(len(data), is_npy):
        raise ArgumentError(problem)
    values = (
        _read_npy(data) if is_npy and isinstance(data, bytes) else _read_text(data, [] if skipped is None else skipped)
    )
    name = next((type_.name for type_ in TYPES.values() if type_.kind in "pusf" and type_.has_dtype(wanted)), None)
    if name is None:
        raise ArgumentError(f"values cannot be read as {wanted}; use a notebook variable")
    return cast_array(Param("values", "array", name), values)


def size_problem(size: int, is_npy: bool) -> str | None:
    if size <= (MAX_NPY_BYTES if is_npy else MAX_TEXT_BYTES):
        return None
    limits = f"text may be {MAX_TEXT_BYTES >> 20} MiB, and a .npy file {MAX_NPY_BYTES >> 20} MiB"
    return f"this is {math.ceil(size / 2**20):,} MiB, but {limits}; load it into a notebook variable"


def _read_npy(data: bytes) -> np.ndarray:
    try:
        values: np.ndarray = np.load(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # NumPy parses the header as Python, which can fail in many ways
        raise ArgumentError(f"this .npy file is damaged, or holds pickled objects: {str(error)[:200]}") from None
    if values.dtype.kind not in "biuf" or not values.size:
        raise ArgumentError(f"this .npy file holds {describe(values)}; save an array of real numbers")
    return values.astype(values.dtype.newbyteorder("="), order="C")


def _read_text(data: str | bytes, skipped: list[str]) -> list[int | float] | list[list[int | float]]:
    text = clean(data).translate(_PASTED)
    if "\0" in text or text.startswith("PK\x03\x04"):
        raise ArgumentError("this file is neither text nor .npy; save a spreadsheet as CSV, and an array with np.save")
    rows, separator = _rows(_unbracket(_COMMENT.sub("", text)))
    if isinstance(data, bytes):
        rows = _without_header(rows, skipped)
    elif len(rows) > 1 and not any(map(_starts_as_number, first := rows[min(rows)])):
        word = "".join(first[:1])[:40]
        raise ArgumentError(f"line {min(rows)}: `{word}` is not a number; typed values have no header")
    if not rows:
        raise ArgumentError("there are no numbers here; type some, such as 1, 2, 3")
    decimal = _decimal_mark(rows, separator)
    table = [[_number(cell, line, decimal) for cell in cells] for line, cells in rows.items()]
    width = len(table[0])
    for line, cells in rows.items():
        if len(cells) != width:
            raise ArgumentError(
                f"line {line} has {len(cells)} values and line {min(rows)} has {width}; "
                "give each row the same number, or put a list on one line or in brackets"
            )
    return table if width > 1 and len(table) > 1 else [value for row in table for value in row]


def _ambiguous(line: int, text: str) -> ArgumentError:
    return ArgumentError(
        f"line {line}: `{text[:40]}` is ambiguous, as it may be one number or several, with thousands or decimals; "
        "write decimals with a point, no thousands separators or leading zeros, and a comma and a space between values"
    )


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
            raise _ambiguous(1, parts[0].strip())
    return "\n".join(
        " ".join(row.replace(",", ", ").split()) if ";" not in row else " ".join(row.split()) for row in lists
    )


def _rows(text: str) -> tuple[_Rows, str]:
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip(" \t,;|")}
    if lines and lines[min(lines)].startswith("sep="):  # Excel's note of its separator
        del lines[min(lines)]
    numeric = "\n".join(line for line in lines.values() if re.match(r"""[\s,;|"']*[-+.0-9]""", line))
    unquoted = re.sub(r'"[^"\n]*"', "", numeric)
    separator = next((mark for mark in ";\t|," if mark in unquoted), ",")
    rows = {number: _cells(number, line, separator) for number, line in lines.items()}
    # A spreadsheet pads with empty columns; a gap inside the table is an error later.
    filled = {column for cells in rows.values() for column, cell in enumerate(cells) if cell}
    kept = slice(min(filled, default=0), max(filled, default=-1) + 1)
    return {line: cells[kept] for line, cells in rows.items() if len(cells[kept]) == 1 or any(cells)}, separator


def _decimal_mark(rows: _Rows, separator: str) -> str | None:
    """The mark that the values show to be the decimal one. Semicolons often go with decimal commas."""
    cells = [cell for row in rows.values() for cell in row]
    point = any("." in cell and "," not in cell and not _GROUPED_BY_POINTS.fullmatch(cell) for cell in cells)
    if not point and any(_DECIMAL_COMMA.fullmatch(cell) and not _THOUSANDS.fullmatch(cell) for cell in cells):
        return ","
    return "." if point or separator != ";" else None


def _cells(number: int, line: str, separator: str) -> list[str]:
    if grouped := _GROUPED_BY_SPACES.search(line):
        raise _ambiguous(number, grouped[0])
    if '"' in line:
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise ArgumentError(f"line {number} has a quoted value that cannot be read: {error}") from None
    elif separator == ",":
        cells, words = line.split(","), line.replace(", ", " ").split()
        for word in words:
            grouped = _THOUSANDS.fullmatch(word)
            if (grouped and ",0" in word) or (len(words) > 1 and (grouped or _DECIMAL_COMMA.fullmatch(word))):
                raise _ambiguous(number, word)
    else:
        cells = [part for cell in line.split(separator) for part in cell.strip().split(", ")]
    return [part for cell in cells for part in (cell.split() if _starts_as_number(cell.strip()) else [cell.strip()])]


def _starts_as_number(cell: str) -> bool:
    first = cell.split(maxsplit=1)[:1]
    return (bool(first) and _parse(first[0]) is not None) or bool(re.match(r"[-+]?\.?[0-9]", cell))


def _without_header(rows: _Rows, skipped: list[str]) -> _Rows:
    """Titles and column names are the leading rows that hold no number."""
    lines, table = list(rows), list(rows.values())
    start = next((n for n, cells in enumerate(table) if any(map(_starts_as_number, cells))), len(table))
    if len(table) > 1 and table[0] == ["", *map(str, range(max(1, len(table[0]) - 1)))]:
        start = 1  # the names that pandas gives to columns that have none
    has_index = False
    if 0 < start < len(table):
        names, first = table[start - 1], table[start]
        has_digit = start > 1 and re.search(r"(?<!\w)[0-9]", names[0])
        if len(first) == 1 and (not names[0] or _MISSING.fullmatch(names[0]) or has_digit):
            start -= 1  # in a column, a spoilt first value looks like a header
        elif len(names) == 1 and len(first) == 2 and " " not in names[0]:
            raise _ambiguous(lines[start], ",".join(first))
        else:  # as pandas writes one
            has_index = not names[0] and all(cells[0] == str(index) for index, cells in enumerate(table[start:]))
    if start:
        place = f"line {lines[0]}" if start == 1 else f"lines {lines[0]} to {lines[start - 1]}"
        skipped.append(f"{place} (`{', '.join(table[start - 1])[:40]}`) as a header")
    if has_index:
        skipped.append("the first column as an index")
    return {line: rows[line][has_index:] for line in lines[start:]}


def _parse(cell: str) -> int | float | None:
    if _INTEGER.fullmatch(cell) and cell != "-0":
        return int(cell, 0 if cell.lower().lstrip("+-").startswith(("0x", "0b")) else 10)
    if _FLOAT.fullmatch(cell):
        return float(cell[:-1] if cell[-1] in "fF" and not cell.lower().endswith("inf") else cell)
    return _BOOLEANS.get(cell.lower())


def _number(cell: str, line: int, decimal: str | None) -> int | float:
    if (_THOUSANDS.fullmatch(cell) and decimal != ",") or (_GROUPED_BY_POINTS.fullmatch(cell) and decimal != "."):
        raise _ambiguous(line, cell)
    value = _parse(cell.replace(",", ".") if decimal == "," and _DECIMAL_COMMA.fullmatch(cell) else cell)
    if value is not None:
        if math.isinf(value) and "inf" not in cell.lower():
            raise ArgumentError(f"line {line}: `{cell[:40]}` is too large for any type")
        return value
    if not cell:
        raise ArgumentError(f"line {line} has an empty value; fill it in, with nan if there is none")
    hint = "; NumPy left values out when it printed this" if cell == "..." else ""
    raise ArgumentError(f"line {line}: `{cell[:40]}` is not a number{hint}")
