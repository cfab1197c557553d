// CUTLASS's sm80 kernels, behind the same C ABI as cutlass.cu. D and Aux are bf16.
//
// `cargo xtask peers` builds one shared object for each configuration, chosen by these macros:
//   ELEMENT                  the type of A and B
//   TILE_M, TILE_N, STAGES   the tile of one block, whose warps have 64 x 64
//   LINE                     the bytes of K in a stage
//   FUSED                    1 for a visitor tree of Aux = acc + bias and D = gelu(Aux); 0 for D = acc

#include <cutlass/cutlass.h>

#include <cutlass/epilogue/thread/activation.h>
#include <cutlass/gemm/device/gemm_universal.h>
#include <cutlass/epilogue/threadblock/fusion/visitors.hpp>
#include <cutlass/gemm/kernel/default_gemm_universal_with_visitor.h>
#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include "call.h"

namespace peer {

using Element = ELEMENT;
using Output = cutlass::bfloat16_t;
using Sum = std::conditional_t<sizeof(Element) == 1, int32_t, float>;
using Operator = std::conditional_t<sizeof(Element) == 1, cutlass::arch::OpMultiplyAddSaturate,
                                    cutlass::arch::OpMultiplyAdd>;
using RowMajor = cutlass::layout::RowMajor;
using ColumnMajor = cutlass::layout::ColumnMajor;
using Sm80 = cutlass::arch::Sm80;
using TensorOp = cutlass::arch::OpClassTensorOp;

constexpr int kUnit = 16 / sizeof(Element);
using Block = cutlass::gemm::GemmShape<TILE_M, TILE_N, LINE / sizeof(Element)>;
using Warp = cutlass::gemm::GemmShape<64, 64, Block::kK>;
using Instruction = cutlass::gemm::GemmShape<16, 8, 2 * kUnit>;
using Swizzle = cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<8>;

#if FUSED
namespace tree = cutlass::epilogue::threadblock;
using cute::_0;
using cute::_1;

constexpr auto kNearest = cutlass::FloatRoundStyle::round_to_nearest;
using Threads = tree::OutputTileThreadLayout<Block, Warp, Output, 8, 1>;
using Bias = tree::VisitorRowBroadcast<Threads, Output, cute::Stride<_0, _1, int32_t>>;
using Store = tree::VisitorAuxStore<Threads, Output, kNearest, cute::Stride<int64_t, _1, int64_t>>;
using Add = tree::VisitorCompute<cutlass::plus, float, float, kNearest>;
using Gelu = tree::VisitorCompute<cutlass::epilogue::thread::GELU_taylor, float, float, kNearest>;
using Aux = tree::Sm80EVT<Store, tree::Sm80EVT<Add, tree::VisitorAccFetch, Bias>>;
using Tree = tree::Sm80EVT<Store, tree::Sm80EVT<Gelu, Aux>>;

constexpr auto kAsIs = cutlass::ComplexTransform::kNone;
using Gemm =
    cutlass::gemm::device::GemmUniversalAdapter<cutlass::gemm::kernel::DefaultGemmWithVisitor<
        Element, RowMajor, kAsIs, kUnit, Element, ColumnMajor, kAsIs, kUnit, Output, RowMajor, 8,
        Sum, float, TensorOp, Sm80, Block, Warp, Instruction, Tree, Swizzle, STAGES, Operator,
        1>::GemmKernel>;

Tree::Arguments epilogue(const Call& call) {
  const auto into = [&](void* to) {
    return Store::Arguments{static_cast<Output*>(to), {int64_t{call.n}, _1{}, int64_t{0}}};
  };
  const Bias::Arguments bias{static_cast<const Output*>(call.bias), Output(0), {_0{}, _1{}, 0}};
  return {{{{{}, bias, {}}, into(call.aux)}, {}}, into(call.d)};
}
#else
using Scaling = cutlass::epilogue::thread::LinearCombination<Output, 8, Sum, float>;
using Gemm = cutlass::gemm::device::GemmUniversal<
    Element, RowMajor, Element, ColumnMajor, Output, RowMajor, Sum, TensorOp, Sm80, Block, Warp,
    Instruction, Scaling, Swizzle, STAGES, kUnit, kUnit, Operator>;

Scaling::Params epilogue(const Call&) { return {1.0f, 0.0f}; }
#endif

}  // namespace peer

extern "C" __attribute__((visibility("default"))) const char* enqueue(const Call* call) {
  const peer::Gemm::Arguments args(cutlass::gemm::GemmUniversalMode::kGemm,
                                   {call->m, call->n, call->k}, 1, peer::epilogue(*call), call->a,
                                   call->b, call->d, call->d, 0, 0, 0, 0, call->k, call->k, call->n,
                                   call->n);
  cutlass::Status status = peer::Gemm::can_implement(args);
  if (status == cutlass::Status::kSuccess) status = peer::Gemm{}(args, nullptr, call->stream);
  return status == cutlass::Status::kSuccess ? nullptr : cutlassGetStatusString(status);
}
