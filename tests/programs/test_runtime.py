"""The runtime's calls, as programs that nvcc has built use them."""

import ctypes
from pathlib import Path

import pytest

from ptxlab.programs.calls.management import MEANINGS
from ptxlab.toolchain.tools import find_program
from tests.support.programs import Cases, cases_of


@pytest.fixture(scope="module")
def cases():
    return Cases("runtime.cu", flags="--arch sm_90")


@pytest.mark.parametrize("case", cases_of("runtime.cu"))
def test_a_correct_program_gets_its_results_and_no_finding(cases, case):
    report = cases.run(case)
    assert [each.render() for each in report.findings] == []
    assert report.output.endswith("done\n") and report.exit_status == 0, report.output


def test_a_kernel_prints_when_the_host_waits(cases):
    lines = [line.strip() for line in cases.run("printing").output.splitlines()]
    assert lines[:3] == ["host", "device 0", "device 1"] and len(lines) == 4 + 32 * 40


def test_only_a_program_that_measures_time_is_told_whose_it_is(cases):
    assert [len(cases.run(case).notes()) for case in ("pitched", "events_and_interleaved_streams")] == [0, 1]


def test_each_launch_keeps_the_memory_as_it_was(cases):
    first, second = cases.run("copies_and_fills").launches
    assert (first.kernel.name, second.kernel.name, second.shape) == ("count_up", "scale", "grid 1, block 16")
    assert "scale<<<1, 16>>>" in second.place.code
    (before,), (after,) = second.launch.buffers, second.outcome.outcome.buffers
    assert (before.data.view("i4")[63], after.view("i4")[63]) == (163, 326)


def test_errors_have_the_words_of_nvidias_runtime(cases):
    cases.run("pitched")
    real = ctypes.CDLL(str(next(Path(find_program("nvcc")).parents[1].glob("lib*/libcudart.so*"))))
    real.cudaGetErrorString.restype = ctypes.c_char_p
    codes = {
        name.removeprefix("cuda").removeprefix("Error"): code
        for name, code in cases.program.built.abi.numbers["cudaError"].items()
    }
    assert {name: real.cudaGetErrorString(codes[name]).decode() for name in MEANINGS} == MEANINGS


def test_a_long_launch_is_simulated_again_only_for_other_bytes(cases, monkeypatch):
    monkeypatch.setattr("ptxlab.programs.launching._WORTH_REMEMBERING_MS", 0)
    report = cases.run("a_timing_loop")
    outcomes = [each.outcome for each in report.launches]
    assert report.output == "done\n" and [list(map(id, outcomes)).index(id(each)) for each in outcomes] == [
        0,
        0,
        2,
        2,
        0,
    ]


@pytest.mark.parametrize(("room", "simulated"), [(8 * 32, 8), (7 * 32, 16)])
def test_a_round_of_launches_is_remembered_if_its_memory_fits(cases, monkeypatch, room, simulated):
    monkeypatch.setattr("ptxlab.programs.launching._WORTH_REMEMBERING_MS", 0)
    monkeypatch.setattr("ptxlab.programs.launching._REMEMBERED_BYTES", room)
    launches = cases.run("a_timing_loop_over_many_launches").launches
    assert (len(launches), len({id(each.outcome) for each in launches})) == (16, simulated)
