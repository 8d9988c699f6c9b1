"""The `.approx` instructions.

The hardware's tables are not public, so these give the float64 result rounded to nearest: within the manual's error
bounds, and with its special cases, but not always the hardware's last bits.
"""

from __future__ import annotations

import numpy as np

from ptxlab.sim.lanes import as_bits
from ptxlab.sim.values.formats import F64, flushing, for_type, format_of, with_f64_nans
from ptxlab.sim.values.spelling import Decoder, Function, Lanes, Spelling

_HIGH_WORD = 0xFFFFFFFF_00000000

_FUNCTIONS: dict[str, Function] = {
    "div": np.divide,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "sin": np.sin,
    "cos": np.cos,
    "lg2": np.log2,
    "ex2": np.exp2,
    "tanh": np.tanh,
}


def _divide_by_reciprocal(a: Lanes, b: Lanes) -> Lanes:
    """`div.approx` multiplies by `1 / b`, which is zero for `b` beyond 2**126."""
    return np.where(np.abs(b) > 2.0**126, a * np.copysign(0.0, b), a / b)


def _on_high_word(function: Function) -> Function:
    """`rcp` and `rsqrt` with `.approx.ftz.f64` read and write only the top 32 bits."""

    def coarse(a: Lanes) -> Lanes:
        result = F64.flush(function(F64.flush(as_bits(a) & _HIGH_WORD)))
        return np.where(np.isnan(result), F64.nan, as_bits(result) + 0x80000000) & _HIGH_WORD

    return coarse


def decode(spelling: Spelling) -> Function:
    format_, function = format_of(spelling.types[0]), _FUNCTIONS[spelling.opcode]
    if spelling.required("approx", "full") == "approx" and spelling.opcode == "div":
        function = _divide_by_reciprocal
    flushes = spelling.take("ftz")
    if format_ is F64:
        return _on_high_word(function) if flushes else with_f64_nans(function)

    def rounded(*operands: Lanes) -> Lanes:
        return format_.narrow(function(*map(format_.widen, operands)))

    return for_type(flushing(rounded, format_) if flushes else rounded, spelling.types[0])


DECODERS: dict[str, Decoder] = dict.fromkeys(("rsqrt", "sin", "cos", "lg2", "ex2", "tanh"), decode)
