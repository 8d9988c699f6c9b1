"""Shuffles, votes, matches and reductions within a warp."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ptxlab.sim.instructions.decoder import Decoder
from ptxlab.sim.lanes import LANE_BITS, WARP, member_bits, spread
from ptxlab.sim.state.collectives import CollectiveUse, Participants, Pooled
from ptxlab.sim.state.machine import Run
from ptxlab.sim.values.formats import F32

_REDUCTIONS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def collective(decoder: Decoder, compute: Callable[..., Pooled] | None) -> Run:
    readers = decoder.sources()
    if "sync" not in decoder.modifiers:  # the old forms take whichever lanes are there
        readers.append(lambda group: member_bits(group.lanes))
    use = CollectiveUse(compute, tuple(decoder.destinations()))
    return lambda state, group: state.collectives.arrive(group, use, [read(group) for read in readers])


def _by_lane(met: Participants, values: np.ndarray) -> np.ndarray:
    """The values at their lanes' own places, in whole warps. A lane that takes no part gives zero."""
    width = (int(met.lanes[-1]) | 31) + 1
    if len(values) == width:
        return values
    placed = np.zeros(width, values.dtype)
    placed[met.lanes] = values
    return placed


def shuffle_source(mode: str, lanes: np.ndarray, amount: np.ndarray, control: np.ndarray) -> tuple[np.ndarray, ...]:
    """The lane that each reads, and whether that is the one it asked for."""
    lane = (lanes & 31).astype(np.int8)
    amount, clamp, segment = ((each & 31).astype(np.int8) for each in (amount, control, control >> 8))
    bound = lane & segment | clamp & ~segment
    if mode == "up":
        source = lane - amount
        in_range = source >= bound
    else:
        source = lane + amount if mode == "down" else lane ^ amount
        source = lane & segment | amount & ~segment if mode == "idx" else source
        in_range = source <= bound
    return lanes + (source - lane) * in_range, in_range


def _shuffle(mode: str, met: Participants, values: np.ndarray, amount: np.ndarray, control: np.ndarray) -> Pooled:
    lanes, in_range = shuffle_source(mode, met.lanes, amount, control)
    return Pooled((_by_lane(met, values).take(lanes), in_range), lanes)


def vote_result(mode: str, ayes: np.ndarray, members: np.ndarray) -> np.ndarray:
    if mode == "ballot":
        return ayes
    none, every = ayes == 0, ayes == members
    return {"all": every, "any": ~none, "uni": none | every}[mode]


def _vote(mode: str, met: Participants, votes: np.ndarray) -> Pooled:
    ballots = np.packbits(_by_lane(met, votes), bitorder="little").view("<u4")
    return Pooled((vote_result(mode, ballots[met.lanes >> 5] & met.members, met.members),))


def _match(mode: str, met: Participants, values: np.ndarray) -> Pooled:
    equal = _by_lane(met, values).reshape(-1, WARP)[met.lanes >> 5] == values[:, None]
    same = np.packbits(equal, axis=1, bitorder="little").view("<u4")[:, 0] & met.members
    return Pooled((same,) if mode == "any" else (same * (same == met.members), same == met.members))


def _reduce(mode: str, met: Participants, values: np.ndarray) -> Pooled:
    members = spread(met.members, len(met.lanes))
    _, firsts, sets = np.unique(
        (met.lanes >> 5).astype(np.int64) << 32 | members, return_index=True, return_inverse=True
    )
    rows = _by_lane(met, values).reshape(-1, WARP)[met.lanes[firsts] >> 5]
    limits = np.iinfo(values.dtype)
    neutral = {"min": limits.max, "max": limits.min, "and": limits.max}.get(mode, 0)
    counted = members[firsts, None] & LANE_BITS != 0
    return Pooled((_REDUCTIONS[mode].reduce(rows, 1, values.dtype, initial=neutral, where=counted)[sets],))


def _reduce_floats(mode: str, met: Participants, values: np.ndarray, absolute: bool, keeps_nan: bool) -> Pooled:
    """As integers in the floats' order, with each NaN at the end that wins or at the one that loses."""
    limits, bits = np.iinfo(np.int32), (np.abs(values) if absolute else values).view(np.int32)
    nan = np.int32(limits.max if keeps_nan == (mode == "max") else limits.min)
    (best,) = _reduce(mode, met, np.where(np.isnan(values), nan, bits ^ bits >> 31 & limits.max)).results
    return Pooled((np.where(best == nan, np.int32(F32.nan), best ^ best >> 31 & limits.max),))


def _elect(mode: str, met: Participants) -> Pooled:
    leader = np.bitwise_count(~met.members & met.members - np.uint32(1)).astype(np.uint32)
    return Pooled((leader, met.lanes & 31 == leader))


def _decode(compute: Callable[..., Pooled], modes: tuple[str, ...], decoder: Decoder) -> Run:
    return collective(decoder, partial(compute, decoder.choice(*modes)))


def _decode_reduction(decoder: Decoder) -> Run:
    words = decoder.modifiers
    of_floats = partial(_reduce_floats, absolute="abs" in words, keeps_nan="NaN" in words)
    return _decode(of_floats if "f32" in words else _reduce, tuple(_REDUCTIONS), decoder)


def _active_mask(decoder: Decoder) -> Run:
    (write,) = decoder.destinations()
    return lambda state, group: write(group, member_bits(group.lanes))


DECODERS: dict[str, Callable[[Decoder], Run]] = {
    "shfl": partial(_decode, _shuffle, ("up", "down", "bfly", "idx")),
    "vote": partial(_decode, _vote, ("all", "any", "uni", "ballot")),
    "match": partial(_decode, _match, ("any", "all")),
    "redux": _decode_reduction,
    "elect": partial(_decode, _elect, ()),
    "activemask": _active_mask,
}
