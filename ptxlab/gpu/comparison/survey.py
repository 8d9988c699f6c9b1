"""As much of the comparison as fits in a time limit, summed up for a bug report."""

from __future__ import annotations

import itertools
import time
from collections import defaultdict

from ptxlab.gpu.comparison import recipes
from ptxlab.gpu.comparison.answers import Compile, answers, header_for
from ptxlab.gpu.comparison.forms import Form, all_forms
from ptxlab.gpu.job import DeviceInfo

_MOST_OPCODES = 25  # shown with an example; the rest are only named
_LINE_WIDTH = 500


def survey(device: DeviceInfo, compile: Compile, seconds: float) -> tuple[str, bool]:
    """The summary, and whether the GPU and the simulator agreed on all that was tried."""
    deadline = time.monotonic() + seconds
    capability, version = header_for(device)
    forms = recipes.triable(all_forms(), capability, version)
    problems: dict[str, list[str]] = defaultdict(list)
    reached = agreed = 0
    for answer in answers(_spread(forms), capability, version, compile, deadline=deadline):
        reached += 1
        if answer.problem:
            problems[answer.form.opcode].append(answer.problem)
        elif answer.case:
            agreed += 1
    wrong = sum(map(len, problems.values()))
    counts = {"differ or fail": wrong, "are not simulated": reached - agreed - wrong}
    counts[f"were not reached in {seconds:.0f} s"] = len(forms) - reached
    head = f"{agreed:,} of {len(forms):,} spellings agree, as sm_{capability} and PTX {version[0]}.{version[1]}"
    lines = ["; ".join([head, *(f"{count:,} {what}" for what, count in counts.items() if count)])]
    shown = list(problems.items())
    lines += [f"{opcode} ({len(each):,}), first {each[0]}"[:_LINE_WIDTH] for opcode, each in shown[:_MOST_OPCODES]]
    if rest := shown[_MOST_OPCODES:]:
        lines.append("also " + ", ".join(f"{opcode} ({len(each):,})" for opcode, each in rest))
    return "\n".join(lines), agreed > 0 and not wrong


def _spread(forms: list[Form]) -> list[Form]:
    """One form of each opcode in turn, so that a run which is cut short has still tried them all."""
    by_opcode = defaultdict(list)
    for form in forms:
        by_opcode[form.opcode].append(form)
    return [form for row in itertools.zip_longest(*by_opcode.values()) for form in row if form]
