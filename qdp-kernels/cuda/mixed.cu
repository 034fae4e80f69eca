// What only mixed states have: a start from a row's amplitudes, and a read-out that is linear.
#include "angles.cuh"

// A sparse matrix between Pauli coefficients and a read-out.
struct Picks {
  const u32* starts;  // null for the identity
  const Entry* entries;
  const u64* places;  // of its lines in a row of the output; null for their own order
  const void* input;
  void* output;
  u64 input_stride, output_stride;
  u32 count;
  u32 is_clamped;  // the sums are probabilities, which rounding must not make negative
};
static_assert(sizeof(Picks) == 64);

template <class Real>
INLINE void gates_pick(const Batch& batch, const Picks& p) {
  const auto [row, line] = Item(p.count);
  if (row >= batch.rows) return;
  const Real* input = static_cast<const Real*>(p.input) + row * p.input_stride;
  double sum = p.starts ? 0 : input[line];
  if (p.starts)
    for (u32 at = p.starts[line]; at < p.starts[line + 1]; ++at) sum += p.entries[at].coefficient * input[p.entries[at].column];
  static_cast<Real*>(p.output)[row * p.output_stride + (p.places ? p.places[line] : line)] = p.is_clamped && sum < 0 ? 0 : sum;
}
FOR_BOTH_REALS(gates_pick, (PARAM Batch batch, PARAM Picks p), batch, p)

// Re ρ + Im ρ of pure states, with the line in the lowest bits of an index, and any ancillas at zero. A derivative has a
// term for each way to share its orders between the line and the column.
struct Outer {
  const void* amplitudes;
  void* matrices;   // backward, their gradient
  void* gradients;  // of the amplitudes
  u32 qubits, orders;

  template <class Real>
  INLINE Exact amplitude(u64 row, u32 part, u64 index) const {
    const auto z = static_cast<const Complex<Real>*>(amplitudes)[(row << orders | part) << qubits | index];
    return {z.re, z.im};
  }
};
static_assert(sizeof(Outer) == 32);

template <class Real>
INLINE void gates_outer(const Batch& batch, const Outer& p) {
  const u64 at = u64(blockIdx.x) * THREADS + threadIdx.x, row = at >> batch.qubits;
  if (row >= batch.rows) return;
  const u32 bits = batch.qubits - p.orders, part = at >> bits & ((1u << p.orders) - 1);
  const u64 line = at & ((1ull << p.qubits) - 1), column = (at & ((1ull << bits) - 1)) >> p.qubits;
  Exact sum = {};
  for (u32 own = 0; own <= part && !(column >> p.qubits); ++own)
    if (!(own & ~part)) sum = sum + p.amplitude<Real>(row, own, line) * p.amplitude<Real>(row, part ^ own, column).conj();
  static_cast<Real*>(p.matrices)[at] = sum.re + sum.im;
}
FOR_BOTH_REALS(gates_outer, (PARAM Batch batch, PARAM Outer p), batch, p)

// A warp takes one amplitude.
template <class Real>
INLINE void gates_outer_slopes(const Batch& batch, const Outer& p) {
  const u64 at = (u64(blockIdx.x) * THREADS + threadIdx.x) / 32, row = at >> (p.qubits + p.orders), index = at & ((1ull << p.qubits) - 1);
  if (row >= batch.rows) return;
  const u32 own = at >> p.qubits & ((1u << p.orders) - 1);
  Exact sum = {};
  for (u32 part = own; part >> p.orders == 0; part = (part + 1) | own) {
    const Real* given = static_cast<const Real*>(p.matrices) + ((row << p.orders | part) << (batch.qubits - p.orders));
    for (u64 other = threadIdx.x % 32; other >> p.qubits == 0; other += 32) {
      const double as_line = given[other << p.qubits | index], as_column = given[index << p.qubits | other];
      sum = sum + p.amplitude<Real>(row, part ^ own, other) * Exact{as_line + as_column, as_line - as_column};
    }
  }
  sum = {warp_sum(sum.re, 32), warp_sum(sum.im, 32)};
  if (threadIdx.x % 32 == 0) static_cast<Complex<Real>*>(p.gradients)[at] = {Real(sum.re), Real(sum.im)};
}
FOR_BOTH_REALS(gates_outer_slopes, (PARAM Batch batch, PARAM Outer p), batch, p)
