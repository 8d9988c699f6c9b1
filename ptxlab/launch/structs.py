"""A struct that is passed by value, packed from a tuple. An array inside it becomes a pointer."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ptxlab.base.errors import ArgumentError
from ptxlab.base.info import Param
from ptxlab.launch.casting import cast_scalar, describe, spell
from ptxlab.launch.plan import Sampling
from ptxlab.launch.tensor_maps import MAP_BYTES, TensorMap
from ptxlab.launch.textures import Texture
from ptxlab.ptx.layout import members, notes, pointee, scalar_type
from ptxlab.ptx.types import TYPES

MAX_UNTYPED_MEMBERS = 128
_MAP_ALIGNMENT = 64
HANDLE_BYTES = 8  # of a texture or a surface object

# The array that a value is, checked against the pointer that it is for; None if it is no array.
AsArray = Callable[[Param, Any], Any]


@dataclass
class Packed:
    data: bytearray  # with zeros in the place of each array's address
    arrays: dict[int, tuple[Param, Any]] = field(default_factory=dict)  # by offset; each is named like `view.data`
    maps: list[int] = field(default_factory=list)  # the offsets of tensor maps
    textures: dict[int, Sampling] = field(default_factory=dict)  # by offset
    in_memory: bool = False

    def add_texture(self, name: str, offset: int, value: Texture, as_array: AsArray) -> None:
        is_surface = value.sampling.is_surface
        pointer = Param(name, "array", loaded=not is_surface, address_taken=is_surface, guessed=True)
        self.arrays[offset], self.textures[offset] = (pointer, as_array(pointer, value.array)), value.sampling

    def add_map(self, name: str, offset: int, value: TensorMap, as_array: AsArray) -> None:
        pointer = Param(name, "array", address_taken=True, guessed=True)
        self.data[offset : offset + MAP_BYTES] = value.data
        self.arrays[offset] = pointer, as_array(pointer, value.array)
        self.maps.append(offset)

    @property
    def wrapped(self) -> Any:
        """The array, if this is just one tensor map or texture."""
        is_one = (self.maps and len(self.data) == MAP_BYTES) or (self.textures and len(self.data) == HANDLE_BYTES)
        return self.arrays[0][1] if is_one else None

    def __str__(self) -> str:
        if self.textures and len(self.data) == HANDLE_BYTES:
            return str(self.textures[0])
        if self.maps and len(self.data) == MAP_BYTES:
            return repr(TensorMap(None, bytes(self.data)))[1:-1]
        return f"a struct of {len(self.data)} bytes"


def is_tensor_map(dtype: np.dtype) -> bool:
    return notes(dtype).get("name") == "CUtensorMap_st"


def pointer_param(param: Param, target: np.dtype) -> Param:
    """`param` as a pointer to `target`. Any array may go to a `void*` or a `char*`, or stand for structs."""
    type_, parts = scalar_type(target), members(target.base)
    if is_tensor_map(target):
        return replace(param, kind="array", type=None, layout=target, guessed=True)
    if type_ is None or notes(target).get("name") == "char" or any(each.shape for _, each, _ in parts):
        return replace(param, kind="array", guessed=True)
    is_number = target.itemsize == type_.size and not parts
    if re.fullmatch(r"(?!u?int\d+_t|size_t|ptrdiff_t).+", notes(target).get("alias", "")):
        param = replace(param, aliased=True)
    return replace(param, kind="array", type=type_.name, guessed=not is_number, lanes=target.itemsize // type_.size)


def pack(param: Param, values: Any, as_array: AsArray) -> Packed:
    packed = Packed(bytearray(param.size))
    if isinstance(values, TensorMap):
        packed.add_map(param.name, 0, values, as_array)
    elif param.layout is not None:
        _pack_member(packed, param.name, param.layout, 0, values, as_array)
    else:
        _pack_untyped(packed, param, values, as_array)
    return packed


def example(dtype: np.dtype) -> str:
    """A value for a struct, as one writes it in Python."""
    if (target := pointee(dtype)) is not None:
        return f"np.zeros(64, {spell((scalar_type(target) or TYPES['u8']).dtype)})"
    if dtype.shape:
        return f"[{example(dtype.base)}] * {dtype.shape[0]}" if len(dtype.shape) == 1 else f"np.ones({dtype.shape})"
    if dtype.names is None:
        return "1" if scalar_type(dtype) else f"bytes({dtype.itemsize})"
    parts = [example(member) for _, member, _ in members(dtype)]
    return f"({', '.join(parts)}{',' * (len(parts) == 1)})"


def _pack_member(packed: Packed, name: str, dtype: np.dtype, offset: int, value: Any, as_array: AsArray) -> None:
    is_compound = dtype.subdtype is not None or dtype.names is not None
    if isinstance(value, bytes | np.void) and len(bytes(value)) == dtype.itemsize:  # type: ignore[arg-type]
        packed.data[offset : offset + dtype.itemsize] = bytes(value)  # type: ignore[arg-type]
    elif isinstance(value, TensorMap) and dtype.itemsize == MAP_BYTES:
        packed.add_map(name, offset, value, as_array)
    elif isinstance(value, Texture) and dtype.itemsize == HANDLE_BYTES and not is_compound:
        packed.add_texture(name, offset, value, as_array)
    elif is_compound:
        for part, member, start, each in _matched(name, dtype, value):
            _pack_member(packed, name + part, member, offset + start, each, as_array)
    elif (target := pointee(dtype)) is not None and not isinstance(value, int | np.integer | None):
        pointer = pointer_param(Param(name, "array", address_taken=True), target)
        if (array := as_array(pointer, value)) is None:
            raise ArgumentError(f"`{name}` is a pointer, and got {describe(value)}; pass {example(dtype)} or the like")
        packed.arrays[offset] = pointer, array
    elif type_ := scalar_type(dtype):
        number = 0 if value is None and target is not None else value
        packed.data[offset : offset + type_.size] = cast_scalar(Param(name, "scalar", type_.name), number).tobytes()
    else:
        raise ArgumentError(f"`{name}` is a union or has bit-fields; give it as bytes({dtype.itemsize})")


def _matched(name: str, dtype: np.dtype, value: Any) -> Iterator[tuple[str, np.dtype, int, Any]]:
    """The members or elements of `dtype`, each with its offset and its part of `value`."""
    if dtype.subdtype is None:
        parts = [(f".{member}", type_, start) for member, type_, start in members(dtype)]
        names = [part[1:] for part, _, _ in parts]
        what = f"a struct of {len(parts)} member{'s' * (len(parts) != 1)} ({', '.join(names)})"
        if isinstance(value, Mapping) and value.keys() == set(names):
            value = [value[member] for member in names]
    else:
        row = np.dtype((dtype.base, dtype.shape[1:])) if dtype.shape[1:] else dtype.base
        parts = [(f"[{index}]", row, index * row.itemsize) for index in range(dtype.shape[0])]
        what = f"an array of {len(parts)}"
    is_sequence = isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim and dtype.shape)
    if not is_sequence or len(value) != len(parts):
        raise ArgumentError(f"`{name}` is {what}, and got {describe(value)}; pass one such as {example(dtype)}")
    return ((*part, each) for part, each in zip(parts, value, strict=True))


def _pack_untyped(packed: Packed, param: Param, values: Any, as_array: AsArray) -> None:
    """Members go where C would put them. A Python number's width is the one that the kernel's loads allow."""
    leaves = list(_leaves(param.name, values))
    if len(leaves) > MAX_UNTYPED_MEMBERS:
        raise ArgumentError(f"`{param.name}` has over {MAX_UNTYPED_MEMBERS} members; pass a structured NumPy scalar")
    pointers = [Param(name, "array", address_taken=True, guessed=True) for name, _ in leaves]
    arrays = [as_array(pointer, value) for pointer, (_, value) in zip(pointers, leaves, strict=True)]
    forms = [[bytes(8)] if array is not None else _forms(*leaf) for leaf, array in zip(leaves, arrays, strict=True)]
    loads = dict(param.loads)

    @functools.cache
    def layouts(index: int, end: int) -> dict[object, tuple[tuple[int, bytes], ...]]:
        """Up to two ways to place the members from `index` on that the kernel could tell apart."""
        if index == len(forms):
            return {(): ()} if param.size - 16 < end <= param.size and max(loads, default=-1) < end else {}
        found = {}
        for data in forms[index]:
            start = end + -end % min(len(data), _MAP_ALIGNMENT)
            overlapped = any(offset in loads for offset in range(end, start + len(data)) if offset != start)
            suits = loads[start] == len(data) if start in loads else len(data) >= 4
            if type(leaves[index][1]) not in (int, float) or (suits and not overlapped):
                seen = (start, data.rstrip(b"\0")) if start in loads or not loads else None
                for key, rest in layouts(index + 1, start + len(data)).items():
                    found[seen, key] = ((start, data), *rest)
        return dict(list(found.items())[:2])

    found = list(layouts(0, 0).values())
    if len(found) != 1:
        why = "leaves the widths of its numbers open" if found else "does not fit that, or the kernel's loads from it"
        raise ArgumentError(
            f"`{param.name}` is a structure of {param.size} bytes, and {describe(values)} {why}; "
            "give each member, and each number its type, as in (y, np.int32(4))"
        )
    for (offset, data), pointer, array, (_, value) in zip(found[0], pointers, arrays, leaves, strict=True):
        packed.data[offset : offset + len(data)] = data
        if isinstance(value, TensorMap):
            packed.add_map(pointer.name, offset, value, as_array)
        elif isinstance(value, Texture):
            packed.add_texture(pointer.name, offset, value, as_array)
        elif array is not None:
            packed.arrays[offset] = pointer, array


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, tuple):
        for index, each in enumerate(value):
            yield from _leaves(f"{name}[{index}]", each)
    else:
        yield name, value


def _forms(name: str, value: Any) -> list[bytes]:
    """The bytes of a number at each width that it may have."""
    if isinstance(value, TensorMap):
        return [value.data]
    if isinstance(value, Texture):
        return [bytes(HANDLE_BYTES)]
    if isinstance(value, np.generic | bool):
        return [np.array(value).tobytes()]
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            return [np.array(value).astype(f"f{size}").tobytes() for size in (2, 4, 8)]
    if isinstance(value, int) and -(2**63) <= value < 2**64:
        sizes = [size for size in (1, 2, 4, 8) if -(1 << 8 * size - 1) <= value < 1 << 8 * size]
        return [value.to_bytes(size, "little", signed=value < 0) for size in sizes]
    raise ArgumentError(f"`{name}` got {describe(value)}; a struct's member is an array, a number or a tuple")
