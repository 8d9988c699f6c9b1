"""Logic, shifts and bit fields.

NumPy shifts everything out when the count is the type's width or more, as PTX does, and the code here relies on it.
"""

from __future__ import annotations

import numpy as np

from ptxlab.sim.lanes import as_bits
from ptxlab.sim.values.spelling import Decoder, Function, Lanes, Spelling, join

BOOLEAN_OPERATIONS = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}

_NOT_FOUND = np.uint32(0xFFFFFFFF)

# For each value of the low two bits of `c`, the selector that does the same in the generic mode.
_PERMUTE_MODES = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _low_ones(count: Lanes, dtype: np.dtype) -> Lanes:
    return ~(~dtype.type(0) << count.astype(dtype))


def _limited_count(spelling: Spelling) -> Function:
    """How `.clamp` or `.wrap` brings a count of bits into range."""
    if spelling.required("clamp", "wrap") == "clamp":
        return lambda count: np.minimum(as_bits(count), 32)
    return lambda count: as_bits(count) & 31


def _shift(spelling: Spelling) -> Function:
    shift, dtype = np.left_shift if spelling.opcode == "shl" else np.right_shift, spelling.type.dtype
    if dtype == np.uint32:
        return shift
    if dtype.itemsize == 2:
        return lambda a, count: shift(a, np.minimum(count, 16).astype(dtype))
    return lambda a, count: shift(a, count.astype(dtype))


def _funnel_shift(spelling: Spelling) -> Function:
    left, limit = spelling.required("l", "r") == "l", _limited_count(spelling)

    def funnel(low: Lanes, high: Lanes, count: Lanes) -> Lanes:
        down = 32 - limit(count) if left else limit(count)
        return high << (32 - down) | low >> down

    return funnel


def _look_up_logic(a: Lanes, b: Lanes, c: Lanes, table: Lanes) -> Lanes:
    result = np.zeros(1, np.uint32)
    for row in range(8):
        if int(table[0]) >> row & 1:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


def _lop3(spelling: Spelling) -> Function:
    operation = spelling.optional("and", "or")
    if operation is None:
        return _look_up_logic

    def with_predicate(a: Lanes, b: Lanes, c: Lanes, table: Lanes, q: Lanes) -> tuple[Lanes, Lanes]:
        result = _look_up_logic(a, b, c, table)
        return result, BOOLEAN_OPERATIONS[operation](result != 0, q)

    return with_predicate


def _count_ones(a: Lanes) -> Lanes:
    return np.bitwise_count(a).astype(np.uint32)


def _bit_length(a: Lanes) -> Lanes:
    for step in (1, 2, 4, 8, 16, 32):
        a = a | a >> step
    return _count_ones(a)


def _find_top_bit(spelling: Spelling) -> Function:
    bits, as_shift = spelling.type.bits, spelling.take("shiftamt")

    def find(a: Lanes) -> Lanes:
        length = _bit_length(as_bits(np.where(a < 0, ~a, a)))
        return np.where(length == 0, _NOT_FOUND, bits - length if as_shift else length - 1)

    return find


def _find_nth_set_bit(mask: Lanes, base: Lanes, offset: Lanes) -> Lanes:
    positions = np.arange(32, dtype=np.uint32)
    mask, base, offset = as_bits(mask)[:, None], as_bits(base)[:, None], offset.view(np.int32)[:, None]
    direction = np.sign(positions.astype(np.int64) - base)
    candidates = (mask >> positions & 1 == 1) & ((direction == 0) | (direction == np.sign(offset))) & (base < 32)
    upwards = candidates.cumsum(axis=1)
    rank = np.where(offset < 0, upwards[:, -1:] - upwards + 1, upwards)
    found = candidates & (rank == np.maximum(np.abs(offset.astype(np.int64)), 1))
    return np.where(found.any(axis=1), found.argmax(axis=1).astype(np.uint32), _NOT_FOUND)


def _reverse(a: Lanes) -> Lanes:
    ones, step = (1 << 8 * a.itemsize) - 1, 4 * a.itemsize
    while step:  # swap the halves, then the halves of each
        low = ones // ((1 << step) + 1)
        a, step = (a & low) << step | a >> step & low, step // 2
    return a


def _extend(a: Lanes, length: Lanes) -> Lanes:
    """The low `length` bits of `a`, extended by zeros or by their sign as its dtype says."""
    spare = (8 * a.itemsize - np.minimum(length, 8 * a.itemsize)).astype(a.dtype)
    return a << spare >> spare


def _field_bound(bound: Lanes, dtype: np.dtype) -> Lanes:
    # The manual allows 0 to 255. Past that, ptxas's code takes the low byte for 32-bit fields but not for 64-bit ones.
    return (bound & 0xFF if dtype.itemsize == 4 else bound).astype(dtype)


def _extract_field(a: Lanes, start: Lanes, length: Lanes) -> Lanes:
    return _extend(a >> _field_bound(start, a.dtype), _field_bound(length, a.dtype))


def _insert_field(field: Lanes, into: Lanes, start: Lanes, length: Lanes) -> Lanes:
    start = _field_bound(start, into.dtype)
    mask = _low_ones(_field_bound(length, into.dtype), into.dtype) << start
    return into & ~mask | field << start & mask


def _size_extend(spelling: Spelling) -> Function:
    limit = _limited_count(spelling)
    return lambda a, length: _extend(a, limit(length))


def _field_mask(spelling: Spelling) -> Function:
    limit = _limited_count(spelling)
    return lambda start, length: _low_ones(limit(length), np.dtype(np.uint32)) << limit(start)


def _permute_bytes(a: Lanes, b: Lanes, selector: Lanes) -> Lanes:
    source = join(a, b)

    def byte(nibble: Lanes) -> Lanes:
        picked, spreads_sign = (source >> (nibble & 7) * 8).astype(np.int8), nibble & 8
        return np.where(spreads_sign, picked >> 7, picked) if np.count_nonzero(spreads_sign) else picked

    return join(*(byte(selector >> place) for place in range(0, 16, 4)))


def _permute(spelling: Spelling) -> Function:
    mode = spelling.optional(*_PERMUTE_MODES)
    if mode is None:
        return _permute_bytes
    selectors = np.array(_PERMUTE_MODES[mode], np.uint16).view(np.uint64)
    return lambda a, b, c: _permute_bytes(a, b, selectors >> (c & 3) * 16)


DECODERS: dict[str, Decoder] = {
    **dict.fromkeys(BOOLEAN_OPERATIONS, lambda spelling: BOOLEAN_OPERATIONS[spelling.opcode]),
    "not": lambda spelling: np.invert,
    "cnot": lambda spelling: lambda a: (a == 0).astype(a.dtype),
    "lop3": _lop3,
    "shl": _shift,
    "shr": _shift,
    "shf": _funnel_shift,
    "popc": lambda spelling: _count_ones,
    "clz": lambda spelling: lambda a: 8 * a.itemsize - _bit_length(a),
    "bfind": _find_top_bit,
    "fns": lambda spelling: _find_nth_set_bit,
    "brev": lambda spelling: _reverse,
    "bfe": lambda spelling: _extract_field,
    "bfi": lambda spelling: _insert_field,
    "szext": _size_extend,
    "bmsk": _field_mask,
    "prmt": _permute,
}
