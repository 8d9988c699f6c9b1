"""A kernel with every function and variable that it can reach."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from ptxlab.base.info import KernelInfo
from ptxlab.ptx import flow, legacy
from ptxlab.ptx.depot import split_depot
from ptxlab.ptx.effects import Action
from ptxlab.ptx.header import target_number
from ptxlab.ptx.layout import size_of
from ptxlab.ptx.tree import Directive, Function, Instruction, Module, Variable, walk
from ptxlab.ptx.types import TYPES
from ptxlab.sim.code.ops import Op, Routine, Shared
from ptxlab.sim.values.spelling import NotSimulated

# Cooperative groups keep their scratch space here, in the shared memory that the driver sets aside.
RESERVED_SHARED = "%reserved_smem_offset_1"
_FUNCTION_ADDRESSES = 0x7F05 << 32
_LONGEST_RANGE = 1024  # of module variables declared as `name<N>`; any beyond are refused


class Program(Shared):
    """It starts as the entry alone, and grows as decoding meets calls and variables."""

    def __init__(self, module: Module, info: KernelInfo, chip: int | None = None) -> None:
        self.chip = chip or target_number(module.target)
        self.module = module
        self.info = info
        self._functions = module.functions
        for item in module.items:
            if isinstance(item, Directive) and item.name == "alias" and item.arguments[-1] in self._functions:
                self._functions[item.arguments[0]] = self._functions[item.arguments[-1]]
        self.variables = _module_variables(module)
        self.variables[RESERVED_SHARED] = Variable("shared", "b8", RESERVED_SHARED, shape=(1024,), align=1024)
        self.addresses = function_addresses(module)
        self.routines: dict[str, Routine] = {}
        self.pointed_to: dict[int, Routine] = {}  # by address
        self._used: dict[int, Variable] = {}
        self.undecoded: list[Routine] = []
        self.entry = self.routine(info.entry)

    @cached_property
    def shared_bytes(self) -> int:
        used = self._used.values()
        return sum(size_of(each) for each in used if each.space == "shared" and each.name != RESERVED_SHARED)

    @cached_property
    def thread_bytes(self) -> int:
        registers = sum(type_.size for routine in self.routines.values() for type_ in routine.body.registers.values())
        return registers + sum(max(32, size_of(v)) for v in self._used.values() if v.space in ("local", "param"))

    @cached_property
    def serializes(self) -> bool:
        """Whether lanes may get through it one at a time, as with a lock or recursion."""
        calls = {routine: {callee for op in routine.ops for callee in op.callees} for routine in self.routines.values()}
        try:
            TopologicalSorter(calls).prepare()
        except CycleError:
            return True
        return any(op.effects.swaps for op in self.ops())

    @cached_property
    def has_tensor_memory(self) -> bool:
        return any(op.effects.action is Action.ALLOCATE for op in self.ops())

    def ops(self) -> Iterator[Op]:
        return (op for routine in self.routines.values() for op in routine.ops)

    def defines(self, name: str) -> bool:
        return name in self._functions

    def uses(self, variable: Variable) -> bool:
        return id(variable) in self._used

    def routine(self, name: str) -> Routine:
        if name not in self._functions:
            raise NotSimulated(f"the external function `{name}`")
        if name not in self.routines:
            function = self._functions[name]
            body = flow.flatten(function)
            if self.info.language == "cuda":  # so that an index past one local array does not reach the next
                split_depot(body)
            body.instructions = [legacy.modernized(each, self.module) for each in body.instructions]
            passed = {each.name: each for each in (*function.params, *function.results) if each.space != "reg"}
            if not function.is_entry:
                passed |= {key: self._roomy(each) for key, each in passed.items() if None in each.shape}
            self.routines[name] = Routine(function, body, len(self.routines), body.variables | passed)
            self.undecoded.append(self.routines[name])
        return self.routines[name]

    def note_address_taken(self, name: str) -> None:
        if name in self._functions and not self._functions[name].is_entry:
            self.pointed_to[self.addresses[name]] = self.routine(name)

    def note_all_addresses_taken(self) -> None:
        """A pointer to a function may come from another kernel, or through the host."""
        statements = (each for function in self._functions.values() for each in walk(function.body or []))
        operands = [each.operands[-1] for each in statements if isinstance(each, Instruction) and each.opcode == "mov"]
        for operand in (*operands, *(each.initializer for each in self.variables.values())):
            for name in flow.names_in(operand):
                self.note_address_taken(name)

    def note_variable(self, variable: Variable | None) -> None:
        if variable is None or id(variable) in self._used:
            return
        if variable.space == "reg":
            raise NotSimulated(f"the register `{variable.name}`, declared outside any function,")
        if variable.type not in TYPES or (variable.linkage == "extern" and variable.space != "shared"):
            raise NotSimulated(f"the {'external ' * (variable.type in TYPES)}variable `{variable.name}`")
        self._used[id(variable)] = variable
        for name in flow.names_in(variable.initializer):
            self.note_address_taken(name)
            self.note_variable(self.variables.get(name))

    def _roomy(self, parameter: Variable) -> Variable:
        """A parameter declared with `[]`, made long enough for any argument."""
        statements = (each for function in self._functions.values() for each in walk(function.body or []))
        sizes = [size_of(each) for each in statements if isinstance(each, Variable) and each.space == "param"]
        return replace(parameter, type="b8", shape=(max(sizes, default=0),))


def function_addresses(module: Module) -> dict[str, int]:
    names = dict.fromkeys(item.name for item in module.items if isinstance(item, Function))
    return {name: _FUNCTION_ADDRESSES + 16 * number for number, name in enumerate(names, 1)}


def _module_variables(module: Module) -> dict[str, Variable]:
    """By name. A definition counts for more than an `.extern` of the same name."""
    declared = [item for item in module.items if isinstance(item, Variable)]
    variables = {}
    for variable in sorted(declared, key=lambda each: each.linkage != "extern"):
        if variable.count is None:
            variables[variable.name] = variable
        for number in range(min(variable.count or 0, _LONGEST_RANGE)):
            variables[f"{variable.name}{number}"] = replace(variable, name=f"{variable.name}{number}", count=None)
    return variables
