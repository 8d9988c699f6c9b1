"""The tabs that run the launch again: in a kernel's card, or in a card of their own."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ptxlab.analysis.debugger.session import Session
from ptxlab.analysis.profile import Counts, profile_steps
from ptxlab.base.errors import Error, Finding, LaunchError, shown_finding, with_editor_lines
from ptxlab.launch.plan import Launch, Steps
from ptxlab.notebook.debugging import Debugging
from ptxlab.notebook.layouts import Layouts
from ptxlab.notebook.profiling import describe_profile, describe_request
from ptxlab.notebook.result import Json
from ptxlab.trials.report import Report

if TYPE_CHECKING:
    from ptxlab.notebook.channel import Channel


class Analyses:
    """Nothing is run for a tab until the page asks for it."""

    def __init__(
        self, channel: Channel, shown: Callable[[], tuple[Report | None, int | None]] | Counts | Session
    ) -> None:
        """`shown` is a finished analysis, or gives the card's report and schedule."""
        self._channel, self._shown = channel, shown
        self._debugging = Debugging(self._open_session)
        self._profile: Counts | None = None
        channel.serve_in_slices("debug", self._answer_debug)
        channel.serve("debugPage", self._debugging.pages.page)
        channel.serve_in_slices("profile", self._describe_profile)
        channel.serve("profileRequest", self._describe_request)
        self._layouts: Layouts | None = None
        channel.serve_in_slices("layouts", self._list_layouts)
        channel.serve("layout", self._describe_layout)

    def forget(self) -> None:
        """The card shows another run."""
        self._channel.cancel_slices()
        self._debugging.forget()
        self._profile = self._layouts = None

    close = forget

    def _run(self) -> tuple[Report, Launch, int | None]:
        report, schedule = self._shown() if callable(self._shown) else (None, None)
        if report is None or report.launch is None:
            raise Error("There is no run to look into yet. Press Run.")
        return report, report.launch, schedule

    def _open_session(self) -> Steps[tuple[Session, list[Finding]]]:
        if isinstance(self._shown, Session):  # a copy, so that the page does not move the notebook's debugger
            return copy.copy(self._shown), []
        report, launch, schedule = self._run()
        session = Session(launch, schedule)
        yield from session.open(next((each.time for each in report.findings if each.kind == "timeout"), None))
        return session, report.findings

    def _answer_debug(self, **request: Any) -> Steps[Json]:
        moment: Json = yield from self._debugging.answer(**request)
        source = (self._shown.launch if isinstance(self._shown, Session) else self._run()[1]).info.source
        for holder, key in ((moment, "note"), (moment, "failure"), (moment.get("why") or {}, "summary")):
            if holder.get(key):
                holder[key] = with_editor_lines(holder[key], source)
        return moment

    def _describe_profile(self) -> Steps[Json]:
        if isinstance(self._shown, Counts):
            self._profile = self._shown
        elif self._profile is None:
            report, launch, schedule = self._run()
            if isinstance(report.error, LaunchError):
                cause, _ = shown_finding(report.findings[0], launch.info.source)
                raise Error(f"A profile needs a launch that ends, and this one stops: {cause}")
            self._profile = yield from profile_steps(launch, schedule)
        return describe_profile(self._profile)

    def _list_layouts(self) -> Steps[list[Json]]:
        layouts = Layouts()
        yield from layouts.find(*self._run()[1:])
        self._layouts = layouts
        return layouts.listed

    def _describe_layout(self, index: int, part: int) -> Json:
        if self._layouts is None:
            raise Error("The run has changed.")
        return self._layouts.picture(index, part)

    def _describe_request(self, ptxLine: int, space: str) -> Json:
        if self._profile is None or (ptxLine, space) not in self._profile.samples:
            raise Error("The run has changed.")
        return describe_request(self._profile, ptxLine, space)
