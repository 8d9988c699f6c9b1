"""Programs of many cases, since nvcc is slow: each is built once, and its first argument names the case to run."""

import re

from ptxlab.launch.plan import finish
from ptxlab.programs.report import ProgramReport
from ptxlab.trials import whole
from ptxlab.trials.options import parse_flags
from tests.support.cuda_tools import ROOT

FOLDER = ROOT / "tests/programs/cuda"


def cases_of(name):
    return re.findall(r"^CASE\((\w+)\)", (FOLDER / name).read_text(), re.MULTILINE)


class Cases:
    def __init__(self, *names, flags=""):
        options = parse_flags(f"--backend sim {flags}")
        sources = {FOLDER / name: (FOLDER / name).read_bytes() for name in names}
        self.program = whole.program(whole.files_of(sources, options, True), options, True)
        self.lines = self.program.files[0].text.split("\n")

    def run(self, *arguments):
        report = finish(self.program.steps(ProgramReport(), arguments))
        assert report.error is None, report.error
        return report

    def marked(self, case):
        """The findings that the case's comments announce, as in `// error race: some words`."""
        start = next(at for at, line in enumerate(self.lines) if line.startswith(f"CASE({case})"))
        end = self.lines.index("}", start)
        found = ((at + 1, re.search(r"// (error|warning) ([\w-]+): (.*)", self.lines[at])) for at in range(start, end))
        return [(line, *mark.groups()) for line, mark in found if mark]
