"""The checker against ptxas, and what it says."""

import pytest

from ptxlab.base.errors import CompileError
from ptxlab.ptx import TYPES, check, parse, table
from ptxlab.ptx.checker import operand_problem
from tests.support.cuda_tools import run_ptxas
from tests.support.ptx_mutations import compare

HEADER = ".version 8.5 .target sm_80 .address_size 64\n"
REGISTERS = ".reg .pred %p<3>; .reg .b16 %h<3>; .reg .u32 %r<3>; .reg .u64 %rd<3>; .reg .f32 %f<3>; .reg .f64 %fd<3>;"


def kernel(line, header=HEADER):
    """`line` is line 3."""
    return f"{header}.entry k(.param .u64 x) {{ {REGISTERS} .shared .b32 tile[4];\n{line}\nret; }}"


def warnings_of(text, arch=None):
    return check(parse(text), text, arch)


def error_of(text, arch=None):
    with pytest.raises(CompileError) as caught:
        warnings_of(text, arch)
    return caught.value


def test_seeded_mutations_get_the_verdict_of_ptxas():
    total, only_ours, only_theirs = compare(3000, seed=0)
    assert not only_ours
    assert len(only_theirs) <= total / 100, only_theirs


# What other emitters get wrong: the wrong line, what we must say, and the right line.
TRAPS = [
    ("cvt.rn.f32.f16 %f1, %h1;", "takes no .rn", "cvt.f32.f16 %f1, %h1;"),
    ("cvt.rn.f64.f32 %fd1, %f1;", "takes no .rn", "cvt.f64.f32 %fd1, %f1;"),
    ("cvt.f16.s8 %h1, %h2;", "needs .rn", "cvt.rn.f16.s8 %h1, %h2;"),
    (".reg .bf16 b;", "declare it .b16", ".reg .b16 b;"),
    ("ld.global.f16 %h1, [%rd1];", "`ld.global.b16`", "ld.global.b16 %h1, [%rd1];"),
    ("cvt.rn.bf16.s32 %h1, %r1;", "needs sm_90", "cvt.rn.f32.s32 %f1, %r1; cvt.rn.bf16.f32 %h1, %f1;"),
    ("atom.add.noftz.bf16 %h1, [%rd1], %h2;", "needs sm_90", "atom.cas.b16 %h1, [%rd1], %h2, %h0;"),
    ("shfl.sync.down.b64 %rd1, %rd1, 1, 31, -1;", "mov.b64 {lo, hi}", "shfl.sync.down.b32 %r1, %r1, 1, 31, -1;"),
    ("mov.u32 %r1, {%h0, %h1};", "`mov.b32`", "mov.b32 %r1, {%h0, %h1};"),
    ("atom.add.s64 %rd1, [%rd1], 1;", "`atom.add.u64`", "atom.add.u64 %rd1, [%rd1], 1;"),
    ("atom.and.u32 %r1, [%rd1], 1;", "`atom.and.b32`", "atom.and.b32 %r1, [%rd1], 1;"),
    ("atom.exch.f32 %f1, [%rd1], %f2;", "`atom.exch.b32`", "atom.exch.b32 %f1, [%rd1], %f2;"),
    ("atom.add.f16 %h1, [%rd1], %h2;", "`atom.add.noftz.f16`", "atom.add.noftz.f16 %h1, [%rd1], %h2;"),
    ("atom.sub.u32 %r1, [%rd1], 1;", "add the negated", "atom.add.u32 %r1, [%rd1], -1;"),
    ("atom.min.f32 %f1, [%rd1], %f2;", "`atom.cas.b32`", "atom.cas.b32 %f1, [%rd1], %f2, %f0;"),
    ("mul.s32 %r1, %r1, 2;", "needs .lo", "mul.lo.s32 %r1, %r1, 2;"),
    ("div.f32 %f1, %f1, %f2;", "needs .rn", "div.rn.f32 %f1, %f1, %f2;"),
    ("add.f32 %f1, %f1, 1;", "write `1.0`", "add.f32 %f1, %f1, 0f3F800000;"),
    ("add.f16 %h1, %h1, 1.0;", "into a register", "mov.b16 %h2, 0x3C00; add.f16 %h1, %h1, %h2;"),
    ("mov.b8 %h1, 1;", "`mov.b16`", "mov.b16 %h1, 1;"),
    ("add.u8 %h1, %h1, 1;", "`add.u16`", "add.u16 %h1, %h1, 1;"),
    *(
        (f".reg .b32 {name};", "reserved", f".reg .b32 {name}1;")
        for name in ("WARP_SZ", "_", "function_name", "inlined_at")
    ),
]

MISTAKES = [
    (
        "add.f32 %f1, %r1, %f2;",
        "`%r1` in `add.f32` is .u32, but must be .b32 or .f32; convert it with `cvt.rn.f32.u32`",
    ),
    ("add.u64 %rd1, %rd1, %r1;", "`cvt.u64.u32`"),
    ("add.u32 %r1, %r1;", "takes 3 operands, not 2: `add.u32 d, a, b;`"),
    ("add.u32 %r3, %r1, 1;", "`%r<3>` on line 2 stops before `%r3`"),
    ("add.u32 %r1, %tid.x, 1;", "`mov.u32 %r1, %tid.x;`"),
    ("add.u32 1, %r1, 1;", "must be a register"),
    ("add.u32 %r1, [%rd1], 1;", "load it with `ld`"),
    ("addd.u32 %r1, %r1, 1;", "did you mean `add`?"),
    ("mov.u32 %r1, %tid;", "`%tid.x`"),
    ("mov.u32 %r1, %tidd.x;", "did you mean `%tid`?"),
    ("mov.u32 %r1, threadIdx.x;", "in PTX it is `%tid`"),
    ("mov.u32 %tid.x, 1;", "is a special register"),
    ("mov.u32 %r1, %cluster_ctarank;", "needs sm_90 or later, but the target is sm_80"),
    ("@%r1 ret;", "must be a .pred"),
    ("done: bra dne;", "did you mean `done`?"),
    ("bra inner; { inner: ret; }", "no label `inner`"),
    ("a: a: ret;", "already on line 3"),
    ("ld.global.u32 %r1, %rd1;", "`[%rd1]`"),
    ("ld.global.u32 %r1, [%r1];", "too narrow"),
    ("ld.global.u32 %r1, [tile];", "use .shared, not .global"),
    ("ld.u64 %rd1, [x];", "use .param"),
    ("st.param.u64 [x], 1;", "cannot be written"),
    ("ld.global.v2.u32 {%r1, %rd1}, [%rd1];", "different widths"),
    ("ld.global.v2.u32 %r1, [%rd1];", "a vector of 2"),
    ("bar.sync 16;", "0 to 15"),
    ("bar.sync 0, 33;", "multiple of 32"),
    ("shfl.up.b32 %r1, %r1, 1, 0;", "`shfl.sync`"),
    ("cp.async.cg.shared.global [%r1], [%rd1], 8;", "must be 16"),
    (".reg .b32 %r1;", "already declared on line 2"),
    (".reg .b32 t7, t2, t<3>;", "already declared on line 3"),
    (".shared .b32 s[];", "`.extern .shared`"),
    (".shared .align 3 .b32 s;", "power of two"),
    (".shared .b32 s = 1;", "initial value"),
    (".global .b32 g[2] = {1, 2, 3};", "room for 2"),
    ("call missing;", "not declared"),
    (".func f(.reg .u32 a); call f, (tile);", "must be a whole register, a constant or a .param variable"),
    ("vadd.u32.u32.u32 %r1, %r1.h2, %r2;", "must pick .b0 to .b3"),
    ("vadd.u32.u32.u32 %r1.b0, %r1, %r2;", "whole register"),
    ("vadd2.u32.u32.u32 %r1, %r1.h1, %r2, %r2;", "two of the halves"),
    ("vadd4.u32.u32.u32 %r1.b01, %r1, %r2, %r2;", "falling order"),
    ("vmad.s32.s32.s32 %r1, -%r1, %r2, -%r2;", "not both"),
]


@pytest.mark.parametrize(("wrong", "advice"), [*(row[:2] for row in TRAPS), *MISTAKES])
def test_a_mistake_is_reported_at_its_line_with_the_fix(wrong, advice):
    assert run_ptxas(kernel(wrong), "sm_80").returncode != 0
    error = error_of(kernel(wrong))
    assert error.line == 3
    assert advice in error.message


def test_the_right_forms_of_the_traps_pass_both():
    text = kernel("\n".join(right for _, _, right in TRAPS))
    assert run_ptxas(text, "sm_80").returncode == 0
    assert warnings_of(text) == []


def test_the_caret_is_under_the_operand():
    assert str(error_of(kernel("  add.f32 %f1, %f2, %r1;"))).splitlines()[1:] == [
        "  3 |   add.f32 %f1, %f2, %r1;",
        "    |                     ^",
    ]


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("add.f64 %fd1, %fd1, 0f3F800000;", "32-bit pattern, so it is not 1.0"),
        (".reg .b32 %tid;", "hides the special register"),
        ("txq.num_mipmap_levels.b32 %r1, [%rd1];", "a form of texture instruction"),
        ("add.sat.sat.s32 %r1, %r1, 1;", "as `add.sat.s32`"),
        ("movmatrix.sync.aligned.m8n8.trans.b16.u4 %r1, %r2;", "one type too many"),
        ("addc.u16 %h1, %h1, 1;", "does not describe"),
        ("ld.v2.f32 {%r1, %r2}, [%rd1];", "ptxas lets this pass"),
    ],
)
def test_what_ptxas_accepts_gets_a_warning_at_most(line, warning):
    assert run_ptxas(kernel(line), "sm_80").returncode == 0
    first = warnings_of(kernel(line))[0]
    assert first.line == 3
    assert warning in first.message


def test_an_unknown_instruction_is_warned_of_once():
    assert [each.line for each in warnings_of(kernel("zorkify.b32 %r1;\nzorkify.b32 %r2;"))] == [3]


def test_a_version_newer_than_the_table_may_have_new_forms():
    header = ".version 9.5 .target sm_130 .address_size 64\n"
    assert "not a form that ptxlab knows" in warnings_of(kernel("add.u8x4 %r1, %r1, %r2;", header))[0].message


def test_features_name_what_they_need_and_what_was_given():
    text = kernel("redux.sync.add.u32 %r1, %r1, -1;")
    assert error_of(text, "sm_75").message == "`redux.sync.add.u32` needs sm_80 or later, but the target is sm_75"
    assert "newer than sm_75" in error_of(kernel(""), "sm_75").message
    old = kernel("cvt.f32.bf16 %f1, %h1;").replace("8.5", "7.0")
    assert error_of(old).message == "`cvt.f32.bf16` needs `.version 7.1` or later, but this is `.version 7.0`"


FUNCTION = ".func (.reg .u32 r) f(.reg .u32 a) { ret; }"
MODULES = [
    *(
        f"{HEADER}{FUNCTION} .entry k() {{ {REGISTERS} {call} }}"
        for call in (
            "call.uni (%r1), f, (%r2);",
            "call (%r1), f, (7);",
            "call (%r1), f;",
            "call f, (%r1);",
            "call (%r1), f, (%rd1);",
            "mov.u64 %rd1, f; t: .calltargets f; call (%r1), %rd1, (%r2), t;",
            "t: .callprototype _ (); call %rd1, t;",
            "call %rd1;",
            "call k;",
            ".extern .func g();",
            "t: .branchtargets a<2>; brx.idx %r1, t; a0: a1: ret;",
            "t: .branchtargets nowhere; brx.idx %r1, t;",
            "{ .reg .f32 %r1; add.f32 %r1, %r1, 1.0; } add.u32 %r01, %r1, 1;",
            ".reg .v2 .u32 v<2>; mov.u32 v1.g, %tid .x; mov.b64 %rd1, v1; st.v2.u32 [%rd1], v0;",
            ".local .b32 a[4]; ld.local.b32 %r1, a[%r2+1]; mov.u64 %rd1, a[2]; st.local.b32 [8], 1;",
        )
    ),
    *(
        f"{HEADER}{items} .entry k() {{ ret; }}"
        for items in (
            ".func f(); .func f() { ret; }",
            ".func (.reg .b32 a, .reg .b32 b) f() { ret; } .entry j() { .reg .b32 r<2>; call (r0, r1), f; }",
            ".func f() { ret; } .func f() { ret; }",
            ".global .b32 a; .global .b32 a;",
            ".extern .shared .b32 a[]; .extern .shared .b32 a[];",
            ".global .v2 .u32 a[][1] = {{{1, 2}}}; .global .u64 p = generic(a)+4;",
            ".global .u32 a[2][2] = {1, 2, 3, 4};",
            ".global .f32 a = 1;",
            ".global .u64 a = later; .global .u32 later;",
            ".reg .b32 a;",
            ".entry A7() { ret; }",
            ".entry j(.reg .b32 a) { ret; }",
            ".entry j() .maxntid 32 .reqntid 32 { ret; }",
            ".func (.param .b32 r) f() { .reg .b32 a; ld.param.b32 a, [r]; }",
        )
    ),
    *(
        f"{header} .entry k() {{ .reg .f32 a; {line} }}"
        for header, line in (
            (".version 1.4 .target sm_13", "add.f32 a, a, a;"),
            (".version 3.0 .target sm_20 .address_size 64", "mad.f32 a, a, a, a;"),
            (".version 6.5 .target sm_30 .address_size 64", "shfl.up.b32 a, a, 1, 0;"),
            (".version 6.0 .target sm_75 .address_size 64", ""),
            (".version 7.9 .target sm_75 .address_size 64", ""),
            (".version 8.5 .target sm_77 .address_size 64", ""),
            (".version 8.5 .target sm_75 .address_size 32", ""),
            (".version 7.8 .target sm_90 .address_size 64", ".reg .b16 h; cvt.rn.satfinite.e4m3x2.f32 h, a, a;"),
            (".version 7.8 .target sm_89 .address_size 64", ".reg .b16 h; cvt.rn.satfinite.e4m3x2.f32 h, a, a;"),
            (".version 8.8 .target sm_100 .address_size 64", ".reg .b16 h; min.f32 a, a, a, a; add.f32.f16 a, h, a;"),
            (".version 8.8 .target sm_90 .address_size 64", "min.f32 a, a, a, a;"),
        )
    ),
]


@pytest.mark.parametrize("text", MODULES, ids=range(len(MODULES)))
def test_modules_get_the_verdict_of_ptxas(text):
    result = run_ptxas(text, "sm_100")
    if result.returncode == 0:
        warnings_of(text)
    else:
        assert error_of(text).line


def test_operand_problem_for_the_builder():
    destination, address = table.signatures("ld", ("global", "u16"))[0].slots
    assert operand_problem(destination, TYPES["s64"]) is None
    assert operand_problem(destination, TYPES["bf16"]) is None
    assert "or wider" in operand_problem(destination, TYPES["f32"])
    assert "an address is an integer" in operand_problem(address, TYPES["f64"])
