"""Atomic operations: one `atom` where PTX has it, and otherwise a compare-and-swap loop."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ptxlab.base.errors import CompileError
from ptxlab.builder.builtins.registry import builtin
from ptxlab.builder.builtins.threads import checked_scope, one_of
from ptxlab.builder.ir import arithmetic, rules
from ptxlab.builder.ir.conversions import coerce, convert
from ptxlab.builder.ir.emitter import IrLabel, MemRef, Test
from ptxlab.builder.ir.values import PRED, S32, U8, U32, U64, ElementRef, Reg, Scalar
from ptxlab.builder.lower import memory
from ptxlab.builder.lower.context import Lowering
from ptxlab.ptx.types import Type

_ORDERS = ("relaxed", "acquire", "release", "acq_rel")
_SYMBOLS = {"add": "+", "sub": "-", "min": "min", "max": "max", "and": "&", "or": "|", "xor": "^"}
_ON_INTEGERS = ("and", "or", "xor", "cas")


@dataclass
class _Target:
    """The element that one atomic works on."""

    ctx: Lowering
    element: ElementRef
    address: MemRef
    type: Type  # the array's, but u8 for a pred
    order: str
    scope: str

    def atom(self, operation: str, result: Reg, *operands: Scalar, word: MemRef | None = None) -> None:
        """PTX's defaults, relaxed at the scope of the GPU, are left unwritten."""
        semantics = "" if (self.order, self.scope) == ("relaxed", "gpu") else f".{self.order}.{self.scope}"
        self.access(f"atom{semantics}.{self.element.array.space}.{operation}", result, *operands, word=word)

    def access(self, mnemonic: str, result: Reg, *operands: Scalar, word: MemRef | None) -> None:
        op = self.ctx.emit(mnemonic, (result,), word or self.address, *operands)
        memory.record(self.ctx, op, self.element, "atomic")


def _check(name: str, element: ElementRef, order: str, scope: str, orders: tuple[str, ...] = _ORDERS) -> str:
    """The modifiers for this order and scope."""
    array = element.array
    if array.space == "local":
        raise CompileError(f"atomics work on global and shared memory; only this thread sees the local `{array.name}`")
    if name in _ON_INTEGERS and array.type.kind in "fx":
        raise CompileError(
            f"`atomic_{name}` is for integers, but `{array.name}` holds {array.type}; "
            f"declare it as u{array.type.bits} and use `bitcast`"
        )
    if name in ("add", "sub") and array.type is PRED:
        raise CompileError(
            f"`{array.name}` holds pred, which has no sum; use `atomic_or`, or count in an integer array"
        )
    return f".{one_of(order, orders, f'`order` of `atomic_{name}`')}.{checked_scope(scope)}"


def _operand(ctx: Lowering, element: ElementRef, value: Scalar) -> Scalar:
    array = element.array
    value = coerce(ctx, value, array.type, f"`{array.name}`", "v")
    return convert(ctx, value, U8) if array.type is PRED else value


def _target(ctx: Lowering, element: ElementRef, order: str, scope: str) -> _Target:
    type_ = U8 if element.array.type is PRED else element.array.type
    return _Target(ctx, element, memory.locate(ctx, element), type_, order, scope)


def _update(
    ctx: Lowering, name: str, element: ElementRef, v: Scalar, *, order: str = "relaxed", scope: str = "gpu"
) -> Scalar:
    _check(name, element, order, scope)
    v = _operand(ctx, element, v)
    target = _target(ctx, element, order, scope)
    if operation := _native(ctx, "add" if name == "sub" else name, target.type):
        operand = ctx.immediate(arithmetic.negate(ctx, v) if name == "sub" else v)
        target.atom(operation, old := ctx.new(target.type), operand)
        return old
    if name == "exch":
        return _loop(target, name, lambda old: v)
    return _loop(target, name, lambda old: arithmetic.binary(ctx, _SYMBOLS[name], old, v))


for _name in (*_SYMBOLS, "exch"):
    builtin(f"atomic_{_name}", _name)(_update)


def _native(ctx: Lowering, name: str, type_: Type) -> str | None:
    """The end of the `atom` instruction that does this, if the target has one."""
    if name in ("and", "or", "xor", "exch"):
        operation = f"{name}.b{type_.bits}"
    elif rules.is_half(type_):
        operation = f"{name}.noftz.{type_}"
    else:
        operation = (
            f"{name}.{U64 if name == 'add' and type_.is_integer and type_.bits == 64 else rules.as_number(type_)}"
        )
    return operation if ctx.has(f"atom.{operation}") else None


@builtin("atomic_cas")
def _compare_and_swap(
    ctx: Lowering, element: ElementRef, expected: Scalar, new: Scalar, *, order: str = "relaxed", scope: str = "gpu"
) -> Scalar:
    _check("cas", element, order, scope)
    expected, new = _operand(ctx, element, expected), _operand(ctx, element, new)
    target = _target(ctx, element, order, scope)
    if target.type.bits > 8:
        target.atom(f"cas.b{target.type.bits}", old := ctx.new(target.type), expected, new)
        return old
    expected, new = convert(ctx, expected, S32), convert(ctx, new, S32)
    return _loop(
        target, "cas", lambda old: arithmetic.select(ctx, arithmetic.compare(ctx, "==", old, expected), new, old)
    )


def _loop(target: _Target, name: str, update: Callable[[Scalar], Scalar]) -> Scalar:
    ctx, type_ = target.ctx, target.type
    if type_.bits > 8:
        return _retry(target, name, type_, lambda old: convert(ctx, update(old), type_))
    # There is no 8-bit `cas`: swap the whole word, with the other three bytes as they were.
    # The simulator knows this sequence (`sim/code/narrow.py`), and judges it by the one byte.
    byte = memory.pointer_to(ctx, target.address)
    word = MemRef(ctx.compute("and.b64", U64, byte, -4))
    shift = ctx.compute("shl.b32", U32, ctx.compute("and.b32", U32, convert(ctx, byte, U32), 3), 3)

    def field(whole: Scalar) -> Reg:
        return ctx.compute(f"bfe.{S32 if type_.kind == 's' else U32}", S32, whole, shift, 8)

    def replaced(whole: Scalar) -> Reg:
        return ctx.compute("bfi.b32", U32, convert(ctx, update(field(whole)), S32), whole, shift, 8)

    return convert(ctx, field(_retry(target, name, U32, replaced, word)), target.element.array.type)


def _retry(
    target: _Target, name: str, type_: Type, update: Callable[[Scalar], Scalar], word: MemRef | None = None
) -> Reg:
    """Offer `update(old)` until no other thread came between. Bits are compared, so a NaN cannot keep it going."""
    ctx, old = target.ctx, target.ctx.new(type_)
    space = target.element.array.space
    target.access(f"ld.relaxed.{target.scope}.{space}.{memory.stored_type(type_)}", old, word=word)
    again = IrLabel(ctx.construct(f"atomic_{name}"))
    ctx.label(again)
    assumed = ctx.copy(old)
    target.atom(f"cas.b{type_.bits}", old, assumed, update(assumed), word=word)
    ctx.branch(again, Test(ctx.compute(f"setp.ne.b{type_.bits}", PRED, old, assumed)))
    return old


@builtin("atomic_load")
def _load(ctx: Lowering, element: ElementRef, *, order: str = "relaxed", scope: str = "gpu") -> Scalar:
    return memory.load(ctx, element, semantics=_check("load", element, order, scope, ("relaxed", "acquire")))


@builtin("atomic_store")
def _store(ctx: Lowering, element: ElementRef, v: Scalar, *, order: str = "relaxed", scope: str = "gpu") -> None:
    semantics = _check("store", element, order, scope, ("relaxed", "release"))
    memory.store(ctx, element, coerce(ctx, v, element.array.type, f"`{element.array.name}`", "v"), semantics=semantics)
