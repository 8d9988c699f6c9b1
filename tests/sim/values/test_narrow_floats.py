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


def on_words(body, x, registers=""):
    """Each of 32 lanes turns its word of `x`, in %a, into %d."""
    kernel = ptxlab.compile(f""".entry k(.param .u64 y) {{
        .reg .b64 %at; .reg .b32 %a, %d, %t; {registers}
        ld.param.u64 %at, [y]; mov.u32 %t, %tid.x; mad.wide.u32 %at, %t, 4, %at; ld.global.b32 %a, [%at];
        {body} st.global.b32 [%at], %d; }}""")
    assert_assembles(kernel.ptx, kernel.ptx.split()[3])
    y = x.copy()
    kernel.launch(y.view(np.uint32), grid=1, block=32, backend="sim")
    return y


@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize(("wide", "dtype"), [("f16x2", np.float16), ("bf16x2", ml_dtypes.bfloat16)])
def test_pairs_of_16_bit_floats_there_and_back(name, wide, dtype):
    x, largest = (np.arange(-32, 32) * 0.3).astype(dtype), float(ml_dtypes.finfo(DTYPES[name]).max)
    body = f"cvt.rn.satfinite.{name}x2.{wide} %packed, %a; cvt.rn.{wide}.{name}x2 %d, %packed;"
    back = on_words(body, x, f".reg .b{8 if name == 'e2m1' else 16} %packed;")
    assert_array_equal(back, x.astype(float).clip(-largest, largest).astype(DTYPES[name]).astype(dtype))


@pytest.mark.parametrize(
    ("modifiers", "values", "expected"),
    [
        ("min", [0.0, -0.0, np.nan], -0.0),
        ("max", [-0.0, 0.0, -np.inf], 0.0),
        ("max", [-2, -1, -np.nan], -1),
        ("max.abs", [-2, 1], 2),
        ("min.abs", [-2, -1, 3], 1),
        ("min.NaN", [1, np.nan], None),
        ("max.NaN", [np.inf, -np.nan], None),
        ("min", [np.nan], None),
    ],
)
def test_a_warps_least_and_greatest_float(modifiers, values, expected):
    y = on_words(f"redux.sync.{modifiers}.f32 %d, %a, -1;", np.resize(np.float32(values), 32))
    assert set(y.view(np.uint32)) == {0x7FFFFFFF if expected is None else np.float32(expected).view(np.uint32)}


@pytest.mark.parametrize(("byte", "pair", "lane"), [(0, 0, 0), (2, 1, 3)])
def test_the_choice_of_scales(byte, pair, lane):
    """All elements are 1, so a sum is 32 times the products of its scales."""
    exponents = np.arange(128).reshape(8, 4, 4) % 7
    y = on_words(scaled_ones(byte, pair, lane), (exponents + 127).astype(np.uint8).ravel(), SUMS).view(np.float32)
    a, b = (2.0 ** exponents[:, giver, byte : byte + 2] for giver in (2 * pair + 1, lane))
    assert_array_equal(y.reshape(8, 4), 32 * (a @ b.T)[:, ::2])


def test_a_choice_of_scales_that_is_out_of_range_stops_the_launch():
    with pytest.raises(ptxlab.LaunchError, match="chooses a byte for the scales of A that is not 0 or 2"):
        on_words(scaled_ones(1, 0, 0), np.zeros(32, np.uint32), SUMS)


SUMS = ".reg .b32 %one, %s<4>; .reg .u16 %byte;"


def scaled_ones(byte, pair, lane):
    """%d is the first of a lane's sums in the lower half of D."""
    return f"""mov.b32 %one, 0x22222222; mov.b32 %s0, 0; mov.u16 %byte, {byte};
        mma.sync.aligned.m16n8k64.row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0 {{%s1, %s2, %d, %s3}},
        {{%one, %one, %one, %one}}, {{%one, %one}}, {{%s0, %s0, %s0, %s0}},
        %a, {{%byte, {pair}}}, %a, {{%byte, {lane}}};"""
