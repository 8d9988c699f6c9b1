"""`ptxlab run` for a whole program. Standard output is the program's alone, and ptxlab speaks on standard error."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Sequence

from ptxlab.base.errors import ArgumentError
from ptxlab.launch.plan import Steps
from ptxlab.programs.building import BuildError
from ptxlab.programs.report import ProgramReport
from ptxlab.programs.running import Program

_PATIENCE_SECONDS = 2


def run(program: Program, arguments: Sequence[str]) -> int:
    report = ProgramReport()
    try:
        with contextlib.closing(program.steps(report, arguments, captures=False)) as steps:
            _follow(steps, report)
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


def _follow(steps: Steps[ProgramReport], report: ProgramReport) -> None:
    """On a terminal, a launch that takes long shows how far it is, on a line that is wiped when it ends."""
    shown, launch, due = "", 0, 0.0
    try:
        for fraction in steps:
            now, text = time.monotonic(), shown
            if report.launch_count != launch or report.under_way is None:
                launch, due, text = report.launch_count, now + _PATIENCE_SECONDS, ""
            elif now > due and os.isatty(2):
                due, text = now + 0.2, f"ptxlab: launch {launch} ({report.under_way}) is at {fraction or 0:.0%}"
            shown = _show(text, shown)
    finally:
        _show("", shown)


def _show(text: str, shown: str) -> str:
    if text != shown:
        os.write(2, f"\r{text:{len(shown)}}\r".encode())
    return text
