"""The arrays of a launch by name: its arguments, and the variables in every state space."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ptxlab.analysis.debugger.names import Lanes, UnknownName
from ptxlab.analysis.debugger.replay import Replay
from ptxlab.base.errors import ArgumentError, did_you_mean
from ptxlab.ptx.effects import Action
from ptxlab.ptx.symbols import cpp_name
from ptxlab.ptx.tree import Variable
from ptxlab.ptx.types import TYPES, Type
from ptxlab.sim.code.ops import Frame, Op
from ptxlab.sim.lanes import WARP
from ptxlab.sim.state import tensor_memory
from ptxlab.sim.state.events import Access, Observer
from ptxlab.sim.state.memory import Memory
from ptxlab.sim.state.regions import Region, View


class ElementTypes(Observer):
    """Compilers declare every array as bytes. The instructions that touch one show what it holds."""

    def __init__(self) -> None:
        self.seen: dict[tuple[str, Op], None] = {}

    def watches_batch(self) -> bool:
        return False

    def access(self, access: Access) -> None:
        self.reach(access.op, access.region)

    def reach(self, op: Op, region: Region) -> None:
        self.seen[region.views[0].name, op] = None

    def of(self, name: str) -> Type | None:
        ops = [op for array, op in self.seen if array == name]
        # An mbarrier among tiles says nothing of what they hold.
        spelled = (op.effects.types[-1:] for op in [op for op in ops if not _is_signal(op)] or ops)
        types = [TYPES[last[0]] for last in spelled if last and last[0] in TYPES]
        return min(types, key=lambda type_: (type_.size, type_.kind != "f"), default=None)


@dataclass(frozen=True)
class NamedArray:
    space: str
    view: View
    initial: Region  # as it is until a thread touches it
    labels: frozenset[str]  # what its region may be called: dynamic shared arrays are all one

    def is_in(self, region: Region) -> bool:
        return region.space == self.space and region.views[0].name in self.labels

    def whole(self, memory: Memory) -> np.ndarray:
        """The elements of one in global or constant memory."""
        region, view = next(filter(self.is_in, memory.spaces[self.space].regions), self.initial), self.view
        return region.data[view.offset : view.end].view(view.dtype).reshape(view.shape)


class ArrayElement(NamedTuple):
    array: NamedArray
    name: str
    offset: int  # bytes into one copy of the region
    lane: int  # of the warp, for local memory


class ArrayTable:
    def __init__(self, replay: Replay, types: ElementTypes) -> None:
        self._replay = replay
        launch, program = replay.layout.launch, replay.layout.program
        self.by_name = {
            view.name: NamedArray(region.space, view, region, frozenset([region.views[0].name]))
            for region in Memory(launch, program).buffers
            for view in region.views
        }
        self._symbols: dict[str, NamedArray] = {}
        declared = [
            (Frame(each), variable) for each in program.routines.values() for variable in each.variables.values()
        ]
        declared += [(Frame(program.entry), variable) for variable in program.variables.values()]
        for frame, variable in declared:
            if variable.space != "param" and program.uses(variable):
                self._add(frame, variable, [each for _, each in declared], types)
        if program.has_tensor_memory:
            sums = np.int32 if any("kind::i8" in op.instruction.modifiers for op in program.ops()) else np.float32
            view = replace(tensor_memory.VIEW, dtype=np.dtype(sums))
            blank = Region.blank("tensor", tensor_memory.BYTES, [view])
            self.by_name[view.name] = NamedArray("tensor", view, blank, frozenset([view.name]))

    def _add(self, frame: Frame, variable: Variable, declared: list[Variable], types: ElementTypes) -> None:
        launch = self._replay.layout.launch
        region = Memory(launch, self._replay.layout.program).region_of(frame, variable.name)
        view, known = region.views[0], launch.info.arrays
        twins = [each for each in declared if _is_dynamic(each)] if _is_dynamic(variable) else [variable]
        labels = frozenset(known[each.name].name if each.name in known else each.name for each in twins)
        type_ = next(filter(None, map(types.of, sorted(labels))), None)
        if variable.type == "b8" and variable.name not in known and type_ and not region.size % type_.size:
            view = replace(view, dtype=type_.dtype, shape=(region.size // type_.size,))
        short = cpp_name(view.name).name
        name = view.name if short in self.by_name else short
        self._symbols[variable.name] = array = NamedArray(variable.space, replace(view, name=name), region, labels)
        self.by_name.setdefault(name, array)

    def __getitem__(self, name: str) -> NamedArray:
        if not isinstance(name, str):
            raise ArgumentError('give the array\'s name in quotes, as in memory("tile")')
        array = self.by_name.get(name) or self._symbols.get(name)
        if array is None:
            hint = did_you_mean(name, self.by_name) or f"; there are {', '.join(self.by_name) or 'none'}"
            raise UnknownName(f"there is no array `{name}`{hint}")
        return array

    def view_of(self, region: Region, offset: int) -> View:
        view = region.view_at(offset)
        if view.name not in self.by_name or region.space != "global":
            view = next((each.view for each in self.by_name.values() if each.is_in(region)), view)
        return view

    def spell(self, region: Region, place: int) -> tuple[str, np.dtype]:
        """The name and the type of the element at a byte of a region's data."""
        offset = place % region.stride if region.stride else place
        view = self.view_of(region, offset)
        return view.element(offset), view.dtype

    def nearest(self, region: Region, offset: int, lane: int) -> tuple[str, int] | None:
        """The name of the array at an offset into a region, and the flat index of its element nearest to that."""
        inside = [
            (name, array) for name, array in self.by_name.items() if array.is_in(region) and all(array.view.shape)
        ]
        if not inside:
            return None
        name, array = next((each for each in inside if each[0] == region.view_at(offset).name), inside[0])
        view, size = array.view, math.prod(array.view.shape)
        flat = max(0, min((view.swizzled(offset) - view.offset) // view.dtype.itemsize, size - 1))
        return name, flat + lane * size * (array.space == "local")

    def read(self, array: NamedArray, lanes: Lanes, time: int, block: int | None = None) -> np.ndarray:
        """Not a copy. Of shared memory, `block`'s or the warp's own; of local memory, a row for each of its lanes."""
        block = lanes.block if block is None else block
        view, copies, first = array.view, WARP if array.space == "local" else 1, 0
        if array.space in ("global", "const"):
            return array.whole(self._replay.at(time, lanes.block).memory)
        regions: list[Region] = []
        if machine := lanes.machine():
            batch = machine.batch
            local = batch.memory.locals.get(lanes.frame.storage, {}).values() if array.space == "local" else ()
            own = (
                [machine.tensor_memory.region] if array.space == "tensor" else batch.memory.spaces[array.space].regions
            )
            regions = [*local, *own]
            first = lanes.first_thread - batch.first_thread if copies > 1 else block - batch.first_block
        region = next(filter(array.is_in, regions), None)
        if region is None:
            rows = np.broadcast_to(array.initial.data, (copies, len(array.initial.data)))
        else:
            rows = (
                region.data.reshape(-1, region.stride)[first : first + copies] if region.stride else region.data[None]
            )
        order = view.swizzled(np.arange(view.offset, view.end)) if view.swizzle else slice(view.offset, view.end)
        values = np.ascontiguousarray(rows[:, order]).view(view.dtype)
        return values.reshape((WARP, *view.shape) if copies > 1 else view.shape)

    def element(self, name: str, index: tuple[object, ...]) -> ArrayElement:
        """`index` has a number for each axis, or one that counts through the flattened array."""
        array = self[name]
        view = array.view
        shape = (WARP, *view.shape) if array.space == "local" else view.shape
        bounds = shape if len(index) == len(shape) else (math.prod(shape),)
        whole = [int(each) for each in index if isinstance(each, numbers.Integral)]
        if not (
            len(whole) == len(index) == len(bounds) and all(0 <= i < n for i, n in zip(whole, bounds, strict=True))
        ):
            given = ", ".join(map(str, index))
            raise ArgumentError(f"`{name}[{given}]` is no element of `{name}`, whose shape is {shape}")
        flat = sum(each * math.prod(bounds[axis + 1 :]) for axis, each in enumerate(whole))
        lane, flat = divmod(flat, math.prod(view.shape))
        offset = view.swizzled(view.offset + flat * view.dtype.itemsize)
        return ArrayElement(array, view.element(offset), offset, lane)


def _is_signal(op: Op) -> bool:
    return op.instruction.opcode == "mbarrier" or op.effects.action is Action.SIGNAL


def _is_dynamic(variable: Variable) -> bool:
    return variable.space == "shared" and None in variable.shape
