"""Decodes a kernel and every function it can reach, and refuses what the simulator cannot run."""

from __future__ import annotations

from time import perf_counter

from ptxlab.base.errors import BackendError, Finding, LaunchError, render
from ptxlab.base.info import KernelInfo
from ptxlab.launch.plan import Launch
from ptxlab.ptx import flow, table
from ptxlab.ptx.effects import Action, effects
from ptxlab.ptx.tree import Instruction
from ptxlab.ptx.types import TYPES
from ptxlab.sim import instructions
from ptxlab.sim.code.narrow import mark_byte_atomics
from ptxlab.sim.code.ops import Op, Routine
from ptxlab.sim.code.program import Program
from ptxlab.sim.code.ranks import link
from ptxlab.sim.instructions.decoder import Decoder
from ptxlab.sim.instructions.reuse import share_repeated_results
from ptxlab.sim.values.spelling import NotSimulated

_PROGRAMS_KEPT = 16
_FEW = 1000  # instructions: up to here the time goes to loading tables, and not to the kernel
_recent: dict[tuple[int, int, int | None], Program] = {}


class _Deadline:
    """Ends the preparation of a kernel so large that it outlasts the launch's timeout."""

    def __init__(self, timeout: float | None) -> None:
        self._timeout, self._start, self._instructions = timeout, perf_counter(), 0

    def __call__(self, instructions: int) -> None:
        self._instructions += instructions
        if self._timeout and self._instructions > _FEW and perf_counter() - self._start > self._timeout:
            message = (
                f"still preparing the kernel after {self._timeout:g} s (if it only needs longer, raise the timeout)"
            )
            raise LaunchError([Finding("timeout", "error", message)])


def load(launch: Launch) -> Program:
    """The last few programs are kept, since a kernel is mostly launched again with other inputs."""
    key = (id(launch.module), id(launch.info), launch.chip)  # a kept program holds both, so their ids stay theirs
    kept = _recent.pop(key, None)
    program = _recent[key] = kept or _decoded(
        Program(launch.module, launch.info, launch.chip), _Deadline(launch.timeout)
    )
    for stale in list(_recent)[:-_PROGRAMS_KEPT]:
        _recent.pop(stale, None)
    return program


def _decoded(program: Program, tick: _Deadline) -> Program:
    for directive in program.entry.function.directives:
        if directive.name == "blocksareclusters":
            raise _refusal(program.info, "`.blocksareclusters`", directive.line)
    while program.undecoded:
        routine = program.undecoded.pop()
        _decode(program, routine, tick)
        if any(op.effects.action is Action.CALL and op.address_reads for op in routine.ops):
            program.note_all_addresses_taken()
    for op in program.ops():
        if op.effects.action is Action.CALL and op.address_reads:
            op.callees.update(program.pointed_to.values())
    for routine in program.routines.values():
        link(routine, tick)
    return program


def _decode(program: Program, routine: Routine, tick: _Deadline) -> None:
    body = routine.body
    last_line = body.instructions[-1].line if body.instructions else routine.function.line
    for instruction in (*body.instructions, Instruction("ret", line=last_line)):
        tick(1)
        op = Op(instruction, effects(instruction), element=program.info.accesses.get(instruction.line))
        op.writes = tuple(name for name in flow.writes(instruction) if name in body.registers)
        op.reads = tuple(name for name in flow.reads(instruction)[bool(instruction.guard) :] if name in body.registers)
        decoder = Decoder(program, routine, op)
        try:
            op.guard = decoder.reader(instruction.guard, TYPES["pred"]) if instruction.guard else None
            op.run = instructions.decode(decoder)
        except NotSimulated as refused:
            family = table.unlisted(instruction.opcode, instruction.modifiers)
            whole = f"`{instruction.mnemonic}`" + (f" ({family})" if family else "")
            known = bool(family or table.variants(instruction.opcode, instruction.modifiers))
            raise _refusal(program.info, str(refused) or whole, instruction.line, known) from None
        routine.ops.append(op)
    routine.ops[-1].hidden = True
    mark_byte_atomics(routine.ops)
    share_repeated_results(routine)


def _refusal(info: KernelInfo, what: str, ptx_line: int, known: bool = True) -> BackendError:
    line = info.source_lines.get(ptx_line)
    message = f"{what} is not simulated; it can run on a GPU" if known else f"{what} is unknown to ptxlab"
    message += f" (PTX line {ptx_line})" if line is None else ""
    return BackendError(render("error", message, info.source, line))
