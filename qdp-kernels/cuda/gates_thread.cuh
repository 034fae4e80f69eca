// One thread's share of a pass of a circuit: how it finds, moves and sums its amplitudes.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "gates_arithmetic.cuh"

namespace gates {

constexpr u32 TILES_AHEAD = 256;

// The held amplitudes at which each slot's controls are met.
struct Enabled {
  u32 words[SLOTS / 2];
  INLINE u32 of(int slot) const { return words[slot / 2] >> slot % 2 * HELD & 0xffff; }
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
  // Working space is small enough for 32 bits to index all but its states.
  u32 row, tile_number, own_matrices, own_sums;
  u32 lane;  // among those of its row in the warp; NONE for a thread without a row
  u32 first_byte, direction_bytes[SLOTS];
  Z z[HELD], g[BACKWARD ? HELD : 1];

  INLINE Thread(const Batch& batch, const Angles& angles, const Pass& pass, char* tile)
      : batch(batch), angles(angles), pass(pass), tile(tile) {
    const u64 number = u64(blockIdx.x) * (BLOCK<Z> >> pass.idle_bits) + threadIdx.x;
    row = number >> (pass.qubits - SLOTS);
    lane = opaque(row < batch.rows && threadIdx.x < BLOCK<Z> >> pass.idle_bits ? threadIdx.x & (lanes() - 1) : NONE);
    row = min(row, u32(batch.rows) - 1), tile_number = blockIdx.x & pass.last_tile;
    own_matrices = opaque(row * (angles.gate_count - angles.shared_gates));
    own_sums = opaque(row * pass.sum_stride * pass.warps + (number / 32 & (pass.warps - 1)));
  }

  INLINE u32 lanes() const { return pass.lanes; }

  INLINE u64 first_row(u32 block) const { return u64(block) << (BITS - pass.idle_bits) >> pass.qubits; }

  // That of the first held amplitude.
  INLINE u64 position() const { return u64(tile_number) << BITS | first_byte / sizeof(Z); }

  INLINE const Matrix<Z>* matrix(u32 gate) const {
    return static_cast<const Matrix<Z>*>(angles.matrices) + (gate + (gate < angles.shared_gates ? 0 : own_matrices));
  }

  INLINE u32 spread() const { return IS_REAL ? pass.spread : 0; }

  // Calls `use(amplitude in the tile, its place in memory, whether that exists)` for those that this thread moves. `side` is
  // zero to load and one to store.
  template <class Index, class Use>
  INLINE void each_in_memory(int side, Use use) const {
    const u64 *columns = pass.columns[side], first = first_row(blockIdx.x), bits = batch.qubits + spread();
    const u64 left = ((pass.idle_bits ? min(batch.rows, first_row(blockIdx.x + 1)) : batch.rows) - first) << bits;
    Index index = 0;
    EACH(bit, BITS - SLOTS) index ^= threadIdx.x >> bit & 1 ? Index(columns[bit]) : 0;
    for (u32 rest = tile_number; rest; rest &= rest - 1) index ^= Index(columns[BITS - 1 + __ffs(rest)]);
    _Pragma("unroll 1") for (u32 part = 0; part <= BACKWARD; ++part) {
      Z* start = static_cast<Z*>(part ? pass.gradients[side] : pass.states[side]);
      if (!start) continue;
      start += first << bits;
      asm("" : "+l"(start));  // The compiler would add the first row's place to each index anew.
      __builtin_assume(__isGlobal(start));
      _Pragma("unroll (sizeof(Index) == 4 ? HELD : 2)") for (int j = 0; j < HELD; ++j) {
        Index own = index;
        EACH(slot, SLOTS) own ^= j >> slot & 1 ? Index(columns[BITS - SLOTS + slot]) : 0;
        use(reinterpret_cast<Z*>(tile) + (part << BITS) + j * BLOCK<Z> + threadIdx.x, start + own, sizeof(Index) == 4 || own < left);
      }
    }
  }

  // Most tiles are full, and lie within 32 bits of their first row's start.
  template <class Use>
  INLINE void each_in_memory(int side, Use use) const {
    if (blockIdx.x < pass.plain_tiles) each_in_memory<u32>(side, use);
    else each_in_memory<u64>(side, use);
  }

  // What has no source becomes zeros.
  INLINE void load() const {
    EACH(part, 2 * BACKWARD) if (!(part ? pass.gradients[0] : pass.states[0])) {
      EACH(j, HELD) reinterpret_cast<Z*>(tile)[(part << BITS) + j * BLOCK<Z> + threadIdx.x] = {};
    }
    each_in_memory(0, [](Z* to, const Z* from, bool exists) {
      if (exists) __pipeline_memcpy_async(to, from, sizeof(Z));
      else *to = {};
    });
    __pipeline_commit();
    // A later row comes into the L2 cache meanwhile, in the order of its memory.
    const u64 later = u64(blockIdx.x) + TILES_AHEAD;
    if (pass.last_tile < TILES_AHEAD && later < pass.plain_tiles && !spread() && threadIdx.x * 128 < sizeof(Z) << BITS) {
      EACH(part, 1 + BACKWARD) if (const Z* all = static_cast<const Z*>(part ? pass.gradients[0] : pass.states[0])) {
        asm volatile("prefetch.global.L2 [%0];" ::"l"(all + (later << BITS) + threadIdx.x * (128 / sizeof(Z))));
      }
    }
    __pipeline_wait_prior(0);
    if (!BACKWARD && pass.is_first) EACH(j, HELD) {
      const u32 address = j * BLOCK<Z> + threadIdx.x;
      const u32 own_row = pass.qubits >= BITS ? row : min(u32(first_row(blockIdx.x)) + (address >> pass.qubits), u32(batch.rows) - 1);
      reinterpret_cast<Real*>(tile)[address * Amplitude<Z>::PARTS] *= __ldg(static_cast<const Real*>(angles.scales) + own_row);
    }
  }

  INLINE void store() const {
    if (!pass.states[1] && !(BACKWARD && pass.gradients[1])) return;
    if (spread()) each_in_memory(1, [](const Z* from, Z* to, bool exists) { if (exists) *reinterpret_cast<Complex<Real>*>(to) = {part(*from, 0), 0}; });
    else each_in_memory(1, [](const Z* from, Z* to, bool exists) { if (exists) *to = *from; });
  }

  // Finds the thread's amplitudes, so that each slot's qubit is zero at the first.
  INLINE void locate(const Stage& stage, const Header& header) {
    first_byte = (__ldg(&stage.threads[0][threadIdx.x % 16]) ^ __ldg(&stage.threads[1][threadIdx.x / 16])) * sizeof(Z);
    EACH(slot, SLOTS) direction_bytes[slot] = header.directions[slot] * sizeof(Z);
    // This runs at most once. As a loop it is jumped over, and not executed under a false predicate.
    _Pragma("unroll 1") for (u32 number = tile_number; number; number = pass.zero) {
      const BySlot masks = fetch(&stage.tile_masks);
      EACH(slot, SLOTS) first_byte ^= (__popc(masks.of[slot] & number) & 1) * direction_bytes[slot];
    }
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

  INLINE Real* sum_at(u32 sum) const { return static_cast<Real*>(pass.sums) + (u64(sum - pass.first_sum) * pass.warps + own_sums); }

  INLINE void add_up(u32 sum, Real value) const {
    value = warp_sum(value, lanes());
    if (lane == 0) *sum_at(sum) = value;
  }

  // Four sums at once, for at least four lanes. They first swap values, so that each is left with one to add up.
  // `sum` is that one's place, or NONE.
  INLINE void add_up_by_lane(u32 sum, const Real (&v)[4]) const {
    Real value = merged(v, 1);
    EACH(k, 3) {
      const Real other = __shfl_xor_sync(~0u, value, 4 << k);
      value += (4u << k) < lanes() ? other : 0;
    }
    if (sum != NONE && lane < 4) *sum_at(sum) = value;
  }

  INLINE void add_up(u32 sum, const Real (&v)[4]) const {
    if (lanes() >= 4) return add_up_by_lane(sum + threadIdx.x % 4, v);
    Real* to = sum_at(sum);
    EACH(k, 4) {
      const Real other = __shfl_xor_sync(~0u, v[k], 1);
      if (lane == 0) to[k] = v[k] + (lanes() > 1 ? other : 0);
    }
  }

  // Sixteen sums, for at least as many lanes. Each half of a warp has its part of one in each lane.
  INLINE void add_up_halves(u32 sum, Real value, bool is_wanted) const {
    const Real other = __shfl_xor_sync(~0u, value, 16);
    if (is_wanted && lane < 16) *sum_at(sum) = value + (lanes() > 16 ? other : 0);
  }

  // The same, where each four have been `merged`. `sum` is the first of those that this thread's lane has a part in.
  INLINE void add_up_merged(u32 sum, const Real (&each)[4]) const { add_up_halves(sum + threadIdx.x % 4, merged(each, 4), sum != NONE); }

  // The sums of a stage's gates take two steps. This is the first, for one slot's four, of which a real gate has only
  // the last. With few lanes for a row, it is the only step.
  INLINE Real begin_sums(const Stage& stage, int slot, const Real (&v)[4], bool has_many_lanes = false) const {
    if (IS_REAL) return v[3];
    if (has_many_lanes || lanes() >= 16) return merged(v, 1);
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

  // A row's own matrices come from far away, so they are asked for a stage ahead. Each such request goes to the L2 cache,
  // which takes those for one line in turn. So only a row's first warp in the block asks, and never for a shared matrix.
  INLINE void prefetch(const Stage& stage) const {
    if (threadIdx.x / 32 & (pass.warps - 1)) return;
    const u32 gate = __ldg(&stage.gates.of[threadIdx.x % SLOTS]);
    if (gate >= angles.shared_gates) asm volatile("prefetch.global.L1 [%0];" ::"l"(matrix(gate)));
  }

  // A state of up to nine qubits belongs to one warp.
  INLINE void meet() const {
    if (pass.qubits > 9) __syncthreads();
    else __syncwarp();
  }
};

}  // namespace gates
