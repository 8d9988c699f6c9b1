import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import ptxlab
from ptxlab.cli import course, main
from tests.support.cuda_tools import EXAMPLES, ROOT
from tests.support.kernels import RACY

SAXPY = str(ROOT / "examples" / "saxpy.ptxk")


def status(*argv):
    try:
        return main([str(word) for word in argv])
    except SystemExit as stop:
        return stop.code


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_runs_with_its_flags_and_no_finding(path, capsys):
    flags = shlex.split(path.read_text().split("\n")[0].removeprefix("#"))
    assert status("run", path, *flags) == 0
    out, err = capsys.readouterr()
    assert "| checked | as expected" in out and "warning" not in out + err


def test_build_prints_the_ptx():
    command = [sys.executable, "-m", "ptxlab", "build", SAXPY, "--arch", "sm_90"]
    assert subprocess.check_output(command, text=True, cwd=ROOT).strip() == ptxlab.load(SAXPY, "sm_90").ptx.strip()


@pytest.mark.parametrize(
    ("source", "flags", "code", "message"),
    [
        (RACY, "", 1, "race"),
        (RACY, "--allow-errors", 0, "race"),
        (RACY, "--no-check", 0, "not checked"),
        (RACY, "--no-run", 0, "not run"),
        (RACY, "--no-check --expect total=-1", 1, "FAILED"),
        ("def k():\n    i = tidd.x", "", 1, "2 |     i = tidd.x"),
        (RACY, "--blok 3", 2, "did you mean `--block`"),
        (RACY, "--block 2000", 2, "1024"),
        (RACY, "--arch 80 --allow-errors", 2, "sm_80"),
        (RACY, "--args m=1", 2, "no parameter `m`"),
    ],
)
def test_exit_status(source, flags, code, message, tmp_path, capsys):
    (tmp_path / "k.ptxk").write_text(source)
    assert status("run", tmp_path / "k.ptxk", *flags.split()) == code
    assert message in "".join(capsys.readouterr())


@pytest.mark.parametrize("argv", [(), ("frobnicate",), ("run",), ("build", "missing.ptxk"), ("build", ROOT)])
def test_wrong_usage(argv, capsys):
    assert status(*argv) == 2
    assert "error" in capsys.readouterr().err


def test_doctor(capsys):
    assert status("doctor") == 0
    assert "simulator" in capsys.readouterr().out.lower()


@pytest.fixture
def lessons(tmp_path, monkeypatch):
    names = ["01-a.ipynb", "02-b.ipynb", "data/x.csv", "solutions/01-a.ipynb", ".ipynb_checkpoints/01-a.ipynb"]
    for name in names:
        (tmp_path / "course" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "course" / name).write_text(name)
    monkeypatch.setattr(course, "_PLACES", (tmp_path / "course",))
    monkeypatch.chdir(tmp_path)


def test_lab_copies_what_is_missing_and_never_overwrites(lessons, capsys):
    folder = Path("my work")
    assert status("lab", folder, "--copy-only") == 0
    assert {path.name for path in folder.rglob("*")} == {"01-a.ipynb", "02-b.ipynb", "data", "x.csv"}
    (folder / "01-a.ipynb").write_text("my answers")
    (folder / "02-b.ipynb").unlink()
    assert status("lab", folder, "--copy-only") == 0
    assert [(folder / name).read_text() for name in ("01-a.ipynb", "02-b.ipynb")] == ["my answers", "02-b.ipynb"]
    assert capsys.readouterr().out.endswith("differ from the course's: 01-a.ipynb\n")


def test_lab_opens_the_first_lesson(lessons, monkeypatch):
    started = []

    def execv(program, command):
        started.append((Path.cwd().name, command[1:]))
        sys.exit(0)

    monkeypatch.setattr(os, "execv", execv)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert status("lab", "--", "--port", 9000) == 0
    assert started == [("ptxlab-course", ["-m", "jupyterlab", "01-a.ipynb", "--port", "9000"])]


def test_the_checkouts_course_is_found():
    assert any(name.match("01-*.ipynb") for name in course.course_files())
