// What turns a circuit's sums or states into a read-out, and a read-out's gradient into theirs. A thread makes one
// value of one row, unless that is a long sum, which a few lanes share.
#include "angles.cuh"

struct Totals {
  const void* input;
  void* output;       // a run's sum goes to [run / runs_per_row][run % runs_per_row]
  const u32* places;  // unless this has another place in the row for it
  u64 runs, count, runs_per_row, row_stride;
  u32 lane_bits;
  u32 accumulate;
};
static_assert(sizeof(Totals) == 64);

template <class Real>
INLINE void gates_totals(const Totals& p) {
  __shared__ double partial[THREADS / 32];
  const u32 lanes = 1 << p.lane_bits;
  const auto [run, lane] = Item(lanes);
  double sum = 0;
#pragma unroll 8
  for (u64 at = lane; at < (run < p.runs ? p.count : 0); at += lanes) sum += static_cast<const Real*>(p.input)[run * p.count + at];
  sum = block_sum(sum, lanes, partial);
  if (run >= p.runs || lane) return;
  const u64 column = run % p.runs_per_row;
  Real& out = static_cast<Real*>(p.output)[run / p.runs_per_row * p.row_stride + (p.places ? p.places[column] : column)];
  out = p.accumulate ? out + sum : sum;
}
FOR_BOTH_REALS(gates_totals, (PARAM Batch, PARAM Totals p), p)

struct Words {
  const ulonglong2* words;  // the bits that each flips, and those whose parity is its sign
  const u32* start_gates;   // of each qubit
  const u32* starts;        // of each row of the sparse matrix
  const Entry* entries;
  const void* input;
  void* output;
  u32 input_width, output_width;
};
static_assert(sizeof(Words) == 56);

template <class Real>
INLINE void gates_combine(const Batch& batch, const Words& p) {
  const auto [row, column] = Item(p.output_width);
  if (row >= batch.rows) return;
  double sum = 0;
  for (u32 at = p.starts[column]; at < p.starts[column + 1]; ++at)
    sum += p.entries[at].coefficient * static_cast<const Real*>(p.input)[row * p.input_width + p.entries[at].column];
  static_cast<Real*>(p.output)[row * p.output_width + column] = sum;
}
FOR_BOTH_REALS(gates_combine, (PARAM Batch batch, PARAM Words p), batch, p)

// In a product state, a word's value is the product of its qubits' own, but for those in `left_out`.
template <class Real>
INLINE double product_word(const Angles& angles, const Words& p, u64 row, ulonglong2 word, u64 left_out) {
  double value = static_cast<const Real*>(angles.scales)[row] * (__popcll(word.x & word.y) & 2 ? -1 : 1);
  for (u64 rest = (word.x | word.y) & ~left_out; rest; rest &= rest - 1) {
    const u32 qubit = __ffsll(rest) - 1;
    const auto& m = *angles.matrix<Complex<Real>>(row, p.start_gates[qubit]);
    const Complex<double> x = {m.a.re, m.a.im}, y = {m.c.re, m.c.im}, both = x.conj() * y * 2;
    value *= !(word.x >> qubit & 1) ? (x.conj() * x - y.conj() * y).re : word.y >> qubit & 1 ? both.im : both.re;
  }
  return value;
}

template <class Real>
INLINE void gates_product_words(const Batch& batch, const Angles& angles, const Words& p) {
  const auto [row, word] = Item(p.output_width);
  if (row < batch.rows) static_cast<Real*>(p.output)[row * p.output_width + word] = product_word<Real>(angles, p, row, p.words[word], 0);
}
FOR_BOTH_REALS(gates_product_words, (PARAM Batch batch, PARAM Angles angles, PARAM Words p), batch, angles, p)

// The four overlaps of each qubit's gate, from the gradients of the words.
template <class Real>
INLINE void gates_product_overlaps(const Batch& batch, const Angles& angles, const Words& p) {
  const auto [row, qubit] = Item(batch.qubits);
  if (row >= batch.rows) return;
  double by_x = 0, by_y = 0, by_z = 0;
  for (u32 at = 0; at < p.input_width; ++at) {
    const ulonglong2 word = p.words[at];
    const bool flips = word.x >> qubit & 1, signs = word.y >> qubit & 1;
    if (!flips && !signs) continue;
    const double slope = 2 * static_cast<const Real*>(p.input)[row * p.input_width + at] * product_word<Real>(angles, p, row, word, 1ull << qubit);
    (!flips ? by_z : signs ? by_y : by_x) += slope;
  }
  const auto& m = *angles.matrix<Complex<Real>>(row, p.start_gates[qubit]);
  const Complex<double> x = {m.a.re, m.a.im}, y = {m.c.re, m.c.im}, across = {by_x, by_y};
  double sums[4] = {};
  add_overlaps(sums, x, y, x * by_z + across.conj() * y, across * x - y * by_z);
  for (int k = 0; k < 4; ++k) static_cast<Real*>(p.output)[row * p.output_width + 4 * qubit + k] = sums[k];
}
FOR_BOTH_REALS(gates_product_overlaps, (PARAM Batch batch, PARAM Angles angles, PARAM Words p), batch, angles, p)

// The density matrix of some qubits, or its diagonal.
struct Reduced {
  const void* states;
  void* values;     // [row][entry][real, and imaginary for a matrix][part]; backward, their gradient
  void* gradients;  // of the states
  u64 kept_mask;
  u64 parts;  // for a derivative, an amplitude meets the one that differs in these bits
  u32 kept_count, is_matrix;
  u32 lane_bits, part_bits;  // an entry's sum is cut into parts, and a part is shared by lanes
  u8 kept[40];               // the bit of a state's index for each bit of an entry's

  INLINE u64 spread(u64 entry) const {
    u64 index = 0;
    for (u32 bit = 0; bit < kept_count; ++bit) index |= (entry >> bit & 1) << kept[bit];
    return index;
  }

  // The same over the other bits.
  INLINE u64 spread_over_rest(u64 value) const {
    u64 index = 0;
    for (u64 rest = ~kept_mask; value; value >>= 1, rest &= rest - 1) index |= value & 1 ? rest & -rest : 0;
    return index;
  }
};
static_assert(sizeof(Reduced) == 96);

template <class Real>
INLINE void gates_reduce(const Batch& batch, const Reduced& p) {
  const u64 at = u64(blockIdx.x) * THREADS + threadIdx.x, item = at >> (p.lane_bits + p.part_bits);
  const u32 entry_bits = p.kept_count << p.is_matrix, lanes = 1 << p.lane_bits, lane = at & (lanes - 1);
  const u32 length_bits = batch.qubits - p.kept_count - p.part_bits;
  const u64 row = item >> entry_bits, part = at >> p.lane_bits & ((1ull << p.part_bits) - 1);
  Complex<double> sum = {0, 0};
  if (row < batch.rows) {
    const Complex<Real>* state = static_cast<const Complex<Real>*>(p.states) + (row << batch.qubits);
    const u64 column = p.spread(item), line = p.is_matrix ? p.spread(item >> p.kept_count) : column;
    const u64 step = p.spread_over_rest(lanes);
    u64 rest = p.spread_over_rest(part << length_bits | lane);
    for (u32 left = 1 << (length_bits - p.lane_bits); left--; rest = ((rest | p.kept_mask) + step) & ~p.kept_mask) {
      const Complex<Real> x = state[line | rest], y = state[(column | rest) ^ p.parts];
      sum = sum + Complex<double>{x.re, x.im} * Complex<double>{y.re, -y.im};
    }
  }
  sum = {warp_sum(sum.re, lanes), warp_sum(sum.im, lanes)};
  if (row >= batch.rows || lane) return;
  Real* out = static_cast<Real*>(p.values) + (item << p.is_matrix << p.part_bits | part);
  out[0] = sum.re;
  if (p.is_matrix) out[1ull << p.part_bits] = sum.im;
}
FOR_BOTH_REALS(gates_reduce, (PARAM Batch batch, PARAM Reduced p), batch, p)

template <class Real>
INLINE void gates_expand(const Batch& batch, const Reduced& p) {
  using Z = Complex<Real>;
  const u64 at = u64(blockIdx.x) * THREADS + threadIdx.x, row = at >> batch.qubits, size = 1ull << p.kept_count;
  if (row >= batch.rows) return;
  const Z* states = static_cast<const Z*>(p.states);
  u64 line = 0;
  for (u32 bit = 0; bit < p.kept_count; ++bit) line |= (at >> p.kept[bit] & 1) << bit;
  Z sum = {0, 0};
  if (p.is_matrix) {
    const Z* given = static_cast<const Z*>(p.values) + row * size * size;
    for (u32 column = 0; column < size; ++column)
      sum = sum + (given[line * size + column] + given[column * size + line].conj()) * states[((at ^ p.parts) & ~p.kept_mask) | p.spread(column)];
  } else {
    sum = states[at ^ p.parts] * (2 * static_cast<const Real*>(p.values)[row * size + line]);
  }
  static_cast<Z*>(p.gradients)[at] = sum;
}
FOR_BOTH_REALS(gates_expand, (PARAM Batch batch, PARAM Reduced p), batch, p)

struct Element {
  u64 column;
  double re, im;
};

// A sparse matrix on the bits `mask`, times the states in `input`.
struct SparseProduct {
  const u32* starts;
  const Element* elements;
  const void* input;
  const void* states;   // if there are any, the output takes parts of the sum of their overlap with the product
  void* output;         // and else the product itself,
  const void* factors;  // times twice each row's factor, if there are any
  u64 mask, written, signs;  // only indices within `written` are made
  u32 factor_stride, lane_bits, accumulate, unused;
};
static_assert(sizeof(SparseProduct) == 88);

template <class Real>
INLINE void gates_product(const Batch& batch, const SparseProduct& p) {
  using Z = Complex<Real>;
  __shared__ double partial[THREADS / 32];
  const u32 lanes = 1 << p.lane_bits, row_bits = __popcll(p.written) + p.lane_bits;
  const u64 at = u64(blockIdx.x) * THREADS + threadIdx.x, row = min(at >> row_bits, batch.rows - 1), first = row << batch.qubits;
  const bool is_live = at >> row_bits < batch.rows;
  u64 index = 0, line = 0, item = at >> p.lane_bits;
  for (u64 rest = p.written; rest; rest &= rest - 1, item >>= 1) index |= item & 1 ? rest & -rest : 0;
  for (u64 rest = p.mask, bit = 1; rest; rest &= rest - 1, bit <<= 1) line |= index & rest & -rest ? bit : 0;
  Exact sum = {};
  for (u32 next = p.starts[line] + (at & (lanes - 1)); next < p.starts[line + 1]; next += lanes) {
    const Element element = p.elements[next];
    const u64 source = (index & ~p.mask) ^ element.column;
    const Z z = static_cast<const Z*>(p.input)[first + source];
    sum = sum + Exact{element.re, element.im} * Exact{z.re, z.im} * (__popcll(source & p.signs) & 1 ? -1 : 1);
  }
  if (p.states) {
    const Z z = static_cast<const Z*>(p.states)[first + index];
    const u32 bits = min(row_bits, 8u);
    const double part = block_sum(z.re * sum.re + z.im * sum.im, 1 << bits, partial);
    if (is_live && (at & ((1 << bits) - 1)) == 0) static_cast<Real*>(p.output)[at >> bits] = part;
    return;
  }
  sum = Exact{warp_sum(sum.re, lanes), warp_sum(sum.im, lanes)} * (p.factors ? 2 * static_cast<const Real*>(p.factors)[row * p.factor_stride] : 1);
  if (!is_live || at & (lanes - 1)) return;
  Z& out = static_cast<Z*>(p.output)[first + index];
  out = Z{Real(sum.re), Real(sum.im)} + (p.accumulate ? out : Z{});
}
FOR_BOTH_REALS(gates_product, (PARAM Batch batch, PARAM SparseProduct p), batch, p)
