// One thread's share of a pass of a circuit: how it finds, moves and sums its amplitudes.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "gates_arithmetic.cuh"

namespace gates {

// The held amplitudes at which each slot's controls are met.
struct Enabled {
  u32 words[SLOTS / 2];
  INLINE bool operator()(int slot, int held) const { return words[slot / 2] >> (slot % 2 * HELD + held) & 1; }
};

template <class AnyAmplitude, bool IS_BACKWARD>
struct Thread {
  using Z = AnyAmplitude;
  using Real = typename Amplitude<Z>::Real;
  static constexpr bool BACKWARD = IS_BACKWARD, IS_REAL = Amplitude<Z>::PARTS == 1;
  static constexpr int BITS = TILE_BITS<Z>;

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
    const u64 number = u64(blockIdx.x) * (BLOCK<Z> >> pass.idle_bits) + threadIdx.x;
    row = number >> (qubits - SLOTS);
    is_live = row < batch.rows && threadIdx.x < BLOCK<Z> >> pass.idle_bits, row = min(row, u32(batch.rows) - 1);
    tile_number = blockIdx.x & ((1u << (max(qubits, BITS) - BITS)) - 1);
    own_matrices = opaque(row * (angles.gate_count - angles.shared_gates));
    own_sums = opaque(row * pass.sum_stride << part_bits() | (number / 32 & ((1u << part_bits()) - 1)));
  }

  INLINE u32 part_bits() const { return max(qubits, 9u) - 9; }

  INLINE u32 lanes() const { return 1 << min(qubits - SLOTS, 5u); }

  INLINE u64 first_row(u32 block) const { return u64(block) << (BITS - pass.idle_bits) >> qubits; }

  // That of the first held amplitude.
  INLINE u64 position() const { return u64(tile_number) << BITS | first_byte / sizeof(Z); }

  INLINE const Matrix<Z>* matrix(u32 gate) const {
    return static_cast<const Matrix<Z>*>(angles.matrices) + (gate + (gate < angles.shared_gates ? 0 : own_matrices));
  }

  // Calls `use(amplitude in the tile, its index in memory, whether that exists)` for those that this thread moves.
  template <class Index, class Use>
  INLINE void each_in_memory(const u64* columns, Use use) const {
    const u64 first = first_row(blockIdx.x) << batch.qubits;
    const u64 left = (pass.idle_bits ? min(batch.rows, first_row(blockIdx.x + 1)) << batch.qubits : batch.rows << batch.qubits) - first;
    Index index = 0;
    EACH(bit, BITS - SLOTS) index ^= threadIdx.x >> bit & 1 ? Index(columns[bit]) : 0;
    for (u32 rest = tile_number; rest; rest &= rest - 1) index ^= Index(columns[BITS - 1 + __ffs(rest)]);
    EACH(j, HELD) {
      Index own = index;
      EACH(slot, SLOTS) own ^= j >> slot & 1 ? Index(columns[BITS - SLOTS + slot]) : 0;
      use(reinterpret_cast<Z*>(tile) + j * BLOCK<Z> + threadIdx.x, first, own, sizeof(Index) == 4 || own < left);
    }
  }

  // Most tiles are full, and lie within 32 bits of their first index.
  template <class Use>
  INLINE void each_in_memory(const u64* columns, Use use) const {
    const bool is_full = batch.qubits >= SLOTS && !pass.idle_bits && (u64(blockIdx.x) + 1) << BITS <= batch.rows << qubits;
    if (is_full && qubits <= 32) each_in_memory<u32>(columns, use);
    else each_in_memory<u64>(columns, use);
  }

  INLINE u32 spread() const { return IS_REAL ? pass.spread : 0; }

  // Without a source, the tile's amplitudes from `offset` on become zeros.
  INLINE void load(const void* source, u32 offset) const {
    if (!source) {
      EACH(j, HELD) reinterpret_cast<Z*>(tile)[offset + j * BLOCK<Z> + threadIdx.x] = {};
      return;
    }
    each_in_memory(pass.columns[0], [&](Z* to, u64 first, auto index, bool exists) {
      if (exists) __pipeline_memcpy_async(to + offset, static_cast<const Z*>(source) + (first << spread()) + (u64(index) << spread()), sizeof(Z));
      else to[offset] = {};
    });
  }

  INLINE void load() const {
    _Pragma("unroll 1") for (u32 part = 0; part <= BACKWARD; ++part) load(part ? pass.gradients[0] : pass.states[0], part << BITS);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    if (!BACKWARD && pass.is_first) EACH(j, HELD) {
      const u32 address = j * BLOCK<Z> + threadIdx.x;
      const u32 own_row = qubits >= BITS ? row : min(u32(first_row(blockIdx.x)) + (address >> qubits), u32(batch.rows) - 1);
      reinterpret_cast<Real*>(tile)[address * Amplitude<Z>::PARTS] *= __ldg(static_cast<const Real*>(angles.scales) + own_row);
    }
  }

  INLINE void store() const {
    _Pragma("unroll 1") for (u32 part = 0; part <= BACKWARD; ++part) {
      void* target = part ? pass.gradients[1] : pass.states[1];
      if (!target) continue;
      each_in_memory(pass.columns[1], [&](const Z* from, u64 first, auto index, bool exists) {
        if (!exists) return;
        if (spread()) (static_cast<Complex<Real>*>(target) + first)[index] = {gates::part(from[part << BITS], 0), 0};
        else (static_cast<Z*>(target) + first)[index] = from[part << BITS];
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

  // Bit j tells whether a control is met at held amplitude j.
  INLINE u32 met(const Parity& control) const { return control.index ^ -parity(control.mask & position()); }

  // The same for all controls of each slot. The first controls of all are asked for at once.
  INLINE Enabled enabled(const Stage& stage) const {
    uint2 controls[SLOTS];
    u32 all[SLOTS], more = 0;
    EACH(slot, SLOTS) controls[slot] = __ldg(&stage.slots[slot].controls);
    EACH(slot, SLOTS) {
      all[slot] = controls[slot].x < controls[slot].y ? met(parity_at(controls[slot].x)) : ~0u;
      more |= controls[slot].x + 1 < controls[slot].y;
    }
    if (more) EACH(slot, SLOTS) {
      _Pragma("unroll 1") for (u32 at = controls[slot].x + 1; at < controls[slot].y; ++at) all[slot] &= met(parity_at(at));
    }
    return {{__byte_perm(all[0], all[1], 0x5410), __byte_perm(all[2], all[3], 0x5410)}};
  }

  // Calls `use(class, parity, whether it is odd at the first amplitude)` for the stage's terms or words.
  template <class Use>
  INLINE void each_parity(const Stage& stage, Use use) const {
    const u32 first = __ldg(&stage.lists.first_parity);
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

  // Four sums at once, for at least four lanes. They first swap values, so that each is left with one to add up.
  // `sum` is that one's place, or NONE.
  INLINE void add_up_by_lane(u32 sum, const Real (&v)[4]) const {
    Real value = merged(v, 1);
    EACH(k, 3) {
      const Real other = __shfl_xor_sync(~0u, value, 4 << k);
      value += (4u << k) < lanes() ? other : 0;
    }
    if (is_live && sum != NONE && (threadIdx.x & (lanes() - 1)) < 4) *sum_at(sum) = value;
  }

  INLINE void add_up(u32 sum, const Real (&v)[4]) const {
    if (lanes() >= 4) return add_up_by_lane(sum + threadIdx.x % 4, v);
    Real* to = sum_at(sum);
    EACH(k, 4) {
      const Real other = __shfl_xor_sync(~0u, v[k], 1);
      if (is_live && (threadIdx.x & (lanes() - 1)) == 0) to[k] = v[k] + (lanes() > 1 ? other : 0);
    }
  }

  // Sixteen sums, for at least as many lanes. Each four have been `merged`, and `sum` is the first of those that this
  // thread's lane has a part in.
  INLINE void add_up_merged(u32 sum, const Real (&each)[4]) const {
    const Real value = merged(each, 4), other = __shfl_xor_sync(~0u, value, 16);
    if (is_live && sum != NONE && (threadIdx.x & (lanes() - 1)) < 16) *sum_at(sum + threadIdx.x % 4) = value + (lanes() > 16 ? other : 0);
  }

  // The sums of a stage's gates take two steps. This is the first, for one slot's four, of which a real gate has only
  // the last. With few lanes for a row, it is the only step.
  INLINE Real begin_sums(const Stage& stage, int slot, const Real (&v)[4]) const {
    if (IS_REAL) return v[3];
    if (lanes() >= 16) return merged(v, 1);
    if (const u32 sum = __ldg(&stage.sums.of[slot]); sum != NONE) add_up(sum, v);
    return 0;
  }

  // What `end_sums` takes.
  INLINE u32 own_sum(const Stage& stage) const { return __ldg(&stage.sums.of[threadIdx.x / (IS_REAL ? 1 : 4) % SLOTS]); }

  INLINE void end_sums(const Stage& stage, u32 sum, const Real (&each)[SLOTS]) const {
    if (lanes() >= 16 && !IS_REAL) add_up_merged(sum, each);
    if (lanes() >= 4 && IS_REAL) add_up_by_lane(sum, each);
    if (lanes() < 4 && IS_REAL) EACH(slot, SLOTS) {
      if (const u32 own = __ldg(&stage.sums.of[slot]); own != NONE) add_up(own, each[slot]);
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

  // A row's own matrices come from far away, so they are asked for a stage ahead.
  INLINE void prefetch(const Stage& stage) const {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(matrix(__ldg(&stage.gates.of[threadIdx.x % SLOTS]))));
  }

  // A state of up to nine qubits belongs to one warp.
  INLINE void meet() const {
    if (qubits > 9) __syncthreads();
    else __syncwarp();
  }
};

}  // namespace gates
