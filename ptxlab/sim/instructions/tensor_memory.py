"""`tcgen05`: reserving tensor memory, and moving data in and out of it."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from ptxlab.ptx.effects import Action, Unit
from ptxlab.ptx.tree import Integer
from ptxlab.sim.instructions import mbarrier, tensor_products
from ptxlab.sim.instructions.decoder import Decoder, elements
from ptxlab.sim.instructions.warpgroup import shared_matrix
from ptxlab.sim.lanes import WARP, as_bits, spread
from ptxlab.sim.state import access
from ptxlab.sim.state.events import AccessKind
from ptxlab.sim.state.group import Group, Guarded
from ptxlab.sim.state.machine import Run, State
from ptxlab.sim.state.regions import space_of
from ptxlab.sim.state.tensor_memory import COLUMNS, LANES, SIZES
from ptxlab.sim.state.transfers import Span, Transfer
from ptxlab.sim.values import fragments

# For each quarter of tensor memory, which 32 rows of the source it gets.
_QUARTERS = {"warpx4": (0, 0, 0, 0), "warpx2::02_13": (0, 1, 0, 1), "warpx2::01_23": (0, 0, 1, 1), None: (0, 1, 2, 3)}
_OF_THE_PAIR = (
    f"counting on from the other block's {LANES}. Some kernels rely on that, but each block's lanes start at 0; "
    f"subtract {LANES}"
)


def _by_warp(transfer: Transfer, group: Group, values: np.ndarray, what: str) -> Iterator[tuple[np.ndarray, int]]:
    """Each warp's lanes, and the value that they must agree on."""
    rows = spread(values, len(group.lanes)).reshape(-1, WARP)
    for lanes, row in zip(group.lanes.reshape(-1, WARP), rows, strict=True):
        if (differs := row != row[0]).any():
            transfer.stop("trap", lanes[differs][0], f"gives another {what} than the first thread of its warp does")
        yield lanes, int(row[0])


def _columns(transfer: Transfer, group: Group, counts: np.ndarray) -> Iterator[tuple[int, int]]:
    for lanes, count in _by_warp(transfer, group, counts, "number of columns"):
        if count not in SIZES:
            transfer.stop("trap", lanes[0], f"names {count} columns of tensor memory; use a power of 2 from 32 to 512")
        yield int(lanes[0]), count


def _allocate(decoder: Decoder) -> Run:
    target, (count,) = decoder.target(decoder.operands[0], decoder.effects.space), decoder.sources()

    def run(state: State, group: Group) -> None:
        transfer, memory, firsts = Transfer(state, group), state.tensor_memory, []
        for lane, columns in _columns(transfer, group, count(group)):
            tensor_products.blocks_of(decoder, state, transfer, lane)  # of a pair, each block reserves its own
            block = lane // state.batch.block_width
            if giver := memory.relinquished.get(block):
                fault = f"its block gave up the right to on {state.reporter.line_name(giver)}"
                transfer.stop("trap", lane, f"reserves tensor memory, but {fault}")
            firsts.append(memory.allocate(group.op, lane, columns))
            if firsts[-1] is None:
                held = (
                    f"its block holds {memory.reserved[block].sum()} of the {COLUMNS}; let only one warp reserve them"
                )
                transfer.stop("deadlock", lane, f"waits for {columns} columns of tensor memory, but {held}")
        # The instruction makes the warp's lanes meet, so each may count the write as its own.
        leaders = Guarded(group, group.lanes % WARP == 0)
        access.store(state, leaders, _slot(state, leaders, target(leaders)), [np.array(firsts, np.uint32)])
        state.collectives.converge(group.lanes)

    return run


def _slot(state: State, group: Group, given: access.Target) -> access.Target:
    """ThunderKittens gives every allocation a generic address, so that does not stop the launch."""
    if given.space is None or space_of(given.each(len(group.lanes))[0]) != "shared":
        return given
    message = (
        f"{state.reporter.lane_name(group.lanes[0])} gives `tcgen05.alloc` a generic address, and so relies on its "
        "low bits being the shared one; convert it with `cvta.to.shared`, or drop `.shared::cta`"
    )
    state.reporter.report("out-of-bounds", group.op, group.lanes, lambda: message, "warning")
    return given._replace(space=None)


def _relinquish(state: State, group: Group) -> None:
    state.tensor_memory.relinquished.update(dict.fromkeys(np.unique(group.blocks).tolist(), group.op))


def _free(decoder: Decoder) -> Run:
    address, count = decoder.sources()

    def run(state: State, group: Group) -> None:
        transfer = Transfer(state, group)
        addresses = _by_warp(transfer, group, address(group), "address")
        for (lane, columns), (_, first) in zip(_columns(transfer, group, count(group)), addresses, strict=True):
            block = lane // state.batch.block_width
            if not state.tensor_memory.free(block, first, columns):
                fault = f"frees {columns} columns of tensor memory from address {first:#x} on, which are not reserved"
                transfer.stop("out-of-bounds", lane, fault)
            cells = (block * LANES + np.arange(LANES)[:, None]) * COLUMNS + first + np.arange(columns)
            transfer.write(lane, Span(state.tensor_memory.region, cells, 4), np.zeros(1, np.uint32))
        transfer.finish()

    return run


def _move(decoder: Decoder) -> Run:
    is_load = decoder.effects.unit is Unit.TENSOR_LOADS
    kind: AccessKind = "load" if is_load else "store"
    vector, address = decoder.operands[0 if is_load else -1], decoder.tensor_address(decoder.operands[is_load])
    names, halves = decoder.registers(vector), 2 if decoder.choice("pack::16b", "unpack::16b") else 1
    apart = next((each.value for each in decoder.operands if isinstance(each, Integer)), 0)
    shape = next(word for word in decoder.modifiers if re.match(r"\d+x\d+b", word))
    rows, columns = fragments.tensor_memory_fragment(shape, len(elements(vector)), halves, apart)
    extents = int(rows.max()) + 1, int(columns.max()) + 1
    decoder.holds("tensor memory", fragments.Fragment(extents, rows * extents[1] + columns, 32 // halves), vector)
    readers, writers = decoder.sources()[-len(names) :], decoder.destinations()

    def run(state: State, group: Group) -> None:
        transfer, spans = Transfer(state, group), []
        for lanes, start in _by_warp(transfer, group, address(group), "address in tensor memory"):
            (block, thread), first = divmod(int(lanes[0]), state.batch.block_width), start >> 16
            own = thread % LANES
            if first // LANES == 1 == block % state.batch.layout.cluster_size % 2:
                fault = f"{state.reporter.lane_name(lanes[0])} names lane {first} of tensor memory, {_OF_THE_PAIR}"
                state.reporter.report("out-of-bounds", group.op, lanes, fault.__str__, "warning")
                first -= LANES
            if not own <= first <= own + WARP - 1 - rows.max():
                reach = f"warp {thread // WARP} can reach only lanes {own} to {own + WARP - 1}"
                transfer.stop(
                    "out-of-bounds", lanes[0], f"{access.VERBS[kind]} tensor memory from lane {first} on, but {reach}"
                )
            spans.append(transfer.tensor_span(lanes[0], kind, block, first + rows, (start & 0xFFFF) + columns))
        span = spans[0]._replace(cells=np.concatenate([each.cells for each in spans]))
        if not is_load:
            words = np.stack([spread(as_bits(read(group)), len(group.lanes)) for read in readers], axis=1)
            transfer.write(group.lanes, span, words.view(np.uint16).astype(np.uint32) if halves == 2 else words)
            transfer.finish()
            return
        words = transfer.read(group.lanes, span)
        transfer.finish(names)
        words = words.astype(np.uint16).view(np.uint32) if halves == 2 else words
        for write, values in zip(writers, np.ascontiguousarray(words.T), strict=True):
            write(group, values)

    return run


def _copy(decoder: Decoder) -> Run:
    address, descriptor = decoder.tensor_address(decoder.operands[0]), decoder.sources()[0]
    count, bits = next(
        map(int, found.groups()) for word in decoder.modifiers if (found := re.match(r"(\d+)x(\d+)b", word))
    )
    sources = (np.array(_QUARTERS[decoder.choice(*filter(None, _QUARTERS))])[:, None] * WARP + np.arange(WARP)).ravel()
    rows, columns = np.ogrid[:LANES, : bits // 32]

    def run(state: State, group: Group) -> None:
        transfer, many = Transfer(state, group), len(group.lanes)
        operands = (spread(each, many).tolist() for each in (group.lanes, address(group), descriptor(group)))
        for lane, start, given in zip(*operands, strict=True):
            for block in tensor_products.blocks_of(decoder, state, transfer, lane):
                words = shared_matrix(
                    transfer,
                    np.array([lane]),
                    block,
                    given,
                    "the copy",
                    (count, bits // 32),
                    "f32",
                    False,
                    True,
                    bits // 128,
                )
                span = transfer.tensor_span(lane, "store", block, (start >> 16) + rows, (start & 0xFFFF) + columns)
                transfer.write(lane, span, words[sources])
        transfer.finish()

    return run


def _commit(decoder: Decoder) -> Run:
    signal, blocks = mbarrier.Signaller(decoder, 0), decoder.named("blocks")

    def run(state: State, group: Group) -> None:
        signal.arrive(state, group, None if blocks is None else mbarrier.cluster_masks(state, group, blocks(group)))

    return run


def _decode(decoder: Decoder) -> Run:
    action = decoder.effects.action
    if action is Action.ALLOCATE:
        return _allocate(decoder) if decoder.operands else _relinquish
    if action is not Action.START:
        return (_free if action is Action.DEALLOCATE else _commit)(decoder)
    if decoder.effects.unit is not Unit.TENSOR_CORE:
        return _move(decoder)
    return (_copy if "cp" in decoder.modifiers else tensor_products.decode)(decoder)


DECODERS = {"tcgen05": _decode}
