"""The asynchronous copies that their threads have not yet waited for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ptxlab.analysis.races.shadow import Pairs
from ptxlab.analysis.races.stamps import Touch
from ptxlab.ptx.tree import Integer
from ptxlab.sim.code.ops import Op
from ptxlab.sim.state.regions import Region

_WORD = 4  # copies write whole, aligned words


class Copy(NamedTuple):
    """The read or the write of one instruction's copies."""

    region: Region
    op: Op
    writes: bool
    touch: Touch
    groups: np.ndarray  # for each lane, how many groups it had committed before
    is_mapped: bool = False  # it is in `Copies._stamps`, which only an access while it is in flight needs


class Copies:
    def __init__(self, width: int, are_awaited: bool) -> None:
        """`are_awaited` if the kernel has any `wait_group` or `wait_all`."""
        self._width, self._are_awaited = width, are_awaited
        self._committed = np.zeros(width, np.int32)
        self._in_flight: list[Copy] = []
        self._signalled: list[Copy] = []  # an mbarrier will tell of these, but their threads have not waited
        self._stamps: dict[Region, np.ndarray] = {}  # for each word, of the copy on its way there

    def start(self, region: Region, op: Op, writes: bool, touch: Touch) -> None:
        self._in_flight.append(Copy(region, op, writes, touch, self._committed.take(touch.lanes)))

    def clashes(self, region: Region, touch: Touch, writes: bool) -> Iterator[Pairs]:
        """With the copies that may still be writing where `touch` is, or reading where it writes."""
        for number, copy in enumerate(self._in_flight):
            if copy.region is region and copy.writes and not copy.is_mapped:
                if region not in self._stamps:
                    self._stamps[region] = np.zeros(len(region.data) // _WORD, np.int64)
                for _, words in copy.touch.cells(_WORD):
                    self._stamps[region][words] = copy.touch.stamps
                self._in_flight[number] = copy._replace(is_mapped=True)
        if self._in_flight and region in self._stamps:
            for _, words in touch.cells(_WORD):
                stamps = self._stamps[region][words]
                if len(positions := np.flatnonzero(stamps)):
                    yield positions, stamps[positions]
        for copy in self._in_flight if writes else ():
            if copy.region is region and not copy.writes:
                starts, places = copy.touch.index * copy.touch.size, touch.index * touch.size
                order = starts.argsort()
                nearest = order[starts[order].searchsorted(places + touch.size * touch.count) - 1]
                ahead = places - starts[nearest]
                overlaps = (ahead > -touch.size * touch.count) & (ahead < copy.touch.size * copy.touch.count)
                if len(positions := np.flatnonzero(overlaps)):
                    yield positions, copy.touch.stamps[nearest[positions]]

    def unfinished_reads(self) -> list[Copy]:
        return [copy for copy in self._in_flight if not copy.writes]

    def commit(self, lanes: np.ndarray) -> None:
        self._committed[lanes] += 1

    def wait(self, op: Op, lanes: np.ndarray) -> tuple[list[Copy], list[Copy]]:
        """The copies that a wait finishes: those in flight, and those that `signal` has given before."""
        operands = op.instruction.operands
        spared = operands[0].value if operands and isinstance(operands[0], Integer) else -1
        limits = self._limits(lanes, min(spared, 1 << 30))
        signalled, self._signalled = _divided(self._signalled, limits)
        return self._land(limits), signalled

    def signal(self, lanes: np.ndarray, stamp: int) -> list[Copy]:
        """The copies that an arrival at an mbarrier stands for. They take its stamp."""
        copies = [each._replace(touch=replace(each.touch, stamp=stamp)) for each in self._land(self._limits(lanes, -1))]
        self._signalled += copies if self._are_awaited else ()
        return copies

    def _limits(self, lanes: np.ndarray, spared: int) -> np.ndarray:
        if len(lanes) == self._width:
            return self._committed - spared
        limits = np.zeros(self._width, np.int32)
        limits[lanes] = self._committed[lanes] - spared
        return limits

    def _land(self, limits: np.ndarray) -> list[Copy]:
        landed, self._in_flight = _divided(self._in_flight, limits)
        for copy in landed:
            for _, words in copy.touch.cells(_WORD) if copy.is_mapped else ():
                self._stamps[copy.region][words] = 0
        return landed


def _divided(copies: list[Copy], limits: np.ndarray) -> tuple[list[Copy], list[Copy]]:
    """Those in groups below their lane's limit, and the rest."""
    below: list[Copy] = []
    rest: list[Copy] = []
    for copy in copies:
        done = copy.groups < (limits if len(limits) == len(copy.groups) else limits[copy.touch.lanes])
        if done.all() or not done.any():
            (below if done[0] else rest).append(copy)
        else:
            below.append(_part(copy, done))
            rest.append(_part(copy, ~done))
    return below, rest


def _part(copy: Copy, which: np.ndarray) -> Copy:
    touch = replace(copy.touch, index=copy.touch.index[which], lanes=copy.touch.lanes[which])
    return copy._replace(touch=touch, groups=copy.groups[which])
