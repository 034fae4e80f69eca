// One pass of a circuit over its states, forward or backward.
//
// A block keeps a tile of 32 KiB in shared memory: several small states, or a part of a large one. In each stage a
// thread takes the 16 amplitudes that four directions span, works on them in registers, and puts them back.
// CNOTs never move an amplitude. They only change which XOR of addresses a later gate pairs (its direction), and
// which parity of a position is its qubit's value (its mask). A position is a tile's number and an address in it.
// The backward pass is the adjoint method: it undoes the stages on the states and on their gradient together.
#include <cuda_pipeline_primitives.h>

#include "gates_arithmetic.cuh"

namespace gates {

// One thread's share of a pass.
template <class Real, bool BACKWARD>
struct Thread {
  using Z = Complex<Real>;
  using Turn = typename Turns<Real>::Turn;
  static constexpr int BITS = TILE_BITS<Real>, TILE_BYTES = sizeof(Z) << BITS;

  const Batch& batch;
  const Angles& angles;
  const Pass& pass;
  char* tile;  // the states, and then their gradient
  u32 qubits;  // a state of fewer than four has idle ones
  // Working space is small enough for 32 bits to index all but its states.
  u32 row, tile_number, own_matrices, own_sums;
  bool is_live;
  u32 first_byte, direction_bytes[SLOTS];
  Z z[HELD], g[BACKWARD ? HELD : 1];

  INLINE Thread(const Batch& batch, const Angles& angles, const Pass& pass, char* tile)
      : batch(batch), angles(angles), pass(pass), tile(tile), qubits(max(batch.qubits, SLOTS)) {
    const u64 number = u64(blockIdx.x) * BLOCK<Real> + threadIdx.x;
    row = number >> (qubits - SLOTS);
    is_live = row < batch.rows, row = min(row, u32(batch.rows) - 1);
    tile_number = blockIdx.x & ((1u << (max(qubits, BITS) - BITS)) - 1);
    own_matrices = opaque(row * (angles.gate_count - angles.shared_gates));
    own_sums = opaque(row * pass.sum_stride << part_bits() | (number / 32 & ((1u << part_bits()) - 1)));
  }

  INLINE u32 part_bits() const { return max(qubits, 9u) - 9; }

  INLINE u32 lanes() const { return 1 << min(qubits - SLOTS, 5u); }

  // That of the first held amplitude.
  INLINE u64 position() const { return u64(tile_number) << BITS | first_byte / sizeof(Z); }

  INLINE const Matrix<Real>* matrix(u32 gate) const {
    return static_cast<const Matrix<Real>*>(angles.matrices) + (gate + (gate < angles.shared_gates ? 0 : own_matrices));
  }

  // Calls `use(amplitude in the tile, its index in memory, whether that exists)` for those that this thread moves.
  template <class Index, class Use>
  INLINE void each_in_memory(const u64* columns, Use use) const {
    const u64 first = u64(blockIdx.x) << BITS >> qubits << batch.qubits, left = (batch.rows << batch.qubits) - first;
    Index index = 0;
    EACH(bit, BITS - SLOTS) index ^= threadIdx.x >> bit & 1 ? Index(columns[bit]) : 0;
    for (u32 rest = tile_number; rest; rest &= rest - 1) index ^= Index(columns[BITS - 1 + __ffs(rest)]);
    EACH(j, HELD) {
      Index own = index;
      EACH(slot, SLOTS) own ^= j >> slot & 1 ? Index(columns[BITS - SLOTS + slot]) : 0;
      use(reinterpret_cast<Z*>(tile) + j * BLOCK<Real> + threadIdx.x, first, own, sizeof(Index) == 4 || own < left);
    }
  }

  // Most tiles are full, and lie within 32 bits of their first index.
  template <class Use>
  INLINE void each_in_memory(const u64* columns, Use use) const {
    const bool is_full = batch.qubits >= SLOTS && (u64(blockIdx.x) + 1) << BITS <= batch.rows << qubits;
    if (is_full && qubits <= 32) each_in_memory<u32>(columns, use);
    else each_in_memory<u64>(columns, use);
  }

  // Without a source, the tile's amplitudes from `offset` on become zeros.
  INLINE void load(const void* source, u32 offset) const {
    if (!source) {
      EACH(j, HELD) reinterpret_cast<Z*>(tile)[offset + j * BLOCK<Real> + threadIdx.x] = {0, 0};
      return;
    }
    each_in_memory(pass.columns[0], [&](Z* to, u64 first, auto index, bool exists) {
      if (exists) __pipeline_memcpy_async(to + offset, static_cast<const Z*>(source) + first + index, sizeof(Z));
      else to[offset] = {0, 0};
    });
  }

  INLINE void load() const {
    _Pragma("unroll 1") for (u32 part = 0; part <= BACKWARD; ++part) load(part ? pass.gradients[0] : pass.states[0], part << BITS);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    if (!BACKWARD && pass.is_first) EACH(j, HELD) {
      const u32 address = j * BLOCK<Real> + threadIdx.x;
      const u32 own_row = qubits >= BITS ? row : min((blockIdx.x << (BITS - qubits)) + (address >> qubits), u32(batch.rows) - 1);
      reinterpret_cast<Z*>(tile)[address].re *= __ldg(static_cast<const Real*>(angles.scales) + own_row);
    }
  }

  INLINE void store() const {
    _Pragma("unroll 1") for (u32 part = 0; part <= BACKWARD; ++part) {
      Z* target = static_cast<Z*>(part ? pass.gradients[1] : pass.states[1]);
      if (!target) continue;
      each_in_memory(pass.columns[1], [&](const Z* from, u64 first, auto index, bool exists) {
        if (exists) (target + first)[index] = from[part << BITS];
      });
    }
  }

  // Finds the thread's amplitudes, so that each slot's qubit is zero at the first.
  INLINE void locate(const Stage& stage, const Header& header) {
    first_byte = (__ldg(&stage.threads[0][threadIdx.x % 16]) ^ __ldg(&stage.threads[1][threadIdx.x / 16])) * sizeof(Z);
    EACH(slot, SLOTS) direction_bytes[slot] = header.directions[slot] * sizeof(Z);
    if (!tile_number) return;
    const BySlot masks = fetch(&stage.tile_masks);
    EACH(slot, SLOTS) first_byte ^= (__popc(masks.of[slot] & tile_number) & 1) * direction_bytes[slot];
  }

  INLINE Z* held(int j) const {
    u32 byte = first_byte;
    EACH(slot, SLOTS) byte ^= j >> slot & 1 ? direction_bytes[slot] : 0;
    return reinterpret_cast<Z*>(tile + byte);
  }

  INLINE Parity parity_at(u32 at) const { return fetch(pass.parities + at); }

  // Calls `use(class, parity, whether it is odd at the first amplitude)` for the stage's terms or words.
  template <class Use>
  INLINE void each_parity(const Stage& stage, Use use) const {
    const u32 first = __ldg(&stage.first_parity);
    u32 at = 0;
    EACH(j, HELD) {
      _Pragma("unroll 1") for (const u32 end = __ldg(&stage.ends[j]); at < end; ++at) {
        const Parity entry = parity_at(first + at);
        use(j, entry, parity(entry.mask & position()));
      }
    }
  }

  INLINE Real* sum_at(u32 sum) const { return static_cast<Real*>(pass.sums) + (own_sums + (u64(sum - pass.first_sum) << part_bits())); }

  INLINE void add_up(u32 sum, Real value) const {
    value = warp_sum(value, lanes());
    if (is_live && (threadIdx.x & (lanes() - 1)) == 0) *sum_at(sum) = value;
  }

  // Four sums at once. Lanes first swap values, so that each is left with one to add up.
  INLINE void add_up(u32 sum, Real (&v)[4]) const {
    if (lanes() < 4) {
      EACH(k, 4) add_up(sum + k, v[k]);
      return;
    }
    Real value = merged(v, 1);
    EACH(k, 3) if ((4u << k) < lanes()) value += __shfl_xor_sync(~0u, value, 4 << k);
    if (is_live && (threadIdx.x & (lanes() - 1)) < 4) *sum_at(sum + threadIdx.x % 4) = value;
  }

  INLINE void start(const Stage& stage, const Header& header) {
    z[0] = {static_cast<const Real*>(angles.scales)[row], 0};
    for (u32 at = stage.first_parity, end = at + header.parity_count; at < end; ++at) {
      const Parity qubit = parity_at(at);
      z[0] = z[0] * (&matrix(qubit.index)->a)[2 * parity(qubit.mask & position())];
    }
    const BySlot gates = fetch(&stage.gates);
    EACH(slot, SLOTS) {
      const Matrix<Real> m = fetch(matrix(gates.of[slot]));
      EACH(j, HELD / 2) if (j < 1 << slot) z[j | 1 << slot] = z[j] * m.c, z[j] = z[j] * m.a;
    }
  }

  // A term's sign is the same at all held amplitudes but for its class, so one transform sums all terms.
  INLINE void phases(const Stage& stage) {
    if constexpr (BACKWARD) {
      Real weights[HELD];
      EACH(j, HELD) weights[j] = g[j].im * z[j].re - g[j].re * z[j].im;
      transform<0>(weights);
      each_parity(stage, [&](int j, Parity term, u32 odd) {
        if (term.sum != NONE) add_up(term.sum, flipped(weights[j], odd));
      });
    }
    const Turn* own = static_cast<const Turn*>(angles.turns) + row * angles.term_count;
    Turn turns[HELD] = {};
    each_parity(stage, [&](int j, Parity term, u32 odd) { turns[j] += flipped(__ldg(own + term.index), odd ^ BACKWARD); });
    transform<0>(turns);
    EACH(j, HELD) {
      const Z factor = rotation(turns[j]);
      z[j] = z[j] * factor;
      if constexpr (BACKWARD) g[j] = g[j] * factor;
    }
  }

  template <int SLOT>
  INLINE void on_pairs(Matrix<Real> m, u32 enabled = ~0u) {
    constexpr int STEP = 1 << SLOT;
    if constexpr (BACKWARD) m = m.adjoint();
    EACH(j, HELD) if (!(j & STEP) && enabled >> j & 1) {
      apply(m, z[j], z[j | STEP]);
      if constexpr (BACKWARD) apply(m, g[j], g[j | STEP]);
    }
  }

  template <int SLOT>
  INLINE void controlled_gate(const Stage& stage, u32 used) {
    if (SLOT >= used) return;
    const uint2 controls = __ldg(&stage.slots[SLOT].controls);
    const Matrix<Real> m = fetch(matrix(__ldg(&stage.gates.of[SLOT])));
    u32 enabled = ~0u;
    _Pragma("unroll 1") for (u32 at = controls.x; at < controls.y; ++at) {
      const Parity control = parity_at(at);
      enabled &= control.index ^ -parity(control.mask & position());
    }
    if constexpr (BACKWARD) {
      if (const u32 sum = __ldg(&stage.sums.of[SLOT]); sum != NONE) {
        Real sums[4] = {};
        EACH(j, HELD) if (!(j >> SLOT & 1) && enabled >> j & 1) add_overlaps(sums, z[j], z[j | 1 << SLOT], g[j], g[j | 1 << SLOT]);
        add_up(sum, sums);
      }
    }
    on_pairs<SLOT>(m, enabled);
  }

  // With 16 lanes for a row or more, it leaves the last steps of the sums to its caller.
  template <int SLOT>
  INLINE Real overlaps(const Stage& stage, u32 used, const Real (&diagonal)[HELD]) const {
    if (SLOT >= used) return 0;
    Real across[4] = {};
    EACH(j, HELD) if (!(j >> SLOT & 1)) add_overlaps(across, z[j], z[j | 1 << SLOT], g[j], g[j | 1 << SLOT]);
    Real sums[] = {half_sum<SLOT, 0>(diagonal), half_sum<SLOT, 1 << SLOT>(diagonal), across[2], across[3]};
    if (lanes() >= 16) return merged(sums, 1);
    if (const u32 sum = __ldg(&stage.sums.of[SLOT]); sum != NONE) add_up(sum, sums);
    return 0;
  }

  // Gates without controls commute, so the overlaps of all can be taken before any is undone.
  INLINE void overlaps(const Stage& stage, u32 used) const {
    const u32 sum = __ldg(&stage.sums.of[threadIdx.x / 4 % SLOTS]);
    Real diagonal[HELD];
    EACH(j, HELD) diagonal[j] = g[j].re * z[j].im - g[j].im * z[j].re;
    const Real each[] = {overlaps<0>(stage, used, diagonal), overlaps<1>(stage, used, diagonal), overlaps<2>(stage, used, diagonal), overlaps<3>(stage, used, diagonal)};
    if (lanes() < 16) return;
    Real value = merged(each, 4);
    if (lanes() > 16) value += __shfl_xor_sync(~0u, value, 16);
    if (is_live && sum != NONE && (threadIdx.x & (lanes() - 1)) < 16) *sum_at(sum + threadIdx.x % 4) = value;
  }

  // Each matrix is asked for a gate ahead.
  template <bool IS_FULL>
  INLINE void plain_gates(const BySlot& gates, const Matrix<Real>& first, u32 used) {
    const Matrix<Real> second = fetch(matrix(gates.of[1]));
    if (IS_FULL || used > 0) on_pairs<0>(first);
    const Matrix<Real> third = fetch(matrix(gates.of[2]));
    if (IS_FULL || used > 1) on_pairs<1>(second);
    const Matrix<Real> fourth = fetch(matrix(gates.of[3]));
    if (IS_FULL || used > 2) on_pairs<2>(third);
    if (IS_FULL || used > 3) on_pairs<3>(fourth);
  }

  // Most stages have four gates and nothing else. Without branches, their loads and arithmetic overlap.
  INLINE void full_stage(const Stage& stage, const Header& header, const BySlot& gates, const Matrix<Real>& first) {
    take();
    if constexpr (BACKWARD) {
      if (header.flags & SUMS) overlaps(stage, SLOTS);
      if (header.flags & LEADING) return;
    }
    plain_gates<true>(gates, first, SLOTS);
    put();
  }

  INLINE void gates(const Stage& stage, const Header& header) {
    const u32 used = header.used_slots;
    if (!BACKWARD && header.parity_count) phases(stage);
    if (!(header.flags & CONTROLS)) {
      const BySlot gates = fetch(&stage.gates);
      const Matrix<Real> first = fetch(matrix(gates.of[0]));
      if constexpr (BACKWARD) {
        if (header.flags & SUMS) overlaps(stage, used);
        if (header.flags & LEADING) return;
      }
      plain_gates<false>(gates, first, used);
    } else if constexpr (BACKWARD) {
      controlled_gate<3>(stage, used), controlled_gate<2>(stage, used), controlled_gate<1>(stage, used), controlled_gate<0>(stage, used);
    } else {
      controlled_gate<0>(stage, used), controlled_gate<1>(stage, used), controlled_gate<2>(stage, used), controlled_gate<3>(stage, used);
    }
    if (BACKWARD && header.parity_count) phases(stage);
  }

  INLINE void words(const Stage& stage, bool flips) {
    Real v[HELD] = {};
    if constexpr (BACKWARD) {
      const Real* own = static_cast<const Real*>(pass.word_gradients) + row * pass.word_count;
      each_parity(stage, [&](int j, Parity word, u32 odd) { v[j] += flipped(2 * __ldg(own + word.index), odd); });
      transform<1>(v);
      EACH(j, HELD) if (j % 2 == 0) {
        g[j] = g[j] + (flips ? Z{v[j], -v[j + 1]} * z[j + 1] : z[j] * (v[j] + v[j + 1]));
        g[j + 1] = g[j + 1] + (flips ? Z{v[j], v[j + 1]} * z[j] : z[j + 1] * (v[j] - v[j + 1]));
      }
    } else {
      EACH(j, HELD) if (j % 2 == 0) {
        const Z x = z[j], y = z[j + 1], both = x.conj() * y * 2;
        const Real low = x.re * x.re + x.im * x.im, high = y.re * y.re + y.im * y.im;
        v[j] = flips ? both.re : low + high, v[j + 1] = flips ? both.im : low - high;
      }
      transform<1>(v);
      each_parity(stage, [&](int j, Parity word, u32 odd) { add_up(word.index, flipped(v[j], odd)); });
    }
  }

  INLINE void take() {
    EACH(j, HELD) {
      z[j] = *held(j);
      if constexpr (BACKWARD) g[j] = held(j)[1 << BITS];
    }
  }

  // The addresses are worked out again, since keeping them would take a register each.
  INLINE void put() {
    first_byte ^= pass.zero;
    EACH(j, HELD) {
      *held(j) = z[j];
      if constexpr (BACKWARD) held(j)[1 << BITS] = g[j];
    }
  }

  INLINE void run(const Stage& stage, const Header& header) {
    if (header.kind == GATES) {
      take();
      gates(stage, header);
      if (!(header.flags & LEADING)) put();
    } else if (!BACKWARD && header.kind == START) {
      start(stage, header);
      put();
    } else {
      take();
      words(stage, header.kind == FLIPPING_WORDS);
      if (BACKWARD) put();
    }
  }

  // A row's own matrices come from far away, so they are asked for a stage ahead.
  INLINE void prefetch(const Stage& stage) const {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(matrix(__ldg(&stage.gates.of[threadIdx.x % SLOTS]))));
  }

  // A state of up to nine qubits belongs to one warp.
  INLINE void meet() const {
    if (qubits > 9) __syncthreads();
    else __syncwarp();
  }

  INLINE void run() {
    constexpr int STEP = BACKWARD ? -1 : 1;
    const Stage* stage = pass.stages + (BACKWARD ? int(pass.stage_count) - 1 : 0);
    if (pass.stage_count) prefetch(*stage);
    if (pass.states[0]) load();
    if (qubits <= 9) __syncthreads();
    for (u32 left = pass.stage_count; left; --left, stage += STEP) {
      const Header header = fetch(&stage->header);
      const BySlot gates = fetch(&stage->gates);
      if (left > 1) prefetch(stage[STEP]);
      locate(*stage, header);
      const Matrix<Real> first = fetch(matrix(gates.of[0]));
      meet();
      if (header.flags & FULL) full_stage(*stage, header, gates, first);
      else run(*stage, header);
    }
    __syncthreads();
    store();
  }
};

}  // namespace gates

#define GATES_PASS(name, Real, backward, blocks)                                                 \
  extern "C" __global__ void __launch_bounds__(gates::BLOCK<Real>, blocks)                       \
      name(PARAM Batch batch, PARAM Angles angles, PARAM gates::Pass pass) {                     \
    extern __shared__ __align__(16) char gates_tile[];                                           \
    gates::Thread<Real, backward>(batch, angles, pass, gates_tile).run();                        \
  }
GATES_PASS(gates_forward_f32, float, false, 3)
GATES_PASS(gates_forward_f64, double, false, 3)
GATES_PASS(gates_backward_f32, float, true, 2)
GATES_PASS(gates_backward_f64, double, true, 2)
