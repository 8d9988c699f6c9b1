"""Sparse vector clocks, many at a time. Their axes are chains of releases, so a lock that thousands take has one.

A chain is a series of releases in which each knows of those before it. What a release made known, all that some
thread, warp or block had done by some time, is kept beside the clocks as records.

A point, `chain << 32 | place`, names a release. It is also the clock that has that one entry, as most clocks do.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ptxlab.analysis.races.stamps import changes, ranges, rises, wide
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


_NOTHING = Entries(*np.zeros((3, 0), np.int64))


def combined(*parts: Entries) -> Entries:
    return parts[0] if len(parts) == 1 else Entries(*map(np.concatenate, zip(*parts, strict=True)))


def by_kind(entries: Entries) -> list[Entries]:
    kinds = (entries.axes >> 32).astype(np.intp, copy=False)
    present = np.bincount(kinds).nonzero()[0]
    return [entries] if len(present) == 1 else [entries.only(kinds == kind) for kind in present]


class _Column:
    """An array that grows at its end."""

    def __init__(self, *first: int) -> None:
        self._room = np.array(first, np.int64)
        self.values = self._room

    def extend(self, more: np.ndarray) -> None:
        old, new = len(self.values), len(self.values) + len(more)
        if new > len(self._room):
            self._room = np.empty(2 * new, np.int64)
            self._room[:old] = self.values
        self._room[old:new] = more
        self.values = self._room[:new]


class _Records:
    """For one kind of actor: its time that each release made known, with that release's point."""

    def __init__(self) -> None:
        self.pending: list[np.ndarray] = []  # each has two rows: `actor << 31 | time`, and the point
        self._runs: list[np.ndarray] = []  # sorted, each less than half as long as the one before

    def runs(self) -> list[np.ndarray]:
        """Newest first."""
        if self.pending:
            parts, self.pending = self.pending, []
            size = sum(part.shape[1] for part in parts)
            while self._runs and self._runs[-1].shape[1] <= max(2 * size, _SHORT_RUN):
                parts.insert(0, self._runs.pop())
                size += parts[0].shape[1]
            run = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
            self._runs.append(run if rises(run[0]) else run.take(run[0].argsort(kind="stable"), axis=1))
        return self._runs[::-1]


class Clocks:
    """Numbers clocks, which never change, so that lanes can hold them in a vector. Clock 0 knows nothing.

    Those that are not points are kept in a table, and numbered below any point.
    """

    def __init__(self) -> None:
        self._keys = _Column(0)  # `clock << _AXIS_BITS | axis`, rising
        self._values = _Column(0)
        self._starts = _Column(1, 1)  # of each clock's entries, and the end of the last one's
        self._tips = _Column(0)  # by chain: its latest place
        self._homes = _Column(DEVICE)  # by chain: the block that made all its releases
        self._records = defaultdict[int, _Records](_Records)

    def entries(self, clocks: np.ndarray) -> Entries:
        is_point = clocks > _NUMBER
        points = is_point.nonzero()[0]
        own = clocks if len(points) == len(clocks) else clocks[points]
        of_points = Entries(points, own >> 32, own & _NUMBER)
        if len(points) == len(clocks):
            return of_points
        rows = clocks * ~is_point
        starts = self._starts.values[rows]
        counts = self._starts.values[rows + 1] - starts
        _check_size(int(counts.sum()))
        owners, places = ranges(starts, counts)
        of_rows = Entries(owners, self._keys.values[places] & _AXIS, self._values.values[places])
        return combined(of_points, of_rows) if len(points) else of_rows

    def build(self, count: int, entries: Entries) -> np.ndarray:
        """A clock for each of `count` owners, with its greatest value on each axis."""
        clocks, first = np.zeros(count, np.int64), len(self._starts.values) - 1
        if not len(entries.owners):
            return clocks
        keys, values = wide(entries.owners) << _AXIS_BITS | entries.axes, entries.values
        if not rises(keys):
            order = keys.argsort(kind="stable")
            keys, values = keys[order], values[order]
        if len(distinct := changes(keys).nonzero()[0]) < len(keys):
            keys, values = keys[distinct], np.maximum.reduceat(values, distinct)
        owners = keys >> _AXIS_BITS
        sizes = np.bincount(owners.astype(np.intp, copy=False), minlength=count)
        if sizes.max() == 1 and entries.axes.max() < WARP_AXIS:
            clocks[owners] = (keys & _AXIS) << 32 | values
            return clocks
        _check_size(len(self._keys.values) + len(keys))
        self._starts.extend(sizes.cumsum() + len(self._keys.values))
        self._keys.extend(keys + (first << _AXIS_BITS))
        self._values.extend(values)
        return np.arange(first, first + count, dtype=np.int64) * (sizes > 0)

    def join(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Lane by lane, working once for neighbours that hold the same pair."""
        joined = np.maximum(a, b)
        if len(both := (~_includes(joined, np.minimum(a, b))).nonzero()[0]):
            a, b = a[both], b[both]
            new = changes(a, b)
            a, b = a[new], b[new]
            joined[both] = self.build(len(a), combined(self.entries(a), self.entries(b)))[new.cumsum() - 1]
        return joined

    def join_sets(self, clocks: np.ndarray, sets: np.ndarray, homes: np.ndarray | None = None) -> np.ndarray:
        """For each lane, the join of its set. It leaves out the chains of the block in `homes`, which has one a set."""
        new = changes(sets, clocks).nonzero()[0]
        distinct, owners = clocks[new], sets[new]
        if homes is None and (owners[1:] > owners[:-1]).all():
            return clocks
        joined = np.zeros(owners.max() + 1, np.int64)
        np.maximum.at(joined, owners, distinct)
        if homes is not None or not _includes(joined[owners], distinct).all():
            entries = self.entries(distinct).owned_by(owners)
            if homes is not None:
                entries = entries.only(self._homes.values[entries.axes] != homes[entries.owners])
            joined = self.build(len(joined), entries)
        return joined[sets]

    def release(self, heads: np.ndarray, homes: np.ndarray, series: np.ndarray, known: list[Entries]) -> np.ndarray:
        """Makes releases, each of what it owns in `known`, and gives the clock that acquiring each one teaches.

        Each part of `known` has one kind of axis. `series` rises, and numbers the series that each release is in.
        A series carries on from its clock in `heads`.
        """
        releases = np.arange(len(series))
        are_single = len(heads) == len(series)
        firsts = releases if are_single else changes(series).nonzero()[0]
        parts = [(int(part.axes[0]) & ~_NUMBER, part) for part in known if len(part.axes)]
        of_chains = [part for kind, part in parts if kind == CHAIN]
        if heads.any():
            of_chains.append(self.entries(heads).owned_by(firsts))
        inherited = combined(*of_chains) if of_chains else _NOTHING
        chains = self._extensible_chains(inherited, series, firsts, homes)
        if are_single:
            places = self._tips.values[chains] + 1
        else:
            chains, places = chains[series], (self._tips.values[chains] + 1 - firsts)[series] + releases
        self._tips.values[chains] = places

        points = chains << 32 | places
        for kind, (owners, axes, times) in parts:
            if kind != CHAIN:
                self._records[kind].pending.append(np.array(((axes - kind) << 31 | times, points[owners])))
        if not (others := inherited.axes != chains[inherited.owners]).any():
            return points
        entries = combined(inherited.only(others), Entries(releases, chains, places))
        return self.build(len(series), entries if are_single else _carried_on(entries, series))

    def _extensible_chains(
        self, known: Entries, series: np.ndarray, firsts: np.ndarray, homes: np.ndarray
    ) -> np.ndarray:
        """For each series, the oldest chain whose tip it knows from the start and no other takes; or a new one."""
        chains = np.zeros(len(firsts), np.int64)
        if len(known.owners):
            own = series[known.owners]
            fits = known.values == self._tips.values[known.axes]
            fits &= (self._homes.values[known.axes] == homes[own]) & (known.owners == firsts[own])
            fitting = known.axes[fits]
            oldest_last = (-fitting).argsort()
            chains[own[fits][oldest_last]] = fitting[oldest_last]
            if len(chains) > 1 and not (chains[1:] > chains[:-1]).all():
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
        distinct = changes(wanted, clocks).nonzero()[0]
        if repeats := len(distinct) < len(clocks):
            counts = np.concatenate((distinct[1:], [len(clocks)])) - distinct
            wanted, clocks = wanted[distinct], clocks[distinct]
        covered, last = np.zeros(len(wanted), bool), wanted if exact else wanted | (1 << 31) - 1
        for keys, points in self._records[kind].runs():
            # The first release after it mostly settles it.
            start = keys.searchsorted(wanted)
            found = (start < len(keys)) & (keys.take(start, mode="clip") <= last)
            covered |= found & self._know(clocks, points.take(start, mode="clip"))
            if covered.all():
                break
            asking, window = (found & ~covered).nonzero()[0], 4
            start, end = start[asking] + 1, keys.searchsorted(last[asking], "right")
            while (more := (start < end) & ~covered[asking]).any():
                asking, start, end = asking[more], start[more], end[more]
                who, records = ranges(start, np.minimum(end - start, window))
                covered[asking[who][self._know(clocks[asking[who]], points[records])]] = True
                start, window = start + window, min(4 * window, max(1, (1 << 20) // len(asking)))
            if covered.all():
                break
        return covered.repeat(counts) if repeats else covered

    def has_records(self, kind: int) -> bool:
        return kind in self._records

    def _know(self, clocks: np.ndarray, points: np.ndarray) -> np.ndarray:
        known = (clocks >= points) & (clocks ^ points <= _NUMBER)
        if len(rows := (clocks <= _NUMBER).nonzero()[0]):
            points = points[rows]
            keys = clocks[rows] << _AXIS_BITS | points >> 32
            places = self._keys.values.searchsorted(keys, "right") - 1
            known[rows] = (self._keys.values[places] == keys) & (self._values.values[places] >= points & _NUMBER)
        return known


def _includes(greater: np.ndarray, less: np.ndarray) -> np.ndarray:
    """Whether their numbers alone show that one clock knows all that the other does."""
    return (less == 0) | (greater == less) | ((less > _NUMBER) & (greater ^ less <= _NUMBER))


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
