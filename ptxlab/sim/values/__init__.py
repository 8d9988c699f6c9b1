"""The meaning of every instruction that only turns register values into register values.

`function_for` decodes a spelling once. Its function takes one 1-D array for each value read, vectors flattened, of
dtype `lane_dtype(slot.type)` and of length n, or 1 for a uniform value. It never changes its inputs, may return one of
them, and expects NumPy's floating-point warnings to be off. It returns an array, or a tuple of them, for the values
written: each has the right width and bits, but any dtype, and has length 1 if it depends on uniform values alone.
The carry flag is one more bool, last, among the inputs of `addc`, `subc` and `madc` and the outputs of `.cc`.
`mma`, `wmma.mma` and `movmatrix` take whole warps, in lane order, with no input of length 1.
"""

from __future__ import annotations

from collections.abc import Sequence

from ptxlab.ptx.signature import Signature
from ptxlab.ptx.tree import Operand
from ptxlab.sim.values import approximate, bits, compare, convert, floating, integer, matrix, move, video
from ptxlab.sim.values.spelling import Decoder, Function, NotSimulated, Spelling, lane_dtype

__all__ = ["function_for", "lane_dtype", "without_selectors"]

# Opcodes such as `add` are in both tables, and the instruction's type chooses.
_FLOAT: dict[str, Decoder] = floating.DECODERS | approximate.DECODERS
_OTHER: dict[str, Decoder] = {
    opcode: decoder
    for family in (integer, bits, compare, convert, move, matrix, video)
    for opcode, decoder in family.DECODERS.items()
}


def function_for(
    opcode: str, modifiers: Sequence[str], signature: Signature, operands: Sequence[Operand] = (), chip: int = 80
) -> Function | None:
    """What the instruction computes, or None if it does more than compute, or has a modifier that is not simulated.

    Only the video instructions need `operands`, for signs and selectors such as `.b0`, and only tensor cores
    differ by `chip`, which is 90 for sm_90.
    """
    spelling = Spelling(opcode, modifiers, signature, operands, chip)
    decoder = (_FLOAT.get(opcode) if spelling.is_float else None) or _OTHER.get(opcode)
    if decoder is None or not spelling.types:
        return None
    try:
        function = decoder(spelling)
    except NotSimulated:
        return None
    return None if spelling.untaken else function


def without_selectors(opcode: str, operands: tuple[Operand, ...]) -> tuple[Operand, ...]:
    """The operands to read and write: a video instruction's function takes and gives whole registers."""
    return tuple(map(video.whole_register, operands)) if opcode in video.DECODERS else operands
