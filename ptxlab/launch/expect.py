"""Arrays held against what they should hold."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Any

import numpy as np

from ptxlab.base.errors import ArgumentError, did_you_mean
from ptxlab.base.info import Param
from ptxlab.launch.casting import as_array, describe, element_name, element_text, is_bits, is_float, with_exact_integers
from ptxlab.launch.expressions import parse_call
from ptxlab.ptx.types import TYPES

# The error allowed in an element: so much of its own size, plus so much of the array's largest value.
_TOLERANCES = {"float64": (2e-12, 1e-12), "float32": (2e-5, 1e-5), "float16": (2e-3, 1e-3), "bfloat16": (1.6e-2, 4e-3)}


@dataclass(frozen=True)
class Verdict:
    """How one expectation went."""

    text: str
    name: str
    passed: bool
    message: str


def parse_expectations(texts: tuple[str, ...], arrays: list[str]) -> list[tuple[str, str]]:
    """Each array's name, and the expression for it."""
    pairs = []
    for text in texts:
        usage = ArgumentError(f'--expect takes NAME=EXPRESSION for a whole array, such as "y=a*x+y", and got `{text}`')
        name, _, as_written = map(str.strip, text.partition("="))
        if not name.isidentifier():
            if name not in arrays or not as_written:  # as `view.data` is, inside a struct
                raise usage
            pairs.append((name, as_written))
            continue
        call = parse_call(text, "--expect")
        if call.args or not call.keywords:
            raise usage
        for keyword in call.keywords:
            if keyword.arg not in arrays:
                hint = did_you_mean(keyword.arg or "", arrays) or f"; its arrays are {', '.join(arrays) or 'none'}"
                raise ArgumentError(f"--expect: the kernel has no array `{keyword.arg}`{hint}")
            pairs.append((keyword.arg, as_written if len(call.keywords) == 1 else ast.unparse(keyword.value)))
    return pairs


def shape_expected(param: Param, value: Any, array: np.ndarray, what: str) -> np.ndarray:
    """`value`, broadcast to the shape of `array`."""
    try:
        expected = with_exact_integers(value, as_array(what, value))
    except ValueError:
        raise ArgumentError(f"{what} gives {describe(value)}, which is not an array") from None
    huge_ints = expected.dtype == object and all(isinstance(n, int) and abs(n) < 2**1023 for n in expected.flat)
    if not (expected.dtype.kind in "biu" or is_float(expected.dtype) or expected.dtype == array.dtype or huge_ints):
        raise ArgumentError(f"{what} gives {describe(value)}, and `{param.name}` needs real numbers")
    if not param.extents and expected.size == array.size:
        return expected.reshape(array.shape)
    try:
        return np.broadcast_to(expected, array.shape)
    except ValueError:
        raise ArgumentError(
            f"{what} has shape {expected.shape}, which does not broadcast to `{param.name}`'s {array.shape}"
        ) from None


def mismatches(
    param: Param, actual: np.ndarray, expected: np.ndarray, rtol: float | None = None, atol: float | None = None
) -> np.ndarray:
    """A mask of the elements that are not as expected."""
    with np.errstate(all="ignore"):
        if is_float(actual.dtype):
            return ~_close(actual, expected, rtol, atol)
        if is_float(expected.dtype):
            expected = expected.astype(np.float64)
            if np.abs(expected).max(initial=0) >= 2**53:  # NumPy would round the integers to compare them
                expected = expected.astype(object)
        wrong = np.asarray(actual != expected)
        if actual.dtype.kind in "iu" and (param.guessed or is_bits(TYPES[param.type or "b8"])):
            other_sign = actual.view(f"{'u' if actual.dtype.kind == 'i' else 'i'}{actual.itemsize}")
            wrong &= other_sign != expected  # nothing says which sign these bits have
        return wrong


def _close(actual: np.ndarray, expected: np.ndarray, rtol: float | None, atol: float | None) -> np.ndarray:
    # An expectation computed in a narrower type is only that exact.
    relative, of_largest = max(_TOLERANCES.get(array.dtype.name, (0.0, 0.0)) for array in (actual, expected))
    got, wanted = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(wanted)
    rtol = relative if rtol is None else rtol
    if atol is None:
        atol = min(of_largest, rtol) * float(np.abs(wanted).max(initial=0, where=finite))
    near = finite & np.isfinite(got) & (np.abs(got - wanted) <= atol + rtol * np.abs(wanted))
    return near | (actual == wanted.astype(actual.dtype)) | (np.isnan(got) & np.isnan(wanted))


def explain(
    name: str, actual: np.ndarray, expected: np.ndarray, wrong: np.ndarray, unwritten: np.ndarray | None
) -> str:
    """How many elements are wrong, and the first."""
    index = np.unravel_index(np.argmax(wrong), wrong.shape)
    gaps = 0 if unwritten is None else int(unwritten.sum())
    found = "was never written" if unwritten is not None and unwritten[index] else f"is {element_text(actual[index])}"
    count = f"{int(wrong.sum()):,} of {wrong.size:,} elements wrong" + (f" ({gaps:,} never written)" if gaps else "")
    return f"{count}; {element_name(name, index)} {found}, expected {element_text(expected[index])}"
