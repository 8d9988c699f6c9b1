"""The tensor-core instructions that stay in registers: `mma`, `wmma.mma` and `movmatrix`."""

from __future__ import annotations

from functools import partial
from itertools import accumulate

import numpy as np

from ptxlab.sim.lanes import WARP
from ptxlab.sim.values import exact, fragments, tensor_core
from ptxlab.sim.values.formats import E4M3, F32, F64, FORMATS, ROUNDINGS, with_f64_nans
from ptxlab.sim.values.spelling import Decoder, Function, Lanes, NotSimulated, Spelling, lookup

_IN_BYTES = ("kind::f8f6f4", "kind::mxf8f6f4")  # which give a byte to each element, however narrow


def numbers(bits: Lanes, type_name: str) -> Lanes:
    """Elements as float64, which holds every integer sum here exactly."""
    if type_name in FORMATS:
        return FORMATS[type_name].widen(bits)
    if type_name == "ue8m0":
        return np.where(bits == 0xFF, np.nan, np.exp2(bits - 127.0))
    if type_name == "ue4m3":
        return E4M3.widen(bits & 0x7F)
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


def scaled_product(chip: int, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """Of factors that have been multiplied by their scales."""
    adder = tensor_core.adder_of(chip, E4M3)._replace(group=a.shape[-1])
    return tensor_core.multiply_accumulate(adder, [F32, F64, F64, F32], a, b, c)


def scale_runs(spelling: Spelling) -> int:
    """How many scales an `mma` has for each row of A."""
    return 4 if "scale_vec::4X" in spelling.untaken else 1 if "kind::mxf8f6f4" in spelling.untaken else 2


def _with_scales(spelling: Spelling) -> Function:
    runs, scale_type = scale_runs(spelling), spelling.types[4]
    spelling.optional("scale_vec::1X", "scale_vec::2X", "scale_vec::4X")

    def scales(words: Lanes, byte: Lanes, givers: Lanes, k: int) -> Lanes:
        """`givers` has, for each warp, the lane that holds the scales of each row of A or column of B."""
        chosen = np.take_along_axis((words >> 8 * byte).reshape(-1, WARP), givers % WARP, axis=1)
        return numbers(chosen[..., None].view(np.uint8)[..., :runs], scale_type).repeat(k // runs, axis=2)

    def product(a: Lanes, b: Lanes, c: Lanes, *rest: Lanes) -> Lanes:
        a_words, a_byte, a_pair, b_words, b_byte, b_lane = rest
        lines, k = np.arange(16), a.shape[-1]
        a_scales = scales(a_words, a_byte, lines % 8 * 4 + lines // 8 + 2 * a_pair[::WARP, None], k)
        b_scales = scales(b_words, b_byte, lines[:8] * 4 + b_lane[::WARP, None], k)
        return scaled_product(spelling.chip, a * a_scales, b * b_scales.swapaxes(1, 2), c)

    return product


def operand_fragments(spelling: Spelling) -> tuple[list[str], list[fragments.Fragment]]:
    """The types and layouts of D, A, B and C."""
    types = spelling.types[:4] if len(spelling.types) > 3 else [spelling.types[0], "f16", "f16", spelling.types[-1]]
    containers = [types[0], "u8", "u8", types[3]] if set(_IN_BYTES) & set(spelling.untaken) else types
    layouts = ["", *(word for word in spelling.untaken if word in ("row", "col")), ""]
    counts, sizes = [slot.count for slot in spelling.signature.slots[:4]], fragments.take_shape(spelling)
    if len(layouts) != 4 or len(counts) != 4 or not all(map(spelling.take, layouts[1:3])):
        raise NotSimulated
    return types, [
        fragments.quad_fragment(role, layout, type_name)
        if sizes == (8, 8, 4) and types[1] == "f16"
        else fragments.tiled_fragment(role, fragments.matrix_shape(role, *sizes), type_name, count)
        for role, layout, type_name, count in zip("dabc", layouts, containers, counts, strict=True)
    ]


def _multiply_accumulate(spelling: Spelling) -> Function:
    if spelling.opcode == "wmma":
        spelling.required("mma")
    spelling.required("sync")
    spelling.take("aligned")
    types, (result, *operands) = operand_fragments(spelling)
    b_start, c_start, end = accumulate(slot.count for slot in spelling.signature.slots[1:4])
    product = _with_scales(spelling) if spelling.take("block_scale") else product_for(spelling, types)
    spelling.optional(*_IN_BYTES, "kind::mxf4", "kind::mxf4nvf4")

    def read(fragment: fragments.Fragment, registers: tuple[Lanes, ...], type_name: str) -> Lanes:
        bits = fragment.gather(registers)
        is_centred = type_name == "e2m1" and fragment.bits == 8
        return numbers(bits >> 2 if is_centred else bits, type_name)

    def multiply_accumulate(*registers: Lanes) -> tuple[Lanes, ...]:
        groups = registers[:b_start], registers[b_start:c_start], registers[c_start:end]
        return result.scatter(product(*map(read, operands, groups, types[1:]), *registers[end:]))

    return multiply_accumulate


def _move_matrix(spelling: Spelling) -> Function:
    for word in ("sync", "aligned", "m8n8", "trans"):
        spelling.required(word)
    return fragments.transpose


DECODERS: dict[str, Decoder] = {"mma": _multiply_accumulate, "wmma": _multiply_accumulate, "movmatrix": _move_matrix}
