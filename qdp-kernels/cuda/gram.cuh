// What the kernels of fidelities share: their parameters, and the numbering of a matrix's square tiles.
#pragma once

#include "batch.cuh"

struct Gram {
  const void* left;
  const void* right;
  void* out;
  void* mirror;  // takes the transpose, unless it is null
  double* sums;  // for each block, where the overlaps are finished by another launch
  i64 left_stride, right_stride, out_stride, mirror_stride;  // reals
  u64 width;       // reals in a row
  u64 part_width;  // a tile has a block for each so many of them
  u32 parts;
  u32 rows, columns;
  u32 is_square;  // `right` is `left`, `mirror` is `out`, and only the upper tiles are made
  u64 first_tile;
};
static_assert(sizeof(Gram) == 112);

// Tiles are numbered along bands of so many columns, so that those at work together share their rows in L2.
constexpr u32 BAND = 12;

INLINE u64 triangle(u64 side) { return side * (side + 1) / 2; }
INLINE u32 side_within(u64 count) { return u32((sqrt(8.0 * count + 1) - 1) / 2); }

// The first row and the first column of a tile.
template <int SIDE>
INLINE uint2 corner_of(const Gram& gram, u64 tile) {
  const u64 down = (gram.rows + SIDE - 1) / SIDE, across = (gram.columns + SIDE - 1) / SIDE;
  const u32 start = (gram.is_square ? side_within(tile) : u32(tile / down)) / BAND * BAND;
  const u32 band = min(BAND, u32(across) - start);
  const u32 inside = tile - (gram.is_square ? triangle(start) : start * down);
  if (!gram.is_square || inside < start * band) return {inside / band * SIDE, (start + inside % band) * SIDE};
  const u32 rest = inside - start * band, column = side_within(rest);
  return {(start + rest - u32(triangle(column))) * SIDE, (start + column) * SIDE};
}
