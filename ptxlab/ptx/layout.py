"""How data lies in memory: a variable's size and first value, and C's types as NumPy dtypes.

A struct is a structured dtype, an array a dtype with a shape, and a pointer a `uint64` that notes what it points to.
What NumPy cannot describe, such as a union, is opaque bytes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ptxlab.ptx.constants import float_value
from ptxlab.ptx.tree import Float, Integer, Name, Operand, Symbol, Variable, Vector
from ptxlab.ptx.types import TYPES, Type


def size_of(variable: Variable) -> int:
    shape = [extent or 0 for extent in variable.shape]
    if variable.shape[:1] == (None,) and isinstance(variable.initializer, Vector):
        shape[0] = len(variable.initializer.elements)
    size = TYPES[variable.type].size if variable.type in TYPES else 8  # a texture or sampler handle
    return size * variable.vector * math.prod(shape)


def initial_bytes(variable: Variable, address_of: Callable[[Name | Symbol], int] | None = None) -> np.ndarray:
    """`address_of` is needed where the initialiser names a variable or a function."""
    type_, data = TYPES[variable.type], np.zeros(size_of(variable), np.uint8)
    inner = [extent or 0 for extent in variable.shape[1:]] + [variable.vector] * bool(variable.shape)
    for index, leaf in _leaves(variable.initializer or Vector(()), inner, 0):
        if isinstance(leaf, Name | Symbol):
            assert address_of is not None
            leaf = Integer(address_of(leaf))
        assert isinstance(leaf, Integer | Float)
        data.data[index * type_.size : (index + 1) * type_.size] = literal_bytes(leaf, type_)
    return data


def literal_bytes(literal: Integer | Float, type_: Type) -> bytes:
    """A literal as a value of `type_`. A float literal narrower than the type keeps its bits."""
    if isinstance(literal, Float) and literal.width > type_.bits >= 16:
        with np.errstate(over="ignore"):
            return np.array(float_value(literal)).astype(f"f{type_.size}").tobytes()
    if isinstance(literal, Integer) and (type_.kind == "p" or type_.name in ("f32", "f64")):
        return np.array(literal.value, type_.dtype).tobytes()
    bits = literal.bits if isinstance(literal, Float) else literal.value
    return (bits % (1 << 8 * type_.size)).to_bytes(type_.size, "little")


def _leaves(initializer: Operand, inner_extents: list[int], start: int) -> Iterator[tuple[int, Operand]]:
    """Each value of nested braces with its flat index. A short inner list leaves zeros behind it."""
    if not isinstance(initializer, Vector):
        yield start, initializer
        return
    for number, element in enumerate(initializer.elements):
        step = math.prod(inner_extents) if isinstance(element, Vector) else 1
        yield from _leaves(element, inner_extents[1:], start + number * step)


def opaque(size: int) -> np.dtype:
    return np.dtype(f"V{size}")


def pointer_to(target: np.dtype) -> np.dtype:
    return np.dtype(np.uint64, metadata={"pointee": target})


def pointee(dtype: np.dtype) -> np.dtype | None:
    """None if `dtype` is no pointer."""
    return notes(dtype).get("pointee")


def notes(dtype: np.dtype) -> dict[str, Any]:
    """What C knows of a type and NumPy does not: its `name`, a number's `alias`, and a pointer's `pointee`."""
    return dict(dtype.metadata or ())


def members(dtype: np.dtype) -> list[tuple[str, np.dtype, int]]:
    """A struct's members, each with its type and offset."""
    return [(name, member[0], member[1]) for name, member in (dtype.fields or {}).items()]


def scalar_type(dtype: np.dtype) -> Type | None:
    """The one type that `dtype` is made of through and through, as a `float4[8]` is of f32."""
    if dtype.base.names is None:
        return next((t for t in TYPES.values() if t.kind in "usfp" and t.has_dtype(dtype.base)), None)
    parts = [member for _, member, _ in members(dtype.base)]
    types = set(map(scalar_type, parts))
    return types.pop() if len(types) == 1 and sum(part.itemsize for part in parts) == dtype.base.itemsize else None


def subscripts(dtype: np.dtype, offset: int) -> str:
    """What follows a variable's name in C for the byte at `offset`, such as `[3][1].x`. It may lie outside."""
    if dtype.subdtype is not None:
        element, shape = dtype.subdtype
        row = np.dtype((element, shape[1:])) if shape[1:] else element
        index, offset = divmod(offset, row.itemsize)
        return f"[{index}]{subscripts(row, offset)}"
    inside = (
        f".{name}{subscripts(member, offset - start)}"
        for name, member, start in members(dtype)
        if 0 <= offset - start < member.itemsize
    )
    return next(inside, "")


def padding(dtype: np.dtype) -> np.ndarray:
    """For each byte, whether it belongs to no member."""
    unused = np.full(dtype.base.itemsize, dtype.base.names is not None)
    for _, member, start in members(dtype.base):
        unused[start : start + member.itemsize] &= padding(member)
    return np.tile(unused, math.prod(dtype.shape))
