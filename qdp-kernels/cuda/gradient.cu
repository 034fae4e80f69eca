// Backward passes. With g the gradient of the states, a feature's gradient is Re sum conj(g) d(state)/d(feature).
//
// For product states and phase layers, a warp reduces a segment of a row to a few partial sums, and a second
// kernel adds a row's segments in a fixed order. The input is dense, and of the states' precision.
#include "normalise.cuh"
#include "phase.cuh"
#include "product.cuh"
#include "sums.cuh"

struct Gradient {
  const void* state_gradient;  // the gradient of the states
  const void* states;    // null stands for all ones
  void* partials;
  double scale;    // of the weights that `moments` takes
  u32 accumulate;  // add to the partial sums
  u32 lane_bits;   // 2^lane_bits threads add up a feature's segments
  u32 joined;      // a warp takes 2^joined segments, and leaves one set of partial sums
};
static_assert(sizeof(Gradient) == 48);

constexpr u32 SEGMENT_BITS = 10;
constexpr u32 MAX_JOINED_BITS = 3;
constexpr u32 MOMENTS = 1 + triangle(SEGMENT_BITS);
constexpr int MAX_QUBITS = 40;

// A warp's part of a row. Its lanes span the index bits 0 to 4, and each lane's values the bits 5 to 9.
struct Segment {
  u64 number, row, high;  // `high` holds the index bits from SEGMENT_BITS up
  u32 bits, lane;

  INLINE Segment(const Batch& batch, u32 joined = 0)
      : number((u64(blockIdx.x) * (THREADS / 32) + threadIdx.x / 32) << joined), bits(min(batch.qubits, SEGMENT_BITS)), lane(threadIdx.x % 32) {
    row = number >> (batch.qubits - bits);
    high = number - (row << (batch.qubits - bits));
  }

  // A small state is continued with zeros.
  template <class Real>
  INLINE Complex<Real> load(const void* values, int j) const {
    const Complex<Real>* own = static_cast<const Complex<Real>*>(values) + (number << bits) + lane;
    return bits == SEGMENT_BITS || 32 * j + lane < 1 << bits ? own[32 * j] : Complex<Real>{0, 0};
  }
};

// Contracts conj(g) with the qubits of a lane's lowest BITS value bits, and with the derivative of each in turn.
template <int BITS, class Real>
INLINE Complex<Real> contract(const Complex<Real>* g, const Dual<Real> (*qubits)[2], Complex<Real>* slopes) {
  if constexpr (BITS == 0) {
    return g->conj();
  } else {
    Complex<Real> upper[BITS];
    const auto zero = contract<BITS - 1>(g, qubits, slopes), one = contract<BITS - 1>(g + (1 << (BITS - 1)), qubits, upper);
    const Dual<Real>* q = qubits[BITS - 1];
#pragma unroll
    for (int k = 0; k < BITS - 1; ++k) slopes[k] = slopes[k] * q[0].value + upper[k] * q[1].value;
    slopes[BITS - 1] = zero * q[0].slope + one * q[1].slope;
    return zero * q[0].value + one * q[1].value;
  }
}

// Writes a warp's share of the gradient of each index bit's feature.
template <class Real>
INLINE void product_gradient(const Batch& batch, const Product& p, const Gradient& q) {
  using Z = Complex<Real>;
  constexpr u32 OWN_BITS = SEGMENT_BITS + MAX_JOINED_BITS;
  __shared__ Dual<Real> all[THREADS / 32][MAX_QUBITS][2];
  __shared__ Z all_joints[THREADS / 32][32];
  Segment segment(batch, q.joined);
  if (segment.row >= batch.rows) return;
  const u32 n = batch.qubits, lane = segment.lane;
  Z g[32];
  const auto load = [&] {
#pragma unroll
    for (int j = 0; j < 32; ++j) g[j] = segment.load<Real>(q.state_gradient, j);
    ++segment.number;
  };
  Real* out = static_cast<Real*>(q.partials) + (segment.number >> q.joined) * n;
  load();

  auto* qubits = all[threadIdx.x / 32];
  for (u32 bit = lane; bit < max(n, OWN_BITS); bit += 32) {
    const u32 k = p.reversed ? n - 1 - bit : bit;
    const Z up = rotation<Real>(k < batch.width ? p.scale * read(batch, segment.row, k) : 0), rate{0, Real(p.scale)};
    const Dual<Real> rising{up, up * rate}, fixed{{1, 0}, {0, 0}};
    make_qubit<Real>(p, rising, p.symmetric ? rising.conj() : fixed, qubits[bit]);
    if (bit >= n) qubits[bit][0] = qubits[bit][1] = fixed;
  }
  __syncwarp();

  // For each joined segment, its factor with the derivative of each of the three bits in turn, and then with none.
  Z* joints = all_joints[threadIdx.x / 32];
  Z joint{1, 0};
#pragma unroll
  for (u32 k = 0; k < MAX_JOINED_BITS; ++k) {
    const Dual<Real> factor = qubits[SEGMENT_BITS + k][lane >> (2 + k) & 1];
    joint = joint * (k == lane % 4 ? factor.slope : factor.value);
  }
  joints[lane] = joint;
  __syncwarp();

  Z value{0, 0}, slopes[OWN_BITS] = {};
#pragma unroll 1
  for (u32 s = 0;;) {
    Z own[5];
    const Z contracted = contract<5>(g, qubits + 5, own), *factors = joints + 4 * s;
    value = value + contracted * factors[3];
#pragma unroll
    for (int k = 0; k < 5; ++k) slopes[5 + k] = slopes[5 + k] + own[k] * factors[3];
#pragma unroll
    for (int k = 0; k < MAX_JOINED_BITS; ++k) slopes[SEGMENT_BITS + k] = slopes[SEGMENT_BITS + k] + contracted * factors[k];
    if (++s >> q.joined) break;
    load();
  }

  // The factor of the high bits. Lane k takes the derivative of the k-th, so the last lane takes none.
  Z own_high{1, 0};
  for (u32 k = 0; k + OWN_BITS < n; ++k) {
    const Dual<Real> factor = qubits[OWN_BITS + k][segment.high >> (MAX_JOINED_BITS + k) & 1];
    own_high = own_high * (k == lane ? factor.slope : factor.value);
  }
  const Z high{__shfl_sync(~0u, own_high.re, 31), __shfl_sync(~0u, own_high.im, 31)};

  // The same for the lane's bits.
  Z lanes{1, 0};
#pragma unroll
  for (int k = 0; k < 5; ++k) {
    const Dual<Real> factor = qubits[k][lane >> k & 1];
#pragma unroll
    for (int m = 0; m < k; ++m) slopes[m] = slopes[m] * factor.value;
    slopes[k] = lanes * factor.slope;
    lanes = lanes * factor.value;
  }
  const Z for_lanes = value * high, for_others = lanes * high, total = value * lanes;

  // Each exchange halves the sums that a lane holds. Lanes 2k and 2k + 1 end with sum k.
  Real sums[16] = {};
#pragma unroll
  for (int k = 0; k < OWN_BITS; ++k) sums[k] = (slopes[k] * (k < 5 ? for_lanes : for_others)).re;
  sums[14] = total.re, sums[15] = total.im;
#pragma unroll
  for (int half = 8; half; half /= 2) {
    const bool upper = lane & 2 * half;
#pragma unroll
    for (int k = 0; k < half; ++k) sums[k] = (upper ? sums[half + k] : sums[k]) + __shfl_xor_sync(~0u, upper ? sums[k] : sums[half + k], 2 * half);
  }
  const Real sum = warp_sum(sums[0], 2);
  if (lane % 2 == 0 && lane / 2 < min(n, OWN_BITS)) out[lane / 2] = sum;
  const Z whole{__shfl_sync(~0u, sum, 28), __shfl_sync(~0u, sum, 30)};
  if (OWN_BITS + lane < n) out[OWN_BITS + lane] = (whole * own_high).re;
}

// Where the sum over the indices that have all of `bits`, which are at most two, stands among the moments.
INLINE u32 moment_slot(u32 bits) { return bits ? triangle(31 - __clz(bits)) + __ffs(bits) : 0; }

// The gradient of an amplitude's phase is w = -Im(conj(g) state). This writes a segment's sums of w over all of
// its indices, over those with each bit set, and over those with each pair of bits set.
template <class Real>
INLINE void moments(const Batch& batch, const Gradient& q) {
  const Segment segment(batch);
  if (segment.row >= batch.rows) return;
  Real w[32];
  if (q.states) {
#pragma unroll
    for (int j = 0; j < 32; ++j) w[j] = (segment.load<Real>(q.state_gradient, j) * segment.load<Real>(q.states, j).conj()).im;
  } else {
#pragma unroll
    for (int j = 0; j < 32; ++j) w[j] = segment.load<Real>(q.state_gradient, j).im;
  }
#pragma unroll
  for (int bit = 1; bit < 32; bit *= 2) {
#pragma unroll
    for (int j = 0; j < 32; ++j)
      if (!(j & bit)) w[j] += w[j | bit];
  }

  Real* out = static_cast<Real*>(q.partials) + segment.number * MOMENTS;
#pragma unroll
  for (int j = 0; j < 32; ++j) {
    const int rest = j & (j - 1);
    if (rest & (rest - 1)) continue;
#pragma unroll
    for (int bit = 1; bit < 32; bit *= 2) {
      const Real other = __shfl_xor_sync(~0u, w[j], bit);
      if (!(segment.lane & bit)) w[j] += other;
    }
    const u32 bits = 32 * j + segment.lane;
    if (__popc(bits) <= 2) out[moment_slot(bits)] = w[j] * Real(q.scale) + (q.accumulate ? out[moment_slot(bits)] : 0);
  }
}

// Writes the sum of share(row, column, segment) over a row's segments, for each feature.
template <class Real, class Share>
INLINE void add_segments(const Batch& batch, const Gradient& q, Share share) {
  const u32 lanes = 1 << q.lane_bits, high_bits = batch.qubits - min(batch.qubits, SEGMENT_BITS + q.joined);
  const u64 at = (u64(blockIdx.x) * THREADS + threadIdx.x) >> q.lane_bits, row = at / batch.width;
  double sum = 0;
  if (row < batch.rows) {
    for (u64 high = threadIdx.x & (lanes - 1); high >> high_bits == 0; high += lanes)
      sum += share(row, u32(at - row * batch.width), (row << high_bits) + high, high);
  }
  sum = warp_sum(sum, lanes);
  if (row < batch.rows && !(threadIdx.x & (lanes - 1))) static_cast<Real*>(batch.output)[at] = sum;
}

template <class Real>
INLINE void product_totals(const Batch& batch, const Product& p, const Gradient& q) {
  add_segments<Real>(batch, q, [&](u64, u32 column, u64 segment, u64) {
    return static_cast<const Real*>(q.partials)[segment * batch.qubits + (p.reversed ? batch.qubits - 1 - column : column)];
  });
}

template <class Real>
INLINE void phase_totals(const Batch& batch, const Phase& p, const Gradient& q) {
  const u32 n = batch.qubits;
  add_segments<Real>(batch, q, [&](u64 row, u32 column, u64 segment, u64 high) {
    const Real* sums = static_cast<const Real*>(q.partials) + segment * MOMENTS;
    const auto bit = [&](u32 feature) { return 1ull << (p.reversed ? n - 1 - feature : feature); };
    const auto moment = [&](u64 bits) { return bits >> SEGMENT_BITS & ~high ? 0 : sums[moment_slot(bits % (1 << SEGMENT_BITS))]; };
    const auto pair = [&](u32 i, u32 j) {
      return p.pair[0] * sums[0] + p.pair[1] * (moment(bit(i)) + moment(bit(j))) + p.pair[2] * moment(bit(i) | bit(j));
    };
    if (column >= n) {
      u32 i = 0, j = column - n + 1;
      while (j >= n) j -= n - 1 - ++i;
      return p.scale * pair(i, j);
    }
    Real sum = p.single[0] * sums[0] + p.single[1] * moment(bit(column));
    const Real* x = reinterpret_cast<const Real*>(batch.input) + row * batch.width;
    for (u32 j = 0; j < n && !p.listed; ++j) {
      if (j != column) sum += p.pair_counts[pair_position(n, min(j, column), max(j, column))] * pair(column, j) * (x[j] - Real(p.shift));
    }
    return p.scale * sum;
  });
}

// For v the padded row, the gradient is (g - v Re(conj(g) v) / |v|^2) / |v|. Threads hold 64 bytes of the row
// and their part of g while the sums are taken. Doubles are also squared at two other scales, in case of need.
template <class Real, int PARTS>
INLINE void normalise_gradient(const Batch& batch, const Normalise& p, const Gradient& q) {
  constexpr int COUNT = 64 / (PARTS * sizeof(Real)), SUMS = sizeof(Real) == 8 ? 4 : 2;
  constexpr double UP = Norm<double>::UP, DOWN = Norm<double>::DOWN;
  __shared__ double partial[SUMS][THREADS / 32];
  __shared__ ClusterSum<SUMS> cluster;
  const u32 lanes = 1 << p.lane_bits, member = blockIdx.x & (p.team - 1);
  const u64 row = u64(blockIdx.x / p.team) * (THREADS >> p.lane_bits) + (threadIdx.x >> p.lane_bits);
  const u64 width = row < batch.rows ? batch.width : 0;
  const Real* state_gradient = static_cast<const Real*>(q.state_gradient) + 2 * (row << batch.qubits);
  const auto first = [&](int tile) { return (u64(tile) * p.team + member) * lanes * COUNT + (threadIdx.x & (lanes - 1)); };
  // Calls use(j, part, columns from the first, whether the row has it). Full tiles get constant offsets.
  const auto each_value = [&](int tile, auto use) {
    const auto all = [&](u32 step, u64 left) {
#pragma unroll
      for (int j = 0; j < COUNT; ++j)
        for (int part = 0; part < PARTS; ++part) use(j, part, j * step, j * step < left);
    };
    const u64 left = width - min(width, first(tile));
    if (lanes == THREADS && left > (COUNT - 1) * THREADS) all(THREADS, ~0ull);
    else all(lanes, u32(min(left, 1ull << 30)));
  };
  Real x[COUNT][PARTS], g[COUNT][PARTS];
  const auto load = [&](int tile) {
    const Real* from = reinterpret_cast<const Real*>(batch.input) + (row * width + first(tile)) * PARTS;
    const Real* with = state_gradient + 2 * first(tile);
    each_value(tile, [&](int j, int part, u32 at, bool given) {
      x[j][part] = given ? from[at * PARTS + part] : 0;
      g[j][part] = given ? with[at * 2 + part] : 0;
    });
  };

  double sums[SUMS] = {};
  const auto add = [&](double value, double gradient) {
    sums[0] += value * gradient;
    sums[1] += value * value;
    if constexpr (SUMS == 4) sums[2] += (value * UP) * (value * UP), sums[3] += (value * DOWN) * (value * DOWN);
  };
  if (p.team > 1) cluster.prepare(p.team, 0);
  for (int tile = 0; tile < p.tiles; ++tile) {
    load(tile);
#pragma unroll
    for (int j = 0; j < COUNT; ++j)
      for (int part = 0; part < PARTS; ++part) add(x[j][part], g[j][part]);
#pragma unroll 1
    for (int j = 0; j < COUNT && width && (p.pad[0] || p.pad[1]); ++j) {
      const u64 column = first(tile) + j * lanes;
      if (column >= width && !(column >> batch.qubits)) add(p.pad[0], state_gradient[2 * column]), add(p.pad[1], state_gradient[2 * column + 1]);
    }
  }
  for (int s = 0; s < SUMS; ++s) sums[s] = block_sum(sums[s], lanes, partial[s]);
  if (p.team > 1) cluster.add(sums, p.team, 0);

  double inverse = rsqrt(sums[1]);
  if constexpr (SUMS == 4) inverse = sums[1] < 1e-280 ? rsqrt(sums[2]) * UP : sums[1] > 1e280 ? rsqrt(sums[3]) * DOWN : inverse;
  const Real scale = p.tolerance > 0 ? 1 : inverse, along = p.tolerance > 0 ? 0 : sums[0] * inverse;
  for (int tile = p.tiles - 1; tile >= 0; --tile) {
    if (tile + 1 < p.tiles) load(tile);
    Real* out = static_cast<Real*>(batch.output) + (row * width + first(tile)) * PARTS;
    each_value(tile, [&](int j, int part, u32 at, bool given) {
      if (given) out[at * PARTS + part] = (g[j][part] - x[j][part] * scale * along) * scale;
    });
  }
}

#define GRADIENT(name, BLOCKS, Params, ...)                                                                         \
  extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) name(PARAM Batch batch, PARAM Params p, PARAM Gradient q) { \
    __VA_ARGS__;                                                                                               \
  }

#define GRADIENTS(real, Real)                                                              \
  GRADIENT(gradient_product_##real, 8 / sizeof(Real), Product, product_gradient<Real>(batch, p, q))          \
  GRADIENT(gradient_product_totals_##real, 1, Product, product_totals<Real>(batch, p, q))     \
  GRADIENT(gradient_moments_##real, 1, Phase, moments<Real>(batch, q))                        \
  GRADIENT(gradient_phase_totals_##real, 1, Phase, phase_totals<Real>(batch, p, q))           \
  GRADIENT(gradient_real_rows_##real, 4, Normalise, normalise_gradient<Real, 1>(batch, p, q)) \
  GRADIENT(gradient_complex_rows_##real, 4, Normalise, normalise_gradient<Real, 2>(batch, p, q))

GRADIENTS(f32, float)
GRADIENTS(f64, double)
