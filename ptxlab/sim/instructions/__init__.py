"""What each instruction does to a group of lanes. A decoder runs once, and gives the function that runs each time."""

from __future__ import annotations

from collections.abc import Callable

from ptxlab.ptx.effects import Action
from ptxlab.sim.instructions import (
    atomic,
    barrier,
    bulk,
    calls,
    cluster,
    compute,
    control,
    matrix,
    mbarrier,
    stack,
    tensor_maps,
    tensor_memory,
    textures,
    transfer,
    warp,
    warpgroup,
)
from ptxlab.sim.instructions.decoder import Decoder
from ptxlab.sim.state.machine import Run

_DECODERS: dict[str, Callable[[Decoder], Run]] = {
    opcode: decoder
    for family in (
        atomic,
        barrier,
        calls,
        control,
        matrix,
        mbarrier,
        stack,
        transfer,
        warp,
        cluster,
        tensor_maps,
        tensor_memory,
        textures,
        warpgroup,
    )
    for opcode, decoder in family.DECODERS.items()
}
# Memory here is always up to date, so these matter only to observers.
_IDLE = (
    Action.HINT,
    Action.SLEEP,
    Action.FENCE,
    Action.PROXY_FENCE,
    Action.COMMIT_COPIES,
    Action.AWAIT_COPIES,
    Action.COMMIT,
    Action.AWAIT,
    Action.FENCE_REGISTERS,
)


def decode(decoder: Decoder) -> Run:
    """Raises `NotSimulated` for what the table lacks, so that no modifier is ever ignored by accident."""
    if decoder.effects.action is not Action.CALL:
        _ = decoder.signature
    if decoder.effects.proxy == "tensormap" and decoder.effects.action is Action.PROXY_FENCE:
        return tensor_maps.fence(decoder)
    if decoder.effects.action in _IDLE:
        return lambda state, group: None
    if decoder.opcode in ("cp", "st", "red") and decoder.effects.action in (Action.START, Action.FILL):
        return bulk.decode(decoder)
    return _DECODERS.get(decoder.opcode, compute.decode)(decoder)
