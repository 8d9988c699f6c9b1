"""Turns each `Op` into a `Step`, by running its own readers, function and writers on traced vectors."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from ptxlab.base.info import Held
from ptxlab.ptx import flow
from ptxlab.ptx.effects import Action, Arithmetic
from ptxlab.ptx.layout import size_of
from ptxlab.ptx.tree import Address, Integer
from ptxlab.ptx.types import TYPES, Type
from ptxlab.sim.code.ops import Frame, Op
from ptxlab.sim.code.program import Program
from ptxlab.sim.instructions import atomic, warp
from ptxlab.sim.instructions.decoder import Decoder
from ptxlab.sim.lanes import BITS, as_bits, reinterpret
from ptxlab.sim.native.traced import BOOL, Node, Untraceable, named, node_of, walk
from ptxlab.sim.state.barriers import BARRIERS
from ptxlab.sim.state.regions import WINDOWS

U32, U64 = BITS[4], BITS[8]
BY_THREAD = {"%laneid", "%warpid", *(f"%tid.{axis}" for axis in "xyzw")}
BY_THREAD |= {f"%lanemask_{name}" for name in ("eq", "lt", "le", "ge", "gt")}
BY_BLOCK = {f"%ctaid.{axis}": number for number, axis in enumerate("xyz")}
_BY_LAUNCH = {"%dynamic_smem_size", *(f"{name}.{axis}" for name in ("%ntid", "%nctaid") for axis in "xyzw")}
_SYSTEM_CALLS = ("vprintf", "__assertfail")
_STATEFUL = ("alloca", "stacksave", "stackrestore")


Place = tuple[Frame, Op]


class Kind(Enum):
    COMPUTE = auto()
    LOAD = auto()
    STORE = auto()
    ATOMIC = auto()
    BRANCH = auto()
    EXIT = auto()
    BARRIER = auto()
    WARP_BARRIER = auto()
    SHUFFLE = auto()
    VOTE = auto()
    LOOP_END = auto()
    CALL = auto()  # this and the next are taken apart by `inlining`
    RETURN = auto()
    FORGET = auto()  # a call starts with its local variables undefined
    CALLBACK = auto()  # NumPy runs it, on registers that stay where compiled code keeps them
    FOREIGN = auto()  # only the NumPy engine can run it


class Input(NamedTuple):
    """What a traced value stands for. Those of kind "given" are supplied by the step that they occur in."""

    kind: str  # register, symbol, parameter, thread, block, launch or given
    name: str
    offset: int = 0
    size: int = 0


@dataclass(eq=False)
class Step:
    """An instruction or a part of one, in one chain of calls. Its names are `qualified`."""

    frame: Frame
    op: Op
    kind: Kind
    guard: Node | None = None
    results: dict[str, Node] = field(default_factory=dict)
    operands: list[Node] = field(default_factory=list)  # what it stores, offers or votes with
    address: Node | None = None  # or a collective's mask
    space: str | None = None
    size: int = 0
    count: int = 1
    update: Node | None = None  # of an atomic, from the given "old", "operand 0", "operand 1" and "is global"
    faults: Node | None = None  # true in a lane whose index is outside its axis
    undefined: Node | None = None  # true in a lane whose result is
    target: Place | None = None  # of a branch
    unsets: list[str] = field(default_factory=list)  # registers that count as unwritten from here on

    @property
    def place(self) -> Place:
        return self.frame, self.op

    def nodes(self) -> list[Node]:
        roots = (self.guard, self.faults, self.undefined, self.address, *self.operands, *self.results.values())
        return list(walk(*filter(None, roots)))

    def inputs(self, kind: str) -> list[str]:
        names = (node.value.name for node in self.nodes() if node.operation == "input" and node.value.kind == kind)
        return list(dict.fromkeys(names))


def qualified(frame: Frame, name: str) -> str:
    """The name of a register or a variable, apart from those of other functions and depths."""
    return f"{name} in {frame.storage}" if frame.depth else name


def given(name: str, dtype: np.dtype) -> Any:
    return named(Input("given", name), dtype)


def register_dtype(type_: Type) -> np.dtype:
    return BOOL if type_.kind == "p" else BITS[type_.size]


class _Registers(dict[str, Any]):
    """Stands in for a `Group`, and holds what the instruction has written. It has no lanes and no batch."""

    def __init__(self, decoder: Decoder, frame: Frame) -> None:
        self._decoder, self._frame = decoder, frame

    def __missing__(self, name: str) -> Any:
        registers = self._decoder.routine.body.registers
        if name in registers:
            return named(Input("register", qualified(self._frame, name)), register_dtype(registers[name]))
        if self._decoder.variable(name) is not None:
            return named(Input("symbol", qualified(self._frame, name)), U64)
        kinds = {"thread": BY_THREAD, "block": BY_BLOCK.keys(), "launch": _BY_LAUNCH}
        return named(Input(next(kind for kind, names in kinds.items() if name in names), name), U32)


def step_of(program: Program, frame: Frame, op: Op) -> Step:
    if op.hidden and not op.effects.leaves:
        return Step(frame, op, Kind.FOREIGN if op.loop and op.loop.polls else Kind.LOOP_END)
    decoder = Decoder(program, frame.routine, copy.copy(op))  # decoding notes things in the op
    registers: Any = _Registers(decoder, frame)
    try:
        with np.errstate(all="ignore"):
            guard = node_of(op.guard(registers)) if op.guard else None
            step = _TRACERS[op.effects.action](decoder, registers, Step(frame, op, Kind.COMPUTE, guard))
            step.results = {qualified(frame, name): _held(decoder, name, x) for name, x in registers.items()}
        return step
    except Exception:  # whatever asks more of a traced value than it offers
        return Step(frame, op, Kind.CALLBACK if _can_call_back(decoder) else Kind.FOREIGN)


def _held(decoder: Decoder, name: str, values: Any) -> Node:
    return node_of(values.view(register_dtype(decoder.routine.body.registers[name])))


def _can_call_back(decoder: Decoder) -> bool:
    op, registers = decoder.op, decoder.routine.body.registers
    if any(name not in registers or registers[name].size > 8 for name in (*op.reads, *op.writes)):
        return False
    if op.effects.action is Action.CALL:
        return not op.callees and not op.address_reads and any(map(flow.reads(op.instruction).count, _SYSTEM_CALLS))
    return op.effects.action is Action.COMPUTE and decoder.opcode not in _STATEFUL


def _compute(decoder: Decoder, registers: Any, step: Step) -> Step:
    op = step.op
    if decoder.opcode in _STATEFUL or op.effects.whole_warp:
        raise Untraceable
    if decoder.opcode == "activemask":
        decoder.destinations()[0](registers, given("members", U32))
        return step
    if op.effects.operation is Arithmetic.DIVIDE and op.effects.types[0] not in ("f32", "f64"):
        step.undefined = node_of(op.sources[1](registers) == 0)
    op.run(None, registers)
    return step


def _access(decoder: Decoder, registers: Any, step: Step, slot_number: int) -> None:
    slot, element = decoder.signature.slots[slot_number], step.op.element
    assert slot.type is not None
    if decoder.opcode not in ("ld", "ldu", "st", "atom", "red") or slot.type.size > 8 or (element and element.narrow):
        raise Untraceable
    step.space, base, offset = decoder.address()(registers)
    dtype = U32 if step.space in WINDOWS else U64
    step.address = node_of(reinterpret(base, dtype) + dtype.type(offset % (1 << 8 * dtype.itemsize)))
    step.size, step.count = slot.type.size, slot.count

    def number(held: Held | int) -> Any:
        return reinterpret(registers[held.register], TYPES[held.type].dtype) if isinstance(held, Held) else held

    outside: Any = False
    for index, extent in zip(element.indices, element.extents, strict=True) if element else ():
        if extent is not None:
            outside = outside | (number(index) < 0) | (number(index) >= number(extent))
    step.faults = None if outside is False else node_of(outside)


def _parameter(decoder: Decoder, step: Step) -> Address | None:
    """The operand of a load that is sure to fall inside a parameter of the kernel."""
    address, length = decoder.operands[1], step.size * step.count
    if step.space != "param" or step.faults or not isinstance(address, Address) or address.base is None:
        return None
    variable = decoder.variable(address.base.name)
    fits = variable is not None and 0 <= address.offset <= size_of(variable) - length and not address.offset % length
    return address if fits else None


def _load(decoder: Decoder, registers: Any, step: Step) -> Step:
    _access(decoder, registers, step, 0)
    parameter = _parameter(decoder, step)
    for number, write in enumerate(decoder.destinations()):
        source = Input("given", f"element {number}")
        if parameter and parameter.base:
            source = Input("parameter", parameter.base.name, parameter.offset + number * step.size, step.size)
        write(registers, named(source, BITS[step.size]))
    if parameter:
        return Step(step.frame, step.op, Kind.COMPUTE, step.guard)
    step.kind = Kind.LOAD
    return step


def _store(decoder: Decoder, registers: Any, step: Step) -> Step:
    _access(decoder, registers, step, 1)
    step.kind = Kind.STORE
    step.operands = [node_of(as_bits(read(registers))) for read in decoder.sources()[: step.count]]
    return step


def _atomic(decoder: Decoder, registers: Any, step: Step) -> Step:
    _access(decoder, registers, step, 1 + (step.op.effects.action is Action.ATOMIC))
    name, type_ = decoder.choice(*atomic.UPDATES), TYPES[step.op.effects.types[-1]]
    if name is None or step.count > 1 or type_.size < 4 or type_.kind == "x":
        raise Untraceable
    readers = decoder.sources()[: 1 + (name == "cas")]
    values = [given(each, type_.dtype) for each in ("old", "operand 0", "operand 1")[: 1 + len(readers)]]
    updates = (atomic.update_for(name, type_, space).step(*values) for space in ("global", "shared"))
    update = np.where(given("is global", BOOL), *updates)
    step.kind, step.update = Kind.ATOMIC, node_of(update)
    step.operands = [node_of(as_bits(read(registers))) for read in readers]
    for write in decoder.destinations():
        write(registers, given("element 0", BITS[step.size]))
    return step


def _barrier(decoder: Decoder, registers: Any, step: Step) -> Step:
    number, *others = decoder.operands
    is_plain = {*decoder.modifiers} <= {"sync", "aligned", "cta"} and not others and not step.guard
    if not (is_plain and isinstance(number, Integer) and 0 <= number.value < BARRIERS):
        raise Untraceable
    return Step(step.frame, step.op, Kind.BARRIER)


def _collective(decoder: Decoder, registers: Any, step: Step) -> Step:
    if "sync" not in decoder.modifiers:
        raise Untraceable
    *operands, mask = (read(registers) for read in decoder.sources())
    step.address, results = node_of(as_bits(mask)), []
    if step.op.effects.action is Action.WARP_BARRIER:
        step.kind = Kind.WARP_BARRIER
    elif decoder.opcode == "shfl":
        mode = str(decoder.choice("up", "down", "bfly", "idx"))
        source, in_range = warp.shuffle_source(mode, given("lane", np.dtype(np.int32)), *operands[1:])
        step.kind, step.operands = Kind.SHUFFLE, [node_of(as_bits(operands[0])), node_of(as_bits(source))]
        results = [given("element 0", U32), in_range]
    elif decoder.opcode == "vote":
        mode = str(decoder.choice("all", "any", "uni", "ballot"))
        step.kind, step.operands = Kind.VOTE, [node_of(operands[0])]
        results = [warp.vote_result(mode, given("ayes", U32), given("members", U32))]
    else:
        raise Untraceable
    for write, values in zip(decoder.destinations(), results, strict=False):
        write(registers, values)
    return step


def _trap(decoder: Decoder, registers: Any, step: Step) -> Step:
    return Step(step.frame, step.op, Kind.COMPUTE, step.guard, faults=node_of(True))


def _steering(decoder: Decoder, registers: Any, step: Step) -> Step:
    op, frame = step.op, step.frame
    if op.effects.action is Action.BRANCH:
        step.kind, step.target = Kind.BRANCH, (frame, op.targets[0])
    elif op.effects.action is Action.CALL:
        if len(op.callees) != 1 or op.address_reads:
            raise Untraceable
        step.kind = Kind.CALL
    else:
        step.kind = Kind.RETURN if op.effects.action is Action.RETURN and frame.depth else Kind.EXIT
    return step


_TRACERS: dict[Action, Callable[[Decoder, Any, Step], Step]] = {
    **dict.fromkeys((Action.COMPUTE, Action.HINT, Action.FENCE, Action.SLEEP), _compute),
    **dict.fromkeys((Action.ATOMIC, Action.REDUCTION), _atomic),
    **dict.fromkeys((Action.WARP_BARRIER, Action.COLLECTIVE), _collective),
    **dict.fromkeys((Action.BRANCH, Action.CALL, Action.RETURN, Action.EXIT), _steering),
    Action.LOAD: _load,
    Action.STORE: _store,
    Action.BARRIER: _barrier,
    Action.TRAP: _trap,
}
