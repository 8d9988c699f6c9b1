"""The choice of back end, and what the simulator adds to a GPU, on the stand-in driver."""

import os

import numpy as np
import pytest

import ptxlab
from tests.support.kernels import COPY, ENDLESS, RACY, SHIFT, example, run_cell
from tests.support.stand_in import Notebook, corrupting, faulting, hanging, idle


@pytest.fixture(scope="module")
def process(stand_in):
    with Notebook(stand_in.environment()) as notebook:
        yield notebook


@pytest.fixture
def on_gpu(process, machine):
    return process.run


def copy(**options):
    y = np.zeros(8, np.float32)
    return ptxlab.compile(COPY).launch(y, np.ones(8, np.float32), **options), y


def summary(source, flags=""):
    report = run_cell(source, flags)
    return report.backend, report.run and report.run.checked, [(each.kind, each.line) for each in report.findings]


def test_with_no_gpu(monkeypatch):
    run, _ = copy()
    assert run.backend == "sim" and "Not on a GPU: " in str(run)
    for backend in ("gpu", "both"):
        with pytest.raises(ptxlab.BackendError, match="needs a GPU"):
            copy(backend=backend)
    monkeypatch.setenv("PTXLAB_BACKEND", "gpu")
    assert copy(backend="sim")[0].backend == "sim"
    with pytest.raises(ptxlab.BackendError):
        copy()
    monkeypatch.setenv("PTXLAB_BACKEND", "tpu")
    with pytest.raises(ptxlab.ArgumentError, match="PTXLAB_BACKEND"):
        copy()


def test_auto_takes_the_gpu_unless_told_otherwise(on_gpu):
    @on_gpu
    def backends():
        chosen = [copy()[0].backend, copy(schedule=1)[0].backend]
        os.environ["PTXLAB_BACKEND"] = "sim"
        chosen += [copy()[0].backend, copy(backend="gpu")[0].backend]
        del os.environ["PTXLAB_BACKEND"]
        return chosen

    assert backends == ["gpu", "sim", "sim", "gpu"]


def test_auto_simulates_a_kernel_that_is_too_new_for_the_gpu(on_gpu):
    text = on_gpu(lambda: run_cell(COPY, "--arch sm_120").text())
    assert "on the simulator" in text and "needs sm_120, and the Stand-in GPU is sm_90" in text


def test_a_small_launch_gets_the_simulators_verdict(on_gpu, machine):
    machine.kernel = idle
    assert on_gpu(lambda: summary(RACY)) == ("gpu", *summary(RACY)[1:])
    assert on_gpu(lambda: summary(SHIFT)) == ("gpu", None, [("out-of-bounds", 5)])
    assert on_gpu(lambda: summary(RACY, "--no-check")) == ("gpu", False, [])


def test_a_large_slow_or_unsimulated_launch_says_that_it_is_unchecked(on_gpu, machine):
    machine.kernel = idle
    assert on_gpu(lambda: summary(COPY, "--grid 256 --block 256")) == ("gpu", True, [])
    assert "over 65,536 threads" in on_gpu(lambda: run_cell(COPY, "--grid 257 --block 256").text())
    assert "Not checked: simulating" in on_gpu(lambda: run_cell(ENDLESS, "--timeout 0.3").text())
    source = ".version 8.0 .target sm_90 .address_size 64 .entry k() { .reg .b32 r; mov.u32 r, %pm0; }"
    assert on_gpu(lambda: summary(source)) == ("gpu", False, [])


def test_a_fault_is_replayed_for_its_line_and_thread(on_gpu, machine):
    machine.kernel = faulting(700)
    (finding,) = on_gpu(lambda: run_cell(SHIFT, "--no-check").findings)
    assert (finding.kind, finding.line, finding.thread) == ("out-of-bounds", 5, (99, 0, 0))
    assert on_gpu(lambda: summary(COPY, "--no-check")) == ("gpu", None, [("out-of-bounds", None)])
    machine.kernel = hanging
    (finding,) = on_gpu(lambda: run_cell(ENDLESS, "--no-check --timeout 0.1").findings)
    assert finding.kind == "timeout" and finding.line in (3, 4)


def test_both_shows_the_first_difference(on_gpu, machine):
    assert "The GPU and the simulator agree" in on_gpu(lambda: str(copy(backend="both")[0]))
    machine.kernel = corrupting(12)

    @on_gpu
    def _():
        with pytest.warns(ptxlab.KernelWarning, match=r"1 of 8 .* y\[3\]: GPU 1.0000001, simulator 1.0"):
            run, y = copy(backend="both")
        assert run.backend == "both" and run.checked and y[3] != 1


def test_never_written_elements_are_marked_on_the_gpu(on_gpu):
    flags = "--args x=0 --grid 1 --block 60 --no-check"
    assert on_gpu(lambda: run_cell(COPY, flags).outputs["y"].unwritten.tolist()) == [False] * 60 + [True] * 40


def test_repeated_launches_on_gpu_arrays_follow_their_arguments(on_gpu):
    @on_gpu
    def _():
        from tests.support.gpu_arrays import LikeCuPy

        saxpy = example("saxpy")
        for a, x, length in ((2, 1, 4), (2, 5, 4), (3.0, 5, 4), (3.0, 5, 6), (0.0, 1, 4), (-0.0, 1, 4)):
            y = LikeCuPy(np.full(length, -0.0, np.float32))
            run = saxpy.launch(y, LikeCuPy(np.full(length, x, np.float32)), a, check=False)
            assert y.get().tobytes() == np.full(length, a * x, np.float32).tobytes()
            assert (run.backend, run.checked, run.time_ms) == ("gpu", False, 0.25)
        assert len(saxpy._repeats) == 5
        assert saxpy.launch(y, y, -0.0, check=False, backend="sim").backend == "sim"
        with pytest.raises(ptxlab.ArgumentError, match="not int32"):
            saxpy.launch(y, LikeCuPy(np.ones(4, np.int32)), -0.0, check=False)


def test_gpu_arrays_are_copied_for_a_cell_and_alias_on_the_simulator(on_gpu):
    @on_gpu
    def _():
        from tests.support.gpu_arrays import LikeCuPy

        v = LikeCuPy(np.ones(4, np.float32))
        assert run_cell(COPY, '--args "v, 7"', v=v).arrays["y"].tolist() == [7] * 4
        twice = ptxlab.compile("def k(a: f32[4], b: f32[4]):\n    a[tid.x] += 1\n    b[tid.x] += 1")
        twice.launch(v, v, backend="sim")
        assert v.get().tolist() == [3] * 4
