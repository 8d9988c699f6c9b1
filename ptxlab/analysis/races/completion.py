"""What Hopper adds to causality order: the ends of asynchronous work, the cluster's barrier, and proxy fences.

A unit's work is not in its thread's program order. It precedes only what follows a wait for it.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ptxlab.analysis.races.causality import NEAR, Causality
from ptxlab.analysis.races.clocks import DEVICE, UNIT_AXES, Entries
from ptxlab.analysis.races.epochs import Epochs, Extent
from ptxlab.analysis.races.idioms import Idiom
from ptxlab.analysis.races.stamps import ACTOR, ASYNC, changes, wide
from ptxlab.ptx.effects import Unit
from ptxlab.sim.code.ops import Op
from ptxlab.sim.lanes import WARP, warpgroup_leaders


class Track(NamedTuple):
    """Work that ends together. A bulk store has read its source before it has written, so it is on two tracks."""

    unit: Unit
    is_late: bool = False

    @classmethod
    def of(cls, unit: Unit, writes: bool) -> Track:
        return cls(unit, writes and unit is Unit.OUTBOUND)

    @property
    def axis(self) -> int:
        return UNIT_AXES + (2 * list(Unit).index(self.unit) + self.is_late << 32)

    def actors(self, threads: np.ndarray, block_width: int) -> np.ndarray:
        if self.unit is Unit.WARPGROUP_CORE:
            return warpgroup_leaders(threads, block_width)
        return threads - threads % WARP if self.unit in (Unit.TENSOR_LOADS, Unit.TENSOR_STORES) else threads


class _ProxyFence(NamedTuple):
    time: int
    space: str | None
    known: np.ndarray  # each lane's clock at the fence, or -1 if it took no part
    epochs: Epochs


class Completion(Causality):
    def start_batch(self, extent: Extent) -> None:
        super().start_batch(extent)
        self._ends: dict[Track, np.ndarray] = {}  # for each lane, the clock of its last wait
        self._cluster_arrivals = np.zeros((5, 0), np.int64)
        self._cluster_heads = np.zeros(extent.width // extent.scope_width, np.int64)
        self._proxy_fences: list[_ProxyFence] = []

    def has_ended(self, track: Track, stamps: np.ndarray, lanes: np.ndarray) -> np.ndarray:
        """For each pair, whether the stamped work has ended before what the lane does now."""
        actors = track.actors(stamps & ACTOR & ~ASYNC, self._extent.block_width)
        return self._clocks.cover(self._known[lanes], track.axis, actors, stamps >> 32, track.unit is Unit.INBOUND)

    def end(self, track: Track, lanes: np.ndarray, times: np.ndarray) -> None:
        """Lanes have waited for the work that they started up to `times`."""
        if track not in self._ends:
            self._ends[track] = np.zeros(self._extent.width, np.int64)
        actors = track.actors(wide(lanes) + self._extent.first_thread, self._extent.block_width)
        firsts = changes(actors, times)
        series = np.arange(np.count_nonzero(firsts))
        ended = Entries(series, track.axis + actors[firsts], times[firsts])
        heads = self._clocks.release(self._ends[track][lanes[firsts]], np.full(len(series), DEVICE), series, [ended])
        self._ends[track][lanes] = heads = heads[firsts.cumsum() - 1]
        self._learn(lanes, heads)

    def load_used(self, lanes: np.ndarray, times: np.ndarray) -> None:
        if Idiom.USED_LOAD in self._idioms:
            self.end(Track(Unit.TENSOR_LOADS), lanes, times)

    def _work_told(self, op: Op, lanes: np.ndarray, sets: np.ndarray) -> Entries | None:
        if op.effects.unit is None:
            return None
        axes = Track(op.effects.unit).axis + self._extent.first_thread + wide(lanes)
        return Entries(sets, axes, np.full(len(sets), self.time, np.int64))

    def distinct(self, lanes: np.ndarray) -> np.ndarray:
        """Of these lanes, enough to know all that any of them knows of other blocks and of units."""
        return lanes[changes(self._known[lanes], lanes // self._extent.block_width)]

    # The cluster's barrier

    def cluster_arrive(self, op: Op, lanes: np.ndarray) -> None:
        if not self._cluster_arrivals.size:
            self._cluster_arrivals = np.zeros((5, self._extent.width), np.int64)
        releases = op.effects.releases or self._is_excused(op)
        self._cluster_arrivals[:, lanes] = self._snapshot(lanes) if releases else self._fenced[NEAR][:, lanes]

    def cluster_met(self, lanes: np.ndarray, departed: np.ndarray) -> None:
        if Idiom.EXIT in self._idioms and len(departed):
            self._cluster_arrivals[:, departed] = self._snapshot(departed)
            lanes = np.union1d(lanes, departed)
        clusters = lanes // self._extent.scope_width
        firsts = changes(clusters)
        old = self._cluster_heads[clusters[firsts]]
        heads = self._release_together(lanes, self._cluster_arrivals[:, lanes], firsts.cumsum() - 1, old)
        self._cluster_heads[clusters[firsts]] = heads

    def cluster_awaited(self, lanes: np.ndarray) -> None:
        self._learn(lanes, self._cluster_heads[lanes // self._extent.scope_width])

    # Proxies

    def proxy_fence(self, op: Op, lanes: np.ndarray) -> None:
        known = np.full(self._extent.width, -1, np.int64)
        known[lanes] = self._known[lanes]
        self._proxy_fences.append(_ProxyFence(self.time, op.effects.space, known, copy.deepcopy(self._epochs)))

    def is_fenced(
        self,
        space: str,
        stamps: np.ndarray,
        lanes: np.ndarray,
        precedes: Callable[[np.ndarray, np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """For each pair, whether a proxy fence follows the stamped write, and precedes what the lane does now."""
        first_thread, _, block_width, _ = self._extent
        fenced, writers = np.zeros(len(lanes), bool), (stamps & ACTOR & ~ASYNC) - first_thread
        for time, fence_space, known, epochs in reversed(self._proxy_fences):
            if fenced.all() or time < stamps[~fenced].min() >> 32:
                break
            # The fence is the writer's, the reader's, or that of a third thread of either's block.
            thirds = (known.reshape(-1, block_width) >= 0).argmax(axis=1) + np.arange(0, len(known), block_width)
            for fencers in (lanes, writers, thirds[lanes // block_width], thirds[writers // block_width]):
                asked = np.flatnonzero(~fenced & (known[fencers] >= 0) & (stamps >> 32 < time))
                if len(asked) and fence_space in (None, space):
                    own, by = stamps[asked], fencers[asked]
                    follows = epochs.cover(own, by)
                    follows |= self._covers(known[by], own, follows)
                    fenced[asked] = follows & precedes(wide(by) + (time << 32 | first_thread), lanes[asked])
        return fenced
