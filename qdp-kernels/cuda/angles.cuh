// A circuit's expressions and fused gates, as the tables that the host makes of them.
#pragma once

#include "turns.cuh"

#define EACH(j, count) _Pragma("unroll") for (int j = 0; j < (count); ++j)

constexpr u32 NONE = ~0u;

enum Function : u32 { ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, SIN, COS, TAN, ARCSIN, ARCCOS, ARCTAN, EXP, LOG, SQRT, TANH, ABS, INDEX, BIT, SIGN, WITHIN };
enum FactorKind : u8 { FIXED, ROTATE_X, ROTATE_Y, ROTATE_Z, PHASE, NUMBER };
// The target of a fixed factor that is followed by the one whose adjoint undoes it, or of a number that is never undone.
constexpr u8 LOSSY = 1;
enum Role : u8 { GATE, SHEAR, IN_BLOCK, TERM };

struct alignas(16) Node {
  u32 function, left, right, place;
};

struct alignas(16) Factor {
  double scale;
  u8 kind, target, controls, wanted;
  u32 argument;
};

struct alignas(8) Reader {
  u32 kind, index;
};

// Of a sparse matrix.
struct alignas(16) Entry {
  double coefficient;
  u64 column;
};

using Exact = Complex<double>;

// An amplitude is a complex number or, in a real circuit, a plain one.
template <class Real>
INLINE Real conjugate(Real x) { return x; }
template <class Real>
INLINE Complex<Real> conjugate(Complex<Real> z) { return z.conj(); }

// sum + a b.
template <class Real>
INLINE Real plus_product(Real sum, Real a, Real b) { return sum + a * b; }
template <class Real>
INLINE Complex<Real> plus_product(Complex<Real> sum, Complex<Real> a, Complex<Real> b) {
  return {sum.re + a.re * b.re - a.im * b.im, sum.im + a.re * b.im + a.im * b.re};
}

// Row by row.
template <class Z>
struct alignas(16) Matrix {
  Z a, b, c, d;
  INLINE Matrix operator*(const Matrix& m) const {
    return {a * m.a + b * m.c, a * m.b + b * m.d, c * m.a + d * m.c, c * m.b + d * m.d};
  }
  INLINE Matrix adjoint() const { return {conjugate(a), conjugate(c), conjugate(b), conjugate(d)}; }
};

// Rounds up or down in proportion, by the gate's number, so that the errors of a repeated gate do not pile up.
template <class Real>
INLINE Complex<Real> narrowed(Exact z, u32 gate) {
  if constexpr (sizeof(Real) == 8) return z;
  const i64 dither = (0x80000000u + gate * 0x9e3779b9u) >> 3;
  const auto one = [&](double x) { return Real(__longlong_as_double((__double_as_longlong(x) + dither) & -(1ll << 29))); };
  return {one(z.re), one(z.im)};
}

struct Angles {
  const Node* nodes;
  const Node* sorted_nodes;  // by level: a node reads only those of earlier levels
  const u32* level_starts;
  const double* constants;
  const u32* checked;  // the operands that are angles
  const Factor* factors;
  const u32* factor_starts;  // of each gate, and then of each phase term
  const Matrix<Exact>* fixed;
  const u8* roles;  // of each entry
  const Reader* readers;
  const u32* reader_starts;  // of each operand
  const u32* read_weights;   // the number of each weight that is an operand
  const void* weights;
  u64 weight_stride;  // zero where all rows have the same
  double* values;     // [row][node]
  void* scales;       // [row]: one, or NaN for a bad row
  void* matrices;     // the shared gates', and then [row][other gate]
  void* turns;        // [row][term]
  double* adjoints;   // [row][factors, and then nodes]
  u32 weights_are_double;
  u32 feature_count, weight_count, constant_count, node_count, level_count, checked_count;
  u32 factor_count, gate_count, shared_gates, term_count;
  u32 lane_bits;  // 2^lane_bits threads work out a row's expressions
  u32 checks_features;
  u32 is_real;  // the matrices have no imaginary parts, and a gate has one sum in the place of four

  INLINE u32 first_node() const { return feature_count + weight_count + constant_count; }

  template <class Z>
  INLINE Matrix<Z>* matrix(u64 row, u32 gate) const {
    return static_cast<Matrix<Z>*>(matrices) + gate + (gate < shared_gates ? 0 : row * (gate_count - shared_gates));
  }
};
static_assert(sizeof(Angles) == 208);

INLINE double operand(const Batch& batch, const Angles& p, u64 row, u32 id) {
  if (id < p.feature_count) return read(batch, row, id);
  if ((id -= p.feature_count) < p.weight_count) {
    const u64 at = row * p.weight_stride + p.read_weights[id];
    return p.weights_are_double ? static_cast<const double*>(p.weights)[at] : static_cast<const float*>(p.weights)[at];
  }
  if ((id -= p.weight_count) < p.constant_count) return p.constants[id];
  return p.values[row * p.node_count + (id - p.constant_count)];
}

// The cosine and the sine of a factor's angle.
INLINE Exact turn_of(const Batch& batch, const Angles& p, u64 row, const Factor& factor) {
  return Turns<double>::rotation(Turns<double>::of(factor.scale * operand(batch, p, row, factor.argument)));
}

// With a cosine of zero and u for the sine, it is the generator: -i u σ, or i u |1⟩⟨1| if `one` is zero too.
INLINE Matrix<Exact> matrix_of(u32 kind, Exact turn, double one = 1) {
  const auto [cosine, sine] = turn;
  switch (kind) {
    case ROTATE_X: return {{cosine, 0}, {0, -sine}, {0, -sine}, {cosine, 0}};
    case ROTATE_Y: return {{cosine, 0}, {-sine, 0}, {sine, 0}, {cosine, 0}};
    case ROTATE_Z: return {{cosine, -sine}, {0, 0}, {0, 0}, {cosine, sine}};
    default: return {{one, 0}, {0, 0}, {0, 0}, {cosine, sine}};
  }
}

INLINE Matrix<Exact> matrix_of(const Batch& batch, const Angles& p, u64 row, const Factor& factor) {
  return factor.kind == FIXED ? p.fixed[factor.argument] : matrix_of(factor.kind, turn_of(batch, p, row, factor));
}

// A thread's row, and its place among the `width` threads of that row.
struct Item {
  u64 row;
  u32 column;
  INLINE Item(u32 width, u32 first_block = 0) {
    const u64 at = u64(blockIdx.x - first_block) * THREADS + threadIdx.x;
    row = at >> 32 ? at / width : u32(at) / width;
    column = at - row * width;
  }
};

// Adds what the gradient of a gate's angles is made from, for one pair of amplitudes after the gate, (x, y), and
// their gradient (g, h): Im ⟨gradient|σ|state⟩ for σ = |0⟩⟨0|, |1⟩⟨1|, X and Y.
template <class Real>
INLINE void add_overlaps(Real (&sums)[4], Complex<Real> x, Complex<Real> y, Complex<Real> g, Complex<Real> h) {
  sums[0] = sums[0] + g.re * x.im - g.im * x.re;
  sums[1] = sums[1] + h.re * y.im - h.im * y.re;
  sums[2] = sums[2] + g.re * y.im - g.im * y.re + h.re * x.im - h.im * x.re;
  sums[3] = sums[3] + h.re * x.re + h.im * x.im - g.re * y.re - g.im * y.im;
}

// A real gate turns only about Y.
template <class Real>
INLINE void add_overlaps(Real (&sums)[4], Real x, Real y, Real g, Real h) {
  sums[3] = sums[3] + h * x - g * y;
}

#define FOR_BOTH_REALS(name, parameters, ...)                                                           \
  extern "C" __global__ void __launch_bounds__(THREADS) name##_f32 parameters { name<float>(__VA_ARGS__); } \
  extern "C" __global__ void __launch_bounds__(THREADS) name##_f64 parameters { name<double>(__VA_ARGS__); }
