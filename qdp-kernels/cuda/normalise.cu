// The normalise family. Threads hold a row in registers while they sum its squares, so it is read once.
// Sums are taken in double, in an order that depends on the row's size and never on the batch.
#include "normalise.cuh"
#include "normalise_teams.cuh"
#include "sums.cuh"

constexpr int SHORT_ROWS = 4;

// Rows of up to 32 units: a thread holds one unit of each of SHORT_ROWS rows.
template <class Work, class Real, int PARTS>
INLINE void normalise_short(const Batch& batch, const Normalise& p) {
  Held<Work, Real, PARTS, SHORT_ROWS> held;
  const u32 lanes = 1 << p.lane_bits, row_step = THREADS >> p.lane_bits;
  const u32 column = (threadIdx.x & (lanes - 1)) * held.AMPLITUDES;
  const u64 first = u64(blockIdx.x) * row_step * SHORT_ROWS + (threadIdx.x >> p.lane_bits);
  const int given = int(batch.width) - int(column);
  const auto live = [&](int j) { return first + j * row_step < batch.rows; };
  held.load(batch, p, batch.input + i64(first) * batch.row_stride + column * batch.column_stride,
            row_step * batch.row_stride, [&](int j) { return live(j) ? given : 0; });

  Complex<Real>* out = static_cast<Complex<Real>*>(batch.output) + (first << batch.qubits) + column;
#pragma unroll
  for (int j = 0; j < SHORT_ROWS; ++j) {
    Norm<Work> norm;
    norm.set(batch, p, warp_sum(held.add_squares(j, 0), lanes));
    const bool unusual = __any_sync(~0u, live(j) && norm.needs_boost());
    if (unusual) {
      held.multiply(j, norm.boost);
      norm.set(batch, p, warp_sum(held.add_squares(j, 0), lanes));
    }
    if (!live(j)) continue;
    if ((unusual || p.tolerance > 0) && column == 0) norm.check(batch, p, first + j * row_step);
    const Work scale = norm.scale(p);
    store(out + j * THREADS * held.AMPLITUDES, held.scaled(j, given, scale, norm.template pad<Real>(p, scale)));
  }
}

// Longer rows: a thread holds 128 bytes of one row, which a cluster of blocks may share. A block with several tiles
// sums them first to last and stores them last to first. It stashes them in shared memory where there is room, and
// else reads them again.
template <class Work, class Real, int PARTS>
INLINE void normalise_long(const Batch& batch, const Normalise& p) {
  constexpr int AMPLITUDES = Unit<Real>::AMPLITUDES;
  constexpr int COUNT = 128 / (AMPLITUDES * PARTS * sizeof(Work));
  __shared__ double partial[THREADS / 32];
  __shared__ ClusterSum<1> cluster;
  extern __shared__ __align__(16) char shared[];
  Held<Work, Real, PARTS, COUNT> held;
  const u32 lanes = 1 << p.lane_bits, member = blockIdx.x % p.team, lane = threadIdx.x & (lanes - 1);
  const int step = lanes * AMPLITUDES;
  const int stored = min((1ull << batch.qubits) / step, u64(COUNT));
  const u64 row = (u64(blockIdx.x / p.team) * blockDim.x + threadIdx.x) >> p.lane_bits;
  const bool live = row < batch.rows;
  Norm<Work> norm;
  double sum = 0;
  bool summing = true;
  u32 round = 0;
  for (int tile = 0; tile >= 0;) {
    const i64 column = (i64(tile) * p.team + member) * step * COUNT + lane * AMPLITUDES;
    const int given = live ? max(min(i64(batch.width) - column, i64(1) << 30), i64(0)) : 0;
    auto* stash = reinterpret_cast<typename decltype(held)::Pack*>(shared) + tile * COUNT * THREADS + threadIdx.x;
    if (!summing && tile < p.stashed) {
#pragma unroll
      for (int j = 0; j < COUNT; ++j) held.units[j] = stash[j * THREADS];
    } else {
      held.load(batch, p, batch.input + i64(row) * batch.row_stride + column * batch.column_stride,
                step * batch.column_stride, [&](int j) { return given - j * step; });
      if (norm.boost != 1) {
#pragma unroll
        for (int j = 0; j < COUNT; ++j) held.multiply(j, norm.boost);
      }
    }

    if (summing) {
      if (p.team > 1 && tile == 0) cluster.prepare(p.team, round);
#pragma unroll
      for (int j = 0; j < COUNT; ++j) sum = held.add_squares(j, sum);
      if (tile < p.stashed) {
#pragma unroll
        for (int j = 0; j < COUNT; ++j) stash[j * THREADS] = held.units[j];
      }
      if (tile + 1 < p.tiles) {
        ++tile;
        continue;
      }
      double sums[] = {block_sum(sum, lanes, partial)};
      if (p.team > 1) cluster.add(sums, p.team, round++);
      norm.set(batch, p, sums[0]);
      if (__syncthreads_or(live && norm.needs_boost())) {
        sum = tile = 0;
        continue;
      }
      if (live && lane == 0 && member == 0) norm.check(batch, p, row);
      summing = false;
    }

    if (live && column >> batch.qubits == 0) {
      const Work scale = norm.scale(p);
      const Complex<Real> pad = norm.template pad<Real>(p, scale);
      Complex<Real>* out = static_cast<Complex<Real>*>(batch.output) + (row << batch.qubits) + column;
#pragma unroll
      for (int j = 0; j < COUNT; ++j, out += step)
        if (j < stored) store(out, held.scaled(j, given - j * step, scale, pad));
    }
    --tile;
  }
}

// Rows that neither a cluster nor a team can hold take two launches. This is a thread's part of a tile in either.
template <class Work, class Real, int PARTS>
struct HugeTile {
  static constexpr int AMPLITUDES = Unit<Real>::AMPLITUDES, COUNT = 128 / (AMPLITUDES * PARTS * sizeof(Work));
  static constexpr int STEP = THREADS * AMPLITUDES;
  Held<Work, Real, PARTS, COUNT> held;
  i64 column;
  int given;

  INLINE HugeTile(const Batch& batch, const Normalise& p, u64 row, u64 tile) : column(tile * STEP * COUNT + threadIdx.x * AMPLITUDES) {
    given = max(min(i64(batch.width) - column, i64(1) << 30), i64(0));
    held.load(batch, p, batch.input + i64(row) * batch.row_stride + column * batch.column_stride,
              STEP * batch.column_stride, [&](int j) { return given - j * STEP; });
  }
};

// Each of a row's `team` blocks sums its tiles' squares: as they are, boosted up, and boosted down.
template <class Work, class Real, int PARTS>
INLINE void normalise_sums(const Batch& batch, const Normalise& p) {
  constexpr double UP = Norm<Work>::UP, DOWN = Norm<Work>::DOWN;
  __shared__ double partial[3][THREADS / 32];
  const u32 row = blockIdx.x / p.team, member = blockIdx.x % p.team;
  double sums[3] = {};
  for (u32 tile = 0; tile < p.tiles; ++tile) {
    const HugeTile<Work, Real, PARTS> part(batch, p, row, u64(tile) * p.team + member);
#pragma unroll
    for (int j = 0; j < part.COUNT; ++j) {
      sums[0] = part.held.add_squares(j, sums[0]);
      if (Norm<Work>::WIDE) sums[1] = part.held.add_squares(j, sums[1], UP), sums[2] = part.held.add_squares(j, sums[2], DOWN);
    }
  }
  // The square of a float cannot leave the range of a double.
  if (!Norm<Work>::WIDE) sums[1] = sums[0] * UP * UP, sums[2] = sums[0] * DOWN * DOWN;
  for (int s = 0; s < 3; ++s) {
    const double sum = block_sum(sums[s], THREADS, partial[s]);
    if (threadIdx.x == 0) p.exchange[(row * 3ull + s) * p.team + member] = __double_as_longlong(sum);
  }
}

INLINE double share_of(const Normalise& p, u32 row, int sum) {
  return threadIdx.x < p.team ? __longlong_as_double(p.exchange[(row * 3ull + sum) * p.team + threadIdx.x]) : 0;
}

// A row's norm, from the sums of its team. `own` is this thread's share of the plain sum.
template <class Work>
INLINE Norm<Work> summed_norm(const Batch& batch, const Normalise& p, u32 row, double own) {
  __shared__ double partial[2][THREADS / 32];
  Norm<Work> norm;
  norm.set(batch, p, block_sum(own, THREADS, partial[0]));
  if (norm.needs_boost()) norm.set(batch, p, block_sum(share_of(p, row, norm.boost > 1 ? 1 : 2), THREADS, partial[1]));
  return norm;
}

// Each block checks one row, so that the host need not wait for the second pass.
template <class Work, class Real, int PARTS>
INLINE void normalise_check(const Batch& batch, const Normalise& p) {
  const Norm<Work> norm = summed_norm<Work>(batch, p, blockIdx.x, share_of(p, blockIdx.x, 0));
  if (threadIdx.x == 0) norm.check(batch, p, blockIdx.x);
}

// Each block scales one tile. They go backwards, so that the first find their input in L2.
template <class Work, class Real, int PARTS>
INLINE void normalise_scale(const Batch& batch, const Normalise& p) {
  const u32 block = gridDim.x - 1 - blockIdx.x, row = block / (p.team * p.tiles), tile = block % (p.team * p.tiles);
  const double own = share_of(p, row, 0);
  HugeTile<Work, Real, PARTS> part(batch, p, row, tile);
  const Norm<Work> norm = summed_norm<Work>(batch, p, row, own);
  if (norm.boost != 1) {
#pragma unroll
    for (int j = 0; j < part.COUNT; ++j) part.held.multiply(j, norm.boost);
  }
  const Work scale = norm.scale(p);
  const Complex<Real> pad = norm.template pad<Real>(p, scale);
  Complex<Real>* out = static_cast<Complex<Real>*>(batch.output) + (u64(row) << batch.qubits) + part.column;
#pragma unroll
  for (int j = 0; j < part.COUNT; ++j) store(out + j * part.STEP, part.held.scaled(j, part.given - j * part.STEP, scale, pad));
}

#define KERNEL(form, BLOCKS, name, ...)                                    \
  extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)            \
      normalise_##form##_##name(PARAM Batch batch, PARAM Normalise p) {    \
    normalise_##form<__VA_ARGS__>(batch, p);                               \
  }

#define NORMALISE(...) \
  KERNEL(short, 4, __VA_ARGS__) KERNEL(long, 3, __VA_ARGS__) KERNEL(sums, 4, __VA_ARGS__) \
  KERNEL(check, 1, __VA_ARGS__) KERNEL(scale, 3, __VA_ARGS__) KERNEL(ahead, 2, __VA_ARGS__) KERNEL(spread, 2, __VA_ARGS__)

NORMALISE(f32_f32, float, float, 1)
NORMALISE(f64_f32, double, float, 1)
NORMALISE(f64_f64, double, double, 1)
NORMALISE(c64_f32, float, float, 2)
NORMALISE(c128_f32, double, float, 2)
NORMALISE(c128_f64, double, double, 2)
