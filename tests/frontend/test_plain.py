import contextlib

import numpy as np
import pytest

import ptxlab
from ptxlab.frontend import is_ptx
from ptxlab.ptx.symbols import cpp_name
from tests.support.cuda_tools import ROOT, assert_assembles, run_ptxas
from tests.support.kernels import example, run_cell, trial


def entry(params, body, directives=""):
    registers = ".reg .pred %p<3>; .reg .b32 %r<9>; .reg .f32 %f<9>; .reg .b64 %rd<9>;"
    return f".entry k({params}) {directives}\n{{\n{registers}\n{body}\nret;\n}}"


def uses(source):
    flags = ("loaded", "stored", "atomic", "address_taken", "bounds_index")
    params = ptxlab.compile(source).params
    return [" ".join([p.kind, str(p.type), *(flag for flag in flags if getattr(p, flag))]) for p in params]


STORE = entry(".param .u64 y, .param .u32 v", "ld.param.u64 %rd1, [y]; ld.param.u32 %r1, [v]; st.u32 [%rd1], %r1;")


@pytest.mark.parametrize(
    ("source", "ptx"),
    [
        ("// by hand\n.version 7.0", True),
        ("/* a\nb */ .visible .entry k() {}", True),
        ("\n  .entry k() {}", True),
        ('# .entry\ndef k():\n    asm("""\n.reg .b32 t;\n""")', False),
        ("// not Python\ndef k():\n    pass", False),
    ],
)
def test_the_language_is_told_by_content(source, ptx):
    assert is_ptx(source) == ptx


def test_a_bare_entry_with_accents_assembles():
    assert_assembles(ptxlab.compile(f"// caf\u00e9\n{STORE}").ptx)


def test_errors_keep_their_place_on_the_line_that_takes_the_header():
    source = ".entry k() { mov.u32 %r1, 0; }"
    with pytest.raises(ptxlab.CompileError) as caught:
        ptxlab.compile(source)
    assert caught.value.line == 1 and source[caught.value.column - 1 :].startswith(("mov", "%r1"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("saxpy", ["array f32 loaded stored", "array f32 loaded", "scalar f32", "scalar s32 bounds_index"]),
        ("histogram", ["array u32 atomic", "array u8 loaded", "scalar s32 bounds_index"]),
        ("matmul", ["array f32 stored", "array f32 loaded", "array f32 loaded", *["scalar s32"] * 3]),
    ],
)
def test_what_the_builders_ptx_shows_of_its_parameters(name, expected):
    source = example(name).ptx
    assert uses(source) == expected
    assert not run_cell(source, "--block 16,16" if name == "matmul" else "").failed


def test_a_register_that_is_used_again_does_not_mix_up_the_arrays():
    body = """ld.param.u64 %rd1, [x]; ld.global.f32 %f1, [%rd1]; bra NEXT;
              NEXT: ld.param.u64 %rd1, [y]; st.global.f32 [%rd1], %f1;"""
    assert uses(entry(".param .u64 x, .param .u64 y", body)) == ["array f32 loaded", "array f32 stored"]


def test_pointers_swapped_in_a_loop_are_both_loaded_and_stored():
    body = """ld.param.u64 %rd1, [x]; ld.param.u64 %rd2, [y];
              LOOP: ld.global.u32 %r1, [%rd1]; st.global.u32 [%rd2], %r1;
              mov.b64 %rd3, %rd1; mov.b64 %rd1, %rd2; mov.b64 %rd2, %rd3; setp.eq.u32 %p1, %r1, 0; @%p1 bra LOOP;"""
    assert uses(entry(".param .u64 x, .param .u64 y", body)) == ["array u32 loaded stored"] * 2


def test_floats_moved_as_bits_are_known_by_their_use():
    body = """ld.param.b64 %rd1, [x]; ld.param.b64 %rd2, [y]; ld.param.b32 %r2, [a];
              ld.global.b32 %r1, [%rd1]; mul.f32 %r3, %r1, %r2; st.global.b32 [%rd2], %r3;"""
    source = entry(".param .b64 x, .param .b64 y, .param .b32 a", body)
    assert uses(source) == ["array f32 loaded", "array f32 stored", "scalar f32"]
    assert run_cell(source, '--block 1 --args "x=[3], a=2"').arrays["y"][0] == 6


def test_a_pointer_that_shows_no_type_asks_for_args():
    source = entry(".param .u64 y, .param .u64 scratch", "ld.param.u64 %rd1, [y]; cvta.to.global.u64 %rd2, %rd1;")
    assert '--args "y=' in str(run_cell(source).error)
    assert not run_cell(source, '--args "np.zeros(3, np.int8)"').failed


def test_tritons_ptx_runs_with_no_flags():
    report = run_cell((ROOT / "tests/corpus/triton/vector_add.ptx").read_text())
    out, x, y = report.arrays.values()
    assert not report.failed and out.any() and np.array_equal(out, x + y)


def test_extents_follow_the_arrays_given_and_the_arrays_the_extent():
    source = example("saxpy").ptx
    y, x, a, n = (param.name for param in ptxlab.compile(source).params)
    for args, length in ((f"{x}=np.arange(1000)", 1000), (f"{n}=300", 300), (f"{a}=3", 64)):
        report = run_cell(source, f'--args "{args}" --expect "{y}={a}*{x}+{y}"')
        assert not report.failed and report.arrays[y].shape == (length,)


def test_any_dtype_and_either_sign_go_to_plain_ptx():
    kernel, y = ptxlab.compile(STORE), np.zeros((1, 2), np.int16)
    kernel.launch(y, -2, block=1)
    assert y.tolist() == [[-2, -1]]
    for args, message in (((y,), "`v` is missing"), ((y, y), "`v` is a scalar"), ((y, 2**32), "out of range")):
        with pytest.raises(ptxlab.ArgumentError, match=message):
            kernel.launch(*args)
    with pytest.raises(ptxlab.ArgumentError, match="read-only"):
        kernel.launch(np.frombuffer(bytes(4), np.uint32), 1)


@pytest.mark.parametrize("order", "<>")
def test_a_structured_scalar_goes_as_its_bytes(order):
    body = "ld.param.u64 %rd1, [y]; ld.param.f32 %f1, [s+4]; st.f32 [%rd1], %f1;"
    kernel, y = ptxlab.compile(entry(".param .u64 y, .param .align 4 .b8 s[8]", body)), np.zeros(1, np.float32)
    fields = [("tag", "u1"), ("value", f"{order}f4")]
    kernel.launch(y, np.array((1, 2.5), np.dtype(fields, align=True))[()])
    assert y[0] == 2.5
    with pytest.raises(ptxlab.ArgumentError, match=r"8 bytes, and got 5.*align=True"):
        kernel.launch(y, np.array((1, 2.5), fields)[()])


def test_reqntid_and_maxntid():
    required, bounded = (STORE.replace(") \n", f") {text}\n") for text in (".reqntid 32, 2", ".maxntid 48, 1, 1"))
    assert (trial(required).setup().block, trial(bounded).setup().block) == ((32, 2, 1), (48, 1, 1))
    assert ".reqntid demands 32x2" in str(run_cell(required, "--block 64").error)
    assert ".maxntid allows 48" in str(run_cell(bounded, "--block 64").error)


@pytest.mark.parametrize("target", ["sm_90", "sm_90a"])
@pytest.mark.parametrize("size", [49152, 49153, 232449])
def test_static_shared_memory_stops_where_ptxas_stops(target, size):
    body = f".shared .b8 s[{size}]; mov.u32 %r1, %tid.x; st.volatile.shared.u8 [s], %r1;"
    source = f".version 8.0 .target {target} .address_size 64 {entry('', body)}"
    with contextlib.nullcontext() if run_ptxas(source, target).returncode == 0 else pytest.raises(ptxlab.CompileError):
        ptxlab.compile(source)


def test_a_finding_names_its_own_line_and_that_of_loc():
    source = entry("", ".loc 1 12 3\ntrap;") + '\n.file 1 "/home/me/model.py"'
    finding = run_cell(source).findings[0]
    assert (finding.kind, finding.line, finding.ptx_line) == ("trap", 5, 5)
    assert finding.message.endswith("(from model.py:12)")


@pytest.mark.parametrize(
    ("symbol", "name"),
    [("_Z5saxpyPfS_fi", "saxpy"), ("_ZN2my5inner4fillIfEEvPT_", "fill"), ("_Z1k4Pair", "k"), ("_Zap", "_Zap")],
)
def test_demangle(symbol, name):
    assert cpp_name(symbol).name == name


def test_a_small_extent_shortens_the_arrays_that_threads_index():
    saxpy, histogram = example("saxpy").ptx, example("histogram").ptx
    for args in ("n=5", "x=range(5)"):
        report = run_cell(saxpy, f"--args {args} --expect y=a*x+y")
        assert not report.failed and report.arrays["y"].shape == (5,)
    report = run_cell(histogram, "--args n=5")
    assert not report.failed and [len(array) for array in report.arrays.values()] == [64, 5]


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_numpys_default_dtypes_are_not_read_as_narrower_floats(dtype):
    kernel, y, x = ptxlab.compile(example("saxpy").ptx), np.zeros(2, np.float32), np.ones(2, dtype)
    with pytest.raises(ptxlab.ArgumentError, match=r"`x` as f32.*astype\(np.float32\)"):
        kernel.launch(y, x, 1, 2)
    kernel.launch(y, x.view(np.float32), 1, 2)
