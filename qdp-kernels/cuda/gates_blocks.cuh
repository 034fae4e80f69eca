// The stages of a pass that hold dense blocks. `T` is a `Thread`.
//
// Backward, a block's sums are the gradient of its matrix: the gradient after it times the conjugate of the state
// before it. The adjoint of a second matrix undoes it on the state, so that it need not be unitary.
#pragma once

#include "gates_diagonals.cuh"

namespace gates {

template <class Z, int COUNT>
struct alignas(16) Elements {
  Z of[COUNT];
};

// The held amplitude that has the value `own` on the two slots from FIRST on, and `rest` on the other two.
template <int FIRST>
__host__ INLINE constexpr int in_quad(int rest, int own) { return own << FIRST | rest << (2 - FIRST); }

// A sparse real block leaves its first amplitude alone, as a channel does the trace. A sparse complex one keeps the
// parity of its two qubits. The same holds for their inverses.
template <class Z, bool IS_SPARSE>
struct Pattern {
  static constexpr bool KEEPS_FIRST = IS_SPARSE && Amplitude<Z>::PARTS == 1, KEEPS_PARITY = IS_SPARSE && !KEEPS_FIRST;
  static INLINE constexpr bool is_known(int line, int column) { return KEEPS_FIRST ? line == 0 : KEEPS_PARITY && (line ^ column) % 3; }
};

enum Acting { AS_MATRIX, AS_INVERSE, AS_ADJOINT };

template <int FIRST, class Known, Acting ACTING, class Z>
INLINE void on_quads(Z (&v)[HELD], const Matrix<Z>* from) {
  const auto m = fetch(reinterpret_cast<const Elements<Z, 16>*>(from));
  EACH(rest, 4) {
    Z x[4];
    EACH(own, 4) x[own] = v[in_quad<FIRST>(rest, own)];
    EACH(line, 4) {
      Z sum = x[0];
      bool has_begun = Known::KEEPS_FIRST && line == 0;
      EACH(k, 4) {
        const int column = line ^ (k + 1) % 4;
        if (ACTING == AS_ADJOINT ? Known::is_known(column, line) : Known::is_known(line, column)) continue;
        const Z element = ACTING == AS_MATRIX ? m.of[4 * line + column] : conjugate(m.of[4 * column + line]);
        sum = has_begun ? plus_product(sum, element, x[column]) : element * x[column], has_begun = true;
      }
      v[in_quad<FIRST>(rest, line)] = sum;
    }
  }
}

// A row has at least 16 threads. The sums of elements that cannot change are zero.
template <int FIRST, class Known, class T>
INLINE void small_sums(const T& t, u32 sum) {
  constexpr int PARTS = Amplitude<typename T::Z>::PARTS;
  EACH(half, Known::KEEPS_PARITY ? 1 : PARTS) {
    typename T::Real each[4] = {};
    EACH(four, 4) if (four || !Known::KEEPS_FIRST) {
      typename T::Real v[4];
      EACH(k, 4) {
        const int element = (16 * half + 4 * four + k) / PARTS;
        const int line = Known::KEEPS_PARITY ? four : element / 4, column = Known::KEEPS_PARITY ? line ^ k / 2 * 3 : element % 4;
        auto own = t.g[in_quad<FIRST>(0, line)] * conjugate(t.z[in_quad<FIRST>(0, column)]);
        EACH(rest, 3) own = plus_product(own, t.g[in_quad<FIRST>(rest + 1, line)], conjugate(t.z[in_quad<FIRST>(rest + 1, column)]));
        v[k] = part(own, k);
      }
      each[four] = merged(v, 1);
    }
    const u32 line = t.lane / 4, place = Known::KEEPS_PARITY ? 8 * line + 2 * (line ^ (t.lane & 2) / 2 * 3) + t.lane % 2 : 16 * half + t.lane;
    t.add_up_halves(sum + place, merged(each, 4), true);
    if (Known::KEEPS_PARITY && t.lane < 16) *t.sum_at(sum + (place ^ 2)) = 0;
  }
}

template <int FIRST, bool IS_SPARSE, class T>
INLINE void small_block(T& t, const Stage& stage, const BySlot& gates) {
  constexpr int WHICH = FIRST / 2;
  using Known = Pattern<typename T::Z, IS_SPARSE>;
  if constexpr (T::BACKWARD) {
    const u32 sum = __ldg(&stage.sums.of[WHICH]);
    on_quads<FIRST, Known, AS_INVERSE>(t.z, t.matrix(gates.of[2 + WHICH]));
    if (sum != NONE) small_sums<FIRST, Known>(t, sum);
    on_quads<FIRST, Known, AS_ADJOINT>(t.g, t.matrix(gates.of[WHICH]));
  } else {
    // The second entry is read anew, or it would be spilled for all kinds of stage.
    on_quads<FIRST, Known, AS_MATRIX>(t.z, t.matrix(WHICH && !T::IS_REAL ? __ldg(&stage.gates.of[1]) : gates.of[WHICH]));
  }
}

// Only real ones have anything diagonal before them.
template <bool ARE_SPARSE, class T>
INLINE void two_blocks(T& t, const Stage& stage, const Header& header, const BySlot& gates) {
  const u32 signs = T::IS_REAL ? own_signs(t, stage, header) : 0;
  t.meet(), t.take();
  if constexpr (T::IS_REAL && !T::BACKWARD) diagonal(t, stage, header, signs);
  small_block<0, ARE_SPARSE>(t, stage, gates);
  if (header.used_slots > 2) small_block<2, ARE_SPARSE>(t, stage, gates);
  if constexpr (T::IS_REAL && T::BACKWARD) diagonal(t, stage, header, signs);
  t.put();
}

// One line of a larger matrix, or of its adjoint, times the amplitudes in `v`. The results go straight to the tile.
template <int SIZE, class T, class Z>
INLINE void put_line(const T& t, const Matrix<Z>* matrix, int line, const Z (&v)[HELD], u32 enabled, u32 offset) {
  Elements<Z, SIZE> m;
  if constexpr (T::BACKWARD || sizeof(Z) * SIZE < 16) {
    EACH(k, SIZE) m.of[k] = T::BACKWARD ? conjugate((&matrix->a)[k * SIZE + line]) : (&matrix->a)[line * SIZE + k];
  } else {
    m = fetch(reinterpret_cast<const Elements<Z, SIZE>*>(matrix) + line);
  }
  EACH(rest, HELD / SIZE) if (enabled >> rest * SIZE & 1) {
    Z sums[2] = {m.of[0] * v[rest * SIZE], m.of[1] * v[rest * SIZE + 1]};
    EACH(k, SIZE) if (k >= 2) sums[k % 2] = plus_product(sums[k % 2], m.of[k], v[rest * SIZE + k]);
    t.held(rest * SIZE + line)[offset] = sums[0] + sums[1];
  }
}

template <int SIZE, class T>
INLINE void large_block(T& t, const Stage& stage, const BySlot& gates, u32 enabled) {
  using Z = typename T::Z;
  constexpr int PARTS = Amplitude<Z>::PARTS, SUMS = SIZE * PARTS;
  _Pragma("unroll 1") for (int line = 0; line < SIZE; ++line) put_line<SIZE>(t, t.matrix(gates.of[2 * T::BACKWARD]), line, t.z, enabled, 0);
  if constexpr (T::BACKWARD) {
    const u32 sum = __ldg(&stage.sums.of[0]);
    EACH(j, HELD) t.z[j] = *t.held(j);
    _Pragma("unroll 1") for (int line = 0; line < SIZE; ++line) {
      if (sum != NONE) {
        Z after[HELD / SIZE];
        EACH(rest, HELD / SIZE) after[rest] = enabled >> rest * SIZE & 1 ? t.held(rest * SIZE + line)[1 << T::BITS] : Z{};
        const auto overlap_at = [&](int at) {
          Z own = {};
          EACH(rest, HELD / SIZE) own = plus_product(own, after[rest], conjugate(t.z[rest * SIZE + at / PARTS]));
          return part(own, at);
        };
        EACH(four, SUMS / 4) {
          const typename T::Real v[] = {overlap_at(4 * four), overlap_at(4 * four + 1), overlap_at(4 * four + 2), overlap_at(4 * four + 3)};
          t.add_up(sum + line * SUMS + 4 * four, v);
        }
        EACH(at, SUMS % 4) t.add_up(sum + line * SUMS + at, overlap_at(at));
      }
      put_line<SIZE>(t, t.matrix(gates.of[0]), line, t.g, enabled, 1 << T::BITS);
    }
  }
}

template <class T>
INLINE void one_block(T& t, const Stage& stage, const BySlot& gates, u32 used, u32 enabled) {
  t.take();
  if (used == 1) large_block<2>(t, stage, gates, enabled);
  else if (used == 2) large_block<4>(t, stage, gates, enabled);
  else if (used == 3) large_block<8>(t, stage, gates, enabled);
  else large_block<16>(t, stage, gates, enabled);
}

}  // namespace gates
