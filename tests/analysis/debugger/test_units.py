""" "Why this value?" through bulk copies and tensor cores. The inputs that a chain names must give the value."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ptxlab
from tests.support import lessons, triton_kernels
from tests.support.triton_kernels import Tiled


def kernel_of(number, cell_id):
    return ptxlab.compile(lessons.cell_of(number, cell_id)[1])


def inputs(why):
    """The values that a chain takes from each argument, by index."""
    found = {}
    for link in why.chain:
        if link.note == "as it was before the launch":
            name, index = re.fullmatch(r"(\w+)\[(.*)\]", link.element).groups()
            found.setdefault(name, {})[tuple(map(int, index.split(",")))] = link.value
    return found


def line_of(array, *index):
    return {
        place: array[place]
        for place in np.ndindex(array.shape)
        if all(i in (p, None) for i, p in zip(index, place, strict=True))
    }


def factors(*shapes):
    rng = np.random.default_rng(0)
    return [rng.integers(-9, 9, shape).astype(np.float16) for shape in shapes]


@pytest.mark.parametrize(("cell_id", "m", "k", "block"), [("matmul", 64, 72, 160), ("blackwell", 128, 16, 128)])
def test_a_sum_comes_from_one_row_and_one_column(cell_id, m, k, block):
    a, b = factors((m, k), (k, 16))
    d = kernel_of(17, cell_id).debug(np.zeros((m, 16), np.float32), a, b, grid=1, block=block)
    for row, column in ((0, 0), (25, 5), (m - 1, 14)):
        why = d.why("C", row, column)
        assert why.complete and inputs(why) == {"A": line_of(a, row, None), "B": line_of(b, None, column)}
        assert sum("hangs over the edge" in link.note for link in why.chain) == -k % 16 * 2


@pytest.mark.parametrize("chip", [90, 100])
def test_in_tritons_layouts_too(chip):
    a, b = factors((128, 128), (32, 128))
    tensors = Tiled(np.zeros((128, 32), np.float32), (128, 32)), Tiled(a, (128, 64)), Tiled(b, (32, 64))
    ptx, arguments, launch = triton_kernels.prepare(
        triton_kernels.matmul_by_descriptors,
        chip,
        (1, 1),
        *tensors,
        128,
        32,
        128,
        BM=128,
        BN=32,
        BK=64,
        SPECIALIZE=False,
    )
    kernel = ptxlab.compile(ptx)
    c_name, a_name, b_name = (f"matmul_by_descriptors_param_{number}" for number in (0, 5, 10))
    why = kernel.debug(*arguments, **launch).why(c_name, 77, 21)
    packed_with = line_of(b, 20, None) if chip == 100 else {}  # there, two sums pass through one 64-bit register
    assert inputs(why) == {a_name: line_of(a, 77, None), b_name: line_of(b, 21, None) | packed_with}


def test_a_sum_of_mma_comes_from_one_row_and_one_column():
    a, b = factors((16, 8), (8, 8))
    why = kernel_of(11, "one-tile").debug(np.zeros((16, 8), np.float32), a, b, block=32).why("D", 9, 5)
    assert inputs(why) == {"A": line_of(a, 9, None), "B": line_of(b, None, 5)}


@pytest.mark.parametrize(("load", "store"), [(".trans", ""), ("", ".trans")])
def test_a_transposed_matrix_is_followed_to_the_other_side_of_its_diagonal(load, store):
    kernel = ptxlab.compile(f"""
def k(y: u16[8, 8], x: u16[8, 8]):
    tile = shared(u16, 8, 8)
    for i in (tid.x, tid.x + 32):
        tile[i // 8, i % 8] = x[i // 8, i % 8]
    sync()
    pair = ldmatrix.sync.aligned.m8n8.x1{load}.shared.b16(tile[tid.x % 8, 0])
    sync()
    stmatrix.sync.aligned.m8n8.x1{store}.shared.b16(tile[tid.x % 8, 0], (pair,))
    sync()
    for i in (tid.x, tid.x + 32):
        y[i // 8, i % 8] = tile[i // 8, i % 8]""")
    x = np.arange(64, dtype=np.uint16).reshape(8, 8)
    found = inputs(kernel.debug(np.zeros_like(x), x, grid=1, block=32).why("y", 1, 6))["x"]
    # A register is followed whole, with both of its halves.
    assert found.keys() == ({(6, 1), (7, 1)} if load else {(6, 0), (6, 1), (7, 0), (7, 1)})


def test_an_element_is_followed_out_through_a_store_and_in_through_a_load():
    x = np.arange(320, dtype=np.float32).reshape(10, 32)
    why = kernel_of(16, "negate-answer").debug(np.zeros_like(x), x, grid=3, block=32).why("y", 9, 7)
    assert why.chain[0].result() == "y[9, 7] = -295.0 from tile[1, 7]"
    assert inputs(why) == {"x": {(9, 7): 295}} and why.block == (2, 0, 0)


def test_swizzled_tiles_and_tensor_memory_read_as_they_are_indexed():
    a, b = factors((128, 16), (16, 16))
    kernel = kernel_of(17, "blackwell")
    d = kernel.debug(np.zeros((128, 16), np.float32), a, b, grid=1, block=128)
    d.run_to(
        1 + lessons.cell_of(17, "blackwell")[1].split("\n").index("    for j in unroll(16):") + 1, "a[5, 9] == A[5, 9]"
    )
    assert d.line is not None
    assert_array_equal(d.memory("a"), a)
    assert_array_equal(d.memory("tensor memory")[:, :16], a.astype(np.float32) @ b)
    assert inputs(d.why("a", 5, 9)) == {"A": {(5, 9): a[5, 9]}}
    assert inputs(d.why("tensor memory", 70, 2))["A"] == line_of(a, 70, None)


def test_a_value_is_followed_into_another_block():
    d = kernel_of(15, "swapped").debug(np.zeros(64, np.int32), np.arange(64, dtype=np.int32), block=32, cluster=2)
    why = d.why("y", 5)
    assert inputs(why) == {"x": {(37,): 37}} and why.chain[-1].block == (1, 0, 0)
