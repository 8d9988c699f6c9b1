"""`ptxlab run` for a whole program. Standard output is the program's alone, and ptxlab speaks on standard error."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from ptxlab.base.errors import ArgumentError
from ptxlab.launch.plan import finish
from ptxlab.programs.building import BuildError
from ptxlab.programs.report import ProgramReport
from ptxlab.programs.running import Program


def run(program: Program, arguments: Sequence[str]) -> int:
    report = ProgramReport()
    try:
        finish(program.steps(report, arguments, captures=False))
    finally:  # after an interrupt too, what was found so far is worth having
        warnings = program.built.warnings if program.built else []
        program.close()
        lines = [f"{file.name}: {warning.render(file.text)}" for file, warning in warnings]
        lines += [each.render() for each in sorted(report.findings, key=lambda each: each.finding.severity == "error")]
        lines += [f"ptxlab: {note}" for note in report.notes()]
        if report.status is not None and report.status < 0 and not report.errors:
            lines.append(f"ptxlab: the program was {report.ending}")
        for line in lines:
            print(line, file=sys.stderr)
    if isinstance(report.error, ArgumentError):
        raise report.error
    if report.error is not None:
        file = report.error.file if isinstance(report.error, BuildError) else None
        print(f"{file.name if file else 'ptxlab'}: {report.error}", file=sys.stderr)
    return report.exit_status
