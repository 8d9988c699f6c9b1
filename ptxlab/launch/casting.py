"""Numbers and arrays converted to a parameter's type, where the values fit."""

from __future__ import annotations

import numbers
import reprlib
from typing import Any

import numpy as np

from ptxlab.base.errors import ArgumentError
from ptxlab.base.info import Param
from ptxlab.ptx.types import TYPES, Type

MAX_BYTES = 1 << 30  # of an array that is made up


def is_float(dtype: np.dtype) -> bool:
    return dtype.kind == "f" or dtype.name == "bfloat16"


def is_bits(type_: Type) -> bool:
    """Whether any value of the right width will do."""
    return type_.kind in "bx"


def spell(dtype: np.dtype) -> str:
    """The dtype as one writes it in Python."""
    return "ml_dtypes.bfloat16" if dtype.name == "bfloat16" else f"np.{dtype.name}"


def number_text(value: int) -> str:
    """Python refuses to print a number of over 4,300 digits, and nobody would read one of 80."""
    return describe(value) if value.bit_length() > 256 else f"{value:,}"


def as_array(name: str, value: Any) -> np.ndarray:
    """A `range` takes no memory until NumPy spells it out."""
    if isinstance(value, range) and value[MAX_BYTES // 8 :]:
        raise ArgumentError(f"{name} is a range of over {MAX_BYTES // 8:,} numbers, which is the limit; shorten it")
    return np.asarray(value)


def describe(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} with shape {value.shape}"
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an int of {value.bit_length()} bits"
    return f"the {type(value).__name__} {reprlib.repr(value)}"


def cast_scalar(param: Param, value: Any) -> np.generic:
    """`value` as a NumPy scalar of the parameter's width."""
    type_ = TYPES[param.type or "b64"]
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, np.generic) and is_bits(type_) and value.itemsize == type_.size:
        return value
    if not isinstance(value, numbers.Real | np.bool_) and not (isinstance(value, np.generic) and is_float(value.dtype)):
        raise ArgumentError(f"`{param.name}` is a scalar of type {type_}, and got {describe(value)}; pass a number")
    number = int(value) if isinstance(value, numbers.Integral | np.bool_) else float(value)
    return _cast(param, np.array(number), type_).flat[0]


def cast_array(param: Param, value: Any) -> np.ndarray:
    """`value` as an array that suits the parameter; the same memory if it already does."""
    try:
        array = as_array(f"`{param.name}`", value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ArgumentError(f"`{param.name}` got {describe(value)}, which is not an array: {error}") from None
    chosen = hasattr(value, "dtype")
    if param.type is None:
        if not chosen:
            raise ArgumentError(
                f"the PTX does not show what `{param.name}` points to: give an array with a dtype, "
                "such as np.array([1, 2], np.float32)"
            )
        return array
    type_ = TYPES[param.type]
    if array.dtype == type_.dtype or (chosen and _keeps_its_dtype(param, type_, array.dtype)):
        return array
    if type_.is_integer:
        array = with_exact_integers(value, array)
    if not _holds_numbers(array):
        raise ArgumentError(f"`{param.name}` is an array of {type_}, and got {describe(value)}; give real numbers")
    return _cast(param, array, type_)


def with_exact_integers(value: Any, array: np.ndarray) -> np.ndarray:
    """`array`, which NumPy made of `value`, unless it took integers such as [1, 2**63] for floats."""
    if array.dtype.kind != "f" or not isinstance(value, list | tuple):
        return array
    exact = np.array(value, object)
    return exact if all(isinstance(item, int) for item in exact.flat) else array


def _keeps_its_dtype(param: Param, type_: Type, dtype: np.dtype) -> bool:
    same_width = dtype.itemsize == type_.size and not dtype.hasobject
    if not param.guessed:
        return is_bits(type_) and same_width
    # PTX moves halves and structures as words, so only what NumPy picks unasked is overruled by a guess.
    if type_.kind == "f":
        return dtype.kind not in "biu" and dtype != np.float64
    return same_width or dtype not in (np.int64, np.float64)


def _holds_numbers(array: np.ndarray) -> bool:
    if array.dtype == object:
        return all(isinstance(item, numbers.Real) for item in array.flat)
    return array.dtype.kind in "biu" or is_float(array.dtype)


def _cast(param: Param, array: np.ndarray, type_: Type) -> np.ndarray:
    if type_.bits > 64:
        raise ArgumentError(f"`{param.name}` is a {type_}: give it as NumPy data of {type_.size} bytes an element")
    if type_.kind == "f":
        return _to_float(param, array, type_)
    if type_.kind == "b" and type_.bits > 8 and is_float(array.dtype):
        return _to_float(param, array, TYPES[f"f{type_.bits}"])
    return _to_integer(param, array, type_)


def _to_float(param: Param, array: np.ndarray, type_: Type) -> np.ndarray:
    try:
        wide = array.astype(np.float64)
    except OverflowError:
        raise ArgumentError(f"`{param.name}` is too large for {type_}") from None
    with np.errstate(all="ignore"):
        result = wide.astype(type_.dtype)
    _require(param, array, np.isfinite(result) == np.isfinite(wide), f"is too large for {type_}; use a wider type")
    return result


def _to_integer(param: Param, array: np.ndarray, type_: Type) -> np.ndarray:
    if is_float(array.dtype):
        array = array.astype(np.float64)
    elif array.dtype == bool:
        array = array.astype(np.uint8)
    if array.dtype.kind in "fO":
        with np.errstate(invalid="ignore"):
            _require(param, array, array % 1 == 0, f"is not a whole number, as {type_} needs; round it first")
    either_sign = type_.kind != "p" and (param.guessed or is_bits(type_))  # compilers declare `int` as .u32
    half = 1 << type_.bits - 1
    low = -half if type_.kind == "s" or either_sign else 0
    end = half if type_.kind == "s" and not either_sign else 2 * half
    _require(param, array, (array >= low) & (array < end), f"is out of range for {type_} ({low} to {end - 1})")
    if either_sign and array.size and array.min() < 0:
        _require(param, array, array < half, f"does not fit {type_.bits} bits beside negative values")
        return array.astype(f"i{type_.size}")
    if either_sign and array.size and array.max() >= half:
        return array.astype(f"u{type_.size}")
    return array.astype(type_.dtype)


def _require(param: Param, array: np.ndarray, fits: Any, complaint: str) -> None:
    if not np.all(fits):
        index = np.unravel_index(np.argmin(fits), array.shape)
        value = array.item(*index)
        shown = describe(value) if isinstance(value, int) and value.bit_length() > 256 else value
        raise ArgumentError(f"`{element_name(param.name, index)}` = {shown} {complaint}")


def element_text(value: Any) -> str:
    """NumPy would write a half's 2048 as 2.048e+03, and its 65504 as 6.55e+04."""
    if isinstance(value, np.floating) and abs(number := float(value)) < 2**31 and number.is_integer():
        return repr(number)
    return str(value)


def element_name(name: str, index: tuple[Any, ...]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name
