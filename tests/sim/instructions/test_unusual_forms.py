"""Legal PTX that compilers seldom write. Each body leaves its answer in `%r1`; `%t` is 0 to 3."""

import numpy as np
import pytest

import ptxlab
from tests.support.cuda_tools import assert_assembles
from tests.support.plain_ptx import launch, source_of

CASES = {
    "vector register": (
        "",
        ".reg .v2 .u32 v, w; mov.u32 v.x, %t; mov.u32 v.g, 5; mov.v2.u32 w, v; add.u32 %r1, w.r, w.y;",
        [5, 6, 7, 8],
    ),
    "vector argument and result": (
        ".func (.reg .v2 .u32 r) swap(.reg .v2 .u32 a) { mov.u32 r.x, a.y; mov.u32 r.y, a.x; }",
        ".reg .v2 .u32 v; mov.v2.u32 v, {9, %t}; call (v), swap, (v); sub.u32 %r1, v.y, v.x;",
        [9, 8, 7, 6],
    ),
    "register into a .param, and an immediate": (
        ".func (.param .u32 r) plus(.param .u32 a, .param .u32 b) { .reg .u32 x, y; ld.param.u32 x, [a]; "
        "ld.param.u32 y, [b]; add.u32 x, x, y; st.param.u32 [r], x; ret; }",
        "call (%r1), plus, (%t, 10);",
        [10, 11, 12, 13],
    ),
    ".param into a register": (
        ".func (.reg .u32 r) twice(.reg .u32 a) { add.u32 r, a, a; }",
        "{ .param .u32 a; .param .u32 r; st.param.u32 [a], %t; call (r), twice, (a); ld.param.u32 %r1, [r]; }",
        [0, 2, 4, 6],
    ),
    "address of a function's parameter": (
        ".func (.reg .u32 r) second(.param .align 4 .b8 s[8]) { .reg .u64 a; mov.u64 a, s; ld.local.u32 r, [a+4]; }",
        "{ .param .align 4 .b8 s[8]; st.param.u32 [s+4], %t; call (%r1), second, (s); }",
        [0, 1, 2, 3],
    ),
    "address of a kernel parameter": (
        "",
        "mov.u64 %rd1, out_; ld.param.u64 %rd2, [%rd1]; cvta.param.u64 %rd3, %rd1; ld.u64 %rd3, [%rd3]; "
        "setp.eq.u64 %p1, %rd2, %out; setp.eq.and.u64 %p1, %rd3, %out, %p1; selp.u32 %r1, 1, 0, %p1;",
        [1] * 4,
    ),
    "exit inside a function": (
        ".func quit(.reg .u32 a) { .reg .pred p; setp.eq.u32 p, a, 2; @p exit; }",
        "call quit, (%t); bar.sync 0; mov.u32 %r1, 7;",
        [7, 7, 0, 7],
    ),
    "table of functions": (
        ".func (.reg .u32 r) one() { mov.u32 r, 1; } .func (.reg .u32 r) two() { mov.u32 r, 2; } "
        ".global .u64 table[] = {one, two};",
        "and.b32 %r2, %t, 1; ld.global.u64 %rd1, table[%r2]; call (%r1), %rd1, table;",
        [1, 2, 1, 2],
    ),
    "shared variable inside a function": (
        ".func (.reg .u32 r) pass(.reg .u32 a) { .shared .u32 s[4]; .reg .u32 i; st.shared.u32 s[a], a; bar.sync 0; "
        "xor.b32 i, a, 1; ld.shared.u32 r, s[i]; }",
        "call (%r1), pass, (%t);",
        [1, 0, 3, 2],
    ),
    "generic access by name": (
        "",
        ".local .align 8 .b8 own[8]; st.u32 [own+4], %t; ld.local.u8 %r1, [own+4];",
        [0, 1, 2, 3],
    ),
    "bytes into wider registers": (
        ".const .align 4 .s8 c[4] = {1, -2, 3, 4};",
        "ld.const.v4.s8 {%h1, %h2, _, %h3}, [c]; add.s16 %h1, %h2, %h3; cvt.s32.s8 %r1, %h1;",
        [2] * 4,
    ),
    "symbol plus offset": (".global .u32 g[2] = {4, 5};", "mov.u64 %rd1, g+4; ld.global.u32 %r1, [%rd1];", [5] * 4),
    "16-bit special register, and WARP_SZ": (
        "",
        "mov.u16 %h1, %tid.x; cvt.u32.u16 %r1, %h1; add.u32 %r1, %r1, WARP_SZ;",
        [32, 33, 34, 35],
    ),
    "whole special vector": ("", "mov.v4.u32 {%r1, %r2, %r3, %r4}, %ntid; add.u32 %r1, %r1, %r2;", [5] * 4),
    "guarded carry": (
        "",
        "add.cc.u32 %r2, 0, 0; setp.eq.u32 %p1, %t, 2; @%p1 add.cc.u32 %r2, %t, -1; addc.u32 %r1, 0, 0;",
        [0, 0, 1, 0],
    ),
    "128 bits": (
        ".global .align 16 .b8 g[16];",
        ".reg .b128 q, old; cvt.u64.u32 %rd1, %t; mov.b128 q, {%out, %rd1}; atom.global.exch.b128 old, [g], q; "
        "mov.b128 {%rd2, %rd3}, old; cvt.u32.u64 %r1, %rd3;",
        [0, 0, 1, 2],
    ),
    "128-bit register as a wider operand": (
        "",
        ".reg .b128 q; mov.u32 %r2, -2; st.u32 [%mine], %r2; ld.s32 q, [%mine]; mov.b128 {%r2, %r2, %r2, %r3}, q; "
        "cvt.u32.u8 %r1, q; sub.u32 %r1, %r1, %r3;",
        [255] * 4,
    ),
    "parameter of any length": (
        ".func (.reg .u32 r) third(.param .align 4 .b8 s[]) { ld.param.u32 r, [s+8]; }",
        "{ .param .align 4 .b8 s[12]; st.param.u32 [s+8], %t; call (%r1), third, (s); }",
        [0, 1, 2, 3],
    ),
    "vectors for wide registers": (
        ".func (.reg .b64 r) pass(.reg .b64 a) { mov.b64 r, a; }",
        ".reg .v2 .u32 v, w; mov.v2.u32 v, {9, %t}; call (w), pass, (v); sub.u32 %r1, w.x, w.y;",
        [9, 8, 7, 6],
    ),
    "alias": (
        ".func (.reg .u32 r) one() { mov.u32 r, 1; } .func (.reg .u32 r) uno(); .alias uno, one;",
        "call (%r1), uno;",
        [1] * 4,
    ),
    "length 0": (".global .u32 g[0] = {1, 2, 3};", "ld.global.u32 %r1, [g+8];", [3] * 4),
    "range of variables, and .extern after a definition": (
        ".global .u32 z<3>; .visible .global .u32 g = 5; .extern .global .u32 g;",
        "ld.global.u32 %r1, [g]; ld.global.u32 %r2, [z2]; add.u32 %r1, %r1, %r2;",
        [5] * 4,
    ),
    "initialiser in a scope": (
        "",
        "{ .global .u32 g = 6; } { .global .u32 g = 5; .global .u64 p = g; ld.global.u64 %rd1, [p]; } "
        "ld.global.u32 %r1, [%rd1];",
        [5] * 4,
    ),
    "16-bit special vector": ("", "mov.v4.u16 {%h1, %h2, %h3, %h4}, %tid; cvt.u32.u16 %r1, %h1;", [0, 1, 2, 3]),
    "nothing to wait for": (
        "",
        "griddepcontrol.wait; fence.proxy.async; fence.mbarrier_init.release.cluster; mov.u32 %r1, 1;",
        [1] * 4,
    ),
    "large alignment": (
        ".global .align 4096 .b8 a[4]; .global .align 4096 .b8 b[4];",
        "mov.u64 %rd1, a; mov.u64 %rd2, b; or.b64 %rd1, %rd1, %rd2; cvt.u32.u64 %r1, %rd1; and.b32 %r1, %r1, 4095;",
        [0] * 4,
    ),
    "one shuffle spelled two ways": (
        "",
        "setp.lt.u32 %p1, %t, 2; @%p1 shfl.sync.bfly.b32 %r1, %t, 2, 31, 15; "
        "@!%p1 shfl.bfly.sync.b32 %r1, %t, 2, 31, 15;",
        [2, 3, 0, 1],
    ),
    "a name hidden by a scope": ("", "mov.u32 %r1, %t; { .reg .u32 %r1; mov.u32 %r1, 9; }", [0, 1, 2, 3]),
    "the clock goes forward": (
        "",
        "mov.u32 %r2, %clock; mov.u32 %r3, %clock; set.lt.u32.u32 %r1, %r2, %r3;",
        [2**32 - 1] * 4,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_form(name):
    outside, body, expected = CASES[name]
    body += "\nst.global.u32 [%mine], %r1;"
    assert_assembles(source_of(body, outside))
    out, run = launch(body, outside, block=4)
    assert out.tolist() == expected
    assert not run.findings


def run_for(header, body, words, outside=""):
    """`body` finds `words` in `%r0`, `%r1`, ... and leaves its answer in `%r0`."""
    loads = " ".join(f"ld.global.u32 %r{n}, [%data+{4 * n}];" for n in range(len(words)))
    source = (
        f"{header} {outside} .entry k(.param .u64 data) {{ .reg .b32 %r<9>; .reg .b64 %data, %rd; "
        f"ld.param.u64 %data, [data]; {loads} {body} st.global.u32 [%data], %r0; }}"
    )
    assert_assembles(source, "sm_100")
    data = np.array(words, np.uint32)
    ptxlab.compile(source).launch(data, grid=1, block=1, backend="sim")
    return data[0]


@pytest.mark.parametrize(
    ("header", "body", "words", "expected"),
    [
        (".version 3.0 .target sm_20", "mad.f32 %r0, %r0, %r1, %r0;", [3, 0x4000_0000], 9),
        (".version 2.3 .target sm_13", "mad.f32 %r0, %r0, %r1, %r0;", [3, 0x4000_0000], 0),
        (".version 2.3 .target sm_13", "add.f32 %r0, %r0, %r0;", [3], 0),
        (".version 8.8 .target sm_100", "ld.v8.b32 {_, _, _, _, _, _, _, %r0}, [%data];", range(8), 7),
        (".version 8.8 .target sm_100", "max.abs.f32 %r0, %r0, %r1, %r2;", [1, 2, 0x8000_0003], 3),
        (
            ".version 8.6 .target sm_100",
            "mov.b64 %rd, {%r0, %r1}; add.f32x2 %rd, %rd, %rd; mov.b64 {_, %r0}, %rd;",
            [1, 2],
            4,
        ),
    ],
)
def test_old_and_new_targets(header, body, words, expected):
    assert run_for(header, body, words) == expected


def test_a_register_outside_any_function_is_refused():
    with pytest.raises(ptxlab.BackendError, match=r"`shared_by_all`.* not simulated"):
        run_for(".version 2.3 .target sm_20", "mov.u32 shared_by_all, 1;", [0], ".reg .u32 shared_by_all;")


def test_printing_counts_bytes():
    text = ", ".join(map(str, "é%c%c\0".encode()))
    outside = f".extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b); .global .u8 f[] = {{{text}}};"
    body = ".global .u32 a[] = {0xC3, 0xBC}; mov.u64 %rd1, f; mov.u64 %rd2, a; call (%r1), vprintf, (%rd1, %rd2);"
    assert launch(body, outside, block=1)[1].stdout == "éü"


def test_the_null_that_ends_a_c_string():
    assert ptxlab.compile(".entry k() { }\n\0").launch(grid=1, block=1, backend="sim").checked


def test_a_kernel_with_nothing_in_it():
    assert ptxlab.compile(".entry k() { }").launch(grid=3, block=5, backend="sim").checked


@pytest.mark.parametrize(("move", "register"), [("mov.u32", "%r"), ("mov.u64", "%rd"), ("cvta.shared.u64", "%rd")])
def test_a_commit_with_no_state_space_takes_either_kind_of_address(move, register):
    kernel = ptxlab.compile(f""".entry k() {{ .shared .b64 done; .reg .b64 %rd; .reg .b32 %r; .reg .pred %p;
        mbarrier.init.shared.b64 [done], 1; {move} {register}, done;
        tcgen05.commit.cta_group::1.mbarrier::arrive::one.b64 [{register}];
        WAIT: mbarrier.try_wait.parity.shared.b64 %p, [done], 0; @!%p bra WAIT; }}""")
    assert not kernel.launch(grid=1, block=1, backend="sim").findings


@pytest.mark.parametrize(("move", "severities"), [("mov", []), ("cvta.shared", ["warning"])])
def test_an_allocation_of_tensor_memory_survives_a_generic_address(move, severities, recwarn):
    kernel = ptxlab.compile(f""".entry k() {{ .shared .b32 slot; .reg .b64 %at; .reg .b32 %first;
        {move}.u64 %at, slot; tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%at], 32;
        bar.sync 0; ld.shared.b32 %first, [slot]; tcgen05.dealloc.cta_group::1.sync.aligned.b32 %first, 32; }}""")
    findings = kernel.launch(grid=1, block=32, backend="sim").findings
    assert [each.severity for each in findings] == severities
    assert all("`cvta.to.shared`" in each.message for each in findings)
