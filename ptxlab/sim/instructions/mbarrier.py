"""The `mbarrier` instructions, and what asynchronous operations do to an mbarrier as they end."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ptxlab.ptx.effects import Action, Effects
from ptxlab.sim.code.ops import Op
from ptxlab.sim.instructions import atomic
from ptxlab.sim.instructions.decoder import Decoder
from ptxlab.sim.lanes import BITS, pick, reinterpret, spread
from ptxlab.sim.state import access
from ptxlab.sim.state.access import Target
from ptxlab.sim.state.group import Group, Guarded, Reader
from ptxlab.sim.state.machine import Run, State
from ptxlab.sim.state.mbarriers import COUNT, EXPECTED, PHASE, changed
from ptxlab.sim.state.regions import RANK_BITS, RANK_SHIFT
from ptxlab.sim.values import updates
from ptxlab.sim.values.updates import Update

_ONE = np.ones(1, np.uint32)
_ARRIVAL = updates.of_integers(changed)
_BYTES_COME = updates.of_integers(lambda word, count: changed(word, more_bytes=-count))


def _arrive(drops: bool, expects_bytes: bool, word: int, operand: int) -> int:
    arrivals = 1 if expects_bytes else operand
    return changed(word, arrivals, arrivals * drops, operand * expects_bytes)


def _update(state: State, group: Group, target: Target, how: Update, operand: np.ndarray) -> np.ndarray:
    """Gives what each lane found."""
    found, applied = np.empty(len(group.lanes), np.uint64), []
    for place in access.reach(state, group, "atomic", target, 8):
        applied.append((place, atomic.update(state, group, place, how, BITS[8], [operand])))
        found[slice(None) if place.which is None else place.which] = applied[-1][1].found
        if "expect_tx" in group.op.instruction.modifiers:
            state.waits.note_expecter(group.op, place.region, place.cells)
    atomic.announce(state, group, applied, PHASE)
    return found


def _modify(decoder: Decoder, rule: Callable[[int, int], int], operand: Reader) -> Run:
    target, how, writers = decoder.address(), updates.of_integers(rule), decoder.destinations()

    def run(state: State, group: Group) -> None:
        found = _update(state, group, target(group), how, operand(group))
        for write in writers:
            write(group, found)

    return run


def cluster_masks(state: State, group: Group, masks: np.ndarray) -> np.ndarray:
    """For each lane, the blocks that a multicast goes to."""
    size = state.layout.cluster_size
    if (beyond := masks.astype(np.int64) >> size != 0).any():
        fault = f"multicasts to the blocks {masks[beyond][0]:#b}, but its cluster has {size}"
        state.reporter.stop("out-of-bounds", group, fault + "; launch it with `cluster`" * (size == 1), beyond)
    return spread(masks, len(group.lanes))


class Signaller:
    """Tells the mbarrier that an instruction's operand at `position` names that its unit's work is done."""

    def __init__(self, decoder: Decoder, position: int) -> None:
        op, does, operand = decoder.op, decoder.effects, decoder.operands[position]
        self._target = decoder.target(operand, does.space and "shared")
        self._is_for_pairs = "cta_group::2" in decoder.modifiers and does.action is Action.START
        signalling = Effects(Action.SIGNAL, None, ("b64",), "shared", "release", "cluster", unit=does.unit, remote=True)
        op.signal = self._op = Op(op.instruction, signalling)

    def arrive(self, state: State, group: Group, masks: np.ndarray | None) -> None:
        self._tell(state, group, _ARRIVAL, _ONE, masks)

    def count_bytes(
        self, state: State, group: Group, counts: np.ndarray, masks: np.ndarray | None, blocks: np.ndarray | None = None
    ) -> None:
        """`blocks` are those that the bytes went to, unless `masks` says."""
        if blocks is not None and masks is None and state.layout.cluster_size > 1:
            ranks = (self._addresses(group).base & RANK_BITS).astype(np.intp) >> RANK_SHIFT
            if (apart := (ranks ^ blocks % state.layout.cluster_size) > self._is_for_pairs).any():
                fault = "writes to the shared memory of one block, and names an mbarrier in another; use `mapa` on both"
                state.reporter.stop("out-of-bounds", group, fault, apart)
        self._tell(state, group, _BYTES_COME, counts.astype(np.uint32), masks)

    def _addresses(self, group: Group) -> Target:
        """CUTLASS and ThunderKittens give a shared address where the instruction names no state space."""
        space, base, offset = self._target(group)
        addresses = reinterpret(base, BITS[8]) + np.uint64(offset % 2**64)
        return Target(space if (addresses >> 32).any() else "shared", addresses)

    def _tell(self, state: State, group: Group, how: Update, operand: np.ndarray, masks: np.ndarray | None) -> None:
        target = self._addresses(group)
        if masks is None:
            _update(state, Group(group.batch, group.frame, self._op, group.lanes), target, how, operand)
            return
        kept = 1 << RANK_SHIFT if self._is_for_pairs else 0  # of a pair, the block that the address names is told
        for rank in range(state.layout.cluster_size):
            if (told := masks >> rank & 1 != 0).any():
                base = pick(target.base, told) & ~np.uint64(RANK_BITS & ~kept) | np.uint64(rank << RANK_SHIFT & ~kept)
                some = Group(group.batch, group.frame, self._op, group.lanes[told])
                _update(state, some, target._replace(base=base), how, pick(operand, told))


def _initialize(decoder: Decoder) -> Run:
    target, (count,) = decoder.address(), decoder.sources()
    both_counts = np.uint64(1 | 1 << EXPECTED)
    return lambda state, group: access.store(state, group, target(group), [(count(group) & COUNT) * both_counts])


def _wait(decoder: Decoder) -> Run:
    target, token = decoder.address(), decoder.sources()[0]
    (write,) = decoder.destinations()
    shift = 0 if "parity" in decoder.modifiers else PHASE

    def run(state: State, group: Group) -> None:
        words, places = access.peek(state, group, target(group), 8)
        done = spread(words >> PHASE != token(group) >> shift & 1, len(group.lanes))
        for region, cells, which in places:
            state.waits.note(group.op, pick(group.lanes, which), region, cells, pick(done, which))
            for observer in state.observers:
                observer.awaited(group.op, pick(group.lanes, which), region, cells, pick(done, which))
        if done.any():  # only a wait that succeeds orders anything
            some = Guarded(group, done)
            access.load(state, some, target(some), 8)
        write(group, done)

    return run


def _pending_count(decoder: Decoder) -> Run:
    (token,), (write,) = decoder.sources(), decoder.destinations()
    return lambda state, group: write(group, (token(group) & COUNT).astype(np.uint32))


def arrive_after_copies(decoder: Decoder) -> Run:
    arrivals = int("noinc" in decoder.modifiers)
    return _modify(decoder, lambda word, _: changed(word, arrivals), lambda group: _ONE)


def _decode(decoder: Decoder) -> Run:
    action = decoder.effects.action
    simple = {Action.STORE: _initialize, Action.AWAIT_PHASE: _wait, Action.COMPUTE: _pending_count}
    if action in simple:
        return simple[action](decoder)
    operand = (*decoder.sources(), lambda group: _ONE)[0]
    expects = "expect_tx" in decoder.modifiers
    if action is Action.ARRIVE:
        return _modify(decoder, partial(_arrive, "arrive_drop" in decoder.modifiers, expects), operand)
    return _modify(decoder, lambda word, count: changed(word, more_bytes=count if expects else -count), operand)


DECODERS = {"mbarrier": _decode}
