"""The widget that draws the card, and its line to the page: state that is pushed, and requests that are answered."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from typing import Any

import anywidget
import ipywidgets
import traitlets

from ptxlab.base.errors import Error
from ptxlab.launch.plan import Steps
from ptxlab.notebook import lite
from ptxlab.notebook.runner import Runner

Handler = Callable[..., Any]


class _Line(ipywidgets.Widget):
    """Its state is JSON text, which ipywidgets passes on without walking through it.

    It is apart from the view, because anywidget drops all messages to a widget whose script took two seconds to load.
    """

    code = traitlets.Unicode("null").tag(sync=True)
    result = traitlets.Unicode("null").tag(sync=True)
    progress = traitlets.Unicode("null").tag(sync=True)
    run = traitlets.Unicode("null").tag(sync=True)
    view = traitlets.Unicode("null").tag(sync=True)
    program = traitlets.Unicode("null").tag(sync=True)


class _CardView(anywidget.AnyWidget):
    line = traitlets.Unicode().tag(sync=True)  # the id of its `_Line`
    _esm = traitlets.Unicode((resources.files(__package__) / "static/card.js").read_text("utf-8")).tag(sync=True)
    _css = traitlets.Unicode((resources.files(__package__) / "static/card.css").read_text("utf-8")).tag(sync=True)


class Channel:
    """The other end is `js/src/channel.ts`, which lists the state and the requests."""

    def __init__(self, layout: Any, **state: object) -> None:
        self.line = _Line(**{name: _encode(value) for name, value in state.items()})
        self.view = _CardView(layout=layout, line=self.line.model_id)
        self._handlers: dict[str, tuple[Handler, bool]] = {}
        self._sliced: dict[str, tuple[Handler, Runner[None]]] = {}
        self.line.on_msg(self._receive)

    def push(self, **state: object) -> None:
        with self.line.hold_sync():
            for name, value in state.items():
                setattr(self.line, name, _encode(value))

    def serve(self, method: str, handler: Handler, slow: bool = False) -> None:
        """`handler` takes the request's parameters by name. A `slow` one runs on a thread, so sliders keep working."""
        self._handlers[method] = handler, slow

    def serve_in_slices(self, method: str, handler: Callable[..., Steps[Any]]) -> None:
        """For work that may be long. A request cancels the one before it, which is answered with an empty error."""
        self._sliced[method] = handler, Runner(lambda _: None, lambda _: None)

    def cancel_slices(self) -> None:
        for _, runner in self._sliced.values():
            runner.cancel()

    def close(self) -> None:
        self.cancel_slices()
        self._sliced.clear()
        self._handlers.clear()
        self.view.close()
        self.line.close()

    def _receive(self, _widget: object, request: dict[str, Any], buffers: list[memoryview]) -> None:
        request = lite.incoming(request)
        if buffers:
            request["params"]["data"] = buffers[0]
        if request.get("method") in self._sliced:
            handler, runner = self._sliced[request["method"]]
            steps = self._answer_in_slices(handler, request)
            next(steps)  # a generator that is closed before it has started would not reply
            runner.begin(steps)
            runner.continue_in_background(lambda _: None)
        if request.get("method") not in self._handlers:
            return
        handler, slow = self._handlers[request["method"]]
        answer = functools.partial(self._answer, handler, request)
        if slow:
            _worker().submit(answer)
        else:
            answer()

    def _answer(self, handler: Handler, request: dict[str, Any]) -> None:
        try:
            reply = {"result": handler(**request["params"])}
        except Exception as error:  # Jupyter would only log it, and the page would wait in vain
            reply = {"error": describe_error(error)}
        self.line.send(lite.outgoing({"id": request["id"], **reply}))

    def _answer_in_slices(self, handler: Handler, request: dict[str, Any]) -> Steps[None]:
        reply: dict[str, Any] = {"error": ""}
        try:
            yield None
            reply = {"result": (yield from handler(**request["params"]))}
        except Exception as error:
            reply = {"error": describe_error(error)}
        finally:
            self.line.send(lite.outgoing({"id": request["id"], **reply}))


def widget_bundle(root: Any) -> dict[str, Any]:
    """What displays a widget. The empty text is what an untrusted notebook shows in its place."""
    view = {"version_major": 2, "version_minor": 0, "model_id": root.model_id}
    return {"application/vnd.jupyter.widget-view+json": view, "text/plain": ""}


def describe_error(error: Exception) -> str:
    return str(error) if isinstance(error, Error) else f"ptxlab itself failed with {type(error).__name__}: {error}"


def _encode(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


@functools.cache
def _worker() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "ptxlab-card")
