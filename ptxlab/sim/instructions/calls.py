"""`call` and `ret`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ptxlab.ptx import flow
from ptxlab.ptx.layout import size_of
from ptxlab.ptx.tree import Name, Operand, Parenthesized, Variable, Vector
from ptxlab.ptx.types import TYPES, Type
from ptxlab.sim.code.ops import Frame, Op, Routine
from ptxlab.sim.instructions import stack, system
from ptxlab.sim.instructions.decoder import Decoder, elements
from ptxlab.sim.lanes import BITS, reinterpret, spread
from ptxlab.sim.state import access
from ptxlab.sim.state.access import Target
from ptxlab.sim.state.events import Registers
from ptxlab.sim.state.group import Group
from ptxlab.sim.state.machine import Run, State
from ptxlab.sim.values.spelling import join, split

MAX_CALL_DEPTH = 256


@dataclass
class _Parcel:
    """An argument or a result on its way, and the names by which observers know its parts."""

    frame: Frame
    parts: list[np.ndarray]
    names: Registers


def _decode_call(decoder: Decoder) -> Run:
    op, program = decoder.op, decoder.program
    results, callee, arguments = call_parts(op)
    for name in flow.names_in(Parenthesized((*results, *arguments))):
        program.note_variable(decoder.variable(name))
    function, arity = system.FUNCTIONS.get(callee.name, (None, 0))
    if function and arity == len(arguments) and not program.defines(callee.name):
        return _system_call(decoder, function, arguments)
    if callee.name not in decoder.routine.body.registers:
        routine = program.routine(callee.name)
        op.callees.add(routine)
        return lambda state, group: _enter(decoder, state, group, routine, arguments)

    op.address_reads = (callee.name,)
    read = decoder.reader(callee, TYPES["u64"])

    def run(state: State, group: Group) -> None:
        addresses = spread(read(group), len(group.lanes))
        state.scheduler.suspend()
        for address in np.unique(addresses).tolist():
            caller = state.scheduler.resume(group.frame, op, group.lanes[addresses == address])
            routine = program.pointed_to.get(address)
            if routine is None or len(routine.function.params) != len(arguments):
                state.reporter.stop("out-of-bounds", caller, f"calls {address:#x}, which is no function of that shape")
            _enter(decoder, state, caller, routine, arguments)

    return run


def call_parts(call: Op) -> tuple[tuple[Operand, ...], Name, tuple[Operand, ...]]:
    """The results, the function and the arguments."""
    operands = list(call.instruction.operands)
    results = operands.pop(0) if isinstance(operands[0], Parenthesized) else Parenthesized(())
    arguments = operands[1] if len(operands) > 1 and isinstance(operands[1], Parenthesized) else Parenthesized(())
    assert isinstance(results, Parenthesized) and isinstance(operands[0], Name)
    return results.elements, operands[0], arguments.elements


def _enter(decoder: Decoder, state: State, caller: Group, routine: Routine, arguments: tuple[Operand, ...]) -> None:
    op, params = caller.op, routine.function.params
    if caller.frame.depth >= MAX_CALL_DEPTH:
        fault = f"overflows its stack: the simulator takes calls nested at most {MAX_CALL_DEPTH} deep"
        state.reporter.stop("out-of-bounds", caller, fault)
    parcels = [
        _take(decoder, state, caller, argument, TYPES[param.type], number)
        for number, (argument, param) in enumerate(zip(arguments, params, strict=False))
    ]
    state.scheduler.suspend()
    callee = state.scheduler.resume(caller.frame.enter(op, routine), op, caller.lanes)
    for observer in state.observers:
        observer.enter(callee.frame, callee.lanes)
    if stack.POINTER in routine.body.registers:
        callee[stack.POINTER] = np.zeros(1, np.uint64)
    for parcel, param in zip(parcels, params, strict=False):
        _put(state, callee, _as_operand(param), parcel)
    callee.op = routine.ops[0]
    state.scheduler.requeue()


def _decode_return(decoder: Decoder) -> Run:
    if decoder.routine.function.is_entry:
        return State.retire
    results = decoder.routine.function.results

    def run(state: State, callee: Group) -> None:
        frame, call, scheduler = callee.frame.caller, callee.frame.call, state.scheduler
        assert frame is not None and call is not None
        parcels = [
            _take(decoder, state, callee, _as_operand(each), TYPES[each.type], n) for n, each in enumerate(results)
        ]
        scheduler.suspend()
        caller = scheduler.resume(frame, call, callee.lanes)
        for parcel, operand in zip(parcels, call_parts(call)[0], strict=False):
            _put(state, caller, operand, parcel)
        caller.op = call.next

    return run


def _system_call(decoder: Decoder, function: Callable[..., np.ndarray], arguments: tuple[Operand, ...]) -> Run:
    def run(state: State, group: Group) -> None:
        values = [_take(decoder, state, group, argument, TYPES["b64"], 0).parts[0] for argument in arguments]
        result = function(state, group, *(spread(reinterpret(each, BITS[8]), len(group.lanes)) for each in values))
        for operand in call_parts(group.op)[0]:
            _put(state, group, operand, _Parcel(group.frame, [result], (None,)))

    return run


def _as_operand(formal: Variable) -> Operand:
    names = flow.scalar_names(formal) if formal.space == "reg" else [formal.name]
    return Vector(tuple(map(Name, names)))


def _in_memory(group: Group, operand: Operand) -> tuple[Target, int] | None:
    """The address and size of a `.param` variable."""
    first = elements(operand)[0]
    variable = group.frame.routine.variables.get(first.name) if isinstance(first, Name) else None
    if variable is None or variable.space != "param":
        return None
    region = group.batch.memory.region_of(group.frame, variable.name)
    return Target(region.space, group[variable.name]), size_of(variable)


def _take(decoder: Decoder, state: State, group: Group, operand: Operand, formal: Type, number: int) -> _Parcel:
    if held := _in_memory(group, operand):
        target, size = held
        word = min(size & -size, 8) or 1
        names: Registers = tuple(f"argument {number} word {step}" for step in range(size // word))
        parts = access.load(state, group, target, word, len(names), names, word) if size else []
        return _Parcel(group.frame, parts, names)
    names = decoder.registers(operand)
    parts = [
        group[name] if name else decoder.reader(each, formal)(group)
        for each, name in zip(elements(operand), names, strict=True)
    ]
    return _Parcel(group.frame, parts, names)


def _recut(parcel: _Parcel, count: int) -> _Parcel:
    """The same bytes in `count` parts, as when a vector goes into one wide register."""
    whole = join(*parcel.parts)
    names = tuple(parcel.names[step * len(parcel.names) // count] for step in range(count))
    return _Parcel(parcel.frame, split(whole, BITS[whole.itemsize // count]), names)


def _put(state: State, group: Group, operand: Operand, parcel: _Parcel) -> None:
    held = _in_memory(group, operand)
    names: Registers = tuple(f"received word {step}" for step in range(len(parcel.parts)))
    if not held:
        names = tuple(each.name if isinstance(each, Name) and each.name != "_" else None for each in elements(operand))
        total = sum(part.itemsize for part in parcel.parts)
        if len(names) != len(parcel.parts) and total in BITS and total // len(names) in BITS:
            parcel = _recut(parcel, len(names))
    for observer in state.observers:
        observer.hand_over(group.lanes, parcel.frame, parcel.names, group.frame, names)
    if held and parcel.parts:
        word = min(parcel.parts[0].itemsize, held[1])
        access.store(state, group, held[0], [reinterpret(part, BITS[word]) for part in parcel.parts], names, word)
    elif not held:
        for name, part in zip(names, parcel.parts, strict=False):
            if name:
                type_ = group.frame.routine.body.registers[name]
                group[name] = part if type_.kind == "p" else reinterpret(part, BITS[type_.size])


DECODERS = {"call": _decode_call, "ret": _decode_return}
