"""Happens-before: which earlier accesses a thread is ordered after, by barriers, fences, releases and acquires.

An access is stamped `time << 32 | thread`. Barriers of a whole block or warp, the common case, cost one number each.
All other order passes through the chains of `clocks.py`.
"""

from __future__ import annotations

import numpy as np

from ptxlab.analysis.races.clocks import Actor, Chain, ClockTable, Releases
from ptxlab.ptx.effects import Action, Arithmetic
from ptxlab.sim.code.ops import Op
from ptxlab.sim.code.program import Program
from ptxlab.sim.lanes import WARP, spread
from ptxlab.sim.state.batch import Batch
from ptxlab.sim.state.events import Access, Exchange, Rendezvous
from ptxlab.sim.state.regions import Region

THREAD = 0xFFFFFFFF  # the mask of a stamp's thread
_NEAR, _FAR = 0, 1  # order seen within the block, and by the whole device
_TIME, _WARP_TIME, _BLOCK_TIME, _CLOCK = range(4)  # the columns of a snapshot of what a lane has done and knows
_DEVICE = -1


class Ordering:
    def __init__(self, program: Program) -> None:
        self._signals = any(op.effects.releases for op in program.ops())
        self._has_near_scope = any(op.effects.order and is_block_scoped(op) for op in program.ops())
        self._releases = Releases()
        self._chains: dict[Region, dict[int, dict[int, Chain]]] = {}  # by byte, then by block or `_DEVICE`

    def start_batch(self, batch: Batch) -> None:
        self._batch = batch
        self._block_met = np.zeros(batch.blocks, np.int64)
        self._warp_met = np.zeros(batch.width // WARP, np.int64)
        self._exchanged = np.zeros(0, np.int64)  # when each lane last took part in a shuffle or a vote
        self._table = ClockTable()
        self._clocks = np.zeros(batch.width, np.int64)
        self._arrivals = np.zeros((0, 4), np.int64)
        self._meetings: dict[bytes, Chain] = {}
        self._chains = {region: chains for region, chains in self._chains.items() if region.space == "global"}
        if self._signals:
            self._fenced = np.zeros((2, batch.width, 4), np.int64)  # what a later strong write releases
            self._seen = np.zeros((2, batch.width), np.int64)  # what a later fence acquires
            self._signalled = np.zeros(batch.width, np.int64)  # when either of those last changed
            self._tried = np.full(batch.width, -1, np.int64)  # where a lane last tried a swap, if it did nothing since

    def ordered(self, stamps: np.ndarray, lanes: np.ndarray) -> np.ndarray:
        """For each pair, whether the stamped access happens before what the lane does now."""
        batch = self._batch
        theirs, times = (stamps & THREAD) - batch.first_thread, stamps >> 32
        blocks = lanes // batch.block_width
        ordered = theirs == lanes
        ordered |= (theirs // batch.block_width == blocks) & (times <= self._block_met[blocks])
        ordered |= (theirs >> 5 == lanes >> 5) & (times <= self._warp_met[lanes >> 5])
        if len(self._table.clocks) > 1:
            open_ = np.flatnonzero(~ordered & (self._clocks[lanes] != 0))
            pairs = list(zip(stamps[open_].tolist(), self._clocks[lanes[open_]].tolist(), strict=True))
            answers = {pair: self._known(*pair) for pair in set(pairs)}
            ordered[open_] = [answers[pair] for pair in pairs]
        return ordered

    def _known(self, stamp: int, number: int) -> bool:
        clock = self._table.clocks[number]
        return any(self._releases.known(clock, actor, stamp >> 32) for actor in self._actors(stamp & THREAD))

    def _actors(self, thread: int) -> tuple[Actor, Actor, Actor]:
        return ("thread", thread), ("warp", thread >> 5), ("block", thread // self._batch.block_width)

    def _snapshot(self, lanes: np.ndarray) -> np.ndarray:
        now = np.full(len(lanes), self._batch.time, np.int64)
        blocks = lanes // self._batch.block_width
        return np.stack((now, self._warp_met[lanes >> 5], self._block_met[blocks], self._clocks[lanes]), axis=1)

    def _release(self, chain: Chain, lane: int, snapshot: list[int]) -> None:
        chain.last_releaser = self._batch.first_thread + lane
        epochs = zip(self._actors(chain.last_releaser), snapshot[:_CLOCK], strict=True)
        self._releases.append(chain, self._table.clocks[snapshot[_CLOCK]], epochs)

    def _learn(self, lanes: np.ndarray, numbers: np.ndarray) -> None:
        self._clocks[lanes] = self._table.join(self._clocks[lanes], numbers)

    # Shuffles and votes

    def exchange(self, exchange: Exchange) -> None:
        if not len(self._exchanged):
            self._exchanged = np.zeros(self._batch.width, np.int64)
        self._exchanged[exchange.lanes] = self._batch.time

    def exchanged_since(self, stamps: np.ndarray, lanes: np.ndarray) -> np.ndarray:
        """For each pair, whether both are of one warp, and their last shuffle or vote came after the stamped read.

        That shows no write to another lane, but the read has been made by then, so no later write can reach it.
        """
        if not len(self._exchanged):
            return np.zeros(len(lanes), bool)
        theirs = (stamps & THREAD) - self._batch.first_thread
        together = theirs >> 5 == lanes >> 5
        earlier = np.minimum(self._exchanged[lanes], self._exchanged[np.where(together, theirs, lanes)])
        return together & (stamps >> 32 < earlier)

    # Barriers

    def arrive(self, lanes: np.ndarray) -> None:
        if not len(self._arrivals):
            self._arrivals = np.zeros((self._batch.width, 4), np.int64)
        self._arrivals[lanes] = self._snapshot(lanes)

    def rendezvous(self, meeting: Rendezvous) -> None:
        lanes = meeting.lanes
        if self._signals:
            self._tried[lanes] = -1
            self._pool_signals(meeting)
        if meeting.level == "some":
            for members in _alike(meeting.sets):
                self._meet(lanes[members], None if meeting.waited is None else meeting.waited[members])
            return
        met = self._block_met if meeting.level == "block" else self._warp_met
        met[meeting.sets if len(lanes) < self._batch.width else slice(None)] = self._batch.time
        if len(self._table.clocks) > 1:
            clocks = self._clocks[lanes]
            uneven = np.isin(meeting.sets, meeting.sets[1:][(np.diff(clocks) != 0) & (np.diff(meeting.sets) == 0)])
            for members in _alike(meeting.sets[uneven]):
                together = lanes[uneven][members]
                self._clocks[together] = self._table.number(self._table.join_all(self._clocks[together]))

    def _meet(self, lanes: np.ndarray, waited: np.ndarray | None) -> None:
        snapshots, learners = self._snapshot(lanes), lanes
        if waited is not None:
            snapshots[~waited], learners = self._arrivals[lanes[~waited]], lanes[waited]
        chain = self._meetings.setdefault(learners.tobytes(), Chain())
        for lane, snapshot in zip(lanes.tolist(), snapshots.tolist(), strict=True):
            self._release(chain, lane, snapshot)
        self._learn(learners, np.array([self._table.number(chain.head)], np.int64))

    def _pool_signals(self, meeting: Rendezvous) -> None:
        """A fence on one side of a barrier pairs with another thread's strong access on the other side.

        PTX's model wants both in one thread, but "all fence, sync, one takes a ticket" is how CUDA code is written.
        """
        lanes = meeting.lanes
        recent = self._signalled[lanes] > self._block_met[lanes // self._batch.block_width]
        if not recent.any():
            return
        involved = np.flatnonzero(np.isin(meeting.sets, meeting.sets[recent]))
        for members in _alike(meeting.sets[involved]):
            together = lanes[involved[members]]
            learners = together if meeting.waited is None else together[meeting.waited[involved[members]]]
            self._signalled[learners] = self._batch.time
            for fenced, seen in zip(self._fenced, self._seen, strict=True):
                seen[learners] = self._table.number(self._table.join_all(seen[together]))
                times = fenced[together, _TIME]
                if meeting.level != "some" and times[0] and (times == times[0]).all():
                    fenced[together, _BLOCK_TIME if meeting.level == "block" else _WARP_TIME] = times[0]
                    fenced[together, _CLOCK] = self._table.number(self._table.join_all(fenced[together, _CLOCK]))
                    continue
                chain, fencers = Chain(), together[times != 0]
                chain.head = self._table.join_all(fenced[together, _CLOCK])
                for lane, snapshot in zip(fencers.tolist(), fenced[fencers].tolist(), strict=True):
                    self._release(chain, lane, snapshot)
                fenced[learners, _CLOCK] = self._table.number(chain.head)

    # Fences and strong accesses

    def fence(self, op: Op, lanes: np.ndarray) -> None:
        if not self._signals:
            return
        reaches = (_NEAR,) if is_block_scoped(op) else (_NEAR, _FAR)
        for reach in reaches if op.effects.acquires else ():
            self._learn(lanes, self._seen[reach, lanes])
        for reach in reaches if op.effects.releases else ():
            self._fenced[reach, lanes] = self._snapshot(lanes)
        self._signalled[lanes] = self._batch.time
        self._tried[lanes] = -1

    def access(self, access: Access) -> None:
        if not self._signals:
            return
        places = spread(access.index, len(access.lanes)).astype(np.int64) * access.size
        if access.op.effects.order is None:
            self._tried[access.lanes] = -1
            chains = self._chains.get(access.region)
            if chains and access.kind != "load":
                for place in chains.keys() & places.tolist():
                    del chains[place]
            return
        # A lane that spins on a lock has nothing new to release, and there may be thousands.
        addresses = places + access.region.address
        swaps = access.op.effects.swaps
        fresh = (self._tried[access.lanes] != addresses) | (not swaps)
        self._tried[access.lanes] = addresses if swaps else -1
        if access.region.space == "shared" or self._has_near_scope:
            self._signal(access, places, fresh, _NEAR)
        if access.region.space == "global" and not is_block_scoped(access.op):
            self._signal(access, places, fresh, _FAR)

    def _signal(self, access: Access, places: np.ndarray, fresh: np.ndarray, reach: int) -> None:
        """Lanes act on an address in their order, each acquiring what those before it released."""
        op, lanes, batch = access.op, access.lanes, self._batch
        snapshots = self._snapshot(lanes) if op.effects.releases else self._fenced[reach, lanes]
        releasing = snapshots.any(axis=1) & fresh & (access.kind != "load")
        chains = self._chains.setdefault(access.region, {})
        if not chains and not releasing.any():
            return
        heads, by_fence = np.zeros(len(lanes), np.int64), np.zeros(len(lanes), bool)
        blocks = lanes // batch.block_width
        for members in _alike(places * batch.blocks + blocks if reach == _NEAR else places):
            place = int(places[members[0]])
            if place not in chains and not releasing[members].any():
                continue
            owner = batch.first_block + int(blocks[members[0]]) if reach == _NEAR else _DEVICE
            chain = chains.setdefault(place, {}).setdefault(owner, Chain())
            if access.kind == "store":
                members = members[-1:]
                if not self._continues(chain, int(lanes[members[0]]), snapshots[members[0]]):
                    chain = chains[place][owner] = Chain()
            releasers = members[releasing[members]]
            states = [self._table.number(chain.head)]
            for lane, snapshot in zip(lanes[releasers].tolist(), snapshots[releasers].tolist(), strict=True):
                self._release(chain, lane, snapshot)
                chain.by_fence |= not op.effects.releases
                states.append(self._table.number(chain.head))
            heads[members] = np.array(states, np.int64)[np.searchsorted(releasers, members)]
            by_fence[members] = chain.by_fence
        if access.kind == "store" or op.effects.action is Action.REDUCTION or not heads.any():
            return
        # CUDA's own last-block pattern fences before it takes a ticket and not after, so a ticket counts as an acquire.
        takes_ticket = op.effects.operation is Arithmetic.ADD
        self._learn(lanes, heads * ((op.effects.acquires) | (by_fence & takes_ticket)))
        self._seen[reach, lanes] = self._table.join(self._seen[reach, lanes], heads)
        self._signalled[lanes] = batch.time

    def _continues(self, chain: Chain, lane: int, snapshot: np.ndarray) -> bool:
        """A store starts a new chain, unless it is the last releaser's own, or passes on all that the chain held."""
        knows = self._table.clocks[snapshot[_CLOCK]].get(chain, 0)
        return chain.last_releaser == self._batch.first_thread + lane or knows == chain.length


def is_block_scoped(op: Op) -> bool:
    """Without clusters, each block is a cluster of its own."""
    return op.effects.scope in ("cta", "cluster")


def _alike(keys: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct key, rising."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []
