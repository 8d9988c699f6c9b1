"""Reads of textures, with their filters and edges, and loads and stores of surfaces."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from ptxlab.launch.plan import Sampling
from ptxlab.ptx.tree import Address, Name
from ptxlab.sim.instructions.decoder import Decoder, elements
from ptxlab.sim.lanes import BITS, as_bits, reinterpret, spread
from ptxlab.sim.state import access
from ptxlab.sim.state.access import Target
from ptxlab.sim.state.group import Group, Guarded
from ptxlab.sim.state.machine import Run, State
from ptxlab.sim.values.spelling import NotSimulated

_WEIGHT_STEPS = 256  # a linear filter's weights have 8 bits after the point
_FARTHEST = 2.0**30  # coordinate, in texels
_FOOTPRINT = ((0, 1), (1, 1), (1, 0), (0, 0))  # in the order that `tld4` gives it

_Work = Callable[[State, Group, int, Sampling, list[np.ndarray]], None]  # with the data's address, and coordinates


def _for_each_object(decoder: Decoder, work: _Work) -> Run:
    ((operand, slot),) = decoder.slots("address")
    axes, is_surface = int((decoder.choice("1d", "2d", "3d") or "0")[0]), decoder.opcode.startswith("su")
    if not isinstance(operand, Address) or len(operand.extra) != bool(axes) or operand.offset:
        raise NotSimulated("a texture with a sampler of its own")
    given = elements(operand.extra[0])[:axes] if axes else ()
    if not isinstance(operand.base, Name) or len(given) < axes:
        raise NotSimulated
    handles, readers = decoder.target(operand, None), [decoder.address_part(each, slot.type) for each in given]
    kind = "surface" if is_surface else "texture"

    def run(state: State, group: Group) -> None:
        named = spread(reinterpret(handles(group).base, BITS[8]), len(group.lanes))
        for handle in np.unique(named).tolist():
            some = Guarded(group, named == handle)
            address, sampling = state.memory.textures.get(handle, (0, None))
            if sampling is None or sampling.is_surface != is_surface:
                fault = f"uses {handle:#x} as a {kind} object, which it is not; pass `ptxlab.{kind}(array)`"
                state.reporter.stop("trap", some, fault)
            if axes and axes != len(sampling.extents):
                state.reporter.stop("trap", some, f"gives {axes} coordinate{'s' * (axes > 1)} for a {sampling}")
            work(state, some, address, sampling, [spread(read(some), len(some.lanes)) for read in readers])
            some.flush()

    return run


def _offsets(sampling: Sampling, x_bytes: np.ndarray, others: list[np.ndarray]) -> np.ndarray:
    steps = (sampling.pitch, sampling.pitch * sampling.extents[1]) if others else ()
    return sum((index * step for index, step in zip(others, steps, strict=False)), x_bytes)


def _load(
    state: State, group: Group, start: int, offsets: np.ndarray, inside: np.ndarray, size: int, count: int
) -> np.ndarray:
    """A row for each of `count` elements. Lanes that are not `inside` get zeros."""
    rows = np.zeros((count, len(inside)), BITS[size])
    if inside.any():
        some = group if inside.all() else Guarded(group, inside)
        rows[:, inside] = access.load(state, some, Target("global", offsets[inside] + start), size, count)
    return rows


def _texels(
    state: State, group: Group, start: int, sampling: Sampling, indices: list[np.ndarray], modes: tuple[str, ...]
) -> np.ndarray:
    """Their numbers, with a row for each channel."""
    inside, places = np.ones(len(group.lanes), bool), []
    for index, extent, mode in zip(indices, sampling.extents, modes, strict=False):
        inside &= (mode != "border") | ((index >= 0) & (index < extent))
        if sampling.is_normalized and mode in ("wrap", "mirror"):
            index = index % extent if mode == "wrap" else np.minimum(index % (2 * extent), ~index % (2 * extent))
        places.append(index.clip(0, extent - 1))
    dtype = sampling.dtype
    offsets = _offsets(sampling, places[0] * sampling.channels * dtype.itemsize, places[1:])
    numbers = _load(state, group, start, offsets, inside, dtype.itemsize, sampling.channels).view(dtype)
    if sampling.scales:
        return np.maximum(numbers / np.float32(np.iinfo(dtype).max), -1).astype(np.float32)
    return numbers.astype(f"{dtype.kind}4")


def _positions(sampling: Sampling, coordinates: list[np.ndarray]) -> Iterator[np.ndarray]:
    """In texels."""
    for coordinate, extent in zip(coordinates, sampling.extents, strict=True):
        position = coordinate * np.float64(extent if sampling.is_normalized else 1)
        yield np.nan_to_num(position.astype(np.float64)).clip(-_FARTHEST, _FARTHEST)


def _footprint(sampling: Sampling, coordinates: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """For each axis, the lower of two texels and the weight of the other."""
    steps = [
        np.floor((each - 0.5) * _WEIGHT_STEPS + 0.5).astype(np.int64) for each in _positions(sampling, coordinates)
    ]
    return [each // _WEIGHT_STEPS for each in steps], [each % _WEIGHT_STEPS / _WEIGHT_STEPS for each in steps]


def _filtered(state: State, group: Group, start: int, sampling: Sampling, coordinates: list[np.ndarray]) -> np.ndarray:
    if coordinates[0].dtype.kind != "f":  # `tex1Dfetch` ignores the filter and the rule for edges
        return _texels(state, group, start, sampling, [coordinates[0].astype(np.int64)], ("border",))
    if not sampling.is_linear:
        indices = [np.floor(each).astype(np.int64) for each in _positions(sampling, coordinates)]
        return _texels(state, group, start, sampling, indices, sampling.modes)
    (firsts, fractions), total = _footprint(sampling, coordinates), np.zeros(1)
    for corner in itertools.product((0, 1), repeat=len(firsts)):
        weight = np.prod([each if far else 1 - each for each, far in zip(fractions, corner, strict=True)], axis=0)
        texels = _texels(state, group, start, sampling, list(map(np.add, firsts, corner)), sampling.modes)
        total = total + np.where(weight != 0, weight * texels, 0)
    return total.astype(np.float32)


def _sample(decoder: Decoder) -> Run:
    writers, wants_floats = decoder.destinations(), decoder.effects.types[0] == "f32"
    channel = "rgba".index(decoder.choice(*"rgba") or "r")

    def work(state: State, group: Group, start: int, sampling: Sampling, coordinates: list[np.ndarray]) -> None:
        if wants_floats != (sampling.scales or sampling.dtype.kind == "f"):
            fix = '; for floats, pass `read="normalized"`' * wants_floats
            state.reporter.stop(
                "trap", group, f"reads {'floats' if wants_floats else 'integers'} from a {sampling}{fix}"
            )
        if decoder.opcode == "tex":
            rows = _all_channels(_filtered(state, group, start, sampling, coordinates))
        else:
            firsts, _ = _footprint(sampling, coordinates)
            corners = (list(map(np.add, firsts, corner)) for corner in _FOOTPRINT)
            rows = [
                _all_channels(_texels(state, group, start, sampling, each, sampling.modes))[channel] for each in corners
            ]
        for write, row in zip(writers, rows, strict=True):
            write(group, as_bits(row))

    return _for_each_object(decoder, work)


def _all_channels(texels: np.ndarray) -> list[np.ndarray]:
    return [*texels, *np.zeros((4 - len(texels), texels.shape[1]), texels.dtype)]


def _query(decoder: Decoder) -> Run:
    (write,), axis = decoder.destinations(), ("width", "height", "depth").index(decoder.modifiers[0])

    def work(state: State, group: Group, start: int, sampling: Sampling, coordinates: list[np.ndarray]) -> None:
        write(group, np.array([(*sampling.extents, 0, 0)[axis]], np.uint32))

    return _for_each_object(decoder, work)


def _transfer(decoder: Decoder) -> Run:
    slot, edge = decoder.signature.slots[decoder.opcode == "sust"], decoder.choice("trap", "clamp", "zero")
    assert slot.type is not None
    size, total, readers, writers = (
        slot.type.size,
        slot.type.size * slot.count,
        decoder.sources(),
        decoder.destinations(),
    )
    names, verb = decoder.registers(decoder.operands[1]), "writes" if readers else "reads"

    def work(state: State, group: Group, start: int, sampling: Sampling, coordinates: list[np.ndarray]) -> None:
        if (crooked := coordinates[0] % total != 0).any():
            fault = f"x is in bytes, so it must be a multiple of {total}, and is {coordinates[0][crooked][0]}"
            state.reporter.stop("misaligned", group, f"{verb} a surface; {fault}", crooked)
        row = sampling.extents[0] * sampling.channels * sampling.dtype.itemsize
        lasts = ((row // total - 1) * total, *(extent - 1 for extent in sampling.extents[1:]))
        places = [each.astype(np.int64).clip(0, max(last, 0)) for each, last in zip(coordinates, lasts, strict=True)]
        inside = np.all([place == each for place, each in zip(places, coordinates, strict=True)], axis=0) | (
            edge == "clamp"
        )
        if edge == "trap" and not inside.all():
            where = ", ".join(str(each[~inside][0]) for each in coordinates)
            state.reporter.stop("out-of-bounds", group, f"{verb} ({where}), with x in bytes, of a {sampling}", ~inside)
        offsets = _offsets(sampling, places[0], places[1:])
        if writers:
            for write, values in zip(
                writers, _load(state, group, start, offsets, inside, size, slot.count), strict=True
            ):
                write(group, values)
        elif inside.any():
            some = Guarded(group, inside)
            access.store(
                state, some, Target("global", offsets[inside] + start), [read(some) for read in readers], names
            )

    return _for_each_object(decoder, work)


DECODERS = {"tex": _sample, "tld4": _sample, "txq": _query, "suq": _query, "suld": _transfer, "sust": _transfer}
