// The product family. A block makes each qubit's two amplitudes, multiplies them out into one table for
// the low index bits and one for the high, and then spends one multiplication on each amplitude.
#include "product.cuh"

// The qubit of feature k, which is taken as zero where the row has none.
template <class Real>
INLINE void feature_qubit(const Batch& batch, const Product& p, u64 row, u32 k, Complex<Real>* qubit) {
  const auto up = rotation<Real>(p.scale * (k < batch.width ? checked_angle(batch, row, read(batch, row, k)) : 0));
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
      feature_qubit(batch, p, tile.first_row + r, k, qubits + (r * n + (p.reversed ? n - 1 - k : k)) * 2);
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

constexpr int WHOLE_UNITS = 8;

// States of up to WHOLE_UNITS units, for which tables would cost more than they save. A thread makes a whole
// state, and the block passes them through shared memory to store them side by side.
template <class Real>
INLINE void whole_product(const Batch& batch, const Product& p) {
  using Z = Complex<Real>;
  constexpr int STEP = Unit<Real>::AMPLITUDES, MOST_QUBITS = STEP == 2 ? 4 : 3;
  struct alignas(16) Aligned {
    Unit<Real> unit;
  };
  __shared__ Aligned units[THREADS * (WHOLE_UNITS + 1)];
  const u32 n = batch.qubits, unit_bits = n - (STEP - 1);
  const Tile tile(batch, p.tile_bits);
  const u64 row = tile.first_row + min(threadIdx.x, tile.rows - 1);
  Z z[WHOLE_UNITS * STEP] = {{1, 0}};
#pragma unroll
  for (int bit = 0; bit < MOST_QUBITS; ++bit) {
    if (bit < n) {
      Z qubit[2];
      feature_qubit(batch, p, row, p.reversed ? n - 1 - bit : bit, qubit);
#pragma unroll
      for (int j = 0; j < WHOLE_UNITS * STEP / 2; ++j)
        if (j < 1 << bit) z[j + (1 << bit)] = z[j] * qubit[1], z[j] = z[j] * qubit[0];
    }
  }
#pragma unroll
  for (int u = 0; u < WHOLE_UNITS; ++u) {
    Aligned value;
    for (int a = 0; a < STEP; ++a) value.unit.z[a] = z[u * STEP + a];
    if (u >> unit_bits == 0) units[(threadIdx.x << unit_bits) + threadIdx.x + u] = value;
  }
  __syncthreads();
  for (u32 at = threadIdx.x; at < tile.rows << unit_bits; at += THREADS) {
    const Aligned value = units[at + (at >> unit_bits)];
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
