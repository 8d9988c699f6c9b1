"""Every spelling in the instruction table, on edge values: the GPU against the simulator."""

import pytest

from ptxlab.gpu.comparison.answers import header_for
from ptxlab.gpu.comparison.forms import all_forms
from ptxlab.gpu.comparison.recipes import triable, why_left_out
from tests.support.recording import Recording

pytestmark = pytest.mark.gpu

TRIED = {form.opcode for form in all_forms() if why_left_out(form) is None}


@pytest.fixture(scope="module")
def recording(request, device):
    driver = "CUDA {}.{}".format(*device.driver)
    recording = Recording(device.name, driver, *header_for(device))
    yield recording
    if folder := request.config.getoption("--record"):
        recording.save(folder)


@pytest.mark.parametrize("opcode", sorted(TRIED))
def test_instruction(recording, opcode):
    forms = triable((form for form in all_forms() if form.opcode == opcode), recording.capability, recording.version)
    if not forms:
        pytest.skip("needs a newer GPU or driver")
    problems = recording.run(forms)
    assert not problems, f"{len(problems)} forms differ:\n" + "\n".join(problems[:20])
