"""Input that is far too large gets a refusal that states the limit."""

import numpy as np
import pytest

import ptxlab
from ptxlab.cli import main
from tests.support.kernels import run_cell

POWER = "def k(x: f32[1 << n], n: s64 = 3):\n    x[0] = 1"
PLAIN = "def k(x: f32[n], n: s32 = 3):\n    x[0] = 1"


@pytest.mark.parametrize(
    ("source", "flags", "limit"),
    [
        (POWER, "--args n=62", "1 GiB"),
        (POWER, "--args n=2000", "2^63"),
        (POWER, "--args n=10**10", "4,096 bits"),
        (PLAIN, "--grid 10**5000", "4,096 bits"),
        (PLAIN, "--block 10**10**10", "4,096 bits"),
        (PLAIN, "--grid huge", "1 to 2147483647"),
        (PLAIN, "--shared huge", "232,448"),
        (PLAIN, "--args x=range(10**10)", "134,217,728"),
        (PLAIN, "--expect x=range(10**30)", "134,217,728"),
        (f"def k(x: f32[{'1, ' * 70}]):\n    pass", "", "limit is 32"),
        (".entry k(.param .u64 x) { ret; }", "--args x=np.zeros((1,)*40)", "limit is 32"),
    ],
)
def test_a_cell_states_the_limit(source, flags, limit):
    error = run_cell(source, flags, huge=10**5000).error
    assert isinstance(error, ptxlab.ArgumentError) and limit in str(error)


def test_a_launch_states_it_too():
    with pytest.raises(ptxlab.ArgumentError, match="4,096 bits"):
        ptxlab.compile(POWER).launch(np.zeros(8, np.float32), 10**10)


def test_powers_and_shifts_within_the_limit_are_pythons():
    assert not run_cell(PLAIN, '--args "x=np.arange(3)**2, n=(2**4000 >> 3999) + (0 << 10**9) + 1**10**9"').failed


def test_a_million_lines_of_ptx():
    with pytest.raises(ptxlab.CompileError, match="limit is 500,000"):
        ptxlab.compile(".entry k() {\n" + "ret;\n" * 10**6 + "}")


@pytest.mark.parametrize("words", [["run", "{}"], ["build", "{}"], ["run", "{}x"], ["run", "{}", "--\x1b[2J"]])
@pytest.mark.parametrize("body", ['print("\\x1b[31m")', "y = nothing"])
def test_the_command_line_spells_out_a_terminals_escapes(words, body, tmp_path, capsys):
    path = tmp_path / "k.ptxk" if body.startswith("print") else tmp_path / "\x1b]0;title\x07.ptxk"
    path.write_text(f"def k():\n    {body}  # \x1b[2J\x9b1m")
    try:
        main([word.format(path) for word in words])
    except SystemExit as stop:
        assert stop.code == 2
    printed = "".join(capsys.readouterr())
    assert printed and not set(printed) & set("\x1b\x07\x9b")


def test_the_timeout_covers_preparing():
    kernel = ptxlab.compile(".entry k() { .reg .u32 %r;\n" + "mov.u32 %r, 1;\n" * 3000 + "}")
    with pytest.raises(ptxlab.LaunchError, match="still preparing"):
        kernel.launch(grid=1, block=1, timeout=1e-6)
    assert kernel.launch(grid=1, block=1, timeout=None).checked


def test_a_store_to_a_huge_variable_runs_or_states_the_limit():
    source = ".global .align 4 .b8 g[500000000]; .entry k() {{ {} }}"
    assert not run_cell(source.format("st.global.u8 [g], 1;"), "--block 1").failed
    report = run_cell(source.format("st.global.u32 [g], 1; bar.sync 0; st.global.u8 [g], 2;"), "--block 2")
    assert isinstance(report.error, ptxlab.BackendError) and "268,435,456" in str(report.error)


def test_a_long_chain_of_calls_meets_the_limit_on_depth():
    chain = "".join(f".func f{n}() {{ call f{n - 1}; }}\n" for n in range(1, 3000))
    with pytest.raises(ptxlab.LaunchError, match="256 deep"):
        ptxlab.compile(".func f0() { ret; }\n" + chain + ".entry k() { call f2999; }").launch(grid=1, block=1)
