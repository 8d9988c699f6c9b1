"""`wgmma.mma_async`. The product is made at once; that it might not have been is for the race check to say."""

from __future__ import annotations

import numpy as np

from ptxlab.ptx.tree import Integer
from ptxlab.sim.instructions.decoder import Decoder, elements
from ptxlab.sim.lanes import WARP, WARPGROUP, as_bits, in_whole_warpgroups, spread
from ptxlab.sim.state.group import Group, Reader
from ptxlab.sim.state.machine import Run, State
from ptxlab.sim.state.transfers import Transfer
from ptxlab.sim.values import descriptors, fragments, matrix
from ptxlab.sim.values.descriptors import CHUNK
from ptxlab.sim.values.spelling import Spelling

_WARP_ROWS = 16


def shared_matrix(
    transfer: Transfer,
    lanes: np.ndarray,
    block: int,
    bits: int,
    role: str,
    shape: tuple[int, int],
    element: str,
    is_transposed: bool,
    is_blackwell: bool = False,
    chunks: int = 2,
) -> np.ndarray:
    """The bits of A, or of B's transpose, that a descriptor names. K, which is `chunks` long, is the second axis."""
    lane, (rows, depth) = int(lanes[0]), shape
    descriptor, per_chunk = descriptors.decode(bits, is_blackwell), depth // chunks
    if descriptor is None:
        fault = "its bits 46 to 48 must hold 1, and its bits 61 to 63 one of 0, 1, 2, 4 and 6"
        transfer.stop("trap", lane, f"gives the matrix descriptor {bits:#018x} for {role}; {fault}")
    if is_blackwell and bits >> 52 & 1:
        transfer.refuse("a matrix descriptor with an absolute leading address")
    across, along = (-(-rows // per_chunk), depth) if is_transposed else (rows, chunks)
    offsets = descriptors.chunk_addresses(descriptor, across, along, is_transposed) - descriptor.start
    span = transfer.span(lane, "load", transfer.described(lane, descriptor.start, block), offsets, CHUNK)
    transfer.tell_tile(lane, role, span, descriptor.swizzle, per_chunk, rows if is_transposed else None)
    codes = descriptors.unpack(transfer.read(lanes, span, role), fragments.ELEMENT_BITS[element], per_chunk)
    return (codes.swapaxes(1, 2) if is_transposed else codes).reshape(-1, depth)[:rows]


def _multiply_accumulate(decoder: Decoder) -> Run:
    spelling = Spelling(decoder.opcode, decoder.modifiers, decoder.signature, chip=decoder.program.chip)
    (m, n, k), (d_type, a_type, b_type) = fragments.take_shape(spelling), spelling.types
    product = matrix.product_for(spelling, [d_type, a_type, b_type, d_type])
    named = {slot.name: operand for operand, slot in zip(decoder.operands, decoder.signature.slots, strict=True)}
    constants = {name: operand.value for name, operand in named.items() if isinstance(operand, Integer)}
    d_slot, a_slot, b_slot = decoder.signature.slots[:3]
    sums, writers = [decoder.reader(each, d_slot.type) for each in elements(named["d"])], decoder.destinations()
    d_fragment = fragments.tiled_fragment("d", (_WARP_ROWS, n), d_type, d_slot.count)
    a_fragment = fragments.tiled_fragment("a", (_WARP_ROWS, k), a_type, 4) if a_slot.count > 1 else None
    decoder.holds("D", d_fragment, named["d"])
    if a_fragment:
        decoder.holds("A", a_fragment, named["a"])
    a = [(decoder.reader if a_fragment else decoder.address_part)(each, a_slot.type) for each in elements(named["a"])]
    b, adds = decoder.address_part(named["b"], b_slot.type), decoder.named("add")
    assert adds is not None
    decoder.op.sources = (adds,)

    def from_registers(group: Group, fragment: fragments.Fragment, readers: list[Reader]) -> np.ndarray:
        codes = fragment.gather([spread(as_bits(read(group)), len(group.lanes)) for read in readers])
        return codes.reshape(-1, m, fragment.shape[1])

    def from_shared(group: Group, transfer: Transfer, role: str, read: Reader, rows: int, element: str) -> np.ndarray:
        given, stack = spread(read(group), len(group.lanes)).reshape(-1, WARPGROUP), []
        for lanes, bits in zip(group.lanes.reshape(-1, WARPGROUP), given, strict=True):
            if (differs := bits != bits[0]).any():
                fault = f"gives another descriptor for {role} than the first thread of its warpgroup does"
                transfer.stop("trap", lanes[differs][0], fault)
            block, turned = int(lanes[0]) // group.batch.block_width, bool(constants.get(f"turn_{role.lower()}"))
            stack.append(shared_matrix(transfer, lanes, block, int(bits[0]), role, (rows, k), element, turned))
        return np.stack(stack)

    def run(state: State, group: Group) -> None:
        if not (whole := in_whole_warpgroups(group.lanes, state.batch.block_width)).all():
            state.reporter.stop("deadlock", group, "runs `wgmma` while its guard stops others of its warpgroup", ~whole)
        transfer = Transfer(state, group)
        left = (
            from_registers(group, a_fragment, a) if a_fragment else from_shared(group, transfer, "A", a[0], m, a_type)
        )
        right = from_shared(group, transfer, "B", b, n, b_type).swapaxes(1, 2)
        transfer.finish()
        kept = spread(adds(group), len(group.lanes))[::WARP].repeat(_WARP_ROWS).reshape(-1, m, 1)
        result = product(
            matrix.numbers(left, a_type) * constants.get("sign_a", 1),
            matrix.numbers(right, b_type) * constants.get("sign_b", 1),
            np.where(kept, matrix.numbers(from_registers(group, d_fragment, sums), d_type), 0.0),
        )
        for write, values in zip(writers, d_fragment.scatter(result.reshape(-1, _WARP_ROWS, n)), strict=True):
            write(group, values)

    return run


DECODERS = {"wgmma": _multiply_accumulate}
