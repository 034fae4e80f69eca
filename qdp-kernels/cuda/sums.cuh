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

// Sums of COUNT values over the blocks of a cluster. It lives in shared memory. Each block sends its values to
// all others, and a barrier that counts their bytes spares the fence that a cluster barrier would need.
template <int COUNT>
struct ClusterSum {
  double values[MAX_CLUSTER][COUNT];
  u64 arrived;

  // The whole block calls this before each `add`, as early as it can. Rounds count from zero.
  INLINE void prepare(u32 team, u32 round) {
#if __CUDA_ARCH__ >= 900
    if (threadIdx.x == 0) {
      const u32 barrier = __cvta_generic_to_shared(&arrived);
      if (round == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(barrier) : "memory");
      asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(team * COUNT * 8) : "memory");
    }
    __syncwarp();
    __cluster_barrier_arrive_relaxed();
#endif
  }

  // Replaces the block's values by their sums.
  INLINE void add(double (&sums)[COUNT], u32 team, u32 round) {
#if __CUDA_ARCH__ >= 900
    __cluster_barrier_wait();
    const u32 barrier = __cvta_generic_to_shared(&arrived);
    const auto remote = [](u32 address) {
      asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(threadIdx.x));
      return address;
    };
    for (int v = 0; v < COUNT && threadIdx.x < team; ++v) {
      const u32 slot = remote(__cvta_generic_to_shared(&values[__clusterRelativeBlockRank()][v]));
      asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f64 [%0], %1, [%2];" ::"r"(slot), "d"(sums[v]), "r"(remote(barrier)) : "memory");
    }
    for (u32 done = 0; !done;) {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(barrier), "r"(round & 1) : "memory");
    }
    for (int v = 0; v < COUNT; ++v) sums[v] = warp_sum(values[threadIdx.x & (team - 1)][v], team);
#else
    __trap();
#endif
  }
};
