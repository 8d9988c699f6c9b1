"""Base causality order, as chapter 8 of the PTX manual builds it from barriers and release and acquire patterns."""

from __future__ import annotations

import numpy as np

from ptxlab.analysis.races.clocks import BLOCK_AXIS, DEVICE, THREAD_AXIS, WARP_AXIS, Clocks, Entries, by_kind, combined
from ptxlab.analysis.races.epochs import Epochs, Extent
from ptxlab.analysis.races.idioms import Idiom
from ptxlab.analysis.races.sequences import ALSO, KNOWN, LANE_BITS, OF_BLOCK, OWN, Flags, Sequences, Signal
from ptxlab.analysis.races.stamps import ACTOR, ASYNC, Cells, Touch, as_array, changes, rises, where, wide
from ptxlab.analysis.races.survey import RELAXABLE, Survey, is_block_scoped
from ptxlab.ptx.effects import Action
from ptxlab.sim.code.ops import Op
from ptxlab.sim.lanes import ALL_LANES, WARP, are_whole_warps
from ptxlab.sim.state.collectives import by_mask
from ptxlab.sim.state.events import Rendezvous

NEAR, FAR = 0, 1  # the reach of a pattern: its own cluster, which is mostly one block, or the whole device


class Causality:
    """Takes a launch's synchronisation in order. With `idioms`, it also counts what those rely on."""

    def __init__(self, survey: Survey, idioms: frozenset[Idiom]) -> None:
        self._survey, self._idioms = survey, idioms
        self._reaches = (NEAR, FAR) if survey.has_block_scope else (FAR,)
        self._clocks = Clocks()
        self._sequences: dict[Flags, dict[int, Sequences]] = {}  # by the size of their cells
        self.time = 0  # of the event being taken

    def start_batch(self, extent: Extent) -> None:
        self._extent, self._epochs = extent, Epochs(extent)
        self._known = np.zeros(extent.width, np.int64)
        self._learned = np.zeros(extent.width, np.int64)  # the last clock joined to it, which a poll sees many times
        self._fenced = self._by_reach(5, extent.width)  # what a later strong write releases
        self._seen = self._by_reach(extent.width)  # what a later fence acquires
        # Whether each has changed since the last barrier of the block.
        self._fenced_anew, self._seen_anew = np.zeros((2, extent.width), bool)
        self._poolings: list[tuple[Cells, np.ndarray, Cells, Cells]] = []  # put off, of `_seen`
        self._arrivals: dict[int, np.ndarray] = {}  # snapshots, by barrier
        self._sequences = {flags: each for flags, each in self._sequences.items() if not flags.is_shared}
        for sequences in (each for by_size in self._sequences.values() for each in by_size.values()):
            sequences.start_batch()

    def _by_reach(self, *shape: int) -> tuple[np.ndarray, np.ndarray]:
        """If every fence reaches far, the two are one."""
        tables = [np.zeros(shape, np.int64) for _ in self._reaches]
        return tables[0], tables[-1]

    def precedes(self, stamps: np.ndarray, lanes: np.ndarray) -> np.ndarray:
        """For each pair, whether the stamped access precedes what the lane does now."""
        ordered = self._epochs.cover(stamps, lanes) if self._idioms else np.zeros(len(lanes), bool)
        return self._covers(self._known[lanes], stamps, ordered)

    def _covers(self, clocks: np.ndarray, stamps: np.ndarray, ordered: np.ndarray) -> np.ndarray:
        """Adds to `ordered` the pairs whose clock knows the stamped access."""
        for kind, size in ((WARP_AXIS, WARP), (BLOCK_AXIS, self._extent.block_width), (THREAD_AXIS, 1)):
            if self._clocks.has_records(kind) and (open_ := where(~ordered & (clocks != 0))) is not None:
                asked = stamps[open_]
                ordered[open_] = self._clocks.cover(clocks[open_], kind, (asked & ACTOR) // size, asked >> 32)
                if ordered.all():
                    break
        return ordered

    # Barriers

    def arrive(self, lanes: np.ndarray, barrier: int) -> None:
        if barrier not in self._arrivals:
            self._arrivals[barrier] = np.zeros((5, self._extent.width), np.int64)
        self._arrivals[barrier][:, lanes] = self._snapshot(lanes)

    def meet(self, meeting: Rendezvous, is_epoch: bool) -> None:
        """`is_epoch` unless it is of part of a block or warp, or lacks a thread that left with accesses to show."""
        lanes, sets = meeting.lanes, meeting.sets
        if is_epoch or (meeting.level != "some" and Idiom.EXIT in self._idioms):
            self._epochs.advance(meeting, self.time)
            # What a block has released among its own threads, its epoch now covers.
            firsts = np.arange(0, self._extent.width, self._extent.block_width)
            homes = self._block_of(firsts) if meeting.level == "block" and self._has_homes() else None
            own = self._selector(lanes)
            if self._known[own].any():
                self._known[own] = self._clocks.join_sets(self._known[own], sets, homes)
        else:
            snapshots, waited = self._snapshot(lanes), meeting.waited
            if waited is not None:
                snapshots[:, ~waited] = self._arrivals[meeting.barrier][:, lanes[~waited]]
            order = sets.argsort(kind="stable")
            numbers = changes(sets[order]).cumsum() - 1
            heads = np.empty(len(lanes), np.int64)
            heads[order] = self._release_together(lanes[order], snapshots[:, order], numbers, None)[numbers]
            self._known[lanes if waited is None else lanes[waited]] = heads if waited is None else heads[waited]
        if Idiom.SPLIT_FENCE in self._idioms:
            self._pool_fences(meeting)

    def exchange(self, lanes: np.ndarray, members: np.ndarray) -> None:
        """A shuffle or a vote. `members` has, for each lane, the bits of those that took part with it."""
        if Idiom.SHUFFLE in self._idioms:
            whole = bool((members == ALL_LANES).all())
            self.meet(Rendezvous("warp", lanes, lanes >> 5) if whole else by_mask(lanes, members), whole)

    def _pool_fences(self, meeting: Rendezvous) -> None:
        lanes, sets = meeting.lanes, meeting.sets
        own, waited = self._selector(lanes), slice(None) if meeting.waited is None else meeting.waited
        learners = own if meeting.waited is None else lanes[waited]
        if self._seen_anew[own].any():
            self._seen_anew[own] = meeting.level != "block"
            self._poolings.append((own, sets, waited, learners))
        if self._fenced_anew[own].any():
            self._fenced_anew[own] = meeting.level != "block"
            for fenced in (self._fenced[reach] for reach in self._reaches):
                if parts := self._entries(lanes, fenced[:, own], sets, True):
                    fenced[ALSO, learners] = self._clocks.build(sets.max() + 1, combined(*parts))[sets[waited]]

    def _seen_at(self, reach: int) -> np.ndarray:
        """Pools only now, as often no fence comes to acquire it."""
        for own, sets, waited, learners in self._poolings:
            for seen in (self._seen[each] for each in self._reaches):
                seen[learners] = self._clocks.join_sets(seen[own], sets)[waited]
        self._poolings.clear()
        return self._seen[reach]

    # Fences and strong accesses

    def fence(self, op: Op, lanes: np.ndarray) -> None:
        reaches = [reach for reach in self._reaches if reach == NEAR or not is_block_scoped(op)]
        own = self._selector(lanes)
        for reach in reaches if op.effects.acquires else ():
            if (seen := self._seen_at(reach))[own].any():
                self._learn(lanes, seen[own])
                seen[own] = 0
        if op.effects.releases:
            for row, values in enumerate(self._snapshot_rows(own)):
                for reach in reaches:
                    self._fenced[reach][row, own] = values
            self._fenced_anew[own] = True

    def overwrite(self, flags: Flags, touch: Touch, own_size: int = 0) -> None:
        """A write ends each release sequence that it touches, unless it is strong and of that one's size."""
        for size, sequences in self._sequences.get(flags, {}).items():
            for _, cells in touch.cells(size) if size != own_size else ():
                sequences.end(as_array(cells))

    def signal(self, op: Op, flags: Flags, touch: Touch, size: int, changed: np.ndarray | None) -> None:
        """A strong access, which observes only writes of its own `size`."""
        by_size = self._sequences.setdefault(flags, {})
        if Idiom.MIXED_SIZES in self._idioms:
            size = self._survey.flag_size
        if size not in by_size:
            by_size[size] = Sequences(*np.zeros((4, flags.size // size + 1), np.int64))
        if len(by_size) > 1 and op.effects.writes_memory:
            self.overwrite(flags, touch, size)
        for _, cells in touch.cells(size):
            self._signal(by_size[size], Signal(op, flags, as_array(cells), touch.lanes, changed))

    def _signal(self, sequences: Sequences, signal: Signal) -> None:
        flags, does = signal.flags, signal.op.effects
        if does.writes_memory and not rises(signal.cells):
            signal = signal.part(signal.cells.argsort(kind="stable"))
        if does.action is Action.STORE:
            sequences.end(signal.cells)
        if does.action in (Action.ARRIVE, Action.ARRIVE_AFTER_COPIES, Action.COUNT_BYTES, Action.SIGNAL):
            self._arrive_on(sequences, signal)
            return
        if flags.is_shared or not self._survey.has_block_atomics:
            self._act(sequences, signal, None)
            return
        unseen = self._misses_last_write(sequences, signal)
        if not does.writes_memory:
            self._act(sequences, signal, unseen)
            return
        # An atomic that does not observe the write before it starts a new sequence.
        firsts, breaks = changes(signal.cells), unseen.cumsum()
        turns = breaks - breaks[firsts][firsts.cumsum() - 1]
        for turn in range(turns.max() + 1):
            sequences.end(signal.cells[unseen & (turns == turn)])
            self._act(sequences, signal.part(turns == turn), None)

    def _misses_last_write(self, sequences: Sequences, signal: Signal) -> np.ndarray:
        """Whether each lane reads a write that it is not morally strong with, for the scope of one or the other."""
        op, _, cells, lanes, _ = signal
        own, last = (self._block_of(lanes) + 1) * (-1 if is_block_scoped(op) else 1), sequences.writers[cells]
        if op.effects.writes_memory:
            last = np.where(changes(cells), last, np.roll(own, 1))
            sequences.writers[cells] = own
        return (
            (abs(own) != abs(last))
            & (last != 0)
            & (np.minimum(own, last) < 0)
            & (op.effects.action is not Action.STORE)
        )

    def _act(self, sequences: Sequences, signal: Signal, unseen: np.ndarray | None) -> None:
        flags, does = signal.flags, signal.op.effects
        reaches = (NEAR,) if flags.is_shared else (NEAR, FAR) if self._survey.has_block_scope else (FAR,)
        for reach in reaches:
            found = self._write(sequences, signal, reach)
            if does.reads_memory and (found.any() or sequences.observed[reach]):
                self._read(sequences, signal, reach, found if unseen is None else found * ~unseen)
        if len(reaches) > 1 and does.acquires and does.releases:  # its block also gets what it acquired from afar
            self._write(sequences, signal, NEAR)

    def _write(self, sequences: Sequences, signal: Signal, reach: int) -> np.ndarray:
        """Lanes act on a cell in their order. Gives what those before each one had released there."""
        op, flags, cells, lanes, changed = signal
        by_block = reach == NEAR and not flags.is_shared
        keys = wide(cells) << LANE_BITS | lanes // self._extent.scope_width if by_block else cells
        if by_block:
            found = _look_up(sequences.near_heads, keys)
            found *= _look_up(sequences.near_breaks, keys) == sequences.breaks[cells]
        else:
            found = sequences.heads[cells]
        if not op.effects.writes_memory or not (
            op.effects.releases
            or self._survey.has_fence
            or Idiom.RELAXED_FLAG in self._idioms
            or self._may_release_again(sequences, cells)
        ):
            return found
        writers = np.arange(len(lanes))
        if op.effects.swaps and op in self._survey.polls:  # thousands may fail to take a lock, again and again
            writers = changed.nonzero()[0] if changed is not None else writers
        snapshots = self._to_release(sequences, signal if len(writers) == len(lanes) else signal.part(writers), reach)
        keep = snapshots[OWN] | snapshots[ALSO] != 0
        if op.effects.action is Action.STORE and len(cells) > 1:
            keep[:-1] &= cells[1:] != cells[:-1]  # of lanes that store to one cell, the last wins
        if not (kept := np.count_nonzero(keep)):
            return found
        if kept < len(keep):
            writers, snapshots = writers[keep], snapshots[:, keep]
        if op.effects.action is Action.STORE:
            series, old = np.arange(len(writers)), np.zeros(len(writers), np.int64)
        else:
            firsts = changes(keys[writers])
            series, old = firsts.cumsum() - 1, found[writers[firsts]]
        if op.effects.action is Action.ATOMIC:
            homes = self._homes(lanes[writers[firsts]], reach)
            heads = self._clocks.release(old, homes, series, self._entries(lanes[writers], snapshots, series))
            before = writers.searchsorted(np.arange(len(lanes))) - 1
            found = np.where((before >= 0) & (keys[writers[before]] == keys), heads[before], found)
        else:
            heads = self._release_together(lanes[writers], snapshots, series, old, reach)[series]
        if by_block:
            sequences.near_heads.update(zip(keys[writers].tolist(), heads.tolist(), strict=True))
            breaks = sequences.breaks[cells[writers]]
            sequences.near_breaks.update(zip(keys[writers].tolist(), breaks.tolist(), strict=True))
        else:
            sequences.heads[cells[writers]] = heads
        # Knowing its own release, a thread extends that chain with its next.
        if op.effects.action is Action.STORE and op is not self._survey.final_release:
            if op.effects.releases and not self._survey.has_block_scope:
                self._known[lanes[writers]] = heads
            else:
                self._learn(lanes[writers], heads)
        return found

    def _to_release(self, sequences: Sequences, signal: Signal, reach: int) -> np.ndarray:
        """The snapshots that a strong write releases: of the start of each release pattern that it ends."""
        op, lanes, released = signal.op, signal.lanes, sequences.released[reach]
        if (op.effects.releases or self._is_excused(op)) and (reach == NEAR or not is_block_scoped(op)):
            snapshots = self._snapshot(lanes)
            if self._survey.writes_after_release:
                released.unfiled.append((signal.by_cell_and_lane(), snapshots))
            return snapshots
        snapshots = self._fenced[reach].take(lanes, axis=1)
        if self._may_release_again(sequences, signal.cells):
            released.update(signal.by_cell_and_lane(), snapshots)
        if self._stands_in(signal):
            up_to_barrier = self._snapshot(lanes)
            up_to_barrier[:OF_BLOCK] = up_to_barrier[OF_BLOCK]
            return np.where(up_to_barrier[OWN] > snapshots[OWN], up_to_barrier, snapshots)
        return snapshots

    def _may_release_again(self, sequences: Sequences, cells: np.ndarray) -> bool:
        """A write repeats its thread's release of the same cell, which matters once that one's sequence has ended."""
        return self._survey.writes_after_release and bool(sequences.breaks[cells].any())

    def _read(self, sequences: Sequences, signal: Signal, reach: int, found: np.ndarray) -> None:
        op, lanes, observed = signal.op, signal.lanes, sequences.observed[reach]
        if (op.effects.acquires or self._is_excused(op)) and (reach == NEAR or not is_block_scoped(op)):
            if observed:
                found = self._clocks.join(found, _look_up(observed, signal.by_cell_and_lane()))
            self._learn(lanes, found)
            return
        if self._survey.has_fence:
            seen = self._seen_at(reach)
            seen[lanes] = self._clocks.join(seen[lanes], found)
            self._seen_anew[lanes] = True
        if self._survey.has_acquiring_access:
            keys = signal.by_cell_and_lane()
            observed.update(
                zip(keys.tolist(), self._clocks.join(_look_up(observed, keys), found).tolist(), strict=True)
            )
        if Idiom.TICKET in self._idioms and op in self._survey.tickets:
            self._learn(lanes, found * signal.changed)
        if self._stands_in(signal) and op in self._survey.polls:
            self._learn(lanes, found)

    def _stands_in(self, signal: Signal) -> bool:
        """For a release of what came before its block's barrier, or for an acquire."""
        return Idiom.RELAXED_FLAG in self._idioms and not signal.flags.is_shared and not is_block_scoped(signal.op)

    def _is_excused(self, op: Op) -> bool:
        return Idiom.RELAXED_ARRIVAL in self._idioms and op.effects.action in RELAXABLE

    def _arrive_on(self, sequences: Sequences, signal: Signal) -> None:
        """An mbarrier shows an arrival to its waiters only once the arrival's phase has ended."""
        op, _, cells, lanes, ended = signal
        assert ended is not None
        of_copies = op.effects.action is Action.ARRIVE_AFTER_COPIES
        snapshots = None if of_copies else self._to_release(sequences, signal, NEAR)
        # The arrivals up to the last one that ends a phase of their mbarrier.
        closed = np.minimum.accumulate(np.where(ended, cells, cells[-1] + 1)[::-1])[::-1] == cells
        for part in (closed, ~closed):
            if part.any():
                firsts = changes(cells[part])
                series, mbarriers = firsts.cumsum() - 1, cells[part][firsts]
                old = sequences.open_phases[mbarriers]
                if snapshots is None:
                    copiers = THREAD_AXIS + ASYNC + self._extent.first_thread + wide(lanes[part])
                    copies = Entries(series, copiers, np.full(len(series), self.time))
                    heads = self._clocks.release(old, np.full(len(old), DEVICE), np.arange(len(old)), [copies])
                else:
                    work = self._work_told(op, lanes[part], series)
                    heads = self._release_together(lanes[part], snapshots[:, part], series, old, NEAR, work)
                sequences.open_phases[mbarriers] = heads
                if part is closed:
                    sequences.heads[mbarriers] = heads

    def _work_told(self, op: Op, lanes: np.ndarray, sets: np.ndarray) -> Entries | None:
        """The asynchronous work whose end an update of an mbarrier stands for."""
        raise NotImplementedError

    # Snapshots and clocks

    def _snapshot(self, lanes: np.ndarray) -> np.ndarray:
        snapshots = np.empty((5, len(lanes)), np.int64)
        for row, values in enumerate(self._snapshot_rows(lanes)):
            snapshots[row] = values
        return snapshots

    def _snapshot_rows(self, lanes: np.ndarray | slice) -> tuple[np.ndarray | int, ...]:
        epochs, block_width = self._epochs, self._extent.block_width
        if isinstance(lanes, slice):
            return self.time, epochs.warp.repeat(WARP), epochs.block.repeat(block_width), self._known, 0
        return self.time, epochs.warp[lanes >> 5], epochs.block[lanes // block_width], self._known[lanes], 0

    def _entries(
        self, lanes: np.ndarray, snapshots: np.ndarray, sets: np.ndarray, together: bool = False
    ) -> list[Entries]:
        """By kind of axis, what each snapshot holds, less what its neighbour in the same set has said.

        Its lane owns that, or its set if they act `together`.
        """
        if together and len(lanes) >= WARP and are_whole_warps(lanes) and _warps_agree(sets, *snapshots):
            lanes, sets, snapshots = (each[..., ::WARP] for each in (lanes, sets, snapshots))
            snapshots = np.array((0 * sets, snapshots[:OF_BLOCK].max(axis=0), *snapshots[OF_BLOCK:]))
        owners, threads = sets if together else np.arange(len(lanes)), lanes + np.int64(self._extent.first_thread)
        sizes = (THREAD_AXIS, 1), (WARP_AXIS, WARP), (BLOCK_AXIS, self._extent.block_width)
        parts = []
        for row in np.any(snapshots, axis=1).nonzero()[0].tolist():
            values = snapshots[row]
            if row < KNOWN:
                part = Entries(owners, sizes[row][0] + threads // sizes[row][1], values)
                new = changes(sets, part.axes, values) & (values != 0) if row != OWN else values != 0
                parts.append(part if new.all() else part.only(new))
            else:
                new = changes(sets, values)
                part = self._clocks.entries(values[new]).owned_by(owners[new])
                parts += [part] if row == KNOWN else by_kind(part)
        return parts

    def _release_together(
        self,
        lanes: np.ndarray,
        snapshots: np.ndarray,
        sets: np.ndarray,
        old: np.ndarray | None,
        reach: int = NEAR,
        more: Entries | None = None,
    ) -> np.ndarray:
        """One release for each set of lanes, on top of its `old` clock. `sets` counts up from 0."""
        homes = self._homes(lanes[changes(sets)], reach)
        known = self._entries(lanes, snapshots, sets, True) + ([more] if more else [])
        return self._clocks.release(0 * homes if old is None else old, homes, np.arange(len(homes)), known)

    def _selector(self, lanes: np.ndarray) -> np.ndarray | slice:
        return lanes if len(lanes) < self._extent.width else slice(None)

    def _homes(self, lanes: np.ndarray, reach: int) -> np.ndarray:
        return self._block_of(lanes) if reach == NEAR and self._has_homes() else np.full(len(lanes), DEVICE)

    def _has_homes(self) -> bool:
        """Whether a block's barrier covers all that its threads have released within their reach."""
        return not self._survey.has_units and self._extent.scope_width == self._extent.block_width

    def _block_of(self, lanes: np.ndarray) -> np.ndarray:
        return (lanes + np.int64(self._extent.first_thread)) // self._extent.scope_width

    def _learn(self, lanes: np.ndarray, clocks: np.ndarray) -> None:
        if len(new := ((clocks != self._learned[lanes]) & (clocks != 0)).nonzero()[0]):
            lanes, clocks = lanes[new], clocks[new]
            self._known[lanes], self._learned[lanes] = self._clocks.join(self._known[lanes], clocks), clocks


def _look_up(table: dict[int, int], keys: np.ndarray) -> np.ndarray:
    new = changes(keys)
    return np.array([table.get(key, 0) for key in keys[new].tolist()], np.int64)[new.cumsum() - 1]


def _warps_agree(*rows: np.ndarray) -> bool:
    return not changes(*rows).reshape(-1, WARP)[:, 1:].any()
