"""Compiles the traced meaning of instruction forms, and holds it against NumPy's on edge values and random ones.

To check every form: `python -m tests.support.traced_forms [CPU]`, where a CPU such as `x86-64` replaces the host's.
"""

import ctypes
import sys

import numpy as np

from ptxlab.sim import values
from ptxlab.sim.lanes import WARP, as_bits
from ptxlab.sim.native import jit
from ptxlab.sim.native.assembly import Function
from ptxlab.sim.native.traced import BOOL
from tests.support.instructions import all_forms, assert_same

LANES = 2048


def candidates():
    forms = (f for f in all_forms() if values.function_for(*f))
    return [f for f in forms if not f.pick("sync", "b128") and f.opcode != "lop3"]  # lop3's table is an immediate


def dtypes_of(form):
    return [*map(values.lane_dtype, form.types("read")), *[BOOL] * (form.opcode in ("addc", "subc", "madc"))]


def write(form, declared):
    """A function from one warp's rows of 64-bit operands to rows of results. None if the form cannot be traced."""
    f, wide = Function("form", "void", "ptr %rows", declared), np.dtype(np.uint64)
    dtypes = dtypes_of(form)

    def row(number):
        return f.at("%rows", number, f"[{WARP} x i64]")

    def operand(number, dtype):
        bits = f.vector(f.new(f"load {f.type(wide)}, ptr {row(number)}, align 8"), wide)
        return bits != 0 if dtype == BOOL else bits.astype(f"u{dtype.itemsize}").view(dtype)

    try:
        with np.errstate(all="ignore"):
            results = values.function_for(*form)(*map(operand, range(len(dtypes)), dtypes))
    except Exception:
        return None
    for number, result in enumerate(results if isinstance(results, tuple) else [results], len(dtypes)):
        bits = result if result.dtype == BOOL else as_bits(result)
        f.do(f"store {f.typed(bits.astype(wide))}, ptr {row(number)}, align 8")
    f.give("void")
    return f


def check(form):
    """Says whether it can be traced."""
    declared = set()
    if (function := write(form, declared)) is None:
        return False
    module = jit.Module(jit.text_of(declared, function))
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(module.address("form"))
    operands = form.operands(LANES)
    operands += [np.arange(LANES, dtype=np.uint64) % 2] * (len(dtypes_of(form)) - len(operands))
    expected = form(*operands)
    rows = np.zeros((LANES // WARP, len(operands) + len(expected), WARP), np.uint64)
    rows[:, : len(operands)] = np.stack(operands).reshape(len(operands), -1, WARP).swapaxes(0, 1)
    for warp in rows:
        run(warp.ctypes.data)
    for number, result in enumerate(expected, len(operands)):
        assert_same(form, operands, rows[:, number].ravel(), np.broadcast_to(result, LANES))
    return True


if __name__ == "__main__":
    if sys.argv[1:]:
        jit.host = lambda: (sys.argv[1], "")
    forms, left, wrong = candidates(), [], 0
    for each in forms:
        try:
            left += [] if check(each) else [str(each)]
        except AssertionError as error:
            wrong += 1
            print(error)
    print(f"{len(forms) - len(left)} of {len(forms)} forms traced, {wrong} wrong; left to NumPy:", *left)
