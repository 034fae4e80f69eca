// The phase-layers family: quadratic phases with Walsh-Hadamard transforms between them.
//
// One launch is one pass over the states, in place. A block holds a tile in registers, 2^R amplitudes a
// thread, and follows the steps that the host scheduled. A step moves the tile through shared memory so
// that the registers span other index bits, runs butterflies on some of them, and may apply a phase.
#include "phase.cuh"
#include "relay.cuh"
#include "tensor.cuh"

constexpr u32 NO_PHASE = ~0u;

struct Step {
  u32 position;     // the registers span tile bits from here up
  u32 butterflies;  // a mask of the register bits to transform
  u32 lanes;        // a mask of the lane bits to transform, which takes tensor cores
  u32 set;          // which of the row's sets of angles to apply afterwards, or NO_PHASE
};

struct Pass {
  double first_scale;  // of the first phase layer
  double later_scale;  // of each later one
  void* source;        // where the pass reads the states, if not in the output
  Window window;
  u32 generate;  // start from the first phase layer and not from memory
  u32 summed;    // bits above the tile that are transformed while generating, by summing over them
  u32 step_count;
  Step steps[16];
};
static_assert(sizeof(Pass) == 304);

// Where a thread's register 0 stands in the tile. Register j is 2^position further for each step of j.
template <int R>
INLINE u32 first_of(u32 position) {
  return (threadIdx.x & ((1 << position) - 1)) | (threadIdx.x >> position) << (position + R);
}

// WHOLE is zero, or the qubits of states so small that one or two threads make each.
template <class Real, int R, int WHOLE>
struct Registers {
  using Z = Complex<Real>;
  using Turn = typename Turns<Real>::Turn;
  static constexpr int COUNT = 1 << R;
  Z z[COUNT];
  u32 number;  // of the tile
  u32 position;

  INLINE u32 first() const { return first_of<R>(position); }

  INLINE ThreadPhase<Real, R> phase_of(const Batch& batch, const Phase& p, Window window, u32 set, u32 summed, Turn* shared) const {
    if constexpr (WHOLE) return ThreadPhase<Real, R>::template alone<WHOLE>(batch, p, set);
    else return {batch, p, window, number, position, set, summed, shared};
  }

  INLINE void generate(const Batch& batch, const Phase& p, const Pass& pass, Turn* shared) {
    const auto phase = phase_of(batch, p, pass.window, 0, pass.summed, shared);
    const u32 outside = pass.window.bits;
    // What setting a summed bit adds to the phase. The transform's sign is half a turn.
    Turn rise[MAX_SUMMED_BITS];
#pragma unroll
    for (int e = 0; e < MAX_SUMMED_BITS; ++e) {
      if (WHOLE || e >= pass.summed) break;
      Turn with_threads = 0;
#pragma unroll
      for (u32 t = 0; t < MAX_THREAD_BITS; ++t) with_threads += (threadIdx.x >> t & 1) * phase.terms[triangle(outside + e) + R + t];
      rise[e] = phase.fields[outside + e] + p.pair[2] * with_threads + (Turn(number >> e) << (8 * sizeof(Turn) - 1));
    }

    const Real scale = pass.first_scale;
    phase.visit(phase.constant, phase.linear, [&](int j, Turn turn) { z[j] = Turns<Real>::rotation(turn) * scale; });
    if constexpr (sizeof(Real) == 4 && !WHOLE) {
      for (u32 bits = 1; bits < 1 << pass.summed; ++bits) {
        Turn constant = phase.constant, linear[R];
#pragma unroll
        for (int k = 0; k < R; ++k) linear[k] = phase.linear[k];
#pragma unroll
        for (int e = 0; e < MAX_SUMMED_BITS; ++e) {
          if (!(bits >> e & 1)) continue;
          const Turn* coupled = phase.terms + triangle(outside + e);
          constant += rise[e];
#pragma unroll
          for (int f = 0; f < e; ++f) constant += (bits >> f & 1) * p.pair[2] * coupled[outside + f];
#pragma unroll
          for (int k = 0; k < R; ++k) linear[k] += p.pair[2] * coupled[k];
        }
        phase.visit(constant, linear, [&](int j, Turn turn) { z[j] = z[j] + Turns<Real>::rotation(turn) * scale; });
      }
    }
  }

  INLINE void apply(const Batch& batch, const Phase& p, const Pass& pass, u32 set, Turn* shared) {
    __syncthreads();
    const auto phase = phase_of(batch, p, pass.window, set, 0, shared);
    const Real scale = pass.later_scale;
    phase.visit(phase.constant, phase.linear, [&](int j, Turn turn) { z[j] = z[j] * (Turns<Real>::rotation(turn) * scale); });
  }

  // Position 0 would put a warp's accesses in one bank, so exchanges with it leave a gap after every COUNT
  // amplitudes. The other position is then at least R.
  INLINE void exchange(u32 next, Z* shared) {
    const u32 gaps = position == 0 || next == 0 ? R : 31;
    const auto padded = [&](u32 at) { return at + (at >> gaps); };
    __syncthreads();
    Z* at = shared + padded(first());
#pragma unroll
    for (int j = 0; j < COUNT; ++j) at[j * padded(1 << position)] = z[j];
    __syncthreads();
    position = next;
    at = shared + padded(first());
#pragma unroll
    for (int j = 0; j < COUNT; ++j) z[j] = at[j * padded(1 << position)];
  }

  INLINE void butterflies(u32 mask) {
#pragma unroll
    for (int bit = 1; bit < COUNT; bit *= 2) {
      if (!(mask & bit)) continue;
#pragma unroll
      for (int j = 0; j < COUNT; ++j) {
        if (j & bit) continue;
        // Written so that neither result needs a spare register.
        z[j] = z[j] + z[j | bit];
        z[j | bit] = {fma(Real(-2), z[j | bit].re, z[j].re), fma(Real(-2), z[j | bit].im, z[j].im)};
      }
    }
  }

  INLINE void on_tensor_cores(Step step) {
#if __CUDA_ARCH__ >= 800
    if (!(step.butterflies | step.lanes)) return;
    Real values[2 * COUNT];
#pragma unroll
    for (int j = 0; j < COUNT; ++j) values[2 * j] = z[j].re, values[2 * j + 1] = z[j].im;
    const u32 left = tensor_transform(values, step.butterflies, step.lanes);
#pragma unroll
    for (int j = 0; j < COUNT; ++j) z[j] = {values[2 * j], values[2 * j + 1]};
    butterflies(left);
#endif
  }

  // Calls use(register, its place in memory). The last tile may end before its registers do.
  template <class Use>
  INLINE void with_memory(const Batch& batch, void* states, Window window, Use use) {
    Z* at = static_cast<Z*>(states) + window.origin(number) + window.spread(first());
    const u64 step = 1ull << window.index_bit(position);
    const int count = (int(Tile(batch, window.bits, number).amplitudes() - first()) + (1 << position) - 1) >> position;
#pragma unroll
    for (int j = 0; j < COUNT; ++j, at += step)
      if (j < count) use(z[j], *at);
  }
};

// Without PHASES, no step applies a phase. Leaving that code out spares registers. With `again`, the tile
// will soon be read again, and should stay in L2.
template <class Real, int R, int WHOLE, bool PHASES, bool TENSOR = false>
INLINE void layers(const Batch& batch, const Phase& p, const Pass& pass, u32 number = blockIdx.x, bool again = false) {
  using Z = Complex<Real>;
  extern __shared__ __align__(16) char shared[];
  auto* turns = reinterpret_cast<typename Turns<Real>::Turn*>(shared);
  Registers<Real, R, WHOLE> tile;
  tile.number = number;
  tile.position = pass.steps[0].position;
  if (pass.generate) {
    tile.generate(batch, p, pass, turns);
  } else {
    for (Z& z : tile.z) z = {0, 0};
    tile.with_memory(batch, pass.source ? pass.source : batch.output, pass.window, [](Z& held, const Z& stored) { held = stored; });
  }
#pragma unroll 1
  for (u32 s = 0; s < pass.step_count; ++s) {
    const Step step = pass.steps[s];
    if (step.position != tile.position) tile.exchange(step.position, reinterpret_cast<Z*>(shared));
    if constexpr (TENSOR) tile.on_tensor_cores(step);
    else tile.butterflies(step.butterflies);
    if (PHASES && step.set != NO_PHASE) tile.apply(batch, p, pass, step.set, turns);
  }
  if (again) tile.with_memory(batch, batch.output, pass.window, [](const Z& held, Z& stored) { stored = held; });
  else tile.with_memory(batch, batch.output, pass.window, [](const Z& held, Z& stored) { store(&stored, held); });
}

struct TwoPasses {
  Pass passes[2];  // with tiles of one size
  u32* finished;   // for each row, the tiles that have had their first pass, and then the tickets drawn; zeroed
  u32 lag;         // at least a row's tiles, and at most the batch's
};
static_assert(sizeof(TwoPasses) == 624);

// Two passes in one launch, the second `lag` tiles behind the first. It then finds its input in L2, and its waits
// for memory overlap with the first's arithmetic.
template <class Real, int R>
INLINE void fused_layers(const Batch& batch, const Phase& p, const TwoPasses& both) {
  const Interleaved turn(draw_ticket(both.finished + batch.rows), both.lag);
  const u32 row_bits = batch.qubits - both.passes[0].window.bits;
  u32* finished = both.finished + (turn.number >> row_bits);
  if (turn.second) await(finished, 1 << row_bits);
  layers<Real, R, 0, false>(batch, p, both.passes[turn.second], turn.number, !turn.second);
  if (!turn.second) announce(finished);
}

// One phase layer and no transform, for states of at least 2R qubits. Nothing is held, so many blocks fit.
template <class Real, int R>
INLINE void single_layer(const Batch& batch, const Phase& p, const Pass& pass) {
  extern __shared__ __align__(16) char shared[];
  const u32 position = pass.steps[0].position;
  const ThreadPhase<Real, R> phase(batch, p, pass.window, blockIdx.x, position, 0, 0, reinterpret_cast<typename Turns<Real>::Turn*>(shared));
  const Tile tile(batch, pass.window.bits);
  const u32 first = first_of<R>(position);
  if (first >= tile.amplitudes()) return;
  char* at = reinterpret_cast<char*>(static_cast<Complex<Real>*>(batch.output) + tile.offset + first);
  const u32 step = sizeof(Complex<Real>) << position;
  const Real scale = pass.first_scale;
  phase.visit(phase.constant, phase.linear, [&](int, auto turn) {
    *reinterpret_cast<Complex<Real>*>(at) = Turns<Real>::rotation(turn) * scale;
    at += step;
  });
}

struct Summed {
  Pass pass;
  u64 first, end;  // the phases that this launch adds to the output, by index
};
static_assert(sizeof(Summed) == 320);

// A page of the first phase layer, transformed over the bits above the page by summing over them. The sum has
// up to 2^11 terms, so its rounding errors are carried along.
template <class Real, int R>
INLINE void summed_page(const Batch& batch, const Phase& p, const Summed& summed) {
  const Pass& pass = summed.pass;
  using Z = Complex<Real>;
  using Turn = typename Turns<Real>::Turn;
  extern __shared__ __align__(16) char shared[];
  const u32 position = pass.steps[0].position;
  Z sums[1 << R] = {}, excess[1 << R] = {};
  Batch term = batch;
  for (term.page_start = summed.first; term.page_start < summed.end; term.page_start += 1ull << batch.page_qubits) {
    __syncthreads();
    const ThreadPhase<Real, R> phase(term, p, pass.window, blockIdx.x, position, 0, 0, reinterpret_cast<Turn*>(shared));
    const Turn sign = Turn(__popcll(term.page_start & batch.page_start)) << (8 * sizeof(Turn) - 1);
    phase.visit(phase.constant + sign, phase.linear, [&](int j, Turn turn) {
      const Z more = Turns<Real>::rotation(turn) - excess[j], sum = sums[j] + more;
      excess[j] = (sum - sums[j]) - more;
      sums[j] = sum;
    });
  }
  Z* out = static_cast<Z*>(batch.output) + Tile(batch, pass.window.bits).offset + first_of<R>(position);
#pragma unroll
  for (int j = 0; j < 1 << R; ++j) out[j << position] = sums[j] * Real(pass.first_scale) + (summed.first ? out[j << position] : Z{0, 0});
}

#define KERNEL(name, Passes, THREAD_BITS, BLOCKS, ...)                          \
  extern "C" __global__ void __launch_bounds__(1 << THREAD_BITS, BLOCKS)        \
      layers_##name(PARAM Batch batch, PARAM Phase phase, PARAM Passes passes) { \
    __VA_ARGS__(batch, phase, passes);                                          \
  }

KERNEL(whole_1_f32, Pass, 8, 4, layers<float, 1, 1, true>)
KERNEL(whole_2_f32, Pass, 8, 4, layers<float, 2, 2, true>)
KERNEL(whole_3_f32, Pass, 8, 4, layers<float, 3, 3, true>)
KERNEL(whole_4_f32, Pass, 8, 2, layers<float, 4, 4, true>)
KERNEL(whole_1_f64, Pass, 8, 4, layers<double, 1, 1, true>)
KERNEL(whole_2_f64, Pass, 8, 2, layers<double, 2, 2, true>)
KERNEL(whole_3_f64, Pass, 8, 2, layers<double, 3, 3, true>)
KERNEL(page_4_f32, Summed, 8, 2, summed_page<float, 4>)
KERNEL(page_3_f64, Summed, 8, 2, summed_page<double, 3>)

#define LAYERS(suffix, Real, R, SINGLE_BLOCKS)                                              \
  KERNEL(whole_##suffix, Pass, 8, 2, layers<Real, R, R, true>)                              \
  KERNEL(halves_##suffix, Pass, 8, 2, layers<Real, R, R + 1, true>)                         \
  KERNEL(single_##suffix, Pass, 8, SINGLE_BLOCKS, single_layer<Real, R>)                    \
  KERNEL(narrow_##suffix, Pass, 7, 5, layers<Real, R, 0, false>)                            \
  KERNEL(plain_##suffix, Pass, MAX_THREAD_BITS, 1, layers<Real, R, 0, false>)               \
  KERNEL(general_##suffix, Pass, MAX_THREAD_BITS, 1, layers<Real, R, 0, true>)              \
  KERNEL(fused_narrow_##suffix, TwoPasses, 7, 5, fused_layers<Real, R>)                     \
  KERNEL(fused_plain_##suffix, TwoPasses, 8, 2, fused_layers<Real, R>)                      \
  KERNEL(tensor_narrow_##suffix, Pass, 7, 4, layers<Real, R, 0, false, true>)               \
  KERNEL(tensor_plain_##suffix, Pass, MAX_THREAD_BITS, 1, layers<Real, R, 0, false, true>)  \
  KERNEL(tensor_general_##suffix, Pass, MAX_THREAD_BITS, 1, layers<Real, R, 0, true, true>)

LAYERS(5_f32, float, 5, 4)
LAYERS(4_f64, double, 4, 3)
#undef KERNEL
