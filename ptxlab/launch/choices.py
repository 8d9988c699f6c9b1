"""A value for every parameter, from widgets, `--args`, shapes and defaults, or made up."""

from __future__ import annotations

import ast
import contextlib
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ptxlab.base.errors import ArgumentError, did_you_mean
from ptxlab.base.info import KernelInfo, Param
from ptxlab.launch import structs
from ptxlab.launch.arguments import cast_value, const_names, count_message, entry_params, takes_array, variable_param
from ptxlab.launch.casting import cast_array, cast_scalar
from ptxlab.launch.expressions import Names, evaluate, free_names, parse_call
from ptxlab.launch.inputs import DEFAULT_EXTENT, MAX_AXES, Fill, Recipe, refit
from ptxlab.launch.scope import Bindings, CycleError, Shape, extent_names, fits
from ptxlab.launch.shape import element_shape
from ptxlab.launch.structs import Packed
from ptxlab.launch.tensor_maps import MAP_BYTES
from ptxlab.ptx.tree import Function
from ptxlab.ptx.types import TYPES


@dataclass(frozen=True)
class Deferred:
    """An argument that mentions other parameters, and so has to wait for them."""

    text: str


def inputs_of(info: KernelInfo, values: Mapping[str, np.ndarray]) -> list[Param]:
    """The parameters, then the module's variables that the kernel uses. `values` holds a loaded module's, by symbol."""
    inputs = list(info.params)
    for variable in info.globals:
        if variable.used and (variable.space == "const" or variable.symbol in info.arrays):
            param = variable_param(variable)
            if values or variable.initial is not None or variable.space != "const" or param.type == "b8":
                value = values[variable.symbol] if values else variable.fresh()
                numbers = value.reshape(-1).view(TYPES[param.type or "b8"].dtype)
                param = replace(param, value=numbers.reshape([int(extent or 0) for extent in param.extents]))
            inputs.append(param)
    return inputs


def read_args(
    text: str, info: KernelInfo, inputs: list[Param], names: Names, to_host: Callable[[Any], Any]
) -> dict[str, Any]:
    """The values in `--args`, by parameter, but for the `const` ones."""
    params = {param.name for param in inputs}
    consts = const_names(info)

    def value(node: ast.expr) -> Any:
        code = ast.unparse(node)
        if any(name in params and name not in names for name in free_names(code)):
            return Deferred(code)
        return to_host(evaluate(code, "--args", names))

    call = parse_call(text, "--args")
    positional: list[Any] = []
    for node in call.args:
        if isinstance(node, ast.Starred):
            positional += map(to_host, evaluate(f"[{ast.unparse(node)}]", "--args", names))
        else:
            positional.append(value(node))
    if len(positional) > len(entry_params(info)):
        raise ArgumentError(f"--args: {count_message(info)}, and got {len(positional)}")
    pairs = [(param.name, given) for param, given in zip(entry_params(info), positional, strict=False)]
    for keyword in call.keywords:
        if keyword.arg is None:
            pairs += [(str(name), to_host(v)) for name, v in _unpacked(keyword, names).items() if name not in consts]
        elif keyword.arg not in consts:
            pairs.append((keyword.arg, value(keyword.value)))
    return _by_name(pairs, info, [param.name for param in inputs if param.kind != "const"])


def read_consts(text: str, consts: Collection[str], names: Names) -> dict[str, Any]:
    """The values in `--args` of the `const` parameters, which are needed before compiling."""
    given: dict[str, Any] = {}
    for keyword in parse_call(text, "--args").keywords if consts else ():
        if keyword.arg is None:
            given |= {name: value for name, value in _unpacked(keyword, names).items() if name in consts}
        elif keyword.arg in consts:
            given[keyword.arg] = evaluate(ast.unparse(keyword.value), "--args", names, given)
    return given


def _unpacked(keyword: ast.keyword, names: Names) -> dict[Any, Any]:
    return evaluate(f"{{{ast.unparse(keyword)}}}", "--args", names)


def _by_name(pairs: list[tuple[str, Any]], info: KernelInfo, known: list[str]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for name, value in pairs:
        if name not in known:
            hint = did_you_mean(name, known) or f"; it has {', '.join(known) or 'none'}"
            raise ArgumentError(f"--args: `{info.name}` has no parameter `{name}`{hint}")
        if name in given:
            raise ArgumentError(f"--args: `{name}` is given twice")
        if isinstance(value, Deferred) and name in free_names(value.text):
            raise ArgumentError(f"--args: `{name}` is not defined; define it first, or leave it out to have it made up")
        given[name] = value
    return given


def _require_few_axes(param: Param, axes: int) -> None:
    if axes > MAX_AXES:
        raise ArgumentError(f"`{param.name}` has {axes} axes, and the limit is {MAX_AXES}; merge some of them")


def _in_bytes(param: Param, value: Any) -> Any:
    """For a variable that counts as bytes, the value's own; a cast would take each number for one byte."""
    if not param.symbol or param.type != "b8":
        return value
    if param.layout is not None and isinstance(value, tuple | list | dict):
        return np.frombuffer(
            structs.pack(replace(param, size=param.layout.itemsize), value, lambda *_: None).data, np.uint8
        )
    if not isinstance(value, np.ndarray | np.generic) or value.dtype in (np.int64, np.float64):
        raise ArgumentError(
            f"`{param.name}` is bytes of no stated type; give it as np.array(..., np.float32) or the like"
        )
    return np.ascontiguousarray(value).reshape(-1).view(np.uint8)


def _member_array(param: Param, value: Any) -> np.ndarray | None:
    return cast_array(param, value) if isinstance(value, list) or np.ndim(value) > 0 else None


class Choices(Bindings):
    """`given` holds `--args`, and `overrides` what widgets have set since, oldest first."""

    def __init__(
        self,
        info: KernelInfo,
        entry: Function,
        inputs: list[Param],
        names: Names,
        given: Names,
        overrides: Names,
        recipe: Recipe,
    ) -> None:
        super().__init__(inputs, names)
        self.origins = dict.fromkeys(self.chosen, "const")
        self._declared = {param.name: v for param, v in zip(entry_params(info), entry.params, strict=False)}
        self._given = given
        self._overrides = overrides
        self._recipe = recipe
        self._raw: dict[str, Any] = {}

    def choose(self, param: Param) -> Any:
        supplied = param.name in self._overrides or param.name in self._given
        if supplied and param.guessed and takes_array(param, self._declared[param.name]):
            is_array = np.ndim(self._supplied(param)) > 0 or (param.kind == "array" and param.type is not None)
        else:
            is_array = param.kind == "array" and not self._needs_no_value(param)
        _require_few_axes(param, len(param.extents))
        value, self.origins[param.name] = self._array(param) if is_array else self._scalar(param)
        _require_few_axes(param, getattr(value, "ndim", 0))
        return value

    def _needs_no_value(self, param: Param) -> bool:
        """Whether `--args` has left out a parameter that the PTX never uses."""
        unused = param.type is None and param.kind != "bytes" and not (param.loaded or param.may_be_written)
        return unused and bool(self._given)

    def _origin(self, param: Param) -> str | None:
        if param.name in self._overrides:
            return "set"
        has_default = param.default is not None or (param.symbol and param.value is not None)
        return "--args" if param.name in self._given else "default" if has_default else None

    def _supplied(self, param: Param) -> Any:
        """What a widget, `--args` or the default says, before any cast."""
        if param.name not in self._raw:
            if param.name in self._overrides or param.name in self._given:
                value = self._overrides.get(param.name, self._given.get(param.name))
                if isinstance(value, Deferred):
                    value = evaluate(value.text, "--args", self.names, self)
            else:
                value = self.default(param)
            self._raw[param.name] = value
        return self._raw[param.name]

    def _scalar(self, param: Param) -> tuple[np.generic | Packed, str]:
        origin = self._origin(param)
        # An array set in a widget is newer than `--args`, so its shape comes first.
        for source in {"set": (), "--args": ("set",)}.get(origin or "", ("set", "--args")):
            if (solved := self._from_shapes(param, source)) is not None:
                return cast_scalar(param, solved), "shape"
        if origin is not None:
            if param.symbol:
                return cast_scalar(param, self._supplied(param)), origin
            return cast_value(param, self._declared[param.name], self._supplied(param), _member_array), origin
        if (solved := self._from_shapes(param, "default")) is not None:
            return cast_scalar(param, solved), "shape"
        if param.kind == "bytes" and param.layout is not None and not param.layout.names:  # a functor or a tag
            return np.void(bytes(param.size)), "made up"
        if param.type is None:
            if self._needs_no_value(param):
                return cast_scalar(param, 0), "made up"
            raise self._ask(param)
        is_extent = param.bounds_index or any(param.name in extent_names(p) for p in self.params.values())
        return cast_scalar(param, DEFAULT_EXTENT if is_extent else self._recipe.scalar(param)), "made up"

    def _from_shapes(self, scalar: Param, origin: str) -> int | None:
        order = [*reversed(list(self._overrides)), *self.params]
        shapes: list[tuple[Param, Shape]] = []
        for param in (self.params[name] for name in dict.fromkeys(order)):
            related = (scalar.bounds_index and not param.symbol) or scalar.name in extent_names(param)
            if param.kind == "array" and related and self._origin(param) == origin:
                with contextlib.suppress(CycleError):
                    if not isinstance(self._supplied(param), Fill):
                        shapes.append((param, element_shape(param, self._cast(param))))
        if scalar.bounds_index:
            return max((math.prod(shape) for _, shape in shapes if shape), default=None)
        return self.solve(scalar.name, shapes)

    def _cast(self, param: Param) -> np.ndarray:
        array = self._raw[param.name] = cast_array(param, _in_bytes(param, self._supplied(param)))
        return array.reshape(-1) if param.name in self._overrides and len(param.extents) == 1 and array.ndim else array

    def _array(self, param: Param) -> tuple[np.ndarray, str]:
        origin = self._origin(param)
        if origin is None or isinstance(self._supplied(param), Fill):
            if param.type is None:
                raise self._ask(param)
            fill = self._recipe.fill(param) if origin is None else self._supplied(param)
            return fill.make(param, self._shape(param, ())), origin or "made up"
        array = self._cast(param)
        if not array.ndim:
            return refit(param.name, array, self._shape(param, ())), origin
        if param.extents and not fits(array.shape, self.extents(param)):
            shape = self._shape(param, array.shape)
            if array.size == math.prod(shape) and (origin == "set" or array.ndim == 1):
                return array.reshape(shape), origin
            if param.symbol and array.ndim == 1 and array.size <= math.prod(shape):  # as cudaMemcpyToSymbol may
                return np.pad(array, (0, math.prod(shape) - array.size)).reshape(shape), origin
            if self._follows_widgets(param) and not param.symbol:
                return refit(param.name, array, shape), "resized"
            self.check_shape(param, array.shape)
        return array, origin

    def _follows_widgets(self, param: Param) -> bool:
        """Whether a widget has since changed something that the array's extents may depend on."""
        order = list(self._overrides)
        later = order[order.index(param.name) + 1 :] if param.name in order else order
        return bool(later)

    def _shape(self, param: Param, given: Shape) -> Shape:
        if not param.extents:
            counts = [max(0, self[p.name]) for p in self.params.values() if p.bounds_index]
            return (max(counts if counts and param.follows_bound else [self._recipe.length, *counts]) * param.lanes,)
        free = given if len(given) == len(param.extents) else (self._recipe.length,) * len(param.extents)
        return tuple(n if extent is None else extent for n, extent in zip(free, self.extents(param), strict=True))

    def _ask(self, param: Param) -> ArgumentError:
        if param.size == MAP_BYTES if param.layout is None else structs.is_tensor_map(param.layout):
            return ArgumentError(
                f"no value is made up for `{param.name}`; if it is a `CUtensorMap`, give it with --args, "
                f'as in --args "{param.name}=ptxlab.tensor_map(np.zeros((64, 64), np.float32), (8, 32))"'
            )
        if param.layout is not None:
            names = ", ".join(param.layout.names or ())
            return ArgumentError(
                f"`{param.name}` is a struct ({names}), and none is made up; "
                f'give it with --args, as in --args "{param.name}={structs.example(param.layout)}"'
            )
        example = "np.zeros(64, np.float32)" if param.kind != "bytes" else f"bytes({param.size})"
        what = "what it points to" if param.kind == "array" else "what it holds"
        return ArgumentError(
            f"no value can be made up for `{param.name}`, since the PTX does not show {what}; "
            f'give it with --args, as in --args "{param.name}={example}"'
        )
