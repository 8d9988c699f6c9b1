// Moves and products of narrow matrices. CuTe's traits say where each element belongs.
#include <cute/tensor.hpp>
#include <cute/atom/copy_atom.hpp>
#include <cute/atom/mma_atom.hpp>
#include <cute/atom/copy_traits_sm100.hpp>
using namespace cute;

template <class Op, bool loads> __device__ void move(uint8_t *y, const uint8_t *x) {
    using Traits = Copy_Traits<Op>;
    using Rows = conditional_t<loads, typename Traits::SrcLayout, typename Traits::DstLayout>;
    using Held = typename Traits::RefLayout;
    constexpr int bytes = size<1>(Held{}) / 8;
    __shared__ __align__(16) uint8_t tile[32 * bytes];
    int lane = threadIdx.x;
    Tensor row = make_tensor(make_smem_ptr(tile + Rows{}(lane, 0) / 8), Int<16>{});
    Tensor held = make_tensor<uint8_t>(Int<bytes>{});
    for (int i = 0; i < bytes; i++) {
        if constexpr (loads) tile[32 * i + lane] = x[32 * i + lane];
        else held(i) = x[Held{}(lane, 8 * i) / 8];
    }
    __syncwarp();
    if constexpr (loads) copy_unpack(Traits{}, row, held);
    else copy_unpack(Traits{}, held, row);
    __syncwarp();
    for (int i = 0; i < bytes; i++) {
        if constexpr (loads) y[Held{}(lane, 8 * i) / 8] = held(i);
        else y[32 * i + lane] = tile[32 * i + lane];
    }
}

#define MOVE(op, loads) extern "C" __global__ void op(uint8_t *y, const uint8_t *x) { move<SM100_##op, loads>(y, x); }
MOVE(U8x8_LDSM_T, true)
MOVE(U8x16_LDSM_T, true)
MOVE(U8x4_STSM_T, false)
MOVE(U8x16_STSM_T, false)
MOVE(SU4_DU8x16_x1_LDSM_N, true)
MOVE(SU6_DU8x16_x4_LDSM_N, true)

// Each matrix has its first axis innermost, and a byte for each element.
extern "C" __global__ void product(float *d, const uint8_t *a, const uint8_t *b) {
    using Op = SM120_16x8x32_TN<float_e2m1_t, float_e3m2_t, float>;
    using Traits = MMA_Traits<Op>;
    int lane = threadIdx.x;
    Tensor left = make_tensor<uint8_t>(Int<16>{});
    Tensor right = make_tensor<uint8_t>(Int<8>{});
    Tensor sums = make_tensor<float>(Int<4>{});
    for (int i = 0; i < 16; i++) left(i) = a[Traits::ALayout{}(lane, i)];
    for (int i = 0; i < 8; i++) right(i) = b[Traits::BLayout{}(lane, i)];
    clear(sums);
    fp4_shift_A(Op{}, left);
    fp4_shift_B(Op{}, right);
    mma_unpack(Traits{}, sums, left, right, sums);
    for (int i = 0; i < 4; i++) d[Traits::CLayout{}(lane, i)] = sums(i);
}
