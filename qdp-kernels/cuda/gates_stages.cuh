// The stages of a pass that hold one-qubit gates, diagonal gates or words. `T` is a `Thread`.
#pragma once

#include "gates_thread.cuh"

namespace gates {

template <class T>
INLINE void start(T& t, const Stage& stage, const Header& header) {
  auto& z = t.z;
  z[0] = Amplitude<typename T::Z>::of(static_cast<const typename T::Real*>(t.angles.scales)[t.row], 0);
  for (u32 at = stage.lists.first_parity, end = at + header.parity_count; at < end; ++at) {
    const Parity qubit = t.parity_at(at);
    z[0] = z[0] * (&t.matrix(qubit.index)->a)[2 * parity(qubit.mask & t.position())];
  }
  const BySlot gates = fetch(&stage.gates);
  EACH(slot, SLOTS) {
    const auto m = fetch(t.matrix(gates.of[slot]));
    EACH(j, HELD / 2) if (j < 1 << slot) z[j | 1 << slot] = z[j] * m.c, z[j] = z[j] * m.a;
  }
}

// Bit j tells whether the stage's signs negate held amplitude j.
template <class T>
INLINE u32 signs_of(const T& t, const Stage& stage) {
  const Lists lists = fetch(&stage.lists);
  const u32 thread = threadIdx.x & ((1 << (min(t.qubits, T::BITS) - SLOTS)) - 1);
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
  if constexpr (!T::IS_REAL) {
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
}

// The factors that noise puts on the Pauli coefficients of a mixed state. Each acts unless its controls are met.
template <class T>
INLINE void shrinks(T& t, const Stage& stage, u32 count) {
  if constexpr (T::IS_REAL) {
    u32 all = ~0u;
    _Pragma("unroll 1") for (u32 at = __ldg(&stage.lists.first_parity), end = at + count; at < end; ++at) {
      const Parity control = t.parity_at(at);
      all &= t.met(control);
      if (control.sum == NONE) continue;
      const auto m = fetch(t.matrix(control.sum));
      EACH(j, HELD) if (!(all >> j & 1)) {
        t.z[j] *= T::BACKWARD ? m.d : m.a;
        if constexpr (T::BACKWARD) t.g[j] *= m.a;
      }
      all = ~0u;
    }
  }
}

template <int SLOT, class T, class Element>
INLINE void on_pairs(T& t, Matrix<Element> m) {
  constexpr int STEP = 1 << SLOT;
  if constexpr (T::BACKWARD) m = m.adjoint();
  EACH(j, HELD) if (!(j & STEP)) {
    apply(m, t.z[j], t.z[j | STEP]);
    if constexpr (T::BACKWARD) apply(m, t.g[j], t.g[j | STEP]);
  }
}

// Gives what `begin_sums` does.
template <int SLOT, class T>
INLINE auto controlled_gate(T& t, const Stage& stage, Matrix<typename T::Z> m, Enabled enabled) {
  constexpr int STEP = 1 << SLOT;
  typename T::Real sums[4] = {};
  if constexpr (T::BACKWARD) m = m.adjoint();
  EACH(j, HELD) if (!(j & STEP) && enabled(SLOT, j)) {
    if constexpr (T::BACKWARD) {
      add_overlaps(sums, t.z[j], t.z[j | STEP], t.g[j], t.g[j | STEP]);
      apply(m, t.g[j], t.g[j | STEP]);
    }
    apply(m, t.z[j], t.z[j | STEP]);
  }
  return T::BACKWARD ? t.begin_sums(stage, SLOT, sums) : 0;
}

template <int SLOT, class T, class Real>
INLINE Real slot_overlaps(const T& t, const Stage& stage, u32 used, const Real (&diagonal)[HELD]) {
  constexpr int STEP = 1 << SLOT;
  if (SLOT >= used) return 0;
  Real across[4] = {};
  EACH(j, HELD) if (!(j & STEP)) add_overlaps(across, t.z[j], t.z[j | STEP], t.g[j], t.g[j | STEP]);
  const Real sums[] = {half_sum<SLOT, 0>(diagonal), half_sum<SLOT, STEP>(diagonal), across[2], across[3]};
  return t.begin_sums(stage, SLOT, sums);
}

// Gates without controls commute, so the overlaps of all can be taken before any is undone.
template <class T>
INLINE void overlaps(const T& t, const Stage& stage, u32 used) {
  using Real = typename T::Real;
  const u32 sum = t.own_sum(stage);
  Real diagonal[HELD];
  EACH(j, HELD) diagonal[j] = overlap(t.g[j], t.z[j]).im;
  const Real each[] = {slot_overlaps<0>(t, stage, used, diagonal), slot_overlaps<1>(t, stage, used, diagonal),
                       slot_overlaps<2>(t, stage, used, diagonal), slot_overlaps<3>(t, stage, used, diagonal)};
  t.end_sums(stage, sum, each);
}

// Calls `use(slot as a type, its matrix)` for the slots from FIRST on that are used, in the pass's order, and adds up
// the sums that it begins. Each matrix is asked for a gate ahead.
template <int FIRST, class T, class Use>
INLINE void in_turn(T& t, const Stage& stage, const BySlot& gates, u32 used, Use use) {
  typename T::Real each[SLOTS] = {};
  auto next = fetch(t.matrix(gates.of[T::BACKWARD ? SLOTS - 1 : FIRST]));
  const auto turn = [&](auto count) {
    constexpr int SLOT = T::BACKWARD ? SLOTS - 1 - decltype(count)::value : decltype(count)::value, AFTER = T::BACKWARD ? SLOT - 1 : SLOT + 1;
    if constexpr (SLOT >= FIRST) {
      const auto m = next;
      if constexpr (AFTER >= FIRST && AFTER < SLOTS) next = fetch(t.matrix(gates.of[AFTER]));
      if (SLOT < used) each[SLOT] = use(Constant<SLOT>(), m);
    }
  };
  turn(Constant<0>()), turn(Constant<1>()), turn(Constant<2>()), turn(Constant<3>());
  if constexpr (T::BACKWARD) t.end_sums(stage, t.own_sum(stage), each);
}

// Each matrix is asked for a gate ahead.
template <bool IS_FULL, bool ARE_REAL = false, class T>
INLINE void plain_gates(T& t, const BySlot& gates, const Matrix<typename T::Z>& first, u32 used) {
  const auto own = [](const Matrix<typename T::Z>& m) {
    if constexpr (ARE_REAL) return Matrix<typename T::Real>{part(m.a, 0), part(m.b, 0), part(m.c, 0), part(m.d, 0)};
    else return m;
  };
  const auto second = fetch(t.matrix(gates.of[1]));
  if (IS_FULL || used > 0) on_pairs<0>(t, own(first));
  const auto third = fetch(t.matrix(gates.of[2]));
  if (IS_FULL || used > 1) on_pairs<1>(t, own(second));
  const auto fourth = fetch(t.matrix(gates.of[3]));
  if (IS_FULL || used > 2) on_pairs<2>(t, own(third));
  if (IS_FULL || used > 3) on_pairs<3>(t, own(fourth));
}

// Most stages have four gates and little else. Without branches, their loads and arithmetic overlap.
template <bool HAS_SIGNS, bool ARE_REAL, class T>
INLINE void full_stage(T& t, const Stage& stage, const Header& header, const BySlot& gates, const Matrix<typename T::Z>& first, u32 signs) {
  t.take();
  if constexpr (T::BACKWARD) {
    if (header.flags & SUMS) overlaps(t, stage, SLOTS);
    if (header.flags & LEADING) return;
  }
  if (HAS_SIGNS && !T::BACKWARD) negate(t, signs);
  plain_gates<true, ARE_REAL>(t, gates, first, SLOTS);
  if (HAS_SIGNS && T::BACKWARD) negate(t, signs);
  t.put();
}

template <class T>
INLINE void any_gates(T& t, const Stage& stage, const Header& header, const BySlot& gates, u32 signs, Enabled enabled) {
  const u32 used = header.used_slots;
  const auto diagonal = [&] {
    if (header.flags & SIGNS) negate(t, signs);
    if (header.parity_count) phases(t, stage), shrinks(t, stage, header.parity_count);
  };
  t.take();
  if constexpr (!T::BACKWARD) diagonal();
  if (header.flags & CONTROLS) {
    in_turn<0>(t, stage, gates, used, [&](auto slot, auto m) { return controlled_gate<decltype(slot)::value>(t, stage, m, enabled); });
  } else {
    const auto first = fetch(t.matrix(gates.of[0]));
    if constexpr (T::BACKWARD) {
      if (header.flags & SUMS) overlaps(t, stage, used);
      if (header.flags & LEADING) return;
    }
    plain_gates<false>(t, gates, first, used);
  }
  if constexpr (T::BACKWARD) diagonal();
  t.put();
}

// The even held amplitudes are the state, and the odd ones the derivative that gains the matrix times it.
template <int SLOT, class T, class Z>
INLINE auto shear(T& t, const Stage& stage, const Matrix<Z>& m, Enabled enabled) {
  constexpr int STEP = 1 << SLOT;
  const auto add = [](Z* to, const Matrix<Z>& m, Z x, Z y) {
    to[0] = plus_product(plus_product(to[0], m.a, x), m.b, y), to[STEP] = plus_product(plus_product(to[STEP], m.c, x), m.d, y);
  };
  typename T::Real sums[4] = {};
  EACH(j, HELD) if (!(j & (STEP | 1)) && enabled(SLOT, j)) {
    const Z x = t.z[j], y = t.z[j + STEP];
    if constexpr (T::BACKWARD) {
      add_overlaps(sums, x, y, t.g[j + 1], t.g[j + STEP + 1]);
      add(t.z + j + 1, m, x * -1, y * -1);
      add(t.g + j, m.adjoint(), t.g[j + 1], t.g[j + STEP + 1]);
    } else {
      add(t.z + j + 1, m, x, y);
    }
  }
  return T::BACKWARD ? t.begin_sums(stage, SLOT, sums) : 0;
}

template <class T>
INLINE void shears(T& t, const Stage& stage, const BySlot& gates, u32 used, Enabled enabled) {
  t.take();
  in_turn<1>(t, stage, gates, used, [&](auto slot, auto m) { return shear<decltype(slot)::value>(t, stage, m, enabled); });
  t.put();
}

template <class T>
INLINE void words(T& t, const Stage& stage, bool flips) {
  using Real = typename T::Real;
  using Of = Amplitude<typename T::Z>;
  auto& z = t.z;
  Real v[HELD] = {};
  t.take();
  if constexpr (T::BACKWARD) {
    const Real* own = static_cast<const Real*>(t.pass.word_gradients) + t.row * t.pass.word_count;
    t.each_parity(stage, [&](int j, Parity word, u32 odd) { v[j] += flipped(2 * __ldg(own + word.index), odd); });
    transform<1>(v);
    EACH(j, HELD) if (j % 2 == 0) {
      t.g[j] = t.g[j] + (flips ? Of::of(v[j], -v[j + 1]) * z[j + 1] : z[j] * (v[j] + v[j + 1]));
      t.g[j + 1] = t.g[j + 1] + (flips ? Of::of(v[j], v[j + 1]) * z[j] : z[j + 1] * (v[j] - v[j + 1]));
    }
    t.put();
  } else {
    EACH(j, HELD) if (j % 2 == 0) {
      const Complex<Real> both = overlap(z[j], z[j + 1]) * 2;
      const Real low = overlap(z[j], z[j]).re, high = overlap(z[j + 1], z[j + 1]).re;
      v[j] = flips ? both.re : low + high, v[j + 1] = flips ? both.im : low - high;
    }
    transform<1>(v);
    t.each_parity(stage, [&](int j, Parity word, u32 odd) { t.add_up(word.index, flipped(v[j], odd)); });
  }
}

}  // namespace gates
