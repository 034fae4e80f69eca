// The matrices of a circuit's dense blocks, in double, and back from their gradients to those of their factors.
// A thread takes four elements of one row's matrix, column by column. A column lies in one warp, and goes through the factors
// as a small state.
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

struct Four {
  Exact of[4];
};

// All threads of a thread block work on the same block of the circuit.
struct BlockShare {
  const Batch& batch;
  const Angles& p;
  Block block;
  u64 row;
  bool is_live;
  u32 bits, size, lanes, lane, first, end;

  INLINE BlockShare(const Batch& batch, const Angles& p, const Blocks& all)
      : batch(batch), p(p), bits(all.bits), size(1 << bits), lanes(size * size / 4), lane(threadIdx.x & (lanes - 1)) {
    const u32 rows = 4 * THREADS >> 2 * bits, groups = (batch.rows + rows - 1) / rows, own = blockIdx.x - all.shared;
    const bool is_shared = blockIdx.x < all.shared;
    block = all.blocks[is_shared ? blockIdx.x : all.shared + own / groups];
    row = (is_shared ? 0 : own % groups * rows) + (4 * threadIdx.x >> 2 * bits);
    is_live = row < (is_shared ? 1 : batch.rows), row = min(row, batch.rows - 1);
    first = p.factor_starts[block.entry], end = p.factor_starts[block.entry + 1];
  }

  INLINE bool is_given() const { return p.factors[first].kind == NUMBER; }

  INLINE u32 line(int k) const { return (4 * lane + k) & (size - 1); }

  INLINE u32 column(int k) const { return (4 * lane + k) >> bits; }

  INLINE u32 place(int k) const { return line(k) << bits | column(k); }

  INLINE Four identity() const {
    Four values;
    EACH(k, 4) values.of[k] = {double(line(k) == column(k)), 0};
    return values;
  }

  // Calls `use(place, factor, its cosine and sine)` for each, forward or in reverse. A matrix's lanes share the sines.
  template <class Use>
  INLINE void each_factor(bool is_reversed, Use use) const {
    const u32 sharing = min(lanes, 32u);
    const auto nth = [&](u32 count) { return is_reversed ? end - 1 - count : first + count; };
    for (u32 done = 0; done < end - first; done += sharing) {
      const u32 count = min(sharing, end - first - done);
      const Factor own = p.factors[nth(done + min(lane % 32, count - 1))];
      const Exact turn = own.kind == FIXED ? Exact{} : turn_of(batch, p, row, own);
      _Pragma("unroll 1") for (u32 at = 0; at < count; ++at)
        use(nth(done + at), p.factors[nth(done + at)], of_lane(turn, (threadIdx.x & -sharing) + at));
    }
  }

  // `m` times each column, on the factor's bit, which pairs a thread's elements so far APART or else two threads.
  template <int APART>
  INLINE Four turned(const Factor& factor, const Matrix<Exact>& m, const Four& values, Four otherwise) const {
    EACH(k, 4) {
      const Exact other = APART ? values.of[k ^ APART] : of_lane(values.of[k], threadIdx.x ^ 1 << (factor.target - 2));
      const bool is_one = APART ? k & APART : lane >> (factor.target - 2) & 1;
      if ((line(k) & factor.controls) == factor.wanted) otherwise.of[k] = (is_one ? m.d : m.a) * values.of[k] + (is_one ? m.c : m.b) * other;
    }
    return otherwise;
  }

  // Where the factor's controls are not met, it is `otherwise`.
  INLINE Four turned(const Factor& factor, const Matrix<Exact>& m, const Four& values, const Four& otherwise) const {
    if (factor.target == 0) return turned<1>(factor, m, values, otherwise);
    return factor.target == 1 ? turned<2>(factor, m, values, otherwise) : turned<0>(factor, m, values, otherwise);
  }

  // With `is_undoing`, a fixed factor gives way to the one whose adjoint undoes it.
  INLINE Four applied(const Factor& factor, Exact turn, const Four& values, bool is_adjoint, bool is_undoing) const {
    if (factor.kind != FIXED) return turned(factor, matrix_of(factor.kind, is_adjoint ? turn.conj() : turn), values, values);
    const Exact* m = &p.fixed[factor.argument].a + (is_undoing && factor.target == LOSSY ? size * size : 0);
    Four sums = {};
    _Pragma("unroll 1") for (u32 filled = factor.controls | factor.wanted << 8, far = 0; filled; filled >>= 4, ++far) {
      Four others = values;
      if (far) EACH(k, 4) others.of[k] = of_lane(values.of[k], threadIdx.x ^ far);
      EACH(near, 4) if (filled >> near & 1) EACH(k, 4) {
        const u32 at = line(k) ^ (4 * far | near);
        const Exact z = is_adjoint ? m[at << bits | line(k)].conj() : m[line(k) << bits | at];
        sums.of[k] = plus_product(sums.of[k], z, others.of[k ^ near]);
      }
    }
    return sums;
  }

  // Gauss-Jordan elimination with the largest pivots. A matrix that is nearly singular gives NaN.
  INLINE Four inverse(Four values) const {
    __shared__ Exact all[2][4 * THREADS];
    Exact *left = all[0] + 4 * (threadIdx.x - lane), *right = left + 4 * THREADS;
    Four results = identity();
    for (u32 step = 0; step < size; ++step) {
      EACH(k, 4) left[place(k)] = values.of[k], right[place(k)] = results.of[k];
      __syncthreads();
      u32 pivot = step;
      double largest = 0;
      _Pragma("unroll 1") for (u32 at = step; at < size; ++at) {
        const Exact z = left[at * size + step];
        if (const double square = (z * z.conj()).re; square > largest) largest = square, pivot = at;
      }
      const Exact scale = left[pivot * size + step].conj() * (largest > 1e-6 ? 1 / largest : nan(""));
      EACH(k, 4) {
        const u32 from = line(k) == pivot ? step : line(k), at = column(k);
        const Exact top = left[pivot * size + at] * scale, beside = right[pivot * size + at] * scale, lead = left[from * size + step];
        values.of[k] = line(k) == step ? top : left[from * size + at] - lead * top;
        results.of[k] = line(k) == step ? beside : right[from * size + at] - lead * beside;
      }
      __syncthreads();
    }
    return results;
  }

  template <class Real>
  INLINE void store(u32 entry, const Four& values, bool as_adjoint) const {
    if (is_live) EACH(k, 4) {
      const auto z = narrowed<Real>(as_adjoint ? values.of[k].conj() : values.of[k], entry);
      const u32 at = as_adjoint ? 4 * lane + k : place(k);
      if (p.is_real) (&p.matrix<Real>(row, entry)->a)[at] = z.re;
      else (&p.matrix<Complex<Real>>(row, entry)->a)[at] = z;
    }
  }

  // This thread's elements of a matrix in memory.
  template <class Real>
  INLINE Four load(const Real* from) const {
    Four values;
    EACH(k, 4) values.of[k] = p.is_real ? Exact{from[place(k)], 0} : Exact{from[2 * place(k)], from[2 * place(k) + 1]};
    return values;
  }
};

template <class Real>
INLINE void gates_blocks(const Batch& batch, const Angles& p, const Blocks& all) {
  const BlockShare own(batch, p, all);
  const bool inverts = all.inverts && own.block.undo_entry != own.block.entry;
  Four values = own.identity(), undoing = values;
  if (own.is_given()) {
    const Factor* parts = p.factors + own.first;
    EACH(k, 4) values.of[k] = {operand(batch, p, own.row, parts[2 * own.place(k)].argument), operand(batch, p, own.row, parts[2 * own.place(k) + 1].argument)};
    if (inverts && parts[0].target != LOSSY) undoing = own.inverse(values);
  } else {
    own.each_factor(false, [&](u32, const Factor& factor, Exact turn) {
      values = own.applied(factor, turn, values, false, false);
      if (inverts) undoing = own.applied(factor, turn, undoing, false, true);
    });
  }
  if (inverts) own.store<Real>(own.block.undo_entry, undoing, own.is_given());
  own.store<Real>(own.block.entry, values, false);
}
FOR_BOTH_REALS(gates_blocks, (PARAM Batch batch, PARAM Angles p, PARAM Blocks all), batch, p, all)

// The adjoint method, with the matrix's columns for the states. No block counts as shared here.
template <class Real>
INLINE void gates_block_slopes(const Batch& batch, const Angles& p, const Blocks& all) {
  __shared__ double partial[THREADS / 32];
  const BlockShare own(batch, p, all);
  const u32 place = all.sum_of_entry[own.block.entry];
  if (place == NONE) return;
  double* adjoints = p.adjoints + own.row * (p.factor_count + p.node_count);
  Four gradients = own.load(static_cast<const Real*>(all.sums) + own.row * all.sum_count + place);
  if (own.is_given()) {
    if (own.is_live) EACH(k, 4) adjoints[own.first + 2 * own.place(k)] = gradients.of[k].re, adjoints[own.first + 2 * own.place(k) + 1] = gradients.of[k].im;
    return;
  }
  Four values = own.load(p.is_real ? &p.matrix<Real>(own.row, own.block.entry)->a : &p.matrix<Complex<Real>>(own.row, own.block.entry)->a.re);
  own.each_factor(true, [&](u32 at, const Factor& factor, Exact turn) {
    if (factor.kind != FIXED) {
      const Four changes = own.turned(factor, matrix_of(factor.kind, {0, factor.scale}, 0), values, {});
      double slope = 0;
      EACH(k, 4) slope += (gradients.of[k].conj() * changes.of[k]).re;
      slope = block_sum(slope, own.lanes, partial);
      if (own.lanes > 32) __syncthreads();
      if (own.is_live && own.lane == 0) adjoints[at] = slope;
    }
    if (at > own.first) values = own.applied(factor, turn, values, true, true), gradients = own.applied(factor, turn, gradients, true, false);
  });
}
FOR_BOTH_REALS(gates_block_slopes, (PARAM Batch batch, PARAM Angles p, PARAM Blocks all), batch, p, all)
