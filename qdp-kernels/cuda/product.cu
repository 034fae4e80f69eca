// The product family. A block makes each qubit's two amplitudes, multiplies them out into one table for
// the low index bits and one for the high, and then spends one multiplication on each amplitude.
#include "product.cuh"

template <class Real>
INLINE void feature_qubit(const Batch& batch, const Product& p, u64 row, double feature, Complex<Real>* qubit) {
  const auto up = rotation<Real>(p.scale * checked_angle(batch, row, feature));
  make_qubit<Real>(p, up, p.symmetric ? up.conj() : Complex<Real>{1, 0}, qubit);
}

template <class Real>
INLINE void product(const Batch& batch, const Product& p) {
  using Z = Complex<Real>;
  extern __shared__ __align__(16) char shared[];
  const Tile tile(batch, p.tile_bits);
  const u32 n = batch.qubits;
  const u32 low_bits = (tile.row_bits + 1) / 2;
  Z* qubits = reinterpret_cast<Z*>(shared);  // [row][bit][2]
  Z* tables = qubits + tile.rows * n * 2;    // [row][low, high][2^low_bits]

  if (threadIdx.x < tile.rows * n) {
    const u32 reciprocal = (1 << 18) / n + 1;  // divides exactly below 2^12
    for (u32 at = threadIdx.x; at < tile.rows * n; at += THREADS) {
      const u32 r = at * reciprocal >> 18, k = at - r * n;
      const double feature = k < batch.width ? read(batch, tile.first_row + r, k) : 0;
      feature_qubit(batch, p, tile.first_row + r, feature, qubits + (r * n + (p.reversed ? n - 1 - k : k)) * 2);
    }
  }
  __syncthreads();

  const u32 low_mask = (1 << low_bits) - 1;
  for (u32 at = threadIdx.x; at < tile.rows << (low_bits + 1); at += THREADS) {
    const bool high = at >> low_bits & 1;
    const u32 first = high ? low_bits : 0, count = high ? n - low_bits : low_bits;
    const Z* qubit = qubits + ((at >> (low_bits + 1)) * n + first) * 2;
    u64 bits = (at & low_mask) | (high && n > p.tile_bits ? tile.start >> low_bits : 0);
    Z z{1, 0};
    for (u32 k = 0; k < count; ++k, bits >>= 1) z = z * qubit[2 * k + (bits & 1)];
    tables[at] = z;
  }
  __syncthreads();

  constexpr int STEP = Unit<Real>::AMPLITUDES;
  Z* out = static_cast<Z*>(batch.output) + tile.offset;
  const u32 row_mask = (1 << tile.row_bits) - 1;
  for (u32 at = threadIdx.x * STEP; at < tile.amplitudes(); at += THREADS * STEP) {
    const Z* table = tables + (at >> tile.row_bits << (low_bits + 1));
    const Z high = table[low_mask + 1 + ((at & row_mask) >> low_bits)];
    Unit<Real> unit;
    for (int a = 0; a < STEP; ++a) unit.z[a] = table[(at & low_mask) + a] * high;
    store(out + at, unit);
  }
}

// States for which tables would cost more than they save. A thread makes eight units: several states, one, or
// half of one. The block passes them through shared memory to store them side by side.
constexpr int WHOLE_UNITS = 8;

template <class Real, int N>
INLINE void small_states(const Batch& batch, const Product& p, const Tile& tile, Complex<Real>* z) {
  constexpr int BITS = sizeof(Real) == 4 ? 4 : 3, INSIDE = N < BITS ? N : BITS;
  // All loads come first, so that they overlap.
  double features[1 << (BITS - INSIDE)][N];
  const auto row_of = [&](int r) { return tile.first_row + min((threadIdx.x << BITS >> N) + r, tile.rows - 1); };
#pragma unroll
  for (int at = 0; at < N << (BITS - INSIDE); ++at) {
    const u32 k = p.reversed ? N - 1 - at % N : at % N;
    features[at / N][at % N] = k < batch.width ? read(batch, row_of(at / N), k) : 0;
  }
#pragma unroll
  for (int r = 0; r < 1 << (BITS - INSIDE); ++r, z += 1 << INSIDE) {
    Complex<Real> qubit[2];
    z[0] = {1, 0};
    if (N > BITS) feature_qubit(batch, p, row_of(r), features[r][N - 1], qubit), z[0] = threadIdx.x & 1 ? qubit[1] : qubit[0];
#pragma unroll
    for (int bit = 0; bit < INSIDE; ++bit) {
      feature_qubit(batch, p, row_of(r), features[r][bit], qubit);
#pragma unroll
      for (int j = 0; j < 1 << (INSIDE - 1); ++j)
        if (j < 1 << bit) z[j + (1 << bit)] = z[j] * qubit[1], z[j] = z[j] * qubit[0];
    }
  }
}

template <class Real>
INLINE void whole_product(const Batch& batch, const Product& p) {
  using Z = Complex<Real>;
  constexpr int STEP = Unit<Real>::AMPLITUDES;
  struct alignas(16) Aligned {
    Unit<Real> unit;
  };
  __shared__ Aligned units[THREADS * (WHOLE_UNITS + 1)];
  const Tile tile(batch, p.tile_bits);
  Z z[WHOLE_UNITS * STEP];
  switch (batch.qubits) {
    case 1: small_states<Real, 1>(batch, p, tile, z); break;
    case 2: small_states<Real, 2>(batch, p, tile, z); break;
    case 3: small_states<Real, 3>(batch, p, tile, z); break;
    case 4: small_states<Real, 4>(batch, p, tile, z); break;
    default: small_states<Real, STEP + 3>(batch, p, tile, z);
  }
#pragma unroll
  for (int u = 0; u < WHOLE_UNITS; ++u) {
    Aligned value;
    for (int a = 0; a < STEP; ++a) value.unit.z[a] = z[u * STEP + a];
    units[threadIdx.x * (WHOLE_UNITS + 1) + u] = value;
  }
  __syncthreads();
  for (u32 at = threadIdx.x; at < tile.amplitudes() / STEP; at += THREADS) {
    const Aligned value = units[at + at / WHOLE_UNITS];
    store(static_cast<Z*>(batch.output) + tile.offset + at * STEP, value.unit);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) product_whole_f32(PARAM Batch batch, PARAM Product p) {
  whole_product<float>(batch, p);
}
extern "C" __global__ void __launch_bounds__(THREADS, 3) product_whole_f64(PARAM Batch batch, PARAM Product p) {
  whole_product<double>(batch, p);
}
extern "C" __global__ void __launch_bounds__(THREADS, 6) product_f32(PARAM Batch batch, PARAM Product p) {
  product<float>(batch, p);
}
extern "C" __global__ void __launch_bounds__(THREADS, 4) product_f64(PARAM Batch batch, PARAM Product p) {
  product<double>(batch, p);
}
