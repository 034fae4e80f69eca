// What a pass of a circuit does to the values in a thread's registers.
#pragma once

#include "gates_tables.cuh"

namespace gates {

template <int VALUE>
struct Constant {
  static constexpr int value = VALUE;
};

// Bit j tells whether j has this bit.
__host__ INLINE constexpr u32 where_set(u32 bit) { return 0xffff / ((1 << bit) + 1) << bit; }

INLINE u32 parity(u64 bits) { return __popc(u32(bits) ^ u32(bits >> 32)) & 1; }

template <class Value>
INLINE Value flipped(Value value, u32 flip) {
  return flip ? -value : value;
}

// The top bit of `sign` says whether.
INLINE float negated(float x, u32 sign) { return __uint_as_float(__float_as_uint(x) ^ (sign & 1u << 31)); }
INLINE double negated(double x, u32 sign) { return __hiloint2double(__double2hiint(x) ^ (sign & 1u << 31), __double2loint(x)); }
template <class Real>
INLINE Complex<Real> negated(Complex<Real> z, u32 sign) { return {negated(z.re, sign), negated(z.im, sign)}; }

// The Walsh-Hadamard transform along the slots from FIRST on.
template <int FIRST, class Value>
INLINE void transform(Value (&v)[HELD]) {
  EACH(slot, SLOTS) EACH(j, HELD) if (slot >= FIRST && !(j >> slot & 1)) {
    const Value low = v[j], high = v[j | 1 << slot];
    v[j] = low + high, v[j | 1 << slot] = low - high;
  }
}

INLINE Complex<double> rotation(u64 turn) { return Turns<double>::rotation(turn); }

// The hardware's sine is too rough for hundreds of layers.
INLINE Complex<float> rotation(u32 turn) {
  const u32 shifted = turn + (1 << 29);
  const float x = float(int(turn << 2)) * float(3.141592653589793 * 0x1p-33), square = x * x;
  const float sine = fmaf(x * square, fmaf(square, fmaf(square, fmaf(square, 1 / 362880.f, -1 / 5040.f), 1 / 120.f), -1 / 6.f), x);
  const float cosine = fmaf(square, fmaf(square, fmaf(square, fmaf(square, fmaf(square, -1 / 3628800.f, 1 / 40320.f), -1 / 720.f), 1 / 24.f), -.5f), 1);
  const bool swap = shifted & 1 << 30;
  return {negated(swap ? sine : cosine, shifted ^ shifted << 1), negated(swap ? cosine : sine, shifted)};
}

// What differs between complex amplitudes and the plain ones of a real circuit.
template <class Z>
struct Amplitude {
  using Real = Z;
  static constexpr int PARTS = 1;
  static INLINE Z of(Real re, Real) { return re; }
};

template <class Part>
struct Amplitude<Complex<Part>> {
  using Real = Part;
  static constexpr int PARTS = 2;
  static INLINE Complex<Part> of(Real re, Real im) { return {re, im}; }
};

// conj(x) y.
template <class Real>
INLINE Complex<Real> overlap(Real x, Real y) { return {x * y, 0}; }
template <class Real>
INLINE Complex<Real> overlap(Complex<Real> x, Complex<Real> y) { return x.conj() * y; }

// The real part, or with an odd `at` the imaginary one.
template <class Real>
INLINE Real part(Real x, int) { return x; }
template <class Real>
INLINE Real part(Complex<Real> z, int at) { return at % 2 ? z.im : z.re; }

template <class Real>
INLINE void apply(const Matrix<Complex<Real>>& m, Complex<Real>& zero, Complex<Real>& one) {
  const Complex<Real> x = zero, y = one;
  zero = {m.b.re * y.re - m.b.im * y.im - m.a.im * x.im + m.a.re * x.re, m.b.re * y.im + m.b.im * y.re + m.a.im * x.re + m.a.re * x.im};
  one = {m.c.re * x.re - m.c.im * x.im - m.d.im * y.im + m.d.re * y.re, m.c.re * x.im + m.c.im * x.re + m.d.im * y.re + m.d.re * y.im};
}

template <class Real>
INLINE void apply(const Matrix<Real>& m, Real& zero, Real& one) {
  const Real x = zero, y = one;
  zero = m.b * y + m.a * x, one = m.c * x + m.d * y;
}

template <class Real>
INLINE void apply(const Matrix<Real>& m, Complex<Real>& zero, Complex<Real>& one) {
  apply(m, zero.re, one.re), apply(m, zero.im, one.im);
}

// The cosine on the diagonal, and i times the sine beside it.
template <class Real>
struct TurnAboutX {
  Real cosine, sine;
};

template <class Real, class Z>
INLINE void apply(const TurnAboutX<Real>& m, Z& zero, Z& one) {
  const auto turned = [&](Z own, Z other) {
    return Amplitude<Z>::of(m.cosine * part(own, 0) - m.sine * part(other, 1), m.cosine * part(own, 1) + m.sine * part(other, 0));
  };
  const Z x = zero, y = one;
  zero = turned(x, y), one = turned(y, x);
}

template <class Z>
INLINE Matrix<typename Amplitude<Z>::Real> real_parts(const Matrix<Z>& m) { return {part(m.a, 0), part(m.b, 0), part(m.c, 0), part(m.d, 0)}; }

template <class Z>
INLINE bool is_zero(Z z) { return part(z, 0) == 0 && part(z, 1) == 0; }

// Reads a table's entry in wide loads.
template <class Entry>
INLINE Entry fetch(const Entry* from) {
  struct Words {
    uint4 words[sizeof(Entry) / 16];
  } raw;
  EACH(k, sizeof(raw) / 16) raw.words[k] = __ldg(reinterpret_cast<const uint4*>(from) + k);
  return __builtin_bit_cast(Entry, raw);
}

// The same value, which the compiler can neither work out anew nor take for the one that it came from.
INLINE u32 opaque(u32 value) { return __shfl_xor_sync(~0u, value, 0); }

// Two lanes swap a value, so that the one without `bit` has the sum of their `low`, and the other of their `high`.
template <class Real>
INLINE Real merged(Real low, Real high, u32 bit) {
  const bool is_high = threadIdx.x & bit;
  return (is_high ? high : low) + __shfl_xor_sync(~0u, is_high ? low : high, bit);
}

template <class Real>
INLINE Real merged(const Real (&v)[4], u32 bit) {
  return merged(merged(v[0], v[1], bit), merged(v[2], v[3], bit), 2 * bit);
}

// The sum of the values from FIRST on whose bit SLOT is as that of FIRST. Those of all slots share their parts.
template <int SLOT, int FIRST, int BIT = SLOTS - 1, class Real>
INLINE Real half_sum(const Real (&v)[HELD]) {
  if constexpr (BIT < 0) return v[FIRST];
  else if constexpr (BIT == SLOT) return half_sum<SLOT, FIRST, BIT - 1>(v);
  else return half_sum<SLOT, FIRST, BIT - 1>(v) + half_sum<SLOT, FIRST | 1 << BIT, BIT - 1>(v);
}

}  // namespace gates
