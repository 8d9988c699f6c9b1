"""Addresses in the shared memory of other blocks, and the cluster's barrier."""

from __future__ import annotations

import numpy as np

from ptxlab.ptx.effects import Action
from ptxlab.sim.instructions import mbarrier
from ptxlab.sim.instructions.decoder import Decoder
from ptxlab.sim.lanes import as_bits, spread
from ptxlab.sim.state.group import Group
from ptxlab.sim.state.machine import Run, State
from ptxlab.sim.state.regions import RANK_BITS, RANK_SHIFT
from ptxlab.sim.state.transfers import Transfer

_ANSWER = np.zeros(1, "V16")  # nothing was cancelled


def barrier(decoder: Decoder) -> Run:
    if decoder.effects.action is Action.CLUSTER_ARRIVE:
        return lambda state, group: state.cluster_barriers.arrive(group)
    return lambda state, group: state.cluster_barriers.wait(group)


def _map_address(decoder: Decoder) -> Run:
    (address, rank), (write,) = decoder.sources(), decoder.destinations()

    def run(state: State, group: Group) -> None:
        size, own, ranks = state.layout.cluster_size, as_bits(address(group)), rank(group)
        if (beyond := ranks >= size).any():
            launch = "launch it with `cluster`" if size == 1 else f"they are 0 to {size - 1}"
            fault = f"asks for the shared memory of block {ranks[beyond][0]} of a cluster of {size}; {launch}"
            state.reporter.stop("out-of-bounds", group, fault, beyond)
        write(group, own if size == 1 else own & ~own.dtype.type(RANK_BITS) | ranks.astype(own.dtype) << RANK_SHIFT)

    return run


def _rank(decoder: Decoder) -> Run:
    (address,), (write,) = decoder.sources(), decoder.destinations()

    def run(state: State, group: Group) -> None:
        ranks = (address(group) & RANK_BITS) >> RANK_SHIFT
        write(group, ranks.astype(np.uint32) * (state.layout.cluster_size > 1))

    return run


def _launch_control(decoder: Decoder) -> Run:
    """Every cluster runs as it was launched, so an attempt to cancel one always fails."""
    if decoder.effects.action is not Action.START:
        writers, answer = decoder.destinations(), np.zeros(1, bool if "pred" in decoder.modifiers else np.uint32)

        def query(state: State, group: Group) -> None:
            for write in writers:
                write(group, answer)

        return query
    target, signal = decoder.target(decoder.operands[0], "shared"), mbarrier.Signaller(decoder, 1)
    is_for_all = "multicast::cluster::all" in decoder.modifiers

    def run(state: State, group: Group) -> None:
        transfer, size = Transfer(state, group), state.layout.cluster_size
        for lane, address in zip(group.lanes.tolist(), target(group).each(len(group.lanes)), strict=True):
            place = transfer.place(lane, "store", "shared", address, _ANSWER.itemsize)
            first = place.block - place.block % size
            for block in range(first, first + size) if is_for_all else (place.block,):
                span = transfer.span(lane, "store", place._replace(block=block), np.zeros(1, int), _ANSWER.itemsize)
                transfer.write(lane, span, _ANSWER)
        transfer.finish()
        masks = spread(np.array([(1 << size) - 1]), len(group.lanes)) if is_for_all else None
        signal.count_bytes(state, group, np.array([_ANSWER.itemsize]), masks)

    return run


DECODERS = {"mapa": _map_address, "getctarank": _rank, "clusterlaunchcontrol": _launch_control}
