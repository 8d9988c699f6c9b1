"""Elements of arrays: their addresses, loads and stores."""

from __future__ import annotations

from ptxlab.builder.ir import arithmetic, rules
from ptxlab.builder.ir.conversions import convert
from ptxlab.builder.ir.emitter import IrOp, MemRef, registers
from ptxlab.builder.ir.values import PRED, S32, S64, U8, U64, ArrayRef, Const, ElementRef, Reg, Scalar
from ptxlab.builder.lower.context import Lowering
from ptxlab.ptx.types import Type


def stored_type(type_: Type) -> Type:
    """The type that `ld` and `st` are spelled with."""
    return U8 if type_ is PRED else rules.with_kind(type_, "b") if rules.is_half(type_) else type_


def base_register(ctx: Lowering, array: ArrayRef) -> Reg:
    return array.pointer or ctx.compute("mov.u64", U64, array)


def locate(ctx: Lowering, element: ElementRef) -> MemRef:
    """The address of an element. A swizzle flips the bits that pick a 16-byte chunk by those that pick a line."""
    address, swizzle = locate_unswizzled(ctx, element), element.array.swizzle
    if not swizzle:
        return address
    plain = pointer_to(ctx, address)
    flips = ctx.compute("and.b64", U64, ctx.compute("shr.u64", U64, plain, 3), swizzle - 16)
    return MemRef(ctx.compute("xor.b64", U64, plain, flips))


def locate_unswizzled(ctx: Lowering, element: ElementRef) -> MemRef:
    """Constant indices end up in the offset."""
    array = element.array
    index, stride, offset = _flatten(ctx, element)
    stride, offset = stride * array.type.size, offset * array.type.size
    if index is None and rules.fits(offset, S32, by_value=True):
        return MemRef(array.pointer or array, offset)
    base = base_register(ctx, array)
    if index is not None:
        base = ctx.compute("add.s64", U64, base, _in_bytes(ctx, index, stride))
    if rules.fits(offset, S32, by_value=True):
        return MemRef(base, offset)
    return MemRef(ctx.compute("add.s64", U64, base, convert(ctx, Const(offset), S64)))


def _flatten(ctx: Lowering, element: ElementRef) -> tuple[Scalar | None, int, int]:
    """The element's number in C order, as `index * stride + offset`."""
    index: Scalar | None = None
    stride, offset = 1, 0
    for axis, (position, extent) in enumerate(zip(element.indices, element.array.extents, strict=True)):
        if axis and isinstance(extent, Reg) and (index is not None or offset):
            row = Const(offset) if index is None else _scaled(ctx, index, stride, Const(offset))
            index, stride, offset = arithmetic.multiply_add(ctx, row, extent, position), 1, 0
            continue
        if axis and isinstance(extent, Const):
            stride, offset = stride * int(extent.value), offset * int(extent.value)
        if isinstance(position, Const):
            offset += int(position.value)
        else:
            index, stride = position if index is None else _scaled(ctx, index, stride, position), 1
    return index, stride, offset


def _scaled(ctx: Lowering, index: Scalar, stride: int, plus: Scalar) -> Scalar:
    return index if stride == 1 and plus == Const(0) else arithmetic.multiply_add(ctx, index, Const(stride), plus)


def _in_bytes(ctx: Lowering, index: Scalar, stride: int) -> Scalar:
    type_ = rules.type_of(index)
    if type_.bits == 32 and stride > 1 and rules.fits(stride, type_, by_value=True):
        return ctx.compute(f"mul.wide.{type_}", S64 if type_ is S32 else U64, index, stride)
    wide = convert(ctx, index, S64)
    return wide if stride == 1 else arithmetic.binary(ctx, "*", wide, Const(stride))


def pointer_to(ctx: Lowering, address: MemRef) -> Reg:
    """An address as a value."""
    assert isinstance(address.base, Reg | ArrayRef)
    base = base_register(ctx, address.base) if isinstance(address.base, ArrayRef) else address.base
    return ctx.compute("add.s64", U64, base, address.offset) if address.offset else base


def record(ctx: Lowering, op: IrOp, element: ElementRef, use: str) -> None:
    """Note that `op` accesses `element`. `use` is one of the flags of `Param`."""
    op.element = element
    array = element.array
    array.uses.add(use)
    per_thread = any(register.per_thread for register in registers(element.indices))
    if use == "stored" and array.space == "global" and per_thread:
        ctx.covered = ctx.covered or array.name


def load(ctx: Lowering, element: ElementRef, address: MemRef | None = None, semantics: str = "") -> Scalar:
    array = element.array
    address = address or locate(ctx, element)
    result = ctx.new(U8 if array.type is PRED else array.type)
    op = ctx.emit(f"ld{semantics}.{array.space}.{stored_type(array.type)}", (result,), address)
    record(ctx, op, element, "loaded")
    return convert(ctx, result, array.type)


def store(
    ctx: Lowering, element: ElementRef, value: Scalar, address: MemRef | None = None, semantics: str = ""
) -> None:
    """`value` has the array's type."""
    array = element.array
    address = address or locate(ctx, element)
    value = convert(ctx, value, U8) if array.type is PRED else value
    op = ctx.do(f"st{semantics}.{array.space}.{stored_type(array.type)}", address, value)
    record(ctx, op, element, "atomic" if semantics else "stored")
