"""Turns an instruction's operands into functions that read and write them for a group of lanes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from ptxlab.ptx import table
from ptxlab.ptx.layout import literal_bytes
from ptxlab.ptx.signature import Signature, Slot
from ptxlab.ptx.tree import Address, Float, Integer, Name, Not, Operand, Pair, Symbol, Variable, Vector
from ptxlab.ptx.types import TYPES, Type
from ptxlab.sim.code.clock import CLOCKS
from ptxlab.sim.code.ops import Holding, Op, Routine
from ptxlab.sim.code.program import Program
from ptxlab.sim.lanes import BITS, reinterpret
from ptxlab.sim.state.access import Target
from ptxlab.sim.state.events import Registers
from ptxlab.sim.state.group import Group, Reader, Writer
from ptxlab.sim.state.special import SPECIAL
from ptxlab.sim.values import lane_dtype
from ptxlab.sim.values.fragments import Fragment
from ptxlab.sim.values.spelling import NotSimulated, join

_U64 = TYPES["u64"]


def immediate(operand: Operand, type_: Type) -> np.ndarray:
    if not isinstance(operand, Integer | Float):
        raise NotSimulated
    return np.frombuffer(literal_bytes(operand, type_), lane_dtype(type_))


def elements(operand: Operand) -> tuple[Operand, ...]:
    return operand.elements if isinstance(operand, Vector) else (operand,)


class Decoder:
    """One instruction on its way to becoming an `Op`."""

    def __init__(self, program: Program, routine: Routine, op: Op) -> None:
        self.program = program
        self.routine = routine
        self.op = op
        self.effects = op.effects
        self.opcode = op.instruction.opcode
        self.modifiers = op.instruction.modifiers
        self.operands = op.instruction.operands

    @cached_property
    def signature(self) -> Signature:
        signature = table.match(self.op.instruction, self.routine.body.registers)
        if signature is None:
            raise NotSimulated
        return signature

    def choice(self, *names: str) -> str | None:
        """The first modifier that is one of `names`."""
        return next((modifier for modifier in self.modifiers if modifier in names), None)

    def slots(self, role: str) -> Iterator[tuple[Operand, Slot]]:
        pairs = zip(self.operands, self.signature.slots, strict=True)
        return ((operand, slot) for operand, slot in pairs if slot.role == role)

    def sources(self) -> list[Reader]:
        """A reader for each value read, vectors flattened."""
        return [self.reader(each, slot.type) for operand, slot in self.slots("read") for each in elements(operand)]

    def destinations(self) -> list[Writer]:
        """A writer for each value written, vectors flattened, with the one after `|` if it is there."""
        writers = []
        for operand, slot in self.slots("write"):
            first = operand.first if isinstance(operand, Pair) else operand
            writers += [self.writer(each, slot.type) for each in elements(first)]
            if isinstance(operand, Pair):
                writers.append(self.writer(operand.second, slot.second))
        return writers

    def named(self, name: str) -> Reader | None:
        """A reader for the operand that the table calls `name`, if this form has one."""
        return next((self.reader(each, slot.type) for each, slot in self.slots("read") if slot.name == name), None)

    def address_part(self, operand: Operand, type_: Type | None) -> Reader:
        """A reader for a descriptor or a coordinate, which says where memory is touched."""
        self.op.address_reads += tuple(filter(None, self.registers(operand)))
        return self.reader(operand, type_)

    def tensor_address(self, operand: Operand) -> Reader:
        target = self.target(operand, None)
        assert isinstance(operand, Address)
        return lambda group: reinterpret(target(group).base, BITS[4]) + np.uint32(operand.offset % 2**32)

    def registers(self, operand: Operand) -> Registers:
        known = self.routine.body.registers
        return tuple(each.name if isinstance(each, Name) and each.name in known else None for each in elements(operand))

    def holds(self, role: str, fragment: Fragment, operand: Operand) -> None:
        self.op.matrices[role] = Holding(fragment, self.registers(operand))

    def variable(self, name: str) -> Variable | None:
        if name in self.routine.body.registers:
            return None
        return self.routine.variables.get(name) or self.program.variables.get(name)

    def reader(self, operand: Operand, type_: Type | None) -> Reader:
        assert type_ is not None
        dtype = lane_dtype(type_)
        match operand:
            case Name():
                return self._name_reader(operand, dtype)
            case Not(inner):
                read = self.reader(inner, type_)
                return lambda group: ~read(group)
            case Symbol():
                address = self._symbol_reader(operand)
                return lambda group: reinterpret(address(group), dtype)
        value = immediate(operand, type_)
        return lambda group: value

    def writer(self, operand: Operand, type_: Type | None) -> Writer:
        assert type_ is not None and isinstance(operand, Name)
        name = operand.name
        if name == "_":
            return lambda group, values: None
        register = self.routine.body.registers.get(name)
        if register is None:
            raise NotSimulated(f"a write to `{name}`, which is no register of this function,")
        if register.size == type_.size:
            return lambda group, values: group.__setitem__(name, values)
        if register.size == 16 and type_.kind == "s":
            return lambda group, values: group.__setitem__(name, _extend_sign(values.view(type_.dtype)))
        narrow, wide = (lane_dtype(type_) if type_.kind == "s" else BITS[type_.size]), BITS[register.size]
        return lambda group, values: group.__setitem__(name, values.view(narrow).astype(wide))

    def address(self) -> Callable[[Group], Target]:
        """Reads the instruction's first address."""
        return self.target(next(self.slots("address"))[0], self.effects.space)

    def target(self, operand: Operand, space: str | None) -> Callable[[Group], Target]:
        """Reads an address operand of an instruction on `space`."""
        if isinstance(operand, Address):
            symbol, offset = operand.base, operand.offset
            read = self.reader(Integer(0), _U64) if symbol is None else self._base_reader(symbol)
        else:
            assert isinstance(operand, Name | Symbol)
            symbol, offset, read = Name(operand.name), 0, self.reader(operand, _U64)
        variable = self.variable(symbol.name) if symbol else None
        if variable is not None:
            space = self.home(variable)
        elif space == "param" and not self.routine.function.is_entry and "param::entry" not in self.modifiers:
            space = "local"
        names = (symbol and symbol.name, operand.index_register if isinstance(operand, Symbol) else None)
        self.op.address_reads += tuple(name for name in names if name and name in self.routine.body.registers)
        if isinstance(operand, Address) and symbol and symbol.name in self.routine.body.registers:
            register = symbol.name  # its very vector, and no view of it, by which `Group.located` knows it
            return lambda group: Target(space, group[register], offset)
        return lambda group: Target(space, read(group), offset)

    def home(self, variable: Variable) -> str:
        """The space that holds a variable. The arguments of calls are kept in local memory."""
        if variable.space != "param":
            return variable.space
        return "param" if any(variable is each for each in self.program.entry.function.params) else "local"

    def _base_reader(self, base: Name) -> Reader:
        register = self.routine.body.registers.get(base.name)
        if register and not (register.is_integer and register.bits <= 64):
            raise NotSimulated(f"the .{register} register `{base.name}` as an index or with an offset")
        return self._name_reader(base, BITS[register.size if register else 8])

    def _name_reader(self, operand: Name, dtype: np.dtype) -> Reader:
        name = operand.name if operand.component is None else f"{operand.name}.{operand.component}"
        if name not in self.routine.body.registers and self.variable(name) is None:
            if name in CLOCKS:
                return lambda group: reinterpret(_clock(group, CLOCKS[name]), dtype)
            if name in self.program.addresses:
                self.program.note_address_taken(name)
            elif name not in SPECIAL:
                raise NotSimulated(f"`{name}`")
        elif name not in self.routine.body.registers:
            self.program.note_variable(self.variable(name))

        def read(group: Group) -> np.ndarray:
            values = group[name]
            return values if values.dtype is dtype else reinterpret(values, dtype)

        return read

    def _symbol_reader(self, symbol: Symbol) -> Reader:
        variable = self.variable(symbol.name)
        step = TYPES[variable.type].size * variable.vector if variable else 1
        base = self._base_reader(Name(symbol.name))
        offset = np.uint64((symbol.offset + (symbol.index or 0) * step) % 2**64)
        if symbol.index_register is None:
            return lambda group: base(group) + offset
        index = self._base_reader(Name(symbol.index_register))

        def read(group: Group) -> np.ndarray:
            values = index(group)
            return base(group) + offset + values.view(f"i{values.itemsize}").astype(np.uint64) * np.uint64(step)

        return read


def _extend_sign(values: np.ndarray) -> np.ndarray:
    """To 128 bits."""
    low = values.astype(np.int64)
    return join(low, low >> 63)


def _clock(group: Group, shift: int) -> np.ndarray:
    return np.array([group.batch.clock.read(group.batch.time, group.op.waits_for_clock) >> shift], np.uint64)
