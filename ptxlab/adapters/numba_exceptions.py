"""Makes an exception that leaves a Numba kernel a failed assertion. Numba itself would just end the thread."""

from __future__ import annotations

from typing import Any

from llvmlite import ir

_TEXT, _INT, _SIZE = ir.IntType(8).as_pointer(), ir.IntType(32), ir.IntType(64)
_ASSERTFAIL = ir.FunctionType(ir.VoidType(), [_TEXT, _TEXT, _INT, _TEXT, _SIZE])
_PASSED_ON = "a function that this line calls raises an exception"


def fail_on_exceptions(kernel: ir.Function, compiled: Any) -> None:
    """`kernel` still returns Numba's status: a constant above 0 where it raises, and a callee's where that did.

    Device functions stay as they are, since Numba keeps them for its own launches.
    """
    for block in kernel.blocks:
        if not isinstance(end := block.terminator, ir.Ret):
            continue
        status = end.return_value
        if isinstance(status, ir.Constant) and status.constant <= 0:
            continue
        is_own = isinstance(status, ir.Constant)
        message = _spell(*compiled.call_helper.get_exception(status.constant)[:2]) if is_own else _PASSED_ON
        block.instructions.pop()
        block.terminator = None
        builder, module = ir.IRBuilder(block), kernel.module
        builder.debug_metadata = end.metadata.get("dbg")
        text, name = (compiled.target_context.insert_string_const_addrspace(builder, each) for each in (message, ""))
        fail = module.globals.get("__assertfail") or ir.Function(module, _ASSERTFAIL, "__assertfail")
        builder.call(fail, [text, name, _INT(0), name, _SIZE(1)])
        builder.unreachable()


def _spell(kind: type[BaseException] | None, arguments: tuple[object, ...] | None) -> str:
    name = kind.__name__ if kind else "an exception"
    return f"{name}: {', '.join(map(str, arguments))}" if arguments else name
