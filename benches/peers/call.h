#pragma once

#include <cuda_runtime.h>

// Mirrored by `Call` in benches/suite/cutlass.rs. Matrices are packed, and pointers are the
// device's.
struct Call {
  const void* a;     // [m, k]
  const void* b;     // [n, k]
  const void* bias;  // [n], bf16
  void* d;           // [m, n]
  void* aux;         // [m, n]
  const float* scale_a;  // a null scale is 1
  const float* scale_b;
  const float* scale_d;
  const float* scale_aux;
  float* amax;  // of D, then of Aux; CUTLASS computes them for fp8 outputs alone
  cudaStream_t stream;
  int m, n, k;
  int sm_count;
  int swizzle;  // 1, 2, 4 or 8
  int along_n;  // the raster order: along N if not 0, else along M
};
