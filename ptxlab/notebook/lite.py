"""Where JupyterLite's kernel differs from ipykernel."""

from __future__ import annotations

import importlib
import json
import sys
from typing import Any


def request(shell: Any) -> dict[str, Any]:
    """The message that asked for the running cell, or an empty one outside JupyterLite."""
    kernel = getattr(shell, "kernel", None) if sys.platform == "emscripten" else None
    return getattr(kernel, "_parent_header", None) or {}


def outgoing(message: dict[str, Any]) -> Any:
    """JupyterLite hands a widget's message to JavaScript as it is, where `None` would become a missing key."""
    if sys.platform != "emscripten":
        return message
    return importlib.import_module("js").JSON.parse(json.dumps(message, allow_nan=False))


def incoming(message: dict[str, Any]) -> dict[str, Any]:
    """And JavaScript's `null` arrives as an object that is not `None`."""
    return json.loads(json.dumps(message)) if sys.platform == "emscripten" else message


def register(shell: Any) -> None:
    """Let "Run all" go past a cell tagged `raises-exception`: JupyterLite drops the queue after any failure."""
    if sys.platform != "emscripten":
        return

    def show(kind: type, error: BaseException, lines: list[str]) -> None:
        if request(shell).get("content", {}).get("stop_on_error", True):
            type(shell)._showtraceback(shell, kind, error, lines)  # noqa: SLF001
        else:  # this looks the same, and is a failure to nbgrader too
            sys.stderr.write("\n".join([*lines, ""]))

    shell._showtraceback = show  # noqa: SLF001
