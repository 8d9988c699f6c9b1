"""`Kernel`: compiled PTX, and all that can be done with it."""

from __future__ import annotations

import functools
import numbers
import os
import re
import warnings
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from ptxlab import gpu
from ptxlab.base.errors import ArgumentError, KernelWarning, did_you_mean
from ptxlab.base.info import Param
from ptxlab.frontend import Request, Unit, compile_request
from ptxlab.launch.arguments import Arguments, check_arguments, const_names, count_message
from ptxlab.launch.buffers import check_writable, write_back
from ptxlab.launch.casting import describe
from ptxlab.launch.job import Job, check_timeout
from ptxlab.launch.plan import Launch, finish
from ptxlab.launch.result import Run
from ptxlab.launch.shape import LaunchShape, ShapeRules
from ptxlab.ptx.flow import flatten
from ptxlab.runtime import backends
from ptxlab.runtime.repeats import Repeat, recognise, remember
from ptxlab.toolchain.flags import as_words

if TYPE_CHECKING:
    from ptxlab.analysis.debugger import Debugger
    from ptxlab.analysis.profile import Profile
    from ptxlab.toolchain import Assembly

Dim = int | Sequence[int]

_Method = TypeVar("_Method", bound=Callable[..., Any])

MAX_FILE_BYTES = 64 << 20
_FILE_NAME = re.compile(r"[^\n;(]*\.(ptxk|ptx|cu)")


@dataclass(frozen=True)
class Register:
    """A virtual register. `variable` is the source variable that it holds, if any."""

    name: str
    type: str
    variable: str | None


def _by_position(method: _Method) -> _Method:
    """`--args` takes arguments by name, so people will try that here. Python's own error would not say what to do."""
    options = frozenset(method.__kwdefaults__ or ())

    @functools.wraps(method)
    def checked(kernel: Kernel, *args: object, **named: object) -> object:
        for name in () if options.issuperset(named) else sorted(named.keys() - options):
            if name in const_names(kernel._info):
                raise ArgumentError(f"`{name}` is a const; set it with .specialize({name}=...)")
            if name in kernel._params:
                raise ArgumentError(f"{count_message(kernel._info)} by position; pass `{name}` without its name")
        return method(kernel, *args, **named)

    return cast(_Method, checked)


class Kernel:
    """A compiled kernel. Get one from `ptxlab.compile`, `ptxlab.load` or a `%%ptxkernel` cell."""

    def __init__(
        self, request: Request, unit: Unit | None = None, variables: Mapping[str, np.ndarray] | None = None
    ) -> None:
        """`variables` are those of the loaded module that the kernel belongs to, by symbol."""
        unit = unit or compile_request(request)
        self._request, self._variables = request, variables or {}
        self._ptx, self._module, self._info = unit.ptx, unit.module, unit.describe(request.entry)
        self._entry = self._module.functions[self._info.entry]
        self._params = {param.name: param for param in self._info.params}
        self._names = ChainMap(self._info.captured, request.names)  # type: ignore[arg-type]
        self._rules = ShapeRules(self._module, self._entry, self._info.covered)
        if self._info.language != "builder":
            self._rules.check_static_shared(self._info.source, self._entry.line if not request.cuda else None)
        self._repeats: dict[object, Repeat] = {}
        self.last_run: Run | None = None
        self.outputs: dict[str, np.ndarray] = {}

    @property
    def name(self) -> str:
        return self._info.name

    @property
    def ptx(self) -> str:
        return self._ptx

    @property
    def params(self) -> list[Param]:
        """The parameters as the source declares them, `const` ones included."""
        return list(self._info.params)

    @functools.cached_property
    def registers(self) -> list[Register]:
        """The entry's registers; of a range such as `%r<5>`, those that are used."""
        types, variables = self._info.register_types, self._info.variables
        return [
            Register(name.partition("@")[0], types.get(name, type_.name), variables.get(name))
            for name, type_ in flatten(self._entry).registers.items()
        ]

    def specialize(self, /, **consts: object) -> Kernel:
        """The same kernel with other values for its `const` parameters."""
        known = const_names(self._info)
        for name in consts:
            if name not in known:
                hint = did_you_mean(name, known) or f"; it has {', '.join(known) or 'none'}"
                raise ArgumentError(f"`{self.name}` has no const parameter `{name}`{hint}")
        return Kernel(replace(self._request, names=self._names, consts={**self._request.consts, **consts}))

    @_by_position
    def launch(
        self,
        *args: object,
        grid: Dim | None = None,
        block: Dim | None = None,
        shared: int = 0,
        backend: str = "auto",
        check: bool = True,
        timeout: float | None = 10.0,
        schedule: int | None = None,
    ) -> Run:
        """Run the kernel, and write its results into the arrays in `args`.

        Scalars left off the end come from the arrays' shapes or their defaults. After an error, host arrays are as
        they were. Arrays on a GPU are used in place, in this process, where a fault or a hang cannot be contained.
        """
        schedule = _seed(schedule)
        call = None if check or schedule is not None else recognise(args, grid, block, shared, timeout)
        if call is not None and call.key in self._repeats:
            chosen, _ = backends.choose(backend, None, self._module.target, on_device=True)
            if chosen == "gpu":
                return self._repeats[call.key].run(call)
        job = self._bind(args, grid, block, shared, timeout)
        check_writable(job.arguments)
        result = finish(backends.execute(job, backend, bool(check), schedule))
        if call is not None and result.run.backend == "gpu":
            remember(self._repeats, call, result)
        write_back(job.arguments, result.launch, result.outcome.buffers, gpu.upload)
        run = result.run
        lines = [*(finding.render(self._info.source) for finding in run.findings), run._difference, self._unset()]
        if any(lines):
            warnings.warn(f"in `{self.name}`:\n" + "\n".join(filter(None, lines)), KernelWarning, stacklevel=3)
        return run

    def _unset(self) -> str | None:
        """A warning about constant memory that the kernel reads, and that nothing can have filled."""
        for each in () if self._variables else self._info.globals:
            if each.space == "const" and each.used and each.initial is None:
                return (
                    f"`{each.name}` is constant memory with no initial value, so it reads as zeros; load the source "
                    f'with `m = ptxlab.module(...)`, and fill `m.variables["{each.name}"]`'
                )
        return None

    def __getitem__(self, shape: tuple[Any, ...]) -> Callable[..., Run]:
        """`kernel[grid, block](*args)` or `kernel[grid, block, 0, shared](*args)`, as Numba spells a launch."""
        if not isinstance(shape, tuple) or not 2 <= len(shape) <= 4:
            raise ArgumentError(f"write {self.name}[grid, block](...), or {self.name}[grid, block, 0, shared](...)")
        grid, block, stream, shared = (*shape, 0, 0)[:4]
        if stream not in (0, None):
            raise ArgumentError(f"the third item is Numba's stream, and must be 0: {self.name}[grid, block, 0, shared]")
        return functools.partial(self.launch, grid=grid, block=block, shared=shared)

    @_by_position
    def profile(
        self,
        *args: object,
        grid: Dim | None = None,
        block: Dim | None = None,
        shared: int = 0,
        timeout: float | None = 10.0,
    ) -> Profile:
        """Count instructions, divergent branches and memory requests on the simulator. The arrays are not changed."""
        from ptxlab.analysis.profile import profile

        return profile(self._plan(*args, grid=grid, block=block, shared=shared, timeout=timeout), self)

    @_by_position
    def debug(
        self,
        *args: object,
        grid: Dim | None = None,
        block: Dim | None = None,
        shared: int = 0,
        timeout: float | None = 10.0,
        schedule: int | None = None,
    ) -> Debugger:
        """Step through a launch on the simulator, forward and back. It runs on copies of the arrays."""
        from ptxlab.analysis.debugger import debug

        schedule = _seed(schedule)
        return debug(self._plan(*args, grid=grid, block=block, shared=shared, timeout=timeout), schedule, self)

    def to_cuda(self) -> str:
        """The kernel as CUDA C++, with one inline `asm` statement for each instruction."""
        from ptxlab.builder import to_cuda

        return to_cuda(self._ptx, self._info)

    def assemble(self, arch: str | None = None) -> Assembly:
        """What ptxas makes of the PTX: real registers, spills, SASS and occupancy. Needs the toolchain, not a GPU."""
        from ptxlab.toolchain import assemble

        return assemble(self._ptx, self._info.entry, arch)

    def __repr__(self) -> str:
        return f"<ptxlab.Kernel {self.name}({', '.join(self._params)})>"

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        from ptxlab import notebook

        return notebook.mimebundle(self)

    def _ipython_display_(self) -> None:
        from ptxlab import notebook

        notebook.show(self)

    def _plan(
        self,
        *args: object,
        grid: Dim | None = None,
        block: Dim | None = None,
        shared: int = 0,
        timeout: float | None = 10.0,
    ) -> Launch:
        """A launch for the simulator, on copies of the arrays."""
        launch = self._bind(args, grid, block, shared, timeout).launch(gpu.download)
        for buffer in launch.buffers:
            buffer.data = np.array(buffer.data)
        return launch

    def _bind(
        self, args: Sequence[object], grid: Dim | None, block: Dim | None, shared: int, timeout: float | None
    ) -> Job:
        arguments = check_arguments(self._info, self._entry, args, self._names, gpu.device_array, self._variables)
        return self._job(arguments, self._rules.choose(grid, block, shared, arguments.shapes), timeout)

    def _job(
        self, arguments: Arguments, shape: LaunchShape, timeout: float | None, tracked: Collection[str] = ()
    ) -> Job:
        return Job(self._ptx, self._module, self._info, arguments, shape, check_timeout(timeout), tracked)


def _seed(schedule: object) -> int | None:
    if schedule is None:
        return None
    if not isinstance(schedule, numbers.Integral) or int(schedule) < 0:
        raise ArgumentError(f"schedule is a seed, a whole number from 0, and got {describe(schedule)}")
    return int(schedule)


def compile(
    source: str | bytes,
    arch: str | None = None,
    entry: str | None = None,
    constants: Mapping[str, object] | None = None,
    cuda: bool = False,
    options: Iterable[str | os.PathLike[str]] | None = None,
) -> Kernel:
    """Compile builder source or plain PTX, told apart by content, or CUDA C++ with `cuda=True`.

    `arch` is the target, such as "sm_80". `entry` picks one of several kernels. `constants` holds the names that
    builder source would find in a notebook. `options` are nvcc's, such as ["-I", "include", "-DTILE=32"].
    """
    return Kernel(text_request(source, arch, entry, constants, cuda, options))


def text_request(source: Any, arch: str | None, entry: str | None, constants: Any, cuda: bool, options: Any) -> Request:
    if isinstance(source, os.PathLike) or (isinstance(source, str) and _FILE_NAME.fullmatch(source)):
        raise ArgumentError(f"source is the kernel's text, and got the file name {source!s}; use ptxlab.load")
    if not isinstance(source, str | bytes):
        raise ArgumentError(f"source is the kernel's text, and got {describe(source)}")
    return Request(source, arch, entry, _names(constants), cuda=cuda, options=as_words(options))


def load(
    path: str | os.PathLike[str],
    arch: str | None = None,
    entry: str | None = None,
    constants: Mapping[str, object] | None = None,
    cuda: bool = False,
    options: Iterable[str | os.PathLike[str]] | None = None,
) -> Kernel:
    """Compile a `.ptxk` (builder), `.ptx` or `.cu` file. The other arguments are those of `compile`."""
    return Kernel(file_request(path, arch, entry, constants, cuda, options))


def file_request(path: Any, arch: str | None, entry: str | None, constants: Any, cuda: bool, options: Any) -> Request:
    file = Path(path).expanduser()
    request = text_request(read_source(file), arch, entry, constants, cuda or is_cuda_file(file), options)
    return replace(request, folder=file.parent)


def _names(constants: Mapping[str, object] | None) -> dict[str, object]:
    if constants is not None and not isinstance(constants, Mapping):
        raise ArgumentError(f"constants is a dict of names and values, and got {describe(constants)}")
    return dict(constants or {})


def is_cuda_file(path: Path) -> bool:
    return path.suffix.lower() in (".cu", ".cuh")


def read_source(path: Path) -> bytes:
    with path.expanduser().open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ArgumentError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB, too large for a kernel's source")
    return data
