// The normalise family. Threads hold a row in registers while they sum its squares, so it is read once.
// Sums are taken in double, in an order that depends on the row's size and never on the batch.
#include "normalise.cuh"
#include "sums.cuh"

// COUNT units' worth of input in registers. `Work` holds any input value; PARTS is 2 for complex input.
template <class Work, class Real, int PARTS, int COUNT>
struct Held {
  static constexpr int AMPLITUDES = Unit<Real>::AMPLITUDES;
  static constexpr int VALUES = AMPLITUDES * PARTS;
  struct alignas(VALUES * sizeof(Work) < 16 ? VALUES * sizeof(Work) : 16) Pack {
    Work x[VALUES];
  };
  Pack units[COUNT];

  // Unit j starts at from + j * step, and the input has its first `given(j)` amplitudes.
  template <class Given>
  INLINE void load(const Batch& batch, const Normalise& p, const char* from, i64 step, Given given) {
    const auto scalars = [&](auto type) {
#pragma unroll
      for (int j = 0; j < COUNT; ++j) {
#pragma unroll
        for (int v = 0; v < VALUES; ++v) {
          const char* at = from + v / PARTS * batch.column_stride + v % PARTS * sizeof(type);
          units[j].x[v] = v / PARTS < given(j) ? widen<Work, decltype(type)>(at) : 0;
        }
        from += step;
      }
    };
    if (p.packed) {
#pragma unroll
      for (int j = 0; j < COUNT; ++j, from += step) units[j] = given(j) > 0 ? *reinterpret_cast<const Pack*>(from) : Pack{};
    } else if constexpr (PARTS == 1) {
      with_real_type<Work>(batch.dtype, scalars);
    } else if (batch.dtype == C64) {
      scalars(float{});
    } else {
      scalars(Work{});
    }
  }

  INLINE void multiply(int j, Work factor) {
    for (int v = 0; v < VALUES; ++v) units[j].x[v] *= factor;
  }

  INLINE double add_squares(int j, double sum) const {
    for (int v = 0; v < VALUES; ++v) sum = fma(double(units[j].x[v]), double(units[j].x[v]), sum);
    return sum;
  }

  // Padding other than zero comes with `Work` = double only.
  INLINE Unit<Real> scaled(int j, int given, Work scale, Complex<Real> pad) const {
    Unit<Real> unit;
    for (int a = 0; a < AMPLITUDES; ++a) {
      unit.z[a] = {Real(units[j].x[a * PARTS] * scale), PARTS == 2 ? Real(units[j].x[a * PARTS + PARTS - 1] * scale) : 0};
      if (sizeof(Work) == 8 && a >= given) unit.z[a] = pad;
    }
    return unit;
  }
};

// A row's squared norm. Where that would leave the range of `Work`, the row is summed once more after
// multiplying it by a power of two, `boost`.
template <class Work>
struct Norm {
  static constexpr bool WIDE = sizeof(Work) == 8;
  Work boost = 1;
  double squared;

  INLINE void set(const Batch& batch, const Normalise& p, double sum) {
    squared = sum;
    const u64 padded = (1ull << batch.qubits) - batch.width;
    if (WIDE && padded) {
      const double re = p.pad[0] * boost, im = p.pad[1] * boost;
      squared += (re * re + im * im) * double(padded);
    }
  }

  INLINE bool needs_boost() {
    if (boost != 1 || (squared > (WIDE ? 1e-280 : 1e-60) && squared < (WIDE ? 1e280 : 1e60))) return false;
    boost = squared < 1 ? Work(WIDE ? 0x1p600 : 0x1p80) : Work(WIDE ? 0x1p-600 : 0x1p-80);
    return true;
  }

  INLINE void check(const Batch& batch, const Normalise& p, u64 row) const {
    if (!isfinite(squared)) report(batch, row, NOT_FINITE);
    else if (squared == 0) report(batch, row, ZERO_NORM);
    else if (p.tolerance > 0 && (boost != 1 || fabs(sqrt(squared) - 1) > p.tolerance)) report(batch, row, NOT_UNIT);
  }

  INLINE Work scale(const Normalise& p) const { return p.tolerance > 0 ? 1 : rsqrt(squared); }

  template <class Real>
  INLINE Complex<Real> pad(const Normalise& p, Work scale) const {
    return {Real(p.pad[0] * boost * scale), Real(p.pad[1] * boost * scale)};
  }
};

// The sum over a team that is no cluster. Rounds alternate between two sets of slots, and a sum's sign bit, which
// is otherwise unused, tells this round's value from the one of two rounds ago.
INLINE double team_sum(const Normalise& p, double own, u32 round, double* partial) {
  constexpr u64 SIGN = 1ull << 63;
  const u64 tag = round & 2 ? 0 : SIGN;
  volatile u64* slots = p.exchange + (round & 1) * gridDim.x;
  if (threadIdx.x == 0) slots[blockIdx.x] = (__double_as_longlong(own) & ~SIGN) | tag;
  double sum = 0;
  for (u32 member = threadIdx.x; member < p.team; member += THREADS) {
    u64 bits;
    do bits = slots[(blockIdx.x & -p.team) + member];
    while ((bits & SIGN) != tag);
    sum += __longlong_as_double(bits & ~SIGN);
  }
  return block_sum(sum, THREADS, partial);
}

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

// Longer rows: a thread holds 128 bytes of one row. Where a team's registers cannot hold the row, each
// block sums its tiles first to last and stores them last to first, so that it reads again what L2 saw last.
template <class Work, class Real, int PARTS>
INLINE void normalise_long(const Batch& batch, const Normalise& p) {
  constexpr int AMPLITUDES = Unit<Real>::AMPLITUDES;
  constexpr int COUNT = 128 / (AMPLITUDES * PARTS * sizeof(Work));
  __shared__ double partial[2][MAX_CLUSTER];
  Held<Work, Real, PARTS, COUNT> held;
  const u32 lanes = 1 << p.lane_bits, block_rows = THREADS >> p.lane_bits;
  const u32 member = blockIdx.x & (p.team - 1), lane = threadIdx.x & (lanes - 1);
  const int step = lanes * AMPLITUDES;
  const int stored = min((1ull << batch.qubits) / step, u64(COUNT));
  const bool clustered = p.team > 1 && !p.exchange;
  u32 round = 0;

  for (u64 first = u64(blockIdx.x / p.team) * block_rows; first < batch.rows; first += u64(gridDim.x / p.team) * block_rows) {
    const u64 row = first + (threadIdx.x >> p.lane_bits);
    const bool live = row < batch.rows;
    Norm<Work> norm;
    double sum = 0;
    bool summing = true;
    for (int tile = 0; tile >= 0;) {
      const i64 column = (i64(tile) * p.team + member) * step * COUNT + lane * AMPLITUDES;
      const int given = live ? max(min(i64(batch.width) - column, i64(1) << 30), i64(0)) : 0;
      held.load(batch, p, batch.input + i64(row) * batch.row_stride + column * batch.column_stride,
                step * batch.column_stride, [&](int j) { return given - j * step; });
      if (norm.boost != 1) {
#pragma unroll
        for (int j = 0; j < COUNT; ++j) held.multiply(j, norm.boost);
      }

      if (summing) {
        if (clustered && tile == 0) cluster_ready();
#pragma unroll
        for (int j = 0; j < COUNT; ++j) sum = held.add_squares(j, sum);
        if (tile + 1 < p.tiles) {
          ++tile;
          continue;
        }
        sum = block_sum(sum, lanes, partial[0]);
        if (clustered) {
          double sums[] = {sum};
          cluster_sum(sums, p.team, partial + 1);
          sum = sums[0];
        } else if (p.team > 1) {
          sum = team_sum(p, sum, round++, partial[1]);
        }
        norm.set(batch, p, sum);
        if (__syncthreads_or(live && norm.needs_boost())) {
          sum = tile = 0;
          continue;
        }
        if (live && lane == 0 && member == 0) norm.check(batch, p, row);
        summing = false;
      }

      if (live) {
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
}

#define NORMALISE(name, Work, Real, PARTS)                                                                          \
  extern "C" __global__ void __launch_bounds__(THREADS) normalise_short_##name(PARAM Batch batch, PARAM Normalise p) { \
    normalise_short<Work, Real, PARTS>(batch, p);                                                                   \
  }                                                                                                                 \
  extern "C" __global__ void __launch_bounds__(THREADS, 3) normalise_long_##name(PARAM Batch batch, PARAM Normalise p) { \
    normalise_long<Work, Real, PARTS>(batch, p);                                                                    \
  }

NORMALISE(f32_f32, float, float, 1)
NORMALISE(f64_f32, double, float, 1)
NORMALISE(f64_f64, double, double, 1)
NORMALISE(c64_f32, float, float, 2)
NORMALISE(c128_f32, double, float, 2)
NORMALISE(c128_f64, double, double, 2)
