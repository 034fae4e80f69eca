// The stages of a pass that hold one-qubit gates or words. `T` is a `Thread`.
#pragma once

#include "gates_diagonals.cuh"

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
INLINE auto controlled_gate(T& t, const Stage& stage, u32 flags, Matrix<typename T::Z> m, Enabled enabled) {
  using Real = typename T::Real;
  constexpr int STEP = 1 << SLOT;
  Real sums[4] = {};
  if constexpr (T::BACKWARD) m = m.adjoint();
  // Only the sums from `first` to `last` can be other than zero.
  const auto on_pair = [&](int j, const auto& matrix, int first, int last) {
    if constexpr (T::BACKWARD) {
      Real own[] = {sums[0], sums[1], sums[2], sums[3]};
      add_overlaps(own, t.z[j], t.z[j | STEP], t.g[j], t.g[j | STEP]);
      EACH(k, 4) if (k >= first && k <= last) sums[k] = own[k];
      apply(matrix, t.g[j], t.g[j | STEP]);
    }
    apply(matrix, t.z[j], t.z[j | STEP]);
  };
  // A control is mostly outside the slots, or the slot before. Then each half of the pairs needs only one branch.
  constexpr u32 BEFORE = SLOT ? STEP / 2 : 2, UPPER = where_set(BEFORE);
  const u32 all = enabled.of(SLOT);
  const bool has_halves = all == (all >> BEFORE & 1) * UPPER + (all & 1) * (UPPER >> BEFORE);
  const auto on_halves = [&](const auto& matrix, int sum) {
    EACH(half, 2) if (all >> half * BEFORE & 1) EACH(j, HELD) if ((j & (STEP | BEFORE)) == half * BEFORE) on_pair(j, matrix, sum, sum);
  };
  if (!T::IS_REAL && has_halves && flags & ABOUT_X << SLOT) on_halves(TurnAboutX<Real>{part(m.a, 0), part(m.b, 1)}, 2);
  else if (!T::IS_REAL && has_halves && flags & ABOUT_Y << SLOT) on_halves(real_parts(m), 3);
  else EACH(j, HELD) if (!(j & STEP) && enabled(SLOT, j)) on_pair(j, m, 0, 3);
  return T::BACKWARD ? t.begin_sums(stage, SLOT, sums) : 0;
}

template <int SLOT, bool HAS_MANY_LANES, class T, class Real>
INLINE Real slot_overlaps(const T& t, const Stage& stage, u32 used, const Real (&diagonal)[HELD]) {
  constexpr int STEP = 1 << SLOT;
  if (SLOT >= used) return 0;
  Real across[4] = {};
  EACH(j, HELD) if (!(j & STEP)) add_overlaps(across, t.z[j], t.z[j | STEP], t.g[j], t.g[j | STEP]);
  const Real sums[] = {half_sum<SLOT, 0>(diagonal), half_sum<SLOT, STEP>(diagonal), across[2], across[3]};
  return t.begin_sums(stage, SLOT, sums, HAS_MANY_LANES);
}

// Gates without controls commute, so the overlaps of all can be taken before any is undone.
template <bool HAS_MANY_LANES, class T>
INLINE void overlaps(const T& t, const Stage& stage, u32 used) {
  using Real = typename T::Real;
  const u32 sum = t.own_sum(stage);
  Real diagonal[HELD];
  EACH(j, HELD) diagonal[j] = overlap(t.g[j], t.z[j]).im;
  const Real each[] = {slot_overlaps<0, HAS_MANY_LANES>(t, stage, used, diagonal), slot_overlaps<1, HAS_MANY_LANES>(t, stage, used, diagonal),
                       slot_overlaps<2, HAS_MANY_LANES>(t, stage, used, diagonal), slot_overlaps<3, HAS_MANY_LANES>(t, stage, used, diagonal)};
  if (HAS_MANY_LANES) t.add_up_merged(sum, each);
  else t.end_sums(stage, sum, each);
}

// The same for four real gates on complex amplitudes, with at least 16 lanes. They turn only about Y, so their other sums are zero.
template <class T>
INLINE void real_overlaps(const T& t, const Stage& stage) {
  const u32 sum = t.own_sum(stage);
  typename T::Real each[SLOTS];
  EACH(slot, SLOTS) {
    typename T::Real sums[4] = {};
    EACH(j, HELD) if (!(j >> slot & 1)) add_overlaps(sums, t.z[j], t.z[j | 1 << slot], t.g[j], t.g[j | 1 << slot]);
    each[slot] = sums[3];
  }
  const auto value = warp_sum(merged(each, 4), 4);
  t.add_up_halves(sum + threadIdx.x % 4, threadIdx.x % 4 == 3 ? value : 0, sum != NONE);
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
    if constexpr (ARE_REAL) return real_parts(m);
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

template <bool HAS_SIGNS, bool ARE_REAL, class T>
INLINE void full_gates(T& t, const BySlot& gates, const Matrix<typename T::Z>& first, u32 signs) {
  if constexpr (!T::BACKWARD) t.take();
  if (HAS_SIGNS && !T::BACKWARD) negate(t, signs);
  plain_gates<true, ARE_REAL>(t, gates, first, SLOTS);
  if (HAS_SIGNS && T::BACKWARD) negate(t, signs);
  t.put();
}

// Most stages have four gates and little else. Without branches, their loads and arithmetic overlap.
template <class T>
INLINE void full_stage(T& t, const Stage& stage, const Header& header, const BySlot& gates) {
  const u32 signs = header.flags & SIGNS ? signs_of(t, stage) : 0;
  const auto first = fetch(t.matrix(gates.of[0]));
  t.meet();
  if constexpr (T::BACKWARD) {
    t.take();
    if (header.flags & SUMS) {
      if (T::IS_REAL || t.lanes() < 16) overlaps<false>(t, stage, SLOTS);
      else if (header.flags & REAL_GATES) real_overlaps(t, stage);
      else overlaps<true>(t, stage, SLOTS);
    }
    if (header.flags & LEADING) return;
  }
  if (header.flags & SIGNS) full_gates<true, false>(t, gates, first, signs);
  else if (!T::IS_REAL && header.flags & REAL_GATES) full_gates<false, true>(t, gates, first, 0);
  else full_gates<false, false>(t, gates, first, 0);
}

template <class T>
INLINE void any_gates(T& t, const Stage& stage, const Header& header, const BySlot& gates, u32 signs, Enabled enabled) {
  const u32 used = header.used_slots;
  t.take();
  if constexpr (!T::BACKWARD) diagonal(t, stage, header, signs);
  if (header.flags & CONTROLS) {
    in_turn<0>(t, stage, gates, used, [&](auto slot, auto m) { return controlled_gate<decltype(slot)::value>(t, stage, header.flags, m, enabled); });
  } else {
    const auto first = fetch(t.matrix(gates.of[0]));
    if constexpr (T::BACKWARD) {
      if (header.flags & SUMS) overlaps<false>(t, stage, used);
      if (header.flags & LEADING) return;
    }
    plain_gates<false>(t, gates, first, used);
  }
  if constexpr (T::BACKWARD) diagonal(t, stage, header, signs);
  t.put();
}

// The even held amplitudes are the state, and the odd ones the derivative that gains the matrix times it.
template <int SLOT, class T, class Z>
INLINE auto shear(T& t, const Stage& stage, const Matrix<Z>& m, Enabled enabled, bool has_sums, bool& has_acted) {
  constexpr int STEP = 1 << SLOT;
  const auto add = [](Z* to, const Matrix<Z>& m, Z x, Z y) {
    to[0] = plus_product(plus_product(to[0], m.a, x), m.b, y), to[STEP] = plus_product(plus_product(to[STEP], m.c, x), m.d, y);
  };
  typename T::Real sums[4] = {};
  const auto each_pair = [&](auto use) {
    EACH(j, HELD) if (!(j & (STEP | 1)) && enabled(SLOT, j)) use(j);
  };
  if constexpr (T::BACKWARD) if (has_sums) each_pair([&](int j) { add_overlaps(sums, t.z[j], t.z[j + STEP], t.g[j + 1], t.g[j + STEP + 1]); });
  // A direction mostly moves only some of the angles.
  const bool acts = !(is_zero(m.a) && is_zero(m.b) && is_zero(m.c) && is_zero(m.d));
  has_acted |= acts;
  if (acts) each_pair([&](int j) {
    const Z x = t.z[j], y = t.z[j + STEP];
    if constexpr (T::BACKWARD) {
      add(t.z + j + 1, m, x * -1, y * -1);
      add(t.g + j, m.adjoint(), t.g[j + 1], t.g[j + STEP + 1]);
    } else {
      add(t.z + j + 1, m, x, y);
    }
  });
  return T::BACKWARD && has_sums ? t.begin_sums(stage, SLOT, sums) : 0;
}

template <class T>
INLINE void shears(T& t, const Stage& stage, const Header& header, const BySlot& gates, Enabled enabled) {
  bool has_acted = false;
  t.take();
  in_turn<1>(t, stage, gates, header.used_slots, [&](auto slot, auto m) { return shear<decltype(slot)::value>(t, stage, m, enabled, header.flags & SUMS, has_acted); });
  if (has_acted) t.put();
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
