// Shots from distributions, by way of a binary tree of their sums. Node 1 is the root, and the halves of node k are 2 k and
// 2 k + 1. Place 0 has the total. Each draw has a counter of its own, so no result depends on the shape of a launch.
#include "angles.cuh"
#include "random.cuh"

enum Output : u32 { MEANS, FREQUENCIES, COUNTS, SAMPLES };

struct DrawnTerm {
  double coefficient;
  u64 mask, distribution;
};

struct Draws {
  const void* input;  // of a launch for the tree: the probabilities, or else the sums of the last launch
  double* sums;
  double* tree;  // a node has the sum of its first half or, where shots are split, that half's share
  u64* items;    // each distribution has room for its outcomes' counts, or for the outcomes of its shots
  const u64* seeds;  // of each row of the source; without them, rows differ by their number
  const u32* columns;
  const u32* starts;
  const DrawnTerm* terms;
  u64 seed, first_row, shots;
  u64 width;  // of a row's result
  double negligible;
  u32 group, distributions, bits, level;
  u32 splits, output, column_count, lane_bits;

  // `own` counts the distributions of the batch.
  INLINE u64 key(const Batch& batch, u64 own) const {
    const u64 row = batch.first_row + own / distributions;
    return philox(seeds ? seeds[row] : seed, seeds ? 0 : first_row + row, u64(group) << 32 | own % distributions).x;
  }

  INLINE bool is_bad(u64 own) const { return !(tree[own << bits] > 0 && isfinite(tree[own << bits])); }
};
static_assert(sizeof(Draws) == 136);

INLINE u64 thread_number() { return u64(blockIdx.x) * THREADS + threadIdx.x; }

// A thread makes up to four levels above 2^level values of each distribution.
template <class Real>
INLINE void gates_tree(const Batch& batch, const Draws& p) {
  const u32 levels = min(p.level, 4u), rest = p.level - levels;
  const u64 at = thread_number(), own = at >> rest, root = (at & ((1ull << rest) - 1)) | 1ull << rest;
  if (own >= batch.rows * p.distributions) return;
  double v[16], *tree = p.tree + (own << p.bits);
#pragma unroll
  for (u32 j = 0; j < 16; ++j)
    if (j >> levels == 0) v[j] = p.level == p.bits ? static_cast<const Real*>(p.input)[at << levels | j] : static_cast<const double*>(p.input)[at << levels | j];
#pragma unroll
  for (int height = 3; height >= 0; --height)
#pragma unroll
    for (u32 j = 0; j < 8; ++j)
      if (height < levels && j >> height == 0) {
        const double left = v[2 * j] < p.negligible * v[2 * j + 1] ? 0 : v[2 * j];
        const double right = v[2 * j + 1] < p.negligible * v[2 * j] ? 0 : v[2 * j + 1];
        v[j] = left + right;
        tree[root << height | j] = p.splits ? left / v[j] : right > 0 ? left : INFINITY;
      }
  (rest ? p.sums[at] : tree[0]) = v[0];
}
FOR_BOTH_REALS(gates_tree, (PARAM Batch batch, PARAM Draws p), batch, p)

// A thread takes one shot. Counts must have been zeroed.
template <class Real>
INLINE void gates_shots(const Batch& batch, const Draws& p) {
  const u64 own = thread_number() / p.shots, shot = thread_number() - own * p.shots;
  if (own >= batch.rows * p.distributions) return;
  const double* tree = p.tree + (own << p.bits);
  double u = uniform(philox(p.key(batch, own), shot, 0).x) * tree[0];
  u64 node = 1;
  while (node >> p.bits == 0) {
    const double left = tree[node];
    node = 2 * node + (u >= left), u -= u >= left ? left : 0;
  }
  const u64 outcome = node ^ 1ull << p.bits;
  if (p.output == SAMPLES) static_cast<i64*>(batch.output)[thread_number()] = p.is_bad(own) ? -1 : i64(outcome);
  else if (p.output == MEANS) p.items[own << p.bits | shot] = outcome;
  else atomicAdd(p.items + (own << p.bits | outcome), 1ull);
}
FOR_BOTH_REALS(gates_shots, (PARAM Batch batch, PARAM Draws p), batch, p)

// A thread takes one node of a level. Its shots stand in the place of its first outcome.
template <class Real>
INLINE void gates_split(const Batch& batch, const Draws& p) {
  const u64 own = thread_number() >> p.level, node = (thread_number() & ((1ull << p.level) - 1)) | 1ull << p.level;
  if (own >= batch.rows * p.distributions) return;
  u64* counts = p.items + (thread_number() << (p.bits - p.level));
  const u64 shots = p.level ? counts[0] : p.shots, left = shots ? binomial(p.key(batch, own), node, shots, p.tree[own << p.bits | node]) : 0;
  counts[0] = left, counts[1ull << (p.bits - p.level - 1)] = shots - left;
}
FOR_BOTH_REALS(gates_split, (PARAM Batch batch, PARAM Draws p), batch, p)

template <class Real>
INLINE void gates_outcomes(const Batch& batch, const Draws& p) {
  const u64 at = thread_number(), row = at >> p.bits;
  if (row >= batch.rows) return;
  if (p.output == COUNTS) static_cast<i64*>(batch.output)[at] = p.is_bad(row) ? -1 : i64(p.items[at]);
  else static_cast<Real*>(batch.output)[at] = p.is_bad(row) ? nan("") : double(p.items[at]) / p.shots;
}
FOR_BOTH_REALS(gates_outcomes, (PARAM Batch batch, PARAM Draws p), batch, p)

// A few lanes add the group's terms to one observable of one row.
template <class Real>
INLINE void gates_means(const Batch& batch, const Draws& p) {
  __shared__ double partial[THREADS / 32];
  const u32 lanes = 1 << p.lane_bits, lane = threadIdx.x & (lanes - 1), column = (thread_number() >> p.lane_bits) % p.column_count;
  const u64 row = (thread_number() >> p.lane_bits) / p.column_count, count = p.splits ? 1ull << p.bits : p.shots;
  double sum = 0;
  for (u32 at = p.starts[column]; row < batch.rows && at < p.starts[column + 1]; ++at) {
    const DrawnTerm term = p.terms[at];
    const u64 own = row * p.distributions + term.distribution, *items = p.items + (own << p.bits);
    i64 even = 0;
    for (u64 item = lane; item < count; item += lanes) {
      const i64 shots = p.splits ? items[item] : 1;
      even += __popcll((p.splits ? item : items[item]) & term.mask) & 1 ? -shots : shots;
    }
    sum += p.is_bad(own) ? nan("") : term.coefficient * even;
  }
  sum = block_sum(sum, lanes, partial);
  if (row < batch.rows && lane == 0) static_cast<Real*>(batch.output)[row * p.width + p.columns[column]] += sum / p.shots;
}
FOR_BOTH_REALS(gates_means, (PARAM Batch batch, PARAM Draws p), batch, p)
