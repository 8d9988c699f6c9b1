"""Connects the instructions of `ptxlab.sim.values` to registers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ptxlab.ptx.tree import Pair
from ptxlab.ptx.types import TYPES
from ptxlab.sim import values
from ptxlab.sim.code.ops import Reader, Run, Writer
from ptxlab.sim.instructions.decoder import Decoder, NotSimulated
from ptxlab.sim.lanes import are_whole_warps, spread, team_bits
from ptxlab.sim.state.group import Group

CARRY = "carry flag"  # the space keeps it apart from any register's name


def decode(decoder: Decoder) -> Run:
    signature, op = decoder.signature, decoder.op
    if signature.slots and signature.slots[0].second and not isinstance(decoder.operands[0], Pair):
        signature = replace(signature, slots=(replace(signature.slots[0], second=None), *signature.slots[1:]))
    function = values.function_for(decoder.opcode, decoder.modifiers, signature, decoder.operands)
    if function is None:
        raise NotSimulated
    decoder.operands = values.without_selectors(decoder.opcode, decoder.operands)
    readers, writers = decoder.sources(), decoder.destinations()
    if decoder.opcode in ("addc", "subc", "madc"):
        readers.append(lambda group: group[CARRY])
        op.reads += (CARRY,)
    if "cc" in decoder.modifiers:
        writers.append(lambda group, carry: group.__setitem__(CARRY, carry))
        op.writes += (CARRY,)
    if CARRY in op.reads + op.writes:
        decoder.routine.body.registers.setdefault(CARRY, TYPES["pred"])
    op.sources = tuple(readers)
    if decoder.opcode in ("mma", "wmma", "movmatrix"):
        return for_whole_warps(decoder, _general(function, [_spreading(read) for read in readers], writers))
    if len(writers) != 1 or not 1 <= len(readers) <= 3:
        return _general(function, readers, writers)
    return _specialized(function, readers, writers[0])


def _general(function: Callable, readers: list[Reader], writers: list[Writer]) -> Run:
    def run(group: Group) -> None:
        results = function(*[read(group) for read in readers])
        for write, result in zip(writers, results if isinstance(results, tuple) else (results,), strict=True):
            write(group, result)

    return run


def _specialized(function: Callable, readers: list[Reader], write: Writer) -> Run:
    """Most instructions have one result, and a single warp spends its time in Python, not in NumPy."""
    a, b, c = (*readers, *readers, *readers)[:3]
    return (
        lambda group: write(group, function(a(group))),
        lambda group: write(group, function(a(group), b(group))),
        lambda group: write(group, function(a(group), b(group), c(group))),
    )[len(readers) - 1]


def _spreading(read: Reader) -> Reader:
    return lambda group: spread(read(group), len(group.lanes))


def for_whole_warps(decoder: Decoder, run: Run) -> Run:
    """Makes an `.aligned` instruction wait for all 32 lanes of each warp."""
    op = decoder.op
    op.whole_warps = True

    def checked(group: Group) -> None:
        if op.guard and not are_whole_warps(group.lanes):
            partial = group.lanes[~team_bits(group.lanes) != 0]
            group.batch.reporter.stop(
                "deadlock", op, partial, f"runs `{decoder.opcode}` while its guard stops others of its warp"
            )
        run(group)

    return checked
