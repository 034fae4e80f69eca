// Two stages of work in one launch. Blocks start in the order of their numbers, and one waits only for lower
// numbers, so none waits for a block that cannot start.
#pragma once

#include "batch.cuh"

// The grid has a block for each tile in each of two stages. The second stage runs `lag` tiles behind.
struct Interleaved {
  u32 number;  // of the tile
  bool second;

  INLINE Interleaved(u32 lag) {
    const u32 tiles = gridDim.x / 2, block = blockIdx.x;
    if (block < lag) number = block, second = false;
    else if (block >= gridDim.x - lag) number = block - tiles, second = true;
    else second = (block - lag) & 1, number = (block - lag) / 2 + (second ? 0 : lag);
  }
};

// Counts the block as finished, behind all that it has written.
INLINE void announce(u32* finished) {
  __syncthreads();
  if (threadIdx.x == 0) asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(finished) : "memory");
}

// Returns once `count` blocks have finished. The block may then read what they wrote.
INLINE void await(const u32* finished, u32 count) {
  for (u32 seen = 0; threadIdx.x == 0 && seen < count;) {
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(finished) : "memory");
    if (seen < count) __nanosleep(100);
  }
  __syncthreads();
}
