"""Counts a launch's instructions, branches and memory requests, line by line."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import astuple, dataclass, fields

from ptxlab.analysis.lines import source_lines
from ptxlab.analysis.profile.counting import Counting
from ptxlab.base.display import LiveFacade
from ptxlab.base.errors import editor_line
from ptxlab.launch.plan import Launch, Steps
from ptxlab.sim import simulate

__all__ = ["Counters", "Profile", "profile_steps"]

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


class Counts:
    """A launch's counters, with a sample of each line's requests."""

    def __init__(self, launch: Launch, counting: Counting) -> None:
        self.launch, self.samples, self.source_lines = launch, counting.samples, source_lines(launch)
        by_source: defaultdict[int, Counter[str]] = defaultdict(Counter)
        for line, counts in counting.counts.items():
            by_source[self.source_lines[line]] += counts
        self.total = Counters(**sum(by_source.values(), Counter()))
        self.lines: dict[int, Counters] = _by_line(by_source)
        self.ptx_lines: dict[int, Counters] = _by_line(counting.counts)

    def rows(self) -> list[tuple[str, Counters, str]]:
        """Each source line's number, counters and text, then the total."""
        source = self.launch.info.source
        texts = source.split("\n")
        rows = [
            (str(editor_line(source, line)), each, " ".join(texts[line - 1].split())[:_SOURCE_WIDTH])
            for line, each in self.lines.items()
        ]
        return [*rows, ("total", self.total, "")]

    def __repr__(self) -> str:
        titles = [field.name for field in fields(Counters)]
        table = [f"Profile of {self.launch.info.name}", "  ".join([" line", *titles])]
        for label, counters, text in self.rows():
            cells = (f"{count:{len(title)},}" for title, count in zip(titles, astuple(counters), strict=True))
            table.append("  ".join([f"{label:>5}", *cells, text]).rstrip())
        return "\n".join(table)


class Profile(LiveFacade[Counts]):
    """`total` has the whole launch's counters, `lines` those of each source line, `ptx_lines` of each PTX line."""

    def __init__(self, record: Counts) -> None:
        super().__init__(record)
        self.total, self.lines, self.ptx_lines = record.total, record.lines, record.ptx_lines


def _by_line(counts: dict[int, Counter[str]]) -> _ByLine:
    return _ByLine({line: Counters(**counts[line]) for line in sorted(counts)})


def profile_steps(launch: Launch, schedule: int | None = None) -> Steps[Counts]:
    counting = Counting()
    yield from simulate(launch, [counting], schedule)
    counting.settle()
    return Counts(launch, counting)
