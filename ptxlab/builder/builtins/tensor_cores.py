"""Products of tiles: Hopper's `wgmma` into registers, and Blackwell's `tcgen05` into tensor memory."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from ptxlab.base.errors import CompileError
from ptxlab.builder.builtins.clusters import HOPPER, integer, mbarrier_at
from ptxlab.builder.builtins.registry import builtin
from ptxlab.builder.builtins.tiles import Tile, group_count, tile_of
from ptxlab.builder.ir import arithmetic
from ptxlab.builder.ir.coalescing import own
from ptxlab.builder.ir.conversions import convert, typed
from ptxlab.builder.ir.emitter import MemRef
from ptxlab.builder.ir.values import F32, PRED, S32, U64, Const, ElementRef, Named, Reg, Scalar, Value, describe
from ptxlab.builder.lower import memory
from ptxlab.builder.lower.context import Lowering
from ptxlab.ptx.types import Type

_BLACKWELL = 100
_STEP_BYTES = 32  # of K, in one instruction
_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}
_INPUTS = {"f16": "f16", "bf16": "bf16", "f32": "tf32", "s8": "s8", "u8": "u8"}  # an array's type, as a factor's
_KINDS = {"f16": ("f16", 0), "bf16": ("f16", 1), "tf32": ("tf32", 2), "u8": ("i8", 0), "s8": ("i8", 1)}
_TRUE = Const(1, PRED)


class Accumulator(Named):
    """A 64 x `columns` matrix in the registers of a warpgroup."""

    name = "accumulator"

    def __init__(self, registers: tuple[Reg, ...]) -> None:
        self.registers, self.type, self.columns = registers, registers[0].type, 2 * len(registers)

    def describe(self) -> str:
        return "an accumulator; go through it with `for row, column, value in fragment(acc)`"


class _Factors(NamedTuple):
    a: Tile
    b: Tile
    input: str
    is_b_turned: bool  # its rows run along N, which the hardware calls transposed

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.a.shape[0], self.b.shape[self.is_b_turned], _STEP_BYTES // self.a.array.type.size

    @property
    def sums(self) -> Type:
        return S32 if self.a.array.type.is_integer else F32


def _factors(ctx: Lowering, a_node: ast.expr, b_node: ast.expr) -> _Factors:
    """`b.T` says that the tile holds B's transpose."""
    is_transpose = isinstance(b_node, ast.Attribute) and b_node.attr == "T"
    a, b = (
        tile_of(ctx, a_node),
        tile_of(ctx, b_node.value if isinstance(b_node, ast.Attribute) and is_transpose else b_node),
    )
    type_ = a.array.type
    for tile in (a, b):
        if len(tile.shape) != 2 or not tile.array.swizzle:
            raise CompileError(
                f"a factor has two axes and a swizzle, as in `shared(f16, 64, 64, swizzle=128)`, and this is {tile}"
            )
    if type_.name not in _INPUTS or b.array.type is not type_:
        raise CompileError(f"both factors hold one of {', '.join(_INPUTS)}, but these hold {type_} and {b.array.type}")
    if a.shape[1] != b.shape[is_transpose]:
        raise CompileError(f"{a} cannot be multiplied by {'the transpose of ' * is_transpose}{b}")
    if not is_transpose and type_.bits != 16:
        raise CompileError(
            f"the tensor cores take {type_} only with K along each row; keep B's transpose, and pass `b.T`"
        )
    return _Factors(a, b, _INPUTS[type_.name], not is_transpose)


def _descriptors(ctx: Lowering, factors: _Factors, version: int) -> Iterator[list[Reg]]:
    """Those of A and B, for each step along K."""
    k, firsts = factors.shape[2], []
    for tile in factors[:2]:
        assert isinstance(tile, Tile)
        swizzle, address = tile.array.swizzle, memory.pointer_to(ctx, tile.address)
        start = ctx.compute("bfe.u64", U64, address, 4, 14)
        fields = _SWIZZLE_MODES[swizzle] << 62 | version << 46 | 8 * swizzle >> 4 << 32 | 1 << 16
        firsts.append(ctx.compute("or.b64", U64, start, Const(fields, U64)))
    strides = _STEP_BYTES, k * factors.b.array.swizzle if factors.is_b_turned else _STEP_BYTES
    yield firsts
    for step in range(1, factors.a.shape[1] // k):
        yield [
            ctx.compute("add.s64", U64, first, step * stride >> 4)
            for first, stride in zip(firsts, strides, strict=True)
        ]


def _accumulator(value: Value) -> Accumulator:
    if not isinstance(value, Accumulator):
        raise CompileError(f"expected an accumulator, made by `accumulator(f32, 64)`, but this is {describe(value)}")
    return value


@builtin("accumulator")
def _new_accumulator(ctx: Lowering, T: Type, columns: int) -> Accumulator:
    if T not in (F32, S32) or not 8 <= columns <= 256 or columns % 8:
        raise CompileError(
            f"an accumulator holds f32 or s32 in a multiple of 8 columns up to 256, not {T} in {columns}"
        )
    zero = convert(ctx, Const(0), T)
    return Accumulator(tuple(own(ctx, zero, f"accumulator[{index}]") for index in range(columns // 2)))


@builtin("fragment")
def _fragment(ctx: Lowering, acc: Value) -> Value:
    thread = ctx.compute("mov.u32", S32, "%tid.x")

    def bits(first: int, count: int, scale: int) -> Scalar:
        return arithmetic.binary(ctx, "*", ctx.compute("bfe.u32", S32, thread, first, count), Const(scale))

    def from_(start: Scalar, offsets: list[int]) -> list[Reg]:
        first = own(ctx, start)
        return [own(ctx, arithmetic.binary(ctx, "+", first, Const(each))) if each else first for each in offsets]

    registers = _accumulator(acc).registers
    rows = from_(arithmetic.binary(ctx, "+", bits(5, 2, 16), ctx.compute("bfe.u32", S32, thread, 2, 3)), [0, 8])
    columns = from_(bits(0, 2, 2), [pair * 8 + half for pair in range(len(registers) // 4) for half in (0, 1)])
    return tuple(
        (rows[index // 2 % 2], columns[index // 4 * 2 + index % 2], each) for index, each in enumerate(registers)
    )


@builtin("wgmma")
def _wgmma(ctx: Lowering, acc: Value, a: ast.expr, b: ast.expr) -> None:
    ctx.require(HOPPER, "wgmma", only=True)
    sums, factors = _accumulator(acc), _factors(ctx, a, b)
    m, n, k = factors.shape
    if (m, n, factors.sums) != (64, sums.columns, sums.type):
        raise CompileError(
            f"the product is {m}x{n} {factors.sums}, but the accumulator is 64x{sums.columns} {sums.type}; "
            "a warpgroup takes 64 rows of A at a time"
        )
    mnemonic = f"wgmma.mma_async.sync.aligned.m64n{n}k{k}.{sums.type}.{factors.input}.{factors.input}"
    if not ctx.is_form(mnemonic):
        raise CompileError(f"`wgmma` has no shape 64x{n} for {factors.input}; past 32 columns, use a multiple of 16")
    options = {8: (1, 1), 16: (1, 1, 0, int(factors.is_b_turned)), 32: ()}[k]
    for descriptors in list(_descriptors(ctx, factors, 0)):
        ctx.emit(mnemonic, (sums.registers,), *descriptors, 1, *options)


@builtin("wgmma_fence", "fence")
@builtin("wgmma_commit", "commit_group")
def _wgmma_control(ctx: Lowering, name: str) -> None:
    ctx.require(HOPPER, "wgmma", only=True)
    ctx.do(f"wgmma.{name}.sync.aligned")


@builtin("wgmma_wait")
def _wgmma_wait(ctx: Lowering, groups: int = 0) -> None:
    ctx.require(HOPPER, "wgmma", only=True)
    ctx.do("wgmma.wait_group.sync.aligned", group_count(groups))


def _columns(ctx: Lowering, name: str, count: int, least: int, most: int) -> int:
    ctx.require(_BLACKWELL, name, only=True)
    if count.bit_count() != 1 or not least <= count <= most:
        raise CompileError(f"`{name}` takes a power of two from {least} to {most} columns, not {count}")
    return count


def _tensor_address(ctx: Lowering, address: Scalar) -> MemRef:
    return MemRef(ctx.in_register(integer(ctx, address, "an address in tensor memory")))


@builtin("tmem_alloc")
def _allocate(ctx: Lowering, element: ElementRef, columns: int) -> None:
    array, count = element.array, _columns(ctx, "tmem_alloc", columns, 32, 512)
    if array.space != "shared" or array.type.bits != 32 or not array.type.is_integer:
        raise CompileError(
            f"the address goes to an element of `shared(u32, 1)`, but `{array.name}` is {array.space} {array.type}"
        )
    ctx.do("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32", memory.locate(ctx, element), count)


@builtin("tmem_free")
def _free(ctx: Lowering, address: Scalar, columns: int) -> None:
    count = _columns(ctx, "tmem_free", columns, 32, 512)
    ctx.do("tcgen05.dealloc.cta_group::1.sync.aligned.b32", integer(ctx, address, "an address in tensor memory"), count)


@builtin("tmem_load")
def _load(ctx: Lowering, T: Type, address: Scalar, columns: int) -> Value:
    """Each thread gets some columns of the lane that has its own number in the warpgroup."""
    count = _columns(ctx, "tmem_load", columns, 1, 128)
    if T.bits != 32 or T.kind == "x":
        raise CompileError(f"a column of tensor memory has 32 bits, and {T} is no such number")
    warp = ctx.compute("and.b32", S32, ctx.compute("mov.u32", S32, "%tid.x"), 96)
    own_lanes = arithmetic.multiply_add(ctx, warp, Const(1 << 16), integer(ctx, address, "an address in tensor memory"))
    results = tuple(ctx.new(T) for _ in range(count))
    ctx.do("tcgen05.fence::after_thread_sync")
    ctx.emit(f"tcgen05.ld.sync.aligned.32x32b.x{count}.b32", (results,), _tensor_address(ctx, own_lanes))
    ctx.do("tcgen05.wait::ld.sync.aligned")
    ctx.do("tcgen05.fence::before_thread_sync")
    return results


@builtin("tcgen05_mma")
def _multiply(ctx: Lowering, address: Scalar, a: ast.expr, b: ast.expr, *, add: Scalar = _TRUE) -> None:
    ctx.require(_BLACKWELL, "tcgen05_mma", only=True)
    factors = _factors(ctx, a, b)
    (m, n, _), (kind, code) = factors.shape, _KINDS[factors.input]
    if m != 128 or n % 16 or n > 256:
        raise CompileError(f"the product must have 128 rows, and a multiple of 16 columns up to 256, but it is {m}x{n}")
    shape = m >> 4 << 24 | n >> 3 << 17 | factors.is_b_turned << 16 | code << 10 | code << 7 | 1 + (kind == "i8") << 4
    target, adds = _tensor_address(ctx, address), ctx.in_register(convert(ctx, add, PRED))
    ctx.do("tcgen05.fence::after_thread_sync")
    for step, descriptors in enumerate(list(_descriptors(ctx, factors, 1))):
        ctx.do(f"tcgen05.mma.cta_group::1.kind::{kind}", target, *descriptors, typed(Const(shape)), 1 if step else adds)


@builtin("tcgen05_commit")
def _commit(ctx: Lowering, mbarrier: ElementRef) -> None:
    ctx.require(_BLACKWELL, "tcgen05_commit", only=True)
    ctx.do("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64", mbarrier_at(ctx, mbarrier))
