// CUTLASS's own ScaledLinCombPerColBiasEltActAmaxAux with tanh GELU and no C, behind a C ABI.
//
// `cargo xtask peers` builds one shared object for each configuration, chosen by these macros:
//   ELEMENT            the type of A, B, D and Aux
//   MAINLOOP           the kernel schedule, which also selects fast or promoted fp8 accumulation
//   TILE_M, TILE_N     the tile of one block

// CUTLASS would clear each amax with a memset of its own. `enqueue` clears both with one.
#define CUTLASS_SKIP_REDUCTION_INIT

#include <cutlass/cutlass.h>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/epilogue/thread/activation.h>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include "call.h"

namespace peer {

using Element = cutlass::ELEMENT;
using Schedule = cutlass::gemm::MAINLOOP;
using RowMajor = cutlass::layout::RowMajor;
using ColumnMajor = cutlass::layout::ColumnMajor;
using Sm90 = cutlass::arch::Sm90;
using TensorOp = cutlass::arch::OpClassTensorOp;

constexpr bool kFp8 = sizeof(Element) == 1;
constexpr int kAlignment = 16 / sizeof(Element);
constexpr bool kPingPong =
    std::is_base_of_v<cutlass::gemm::KernelTmaWarpSpecializedPingpong, Schedule>;

using Tile = cute::Shape<cute::Int<TILE_M>, cute::Int<TILE_N>, cute::Int<128 / sizeof(Element)>>;
using Cluster = cute::Shape<cute::_2, cute::_1, cute::_1>;

using Fusion = cutlass::epilogue::fusion::ScaledLinCombPerColBiasEltActAmaxAux<
    RowMajor, cutlass::epilogue::thread::GELU_taylor, /*D*/ Element, /*compute*/ float,
    /*Aux*/ Element, /*amax*/ float, /*bias*/ cutlass::bfloat16_t, /*C*/ void>;

using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    Sm90, TensorOp, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float, float,
    void, RowMajor, kAlignment, Element, RowMajor, kAlignment,
    std::conditional_t<kPingPong, cutlass::epilogue::TmaWarpSpecialized,
                       cutlass::epilogue::TmaWarpSpecializedCooperative>,
    Fusion>::CollectiveOp;

using Stages = cutlass::gemm::collective::StageCountAutoCarveout<sizeof(Epilogue::SharedStorage)>;

using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    Sm90, TensorOp, Element, RowMajor, kAlignment, Element, ColumnMajor, kAlignment, float, Tile,
    Cluster, Stages, Schedule>::CollectiveOp;

using Kernel =
    cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop, Epilogue>;
using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;

Gemm::Arguments arguments(const Call& call) {
  const auto rows_of = [](int64_t width) { return cute::make_stride(width, cute::_1{}, 0L); };

  Gemm::Arguments args{};
  args.mode = cutlass::gemm::GemmUniversalMode::kGemm;
  args.problem_shape = {call.m, call.n, call.k, 1};
  args.hw_info.sm_count = call.sm_count;

  using Raster = decltype(args.scheduler.raster_order);
  args.scheduler.raster_order = call.along_n ? Raster::AlongN : Raster::AlongM;
  args.scheduler.max_swizzle_size = call.swizzle;

  args.mainloop.ptr_A = static_cast<const Element*>(call.a);
  args.mainloop.dA = rows_of(call.k);
  args.mainloop.ptr_B = static_cast<const Element*>(call.b);
  args.mainloop.dB = rows_of(call.k);
  args.epilogue.dC = rows_of(call.n);
  args.epilogue.ptr_D = static_cast<Element*>(call.d);
  args.epilogue.dD = rows_of(call.n);

  auto& fusion = args.epilogue.thread;
  fusion.scale_a_ptr = call.scale_a;
  fusion.scale_b_ptr = call.scale_b;
  fusion.scale_d_ptr = call.scale_d;
  fusion.scale_aux_ptr = call.scale_aux;
  fusion.bias_ptr = static_cast<const cutlass::bfloat16_t*>(call.bias);
  fusion.aux_ptr = static_cast<Element*>(call.aux);
  fusion.dAux = rows_of(call.n);
  if (kFp8) {
    fusion.amax_D_ptr = call.amax;
    fusion.amax_aux_ptr = call.amax + 1;
  }
  return args;
}

}  // namespace peer

// Enqueues one call. Returns null, or a static string that says why it could not.
extern "C" __attribute__((visibility("default"))) const char* enqueue(const Call* call) {
  const auto args = peer::arguments(*call);
  cutlass::Status status = peer::Gemm::can_implement(args);
  if (status != cutlass::Status::kSuccess) return cutlassGetStatusString(status);
  if (peer::Gemm::get_workspace_size(args) != 0) return "the kernel asks for a workspace";

  if (peer::kFp8) {
    const cudaError_t error = cudaMemsetAsync(call->amax, 0, 2 * sizeof(float), call->stream);
    if (error != cudaSuccess) return cudaGetErrorString(error);
  }
  status = peer::Gemm{}.run(args, nullptr, call->stream);
  return status == cutlass::Status::kSuccess ? nullptr : cutlassGetStatusString(status);
}
