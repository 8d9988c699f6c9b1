"""A program's modules as the device has them loaded: their kernels, and their variables in lasting memory."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field

from ptxlab.base.errors import BackendError, Dim3
from ptxlab.frontend import Request
from ptxlab.launch.shape import MAX_CLUSTER, MAX_PORTABLE_CLUSTER, MAX_STATIC_SHARED, MAX_THREADS
from ptxlab.programs.building import DeviceCode
from ptxlab.programs.memory import Allocation, Memory
from ptxlab.ptx import flow
from ptxlab.ptx.header import target_number
from ptxlab.ptx.layout import initial_bytes, size_of
from ptxlab.ptx.symbols import cpp_name
from ptxlab.ptx.tree import Name, Symbol, Variable, walk
from ptxlab.ptx.types import TYPES
from ptxlab.runtime.compiled import CompiledKernel
from ptxlab.sim.code.program import function_addresses
from ptxlab.toolchain.assembly import Cubin

_TEXTURE_OPCODES = ("tex", "tld4", "txq", "suld", "sust", "sured", "suq")
_REQUIRED_CLUSTER = ("RequiredClusterWidth", "RequiredClusterHeight", "RequiredClusterDepth")


class Module:
    """Nothing is parsed or allocated until the program first uses it."""

    def __init__(self, code: DeviceCode, memory: Memory) -> None:
        self.code, self._memory = code, memory
        self.managed: dict[str, int] = {}  # symbol -> where the host keeps its pointer to it

    @functools.cached_property
    def declared(self) -> dict[str, Variable]:
        return {
            each.name: each
            for each in self.code.unit.module.items
            if isinstance(each, Variable)
            and each.space in ("global", "const")
            and each.linkage != "extern"
            and each.type in TYPES
            and size_of(each)
        }

    @functools.cached_property
    def variables(self) -> dict[str, Allocation]:
        """By symbol."""
        found = {}
        for symbol, variable in self.declared.items():
            kind = "managed" if symbol in self.managed else "variable"
            allocation = self._memory.allocate(kind, size_of(variable), cpp_name(symbol).name, None)  # type: ignore[arg-type]
            if allocation is None:
                raise BackendError(f"the simulated device has no room for the variable `{cpp_name(symbol).name}`")
            found[symbol] = allocation
        self._initialize(found)
        return found

    def reset(self) -> None:
        if "variables" in vars(self):
            self._initialize(self.variables)

    def _initialize(self, variables: dict[str, Allocation]) -> None:
        addresses = function_addresses(self.code.unit.module) | {name: each.address for name, each in variables.items()}

        def address_of(leaf: Name | Symbol) -> int:
            address = addresses.get(leaf.name, 0) + (leaf.offset if isinstance(leaf, Symbol) else 0)
            return (
                (address & leaf.mask) // (leaf.mask & -leaf.mask) if isinstance(leaf, Symbol) and leaf.mask else address
            )

        for symbol, allocation in variables.items():
            allocation.own()
            allocation.data[:] = initial_bytes(self.declared[symbol], address_of)


@dataclass(eq=False)
class Function:
    module: Module
    symbol: str
    arch: str
    attributes: dict[str, int] = field(default_factory=dict)  # what `cudaFuncSetAttribute` has set
    follows_pointers: bool = False  # it has been seen to reach memory that no argument points to

    @functools.cached_property
    def kernel(self) -> CompiledKernel:
        code = self.module.code
        return CompiledKernel(Request(code.file.text, entry=self.symbol, cuda=True), code.unit)

    @functools.cached_property
    def cubin(self) -> Cubin:
        return Cubin(self.arch, self.symbol, b"", self.module.code.log)

    @functools.cached_property
    def symbols(self) -> list[str]:
        """Of the variables that it may use."""
        declared, named = self.module.declared, flow.reached_names(self.kernel.module, self.kernel.entry)
        if any("prototype" in name for name in named):  # it calls through a pointer, so it may run any function
            return list(declared)
        pending = named & declared.keys()
        while pending:
            linked = set(flow.names_in(declared[pending.pop()].initializer)) & declared.keys() - named
            named, pending = named | linked, pending | linked
        return [symbol for symbol in declared if symbol in named]

    @functools.cached_property
    def uses_textures(self) -> bool:
        module, named = self.kernel.module, flow.reached_names(self.kernel.module, self.kernel.entry)
        bodies = (each.body or [] for name, each in module.functions.items() if name in named or name == self.symbol)
        return any(getattr(each, "opcode", "") in _TEXTURE_OPCODES for body in bodies for each in walk(body))

    @functools.cached_property
    def most_threads(self) -> int:
        bounds = (each.arguments for each in self.kernel.entry.directives if each.name == "maxntid")
        most = min(math.prod(map(int, next(bounds, (MAX_THREADS,)))), MAX_THREADS)
        return next((threads for threads in range(most, 0, -32) if self.cubin.occupancy(threads).blocks), 32)

    @property
    def cluster(self) -> Dim3 | None:
        """The size that its source or its attributes demand."""
        own = next((each.arguments for each in self.kernel.entry.directives if each.name == "reqnctapercluster"), ())
        x, y, z = (*map(int, own), 1, 1)[:3] if own else map(self.attributes.get, _REQUIRED_CLUSTER)
        return (x, y or 1, z or 1) if x else None

    @property
    def most_cluster_blocks(self) -> int:
        if target_number(self.arch) < 90:
            return 1
        return MAX_CLUSTER if self.attributes.get("NonPortableClusterSizeAllowed") else MAX_PORTABLE_CLUSTER

    @property
    def most_dynamic_shared(self) -> int:
        return self.attributes.get("MaxDynamicSharedMemorySize", max(0, MAX_STATIC_SHARED - self.cubin.shared_bytes))
