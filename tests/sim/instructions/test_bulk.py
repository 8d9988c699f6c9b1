import functools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import ptxlab
from ptxlab.cli import main
from tests.support import hopper
from tests.support.cuda_tools import assert_assembles


@functools.cache
def show_box(rank):
    kernel = ptxlab.compile(hopper.show_box(rank))
    assert_assembles(kernel.ptx)
    return kernel


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.data(), st.integers(1, 5), st.sampled_from([np.uint8, np.float16, np.float32, np.int64]))
def test_a_box_is_a_slice_of_the_padded_array(data, rank, dtype):
    chunk = 16 // np.dtype(dtype).itemsize
    shape, box = ([data.draw(st.integers(1, 3)) for _ in range(rank)] for _ in range(2))
    corner = [data.draw(st.integers(-2, 3)) for _ in range(rank)]
    for sizes in (shape, box, corner):
        sizes[-1] *= chunk
    whole = (np.arange(np.prod(shape)) % 100 + 1).astype(dtype).reshape(shape)
    array = whole[..., : shape[-1] - data.draw(st.integers(0, chunk - 1))]  # its edge may lie within a chunk
    padded = np.pad(array, [(2, 6)] * (rank - 1) + [(2 * chunk, 6 * chunk)])
    starts = [*(at + 2 for at in corner[:-1]), corner[-1] + 2 * chunk]
    expected = padded[tuple(slice(at, at + size) for at, size in zip(starts, box, strict=True))]
    assert_array_equal(hopper.loaded_box(show_box(rank), array, tuple(box), corner), expected)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_nan_fill(dtype):
    box = hopper.loaded_box(show_box(2), np.ones((1, 8), dtype), (2, 8), (0, 0), fill="nan")
    assert (box[0] == 1).all() and all(value != value for value in box[1].tolist())


@pytest.mark.parametrize(
    ("swizzle", "second_line", "last_line"),
    [(32, "10325476", "10325476"), (64, "10325476", "32107654"), (128, "10325476", "76543210")],
)
def test_swizzles_have_the_manuals_order_of_chunks(swizzle, second_line, last_line):
    chunks = (np.arange(1024) // 16 % 8).astype(np.uint8).reshape(-1, swizzle)
    lines = hopper.loaded_box(show_box(2), chunks, chunks.shape, (0, 0), swizzle=swizzle).reshape(8, 8, 16)[:, :, 0]
    assert ["".join(map(str, lines[number])) for number in (0, 1, 7)] == ["01234567", second_line, last_line]


def test_what_is_no_map_of_that_rank_is_named():
    out, array = np.zeros(64, np.uint8), np.zeros((4, 16), np.uint8)
    with pytest.raises(ptxlab.LaunchError, match=r"a map of 2 axes, with a `.1d` instruction"):
        show_box(1).launch(out, ptxlab.tensor_map(array, (4, 16)), 64, 0, grid=1, block=1)
    with pytest.raises(ptxlab.LaunchError, match="which is no tensor map"):
        show_box(1).launch(out, bytes(128), 64, 0, grid=1, block=1)
    with pytest.raises(ptxlab.BackendError, match="rows of 16 bytes under a wider swizzle, of 32, is not simulated"):
        show_box(2).launch(out, ptxlab.tensor_map(array, (4, 16), 32), 64, 0, 0, grid=1, block=1)


REDUCE = """.entry k(.param .u64 y, .param .u64 x) {{
    .shared .align 16 .b8 part[64]; .shared .align 8 .b64 full; .reg .b64 %rd<2>; .reg .pred %p;
    ld.param.u64 %rd0, [y]; ld.param.u64 %rd1, [x];
    mbarrier.init.shared.b64 [full], 1; mbarrier.arrive.expect_tx.shared.b64 _, [full], 64;
    cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [part], [%rd1], 64, [full];
    wait: mbarrier.try_wait.parity.shared.b64 %p, [full], 0; @!%p bra wait;
    cp.reduce.async.bulk.global.shared::cta.bulk_group.{} [%rd0], [part], 64;
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;
}}"""


@pytest.mark.parametrize(
    ("operation", "dtype", "once"),
    [
        ("add.f32", np.float32, np.add),
        ("add.noftz.bf16", ml_dtypes.bfloat16, np.add),
        ("min.s32", np.int32, np.minimum),
        ("max.f16", np.float16, np.maximum),
        ("xor.b64", np.uint64, np.bitwise_xor),
        ("inc.u32", np.uint32, lambda y, x: np.where(y >= x, 0, y + 1)),
    ],
)
def test_three_blocks_reduce_into_one_array(operation, dtype, once):
    y, x = np.random.default_rng(0).integers(0, 9, (2, 64 // np.dtype(dtype).itemsize)).astype(dtype)
    expected = once(once(once(y, x), x), x)
    assert not ptxlab.compile(REDUCE.format(operation)).launch(y, x, grid=3, block=1, backend="sim").findings
    assert_array_equal(y, expected)


def test_a_copy_past_the_end_names_the_element():
    with pytest.raises(ptxlab.LaunchError, match=r"reads `x\[12\]`, but `x` has 12 elements"):
        ptxlab.compile(REDUCE.format("add.f32")).launch(np.zeros(16, np.float32), np.zeros(12, np.float32), block=1)


RAGGED = """.entry k(.param .u64 y, .param .u64 x) {{
    .shared .align 16 .b8 s[48]; .shared .align 8 .b64 full; .reg .b64 %y, %x; .reg .pred %p;
    ld.param.u64 %y, [y]; ld.param.u64 %x, [x]; mbarrier.init.shared.b64 [full], 1; fence.proxy.async;
    mbarrier.arrive.expect_tx.shared.b64 _, [full], 48;
    cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes.ignore_oob [s], [%x], 48, 2, {right}, [full];
    WAIT: mbarrier.try_wait.parity.shared.b64 %p, [full], 0; @!%p bra WAIT;
    cp.async.bulk.global.shared::cta.bulk_group.cp_mask [%y], [s], 48, {mask};
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; }}"""


def ragged(right, mask):
    kernel, y = ptxlab.compile(RAGGED.format(right=right, mask=mask)), np.zeros(38, np.uint8)
    assert_assembles(kernel.ptx, "sm_100")
    return y, kernel.launch(y, np.arange(38, dtype=np.uint8), grid=1, block=1, backend="sim").findings


def test_copies_that_leave_out_bytes_may_hang_over_an_arrays_end():
    y, findings = ragged(10, 0b101100)
    assert not findings and y.tolist() == [at * (at % 16 in (2, 3, 5)) for at in range(38)]


@pytest.mark.parametrize(("right", "mask", "fault"), [(9, 4, r"reads `x\[38\]`"), (10, 64, r"writes `y\[38\]`")])
def test_the_bytes_that_a_copy_keeps_must_be_in_bounds(right, mask, fault):
    with pytest.raises(ptxlab.LaunchError, match=fault):
        ragged(right, mask)


def test_a_bulk_fill():
    source = """.entry k(.param .u64 y) { .shared .align 16 .b32 s[4]; .reg .b32 %r<4>; .reg .b64 %rd;
        st.shared.v4.b32 [s], {1, 2, 3, 4}; st.bulk.weak.shared::cta [s+8], 8, 0;
        ld.shared.v4.b32 {%r0, %r1, %r2, %r3}, [s]; ld.param.u64 %rd, [y];
        st.global.v4.b32 [%rd], {%r0, %r1, %r2, %r3}; }"""
    y = np.ones(4, np.uint32)
    assert not ptxlab.compile(source).launch(y, grid=1, block=1, backend="sim").findings
    assert y.tolist() == [1, 2, 0, 0]


def test_libcu_plus_plus_drives_a_tensor_map_inside_a_struct():
    source = """
    #include <cuda.h>
    #include <cuda/ptx>
    struct Tensors { CUtensorMap from; CUtensorMap to; };
    __global__ void twice(const __grid_constant__ Tensors t) {
        namespace ptx = cuda::ptx;
        __shared__ alignas(128) float tile[8][16];
        __shared__ uint64_t full;
        int32_t corner[2] = {int(blockIdx.x) * 16, int(blockIdx.y) * 8};
        if (threadIdx.x == 0) ptx::mbarrier_init(&full, 1);
        __syncthreads();
        if (threadIdx.x == 0) {
            ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &full, sizeof tile);
            ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile, &t.from, corner, &full);
        }
        while (!ptx::mbarrier_try_wait_parity(&full, 0)) {}
        tile[threadIdx.x / 16][threadIdx.x % 16] *= 2;
        ptx::fence_proxy_async(ptx::space_shared);
        __syncthreads();
        if (threadIdx.x == 0) {
            ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, &t.to, corner, tile);
            ptx::cp_async_bulk_commit_group();
            ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
        }
    }"""
    x, y = np.arange(240, dtype=np.float32).reshape(12, 20), np.zeros((12, 20), np.float32)
    maps = ptxlab.tensor_map(x, (8, 16)), ptxlab.tensor_map(y, (8, 16))
    assert not ptxlab.compile(source, cuda=True, arch="sm_90").launch(maps, grid=(2, 2), block=128).findings
    assert_array_equal(y, 2 * x)


@pytest.mark.parametrize(("declared", "address"), [("CUtensorMap *m", "m"), ("__grid_constant__ CUtensorMap m", "&m")])
def test_a_map_that_was_not_given_is_asked_for_as_one(tmp_path, capsys, declared, address):
    body = f'asm volatile("prefetch.tensormap [%0];" :: "l"({address}));'
    (tmp_path / "k.cu").write_text(f"#include <cuda.h>\n__global__ void k(const {declared}) {{ {body} }}")
    assert main(["run", str(tmp_path / "k.cu"), "--arch", "sm_90"])
    assert '--args "m=ptxlab.tensor_map(' in capsys.readouterr().err
