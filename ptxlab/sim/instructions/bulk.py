"""Bulk copies and asynchronous stores. Each happens at once; that it might not have is for the race check to say."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ptxlab.ptx.effects import Action, Unit
from ptxlab.ptx.types import TYPES
from ptxlab.sim.instructions import atomic, mbarrier, tensor_maps
from ptxlab.sim.instructions.decoder import Decoder
from ptxlab.sim.lanes import as_bits, spread
from ptxlab.sim.state.events import AccessKind
from ptxlab.sim.state.group import Group, Guarded
from ptxlab.sim.state.machine import Run, State
from ptxlab.sim.state.transfers import Place, Span, Transfer
from ptxlab.sim.values.descriptors import CHUNK
from ptxlab.sim.values.formats import FORMATS

_BOX_ALIGNMENT = 128  # in shared memory


class _Copy(NamedTuple):
    """One lane's."""

    values: np.ndarray
    place: Place
    offsets: np.ndarray
    byte_count: int
    type: str | None  # of a reduction's elements
    source: Span | None = None
    inside: np.ndarray | None = None  # the pieces that come from there, if not all do


_Reading = Callable[[State, Group, Transfer], list[_Copy]]


def _copy(decoder: Decoder) -> Run:
    operation = decoder.choice(*atomic.UPDATES)
    kind: AccessKind = "atomic" if operation else "store"
    if decoder.opcode != "cp":
        read = _from_registers(decoder, kind)
    else:
        read = (_of_box if "tensor" in decoder.modifiers else _of_bytes)(decoder, kind)
    is_inbound, blocks = decoder.effects.unit is Unit.INBOUND, decoder.named("blocks")
    signal = (
        mbarrier.Signaller(decoder, [s.name for s in decoder.signature.slots].index("mbarrier")) if is_inbound else None
    )

    def run(state: State, group: Group) -> None:
        transfer, size = Transfer(state, group), state.layout.cluster_size
        if not (is_inbound or operation) and len(group.lanes) > 1:
            group = _without_repeats(group)
        copies = read(state, group, transfer)
        masks = None if blocks is None else mbarrier.cluster_masks(state, group, blocks(group))
        for position, (lane, copy) in enumerate(zip(group.lanes.tolist(), copies, strict=True)):
            first = copy.place.block - copy.place.block % size
            ranks = (
                [copy.place.block - first] if masks is None else [r for r in range(size) if masks[position] >> r & 1]
            )
            for rank in ranks:
                span = transfer.span(
                    lane, kind, copy.place._replace(block=first + rank), copy.offsets, copy.values.itemsize
                )
                if copy.source:
                    transfer.tell_copy(lane, span, copy.source, copy.inside)
                _write(transfer, lane, span, copy, operation)
        transfer.finish()
        if signal:
            owners = np.array([copy.place.block for copy in copies])
            signal.count_bytes(state, group, np.array([copy.byte_count for copy in copies]), masks, owners)

    return run


def _without_repeats(group: Group) -> Group:
    """CUTLASS has a whole warp ask for the very same store, which counts once."""
    columns = [spread(each, len(group.lanes)) for each in (group.lanes >> 5, *(group[name] for name in group.op.reads))]
    return Guarded(group, np.concatenate(([True], np.any([each[1:] != each[:-1] for each in columns], axis=0))))


def _write(transfer: Transfer, lane: int, span: Span, copy: _Copy, operation: str | None) -> None:
    if operation is None:
        transfer.write(lane, span, copy.values)
        return
    assert copy.type is not None
    type_ = TYPES[copy.type]
    if type_.kind == "f" and operation not in (("add", "min", "max") if type_.bits == 16 else ("add",)):
        transfer.stop("trap", lane, f"reduces a tensor of {type_} with `.{operation}`, which that type does not have")
    parts = span.size // type_.size
    cells = (span.cells[..., None] * parts + np.arange(parts)).ravel()
    step = atomic.update_for(operation, type_, span.region.space).step

    def how(old: np.ndarray, values: np.ndarray) -> np.ndarray:
        new = step(old, values)
        if type_.kind == "f" and type_.bits < 64:
            as_bits(new)[new != new] = FORMATS[type_.name].nan
        return new

    transfer.write(lane, Span(span.region, cells, type_.size), copy.values.ravel().view(type_.dtype), how)


def _of_bytes(decoder: Decoder, kind: AccessKind) -> _Reading:
    spaces = [word.partition("::")[0] for word in decoder.modifiers if word.startswith(("shared", "global"))]
    to, from_ = (decoder.target(operand, space) for operand, space in zip(decoder.operands, spaces, strict=False))
    type_name = next(iter(decoder.effects.types), None)
    numbers = {name: each for name in ("size", "left", "right", "mask") if (each := decoder.named(name))}

    def one(transfer: Transfer, lane: int, target: int, source: int, given: dict[str, int]) -> _Copy:
        size, left, right = given["size"], given.get("left", 0), given.get("right", 0)
        if size % CHUNK:
            transfer.stop("misaligned", lane, f"copies {size:,} bytes in bulk; the size must be a multiple of {CHUNK}")
        if max(left, right) >= CHUNK:
            transfer.stop("trap", lane, f"leaves out {max(left, right)} bytes at one end; the most is {CHUNK - 1}")
        start = transfer.place(lane, "load", spaces[1], source, CHUNK)
        piece = 1 if "mask" in given else math.gcd(left, right, CHUNK)
        offsets = np.arange(left, min(size - right, start.region.size + CHUNK), piece)
        if "mask" in given:
            offsets = offsets[given["mask"] >> offsets % CHUNK & 1 == 1]
        span = transfer.span(lane, "load", start, offsets, piece)
        end = transfer.place(lane, kind, spaces[0], target, CHUNK)
        return _Copy(transfer.read(lane, span), end, offsets, size, type_name, span)

    def read(state: State, group: Group, transfer: Transfer) -> list[_Copy]:
        count = len(group.lanes)
        columns = (spread(each(group), count).tolist() for each in numbers.values())
        rows = zip(group.lanes.tolist(), to(group).each(count), from_(group).each(count), *columns, strict=True)
        return [
            one(transfer, lane, target, source, dict(zip(numbers, rest, strict=True)))
            for lane, target, source, *rest in rows
        ]

    return read


def _of_box(decoder: Decoder, kind: AccessKind) -> _Reading:
    is_load = decoder.effects.unit is Unit.INBOUND
    tile, boxes = (
        decoder.target(decoder.operands[not is_load], "shared"),
        tensor_maps.boxes(decoder, decoder.operands[is_load]),
    )

    def read(state: State, group: Group, transfer: Transfer) -> list[_Copy]:
        copies = []
        columns = (
            group.lanes.tolist(),
            tile(group).each(len(group.lanes)),
            boxes(state, group, transfer, "load" if is_load else kind),
        )
        for lane, address, box in zip(*columns, strict=True):
            near = transfer.place(lane, "store" if is_load else "load", "shared", address, _BOX_ALIGNMENT)
            offsets = box.swizzle.apply(box.tile_offsets + near.address) - near.address
            if is_load:
                values = np.broadcast_to(box.filler, offsets.shape).copy()
                span = transfer.span(lane, "load", box.tensor, box.offsets, box.filler.itemsize)
                values[box.inside] = transfer.read(lane, span)
                copies.append(_Copy(values, near, offsets, values.nbytes, box.type, span, box.inside))
            else:
                span = transfer.span(lane, "load", near, offsets[box.inside], box.filler.itemsize)
                values = transfer.read(lane, span)
                copies.append(_Copy(values, box.tensor, box.offsets, values.nbytes, box.type, span))
            starts = offsets.reshape(-1, offsets.shape[-1])[
                :, box.tile_offsets.ravel()[: offsets.shape[-1]] % CHUNK == 0
            ]
            chunks = (starts + near.offset + near.region.stride * near.block) // CHUNK
            per_chunk = CHUNK // TYPES[box.type].size if box.type in TYPES else 32 if box.type == "b4x16" else 16
            transfer.tell_tile(lane, "box", Span(near.region, chunks, CHUNK), box.swizzle, per_chunk)
        return copies

    return read


def _from_registers(decoder: Decoder, kind: AccessKind) -> _Reading:
    target, readers = decoder.address(), decoder.sources()

    def read(state: State, group: Group, transfer: Transfer) -> list[_Copy]:
        count, to = len(group.lanes), target(group)
        rows = np.stack([spread(each(group), count) for each in readers], axis=1)
        offsets = np.arange(len(readers)) * rows.itemsize
        return [
            _Copy(
                row,
                transfer.place(lane, kind, to.space, address, row.nbytes),
                offsets,
                row.nbytes,
                decoder.effects.types[-1],
            )
            for lane, address, row in zip(group.lanes.tolist(), to.each(count), rows, strict=True)
        ]

    return read


def _fill(decoder: Decoder) -> Run:
    target, size, zero = decoder.address(), decoder.sources()[0], np.zeros(1, np.uint64)

    def run(state: State, group: Group) -> None:
        transfer, count, to = Transfer(state, group), len(group.lanes), target(group)
        for lane, address, length in zip(
            group.lanes.tolist(), to.each(count), spread(size(group), count).tolist(), strict=True
        ):
            if length % zero.itemsize:
                transfer.stop(
                    "misaligned", lane, f"fills {length:,} bytes; the size must be a multiple of {zero.itemsize}"
                )
            place = transfer.place(lane, "store", to.space, address, zero.itemsize)
            offsets = np.arange(0, min(length, place.region.size + zero.itemsize), zero.itemsize)
            transfer.write(lane, transfer.span(lane, "store", place, offsets, zero.itemsize), zero)
        transfer.finish()

    return run


def decode(decoder: Decoder) -> Run:
    return (_fill if decoder.effects.action is Action.FILL else _copy)(decoder)
