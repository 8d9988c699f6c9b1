"""Holds the race check against the oracle. `python -m tests.support.memory_model.comparison FIRST LAST` tries seeds."""

import contextlib
import random
import sys
import warnings
from collections import Counter
from unittest import mock

import ptxlab
from tests.support.memory_model import data_races, recorded
from tests.support.memory_model.differences import stricter_races, unordered_volatile_pairs
from tests.support.memory_model.programs import BLOCK, Program

# Small limits send the check down the paths that otherwise only long runs take.
_LIMITS = {
    "ptxlab.sim.state.layout._BATCH_LANES": BLOCK,
    "ptxlab.sim.state.layout._SERIAL_BATCH_LANES": BLOCK,
    "ptxlab.analysis.races.shadow.BACKLOG_LIMIT": 8,
    "ptxlab.analysis.races.ordering.LOG_LIMIT": 4,
}


def _word(operation):
    return operation.memory[0], operation.start // 8


def _first_on_each_word(races):
    return {_word(later): later for _, later in reversed(races)}


def _mark_futile_swaps(program, operations):
    """All of a thread's tries at a lock but the last."""
    tries = {}
    for each in operations:
        if each.kind == "atomic" and program.step_at(each.line).polls_by_swapping:
            if (each.thread, each.line) in tries:
                tries[each.thread, each.line].futile = True
            tries[each.thread, each.line] = each


def judge(program, schedule, timeout=120):
    """The disagreements, the lines that race by the letter or by a named difference, and counts of what was asked."""
    with recorded() as recorder, warnings.catch_warnings(action="ignore", category=ptxlab.KernelWarning):
        findings = [each for each in program.launch(schedule, timeout).findings if each.kind == "race"]
    operations, found = recorder.operations, {finding.ptx_line for finding in findings}
    _mark_futile_swaps(program, operations)
    by_the_letter, stricter = data_races(operations), stricter_races(operations)
    allowed = [*by_the_letter, *stricter, *unordered_volatile_pairs(operations)]
    lines = {later.line for _, later in allowed}
    faults = [f"invented on line {each.ptx_line}: {each.message}" for each in findings if each.ptx_line not in lines]
    for races in (by_the_letter, stricter):
        # One race on a word may hide those after it.
        for word, first in _first_on_each_word(races).items():
            if not any(_word(each) == word and each.time <= first.time and each.line in found for _, each in allowed):
                other = next(earlier for earlier, later in races if later is first)
                faults.append(
                    f"missed on line {first.line}: {first.thread} against {other.thread} on line {other.line}"
                )
    racy_words = len(_first_on_each_word(by_the_letter))
    counts = Counter({"racy programs" if racy_words else "clean programs": 1, "racy words": racy_words})
    counts["clean words"] = _contested_words(operations) - racy_words
    return faults, lines, counts


def _contested_words(operations):
    """How many are written, and touched by more than one thread."""
    accesses = [each for each in operations if each.memory]
    threads = Counter(word for word, _ in {(_word(each), each.thread) for each in accesses})
    return sum(threads[word] > 1 for word in {_word(each) for each in accesses if each.kind != "read"})


def _shrunk(program, schedule):
    """A disagreement's faults and steps, with as few steps as still show one."""
    for step in reversed(program.steps):
        steps, program.steps = program.steps, [each for each in program.steps if each is not step]
        with contextlib.suppress(ptxlab.LaunchError):
            if len(program.steps) < len(steps) and judge(program, schedule, timeout=1)[0]:
                continue
        program.steps = steps
    lines = (
        f"{line}: threads {step.threads}: {step.text}" for line, step in enumerate(program.steps, Program.FIRST_LINE)
    )
    return "\n".join((*dict.fromkeys(judge(program, schedule)[0]), *lines))


def compare(seed):
    """Runs the seed's program, and again without the probes that race. Raises if the two disagree."""
    rng, program, total = random.Random(seed), Program(seed), Counter()
    schedule = rng.choice((None, seed))
    limits = [name for name in _LIMITS if rng.random() < 0.4]
    with contextlib.ExitStack() as patches:
        for name in limits:
            patches.enter_context(mock.patch(name, _LIMITS[name]))
        for _ in range(2):
            faults, lines, counts = judge(program, schedule)
            assert not faults, f"seed {seed}, schedule {schedule}, small {limits}\n{_shrunk(program, schedule)}"
            total += counts
            for step in map(program.step_at, lines):
                step.threads = [] if step.is_probe else step.threads
    return total


if __name__ == "__main__":
    total = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        try:
            total += compare(seed)
        except AssertionError as error:
            total["disagreements"] += 1
            print(error, flush=True)
    print(dict(total))
    sys.exit(bool(total["disagreements"]))
