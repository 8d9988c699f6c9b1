"""Sparse vector clocks, many at a time. Their axes are chains of releases, so a lock that thousands take has one.

A chain is a series of releases in which each knows of those before it. What a release made known, all that some
thread, warp or block had done by some time, is kept beside the clocks as records.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ptxlab.analysis.races.stamps import changes, ranges, wide
from ptxlab.base.errors import BackendError

CHAIN, WARP_AXIS, BLOCK_AXIS, THREAD_AXIS = (kind << 32 for kind in range(4))  # an axis is one of these plus a number
UNIT_AXES = 4 << 32  # and those after it: one kind for each `Track`
DEVICE = -1  # the home of a chain that is not one block's own
MAX_ENTRIES = 1 << 26

_AXIS_BITS = 34
_AXIS, _NUMBER = (1 << _AXIS_BITS) - 1, (1 << 32) - 1
_SHORT_RUN = 512


class Entries(NamedTuple):
    """Of several clocks: entry `i` says that clock `owners[i]` has come to `values[i]` on `axes[i]`."""

    owners: np.ndarray
    axes: np.ndarray
    values: np.ndarray

    def only(self, which: np.ndarray) -> Entries:
        return Entries(self.owners[which], self.axes[which], self.values[which])

    def owned_by(self, owners: np.ndarray) -> Entries:
        return Entries(owners[self.owners], self.axes, self.values)


def combined(*parts: Entries) -> Entries:
    return parts[0] if len(parts) == 1 else Entries(*map(np.concatenate, zip(*parts, strict=True)))


class _Column:
    """An array that grows at its end."""

    def __init__(self, *first: int) -> None:
        self._room = np.array(first, np.int64)
        self.values = self._room

    def extend(self, more: np.ndarray) -> None:
        old, new = len(self.values), len(self.values) + len(more)
        if new > len(self._room):
            self._room = np.concatenate((self.values, np.empty(new, np.int64)))
        self._room[old:new] = more
        self.values = self._room[:new]


class _Records:
    """For one kind of actor: its time that each release made known, with that release's chain and place in it."""

    def __init__(self) -> None:
        self.pending: list[np.ndarray] = []  # each has three rows: `actor << 31 | time`, chain, place
        self._runs: list[np.ndarray] = []  # sorted, each less than half as long as the one before

    def runs(self) -> list[np.ndarray]:
        """Newest first."""
        if self.pending:
            parts, self.pending = self.pending, []
            size = sum(part.shape[1] for part in parts)
            while self._runs and self._runs[-1].shape[1] <= max(2 * size, _SHORT_RUN):
                parts.insert(0, self._runs.pop())
                size += parts[0].shape[1]
            run = np.concatenate(parts, axis=1)
            self._runs.append(run.take(run[0].argsort(kind="stable"), axis=1))
        return self._runs[::-1]


class Clocks:
    """Numbers clocks, which never change, so that lanes can hold them in a vector. Clock 0 knows nothing."""

    def __init__(self) -> None:
        self._keys = _Column(0)  # `clock << _AXIS_BITS | axis`, rising
        self._values = _Column(0)
        self._starts = _Column(1, 1)  # of each clock's entries, and the end of the last one's
        self._tips = _Column(0)  # by chain: its latest place
        self._homes = _Column(DEVICE)  # by chain: the block that made all its releases
        self._records = defaultdict[int, _Records](_Records)

    @property
    def count(self) -> int:
        return len(self._starts.values) - 1

    def entries(self, clocks: np.ndarray) -> Entries:
        starts = self._starts.values[clocks]
        counts = self._starts.values[clocks + 1] - starts
        _check_size(int(counts.sum()))
        owners, places = ranges(starts, counts)
        return Entries(owners, self._keys.values[places] & _AXIS, self._values.values[places])

    def build(self, count: int, entries: Entries) -> np.ndarray:
        """A clock for each of `count` owners, with its greatest value on each axis."""
        first = self.count
        keys = wide(entries.owners + first) << _AXIS_BITS | entries.axes
        order = keys.argsort(kind="stable")
        keys = keys[order]
        distinct = changes(keys).nonzero()[0]
        _check_size(len(self._keys.values) + len(distinct))
        if len(keys):
            self._keys.extend(keys[distinct])
            self._values.extend(np.maximum.reduceat(entries.values[order], distinct))
        clocks = np.arange(first, first + count, dtype=np.int64)
        self._starts.extend(self._keys.values.searchsorted(clocks + 1 << _AXIS_BITS))
        starts = self._starts.values[first:]
        return clocks * (starts[1:] > starts[:-1])

    def join(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Lane by lane, working once for neighbours that hold the same pair."""
        joined = np.maximum(a, b)
        both = ((a != b) & (np.minimum(a, b) != 0)).nonzero()[0]
        if len(both):
            a, b = a[both], b[both]
            new = changes(a, b)
            a, b = a[new], b[new]
            entries = self.entries(np.concatenate((a, b)))
            joined[both] = self.build(len(a), entries._replace(owners=entries.owners % len(a)))[new.cumsum() - 1]
        return joined

    def join_sets(self, clocks: np.ndarray, sets: np.ndarray, homes: np.ndarray | None = None) -> np.ndarray:
        """For each lane, the join of its set. It leaves out the chains of the block in `homes`, which has one a set."""
        new = changes(sets, clocks) & (clocks != 0)
        if not new.any():
            return clocks
        entries = self.entries(clocks[new]).owned_by(sets[new])
        if homes is not None:
            entries = entries.only(self._homes.values[entries.axes] != homes[entries.owners])
        return self.build(sets.max() + 1, entries)[sets]

    def release(self, heads: np.ndarray, homes: np.ndarray, series: np.ndarray, known: Entries) -> np.ndarray:
        """Makes releases, each of what it owns in `known`, and gives the clock that acquiring each one teaches.

        `series` rises, and numbers the series that each is in. A series carries on from its clock in `heads`.
        """
        firsts = changes(series).nonzero()[0]
        is_chain = known.axes < WARP_AXIS
        inherited = known.only(is_chain)
        if heads.any():
            inherited = combined(inherited, self.entries(heads).owned_by(firsts))
        chains = self._extensible_chains(inherited, series, firsts, homes)[series]
        releases = np.arange(len(series))
        places = self._tips.values[chains] + 1 + releases - firsts[series]
        self._tips.values[chains] = places

        owners, axes, times = known.only(~is_chain) if is_chain.any() else known
        records = np.array(((axes & _NUMBER) << 31 | times, chains[owners], places[owners]))
        kinds = axes >> 32
        present = np.bincount(kinds.astype(np.intp, copy=False)).nonzero()[0].tolist()
        for kind in present:
            self._records[kind << 32].pending.append(
                records.compress(kinds == kind, axis=1) if len(present) > 1 else records
            )
        entries = combined(inherited, Entries(releases, chains, places))
        return self.build(len(series), entries if len(firsts) == len(series) else _carried_on(entries, series))

    def _extensible_chains(
        self, known: Entries, series: np.ndarray, firsts: np.ndarray, homes: np.ndarray
    ) -> np.ndarray:
        """For each series, the oldest chain whose tip it knows from the start and no other takes; or a new one."""
        chains = np.zeros(len(firsts), np.int64)
        if len(known.owners):
            own = series[known.owners]
            fits = known.values == self._tips.values[known.axes]
            fits &= (self._homes.values[known.axes] == homes[own]) & (known.owners == firsts[own])
            oldest_last = (-known.axes[fits]).argsort()
            chains[own[fits][oldest_last]] = known.axes[fits][oldest_last]
            if len(chains) > 1:
                order = chains.argsort(kind="stable")
                chains[order] *= changes(chains[order])
        if len(new := (chains == 0).nonzero()[0]):
            chains[new] = np.arange(len(new)) + len(self._tips.values)
            self._tips.extend(np.zeros(len(new), np.int64))
            self._homes.extend(homes[new])
        return chains

    def cover(
        self, clocks: np.ndarray, kind: int, actors: np.ndarray, times: np.ndarray, exact: bool = False
    ) -> np.ndarray:
        """For each clock, whether it knows what an actor did at a time. Unless `exact`, a later time implies it."""
        wanted = wide(actors) << 31 | times
        new = changes(wanted, clocks)
        wanted, clocks = wanted[new], clocks[new]
        covered, open_ = np.zeros(len(wanted), bool), np.arange(len(wanted))
        for keys, chains, places in self._records[kind].runs():
            asking, window = open_, 1
            start, end = (
                keys.searchsorted(wanted[asking]),
                keys.searchsorted(wanted[asking] + 1 if exact else wanted[asking] | (1 << 31) - 1),
            )
            while (more := (start < end) & ~covered[asking]).any():  # the first release after it mostly settles it
                asking, start, end = asking[more], start[more], end[more]
                who, records = (slice(None), start) if window == 1 else ranges(start, np.minimum(end - start, window))
                covered[asking[who][self._value(clocks[asking[who]], chains[records]) >= places[records]]] = True
                start, window = start + window, min(4 * window, max(1, (1 << 20) // len(asking)))
            if not len(open_ := (~covered).nonzero()[0]):
                break
        return covered[new.cumsum() - 1]

    def has_records(self, kind: int) -> bool:
        return bool(self._records[kind].runs())

    def _value(self, clocks: np.ndarray, axes: np.ndarray) -> np.ndarray:
        keys = wide(clocks) << _AXIS_BITS | axes
        places = self._keys.values.searchsorted(keys, "right") - 1
        return self._values.values[places] * (self._keys.values[places] == keys)


def _carried_on(entries: Entries, series: np.ndarray) -> Entries:
    """Each release gets the entries of those before it in its series too."""
    keys = wide(series[entries.owners]) << _AXIS_BITS | entries.axes
    order = np.lexsort((entries.owners, keys))
    (owners, axes, values), new = entries.only(order), changes(keys[order])
    values = np.maximum.accumulate(new.cumsum(dtype=np.int64) << 32 | values) & _NUMBER
    ends = np.where(np.roll(new, -1), np.bincount(series).cumsum()[series[owners]], np.roll(owners, -1))
    _check_size(int((ends - owners).sum()))
    which, heirs = ranges(owners, ends - owners)
    return Entries(heirs, axes[which], values[which])


def _check_size(entries: int) -> None:
    if entries > MAX_ENTRIES:
        raise BackendError(
            "too many threads synchronise through too many flags for the race check to follow; "
            "use a smaller launch, or turn the checks off"
        )
