"""One card: a trial, what is shown of it, and the widgets that change it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, MutableMapping
from typing import TYPE_CHECKING, Any

from ptxlab.base.display import record_of
from ptxlab.base.errors import Error
from ptxlab.notebook import machine, saved
from ptxlab.notebook.arrays import ArrayPages
from ptxlab.notebook.code import code_text, cuda_listing, describe_code
from ptxlab.notebook.result import describe_idle, describe_report, fact, note_message
from ptxlab.notebook.runner import Runner
from ptxlab.runtime.compiled import CompiledKernel
from ptxlab.runtime.kernel import Kernel
from ptxlab.trials.report import Report, Setup
from ptxlab.trials.trial import Trial

if TYPE_CHECKING:
    from ptxlab.notebook.analyses import Analyses
    from ptxlab.notebook.channel import Channel
    from ptxlab.notebook.inputs import Inputs


def serve_views(
    channel: Channel, arrays: ArrayPages, kernel: Callable[[], CompiledKernel], report: Callable[[], Report | None]
) -> None:
    channel.serve("nextWrong", arrays.next_wrong)
    channel.serve("page", arrays.page)
    channel.serve("cuda", lambda: cuda_listing(kernel()))
    slow = machine.has_threads()
    channel.serve("sass", lambda arch: machine.sass(kernel(), arch), slow)
    channel.serve("resources", lambda arch: machine.resources(kernel(), arch, report()), slow)


class Card:
    """`code` and `result` are what it shows. It has no widgets until `open`, so a terminal never needs any."""

    def __init__(self, trial: Trial, names: MutableMapping[str, Any]) -> None:
        self.trial = trial
        self.report: Report | None = None  # of the run that is shown
        self.code = describe_code(trial.kernel)
        self.result = describe_idle(
            trial.kernel.info, "not run", "Press Run, or change an input, to launch the kernel."
        )
        self.twin = saved.new_twin()
        self._names = names
        self._described = trial.kernel
        self._arrays = ArrayPages()
        self._runner = Runner(self._show_progress, self._show_report)
        self.channel: Channel | None = None
        self.inputs: Inputs | None = None
        self._analyses: Analyses | None = None
        self._schedule: int | None = None  # of the run that is shown
        self._runs = itertools.count()
        self._opened: list[Any] = []
        self._holds_cell = False

    @property
    def is_running(self) -> bool:
        return self._runner.is_running

    def text(self) -> str:
        state = "is running" if self.is_running else "did not run"
        outcome = self.report.text() if self.report else f"{self.trial.kernel.name} {state}"
        return f"{code_text(self.code)}\n\n{outcome}"

    def bundle(self, twin: str) -> dict[str, Any]:
        """As plain HTML and text."""
        result = self.result
        if self.is_running:  # this is what a reloaded page shows while the cell keeps Python busy
            result = {**result, "facts": [fact("state", "running when this was saved")]}
        return saved.bundle(self.code, result, self.text(), twin)

    def begin(self, holds_cell: bool = True) -> None:
        self._holds_cell = holds_cell
        if holds_cell:
            advice = "If Stop does not answer, interrupt the kernel."
            if not machine.has_threads():  # nor signals
                advice = "In a browser, a cell runs until it ends or reaches its timeout."
            self.result = describe_idle(self.trial.kernel.info, "running", advice)
        self._runner.begin(self.trial.steps())

    def wait(self, seconds: float | None) -> None:
        self._runner.wait(seconds)

    def stop(self) -> None:
        self._interrupt("stopped", "Stopped before it finished.")

    def open(self) -> dict[str, Any]:
        """Make the widgets. The result is the bundle that displays them."""
        import ipywidgets

        from ptxlab.notebook.analyses import Analyses
        from ptxlab.notebook.channel import Channel, widget_bundle
        from ptxlab.notebook.inputs import Inputs
        from ptxlab.notebook.kit import Kit

        kit = Kit()
        progress = {"fraction": None, "holdsCell": True} if self.is_running else None
        view = {"tab": "debug" if self.trial.options.debug else "ptx", "isAlone": False}
        self.channel = Channel(kit.layout, code=self.code, result=self.result, progress=progress, view=view)
        self._serve(self.channel)
        self._analyses = Analyses(self.channel, lambda: (self.report, self._schedule))
        self.inputs = Inputs(self.trial, self._names, kit, self._setup(), self._rerun)
        root = kit.make(ipywidgets.Box, f"ptx-card {self.twin}", children=[self.channel.view, self.inputs.box])
        self._opened = [root, self.inputs, self._analyses, self.channel, kit]
        return widget_bundle(root)

    def close(self) -> None:
        self._runner.cancel()
        while self._opened:
            self._opened.pop(0).close()
        self.channel = self.inputs = self._analyses = self.report = None
        self._arrays = ArrayPages()

    def _serve(self, channel: Channel) -> None:
        channel.serve("run", self._run_again)
        channel.serve("stop", self.stop)
        channel.serve("ping", lambda: None)
        channel.serve("upload", lambda **piece: self.inputs and self.inputs.upload(**piece))
        serve_views(channel, self._arrays, lambda: self.trial.kernel, lambda: self.report)

    def _setup(self) -> Setup | None:
        if self.report is not None:
            return self.report.setup
        with contextlib.suppress(Error):  # the run will say what is wrong
            return self.trial.setup()
        return None

    def _run_again(self) -> None:
        if self.inputs:
            self.inputs.read_notebook_again()
        self._rerun()

    def _rerun(self) -> None:
        if self.channel and self._described is not self.trial.kernel:
            named = self._names.get(self._described.name)
            if isinstance(named, Kernel) and record_of(named) is self._described:  # the name follows a `const`
                self._names[self._described.name] = Kernel(self.trial.kernel)
            self._described, self.code = self.trial.kernel, describe_code(self.trial.kernel)
            self.channel.push(code=self.code)
        problem = self.inputs.problem() if self.inputs else None
        if isinstance(problem, Exception):
            self._show_error(problem)
        elif problem:
            self._interrupt("not run", problem)
        else:
            self.begin(holds_cell=False)
            self._runner.continue_in_background(self._show_error)

    def _interrupt(self, state: str, explanation: str) -> None:
        self._runner.cancel()
        self._show(None, describe_idle(self.trial.kernel.info, state, explanation))

    def _show_error(self, error: Exception) -> None:
        from ptxlab.notebook.channel import describe_error

        self._runner.cancel()
        self._show_report(
            Report(self.trial.kernel, error=error if isinstance(error, Error) else Error(describe_error(error)))
        )

    def _show_report(self, report: Report) -> None:
        result = describe_report(report, self._arrays.describe(report.outputs))
        result["messages"] += map(note_message, self.inputs.notes() if self.inputs else ())
        self._show(report, result)
        if self.inputs:
            self.inputs.show(report.setup)

    def _show(self, report: Report | None, result: dict[str, Any]) -> None:
        self.report, self.result, self._schedule = report, result, self.trial.options.schedule
        if self._analyses:
            self._analyses.forget()
        run = next(self._runs)
        if self.channel:
            self.channel.push(result=result, progress=None, run=run)

    def _show_progress(self, fraction: float | None) -> None:
        running = [fact("state", "running")]
        if self.channel and self.result["facts"] != running:  # the last run's arrays stay, dimmed, but not its verdict
            self.result = {**self.result, "facts": running, "placeholder": ""}
            self.channel.push(result=self.result, progress={"fraction": fraction, "holdsCell": self._holds_cell})
        elif self.channel:
            self.channel.push(progress={"fraction": fraction, "holdsCell": self._holds_cell})
