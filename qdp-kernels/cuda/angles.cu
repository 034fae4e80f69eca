// From rows and weights to the matrices of a circuit's fused gates and the angles of its phase terms, in double,
// and back from sums over the states to the gradients of rows and weights. No kernel here sees a state.
// A few lanes of a warp share a row's expressions, and a thread takes one gate or term of one row.
#include "angles.cuh"

static __device__ __noinline__ double rare_function(u32 function, double x, double y) {
  switch (function) {
    case DIVIDE: return x / y;
    case POWER: return pow(x, y);
    case SIN: return sin(x);
    case COS: return cos(x);
    case TAN: return tan(x);
    case ARCSIN: return asin(x);
    case ARCCOS: return acos(x);
    case ARCTAN: return atan(x);
    case EXP: return exp(x);
    case LOG: return log(x);
    case SQRT: return sqrt(x);
    case TANH: return tanh(x);
    case ABS: return fabs(x);
    case INDEX: return x >= 0 && x <= y && x == rint(x) ? x : nan("");
    default: return isnan(x) ? x : double(u64(x) >> u32(y) & 1);
  }
}

INLINE double evaluate(u32 function, double x, double y) {
  return function == ADD ? x + y : function == SUBTRACT ? x - y : function == MULTIPLY ? x * y : rare_function(function, x, y);
}

// The derivative of a node's value by one of its operands.
static __device__ __noinline__ double slope(u32 function, double x, double y, double value, bool by_right) {
  switch (function) {
    case ADD: return 1;
    case SUBTRACT: return by_right ? -1 : 1;
    case MULTIPLY: return by_right ? x : y;
    case DIVIDE: return (by_right ? -value : 1) / y;
    case POWER:
      if (by_right) return x == 0 ? 0 : value * rare_function(LOG, x, x);
      return y == 0 ? 0 : y * rare_function(POWER, x, y - 1);
    case SIN: return rare_function(COS, x, x);
    case COS: return -rare_function(SIN, x, x);
    case TAN: return 1 + value * value;
    case ARCSIN: return rsqrt(1 - x * x);
    case ARCCOS: return -rsqrt(1 - x * x);
    case ARCTAN: return 1 / (1 + x * x);
    case EXP: return value;
    case LOG: return 1 / x;
    case SQRT: return 0.5 / value;
    case TANH: return 1 - value * value;
    case ABS: return (x > 0) - (x < 0);
    default: return 0;
  }
}

template <class Real>
INLINE void gates_expressions(const Batch& batch, const Angles& p) {
  const u32 lanes = 1 << p.lane_bits;
  const auto [row, lane] = Item(lanes);
  const bool is_live = row < batch.rows;
  u32 bad_features = 0, bad_angles = 0;
  for (u64 column = lane; is_live && p.checks_features && column < batch.width; column += lanes)
    bad_features += !isfinite(read(batch, row, column));
  for (u32 level = 0; level < p.level_count; ++level) {
    for (u32 at = p.level_starts[level] + lane; is_live && at < p.level_starts[level + 1]; at += lanes) {
      const Node node = p.sorted_nodes[at];
      p.values[row * p.node_count + node.place] =
          evaluate(node.function, operand(batch, p, row, node.left), operand(batch, p, row, node.right));
    }
    __syncwarp();
  }
  for (u32 at = lane; is_live && at < p.checked_count; at += lanes)
    bad_angles += !isfinite(operand(batch, p, row, p.checked[at]));
  bad_features = warp_sum(bad_features, lanes), bad_angles = warp_sum(bad_angles, lanes);
  if (!is_live || lane) return;
  if (bad_features || bad_angles) report(batch, row, bad_features ? NOT_FINITE : OUT_OF_RANGE);
  static_cast<Real*>(p.scales)[row] = bad_features || bad_angles ? nan("") : 1;
}
FOR_BOTH_REALS(gates_expressions, (PARAM Batch batch, PARAM Angles p), batch, p)

// Rounds up or down in proportion, by the gate's number, so that the errors of a repeated gate do not pile up.
template <class Real>
INLINE Complex<Real> narrowed(Complex<double> z, u32 gate) {
  if constexpr (sizeof(Real) == 8) return z;
  const i64 dither = (0x80000000u + gate * 0x9e3779b9u) >> 3;
  const auto one = [&](double x) { return Real(__longlong_as_double((__double_as_longlong(x) + dither) & -(1ll << 29))); };
  return {one(z.re), one(z.im)};
}

// The last threads take the shared gates.
template <class Real>
INLINE void gates_matrices(const Batch& batch, const Angles& p) {
  const u32 own = p.gate_count - p.shared_gates + p.term_count;
  const u64 at = u64(blockIdx.x) * THREADS + threadIdx.x;
  if (at >= batch.rows * own + p.shared_gates) return;
  u64 row = 0;
  u32 entry = at - batch.rows * own;
  if (at < batch.rows * own) {
    const Item item(own);
    row = item.row, entry = p.shared_gates + item.column;
  }
  const Factor *factor = p.factors + p.factor_starts[entry], *end = p.factors + p.factor_starts[entry + 1];
  if (entry >= p.gate_count) {
    u64 turn = 0;
    for (; factor < end; ++factor) turn += Turns<double>::of(factor->scale * operand(batch, p, row, factor->argument));
    using Turn = typename Turns<Real>::Turn;
    static_cast<Turn*>(p.turns)[row * p.term_count + (entry - p.gate_count)] = sizeof(Turn) == 8 ? turn : (turn + (1u << 31)) >> 32;
    return;
  }
  Matrix<double> m = {{1, 0}, {0, 0}, {0, 0}, {1, 0}};
  for (; factor < end; ++factor) m = matrix_of(batch, p, row, *factor) * m;
  *p.matrix<Real>(row, entry) = {narrowed<Real>(m.a, entry), narrowed<Real>(m.b, entry), narrowed<Real>(m.c, entry), narrowed<Real>(m.d, entry)};
}
FOR_BOTH_REALS(gates_matrices, (PARAM Batch batch, PARAM Angles p), batch, p)

struct Slopes {
  const void* sums;         // [row][sum]
  const u32* sum_of_entry;  // NONE for a gate or term that has no bearing on the result
  void* features;           // the gradients; null where one is not wanted
  void* weights;
  const u32* weight_places;  // of the operands among them; null for their own order
  u64 weight_strides[2];     // by row and by place
  u32 sum_count;
  u32 adds_to_features;
};
static_assert(sizeof(Slopes) == 64);

// The gradient of each factor's operand. A gate's overlaps are taken back through its factors.
template <class Real>
INLINE void gates_factor_slopes(const Batch& batch, const Angles& p, const Slopes& s) {
  const auto [row, entry] = Item(p.gate_count + p.term_count);
  if (row >= batch.rows) return;
  double* adjoints = p.adjoints + row * (p.factor_count + p.node_count);
  const u32 first = p.factor_starts[entry], end = p.factor_starts[entry + 1], place = s.sum_of_entry[entry];
  const Real* sums = static_cast<const Real*>(s.sums) + row * s.sum_count + (place == NONE ? 0 : place);
  if (place == NONE || entry >= p.gate_count) {
    for (u32 at = first; at < end; ++at) adjoints[at] = place == NONE ? 0 : p.factors[at].scale * sums[0];
    return;
  }
  const double trace = double(sums[0]) + sums[1];
  double x = sums[2], y = sums[3], z = double(sums[0]) - sums[1];
  for (u32 at = end; at-- > first;) {
    const Factor factor = p.factors[at];
    const u32 kind = factor.kind;
    adjoints[at] = factor.scale * (kind == ROTATE_X ? x : kind == ROTATE_Y ? y : kind == ROTATE_Z ? z : (z - trace) / 2);
    if (at == first) break;
    const Matrix<double> m = matrix_of(batch, p, row, factor);
    const Matrix<double> before = m.adjoint() * (Matrix<double>{{z, 0}, {x, -y}, {x, y}, {-z, 0}} * m);
    x = before.c.re, y = before.c.im, z = before.a.re;
  }
}
FOR_BOTH_REALS(gates_factor_slopes, (PARAM Batch batch, PARAM Angles p, PARAM Slopes s), batch, p, s)

// Each operand gathers from its readers, so the order of every sum is fixed.
template <class Real>
INLINE void gates_operand_slopes(const Batch& batch, const Angles& p, const Slopes& s) {
  const u32 lanes = 1 << p.lane_bits;
  const Item item(lanes);
  const u64 row = item.row;
  const bool is_live = row < batch.rows;
  double* adjoints = p.adjoints + row * (p.factor_count + p.node_count);
  const auto gathered = [&](u32 id) {
    double sum = 0;
    for (u32 at = p.reader_starts[id]; at < p.reader_starts[id + 1]; ++at) {
      const Reader reader = p.readers[at];
      if (reader.kind == 0) {
        sum += adjoints[reader.index];
        continue;
      }
      const Node node = p.nodes[reader.index];
      const double x = operand(batch, p, row, node.left), y = operand(batch, p, row, node.right);
      sum += adjoints[p.factor_count + node.place] * slope(node.function, x, y, p.values[row * p.node_count + node.place], reader.kind == 2);
    }
    return sum;
  };
  for (u32 level = p.level_count; level-- > 0;) {
    for (u32 at = p.level_starts[level] + item.column; is_live && at < p.level_starts[level + 1]; at += lanes) {
      const u32 place = p.sorted_nodes[at].place;
      adjoints[p.factor_count + place] = gathered(p.first_node() + place);
    }
    __syncwarp();
  }
  if (!is_live) return;
  for (u32 id = item.column; s.features && id < (s.adds_to_features ? p.feature_count : batch.width); id += lanes) {
    Real& out = static_cast<Real*>(s.features)[row * batch.width + id];
    out = (id < p.feature_count ? gathered(id) : 0) + (s.adds_to_features ? out : 0);
  }
  for (u32 id = item.column; s.weights && id < p.weight_count; id += lanes) {
    const u64 place = s.weight_places ? s.weight_places[id] : id;
    static_cast<Real*>(s.weights)[row * s.weight_strides[0] + place * s.weight_strides[1]] = gathered(p.feature_count + id);
  }
}
FOR_BOTH_REALS(gates_operand_slopes, (PARAM Batch batch, PARAM Angles p, PARAM Slopes s), batch, p, s)
