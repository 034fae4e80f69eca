// What wide circuits add to narrow ones: sums that move values between them, and a start from Pauli coefficients.
#include "angles.cuh"

enum Source : u64 { FROM_ONE, FROM_ROWS, FROM_WEIGHTS, FROM_GRADIENT, FROM_TAPE };

struct Gathered {
  double factor;
  u64 source, first, size, index;
};

// Lines of `length` consecutive values. Each is the sum of its entries.
struct Lines {
  const u64* places;
  const u32* starts;
  const Gathered* entries;
  const void* weights;
  const void* gradient;  // of the result
  const void* tape;
  void* output;
  u64 strides[2];  // of the output, for a row and for a place
  u64 lines, length, weight_stride, gradient_stride;
  u32 weights_are_double, writes_doubles;
  u32 is_result;   // a NaN then tells of a bad row
  u32 is_clamped;  // the sums are probabilities, which rounding must not make negative
};
static_assert(sizeof(Lines) == 120);

template <class Real>
INLINE void gates_gather(const Batch& batch, const Lines& p) {
  const u64 item = u64(blockIdx.x) * THREADS + threadIdx.x, run = item / p.length, row = run / p.lines;
  if (row >= batch.rows) return;
  const u64 line = run - row * p.lines, along = item - run * p.length;
  double sum = 0;
  for (u32 at = p.starts[line]; at < p.starts[line + 1]; ++at) {
    const Gathered own = p.entries[at];
    const u64 index = own.index + along, weight = row * p.weight_stride + index;
    double value = 1;
    if (own.source == FROM_TAPE) value = static_cast<const Real*>(p.tape)[own.first * batch.rows + row * own.size + index];
    if (own.source == FROM_ROWS) value = read(batch, row, index);
    if (own.source == FROM_GRADIENT) value = static_cast<const Real*>(p.gradient)[row * p.gradient_stride + index];
    if (own.source == FROM_WEIGHTS) value = p.weights_are_double ? static_cast<const double*>(p.weights)[weight] : static_cast<const float*>(p.weights)[weight];
    sum += own.factor * value;
  }
  if (p.is_result && isnan(sum)) report(batch, row, OUT_OF_RANGE);
  const u64 place = row * p.strides[0] + (p.places[line] + along) * p.strides[1];
  if (p.writes_doubles) static_cast<double*>(p.output)[place] = sum;
  else static_cast<Real*>(p.output)[place] = p.is_clamped && sum < 0 ? 0 : sum;
}
FOR_BOTH_REALS(gates_gather, (PARAM Batch batch, PARAM Lines p), batch, p)

// Each part of a derivative has an equal share of the row, which starts with 2^given_bits coefficients. The state
// has them wherever the ancillas, whose bits come next, have I or Z.
struct Carry {
  void* states;  // backward, their gradient
  u32 given_bits, orders;
};
static_assert(sizeof(Carry) == 16);
constexpr u64 Z_BITS = 0xaaaaaaaaaaull;

template <class Real>
INLINE void gates_carry(const Batch& batch, const Carry& p) {
  const u64 at = u64(blockIdx.x) * THREADS + threadIdx.x, row = at >> batch.qubits;
  if (row >= batch.rows) return;
  const u32 bits = batch.qubits - p.orders;
  const u64 part = at >> bits & ((1u << p.orders) - 1), index = at & ((1ull << bits) - 1);
  static_cast<Real*>(p.states)[at] = index >> p.given_bits & ~Z_BITS ? 0 : read(batch, row, part * (batch.width >> p.orders) + (index & ((1ull << p.given_bits) - 1)));
}
FOR_BOTH_REALS(gates_carry, (PARAM Batch batch, PARAM Carry p), batch, p)

template <class Real>
INLINE void gates_carry_back(const Batch& batch, const Carry& p) {
  const u64 at = u64(blockIdx.x) * THREADS + threadIdx.x, share = batch.width >> p.orders, part = at / share, index = at - part * share;
  if (part >> p.orders >= batch.rows) return;
  const u32 bits = batch.qubits - p.orders;
  const u64 mask = Z_BITS & ((1ull << bits) - (1ull << p.given_bits));
  double sum = 0;
  for (u64 letters = 0, more = index >> p.given_bits == 0; more; more = letters = (letters - mask) & mask)
    sum += static_cast<const Real*>(p.states)[part << bits | letters | index];
  static_cast<Real*>(batch.output)[at] = sum;
}
FOR_BOTH_REALS(gates_carry_back, (PARAM Batch batch, PARAM Carry p), batch, p)
