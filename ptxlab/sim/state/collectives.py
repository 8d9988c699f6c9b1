"""Warp collectives, whose lanes wait for each other by a member mask: shuffles, votes, matches and `bar.warp.sync`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ptxlab.sim.code.ops import Shared, Split
from ptxlab.sim.lanes import ALL_LANES, LANE_BITS, member_bits, pick, spread
from ptxlab.sim.state.batch import Batch
from ptxlab.sim.state.events import Exchange, Observer, Rendezvous
from ptxlab.sim.state.group import Group, Writer
from ptxlab.sim.state.scheduler import Scheduler


class Participants(NamedTuple):
    lanes: np.ndarray
    members: np.ndarray  # for each lane, the bits of those that take part with it


class Pooled(NamedTuple):
    results: tuple[np.ndarray, ...]
    source: np.ndarray | None = None  # the lane that a shuffle read


@dataclass(frozen=True, eq=False)
class CollectiveUse(Shared):
    """How one instruction takes part. `compute` gets the `Participants`, then the operands; a barrier has none."""

    compute: Callable[..., Pooled] | None
    writers: tuple[Writer, ...] = ()


class _Arrival(NamedTuple):
    split: Split
    use: CollectiveUse
    operands: list[np.ndarray]  # the mask is last


class Collectives:
    """Lanes meet if their instructions have the same modifiers and their masks are equal, even on different paths."""

    def __init__(self, batch: Batch, scheduler: Scheduler, observers: list[Observer]) -> None:
        self._batch, self._scheduler, self._observers = batch, scheduler, observers
        self._waiting: dict[str, list[_Arrival]] = {}

    def waiting(self) -> list[Split]:
        return [arrival.split for arrivals in self._waiting.values() for arrival in arrivals]

    def arrive(self, group: Group, use: CollectiveUse, operands: list[np.ndarray]) -> None:
        members, missing = self._present(group.lanes, operands[-1])
        if not missing.any():
            results = self._meet([group.split], use, Participants(group.lanes, members), operands, missing)
            for write, values in zip(use.writers, results, strict=False):
                write(group, values)
            return
        self._scheduler.suspend()
        spelling = " ".join((group.op.instruction.opcode, *sorted(group.op.instruction.modifiers)))
        self._waiting.setdefault(spelling, []).append(_Arrival(group.split, use, operands))
        self._release(spelling, force=False)

    def converge(self, lanes: np.ndarray) -> None:
        """Whole warps have run an instruction that also orders their memory accesses."""
        for observer in self._observers:
            observer.rendezvous(Rendezvous("warp", lanes, lanes >> 5))

    def settle(self) -> None:
        for spelling in list(self._waiting):
            self._release(spelling, force=False)

    def give_up(self) -> bool:
        """When nothing else can run, lets shuffles and votes go on without the lanes that will never come."""
        spelling = next((key for key, arrivals in self._waiting.items() if arrivals[0].use.compute), None)
        if spelling is not None:
            self._release(spelling, force=True)
        return spelling is not None

    def _present(self, lanes: np.ndarray, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each lane, who is here of those that its mask names, and who is still to come."""
        if len(lanes) == self._batch.width and len(masks) == 1 and masks[0] == ALL_LANES:
            return masks, ~masks
        present = member_bits(lanes, masks)
        return present & masks, masks & self._batch.alive_bits()[lanes >> 5] & ~present

    def _release(self, spelling: str, force: bool) -> None:
        arrivals = self._waiting.pop(spelling)
        lanes = np.concatenate([arrival.split.lanes for arrival in arrivals])
        columns = zip(*([spread(each, len(one.split.lanes)) for each in one.operands] for one in arrivals), strict=True)
        order = np.argsort(lanes, kind="stable")
        lanes, operands = lanes[order], [np.concatenate(column)[order] for column in columns]
        members, missing = self._present(lanes, operands[-1])
        ready = (missing == 0) | force
        met, leaving = Participants(lanes[ready], members[ready]), []
        for split, use, own in arrivals:
            free = ready[np.searchsorted(lanes, split.lanes)]
            if free.any():
                leaving.append((split._replace(lanes=split.lanes[free]), use))
            if not free.all():
                staying = _Arrival(split._replace(lanes=split.lanes[~free]), use, [pick(each, ~free) for each in own])
                self._waiting.setdefault(spelling, []).append(staying)
        if not leaving:
            return
        splits = [split for split, _ in leaving]
        results = self._meet(splits, leaving[0][1], met, [each[ready] for each in operands], missing[ready])
        for split, use in leaving:
            positions = np.searchsorted(met.lanes, split.lanes)
            self._scheduler.deliver(split, use.writers, (pick(values, positions) for values in results))
        self._scheduler.note_write()

    def _meet(
        self,
        splits: list[Split],
        use: CollectiveUse,
        met: Participants,
        operands: list[np.ndarray],
        missing: np.ndarray,
    ) -> tuple[np.ndarray, ...]:
        observers = self._observers
        if use.compute is None:
            if observers:
                rendezvous = self._rendezvous(met)
                for observer in observers:
                    observer.rendezvous(rendezvous)
            return ()
        results, source = use.compute(met, *operands[:-1])
        if observers:
            mismatched = unsourced = None
            if (met.members != ALL_LANES).any():
                mismatched = (missing != 0) | (met.members & LANE_BITS[met.lanes & 31] == 0)
                unsourced = None if source is None else met.members & LANE_BITS[source & 31] == 0
            exchange = Exchange(splits, met.lanes, operands[-1], met.members, source, mismatched, unsourced)
            for observer in observers:
                observer.exchange(exchange)
        return results

    def _rendezvous(self, met: Participants) -> Rendezvous:
        warps = met.lanes >> 5
        if (met.members == ALL_LANES).all() or (
            (met.members == self._batch.alive_bits()[warps]).all() and (met.members & LANE_BITS[met.lanes & 31]).all()
        ):
            return Rendezvous("warp", met.lanes, warps)
        return by_mask(met.lanes, met.members)


def by_mask(lanes: np.ndarray, members: np.ndarray) -> Rendezvous:
    """The meeting of lanes in sets, each known by its lowest lane. One that its own mask leaves out is in none."""
    named = members & LANE_BITS[lanes & 31] != 0
    lowest = np.bitwise_count(~members & members - np.uint32(1))
    return Rendezvous("some", lanes[named], ((lanes & ~31) + lowest)[named])
