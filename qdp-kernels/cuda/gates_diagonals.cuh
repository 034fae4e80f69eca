// What a stage does first: signs, phases, and the factors of noise. `T` is a `Thread`.
#pragma once

#include "gates_thread.cuh"

namespace gates {

// Bit j tells whether the stage's signs negate held amplitude j.
template <class T>
INLINE u32 signs_of(const T& t, const Stage& stage) {
  const Lists lists = fetch(&stage.lists);
  const u32 thread = threadIdx.x & ((1 << (min(t.pass.qubits, T::BITS) - SLOTS)) - 1);
  u32 odd = lists.sign_table == NONE ? 0 : __ldg(t.pass.sign_tables + lists.sign_table + thread), all = ~0u;
  _Pragma("unroll 1") for (u32 at = lists.signs[0]; at < lists.signs[1]; ++at) {
    const Parity control = t.parity_at(at);
    all &= t.met(control);
    if (control.sum) odd ^= all, all = ~0u;
  }
  return odd;
}

template <class T>
INLINE void negate(T& t, u32 signs) {
  EACH(j, HELD) {
    t.z[j] = negated(t.z[j], signs << (31 - j));
    if constexpr (T::BACKWARD) t.g[j] = negated(t.g[j], signs << (31 - j));
  }
}

// A term's sign is the same at all held amplitudes but for its class, so one transform gives the sums of all terms.
template <class T>
INLINE void term_sums(const T& t, const Stage& stage) {
  typename T::Real weights[HELD];
  EACH(j, HELD) weights[j] = t.g[j].im * t.z[j].re - t.g[j].re * t.z[j].im;
  transform<0>(weights);
  t.each_parity(stage, [&](int j, Parity term, u32 odd) {
    if (term.sum != NONE) t.add_up(term.sum, flipped(weights[j], odd));
  });
}

// Calls `use(j, the phase of held amplitude j)`.
template <class T, class Use>
INLINE void each_phase(const T& t, const Stage& stage, Use use) {
  using Turn = typename Turns<typename T::Real>::Turn;
  const Turn* own = static_cast<const Turn*>(t.angles.turns) + t.row * t.angles.term_count;
  Turn turns[HELD] = {};
  t.each_parity(stage, [&](int j, Parity term, u32 odd) { turns[j] += flipped(__ldg(own + term.index), odd); });
  transform<0>(turns);
  EACH(j, HELD) use(j, rotation(turns[j]));
}

// What a stage multiplies the held amplitudes by.
template <class Z>
union Factors {
  static constexpr int WORDS = HELD * sizeof(Z) / 16;
  Z of[HELD];
  uint4 words[WORDS];
};

// The product of the shrinks. Each acts unless its controls are met.
template <class T>
INLINE Factors<typename T::Real> shrinks(const T& t, const Stage& stage, u32 count) {
  Factors<typename T::Real> factors;
  EACH(j, HELD) factors.of[j] = 1;
  u32 all = ~0u;
  _Pragma("unroll 1") for (u32 at = __ldg(&stage.lists.first_parity), end = at + count; at < end; ++at) {
    const Parity control = t.parity_at(at);
    all &= t.met(control);
    if (control.sum == NONE) continue;
    const auto factor = __ldg(&static_cast<const Matrix<typename T::Real>*>(t.angles.matrices)[control.sum].a);
    EACH(j, HELD) if (!(all >> j & 1)) factors.of[j] *= factor;
    all = ~0u;
  }
  return factors;
}

// Where the first word of the thread's factors is. The others follow at steps of a block.
template <class T>
INLINE uint4* in_table(const T& t, const Stage& stage) {
  const u32 tile = __ldg(&stage.factor_table) * (t.pass.last_tile + 1) + t.tile_number;
  return t.pass.factor_tables + (tile * (Factors<typename T::Z>::WORDS * BLOCK<typename T::Z>) + threadIdx.x);
}

template <class T>
INLINE bool has_table(const T& t, const Header& header) { return header.flags & TABLE && t.pass.factor_tables; }

// The signs that are in no table of factors.
template <class T>
INLINE u32 own_signs(const T& t, const Stage& stage, const Header& header) {
  return header.flags & SIGNS && !has_table(t, header) ? signs_of(t, stage) : 0;
}

INLINE double reciprocal(double x) { return 1 / x; }
INLINE float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// The multiply-adds are spelled out, so that a factor from a table gives the same bits.
template <class Real>
INLINE Complex<Real> turned(Complex<Real> z, Complex<Real> by) { return {fma(z.re, by.re, -(z.im * by.im)), fma(z.re, by.im, z.im * by.re)}; }

// `signs` are those of `own_signs`.
template <class T>
INLINE void diagonal(T& t, const Stage& stage, const Header& header, u32 signs) {
  const bool is_tabled = has_table(t, header);
  if (header.flags & SIGNS && !is_tabled) negate(t, signs);
  if (!header.parity_count && !is_tabled) return;
  Factors<typename T::Z> factors;
  const auto look_up = [&] { EACH(k, factors.WORDS) factors.words[k] = __ldg(in_table(t, stage) + k * BLOCK<typename T::Z>); };
  if constexpr (T::IS_REAL) {
    if (is_tabled) look_up();
    else factors = shrinks(t, stage, header.parity_count);
    EACH(j, HELD) {
      t.z[j] *= T::BACKWARD ? reciprocal(factors.of[j]) : factors.of[j];
      if constexpr (T::BACKWARD) t.g[j] *= factors.of[j];
    }
  } else {
    const auto turn = [&](int j, typename T::Z by) {
      t.z[j] = turned(t.z[j], T::BACKWARD ? by.conj() : by);
      if constexpr (T::BACKWARD) t.g[j] = turned(t.g[j], by.conj());
    };
    if constexpr (T::BACKWARD) term_sums(t, stage);
    if (!is_tabled) return each_phase(t, stage, turn);
    look_up();
    EACH(j, HELD) turn(j, factors.of[j]);
  }
}

// A block takes one tile of one of the pass's stages, whose factors and signs are the same for all rows.
template <class T>
INLINE void fill_table(T t) {
  const Stage& stage = t.pass.stages[blockIdx.x / (t.pass.last_tile + 1)];
  const Header header = fetch(&stage.header);
  t.locate(stage, header);
  Factors<typename T::Z> factors;
  if constexpr (T::IS_REAL) factors = shrinks(t, stage, header.parity_count);
  else each_phase(t, stage, [&](int j, typename T::Z phase) { factors.of[j] = phase; });
  const u32 signs = signs_of(t, stage);
  EACH(j, HELD) factors.of[j] = negated(factors.of[j], signs << (31 - j));
  EACH(k, factors.WORDS) in_table(t, stage)[k * BLOCK<typename T::Z>] = factors.words[k];
}

template <class Real>
INLINE void gates_factors(const Batch& batch, const Angles& angles, const Pass& pass) {
  if (angles.is_real) fill_table(Thread<Real, false>(batch, angles, pass, nullptr));
  else fill_table(Thread<Complex<Real>, false>(batch, angles, pass, nullptr));
}

}  // namespace gates
