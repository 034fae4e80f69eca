// Fidelities between two sets of rows. A block makes one square tile of the matrix, and stores it with its mirror
// image.
//
// States are multiplied on tensor cores. Each float is split into an FP16 head and tail on its way into shared
// memory, and three of their four products are summed. Tensor cores truncate, so they sum only DEPTH terms at a
// time. A thread adds SHORT_STAGES such sums in FP32, and those of longer states in FP64.
//
// Product states are compared by their Bloch vectors, and need no tensor cores.
#include "gram.cuh"

template <class Real, int SIDE>
INLINE void store_tile(const Gram& gram, uint2 corner, const Real (*tile)[SIDE + 1]) {
  __syncthreads();
  const bool is_diagonal = gram.is_square && corner.x == corner.y;
  const u32 rows = min(SIDE, gram.rows - corner.x), columns = min(SIDE, gram.columns - corner.y);
  const u32 along = threadIdx.x % SIDE;
  if (along < columns) {
    Real* out = static_cast<Real*>(gram.out) + corner.x * gram.out_stride + corner.y + along;
#pragma unroll 8
    for (u32 row = threadIdx.x / SIDE; row < rows; row += THREADS / SIDE) {
      const Real value = is_diagonal && row > along ? tile[along][row] : tile[row][along];
      out[row * gram.out_stride] = is_diagonal && row == along ? 1 : min(value, Real(1));
    }
  }
  if (along < rows && gram.mirror && !is_diagonal) {
    Real* out = static_cast<Real*>(gram.mirror) + corner.y * gram.mirror_stride + corner.x + along;
#pragma unroll 8
    for (u32 column = threadIdx.x / SIDE; column < columns; column += THREADS / SIDE)
      out[column * gram.mirror_stride] = min(tile[along][column], Real(1));
  }
}

// The product over qubits of 1 - |r - s|^2 / 4. A thread has four rows by four columns.
template <class Real>
INLINE void compare_points(const Gram& gram) {
  constexpr int SIDE = 64, HELD = 3 * 8;
  __shared__ union {
    Real tile[SIDE][SIDE + 1];
    Real held[2][HELD][SIDE + 1];
  } shared;
  const uint2 corner = corner_of<SIDE>(gram, gram.first_tile + blockIdx.x);
  const u32 down = threadIdx.x / 16, across = threadIdx.x % 16;
  Real products[4][4];
#pragma unroll
  for (int at = 0; at < 16; ++at) products[at / 4][at % 4] = 1;
  for (u64 first = 0; first < gram.width; first += HELD) {
    const u32 count = min(u64(HELD), gram.width - first);
    for (u32 at = threadIdx.x; at < SIDE * HELD; at += THREADS) {
      const u32 row = at / HELD, k = at % HELD;
      if (k >= count) continue;
      shared.held[0][k][row] = static_cast<const Real*>(gram.left)[min(corner.x + row, gram.rows - 1) * gram.left_stride + first + k];
      shared.held[1][k][row] = static_cast<const Real*>(gram.right)[min(corner.y + row, gram.columns - 1) * gram.right_stride + first + k];
    }
    __syncthreads();
    for (u32 k = 0; k < count; k += 3)
#pragma unroll
      for (int at = 0; at < 16; ++at) {
        Real distance = 0;
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
          const Real step = shared.held[0][k + axis][down + at / 4 * 16] - shared.held[1][k + axis][across + at % 4 * 16];
          distance = fma(step, step, distance);
        }
        products[at / 4][at % 4] *= max(fma(distance, Real(-0.25), Real(1)), Real(0));
      }
    __syncthreads();
  }
#pragma unroll
  for (int at = 0; at < 16; ++at) shared.tile[down + at / 4 * 16][across + at % 4 * 16] = products[at / 4][at % 4];
  store_tile<Real, SIDE>(gram, corner, shared.tile);
}

extern "C" __global__ void __launch_bounds__(THREADS) gram_points_f32(PARAM Gram gram) { compare_points<float>(gram); }
extern "C" __global__ void __launch_bounds__(THREADS) gram_points_f64(PARAM Gram gram) { compare_points<double>(gram); }

// A warp has 64 rows by 32 columns of a tile, as pieces of 16 by 8 sums. The upper half of a piece is for eight
// left rows. The lower is for the same rows times i, which gives the imaginary parts, or for real states the rows
// 32 further on.
template <bool IS_COMPLEX>
struct Overlaps {
  static constexpr int SIDE = 128, DEPTH = 32, SHORT_STAGES = 128;
  static constexpr int PIECES = IS_COMPLEX ? 8 : 4, SUMS = PIECES * 16;
  // No amplitude overflows, and a tail keeps every bit above 2^-38.
  static constexpr float SCALE = 0x1p14f, UNSCALE = 0x1p-28f;
  using Tile = float (*)[SIDE + 1];

  INLINE static u32 first_row() { return threadIdx.x / 128 * 64 + threadIdx.x % 32 / 4; }
  INLINE static u32 first_column() { return threadIdx.x / 32 % 4 * 32; }

  // `sum(k)` is the thread's kth.
  template <class Sum>
  INLINE static void finish(const Gram& gram, uint2 corner, Tile tile, Sum sum) {
#pragma unroll
    for (int at = 0; at < SUMS; ++at) {
      if (IS_COMPLEX && at & 2) continue;
      const auto re = sum(at) * UNSCALE, im = IS_COMPLEX ? sum(at | 2) * UNSCALE : 0;
      tile[first_row() + at / 16 * 8 + (at & 2) * 16][first_column() + at / 4 % 4 * 8 + threadIdx.x % 4 * 2 + at % 2] =
          re * re + im * im;
    }
    store_tile<float, SIDE>(gram, corner, tile);
  }

  INLINE static void total(const Gram& gram, Tile tile) {
    const double* sums = gram.sums + u64(blockIdx.x) * gram.parts * SUMS * THREADS + threadIdx.x;
    finish(gram, corner_of<SIDE>(gram, gram.first_tile + blockIdx.x), tile, [&](int at) { return sums[at * THREADS]; });
  }

#if __CUDA_ARCH__ >= 800
  INLINE static u32 word(__half2 pair) { return reinterpret_cast<u32&>(pair); }

  // Two words of heads, then two of tails.
  INLINE static uint4 split(float4 values) {
    const __half2 low = __floats2half2_rn(values.x * SCALE, values.y * SCALE);
    const __half2 high = __floats2half2_rn(values.z * SCALE, values.w * SCALE);
    const auto tails = [](float x, float y, __half2 heads) {
      return word(__floats2half2_rn(fmaf(x, SCALE, -__low2float(heads)), fmaf(y, SCALE, -__high2float(heads))));
    };
    return {word(low), word(high), tails(values.x, values.y, low), tails(values.z, values.w, high)};
  }

  // Each amplitude times i.
  INLINE static uint4 turned(uint4 words) {
    const auto turn = [](u32 pair) { return __byte_perm(pair, 0, 0x1032) ^ 0x8000; };
    return {turn(words.x), turn(words.y), turn(words.z), turn(words.w)};
  }

  INLINE static void mma(float (&sums)[4], uint4 left, u32 first, u32 second) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(first), "r"(second));
  }

  // DEPTH floats of each row, as the operands of `mma`. Odd rows swap their halves, so that two rows are read from
  // different banks.
  struct Stage {
    uint4 heads[SIDE][8], tails[SIDE][8], right[SIDE][8];
  };

  // `between(k)` runs after the kth of eight steps.
  template <class Between>
  INLINE static void multiply(const Stage& stage, float (&sums)[SUMS], Between between) {
    const u32 quad = threadIdx.x % 8;
    uint4 right[4][2];
#pragma unroll
    for (int at = 0; at < 8; ++at)
      right[at / 2][at % 2] = stage.right[first_column() + at / 2 * 8 + threadIdx.x % 32 / 4][quad ^ at % 2 * 4];
#pragma unroll
    for (int piece = 0; piece < PIECES; ++piece) {
      float own[4][4] = {};
#pragma unroll
      for (int step = 0; step < 6; ++step) {  // The largest terms come last.
        const uint4 left = (step < 2 ? stage.tails : stage.heads)[first_row() + piece * 8][quad ^ step % 2 * 4];
#pragma unroll
        for (int n = 0; n < 4; ++n) {
          const uint4 words = right[n][step % 2];
          mma(own[n], left, step / 2 == 1 ? words.z : words.x, step / 2 == 1 ? words.w : words.y);
        }
      }
#pragma unroll
      for (int at = 0; at < 16; ++at) sums[piece * 16 + at] += own[at / 4][at % 4];
#pragma unroll
      for (int k = 0; k < 8 / PIECES; ++k) between(piece * 8 / PIECES + k);
    }
  }

  INLINE static void run(const Gram& gram, uint4* shared) {
    Stage* const stages = reinterpret_cast<Stage*>(shared);
    const uint2 corner = corner_of<SIDE>(gram, gram.first_tile + blockIdx.x / gram.parts);
    const u64 start = blockIdx.x % gram.parts * gram.part_width;
    const u64 width = min(gram.part_width, gram.width - start);
    const u32 row = threadIdx.x / 8, quad = threadIdx.x % 8;
    const u32 count = (width + DEPTH - 1) / DEPTH, own_count = (width + DEPTH - 1 - quad * 4) / DEPTH;
    // A thread fetches four floats of four rows of each side, a whole stage ahead of their use.
    const float* from[] = {static_cast<const float*>(gram.left) + (corner.x + row) * gram.left_stride + start + quad * 4,
                           static_cast<const float*>(gram.right) + (corner.y + row) * gram.right_stride + start + quad * 4};
    const int remaining[] = {int(gram.rows - corner.x - row), int(gram.columns - corner.y - row)};
    float4* const ahead = reinterpret_cast<float4*>(stages + 2) + threadIdx.x;
    const auto load = [&](u32 stage, int k) {
      const u32 bytes = stage < own_count && k % 4 * 32 < remaining[k / 4] ? 16 : 0;  // The rest is filled with zeros.
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.commit_group;"
                   :
                   : "r"(u32(__cvta_generic_to_shared(ahead + k * THREADS))), "l"(from[k / 4]), "r"(bytes)
                   : "memory");
      const i64 step = 32 * (k < 4 ? gram.left_stride : gram.right_stride);
      from[k / 4] += k % 4 < 3 ? step : DEPTH - 3 * step;
    };
    const auto advance = [&](u32 stage, int k) {
      const bool is_paired = !IS_COMPLEX && k < 4;
      if (is_paired && k % 2) return;
      Stage& to = stages[stage % 2];
      const u32 down = k % 4 * 32 + row, across = quad ^ row % 2 * 4;
      asm volatile("cp.async.wait_group 6;" ::: "memory");
      const uint4 upper = split(ahead[k * THREADS]), lower = is_paired ? split(ahead[(k + 1) * THREADS]) : turned(upper);
      if (k < 4) {
        to.heads[down][across] = {upper.x, lower.x, upper.y, lower.y};
        to.tails[down][across] = {upper.z, lower.z, upper.w, lower.w};
      } else {
        to.right[down][across] = upper;
      }
      load(stage + 1, k);
      if (is_paired) load(stage + 1, k + 1);
    };
#pragma unroll
    for (int k = 0; k < 8; ++k) load(0, k);
#pragma unroll
    for (int k = 0; k < 8; ++k) advance(0, k);
    const bool is_idle = corner.x + threadIdx.x / 128 * 64 >= gram.rows || corner.y + first_column() >= gram.columns;
    for (u32 first = 0; first < count; first += SHORT_STAGES) {
      float sums[SUMS] = {};
      for (u32 stage = first; stage < min(first + SHORT_STAGES, count); ++stage) {
        __syncthreads();
        if (is_idle)
#pragma unroll
          for (int k = 0; k < 8; ++k) advance(stage + 1, k);
        else
          multiply(stages[stage % 2], sums, [&](int k) { advance(stage + 1, k); });
      }
      asm volatile("cp.async.wait_all;" ::: "memory");
      if (!gram.sums) {
        __syncthreads();
        return finish(gram, corner, reinterpret_cast<Tile>(shared), [&](int at) { return sums[at]; });
      }
      // Only this thread adds to them, so their order is fixed. A reduction need not wait for its load.
      double* totals = gram.sums + u64(blockIdx.x) * SUMS * THREADS + threadIdx.x;
      if (first)
#pragma unroll
        for (int at = 0; at < SUMS; ++at)
          asm volatile("red.global.add.f64 [%0], %1;" ::"l"(totals + at * THREADS), "d"(double(sums[at])) : "memory");
      else
#pragma unroll
        for (int at = 0; at < SUMS; ++at) totals[at * THREADS] = sums[at];
    }
  }
#else
  INLINE static void run(const Gram&, uint4*) { __trap(); }
#endif
};

// Adds the sums of a tile's blocks to those of its first, in their order. Each block has `count` of them.
extern "C" __global__ void __launch_bounds__(THREADS) gram_fold_f32(PARAM Gram gram, u32 count) {
  const u32 at = blockIdx.x * THREADS + threadIdx.x;
  double* sums = gram.sums + u64(at / count) * gram.parts * count + at % count;
  double sum = 0;
#pragma unroll 8
  for (u32 part = 0; part < gram.parts; ++part) sum += sums[part * count];
  *sums = sum;
}

extern __shared__ uint4 gram_shared[];

#define OVERLAP_KERNELS(kind, is_complex)                                                               \
  extern "C" __global__ void __launch_bounds__(THREADS, 1) gram_##kind##_f32(PARAM Gram gram) {         \
    Overlaps<is_complex>::run(gram, gram_shared);                                                       \
  }                                                                                                     \
  extern "C" __global__ void __launch_bounds__(THREADS) gram_##kind##_totals_f32(PARAM Gram gram) {     \
    Overlaps<is_complex>::total(gram, reinterpret_cast<Overlaps<is_complex>::Tile>(gram_shared));       \
  }
OVERLAP_KERNELS(real, false)
OVERLAP_KERNELS(complex, true)
