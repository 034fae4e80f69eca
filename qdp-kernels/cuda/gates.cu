// One pass of a circuit over its states, forward or backward.
//
// A block keeps a tile of up to 32 KiB in shared memory: several small states, or a part of a large one. In each stage a
// thread takes the 16 amplitudes that four directions span, works on them in registers, and puts them back.
// CNOTs never move an amplitude. They only change which XOR of addresses a later gate pairs (its direction), and
// which parity of a position is its qubit's value (its mask). A position is a tile's number and an address in it.
// The backward pass is the adjoint method: it undoes the stages on the states and on their gradient together.
#include "gates_blocks.cuh"
#include "gates_stages.cuh"

namespace gates {

template <class T>
INLINE void run(T& t, const Stage& stage, const Header& header, const BySlot& gates) {
  if (header.flags & FULL) return full_stage(t, stage, header, gates);
  if (header.flags & SPARSE) return two_blocks<true>(t, stage, header, gates);
  if (header.kind == TWO_BLOCKS) return two_blocks<false>(t, stage, header, gates);
  const u32 signs = own_signs(t, stage, header);
  const Enabled enabled = header.flags & CONTROLS ? t.enabled(stage) : Enabled{{~0u, ~0u}};
  t.meet();
  if (header.kind == GATES) any_gates(t, stage, header, gates, signs, enabled);
  else if (header.kind == ONE_BLOCK) one_block(t, stage, gates, header.used_slots, enabled.words[0]);
  else if (header.kind == SHEARS) shears(t, stage, header, gates, enabled);
  else if (!T::BACKWARD && header.kind == START) start(t, stage, header), t.put();
  else words(t, stage, header.kind == FLIPPING_WORDS);
}

template <class T>
INLINE void run(T t) {
  constexpr int STEP = T::BACKWARD ? -1 : 1;
  const Pass& pass = t.pass;
  const Stage* stage = pass.stages + (T::BACKWARD ? int(pass.stage_count) - 1 : 0);
  if (pass.stage_count) t.prefetch(*stage);
  if (pass.states[0] || (T::BACKWARD && pass.gradients[0])) t.load();
  if (pass.qubits <= 9) __syncthreads();
  const bool has_work = pass.qubits > 9 || __any_sync(~0u, t.lane != NONE);
  for (u32 left = has_work ? pass.stage_count : 0; left; --left, stage += STEP) {
    const Header header = fetch(&stage->header);
    const BySlot gates = fetch(&stage->gates);
    if (left > 1) t.prefetch(stage[STEP]);
    t.locate(*stage, header);
    run(t, *stage, header, gates);
  }
  __syncthreads();
  t.store();
}

}  // namespace gates

using gates::gates_factors;
FOR_BOTH_REALS(gates_factors, (PARAM Batch batch, PARAM Angles angles, PARAM gates::Pass pass), batch, angles, pass)

#define GATES_PASS(name, Z, backward, blocks)                                                    \
  extern "C" __global__ void __launch_bounds__(gates::BLOCK<Z>, blocks)                          \
      name(PARAM Batch batch, PARAM Angles angles, PARAM gates::Pass pass) {                     \
    extern __shared__ __align__(16) char gates_tile[];                                           \
    gates::run(gates::Thread<Z, backward>(batch, angles, pass, gates_tile));                     \
  }
GATES_PASS(gates_forward_f32, Complex<float>, false, 3)
GATES_PASS(gates_forward_f64, Complex<double>, false, 3)
GATES_PASS(gates_backward_f32, Complex<float>, true, 2)
GATES_PASS(gates_backward_f64, Complex<double>, true, 2)
GATES_PASS(gates_real_forward_f32, float, false, 4)
GATES_PASS(gates_real_forward_f64, double, false, 3)
GATES_PASS(gates_real_backward_f32, float, true, 3)
GATES_PASS(gates_real_backward_f64, double, true, 2)
