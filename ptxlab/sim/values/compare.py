"""Comparison and selection."""

from __future__ import annotations

import numpy as np

from ptxlab.ptx.types import TYPES
from ptxlab.sim.lanes import as_bits
from ptxlab.sim.values.bits import BOOLEAN_OPERATIONS
from ptxlab.sim.values.formats import F32, FORMATS, format_of
from ptxlab.sim.values.spelling import Decoder, Function, Lanes, Spelling, join, lookup, split, unsigned

_MANY_LANES = 2048

COMPARISONS: dict[str, Function] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_UNSIGNED_COMPARISONS: dict[str, Function] = COMPARISONS | {
    "lo": np.less,
    "ls": np.less_equal,
    "hi": np.greater,
    "hs": np.greater_equal,
}
_FLOAT_COMPARISONS: dict[str, Function] = COMPARISONS | {
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}


def _comparison(spelling: Spelling) -> Function:
    """The test on two values of the source type, or on two halves if that is packed."""
    source = spelling.types[-1].removesuffix("x2")
    if source not in FORMATS:
        table = COMPARISONS if source.startswith("s") else _UNSIGNED_COMPARISONS
        return table[spelling.required(*table)]
    format_, compare = FORMATS[source], _FLOAT_COMPARISONS[spelling.required(*_FLOAT_COMPARISONS)]
    if spelling.take("ftz"):
        return lambda a, b: compare(format_.native(format_.flush(a)), format_.native(format_.flush(b)))
    if format_.dtype.kind == "f":
        return compare
    return lambda a, b: compare(format_.native(a), format_.native(b))


def _tests(spelling: Spelling, with_opposite: bool) -> Function:
    """The truth of the comparison, combined with the last operand if there is one.

    The function gives a pair for a packed type (the low half first), and for `with_opposite`.
    """
    compare, source = _comparison(spelling), spelling.types[-1]
    operation = spelling.optional(*BOOLEAN_OPERATIONS)

    def on_halves(a: Lanes, b: Lanes) -> tuple[Lanes, ...]:
        half = format_of(source).dtype
        return tuple(map(compare, split(a, half), split(b, half)))

    def and_opposite(a: Lanes, b: Lanes) -> tuple[Lanes, ...]:
        truth = compare(a, b)
        return truth, ~truth

    pair = on_halves if source.endswith("x2") else and_opposite if with_opposite else None
    if operation is None:
        return pair or compare
    combine = BOOLEAN_OPERATIONS[operation]
    if pair is None:
        return lambda a, b, c: combine(compare(a, b), c)
    return lambda a, b, c: tuple(combine(truth, c) for truth in pair(a, b))


def _set_predicate(spelling: Spelling) -> Function:
    has_second = spelling.signature.slots[0].second is not None
    tests = _tests(spelling, has_second)
    if spelling.types[-1].endswith("x2") and not has_second:
        return lambda *operands: tests(*operands)[0]
    return tests


def _set(spelling: Spelling) -> Function:
    tests, packed = _tests(spelling, with_opposite=False), spelling.types[-1].endswith("x2")
    if spelling.is_float:
        true = as_bits(format_of(spelling.types[0]).narrow(np.ones(1)))
    else:
        true = ~np.zeros(1, unsigned(16 if packed else lookup(TYPES, spelling.types[0]).bits))
    if packed:
        return lambda *operands: join(*(truth * true for truth in tests(*operands)))
    return lambda *operands: tests(*operands) * true


def _select(a: Lanes, b: Lanes, condition: Lanes) -> Lanes:
    if len(condition) == 1:
        return a if condition[0] else b
    if len(condition) < _MANY_LANES:
        return np.where(condition, a, b)
    # np.where branches on each lane, which is slow when the lanes disagree.
    return (as_bits(a) ^ as_bits(b)) * condition ^ as_bits(b)


def _select_by_sign(spelling: Spelling) -> Function:
    if spelling.types[-1] == "f32" and spelling.take("ftz"):
        return lambda a, b, c: np.where(F32.flush(c) >= 0, a, b)
    return lambda a, b, c: np.where(c >= 0, a, b)


DECODERS: dict[str, Decoder] = {
    "setp": _set_predicate,
    "set": _set,
    "selp": lambda spelling: _select,
    "slct": _select_by_sign,
}
