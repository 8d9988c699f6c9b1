"""With no GPU: the simulator against recorded answers, which never come from the simulator."""

from pathlib import Path

import numpy as np
import pytest

from ptxlab.gpu.comparison import edges
from ptxlab.gpu.comparison.forms import COLUMN, all_forms
from tests.support.recording import Recording

RECORDINGS = sorted(Path(__file__).parent.glob("recordings/*.json.gz"))

if RECORDINGS:

    @pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name)
    def test_the_simulator_gives_the_hardwares_answers(path):
        recording = Recording.load(path)
        assert "Stand-in" not in recording.device, "the stand-in's answers are the simulator's own"
        problems = recording.check_simulator()
        assert not problems, "\n".join(problems[:20])


def computing(function, dtype):
    """In place of the kernel for one form of two operands: NumPy."""

    def kernel(*launch):
        *_, parameters, allocations = launch
        outputs, inputs = (allocations[int.from_bytes(each, "little")].view(dtype) for each in parameters[:2])
        a, b, _ = inputs.reshape(3, edges.THREADS, -1)
        with np.errstate(all="ignore"):
            outputs[: COLUMN // a.itemsize].reshape(a.shape)[:, 0] = function(a[:, 0], b[:, 0])
        yield

    return kernel


@pytest.mark.parametrize(
    ("mnemonic", "dtype", "right", "wrong"),
    [
        ("add.rn.f32", np.float32, np.add, np.subtract),
        ("div.rn.f64", np.float64, np.divide, lambda a, b: a * (1 / b)),
        ("mul.rn.f16", np.float16, np.multiply, lambda a, b: a * b + 0),  # wrong only in the sign of zero
        ("min.s32", np.int32, np.minimum, lambda a, b: np.minimum(a.view("u4"), b.view("u4")).view("i4")),
    ],
)
def test_the_simulator_against_a_recording_of_numpy(machine, notebook, tmp_path, mnemonic, dtype, right, wrong):
    def record(function):
        machine.kernel = computing(function, dtype)

        @notebook.run
        def path():
            recording = Recording("NumPy", "CUDA 13.0", 90, (9, 0))
            recording.run([form for form in all_forms() if form.mnemonic == mnemonic])
            return recording.save(tmp_path)

        return Recording.load(path)

    assert record(right).check_simulator() == []
    (problem,) = record(wrong).check_simulator()
    assert problem.startswith(f"{mnemonic} d,a,b: not the NumPy's answer") and "on the simulator" in problem


def test_an_empty_or_outdated_recording_fails():
    assert Recording("GPU", "CUDA 13.0", 90, (9, 0)).check_simulator() == ["it holds no answers"]
    outdated = Recording("GPU", "CUDA 13.0", 90, (9, 0), {"copysign.f32 d,a,b": "gone:00000000", "renamed": ""})
    assert [problem.endswith("record again") for problem in outdated.check_simulator()] == [True, True]
