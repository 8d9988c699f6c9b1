"""`ptxlab.from_numba`. Numba types and compiles as it would for a GPU, and ptxlab runs the PTX."""

from __future__ import annotations

import ast
import contextlib
import enum
import importlib
import inspect
import math
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from ptxlab.adapters.common import Adapted, Call, Launcher, as_array, kernel_of, memory_of, require, source_of
from ptxlab.base.errors import ArgumentError, BackendError, CompileError
from ptxlab.base.info import KernelInfo
from ptxlab.launch.casting import describe
from ptxlab.ptx.header import target_number
from ptxlab.ptx.types import TYPES, type_name
from ptxlab.runtime.compiled import CompiledKernel

_FORALL_BLOCK = 256  # where Numba would ask the GPU for the size that fills it best
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


class NumbaKernel(Adapted):
    _example = "grid, block"

    def __init__(self, function: Any, *settings: Any) -> None:
        self._options = getattr(function, "targetoptions", {})
        self._function = getattr(function, "py_func", function)
        if type(function).__name__ == "FakeCUDAKernel":
            raise ArgumentError("NUMBA_ENABLE_CUDASIM is set, so Numba compiles nothing; unset it, and restart Python")
        if not inspect.isfunction(self._function) or self._options.get("device"):
            what = "a device function" if self._options.get("device") else describe(function)
            raise ArgumentError(f"from_numba takes a kernel under @cuda.jit, and got {what}")
        for option in ("link", "extensions"):
            if self._options.get(option):
                raise BackendError(f"ptxlab does not run a Numba kernel that has `{option}=`; leave that out")
        super().__init__(self._function.__name__, *settings)
        self._compiled: dict[object, CompiledKernel] = {}

    def forall(self, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0) -> Launcher:
        """At least `ntasks` threads, in blocks of `tpb`."""
        block = tpb or _FORALL_BLOCK
        return self[-(-ntasks // block), block, stream, sharedmem]

    def _prepare(self, shape: Any, args: Sequence[Any], named: dict[str, Any]) -> Call:
        from numba.cuda.typing.typeof import typeof

        if not isinstance(shape, tuple) or not 2 <= len(shape) <= 4 or (*shape, 0)[2] not in (0, None):
            raise ArgumentError(f"write {self.name}[grid, block](...), or {self.name}[grid, block, 0, shared](...)")
        try:
            given = inspect.signature(self._function).bind(*args, **named)
        except TypeError as error:
            raise ArgumentError(f"`{self.name}`: {error}") from None
        given.apply_defaults()
        values = {name: _on_host(name, value) for name, value in given.arguments.items()}
        words = [word for name, value in values.items() for word in _flatten(name, value)]
        key = self._target(), tuple(map(typeof, values.values()))
        if key not in self._compiled:
            file = self._function.__code__.co_filename
            self._compiled[key] = kernel = kernel_of(self._compile(*key), self._function, file, "numba", words)
            _name_shared_arrays(kernel.info, self._function)
        launch = {"grid": shape[0], "block": shape[1], "shared": (*shape, 0, 0)[3], "cooperative": False}
        return Call(self._compiled[key], [value for _, value in words], launch)

    def _compile(self, arch: str, types: tuple[Any, ...]) -> str:
        capability = divmod(target_number(arch), 10)
        try:
            with _aimed_at(capability):
                ptx = _ptx_of(self._function, types, capability, self._options)
        except Exception as error:
            if not type(error).__module__.startswith("numba") and not isinstance(error, TypeError):
                raise
            raise _compile_error(error, self._function) from None
        if linked := re.search(r"\.extern \.func\s+(?:\([^()]*\)\s*)?(?!(?:vprintf|__assertfail)\b)(\w+)", ptx):
            raise BackendError(
                f"`{self.name}` calls `{linked[1]}`, which Numba would link in and ptxlab cannot; "
                "do without grid groups, and without arithmetic in float16"
            )
        return ptx


def from_numba(
    function: Any,
    arch: str | None = None,
    *,
    backend: str = "auto",
    check: bool = True,
    timeout: float | None = 10.0,
    schedule: int | None = None,
) -> NumbaKernel:
    """A `@cuda.jit` kernel, to be called as `kernel[grid, block](*args)` on NumPy arrays or PyTorch CPU tensors.

    `arch` is the target: by default the GPU's, or sm_75 where there is none. The rest is as for `Kernel.launch`.
    """
    require("numba_cuda", "numba-cuda")
    return NumbaKernel(function, arch, backend, check, timeout, schedule)


def _ptx_of(function: Any, types: tuple[Any, ...], capability: tuple[int, int], options: dict[str, Any]) -> str:
    """The steps of Numba's `compile_ptx`, with one more for exceptions."""
    from numba import void

    from ptxlab.adapters.numba_exceptions import fail_on_exceptions

    compiler: Any = importlib.import_module("numba.cuda.compiler")  # whose names a type checker cannot see
    fastmath = options.get("fastmath", False)
    with compiler.global_compiler_lock:
        compiled = compiler.compile_cuda(
            function,
            None,
            types,
            debug=bool(options.get("debug")),  # with which a division by zero raises
            lineinfo=True,
            fastmath=fastmath,
            nvvm_options={"fastmath": fastmath, "opt": 3 if options.get("opt", True) else 0},
            cc=capability,
        )
        if compiled.signature.return_type != void:
            raise TypeError("a kernel cannot return a value; write it to an array")
        kernel = compiled.library.get_function(compiled.fndesc.llvm_func_name)
        fail_on_exceptions(kernel, compiled)
        compiler.kernel_fixup(kernel, debug=False)
        compiler.nvvm.set_launch_bounds(kernel, options.get("launch_bounds"))
        return compiled.library.get_asm_str(cc=capability)


def _on_host(name: str, value: Any) -> Any:
    if isinstance(value, tuple) and not hasattr(value, "_fields"):
        return tuple(_on_host(f"{name}[{at}]", each) for at, each in enumerate(value))
    return value if (array := as_array(name, value)) is None else array


def _flatten(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The parameters that an argument has in the PTX: arrays and NumPy scalars."""
    if isinstance(value, np.ndarray):
        head = {"meminfo": 0, "parent": 0, "size": value.size, "itemsize": value.itemsize}
        tail = {f"{what}[{axis}]": n for what in ("shape", "strides") for axis, n in enumerate(getattr(value, what))}
        yield from ((f"{name}.{part}", np.int64(number)) for part, number in head.items())
        yield name, memory_of(name, value)
        yield from ((f"{name}.{part}", np.int64(number)) for part, number in tail.items())
    elif isinstance(value, tuple):
        for at, each in enumerate(value):
            yield from _flatten(f"{name}[{at}]", each)
    elif isinstance(value, enum.Enum):
        yield from _flatten(name, value.value)
    elif isinstance(value, complex | np.complexfloating):
        yield from _flatten(name, (value.real, value.imag))
    elif isinstance(value, int | float | np.generic) and (kind := np.array(value).dtype.kind) in "biufmM":
        yield name, np.array(value).view({"b": "u1", "m": "i8", "M": "i8"}.get(kind, np.array(value).dtype))[()]
    else:
        raise ArgumentError(f"`{name}` is {describe(value)}; pass a number, a NumPy array, a CPU tensor or a tuple")


@contextlib.contextmanager
def _aimed_at(capability: tuple[int, int]) -> Iterator[None]:
    """Numba compiles the device functions that a kernel calls for the current GPU, of which there may be none."""
    from numba.cuda import dispatcher

    before = dispatcher.get_current_device
    dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=capability)
    try:
        yield
    finally:
        dispatcher.get_current_device = before


def _compile_error(error: Exception, function: Callable[..., Any]) -> CompileError:
    text, own = _COLOURS.sub("", str(error)), function.__code__.co_filename.replace("\\", "/").rpartition("/")[2]
    line = re.search(rf'{re.escape(own)}", line (\d+)', text)
    told = re.split(r'\n\s*(?:File "|During: )', re.sub(r"^Failed in .*\n", "", text))[0].strip()
    return CompileError(told or text, int(line[1]) if line else None, source=source_of(function))


def _name_shared_arrays(info: KernelInfo, function: Callable[..., Any]) -> None:
    """Numba numbers them in the order of the source, and declares them as bytes."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):
        return
    calls = sorted(
        (each.lineno, ast.unparse(each.targets[0]), ast.unparse(each.value).partition("(")[2])
        for each in ast.walk(tree)
        if isinstance(each, ast.Assign) and re.match(r"[\w.]*shared\.array\(", ast.unparse(each.value))
    )
    numbered = {symbol: re.search(r"_cudapy_smem(?:_(\d+))?", symbol) for symbol in info.arrays}
    symbols = sorted((int(found[1] or 0), symbol) for symbol, found in numbered.items() if found)
    if len(calls) != len(symbols):  # a device function declares some, or one is unused
        return
    names = {**function.__globals__, **inspect.getclosurevars(function).nonlocals, "_declared": _declared}
    for (_, name, arguments), (_, symbol) in zip(calls, symbols, strict=True):
        array = info.arrays[symbol] = replace(info.arrays[symbol], name=name)
        with contextlib.suppress(Exception):  # its shape may be a local of the kernel
            type_, shape = eval(f"_declared({arguments}", names)
            if array.shape is None or _size(type_, shape) == _size(array.type, array.shape):
                info.arrays[symbol] = replace(array, type=type_, shape=array.shape and shape)


def _declared(shape: Any, dtype: Any, alignment: Any = None) -> tuple[str, tuple[int, ...]]:
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype)
    return type_name(np.dtype(name)), tuple(np.atleast_1d(shape).tolist())


def _size(type_: str, shape: tuple[int, ...]) -> int:
    return TYPES[type_].size * math.prod(shape)
