"""`ldmatrix`, `stmatrix`, `wmma.load` and `wmma.store`. Each lane touches the memory of the elements that it holds."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ptxlab.ptx.advice import either
from ptxlab.ptx.effects import Action
from ptxlab.ptx.header import target_number
from ptxlab.sim.instructions import compute
from ptxlab.sim.instructions.decoder import Decoder
from ptxlab.sim.lanes import BITS, WARP, as_bits, spread
from ptxlab.sim.state import access
from ptxlab.sim.state.access import Target
from ptxlab.sim.state.group import Group, Guarded
from ptxlab.sim.state.machine import Run, State
from ptxlab.sim.values import descriptors, fragments
from ptxlab.sim.values.matrix import operand_fragments, scale_runs
from ptxlab.sim.values.spelling import Spelling, join, split

# For each register of a fragment, where its equal pieces lie, lowest first.
Locate = Callable[[State, Group], Iterator[list[Target]]]
# From the words that the lanes load to their registers, or from their registers to the words that they store.
Arrange = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]

_ROW_BYTES = 16
_PACKED_BITS = {"b4x16_p64": 4, "b6x16_p32": 6}


def _transfer(decoder: Decoder, locate: Locate, register_size: int, arrange: Arrange = tuple) -> Run:
    loads = decoder.effects.reads_memory
    names = decoder.registers(decoder.operands[0 if loads else 1])
    readers, writers = decoder.sources()[: len(names)], decoder.destinations()

    def load(state: State, group: Group) -> None:
        words = [
            join(*(access.load(state, group, each, register_size // len(targets), 1, (name,))[0] for each in targets))
            for name, targets in zip(names, list(locate(state, group)), strict=True)
        ]
        for write, register in zip(writers, arrange(words), strict=True):
            write(group, register)

    def store(state: State, group: Group) -> None:
        words = arrange([spread(as_bits(read(group)), len(group.lanes)) for read in readers])
        for name, word, targets in zip(names, words, locate(state, group), strict=True):
            for target, piece in zip(targets, split(word, BITS[register_size // len(targets)]), strict=True):
                access.store(state, group, target, [piece], (name,))

    return load if loads else store


def _arrangement(decoder: Decoder, count: int) -> tuple[fragments.Fragment, Arrange]:
    if shape := decoder.choice("m8n16", "m16n16", "m16n8"):
        held, moved = fragments.byte_rows(shape, count), fragments.byte_rows("m8n16", count)
    else:
        held, moved = fragments.squares(count, "trans" in decoder.modifiers), fragments.squares(count, False)
    if packing := decoder.choice(*_PACKED_BITS):
        bits = _PACKED_BITS[packing]
        return held, lambda words: held.scatter(descriptors.unpack(moved.gather(words).view("V16"), bits, _ROW_BYTES))
    source, target = (moved, held) if decoder.effects.reads_memory else (held, moved)
    return held, tuple if source is target else lambda words: target.scatter(source.gather(words))


def _rows(decoder: Decoder) -> Run:
    """Each register stands for eight rows, whose addresses eight lanes give. Four lanes share each row."""
    target = decoder.address()
    count = max(slot.count for slot in decoder.signature.slots)
    row_of_lane, place_in_row = np.divmod(np.arange(WARP, dtype=np.uint32), 4)
    arch = decoder.program.module.target
    checks_all = count < 4 and target_number(arch) <= 75
    decoder.op.address_lanes = WARP if checks_all else 8 * count
    fragment, arrange = _arrangement(decoder, count)
    decoder.holds("matrix", fragment, decoder.operands[not decoder.effects.reads_memory])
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

    return _transfer(decoder, locate, 4, arrange)


def _product(decoder: Decoder) -> Run:
    run = compute.decode(decoder)
    spelling = Spelling(decoder.opcode, decoder.modifiers, decoder.signature)
    for role, fragment, operand in zip("DABC", operand_fragments(spelling)[1], decoder.operands, strict=False):
        decoder.holds(role, fragment, operand)
    return _checking_choices(decoder, scale_runs(spelling), run) if "block_scale" in decoder.modifiers else run


def _checking_choices(decoder: Decoder, runs: int, product: Run) -> Run:
    """A GPU's result is undefined if a choice of scales is out of range."""
    _, a_byte, a_pair, _, b_byte, b_lane = decoder.sources()[-6:]
    starts = list(range(0, 4, runs))
    choices = [(a_byte, "byte", "A", starts), (a_pair, "pair of lanes", "A", [0, 1])]
    choices += [(b_byte, "byte", "B", starts), (b_lane, "lane", "B", [0, 1, 2, 3])]

    def run(state: State, group: Group) -> None:
        for read, what, role, allowed in choices:
            if (wrong := ~np.isin(spread(read(group), len(group.lanes)), allowed)).any():
                fault = f"chooses a {what} for the scales of {role} that is not {either(map(str, allowed))}"
                state.reporter.stop("trap", group, fault, wrong)
        product(state, group)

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
