"""Where each register holds a value that may still be read."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate

from ptxlab.ptx import flow
from ptxlab.ptx.effects import effects


@dataclass(frozen=True)
class Liveness:
    """A register counts as live at an instruction that writes it, or before which it may still be read."""

    ranges: dict[str, list[tuple[int, int]]]  # for each register, the first and last PTX line of each live stretch
    peak: int  # the most registers live at once, between two instructions
    peak_line: int | None


class _Uses:
    """What each instruction does to the registers.

    A set of registers is the bits of one integer. Temporaries, which are most registers, stay out of the sets, or a
    long function would need memory by the square of its length.
    """

    def __init__(self, body: flow.Body) -> None:
        reads, writes = list(map(flow.reads, body.instructions)), list(map(flow.writes, body.instructions))
        self.temporaries = _temporaries(body, reads, writes)
        self.names = [name for name in body.registers if name not in self.temporaries]
        position = {name: number for number, name in enumerate(self.names)}
        self.read = [sum({1 << position[name] for name in names if name in position}) for names in reads]
        self.written = [sum({1 << position[name] for name in names if name in position}) for names in writes]
        # A guarded write may not happen, so it ends no earlier value.
        self._ended = [0 if each.guard else mask for each, mask in zip(body.instructions, self.written, strict=True)]
        self._following = flow.successors(body)
        self._preceding = flow.predecessors(self._following)
        self._indices = list(range(len(body.instructions)))

    def needed_before(self) -> list[int]:
        return _spread(self.read, self._ended, self._following, self._preceding, self._indices[:])

    def maybe_set_after(self) -> list[int]:
        return _spread(self.written, [0] * len(self.written), self._preceding, self._following, self._indices[::-1])


def _temporaries(body: flow.Body, reads: list[list[str]], writes: list[list[str]]) -> dict[str, tuple[int, int]]:
    """The registers written once and read only in the straight line that follows: their write and their last read."""
    spans: dict[str, tuple[int, int]] = {}
    others: set[str] = set()
    labelled, start = set(body.labels.values()), 0
    for index, instruction in enumerate(body.instructions):
        start = index if index in labelled else start
        for name in reads[index]:
            if name in spans and spans[name][0] >= start:
                spans[name] = spans[name][0], index
            else:
                others.add(name)
        for name in writes[index]:
            if name in spans or instruction.guard:
                others.add(name)
            spans[name] = index, index
        does = effects(instruction)
        if (does.branches or does.leaves) and not instruction.guard:
            start = index + 1
    return {name: span for name, span in spans.items() if name not in others and name in body.registers}


def liveness(body: flow.Body) -> Liveness:
    uses = _Uses(body)
    live = [needed & set_ for needed, set_ in zip(uses.needed_before(), uses.maybe_set_after(), strict=True)][:-1]
    changes = [0] * (len(live) + 1)
    for first, last in uses.temporaries.values():
        changes[first + 1] += 1
        changes[last + 1] -= 1
    counts = [mask.bit_count() + more for mask, more in zip(live, accumulate(changes), strict=False)]
    peak = max(counts, default=0)
    lines = [each.line for each in body.instructions]
    touched = [a | b | c for a, b, c in zip(live, uses.read, uses.written, strict=True)]
    ranges = _ranges(uses.names, touched, lines)
    ranges |= {name: [(lines[first], lines[last])] for name, (first, last) in uses.temporaries.items()}
    return Liveness({name: ranges[name] for name in body.registers}, peak, lines[counts.index(peak)] if peak else None)


def read_before_written(body: flow.Body) -> set[str]:
    """The registers that some path from the start reads before it has written them, `.reg` parameters included."""
    uses = _Uses(body)
    bits = reversed(f"{uses.needed_before()[0]:b}")
    return {name for name, bit in zip(uses.names, bits, strict=False) if bit == "1"}


_Edges = list[tuple[int, ...]] | list[list[int]]


def _spread(own: list[int], stops: list[int], sources: _Edges, sinks: _Edges, pending: list[int]) -> list[int]:
    """The least sets in which each instruction has its `own`, and what its `sources` have that it does not stop."""
    result = [0] * (len(own) + 1)
    waiting = set(pending)
    while pending:
        waiting.remove(index := pending.pop())
        inherited = 0
        for source in sources[index]:
            inherited |= result[source]
        if (mask := own[index] | (inherited & ~stops[index])) != result[index]:
            result[index] = mask
            woken = [sink for sink in sinks[index] if sink < len(own) and sink not in waiting]
            waiting.update(woken)
            pending += woken
    return result


def _ranges(names: list[str], masks: list[int], lines: list[int]) -> dict[str, list[tuple[int, int]]]:
    ranges: dict[str, list[tuple[int, int]]] = {name: [] for name in names}
    starts: dict[int, int] = {}
    previous = 0
    for index, mask in enumerate([*masks, 0]):
        changed, previous = mask ^ previous, mask
        while changed:
            position = changed.bit_length() - 1
            changed ^= 1 << position
            if position in starts:
                ranges[names[position]].append((starts.pop(position), lines[index - 1]))
            else:
                starts[position] = lines[index]
    return ranges
