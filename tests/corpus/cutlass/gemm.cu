// CUTLASS's warp-specialised GEMM in clusters of two blocks, for Hopper or, with -DBLACKWELL, for a pair of Blackwell's.
// `main` needs no GPU: it prints, as JSON, the launch that CUTLASS would make and the tensor maps that it asks for.
#define CUTLASS_ENABLE_DIRECT_CUDA_DRIVER_CALL
#include <cstdio>
#include <cstring>

#include <cutlass/cutlass.h>
#include <cute/tensor.hpp>
#include <cutlass/device_kernel.h>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#include <cutlass/util/packed_stride.hpp>

using namespace cute;
using Half = cutlass::half_t;
using Rows = cutlass::layout::RowMajor;
using Cluster = Shape<_2, _1, _1>;
using Cores = cutlass::arch::OpClassTensorOp;
#ifdef BLACKWELL
using Chip = cutlass::arch::Sm100;
using Block = Shape<_256, _128, _64>;
using Loop = cutlass::gemm::KernelTmaWarpSpecialized2SmSm100;
using Finish = cutlass::epilogue::TmaWarpSpecialized2Sm;
#else
using Chip = cutlass::arch::Sm90;
using Block = Shape<_128, _64, _64>;
using Loop = cutlass::gemm::KernelTmaWarpSpecializedCooperative;
using Finish = cutlass::epilogue::TmaWarpSpecializedCooperative;
#endif

using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    Chip, Cores, Block, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float, float,
    Half, Rows, 8, Half, Rows, 8, Finish>::CollectiveOp;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    Chip, Cores, Half, Rows, 8, Half, Rows, 8, float, Block, Cluster,
    cutlass::gemm::collective::StageCount<2>, Loop>::CollectiveOp;
using Gemm = cutlass::gemm::kernel::GemmUniversal<Shape<int, int, int, int>, Mainloop, Epilogue>;

template __global__ void cutlass::device_kernel<Gemm>(CUTLASS_GRID_CONSTANT Gemm::Params const);

// It writes its arguments into the map as plain 32-bit words, after a mark by which the test finds them.
extern "C" CUresult cuTensorMapEncodeTiled(
    CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address, const cuuint64_t *extents,
    const cuuint64_t *, const cuuint32_t *box, const cuuint32_t *, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
    CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  unsigned words[32] = {0x50414d54, unsigned(size_t(address) >> 12), rank, swizzle};
  for (unsigned axis = 0; axis < rank; axis++) words[4 + axis] = extents[axis], words[9 + axis] = box[axis];
  memcpy(map, words, sizeof words);
  return CUDA_SUCCESS;
}

int main(int, char **argv) {
  int m = atoi(argv[1]), n = atoi(argv[2]), k = atoi(argv[3]);
  auto array = [](size_t number) { return reinterpret_cast<Half *>(number << 12); };
  using cutlass::make_cute_packed_stride;
  auto c_stride = make_cute_packed_stride(Gemm::StrideC{}, {m, n, 1});
  Gemm::Arguments arguments{
      cutlass::gemm::GemmUniversalMode::kGemm,
      {m, n, k, 1},
      {array(1), make_cute_packed_stride(Gemm::StrideA{}, {m, k, 1}),
       array(2), make_cute_packed_stride(Gemm::StrideB{}, {n, k, 1})},
      {{2.0f, 1.0f}, array(3), c_stride, array(4), c_stride}};
  arguments.hw_info.sm_count = 2;  // so that each block takes several tiles in turn
  Gemm::Params params = Gemm::to_underlying_arguments(arguments, nullptr);
  dim3 grid = Gemm::get_grid_shape(params);
  printf("{\"grid\": [%u, %u, %u], \"block\": %u, \"shared\": %d, \"params\": \"", grid.x, grid.y, grid.z,
         Gemm::get_block_shape().x, int(Gemm::SharedStorageSize));
  for (size_t at = 0; at < sizeof params; at++) printf("%02x", reinterpret_cast<unsigned char *>(&params)[at]);
  puts("\"}");
}
