"""Counts a launch's instructions, branches and memory requests, line by line."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import astuple, dataclass, fields
from typing import Any

from ptxlab.analysis.lines import source_lines
from ptxlab.analysis.profile.counting import Counting
from ptxlab.launch.plan import Launch, Steps, finish
from ptxlab.ptx.effects import Action, Arithmetic, Effects, effects, effects_of
from ptxlab.sim import simulate
from ptxlab.sim.state.layout import Layout

__all__ = [
    "Action",
    "Arithmetic",
    "Counters",
    "Effects",
    "Layout",
    "Profile",
    "effects",
    "effects_of",
    "profile",
    "profile_steps",
]

_SOURCE_WIDTH = 60


@dataclass(frozen=True)
class Counters:
    """Counts by NVIDIA's documented rules. They are not a prediction of time."""

    warp_instructions: int = 0
    divergent_branches: int = 0
    global_requests: int = 0
    global_sectors: int = 0
    shared_requests: int = 0
    bank_conflicts: int = 0


class _ByLine(dict[int, Counters]):
    def __missing__(self, line: int) -> Counters:
        """A line that made no instruction costs nothing."""
        if not isinstance(line, int) or line < 1:
            raise KeyError(f"lines are numbered from 1, and {line!r} is none")
        return Counters()


class Profile:
    """`total` has the whole launch's counters, `lines` those of each source line, `ptx_lines` of each PTX line."""

    def __init__(self, launch: Launch, counting: Counting, kernel: object) -> None:
        self.kernel = kernel  # for a notebook to show
        self.info = launch.info
        self.grid, self.block = launch.grid, launch.block
        self.samples = counting.samples
        self.source_lines = source_lines(launch)
        by_source: defaultdict[int, Counter[str]] = defaultdict(Counter)
        for line, counts in counting.counts.items():
            by_source[self.source_lines[line]] += counts
        self.total = Counters(**sum(by_source.values(), Counter()))
        self.lines: dict[int, Counters] = _by_line(by_source)
        self.ptx_lines: dict[int, Counters] = _by_line(counting.counts)

    def rows(self) -> list[tuple[str, Counters, str]]:
        """Each source line's number, counters and text, then the total."""
        source = self.info.source.split("\n")
        rows = [
            (str(line), each, " ".join(source[line - 1].split())[:_SOURCE_WIDTH]) for line, each in self.lines.items()
        ]
        return [*rows, ("total", self.total, "")]

    def __repr__(self) -> str:
        titles = [field.name for field in fields(Counters)]
        table = [f"Profile of {self.info.name}", "  ".join([" line", *titles])]
        for label, counters, text in self.rows():
            cells = (f"{count:{len(title)},}" for title, count in zip(titles, astuple(counters), strict=True))
            table.append("  ".join([f"{label:>5}", *cells, text]).rstrip())
        return "\n".join(table)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        from ptxlab import notebook

        return notebook.mimebundle(self)

    def _ipython_display_(self) -> None:
        from ptxlab import notebook

        notebook.show(self)


def _by_line(counts: dict[int, Counter[str]]) -> _ByLine:
    return _ByLine({line: Counters(**counts[line]) for line in sorted(counts)})


def profile_steps(launch: Launch, schedule: int | None = None, kernel: object = None) -> Steps[Profile]:
    counting = Counting()
    yield from simulate(launch, [counting], schedule)
    counting.settle()
    return Profile(launch, counting, kernel)


def profile(launch: Launch, kernel: object = None) -> Profile:
    """Raises `LaunchError` if the launch does not run to its end."""
    return finish(profile_steps(launch, kernel=kernel))
