"""The hardware tests and `ptxlab doctor --gpu` on the stand-in: they pass on a good GPU, and fail on a bad one."""

import re
import subprocess
import sys

import pytest

import ptxlab
from ptxlab import gpu
from ptxlab.cli import doctor
from ptxlab.gpu.comparison import recipes
from ptxlab.gpu.comparison.answers import answers, header_for
from ptxlab.gpu.comparison.forms import FormBatch, all_forms
from ptxlab.gpu.comparison.survey import survey
from ptxlab.gpu.job import DeviceInfo
from tests.support.cuda_tools import EXAMPLES, ROOT
from tests.support.recording import Recording
from tests.support.stand_in import Gpu, corrupting, faulting, idle
from tests.support.stand_in.chip import run_kernel

BARE = """
import sys, pytest
for name in "IPython ipywidgets anywidget hypothesis pygments playwright nbclient nbformat".split():
    sys.modules[name] = None
sys.exit(pytest.main(sys.argv[1:]))
"""


def hardware_tests(machine, keywords, *options):
    """The exit status and the counts of `pytest -m gpu`, on a machine that has nothing of Jupyter."""
    command = [sys.executable, "-c", BARE, "-q", "--tb=line", "-p", "no:cacheprovider", "-m", "gpu", "-k", keywords]
    environment = machine.environment() | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run([*command, *options], cwd=ROOT, env=environment, capture_output=True, text=True)
    counts = re.findall(r"(\d+) (passed|failed|skipped|error)", done.stdout.splitlines()[-1])
    return done.returncode, {word: int(count) for count, word in counts}


@pytest.mark.parametrize(
    ("state", "outcome"),
    [
        ({"self_test": idle}, (1, {"error": 1})),
        ({"failures": {"cuModuleLoadDataEx": 221}}, (1, {"error": 1})),
        ({"gpus": []}, (0, {"skipped": 1})),
        ({"gpus": [Gpu("Old", 70)]}, (0, {"skipped": 1})),
    ],
    ids=["wrong self-test", "no PTX compiler", "no GPU", "too old"],
)
def test_they_skip_only_where_there_is_no_gpu_to_test(machine, state, outcome):
    vars(machine).update(state)
    assert hardware_tests(machine, "copysign") == outcome


def test_every_example_notices_one_wrong_bit(machine):
    assert hardware_tests(machine, "test_example and both") == (0, {"passed": len(EXAMPLES)})
    machine.kernel = corrupting()
    assert hardware_tests(machine, "test_example and both") == (1, {"failed": len(EXAMPLES)})


def test_recording_from_a_bare_machine(machine, tmp_path):
    assert hardware_tests(machine, "copysign or redux", f"--record={tmp_path}") == (0, {"passed": 2})
    recording = Recording.load(tmp_path / "stand-in-gpu.json.gz")
    assert (recording.device, recording.driver, len(recording.answers)) == ("Stand-in GPU", "CUDA 13.0", 11)
    machine.kernel = corrupting()
    assert hardware_tests(machine, "copysign or redux", f"--record={tmp_path}") == (1, {"failed": 2})
    assert Recording.load(tmp_path / "stand-in-gpu.json.gz").check_simulator()


def sample():
    by_opcode = {}
    for form in recipes.triable(all_forms(), 90, (9, 0)):
        by_opcode.setdefault(form.opcode, []).append(form)
    return [form for forms in by_opcode.values() for form in forms[:: -(-len(forms) // 3)]]


def test_every_opcode_with_a_result_notices_a_wrong_one(machine, notebook):
    def outcomes():
        found = answers(sample(), 90, (9, 0), ptxlab.compile)
        return [(str(each.form), each.case and bool(each.case.outputs), each.problem) for each in found]

    good = notebook.run(outcomes)
    assert [problem for *_, problem in good if problem] == []
    assert sum(bool(has_result) for _, has_result, _ in good) > 200
    machine.kernel = corrupting(slice(None), 0x48)
    assert [name for name, has_result, problem in notebook.run(outcomes) if has_result and not problem] == []


def test_the_forms_do_not_race_with_their_neighbours():
    """The stand-in would not show it, and a real GPU would seem to be wrong."""
    forms = [form for form in sample() if form.opcode in recipes._RECIPES]
    batch = FormBatch.of(forms[::3] + forms[1::3] + forms[2::3], recipes.write, 90, (9, 0))
    kernel = ptxlab.compile(batch.ptx)
    runs = []

    class Checked:
        def launch(self, *arguments, **options):
            runs.append(kernel.launch(*arguments, **options | {"check": True, "timeout": None}))

    batch.run(Checked(), "sim")
    assert [str(finding) for finding in runs[0].findings if "race" in finding.kind] == []


def test_what_may_differ(machine, notebook):
    def differences(mnemonic, offset):
        machine.kernel = corrupting(offset)
        return notebook.run(
            lambda: Recording("", "", 90, (9, 0)).run([form for form in all_forms() if form.mnemonic == mnemonic])
        )

    (problem,) = differences("add.rz.f32", 16 * 5)
    assert problem.startswith("add.rz.f32 d,a,b: 1 threads differ; thread 5")
    assert "0100803f" in problem and "0000803f" in problem
    assert differences("add.rz.f32", 16 * 4) == [], "the payload of a NaN may differ"
    assert differences("ex2.approx.f32", 16 * 5) == [], "so may the last bit of an approximation"
    assert differences("ex2.approx.f32", 16 * 5 + 2) != []


def test_a_form_that_faults_is_singled_out(machine, notebook):
    machine.kernel = lambda entry, *rest: (faulting(715) if "brev.b64" in entry.ptx else run_kernel)(entry, *rest)
    (problem,) = notebook.run(
        lambda: Recording("", "", 90, (9, 0)).run([form for form in all_forms() if form.opcode in ("brev", "popc")])
    )
    assert problem.startswith("brev.b64 d,a: failed on the GPU")


@pytest.mark.parametrize(
    ("capability", "driver", "header"),
    [(75, (12, 4), (75, (8, 4))), (120, (12, 8), (120, (8, 7))), (130, (13, 0), (121, (9, 0)))],
)
def test_the_header_suits_the_gpu_and_its_driver(capability, driver, header):
    assert header_for(DeviceInfo(0, "", capability, 0, 0, driver)) == header


def test_a_survey_that_runs_out_of_time_says_so(notebook):
    text, agreed = notebook.run(lambda: survey(gpu.chosen_device(), ptxlab.compile, 0))
    assert agreed and re.match(r"\d\d of [\d,]+ spellings agree, as sm_90 and PTX 9.0; [\d,]+ were not reached", text)


def test_the_doctors_comparison(machine, notebook):
    def examine():
        from ptxlab.gpu.comparison import survey

        survey.all_forms = sample
        return doctor.report(compare=True)

    text, healthy = notebook.run(examine)
    assert healthy, text
    assert "9 of 9 examples agree" in text and "a trap was reported" in text and "spellings agree" in text
    machine.kernel = corrupting(slice(None), 0x48)
    text, healthy = notebook.run(examine)
    assert not healthy and len(text.splitlines()) < 70, "short enough for a bug report"
    assert "0: Stand-in GPU, sm_90" in text and "CUDA 13.0" in text and ptxlab.__version__ in text
    assert re.search(r"FAILED +kernels +0 of 9", text) and re.search(r"FAILED +instructions", text)
    assert re.search(r"\badd \(3\), first add\S* d,a,b: \d+ threads differ; thread 0", text)


def test_the_doctor_cannot_compare_without_a_gpu():
    text, healthy = doctor.report(compare=True)
    assert not healthy and "`--gpu` needs a GPU" in text
