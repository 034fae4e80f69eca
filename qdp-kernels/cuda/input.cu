// Kernels for the input and its bad rows.
#include "batch.cuh"

// Checks every value, so that the host can wait for this and not for a long encoding kernel.
extern "C" __global__ void __launch_bounds__(THREADS) check(PARAM Batch batch, PARAM u32 indices) {
  const u64 at = u64(blockIdx.x) * THREADS + threadIdx.x;
  const u64 row = at / batch.width;
  if (row >= batch.rows) return;
  const double x = read(batch, row, at - row * batch.width);
  if (indices) checked_index(batch, row, x);
  else checked_angle(batch, row, x);
}

// Fills each marked row of the result with set bits, which are NaN in either precision.
extern "C" __global__ void __launch_bounds__(THREADS) spoil(PARAM Batch batch, PARAM u64 row_words) {
  const u64 row = u64(blockIdx.x) * THREADS + threadIdx.x;
  const u32 lane = threadIdx.x % 32;
  const bool is_bad = row < batch.rows && reinterpret_cast<const u8*>(batch.report)[batch.first_row + row];
  for (u32 bad = __ballot_sync(~0u, is_bad); bad; bad &= bad - 1) {
    u32* out = static_cast<u32*>(batch.output) + (row - lane + __ffs(bad) - 1) * row_words;
    for (u64 at = lane; at < row_words; at += 32) out[at] = ~0u;
  }
}

struct Gather {
  const char* input;
  char* output;
  u64 words;
  u32 word_bytes;
  u32 axes;
  u64 shape[48];
  i64 strides[48];  // bytes
};
static_assert(sizeof(Gather) == 800);

template <class Word>
INLINE void copy_word(const char* from, char* to, u64 at) {
  reinterpret_cast<Word*>(to)[at] = *reinterpret_cast<const Word*>(from);
}

// Copies an array of any strides into row-major order.
extern "C" __global__ void __launch_bounds__(THREADS) gather(PARAM Gather p) {
  const u64 at = u64(blockIdx.x) * THREADS + threadIdx.x;
  if (at >= p.words) return;
  const char* from = p.input;
  u64 rest = at;
  for (int axis = p.axes - 1; axis >= 0; --axis) {
    from += i64(rest % p.shape[axis]) * p.strides[axis];
    rest /= p.shape[axis];
  }
  switch (p.word_bytes) {
    case 1: return copy_word<u8>(from, p.output, at);
    case 2: return copy_word<unsigned short>(from, p.output, at);
    case 4: return copy_word<u32>(from, p.output, at);
    default: return copy_word<u64>(from, p.output, at);
  }
}
