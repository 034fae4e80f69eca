// The stages of a pass that hold dense blocks. `T` is a `Thread`.
//
// Backward, a block's sums are the gradient of its matrix: the gradient after it times the conjugate of the state
// before it. The adjoint of a second matrix undoes it on the state, so that it need not be unitary.
#pragma once

#include "gates_thread.cuh"

namespace gates {

template <class Z, int COUNT>
struct alignas(16) Elements {
  Z of[COUNT];
};

// The held amplitude that has the value `own` on the two slots from FIRST on, and `rest` on the other two.
template <int FIRST>
__host__ INLINE constexpr int in_quad(int rest, int own) { return own << FIRST | rest << (2 - FIRST); }

template <int FIRST, bool IS_ADJOINT, class Z>
INLINE void on_quads(Z (&v)[HELD], const Matrix<Z>* from) {
  const auto m = fetch(reinterpret_cast<const Elements<Z, 16>*>(from));
  const auto at = [&](int line, int column) { return IS_ADJOINT ? conjugate(m.of[4 * column + line]) : m.of[4 * line + column]; };
  EACH(rest, 4) {
    Z x[4];
    EACH(own, 4) x[own] = v[in_quad<FIRST>(rest, own)];
    EACH(line, 4) {
      Z sum = at(line, line ^ 1) * x[line ^ 1];
      EACH(k, 3) sum = plus_product(sum, at(line, line ^ (k + 2) % 4), x[line ^ (k + 2) % 4]);
      v[in_quad<FIRST>(rest, line)] = sum;
    }
  }
}

// A row has at least 16 threads.
template <int FIRST, class T>
INLINE void small_block(T& t, const Stage& stage, const BySlot& gates) {
  constexpr int WHICH = FIRST / 2, PARTS = Amplitude<typename T::Z>::PARTS;
  if constexpr (T::BACKWARD) {
    on_quads<FIRST, true>(t.z, t.matrix(gates.of[2 + WHICH]));
    if (const u32 sum = __ldg(&stage.sums.of[WHICH]); sum != NONE) EACH(half, PARTS) {
      typename T::Real each[4];
      EACH(four, 4) {
        typename T::Real v[4];
        EACH(k, 4) {
          const int element = (16 * half + 4 * four + k) / PARTS, line = element / 4, column = element % 4;
          auto own = t.g[in_quad<FIRST>(0, line)] * conjugate(t.z[in_quad<FIRST>(0, column)]);
          EACH(rest, 3) own = plus_product(own, t.g[in_quad<FIRST>(rest + 1, line)], conjugate(t.z[in_quad<FIRST>(rest + 1, column)]));
          v[k] = part(own, k);
        }
        each[four] = merged(v, 1);
      }
      t.add_up_merged(sum + 16 * half + (threadIdx.x & 12), each);
    }
    on_quads<FIRST, true>(t.g, t.matrix(gates.of[WHICH]));
  } else {
    on_quads<FIRST, false>(t.z, t.matrix(gates.of[WHICH]));
  }
}

template <class T>
INLINE void two_blocks(T& t, const Stage& stage, const BySlot& gates, u32 used) {
  t.take();
  small_block<0>(t, stage, gates);
  if (used > 2) small_block<2>(t, stage, gates);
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
