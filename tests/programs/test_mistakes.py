"""Each of the host's mistakes gets its finding at its own line. The right ways are in `test_runtime.py`."""

import signal
from dataclasses import replace

import pytest

from ptxlab.cli import main
from ptxlab.sim.native.tier import tally
from tests.support.engines import engine
from tests.support.programs import Cases, cases_of


@pytest.fixture(scope="module")
def cases():
    return Cases("mistakes.cu", flags="--extended-lambda")


def assert_finds_what_is_marked(cases, case):
    report, marked = cases.run(case), cases.marked(case)
    found = sorted((each.finding for each in report.findings), key=lambda each: each.line)
    told = "\n".join([report.output, *(each.render() for each in report.findings)])
    assert marked and [(each.line, each.severity, each.kind) for each in found] == [each[:3] for each in marked], told
    for finding, (*_, words) in zip(found, marked, strict=True):
        assert words in finding.message
    assert ": not " not in report.output
    return report


@pytest.mark.parametrize("case", cases_of("mistakes.cu"))
def test_a_mistake_is_found_at_its_line(cases, case):
    report = assert_finds_what_is_marked(cases, case)
    if report.errors and case != "a_crash":
        assert report.exit_status == 1


@pytest.mark.parametrize(
    "case", ["a_kernel_that_reads_what_nothing_wrote", "two_streams_on_one_buffer", "a_host_that_does_not_wait"]
)
def test_the_compiled_engine_hides_none(cases, case):
    trials = tally["trials"]
    with engine("compiled"):
        assert_finds_what_is_marked(cases, case)
    assert tally["trials"] > trials


def test_a_crash_keeps_its_output_and_its_status(cases):
    report = cases.run("a_crash")
    assert (report.output, report.ending, report.exit_status) == ("before\n", "ended by SIGSEGV", 128 + signal.SIGSEGV)


def test_a_warning_leaves_the_status_alone(cases):
    assert cases.run("a_leak").exit_status == 0


def test_without_checks_only_what_fails_on_a_gpu_too_is_found(cases, monkeypatch):
    monkeypatch.setattr(cases.program, "settings", replace(cases.program.settings, check=False))
    quiet = (
        "a_kernel_that_reads_what_nothing_wrote",
        "two_streams_on_one_buffer",
        "a_host_that_does_not_wait",
        "a_leak",
    )
    assert [cases.run(case).findings for case in quiet] == [[]] * len(quiet)
    assert cases.run("a_host_pointer_for_a_kernel").errors


def test_a_kernel_in_a_header_gets_one_finding_for_each_of_its_lines(tmp_path, capfd):
    (tmp_path / "turn.cuh").write_text("""__global__ void turn(int *y) {
    __shared__ int s[4][32];
    for (int i = 0; i < 4; i++) s[i][threadIdx.x] = i;
    for (int i = 0; i < 4; i++) y[32 * i + threadIdx.x] = s[i][31 - threadIdx.x];
}""")
    main_text = "int main() { int *y; cudaMalloc(&y, 512); turn<<<1, 32>>>(y); cudaFree(y); }"
    (tmp_path / "p.cu").write_text(f'#include "turn.cuh"\n{main_text}')
    assert main(["run", str(tmp_path / "p.cu")]) == 1
    (finding,) = (line for line in capfd.readouterr().err.splitlines() if "(race)" in line)
    assert "on line 4 of turn.cuh, which thread 31 wrote on line 3 of turn.cuh" in finding
