// The matrices of a circuit's dense blocks, in double, and back from their gradients to those of their factors.
// A thread takes one element of one row's matrix. A column lies in one warp, and goes through the factors as a small state.
#include "angles.cuh"

struct Block {
  u32 entry, undo_entry;
};

struct Blocks {
  const Block* blocks;
  const void* sums;  // [row][sum]: a block's are the gradient of its matrix
  const u32* sum_of_entry;
  u32 sum_count, bits;
  u32 shared;   // so many of the first are made once for all rows
  u32 inverts;  // a backward pass will follow
};
static_assert(sizeof(Blocks) == 40);

INLINE Exact of_lane(Exact z, u32 lane) { return {__shfl_sync(~0u, z.re, lane), __shfl_sync(~0u, z.im, lane)}; }

// All threads of a thread block work on the same block of the circuit.
struct BlockElement {
  const Batch& batch;
  const Angles& p;
  Block block;
  u64 row;
  bool is_live;
  u32 size, line, column, first, end;

  INLINE BlockElement(const Batch& batch, const Angles& p, const Blocks& all) : batch(batch), p(p), size(1 << all.bits) {
    const u32 rows = THREADS >> 2 * all.bits, groups = (batch.rows + rows - 1) / rows, own = blockIdx.x - all.shared;
    const bool is_shared = blockIdx.x < all.shared;
    block = all.blocks[is_shared ? blockIdx.x : all.shared + own / groups];
    row = (is_shared ? 0 : own % groups * rows) + (threadIdx.x >> 2 * all.bits);
    is_live = row < (is_shared ? 1 : batch.rows), row = min(row, batch.rows - 1);
    line = threadIdx.x & (size - 1), column = threadIdx.x >> all.bits & (size - 1);
    first = p.factor_starts[block.entry], end = p.factor_starts[block.entry + 1];
  }

  INLINE bool is_given() const { return p.factors[first].kind == NUMBER; }

  INLINE u32 place() const { return line * size + column; }

  // Calls `use(place, factor, its cosine and sine)` for each, forward or in reverse. A matrix's lanes share the sines.
  template <class Use>
  INLINE void each_factor(bool is_reversed, Use use) const {
    const u32 lanes = min(size * size, 32u), lane = threadIdx.x & (lanes - 1);
    const auto nth = [&](u32 count) { return is_reversed ? end - 1 - count : first + count; };
    for (u32 done = 0; done < end - first; done += lanes) {
      const u32 count = min(lanes, end - first - done);
      const Factor own = p.factors[nth(done + min(lane, count - 1))];
      const Exact turn = own.kind == FIXED ? Exact{} : turn_of(batch, p, row, own);
      for (u32 at = 0; at < count; ++at) use(nth(done + at), p.factors[nth(done + at)], of_lane(turn, (threadIdx.x & -lanes) + at));
    }
  }

  // This element of `m` times the column, on the factor's bit. Where its controls are not met, it is `otherwise`.
  INLINE Exact turned(const Factor& factor, const Matrix<Exact>& m, Exact value, Exact otherwise) const {
    const Exact other = of_lane(value, threadIdx.x ^ 1 << factor.target);
    const bool is_one = line >> factor.target & 1;
    return (line & factor.controls) == factor.wanted ? (is_one ? m.d : m.a) * value + (is_one ? m.c : m.b) * other : otherwise;
  }

  // With `is_undoing`, a fixed factor gives way to the one whose adjoint undoes it.
  INLINE Exact applied(const Factor& factor, Exact turn, Exact value, bool is_adjoint, bool is_undoing) const {
    if (factor.kind != FIXED) return turned(factor, matrix_of(factor.kind, is_adjoint ? turn.conj() : turn), value, value);
    const Exact* m = &p.fixed[factor.argument].a + (is_undoing && factor.target == LOSSY ? size * size : 0);
    Exact sum = {};
    for (u32 filled = factor.controls | factor.wanted << 8; filled; filled &= filled - 1) {
      const u32 apart = __ffs(filled) - 1, at = line ^ apart;
      sum = sum + (is_adjoint ? m[at * size + line].conj() : m[line * size + at]) * of_lane(value, threadIdx.x ^ apart);
    }
    return sum;
  }

  // Gauss-Jordan elimination with the largest pivots. A matrix that is nearly singular gives NaN.
  INLINE Exact inverse(Exact value) const {
    __shared__ Exact all[2][THREADS];
    Exact *left = all[0] + (threadIdx.x & -(size * size)), *right = left + THREADS, result = {double(line == column), 0};
    for (u32 step = 0; step < size; ++step) {
      left[place()] = value, right[place()] = result;
      __syncthreads();
      u32 pivot = step;
      double largest = 0;
      for (u32 at = step; at < size; ++at) {
        const Exact z = left[at * size + step];
        if (const double square = (z * z.conj()).re; square > largest) largest = square, pivot = at;
      }
      const Exact scale = left[pivot * size + step].conj() * (largest > 1e-6 ? 1 / largest : nan(""));
      const u32 from = line == pivot ? step : line;
      const Exact top = left[pivot * size + column] * scale, beside = right[pivot * size + column] * scale, lead = left[from * size + step];
      value = line == step ? top : left[from * size + column] - lead * top;
      result = line == step ? beside : right[from * size + column] - lead * beside;
      __syncthreads();
    }
    return result;
  }

  template <class Real>
  INLINE void store(u32 entry, u32 at, Exact value) const {
    if (!is_live) return;
    if (p.is_real) (&p.matrix<Real>(row, entry)->a)[at] = narrowed<Real>(value, entry).re;
    else (&p.matrix<Complex<Real>>(row, entry)->a)[at] = narrowed<Real>(value, entry);
  }

  // This thread's element of a matrix in memory.
  template <class Real>
  INLINE Exact load(const Real* from) const {
    return p.is_real ? Exact{from[place()], 0} : Exact{from[2 * place()], from[2 * place() + 1]};
  }
};

template <class Real>
INLINE void gates_blocks(const Batch& batch, const Angles& p, const Blocks& all) {
  const BlockElement own(batch, p, all);
  const bool inverts = all.inverts && own.block.undo_entry != own.block.entry;
  Exact value = {double(own.line == own.column), 0}, undoing = value;
  if (own.is_given()) {
    const Factor* parts = p.factors + own.first + 2 * own.place();
    value = {operand(batch, p, own.row, parts[0].argument), operand(batch, p, own.row, parts[1].argument)};
    if (inverts && parts[0].target != LOSSY) undoing = own.inverse(value).conj();
    if (inverts) own.store<Real>(own.block.undo_entry, own.column * own.size + own.line, undoing);
  } else {
    own.each_factor(false, [&](u32, const Factor& factor, Exact turn) {
      value = own.applied(factor, turn, value, false, false);
      if (inverts) undoing = own.applied(factor, turn, undoing, false, true);
    });
    if (inverts) own.store<Real>(own.block.undo_entry, own.place(), undoing);
  }
  own.store<Real>(own.block.entry, own.place(), value);
}
FOR_BOTH_REALS(gates_blocks, (PARAM Batch batch, PARAM Angles p, PARAM Blocks all), batch, p, all)

// The adjoint method, with the matrix's columns for the states. No block counts as shared here.
template <class Real>
INLINE void gates_block_slopes(const Batch& batch, const Angles& p, const Blocks& all) {
  __shared__ double partial[THREADS / 32];
  const BlockElement own(batch, p, all);
  const u32 place = all.sum_of_entry[own.block.entry];
  if (place == NONE) return;
  double* adjoints = p.adjoints + own.row * (p.factor_count + p.node_count);
  Exact gradient = own.load(static_cast<const Real*>(all.sums) + own.row * all.sum_count + place);
  if (own.is_given()) {
    if (own.is_live) adjoints[own.first + 2 * own.place()] = gradient.re, adjoints[own.first + 2 * own.place() + 1] = gradient.im;
    return;
  }
  Exact value = own.load(p.is_real ? &p.matrix<Real>(own.row, own.block.entry)->a : &p.matrix<Complex<Real>>(own.row, own.block.entry)->a.re);
  own.each_factor(true, [&](u32 at, const Factor& factor, Exact turn) {
    if (factor.kind != FIXED) {
      const Exact change = own.turned(factor, matrix_of(factor.kind, {0, factor.scale}, 0), value, {});
      const double slope = block_sum((gradient.conj() * change).re, own.size * own.size, partial);
      if (own.size > 4) __syncthreads();
      if (own.is_live && own.place() == 0) adjoints[at] = slope;
    }
    value = own.applied(factor, turn, value, true, true), gradient = own.applied(factor, turn, gradient, true, false);
  });
}
FOR_BOTH_REALS(gates_block_slopes, (PARAM Batch batch, PARAM Angles p, PARAM Blocks all), batch, p, all)
