// A Walsh-Hadamard transform on tensor cores, over any of a warp's lane bits and its threads' register bits.
//
// A stage multiplies a Kronecker factor (the A operand) by the values (B). In B, the inner index is spread over
// lane bits 0 and 1 and some register bits, and the column over lane bits 2 to 4. In the result these two groups
// of lane bits have changed places. So two stages reach all five lane bits, and leave each value where it was.
// docs/tensor-cores.md derives the error bound.
#pragma once

#include "batch.cuh"

// Entry (output, input) of the Kronecker product of a Hadamard matrix for each bit in `mask` and an identity for
// each other bit. Bits 0 and 1 are the lane's in B, and the others are register bits.
constexpr int factor_entry(int mask, int output, int input) {
  int sign = 1;
  for (int both = output & input & mask; both; both &= both - 1) sign = -sign;
  return (output ^ input) & ~mask ? 0 : sign;
}

// The output that a lane has in its `upper`th row of eight.
constexpr int factor_row(int lane, int upper) { return lane >> 3 | (lane & 4) | upper << 3; }

// Each lane's share of each 32 x 32 factor, as two tiles of m16n8k32.
struct ByteFactors {
  alignas(16) u32 words[32][2][32][4] = {};  // [mask][tile][lane]

  constexpr ByteFactors() {
    for (int mask = 0; mask < 32; ++mask)
      for (int at = 0; at < 2 * 32 * 16; ++at) {
        const int tile = at >> 9, lane = at >> 4 & 31, word = at >> 2 & 3, byte = at & 3;
        const int entry = factor_entry(mask, factor_row(lane, 2 * tile + word % 2), (lane & 3) | byte << 2 | word / 2 << 4);
        words[mask][tile][lane][word] |= u32(entry & 255) << 8 * byte;
      }
  }
};
__device__ constexpr ByteFactors BYTE_FACTORS;

template <bool SIGNED>
INLINE void multiply_bytes(int (&sums)[4], uint4 factor, u32 first, u32 second) {
#if __CUDA_ARCH__ >= 800
#define MMA(type)                                                                                               \
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8." type ".s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])                                              \
      : "r"(factor.x), "r"(factor.y), "r"(factor.z), "r"(factor.w), "r"(first), "r"(second))
  if constexpr (SIGNED) MMA("s8");
  else MMA("u8");
#undef MMA
#else
  __trap();
#endif
}

// Word j of the result has byte j of each of four words.
INLINE void transpose_bytes(u32 a, u32 b, u32 c, u32 d, u32* slices) {
  const u32 low = __byte_perm(a, b, 0x5140), high = __byte_perm(a, b, 0x7362);
  const u32 other_low = __byte_perm(c, d, 0x5140), other_high = __byte_perm(c, d, 0x7362);
  slices[0] = __byte_perm(low, other_low, 0x5410), slices[1] = __byte_perm(low, other_low, 0x7632);
  slices[2] = __byte_perm(high, other_high, 0x5410), slices[3] = __byte_perm(high, other_high, 0x7632);
}

INLINE u32 warp_max(u32 value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0u, value);
#else
  return value;
#endif
}

// Values as integers that share a power of two across the warp. `grown` counts the bits that stages have dropped.
template <class Real>
struct Fixed;

template <>
struct Fixed<float> {
  using Integer = int;
  static constexpr int SLICES = 4;
  u32 exponent;

  template <int COUNT>
  INLINE Fixed(const float (&values)[COUNT]) {
    float largest = 0x1p-64f;
#pragma unroll
    for (float value : values) largest = fmaxf(largest, fabsf(value));
    exponent = warp_max(__float_as_uint(largest)) >> 23;
  }
  INLINE int of(float value) const { return __float2int_rn(value * __uint_as_float((284 - exponent) << 23)); }
  INLINE float back(int value, u32 grown) const { return float(value) * __uint_as_float((exponent + grown - 30) << 23); }
};

// Adding 1.5 x 2^k leaves a double's digits in its low bits, at one addition each way.
template <>
struct Fixed<double> {
  using Integer = i64;
  static constexpr int SLICES = 7;
  u32 shifter;  // the upper half of that number

  template <int COUNT>
  INLINE Fixed(const double (&values)[COUNT]) {
    u32 largest = 0;
#pragma unroll
    for (double value : values) largest = max(largest, __double2hiint(value) & 0x7ff00000u);
    shifter = warp_max(largest) + 0x00280000;
  }
  INLINE i64 of(double value) const { return __double_as_longlong(value + __hiloint2double(shifter, 0)) - (i64(shifter) << 32); }
  INLINE double back(i64 value, u32 grown) const {
    const u32 upper = shifter + (grown << 20);
    return __longlong_as_double(value + (i64(upper) << 32)) - __hiloint2double(upper, 0);
  }
};

// One stage over the values' index bits A, B and C. The slices' products are exact, and their sum is rounded
// once, to as many bits as came in.
template <int SLICES, int A, int B, int C, class Integer, int COUNT>
INLINE void byte_stage(Integer (&values)[COUNT], u32 mask) {
  const auto* factors = reinterpret_cast<const uint4*>(BYTE_FACTORS.words[mask]) + threadIdx.x % 32;
  const uint4 factor[] = {factors[0], factors[32]};
  const int dropped = __popc(mask), half = 1 << dropped >> 1;
#pragma unroll
  for (int first = 0; first < COUNT; ++first) {
    if (first & (A | B | C)) continue;
    u32 slices[2][sizeof(Integer)];
#pragma unroll
    for (int part = 0; part < 2 * sizeof(Integer) / 4; ++part) {
      const auto word = [&](int at) { return u32(u64(values[first + part % 2 * C + at]) >> part / 2 * 32); };
      transpose_bytes(word(0), word(A), word(B), word(A + B), slices[part % 2] + part / 2 * 4);
    }
#pragma unroll
    for (int tile = 0; tile < 2; ++tile) {
      int sums[SLICES][4] = {{half, half, half, half}};
#pragma unroll
      for (int s = 0; s + 1 < SLICES; ++s) multiply_bytes<false>(sums[s], factor[tile], slices[0][s], slices[1][s]);
      multiply_bytes<true>(sums[SLICES - 1], factor[tile], slices[0][SLICES - 1], slices[1][SLICES - 1]);
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const auto three = [&](int s) { return sums[s][k] + sums[s + 1][k] * 0x100 + sums[s + 2][k] * 0x10000; };
        Integer& value = values[first + k % 2 * A + k / 2 * B + tile * C];
        if constexpr (SLICES == 4) value = (sums[0][k] >> dropped) + u32(three(1)) * (0x100u >> dropped);
        else value = (three(0) >> dropped) + i64(three(3)) * (0x1000000 >> dropped) + i64(u64(u32(sums[6][k]) * (0x10000u >> dropped)) << 32);
      }
    }
  }
}

// `values` alternate between real and imaginary parts. The masks say which register and lane bits to transform.
template <class Real, int COUNT>
INLINE void byte_transform(Real (&values)[COUNT], u32 registers, u32 lanes) {
  const Fixed<Real> fixed(values);
  typename Fixed<Real>::Integer integers[COUNT];
#pragma unroll
  for (int j = 0; j < COUNT; ++j) integers[j] = fixed.of(values[j]);
  byte_stage<fixed.SLICES, 2, 4, 8>(integers, (lanes & 3) | (registers & 7) << 2);
  // With four register bits, the bit that tells real from imaginary makes up the number, untransformed.
  byte_stage<fixed.SLICES, 2, 16, COUNT == 64 ? 32 : 1>(integers, lanes >> 3 | (lanes & 4) | (registers & 24));
  const u32 grown = __popc(registers) + __popc(lanes);
#pragma unroll
  for (int j = 0; j < COUNT; ++j) values[j] = fixed.back(integers[j], grown);
}

// Each lane's share of each 16 x 16 factor over 16, as a tile of m16n8k16, and of the same over 2^11 more.
struct HalfFactors {
  alignas(16) u32 words[16][2][32][4] = {};

  constexpr HalfFactors() {
    for (int mask = 0; mask < 16; ++mask)
      for (int at = 0; at < 2 * 32 * 8; ++at) {
        const int small = at >> 8, lane = at >> 3 & 31, word = at >> 1 & 3, half = at & 1;
        const int entry = factor_entry(mask, factor_row(lane, word % 2), (lane & 3) | half << 2 | word / 2 << 3);
        const int bits = (mask & 1) + (mask >> 1 & 1) + (mask >> 2 & 1) + (mask >> 3), exponent = 15 - bits - 11 * small;
        const u32 size = exponent ? exponent << 10 : 0x200;
        words[mask][small][lane][word] |= (entry == 0 ? 0 : entry > 0 ? size : size | 0x8000) << 16 * half;
      }
  }
};
__device__ constexpr HalfFactors HALF_FACTORS;

INLINE void multiply_halves(float (&sums)[4], uint4 factor, __half2 first, __half2 second) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(factor.x), "r"(factor.y), "r"(factor.z), "r"(factor.w), "r"(reinterpret_cast<u32&>(first)), "r"(reinterpret_cast<u32&>(second)));
#else
  __trap();
#endif
}

// One stage over the values' index bits A and B. Values are below 2^-4, so their heads are multiples of 2^-24,
// the least FP16 number, and any sum of sixteen is exact in FP32.
template <int A, int B, int COUNT>
INLINE void half_stage(float (&values)[COUNT], u32 mask) {
  const auto* factors = reinterpret_cast<const uint4*>(HALF_FACTORS.words[mask]) + threadIdx.x % 32;
  const uint4 for_heads = factors[0], for_tails = factors[32];
#pragma unroll
  for (int first = 0; first < COUNT; ++first) {
    if (first & (A | B)) continue;
    __half2 heads[2], tails[2];
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      const float x = values[first + part * B], y = values[first + part * B + A];
      heads[part] = __floats2half2_rn(x, y);
      const float2 raised = __half22float2(__hmul2(heads[part], __float2half2_rn(-0x1p11f)));
      tails[part] = __floats2half2_rn(fmaf(x, 0x1p11f, raised.x), fmaf(y, 0x1p11f, raised.y));
    }
    float sums[4] = {};
    multiply_halves(sums, for_tails, tails[0], tails[1]);
    multiply_halves(sums, for_heads, heads[0], heads[1]);
#pragma unroll
    for (int k = 0; k < 4; ++k) values[first + k % 2 * A + k / 2 * B] = sums[k];
  }
}

// As `byte_transform`, for the three lowest register bits.
template <int COUNT>
INLINE void half_transform(float (&values)[COUNT], u32 registers, u32 lanes) {
  const u32 exponent = Fixed<float>(values).exponent;
#pragma unroll
  for (float& value : values) value *= __uint_as_float((249 - exponent) << 23);
  half_stage<2, 4>(values, (lanes & 3) | (registers & 3) << 2);
  half_stage<2, 8>(values, lanes >> 3 | (lanes & 4) | (registers & 4) << 1);
  const float scale = __uint_as_float((exponent + 5 + __popc(registers & 7) + __popc(lanes)) << 23);
#pragma unroll
  for (float& value : values) value *= scale;
}
