"""`mbarrier` objects. One is a 64-bit word: three 20-bit counts (pending, expected, bytes) and a phase bit."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ptxlab.ptx.effects import Action
from ptxlab.sim.instructions import atomic
from ptxlab.sim.instructions.decoder import Decoder
from ptxlab.sim.lanes import BITS, spread
from ptxlab.sim.state import access
from ptxlab.sim.state.group import Group, Guarded, Reader
from ptxlab.sim.state.machine import Run, State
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
    target, how, writers = decoder.address(), updates.of_integers(rule), decoder.destinations()

    def run(state: State, group: Group) -> None:
        found, applied = np.empty(len(group.lanes), np.uint64), []
        for place in access.reach(state, group, "atomic", target(group), 8):
            lanes = slice(None) if place.which is None else place.which
            applied.append((place, atomic.update(state, group, place, how, BITS[8], [operand(group)])))
            found[lanes] = applied[-1][1].found
        atomic.announce(state, group, applied, _PHASE)
        for write in writers:
            write(group, found)

    return run


def _initialize(decoder: Decoder) -> Run:
    target, (count,) = decoder.address(), decoder.sources()
    both_counts = np.uint64(1 | 1 << _EXPECTED)
    return lambda state, group: access.store(state, group, target(group), [(count(group) & _COUNT) * both_counts])


def _wait(decoder: Decoder) -> Run:
    target, token = decoder.address(), decoder.sources()[0]
    (write,) = decoder.destinations()
    shift = 0 if "parity" in decoder.modifiers else _PHASE

    def run(state: State, group: Group) -> None:
        done = spread(
            access.peek(state, group, target(group), 8) >> _PHASE != token(group) >> shift & 1, len(group.lanes)
        )
        if done.any():  # only a wait that succeeds orders anything
            some = Guarded(group, done)
            access.load(state, some, target(some), 8)
        write(group, done)

    return run


def _pending_count(decoder: Decoder) -> Run:
    (token,), (write,) = decoder.sources(), decoder.destinations()
    return lambda state, group: write(group, (token(group) & _COUNT).astype(np.uint32))


def arrive_after_copies(decoder: Decoder) -> Run:
    arrivals = int("noinc" in decoder.modifiers)
    return _modify(decoder, lambda word, _: _changed(word, arrivals), lambda group: _ONE)


def _decode(decoder: Decoder) -> Run:
    action = decoder.effects.action
    simple = {Action.STORE: _initialize, Action.AWAIT_PHASE: _wait, Action.COMPUTE: _pending_count}
    if action in simple:
        return simple[action](decoder)
    operand = (*decoder.sources(), lambda group: _ONE)[0]
    expects = "expect_tx" in decoder.modifiers
    if action is Action.ARRIVE:
        return _modify(decoder, partial(_arrive, "arrive_drop" in decoder.modifiers, expects), operand)
    return _modify(decoder, lambda word, count: _changed(word, more_bytes=count if expects else -count), operand)


DECODERS = {"mbarrier": _decode}
