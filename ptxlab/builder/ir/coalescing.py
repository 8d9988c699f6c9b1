"""Putting a result in its variable: by having the instruction write there, or failing that by a `mov`."""

from __future__ import annotations

from ptxlab.builder.ir.emitter import Code, Emitter, IrLabel, IrOp, registers
from ptxlab.builder.ir.values import Reg, Scalar, VirtualRegister


def put(out: Emitter, target: Reg, value: Scalar, since: int) -> None:
    """`value` has the type of `target`; if it is a temporary, all its instructions are in `out.code[since:]`."""
    if isinstance(value, Reg):
        source, variable = value.register.final, target.register.final
        if source is variable:
            return
        if not source.owned and _can_share(out.code[since:], source, variable):
            source.merged = variable
            variable.per_thread |= source.per_thread
            return
    out.move(target, value)


def own(out: Emitter, value: Scalar, variable: str | None = None) -> Reg:
    """A register of its own for `value`: the one it is in, if that is a temporary."""
    if not isinstance(value, Reg) or value.register.final.owned:
        value = out.copy(value)
    register = value.register.final
    register.owned, register.type, register.variable = True, value.type, variable
    return Reg(register, value.type)


def release(value: Reg) -> Reg:
    """Make a temporary of a register that nothing else will read."""
    value.register.final.owned = False
    return value


def _can_share(code: Code, temporary: VirtualRegister, variable: VirtualRegister) -> bool:
    """Whether no instruction that can run after a write to `temporary` still has a use for `variable`."""
    writes = [index for index, op in enumerate(code) if isinstance(op, IrOp) and temporary in registers(op.results)]
    for index in writes:
        op = code[index]
        assert isinstance(op, IrOp)
        if variable in registers(op.results) or (op.template is not None and variable in op.reads()):
            return False
    labels = {label: index for index, label in enumerate(code) if isinstance(label, IrLabel)}
    pending, seen = [index + 1 for index in writes], set()
    while pending:
        index = pending.pop()
        if index in seen or index >= len(code):
            continue
        seen.add(index)
        op = code[index]
        if isinstance(op, IrOp):
            if variable in op.reads() or variable in registers(op.results):
                return False
            if op.mnemonic == "bra" and isinstance(op.sources[0], IrLabel):
                pending.append(labels.get(op.sources[0].final, len(code)))
                if not op.guard:
                    continue
        pending.append(index + 1)
    return bool(writes)
