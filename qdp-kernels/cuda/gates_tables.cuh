// What the host tells a pass of a circuit. `src/gates.rs` has the twins of these structs.
#pragma once

#include "angles.cuh"

namespace gates {

constexpr int SLOTS = 4, HELD = 1 << SLOTS;

enum StageKind : u32 { START, GATES, DIAGONAL_WORDS, FLIPPING_WORDS, TWO_BLOCKS, ONE_BLOCK, SHEARS };
enum Flag : u32 { CONTROLS = 1, SUMS = 2, LEADING = 4, FULL = 8, SIGNS = 16, REAL_GATES = 32, TABLE = 64, SPARSE = 128, ABOUT_X = 256, ABOUT_Y = 4096 };

struct alignas(16) Parity {
  u64 mask;
  u32 index, sum;
};

struct alignas(16) Slot {
  u64 mask;
  uint2 controls;
};

struct alignas(16) Header {
  unsigned short directions[SLOTS], kind, flags, used_slots, parity_count;
};

struct alignas(16) BySlot {
  u32 of[SLOTS];
};

struct alignas(16) Lists {
  u32 first_parity, sign_table, signs[2];
};

struct alignas(16) Stage {
  Header header;
  BySlot gates, tile_masks, sums;
  unsigned short threads[2][16];
  Slot slots[SLOTS];
  unsigned short ends[HELD];
  Lists lists;
  u32 factor_table;
};
static_assert(sizeof(Stage) == 256);

struct Pass {
  const Stage* stages;
  const Parity* parities;
  const unsigned short* sign_tables;
  void* states[2];     // to load and to store; either may be null
  void* gradients[2];  // the same; without one to load, it starts as zeros
  void* sums;          // [row][sum - first_sum][warp of the row]
  const void* word_gradients;
  uint4* factor_tables;  // [table][tile][part of a thread's factors][thread]; null where each row works them out
  u32 stage_count, first_sum, sum_stride, word_count;
  u32 is_first;  // it loads the start, of which a bad row becomes NaN
  u32 zero;
  u32 spread;  // one where real amplitudes are complex numbers in memory
  u32 idle_bits;  // one where a block takes half as many small states, so that few rows spread over more multiprocessors
  u32 qubits;     // a state of fewer than four has idle ones
  u32 last_tile;  // of a state
  u32 lanes;      // the threads of a row in a warp
  u32 warps;      // of a row
  u64 plain_tiles;  // so many of the first are full, and have places of 32 bits
  u64 columns[2][40];  // in loads and in stores, each bit of a position flips these bits of the place in memory
};
static_assert(sizeof(Pass) == 776);

template <class Z>
constexpr int TILE_BITS = sizeof(Z) <= 8 ? 12 : 11;
template <class Z>
constexpr int BLOCK = 1 << (TILE_BITS<Z> - SLOTS);

}  // namespace gates
