"""The clock registers. They count instructions, so that a run repeats exactly."""

from __future__ import annotations

# Each name has the shift that selects its part.
CLOCKS = {"%clock": 0, "%clock64": 0, "%clock_hi": 32, "%globaltimer": 0, "%globaltimer_lo": 0, "%globaltimer_hi": 32}

_TICKS_PER_INSTRUCTION = 32
_GROWTH = 32  # a wait is overshot by at most one part in this many
_LONGEST_LEAP = 1 << 24  # far below the range of a 32-bit clock


class Clock:
    """It leaps ahead while threads only wait for it: a second's worth of instructions would take minutes."""

    def __init__(self) -> None:
        self._leap = self._skipped = 0

    def read(self, time: int, is_waited_for: bool) -> int:
        self._leap = min(self._leap + self._leap // _GROWTH + 1, _LONGEST_LEAP) if is_waited_for else 0
        self._skipped += self._leap
        return time * _TICKS_PER_INSTRUCTION + self._skipped
