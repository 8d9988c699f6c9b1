"""Protects pages of managed and pinned memory, so that the host faults if it races with work it has not waited for."""

from __future__ import annotations

from ptxlab.programs.memory import Allocation
from ptxlab.programs.streams import Streams, Touch
from ptxlab.programs.wire import PAGE, Wire


class Guards:
    """The host may not write what the work reads, nor touch what it writes."""

    def __init__(self, wire: Wire, streams: Streams) -> None:
        self._wire, self._streams = wire, streams
        self._guarded: dict[Allocation, int] = {}  # with the number of touches that the host has not waited for

    def add(self, allocation: Allocation, touch: Touch) -> None:
        start, end = _guarded_bytes(allocation, touch)
        is_load = touch.kind == "load"
        if start < end and not (is_load and self._is_closed(allocation, start, end)):
            self._wire.protect(allocation.address + start, allocation.address + end, reads=is_load, writes=False)
            self._guarded[allocation] = -1

    def lift(self) -> None:
        """Those of the work that the host has now waited for."""
        for allocation, known in list(self._guarded.items()):
            pending = [] if allocation.freed else self._streams.unawaited(allocation)
            if len(pending) != known and not allocation.freed:
                self._wire.protect(allocation.address, allocation.end)
                for touch in pending:
                    self.add(allocation, touch)
            self._guarded[allocation] = len(pending)
            if not pending:
                del self._guarded[allocation]

    def rival(self, allocation: Allocation, byte: int) -> Touch | None:
        """What the host's fault at a byte races with. Where its page cannot be read, it may have been a mere read."""
        has_written = not self._is_closed(allocation, byte, byte + 1)
        rivals = (each for each in self._streams.unawaited(allocation) if has_written != (each.kind != "load"))
        return next(
            (each for each in rivals if each.first_common_byte(Touch(each.work, "load", byte, byte + 1)) is not None),
            None,
        )

    def _is_closed(self, allocation: Allocation, start: int, end: int) -> bool:
        writes = (
            _guarded_bytes(allocation, each) for each in self._streams.unawaited(allocation) if each.kind != "load"
        )
        return any(first < end and start < last for first, last in writes)


def _guarded_bytes(allocation: Allocation, touch: Touch) -> tuple[int, int]:
    """Whole pages. A system call fails on a protected one, with no fault, and the host may be reading or writing a file
    right beside the touch. So a page that it shares stays open, except for a write that has no page of its own.
    """
    up = -(-touch.end // PAGE) * PAGE
    start, end = -(-touch.start // PAGE) * PAGE, up if touch.end == allocation.size else touch.end // PAGE * PAGE
    if touch.kind == "load":
        return (start, end) if touch.mask is None else (0, 0)
    return (start, end) if start < end else (touch.start // PAGE * PAGE, up)
