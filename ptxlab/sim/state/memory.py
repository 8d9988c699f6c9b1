"""Lays out a launch's arguments and a module's variables as regions."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from ptxlab.base.errors import BackendError
from ptxlab.base.info import ArrayInfo
from ptxlab.launch.plan import Argument, Launch, Pointer, Structure, parameter_bytes
from ptxlab.ptx.layout import initial_bytes, size_of
from ptxlab.ptx.tree import Name, Symbol, Variable
from ptxlab.ptx.types import TYPES
from ptxlab.sim.code.ops import Frame
from ptxlab.sim.code.program import Program
from ptxlab.sim.state.heap import Heap
from ptxlab.sim.state.regions import RANK_SHIFT, WINDOWS, Region, Space, View

MAX_VARIABLE_BYTES = 1 << 30
_FIRST_HANDLE = 0x7E000001  # far from any number that might be passed by mistake
_GRID_BARRIER = Variable("global", "u32", "the grid's barrier", shape=(2,))  # the driver's workspace for `grid.sync()`


class Memory:
    """All five state spaces. A variable gets its region when its address is first needed."""

    def __init__(self, launch: Launch, program: Program) -> None:
        self._program = program
        self._arrays = launch.info.arrays
        self._dynamic_shared = launch.shared
        self._is_clustered = launch.cluster not in (None, (1, 1, 1))
        self.spaces = {name: Space(name) for name in ("global", "const", "param")}
        self.heap = launch.heap.copy_into(self.spaces["global"]) if launch.heap else Heap(self.spaces["global"])
        self._lasting: dict[tuple[int | None, str], Region] = {}
        self.start_batch(0, 0)
        self.explain = launch.explain
        pointers: defaultdict[int, list[Pointer]] = defaultdict(list)
        for pointer in launch.pointers:
            pointers[pointer.buffer].append(pointer)
        self.buffers = [self._add_buffer(launch, number, pointers[number]) for number in range(len(launch.buffers))]
        self._lasting |= {(None, symbol): self.buffers[each.buffer] for symbol, each in launch.variables.items()}
        addresses = [region.address for region in self.buffers]
        self.textures = dict(launch.textures)
        for at, (param, argument) in enumerate(zip(program.entry.function.params, launch.arguments, strict=True)):
            data = self._with_handles(argument, parameter_bytes(argument, addresses))
            if isinstance(argument, Structure) and argument.in_memory:
                if argument.maps:
                    held = Variable("global", "b8", f"the map of {param.name}", align=64, shape=(len(data),))
                else:  # a table of pointers
                    held = Variable("global", "u64", launch.info.params[at].name, align=64, shape=(len(data) // 8,))
                stored = self._add("global", held)
                stored.data[: len(data)] = np.frombuffer(data, np.uint8)
                data = stored.address.to_bytes(8, "little")
            region = self._lasting[program.entry.number, param.name] = self._add("param", param)
            region.data[: len(data)] = np.frombuffer(data, np.uint8)
        self.grid_barrier = self._add("global", _GRID_BARRIER).address if launch.cooperative else 0

    def _with_handles(self, argument: Argument, data: bytes) -> bytes:
        for at, sampling in argument.textures.items() if isinstance(argument, Structure) else ():
            handle = _FIRST_HANDLE + len(self.textures)
            self.textures[handle] = int.from_bytes(data[at : at + 8], "little"), sampling
            data = data[:at] + handle.to_bytes(8, "little") + data[at + 8 :]
        return data

    def start_batch(self, blocks: int, lanes: int) -> None:
        self.spaces |= {name: Space(name) for name in ("shared", "local")}
        self._copies = {"shared": blocks, "local": lanes}
        self._shared: dict[tuple[int | None, str], Region] = {}
        self.locals: dict[tuple[int, int], dict[str, Region]] = {}  # by `Frame.storage`

    def region_of(self, frame: Frame | None, name: str) -> Region:
        """The region of a variable, as the code of `frame` names it."""
        owner = frame.routine if frame and name in frame.routine.variables else None
        variable = owner.variables[name] if owner else self._program.variables[name]
        key = (owner.number if owner else None, name)
        if key in self._lasting:
            return self._lasting[key]
        if variable.space in ("local", "param"):
            regions = self.locals.setdefault(frame.storage if owner and frame else (0, -1), {})
            if name not in regions:
                regions[name] = self._add("local", variable)
            return regions[name]
        if variable.space == "shared":
            key = (None, "") if None in variable.shape else key  # all dynamic arrays are the same memory
            if key not in self._shared:
                self._shared[key] = self._add("shared", variable)
            return self._shared[key]
        region = self._lasting[key] = self._add(variable.space, variable)
        if variable.initializer is not None:
            region.data[: region.size] = initial_bytes(variable, lambda leaf: self._initial_address(leaf, frame))
        return region

    def address_of(self, frame: Frame | None, name: str) -> int:
        """A variable's address in its own space, or a function's."""
        hidden = frame is not None and name in frame.routine.variables
        if name in self._program.addresses and not hidden:
            return self._program.addresses[name]
        return self.region_of(frame, name).address

    def is_shared(self, frame: Frame, name: str) -> bool:
        variable = frame.routine.variables.get(name) or self._program.variables.get(name)
        return variable is not None and variable.space == "shared"

    def _add_buffer(self, launch: Launch, number: int, pointers: list[Pointer]) -> Region:
        buffer = launch.buffers[number]
        assert isinstance(buffer.data, np.ndarray)
        variable = next(
            (self._program.variables[s] for s, each in launch.variables.items() if each.buffer == number), None
        )
        views = [View(each.name, each.dtype, each.shape, each.offset) for each in pointers]
        if variable is not None and variable.name in self._arrays:
            views[0] = self._view(variable, size_of(variable))
        space = variable.space if variable else "global"
        region = Region(space, len(buffer.data), views, buffer.data, borrowed=True)
        if buffer.track_writes or buffer.written is not None:
            region.track_writes(buffer.written)
        region.touched = {} if buffer.track_touches else None
        region.declared = self._declared(variable) if variable else None
        if buffer.address is not None:
            return self.spaces[space].add_at(region, buffer.address)
        return self.spaces[space].add(region, (variable and variable.align) or 1)

    def _add(self, space: str, variable: Variable) -> Region:
        dynamic = space == "shared" and None in variable.shape
        size = self._dynamic_shared if dynamic else size_of(variable)
        if size > MAX_VARIABLE_BYTES:
            raise BackendError(f"`{variable.name}` has {size:,} bytes; the simulator takes {MAX_VARIABLE_BYTES:,}")
        region = Region.blank(space, size, [self._view(variable, size)], self._copies.get(space))
        region.declared = self._declared(variable)
        self.spaces[space].add(region, variable.align or 1)
        if space == "shared" and self._is_clustered and (region.address + size) >> RANK_SHIFT:
            raise BackendError(
                "in clusters, the simulator has room for about 60 shared variables; put them in a struct"
            )
        return region

    def _declared(self, variable: Variable) -> tuple[str, int] | None:
        if variable.space == "param":  # calls pass these in pieces of their own choosing
            return None
        alike = [variable]
        if variable.space == "shared" and None in variable.shape:
            alike += [
                each for each in self._program.variables.values() if each.space == "shared" and None in each.shape
            ]
        return variable.name, max(each.align or TYPES[each.type].size * each.vector for each in alike)

    def _view(self, variable: Variable, size: int) -> View:
        known = self._arrays.get(variable.name) or ArrayInfo(variable.name, variable.type, None)
        dtype, declared = TYPES[known.type].dtype, known.declared
        if known.shape is not None:
            return View(known.name, dtype, known.shape, declared=declared, swizzle=known.swizzle)
        if declared is not None:
            declared = np.dtype((declared.base, (size // declared.itemsize, *declared.shape)))
        shape = (size // dtype.itemsize,) if variable.shape or variable.vector > 1 else ()
        return View(known.name, dtype, shape, declared=declared)

    def _initial_address(self, leaf: Name | Symbol, frame: Frame | None) -> int:
        address = self.address_of(frame, leaf.name)
        if isinstance(leaf, Symbol):
            address += leaf.offset
            if leaf.generic and leaf.name not in self._program.addresses:
                address += WINDOWS.get(self.region_of(frame, leaf.name).space, 0)
            if leaf.mask:
                address = (address & leaf.mask) // (leaf.mask & -leaf.mask)
        return address
