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
    case SIGN: return (x > 0) - (x < 0);
    case WITHIN: return x >= 0 && x <= y ? x : nan("");
    default: return isnan(x) ? x : double(u64(x) >> u32(y) & 1);
  }
}

INLINE double evaluate(u32 function, double x, double y) {
  return function == ADD ? x + y : function == SUBTRACT ? x - y : function == MULTIPLY ? x * y : rare_function(function, x, y);
}

// The derivative of a node's value by one of its operands.
static __device__ __noinline__ double slope(u32 function, double x, double y, double value, bool by_right) {
  switch (function) {
    case ADD:
    case WITHIN: return 1;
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
INLINE void gates_expressions(const Batch& batch, const Angles& p, u32 first_block = 0) {
  const u32 lanes = 1 << p.lane_bits;
  const auto [row, lane] = Item(lanes, first_block);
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

// The last threads take the shared gates. Rows without nodes need only be checked, which any blocks after them do.
template <class Real>
INLINE void gates_matrices(const Batch& batch, const Angles& p, u32 blocks) {
  if (blockIdx.x >= blocks) return gates_expressions<Real>(batch, p, blocks);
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
  const u32 role = p.roles[entry];
  if (role == IN_BLOCK) return;
  Matrix<Exact> m = {};
  if (role == SHEAR) {
    for (; factor < end; ++factor) {
      const Matrix<Exact> own = matrix_of(factor->kind, {0, factor->scale * operand(batch, p, row, factor->argument)}, 0);
      m = {m.a + own.a, m.b + own.b, m.c + own.c, m.d + own.d};
    }
  } else {
    m.a.re = m.d.re = 1;
    for (; factor < end; ++factor) m = matrix_of(batch, p, row, *factor) * m;
  }
  const Matrix<Complex<Real>> made = {narrowed<Real>(m.a, entry), narrowed<Real>(m.b, entry), narrowed<Real>(m.c, entry), narrowed<Real>(m.d, entry)};
  if (p.is_real) *p.matrix<Real>(row, entry) = {made.a.re, made.b.re, made.c.re, made.d.re};
  else *p.matrix<Complex<Real>>(row, entry) = made;
}
FOR_BOTH_REALS(gates_matrices, (PARAM Batch batch, PARAM Angles p, u32 blocks), batch, p, blocks)

struct Slopes {
  const void* sums;         // [row][sum]
  const u32* sum_of_entry;  // NONE for a gate or term that has no bearing on the result
  void* features;           // the gradients; null where one is not wanted
  void* weights;
  const u32* weight_places;  // of the operands among them; null for their own order
  u64 weight_strides[2];     // by row and by place
  u32 sum_count;
  u32 adds_to_features;
  u32 takes_factors;  // there are so few that one kernel does it all, with a warp for each row
  u32 unused;
};
static_assert(sizeof(Slopes) == 72);

// The gradient of each factor's operand. A gate's overlaps are taken back through its factors.
template <class Real>
INLINE void factor_slopes(const Batch& batch, const Angles& p, const Slopes& s, u64 row, u32 entry) {
  double* adjoints = p.adjoints + row * (p.factor_count + p.node_count);
  const u32 first = p.factor_starts[entry], end = p.factor_starts[entry + 1], place = s.sum_of_entry[entry], role = p.roles[entry];
  const Real* sums = static_cast<const Real*>(s.sums) + row * s.sum_count + (place == NONE ? 0 : place);
  if (place == NONE || role == TERM) {
    for (u32 at = first; at < end; ++at) adjoints[at] = place == NONE ? 0 : p.factors[at].scale * sums[0];
    return;
  }
  if (role == IN_BLOCK) return;
  double trace = 0, x = 0, y = sums[0], z = 0;
  if (!p.is_real) trace = y + sums[1], z = y - sums[1], x = sums[2], y = sums[3];
  for (u32 at = end; at-- > first;) {
    const Factor factor = p.factors[at];
    const u32 kind = factor.kind;
    adjoints[at] = factor.scale * (kind == ROTATE_X ? x : kind == ROTATE_Y ? y : kind == ROTATE_Z ? z : (z - trace) / 2);
    if (at == first || role == SHEAR) continue;
    const Matrix<Exact> m = matrix_of(batch, p, row, factor);
    const Matrix<Exact> before = m.adjoint() * (Matrix<Exact>{{z, 0}, {x, -y}, {x, y}, {-z, 0}} * m);
    x = before.c.re, y = before.c.im, z = before.a.re;
  }
}

template <class Real>
INLINE void gates_factor_slopes(const Batch& batch, const Angles& p, const Slopes& s) {
  const auto [row, entry] = Item(p.gate_count + p.term_count);
  if (row < batch.rows) factor_slopes<Real>(batch, p, s, row, entry);
}
FOR_BOTH_REALS(gates_factor_slopes, (PARAM Batch batch, PARAM Angles p, PARAM Slopes s), batch, p, s)

// Each operand gathers from its readers, so the order of every sum is fixed.
template <class Real>
INLINE void gates_operand_slopes(const Batch& batch, const Angles& p, const Slopes& s) {
  const u32 lanes = s.takes_factors ? 32 : 1 << p.lane_bits;
  const Item item(lanes);
  const u64 row = item.row;
  const bool is_live = row < batch.rows;
  for (u32 entry = item.column; s.takes_factors && is_live && entry < p.gate_count + p.term_count; entry += lanes)
    factor_slopes<Real>(batch, p, s, row, entry);
  __syncwarp();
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
