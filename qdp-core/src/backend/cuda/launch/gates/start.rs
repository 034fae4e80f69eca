//! A start from the rows' own amplitudes. Mixed states begin as their outer product, and a sweep's link as the
//! Pauli coefficients in its row.

use qdp_kernels::GatesKernel;
use qdp_kernels::gates::Outer;
use qdp_kernels::params::Batch;
use qdp_kernels::parts::Carry;

use super::Chunk;
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::program::family::Normalise;
use crate::program::plan::Plan;

impl Chunk<'_> {
    /// For the rows as the normalise family sees them.
    fn of_start(&self, family: Normalise, output: usize) -> (Plan, Batch) {
        let plan = self.launcher.plan.of_start(family);
        let batch = Batch { output, qubits: plan.qubits, page_qubits: plan.qubits, ..*self.launcher.batch };
        (plan, batch)
    }

    /// None but for a link.
    fn carry(&self, states: usize) -> Option<Carry> {
        let fused = &self.call.gates.fused;
        fused.carried_bits().map(|given_bits| Carry { states, given_bits, orders: fused.parts.count_ones() })
    }

    /// None for pure states.
    fn outer(&self, matrices: usize) -> Option<Outer> {
        let (fused, space) = (&self.call.gates.fused, &self.call.space);
        let [amplitudes, gradients] = space.amplitudes.map(|offset| self.at(offset));
        fused.mixed_qubits.map(|qubits| Outer {
            amplitudes,
            matrices,
            gradients,
            qubits,
            orders: fused.parts.count_ones(),
        })
    }

    /// # Safety
    /// `output` must have room for the amplitudes of the chunk's rows.
    unsafe fn normalise(&self, family: Normalise, output: usize, dtype: Dtype) -> Result<()> {
        let (plan, batch) = self.of_start(family, output);
        // SAFETY: they are the same rows.
        unsafe { self.launcher.with_batch(&plan, &batch) }.normalise(&family, dtype)
    }

    /// # Safety
    /// `states` must have room for the chunk's.
    pub(super) unsafe fn make_start(&self, family: Normalise, states: usize, dtype: Dtype) -> Result<()> {
        // SAFETY: the space has room for the amplitudes of a mixed start.
        unsafe {
            if let Some(carry) = self.carry(states) {
                return self.run(
                    GatesKernel::Carry,
                    self.rows() << self.call.gates.fused.qubits,
                    &carry,
                    &(),
                );
            }
            let Some(outer) = self.outer(states) else { return self.normalise(family, states, dtype) };
            self.normalise(family, outer.amplitudes, dtype)?;
            self.run(GatesKernel::Outer, self.rows() << self.call.gates.fused.qubits, &outer, &())
        }
    }

    /// Writes the gradient of the rows.
    ///
    /// # Safety
    /// `gradients` must hold that of the start.
    pub(super) unsafe fn undo_start(
        &self,
        family: Normalise,
        mut gradients: usize,
        dtype: Dtype,
    ) -> Result<()> {
        let (plan, batch) = self.of_start(family, self.launcher.batch.output);
        // SAFETY: the space has room for the amplitudes of a mixed start, and for their gradient.
        unsafe {
            if let Some(carry) = self.carry(gradients) {
                return self.run(GatesKernel::CarryBack, self.rows() * batch.width, &carry, &());
            }
            if let Some(outer) = self.outer(gradients) {
                self.normalise(family, outer.amplitudes, dtype)?;
                self.run(GatesKernel::OuterSlopes, (32 * self.rows()) << plan.qubits, &outer, &())?;
                gradients = outer.gradients;
            }
            self.launcher.with_batch(&plan, &batch).undo_normalise(&family, gradients, dtype)
        }
    }
}
