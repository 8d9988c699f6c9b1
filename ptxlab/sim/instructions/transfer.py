"""Loads, stores, asynchronous copies, and conversions between state spaces."""

from __future__ import annotations

import numpy as np

from ptxlab.ptx.effects import Action
from ptxlab.ptx.tree import Integer, Name, Symbol
from ptxlab.sim.instructions import mbarrier
from ptxlab.sim.instructions.decoder import Decoder
from ptxlab.sim.lanes import BITS, spread
from ptxlab.sim.state import access
from ptxlab.sim.state.access import Target
from ptxlab.sim.state.group import Group, Guarded
from ptxlab.sim.state.machine import Run, State
from ptxlab.sim.state.regions import RANK_BITS, RANK_SHIFT, WINDOWS
from ptxlab.sim.values.spelling import NotSimulated

_IN_FLIGHT = tuple(f"copied word {number}" for number in range(4))  # stand in for registers, for observers


def _load(decoder: Decoder) -> Run:
    slot = decoder.signature.slots[0]
    assert slot.type is not None
    target, writers = decoder.address(), decoder.destinations()
    size, into = slot.type.size, decoder.registers(decoder.operands[0])

    def run(state: State, group: Group) -> None:
        for write, values in zip(
            writers, access.load(state, group, target(group), size, slot.count, into), strict=True
        ):
            write(group, values)

    return run


def _store(decoder: Decoder) -> Run:
    target, sources = decoder.address(), decoder.registers(decoder.operands[1])
    readers = decoder.sources()[: len(sources)]
    return lambda state, group: access.store(state, group, target(group), [read(group) for read in readers], sources)


def _copy(decoder: Decoder) -> Run:
    """The copy happens at once. That it might not have is for the race check to say."""
    if decoder.effects.action is Action.ARRIVE_AFTER_COPIES:
        return mbarrier.arrive_after_copies(decoder)
    op, length = decoder.op, decoder.operands[2]
    assert isinstance(length, Integer)
    destination, source = decoder.target(decoder.operands[0], "shared"), decoder.target(decoder.operands[1], "global")
    limits = decoder.sources()[1 : len(decoder.operands) - 2 - ("L2::cache_hint" in decoder.modifiers)]
    total, names = length.value, _IN_FLIGHT[: length.value // 4]
    op.writes += names

    def read_part(state: State, group: Group, wanted: np.ndarray) -> list[np.ndarray]:
        data = np.zeros((len(group.lanes), total), np.uint8)
        for count in np.unique(wanted[wanted > 0]).tolist():
            some = Guarded(group, wanted == count)
            size = 1 if count % 4 else 4
            into = tuple(names[step * size // 4] for step in range(count // size))
            for step, values in enumerate(access.load(state, some, source(some), size, count // size, into, total)):
                data.view(BITS[size])[wanted == count, step] = values
        return list(data.view(np.uint32).T)

    def run(state: State, group: Group) -> None:
        wanted = limits[0](group) if limits else None
        if wanted is not None and wanted.dtype == bool:
            wanted = np.where(wanted, 0, total)
        if wanted is None or (wanted == total).all():
            words = access.load(state, group, source(group), 4, len(names), names)
        else:
            wanted = spread(wanted, len(group.lanes))
            if (wanted > total).any():
                fault = f"asks a copy of {total} bytes to read {wanted.max()}"
                state.reporter.stop("out-of-bounds", group, fault, wanted > total)
            words = read_part(state, group, wanted)
        access.store(state, group, destination(group), words, names)

    return run


def _convert_address(decoder: Decoder) -> Run:
    if "u32" in decoder.modifiers:
        raise NotSimulated
    (read,), (write,) = decoder.sources(), decoder.destinations()
    source = decoder.operands[1]
    variable = decoder.variable(source.name) if isinstance(source, Name | Symbol) else None
    space = decoder.home(variable) if variable else decoder.effects.space
    if space not in WINDOWS:
        return lambda state, group: write(group, read(group))
    if "to" in decoder.modifiers:
        return lambda state, group: write(group, read(group) - np.uint64(WINDOWS[space]))
    return lambda state, group: write(group, Target(space, read(group)).absolute())


def _is_in_space(decoder: Decoder) -> Run:
    (read,), (write,) = decoder.sources(), decoder.destinations()
    # Kernel parameters lie inside the global window.
    spaces = ["shared", "local", "const"] if decoder.effects.space == "global" else [str(decoder.effects.space)]
    windows = np.array([WINDOWS[space] >> 32 for space in spaces], np.uint64)

    def run(state: State, group: Group) -> None:
        inside = np.isin(read(group) >> 32, windows, invert=decoder.effects.space == "global")
        if spaces == ["shared"] and state.layout.cluster_size > 1 and not decoder.effects.remote:
            inside = inside & ((read(group) & RANK_BITS) >> RANK_SHIFT == group["%cluster_ctarank"])
        write(group, inside)

    return run


def _create_policy(decoder: Decoder) -> Run:
    (write,) = decoder.destinations()
    return lambda state, group: write(group, np.zeros(1, np.uint64))


DECODERS = {
    "ld": _load,
    "ldu": _load,
    "st": _store,
    "cp": _copy,
    "cvta": _convert_address,
    "isspacep": _is_in_space,
    "createpolicy": _create_policy,
}
