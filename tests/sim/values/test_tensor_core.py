"""Tensor-core sums, held to the published model worked in exact fractions."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import ptxlab

KERNEL = """
.version 8.7
.target sm_{chip}
.address_size 64
.entry k(.param .u64 registers) {{
    .reg .b32 %r<10>, %lane; .reg .u64 %p;
    ld.param.u64 %p, [registers];
    mov.u32 %lane, %tid.x;
    mad.wide.u32 %p, %lane, 40, %p;
    {loads}
    mma.sync.aligned.m16n8k{k}.row.col.f32.{type}.{type}.f32
        {{%r6, %r7, %r8, %r9}}, {{%r0, %r1, %r2, %r3}}, {{%r4, %r5}}, {{%r6, %r7, %r8, %r9}};
    st.b32 [%p+24], %r6;
}}
"""
# The dtype, and the lowest exponent.
TYPES = {
    "f16": (np.float16, -14),
    "bf16": (ml_dtypes.bfloat16, -126),
    "tf32": (np.float32, -126),
    "e4m3": (ml_dtypes.float8_e4m3fn, -6),
    "e5m2": (ml_dtypes.float8_e5m2, -14),
}


def dot(chip, name, a, b, c):
    """Element 0 of D: row 0 of A by column 0 of B. Lanes 0 to 3 hold those, half of k in each of two registers."""
    loads = "".join(f"ld.b32 %r{n}, [%p+{4 * n}];" for n in range(10))
    kernel = ptxlab.compile(KERNEL.format(chip=chip, k=len(a), type=name, loads=loads))
    registers = np.zeros((32, 10), np.uint32)
    registers[:4, [0, 2]], registers[:4, [4, 5]] = (each.view(np.uint32).reshape(2, 4).T for each in (a, b))
    registers[0, 6] = np.float32(c).view(np.uint32)
    kernel.launch(registers, grid=1, block=32, backend="sim")
    return float(registers[0, 6].view(np.float32))


def model(a, b, c, group, bits, lowest):
    def exponent(x, least):
        return max(math.frexp(x)[1] - 1, least)

    def cut(x, power):
        return int(x / Fraction(2) ** power) * Fraction(2) ** power

    for start in range(0, len(a), group):
        pairs = [(float(x), float(y)) for x, y in list(zip(a, b, strict=True))[start : start + group] if x and y]
        exponents = [exponent(x, lowest) + exponent(y, lowest) for x, y in pairs] + [exponent(c, -126)] * bool(c)
        terms = [Fraction(c), *(Fraction(x) * Fraction(y) for x, y in pairs)]
        total = sum(cut(term, max(exponents, default=0) - bits) for term in terms)
        c = float(cut(total, exponent(total, -126) - min(bits, 23)))
    return c


@pytest.mark.parametrize(
    ("chip", "name", "group", "bits"),
    [
        *((chip, name, 8, 24) for chip in (80, 89) for name in ("f16", "bf16")),
        *((chip, name, 16, 25) for chip in (90, 100) for name in ("f16", "bf16")),
        (80, "tf32", 4, 24),
        (90, "tf32", 8, 25),
        *((chip, name, group, 13) for chip, group in ((89, 16), (90, 32)) for name in ("e4m3", "e5m2")),
    ],
)
def test_sums_follow_the_targets_chip(chip, name, group, bits):
    rng, (dtype, lowest), rounded_once = np.random.default_rng(0), TYPES[name], 0
    for trial in range(12):
        shape = 2, 32 // np.dtype(dtype).itemsize
        a, b = (rng.normal(size=shape) * 2.0 ** rng.integers(-3 - trial, 3, shape)).astype(dtype)
        if name == "tf32":
            a, b = ((each.view(np.uint32) & 0xFFFFE000).view(np.float32) for each in (a, b))
        c = float(np.float32(rng.normal() * (trial % 3)))
        expected = model(a, b, c, group, bits, lowest)
        assert dot(chip, name, a, b, c) == expected
        rounded_once += expected == np.float32(a.astype(float) @ b.astype(float) + c)
    assert rounded_once < 12


def test_small_products_count_on_hopper_and_not_on_ampere():
    a, b = np.zeros((2, 16), np.float16)
    a[:4], b[:4] = 2.0**-12, 2.0**-13
    assert (dot(80, "f16", a, b, 1), dot(90, "f16", a, b, 1)) == (1, 1 + 2**-23)


def test_infinities_and_overflow():
    a, b = np.ones((2, 16), ml_dtypes.bfloat16)
    a[3] = b[3] = 2.0**100
    assert dot(80, "bf16", a, b, 0.5) == math.inf and dot(80, "bf16", b * 0, b, -math.inf) == -math.inf
    a[0] = math.nan
    assert math.isnan(dot(80, "bf16", a, b, 0.5))
