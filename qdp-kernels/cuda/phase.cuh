// Quadratic phases, made on chip from a row's features.
//
// Angles are integer fractions of a turn, so sums wrap exactly and in any order. The index bits of a
// state are renumbered as variables: first those that a thread's registers span, then those that the
// block's threads span, then the rest, which the block's number fixes.
#pragma once

#include "batch.cuh"

// With y the index bits and u a term's angle, the phase is the sum of
//   u (single[0] + single[1] y_i)                       over the qubits, and
//   u (pair[0] + pair[1] (y_i + y_j) + pair[2] y_i y_j) over the pairs.
struct Phase {
  double scale;  // of every angle
  double shift;  // a pair's angle is (shift - x_i)(shift - x_j), unless `listed`
  int single[2];
  int pair[3];
  u32 listed;  // the row holds the angles of all qubits and then of all pairs, once for each set
  u32 reversed;
  u8 uses[780];  // how often each pair is applied, unless `listed`
};
static_assert(sizeof(Phase) == 824);

static __device__ __noinline__ double principal_angle(double angle) { return atan2(sin(angle), cos(angle)); }

INLINE double fraction_of_turn(double angle) {
  constexpr double HEAD = 0.15915494309189535, TAIL = -9.839338337591243e-18;  // 1 / 2 pi
  if (fabs(angle) > 0x1p40) angle = principal_angle(angle);
  return fma(angle, TAIL, fma(angle, HEAD, -rint(angle * HEAD)));
}

template <class Real>
struct Turns;

template <>
struct Turns<float> {
  using Turn = u32;
  static INLINE Turn of(double angle) { return __double2ll_rn(fraction_of_turn(angle) * 0x1p32); }
  static INLINE Complex<float> rotation(Turn turn) {
    Complex<float> z;
    __sincosf(float(int(turn)) * float(3.141592653589793 * 0x1p-31), &z.im, &z.re);
    return z;
  }
};

template <>
struct Turns<double> {
  using Turn = u64;
  static INLINE Turn of(double angle) { return u64(__double2ll_rn(fraction_of_turn(angle) * 0x1p63)) << 1; }
  static INLINE Complex<double> rotation(Turn turn) {
    Complex<double> z;
    sincospi(double(i64(turn)) * 0x1p-63, &z.im, &z.re);
    return z;
  }
};

// Which index bits a block's tile spans: the lowest `low`, and `bits - low` more from `start` up.
struct Window {
  u32 bits, low, start;

  INLINE u64 spread(u32 local) const { return (local & ((1 << low) - 1)) | u64(local >> low) << start; }
  INLINE u32 index_bit(u32 local_bit) const { return local_bit < low ? local_bit : local_bit - low + start; }
  INLINE u64 origin() const {
    const u64 block = blockIdx.x, gap = start - low;
    return (block & ((1ull << gap) - 1)) << low | (block >> gap) << (bits + gap);
  }
};

constexpr int MAX_THREAD_BITS = 9;
constexpr int MAX_SUMMED_BITS = 3;

__host__ __device__ constexpr u32 triangle(u32 a) { return a * (a + 1) / 2; }

// Where the pair i < j of n qubits stands in the order (0,1), (0,2), ..., (1,2), ...
__host__ __device__ constexpr u32 pair_position(u32 n, u32 i, u32 j) { return i * (2 * n - i - 1) / 2 + j - i - 1; }

// The phase over one thread's 2^R amplitudes, as a quadratic form in the bits of the register number.
template <class Real, int R>
struct ThreadPhase {
  using Turn = typename Turns<Real>::Turn;
  Turn constant;
  Turn linear[R];
  Turn couplings[triangle(R)];  // of bits k > m, at triangle(k) + m
  const Turn* terms;            // the row's angles in shared memory: variables a >= b at triangle(a) + b
  const Turn* fields;           // the row's linear coefficients, by variable

  // For states of R qubits, where a thread has a row to itself.
  INLINE ThreadPhase(const Batch& batch, const Phase& p, u32 set) {
    const u64 row = min(u64(blockIdx.x) * blockDim.x + threadIdx.x, batch.rows - 1);
    const auto value = [&](u32 column) { return checked_angle(batch, row, read(batch, row, set * triangle(R) + column)); };
    double x[R];
    constant = 0;
#pragma unroll
    for (int k = 0; k < R; ++k) {
      x[k] = value(p.reversed ? R - 1 - k : k);
      const Turn own = Turns<Real>::of(p.scale * x[k]);
      constant += p.single[0] * own;
      linear[k] = p.single[1] * own;
#pragma unroll
      for (int m = 0; m < k; ++m) {
        const u32 pair = p.reversed ? pair_position(R, R - 1 - k, R - 1 - m) : pair_position(R, m, k);
        const double angle = p.listed ? value(R + pair) : (p.shift - x[m]) * (p.shift - x[k]);
        const Turn u = Turn(p.listed ? 1 : p.uses[pair]) * Turns<Real>::of(p.scale * angle);
        constant += p.pair[0] * u;
        linear[k] += p.pair[1] * u;
        linear[m] += p.pair[1] * u;
        couplings[triangle(k) + m] = p.pair[2] * u;
      }
    }
  }

  // For larger states. The whole block calls this, and `shared` must be free. The registers span tile bits
  // from `position` up, all within one row. The first `summed` variables outside the tile are taken as zero.
  INLINE ThreadPhase(const Batch& batch, const Phase& p, Window window, u32 position, u32 set, u32 summed, Turn* shared) {
    const u32 n = batch.qubits, count = triangle(n), stride = (count + 2 * n) | 1;
    const Tile tile(batch, window.bits);
    const auto feature = [&](u32 a) {
      u32 bit;
      if (a < window.bits) bit = window.index_bit(a < R ? position + a : a - R < position ? a - R : a);
      else bit = a - window.bits < window.start - window.low ? a - window.bits + window.low : a;
      return p.reversed ? n - 1 - bit : bit;
    };

    // A thread keeps to one term and goes through the rows.
    const u32 row_step = max(blockDim.x / count, 1u);
    for (u32 at = threadIdx.x; at < row_step * count; at += blockDim.x) {
      const u32 term = at % count, a = u32((__fsqrt_rn(8 * term + 1) - 1) * 0.5f), b = term - triangle(a);
      const u32 i = min(feature(a), feature(b)), j = max(feature(a), feature(b));
      const u32 pair = pair_position(n, i, j);
      const bool derived = a != b && !p.listed;
      const u32 column = set * count + (a == b || derived ? i : n + pair);
      const Turn uses = derived ? p.uses[pair] : 1;
      constexpr int AHEAD = 4;
      for (u32 r = at / count; r < tile.rows; r += AHEAD * row_step) {
        double x[AHEAD];
#pragma unroll
        for (int k = 0; k < AHEAD; ++k)
          if (r + k * row_step < tile.rows) x[k] = read(batch, tile.first_row + r + k * row_step, column);
#pragma unroll
        for (int k = 0; k < AHEAD; ++k) {
          if (r + k * row_step >= tile.rows) break;
          const u64 row = tile.first_row + r + k * row_step;
          double angle = checked_angle(batch, row, x[k]);
          if (derived) angle = (p.shift - angle) * (p.shift - checked_angle(batch, row, read(batch, row, j)));
          shared[(r + k * row_step) * stride + term] = uses * Turns<Real>::of(p.scale * angle);
        }
      }
    }
    __syncthreads();

    // Each variable's linear coefficient, and its share of the constant, given the fixed variables.
    const u32 row_bits = window.bits - tile.row_bits;
    const u64 fixed = n > window.bits ? u64(blockIdx.x) >> summed << (window.bits + summed) : 0;
    for (u32 at = threadIdx.x; at < n << row_bits; at += blockDim.x) {
      const u32 a = at >> row_bits, r = at & ((1 << row_bits) - 1);
      if (r >= tile.rows) continue;
      Turn* row = shared + r * stride;
      Turn below = 0, above = 0, fixed_below = 0, fixed_above = 0;
      const u32 first = p.pair[0] || p.pair[1] ? 0 : window.bits;
#pragma unroll 4
      for (u32 b = first; b < n; ++b) {
        const Turn u = row[b < a ? triangle(a) + b : triangle(b) + a], on = fixed >> b & 1 ? u : 0;
        if (b < a) below += u, fixed_below += on;
        if (b > a) above += u, fixed_above += on;
      }
      const Turn own = row[triangle(a) + a];
      const Turn field = p.single[1] * own + p.pair[1] * (below + above) + p.pair[2] * fixed_below;
      row[count + a] = field + p.pair[2] * fixed_above;
      row[count + n + a] = p.single[0] * own + p.pair[0] * below + (fixed >> a & 1 ? field : 0);
    }
    __syncthreads();

    const u32 thread_bits = tile.row_bits - R;
    terms = shared + min(threadIdx.x >> thread_bits, tile.rows - 1) * stride;
    fields = terms + count;
    constant = 0;
#pragma unroll 4
    for (u32 a = 0; a < n; ++a) constant += fields[n + a];
    Turn among_threads = 0, with_threads[R] = {};
#pragma unroll
    for (int t = 0; t < MAX_THREAD_BITS; ++t) {
      if (t >= thread_bits) break;
      const Turn* coupled = terms + triangle(R + t);
      const Turn on = threadIdx.x >> t & 1;
      Turn lower = 0;
#pragma unroll
      for (int s = 0; s < t; ++s) lower += (threadIdx.x >> s & 1) * coupled[R + s];
#pragma unroll
      for (int k = 0; k < R; ++k) with_threads[k] += on * coupled[k];
      among_threads += on * lower;
      constant += on * fields[R + t];
    }
    constant += p.pair[2] * among_threads;
#pragma unroll
    for (int k = 0; k < R; ++k) {
      linear[k] = fields[k] + p.pair[2] * with_threads[k];
#pragma unroll
      for (int m = 0; m < k; ++m) couplings[triangle(k) + m] = p.pair[2] * terms[triangle(k) + m];
    }
  }

  // Calls use(j, phase) for each register j, at two additions apiece.
  template <int BITS = R, int FIRST = 0, class Use>
  INLINE void visit(Turn phase, const Turn* slopes, Use use) const {
    if constexpr (BITS == 0) {
      use(FIRST, phase);
    } else {
      constexpr int TOP = BITS - 1;
      visit<TOP, FIRST>(phase, slopes, use);
      Turn raised[BITS];
#pragma unroll
      for (int m = 0; m < TOP; ++m) raised[m] = slopes[m] + couplings[triangle(TOP) + m];
      visit<TOP, FIRST + (1 << TOP)>(phase + slopes[TOP], raised, use);
    }
  }
};
