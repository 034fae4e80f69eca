// Random numbers from the counter-based generator Philox 4x32-10 of Salmon et al.
#pragma once

#include "batch.cuh"

INLINE ulonglong2 philox(u64 key, u64 first, u64 second) {
  u32 a = first, b = first >> 32, c = second, d = second >> 32, low = key, high = key >> 32;
#pragma unroll
  for (int round = 0; round < 10; ++round, low += 0x9e3779b9u, high += 0xbb67ae85u) {
    const u64 left = u64(a) * 0xd2511f53u, right = u64(c) * 0xcd9e8d57u;
    a = u32(right >> 32) ^ b ^ low, b = right, c = u32(left >> 32) ^ d ^ high, d = left;
  }
  return {u64(b) << 32 | a, u64(d) << 32 | c};
}

// Between zero and one, and never either.
INLINE double uniform(u64 bits) { return (double(bits >> 12) + 0.5) * 0x1p-52; }

// Minus the logarithm of a Poisson distribution at `count`. The two of a binomial one's halves add up to its own, but for
// a constant. This form keeps its digits at any count.
static __device__ __noinline__ double surprise(double count, double mean) {
  if (count < 16) {
    double ratio = 1;
    for (int factor = 1; factor <= count; ++factor) ratio *= factor / mean;
    return log(ratio) + mean;
  }
  const double stirling = 0.5 * log(6.283185307179586 * count) + (1 - 1 / (30 * count * count)) / (12 * count);
  return count * log1p((count - mean) / mean) - (count - mean) + stirling;
}

// For a chance of up to a half. Small means invert the distribution, and others take Hoermann's transformed rejection.
static __device__ __noinline__ double rare_successes(u64 key, u64 index, double n, double p) {
  if (!(n * p > 0)) return 0;
  const double q = 1 - p;
  if (n * p < 10) {
    double u = uniform(philox(key, index, 0).x), mass = exp(n * log1p(-p)), k = 0;
    for (; u > mass && k < n && k < 100; ++k) u -= mass, mass *= (n - k) * p / ((k + 1) * q);
    return k;
  }
  const double spread = sqrt(n * p * q), b = 1.15 + 2.53 * spread, a = -0.0873 + 0.0248 * b + 0.01 * p, mode = floor((n + 1) * p);
  for (u64 attempt = 0;; ++attempt) {
    const ulonglong2 bits = philox(key, index, attempt);
    const double u = uniform(bits.x) - 0.5, v = uniform(bits.y), edge = 0.5 - fabs(u), k = floor((2 * a / edge + b) * u + n * p + 0.5);
    if (k < 0 || k > n) continue;
    if (edge >= 0.07 && v <= 0.92 - 4.2 / b) return k;
    const double height = log(v * (2.83 + 5.1 / b) * spread / (a / (edge * edge) + b));
    if (height <= surprise(mode, n * p) + surprise(n - mode, n * q) - surprise(k, n * p) - surprise(n - k, n * q)) return k;
  }
}

INLINE u64 binomial(u64 key, u64 index, u64 trials, double chance) {
  const u64 rare = rare_successes(key, index, trials, chance > 0.5 ? 1 - chance : chance);
  return chance > 0.5 ? trials - rare : rare;
}
