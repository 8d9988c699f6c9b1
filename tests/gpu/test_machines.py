"""Machines with no GPU, several, or an old driver."""

import os
import subprocess
import sys

import numpy as np
import pytest

import ptxlab
from ptxlab import gpu
from ptxlab.cli import doctor
from ptxlab.gpu.job import DeviceInfo
from tests.support.cuda_tools import ROOT
from tests.support.gpu_arrays import LikeCuPy, make_current
from tests.support.gpu_launches import ADD_ONE, failed_launch, good_launch, on_gpu
from tests.support.stand_in import Gpu, Notebook, corrupting, idle


def test_asking_imports_nothing_of_cuda():
    script = "import sys, ptxlab.gpu as g; assert g.unavailable() and not g.device_array(1); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "ptxlab.gpu" in modules and "cuda" not in modules


@pytest.mark.parametrize(
    ("gpus", "failures", "reason"),
    [
        ([], {}, "finds no GPU"),
        ([Gpu("Old", 70)], {}, "the Old is sm_70, and ptxlab needs sm_75"),
        ([Gpu()], {"cuModuleLoadDataEx": 221}, "PTX compiler (libnvidia-ptxjitcompiler) is missing"),
        ([Gpu()], {"cuInit": 803}, "reboot"),
        ([Gpu()], {"cuDevicePrimaryCtxRetain": 2}, "memory is full"),
    ],
)
def test_the_simulator_takes_over_from_a_gpu_that_cannot_work(machine, notebook, gpus, failures, reason):
    machine.gpus, machine.failures = gpus, failures

    @notebook.run
    def _():
        assert reason in gpu.unavailable()
        assert ptxlab.compile(ADD_ONE).launch(np.zeros(8, np.int32), grid=1, block=8).backend == "sim"
        assert reason in str(failed_launch(ptxlab.BackendError))

    assert machine.calls["cuInit"] <= 2, "once to open the GPU and once to try it, and never again"


def test_a_gpu_that_fails_its_trial_launch_is_not_used(machine, notebook):
    machine.self_test = idle
    text, ok = notebook.run(lambda: doctor.report())
    assert not ok and "wrong result, so kernels run on the simulator" in text


def test_a_file_that_hides_the_bindings(machine, tmp_path):
    (tmp_path / "cuda.py").write_text("")
    command = [sys.executable, "-c", "import ptxlab.gpu; print(ptxlab.gpu.unavailable())"]
    assert "cuda.py hides" in subprocess.check_output(command, env=machine.environment(), cwd=tmp_path, text=True)


def test_the_targets_that_a_gpu_runs():
    targets = ["sm_90", "sm_90a", "sm_100", "sm_100a", "sm_100f", "sm_103a", "sm_120", "sm_120f"]
    runs = {n: [*filter(DeviceInfo(0, "", n, 0, 0, (13, 0)).runs, targets)] for n in (103, 120)}
    assert runs == {103: ["sm_90", "sm_100", "sm_100f", "sm_103a"], 120: ["sm_90", "sm_100", "sm_120", "sm_120f"]}


def test_the_drivers_log_says_which_ptx_it_reads(machine, notebook):
    machine.version = 13090
    notebook.run(lambda: good_launch(ADD_ONE.replace("7.0", "9.5")).backend)
    assert ".version 9.0" in machine.launches[-1].entry.ptx


def test_choosing_among_several_gpus(machine, notebook):
    machine.gpus = [Gpu("First"), Gpu("Second", 80)]

    @notebook.run
    def _():
        os.environ["PTXLAB_DEVICE"] = "1"
        good_launch()
        assert (gpu.chosen_device().name, gpu.chosen_device().capability) == ("Second", 80)
        for choice, reason in {"2": "no GPU number 2", "-1": "PTXLAB_DEVICE is '-1'", "cuda:0": "number of a"}.items():
            os.environ["PTXLAB_DEVICE"] = choice
            assert reason in gpu.unavailable()
        del os.environ["PTXLAB_DEVICE"]

    assert {launch.device for launch in machine.launches} == {1}
    notebook.run(lambda: good_launch().backend)
    assert machine.launches[-1].device == 0

    @notebook.run
    def _():
        from ptxlab.gpu.driver import api, call

        y, x = LikeCuPy(np.zeros(1, np.int32), device=1), LikeCuPy(np.zeros(1, np.int32), device=0)
        make_current(0)
        context = int(call(api.cuCtxGetCurrent))
        on_gpu(ADD_ONE, y)
        assert int(call(api.cuCtxGetCurrent)) == context, "the caller's current device is not changed"
        assert y.get() == [1]
        with pytest.raises(ptxlab.ArgumentError, match="on GPUs 0 and 1"):
            on_gpu("def k(y: s32[1], x: s32[1]):\n    y[0] = x[0]", y, x)

    assert machine.launches[-1].device == 1


@pytest.mark.parametrize("oldest_bindings", [False, True])
def test_a_driver_older_than_the_bindings_and_nvrtc(machine, oldest_bindings):
    machine.version = 12040
    source = 'extern "C" __global__ void add_one(int* y) { y[threadIdx.x] += 1; }'
    ptx = ptxlab.compile(source, cuda=True).ptx
    assert ".version 9." in ptx
    with Notebook(machine.environment(oldest_bindings)) as notebook:
        assert notebook.run(lambda: good_launch(ptx).time_ms) == 0.25
        assert ".version 8.4" in machine.launches[-1].entry.ptx
        too_new = ADD_ONE.replace("7.0", "9.0").replace("ret;", '.pragma "enable_smem_spilling";')
        message = str(notebook.run(lambda: failed_launch(ptxlab.BackendError, too_new)))
        assert "older than the PTX: it is for CUDA 12.4" in message and "update the driver" in message


def test_a_run_survives_having_no_time(machine, notebook):
    notebook.run(lambda: gpu.unavailable())
    machine.failures["cuEventElapsedTime"] = 999
    assert notebook.run(lambda: good_launch().time_ms) is None


def test_doctor_with_no_gpu():
    text, ok = doctor.report()
    assert ok, text
    assert all(word in text for word in ("simulator", "ptxas", "NVRTC", "nvdisasm", "anywidget", gpu.unavailable()))


def test_doctor_with_gpus(machine, notebook):
    machine.gpus = [Gpu("First"), Gpu("Second", 80)]
    text, ok = notebook.run(lambda: doctor.report())
    assert ok, text
    assert all(word in text for word in ("CUDA 13.0", "0: First, sm_90, 1.0 GiB", "1: Second, sm_80"))
    machine.kernel = corrupting()
    text, ok = notebook.run(lambda: doctor.report())
    assert not ok and "wrong result" in text


def test_doctor_says_how_to_get_what_is_missing(monkeypatch):
    monkeypatch.setattr("ptxlab.toolchain.tools.find_program", lambda name: None)
    monkeypatch.setattr("ptxlab.toolchain.tools.load_library", lambda name: None)
    text, ok = doctor.report()
    assert ok and "`toolchain` extra" in text
    monkeypatch.setitem(sys.modules, "anywidget", None)
    text, ok = doctor.report()
    assert not ok and "pip install anywidget" in text


def test_the_benchmark_runs(machine):
    command = [sys.executable, "-m", "benchmarks.gpu", "--small"]
    done = subprocess.run(command, env=machine.environment(), cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.count("0.250 ms against    0.250 ms: 1.000x") == 3, done.stdout + done.stderr
