// The qubits of the product family, forward and backward.
#pragma once

#include "batch.cuh"

struct Product {
  double mix[4][2];
  float narrow_mix[4][2];
  double scale;
  u32 layers;
  u32 symmetric;
  u32 reversed;
  u32 tile_bits;
};
static_assert(sizeof(Product) == 120);

static __device__ __noinline__ Complex<double> exact_rotation(double angle) {
  Complex<double> z;
  sincos(angle, &z.im, &z.re);
  return z;
}

// e^(i angle). An angle is never rounded to float before it is reduced.
template <class Real>
INLINE Complex<Real> rotation(double angle) {
  if constexpr (sizeof(Real) == 4) {
    if (fabs(angle) < 1e6) {
      const double halves = angle * 0.31830988618379067;
      const double whole = rint(halves);
      Complex<float> z;
      sincospif(float(halves - whole), &z.im, &z.re);
      return int(whole) & 1 ? z * -1.0f : z;
    }
  }
  const Complex<double> z = exact_rotation(angle);
  return {Real(z.re), Real(z.im)};
}

// A number together with its derivative.
template <class Real>
struct Dual {
  Complex<Real> value, slope;
  INLINE Dual operator+(Dual z) const { return {value + z.value, slope + z.slope}; }
  INLINE Dual operator-(Dual z) const { return {value - z.value, slope - z.slope}; }
  INLINE Dual operator*(Real s) const { return {value * s, slope * s}; }
  INLINE Dual operator*(Complex<Real> z) const { return {value * z, slope * z}; }
  INLINE Dual operator*(Dual z) const { return {value * z.value, slope * z.value + value * z.slope}; }
  INLINE Dual conj() const { return {value.conj(), slope.conj()}; }
};

// Writes a qubit's two amplitudes, given the diagonal (down, up) of its phase gate.
template <class Real, class Number>
INLINE void make_qubit(const Product& p, Number up, Number down, Number* qubit) {
  Number zero = down, one = up;
#pragma unroll 1
  for (u32 layer = 1; layer < p.layers; ++layer) {
    const Number sum = (zero + one) * Real(0.7071067811865476), difference = (zero - one) * Real(0.7071067811865476);
    zero = sum * down;
    one = difference * up;
  }
  const auto mix = [&](int m) {
    if constexpr (sizeof(Real) == 4) return Complex<Real>{p.narrow_mix[m][0], p.narrow_mix[m][1]};
    else return Complex<Real>{p.mix[m][0], p.mix[m][1]};
  };
  qubit[0] = zero * mix(0) + one * mix(1);
  qubit[1] = zero * mix(2) + one * mix(3);
}
