// What the kernels of the normalise family share: their parameters, held input, and a row's norm.
#pragma once

#include "batch.cuh"

struct Normalise {
  double pad[2];
  double tolerance;  // positive: leave rows unscaled, and require a norm this close to one
  u64* exchange;     // for teams, [8][gridDim.x] and zeroed; with two passes, [row][3][team]
  u64* checked;      // host memory or null; a single team sets it once it has checked the last row
  u32 lane_bits;     // 2^lane_bits threads of a block share a row
  u32 team;          // this many blocks share a row; more than one need a cluster or a cooperative launch
  u32 tiles;         // tiles of a row that each block covers
  u32 packed;        // the input is dense `Work` or bytes, aligned for whole units
  u32 stashed;       // up to so many of a block's tiles wait in shared memory
};
static_assert(sizeof(Normalise) == 64);

template <class Work, int COUNT>
struct alignas(COUNT * sizeof(Work) < 16 ? COUNT * sizeof(Work) : 16) Values {
  Work x[COUNT];
};

// COUNT units' worth of input in registers. `Work` holds any input value; PARTS is 2 for complex input.
template <class Work, class Real, int PARTS, int COUNT>
struct Held {
  static constexpr int AMPLITUDES = Unit<Real>::AMPLITUDES;
  static constexpr int VALUES = AMPLITUDES * PARTS;
  using Pack = Values<Work, VALUES>;
  Pack units[COUNT];

  // Unit j starts at from + j * step, and the input has its first `given(j)` amplitudes.
  template <class Given>
  INLINE void load(const Batch& batch, const Normalise& p, const char* from, i64 step, Given given) {
    const auto scalars = [&](auto type) {
#pragma unroll
      for (int j = 0; j < COUNT; ++j) {
#pragma unroll
        for (int v = 0; v < VALUES; ++v) {
          const char* at = from + v / PARTS * batch.column_stride + v % PARTS * sizeof(type);
          units[j].x[v] = v / PARTS < given(j) ? widen<Work, decltype(type)>(at) : 0;
        }
        from += step;
      }
    };
    if (PARTS == 1 && AMPLITUDES == 2 && p.packed && batch.dtype == U8) {
#pragma unroll
      for (int j = 0; j < COUNT; ++j, from += step) {
        // A byte is the last digit of a float of 2^23 and more, which spares a slow conversion.
        const u32 pair = given(j) > 0 ? *reinterpret_cast<const unsigned short*>(from) : 0;
        for (int v = 0; v < VALUES; ++v) units[j].x[v] = __uint_as_float(__byte_perm(pair, 0x4b000000, 0x7440 + v)) - 0x1p23f;
      }
    } else if (p.packed) {
#pragma unroll
      for (int j = 0; j < COUNT; ++j, from += step) units[j] = given(j) > 0 ? *reinterpret_cast<const Pack*>(from) : Pack{};
    } else if constexpr (PARTS == 1) {
      with_real_type<Work>(batch.dtype, scalars);
    } else if (batch.dtype == C64) {
      scalars(float{});
    } else {
      scalars(Work{});
    }
  }

  INLINE void multiply(int j, Work factor) {
    for (int v = 0; v < VALUES; ++v) units[j].x[v] *= factor;
  }

  INLINE double add_squares(int j, double sum, double boost = 1) const {
    for (int v = 0; v < VALUES; ++v) sum = fma(units[j].x[v] * boost, units[j].x[v] * boost, sum);
    return sum;
  }

  // Padding other than zero comes with `Work` = double only.
  INLINE Unit<Real> scaled(int j, int given, Work scale, Complex<Real> pad) const {
    Unit<Real> unit;
    for (int a = 0; a < AMPLITUDES; ++a) {
      unit.z[a] = {Real(units[j].x[a * PARTS] * scale), PARTS == 2 ? Real(units[j].x[a * PARTS + PARTS - 1] * scale) : 0};
      if (sizeof(Work) == 8 && a >= given) unit.z[a] = pad;
    }
    return unit;
  }
};

// A row's squared norm. Where that would leave the range of `Work`, the row is summed once more after
// multiplying it by a power of two, `boost`.
template <class Work>
struct Norm {
  static constexpr bool WIDE = sizeof(Work) == 8;
  static constexpr double UP = WIDE ? 0x1p600 : 0x1p80, DOWN = 1 / UP;
  Work boost = 1;
  double squared;

  INLINE void set(const Batch& batch, const Normalise& p, double sum) {
    squared = sum;
    const u64 padded = (1ull << batch.qubits) - batch.width;
    if (WIDE && padded) {
      const double re = p.pad[0] * boost, im = p.pad[1] * boost;
      squared += (re * re + im * im) * double(padded);
    }
  }

  INLINE bool needs_boost() {
    if (boost != 1 || (squared > (WIDE ? 1e-280 : 1e-60) && squared < (WIDE ? 1e280 : 1e60))) return false;
    boost = squared < 1 ? UP : DOWN;
    return true;
  }

  INLINE void check(const Batch& batch, const Normalise& p, u64 row) const {
    if (!isfinite(squared)) report(batch, row, NOT_FINITE);
    else if (squared == 0) report(batch, row, ZERO_NORM);
    else if (p.tolerance > 0 && (boost != 1 || fabs(sqrt(squared) - 1) > p.tolerance)) report(batch, row, NOT_UNIT);
  }

  INLINE Work scale(const Normalise& p) const { return p.tolerance > 0 ? 1 / boost : rsqrt(squared); }

  template <class Real>
  INLINE Complex<Real> pad(const Normalise& p, Work scale) const {
    return {Real(p.pad[0] * boost * scale), Real(p.pad[1] * boost * scale)};
  }
};
