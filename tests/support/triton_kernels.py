"""Matmuls and attention in Triton, whose compiler is the judge of Hopper's and Blackwell's layouts and descriptors."""

import math
import warnings
from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource

import ptxlab

_TYPES = {"float16": "fp16", "float32": "fp32", "bfloat16": "bf16", "int8": "i8", "uint8": "u8", "int32": "i32"}
_TYPES |= {"float8_e4m3fn": "fp8e4nv", "float8_e5m2": "fp8e5"}


@triton.jit
def matmul(C, A, B, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), C.dtype.element_ty)
    for k in range(0, K, BK):
        inner = k + tl.arange(0, BK)
        a = tl.load(A + rows[:, None] * K + inner[None, :])
        b = tl.load(B + inner[:, None] * N + columns[None, :])
        total = tl.dot(a, b, total, out_dtype=C.dtype.element_ty)
    tl.store(C + rows[:, None] * N + columns[None, :], total)


@triton.jit
def _described(T, rows, columns, R: tl.constexpr, C: tl.constexpr):
    """The host's descriptor, or one that the kernel makes."""
    if not isinstance(T, tl.tensor_descriptor):
        return tl.make_tensor_descriptor(T, [rows, columns], [columns, 1], [R, C])
    else:
        return T


@triton.jit
def matmul_by_descriptors(
    C, A, B, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SPECIALIZE: tl.constexpr
):
    """`B` holds the transpose."""
    C, A, B = _described(C, M, N, BM, BN), _described(A, M, K, BM, BK), _described(B, N, K, BN, BK)
    row, column = tl.program_id(0) * BM, tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for k in tl.range(0, K, BK, warp_specialize=SPECIALIZE):
        total = tl.dot(A.load([row, k]), B.load([column, k]).T, total)
    C.store([row, column], total.to(tl.float16))


@triton.jit
def matmul_adding(C, A, B, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    a = tl.make_tensor_descriptor(A, [M, K], [K, 1], [BM, BK])
    b = tl.make_tensor_descriptor(B, [K, N], [N, 1], [BK, BN])
    c = tl.make_tensor_descriptor(C, [M, N], [N, 1], [BM, BN])
    row, column = tl.program_id(0) * BM, tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        total = tl.dot(a.load([row, k]), b.load([k, column]), total)
    c.atomic_add([row, column], total)


@triton.jit
def scaled_matmul(
    C, A, B, SA, SB, K: tl.constexpr, BK: tl.constexpr, FA: tl.constexpr, FB: tl.constexpr, V: tl.constexpr
):
    """One 128x128 tile. `B` holds the transpose, and a scale holds for `V` elements."""
    lines = tl.arange(0, 128)[:, None]
    PA: tl.constexpr = 2 if FA == "e2m1" else 1
    PB: tl.constexpr = 2 if FB == "e2m1" else 1
    total = tl.zeros((128, 128), tl.float32)
    for k in range(0, K, BK):
        a = tl.load(A + lines * (K // PA) + k // PA + tl.arange(0, BK // PA)[None, :])
        b = tl.load(B + lines * (K // PB) + k // PB + tl.arange(0, BK // PB)[None, :])
        scales = lines * (K // V) + k // V + tl.arange(0, BK // V)[None, :]
        total = tl.dot_scaled(a, tl.load(SA + scales), FA, b.T, tl.load(SB + scales), FB, total)
    tl.store(C + lines * 128 + tl.arange(0, 128)[None, :], total)


@triton.jit
def _attend(q, k, v, largest, weight, total):
    scores = tl.dot(q, k.T) * 0.25
    new = tl.maximum(largest, tl.max(scores, 1))
    p, fade = tl.exp2(scores - new[:, None]), tl.exp2(largest - new)
    return new, weight * fade + tl.sum(p, 1), tl.dot(p.to(tl.float16), v, total * fade[:, None])


@triton.jit
def attention(Out, Q, K, V, N, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr):
    mine = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None] * D + tl.arange(0, D)[None, :]
    q = tl.load(Q + mine)
    largest, weight, total = (
        tl.full((BM,), -1e30, tl.float32),
        tl.zeros((BM,), tl.float32),
        tl.zeros((BM, D), tl.float32),
    )
    for n in range(0, N, BN):
        theirs = (n + tl.arange(0, BN))[:, None] * D + tl.arange(0, D)[None, :]
        largest, weight, total = _attend(q, tl.load(K + theirs), tl.load(V + theirs), largest, weight, total)
    tl.store(Out + mine, (total / weight[:, None]).to(tl.float16))


@triton.jit
def attention_by_descriptors(
    Out, Q, K, V, N, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr, SPECIALIZE: tl.constexpr
):
    Out, Q = _described(Out, N, D, BM, D), _described(Q, N, D, BM, D)
    K, V, row = _described(K, N, D, BN, D), _described(V, N, D, BN, D), tl.program_id(0) * BM
    q = Q.load([row, 0])
    largest, weight, total = (
        tl.full((BM,), -1e30, tl.float32),
        tl.zeros((BM,), tl.float32),
        tl.zeros((BM, D), tl.float32),
    )
    for n in tl.range(0, N, BN, warp_specialize=SPECIALIZE):
        largest, weight, total = _attend(q, K.load([n, 0]), V.load([n, 0]), largest, weight, total)
    Out.store([row, 0], (total / weight[:, None]).to(tl.float16))


class Tiled(NamedTuple):
    """An array that the host makes a descriptor for."""

    array: np.ndarray
    box: tuple[int, ...]


def _type(value):
    if isinstance(value, Tiled):
        return f"tensordesc<{_type(value.array)[1:]}{list(value.box)}>"
    return f"*{_TYPES[value.dtype.name]}" if isinstance(value, np.ndarray) else "i32"


def prepare(kernel, chip, grid, *values, options=None, **constants):
    """The PTX, and the arguments and options of its launch, by Triton's calling convention."""
    signature = dict(zip(kernel.arg_names, [*map(_type, values), *["constexpr"] * len(constants)], strict=True))
    attrs = {(n,): [["tt.divisibility", 16]] for n, each in enumerate(values) if not isinstance(each, Tiled)}
    source = GluonASTSource if kernel.is_gluon() else ASTSource
    with warnings.catch_warnings(action="ignore"):
        built = triton.compile(source(kernel, signature, constants, attrs), GPUTarget("cuda", chip, 32), options)
    facts, arguments = built.metadata, []
    maps = iter(facts.tensordesc_meta or ())
    for value in values:
        if isinstance(value, Tiled):
            wanted, array = next(maps), value.array
            tensor_map = ptxlab.tensor_map(array, wanted["block_size"], (0, 32, 64, 128)[wanted["swizzle"]])
            arguments += [tensor_map, *array.shape, *(stride // array.itemsize for stride in array.strides)]
        else:
            arguments.append(value)
    grid = (grid[0] * facts.num_ctas, *grid[1:])
    scratch = np.zeros(facts.global_scratch_size * math.prod(grid), np.uint8) if facts.global_scratch_size else 0
    launch = {"grid": grid, "block": 32 * facts.num_warps, "shared": facts.shared, "timeout": 120}
    return built.asm["ptx"], [*arguments, scratch, 0], launch | ({"cluster": 2} if facts.num_ctas > 1 else {})
