"""Float arithmetic against exact fractions."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.exact_floats import clamped, expected_bits, limits, numbers, rounded
from tests.support.instructions import as_bits, as_floats, assert_same, float_name, form, forms_of, halves

MODES = ("rn", "rz", "rm", "rp")


def is_ordinary(x):
    return x != 0 and abs(x) < math.inf


def ieee(operation, *operands):
    """The host's answer, for cases that need no rounding."""
    with np.errstate(all="ignore"):
        return float(operation(*(np.float64(x if not is_ordinary(x) else 1 if x > 0 else -1) for x in operands)))


def exact_binary(operation):
    return lambda a, b, mode: (
        operation(Fraction(a), Fraction(b)) if is_ordinary(a) and is_ordinary(b) else ieee(operation, a, b)
    )


multiply, divide = exact_binary(operator.mul), exact_binary(operator.truediv)


def add(a, b, mode):
    if not (abs(a) < math.inf and abs(b) < math.inf):
        return ieee(operator.add, a, b)
    if total := Fraction(a) + Fraction(b):
        return total
    return -ieee(operator.add, -a, -b) if mode == "rm" else ieee(operator.add, a, b)


def square_root(a, mode):
    if not is_ordinary(a) or a < 0:
        return ieee(np.sqrt, a)
    scaled = int(Fraction(a) * 4**700)
    root = math.isqrt(scaled)
    return Fraction(2 * root + (root * root != scaled), 2**701)


EXACT = {
    "add": add,
    "sub": lambda a, b, mode: add(a, -b, mode),
    "mul": multiply,
    "div": divide,
    "rcp": lambda a, mode: divide(1.0, a, mode),
    "sqrt": square_root,
    **dict.fromkeys(("fma", "mad"), lambda a, b, c, mode: add(multiply(a, b, mode), c, mode)),
}


def check(f, operands, reference):
    type_, ftz = f.types("write")[0], bool(f.pick("ftz"))
    name, (results,) = float_name(type_), f(*operands)
    assert results.itemsize == type_.size
    for actual, *half in zip(*(halves(bits, type_) for bits in (results, *operands)), strict=True):
        rows = zip(*(numbers(x, float_name(t), ftz) for x, t in zip(half, f.types("read"), strict=True)), strict=True)
        expected = expected_bits([reference(*row) for row in rows], name, actual if name == "f64" else None)
        assert_same(f, half, actual, expected)


def check_arithmetic(f, operands):
    name, mode, ftz = float_name(f.types("write")[0]), f.pick(*MODES) or "rn", bool(f.pick("ftz"))
    check(f, operands, lambda *row: clamped(rounded(EXACT[f.opcode](*row, mode), name, mode, ftz), f.modifiers))


def is_minor(f):
    return f.pick("sat") or f.opcode == "mad" or "x2" in str(f) or f.signature.target >= 100


@pytest.mark.parametrize("opcode", EXACT)
def test_every_correctly_rounded_form(opcode):
    for f in forms_of(opcode, floats=True):
        if not f.pick("approx", "full", "oob"):
            check_arithmetic(f, f.operands(300 if is_minor(f) else 1600))


@pytest.mark.parametrize("mnemonic", ["fma.rn.f32", "fma.rn.ftz.f32", "fma.rn.f64", "mul.ftz.f32", "div.rn.ftz.f32"])
def test_quick_paths(mnemonic):
    """Short vectors, so that most have no odd value that would send them down the careful path."""
    f = form(mnemonic)
    for piece in np.split(np.array(f.operands(1800)), 600, axis=1):
        check_arithmetic(f, list(piece))


@pytest.mark.parametrize("name", ["f16", "bf16", "f32", "f64"])
def test_fma_is_rounded_once(name):
    """The product falls a hair short of a tie, by less than a float64 sum can hold. Each scale runs alone."""
    places, lowest, _ = limits(name)
    hair = 2.0**-places
    for scale in (1.0, -1.5, 2.0**lowest, 2.0 ** (lowest - 1)):
        tie = -places - 1 + (lowest if abs(scale) < 1 else 0)
        row = (1 + hair) * 2.0 ** (tie // 2), (1 - hair) * 2.0 ** (tie - tie // 2), scale + 2.0 ** (tie + 1)
        operands = [as_bits([x], name) for x in row]
        check_arithmetic(form(f"fma.rn.{name}"), operands)
        assert form(f"fma.rn.{name}")(*operands)[0] == operands[2]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(MODES), st.floats(), st.floats(), st.floats(), st.booleans())
def test_f64_fma_on_single_values(mode, a, b, c, cancels):
    """One value at a time, since one odd lane sends a whole vector down the careful path."""
    check_arithmetic(form(f"fma.{mode}.f64"), [as_bits([x], "f64") for x in (a, b, -a * b if cancels else c)])


def test_ftz_judges_a_result_at_full_precision():
    smallest_normal, below_one = [0x00800000], [0x3F7FFFFF]
    assert form("mul.rn.f32")(smallest_normal, below_one)[0] == smallest_normal
    assert form("mul.rn.ftz.f32")(smallest_normal, below_one)[0] == 0


def test_f64_nans_keep_their_payload():
    one, infinity = as_bits([1], "f64"), as_bits([np.inf], "f64")
    assert form("add.f64")(one, [0x7FF0_0000_0000_0123])[0] == 0x7FF8_0000_0000_0123
    assert form("sub.f64")(infinity, infinity)[0] == 0xFFF8_0000_0000_0000
    assert form("abs.f64")([0xFFF8_0000_0000_0123])[0] == 0xFFF8_0000_0000_0123


def extreme(f, *row):
    sign = math.prod(math.copysign(1, x) for x in row)
    candidates = [abs(x) if f.pick("abs") else x for x in row if x == x]
    if len(candidates) < (len(row) if f.pick("NaN") else 1):
        return math.nan
    best = (min if f.opcode == "min" else max)(candidates, key=lambda x: (x, math.copysign(1, x)))
    return math.copysign(best, sign) if f.pick("xorsign") else best


UNROUNDED = {"min": extreme, "max": extreme, "abs": lambda f, a: abs(a), "neg": lambda f, a: -a}


@pytest.mark.parametrize("opcode", UNROUNDED)
def test_every_form_that_needs_no_rounding(opcode):
    for f in forms_of(opcode, floats=True):
        check(f, f.operands(2000), lambda *row, f=f: UNROUNDED[opcode](f, *row))


def test_copysign_takes_the_sign_of_its_first_operand():
    for f in forms_of("copysign"):
        (a, b), sign = f.operands(2000), 1 << f.types("write")[0].bits - 1
        assert_same(f, (a, b), f(a, b)[0], a // sign * sign + b % sign)


def test_testp():
    for f in forms_of("testp"):
        name, (a,) = f.modifiers[-1], f.operands(200)
        x = abs(as_floats(a, name))
        subnormal = (x > 0) & (x < 2.0 ** limits(name)[1])
        expected = {"finite": x < np.inf, "infinite": x == np.inf, "number": x == x, "notanumber": x != x}
        expected |= {"normal": (x < np.inf) & ~subnormal, "subnormal": subnormal}
        assert_same(f, [a], f(a)[0], expected[f.modifiers[0]])


def test_which_f64_nan_is_kept():
    first, second, quiet = np.array([0x7FF0000000000001], np.uint64), np.array([0x7FF0000000000002], np.uint64), 1 << 51
    for opcode in ("add", "sub", "mul"):
        assert form(f"{opcode}.f64")(first, second)[0] == second | quiet
    for opcode in ("abs", "neg"):
        assert form(f"{opcode}.f64")(first)[0] == first | quiet
