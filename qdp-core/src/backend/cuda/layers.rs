//! Launches the passes of a schedule of phase layers.

use qdp_kernels::Kernel;
use qdp_kernels::params::{Pass, Phase, TwoPasses};

use super::context::Launch;
use super::launch::{Launcher, tiles};
use super::schedule::{self, Circuit, Schedule};
use crate::Result;

/// A fused second pass stays this far behind the end of a row's first, for each multiprocessor, so that it
/// rarely waits.
const LAG_BYTES: usize = 160 << 10;

/// Pairs of passes over this many bytes are queued at a time.
const BURST_BYTES: usize = 16 << 30;

impl Launcher<'_> {
    /// Leaves the result of a circuit of phase layers in the batch's output.
    pub fn circuit(&self, circuit: &Circuit, phase: &Phase) -> Result<()> {
        let schedule =
            schedule::choose(circuit, self.batch.qubits, self.plan.precision, self.cuda.limits.shared_bytes);
        let burst = BURST_BYTES.div_ceil(self.batch.rows * self.plan.state_bytes());
        for (index, passes) in schedule.passes.chunks(2).enumerate() {
            if index > 0 && index % burst == 0 {
                self.catch_up()?;
            }
            if self.batch.rows > 1 && schedule.can_fuse(passes) {
                self.fused(&schedule, [passes[0], passes[1]], phase)?;
            } else {
                passes.iter().try_for_each(|pass| self.run(&self.shape(&schedule, &[*pass]), phase, pass))?;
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
            shared_bytes: passes.iter().map(|pass| schedule.shared_bytes(pass)).fold(0, usize::max),
            ..Launch::new(kernel, passes.len() * tiles(self.batch, bits))
        }
    }

    fn fused(&self, schedule: &Schedule, passes: [Pass; 2], phase: &Phase) -> Result<()> {
        let (bits, rows) = (passes[0].window.bits, self.batch.rows);
        let margin = LAG_BYTES * self.cuda.limits.multiprocessors / (self.amplitude_bytes() << bits);
        let (count, finished) = (tiles(self.batch, bits), self.cuda.take_zeroed(self.stream, 4 * rows)?);
        let lag = count.min(count / rows + margin) as u32;
        self.run(
            &self.shape(schedule, &passes),
            phase,
            &TwoPasses { passes, finished: finished.address(), lag },
        )
    }
}
