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

// A term's sign is the same at all held amplitudes but for its class, so one transform sums all terms.
template <class T>
INLINE void phases(T& t, const Stage& stage) {
  using Turn = typename Turns<typename T::Real>::Turn;
  if constexpr (T::BACKWARD) {
    typename T::Real weights[HELD];
    EACH(j, HELD) weights[j] = t.g[j].im * t.z[j].re - t.g[j].re * t.z[j].im;
    transform<0>(weights);
    t.each_parity(stage, [&](int j, Parity term, u32 odd) {
      if (term.sum != NONE) t.add_up(term.sum, flipped(weights[j], odd));
    });
  }
  const Turn* own = static_cast<const Turn*>(t.angles.turns) + t.row * t.angles.term_count;
  Turn turns[HELD] = {};
  t.each_parity(stage, [&](int j, Parity term, u32 odd) { turns[j] += flipped(__ldg(own + term.index), odd ^ T::BACKWARD); });
  transform<0>(turns);
  EACH(j, HELD) {
    const auto factor = rotation(turns[j]);
    t.z[j] = t.z[j] * factor;
    if constexpr (T::BACKWARD) t.g[j] = t.g[j] * factor;
  }
}

// What a stage multiplies the held Pauli coefficients of a mixed state by.
template <class Real>
union Factors {
  static constexpr int WORDS = HELD * sizeof(Real) / 16;
  Real of[HELD];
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
  return t.pass.factor_tables + (tile * (Factors<typename T::Real>::WORDS * BLOCK<typename T::Z>) + threadIdx.x);
}

template <class T>
INLINE bool has_table(const T& t, const Header& header) { return T::IS_REAL && header.flags & TABLE && t.pass.factor_tables; }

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

// `signs` are those of `own_signs`.
template <class T>
INLINE void diagonal(T& t, const Stage& stage, const Header& header, u32 signs) {
  const bool is_tabled = has_table(t, header);
  if (header.flags & SIGNS && !is_tabled) negate(t, signs);
  if (!header.parity_count && !is_tabled) return;
  if constexpr (T::IS_REAL) {
    Factors<typename T::Real> factors;
    if (is_tabled) EACH(k, factors.WORDS) factors.words[k] = __ldg(in_table(t, stage) + k * BLOCK<typename T::Z>);
    else factors = shrinks(t, stage, header.parity_count);
    EACH(j, HELD) {
      t.z[j] *= T::BACKWARD ? reciprocal(factors.of[j]) : factors.of[j];
      if constexpr (T::BACKWARD) t.g[j] *= factors.of[j];
    }
  } else {
    phases(t, stage);
  }
}

// The factors and signs are the same for all rows. Here a block takes one tile of one of the pass's stages.
template <class Real>
INLINE void gates_factors(const Batch& batch, const Angles& angles, const Pass& pass) {
  static_assert(BLOCK<Real> == THREADS);
  Thread<Real, false> t(batch, angles, pass, nullptr);
  const Stage& stage = pass.stages[blockIdx.x / (pass.last_tile + 1)];
  const Header header = fetch(&stage.header);
  t.locate(stage, header);
  auto factors = shrinks(t, stage, header.parity_count);
  const u32 signs = signs_of(t, stage);
  EACH(j, HELD) factors.of[j] = negated(factors.of[j], signs << (31 - j));
  EACH(k, factors.WORDS) in_table(t, stage)[k * THREADS] = factors.words[k];
}

}  // namespace gates
