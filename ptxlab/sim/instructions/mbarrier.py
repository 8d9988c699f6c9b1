"""`mbarrier` objects. One is a 64-bit word: three 20-bit counts (pending, expected, bytes) and a phase bit."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ptxlab.sim.code.ops import Reader, Run
from ptxlab.sim.instructions import atomic, control
from ptxlab.sim.instructions.decoder import Decoder
from ptxlab.sim.lanes import BITS, spread
from ptxlab.sim.state import access
from ptxlab.sim.state.group import Group, Guarded
from ptxlab.sim.values import updates

_COUNT = (1 << 20) - 1
_EXPECTED, _BYTES, _PHASE = 20, 40, 63
_ONE = np.ones(1, np.uint32)


def _changed(word: int, arrivals: int = 0, dropped: int = 0, more_bytes: int = 0) -> int:
    pending, expected = (word - arrivals) & _COUNT, ((word >> _EXPECTED) - dropped) & _COUNT
    outstanding, phase = ((word >> _BYTES) + more_bytes) & _COUNT, word >> _PHASE
    if pending == outstanding == 0:
        pending, phase = expected, 1 - phase
    return pending | expected << _EXPECTED | outstanding << _BYTES | phase << _PHASE


def _arrive(drops: bool, expects_bytes: bool, word: int, operand: int) -> int:
    arrivals = 1 if expects_bytes else operand
    return _changed(word, arrivals, arrivals * drops, operand * expects_bytes)


def _modify(decoder: Decoder, rule: Callable[[int, int], int], operand: Reader) -> Run:
    op, how, writers = decoder.op, updates.of_integers(rule), decoder.destinations()
    target = decoder.target(next(decoder.slots("address"))[0], decoder.space)

    def run(group: Group) -> None:
        found = np.empty(len(group.lanes), np.uint64)
        for place in access.reach(group, op, "atomic", target(group), 8):
            lanes = slice(None) if place.which is None else place.which
            found[lanes] = atomic.update(group, place, how, BITS[8], [operand(group)])
        for write in writers:
            write(group, found)

    return run


def _initialize(decoder: Decoder) -> Run:
    target, (count,) = decoder.target(decoder.operands[0], decoder.space), decoder.sources()
    both_counts = np.uint64(1 | 1 << _EXPECTED)
    return lambda group: access.store(group, decoder.op, target(group), [(count(group) & _COUNT) * both_counts])


def _wait(decoder: Decoder) -> Run:
    op = decoder.op
    decoder.note_order("acquire", "cta")
    op.reads_memory = op.polls = True
    target, token = decoder.target(decoder.operands[1], decoder.space), decoder.sources()[0]
    (write,) = decoder.destinations()
    shift = 0 if "parity" in decoder.modifiers else _PHASE

    def run(group: Group) -> None:
        done = spread(access.peek(group, op, target(group), 8) >> _PHASE != token(group) >> shift & 1, len(group.lanes))
        if done.any():  # only a wait that succeeds orders anything
            some = Guarded(group, done)
            access.load(some, op, target(some), 8)
        write(group, done)

    return run


def _pending_count(decoder: Decoder) -> Run:
    (token,), (write,) = decoder.sources(), decoder.destinations()
    return lambda group: write(group, (token(group) & _COUNT).astype(np.uint32))


def arrive_after_copies(decoder: Decoder) -> Run:
    decoder.note_order("release", "cta")
    arrivals = int("noinc" in decoder.modifiers)
    return _modify(decoder, lambda word, _: _changed(word, arrivals), lambda group: _ONE)


def _decode(decoder: Decoder) -> Run:
    simple = {"init": _initialize, "inval": control.nothing, "pending_count": _pending_count}
    if name := decoder.choice(*simple):
        return simple[name](decoder)
    if decoder.choice("test_wait", "try_wait"):
        return _wait(decoder)
    operand = (*decoder.sources(), lambda group: _ONE)[0]
    if arrival := decoder.choice("arrive", "arrive_drop"):
        decoder.note_order("release", "cta")
        return _modify(decoder, partial(_arrive, arrival == "arrive_drop", "expect_tx" in decoder.modifiers), operand)
    decoder.note_order("relaxed", "cta")
    sign = 1 if "expect_tx" in decoder.modifiers else -1
    return _modify(decoder, lambda word, count: _changed(word, more_bytes=sign * count), operand)


DECODERS = {"mbarrier": _decode}
