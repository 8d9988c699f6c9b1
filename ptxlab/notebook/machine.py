"""What ptxas makes of a card's kernel: real registers, spills, occupancy and SASS."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from ptxlab.base.errors import BackendError
from ptxlab.notebook.highlight import SassLexer, highlight
from ptxlab.notebook.result import fact
from ptxlab.runtime.kernel import Kernel
from ptxlab.trials.report import Report

if TYPE_CHECKING:
    from ptxlab.toolchain import Assembly


def has_threads() -> bool:
    return sys.platform != "emscripten"


class Machine:
    """Keeps the last assembly, which the SASS tab and the register pane both ask for."""

    def __init__(self) -> None:
        self._last: tuple[Kernel, str, Assembly] | None = None

    def sass(self, kernel: Kernel, arch: str) -> dict[str, Any]:
        assembly = self._assemble(kernel, arch)
        instructions = assembly._instructions
        lines = highlight("".join(f"{instruction.text}\n" for instruction in instructions), SassLexer())
        rows = [
            {"line": each.ptx_line, "tokens": tokens, "label": "" if each.address is None else f"{each.address:04x}"}
            for each, tokens in zip(instructions, lines, strict=True)
        ]
        return {"text": assembly.sass, "rows": rows}

    def resources(self, kernel: Kernel, arch: str, report: Report | None) -> list[dict[str, Any]]:
        assembly = self._assemble(kernel, arch)
        spilled = assembly.spill_bytes
        facts = [
            fact("registers", f"{assembly.registers} real registers", detail="of 32 bits, for each thread"),
            fact("spills", f"{spilled:,} bytes spilled", "warn") if spilled else fact("spills", "no spills"),
        ]
        if assembly.shared_bytes:
            facts.append(fact("shared", f"{assembly.shared_bytes:,} B shared", detail="static, for each block"))
        if report and report.setup:
            try:
                fit = assembly._occupancy(report.setup.block, report.setup.shared)
            except BackendError:  # an architecture newer than the occupancy table
                return facts
            detail = f"{fit.warps} of a multiprocessor's {fit.max_warps} warps, limited by {fit.limit}"
            facts.append(fact("occupancy", f"{fit.warps / fit.max_warps:.0%} occupancy", detail=detail))
        return facts

    def _assemble(self, kernel: Kernel, arch: str) -> Assembly:
        if self._last is None or self._last[:2] != (kernel, arch):
            self._last = kernel, arch, kernel.assemble(arch)
        return self._last[2]
