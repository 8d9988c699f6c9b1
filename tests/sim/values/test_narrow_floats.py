"""fp6, fp4 and the scales' format, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ptxlab
from tests.support.cuda_tools import assert_assembles

DTYPES = {"e2m1": ml_dtypes.float4_e2m1fn, "e2m3": ml_dtypes.float6_e2m3fn, "e3m2": ml_dtypes.float6_e3m2fn}


def convert(x, narrowing, widening, bits):
    """The packed codes of each pair of `x`, and the 16-bit floats that they widen to."""
    kernel = ptxlab.compile(f""".entry k(.param .u64 codes, .param .u64 back, .param .u64 x) {{
        .reg .b64 %rd<5>; .reg .b32 %r<3>; .reg .f32 %f<2>; .reg .b{bits} %packed;
        ld.param.u64 %rd0, [codes]; ld.param.u64 %rd1, [back]; ld.param.u64 %rd2, [x]; mov.u32 %r0, %tid.x;
        mad.wide.u32 %rd3, %r0, 8, %rd2; ld.global.v2.f32 {{%f0, %f1}}, [%rd3];
        {narrowing} %packed, %f1, %f0; {widening} %r1, %packed;
        mad.wide.u32 %rd3, %r0, 2, %rd0; st.global.b{bits} [%rd3], %packed;
        mad.wide.u32 %rd4, %r0, 4, %rd1; st.global.b32 [%rd4], %r1; }}""")
    assert_assembles(kernel.ptx, "sm_100a")
    codes, back = np.zeros(len(x) // 2, np.uint16), np.zeros(len(x), np.uint16)
    kernel.launch(codes, back, x, grid=1, block=len(codes), backend="sim")
    return codes, back


@pytest.mark.parametrize("name", DTYPES)
def test_every_tie_and_what_is_too_large(name):
    x = np.concatenate((np.arange(-1000, 1000) / 32, [np.inf, -np.inf, np.nan, -0.0])).astype(np.float32)
    bits, largest = 8 if name == "e2m1" else 16, float(ml_dtypes.finfo(DTYPES[name]).max)
    codes, back = convert(x, f"cvt.rn.satfinite.{name}x2.f32", f"cvt.rn.f16x2.{name}x2", bits)
    expected = np.nan_to_num(x, nan=largest).clip(-largest, largest).astype(DTYPES[name])
    wanted = expected.view(np.uint8).astype(np.uint16)
    assert_array_equal(codes, wanted[::2] | wanted[1::2] << bits // 2)
    assert_array_equal(back, expected.astype(np.float16).view(np.uint16))


@pytest.mark.parametrize(
    ("rounding", "exponents"),
    [("rz", [-127, -127, 0, 0, 1, 127, 127, None]), ("rp", [-127, -126, 0, 1, 1, 127, 127, None])],
)
def test_scales_are_powers_of_two(rounding, exponents):
    x = np.array([0, 1.5 * 2.0**-127, 1, 1.01, -2, 3e38, np.inf, np.nan], np.float32)
    codes, back = convert(x, f"cvt.{rounding}.satfinite.ue8m0x2.f32", "cvt.rn.bf16x2.ue8m0x2", 16)
    expected = np.array([np.nan if each is None else 2.0**each for each in exponents])
    assert_array_equal(codes.view(ml_dtypes.float8_e8m0fnu).astype(float), expected)
    assert_array_equal(back.view(ml_dtypes.bfloat16).astype(float), expected)
