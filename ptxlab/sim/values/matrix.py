"""The tensor-core instructions that stay in registers: `mma`, `wmma.mma` and `movmatrix`."""

from __future__ import annotations

from functools import partial

import numpy as np

from ptxlab.sim.values import exact, fragments, tensor_core
from ptxlab.sim.values.formats import FORMATS, ROUNDINGS, with_f64_nans
from ptxlab.sim.values.spelling import Decoder, Function, Lanes, NotSimulated, Spelling, lookup


def numbers(bits: Lanes, type_name: str) -> Lanes:
    """Elements as float64, which holds every integer sum here exactly."""
    if type_name in FORMATS:
        return FORMATS[type_name].widen(bits)
    if type_name == "ue8m0":
        return np.where(bits == 0xFF, np.nan, np.exp2(bits - 127.0))
    values, half_range = bits.astype(np.float64), 2.0 ** (fragments.ELEMENT_BITS[type_name] - 1)
    return np.where(values >= half_range, values - 2 * half_range, values) if type_name[0] == "s" else values


def to_s32(total: Lanes, saturates: bool) -> Lanes:
    return (total.clip(-(2**31), 2**31 - 1) if saturates else total).astype(np.int64).astype(np.int32)


def _fused_product(rounding: str) -> Function:
    fma = with_f64_nans(partial(exact.fused_multiply_add, rounding=rounding))

    def product(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
        for k in range(a.shape[-1]):
            c = fma(a[:, :, k : k + 1], b[:, k : k + 1, :], c)
        return c

    return product


def _integer_product(spelling: Spelling) -> Function:
    counts_differences = spelling.take("popc") and spelling.required("and", "xor") == "xor"
    saturates = spelling.take("satfinite")

    def product(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
        return to_s32(c + (a @ (1 - b) + (1 - a) @ b if counts_differences else a @ b), bool(saturates))

    return product


def product_for(spelling: Spelling, types: list[str]) -> Function:
    """From stacks of matrices A, B and C as float64 to D in its own type."""
    if types[0] == "s32":
        return _integer_product(spelling)
    if types[0] == "f64":
        return _fused_product(spelling.optional(*ROUNDINGS) or "rn")
    formats = [lookup(FORMATS, name) for name in types]
    return partial(tensor_core.multiply_accumulate, tensor_core.adder_of(spelling.chip, formats[1]), formats)


def operand_fragments(spelling: Spelling) -> tuple[list[str], list[fragments.Fragment]]:
    """The types and layouts of D, A, B and C."""
    types = spelling.types if len(spelling.types) == 4 else [spelling.types[0], "f16", "f16", spelling.types[-1]]
    layouts = ["", *(word for word in spelling.untaken if word in ("row", "col")), ""]
    counts, sizes = [slot.count for slot in spelling.signature.slots], fragments.take_shape(spelling)
    if len(layouts) != 4 or len(counts) != 4 or not all(map(spelling.take, layouts[1:3])):
        raise NotSimulated
    return types, [
        fragments.quad_fragment(role, layout, type_name)
        if sizes == (8, 8, 4) and types[1] == "f16"
        else fragments.tiled_fragment(role, fragments.matrix_shape(role, *sizes), type_name, count)
        for role, layout, type_name, count in zip("dabc", layouts, types, counts, strict=True)
    ]


def _multiply_accumulate(spelling: Spelling) -> Function:
    if spelling.opcode == "wmma":
        spelling.required("mma")
    spelling.required("sync")
    spelling.take("aligned")
    types, (result, *operands) = operand_fragments(spelling)
    counts = [slot.count for slot in spelling.signature.slots]
    product, b_start, c_start = product_for(spelling, types), counts[1], counts[1] + counts[2]

    def multiply_accumulate(*registers: Lanes) -> tuple[Lanes, ...]:
        groups = registers[:b_start], registers[b_start:c_start], registers[c_start:]
        matrices = map(fragments.Fragment.gather, operands, groups)
        return result.scatter(product(*map(numbers, matrices, types[1:])))

    return multiply_accumulate


def _move_matrix(spelling: Spelling) -> Function:
    for word in ("sync", "aligned", "m8n8", "trans"):
        spelling.required(word)
    return fragments.transpose


DECODERS: dict[str, Decoder] = {"mma": _multiply_accumulate, "wmma": _multiply_accumulate, "movmatrix": _move_matrix}
