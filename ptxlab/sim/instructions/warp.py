"""Shuffles, votes, matches and reductions within a warp."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ptxlab.sim.code.ops import Run
from ptxlab.sim.instructions.decoder import Decoder
from ptxlab.sim.lanes import LANE_BITS, WARP, spread, team_bits
from ptxlab.sim.state.collectives import Shares, Team, TeamUse
from ptxlab.sim.state.group import Group

_REDUCTIONS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def in_team(decoder: Decoder, compute: Callable[..., Shares] | None) -> Run:
    decoder.op.steers = True
    readers = decoder.sources()
    if "sync" not in decoder.modifiers:  # the old forms take whichever lanes are there
        readers.append(lambda group: team_bits(group.lanes))
    use = TeamUse(decoder.op, compute, tuple(decoder.destinations()))
    return lambda group: group.batch.teams.arrive(group, use, [read(group) for read in readers])


def _by_lane(team: Team, values: np.ndarray) -> np.ndarray:
    """The values at their lanes' own places, in whole warps. A lane that takes no part gives zero."""
    width = (int(team.lanes[-1]) | 31) + 1
    if len(values) == width:
        return values
    placed = np.zeros(width, values.dtype)
    placed[team.lanes] = values
    return placed


def _shuffle(mode: str, team: Team, values: np.ndarray, amount: np.ndarray, control: np.ndarray) -> Shares:
    lane = (team.lanes & 31).astype(np.int8)
    amount, clamp, segment = ((each & 31).astype(np.int8) for each in (amount, control, control >> 8))
    bound = lane & segment | clamp & ~segment
    if mode == "up":
        source = lane - amount
        in_range = source >= bound
    else:
        source = lane + amount if mode == "down" else lane ^ amount
        source = lane & segment | amount & ~segment if mode == "idx" else source
        in_range = source <= bound
    lanes = team.lanes + (source - lane) * in_range
    return Shares((_by_lane(team, values).take(lanes), in_range), lanes)


def _vote(mode: str, team: Team, votes: np.ndarray) -> Shares:
    ballots = np.packbits(_by_lane(team, votes), bitorder="little").view("<u4")
    ayes = ballots[team.lanes >> 5] & team.members
    if mode == "ballot":
        return Shares((ayes,))
    none, every = ayes == 0, ayes == team.members
    return Shares(({"all": every, "any": ~none, "uni": none | every}[mode],))


def _match(mode: str, team: Team, values: np.ndarray) -> Shares:
    equal = _by_lane(team, values).reshape(-1, WARP)[team.lanes >> 5] == values[:, None]
    same = np.packbits(equal, axis=1, bitorder="little").view("<u4")[:, 0] & team.members
    return Shares((same,) if mode == "any" else (same * (same == team.members), same == team.members))


def _reduce(mode: str, team: Team, values: np.ndarray) -> Shares:
    members = spread(team.members, len(team.lanes))
    _, firsts, teams = np.unique(
        (team.lanes >> 5).astype(np.int64) << 32 | members, return_index=True, return_inverse=True
    )
    rows = _by_lane(team, values).reshape(-1, WARP)[team.lanes[firsts] >> 5]
    limits = np.iinfo(values.dtype)
    neutral = {"min": limits.max, "max": limits.min, "and": limits.max}.get(mode, 0)
    counted = members[firsts, None] & LANE_BITS != 0
    return Shares((_REDUCTIONS[mode].reduce(rows, 1, values.dtype, initial=neutral, where=counted)[teams],))


def _elect(mode: str, team: Team) -> Shares:
    leader = np.bitwise_count(~team.members & team.members - np.uint32(1)).astype(np.uint32)
    return Shares((leader, team.lanes & 31 == leader))


def _decode(compute: Callable[..., Shares], modes: tuple[str, ...], decoder: Decoder) -> Run:
    return in_team(decoder, partial(compute, decoder.choice(*modes)))


def _active_mask(decoder: Decoder) -> Run:
    (write,) = decoder.destinations()

    def run(group: Group) -> None:
        write(group, team_bits(group.lanes))

    return run


DECODERS: dict[str, Callable[[Decoder], Run]] = {
    "shfl": partial(_decode, _shuffle, ("up", "down", "bfly", "idx")),
    "vote": partial(_decode, _vote, ("all", "any", "uni", "ballot")),
    "match": partial(_decode, _match, ("any", "all")),
    "redux": partial(_decode, _reduce, tuple(_REDUCTIONS)),
    "elect": partial(_decode, _elect, ()),
    "activemask": _active_mask,
}
