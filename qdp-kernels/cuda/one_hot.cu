// The one-hot family. A row is one index, or its bits with the most significant first.
#include "batch.cuh"

constexpr u32 ONE_HOT_TILE_BITS = 11;

template <class Real>
INLINE void one_hot(const Batch& batch) {
  __shared__ u32 hot[1 << (ONE_HOT_TILE_BITS - 1)];  // for each row, where in the tile its one stands
  const Tile tile(batch, ONE_HOT_TILE_BITS);

  for (u32 r = threadIdx.x; r < tile.rows; r += THREADS) {
    const u64 row = tile.first_row + r;
    u64 index = 0;
    for (u32 k = 0; k < batch.width; ++k) index = 2 * index + checked_index(batch, row, read(batch, row, k));
    hot[r] = min((row << batch.qubits) + index - tile.start, u64(~0u));
  }
  __syncthreads();

  constexpr int STEP = Unit<Real>::AMPLITUDES;
  Complex<Real>* out = static_cast<Complex<Real>*>(batch.output) + tile.offset;
  for (u32 at = threadIdx.x * STEP; at < tile.amplitudes(); at += THREADS * STEP) {
    const u32 one = hot[at >> tile.row_bits];
    Unit<Real> unit;
    for (int a = 0; a < STEP; ++a) unit.z[a] = {Real(at + a == one), 0};
    store(out + at, unit);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) one_hot_f32(PARAM Batch batch) { one_hot<float>(batch); }
extern "C" __global__ void __launch_bounds__(THREADS) one_hot_f64(PARAM Batch batch) { one_hot<double>(batch); }
