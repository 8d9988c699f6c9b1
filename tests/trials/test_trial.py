from dataclasses import replace

import numpy as np
import pytest

from ptxlab import ArgumentError, CompileError
from ptxlab.launch.inputs import Fill
from ptxlab.launch.plan import finish
from ptxlab.trials.options import Options, parse_flags
from tests.support.kernels import COPY, ENDLESS, RACY, SHIFT, example_source, run_cell, trial

SAXPY, MATMUL = example_source("saxpy"), example_source("matmul")


def test_flags():
    line = "--block 16, 16 --grid cdiv(n, 4) \u2013expect \u201cy = x\u201d --expect z=0 --no-check --timeout 2  # why"
    assert parse_flags(line) == Options("cdiv(n, 4)", "16, 16", expect=("y = x", "z=0"), check=False, timeout=2)


def test_a_pasted_dash_in_an_expression_is_a_minus():
    assert parse_flags('\u2014no-run --expect "y=a\u2013x \u2013y \u2212 1"') == Options(
        expect=("y=a-x -y - 1",), run=False
    )


def test_quotes_and_spaces_in_brackets_are_pythons():
    line = r"""--args x=np.load('a (1.npy'), --args "z=['b']" --expect y="(x) + 1" --grid (n + 1)//2  # it's (so"""
    assert parse_flags(line) == Options("(n + 1)//2", args="x=np.load('a (1.npy'), z=['b']", expect=("y=(x) + 1",))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--help", "blocks in the grid"),
        ("--blok 3", "did you mean `--block`"),
        ("--expect y = x", "in quotes"),
        ('--args "x', "never closed"),
        ("--backend cpu", "sim"),
        ("--timeout -1", "above 0"),
        ("--rtol nan", "0 or more"),
        ("--grid", "expected one argument"),
    ],
)
def test_wrong_flags(line, message):
    with pytest.raises(ArgumentError, match=message):
        parse_flags(line)


def test_what_is_made_up():
    source = """
def k(out: f32[n], count: u32[1], x: s32[n], z: f32[n], taken: u8[:], a: f32, n: s32):
    out[tid.x] = a * x[tid.x] + z[tid.x]
    atomic_add(count[0], u32(addr(taken[0])))
"""
    report = run_cell(source)
    values = report.setup.values
    assert (values["a"], values["n"], values["taken"].shape) == (1, 64, (64,))
    assert not values["out"].any() and not values["count"].any()
    for name in ("x", "z", "taken"):
        assert set(range(16)) >= set(values[name].tolist()) and len(set(values[name])) > 8
    assert not np.array_equal(values["x"], values["z"])
    assert np.array_equal(values["x"], trial(source).setup().values["x"])
    assert report.outputs["count"].unwritten is None and not report.outputs["out"].unwritten.any()


@pytest.mark.parametrize(
    ("args", "n", "origin"),
    [("", 1000, "default"), ("x=range(5)", 5, "shape"), ("n=7", 7, "--args"), ("x=np.arange(n)", 1000, "default")],
)
def test_where_a_scalar_comes_from(args, n, origin):
    setup = trial(SAXPY, f'--args "{args}"' if args else "").setup()
    assert (setup.values["n"], setup.origins["n"], setup.values["y"].shape) == (n, origin, (n,))


def test_names_in_args_are_the_notebooks_first():
    assert trial(SAXPY, '--args "a=n, n=3"', n=9).setup().values["a"] == 9
    assert trial(SAXPY, '--args "a=n, n=3"').setup().values["a"] == 3


def test_args_unpack_and_set_consts():
    setup = trial(
        MATMUL, '--args "*arrays, TILE=tile, **more"', arrays=[0, np.ones((2, 3))], tile=8, more={"n": 4}
    ).setup()
    assert (setup.values["C"].shape, setup.values["B"].shape, setup.values["TILE"]) == ((2, 4), (3, 4), 8)


def test_only_the_kernels_own_consts_are_consts():
    source = "def one(n: const):\n    return n\n"
    source += "def k(y: s32[n], n: s32, A: const, B: const = 0):  # (n: const\n    y[tid.x] = B"
    assert run_cell(source, '--args "n=2, **more, B=A+1"', more={"A": 4}).arrays["y"].tolist() == [5, 5]


def test_a_shape_as_the_status_line_writes_it():
    assert "write 16,16" in str(run_cell(COPY, "--block 16x16").error)


def test_the_notebooks_arrays_are_cast_and_never_changed():
    y, x = np.ones(4, np.float32), np.arange(4)
    cell = trial(SAXPY, '--args "y, x, a=3"', y=y, x=x)
    report = finish(cell.steps())
    assert y.tolist() == [1] * 4
    assert cell.kernel.outputs["y"].tolist() == [1, 4, 7, 10] and cell.kernel.outputs["x"].dtype == np.float32
    assert cell.kernel.last_run.findings is report.run.findings
    assert list(report.outputs) == ["y"] and report.outputs["y"].changed.tolist() == [False, True, True, True]


def test_one_array_given_twice_is_one_array_in_the_kernel():
    assert run_cell(SAXPY, '--args "v, v"', v=np.ones(2, np.float32)).arrays["x"].tolist() == [3, 3]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("x=[1, 2], y=[1]", r"`x` .*\(1,\), not \(2,\)"),
        ("n=2.5", "whole"),
        ("x=[1, 1e39]", r"`x\[1\]` .* too large"),
        ("x='abc'", "real numbers"),
        ("x=[[1], [1, 2]]", "not an array"),
        ("xx=1", "did you mean `x`"),
        ("y, x", "`y` is not defined"),
        ("0, y=0", "given twice"),
        ("0, 0, 0, 0, 0", "takes 4 arguments"),
        ("a=n, n=a", "needs"),
        ("n=2**31-1", "GiB"),
        ("1) + (2", "brackets"),
    ],
)
def test_wrong_args(args, message):
    with pytest.raises(ArgumentError, match=message):
        trial(SAXPY, f'--args "{args}"').setup()


STORE = "def k(big: f32[5000], y: f32[{}], x: f32[40]):\n    big[0] = 0\n    y[{}] = x[0]"


@pytest.mark.parametrize(
    ("source", "flags", "grid", "block", "covered"),
    [
        (STORE.format(1000, "gid.x"), "", (4, 1, 1), (256, 1, 1), "y"),
        (STORE.format(100, "gid.x"), "", (1, 1, 1), (100, 1, 1), "y"),
        (STORE.format(1000, "gid.x"), "--block 100", (10, 1, 1), (100, 1, 1), "y"),
        (STORE.format(1000, "tid.x"), "", (1, 1, 1), (256, 1, 1), "y"),
        (STORE.format(1000, "ctaid.x"), "", (20, 1, 1), (256, 1, 1), "big"),
        (STORE.format("20, 30", "0, gid.x"), "", (3, 1, 1), (256, 1, 1), "y"),
        (STORE.format("20, 50", "gid.y, gid.x"), "", (4, 2, 1), (16, 16, 1), "y"),
        (STORE.format("3, 20, 50", "gid.z, gid.y, gid.x"), "", (4, 2, 3), (16, 16, 1), "y"),
        (MATMUL, "--block TILE//2,TILE", (9, 4, 1), (8, 16, 1), "C"),
        (SAXPY, "--args n=0", (1, 1, 1), (1, 1, 1), "y"),
    ],
)
def test_default_launch(source, flags, grid, block, covered):
    setup = trial(source, flags).setup()
    assert (setup.grid, setup.block) == (grid, block)
    assert setup.shape.note.endswith(f"covering {covered}")


def test_flags_are_evaluated_again_after_each_change():
    cell = trial(SAXPY, '--block 10 --grid "cdiv(n, 10)" --args "x=[1, 2, 3]" --expect "y=a*x+y"')
    cell.set("n", 25)
    cell.set("y", Fill("ramp"))
    report = finish(cell.steps())
    assert not report.failed and report.setup.grid == (3, 1, 1)
    assert report.setup.values["x"][:5].tolist() == [1, 2, 3, 1, 2] and report.setup.origins["x"] == "resized"
    assert report.outputs["y"].before.tolist() == list(range(25))
    cell.set("x", [[5], [6]])
    assert finish(cell.steps()).arrays["y"].tolist() == [10, 13]
    cell.set("x", None)
    cell.options = replace(cell.options, block="1")
    assert (cell.setup().values["n"], cell.setup().block) == (3, (1, 1, 1))


def test_a_flat_list_fills_a_matrix_of_its_size():
    cell = trial(MATMUL, '--args "m=2, k=3"')
    cell.set("A", range(6))
    assert cell.setup().values["A"].tolist() == [[0, 1, 2], [3, 4, 5]]
    cell.set("A", range(7))
    with pytest.raises(ArgumentError, match="`A` is declared"):
        cell.setup()


def test_a_const_recompiles_and_a_bad_one_changes_nothing():
    cell = trial(COPY, "--expect y=x")
    first = cell.kernel
    cell.set("T", "s16")
    with pytest.raises(CompileError):
        cell.set("T", 3)
    assert not finish(cell.steps()).failed
    assert cell.kernel.ptx != first.ptx and cell.kernel.outputs["y"].dtype == np.int16
    assert first.last_run is None  # it is not the kernel that ran


@pytest.mark.parametrize(
    ("source", "flags", "kind"),
    [(RACY, "", "race"), (SHIFT, "", "out-of-bounds"), (ENDLESS, "--timeout 0.05", "timeout")],
)
def test_an_error_finding_fails(source, flags, kind):
    report = run_cell(source, flags)
    assert report.failed and report.findings[0].kind == kind and f"error ({kind})" in report.text()


def test_a_warning_does_not_fail():
    report = run_cell("def k(y: s32[1]):\n    y[0] = 1", "--block 64")
    assert [finding.severity for finding in report.findings] == ["warning"] and not report.failed


def test_whole_floats_are_written_out():
    text = run_cell("def k(y: f16[2], z: f32[1]):\n    y[0], y[1], z[0] = 2048, 65504, 2**24", "--block 1").text()
    assert "[2048.0 65504.0]" in text and "[16777216.0]" in text


def test_the_text_report():
    source = 'def k(y: s32[100]):\n    y[tid.x] = tid.x\n    if tid.x == 0:\n        print("hello")'
    status, *lines = run_cell(source, "--block 98 --backend sim").text().split("\n")
    assert status.startswith("k on the simulator | grid 1, block 98 | ")
    assert lines == [
        "Not on a GPU: the simulator was asked for",
        "Inputs: y[100] (made up)",
        "hello",
        "y: s32[100] = [0 1 2 3 ... 96 97 - -]",
        "  2 of 100 elements never written (-)",
    ]
