"""`ptxlab.from_triton`. Triton binds, specialises and compiles as it would for a GPU, and ptxlab runs the PTX."""

from __future__ import annotations

import contextlib
import math
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ptxlab import gpu
from ptxlab.adapters.common import Adapted, Call, as_array, kernel_of, memory_of, require, source_of
from ptxlab.adapters.pointer_tables import Table
from ptxlab.base.errors import ArgumentError, BackendError, CompileError
from ptxlab.launch.casting import describe
from ptxlab.launch.tensor_maps import ELEMENTS, FIELDS, SWIZZLES, TensorMap, encode
from ptxlab.ptx.constants import WARP_SIZE
from ptxlab.ptx.header import target_number
from ptxlab.ptx.types import TYPES
from ptxlab.runtime.compiled import CompiledKernel

_SCALARS = {"u1": "u8", "i1": "u8", "fp16": "f16", "fp32": "f32", "fp64": "f64"}
_ALIGNMENT = 16


class _Tensor:
    """An array as Triton's binder sees one: a type, and an address that is a multiple of 16 or is not."""

    memory: Any

    def __init__(self, name: str, value: Any, dtype: Any) -> None:
        if "float8" in str(getattr(value, "dtype", "")):  # which NumPy and PTX know only as bytes
            bytes_ = np.uint8 if isinstance(value, np.ndarray) else sys.modules["torch"].uint8
            value, dtype = value.view(bytes_), dtype or value.dtype
        array = as_array(name, value)
        if isinstance(value, list) and value and not any(map(np.isscalar, value)):
            self.memory = Table([_Tensor(f"{name}[{at}]", each, None).memory for at, each in enumerate(value)])
            self.dtype, self.address = np.dtype(np.int64), 0
        elif array is None and (found := gpu.device_array(value)) is not None:
            self.memory, self.dtype, self.address = value, dtype or found[1], found[0].address
        elif array is not None:
            self.memory, self.dtype = memory_of(name, array), dtype or array.dtype.newbyteorder("=")
            self.address = array.__array_interface__["data"][0]
        else:
            raise ArgumentError(f"`{name}` is {describe(value)}; pass a NumPy array or a PyTorch tensor")

    def data_ptr(self) -> int:
        return self.address


class TritonKernel(Adapted):
    default_arch = "sm_80"

    def __init__(self, function: Any, *settings: Any) -> None:
        from triton.runtime.jit import JITFunction

        self._wrappers = []  # `autotune` and `heuristics`, from the outside in
        while not isinstance(function, JITFunction):
            if type(function).__name__ == "InterpretedFunction":
                raise ArgumentError("TRITON_INTERPRET is set, so Triton compiles nothing; unset it, and restart Python")
            if not hasattr(function, "arg_names"):
                raise ArgumentError(f"from_triton takes a function under @triton.jit, and got {describe(function)}")
            self._wrappers.append(function)
            function = function.fn
        super().__init__(function.__name__, *settings)
        self._function = function
        self._compiled: dict[str, tuple[Any, CompiledKernel]] = {}

    def _prepare(self, shape: Any, args: Sequence[Any], named: dict[str, Any]) -> Call:
        from triton.backends.compiler import GPUTarget
        from triton.compiler import make_backend
        from triton.runtime.jit import create_function_from_signature

        function, target = self._function, GPUTarget("cuda", target_number(self._target()), WARP_SIZE)
        for wrapper in self._wrappers:
            named = _configured(wrapper, args, named)
        named.setdefault("debug", bool(function.debug))
        backend = make_backend(target)
        bind = create_function_from_signature(function.signature, function.params, backend)
        try:
            given = function.signature.bind(*args, **{k: v for k, v in named.items() if k in function.arg_names})
            given.apply_defaults()
            constant = {each.name for each in function.params if each.is_constexpr}
            seen = {k: v if k in constant else _for_binder(k, v) for k, v in given.arguments.items()}
            _share_misalignment(list(_leaves(tuple(seen.values()))))
            bound, kinds, options = bind(**seen, **{k: v for k, v in named.items() if k not in seen})
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "TRITON_DEFAULT_FP_FUSION is unset")  # about a later release
                options, signature, constants, attributes = function._pack_args(backend, named, bound, kinds, options)
        except (TypeError, KeyError) as error:
            raise ArgumentError(f"`{self.name}`: {error.args[0]}") from None
        key = repr((target, kinds, options))
        compiled = self._compiled[key][0] if key in self._compiled else None
        compiled = compiled or _compile(function, signature, constants, attributes, target, options)
        about, grid = compiled.metadata, shape(given.arguments) if callable(shape) else shape
        if not isinstance(grid, tuple | list) or not 1 <= len(grid) <= 3:
            raise ArgumentError(
                f"the grid is a tuple such as (4,), or a function that gives one, and got {describe(grid)}"
            )
        maps = iter(getattr(about, "tensordesc_meta", None) or ())
        words = [word for name in signature for word in _flatten(name, signature[name], bound[name], maps)]
        for name in ("global_scratch", "profile_scratch"):
            size = getattr(about, f"{name}_size", 0) * about.num_ctas * math.prod(grid)
            words.append((name, np.zeros(size, np.uint8) if size else np.uint64(0)))
        if key not in self._compiled:
            self._compiled[key] = compiled, _kernel(compiled.asm["ptx"], function, words)
        launch = {
            "grid": (grid[0] * about.num_ctas, *grid[1:]),
            "cluster": about.num_ctas if about.num_ctas > 1 else None,
            "block": about.num_warps * WARP_SIZE,
            "shared": about.shared,
            "cooperative": about.launch_cooperative_grid,
        }
        return Call(self._compiled[key][1], [value for _, value in words], launch, is_empty=0 in grid)


def from_triton(
    function: Any,
    arch: str | None = None,
    *,
    backend: str = "auto",
    check: bool = True,
    timeout: float | None = 10.0,
    schedule: int | None = None,
) -> Adapted:
    """A `@triton.jit` function, to be called as `kernel[grid](*args, **meta)` on NumPy arrays or PyTorch tensors.

    `arch` is the target: by default the GPU's, or sm_80 where there is none. The rest is as for `Kernel.launch`.
    """
    require("triton", "triton")
    return TritonKernel(function, arch, backend, check, timeout, schedule)


def _configured(wrapper: Any, args: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
    """The simulator has no speed to tune for, so `autotune` gets its first configuration that suits the call."""
    positional = dict(zip(wrapper.arg_names, args, strict=False))
    if not hasattr(wrapper, "configs"):
        for name, heuristic in wrapper.values.items():
            named = {**named, name: heuristic({**positional, **named})}
        return named
    wrapper.nargs = positional
    try:
        configs = wrapper.prune_configs(named) if len(wrapper.configs) > 1 else wrapper.configs
    finally:
        wrapper.nargs = None
    suited = (each for each in configs if all(named.get(k, v) == v for k, v in each.all_kwargs().items()))
    config = next(suited, configs[0])
    named = {**config.all_kwargs(), **named}
    if config.pre_hook is not None:
        config.pre_hook({**positional, **named})
    return named


def _for_binder(name: str, value: Any) -> Any:
    if isinstance(value, tuple):
        parts = [_for_binder(f"{name}[{at}]", each) for at, each in enumerate(value)]
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    if isinstance(value, np.generic):
        return value.item()
    if type(value).__name__ == "TensorWrapper":  # from `triton.reinterpret`
        return _Tensor(name, value.base, value.dtype)
    if isinstance(value, list) or hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__"):
        return _Tensor(name, value, None)
    return value


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        yield from (leaf for each in value for leaf in _leaves(each))
    else:
        yield value


def _share_misalignment(values: list[Any]) -> None:
    """Arrays that overlap get one buffer, which starts where the first does. So none is aligned unless all are."""
    tensors = [each for each in values if isinstance(each, _Tensor) and isinstance(each.memory, np.ndarray)]
    for crooked in [each for each in tensors if each.address % _ALIGNMENT]:
        for each in tensors:
            each.address |= np.may_share_memory(crooked.memory, each.memory)


def _flatten(name: str, kind: Any, value: Any, maps: Iterator[dict[str, Any]]) -> Iterator[tuple[str, Any]]:
    """The parameters that an argument has in the PTX: arrays and NumPy scalars."""
    if isinstance(kind, tuple):
        names = [f"{name}.{each}" for each in getattr(kind, "_fields", ())] or [
            f"{name}[{at}]" for at in range(len(kind))
        ]
        for part in zip(names, kind, value, strict=True):
            yield from _flatten(*part, maps)
    elif kind.startswith("*"):
        yield name, value.memory if isinstance(value, _Tensor) else _scalar("u64", value or 0)
    elif kind.startswith("tensordesc"):
        yield from _descriptor(name, value, next(maps, None))
    elif kind != "constexpr":
        yield name, _scalar(kind, value)


def _descriptor(name: str, value: Any, layout: dict[str, Any] | None) -> Iterator[tuple[str, Any]]:
    """From sm_90 on it is a tensor map, and before that a pointer with all that a map would hold."""
    memory, numbers = _Tensor(name, value.base, None).memory, []
    if layout is None:
        flags = [("u1", value.padding == "nan"), ("u1", value.round_f32_to_tf32)]
        numbers = [*(("i64", each) for each in (*value.shape, *value.strides)), *flags]
    yield name, memory if layout is None else _tensor_map(name, value, memory, layout)
    numbers += [*(("i32", each) for each in value.shape), *(("i64", each) for each in value.strides)]
    yield from ((f"{name}.{at}", _scalar(*each)) for at, each in enumerate(numbers))


def _tensor_map(name: str, value: Any, memory: Any, layout: dict[str, Any]) -> TensorMap:
    if layout["fp4_padded"] or layout.get("is_im2col"):
        raise BackendError(f"`{name}` is a descriptor of padded fp4 or for im2col, which ptxlab cannot pass")
    dtype = np.dtype(f"{'f' if 'f' in ELEMENTS[layout['elem_type']] else 'u'}{layout['elem_size']}")
    strides = tuple(stride * dtype.itemsize for stride in value.strides)
    swizzle, box = SWIZZLES[layout["swizzle"]], tuple(layout["block_size"])
    fields = np.frombuffer(encode(dtype, tuple(value.shape), strides, 0, box, swizzle, value.padding), FIELDS).copy()
    fields["elemtype"] = ELEMENTS.index("tf32") if value.round_f32_to_tf32 else layout["elem_type"]
    return TensorMap(memory, fields.tobytes())


def _scalar(kind: str, value: Any) -> Any:
    return np.array(value).astype(TYPES[_SCALARS.get(kind, kind.replace("i", "s"))].dtype)[()]


def _kernel(ptx: str, function: Any, words: list[tuple[str, Any]]) -> CompiledKernel:
    # LLVM counts each line of an inline `asm` as one more of the source's, which would blame a load on a later line.
    ptx = re.sub(r"(?s)// begin inline asm.*?// end inline asm", lambda asm: re.sub(r"\s*\.loc\s.*", "", asm[0]), ptx)
    file = re.search(r'\.file\s+1\s+"(.*)"', ptx)  # Triton's cache may have it from a twin in another file
    return kernel_of(ptx, function.fn, file[1] if file else "", "triton", words)


def _compile(function: Any, signature: Any, constants: Any, attributes: Any, target: Any, options: Any) -> Any:
    import triton
    from triton.compiler import ASTSource, CompilationError
    from triton.experimental.gluon._runtime import GluonASTSource
    from triton.runtime.errors import PTXASError

    source_class = GluonASTSource if function.is_gluon() else ASTSource
    try:
        with _aimed_at(target):
            return triton.compile(source_class(function, signature, constants, attributes), target, vars(options))
    except CompilationError as error:
        source, line = source_of(function.fn), getattr(error.node, "lineno", None)
        line = line and line + function.def_file_line_number - 1
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
            if isinstance(cause, CompilationError) and cause.src and source.count(cause.src) == 1:  # in a helper
                line = source.count("\n", 0, source.index(cause.src)) + getattr(cause.node, "lineno", 1)
        message = getattr(cause, "error_message", None) or (str(cause) if cause is not error else "")
        raise CompileError(message or str(error), line, source=source) from None
    except PTXASError as error:
        reason = "".join(re.findall(r"error +: (.*)", str(error))[:1])
        message = f"ptxas refuses what Triton makes of this kernel for sm_{target.arch}: {reason or error}"
        raise CompileError(message, function.def_file_line_number, source=source_of(function.fn)) from None
    except RuntimeError as error:
        message = f"Triton's compiler fails on this kernel ({error}), and has said why on standard error"
        raise CompileError(message, function.def_file_line_number, source=source_of(function.fn)) from error


@contextlib.contextmanager
def _aimed_at(target: Any) -> Iterator[None]:
    """Kernels may ask which target they are compiled for, and Triton asks its driver, of which there may be none."""
    from triton.runtime import driver

    before = driver._active
    driver.set_active(SimpleNamespace(get_current_target=lambda: target))
    try:
        yield
    finally:
        driver._active = before
