"""The mutation study: one barrier, fence, scope or wait of a correct kernel is removed or weakened at a time.

`python -m tests.support.memory_model.mutation` runs it whole and prints the counts.
"""

import random
import re
import sys
from collections import Counter
from dataclasses import replace

import ptxlab
from ptxlab import analysis, sim
from ptxlab.launch.plan import finish
from ptxlab.ptx.parser import parse
from ptxlab.sim.state.events import Observer
from tests.support.cuda_tools import assert_assembles
from tests.support.memory_model import Recorder, data_races
from tests.support.memory_model.differences import stricter_races, unordered_volatile_pairs
from tests.support.memory_model.specimens import SPECIMENS, specimen

_BLOCK_BARRIER = r"\bbar(rier)?(\.cta)?\.sync[^;]*;"
_WAIT = r"\bmbarrier\.(test|try)_wait"
# What it does, a pattern, and what takes its place. A guard needs an instruction, so `pmevent` stands for nothing.
MUTATIONS = (
    ("barrier removed", rf"{_BLOCK_BARRIER}|\bbar(rier)?\.(arrive|warp\.sync)[^;]*;", "pmevent 0;"),
    ("barrier weakened", _BLOCK_BARRIER, "bar.warp.sync -1;"),
    ("fence removed", r"\b(fence|membar)\.(?!proxy)[^;]*;", "pmevent 0;"),
    ("scope narrowed", r"\b((?:fence|membar|ld|st|atom|red)\S*?)\.(gpu|gl|sys)\b", r"\1.cta"),
    ("scope narrowed", r"\b(atom|red)\.(?!\S*(cta|gpu|sys|shared))", r"\1.cta."),
    ("order weakened", r"\b((?:ld|st|atom|red|mbarrier)\S*?)\.(acquire|release|acq_rel)\b", r"\1.relaxed"),
    ("order weakened", r"\b(ld|st)\.(volatile|(relaxed|acquire|release)\.(cta|gpu|sys))\b", r"\1"),
    ("order weakened", rf"((?<!async\.)\bmbarrier\.arrive|{_WAIT}(\.parity)?)\.shared", r"\1.relaxed.cta.shared"),
    ("wait removed", r"\bcp\.async\.(wait_group|wait_all|commit_group|mbarrier\.arrive)[^;]*;", "pmevent 0;"),
    ("wait removed", rf"{_WAIT}\S*\s+([%\w]+),[^;]*;", r"setp.eq.u32 \2, 0, 0;"),
    ("wait weakened", r"(\bcp\.async\.wait_group\s+)(\d+)", lambda match: f"{match[1]}{int(match[2]) + 1}"),
)


class _LinesRun(Observer):
    def start(self, layout):
        self.lines = set()

    def issue(self, op, group, guard):
        self.lines.add(op.line)


def mutants(ptx, numbers):
    """What was done, on which of those lines, and the new text."""
    lines = ptx.split("\n")
    for number in sorted(numbers):
        line = lines[number - 1]
        for what, pattern, replacement in MUTATIONS:
            for match in re.finditer(pattern, line.partition("//")[0]):
                changed = line[: match.start()] + re.sub(pattern, replacement, line[match.start() :], count=1)
                yield what, number, "\n".join((*lines[: number - 1], changed, *lines[number:]))


def _run(launch, *observers):
    """The findings, and the execution."""
    recorder = Recorder()
    try:
        findings = finish(
            sim.simulate(replace(launch, timeout=120), [recorder, *observers, *analysis.checks()])
        ).findings
    except ptxlab.LaunchError as error:
        findings = error.findings
    return findings, recorder.operations


def _lines(races):
    return {(earlier.line, later.line) for earlier, later in races}


def _told(findings):
    return {(each.severity, each.ptx_line, each.message) for each in findings if each.kind == "race"}


def study(name, most=None):
    """The counts for one kernel, and what went wrong. `most` takes a seeded sample of its mutants."""
    ptx, launch = specimen(name)
    findings, operations = _run(launch, run := _LinesRun())
    races = _lines(data_races(operations))
    faults = [f"{name} gets an error: {each}" for each in findings if each.severity == "error"]
    counts = Counter(
        {"kernels": 1, "originals with an error": bool(faults), "originals with a warning": bool(findings)}
    )
    chosen = list(mutants(ptx, run.lines))
    assert chosen, f"{name} has nothing to weaken"
    for what, line, text in random.Random(name).sample(chosen, min(len(chosen), most or len(chosen))):
        assert_assembles(text, "sm_90", "-O0", "--entry", launch.info.entry)
        found, operations = _run(replace(launch, module=parse(text)))
        # Some library code is outside the model as it stands, so only what the mutation adds counts.
        racing, new = _lines(data_races(operations)), _told(found) - _told(findings)
        verdict = "racy" if racing - races else "racy as the original is" if racing else "race-free"
        if not racing and new and (stricter_races(operations) or unordered_volatile_pairs(operations)):
            verdict = "racy by a named difference"
        severity = min((severity for severity, _, _ in new), default="nothing")
        counts.update(("mutants", what, f"{verdict}: {severity}"))
        if verdict == ("race-free" if new else "racy"):
            faults.append(
                f"{name}, {what} on PTX line {line}: {verdict} {sorted(racing - races)[:4]}, but {new or None}"
            )
    return counts, faults


if __name__ == "__main__":
    total, failed = Counter(), False
    for name in sys.argv[1:] or SPECIMENS:
        counts, faults = study(name)
        print(name, {key: count for key, count in counts.items() if ":" in key}, *faults, sep="\n  ", flush=True)
        total, failed = total + counts, failed or bool(faults)
    print(*(f"{count:4} {key}" for key, count in sorted(total.items())), sep="\n")
    sys.exit(failed)
