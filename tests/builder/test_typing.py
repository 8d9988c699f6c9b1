"""The typing rules, by the instructions they choose and the values they give."""

import math

import numpy as np
import pytest

from ptxlab.base.errors import CompileError
from ptxlab.builder import build
from tests.support.builder_tools import SCALARS, instructions, kernel_source, mnemonics, outputs


def type_of(expression):
    _, info = build(kernel_source(f"v = {expression}", SCALARS))
    return next(info.register_types[register] for register, name in info.variables.items() if name == "v")


@pytest.mark.parametrize(
    ("expression", "type_"),
    [
        ("1", "s32"),
        ("2**31", "u32"),
        ("2**32", "s64"),
        ("2**63", "u64"),
        ("-(2**31) - 1", "s64"),
        ("1.0", "f32"),
        ("u64(1)", "u64"),
        ("u64(1) + 1", "u64"),
        ("i & ~31", "s32"),
        ("i & 0xFFFFFFFF", "s32"),
        ("u + -1", "u32"),
        ("i + 2**32", "s64"),
        ("i // 0xFFFFFFFF", "u32"),
        ("min(i, 2**31)", "u32"),
        ("i * 0.5", "f32"),
        ("d * 0.5", "f64"),
        ("h * 0.5 + 1", "f16"),
        ("c + c", "s32"),
        ("-c", "s32"),
        ("i + u", "u32"),
        ("u + l", "s64"),
        ("l + h", "f16"),
        ("h + f", "f32"),
        ("p + p", "s32"),
        ("p & p", "pred"),
        ("p * d", "f64"),
        ("b32(u) + i", "u32"),
        ("i << l", "s32"),
        ("1 << l", "s64"),
        ("0xFFFFFFFF >> i", "u32"),
        ("i if p else d", "f64"),
        ("c if p else c", "u8"),
        ("i < f", "pred"),
        ("sqrt(i)", "f32"),
        ("popc(l)", "s32"),
        ("pack(h, h)", "f16x2"),
        ("pack(u, i)", "b64"),
        ("addr(local(f32, 1)[0])", "u64"),
        ("tid.y + gid.z + laneid", "s32"),
    ],
)
def test_the_type_of_an_expression(expression, type_):
    assert type_of(expression) == type_


@pytest.mark.parametrize(
    "body",
    [
        "i = u",
        "u = i",
        "l = u",
        "l = c",
        "f = l",
        "d = h",
        "c = i",
        "c = 300",
        "f = p",
        "p = 1",
        "f = i = 1 if p else 2",
    ],
)
def test_assignment_converts_silently(body):
    assert instructions(body)


@pytest.mark.parametrize(
    ("body", "cast"),
    [("i = f", "s32(f)"), ("l = f", "s64(f)"), ("i = l", "s32(l)"), ("c = u", "u8(u)"), ("f = d", "f32(d)"),
     ("h = f", "f16(f)"), ("p = i", "pred(i)"), ("i = 1.0", "s32(1.0)"), ("i = 2**40", "s32(2**40)"),
     ("x[0] = d * 2", "f32(d * 2)"), ("i += f * 2", "s32(i + (f * 2))")],
)  # fmt: skip
def test_narrowing_needs_the_cast_that_the_error_shows(body, cast):
    with pytest.raises(CompileError) as error:
        instructions(body)
    assert f"`{cast}`" in error.value.message


def test_mixed_operands_get_a_visible_cvt():
    assert mnemonics("v = c + l") == ["cvt.s64.u8", "add.s64"]
    assert mnemonics("v = i * f") == ["cvt.rn.f32.s32", "mul.rn.f32"]


def test_bits_pass_to_and_from_a_float_unchanged():
    body = "lo, hi = mov.b64(d)\nagain: f64 = mov.b64((lo, hi))\nout[0] = again\nw: b64 = d\nout[1] = w"
    assert outputs(body, "f64", 2, d=("f64", 0.1)) == [0.1, 0.1]
    assert outputs("out[0] = f32(b32(u))", "f32", u=("u32", 7)) == [7.0]


def test_a_literal_keeps_the_precision_of_its_destination():
    body = "a: f64 = 0.1\nout[0] = a\nout[1] = 0.1 if p else 0.2\nout[2] = d * (0.1 if p else 0.2)\nout[3] = 1.0 / 3"
    assert outputs(body, "f64", 4, p=("pred", True), d=("f64", 1.0)) == [0.1, 0.1, 0.1, 1 / 3]


@pytest.mark.parametrize(("a", "b"), [(7, 2), (-7, 2), (7, -2), (-7, -2), (-8, 2), (2**31 - 1, 256)])
def test_division_goes_toward_zero_whether_or_not_it_is_folded(a, b):
    quotient = math.trunc(a / b)
    body = "out[0], out[1], out[2] = {0} // {1}, {0} % {1}, cdiv({0}, {1})"
    for operands in (("a", "b"), ("a", f"({b})"), (f"({a})", f"({b})")):
        found = outputs(body.format(*operands), count=3, a=("s32", a), b=("s32", b))
        assert found == [quotient, a - quotient * b, -(-a // b)]


def test_powers():
    body = "out[0], out[1], out[2], out[3], out[4] = f**5, f**-2, f**0, i**3, 2**10"
    assert outputs(body, "f32", 5, f=("f32", 2.0), i=("s32", -3)) == [32, 0.25, 1, -27, 1024]


def test_min_and_max_ignore_a_nan():
    body = "out[0], out[1], out[2], out[3] = min(f, 1.0), max(2.0, f), min(nan, 3.0), max(1, 5, f, 4)"
    assert outputs(body, "f32", 4, f=("f32", math.nan)) == [1, 2, 3, 5]


def test_a_nan_is_unequal_and_true():
    body = "out[0], out[1], out[2], out[3] = f != f, f == f, 1 if f else 0, not f < 1"
    assert outputs(body, count=4, f=("f32", math.nan)) == [1, 0, 1, 1]


def test_float_operators_cannot_be_fused():
    assert mnemonics("v = (f + f - f) * f / f") == ["add.rn.f32", "sub.rn.f32", "mul.rn.f32", "div.rn.f32"]
    assert mnemonics("v = fma(h, h, h)") == ["fma.rn.f16"]


def test_halves_go_through_f32_only_where_the_target_lacks_the_instruction():
    assert mnemonics("v = h / h") == ["cvt.f32.f16", "cvt.f32.f16", "div.rn.f32", "cvt.rn.f16.f32"]
    assert "add.rn.f32" in mnemonics("v = b + b", "b: bf16")
    assert mnemonics("v = b + b", "b: bf16", arch="sm_90") == ["add.rn.bf16"]


@pytest.mark.parametrize(
    ("comparison", "words"),
    [("u - 1 >= 0", "always true"), ("0 > u", "always false"), ("c < 256", "always true"), ("u > -1", "4294967295")],
)
def test_a_comparison_that_an_unsigned_type_decides_gets_a_warning(comparison, words):
    (warning,) = build(kernel_source(f"if {comparison}:\n    i = 1", SCALARS))[1].warnings
    assert words in warning.message
    assert (warning.line, warning.column) == (2, 8)


@pytest.mark.parametrize("body", ["p = i - 1 >= 0", "p = u > 0", "p = u == 0", "for k in unroll(2):\n    p = u >= k"])
def test_other_comparisons_get_none(body):
    assert not build(kernel_source(body, SCALARS))[1].warnings


@pytest.mark.parametrize(
    ("mistake", "words", "twin"),
    [
        ("p = i < 3 & u < 4", "write `and`", "p = 1 < (i & 3) < 3"),
        ("for j in range(-2, u): pass", "negative start", "for j in range(-2, i): pass"),
        ("for j in range(-u, u + 1): pass", "negative start", "for j in range(-0, u): pass"),
        ("warp_sum(f)", "not used", "atomic_add(shared(f32, 1)[0], f)"),
        ("f32(i)", "not used", "sync()"),
    ],
)
def test_a_likely_mistake_gets_a_warning_and_its_twin_none(mistake, words, twin):
    (warning,) = build(kernel_source(f"{twin}\n{mistake}", SCALARS))[1].warnings
    assert words in warning.message
    assert warning.line == 3


def test_a_nan_converts_to_the_same_integer_whether_or_not_it_is_folded():
    assert len(set(outputs("out[0], out[1] = s64(f), s64(nan)", "s64", 2, f=("f32", math.nan)))) == 1


@pytest.mark.parametrize(
    ("arguments", "type_"), [("4", "s32"), ("u", "u32"), ("i, l", "s64"), ("u, -1, -1", "s32"), ("c", "s32")]
)
def test_the_type_of_a_range_variable(arguments, type_):
    assert f"add.{type_}" in mnemonics(f"for j in range({arguments}):\n    pass")


def test_folded_floats_round_as_numpy_does():
    rng = np.random.default_rng(0)
    values = [float(each) for each in rng.standard_normal(40) * 10.0 ** rng.integers(-9, 6, 40)] + [65519.9, 65520.0]
    with np.errstate(over="ignore"):
        expected = np.array(values).astype(np.float16).tolist()
    assert outputs("\n".join(f"out[{n}] = {value!r}" for n, value in enumerate(values)), "f16", len(values)) == expected
