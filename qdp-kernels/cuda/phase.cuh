// Quadratic phases, made on chip from a row's features.
//
// The index bits of a state are renumbered as variables: first those that a thread's registers span, then those
// that the block's threads span, then the rest, which the block's number fixes. Few blocks fit on a
// multiprocessor, so the latency of this set-up counts for more than its instructions.
#pragma once

#include "turns.cuh"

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
  u8 pair_counts[780];  // how often each pair is applied, unless `listed`
};
static_assert(sizeof(Phase) == 824);

// Which index bits a block's tile spans: the lowest `low`, and `bits - low` more from `start` up.
struct Window {
  u32 bits, low, start;

  INLINE u64 spread(u32 local) const { return (local & ((1 << low) - 1)) | u64(local >> low) << start; }
  INLINE u32 index_bit(u32 local_bit) const { return local_bit < low ? local_bit : local_bit - low + start; }
  INLINE u64 origin(u64 block) const {
    const u64 gap = start - low;
    return (block & ((1ull << gap) - 1)) << low | (block >> gap) << (bits + gap);
  }
};

constexpr int MAX_THREAD_BITS = 9;
constexpr int MAX_SUMMED_BITS = 3;
constexpr int PREFETCHED_BLOCKS = 2048;  // a few times as many as run at once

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

  // For states of N qubits, where N is R or R + 1. A thread works out all of its row's angles by itself.
  template <int N>
  static INLINE ThreadPhase alone(const Batch& batch, const Phase& p, u32 set) {
    const u64 row = min((u64(blockIdx.x) * blockDim.x + threadIdx.x) >> (N - R), batch.rows - 1);
    const auto value = [&](u32 column) { return checked_angle(batch, row, read(batch, row, set * triangle(N) + column)); };
    const Turn upper = threadIdx.x & 1;  // index bit R
    ThreadPhase phase;
    double x[N];
    Turn linear[N];
    phase.constant = 0;
#pragma unroll
    for (int k = 0; k < N; ++k) {
      x[k] = value(p.reversed ? N - 1 - k : k);
      const Turn own = Turns<Real>::of(p.scale * x[k]);
      phase.constant += p.single[0] * own;
      linear[k] = p.single[1] * own;
#pragma unroll
      for (int m = 0; m < k; ++m) {
        const u32 pair = p.reversed ? pair_position(N, N - 1 - k, N - 1 - m) : pair_position(N, m, k);
        const double angle = p.listed ? value(N + pair) : (p.shift - x[m]) * (p.shift - x[k]);
        const Turn u = Turn(p.listed ? 1 : p.pair_counts[pair]) * Turns<Real>::of(p.scale * angle);
        phase.constant += p.pair[0] * u;
        linear[k] += p.pair[1] * u;
        linear[m] += p.pair[1] * u;
        if (k < R) phase.couplings[triangle(k) + m] = p.pair[2] * u;
        else linear[m] += upper * p.pair[2] * u;
      }
    }
    if (N > R) phase.constant += upper * linear[N - 1];
#pragma unroll
    for (int k = 0; k < R; ++k) phase.linear[k] = linear[k];
    return phase;
  }

  ThreadPhase() = default;

  // For tile `number` of larger states. The whole block calls this, and `shared` must be free. The registers span tile bits
  // from `position` up, all within one row. The first `summed` variables outside the tile are taken as zero.
  INLINE ThreadPhase(const Batch& batch, const Phase& p, Window window, u32 number, u32 position, u32 set, u32 summed, Turn* shared) {
    const u32 n = batch.qubits, count = triangle(n), stride = (count + 2 * n) | 1;
    const Tile tile(batch, window.bits, number);
    // Everything waits for the input, so it is called for before the work on indices, and so is a later block's.
    // Where many blocks share a row, it is in the cache anyway.
    if (n <= window.bits + MAX_SUMMED_BITS && threadIdx.x < tile.rows * batch.width && batch.row_stride == batch.width * batch.column_stride) {
      const char* own = batch.input + i64(tile.first_row * batch.width + threadIdx.x) * batch.column_stride;
      const u64 ahead = u64(PREFETCHED_BLOCKS) << window.bits >> n;
      asm volatile("prefetch.global.L1 [%0];" ::"l"(own));
      if (tile.first_row + ahead + tile.rows <= batch.rows) asm volatile("prefetch.global.L2 [%0];" ::"l"(own + i64(ahead) * batch.row_stride));
    }
    const auto feature = [&](u32 a) {
      u32 bit;
      if (a < window.bits) bit = window.index_bit(a < R ? position + a : a - R < position ? a - R : a);
      else bit = a - window.bits < window.start - window.low ? a - window.bits + window.low : a;
      return p.reversed ? n - 1 - bit : bit;
    };

    struct Term {
      u32 column, other;
      bool derived;
      Turn count;
    };
    const auto locate = [&](u32 term) {
      // The 2 in place of 1 keeps an approximate root on the right side of a whole number.
      const u32 a = u32(((8 * term + 2) * rsqrtf(8 * term + 2) - 1) * 0.5f), b = term - triangle(a);
      const u32 i = min(feature(a), feature(b)), j = max(feature(a), feature(b)), pair = pair_position(n, i, j);
      const bool derived = a != b && !p.listed;
      return Term{set * count + (a == b || derived ? i : n + pair), j, derived, derived ? p.pair_counts[pair] : Turn(1)};
    };
    const auto turn_of = [&](Term term, u64 row, double x) {
      double angle = checked_angle(batch, row, x);
      if (term.derived) angle = (p.shift - angle) * (p.shift - checked_angle(batch, row, read(batch, row, term.other)));
      return term.count * Turns<Real>::of(p.scale * angle);
    };
    if (n >= window.bits) {
      for (u32 at = threadIdx.x; at < count; at += blockDim.x) {
        const Term term = locate(at);
        shared[at] = turn_of(term, tile.first_row, read(batch, tile.first_row, term.column));
      }
    } else {
      // A thread keeps to one term and goes through the rows.
      const u32 row_step = max(blockDim.x / count, 1u);
      for (u32 at = threadIdx.x; at < row_step * count; at += blockDim.x) {
        const Term term = locate(at % count);
        constexpr int AHEAD = 4;
        for (u32 r = at / count; r < tile.rows; r += AHEAD * row_step) {
          double x[AHEAD];
#pragma unroll
          for (int k = 0; k < AHEAD; ++k)
            if (r + k * row_step < tile.rows) x[k] = read(batch, tile.first_row + r + k * row_step, term.column);
#pragma unroll
          for (int k = 0; k < AHEAD; ++k) {
            const u32 own = r + k * row_step;
            if (own >= tile.rows) break;
            shared[own * stride + at % count] = turn_of(term, tile.first_row + own, x[k]);
          }
        }
      }
    }
    __syncthreads();

    // Each variable's linear coefficient, and its share of the constant, given the fixed variables.
    const u32 row_bits = window.bits - tile.row_bits;
    const u64 fixed = n > window.bits ? tile.start >> (window.bits + summed) << (window.bits + summed) : 0;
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
    if (thread_bits >= 5) {
      const u32 lane = threadIdx.x % 32;
      constant = turn_sum((lane < n ? fields[n + lane] : 0) + (lane + 32 < n ? fields[n + lane + 32] : 0));
    } else {
#pragma unroll 4
      for (u32 a = 0; a < n; ++a) constant += fields[n + a];
    }
    // With few branches the loads overlap. Those beyond the row's terms count for nothing, and stay within the
    // spare words that the host adds to the shared memory.
    Turn among_threads = 0, with_threads[R] = {};
#pragma unroll
    for (int t = 0; t < MAX_THREAD_BITS; ++t) {
      if ((t == 5 || t == 8) && t >= thread_bits) break;
      const Turn* coupled = terms + triangle(R + t);
      const Turn on = t < thread_bits && threadIdx.x >> t & 1;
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
