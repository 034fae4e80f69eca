// Sums over the threads of a warp, a block or a cluster, each in a fixed order.
#pragma once

#include "batch.cuh"

// The sum over each aligned group of `lanes` threads, up to a warp.
template <class Real>
INLINE Real warp_sum(Real sum, u32 lanes) {
#pragma unroll
  for (u32 other = 1; other < 32; other *= 2)
    if (other < lanes) sum += __shfl_xor_sync(~0u, sum, other);
  return sum;
}

// The same up to a block. A barrier must come between two uses of one `partial`.
INLINE double block_sum(double sum, u32 lanes, double* partial) {
  sum = warp_sum(sum, lanes);
  if (lanes <= 32) return sum;
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();
  return warp_sum(partial[(threadIdx.x & -lanes) / 32 + (threadIdx.x & (lanes / 32 - 1))], lanes / 32);
}

constexpr int MAX_CLUSTER = 16;

// Says that this block runs and that its `partial` is free. It must come before each `cluster_share`.
INLINE void cluster_ready() {
#if __CUDA_ARCH__ >= 900
  __cluster_barrier_arrive_relaxed();
#endif
}

// Puts each block's `own` values at partial[value][block], in all `team` blocks of the cluster.
template <int COUNT>
INLINE void cluster_share(const double (&own)[COUNT], u32 team, double (*partial)[MAX_CLUSTER]) {
#if __CUDA_ARCH__ >= 900
  __cluster_barrier_wait();
  if (threadIdx.x < team) {
    for (int v = 0; v < COUNT; ++v)
      *static_cast<double*>(__cluster_map_shared_rank(partial[v] + __clusterRelativeBlockRank(), threadIdx.x)) = own[v];
  }
  __cluster_barrier_arrive();
  __cluster_barrier_wait();
#else
  __trap();
#endif
}

// Replaces each block's values by their sums over the cluster.
template <int COUNT>
INLINE void cluster_sum(double (&sums)[COUNT], u32 team, double (*partial)[MAX_CLUSTER]) {
  cluster_share(sums, team, partial);
  for (int v = 0; v < COUNT; ++v) {
    sums[v] = 0;
    for (u32 member = 0; member < team; ++member) sums[v] += partial[v][member];
  }
}
