"""Remembers where lanes of a warp parted, so that a shuffle's missing lane can be traced to a branch.

Lanes meet at any two shuffles of one kind. So those at a shuffle inside a branch meet the others at their next one, and
stay a step behind until the last, a correct one, finds nobody. The fault is where they first fell out of step.
"""

from __future__ import annotations

from collections import defaultdict, deque
from itertools import permutations
from typing import NamedTuple

import numpy as np

from ptxlab.sim.code.ops import Op, Split
from ptxlab.sim.lanes import LANE_BITS, WARP, spread
from ptxlab.sim.state.events import Exchange
from ptxlab.sim.state.reporter import Reporter

_PARTINGS_KEPT = 16  # for each branch


class _Parting(NamedTuple):
    time: int
    lanes: np.ndarray
    taken: np.ndarray

    def parts(self, *pair: int) -> bool:
        places = np.searchsorted(self.lanes, pair).clip(max=len(self.lanes) - 1)
        return bool((self.lanes[places] == pair).all() and self.taken[places[0]] != self.taken[places[1]])


class _Lag(NamedTuple):
    """At `op`, a lane met `partner`, which had gone past it."""

    op: Op
    time: int
    partner: int


class Divergence:
    def __init__(self) -> None:
        self._partings: defaultdict[Op, deque[_Parting]] = defaultdict(lambda: deque(maxlen=_PARTINGS_KEPT))
        self.lags: dict[int, _Lag] = {}  # the first of each lane
        self._leads: dict[tuple[Op, Op], bool] = {}

    def note_branch(self, op: Op, time: int, lanes: np.ndarray, taken: np.ndarray) -> None:
        self._partings[op].append(_Parting(time, lanes, taken))

    def note_meeting(self, splits: list[Split], time: int) -> None:
        by_place: defaultdict[tuple[Op, ...], list[np.ndarray]] = defaultdict(list)
        for split in splits:
            by_place[_place(split)].append(split.lanes)
        for behind, ahead in permutations(by_place, 2):
            op, later = next(pair for pair in zip(behind, ahead, strict=False) if pair[0] is not pair[1])
            if (op, later) not in self._leads:
                self._leads[op, later] = _leads_to(op, later)
            if self._leads[op, later]:
                partners = {lane // WARP: lane for lane in reversed(np.concatenate(by_place[ahead]).tolist())}
                for lane in np.concatenate(by_place[behind]).tolist():
                    if lane // WARP in partners:
                        self.lags.setdefault(lane, _Lag(op, time, partners[lane // WARP]))

    def left_behind(self, exchange: Exchange) -> np.ndarray:
        """Which lanes are a step behind one that their mask names, and now find it gone."""
        lanes = exchange.lanes
        if not self.lags:
            return np.zeros(len(lanes), bool)
        partners = np.array([self.lags[lane].partner if lane in self.lags else lane for lane in lanes.tolist()])
        return (exchange.masks & LANE_BITS[partners % WARP] != 0) & ~np.isin(partners, lanes)

    def branch_between(self, lane: int, other: int, time: int) -> Op | None:
        """The last instruction up to `time` whose guard held for just one of the two."""
        found = {
            each.time: op
            for op, partings in self._partings.items()
            for each in partings
            if each.time <= time and each.parts(lane, other)
        }
        return found[max(found)] if found else None


class MaskFault:
    """Lanes that got no proper result from an exchange. `culprits` are their positions in it."""

    def __init__(
        self, exchange: Exchange, op: Op, culprits: np.ndarray, divergence: Divergence, reporter: Reporter, time: int
    ) -> None:
        self._exchange, self._op, self._culprits = exchange, op, culprits
        self._divergence, self._reporter, self._time = divergence, reporter, time
        self._left_behind = divergence.left_behind(exchange)
        lag = self._lag(culprits[0])
        self.blamed = lag.op if lag else op

    def describe(self, number: int) -> str:
        """What one of the culprits did."""
        exchange, position = self._exchange, self._culprits[number]
        lane, mask, absent = int(exchange.lanes[position]), self._mask(position), self._absent(position)
        opening = f"runs `{self._op.instruction.opcode}` with the mask {mask:#010x}"
        if not mask >> lane % WARP & 1:
            return f"{opening}, which leaves out its own lane, {lane % WARP}"
        lag, time = self._lag(position), self._time
        if lag:
            absent, time = lag.partner, lag.time
        if absent is not None and not mask >> absent % WARP & 1:
            return f"shuffles a value from lane {absent % WARP}, which the mask {mask:#010x} leaves out"
        if absent is not None and (branch := self._divergence.branch_between(lane, absent, time)):
            cause = (
                f"the {'branch' if branch.effects.transfers_control else 'guard'} on {self._reporter.line_name(branch)}"
            )
            return (
                f"{opening}, but {cause} keeps lane {absent % WARP} from it "
                "(have every lane in the mask run it, or name only those that do)"
            )
        assert exchange.mismatched is not None
        if lag or absent is None or exchange.mismatched[position]:
            return f"{opening}, which names lanes that do not run it with that mask"
        return f"shuffles a value from lane {absent % WARP}, which has left the kernel or was never launched"

    def _mask(self, position: int) -> int:
        return int(spread(self._exchange.masks, len(self._exchange.lanes))[position])

    def _absent(self, position: int) -> int | None:
        """The lane that it read, or else the first that its mask names in vain."""
        exchange = self._exchange
        assert exchange.mismatched is not None
        if exchange.source is not None and not exchange.mismatched[position]:
            return int(exchange.source[position])
        first, mask = int(exchange.lanes[position]) // WARP * WARP, self._mask(position)
        named = [first + lane for lane in range(WARP) if mask >> lane & 1]
        return next(iter(np.setdiff1d(named, exchange.lanes).tolist()), None)

    def _lag(self, position: int) -> _Lag | None:
        return self._divergence.lags[int(self._exchange.lanes[position])] if self._left_behind[position] else None


def _place(split: Split) -> tuple[Op, ...]:
    """The calls that lead to the instruction, then itself."""
    place, frame = [split.op], split.frame
    while frame.call and frame.caller:
        place.append(frame.call)
        frame = frame.caller
    return tuple(reversed(place))


def _leads_to(start: Op, goal: Op) -> bool:
    """Without going round a loop. One arm of an `if` does not lead to the other."""
    seen, pending = {start}, [start]
    while pending:
        op = pending.pop()
        falls_through = op.instruction.guard or not (op.effects.branches or op.effects.leaves)
        for following in (*op.targets, op.next) if falls_through else op.targets:
            if op.rank < following.rank <= goal.rank and following not in seen:
                seen.add(following)
                pending.append(following)
    return goal in seen
