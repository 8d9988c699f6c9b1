"""Public objects are facades over records that the layers pass around. `notebook/` says how a record is displayed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Record = TypeVar("Record")

# Filled by `notebook/`: "mimebundle" gives a record's HTML and text, and "show" displays its live card.
hooks: dict[str, Callable[[Any], Any]] = {}


class Facade(Generic[Record]):
    def __init__(self, record: Record) -> None:
        self._record = record

    def __repr__(self) -> str:
        return repr(self._record)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        return hooks["mimebundle"](self._record)


class LiveFacade(Facade[Record]):
    def _ipython_display_(self) -> None:
        hooks["show"](self._record)


def record_of(facade: Facade[Record]) -> Record:
    return facade._record  # noqa: SLF001
