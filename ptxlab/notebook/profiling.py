"""A profile as its tab shows it. `js/src/profile/protocol.ts` has the shapes."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import astuple

import numpy as np

from ptxlab.analysis.profile import Counts, rules
from ptxlab.analysis.profile.counting import Sample
from ptxlab.analysis.profile.rules import ABSENT, BANK_BYTES, BANKS, SECTOR_BYTES
from ptxlab.launch.shape import format_point
from ptxlab.notebook.result import Json

_GAP = 10  # between sectors that are not neighbours, in the width of a byte


def describe_profile(profile: Counts) -> Json:
    accesses = [
        {"ptxLine": line, "line": profile.source_lines[line], "space": space, "excess": _excess(sample)}
        | {"element": next(filter(None, sample.elements[0]), "").partition("[")[0], "kind": sample.kind}
        for (line, space), sample in sorted(profile.samples.items())
    ]
    return {
        "total": astuple(profile.total),
        "lines": {line: astuple(counters) for line, counters in profile.lines.items()},
        "ptxLines": {line: astuple(counters) for line, counters in profile.ptx_lines.items()},
        "accesses": accesses,
    }


def describe_request(profile: Counts, line: int, space: str) -> Json:
    sample = profile.samples[line, space]
    where = f"warp {sample.warp} of block {format_point(sample.block, profile.launch.grid)}"
    picture = _sectors(sample) if space == "global" else _banks(sample)
    return {"where": where, "space": space, "tone": "warn" if _excess(sample) else "good", **picture}


def _excess(sample: Sample) -> int:
    """Passes or sectors beyond the fewest that could carry the bytes."""
    return sample.cost if sample.space == "shared" else sample.cost - -(-_bytes_used(sample) // SECTOR_BYTES)


def _bytes_used(sample: Sample) -> int:
    return len(np.unique(sample.addresses[sample.addresses != ABSENT])) * sample.width


def _sectors(sample: Sample) -> Json:
    """One row of sectors, with the bytes that lanes use."""
    users: defaultdict[int, list[int]] = defaultdict(list)
    names = {}
    for (part, lane), address in np.ndenumerate(sample.addresses):
        if address != ABSENT:
            users[int(address)].append(lane)
            names[int(address)] = sample.elements[part][lane]
    starts, x, previous = {}, 0, None
    for sector in sorted({address // SECTOR_BYTES for address in users}):
        x += _GAP * (previous is not None and sector > previous + 1)
        starts[sector], x, previous = x, x + SECTOR_BYTES, sector
    cells = [
        _cell(starts[address // SECTOR_BYTES] + address % SECTOR_BYTES, 0, sample.width, lanes, names[address], False)
        for address, lanes in users.items()
    ]
    used, moved = _bytes_used(sample), sample.cost * SECTOR_BYTES
    return {
        "verdict": f"{sample.cost} sector{'s' * (sample.cost > 1)}",
        "detail": f"uses {used:,} of the {moved:,} bytes that they hold ({used / moved:.0%}).",
        "width": max(x, 4 * SECTOR_BYTES),
        "rows": 1,
        "boxes": [{"x": start, "width": SECTOR_BYTES} for start in starts.values()],
        "cells": cells,
    }


def _banks(sample: Sample) -> Json:
    """A column for each bank and a row for each pass."""
    together, span = rules.lanes_per_phase(sample.width), max(1, sample.width // BANK_BYTES)
    cells, rows, ways = [], 0, 1
    for addresses, names in zip(sample.addresses.tolist(), sample.elements, strict=True):
        for first in range(0, len(addresses), together):
            words: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
            for lane in range(first, first + together):
                if addresses[lane] != ABSENT:
                    words[addresses[lane] // BANK_BYTES, lane * (sample.kind == "atomic")].append(lane)
            depths: Counter[int] = Counter()
            for (word, _), lanes in words.items():
                bank = word % BANKS
                cells.append(_cell(bank, rows + depths[bank], span, lanes, names[lanes[0]], depths[bank] > 0))
                depths[bank] += 1
            rows, ways = rows + max(depths.values(), default=0), max([ways, *depths.values()])
    fewest = rows - sample.cost
    return {
        "verdict": f"{ways}-way bank conflict" if sample.cost else "no bank conflict",
        "detail": f"takes {rows} pass{'es' * (rows > 1)}" + (f", where {fewest} would do." if sample.cost else "."),
        "width": BANKS,
        "rows": rows,
        "boxes": [{"x": bank, "width": 1} for bank in range(BANKS)],
        "cells": cells,
    }


def _cell(x: int, row: int, width: int, lanes: list[int], element: str, waits: bool) -> Json:
    return {"x": x, "row": row, "width": width, "lanes": sorted(set(lanes)), "element": element, "waits": waits}
