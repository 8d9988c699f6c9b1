"""A program is a process of its own: its output and status are its own, and nothing of it is left behind."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from ptxlab.programs.report import ProgramReport
from ptxlab.programs.running import MAX_OUTPUT
from tests.support.cuda_tools import ROOT
from tests.support.programs import FOLDER, Cases

COMMAND = [sys.executable, "-m", "ptxlab", "run", "lifetime.cu", "-D", "ANSWER=21", "other.cpp"]


@pytest.fixture(scope="module")
def cases():
    return Cases("lifetime.cu", "other.cpp", flags="-DANSWER=21 -O2 -Xcompiler -fopenmp --default-stream per-thread")


def start(*words, environment=os.environ):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = {**environment, "PYTHONPATH": str(ROOT)}
    return subprocess.Popen([*COMMAND, *words], cwd=FOLDER, env=environment, text=True, **pipes)


def assert_gone(text):
    def is_alive(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
        except OSError:
            return False

    pids, deadline = [int(word) for word in text.split()], time.monotonic() + 10
    while any(map(is_alive, pids)) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert pids and not any(map(is_alive, pids))


def test_the_command_gives_a_program_its_arguments_streams_and_status():
    with start("--", "talks", "--two words") as run:
        assert run.communicate("5\n") == ("42 --two words lifetime.cu \x1b[1m 5\n", "to stderr\n")
    assert run.returncode == 7


def test_a_finding_names_its_file_and_makes_the_status_one(cases):
    report = cases.run("talks", "a", "again")
    (finding,) = report.findings
    assert (
        f"{FOLDER}/other.cpp: line 6: error (use-after-free): `cudaFree` frees `d` (4 bytes from line 18 of "
        in finding.render()
    )
    assert finding.render().endswith("\n  6 |     cudaFree(d);")
    assert (report.status, report.exit_status) == (7, 1)


@pytest.mark.parametrize(
    ("case", "words"), [("hangs_with_a_child", "the program is"), ("hangs_in_a_kernel", "thread 0 is")]
)
def test_a_timeout_ends_the_program_and_its_children(cases, monkeypatch, case, words):
    monkeypatch.setattr(cases.program, "settings", replace(cases.program.settings, timeout=1))
    report = cases.run(case)
    (finding,) = (each.finding for each in report.errors)
    assert finding.kind == "timeout" and words in finding.message and "after 1 s" in finding.message
    assert_gone(report.output)


@pytest.mark.parametrize("case", ["hangs_with_a_child", "hangs_in_a_kernel"])
def test_stopping_ends_it(cases, case):
    report = ProgramReport()
    steps = cases.program.steps(report, [case])
    while "\n" not in report.output:
        next(steps)
    steps.close()
    assert_gone(report.output)
    assert report.ending == "stopped"


def test_host_threads_have_default_streams_of_their_own(cases):
    report = cases.run("has_a_stream_for_each_thread")
    assert [each.finding.kind for each in report.findings] == ["stream-race"] and report.launch_count == 2


def test_a_child_does_not_outlive_the_program(cases):
    assert_gone(cases.run("leaves_a_child").output)


def test_killing_ptxlab_ends_the_program(tmp_path):
    with start("--", "hangs_with_a_child", environment={**os.environ, "TMPDIR": str(tmp_path)}) as run:
        pids = run.stdout.readline()
        run.send_signal(signal.SIGKILL)
    assert_gone(pids)


def test_output_is_kept_up_to_a_limit_and_no_file_stays_open(cases):
    cases.run("counts_devices")
    before = len(os.listdir("/proc/self/fd"))
    report = cases.run("floods")
    assert report.status == 0 and len(report.output) < MAX_OUTPUT + 100 and "output stops here" in report.output
    assert len(os.listdir("/proc/self/fd")) <= before + 1


def test_with_a_gpu_the_program_gets_nvidias_runtime(machine):
    """That runtime needs more of a driver than the stand-in has, so its refusal is the proof."""
    with start("--", "counts_devices", environment=machine.environment()) as run:
        out, err = run.communicate()
    assert out.startswith("cudaError") and "Not checked: on a GPU" in err
