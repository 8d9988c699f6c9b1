"""The card of a whole program: its output, findings and launches, above the card of the launch that is chosen."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from ptxlab.base.errors import Error, editor_line, with_editor_lines
from ptxlab.notebook import result, saved
from ptxlab.notebook.recorded import RecordedCard
from ptxlab.notebook.result import Json, fact
from ptxlab.notebook.runner import Runner
from ptxlab.programs.report import LaunchRecord, ProgramReport
from ptxlab.programs.running import Program
from ptxlab.ptx.symbols import is_library
from ptxlab.trials.recorded import Recording
from ptxlab.trials.report import Report

if TYPE_CHECKING:
    from ptxlab.notebook.channel import Channel

_SAVED_LAUNCHES = 12


class ProgramCard:
    """It has the methods of `Card` that the magic uses."""

    def __init__(self, program: Program, arguments: Sequence[str], opens_debugger: bool) -> None:
        self.report = ProgramReport()
        self.twin = saved.new_twin()
        self.channel: Channel | None = None
        self.launch_card: RecordedCard | None = None
        self._program, self._arguments, self._tab = program, arguments, "debug" if opens_debugger else "ptx"
        self._runner: Runner[ProgramReport] = Runner(self._show_progress, lambda _: self._show_end())
        self._chosen: int | None = None
        self._runs = itertools.count()
        self._holds_cell = False
        self._root: Any = None

    @property
    def is_running(self) -> bool:
        return self._runner.is_running

    def begin(self, holds_cell: bool = True) -> None:
        self._runner.cancel()
        self.report, self._holds_cell = ProgramReport(), holds_cell
        self._choose(None)
        self._runner.begin(self._program.steps(self.report, self._arguments))

    def wait(self, seconds: float | None) -> None:
        self._runner.wait(seconds)

    def stop(self) -> None:
        self._runner.cancel()
        self._show_end()

    def bundle(self, twin: str) -> Json:
        shown = self._describe()
        rows = [
            [escape(str(each[key])) for key in ("number", "name", "shape", "line", "state")]
            for each in shown["launches"]
        ]
        table = (
            saved.table(["launch", "kernel", "shape", "line", ""], rows[:_SAVED_LAUNCHES], (1, 2, 4)) if rows else ""
        )
        more = len(rows) > _SAVED_LAUNCHES and f"<div>and {self.report.launch_count - _SAVED_LAUNCHES:,} more</div>"
        launch = (self.launch_card.code, self.launch_card.result) if self.launch_card else None
        return saved.program_bundle(shown, table + (more or ""), launch, self._text(), twin)

    def open(self) -> Json:
        import ipywidgets

        from ptxlab.notebook.channel import Channel, widget_bundle
        from ptxlab.notebook.kit import Kit

        self._kit = Kit()
        progress = {"fraction": None, "holdsCell": True} if self.is_running else None
        self.channel = Channel(self._kit.layout, program=self._describe(), progress=progress)
        self.channel.serve("run", self._run_again)
        self.channel.serve("stop", self.stop)
        self.channel.serve("choose", self._choose)
        self._root = self._kit.make(ipywidgets.Box, f"ptx-card ptx-program {self.twin}")
        self._arrange()
        return widget_bundle(self._root)

    def close(self) -> None:
        self._runner.cancel()
        for each in (self._root, self.launch_card, self.channel, self._root and self._kit, self._program):
            if each is not None:
                each.close()
        self.report, self.channel, self.launch_card, self._root = ProgramReport(), None, None, None

    def _run_again(self) -> None:
        self.begin(holds_cell=False)
        self._show_progress(None)
        self._runner.continue_in_background(self._show_error)

    def _show_error(self, error: Exception) -> None:
        from ptxlab.notebook.channel import describe_error

        self.report.error = Error(describe_error(error))
        self._show_end()

    def _show_progress(self, fraction: float | None) -> None:
        if self.channel:
            self.channel.push(program=self._describe(), progress={"fraction": fraction, "holdsCell": self._holds_cell})

    def _show_end(self) -> None:
        """The launch that is shown first is that of the first error, or failing that the first of the user's own."""
        blamed = [each.launch for each in (*self.report.errors, *self.report.findings) if each.launch]
        own = [each.number for each in self.report.launches if not is_library(each.kernel.info.entry)]
        self._choose(next(iter(blamed + own), None))
        run = next(self._runs)
        if self.channel:
            self.channel.push(progress=None, run=run)

    def _choose(self, number: int | None) -> None:
        record = next((each for each in self.report.launches if each.number == number), None)
        earlier, self._chosen = self.launch_card, number
        schedule = self._program.settings.schedule
        self.launch_card = RecordedCard(_report(record), schedule, record.why_not_kept) if record else None
        if self.channel:
            self._arrange()
            self.channel.push(program=self._describe())
        if earlier is not None:
            earlier.close()

    def _arrange(self) -> None:
        assert self.channel is not None
        below = [self.launch_card.open(self._kit.layout, self._tab)] if self.launch_card else []
        self._root.children = [self.channel.view, *below]

    def _describe(self) -> Json:
        """`Program` in `js/src/protocol.ts`."""
        report, built = self.report, self._program.built
        messages = [result.error_message(report.error)] if report.error else []
        for each in sorted(report.findings, key=lambda each: each.finding.severity != "error"):
            messages.append(
                {**result.finding_message(each.finding, each.file.text), "ptxLine": None, "launch": each.launch}
            )
        messages += [result.warning_message(each, file.text) for file, each in (built.warnings if built else ())]
        notes = report.notes()
        if not self.is_running and report.launch_count > len(report.launches):
            notes.append(f"Only {len(report.launches):,} of the {report.launch_count:,} launches are listed.")
        return {
            "facts": self._facts(),
            "messages": messages,
            "stdout": result.shorten(report.output, ""),
            "notes": notes,
            "launches": [] if self.is_running else [_describe_launch(each) for each in report.launches],
            "chosen": self._chosen,
        }

    def _facts(self) -> list[Json]:
        report = self.report
        facts = [result.backend_fact(report.backend, report.why_not_gpu)] if report.backend else []
        if report.launch_count:
            facts.append(fact("launches", f"{report.launch_count:,} launch{'es' * (report.launch_count > 1)}"))
        if self.is_running:
            return [*facts, fact("state", f"running {report.under_way or ''}" if self._program.built else "building")]
        if report.seconds:
            facts.append(fact("time", result.duration(report.seconds * 1000), detail="from its start to its end"))
            facts.append(fact("checks", "checked" if report.checked else "not checked"))
        facts.append(fact("state", report.ending, "plain" if report.status == 0 else "bad"))
        return facts + result.finding_facts([each.finding for each in report.findings])

    def _text(self) -> str:
        report, source = self.report, self._program.files[0].text
        status = " | ".join(["program", *(each["text"] for each in self._facts())])
        problems = [*(each.render() for each in report.findings), str(report.error or "")]
        notes = [with_editor_lines(each, source) for each in report.notes()]
        return "\n".join(filter(None, [status, report.output.rstrip("\n"), *problems, *notes]))


def _report(record: LaunchRecord) -> Report:
    if record.launch is None or record.outcome is None:
        return Report(record.kernel)
    return Recording(record.kernel, record.launch, record.outcome).report()


def _describe_launch(record: LaunchRecord) -> Json:
    facts, place = result.finding_facts(record.findings), record.place
    return {
        "number": record.number,
        "name": record.kernel.name,
        "shape": record.shape.replace("x", "\u00d7"),
        "line": editor_line(place.file.text, place.line) if place.line else "",
        "stream": "" if record.stream == "the default stream" else record.stream,
        "time": "" if record.time_ms is None else result.duration(record.time_ms),
        "facts": facts,
        "state": ", ".join(each["text"] for each in facts),
    }
