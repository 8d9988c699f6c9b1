"""The arguments of `Kernel.launch`, held against the kernel's parameters."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from ptxlab.base.errors import ArgumentError
from ptxlab.base.info import KernelInfo, ModuleVariable, Param
from ptxlab.launch.casting import cast_scalar, describe, is_bits, spell
from ptxlab.launch.dlpack import EXPORT_ERRORS, host_array
from ptxlab.launch.expressions import Names
from ptxlab.launch.plan import Argument, DeviceMemory, Pointer, Structure
from ptxlab.launch.scope import Bindings, declaration
from ptxlab.launch.shape import element_shape
from ptxlab.launch.structs import HANDLE_BYTES, AsArray, Packed, example, pack
from ptxlab.launch.tensor_maps import MAP_BYTES, TensorMap
from ptxlab.launch.textures import Texture
from ptxlab.ptx.layout import scalar_type, size_of
from ptxlab.ptx.tree import Function, Variable
from ptxlab.ptx.types import TYPES


class DeviceArray(NamedTuple):
    memory: DeviceMemory
    dtype: np.dtype
    shape: tuple[int, ...]


Array = np.ndarray | DeviceArray
FindDeviceArray = Callable[[object], tuple[DeviceMemory, np.dtype, tuple[int, ...]] | None]


@dataclass
class Arguments:
    """What a launch is given. Arrays, wherever they are passed, stand in `arrays`."""

    values: dict[str, bytes | Packed] = field(default_factory=dict)  # the other parameters
    arrays: dict[str, Array] = field(default_factory=dict)
    params: dict[str, Param] = field(default_factory=dict)  # what each array is given for

    def add(self, param: Param, value: Array | Packed | np.generic) -> None:
        if param.symbol and isinstance(value, np.generic):
            value = np.array(value)
        if isinstance(value, np.ndarray | DeviceArray):
            self.arrays[param.name], self.params[param.name] = value, param
        else:
            self.values[param.name] = value if isinstance(value, Packed) else value.tobytes()
        for member, array in value.arrays.values() if isinstance(value, Packed) else ():
            self.add(member, array)

    def argument(self, name: str, pointers: Mapping[str, Pointer]) -> Argument:
        value = self.values[name] if name in self.values else pointers[name]
        if isinstance(value, Packed):
            inside = {at: pointers[each.name] for at, (each, _) in value.arrays.items()}
            return Structure(bytes(value.data), inside, tuple(value.maps), value.textures, value.in_memory)
        return value

    @property
    def bytes_moved(self) -> int:
        total = 0
        for name, array in self.arrays.items():
            param = self.params[name]
            passes = 0 if param.symbol else 2 if param.atomic else (param.loaded + param.stored) or param.address_taken
            total += passes * math.prod(array.shape) * array.dtype.itemsize
        return total

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the arrays that a default launch may cover."""
        passed = (param for param in self.params.values() if not param.symbol)
        return {param.name: element_shape(param, self.arrays[param.name]) for param in passed}


def variable_param(variable: ModuleVariable) -> Param:
    """A module's variable as a parameter of the launch. One that is not all numbers of one type counts as bytes."""
    type_, is_constant = (variable.is_typed and scalar_type(variable.dtype)) or TYPES["b8"], variable.space == "const"
    parts = variable.dtype.base.itemsize // type_.size
    shape = variable.dtype.shape + (parts,) * (parts > 1)
    kind: Literal["array", "scalar"] = "array" if shape or not is_constant else "scalar"
    extents = tuple(map(str, shape or (1,))) if kind == "array" else ()
    layout = variable.dtype if type_.name == "b8" and variable.dtype.base.names else None
    return Param(variable.name, kind, type_.name, extents, loaded=True, layout=layout, symbol=variable.symbol)


def entry_params(info: KernelInfo) -> list[Param]:
    return [param for param in info.params if param.kind != "const"]


def const_names(info: KernelInfo) -> list[str]:
    return [param.name for param in info.params if param.kind == "const"]


def check_arguments(
    info: KernelInfo,
    entry: Function,
    values: Sequence[object],
    names: Names,
    find_device_array: FindDeviceArray,
    variables: Mapping[str, np.ndarray],
) -> Arguments:
    """Check the positional `values`, and work out the scalars left off their end. `variables` are by symbol."""
    params = entry_params(info)
    if len(values) > len(params):
        raise ArgumentError(f"{count_message(info)}, and got {len(values)}{_const_hint(info)}")
    scope = _Passed(info, names)

    def as_array(param: Param, value: object) -> Array | None:
        array = _as_array(param, value, find_device_array)
        if array is not None:
            _check_dtype(info, param, array.dtype)
        return array

    for param, declared, value in zip(params, entry.params, values, strict=False):
        array = as_array(param, value) if takes_array(param, declared) else None
        if array is not None:
            scope.arrays[param.name] = array
        scope.chosen[param.name] = cast_value(param, declared, value, as_array) if array is None else array
    arguments = Arguments()
    for variable in info.globals if variables else ():  # first, so that their addresses are the same in each launch
        array = variables[variable.symbol]
        arguments.add(variable_param(variable), array.copy() if variable.space == "const" else array)
    for param in params:
        arguments.add(param, scope.value(param.name))
    for name, array in scope.arrays.items():
        scope.check_shape(scope.params[name], array.shape)
    return arguments


def count_message(info: KernelInfo) -> str:
    names = [param.name for param in entry_params(info)]
    return f"`{info.name}` takes {len(names)} argument{'s' * (len(names) != 1)} ({', '.join(names)})"


def takes_array(param: Param, declared: Variable) -> bool:
    wide = declared.type in ("u64", "s64", "b64") and not declared.shape
    return param.kind == "array" or (param.guessed and wide)


def cast_value(param: Param, declared: Variable, value: Any, as_array: AsArray) -> np.generic | Packed:
    """A value that travels in the parameter itself."""
    if isinstance(value, Texture):
        if size_of(declared) != HANDLE_BYTES or param.extents:
            raise ArgumentError(f"`{param.name}` got a {value.sampling}, but is no `cudaTextureObject_t` or u64")
        packed = Packed(bytearray(HANDLE_BYTES))
        packed.add_texture(param.name, 0, value, as_array)
        return packed
    if isinstance(value, TensorMap) and param.guessed and takes_array(param, declared):
        packed = Packed(bytearray(MAP_BYTES), in_memory=True)
        packed.add_map(param.name, 0, value, as_array)
        return packed
    if isinstance(value, TensorMap) and (param.kind, param.size) != ("bytes", MAP_BYTES):
        raise ArgumentError(
            f"`{param.name}` got a tensor map, so declare it `const __grid_constant__ CUtensorMap`, "
            f"or in PTX `.param .align 64 .b8 {param.name}[{MAP_BYTES}]`"
        )
    if param.kind == "bytes":
        return (
            pack(param, value, as_array)
            if isinstance(value, tuple | dict | TensorMap)
            else _cast_structure(param, value)
        )
    if param.kind == "array":
        if param.extents or not isinstance(value, int | np.integer):
            dtype = spell(TYPES[param.type or "f32"].dtype)
            raise ArgumentError(
                f"`{param.name}` is an array, and got {describe(value)}; pass one, such as np.array(..., {dtype})"
            )
        return cast_scalar(replace(param, type="u64"), value)  # a raw address, or 0 for none
    bits = param.guessed and declared.type.startswith("b") and isinstance(value, np.generic)
    return value if bits and value.itemsize == TYPES[declared.type].size else cast_scalar(param, value)


class _Passed(Bindings):
    def __init__(self, info: KernelInfo, names: Names) -> None:
        super().__init__(info.params, names)
        self.info = info
        self.arrays: dict[str, Array] = {}

    def choose(self, param: Param) -> np.generic:
        if param.kind == "scalar":
            solved = self.solve(param.name, [(self.params[name], array.shape) for name, array in self.arrays.items()])
            if solved is not None or param.default is not None:
                return cast_scalar(param, self.default(param) if solved is None else solved)
        why = ", and neither an array's shape nor a default gives it" if param.kind == "scalar" else ""
        raise ArgumentError(f"{count_message(self.info)}: `{param.name}` is missing{why}")


def _const_hint(info: KernelInfo) -> str:
    consts = const_names(info)
    return f"; a const is set with .specialize({consts[0]}=...)" if consts else ""


def _as_array(param: Param, value: Any, find_device_array: FindDeviceArray) -> Array | None:
    if isinstance(value, np.ndarray):
        return None if value.ndim == 0 and param.kind == "scalar" else np.asarray(value)
    if isinstance(value, int | float | np.generic):
        return None
    try:
        found = find_device_array(value)
    except ArgumentError as error:
        raise ArgumentError(f"`{param.name}`: {error}") from None
    if found is not None:
        return DeviceArray(*found)
    try:  # other libraries' host arrays, where NumPy can share their memory
        if hasattr(value, "__dlpack__"):
            return host_array(value)
        return np.asarray(value) if hasattr(value, "__array_interface__") else None
    except (*EXPORT_ERRORS, ArgumentError) as error:
        raise ArgumentError(f"`{param.name}` cannot be read as a NumPy array: {error}") from None


def _check_dtype(info: KernelInfo, param: Param, dtype: np.dtype) -> None:
    if dtype.hasobject or dtype.kind in "UT":
        raise ArgumentError(f"`{param.name}` is an array of {dtype}, which a kernel cannot use; pass numbers")
    if param.type is None:
        return
    type_ = TYPES[param.type]
    wanted = type_.dtype
    if param.guessed:
        # Any dtype may be meant, but hardly the two that NumPy picks unasked, where the code reads narrower floats.
        if type_.kind == "f" and type_.size < 8 and dtype in (np.int64, np.float64):
            raise ArgumentError(
                f"the kernel uses `{param.name}` as {type_}, and its dtype is {dtype}; convert it first with "
                f".astype({spell(wanted)}), or pass .view({spell(wanted)}) if its bits are meant"
            )
        return
    if dtype == wanted or (not dtype.isnative and dtype.newbyteorder() == wanted):
        return
    either_sign = info.language == "cuda" and type_.is_integer and (dtype.kind in "iu" or param.aliased)
    if dtype.itemsize != type_.size or not (is_bits(type_) or either_sign):
        declared = declaration(param) if param.extents else f"a pointer to {type_}"
        raise ArgumentError(
            f"`{param.name}` is declared {declared}, so its dtype must be {wanted}, not {dtype}; "
            f"convert it first: {param.name} = {param.name}.astype({spell(wanted)})"
        )


def _cast_structure(param: Param, value: Any) -> np.generic:
    if isinstance(value, bytes | bytearray):
        value = np.frombuffer(value, np.uint8)
    if param.size == MAP_BYTES and isinstance(value, np.ndarray) and value.nbytes != MAP_BYTES:
        raise ArgumentError(
            f"`{param.name}` got an array; if it is a `CUtensorMap`, pass ptxlab.tensor_map(array, box)"
        )
    if not isinstance(value, np.generic | np.ndarray) or value.dtype.hasobject:
        raise ArgumentError(
            f"`{param.name}` is a structure of {param.size} bytes, and got {describe(value)}; "
            f"pass a tuple of its members, such as {'(y, 4)' if param.layout is None else example(param.layout)}, "
            "or a structured NumPy scalar"
        )
    if value.nbytes != param.size:
        raise ArgumentError(
            f"`{param.name}` is a structure of {param.size} bytes, and got {value.nbytes}; "
            "match the fields, and make the dtype with align=True to pad it as C does"
        )
    native = value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))
    return native if isinstance(native, np.generic) else np.void(native.tobytes())
