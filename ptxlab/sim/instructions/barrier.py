"""`bar` and `barrier`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ptxlab.ptx.effects import Action
from ptxlab.sim.instructions import cluster, warp
from ptxlab.sim.instructions.decoder import Decoder
from ptxlab.sim.state.barriers import BarrierUse
from ptxlab.sim.state.group import Group
from ptxlab.sim.state.machine import Run, State

_REDUCTIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "popc": lambda ayes, voters: ayes.astype(np.uint32),
    "and": lambda ayes, voters: ayes == voters,
    "or": lambda ayes, voters: ayes > 0,
}


def _decode(decoder: Decoder) -> Run:
    if decoder.effects.action is Action.WARP_BARRIER:
        return warp.collective(decoder, None)
    if "cluster" in decoder.modifiers:
        return cluster.barrier(decoder)
    readers = decoder.sources()
    reduction = decoder.choice(*_REDUCTIONS)
    vote = readers.pop() if reduction else None
    number, threads = (*readers, None)[:2]
    assert number is not None
    use = BarrierUse(
        waits="arrive" not in decoder.modifiers,
        aligned=decoder.opcode == "bar" or "aligned" in decoder.modifiers,
        reduce=_REDUCTIONS[reduction] if reduction else None,
        writers=tuple(decoder.destinations()),
    )

    def run(state: State, group: Group) -> None:
        count = threads(group) if threads else None
        state.barriers.arrive(group, use, number(group), count, vote(group) if vote else None)

    return run


DECODERS = {"bar": _decode, "barrier": _decode}
