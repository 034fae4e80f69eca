// Two stages of work in one launch. CUDA may start blocks in any order, so each draws a ticket that says what it
// does. One waits only for lower tickets, so none waits for a block that has not started.
#pragma once

#include "batch.cuh"

// The number of blocks that drew before this one. `drawn` starts at zero. The first word of the block's dynamic
// shared memory is used, and is free again afterwards.
INLINE u32 draw_ticket(u32* drawn) {
  extern __shared__ __align__(16) char shared[];
  u32& slot = *reinterpret_cast<u32*>(shared);
  if (threadIdx.x == 0) slot = atomicAdd(drawn, 1);
  __syncthreads();
  const u32 ticket = slot;
  __syncthreads();
  return ticket;
}

// The grid has a block for each tile in each of two stages. The second stage runs `lag` tiles behind.
struct Interleaved {
  u32 number;  // of the tile
  bool second;

  INLINE Interleaved(u32 block, u32 lag) {
    const u32 tiles = gridDim.x / 2;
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
