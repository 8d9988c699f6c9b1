"""Applies the atomic updates of many lanes as if one at a time, in lane order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ptxlab.sim.lanes import as_bits, run_starts

_LONG_QUEUE = 32
_SMALLEST_NORMAL = np.finfo(np.float32).tiny


@dataclass(frozen=True)
class Update:
    """`step(old, *operands)` serves one lane at each of many addresses, and `scan` many lanes at one address.

    `scan` gets the old value as a vector of one, and gives it and the value after each lane.
    """

    step: Callable[..., np.ndarray]
    scan: Callable[..., np.ndarray]


class Applied(NamedTuple):
    found: np.ndarray  # by each lane
    differs: bool  # whether any value ended up different
    left: Callable[[], np.ndarray]  # by each lane


def apply(update: Update, memory: np.ndarray, index: np.ndarray, operands: list[np.ndarray]) -> Applied:
    order = np.argsort(index.astype(np.uint16) if len(memory) <= 1 << 16 else index, kind="stable")
    index, operands = index[order], [operand[order] for operand in operands]
    starts = run_starts(index)
    lengths = np.diff(starts, append=len(index))
    before = memory[index[starts]]
    state, found = before.copy(), np.empty(len(index), memory.dtype)

    if update is ADD and memory.dtype.kind in "iu":
        sums = np.cumsum(operands[0], dtype=memory.dtype)
        found = sums - operands[0]
        state = before - found[starts]
        found += state.repeat(lengths)
        state += sums[starts + lengths - 1]
    else:
        for queue in np.flatnonzero(lengths > _LONG_QUEUE):
            lanes = slice(starts[queue], starts[queue] + lengths[queue])
            states = update.scan(state[queue : queue + 1], *(operand[lanes] for operand in operands))
            found[lanes], state[queue] = states[:-1], states[-1]
        queues, turn = np.flatnonzero(lengths <= _LONG_QUEUE), 0
        while len(queues):
            served = starts[queues] + turn
            found[served] = state[queues]
            state[queues] = update.step(state[queues], *(operand[served] for operand in operands))
            turn += 1
            queues = queues[lengths[queues] > turn]

    memory[index[starts]] = state

    def in_lane_order(values: np.ndarray) -> np.ndarray:
        placed = np.empty_like(values)
        placed[order] = values
        return placed

    def left() -> np.ndarray:
        after = np.concatenate((found[1:], state[-1:]))
        after[starts + lengths - 1] = state
        return in_lane_order(after)

    return Applied(in_lane_order(found), bool((as_bits(state) != as_bits(before)).any()), left)


def _one_by_one(step: Callable[..., np.ndarray], first: np.ndarray, *operands: np.ndarray) -> np.ndarray:
    states = [first]
    for lane in range(len(operands[0])):
        states.append(step(states[-1], *(operand[lane : lane + 1] for operand in operands)))
    return np.concatenate(states)


def of_ufunc(ufunc: np.ufunc) -> Update:
    return Update(ufunc, lambda first, values: ufunc.accumulate(np.concatenate((first, values)), dtype=first.dtype))


def of_integers(rule: Callable[[int, int], int]) -> Update:
    """From a rule on Python integers, for updates that have no vector form."""

    def step(old: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.array(list(map(rule, old.tolist(), values.tolist())), old.dtype)

    def scan(first: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.array(list(accumulate(values.tolist(), rule, initial=int(first[0]))), first.dtype)

    return Update(step, scan)


def _flush(values: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values) < _SMALLEST_NORMAL, values * np.float32(0), values)


def _add_flushing(old: np.ndarray, values: np.ndarray) -> np.ndarray:
    return _flush(_flush(old) + _flush(values))


def _scan_flushing(first: np.ndarray, values: np.ndarray) -> np.ndarray:
    states = ADD.scan(first, _flush(values))
    exact = (as_bits(_flush(states)) == as_bits(states)).all()
    return states if exact else _one_by_one(_add_flushing, first, values)


def _swap_if_equal(old: np.ndarray, expected: np.ndarray, new: np.ndarray) -> np.ndarray:
    return np.where(old == expected, new, old)


def _scan_swaps(first: np.ndarray, expected: np.ndarray, new: np.ndarray) -> np.ndarray:
    states, lane = first.repeat(len(new) + 1), 0
    while len(hits := np.flatnonzero((expected[lane:] == states[lane]) & (new[lane:] != states[lane]))):
        lane += int(hits[0]) + 1
        states[lane:] = new[lane - 1]
    return states


def _extreme_half(larger: bool, old: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A NaN loses to a number, and -0 is below +0."""
    a, b = old.astype(np.float32), values.astype(np.float32)
    above = (b > a) | ((b == a) & np.signbit(a))
    return np.where(np.isnan(a) | (~np.isnan(b) & (above == larger)), values, old)


def of_half_extreme(larger: bool) -> Update:
    step = partial(_extreme_half, larger)
    return Update(step, partial(_one_by_one, step))


ADD = of_ufunc(np.add)
FLUSHING_ADD = Update(_add_flushing, _scan_flushing)
EXCHANGE = Update(lambda old, new: new, lambda first, new: np.concatenate((first, new)))
SWAP_IF_EQUAL = Update(_swap_if_equal, _scan_swaps)
