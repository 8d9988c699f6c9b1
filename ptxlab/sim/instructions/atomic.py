"""`atom` and `red`."""

from __future__ import annotations

import numpy as np

from ptxlab.ptx.effects import Action
from ptxlab.ptx.types import TYPES, Type
from ptxlab.sim.instructions.decoder import Decoder
from ptxlab.sim.lanes import BITS, as_bits, pick, spread
from ptxlab.sim.state import access
from ptxlab.sim.state.access import Portion
from ptxlab.sim.state.group import Group
from ptxlab.sim.state.machine import Run, State
from ptxlab.sim.values import updates
from ptxlab.sim.values.updates import Applied, Update

UPDATES = {
    "add": updates.ADD,
    "min": updates.of_ufunc(np.minimum),
    "max": updates.of_ufunc(np.maximum),
    "and": updates.of_ufunc(np.bitwise_and),
    "or": updates.of_ufunc(np.bitwise_or),
    "xor": updates.of_ufunc(np.bitwise_xor),
    "inc": updates.of_integers(lambda old, bound: 0 if old >= bound else old + 1),
    "dec": updates.of_integers(lambda old, bound: bound if old == 0 or old > bound else old - 1),
    "exch": updates.EXCHANGE,
    "cas": updates.SWAP_IF_EQUAL,
}


def update(
    state: State, group: Group, place: Portion, how: Update, dtype: np.dtype, operands: list[np.ndarray]
) -> Applied:
    """Updates the elements of `place`, for the lanes that it has. `operands` cover the whole group."""
    lanes = len(group.lanes if place.which is None else place.which)
    memory = place.region.elements(dtype.itemsize).view(dtype)
    index = spread(place.cells, lanes)
    applied = updates.apply(how, memory, index, [spread(pick(each, place.which), lanes) for each in operands])
    if applied.differs:
        state.scheduler.note_write(signals=True)
    return applied


def announce(state: State, group: Group, parts: list[tuple[Portion, Applied]], shift: int = 0) -> None:
    """Tells the observers of an atomic. Of the values, only the bits from `shift` up count."""

    def changed() -> np.ndarray:
        flags = np.zeros(len(group.lanes), bool)
        for place, (found, _, left) in parts:
            before, after = as_bits(found), as_bits(left())
            differs = before >> shift != after >> shift if shift else before != after
            flags[slice(None) if place.which is None else place.which] |= differs
        return flags

    for observer in state.observers:
        observer.updated(group.lanes, changed)


def update_for(name: str, type_: Type, space: str) -> Update:
    if type_.kind == "f" and name in ("min", "max"):
        return updates.of_half_extreme(name == "max")
    return updates.FLUSHING_ADD if (type_.name, space) == ("f32", "global") else UPDATES[name]


def _decode(decoder: Decoder) -> Run:
    returns = decoder.effects.action is Action.ATOMIC
    name = decoder.choice(*UPDATES)
    slot = decoder.signature.slots[1 + returns]
    assert name is not None and slot.type is not None
    size, count = slot.type.size, slot.count
    # A packed pair is two updates side by side.
    part = TYPES[slot.type.name.removesuffix("x2")]
    parts, dtype = size // part.size, part.dtype
    hows = {space: update_for(name, part, space) for space in ("global", "shared")}

    target, writers = decoder.address(), decoder.destinations()
    arity = 2 if name == "cas" else 1
    readers = decoder.sources()[: count * arity]
    into = decoder.registers(decoder.operands[0]) if returns else ()
    sources = decoder.registers(decoder.operands[returns + arity])

    def run(state: State, group: Group) -> None:
        operands = [np.ascontiguousarray(read(group)).view(dtype).reshape(-1, parts) for read in readers]
        found = np.empty((count, len(group.lanes), parts), dtype)
        applied = []
        for place in access.reach(state, group, "atomic", target(group), size, count, 0, into, sources):
            for element, half in np.ndindex(count, parts):
                cells = place._replace(
                    cells=(place.cells + element) * parts + half if count * parts > 1 else place.cells
                )
                mine = [each[:, half] for each in operands[element * arity : (element + 1) * arity]]
                result = update(state, group, cells, hows[place.region.space], dtype, mine)
                found[element, slice(None) if place.which is None else place.which, half] = result.found
                applied.append((place, result))
                if part.kind == "f" and part.bits < 64:
                    _make_nans_canonical(cells, dtype)
        announce(state, group, applied)
        for write, values in zip(writers, found, strict=False):
            write(group, values.view(BITS[size])[:, 0])

    return run


def _make_nans_canonical(place: Portion, dtype: np.dtype) -> None:
    memory = place.region.elements(dtype.itemsize)
    values = memory[place.cells].view(dtype)
    memory[place.cells[values != values]] = np.iinfo(as_bits(values).dtype).max >> 1


DECODERS = {"atom": _decode, "red": _decode}
