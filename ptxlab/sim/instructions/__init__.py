"""What each instruction does to a group of lanes. A decoder runs once, and gives the function that runs each time."""

from __future__ import annotations

from collections.abc import Callable

from ptxlab.sim.code.ops import Run
from ptxlab.sim.instructions import atomic, barrier, calls, compute, control, matrix, mbarrier, stack, transfer, warp
from ptxlab.sim.instructions.decoder import Decoder

_DECODERS: dict[str, Callable[[Decoder], Run]] = {
    opcode: decoder
    for family in (atomic, barrier, calls, control, matrix, mbarrier, stack, transfer, warp)
    for opcode, decoder in family.DECODERS.items()
}


def decode(decoder: Decoder) -> Run:
    """Raises `NotSimulated` for what the table lacks, so that no modifier is ever ignored by accident."""
    if decoder.opcode != "call":
        _ = decoder.signature
    return _DECODERS.get(decoder.opcode, compute.decode)(decoder)
