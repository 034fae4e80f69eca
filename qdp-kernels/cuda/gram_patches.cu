// Fidelities of states that are too few to fill the tiles of gram.cu. A warp makes a patch of 4 by 4 entries, or a
// part of their sums. Its lanes stride along the rows, and add SHORT_STEPS loads at a time in FP32. The rest is FP64.
//
// A patch has 32 sums, the real and the imaginary part of each entry, and a lane is left with one of them.
#include "gram.cuh"

namespace patches {

constexpr int SIDE = 4, SHORT_STEPS = 16, STEP = 4 * 32, WARPS = THREADS / 32;

// The sum over the warp of each lane's `sums[this lane]`. Each round swaps half of what is left.
INLINE float own_sum(float (&sums)[32]) {
#pragma unroll
  for (int half = 16; half; half /= 2) {
    const bool is_upper = threadIdx.x & half;
#pragma unroll
    for (int at = 0; at < 16; ++at) {
      if (at >= half) continue;
      const float kept = is_upper ? sums[at + half] : sums[at], sent = is_upper ? sums[at] : sums[at + half];
      sums[at] = kept + __shfl_xor_sync(~0u, sent, half);
    }
  }
  return sums[0];
}

// Even lanes store the entries, and odd ones their mirror images.
INLINE void finish(const Gram& gram, uint2 corner, double sum) {
  const double square = sum * sum, fidelity = square + __shfl_xor_sync(~0u, square, 1);
  const u32 row = corner.x + threadIdx.x % 32 / 8, column = corner.y + threadIdx.x % 8 / 2;
  if (row >= gram.rows || column >= gram.columns || (gram.is_square && row > column)) return;
  const float value = gram.is_square && row == column ? 1 : min(fidelity, 1.0);
  if (threadIdx.x % 2 == 0) static_cast<float*>(gram.out)[row * gram.out_stride + column] = value;
  else if (gram.mirror && !(gram.is_square && row == column)) static_cast<float*>(gram.mirror)[column * gram.mirror_stride + row] = value;
}

template <bool IS_COMPLEX>
INLINE void add_products(float4 x, float4 y, float& re, float& im) {
  re = fmaf(x.w, y.w, fmaf(x.z, y.z, fmaf(x.y, y.y, fmaf(x.x, y.x, re))));
  if (IS_COMPLEX) im = fmaf(-x.w, y.z, fmaf(x.z, y.w, fmaf(-x.y, y.x, fmaf(x.x, y.y, im))));
}

// Neighbouring warps have the same part of neighbouring patches, so they share their loads.
template <bool IS_COMPLEX>
INLINE void run(const Gram& gram, u32 count) {
  const u32 warp = blockIdx.x * WARPS + threadIdx.x / 32, part = warp / count;
  if (part >= gram.parts) return;
  const uint2 corner = corner_of<SIDE>(gram, warp % count);
  const u64 start = part * gram.part_width, end = min(start + gram.part_width, gram.width);
  const float *left[SIDE], *right[SIDE];
#pragma unroll
  for (u32 at = 0; at < SIDE; ++at) {
    left[at] = static_cast<const float*>(gram.left) + min(corner.x + at, gram.rows - 1) * gram.left_stride;
    right[at] = static_cast<const float*>(gram.right) + min(corner.y + at, gram.columns - 1) * gram.right_stride;
  }
  double total = 0;
  for (u64 first = start; first < end; first += SHORT_STEPS * STEP) {
    float sums[32] = {};
    for (u64 place = first + threadIdx.x % 32 * 4; place < min(first + SHORT_STEPS * STEP, end); place += STEP) {
      float4 x[SIDE], y[SIDE];
#pragma unroll
      for (int at = 0; at < SIDE; ++at) {
        x[at] = __ldg(reinterpret_cast<const float4*>(left[at] + place));
        y[at] = __ldg(reinterpret_cast<const float4*>(right[at] + place));
      }
#pragma unroll
      for (int at = 0; at < SIDE * SIDE; ++at) add_products<IS_COMPLEX>(x[at / SIDE], y[at % SIDE], sums[2 * at], sums[2 * at + 1]);
    }
    total += own_sum(sums);
  }
  if (gram.parts == 1) finish(gram, corner, total);
  else gram.sums[u64(warp) * 32 + threadIdx.x % 32] = total;
}

// A block adds up the parts of one patch.
INLINE void total(const Gram& gram) {
  __shared__ double partial[WARPS][32];
  const u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  double sum = 0;
#pragma unroll 16
  for (u32 part = warp; part < gram.parts; part += WARPS) sum += gram.sums[(u64(part) * gridDim.x + blockIdx.x) * 32 + lane];
  partial[warp][lane] = sum;
  __syncthreads();
  if (warp) return;
  for (int other = 1; other < WARPS; ++other) sum += partial[other][lane];
  finish(gram, corner_of<SIDE>(gram, blockIdx.x), sum);
}

}  // namespace patches

#define PATCH_KERNEL(name, ...) \
  extern "C" __global__ void __launch_bounds__(THREADS, 2) gram_##name##_f32(PARAM Gram gram, u32 count) { __VA_ARGS__; }
PATCH_KERNEL(real_patches, patches::run<false>(gram, count))
PATCH_KERNEL(complex_patches, patches::run<true>(gram, count))
PATCH_KERNEL(patch_totals, patches::total(gram))
