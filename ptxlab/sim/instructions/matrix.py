"""`ldmatrix`, `stmatrix`, `wmma.load` and `wmma.store`. Each lane touches the memory of the elements that it holds."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from ptxlab.sim.code.ops import Run
from ptxlab.sim.instructions import compute
from ptxlab.sim.instructions.decoder import Decoder
from ptxlab.sim.lanes import BITS, WARP, bits, spread
from ptxlab.sim.state import access
from ptxlab.sim.state.access import Target
from ptxlab.sim.state.group import Group
from ptxlab.sim.values import fragments
from ptxlab.sim.values.spelling import Spelling, join, split

# For each register of a fragment, where its equal pieces lie, lowest first.
Locate = Callable[[Group], Iterator[list[Target]]]

_ROW_BYTES = 16


def _transfer(decoder: Decoder, locate: Locate, register_size: int) -> Run:
    op, loads = decoder.op, decoder.signature.slots[0].role == "write"
    names = decoder.registers(decoder.operands[0 if loads else 1])
    arrange = fragments.transpose if "trans" in decoder.modifiers else bits
    readers, writers = decoder.sources(), decoder.destinations()
    op.reads_memory = loads

    def load(group: Group) -> None:
        # An address may be in a register that is about to be written, so every target is found first.
        for name, write, targets in zip(names, writers, list(locate(group)), strict=True):
            pieces = [access.load(group, op, each, register_size // len(targets), 1, (name,))[0] for each in targets]
            write(group, arrange(join(*pieces)))

    def store(group: Group) -> None:
        for name, read, targets in zip(names, readers, locate(group), strict=False):
            register = arrange(spread(bits(read(group)), len(group.lanes)))
            for target, piece in zip(targets, split(register, BITS[register_size // len(targets)]), strict=True):
                access.store(group, op, target, [piece], (name,))

    return compute.for_whole_warps(decoder, load if loads else store)


def _rows(decoder: Decoder) -> Run:
    """Eight lanes give the row addresses of each 8x8 matrix, and four lanes share each row."""
    target = decoder.target(next(decoder.slots("address"))[0], decoder.space)
    count = max(slot.count for slot in decoder.signature.slots)
    row_of_lane, place_in_row = np.divmod(np.arange(WARP, dtype=np.uint32), 4)

    def locate(group: Group) -> Iterator[list[Target]]:
        space, base, offset = target(group)
        rows = spread(bits(base), len(group.lanes)).reshape(-1, WARP)[:, : 8 * count]
        crooked = rows % _ROW_BYTES != -offset % _ROW_BYTES
        if crooked.any():
            deed = f"gives `{decoder.opcode}` the address of a row that is not a multiple of {_ROW_BYTES}"
            culprits = group.lanes.reshape(-1, WARP)[:, : 8 * count][crooked]
            group.batch.reporter.stop("misaligned", decoder.op, culprits, deed)
        for matrix in range(count):
            yield [Target(space, (rows[:, 8 * matrix + row_of_lane] + 4 * place_in_row).ravel(), offset)]

    return _transfer(decoder, locate, 4)


def _fragment(decoder: Decoder) -> Run:
    if "mma" in decoder.modifiers:
        return compute.decode(decoder)
    spelling = Spelling(decoder.opcode, decoder.modifiers, decoder.signature)
    role, count = spelling.required("a", "b", "c", "d"), max(slot.count for slot in decoder.signature.slots)
    shape = fragments.matrix_shape(role, *fragments.take_shape(spelling))
    fragment = fragments.tiled_fragment(role, shape, spelling.types[0], count)
    line, place = np.divmod(fragment.positions.T.reshape(count, -1, WARP).astype(np.uint64), shape[1])
    natural_stride = np.array([shape[1]], np.uint32)
    if spelling.take("col"):
        line, place, natural_stride = place, line, np.array([shape[0]], np.uint32)
    if (line == line[:, :1]).all():  # the elements of a register are adjacent, and move as one
        line, place = line[:, :1], place[:, :1]
    target = decoder.target(next(decoder.slots("address"))[0], decoder.space)
    read_stride = decoder.sources()[-1] if len(decoder.operands) == 3 else lambda group: natural_stride
    element_size = fragment.bits // 8

    def locate(group: Group) -> Iterator[list[Target]]:
        space, base, offset = target(group)
        start, stride = (spread(x, len(group.lanes)).reshape(-1, WARP) for x in (bits(base), read_stride(group)))
        for addresses in start + (line[:, :, None] * stride + place[:, :, None]) * element_size:
            yield [Target(space, each.ravel(), offset) for each in addresses]

    return _transfer(decoder, locate, max(element_size, 4))


DECODERS = {"ldmatrix": _rows, "stmatrix": _rows, "wmma": _fragment}
