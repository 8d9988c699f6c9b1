import pytest

from ptxlab.toolchain import tools
from tests.support.shell import fresh_shell

KERNEL = "%%ptxkernel\ndef k(y: s32[4]):\n    y[tid.x] = {}"


@pytest.fixture
def shell(tmp_path, monkeypatch):
    yield from fresh_shell(tmp_path, monkeypatch)


@pytest.mark.parametrize("head", ["%%ptxneeds toolchain", "\n%%ptxneeds Torch, toolchain  # both\n"])
def test_a_cell_whose_needs_are_met_is_an_ordinary_one(shell, head):
    assert shell.run_cell(f"{head}\nx = 6\nx * 7").result == 42
    assert shell.run_cell(f"{head}\n{KERNEL.format(1)}").success and shell.user_ns["k"].name == "k"


def test_errors_fail_the_cell_at_the_editors_line(shell):
    error = shell.run_cell(f"%%ptxneeds toolchain\n{KERNEL.format('nothing')}").error_in_exec
    assert "line 4" in str(error)
    assert shell.run_cell("%%ptxneeds toolchain\nx = 1\nx = = 2").error_before_exec.lineno == 3


@pytest.mark.parametrize(("need", "words"), [("gpu", "a GPU"), ("toolchain", "`toolchain` extra")])
def test_what_is_missing_is_said_in_one_line_and_nothing_runs(shell, need, words, capsys, monkeypatch):
    monkeypatch.setattr(tools, "find_program", lambda name: None)
    monkeypatch.setattr(tools, "load_library", lambda name: None)
    assert shell.run_cell(f"%%ptxneeds torch {need}\nran = True").success
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("Skipped: this needs ") and words in line and "ran" not in shell.user_ns


def test_a_skipped_check_earns_no_mark(shell, monkeypatch):
    monkeypatch.setenv("NBGRADER_EXECUTION", "autograde")
    assert "not marked" in str(shell.run_cell("%%ptxneeds gpu\npass").error_in_exec)


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("%%ptxneeds toolchian\npass", "one or more of toolchain"),
        ("%%ptxneeds\npass", "one or more of toolchain"),
        ("%ptxneeds gpu\npass", "two percent signs"),
    ],
)
def test_a_mistake_is_no_silent_skip(shell, cell, words):
    assert words in str(shell.run_cell(cell).error_in_exec)
