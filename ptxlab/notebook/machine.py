"""What ptxas makes of a card's kernel: real registers, spills, occupancy and SASS."""

from __future__ import annotations

import functools
import sys
from typing import Any

from ptxlab.base.errors import BackendError
from ptxlab.notebook.highlight import SassLexer, highlight
from ptxlab.notebook.result import fact
from ptxlab.runtime.compiled import CompiledKernel
from ptxlab.toolchain.assembly import build_cubin
from ptxlab.trials.report import Report

_assembled = functools.lru_cache(4)(build_cubin)  # the SASS tab and the register pane both ask


def has_threads() -> bool:
    return sys.platform != "emscripten"


def sass(kernel: CompiledKernel, arch: str) -> dict[str, Any]:
    assembly = _assembled(kernel.ptx, kernel.info.entry, arch)
    instructions = assembly.instructions
    lines = highlight("".join(f"{instruction.text}\n" for instruction in instructions), SassLexer())
    rows = [
        {"line": each.ptx_line, "tokens": tokens, "label": "" if each.address is None else f"{each.address:04x}"}
        for each, tokens in zip(instructions, lines, strict=True)
    ]
    return {"text": assembly.sass, "rows": rows}


def resources(kernel: CompiledKernel, arch: str, report: Report | None) -> list[dict[str, Any]]:
    assembly = _assembled(kernel.ptx, kernel.info.entry, arch)
    spilled = assembly.spill_bytes
    facts = [
        fact("registers", f"{assembly.registers} real registers", detail="of 32 bits, for each thread"),
        fact("spills", f"{spilled:,} bytes spilled", "warn") if spilled else fact("spills", "no spills"),
    ]
    if assembly.shared_bytes:
        facts.append(fact("shared", f"{assembly.shared_bytes:,} B shared", detail="static, for each block"))
    if report and report.setup:
        try:
            fit = assembly.occupancy(report.setup.block, report.setup.shared)
        except BackendError:  # an architecture newer than the occupancy table
            return facts
        detail = f"{fit.warps} of a multiprocessor's {fit.max_warps} warps, limited by {fit.limit}"
        facts.append(fact("occupancy", f"{fit.warps / fit.max_warps:.0%} occupancy", detail=detail))
    return facts
