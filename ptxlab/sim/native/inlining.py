"""Lays out a kernel's steps in the scheduler's order, with a copy of each function's after every direct call of it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ptxlab.ptx.layout import size_of
from ptxlab.ptx.liveness import read_before_written
from ptxlab.ptx.tree import Name, Operand, Variable
from ptxlab.ptx.types import TYPES
from ptxlab.sim.code.ops import CARRY, Frame, Op
from ptxlab.sim.code.program import Program
from ptxlab.sim.instructions import calls, stack
from ptxlab.sim.lanes import BITS, reinterpret
from ptxlab.sim.native.steps import U32, U64, Input, Kind, Step, given, qualified, register_dtype, step_of
from ptxlab.sim.native.traced import Node, Untraceable, named, node_of

_MOST_INLINED = 4000  # instructions, beyond which calls are left to the NumPy engine
_DEEPEST = 32  # the NumPy engine has the limit on depth, far beyond
_MOST_WORDS = 64  # of one argument

Passing = tuple[Frame, Operand | Variable, Frame, Operand | Variable]  # from a frame's operand to another's


class Inliner:
    def __init__(self, program: Program, screens: bool) -> None:
        self._program, self._screens, self._inlined = program, screens, 0
        self.root = Frame(program.entry)
        self.names: dict[str, tuple[Frame, str]] = {}  # what each qualified name stands for
        self.dtypes: dict[str, np.dtype] = {}  # of the registers
        self.steps = list(self._steps(self.root))

    def _steps(self, frame: Frame) -> Iterator[Step]:
        routine = frame.routine
        for name in (*routine.body.registers, *routine.variables, *self._program.variables):
            self.names[qualified(frame, name)] = frame, name
        self.dtypes |= {qualified(frame, name): register_dtype(each) for name, each in routine.body.registers.items()}
        ops = {each for op in routine.ops for each in (op, op.next, *op.targets)}
        for op in sorted(ops, key=lambda op: op.rank):
            step = step_of(self._program, frame, op)
            try:
                parts = self._call(step) if op.callees else self._return(step) if step.kind is Kind.RETURN else [step]
            except Untraceable:
                parts = [Step(frame, op, Kind.FOREIGN)]
            yield from parts
            if op.callees and (target := parts[-1].target):
                yield from self._steps(target[0])

    def _call(self, step: Step) -> list[Step]:
        caller, op = step.frame, step.op
        if step.kind is not Kind.CALL or caller.depth >= _DEEPEST:
            raise Untraceable
        (routine,), (results, _, arguments) = op.callees, calls.call_parts(op)
        self._inlined += len(routine.ops)
        if self._inlined > _MOST_INLINED or stack.POINTER in routine.body.registers or _is_within(caller, op):
            raise Untraceable
        callee, function = caller.enter(op, routine), routine.function
        if len(arguments) != len(function.params) or len(results) != len(function.results):
            raise Untraceable
        unset = read_before_written(routine.body) | ({CARRY} & routine.body.registers.keys())
        parts = [replace(step, kind=Kind.COMPUTE, unsets=[qualified(callee, name) for name in sorted(unset)])]
        for name, variable in routine.variables.items() if self._screens else ():
            if variable.space in ("local", "param") and size_of(variable):
                parts.append(replace(step, kind=Kind.FORGET, address=_address(callee, name, 0), space="local", size=1))
        parts += self._pass(step, [(caller, x, callee, y) for x, y in zip(arguments, function.params, strict=True)])
        return [*parts, replace(step, kind=Kind.BRANCH, target=(callee, routine.ops[0]))]

    def _return(self, step: Step) -> list[Step]:
        callee = step.frame
        caller, call = callee.caller, callee.call
        assert caller is not None and call is not None
        pairs = zip(callee.routine.function.results, calls.call_parts(call)[0], strict=True)
        parts = self._pass(step, [(callee, x, caller, y) for x, y in pairs])
        return [*parts, replace(step, kind=Kind.BRANCH, target=(caller, call.next))]

    def _pass(self, step: Step, passings: list[Passing]) -> list[Step]:
        """Only between two registers or two `.param` variables of one size. All are read before any is written."""
        reads: list[Step] = []
        writes: list[Step] = []
        for giver, source, taker, destination in passings:
            if not isinstance(source, Name | Variable) or not isinstance(destination, Name | Variable):
                raise Untraceable
            size = _size(giver, source.name)
            if size != _size(taker, destination.name):
                raise Untraceable
            if size[0] == "reg":
                value = named(
                    Input("register", qualified(giver, source.name)), self.dtypes[qualified(giver, source.name)]
                )
                writes.append(
                    replace(step, kind=Kind.COMPUTE, results={qualified(taker, destination.name): value.node})
                )
                continue
            word = min(size[1] & -size[1], 8)
            if not 0 < size[1] <= _MOST_WORDS * word:
                raise Untraceable
            for offset in range(0, size[1], word):
                name, access = f"passed {len(reads)} of {word} bytes", replace(step, space="local", size=word)
                self.dtypes[name] = BITS[word]
                results = {name: node_of(given("element 0", BITS[word]))}
                reads.append(
                    replace(access, kind=Kind.LOAD, address=_address(giver, source.name, offset), results=results)
                )
                value, address = named(Input("register", name), BITS[word]), _address(taker, destination.name, offset)
                writes.append(replace(access, kind=Kind.STORE, address=address, operands=[value.node]))
        return reads + writes


def _is_within(frame: Frame | None, call: Op) -> bool:
    """Whether the call would be a recursion."""
    return frame is not None and (frame.routine in call.callees or _is_within(frame.caller, call))


def _size(frame: Frame, name: str) -> tuple[str, int]:
    """Whether it is a register or a variable in local memory, and its bits or bytes."""
    routine = frame.routine
    register, variable = routine.body.registers.get(name), routine.variables.get(name)
    if register is not None and register.size <= 8:
        return "reg", register.bits
    is_the_kernels = routine.function.is_entry and any(variable is each for each in routine.function.params)
    if variable is None or variable.space != "param" or is_the_kernels or variable.type not in TYPES:
        raise Untraceable
    return "param", size_of(variable)


def _address(frame: Frame, name: str, offset: int) -> Node:
    return node_of(reinterpret(named(Input("symbol", qualified(frame, name)), U64), U32) + offset)
