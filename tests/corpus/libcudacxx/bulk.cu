#include <cooperative_groups.h>
#include <cuda.h>
#include <cuda/barrier>
#include <cuda/ptx>

#pragma nv_diag_suppress static_var_with_dynamic_init
namespace cg = cooperative_groups;
namespace ptx = cuda::ptx;
using Barrier = cuda::barrier<cuda::thread_scope_block>;
using cuda::device::barrier_native_handle;

extern "C" __global__ void negate_box(const __grid_constant__ CUtensorMap map, int column, int row) {
    __shared__ alignas(128) int box[4][16];
    __shared__ Barrier full;
    const int corner[] = {column, row};
    if (threadIdx.x == 0) {
        init(&full, blockDim.x);
        ptx::fence_proxy_async();
        cuda::device::barrier_expect_tx(full, sizeof box);
        ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, box, &map, corner, barrier_native_handle(full));
    }
    __syncthreads();
    full.arrive_and_wait();
    box[threadIdx.x / 16][threadIdx.x % 16] *= -1;
    ptx::fence_proxy_async(ptx::space_shared);
    __syncthreads();
    if (threadIdx.x == 0) {
        ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, &map, corner, box);
        ptx::cp_async_bulk_commit_group();
        ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
    }
}

// From sm_90 on, an aligned memcpy_async on a barrier is a bulk copy.
extern "C" __global__ void reverse_rows(int* y, const int* x, int rows) {
    __shared__ alignas(16) int row[64];
    __shared__ Barrier full;
    auto block = cg::this_thread_block();
    if (threadIdx.x == 0) init(&full, block.size());
    for (int i = 0; i < rows; i++) {
        block.sync();
        cuda::memcpy_async(block, row, x + 64 * i, cuda::aligned_size_t<16>(sizeof row), full);
        full.arrive_and_wait();
        y[64 * i + threadIdx.x] = row[63 - threadIdx.x];
    }
}

extern "C" __global__ void __cluster_dims__(2) trade_numbers(int* y) {
    __shared__ Barrier come;
    __shared__ int theirs;
    auto cluster = cg::this_cluster();
    if (threadIdx.x == 0) {
        init(&come, blockDim.x);
        cuda::device::barrier_expect_tx(come, sizeof theirs);
    }
    cluster.sync();
    int other = cluster.block_rank() ^ 1;
    uint64_t* own = barrier_native_handle(come);
    if (threadIdx.x == 0) ptx::st_async(cluster.map_shared_rank(&theirs, other), int(blockIdx.x), cluster.map_shared_rank(own, other));
    uint64_t phase = ptx::mbarrier_arrive(own);
    while (!ptx::mbarrier_try_wait(ptx::sem_acquire, ptx::scope_cluster, own, phase)) {}
    y[blockIdx.x * blockDim.x + threadIdx.x] = theirs;
}

// Each block also does the work of those whose launch it can cancel.
extern "C" __global__ void steal_blocks(int* visits) {
    __shared__ uint4 answer;
    __shared__ uint64_t answered;
    if (threadIdx.x != 0) return;
    ptx::mbarrier_init(&answered, 1);
    for (int task = blockIdx.x, round = 0;; round++) {
        visits[task]++;
        ptx::fence_proxy_async_generic_sync_restrict(ptx::sem_acquire, ptx::space_cluster, ptx::scope_cluster);
        ptx::mbarrier_arrive_expect_tx(ptx::sem_relaxed, ptx::scope_cta, ptx::space_shared, &answered, sizeof answer);
        ptx::clusterlaunchcontrol_try_cancel(&answer, &answered);
        while (!ptx::mbarrier_try_wait_parity(&answered, round % 2)) {}
        if (!ptx::clusterlaunchcontrol_query_cancel_is_canceled(answer)) return;
        task = ptx::clusterlaunchcontrol_query_cancel_get_first_ctaid_x<int>(answer);
        ptx::fence_proxy_async_generic_sync_restrict(ptx::sem_release, ptx::space_shared, ptx::scope_cluster);
    }
}
