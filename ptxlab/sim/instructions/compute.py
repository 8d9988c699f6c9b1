"""Connects the instructions of `ptxlab.sim.values` to registers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ptxlab.ptx.tree import Pair
from ptxlab.ptx.types import TYPES
from ptxlab.sim import values
from ptxlab.sim.code.ops import CARRY
from ptxlab.sim.instructions.decoder import Decoder
from ptxlab.sim.lanes import spread
from ptxlab.sim.state.group import Group, Reader, Writer
from ptxlab.sim.state.machine import Run, State
from ptxlab.sim.values.spelling import NotSimulated


def decode(decoder: Decoder) -> Run:
    signature, op = decoder.signature, decoder.op
    if signature.slots and signature.slots[0].second and not isinstance(decoder.operands[0], Pair):
        signature = replace(signature, slots=(replace(signature.slots[0], second=None), *signature.slots[1:]))
    function = values.function_for(decoder.opcode, decoder.modifiers, signature, decoder.operands, decoder.program.chip)
    if function is None:
        raise NotSimulated
    decoder.operands = values.without_selectors(decoder.opcode, decoder.operands)
    readers, writers = decoder.sources(), decoder.destinations()
    if op.effects.reads_carry:
        readers.append(lambda group: group[CARRY])
        op.reads += (CARRY,)
    if op.effects.writes_carry:
        writers.append(lambda group, carry: group.__setitem__(CARRY, carry))
        op.writes += (CARRY,)
    if CARRY in op.reads + op.writes:
        decoder.routine.body.registers.setdefault(CARRY, TYPES["pred"])
    op.sources = tuple(readers)
    if op.effects.whole_warp:
        readers = [_spreading(read) for read in readers]
    if len(writers) == 1 and 1 <= len(readers) <= 3:
        return _specialized(function, readers, writers[0])

    def run(state: State, group: Group) -> None:
        results = function(*[read(group) for read in readers])
        for write, result in zip(writers, results if isinstance(results, tuple) else (results,), strict=True):
            write(group, result)

    return run


def _specialized(function: Callable, readers: list[Reader], write: Writer) -> Run:
    """Most instructions have one result, and a single warp spends its time in Python, not in NumPy."""
    a, b, c = (*readers, *readers, *readers)[:3]
    return (
        lambda state, group: write(group, function(a(group))),
        lambda state, group: write(group, function(a(group), b(group))),
        lambda state, group: write(group, function(a(group), b(group), c(group))),
    )[len(readers) - 1]


def _spreading(read: Reader) -> Reader:
    return lambda group: spread(read(group), len(group.lanes))
