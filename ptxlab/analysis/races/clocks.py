"""Vector clocks whose axes are chains of releases, not threads, so that a lock shared by thousands has one axis."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable

import numpy as np

Clock = dict["Chain", int]  # how many releases of each chain are known; never changed once made
Actor = tuple[str, int]  # ("thread", number), ("warp", number) or ("block", number)


class Chain:
    """Releases in order, such that whoever acquires one acquires all before it."""

    def __init__(self) -> None:
        self.length = 0
        self.head: Clock = {}  # what acquiring the latest release teaches
        self.last_releaser = -1
        self.by_fence = False


def join(a: Clock, b: Clock) -> Clock:
    """One of the two themselves where it covers the other."""
    if len(a) < len(b):
        a, b = b, a
    news = {chain: length for chain, length in b.items() if a.get(chain, 0) < length}
    if not news:
        return a
    joined = a | news
    return b if joined == b else joined


class Releases:
    """What each release made known: all that an actor had done up to some time."""

    def __init__(self) -> None:
        self._of: dict[Actor, dict[Chain, tuple[list[int], list[int]]]] = {}

    def append(self, chain: Chain, clock: Clock, epochs: Iterable[tuple[Actor, int]]) -> None:
        chain.length += 1
        chain.head = join(chain.head, clock) | {chain: chain.length}
        for actor, time in epochs:
            if time:
                times, lengths = self._of.setdefault(actor, {}).setdefault(chain, ([], []))
                if not times or times[-1] < time:
                    times.append(time)
                    lengths.append(chain.length)

    def known(self, clock: Clock, actor: Actor, time: int) -> bool:
        """Whether `clock` covers what `actor` did at `time`."""
        for chain, (times, lengths) in self._of.get(actor, {}).items():
            if time <= times[-1] and clock.get(chain, 0) >= lengths[bisect_left(times, time)]:
                return True
        return False


class ClockTable:
    """Numbers clocks, so that lanes can hold them in a vector. Number 0 is the clock that knows nothing."""

    def __init__(self) -> None:
        self.clocks: list[Clock] = [{}]
        self._numbers: dict[int, int] = {}

    def number(self, clock: Clock) -> int:
        if clock and id(clock) not in self._numbers:
            self._numbers[id(clock)] = len(self.clocks)
            self.clocks.append(clock)
        return self._numbers[id(clock)] if clock else 0

    def join(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Lane by lane, working once for each distinct pair."""
        pairs, which = np.unique(a << 32 | b, return_inverse=True)
        joined = [join(self.clocks[pair >> 32], self.clocks[pair & 0xFFFFFFFF]) for pair in pairs.tolist()]
        return np.array([self.number(clock) for clock in joined], np.int64)[which]

    def join_all(self, numbers: np.ndarray) -> Clock:
        joined: Clock = {}
        for number in np.unique(numbers).tolist():
            joined = join(joined, self.clocks[number])
        return joined
