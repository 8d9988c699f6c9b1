"""Which cell each card belongs to, so that running or deleting the cell closes the card's widgets."""

from __future__ import annotations

from typing import Any, Protocol

from IPython.core.getipython import get_ipython

from ptxlab.notebook import lite


class Closable(Protocol):
    def close(self) -> None: ...


_cards: dict[str, list[Closable]] = {}
_running = ""  # the text of the cell, as its editor has it


def watch(shell: Any) -> None:
    if _before_cell not in shell.events.callbacks["pre_run_cell"]:
        shell.events.register("pre_run_cell", _before_cell)


def keep(shell: Any, name: str, card: Closable) -> None:
    """Where the front end does not name its cells, a kernel of the same name is taken for the same cell."""
    cell = _cell_id(_request_metadata(shell))
    if cell is None:
        cell = f"kernel {name}"
        _close(cell)
    _cards.setdefault(cell, []).append(card)


def lines_above() -> int:
    """Those of the running cell that come before the kernel: the magic's own, and blank ones that IPython drops."""
    head, found, _ = _running.partition("%%ptxkernel")
    return head.count("\n") + 1 if found else 1


def _before_cell(info: Any) -> None:
    global _running
    _running = info.raw_cell or ""
    metadata = _request_metadata(get_ipython())
    for cell in (_cell_id(metadata), *metadata.get("deletedCells", ())):
        _close(cell)


def _request_metadata(shell: Any) -> dict[str, Any]:
    """Read from the request itself, because IPython 7 does not pass the cell's id on."""
    return (getattr(shell, "parent_header", None) or lite.request(shell)).get("metadata") or {}


def _cell_id(metadata: dict[str, Any]) -> str | None:
    return metadata.get("cellId") or metadata.get("colab", {}).get("cell_id")


def _close(cell: str | None) -> None:
    for card in _cards.pop(cell or "", ()):
        card.close()
