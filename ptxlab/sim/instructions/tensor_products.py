"""`tcgen05.mma`: one thread starts a product in the tensor memory of its block, or of a pair of blocks."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ptxlab.ptx.tree import Address, Integer
from ptxlab.sim.instructions.decoder import Decoder, elements
from ptxlab.sim.instructions.warpgroup import shared_matrix
from ptxlab.sim.lanes import WARP, as_bits, spread
from ptxlab.sim.state.group import Group
from ptxlab.sim.state.machine import Run, State
from ptxlab.sim.state.tensor_memory import LANES
from ptxlab.sim.state.transfers import Transfer
from ptxlab.sim.values import descriptors, fragments, matrix, tensor_core
from ptxlab.sim.values.formats import FORMATS

_NARROW = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "e2m1"}


class _Kind(NamedTuple):
    k: int
    inputs: dict[int, str]  # by their codes in the instruction descriptor
    sums: dict[int, str] | None  # None if it is scaled by blocks, and so always f32


_KINDS = {
    "kind::f16": _Kind(16, {0: "f16", 1: "bf16"}, {0: "f16", 1: "f32"}),
    "kind::tf32": _Kind(8, {2: "tf32"}, {1: "f32"}),
    "kind::f8f6f4": _Kind(32, _NARROW, {0: "f16", 1: "f32"}),
    "kind::i8": _Kind(32, {0: "u8", 1: "s8"}, {2: "s32"}),
    "kind::mxf8f6f4": _Kind(32, _NARROW, None),
    "kind::mxf4": _Kind(64, {1: "e2m1"}, None),
    "kind::mxf4nvf4": _Kind(64, {1: "e2m1"}, None),
}


class _Issue(NamedTuple):
    """One lane's operands."""

    lane: int
    d: int
    a: int
    b: int
    shape: int
    adds: bool
    rest: list[int]  # the two scales' addresses, or the masks of lanes to leave alone


def blocks_of(decoder: Decoder, state: State, transfer: Transfer, lane: int) -> range:
    """The blocks that an instruction acts on, by its `.cta_group`."""
    block = lane // state.batch.block_width
    if "cta_group::2" not in decoder.modifiers:
        return range(block, block + 1)
    if state.layout.cluster_size % 2:
        transfer.stop("trap", lane, "uses `.cta_group::2`, which needs clusters of an even number of blocks")
    return range(block - block % 2, block - block % 2 + 2)


def decode(decoder: Decoder) -> Run:
    product, operands = _Product(decoder), list(zip(decoder.operands, decoder.signature.slots, strict=True))
    adds = decoder.named("add")
    assert adds is not None
    readers = [
        decoder.tensor_address(each) if slot.role == "address" else decoder.address_part(each, slot.type)
        for operand, slot in operands
        for each in elements(operand)
        if slot.name not in ("add", "halvings")
    ]
    readers.insert(4, adds)

    def run(state: State, group: Group) -> None:
        transfer = Transfer(state, group)
        columns = (spread(read(group), len(group.lanes)).tolist() for read in readers)
        for lane, d, a, b, shape, add, *rest in zip(group.lanes.tolist(), *columns, strict=True):
            product.make(transfer, blocks_of(decoder, state, transfer, lane), _Issue(lane, d, a, b, shape, add, rest))
        transfer.finish()

    return run


class _Product:
    def __init__(self, decoder: Decoder) -> None:
        self._name = str(decoder.choice(*_KINDS))
        self._kind, self._chip = _KINDS[self._name], decoder.program.chip
        self._a_is_in_tensor_memory = isinstance(decoder.operands[1], Address)
        self._run = 16 if decoder.choice("block16", "scale_vec::4X") else 32  # elements that share a scale
        last = decoder.operands[-1]
        self._fade = 0.5**last.value if decoder.signature.slots[-1].constant and isinstance(last, Integer) else 1.0

    def make(self, transfer: Transfer, blocks: range, issue: _Issue) -> None:
        lane, shape, k = issue.lane, issue.shape, self._kind.k
        (m, n), (d_type, a_type, b_type) = self._shape(transfer, issue, len(blocks))
        lanes, (rows, columns) = np.array([lane]), _accumulator_layout(m, n, len(blocks))
        halves = [
            shared_matrix(
                transfer, lanes, block, issue.b, "B", (n // len(blocks), k), b_type, bool(shape >> 16 & 1), True
            )
            for block in blocks
        ]
        b = matrix.numbers(np.concatenate(halves), b_type) * (-1) ** (shape >> 14 & 1)
        for number, block in enumerate(blocks):
            a = matrix.numbers(self._a(transfer, block, issue, rows[:, :1], a_type), a_type) * (-1) ** (shape >> 13 & 1)
            own_rows = (issue.d >> 16) + rows
            span = transfer.tensor_span(lane, "store", block, own_rows, (issue.d & 0xFFFF) + columns)
            c = np.zeros(span.cells.shape)
            if issue.adds:
                words = transfer.read(lane, span, "D")
                c = matrix.numbers(words.astype(np.uint16) if d_type == "f16" else words, d_type) * self._fade
            if self._kind.sums is None:
                a_scales = self._scales(transfer, block, issue, 0, m // len(blocks), shape >> 29 & 3)
                b_scales = self._scales(transfer, block, issue, 1, n, shape >> 4 & 3)
                d = matrix.scaled_product(self._chip, (a * a_scales)[None], (b * b_scales).T[None], c[None])[0]
            else:
                d = self._plain([d_type, a_type, b_type, d_type], bool(shape >> 3 & 1), a, b, c)
                if any(issue.rest):
                    skipped = np.unpackbits(np.array(issue.rest, "<u4").view(np.uint8), bitorder="little")
                    kept = np.broadcast_to(skipped[number * LANES + own_rows] == 0, d.shape)
                    span, d = span._replace(cells=span.cells[kept]), d[kept]
            transfer.write(lane, span, as_bits(d).astype(np.uint32, copy=False))

    def _shape(self, transfer: Transfer, issue: _Issue, blocks: int) -> tuple[tuple[int, int], tuple[str, str, str]]:
        shape, kind = issue.shape, self._kind
        m, n = (shape >> 24 & 31) << 4, (shape >> 17 & 63) << 3
        if kind.sums is None and (shape >> 31 or (m, blocks) == (128, 2)):
            transfer.refuse("a scaled product with K = 96, or with 64 rows in each of two blocks,")
        d = "f32" if kind.sums is None else kind.sums.get(shape >> 4 & 3)
        a, b = kind.inputs.get(shape >> 7 & 7), kind.inputs.get(shape >> 10 & 7)
        problem = f"gives the instruction descriptor {shape:#010x}"
        if d is None or a is None or b is None or shape & 4:
            transfer.stop("trap", issue.lane, f"{problem}, whose types are not those of a dense `.{self._name}`")
        heights = (64 * blocks, 128 * blocks)[kind.sums is None :]
        if m not in heights or not 0 < n <= 256 or n % (8 * blocks):
            allowed = f"M must be {' or '.join(map(str, heights))}, and N a multiple of {8 * blocks} up to 256"
            transfer.stop("trap", issue.lane, f"{problem}, for M = {m} and N = {n}; {allowed}")
        return (m, n), (d, a, b)

    def _a(self, transfer: Transfer, block: int, issue: _Issue, rows: np.ndarray, element: str) -> np.ndarray:
        k, bits = self._kind.k, fragments.ELEMENT_BITS[element]
        if not self._a_is_in_tensor_memory:
            turned = bool(issue.shape >> 15 & 1)
            return shared_matrix(
                transfer, np.array([issue.lane]), block, issue.a, "A", (len(rows), k), element, turned, True
            )
        if k * bits != 256:
            transfer.refuse(f"a matrix of .{element} in tensor memory, with a byte for each element,")
        span = transfer.tensor_span(
            issue.lane, "load", block, (issue.a >> 16) + rows, (issue.a & 0xFFFF) + np.arange(8)
        )
        return descriptors.unpack(transfer.read(issue.lane, span, "A").view("V16"), bits, k // 2).reshape(-1, k)

    def _scales(self, transfer: Transfer, block: int, issue: _Issue, which: int, count: int, first: int) -> np.ndarray:
        """One for each element. A word holds a row's scales, and 32 rows take a column."""
        lines, start, runs = np.arange(count), issue.rest[which], self._kind.k // self._run
        if first % runs:
            transfer.stop(
                "trap", issue.lane, f"takes {runs} scales from byte {first} of a word; use a multiple of {runs}"
            )
        rows = lines % WARP if which else lines  # each quarter has a copy, and A's rows use their own quarter's
        span = transfer.tensor_span(issue.lane, "load", block, (start >> 16) + rows, (start & 0xFFFF) + lines // WARP)
        codes = transfer.read(issue.lane, span, f"scales {which}")[:, None].view(np.uint8)[:, first : first + runs]
        return matrix.numbers(codes, "ue8m0" if issue.shape >> 23 & 1 else "ue4m3").repeat(self._run, axis=1)

    def _plain(self, types: list[str], saturates: bool, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        if types[0] == "s32":
            return matrix.to_s32(a @ b.T + c, saturates)
        formats = [FORMATS[name] for name in types]
        adder = tensor_core.adder_of(self._chip, formats[1])
        return tensor_core.multiply_accumulate(adder, formats, a[None], b.T[None], c[None])[0]


def _accumulator_layout(m: int, n: int, blocks: int) -> tuple[np.ndarray, np.ndarray]:
    """The lane and the column of each element of one block's rows of D."""
    rows, columns = np.ogrid[: m // blocks, :n]
    if m // blocks == LANES:
        return rows, columns
    if blocks == 1:  # half of each quarter
        return rows // 16 * WARP + rows % 16, columns
    return rows + columns // (n // 2) * (LANES // 2), columns % (n // 2)
