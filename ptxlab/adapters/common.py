"""What the adapters share: a kernel from a library's PTX, arrays as that library sees them, and the call."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import os
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ptxlab import gpu
from ptxlab.adapters.pointer_tables import Table, stray_explainer
from ptxlab.base.display import hooks
from ptxlab.base.errors import ArgumentError, BackendError, CompileError, KernelWarning, LaunchError
from ptxlab.base.info import KernelInfo, Param
from ptxlab.frontend import Request, Unit
from ptxlab.frontend.plain import tie_lines
from ptxlab.frontend.variables import name_arrays
from ptxlab.launch.buffers import check_writable, on_copies, on_host, write_back
from ptxlab.launch.dlpack import EXPORT_ERRORS, host_array
from ptxlab.launch.plan import Launch, finish
from ptxlab.launch.result import Run
from ptxlab.launch.tensor_maps import TensorMap
from ptxlab.ptx.parser import parse
from ptxlab.ptx.types import type_name
from ptxlab.runtime import backends
from ptxlab.runtime.compiled import CompiledKernel
from ptxlab.runtime.kernel import as_seed
from ptxlab.toolchain import ARCHITECTURES
from ptxlab.toolchain.dwarf import Declarations
from ptxlab.toolchain.tools import check_arch
from ptxlab.trials.recorded import Recording

if TYPE_CHECKING:
    from ptxlab.analysis.debugger import Debugger
    from ptxlab.analysis.profile import Profile

_LIBRARY = re.compile(r"[/\\](?:triton|numba|numba_cuda)[/\\](?:language|cuda|cpython|np|core)[/\\]")


@dataclass(frozen=True)
class Call:
    """A compiled kernel, with a value for each of its PTX's parameters."""

    kernel: CompiledKernel
    values: Sequence[object]
    shape: dict[str, Any]  # the arguments of `CompiledKernel.shape`
    is_empty: bool = False  # it has no blocks, which the library takes as nothing to do


class Adapted:
    """A library's kernel. Indexed as in that library, it gives something to call, profile or debug."""

    default_arch = "sm_75"

    def __init__(
        self, name: str, arch: str | None, backend: str, check: bool, timeout: float | None, schedule: int | None
    ) -> None:
        self.name, self._arch = name, arch and check_arch(arch)
        if arch and arch.rstrip("af") not in ARCHITECTURES:  # for which Triton's LLVM would end the process
            raise ArgumentError(f"arch is {arch}; choose from {', '.join(ARCHITECTURES)}")
        self._backend, self._check, self._timeout, self._schedule = backend, bool(check), timeout, as_seed(schedule)
        self._last: Recording | None = None

    def __getitem__(self, shape: Any) -> Launcher:
        return Launcher(self, shape)

    def __call__(self, *args: object, **named: object) -> None:
        raise ArgumentError(f"give the launch's shape first, in brackets: {self.name}[{self._example}](...)")

    def __repr__(self) -> str:
        state = "not called yet" if self._last is None else f"last compiled for {self._last.kernel.module.target}"
        return f"<ptxlab kernel {self.name}, {state}>"

    def _ipython_display_(self) -> None:
        """The card of the last call, even of one that failed."""
        if self._last is None:
            print(repr(self))
        else:
            hooks["show"](self._last)

    @property
    def ptx(self) -> str:
        """Of the last call. A kernel is compiled for the types of its arguments, so it has none before the first."""
        return self._recording().kernel.ptx

    def profile(self) -> Profile:
        """Of the last call."""
        return _profile(self._recording().launch, self._schedule)

    def debug(self) -> Debugger:
        """The last call, on the arrays as they were before it."""
        return _debug(self._recording().launch, self._schedule)

    _example = "grid"

    def _prepare(self, shape: Any, args: Sequence[Any], named: dict[str, Any]) -> Call:
        raise NotImplementedError

    def _recording(self) -> Recording:
        if self._last is None:
            raise ArgumentError(f"`{self.name}` has not been called yet; call it as {self.name}[{self._example}](...)")
        return self._last

    def _target(self) -> str:
        """That of the GPU, if the kernel is to run on one."""
        if self._arch or backends.choose(self._backend, self._schedule, self.default_arch)[0] == "sim":
            return self._arch or self.default_arch
        return f"sm_{gpu.chosen_device().capability}"


class Launcher:
    """`kernel[...]`. Call it to run the kernel; `profile` and `debug` take the same arguments and change no array."""

    def __init__(self, adapted: Adapted, shape: Any) -> None:
        self._adapted, self._shape = adapted, shape

    def __call__(self, /, *args: Any, **named: Any) -> AdaptedRun | None:
        owner = self._adapted
        call = owner._prepare(self._shape, args, named)
        if call.is_empty:
            return None
        kernel, (arguments, launch) = call.kernel, self._bind(call)
        check_writable(arguments)
        asked = owner._backend
        if any(isinstance(each, Table) for each in call.values):
            if asked in ("gpu", "both"):
                raise BackendError(f'only the simulator takes a list of arrays; leave out `backend="{asked}"`')
            asked = "sim"
        backend, _ = backends.choose(asked, owner._schedule, launch.module.target, launch.on_device)
        before = _on_copies(launch)
        launch.explain = before.explain
        try:
            steps = backends.execute(launch if launch.on_device else before, asked, owner._check, owner._schedule)
            result = finish(steps)
        except LaunchError as error:
            owner._last = Recording(kernel, before, error, backend, owner._schedule)
            raise error.with_traceback(None) from None
        write_back(arguments, result.launch, result.outcome.buffers, gpu.upload)
        shown = replace(result, outcome=replace(result.outcome, buffers=[None] * len(before.buffers)))
        owner._last = Recording(kernel, before, shown if result.launch.on_device else result, backend, owner._schedule)
        lines = [*(finding.render(kernel.info.source) for finding in result.run.findings), result.run.difference]
        if any(lines):
            warnings.warn(f"in `{owner.name}`:\n" + "\n".join(filter(None, lines)), KernelWarning, stacklevel=2)
        return AdaptedRun(result, owner._last)

    def profile(self, /, *args: Any, **named: Any) -> Profile:
        return _profile(self._plan(args, named), self._adapted._schedule)

    def debug(self, /, *args: Any, **named: Any) -> Debugger:
        return _debug(self._plan(args, named), self._adapted._schedule)

    def _plan(self, args: Sequence[Any], named: dict[str, Any]) -> Launch:
        return _on_copies(self._bind(self._adapted._prepare(self._shape, args, named))[1])

    def _bind(self, call: Call) -> tuple[Any, Launch]:
        arguments = call.kernel.check([0 if isinstance(each, Table) else each for each in call.values])
        for param, value in zip(call.kernel.info.params, call.values, strict=True):
            if isinstance(value, Table):
                arguments.add(param, value.packed(param.name))
        shape = call.kernel.shape(arguments, **call.shape)
        return arguments, call.kernel.bind(arguments, shape, self._adapted._timeout)


class AdaptedRun(Run):
    """A `Run` that keeps its launch, so that it can show the whole card, and be profiled and debugged."""

    def __init__(self, result: backends.Result, recording: Recording) -> None:
        super().__init__(result.run)
        self._recording = recording

    def _ipython_display_(self) -> None:
        hooks["show"](self._recording)

    def profile(self) -> Profile:
        return _profile(self._recording.launch, self._recording.schedule)

    def debug(self) -> Debugger:
        return _debug(self._recording.launch, self._recording.schedule)


def _on_copies(launch: Launch) -> Launch:
    copied = on_copies(on_host(launch, gpu.download))
    return replace(copied, explain=stray_explainer(copied))


def _profile(launch: Launch, schedule: int | None) -> Profile:
    from ptxlab.analysis.profile import Profile, profile_steps

    return Profile(finish(profile_steps(launch, schedule)))


def _debug(launch: Launch, schedule: int | None) -> Debugger:
    from ptxlab.analysis.debugger import debug

    return debug(launch, schedule)


def require(module: str, package: str) -> None:
    try:
        __import__(module)
    except ImportError as error:
        raise BackendError(f"this needs the {package} package (`pip install {package}`): {error}") from None


def source_of(function: Callable[..., Any]) -> str:
    """The whole file or cell, so that lines keep the numbers that the editor shows."""
    with contextlib.suppress(OSError, TypeError):
        return "".join(inspect.findsource(function)[0])
    return "".join(linecache.getlines(function.__code__.co_filename))


def kernel_of(
    ptx: str,
    function: Callable[..., Any],
    file: str,
    language: Literal["triton", "numba"],
    words: Sequence[tuple[str, Any]],
) -> CompiledKernel:
    """`file` is the PTX's name for the function's. `words` has each parameter's name, and a value for it."""
    ptx = ptx.rstrip("\0").encode("ascii", "replace").decode()
    try:
        module = parse(ptx)
    except CompileError as error:
        raise CompileError(f"in the PTX of this kernel: {error.message}", error.line, error.column, ptx) from None
    source, own = source_of(function), _file_key(file)
    info = KernelInfo("", "", language, source, [])
    tie_lines(module, info, lambda name: _file_key(name) == own and bool(source), _LIBRARY)
    count = source.count("\n") + 1
    info.source_lines = {at: line for at, line in info.source_lines.items() if line <= count}
    name_arrays(module, Declarations(), info)

    def named(_: str, guessed: list[Param]) -> list[Param]:
        if len(guessed) != len(words):
            raise BackendError(
                f"this release of {language.title()} passes arguments in a way that ptxlab does not know"
            )
        return [_param(each, *word) for each, word in zip(guessed, words, strict=True)]

    kernel = CompiledKernel(Request(source, cuda=True), Unit(ptx, module, info, as_declared=named))
    kernel.name = kernel.info.name = function.__name__
    return kernel


def _param(guessed: Param, name: str, value: Any) -> Param:
    if isinstance(value, TensorMap):
        return replace(guessed, name=name)
    if isinstance(value, np.generic):
        return Param(name, "scalar", type_name(value.dtype))
    return replace(guessed, name=name, kind="array", type=None)


def _file_key(name: str) -> str:
    """Compilers join a cell's name, `<ipython-input-1>`, to a folder, and escape what is not ASCII."""
    return re.sub(r"\\\d{3}|[^ -~]|\?", "", os.path.basename(name))


def as_array(name: str, value: Any) -> np.ndarray | None:
    """A NumPy array, or a view of another library's array on the host. None for anything else."""
    if isinstance(value, np.ndarray):
        return value
    if not hasattr(type(value), "__dlpack__") or gpu.device_array(value) is not None:
        return None
    try:
        return host_array(value.detach() if getattr(value, "requires_grad", False) else value)
    except EXPORT_ERRORS as error:
        raise ArgumentError(f"`{name}` cannot be read as a NumPy array: {error}") from None


def memory_of(name: str, array: np.ndarray) -> np.ndarray:
    """What the array's address leads to. A kernel that is given strides expects the elements where they are."""
    if array.flags.c_contiguous:
        return array
    if any(
        stride < 0 or stride % array.itemsize for stride, n in zip(array.strides, array.shape, strict=True) if n > 1
    ):
        raise ArgumentError(f"`{name}` has negative or uneven strides; pass np.ascontiguousarray({name})")
    last = sum((extent - 1) * stride for extent, stride in zip(array.shape, array.strides, strict=True))
    return np.lib.stride_tricks.as_strided(array, (last // array.itemsize + 1,), (array.itemsize,))
