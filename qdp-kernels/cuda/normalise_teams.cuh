// Rows too long for a cluster, of dense `Work`. The blocks of a team all run at once, take turns at a row's tiles,
// and meet through memory. A thread has 128 bytes of each tile. What is read only once is marked so, which leaves
// the L2 cache to what is not.
#pragma once

#include <type_traits>

#include "normalise.cuh"
#include "sums.cuh"

// Sums over a team. A block may send one more before it takes the last. Rounds take turns at four sets of slots,
// and a sum's sign bit, which is otherwise unused, tells this round's value from that of four rounds ago.
template <int FIRST_SET>
struct TeamSum {
  static constexpr u64 SIGN = 1ull << 63;

  INLINE static u64 tag(u32 round) { return round & 4 ? 0 : SIGN; }
  INLINE static volatile u64* slots(const Normalise& p, u32 round) { return p.exchange + (FIRST_SET + round % 4) * gridDim.x; }

  INLINE static void send(const Normalise& p, u32 round, double own) {
    __shared__ double partial[2][THREADS / 32];
    own = block_sum(own, THREADS, partial[round % 2]);
    if (threadIdx.x == 0) slots(p, round)[blockIdx.x] = (__double_as_longlong(own) & ~SIGN) | tag(round);
  }

  INLINE static double take(const Normalise& p, u32 round) {
    __shared__ double partial[2][THREADS / 32];
    double sum = 0;
    for (u32 member = threadIdx.x; member < p.team; member += THREADS) {
      u64 bits;
      do bits = slots(p, round)[blockIdx.x / p.team * p.team + member];
      while ((bits & SIGN) != tag(round));
      sum += __longlong_as_double(bits & ~SIGN);
    }
    return block_sum(sum, THREADS, partial[round % 2]);
  }
};

// A block's place in its team. Its own tiles of a row are numbered from zero.
template <class Work, class Real, int PARTS>
struct Member {
  static constexpr int AMPLITUDES = Unit<Real>::AMPLITUDES, COUNT = 128 / (AMPLITUDES * PARTS * sizeof(Work));
  static constexpr int STEP = THREADS * AMPLITUDES, TILE = STEP * COUNT;
  using Part = Held<Work, Real, PARTS, COUNT>;
  using Single = Held<Work, Real, PARTS, 1>;
  using Pack = typename Part::Pack;
  using Word = std::conditional_t<sizeof(Pack) == 8, uint2, uint4>;
  static constexpr int WORDS = sizeof(Pack) / sizeof(Word);
  const Batch& batch;
  const Normalise& p;
  const u32 number = blockIdx.x % p.team;
  u32 boosted_rows = 0;

  INLINE u32 first_row() const { return blockIdx.x / p.team; }
  INLINE u32 row_step() const { return gridDim.x / p.team; }
  INLINE int tiles() const { return (u32((1ull << batch.qubits) / TILE) - number + p.team - 1) / p.team; }
  INLINE int column(int tile) const { return (tile * p.team + number) * TILE + threadIdx.x * AMPLITUDES; }
  INLINE int given(int tile) const { return int(batch.width) - column(tile); }

  INLINE const Word* input(u32 row, int column) const {
    return reinterpret_cast<const Word*>(batch.input + row * batch.row_stride + i64(column) * (PARTS * sizeof(Work)));
  }

  // Calls `use(word of the thread, its place from the first, whether the row has it)`. Most tiles need no checks.
  template <class Use>
  INLINE void each_word(int tile, Use use) const {
    const auto each = [&](int left) {
#pragma unroll
      for (int at = 0; at < COUNT * WORDS; ++at) use(at, at / WORDS * THREADS * WORDS + at % WORDS, left > at / WORDS * STEP);
    };
    if (column(tile) - threadIdx.x * AMPLITUDES + TILE <= u32(batch.width)) each(TILE);
    else each(given(tile));
  }

  template <bool IS_LAST>
  INLINE void load(Part& part, u32 row, int tile) const {
    const Word* from = input(row, column(tile));
    each_word(tile, [&](int at, int place, bool is_given) {
      const Word word = !is_given ? Word{} : IS_LAST ? __ldcs(from + place) : __ldcg(from + place);
      memcpy(reinterpret_cast<char*>(part.units) + at * sizeof(Word), &word, sizeof(Word));
    });
  }

  // Starts to copy a tile to shared memory, where `to` is the thread's first unit.
  INLINE void stash(Pack* to, u32 row, int tile) const {
    const Word* from = input(row, column(tile));
    each_word(tile, [&](int, int place, bool is_given) {
#if __CUDA_ARCH__ >= 800
      asm volatile("{ .reg .b64 once; createpolicy.fractional.L2::evict_first.b64 once, 1.0;"
                   "cp.async.ca.shared.global.L2::cache_hint [%0], [%1], %2, %3, once; }"
                   :
                   : "r"(u32(__cvta_generic_to_shared(reinterpret_cast<Word*>(to) + place))), "l"(from + place),
                     "n"(sizeof(Word)), "r"(u32(is_given ? sizeof(Word) : 0))
                   : "memory");
#else
      reinterpret_cast<Word*>(to)[place] = is_given ? __ldcs(from + place) : Word{};
#endif
    });
  }

  // It keeps the memory busy while the team meets.
  INLINE void prefetch(u32 row, int tile) const {
    const int own = (tile * p.team + number) * TILE + threadIdx.x * (TILE / THREADS);
    if (row < batch.rows && own < batch.width) asm volatile("prefetch.global.L2 [%0];" ::"l"(input(row, own)));
  }

  INLINE static double add_squares(const Part& part, double sum) {
#pragma unroll
    for (int j = 0; j < COUNT; ++j) sum = part.add_squares(j, sum);
    return sum;
  }

  INLINE Complex<Real>* output(u32 row, int tile) const {
    return static_cast<Complex<Real>*>(batch.output) + (u64(row) << batch.qubits) + column(tile);
  }

  INLINE void write(const Part& part, u32 row, int tile, Work scale, Complex<Real> pad) const {
#pragma unroll
    for (int j = 0; j < COUNT; ++j) store(output(row, tile) + j * STEP, part.scaled(j, given(tile) - j * STEP, scale, pad));
  }

  // A row that needs a boost is rare. It is read twice more, a unit at a time.
  INLINE void write_boosted(u32 row, Norm<Work>& norm) {
    const auto each_unit = [&](auto use) {
      _Pragma("unroll 1") for (int at = 0; at < tiles() * COUNT; ++at) {
        const int tile = at / COUNT, offset = at % COUNT * STEP;
        Single unit = {};
        if (given(tile) > offset) unit.units[0] = *reinterpret_cast<const Pack*>(input(row, column(tile) + offset));
        unit.multiply(0, norm.boost);
        use(unit, output(row, tile) + offset, given(tile) - offset);
      }
    };
    double sum = 0;
    each_unit([&](const auto& unit, Complex<Real>*, int) { sum = unit.add_squares(0, sum); });
    TeamSum<4>::send(p, boosted_rows, sum);
    norm.set(batch, p, TeamSum<4>::take(p, boosted_rows++));
    const Work scale = norm.scale(p);
    each_unit([&](const auto& unit, Complex<Real>* out, int left) { store(out, unit.scaled(0, left, scale, norm.template pad<Real>(p, scale))); });
  }

  // Waits for a row's sum. Unless the row is unusual, `write_held(scale, pad)` stores what the block holds of it.
  template <class Write>
  INLINE void finish(u32 row, u32 round, Write write_held) {
    Norm<Work> norm;
    norm.set(batch, p, TeamSum<0>::take(p, round));
    const bool is_boosted = norm.needs_boost();
    if (is_boosted) write_boosted(row, norm);
    if (threadIdx.x == 0 && number == 0) {
      norm.check(batch, p, row);
      if (p.checked && row + 1 == batch.rows) __threadfence_system(), *static_cast<volatile u64*>(p.checked) = 1;
    }
    const Work scale = norm.scale(p);
    if (!is_boosted) write_held(scale, norm.template pad<Real>(p, scale));
  }
};

// A block has one tile of each row. It sums the next row before it stores this one, and so never waits for its team.
template <class Work, class Real, int PARTS>
INLINE void normalise_ahead(const Batch& batch, const Normalise& p) {
  Member<Work, Real, PARTS> member{batch, p};
  typename decltype(member)::Part held = {}, next = {};
  for (u32 row = member.first_row(), round = 0; row < batch.rows + member.row_step(); row += member.row_step(), ++round) {
    if (row < batch.rows) {
      member.prefetch(row + member.row_step(), 0);
      member.template load<true>(next, row, 0);
      TeamSum<0>::send(p, round, member.add_squares(next, 0));
    }
    const u32 last = row - member.row_step();
    if (round) member.finish(last, round - 1, [&](Work scale, Complex<Real> pad) { member.write(held, last, 0, scale, pad); });
    held = next;
  }
}

// A row is spread over the whole chip. A block has its first tiles in registers and the next in shared memory. It
// reads any others twice, and soon enough to find them in L2.
template <class Work, class Real, int PARTS>
INLINE void normalise_spread(const Batch& batch, const Normalise& p) {
  constexpr int HELD = 3;
  extern __shared__ __align__(16) char shared[];
  using Own = Member<Work, Real, PARTS>;
  Own member{batch, p};
  const int tiles = member.tiles(), kept = min(tiles, HELD + int(p.stashed));
  const auto stash = [&](int tile) { return reinterpret_cast<typename Own::Pack*>(shared) + (tile - HELD) * Own::COUNT * THREADS + threadIdx.x; };
  for (u32 row = member.first_row(), round = 0; row < batch.rows; row += member.row_step(), ++round) {
    typename Own::Part held[HELD];
    double sum = 0;
    _Pragma("unroll 1") for (int tile = HELD; tile < kept; ++tile) member.stash(stash(tile), row, tile);
    _Pragma("unroll 1") for (int tile = kept; tile < tiles; ++tile) {
      member.template load<false>(held[0], row, tile);
      sum = member.add_squares(held[0], sum);
    }
    // A tile past the row's end is zeros.
#pragma unroll
    for (int tile = 0; tile < HELD; ++tile) member.template load<true>(held[tile], row, tile);
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    _Pragma("unroll 4") for (int at = 0; at < (kept - HELD) * Own::COUNT; ++at)
      sum = typename Own::Single{{stash(HELD)[at * THREADS]}}.add_squares(0, sum);
    if (tiles <= kept) member.prefetch(row + member.row_step(), HELD % tiles);
#pragma unroll
    for (int tile = 0; tile < HELD; ++tile) sum = member.add_squares(held[tile], sum);
    TeamSum<0>::send(p, round, sum);

    member.finish(row, round, [&](Work scale, Complex<Real> pad) {
      _Pragma("unroll 1") for (int tile = 0, next = tiles - 1;; tile = next--) {
        member.write(held[0], row, tile, scale, pad);
        if (next < HELD) break;
        if (next >= kept) member.template load<true>(held[0], row, next);
        else _Pragma("unroll") for (int j = 0; j < Own::COUNT; ++j) held[0].units[j] = stash(next)[j * THREADS];
      }
#pragma unroll
      for (int tile = 1; tile < HELD; ++tile)
        if (tile < tiles) member.write(held[tile], row, tile, scale, pad);
    });
  }
}
