"""`Kernel`: compiled PTX, and all that can be done with it."""

from __future__ import annotations

import functools
import numbers
import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from ptxlab import gpu
from ptxlab.base.display import LiveFacade, record_of
from ptxlab.base.errors import ArgumentError, KernelWarning
from ptxlab.base.info import Param
from ptxlab.frontend import Request
from ptxlab.launch.arguments import Arguments, const_names, count_message
from ptxlab.launch.buffers import check_writable, on_copies, on_host, write_back
from ptxlab.launch.casting import describe
from ptxlab.launch.plan import Launch, finish
from ptxlab.launch.result import Run
from ptxlab.ptx.flow import flatten
from ptxlab.runtime import backends
from ptxlab.runtime.compiled import CompiledKernel
from ptxlab.runtime.repeats import Repeat, recognise, remember
from ptxlab.toolchain import Assembly, assemble
from ptxlab.toolchain.flags import as_words

if TYPE_CHECKING:
    from ptxlab.analysis.debugger import Debugger
    from ptxlab.analysis.profile import Profile

Dim = int | Sequence[int]

_Method = TypeVar("_Method", bound=Callable[..., Any])

MAX_FILE_BYTES = 64 << 20
_FILE_NAME = re.compile(r"[^\n;(]*\.(ptxk|ptx|cu)")


@dataclass(frozen=True)
class DeclaredRegister:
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
            if name in const_names(record_of(kernel).info):
                raise ArgumentError(f"`{name}` is a const; set it with .specialize({name}=...)")
            if name in record_of(kernel).params:
                raise ArgumentError(
                    f"{count_message(record_of(kernel).info)} by position; pass `{name}` without its name"
                )
        return method(kernel, *args, **named)

    return cast(_Method, checked)


class Kernel(LiveFacade[CompiledKernel]):
    """A compiled kernel. Get one from `ptxlab.compile`, `ptxlab.load` or a `%%ptxkernel` cell."""

    def __init__(self, record: CompiledKernel) -> None:
        super().__init__(record)
        self._repeats: dict[object, Repeat] = {}

    @property
    def last_run(self) -> Run | None:
        return self._record.last_run

    @property
    def outputs(self) -> dict[str, np.ndarray]:
        return self._record.outputs

    @property
    def name(self) -> str:
        return self._record.info.name

    @property
    def ptx(self) -> str:
        return self._record.ptx

    @property
    def params(self) -> list[Param]:
        """The parameters as the source declares them, `const` ones included."""
        return list(self._record.info.params)

    @functools.cached_property
    def registers(self) -> list[DeclaredRegister]:
        """The entry's registers; of a range such as `%r<5>`, those that are used."""
        types, variables = self._record.info.register_types, self._record.info.variables
        return [
            DeclaredRegister(name.partition("@")[0], types.get(name, type_.name), variables.get(name))
            for name, type_ in flatten(self._record.entry).registers.items()
        ]

    def specialize(self, /, **consts: object) -> Kernel:
        """The same kernel with other values for its `const` parameters."""
        return Kernel(self._record.specialize(consts))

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
        cooperative: bool = False,
        cluster: Dim | None = None,
    ) -> Run:
        """Run the kernel, and write its results into the arrays in `args`.

        Scalars left off the end come from the arrays' shapes or their defaults. After an error, host arrays are as
        they were. Arrays on a GPU are used in place, in this process, where a fault or a hang cannot be contained.
        """
        schedule = as_seed(schedule)
        call = (
            None
            if check or cooperative or schedule is not None
            else recognise(args, grid, block, shared, timeout, cluster)
        )
        if call is not None and call.key in self._repeats:
            chosen, _ = backends.choose(backend, None, self._record.module.target, on_device=True)
            if chosen == "gpu":
                return Run(self._repeats[call.key].run(call))
        arguments, launch = self._bind(args, grid, block, shared, timeout, cooperative, cluster)
        check_writable(arguments)
        result = finish(backends.execute(launch, backend, bool(check), schedule))
        if call is not None and result.run.backend == "gpu":
            remember(self._repeats, call, result)
        write_back(arguments, result.launch, result.outcome.buffers, gpu.upload)
        run = result.run
        lines = [
            *(finding.render(self._record.info.source) for finding in run.findings),
            run.difference,
            self._record.unfilled_constant(),
        ]
        if any(lines):
            warnings.warn(f"in `{self.name}`:\n" + "\n".join(filter(None, lines)), KernelWarning, stacklevel=3)
        return Run(run)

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
        cooperative: bool = False,
        cluster: Dim | None = None,
    ) -> Profile:
        """Count instructions, divergent branches and memory requests on the simulator. The arrays are not changed."""
        from ptxlab.analysis.profile import Profile, profile_steps

        launch = self._plan(
            *args, grid=grid, block=block, shared=shared, timeout=timeout, cooperative=cooperative, cluster=cluster
        )
        return Profile(finish(profile_steps(launch)))

    @_by_position
    def debug(
        self,
        *args: object,
        grid: Dim | None = None,
        block: Dim | None = None,
        shared: int = 0,
        timeout: float | None = 10.0,
        schedule: int | None = None,
        cooperative: bool = False,
        cluster: Dim | None = None,
    ) -> Debugger:
        """Step through a launch on the simulator, forward and back. It runs on copies of the arrays."""
        from ptxlab.analysis.debugger import debug

        schedule = as_seed(schedule)
        launch = self._plan(
            *args, grid=grid, block=block, shared=shared, timeout=timeout, cooperative=cooperative, cluster=cluster
        )
        return debug(launch, schedule)

    def to_cuda(self) -> str:
        """The kernel as CUDA C++, with one inline `asm` statement for each instruction."""
        from ptxlab.builder import to_cuda

        return to_cuda(self._record.ptx, self._record.info)

    def assemble(self, arch: str | None = None) -> Assembly:
        """What ptxas makes of the PTX: real registers, spills, SASS and occupancy. Needs the toolchain, not a GPU."""
        return assemble(self._record.ptx, self._record.info.entry, arch)

    def _plan(
        self,
        *args: object,
        grid: Any = None,
        block: Any = None,
        shared: int = 0,
        timeout: float | None = 10.0,
        cooperative: bool = False,
        cluster: Dim | None = None,
    ) -> Launch:
        """A launch for the simulator, on copies of the arrays."""
        return on_copies(on_host(self._bind(args, grid, block, shared, timeout, cooperative, cluster)[1], gpu.download))

    def _bind(
        self,
        args: Sequence[object],
        grid: Any,
        block: Any,
        shared: int,
        timeout: float | None,
        cooperative: bool,
        cluster: Any,
    ) -> tuple[Arguments, Launch]:
        arguments = self._record.check(args)
        shape = self._record.shape(arguments, grid, block, shared, cooperative, cluster)
        return arguments, self._record.bind(arguments, shape, timeout)


def as_seed(schedule: object) -> int | None:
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
    return Kernel(CompiledKernel(text_request(source, arch, entry, constants, cuda, options)))


def text_request(source: Any, arch: str | None, entry: str | None, constants: Any, cuda: bool, options: Any) -> Request:
    if isinstance(source, os.PathLike) or (isinstance(source, str) and _FILE_NAME.fullmatch(source)):
        raise ArgumentError(f"source is the kernel's text, and got the file name {source!s}; use ptxlab.load")
    if not isinstance(source, str | bytes):
        raise ArgumentError(f"source is the kernel's text, and got {describe(source)}")
    if constants is not None and not isinstance(constants, Mapping):
        raise ArgumentError(f"constants is a dict of names and values, and got {describe(constants)}")
    return Request(source, arch, entry, dict(constants or {}), cuda=cuda, options=as_words(options))


def load(
    path: str | os.PathLike[str],
    arch: str | None = None,
    entry: str | None = None,
    constants: Mapping[str, object] | None = None,
    cuda: bool = False,
    options: Iterable[str | os.PathLike[str]] | None = None,
) -> Kernel:
    """Compile a `.ptxk` (builder), `.ptx` or `.cu` file. The other arguments are those of `compile`."""
    return Kernel(CompiledKernel(file_request(path, arch, entry, constants, cuda, options)))


def file_request(path: Any, arch: str | None, entry: str | None, constants: Any, cuda: bool, options: Any) -> Request:
    file = Path(path).expanduser()
    request = text_request(read_source(file), arch, entry, constants, cuda or is_cuda_file(file), options)
    return replace(request, folder=file.parent)


def is_cuda_file(path: Path) -> bool:
    return path.suffix.lower() in (".cu", ".cuh")


def read_source(path: Path) -> bytes:
    with path.expanduser().open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ArgumentError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB, too large for a kernel's source")
    return data
