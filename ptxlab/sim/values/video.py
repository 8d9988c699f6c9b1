"""The video instructions, which work on the bytes and halves that their operands pick, as in `%r1.b0`."""

from __future__ import annotations

import numpy as np

from ptxlab.ptx.tree import Name, Negated, Operand
from ptxlab.sim.lanes import as_bits
from ptxlab.sim.values.compare import COMPARISONS
from ptxlab.sim.values.spelling import Decoder, Function, Lanes, NotSimulated, Spelling, join, split

_OPERATIONS: dict[str, Function] = {
    "vadd": np.add,
    "vsub": np.subtract,
    "vabsdiff": lambda a, b: np.abs(a - b),
    "vavrg": lambda a, b: a + b + (a + b >= 0) >> 1,
    "vmin": np.minimum,
    "vmax": np.maximum,
    "vshl": np.left_shift,
    "vshr": np.right_shift,
}
_SECOND_OPERATIONS: dict[str, Function] = {"add": np.add, "min": np.minimum, "max": np.maximum}
_SIZES = {"b": 1, "h": 2, "w": 4}


def _unsigned(operand: Operand) -> Operand:
    return operand.operand if isinstance(operand, Negated) else operand


def whole_register(operand: Operand) -> Operand:
    operand = _unsigned(operand)
    return Name(operand.name) if isinstance(operand, Name) else operand


def _selection(spelling: Spelling, operand: int, default: str) -> tuple[int, list[int]]:
    """The size of the parts that an operand picks, and their numbers, lowest first."""
    if not spelling.operands:
        raise NotSimulated
    written = _unsigned(spelling.operands[operand])
    selector = (isinstance(written, Name) and written.component) or default
    return _SIZES[selector[0]], [int(digit) for digit in reversed(selector[1:])]


def _parts(lanes: Lanes, size: int, type_name: str) -> list[Lanes]:
    return [part.astype(np.int64) for part in split(lanes, np.dtype(f"{'i' if type_name == 's32' else 'u'}{size}"))]


def _operation(spelling: Spelling, result_size: int) -> Function:
    """The first step, on int64 values, with its saturation."""
    name = spelling.opcode.rstrip("24")
    if name == "vset":
        compare = COMPARISONS[spelling.required(*COMPARISONS)]
        return lambda a, b: compare(a, b).astype(np.int64)
    operation = _OPERATIONS[name]
    if name == "vshl" and {"sat", "min", "max"} & {*spelling.untaken}:
        raise NotSimulated  # the manual does not say which bits of an overflowing shift these see
    if name in ("vshl", "vshr"):
        shift, clamps = operation, spelling.required("clamp", "wrap") == "clamp"
        operation = (lambda a, b: shift(a, np.minimum(b, 32))) if clamps else lambda a, b: shift(a, b & 31)
    if not spelling.take("sat"):
        return operation
    low = -(1 << 8 * result_size - 1) if spelling.types[0] == "s32" else 0
    return lambda a, b: operation(a, b).clip(low, low + (1 << 8 * result_size) - 1)


def _merged(into: Lanes, size: int, results: dict[int, Lanes]) -> Lanes:
    parts = split(into, np.dtype(f"u{size}"))
    return join(*(results.get(place, part).astype(part.dtype) for place, part in enumerate(parts)))


def _scalar(spelling: Spelling) -> Function:
    (size, d_places), (a_size, a_places), (b_size, b_places) = (_selection(spelling, i, "w0") for i in range(3))
    operation, second = _operation(spelling, size), spelling.choose(_SECOND_OPERATIONS)
    a_type, b_type = spelling.types[-2:]
    c_type = "u32" if spelling.opcode == "vset" else spelling.types[0]

    def compute(a: Lanes, b: Lanes, c: Lanes | None = None) -> Lanes:
        result = operation(_parts(a, a_size, a_type)[a_places[0]], _parts(b, b_size, b_type)[b_places[0]])
        if c is None:
            return result.astype(np.uint32)
        return _merged(c, size, {d_places[0]: second(result, *_parts(c, 4, c_type)) if second else result})

    return compute


def _multiply_add(spelling: Spelling) -> Function:
    """As in ptxas's code, whole words count as signed whatever their type; the type only picks the last steps."""
    (a_size, a_places), (b_size, b_places) = (_selection(spelling, i, "w0") for i in (1, 2))
    a_type, b_type = ("s32" if size == 4 else t for size, t in zip((a_size, b_size), spelling.types[1:], strict=True))
    a_sign, b_sign, c_sign = (-1 if isinstance(each, Negated) else 1 for each in spelling.operands[1:])
    is_signed = "s32" in spelling.types[1:] or min(a_sign * b_sign, c_sign) < 0
    one, shift, saturates = spelling.take("po"), spelling.choose({"shr7": 7, "shr15": 15}) or 0, spelling.take("sat")
    low = -(2**31) * is_signed

    def compute(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
        product = _parts(a, a_size, a_type)[a_places[0]] * _parts(b, b_size, b_type)[b_places[0]]
        total = a_sign * b_sign * product + c_sign * _parts(c, 4, "s32")[0] + one
        total = total >> shift if is_signed else (as_bits(total) >> shift).view(np.int64)
        return (total.clip(low, low + 2**32 - 1) if saturates else total).astype(np.uint32)

    return compute


def _simd(spelling: Spelling) -> Function:
    low, high = ("h10", "h32") if spelling.opcode.endswith("2") else ("b3210", "b7654")
    (size, mask), (_, a_places), (_, b_places) = map(_selection, [spelling] * 3, range(3), (low, low, high))
    operation, accumulates = _operation(spelling, size), spelling.take("add")

    def compute(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
        left, right = (_parts(join(a, b), size, type_name) for type_name in spelling.types[-2:])
        results = {place: operation(left[a_places[place]], right[b_places[place]]) for place in mask}
        return sum(results.values(), as_bits(c)).astype(np.uint32) if accumulates else _merged(c, size, results)

    return compute


_SHARED = ("vadd", "vsub", "vabsdiff", "vmin", "vmax", "vset")

DECODERS: dict[str, Decoder] = {
    **dict.fromkeys((*_SHARED, "vshl", "vshr"), _scalar),
    "vmad": _multiply_add,
    **{f"{name}{lanes}": _simd for name in (*_SHARED, "vavrg") for lanes in (2, 4)},
}
