"""Lanes of a warp that wait for each other by a member mask: shuffles, votes, matches and `bar.warp.sync`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ptxlab.sim.code.ops import Op, Shared, Writer
from ptxlab.sim.lanes import ALL_LANES, LANE_BITS, pick, spread, team_bits
from ptxlab.sim.state.events import Exchange, Party, Rendezvous
from ptxlab.sim.state.group import Group

if TYPE_CHECKING:
    from ptxlab.sim.state.batch import Batch


class Team(NamedTuple):
    lanes: np.ndarray
    members: np.ndarray  # for each lane, the bits of those that take part with it


class Shares(NamedTuple):
    results: tuple[np.ndarray, ...]
    source: np.ndarray | None = None  # the lane that a shuffle read


@dataclass(frozen=True, eq=False)
class TeamUse(Shared):
    """How one instruction takes part. `compute` gets the team, then the operands; a plain barrier has none."""

    op: Op
    compute: Callable[..., Shares] | None
    writers: tuple[Writer, ...] = ()


class _Arrival(NamedTuple):
    party: Party
    use: TeamUse
    operands: list[np.ndarray]  # the mask is last


class Teams:
    """Lanes meet if their instructions have the same modifiers and their masks are equal, even on different paths."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._waiting: dict[str, list[_Arrival]] = {}

    def waiting(self) -> list[Party]:
        return [arrival.party for arrivals in self._waiting.values() for arrival in arrivals]

    def arrive(self, group: Group, use: TeamUse, operands: list[np.ndarray]) -> None:
        party = Party(group.frame, use.op, group.lanes)
        members, missing = self._muster(group.lanes, operands[-1])
        if not missing.any():
            results = self._meet([party], use, Team(group.lanes, members), operands, missing)
            for write, values in zip(use.writers, results, strict=False):
                write(group, values)
            return
        self._batch.scheduler.suspend()
        spelling = " ".join((use.op.instruction.opcode, *sorted(use.op.instruction.modifiers)))
        self._waiting.setdefault(spelling, []).append(_Arrival(party, use, operands))
        self._release(spelling, force=False)

    def settle(self) -> None:
        for spelling in list(self._waiting):
            self._release(spelling, force=False)

    def give_up(self) -> bool:
        """When nothing else can run, lets shuffles and votes go on without the lanes that will never come."""
        spelling = next((key for key, arrivals in self._waiting.items() if arrivals[0].use.compute), None)
        if spelling is not None:
            self._release(spelling, force=True)
        return spelling is not None

    def _muster(self, lanes: np.ndarray, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each lane, who is here of those that its mask names, and who is still to come."""
        if len(lanes) == self._batch.width and len(masks) == 1 and masks[0] == ALL_LANES:
            return masks, ~masks
        present = team_bits(lanes, masks)
        return present & masks, masks & self._batch.alive_bits()[lanes >> 5] & ~present

    def _release(self, spelling: str, force: bool) -> None:
        arrivals = self._waiting.pop(spelling)
        lanes = np.concatenate([arrival.party.lanes for arrival in arrivals])
        columns = zip(*([spread(each, len(one.party.lanes)) for each in one.operands] for one in arrivals), strict=True)
        order = np.argsort(lanes, kind="stable")
        lanes, operands = lanes[order], [np.concatenate(column)[order] for column in columns]
        members, missing = self._muster(lanes, operands[-1])
        ready = (missing == 0) | force
        team, leaving = Team(lanes[ready], members[ready]), []
        for party, use, own in arrivals:
            free = ready[np.searchsorted(lanes, party.lanes)]
            if free.any():
                leaving.append((party._replace(lanes=party.lanes[free]), use))
            if not free.all():
                staying = _Arrival(party._replace(lanes=party.lanes[~free]), use, [pick(each, ~free) for each in own])
                self._waiting.setdefault(spelling, []).append(staying)
        if not leaving:
            return
        parties = [party for party, _ in leaving]
        results = self._meet(parties, leaving[0][1], team, [each[ready] for each in operands], missing[ready])
        for party, use in leaving:
            group = Group(self._batch, *party)
            for write, values in zip(use.writers, results, strict=False):
                write(group, pick(values, np.searchsorted(team.lanes, party.lanes)))
            group.flush()
            self._batch.scheduler.add(party.frame, party.op.next, party.lanes)
        self._batch.scheduler.note_write()

    def _meet(
        self, parties: list[Party], use: TeamUse, team: Team, operands: list[np.ndarray], missing: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        observers = self._batch.machine.observers
        if use.compute is None:
            if observers:
                rendezvous = self._rendezvous(team)
                for observer in observers:
                    observer.rendezvous(rendezvous)
            return ()
        results, source = use.compute(team, *operands[:-1])
        if observers:
            mismatched = unsourced = None
            if (team.members != ALL_LANES).any():
                mismatched = (missing != 0) | (team.members & LANE_BITS[team.lanes & 31] == 0)
                unsourced = None if source is None else team.members & LANE_BITS[source & 31] == 0
            exchange = Exchange(parties, team.lanes, operands[-1], source, mismatched, unsourced)
            for observer in observers:
                observer.exchange(exchange)
        return results

    def _rendezvous(self, team: Team) -> Rendezvous:
        warps = team.lanes >> 5
        if (team.members == self._batch.alive_bits()[warps]).all() and (
            team.members & LANE_BITS[team.lanes & 31]
        ).all():
            return Rendezvous("warp", team.lanes, warps)
        members = spread(team.members, len(warps))
        named = members & LANE_BITS[team.lanes & 31] != 0
        return Rendezvous("some", team.lanes[named], (warps.astype(np.int64) << 32 | members)[named])
