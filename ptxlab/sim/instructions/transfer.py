"""Loads, stores, asynchronous copies, and conversions between state spaces."""

from __future__ import annotations

import numpy as np

from ptxlab.ptx.tree import Integer, Name, Symbol
from ptxlab.sim.code.ops import Run
from ptxlab.sim.instructions import control, mbarrier
from ptxlab.sim.instructions.decoder import Decoder, NotSimulated
from ptxlab.sim.lanes import BITS, spread
from ptxlab.sim.state import access
from ptxlab.sim.state.access import Target
from ptxlab.sim.state.group import Group, Guarded
from ptxlab.sim.state.regions import WINDOWS

_IN_FLIGHT = tuple(f"copied word {number}" for number in range(4))  # stand in for registers, for observers


def _note_order(decoder: Decoder) -> None:
    # The first look of a compare-and-swap loop is part of that atomic update.
    element = decoder.op.element
    decoder.note_order("relaxed" if element and element.narrow else None)


def _load(decoder: Decoder) -> Run:
    op, slot = decoder.op, decoder.signature.slots[0]
    assert slot.type is not None
    _note_order(decoder)
    op.reads_memory = decoder.space not in ("param", "const")
    op.polls = op.order is not None
    target, writers = decoder.target(decoder.operands[1], decoder.space), decoder.destinations()
    size, into = slot.type.size, decoder.registers(decoder.operands[0])

    def run(group: Group) -> None:
        for write, values in zip(writers, access.load(group, op, target(group), size, slot.count, into), strict=True):
            write(group, values)

    return run


def _store(decoder: Decoder) -> Run:
    op = decoder.op
    _note_order(decoder)
    target, sources = decoder.target(decoder.operands[0], decoder.space), decoder.registers(decoder.operands[1])
    readers = decoder.sources()[: len(sources)]
    return lambda group: access.store(group, op, target(group), [read(group) for read in readers], sources)


def _copy(decoder: Decoder) -> Run:
    """The copy happens at once. That it might not have is for the race check to say."""
    if "mbarrier" in decoder.modifiers:
        return mbarrier.arrive_after_copies(decoder)
    if not decoder.space:
        return control.nothing(decoder)
    op, length = decoder.op, decoder.operands[2]
    assert isinstance(length, Integer)
    op.reads_memory = True
    destination, source = decoder.target(decoder.operands[0], "shared"), decoder.target(decoder.operands[1], "global")
    limits = decoder.sources()[1 : len(decoder.operands) - 2 - ("L2::cache_hint" in decoder.modifiers)]
    total, names = length.value, _IN_FLIGHT[: length.value // 4]
    op.writes += names

    def read_part(group: Group, wanted: np.ndarray) -> list[np.ndarray]:
        data = np.zeros((len(group.lanes), total), np.uint8)
        for count in np.unique(wanted[wanted > 0]).tolist():
            some = Guarded(group, wanted == count)
            size = 1 if count % 4 else 4
            into = tuple(names[step * size // 4] for step in range(count // size))
            for step, values in enumerate(access.load(some, op, source(some), size, count // size, into, total)):
                data.view(BITS[size])[wanted == count, step] = values
        return list(data.view(np.uint32).T)

    def run(group: Group) -> None:
        wanted = limits[0](group) if limits else None
        if wanted is not None and wanted.dtype == bool:
            wanted = np.where(wanted, 0, total)
        if wanted is None or (wanted == total).all():
            words = access.load(group, op, source(group), 4, len(names), names)
        else:
            wanted = spread(wanted, len(group.lanes))
            if (wanted > total).any():
                deed = f"asks a copy of {total} bytes to read {wanted.max()}"
                group.batch.reporter.stop("out-of-bounds", op, group.lanes[wanted > total], deed)
            words = read_part(group, wanted)
        access.store(group, op, destination(group), words, names)

    return run


def _convert_address(decoder: Decoder) -> Run:
    if "u32" in decoder.modifiers:
        raise NotSimulated
    (read,), (write,) = decoder.sources(), decoder.destinations()
    space, source = decoder.space, decoder.operands[1]
    variable = decoder.variable(source.name) if isinstance(source, Name | Symbol) else None
    space = decoder.home(variable) if variable else space
    if space not in WINDOWS:
        return lambda group: write(group, read(group))
    if "to" in decoder.modifiers:
        return lambda group: write(group, read(group) - np.uint64(WINDOWS[space]))
    return lambda group: write(group, Target(space, read(group)).absolute())


def _is_in_space(decoder: Decoder) -> Run:
    (read,), (write,) = decoder.sources(), decoder.destinations()
    # Kernel parameters lie inside the global window.
    spaces = ["shared", "local", "const"] if decoder.space == "global" else [str(decoder.space)]
    windows = np.array([WINDOWS[space] >> 32 for space in spaces], np.uint64)
    return lambda group: write(group, np.isin(read(group) >> 32, windows, invert=decoder.space == "global"))


def _create_policy(decoder: Decoder) -> Run:
    (write,) = decoder.destinations()
    return lambda group: write(group, np.zeros(1, np.uint64))


DECODERS = {
    "ld": _load,
    "ldu": _load,
    "st": _store,
    "cp": _copy,
    "cvta": _convert_address,
    "isspacep": _is_in_space,
    "createpolicy": _create_policy,
}
