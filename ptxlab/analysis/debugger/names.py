"""The values of variables and registers in the lanes of one warp, at one moment."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from ptxlab.analysis.debugger.replay import Replay
from ptxlab.analysis.debugger.trace import Trace, among, flags
from ptxlab.base.errors import ArgumentError, did_you_mean
from ptxlab.base.info import Held, KernelInfo
from ptxlab.ptx.types import TYPES, Type
from ptxlab.sim.code.ops import Frame, Op, Routine
from ptxlab.sim.lanes import WARP, reinterpret
from ptxlab.sim.machine.loop import Machine
from ptxlab.sim.state.group import Group
from ptxlab.sim.state.layout import Layout
from ptxlab.sim.state.special import coordinate

POSITIONS = ("tid", "ntid", "ctaid", "nctaid", "gid")

_POSITION = re.compile(rf"%?({'|'.join(POSITIONS)})\.([xyz])")
_LITERAL_TYPES = ("int32", "uint32", "int64", "uint64")


class UnknownName(ArgumentError, LookupError):
    """No variable, register or array has that name."""


def register_type(info: KernelInfo, routine: Routine, register: str) -> Type:
    """As the source has it, where `.reg` says only how wide it is."""
    declared = routine.body.registers.get(register, TYPES["b32"])
    return TYPES[info.register_types[register]] if register in info.register_types else declared


class Lanes:
    """A warp just before one of its steps. The machine is brought there only when a value is asked for."""

    def __init__(self, replay: Replay, trace: Trace, step: int, time: int) -> None:
        self._replay, self._trace, self._step, self._time = replay, trace, step, time
        self._info = replay.layout.launch.info
        self.first_thread = trace.first_thread
        self.block, self._first = divmod(trace.first_thread, replay.layout.block_width)
        self.site = trace.site(step)
        self.frame = self.site.frame if self.site else Frame(replay.layout.program.entry)

    def machine(self) -> Machine | None:
        """With the warp's batch as it is now, or as it ended. None if it has yet to start."""
        start, end = self._replay.span(self.block)
        machine = self._replay.at(min(self._time, end), self.block) if self._time >= start else None
        return machine if machine and 0 <= self.block - machine.batch.first_block < machine.batch.blocks else None

    def __getitem__(self, name: str) -> np.ma.MaskedArray:
        if not isinstance(name, str):
            raise ArgumentError(f'name a variable or a register in quotes, as in d["i"], not {name!r}')
        found = self.find(name)
        if found is None:
            raise self.unknown(name)
        return found

    def unknown(self, name: str) -> UnknownName:
        if name in self._arrays:
            return UnknownName(f'`{name}` is an array: ask for memory("{name}")')
        known = [*self._variables(), *self.frame.routine.body.registers]
        hint = did_you_mean(name, known)
        if not hint and self._info.language == "cuda":
            hint = "; of CUDA C++, only the parameters and the PTX registers have names here"
        return UnknownName(f"there is no variable or register `{name}`{hint}")

    def find(self, name: str) -> np.ma.MaskedArray | None:
        place = self.place_of(name)
        if isinstance(place, tuple):
            return self.register(*place)
        threads = self.first_thread + np.arange(WARP)
        values = _given(self._replay.layout, threads, name) if place is None else _literal(place)
        return None if values is None else np.ma.MaskedArray(np.resize(values, WARP), self.absent)

    def place_of(self, name: str) -> tuple[Frame, str, Type] | int | float | None:
        """The register that a name stands for, or the constant."""
        statement = self._info.statements.get(self.site.op.line) if self.site else None
        number = statement.names.get(name) if statement else None
        if number is None and not name.startswith("%") and name not in self._arrays:
            number = self._out_of_scope(name)
        if isinstance(number, Held):
            return self.frame, number.register, TYPES[number.type]
        frame: Frame | None = self.frame
        while number is None and frame is not None:
            if register := self._spelled(frame.routine, name):
                return frame, register, register_type(self._info, frame.routine, register)
            frame = frame.caller
        return number

    def variables(self) -> list[str]:
        """Those that the next statement can name; or all, once the warp has left."""
        statement = self._info.statements.get(self.site.op.line) if self.site else None
        names = [*statement.names] if statement else [*self._info.variables.values()]
        touched = (*self.site.op.reads, *self.site.op.writes) if self.site else ()
        names += filter(None, map(self._info.variables.get, touched))  # a loop's own variable, in its head
        return [name for name in dict.fromkeys(names) if name not in self._arrays]

    def register(self, frame: Frame, register: str, type_: Type) -> np.ma.MaskedArray:
        if type_.name == "bf16" and not importlib.util.find_spec("ml_dtypes"):  # an f32 holds the same value
            bits = self.register(frame, register, TYPES["u16"])
            return np.ma.MaskedArray((bits.data.astype(np.uint32) << 16).view(np.float32), bits.mask)
        is_set = flags(self._trace.set_lanes(frame, register, self._step))
        values = np.zeros(WARP, type_.dtype)
        if is_set.any() and (machine := self.machine()):
            first = self.first_thread - machine.batch.first_thread
            for lanes, held in _holders(machine, frame, register):
                own = slice(first, first + WARP) if lanes is None else among(lanes, first, WARP)
                where = slice(None) if lanes is None else lanes[own] - first
                values[where] = reinterpret(held if len(held) == 1 else held[own], type_.dtype)
            values[~is_set] = np.zeros(1, type_.dtype)
        return np.ma.MaskedArray(values, ~is_set)

    @property
    def absent(self) -> np.ndarray:
        """The lanes past the end of the block."""
        return self._first + np.arange(WARP) >= self._replay.layout.block_size

    @cached_property
    def _arrays(self) -> set[str]:
        passed = (param.name for param in self._info.params if param.kind == "array")
        return {*passed, *(array.name for array in self._info.arrays.values())}

    def _variables(self) -> list[str]:
        statements = set(self._info.statements.values())
        return [*self._info.variables.values(), *{name for statement in statements for name in statement.names}]

    def _out_of_scope(self, name: str) -> Held | int | float | None:
        """A variable that this statement cannot name: the copy of it that the warp wrote last."""
        info, trace = self._info, self._trace
        current = info.statements.get(self.site.op.line) if self.site else None
        holders = [each for each in dict.fromkeys(info.statements.values()) if name in each.names]
        calls = current.calls if current else (info.name,)
        nearest = [each for each in holders if each.calls == calls[: len(each.calls)]]
        numbers = [each.names[name] for each in nearest or holders]
        if not nearest:
            numbers += [Held(each, info.register_types[each]) for each, held in info.variables.items() if held == name]
        copies = {number.register: number for number in numbers if isinstance(number, Held)}
        if len(copies) > 1:
            writes = (not copies.keys().isdisjoint(op.writes) for _, op in trace.sites)
            for step in trace.steps_through(writes, self._step)[-1:].tolist():
                return next(copies[each] for each in trace.sites[trace.visits[step]].op.writes if each in copies)
        if copies or not numbers:
            return next(iter(copies.values()), None)
        by_line = {line: each.names[name] for line, each in info.statements.items() if name in each.names}
        seen = trace.steps_through((op.line in by_line for _, op in trace.sites), self._step)
        return by_line[trace.sites[trace.visits[seen[-1]]].op.line] if len(seen) else numbers[0]

    def _spelled(self, routine: Routine, name: str) -> str | None:
        """The register that `name` means here. One of an inner scope has a suffix, and hides the outer one."""
        for _, op in filter(None, (self.site, self._trace.site(self._step - 1))):
            for register in (*op.reads, *op.writes):
                if register.partition("@")[0] == name and register in routine.body.registers:
                    return register
        return name if name in routine.body.registers else None


def group_value(layout: Layout, op: Op, group: Group, name: str) -> np.ndarray | None:
    """A name's values in lanes that are about to run `op`, as far as that needs no history."""
    info, routine = layout.launch.info, group.frame.routine
    number = info.statements[op.line].names.get(name) if op.line in info.statements else None
    if number is None and name in routine.body.registers:
        number = Held(name, register_type(info, routine, name).name)
    if isinstance(number, Held):
        return reinterpret(group[number.register], TYPES[number.type].dtype)
    if number is None and name in info.variables.values():
        return None
    return _given(layout, group.batch.first_thread + group.lanes, name) if number is None else _literal(number)


def _given(layout: Layout, threads: np.ndarray, name: str) -> np.ndarray | None:
    """A parameter, a constant of the notebook, or a position."""
    launch, arguments = layout.launch, iter(layout.launch.arguments)
    for param in launch.info.params:
        argument: Any = param.value if param.kind == "const" else next(arguments)
        if param.name == name and isinstance(argument, int | float):
            return _literal(argument)
        if param.name == name and isinstance(argument, bytes) and param.kind == "scalar" and param.type:
            return np.frombuffer(argument, TYPES[param.type].dtype)
    if isinstance(captured := launch.info.captured.get(name), int | float):
        return _literal(captured)
    if name.removeprefix("%") == "laneid":
        return (threads % WARP).astype(np.int32)
    if (match := _POSITION.fullmatch(name)) is None:
        return None
    axis, (blocks, within) = "xyz".index(match[2]), np.divmod(threads.astype(np.int64), layout.block_width)
    tid, ctaid = coordinate(within, launch.block, axis), layout.block_position(blocks)[axis]
    values = (tid, launch.block[axis], ctaid, launch.grid[axis], ctaid * launch.block[axis] + tid)
    return np.atleast_1d(values[POSITIONS.index(match[1])]).astype(np.int32)


def _holders(machine: Machine, frame: Frame, register: str) -> Iterator[tuple[np.ndarray | None, np.ndarray]]:
    """The vectors that hold a register, with their lanes (None for all). Later ones are more recent."""
    file, group = machine.batch.register_files.get(frame.storage), machine.scheduler.group
    if file and register in file.values:
        yield None, file.values[register]
    for departed in machine.batch.departed:
        if departed.frame.storage == frame.storage and register in departed.values:
            yield departed.lanes, departed.values[register]
    if group is not None and group.frame.storage == frame.storage and register in group:
        yield group.lanes, group[register]


def _literal(number: int | float) -> np.ndarray:
    if isinstance(number, bool | float):
        return np.array([number], bool if isinstance(number, bool) else np.float64)
    fits = (name for name in _LITERAL_TYPES if np.iinfo(name).min <= number <= np.iinfo(name).max)
    return np.array([number], next(fits, object))
