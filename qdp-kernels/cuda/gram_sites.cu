// Fidelities of matrix product states. A thread takes one pair, and keeps its environment in registers.
#include "gram.cuh"

// A row has each site's tensor, by the left bond, the qubit and the right bond.
template <class Real, int BOND>
INLINE void compare_sites(const Gram& gram) {
  using Z = Complex<Real>;
  constexpr int SIDE = 16, SITE = 2 * BOND * BOND, HELD = 64;
  // The padding spreads the rows over the banks, and keeps each aligned for wide loads.
  __shared__ __align__(16) Z held[2][SIDE][HELD + 16 / sizeof(Z)];
  const uint2 corner = corner_of<SIDE>(gram, blockIdx.x);
  const u32 down = threadIdx.x / SIDE, across = threadIdx.x % SIDE;
  Z environment[BOND][BOND] = {};
  environment[0][0].re = 1;
  for (u64 first = 0; first < gram.width / 2; first += HELD) {
    const u32 count = min(u64(HELD), gram.width / 2 - first);
    for (u32 at = threadIdx.x; at < SIDE * HELD; at += THREADS) {
      const u32 row = at / HELD, k = at % HELD;
      if (k >= count) continue;
      const Real* left = static_cast<const Real*>(gram.left) + min(corner.x + row, gram.rows - 1) * gram.left_stride + 2 * (first + k);
      const Real* right = static_cast<const Real*>(gram.right) + min(corner.y + row, gram.columns - 1) * gram.right_stride + 2 * (first + k);
      held[0][row][k] = {left[0], left[1]}, held[1][row][k] = {right[0], right[1]};
    }
    __syncthreads();
    for (u32 site = 0; site < count; site += SITE) {
      const Z *a = held[0][down] + site, *b = held[1][across] + site;
      Z next[BOND][BOND] = {};
#pragma unroll
      for (int line = 0; line < 2 * BOND; ++line) {
        const int value = line / BOND, i = line % BOND;
        Z half[BOND] = {};
#pragma unroll
        for (int at = 0; at < BOND * BOND; ++at) {
          const Z e = environment[i][at / BOND], z = b[(at / BOND * 2 + value) * BOND + at % BOND];
          Z& sum = half[at % BOND];
          sum = {fma(-e.im, z.im, fma(e.re, z.re, sum.re)), fma(e.im, z.re, fma(e.re, z.im, sum.im))};
        }
#pragma unroll
        for (int at = 0; at < BOND * BOND; ++at) {
          const Z z = a[(i * 2 + value) * BOND + at / BOND], h = half[at % BOND];
          Z& sum = next[at / BOND][at % BOND];
          sum = {fma(z.im, h.im, fma(z.re, h.re, sum.re)), fma(-z.im, h.re, fma(z.re, h.im, sum.im))};
        }
      }
#pragma unroll
      for (int at = 0; at < BOND * BOND; ++at) environment[at / BOND][at % BOND] = next[at / BOND][at % BOND];
    }
    __syncthreads();
  }
  const u32 row = corner.x + down, column = corner.y + across;
  if (row >= gram.rows || column >= gram.columns || (gram.is_square && column < row)) return;
  const Z overlap = environment[0][0];
  const Real fidelity = gram.is_square && row == column ? 1 : min(overlap.re * overlap.re + overlap.im * overlap.im, Real(1));
  static_cast<Real*>(gram.out)[row * gram.out_stride + column] = fidelity;
  if (gram.mirror) static_cast<Real*>(gram.mirror)[column * gram.mirror_stride + row] = fidelity;
}

extern "C" __global__ void __launch_bounds__(THREADS) gram_sites2_f32(PARAM Gram gram) { compare_sites<float, 2>(gram); }
extern "C" __global__ void __launch_bounds__(THREADS) gram_sites2_f64(PARAM Gram gram) { compare_sites<double, 2>(gram); }
extern "C" __global__ void __launch_bounds__(THREADS) gram_sites4_f32(PARAM Gram gram) { compare_sites<float, 4>(gram); }
extern "C" __global__ void __launch_bounds__(THREADS) gram_sites4_f64(PARAM Gram gram) { compare_sites<double, 4>(gram); }
