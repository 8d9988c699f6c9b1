"""An array of any size reduced to the few samples that a plot needs. `Picture` in `js/src/protocol.ts`."""

from __future__ import annotations

import base64
from typing import Any

import numpy as np

from ptxlab.launch.casting import is_float

_LINE_SAMPLES = 512
_HEAT_MAP_SIDE = 128
_TOP_LEVEL, _NO_VALUE = 254, 255


def describe_picture(
    actual: np.ndarray,
    before: np.ndarray | None,
    expected: np.ndarray | None,
    marks: np.ndarray,
    written: np.ndarray | None,
) -> dict[str, Any]:
    """All are matrices of one shape. A sample has the marks of every element that it stands for, so none is lost."""
    if len(actual) == 1:
        series = {"actual": _line(actual, written), "before": _line(before), "expected": _line(expected)}
        if marks.size > _LINE_SAMPLES:
            marks = np.bitwise_or.reduceat(marks, _starts(marks.size, _LINE_SAMPLES // 2), 1).repeat(2, 1)
    else:
        rows, columns = (_starts(extent, _HEAT_MAP_SIDE) for extent in actual.shape)
        grid = np.ix_(rows, columns)
        series = {"actual": _floats(actual[grid], None if written is None else written[grid])}
        marks = np.bitwise_or.reduceat(np.bitwise_or.reduceat(marks, columns, 1), rows, 0)
    drawn = {name: values for name, values in series.items() if values is not None}
    finite = np.concatenate([values[np.isfinite(values)] for values in drawn.values()])
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    labels = _labels(low, high) if finite.size else ["", ""]
    return {
        "height": marks.shape[0],
        "width": marks.shape[1],
        "low": labels[0],
        "high": labels[1],
        "marks": _base64(marks),
        "before": None,
        "expected": None,
        **{name: _base64(_levels(values, low, high)) for name, values in drawn.items()},
    }


def _starts(length: int, most: int) -> np.ndarray:
    count = min(length, most)
    return (np.arange(count, dtype=np.int64) * length // count).astype(np.intp)


def _floats(values: np.ndarray, written: np.ndarray | None) -> np.ndarray:
    if values.dtype.kind not in "biu" and not is_float(values.dtype):
        return np.full(values.shape, np.nan)
    with np.errstate(all="ignore"):
        floats = values.astype(np.float64)
    if written is not None:
        floats[~written] = np.nan
    return floats


def _line(values: np.ndarray | None, written: np.ndarray | None = None) -> np.ndarray | None:
    """A long line keeps the least and the greatest of each stretch, so that a spike stays in sight."""
    if values is None:
        return None
    floats = _floats(values, written)[0]
    if floats.size <= _LINE_SAMPLES:
        return floats
    starts = _starts(floats.size, _LINE_SAMPLES // 2)
    return np.stack([np.fmin.reduceat(floats, starts), np.fmax.reduceat(floats, starts)], 1).reshape(-1)


def _levels(values: np.ndarray, low: float, high: float) -> np.ndarray:
    with np.errstate(all="ignore"):
        # Halved, since the difference of two doubles can overflow.
        share = (values / 2 - low / 2) / (high / 2 - low / 2) if high / 2 > low / 2 else np.full(values.shape, 0.5)
        return np.where(np.isfinite(values), np.rint(share * _TOP_LEVEL), _NO_VALUE).astype(np.uint8)


def _labels(low: float, high: float) -> list[str]:
    """With enough digits to tell the two apart."""
    digits = next((digits for digits in range(3, 18) if f"{low:.{digits}g}" != f"{high:.{digits}g}"), 3)
    return [f"{end:.0f}" if abs(end) < 1e9 and end.is_integer() else f"{end:.{digits}g}" for end in (low, high)]


def _base64(array: np.ndarray) -> str:
    return base64.b64encode(array.tobytes()).decode()
