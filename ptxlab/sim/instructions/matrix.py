"""`ldmatrix`, `stmatrix`, `wmma.load` and `wmma.store`. Each lane touches the memory of the elements that it holds."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from ptxlab.ptx.effects import Action
from ptxlab.ptx.header import target_number
from ptxlab.sim.instructions import compute
from ptxlab.sim.instructions.decoder import Decoder
from ptxlab.sim.lanes import BITS, WARP, as_bits, spread
from ptxlab.sim.state import access
from ptxlab.sim.state.access import Target
from ptxlab.sim.state.group import Group, Guarded
from ptxlab.sim.state.machine import Run, State
from ptxlab.sim.values import fragments
from ptxlab.sim.values.matrix import operand_fragments
from ptxlab.sim.values.spelling import Spelling, join, split

# For each register of a fragment, where its equal pieces lie, lowest first.
Locate = Callable[[State, Group], Iterator[list[Target]]]

_ROW_BYTES = 16


def _transfer(decoder: Decoder, locate: Locate, register_size: int) -> Run:
    loads = decoder.effects.reads_memory
    names = decoder.registers(decoder.operands[0 if loads else 1])
    arrange = fragments.transpose if "trans" in decoder.modifiers else as_bits
    readers, writers = decoder.sources(), decoder.destinations()

    def load(state: State, group: Group) -> None:
        # An address may be in a register that is about to be written, so every target is found first.
        for name, write, targets in zip(names, writers, list(locate(state, group)), strict=True):
            pieces = [access.load(state, group, each, register_size // len(targets), 1, (name,))[0] for each in targets]
            write(group, arrange(join(*pieces)))

    def store(state: State, group: Group) -> None:
        for name, read, targets in zip(names, readers, locate(state, group), strict=False):
            register = arrange(spread(as_bits(read(group)), len(group.lanes)))
            for target, piece in zip(targets, split(register, BITS[register_size // len(targets)]), strict=True):
                access.store(state, group, target, [piece], (name,))

    return load if loads else store


def _rows(decoder: Decoder) -> Run:
    """Eight lanes give the row addresses of each 8x8 matrix, and four lanes share each row."""
    target = decoder.address()
    count = max(slot.count for slot in decoder.signature.slots)
    row_of_lane, place_in_row = np.divmod(np.arange(WARP, dtype=np.uint32), 4)
    arch = decoder.program.module.target
    checks_all = count < 4 and target_number(arch) <= 75
    decoder.op.address_lanes = WARP if checks_all else 8 * count
    vector = decoder.operands[not decoder.effects.reads_memory]
    decoder.holds("matrix", fragments.squares(count, "trans" in decoder.modifiers), vector)
    rule = f"on {arch} even the lanes whose rows `ldmatrix` does not use must give a valid address"

    def check_unused(state: State, group: Group) -> None:
        unused = Guarded(group, group.lanes % WARP >= 8 * count)
        access.check_unused(state, unused, target(unused), _ROW_BYTES, rule)

    def locate(state: State, group: Group) -> Iterator[list[Target]]:
        space, base, offset = target(group)
        rows = spread(as_bits(base), len(group.lanes)).reshape(-1, WARP)[:, : 8 * count]
        crooked = rows % _ROW_BYTES != -offset % _ROW_BYTES
        if crooked.any():
            fault = f"gives `{decoder.opcode}` the address of a row that is not a multiple of {_ROW_BYTES}"
            culprits = np.pad(crooked, ((0, 0), (0, WARP - 8 * count))).ravel()
            state.reporter.stop("misaligned", group, fault, culprits)
        for matrix in range(count):
            yield [Target(space, (rows[:, 8 * matrix + row_of_lane] + 4 * place_in_row).ravel(), offset)]
        if checks_all:
            check_unused(state, group)

    return _transfer(decoder, locate, 4)


def _product(decoder: Decoder) -> Run:
    run = compute.decode(decoder)
    _, layouts = operand_fragments(Spelling(decoder.opcode, decoder.modifiers, decoder.signature))
    for role, fragment, operand in zip("DABC", layouts, decoder.operands, strict=False):
        decoder.holds(role, fragment, operand)
    return run


def _fragment(decoder: Decoder) -> Run:
    if decoder.effects.action is Action.COMPUTE:
        return _product(decoder)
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
    target = decoder.address()
    read_stride = decoder.sources()[-1] if len(decoder.operands) == 3 else lambda group: natural_stride
    element_size = fragment.bits // 8

    def locate(state: State, group: Group) -> Iterator[list[Target]]:
        space, base, offset = target(group)
        start, stride = (spread(x, len(group.lanes)).reshape(-1, WARP) for x in (as_bits(base), read_stride(group)))
        for addresses in start + (line[:, :, None] * stride + place[:, :, None]) * element_size:
            yield [Target(space, each.ravel(), offset) for each in addresses]

    return _transfer(decoder, locate, max(element_size, 4))


DECODERS = {"ldmatrix": _rows, "stmatrix": _rows, "wmma": _fragment, "mma": _product}
