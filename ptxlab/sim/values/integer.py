"""Integer arithmetic, carry chains included."""

from __future__ import annotations

import numpy as np

from ptxlab.ptx.types import TYPES, Type
from ptxlab.sim.lanes import as_bits
from ptxlab.sim.values.spelling import Decoder, Function, Lanes, NotSimulated, Spelling, lookup, on_pairs, split

_PAIRS = {"u16x2": np.dtype(np.uint16), "s16x2": np.dtype(np.int16)}
_NO_CARRY = np.zeros(1, bool)


def _for_type(function: Function, type_: Type) -> Function:
    return on_pairs(function, _PAIRS[type_.name]) if type_.name in _PAIRS else function


def _doubled(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")


def _saturating(operation: np.ufunc) -> Function:
    return lambda a, b: operation(a, b, dtype=np.int64).clip(-(2**31), 2**31 - 1).astype(np.int32)


def _add_with_carry(a: Lanes, b: Lanes, carry: Lanes = _NO_CARRY) -> tuple[Lanes, Lanes]:
    a = as_bits(a)
    partial = a + as_bits(b)
    total = partial + carry
    return total, (partial < a) | (total < partial)


def _subtract_with_carry(a: Lanes, b: Lanes, carry: Lanes = ~_NO_CARRY) -> tuple[Lanes, Lanes]:
    # The hardware adds the complement, so its flag means "no borrow". That shows where a chain mixes add and sub.
    return _add_with_carry(a, ~b, carry)


def _carrying(spelling: Spelling, function: Function) -> Function:
    return function if spelling.take("cc") else lambda *operands: function(*operands)[0]


def _uses_carry(spelling: Spelling) -> bool:
    return spelling.effects.reads_carry or spelling.effects.writes_carry


def _add_or_subtract(spelling: Spelling) -> Function:
    adds = spelling.opcode.startswith("add")
    if _uses_carry(spelling):
        return _carrying(spelling, _add_with_carry if adds else _subtract_with_carry)
    operation = np.add if adds else np.subtract
    if spelling.type.name == "s32" and spelling.take("sat"):
        return _saturating(operation)
    return _for_type(operation, spelling.type)


def _high_product_u64(a: Lanes, b: Lanes) -> Lanes:
    a_low, a_high, b_low, b_high = a & 0xFFFFFFFF, a >> 32, b & 0xFFFFFFFF, b >> 32
    first = a_high * b_low + (a_low * b_low >> 32)
    second = a_low * b_high + (first & 0xFFFFFFFF)
    return a_high * b_high + (first >> 32) + (second >> 32)


def _high_product_s64(a: Lanes, b: Lanes) -> Lanes:
    return _high_product_u64(as_bits(a), as_bits(b)).view(np.int64) - (a >> 63 & b) - (b >> 63 & a)


def _multiply(spelling: Spelling) -> Function:
    part, dtype, bits = spelling.required("lo", "hi", "wide"), spelling.type.dtype, spelling.type.bits
    if part == "lo":
        return np.multiply
    if bits == 64:
        return lookup({("hi", "u"): _high_product_u64, ("hi", "i"): _high_product_s64}, (part, dtype.kind))
    wide = _doubled(dtype)
    if part == "wide":
        return lambda a, b: a.astype(wide) * b.astype(wide)
    return lambda a, b: (a.astype(wide) * b.astype(wide) >> bits).astype(dtype)


def _multiply_24(spelling: Spelling) -> Function:
    shift, dtype = {"lo": 0, "hi": 16}[spelling.required("lo", "hi")], spelling.type.dtype
    return lambda a, b: (np.multiply(a << 8 >> 8, b << 8 >> 8, dtype=np.int64) >> shift).astype(dtype)


def _multiply_add(spelling: Spelling) -> Function:
    multiply = _multiply_24(spelling) if spelling.opcode == "mad24" else _multiply(spelling)
    if _uses_carry(spelling):
        return _carrying(spelling, lambda a, b, *rest: _add_with_carry(multiply(a, b), *rest))
    add = _saturating(np.add) if spelling.type.name == "s32" and spelling.take("sat") else np.add
    return lambda a, b, c: add(multiply(a, b), c)


def _dividing(function: Function) -> Decoder:
    """The manual leaves division by zero open. The code that ptxas generates gives all ones, for `rem` too."""

    def guarded(a: Lanes, b: Lanes) -> Lanes:
        result = function(a, b)
        return result if np.count_nonzero(b) == len(b) else np.where(b == 0, ~b, result)

    return lambda spelling: guarded


def _quotient(a: Lanes, b: Lanes) -> Lanes:
    # NumPy rounds down and PTX towards zero; they agree once the remainder is gone.
    return a // b if a.dtype.kind == "u" else (a - np.fmod(a, b)) // b


def _extreme(spelling: Spelling) -> Function:
    pick = np.minimum if spelling.opcode == "min" else np.maximum
    if spelling.take("relu"):
        return _for_type(lambda a, b: np.maximum(pick(a, b), 0), spelling.type)
    return _for_type(pick, spelling.type)


def _dot_product(spelling: Spelling) -> Function:
    if len(spelling.types) != 2:
        raise NotSimulated
    a_kind, b_kind = (lookup(TYPES, name).dtype.kind for name in spelling.types)
    a_element = np.dtype(f"{a_kind}{1 if spelling.opcode == 'dp4a' else 2}")
    first = 2 if spelling.opcode == "dp2a" and spelling.required("lo", "hi") == "hi" else 0

    def dot(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
        pairs = zip(split(a, a_element), split(b, np.dtype(f"{b_kind}1"))[first:], strict=False)
        return sum((x.astype(np.int32) * y for x, y in pairs), c.view(np.int32))

    return dot


DECODERS: dict[str, Decoder] = {
    **dict.fromkeys(("add", "addc", "sub", "subc"), _add_or_subtract),
    **dict.fromkeys(("mad", "madc", "mad24"), _multiply_add),
    **dict.fromkeys(("min", "max"), _extreme),
    **dict.fromkeys(("dp4a", "dp2a"), _dot_product),
    "mul": _multiply,
    "mul24": _multiply_24,
    "div": _dividing(_quotient),
    "rem": _dividing(np.fmod),
    "sad": lambda spelling: lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c,
    "abs": lambda spelling: np.abs,
    "neg": lambda spelling: np.negative,
}
