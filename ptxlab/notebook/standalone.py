"""An object at the end of a cell. A profile or a debugger gets a card with that one tab, and its plain twin."""

from __future__ import annotations

from dataclasses import astuple, fields
from html import escape
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display

from ptxlab.analysis.debugger.session import Session
from ptxlab.analysis.profile import Counters, Counts
from ptxlab.launch.result import Execution
from ptxlab.launch.shape import LaunchShape
from ptxlab.notebook import cells, magic, moments, saved
from ptxlab.notebook.code import describe_code
from ptxlab.notebook.recorded import RecordedCard
from ptxlab.notebook.result import Json, describe_idle
from ptxlab.ptx.constants import WARP_SIZE
from ptxlab.runtime.compiled import CompiledKernel
from ptxlab.trials.recorded import Recording

_SAVED_ROWS = 24


def show(shown: CompiledKernel | Recording | Counts | Session) -> None:
    if isinstance(shown, CompiledKernel):
        return magic.show_kernel(shown)
    shell = get_ipython()
    is_live = getattr(shell, "kernel", None) is not None
    twin = saved.new_twin() if is_live else ""
    content = RecordedCard(shown.report(), shown.schedule) if isinstance(shown, Recording) else shown
    display(content.bundle(twin) if isinstance(content, RecordedCard) else bundle(content, twin), raw=True)
    if is_live:
        card = _LoneCard(content, twin)
        cells.watch(shell)
        cells.keep(shell, f"{shown.launch.info.name} {type(shown).__name__}", card)
        display(card.bundle, raw=True)
        display(saved.switch(twin), raw=True)


def bundle(shown: CompiledKernel | Execution | Recording | Counts | Session, twin: str = "") -> Json:
    """HTML and text, which need no running Python to be read."""
    if isinstance(shown, CompiledKernel | Execution):
        return saved.bundle_of(shown)
    if isinstance(shown, Recording):
        return RecordedCard(shown.report()).bundle(twin)
    body = _profile_table(shown) if isinstance(shown, Counts) else _lanes_table(shown)
    return saved.framed(shown.launch.info.name, _state(shown), body, repr(shown), twin)


class _LoneCard:
    def __init__(self, shown: Counts | Session | RecordedCard, twin: str) -> None:
        import ipywidgets

        from ptxlab.notebook.analyses import Analyses
        from ptxlab.notebook.channel import Channel, widget_bundle
        from ptxlab.notebook.kit import Kit

        kit = Kit()
        if isinstance(shown, RecordedCard):
            view, parts = shown.open(kit.layout), list[Any]([shown])
        else:
            channel = Channel(
                kit.layout,
                code=describe_code(shown.launch),
                result=describe_idle(shown.launch.info, _state(shown), ""),
                view={"tab": "profile" if isinstance(shown, Counts) else "debug", "isAlone": True},
            )
            view, parts = channel.view, [Analyses(channel, shown), channel]
        root = kit.make(ipywidgets.Box, f"ptx-card {twin}", children=[view])
        self._opened: list[Any] = [root, *parts, kit]
        self.bundle = widget_bundle(root)

    def close(self) -> None:
        while self._opened:
            self._opened.pop(0).close()


def _state(shown: Counts | Session) -> str:
    return f"simulator, {LaunchShape(shown.launch.grid, shown.launch.block, 0)}".replace("x", "\u00d7")


def _table(head: list[str], rows: list[list[str]]) -> str:
    """The first and the last column are text, and the rest numbers."""
    head, *rows = ([escape(text) for text in row] for row in (head, *rows))
    return saved.table(head, rows, text_columns=(0, len(head) - 1))


def _profile_table(profile: Counts) -> str:
    head = ["line", *(field.name.replace("_", " ") for field in fields(Counters)), ""]
    rows = [[label, *(f"{count:,}" for count in astuple(counters)), text] for label, counters, text in profile.rows()]
    return _table(head, rows)


def _lanes_table(session: Session) -> str:
    rows = moments.variable_rows(session) if session.launch.info.statements else moments.register_rows(session)
    texts = [[row["name"], *(value or "-" for value in row["values"]), row["type"]] for row in rows[:_SAVED_ROWS]]
    table = _table(["lane", *map(str, range(WARP_SIZE)), ""], texts) if texts else ""
    return f"<pre>{escape(repr(session))}</pre>{table}"
