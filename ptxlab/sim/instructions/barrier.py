"""`bar` and `barrier`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ptxlab.sim.code.ops import Run
from ptxlab.sim.instructions import warp
from ptxlab.sim.instructions.decoder import Decoder
from ptxlab.sim.state.barriers import BarrierUse
from ptxlab.sim.state.group import Group

_REDUCTIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "popc": lambda ayes, voters: ayes.astype(np.uint32),
    "and": lambda ayes, voters: ayes == voters,
    "or": lambda ayes, voters: ayes > 0,
}


def _decode(decoder: Decoder) -> Run:
    if "warp" in decoder.modifiers:
        return warp.in_team(decoder, None)
    decoder.op.steers = True
    readers = decoder.sources()
    reduction = decoder.choice(*_REDUCTIONS)
    vote = readers.pop() if reduction else None
    number, threads = (*readers, None)[:2]
    assert number is not None
    use = BarrierUse(
        decoder.op,
        waits="arrive" not in decoder.modifiers,
        aligned=decoder.opcode == "bar" or "aligned" in decoder.modifiers,
        reduce=_REDUCTIONS[reduction] if reduction else None,
        write=decoder.destinations()[0] if reduction else None,
    )

    def run(group: Group) -> None:
        count = threads(group) if threads else None
        group.batch.barriers.arrive(group, use, number(group), count, vote(group) if vote else None)

    return run


DECODERS = {"bar": _decode, "barrier": _decode}
