"""NVIDIA's synchronisation libraries, used as documented, get no error."""

import pytest

from tests.support.twins import findings

KERNEL = """
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/scan.h>
#include <cuda/barrier>
#include <cuda/latch>
#include <cuda/pipeline>
#include <cuda/semaphore>
namespace cg = cooperative_groups;
constexpr auto block_scope = cuda::thread_scope_block;
extern "C" __global__ void k(int* y, int* x, unsigned* flag) {
    __shared__ alignas(16) int s[256];
    auto block = cg::this_thread_block();
    int t = threadIdx.x, g = blockIdx.x * 128 + t, v = 0, *in = x + blockIdx.x * 128;
    BODY
    y[g] = v;
}"""
BARRIER = "__shared__ cuda::barrier<block_scope> bar; if (t == 0) init(&bar, 128); block.sync();"
USES = {
    "barrier and copies": BARRIER
    + """for (int r = 0; r < 3; r++) {
        cuda::memcpy_async(block, s, in, cuda::aligned_size_t<16>(512), bar);
        bar.arrive_and_wait(); v += s[127 - t]; bar.arrive_and_wait();
    }""",
    "pipeline": """__shared__ cuda::pipeline_shared_state<block_scope, 2> state;
    auto pipe = cuda::make_pipeline(block, &state);
    for (int r = 0, fetched = 0; r < 4; r++) {
        for (; fetched < 4 && fetched < r + 2; fetched++) {
            pipe.producer_acquire();
            cuda::memcpy_async(block, s + fetched % 2 * 128, in, cuda::aligned_size_t<16>(512), pipe);
            pipe.producer_commit();
        }
        pipe.consumer_wait(); v += s[r % 2 * 128 + 127 - t]; pipe.consumer_release();
    }""",
    "group copy": "cg::memcpy_async(block, s, in, 512); cg::wait(block); v = s[127 - t];",
    "latch": """__shared__ alignas(8) char room[sizeof(cuda::latch<block_scope>)];
    auto* latch = (cuda::latch<block_scope>*)room;
    if (t == 0) new (room) cuda::latch<block_scope>(128);
    block.sync(); s[t] = t; latch->arrive_and_wait(); v = s[127 - t];""",
    "semaphore": """using Lock = cuda::binary_semaphore<block_scope>;
    __shared__ alignas(8) char room[sizeof(Lock)];
    if (t == 0) new (room) Lock(1), s[0] = 0;
    block.sync();
    if (t % 16 == 0) { ((Lock*)room)->acquire(); v = s[0]++; ((Lock*)room)->release(); }""",
    "collectives of four warps, twice": """auto tile = cg::tiled_partition<128>(block);
    for (int r = 0; r < 2; r++) v += cg::inclusive_scan(tile, x[g]) + tile.shfl(v, 40) + tile.any(v > 9);""",
}


@pytest.mark.parametrize("name", USES)
def test_correct_use_is_no_error(name):
    for schedule in (None, 1):
        found = findings(KERNEL.replace("BODY", USES[name]), block=128, schedule=schedule, timeout=120)
        assert [str(each) for each in found if each.severity == "error"] == []
