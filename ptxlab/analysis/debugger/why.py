"""The answer to "why this value?": the write that made an element, and all that its value came from."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ptxlab.base.errors import Dim3, with_editor_lines

_LINKS_PRINTED = 60
_MOST_OPERANDS = 4


@dataclass(eq=False)
class Link:
    """One thread's run of one instruction. `inputs` are the links that made the values it used."""

    instruction: str
    line: int
    ptx_line: int
    block: Dim3
    thread: Dim3
    name: str  # the register or the element that it wrote
    value: Any  # None where it is not known
    element: str | None = None  # that it loaded or stored
    note: str = ""  # why the chain ends here, if it is not a constant
    inputs: list[Link] = field(default_factory=list, repr=False)
    time: int = field(default=0, repr=False)
    thread_name: str = field(default="", repr=False)

    def result(self) -> str:
        source = f" from {self.element}" if self.element not in (None, self.name) else ""
        result = self.name if self.value is None else f"{self.name} = {self.value!s}"
        return result + source + (f" ({self.note})" if self.note else "")

    def __str__(self) -> str:
        return f"{self.result()}: `{self.instruction}` on line {self.line}, {self.thread_name}"


class Why:
    """`block`, `thread`, `line` and `ptx_line` are those of the last write, or None if there was none.

    `chain` starts with that write, and has each link before those that it used. It may stop short: see `complete`.
    """

    def __init__(
        self, element: str, value: Any, root: Link | None, complete: bool = True, reason: str = "", source: str = ""
    ) -> None:
        """`reason` says why there is no `root`."""
        self._source = source
        self._reason = reason or f"no thread writes `{element}`"
        self.element, self.value, self.complete = element, value, complete
        self.block: Dim3 | None = root.block if root else None
        self.thread: Dim3 | None = root.thread if root else None
        self.line: int | None = root.line if root else None
        self.ptx_line: int | None = root.ptx_line if root else None
        self.rows = list(_outline(root)) if root else []
        self.chain = [link for link, _, _ in self.rows]

    def __bool__(self) -> bool:
        return bool(self.chain)

    def summary(self) -> str:
        if not self.chain:
            return f"{self._reason[0].upper()}{self._reason[1:]}."
        return f"`{self.element}` = {self.value!s} was written by {self.chain[0].thread_name} on line {self.line}."

    def __repr__(self) -> str:
        depths = sorted(depth for _, depth, _ in self.rows)
        deepest = max(1, depths[_LINKS_PRINTED] - 1) if len(depths) > _LINKS_PRINTED else len(depths)
        rows = [row for row in self.rows if row[1] <= deepest][:_LINKS_PRINTED]
        lines = [
            self.summary(),
            *("  " * depth + ("+ " if opens else "  ") + str(link) for link, depth, opens in rows),
        ]
        if len(rows) < len(self.rows):
            lines.append(f"and {len(self.rows) - len(rows):,} more links, in `chain`")
        return with_editor_lines("\n".join(lines), self._source)


def _outline(root: Link) -> Iterator[tuple[Link, int, bool]]:
    """Each link once, with its depth and whether it opens a branch.

    The input with the longest history goes on at the same depth, so that a sum over a loop does not drift right.
    """
    lengths = _lengths(root)
    pending, seen = [(root, 0, False)], set()
    while pending:
        link, depth, opens = pending.pop()
        if link not in seen:
            seen.add(link)
            yield link, depth, opens
            inputs = [each for each in link.inputs if each not in seen]
            is_product = len(inputs) > _MOST_OPERANDS  # a row and a column, which stay in order
            main = max(inputs[::-1] if is_product else inputs, key=lengths.__getitem__, default=None)
            pending += [(main, depth, False)] if main else []
            pending += [(each, depth + 1, True) for each in reversed(inputs) if each is not main]


def _lengths(root: Link) -> dict[Link, int]:
    lengths: dict[Link, int] = {}
    pending = [root]
    while pending:
        unknown = [each for each in pending[-1].inputs if each not in lengths]
        if unknown:
            pending += unknown
        else:
            link = pending.pop()
            lengths[link] = 1 + max((lengths[each] for each in link.inputs), default=0)
    return lengths
