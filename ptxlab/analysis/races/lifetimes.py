"""A block's shared memory lasts only while the block runs. Finds uses of it that may come before or after."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ptxlab.analysis.races.completion import Track
from ptxlab.analysis.races.ordering import Ordering
from ptxlab.analysis.races.stamps import wide
from ptxlab.analysis.races.wording import WAITS, instruction_name
from ptxlab.ptx.effects import Action, Unit
from ptxlab.sim.code.ops import Op
from ptxlab.sim.lanes import spread
from ptxlab.sim.state.access import VERBS
from ptxlab.sim.state.batch import Batch
from ptxlab.sim.state.events import Access
from ptxlab.sim.state.regions import Region
from ptxlab.sim.state.reporter import Reporter

_COPIERS = (Unit.INBOUND, Unit.OUTBOUND)
_CLUSTER_BARRIER = "a barrier of the cluster"


class _Use(NamedTuple):
    op: Op
    region: Region
    verb: str
    track: Track | None


class Lifetimes:
    def __init__(self, batch: Batch, reporter: Reporter, ordering: Ordering) -> None:
        self._batch, self._reporter, self._ordering = batch, reporter, ordering
        self._size = batch.layout.cluster_size
        # When each lane last made a use of each block of its cluster; 0 once that block is sure to have outlived it.
        self._uses: dict[_Use, np.ndarray] = {}
        self._arrived, self._met = np.zeros((2, batch.width), np.int64)  # times, at the cluster's barrier
        self._has_waited = np.zeros(batch.width, bool)

    def access(self, access: Access) -> None:
        batch, region, does = self._batch, access.region, access.op.effects
        track = Track.of(does.unit, access.kind != "load") if access.is_bulk and does.unit else None
        if track and track.unit not in _COPIERS:
            return
        owners = spread(access.index // (region.stride // access.size), len(access.lanes))
        is_remote = owners != access.lanes // batch.block_width
        use = _Use(access.op, region, VERBS[access.kind], track)
        if is_remote.any():
            self._check_running(use, access.lanes[is_remote], owners[is_remote])
        # Whoever waits for a relaxed arrival has seen it come, though that orders nothing.
        if track or (is_remote.any() and not (does.action is Action.ARRIVE and not does.releases)):
            if use not in self._uses:
                self._uses[use] = np.zeros((batch.width, self._size), np.int64)
            counted = slice(None) if track else is_remote
            self._uses[use][access.lanes[counted], owners[counted] % self._size] = batch.time

    def cluster_arrive(self, lanes: np.ndarray) -> None:
        self._arrived[lanes] = self._batch.time

    def cluster_met(self, lanes: np.ndarray) -> None:
        self._met[lanes] = self._arrived[lanes]

    def cluster_awaited(self, lanes: np.ndarray) -> None:
        """Even after relaxed arrivals, what came before them has been issued."""
        self._has_waited[lanes] = True
        waited = np.zeros(self._batch.blocks, bool)
        waited[lanes // self._batch.block_width] = True
        waited = waited.reshape(-1, self._size).repeat(self._batch.layout.cluster_width, axis=0)
        for use, times in self._uses.items():
            if use.track is None:
                times[waited & (times < self._met[:, None])] = 0

    def leave(self, op: Op, lanes: np.ndarray) -> None:
        batch = self._batch
        if not self._uses:
            return
        witnesses, running = self._ordering.distinct(lanes), batch.running_blocks()
        homes = witnesses // batch.block_width
        for use, times in self._uses.items():
            users, ranks = times.nonzero()
            owners = users // batch.layout.cluster_width * self._size + ranks
            stamps = times[users, ranks] << 32 | wide(users) + batch.first_thread
            first, end = homes.searchsorted(owners), homes.searchsorted(owners, "right")
            open_ = first < end
            for turn in range((end - first).max(initial=0)):
                if len(asked := np.flatnonzero(open_ & (first + turn < end))):
                    known = self._ordering.precedes_with(
                        frozenset(), stamps[asked], witnesses[first[asked] + turn], use.track
                    )
                    times[users[asked[known]], ranks[asked[known]]], open_[asked[known]] = 0, False
            if (late := open_ & ~running[owners]).any():
                self._report_exit(use, users[late], int(owners[late][0]), op)
                times[users[late], ranks[late]] = 0

    def _check_running(self, use: _Use, lanes: np.ndarray, owners: np.ndarray) -> None:
        batch, reporter = self._batch, self._reporter
        if (gone := ~batch.running_blocks()[owners]).any():
            ended = f"{self._told(use, lanes[gone][0], owners[gone][0])}, but that block has ended"
            reporter.report("race", use.op, lanes[gone], lambda: f"{ended}; keep it with {_CLUSTER_BARRIER} at its end")
        elif (early := ~self._has_waited[lanes]).any():
            text = f"{self._told(use, lanes[early][0], owners[early][0])}, but that block may not have started"
            reporter.report(
                "race", use.op, lanes[early], lambda: f"{text}; put {_CLUSTER_BARRIER} before it", "warning"
            )

    def _report_exit(self, use: _Use, lanes: np.ndarray, owner: int, exit_: Op) -> None:
        where = "" if exit_.hidden else f" on {self._reporter.line_name(exit_)}"
        fix = f"before that, {WAITS[use.track.unit]}" if use.track else f"keep it with {_CLUSTER_BARRIER} at its end"
        message = f"{self._told(use, lanes[0], owner)}, and that block may end{where} while it does; {fix}"
        self._reporter.report("race", use.op, lanes, lambda: message)

    def _told(self, use: _Use, lane: int, owner: int) -> str:
        batch, who = self._batch, self._reporter.lane_name(lane)
        who = f"the {instruction_name(use.op)} of {who}" if use.op.effects.unit else who
        block = batch.layout.block_name(batch.first_block + owner)
        return f"{who} {use.verb} `{use.region.views[0].name}` in {block} on {self._reporter.line_name(use.op)}"
