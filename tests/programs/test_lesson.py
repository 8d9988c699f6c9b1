"""The lesson's faulty programs, mended as its text says."""

import pytest

from ptxlab.launch.plan import finish
from ptxlab.programs.report import ProgramReport
from ptxlab.trials import whole
from ptxlab.trials.options import parse_flags
from tests.support import lessons

MENDS = {
    "quiet": {"x, n, cudaMemcpyHost": "x, n * sizeof(float), cudaMemcpyHost", "<<<1, n>>>": "<<<8, 256>>>"},
    "streams": {"0, b>>>": "0, a>>>", "    printf(": "    cudaDeviceSynchronize();\n    printf("},
}


@pytest.mark.parametrize(("name", "printed"), [("quiet", "2 2\n"), ("streams", "42\n")])
def test_the_mended_program_is_right(name, printed):
    cell = next(each for each in lessons.lesson("18-programs-and-triton").cells if each.id == name)
    source = cell.source.split("\n", 2)[2]
    for old, new in MENDS[name].items():
        source = source.replace(old, new)
    report = finish(whole.of_cell(source, parse_flags("--cuda --backend sim"), 2).steps(ProgramReport()))
    assert (report.output, report.findings) == (printed, [])
