"""The card of one launch that has been made already. It has every tab, and no inputs."""

from __future__ import annotations

from typing import Any

from ptxlab.notebook import saved
from ptxlab.notebook.arrays import ArrayPages
from ptxlab.notebook.card import serve_views
from ptxlab.notebook.code import code_text, describe_code
from ptxlab.notebook.result import Json, describe_idle, describe_report
from ptxlab.trials.report import Report


class RecordedCard:
    def __init__(self, report: Report, schedule: int | None = None, why_no_run: str = "") -> None:
        self._report, self._schedule, self._arrays = report, schedule, ArrayPages()
        self.code = describe_code(report.kernel)
        if why_no_run:
            self.result = describe_idle(report.kernel.info, "nothing to replay", why_no_run)
        else:
            self.result = describe_report(report, self._arrays.describe(report.outputs))
        self._opened: list[Any] = []

    def bundle(self, twin: str = "") -> Json:
        return saved.bundle(self.code, self.result, f"{code_text(self.code)}\n\n{self._report.text()}", twin)

    def open(self, layout: Any, tab: str = "ptx") -> Any:
        """The widget that draws it."""
        from ptxlab.notebook.analyses import Analyses
        from ptxlab.notebook.channel import Channel

        view = {"tab": tab, "isAlone": False, "isRecorded": True}
        self.channel = Channel(layout, code=self.code, result=self.result, view=view)
        serve_views(self.channel, self._arrays, lambda: self._report.kernel, lambda: self._report)
        self._opened = [Analyses(self.channel, lambda: (self._report, self._schedule)), self.channel]
        return self.channel.view

    def close(self) -> None:
        while self._opened:
            self._opened.pop(0).close()
