// A Walsh-Hadamard transform on tensor cores, over any of a warp's lane bits and its threads' register bits.
//
// A stage multiplies a Kronecker factor (the A operand) by the values (B). In B, the inner index is spread over
// lane bits 0 and 1 and some register bits, and the column over lane bits 2 to 4. In the result these two groups
// of lane bits have changed places. So two stages reach all five lane bits, and leave each value where it was.
// Values alternate between real and imaginary parts. docs/tensor-cores.md derives the error bound.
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

// Each lane's share of each 16 x 16 factor as a tile of m16n8k16, halved for each bit that it transforms.
struct HalfFactors {
  alignas(16) u32 words[16][32][4] = {};  // [mask][lane]

  constexpr HalfFactors() {
    for (int mask = 0; mask < 16; ++mask)
      for (int at = 0; at < 32 * 8; ++at) {
        const int lane = at >> 3, word = at >> 1 & 3, half = at & 1;
        const int entry = factor_entry(mask, factor_row(lane, word % 2), (lane & 3) | half << 2 | word / 2 << 3);
        const u32 size = (15 - (mask & 1) - (mask >> 1 & 1) - (mask >> 2 & 1) - (mask >> 3)) << 10;
        words[mask][lane][word] |= (entry == 0 ? 0 : entry > 0 ? size : size | 0x8000) << 16 * half;
      }
  }
};
__device__ constexpr HalfFactors HALF_FACTORS;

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

#if __CUDA_ARCH__ >= 800

#define MMA(shape, kind, sums, factor, first, second)                                             \
  asm("mma.sync.aligned." shape " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"          \
      : kind(sums[0]), kind(sums[1]), kind(sums[2]), kind(sums[3])                                \
      : "r"(factor.x), "r"(factor.y), "r"(factor.z), "r"(factor.w), "r"(first), "r"(second))

// One stage over the values' index bits A and B. Each value is split into an FP16 head and tail. It is below 2^-4,
// and a head is a multiple of 2^-24, the least FP16 number. So any sum of sixteen heads is exact in FP32.
// Tensor cores truncate, which would shrink a state at each stage, so the tails are added afterwards.
template <int A, int B, int COUNT>
INLINE void half_stage(float (&values)[COUNT], u32 mask) {
  const uint4 factor = *reinterpret_cast<const uint4*>(HALF_FACTORS.words[mask][threadIdx.x % 32]);
  const auto word = [](__half2 pair) { return reinterpret_cast<u32&>(pair); };
#pragma unroll
  for (int first = 0; first < COUNT; ++first) {
    if (first & (A | B)) continue;
    u32 heads[2], tails[2];
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      const float x = values[first + part * B], y = values[first + part * B + A];
      const __half2 head = __floats2half2_rn(x, y);
      const float2 raised = __half22float2(__hmul2(head, __float2half2_rn(-0x1p11f)));
      heads[part] = word(head);
      tails[part] = word(__floats2half2_rn(fmaf(x, 0x1p11f, raised.x), fmaf(y, 0x1p11f, raised.y)));
    }
    float of_heads[4] = {}, of_tails[4] = {};
    MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f", of_heads, factor, heads[0], heads[1]);
    MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f", of_tails, factor, tails[0], tails[1]);
#pragma unroll
    for (int k = 0; k < 4; ++k) values[first + k % 2 * A + k / 2 * B] = fmaf(of_tails[k], 0x1p-11f, of_heads[k]);
  }
}

// Transforms the lane bits and the register bits in the masks, and returns those register bits that it cannot reach.
INLINE u32 tensor_transform(float (&values)[64], u32 registers, u32 lanes) {
  float largest = 0x1p-64f;
#pragma unroll
  for (float value : values) largest = fmaxf(largest, fabsf(value));
  const u32 exponent = __reduce_max_sync(~0u, __float_as_uint(largest)) >> 23;
#pragma unroll
  for (float& value : values) value *= __uint_as_float((249 - exponent) << 23);
  half_stage<2, 4>(values, (lanes & 3) | (registers & 3) << 2);
  half_stage<2, 8>(values, lanes >> 3 | (lanes & 4) | (registers & 4) << 1);
  const float scale = __uint_as_float((exponent + 5 + __popc(registers & 7) + __popc(lanes)) << 23);
#pragma unroll
  for (float& value : values) value *= scale;
  return registers & 24;
}

// Word j of the result has byte j of each of four words.
INLINE void transpose_bytes(u32 a, u32 b, u32 c, u32 d, u32* slices) {
  const u32 low = __byte_perm(a, b, 0x5140), high = __byte_perm(a, b, 0x7362);
  const u32 other_low = __byte_perm(c, d, 0x5140), other_high = __byte_perm(c, d, 0x7362);
  slices[0] = __byte_perm(low, other_low, 0x5410), slices[1] = __byte_perm(low, other_low, 0x7632);
  slices[2] = __byte_perm(high, other_high, 0x5410), slices[3] = __byte_perm(high, other_high, 0x7632);
}

// One stage over the values' index bits A, B and C. Each value is cut into seven bytes, the last with the sign.
// Their products are exact, and their sum is rounded once, to as many bits as came in.
template <int A, int B, int C, int COUNT>
INLINE void byte_stage(i64 (&values)[COUNT], u32 mask) {
  const auto* factors = reinterpret_cast<const uint4*>(BYTE_FACTORS.words[mask]) + threadIdx.x % 32;
  const uint4 factor[] = {factors[0], factors[32]};
  const int dropped = __popc(mask), half = 1 << dropped >> 1;
#pragma unroll
  for (int first = 0; first < COUNT; ++first) {
    if (first & (A | B | C)) continue;
    u32 slices[2][8];
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      const auto word = [&](int at) { return u32(values[first + part % 2 * C + at] >> part / 2 * 32); };
      transpose_bytes(word(0), word(A), word(B), word(A + B), slices[part % 2] + part / 2 * 4);
    }
#pragma unroll
    for (int tile = 0; tile < 2; ++tile) {
      int sums[7][4] = {{half, half, half, half}};
#pragma unroll
      for (int s = 0; s < 6; ++s) MMA("m16n8k32.row.col.s32.s8.u8.s32", "+r", sums[s], factor[tile], slices[0][s], slices[1][s]);
      MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r", sums[6], factor[tile], slices[0][6], slices[1][6]);
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const auto three = [&](int s) { return sums[s][k] + sums[s + 1][k] * 0x100 + sums[s + 2][k] * 0x10000; };
        const i64 top = i64(u64(u32(sums[6][k]) * (0x10000u >> dropped)) << 32);
        values[first + k % 2 * A + k / 2 * B + tile * C] = (three(0) >> dropped) + i64(three(3)) * (0x1000000 >> dropped) + top;
      }
    }
  }
}

// Adding 1.5 x 2^k leaves a double's digits in its low bits. So the values become integers that share a power
// of two, and come back, at one addition each way.
INLINE u32 tensor_transform(double (&values)[32], u32 registers, u32 lanes) {
  u32 largest = 0;
#pragma unroll
  for (double value : values) largest = max(largest, __double2hiint(value) & 0x7ff00000u);
  u32 shifter = __reduce_max_sync(~0u, largest) + 0x00280000;  // the upper half of that number
  i64 integers[32];
#pragma unroll
  for (int j = 0; j < 32; ++j) integers[j] = __double_as_longlong(values[j] + __hiloint2double(shifter, 0)) - (i64(shifter) << 32);
  byte_stage<2, 4, 8>(integers, (lanes & 3) | (registers & 7) << 2);
  // The bit that tells real from imaginary makes up the number, untransformed.
  byte_stage<2, 16, 1>(integers, lanes >> 3 | (lanes & 4) | (registers & 8));
  shifter += (__popc(registers) + __popc(lanes)) << 20;
#pragma unroll
  for (int j = 0; j < 32; ++j) values[j] = __longlong_as_double(integers[j] + (i64(shifter) << 32)) - __hiloint2double(shifter, 0);
  return 0;
}

#endif
