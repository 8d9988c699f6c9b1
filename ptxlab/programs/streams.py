"""Order among streams and the host. Work runs in the order of the calls, and clocks say what CUDA promises of that."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ptxlab.programs.memory import Allocation
from ptxlab.programs.sources import Place

LEGACY, PER_THREAD = 1, 2  # the handles that CUDA reserves

_TOUCHES_KEPT = 256  # of one allocation

Clock = dict["Stream", int]  # how much of each stream's work is known to be done


@dataclass(eq=False)
class Stream:
    name: str
    flags: int = 0
    priority: int = 0
    clock: Clock = field(default_factory=dict)

    @property
    def is_blocking(self) -> bool:
        """Whether it and the default stream wait for each other."""
        return not self.flags & 1


@dataclass(eq=False)
class Event:
    flags: int
    clock: Clock = field(default_factory=dict)
    seconds: float | None = None  # when it was recorded


@dataclass(frozen=True)
class Work:
    """One kernel, copy or fill."""

    what: str  # "`cudaMemcpyAsync`"
    place: Place
    stream: Stream
    tick: int

    def is_done_by(self, clock: Clock) -> bool:
        return clock.get(self.stream, 0) >= self.tick


@dataclass(frozen=True)
class Touch:
    """The bytes of an allocation that some work touches: from `start` to `end`, or those of them in `mask`."""

    work: Work
    kind: str  # "load", "store" or "atomic"
    start: int
    end: int
    mask: np.ndarray | None = None

    @classmethod
    def of(cls, work: Work, kind: str, mask: np.ndarray, offset: int = 0) -> Touch | None:
        start, end = int(mask.argmax()), len(mask) - int(mask[::-1].argmax())
        part = mask[start:end]
        return cls(work, kind, offset + start, offset + end, None if part.all() else part.copy()) if part[0] else None

    def first_common_byte(self, other: Touch) -> int | None:
        start, end = max(self.start, other.start), min(self.end, other.end)
        if start >= end:
            return None
        masks = [each.mask[start - each.start : end - each.start] for each in (self, other) if each.mask is not None]
        common = np.logical_and.reduce(masks) if masks else np.ones(1, bool)
        return start + int(common.argmax()) if common.any() else None


class Streams:
    def __init__(self) -> None:
        self.default = Stream("the default stream")
        self.all = [self.default]
        self.host: Clock = {}  # what the host has waited for, in any of its threads

    def create(self, name: str, flags: int = 0, priority: int = 0) -> Stream:
        self.all.append(Stream(name, flags, priority))
        return self.all[-1]

    def issue(self, stream: Stream, what: str, place: Place) -> Work:
        others = self.all if stream is self.default else [self.default] * stream.is_blocking
        for clock in (self.host, *(each.clock for each in others if each.is_blocking)):
            join(stream.clock, clock)
        stream.clock[stream] = stream.clock.get(stream, 0) + 1
        return Work(what, place, stream, stream.clock[stream])

    def note(self, allocation: Allocation, touch: Touch) -> tuple[Touch, int] | None:
        """Gives an earlier touch that races with this one, and a byte of both."""
        stream, race = touch.work.stream, None
        earlier = self.unawaited(allocation)
        for other in earlier:
            conflicts = "store" in (touch.kind, other.kind) or touch.kind != other.kind
            if race is None and conflicts and not other.work.is_done_by(stream.clock):
                byte = touch.first_common_byte(other)
                race = None if byte is None else (other, byte)
        if earlier and _stands_for(touch, earlier[-1]):
            earlier.pop()
        allocation.touches = [*earlier[-_TOUCHES_KEPT:], touch]
        return race

    def unawaited(self, allocation: Allocation) -> list[Touch]:
        return [each for each in allocation.touches if not each.work.is_done_by(self.host)]


def join(clock: Clock, other: Clock) -> None:
    for stream, tick in other.items():
        if clock.get(stream, 0) < tick:
            clock[stream] = tick


def _stands_for(touch: Touch, earlier: Touch) -> bool:
    is_alike = (touch.work.stream, touch.kind) == (earlier.work.stream, earlier.kind)
    return is_alike and touch.mask is None and touch.start <= earlier.start and earlier.end <= touch.end
