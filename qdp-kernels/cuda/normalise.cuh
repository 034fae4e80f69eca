// The parameters of the normalise family, forward and backward.
#pragma once

#include "batch.cuh"

struct Normalise {
  double pad[2];
  double tolerance;  // positive: leave rows unscaled, and require a norm this close to one
  u64* exchange;     // [2][gridDim.x], zeroed; null where a team is a cluster
  u32 lane_bits;     // 2^lane_bits threads of a block share a row
  u32 team;          // this many blocks share a row; more than one need a cluster or a cooperative launch
  u32 tiles;         // tiles of a row that each block covers
  u32 packed;        // the input is dense `Work`, aligned for whole units
};
static_assert(sizeof(Normalise) == 48);
