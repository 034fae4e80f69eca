// Angles as integer fractions of a turn, so that sums wrap exactly and in any order.
#pragma once

#include "sums.cuh"

static __device__ __noinline__ double principal_angle(double angle) { return atan2(sin(angle), cos(angle)); }

INLINE double fraction_of_turn(double angle) {
  constexpr double HEAD = 0.15915494309189535, TAIL = -9.839338337591243e-18;  // 1 / 2 pi
  if (fabs(angle) > 0x1p40) angle = principal_angle(angle);
  return fma(angle, TAIL, fma(angle, HEAD, -rint(angle * HEAD)));
}

template <class Real>
struct Turns;

template <>
struct Turns<float> {
  using Turn = u32;
  static INLINE Turn of(double angle) { return __double2ll_rn(fraction_of_turn(angle) * 0x1p32); }
  static INLINE Complex<float> rotation(Turn turn) {
    Complex<float> z;
    __sincosf(float(int(turn)) * float(3.141592653589793 * 0x1p-31), &z.im, &z.re);
    return z;
  }
};

template <>
struct Turns<double> {
  using Turn = u64;
  static INLINE Turn of(double angle) { return u64(__double2ll_rn(fraction_of_turn(angle) * 0x1p63)) << 1; }
  static INLINE Complex<double> rotation(Turn turn) {
    // The top two bits of `shifted` are the nearest quarter turn, and x is the rest. Taylor series follow.
    const u32 shifted = u32(turn >> 32) + (1 << 29);
    const double x = double(i64(turn << 2)) * (3.141592653589793 * 0x1p-65), square = x * x;
    double sine = -1 / 1307674368000.0, cosine = -1 / 87178291200.0;
    constexpr double SINE[] = {1 / 6227020800.0, -1 / 39916800.0, 1 / 362880.0, -1 / 5040.0, 1 / 120.0, -1 / 6.0, 1};
    constexpr double COSINE[] = {1 / 479001600.0, -1 / 3628800.0, 1 / 40320.0, -1 / 720.0, 1 / 24.0, -1 / 2.0, 1};
#pragma unroll
    for (int k = 0; k < 7; ++k) sine = fma(sine, square, SINE[k]), cosine = fma(cosine, square, COSINE[k]);
    sine *= x;
    const auto flip = [](double value, u32 sign) {
      return __hiloint2double(__double2hiint(value) ^ (sign & 1u << 31), __double2loint(value));
    };
    const bool swap = shifted & 1 << 30;
    return {flip(swap ? sine : cosine, shifted ^ shifted << 1), flip(swap ? cosine : sine, shifted)};
  }
};

// The sum over a warp.
INLINE u64 turn_sum(u64 turn) { return warp_sum(turn, 32); }
INLINE u32 turn_sum(u32 turn) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(~0u, turn);
#else
  return warp_sum(turn, 32);
#endif
}
