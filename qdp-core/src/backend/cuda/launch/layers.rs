//! Launches the passes of a schedule of phase layers.

use qdp_kernels::Kernel;
use qdp_kernels::params::{Pass, Phase, TwoPasses};

use super::{Launcher, tiles};
use crate::backend::cuda::tiling::{self, Schedule, Stack};
use crate::base::error::Result;
use crate::driver::context::Launch;

/// A fused second pass stays this far behind the end of a row's first, for each multiprocessor, so that it
/// rarely waits.
const LAG_BYTES: usize = 160 << 10;

/// Pairs of passes over this many bytes are queued at a time.
const BURST_BYTES: usize = 16 << 30;

/// A fused launch hands each block its ticket through shared memory.
const TICKET_BYTES: usize = 4;

impl Launcher<'_> {
    /// Leaves the result of a stack of phase layers in the batch's output.
    ///
    /// # Safety
    /// The stack's source, if it has one, must hold the batch's states until the kernels have run.
    pub(super) unsafe fn stack(&self, stack: &Stack, phase: &Phase) -> Result<()> {
        let schedule =
            tiling::choose(stack, self.batch.qubits, self.plan.precision, self.cuda.limits.shared_bytes);
        let burst = BURST_BYTES.div_ceil(self.batch.rows * self.plan.state_bytes());
        for (index, passes) in schedule.passes.chunks(2).enumerate() {
            if index > 0 && index % burst == 0 {
                self.catch_up()?;
            }
            // SAFETY: these are the kernel's parameters, and the passes name no memory but the stack's source.
            unsafe {
                if self.batch.rows > 1 && schedule.can_fuse(passes) {
                    self.fused(&schedule, [passes[0], passes[1]], phase)?;
                } else {
                    passes
                        .iter()
                        .try_for_each(|pass| self.run(&self.shape(&schedule, &[*pass]), phase, pass))?;
                }
            }
        }
        Ok(())
    }

    /// The launch for one pass, or for two that are fused.
    fn shape(&self, schedule: &Schedule, passes: &[Pass]) -> Launch {
        let Schedule { register_bits, tensor_cores, .. } = *schedule;
        let (form, bits) = (schedule.form(&passes[0]), passes[0].window.bits);
        let kernel =
            Kernel::Layers { form, fused: passes.len() == 2, tensor_cores, register_bits, real: self.real };
        Launch {
            threads: 1 << (bits - register_bits),
            shared_bytes: passes
                .iter()
                .map(|pass| schedule.shared_bytes(pass))
                .fold(TICKET_BYTES, usize::max),
            ..Launch::new(kernel, passes.len() * tiles(self.batch, bits))
        }
    }

    /// # Safety
    /// As for [`Self::stack`].
    unsafe fn fused(&self, schedule: &Schedule, passes: [Pass; 2], phase: &Phase) -> Result<()> {
        let (bits, rows) = (passes[0].window.bits, self.batch.rows);
        let margin = LAG_BYTES * self.cuda.limits.multiprocessors / (self.amplitude_bytes() << bits);
        let (count, finished) = (tiles(self.batch, bits), self.zeroed_scratch(4 * (rows + 1))?);
        let lag = count.min(count / rows + margin) as u32;
        let both = TwoPasses { passes, finished: finished.address(), lag };
        // SAFETY: there is a counter for each row and one for tickets.
        unsafe { self.run(&self.shape(schedule, &passes), phase, &both) }
    }
}
