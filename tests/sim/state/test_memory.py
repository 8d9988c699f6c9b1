import ctypes

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ptxlab
from tests.support.plain_ptx import launch

LANES = np.arange(32)


@pytest.mark.parametrize(
    ("body", "kind", "words", "count"),
    [
        ("st.global.u32 [%mine+8], 1;", "out-of-bounds", "thread 30 writes `out_[32]`, but `out_` has 32 elements", 2),
        ("ld.global.u32 %r1, [%mine+-4];", "out-of-bounds", "thread 0 reads `out_[-1]`", 1),
        ("ld.shared.u32 %r1, [a+16];", "out-of-bounds", "`a[4]`, but `a` has 4 elements", 32),
        ("ld.local.u32 %r1, [own+8];", "out-of-bounds", "`own[2]`", 32),
        ("ld.shared.u32 %r1, [dynamic];", "out-of-bounds", "no dynamic shared memory", 32),
        ("mov.u64 %rd1, a; ld.u32 %r1, [%rd1];", "out-of-bounds", "or `cvta.shared`", 32),
        ("mov.u64 %rd1, 0; ld.global.u32 %r1, [%rd1];", "out-of-bounds", "address 0x0, which is in no array", 32),
        ("cvta.const.u64 %rd1, table; st.u32 [%rd1], 1;", "out-of-bounds", "const memory does not allow", 32),
        ("ld.global.u32 %r1, [%out+2];", "misaligned", "4 bytes at byte 2 of `out_`", 32),
        ("ld.global.v2.u32 {%r1, %r2}, [%out+4];", "misaligned", "a multiple of 8", 32),
        ("setp.gt.u32 %p1, %t, 29; @%p1 trap;", "trap", "thread 30", 2),
    ],
)
def test_faults(body, kind, words, count):
    outside = ".shared .u32 a[4]; .shared .u32 b[4]; .extern .shared .u32 dynamic[]; .const .u32 table[2];"
    with pytest.raises(ptxlab.LaunchError) as raised:
        launch(".local .u32 own[2]; st.shared.u32 [b], 0;" + body, outside)
    finding = raised.value.findings[0]
    assert (finding.kind, finding.line, finding.count) == (kind, 2, count)
    assert words in finding.message


def test_generic_addresses_may_differ_in_space_from_lane_to_lane():
    out, run = launch(
        """
        .local .u32 own; mov.u32 %r1, s; mad.lo.u32 %r1, %t, 4, %r1;
        cvt.u64.u32 %rd1, %r1; cvta.shared.u64 %rd1, %rd1;
        cvta.local.u64 %rd2, own; rem.u32 %r2, %t, 3;
        setp.eq.u32 %p1, %r2, 1; selp.b64 %rd3, %rd1, %mine, %p1; setp.eq.u32 %p1, %r2, 2; @%p1 mov.b64 %rd3, %rd2;
        st.u32 [%rd3], %g; ld.u32 %r3, [%rd3];
        isspacep.shared %p1, %rd3; @%p1 add.u32 %r3, %r3, 1000; isspacep.global %p1, %rd3; @%p1 add.u32 %r3, %r3, 5000;
        st.u32 [%mine], %r3;
        """,
        ".shared .u32 s[32];",
        grid=2,
    )
    assert (out == np.arange(64) + np.tile(np.array([5000, 1000, 0])[LANES % 3], 2)).all()
    assert not run.findings


def test_initialised_data_and_narrow_loads():
    outside = """.const .s8 grid[2][3] = {{1, -2}, {3}}; .global .f32 half = 0.5;
        .global .u64 pointer = generic(grid) + 1; .global .u32 open[] = {7, 8, 9};"""
    out, _ = launch(
        """
        ld.const.s8 %r1, [grid+1]; ld.const.u8 %r2, [grid+1]; ld.const.s8 %r3, [grid+2]; ld.const.s8 %r4, [grid+3];
        st.global.v4.u32 [%out], {%r1, %r2, %r3, %r4};
        ld.global.b32 %r1, [half]; ld.global.u64 %rd1, [pointer]; ld.s8 %r2, [%rd1]; ld.global.u32 %r3, open[2];
        st.global.v4.u32 [%out+16], {%r1, %r2, %r3, 0};
        """,
        outside,
        block=1,
        out=np.zeros(8, np.uint32),
    )
    assert out.view(np.int32).tolist() == [-2, 254, 0, 3, 0x3F000000, -2, 9, 0]


def flush(value):
    return value * 0 if abs(value) < np.finfo(np.float32).tiny else value


ATOMICS = {
    "add.u32": (np.uint32, lambda old, b, c: old + b),
    "add.u64": (np.uint64, lambda old, b, c: old + b),
    "min.s32": (np.int32, lambda old, b, c: min(old, b)),
    "max.u64": (np.uint64, lambda old, b, c: max(old, b)),
    "and.b32": (np.uint32, lambda old, b, c: old & b),
    "or.b64": (np.uint64, lambda old, b, c: old | b),
    "xor.b32": (np.uint32, lambda old, b, c: old ^ b),
    "inc.u32": (np.uint32, lambda old, b, c: 0 if old >= b else old + 1),
    "dec.u32": (np.uint32, lambda old, b, c: b if old == 0 or old > b else old - 1),
    "exch.b32": (np.uint32, lambda old, b, c: b),
    "cas.b16": (np.uint16, lambda old, b, c: c if old == b else old),
    "add.f32": (np.float32, lambda old, b, c: flush(flush(old) + flush(b))),
    "add.f64": (np.float64, lambda old, b, c: old + b),
    "add.noftz.f16": (np.float16, lambda old, b, c: old + b),
    "add.noftz.bf16": (ml_dtypes.bfloat16, lambda old, b, c: old + b),
}


@pytest.mark.parametrize("name", ATOMICS)
@settings(max_examples=8, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32), cells=st.sampled_from([1, 3, 40]))
def test_atomics_act_as_if_one_lane_at_a_time(name, seed, cells):
    dtype, rule = ATOMICS[name]
    size, threads, rng = np.dtype(dtype).itemsize, 150, np.random.default_rng(seed)
    if "f" in name.split(".")[-1]:
        scale = 3e-38 if dtype is np.float32 and seed % 2 else 1
        memory, b, c = (rng.normal(0, scale, n).astype(dtype) for n in (cells, threads, threads))
    else:
        memory, b, c = (rng.integers(-2, 4, n).astype(dtype) for n in (cells, threads, threads))
    where = (rng.integers(0, cells, threads) * rng.integers(0, 2, threads)).astype(np.uint32)
    bits = f"b{size * 8}"
    kernel = ptxlab.compile(f"""
        .entry k(.param .u64 m, .param .u64 w, .param .u64 b, .param .u64 c) {{
        .reg .b32 t, i; .reg .b64 a<4>; .reg .{bits} v<2>; mov.u32 t, %tid.x;
        ld.param.u64 a0, [m]; ld.param.u64 a1, [w]; ld.param.u64 a2, [b]; ld.param.u64 a3, [c];
        mad.wide.u32 a1, t, 4, a1; mad.wide.u32 a2, t, {size}, a2; mad.wide.u32 a3, t, {size}, a3;
        ld.global.u32 i, [a1]; mad.wide.u32 a0, i, {size}, a0; ld.global.{bits} v0, [a2]; ld.global.{bits} v1, [a3];
        atom.global.{name} v0, [a0], v0{", v1" * ("cas" in name)}; st.global.{bits} [a2], v0; }}""")
    expected, found = memory.copy(), b.copy()
    with np.errstate(all="ignore"):
        for thread, cell in enumerate(where):
            found[thread], expected[cell] = expected[cell], rule(expected[cell], b[thread], c[thread])
    kernel.launch(memory, where, b, c, grid=1, block=threads, backend="sim")
    assert memory.tobytes() == expected.tobytes()
    assert b.tobytes() == found.tobytes()


def test_packed_and_vector_atomics_and_shared_subnormals():
    out, _ = launch(
        """
        mov.b32 %r1, 0x40003C00; red.global.add.noftz.f16x2 [%out], %r1;
        mov.f32 %f1, 1.0; mov.f32 %f2, 3.0; red.global.add.v2.f32 [%out+8], {%f1, %f2};
        st.shared.u32 [s], 0; bar.sync 0; red.shared.add.f32 [s], 0f00000001; red.global.add.f32 [%out+16], 0f00000001;
        bar.sync 0; ld.shared.u32 %r1, [s]; red.global.max.u32 [%out+20], %r1;
        """,
        ".shared .u32 s;",
        check=False,
    )
    assert out[:1].view(np.float16).tolist() == [32, 64]
    assert out[2:4].view(np.float32).tolist() == [32, 96]
    assert out[4:6].tolist() == [0, 32]


def test_an_asynchronous_copy_fills_what_it_does_not_read_with_zeros():
    out, run = launch(
        """
        mov.u32 %r1, s; mad.lo.u32 %r1, %t, 4, %r1; rem.u32 %r2, %t, 5;
        cp.async.ca.shared.global [%r1], [%mine], 4, %r2; cp.async.wait_all;
        ld.shared.u32 %r3, [%r1]; st.global.u32 [%mine], %r3;
        """,
        ".shared .u32 s[32];",
        out=np.full(32, 0xFFFFFFFF, np.uint32),
    )
    assert out.tolist() == [256 ** (lane % 5) - 1 for lane in range(32)]
    assert not run.findings


@pytest.mark.parametrize(
    ("format_", "value"),
    [
        *((each, -42) for each in ("%d", "%+6d|", "%-6i|", "%06d", "%.5d", "%u", "%#x", "%#o", "%hhu", "%hX", "%c")),
        *((each, -(2**40)) for each in ("%lld", "%lu", "%llx")),
        *((each, 1234.5678) for each in ("%f", "%010.2f", "% e", "%G", "%#.0f", "%a", "%.2A", "100%% %g")),
        *((each, float("-inf")) for each in ("%f", "%08.1E")),
    ],
)
def test_printf_agrees_with_the_c_library(format_, value):
    value = 65 if format_ == "%c" else value
    word = np.array([value], "f8" if isinstance(value, float) else "i8").view("u8")[0]
    outside = f""".extern .func (.param .b32 r) vprintf(.param .b64 f, .param .b64 a);
        .global .u8 text[] = {{{", ".join(map(str, format_.encode()))}, 0}};"""
    _, run = launch(
        f"""
        .local .u64 packed; st.local.u64 [packed], {word}; cvta.global.u64 %rd1, text; cvta.local.u64 %rd2, packed;
        {{ .param .b64 f; .param .b64 a; .param .b32 r; st.param.b64 [f], %rd1; st.param.b64 [a], %rd2;
        call (r), vprintf, (f, a); }}
        """,
        outside,
        block=1,
    )
    expected = ctypes.create_string_buffer(99)
    argument = ctypes.c_double(value) if isinstance(value, float) else ctypes.c_longlong(value)
    ctypes.CDLL(None).snprintf(expected, 99, format_.encode(), argument)
    assert run.stdout == expected.value.decode()


def test_alloca_gives_each_thread_its_own_bytes_until_they_are_restored():
    body = """
        stacksave.u64 %rd5; cvt.u64.u32 %rd1, %t; add.u64 %rd1, %rd1, BYTES;
        alloca.u64 %rd2, %rd1; alloca.u64 %rd3, 4, 16; st.local.u32 [%rd2], %t; st.local.u32 [%rd3], 100;
        ld.local.u32 %r1, [%rd2]; ld.local.u32 %r2, [%rd3]; add.u32 %r1, %r1, %r2;
        stackrestore.u64 %rd5; alloca.u64 %rd4, 4; setp.eq.u64 %p1, %rd4, %rd2; @%p1 st.global.u32 [%mine], %r1;
    """
    assert (launch(body.replace("BYTES", "4"))[0] == LANES + 100).all()
    with pytest.raises(ptxlab.LaunchError, match="overflows its stack"):
        launch(body.replace("BYTES", "5000"))
