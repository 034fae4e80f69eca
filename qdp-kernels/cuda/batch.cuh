// What every kernel shares: the batch it works on, how values are read, and how a bad row is reported.
// Each parameter struct has a twin in src/params.rs; both sides assert its size.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

using u8 = unsigned char;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

#define INLINE __device__ __forceinline__
#define PARAM const __grid_constant__

constexpr int THREADS = 256;

enum Dtype : u32 { BOOL, U8, I8, U16, I16, F16, BF16, F32, U32, I32, U64, I64, F64, C64, C128 };
enum Fault : u32 { NOT_FINITE, OUT_OF_RANGE, ZERO_NORM, NOT_UNIT };

struct Batch {
  const char* input;
  i64 row_stride;     // bytes
  i64 column_stride;  // bytes
  void* output;
  u64* report;  // lowest (row << 2 | fault) so far; null turns reporting off
  u64 first_row;
  u64 rows;
  u64 width;
  double limit;  // largest valid magnitude of an angle or index
  u64 page_start;  // the output has 2^page_qubits amplitudes of each state, from this one on
  u32 page_qubits;
  u32 dtype;
  u32 qubits;
  u32 marks;  // `report` is then a byte for each row of the source, which is set for a bad one
};
static_assert(sizeof(Batch) == 96);

template <class Real>
struct alignas(2 * sizeof(Real)) Complex {
  Real re, im;
  INLINE Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
  INLINE Complex operator-(Complex z) const { return {re - z.re, im - z.im}; }
  INLINE Complex operator*(Real s) const { return {re * s, im * s}; }
  INLINE Complex operator*(Complex z) const { return {re * z.re - im * z.im, re * z.im + im * z.re}; }
  INLINE Complex conj() const { return {re, -im}; }
};

// Sixteen bytes of output: what a thread stores at once.
template <class Real>
struct Unit {
  static constexpr int AMPLITUDES = 16 / sizeof(Complex<Real>);
  Complex<Real> z[AMPLITUDES];
};

// A caller's complex64 output may be aligned to one amplitude only.
INLINE void store(Complex<float>* to, Unit<float> u) {
  if (reinterpret_cast<u64>(to) % 16 == 0) {
    __stcs(reinterpret_cast<float4*>(to), make_float4(u.z[0].re, u.z[0].im, u.z[1].re, u.z[1].im));
  } else {
    to[0] = u.z[0];
    to[1] = u.z[1];
  }
}

INLINE void store(Complex<double>* to, Unit<double> u) {
  __stcs(reinterpret_cast<double2*>(to), make_double2(u.z[0].re, u.z[0].im));
}

INLINE void store(Complex<float>* to, Complex<float> z) { __stcs(reinterpret_cast<float2*>(to), make_float2(z.re, z.im)); }
INLINE void store(Complex<double>* to, Complex<double> z) { store(to, Unit<double>{{z}}); }

INLINE void report(const Batch& batch, u64 row, Fault fault) {
  if (!batch.report) return;
  if (batch.marks) {
    reinterpret_cast<u8*>(batch.report)[batch.first_row + row] = 1;
    return;
  }
  const u64 word = (batch.first_row + row) << 2 | fault;
  // The word is host memory. Reading first spares the bus an atomic for each of many bad rows.
  if (word < *static_cast<volatile u64*>(batch.report)) atomicMin(batch.report, word);
}

struct Flag {
  u8 byte;
  INLINE operator float() const { return byte != 0; }
};

// Calls `use` with a value of the C++ type of a real dtype. With `Work` = float, only the dtypes that a
// float holds exactly are handled.
template <class Work, class Use>
INLINE void with_real_type(u32 dtype, Use use) {
  switch (dtype) {
    case BOOL: return use(Flag{});
    case U8: return use(u8{});
    case I8: return use(static_cast<signed char>(0));
    case U16: return use(static_cast<unsigned short>(0));
    case I16: return use(short{});
    case F16: return use(__half{});
    case BF16: return use(__nv_bfloat16{});
    case F32: return use(float{});
  }
  if constexpr (sizeof(Work) == 8) {
    switch (dtype) {
      case U32: return use(u32{});
      case I32: return use(int{});
      case U64: return use(u64{});
      case I64: return use(i64{});
      case F64: return use(double{});
    }
  }
}

template <class Work, class Stored>
INLINE Work widen(const char* from) {
  const Stored value = *reinterpret_cast<const Stored*>(from);
  if constexpr (sizeof(Stored) <= 2) return static_cast<float>(value);
  else return static_cast<Work>(value);
}

static __device__ __noinline__ double read_any(const char* from, u32 dtype) {
  double value = 0;
  with_real_type<double>(dtype, [&](auto type) { value = widen<double, decltype(type)>(from); });
  return value;
}

INLINE double read(const Batch& batch, u64 row, u64 column) {
  const char* from = batch.input + i64(row) * batch.row_stride + i64(column) * batch.column_stride;
  return batch.dtype == F32 ? widen<double, float>(from) : read_any(from, batch.dtype);
}

// Both return the value where it is valid. Otherwise they report its row and return zero.
INLINE double checked_angle(const Batch& batch, u64 row, double x) {
  if (fabs(x) <= batch.limit) return x;
  report(batch, row, isfinite(x) ? OUT_OF_RANGE : NOT_FINITE);
  return 0;
}

INLINE u64 checked_index(const Batch& batch, u64 row, double x) {
  if (x >= 0 && x <= batch.limit && x == rint(x)) return u64(x);
  report(batch, row, isfinite(x) ? OUT_OF_RANGE : NOT_FINITE);
  return 0;
}

// The block's share of an output that is cut into tiles of 2^tile_bits consecutive amplitudes:
// either several whole rows, or part of one. A page is never smaller than a tile.
struct Tile {
  u64 offset;     // of the first amplitude, in the output
  u64 start;      // the same among the whole states
  u64 first_row;
  u32 row_bits;   // index bits of a row that vary inside the tile
  u32 rows;

  INLINE Tile(const Batch& batch, u32 tile_bits, u32 number = blockIdx.x)
      : offset(u64(number) << tile_bits),
        start(offset >> batch.page_qubits << batch.qubits | batch.page_start | (offset & ((1ull << batch.page_qubits) - 1))),
        first_row(offset >> batch.page_qubits),
        row_bits(min(batch.qubits, tile_bits)),
        rows(min(batch.rows - first_row, 1ull << (tile_bits - row_bits))) {}

  INLINE u32 amplitudes() const { return rows << row_bits; }
};
