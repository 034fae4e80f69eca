//! Launches of a circuit's passes over the states of a chunk of rows.

use std::ops::Range;
use std::sync::Arc;

use qdp_kernels::gates::{self as params, MAX_BITS, SLOTS, Stage, Totals};
use qdp_kernels::{GatesKernel, Kernel};

use super::space::part_bits;
use super::tables::{self, Tiled};
use super::{Call, Chunk};
use crate::backend::cuda::launch::uploaded::Uploaded;
use crate::backend::stages::{Purpose, Schedule};
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::driver::context::Launch;

impl Chunk<'_> {
    pub(super) fn schedule(&self, purpose: Purpose) -> Result<(Arc<Schedule>, Arc<Uploaded<Tiled>>)> {
        let (gates, precision) = (self.call.gates, self.launcher.plan.precision);
        let tiled = tables::tiled(self.launcher.cuda.context, gates, precision, purpose)?;
        if self.call.is_captured {
            tiled.keep_for_graph();
        }
        Ok((tables::schedule(gates, precision, purpose)?, tiled))
    }

    /// One where real amplitudes are complex numbers in memory.
    fn spread(&self) -> u32 {
        (self.call.gates.is_real && !self.call.gates.is_packed()).into()
    }

    /// Columns as they are in memory, where a state has no idle qubits. Those lead beyond any batch.
    fn in_memory(&self, columns: &[u64]) -> [u64; MAX_BITS] {
        let (qubits, held) = (self.call.gates.fused.qubits, self.call.gates.fused.held_qubits());
        let stored = |&index: &u64| {
            index & ((1 << qubits) - 1)
                | index >> held << qubits
                | (index & ((1 << held) - 1)) >> qubits << 56
        };
        std::array::from_fn(|bit| columns.get(bit).map_or(0, stored) << self.spread())
    }

    /// Runs a pass, and leaves its sums among the chunk's.
    ///
    /// # Safety
    /// Each of `states` and `gradients`, to load and to store, must be null or have room for the chunk's states.
    /// A pass that loads or stores a given start must do so in a buffer of its own, unless it keeps the frame.
    pub(super) unsafe fn pass(
        &self,
        purpose: Purpose,
        number: usize,
        states: [usize; 2],
        gradients: [usize; 2],
        word_gradients: usize,
    ) -> Result<()> {
        let ((schedule, tiled), Call { gates, space, queued, has_factors, .. }) =
            (self.schedule(purpose)?, self.call);
        let (pass, is_backward, part_bits) =
            (&schedule.passes[number], purpose.is_backward(), part_bits(&gates.fused));
        let mut columns = [self.in_memory(&pass.columns); 2];
        if number == 0 {
            columns[usize::from(is_backward)] = self.in_memory(&schedule.given_columns);
        }
        let sums = if is_backward { self.at(space.sums) } else { self.values() }
            + pass.sums.start as usize * self.real_bytes();
        let (qubits, factor_tables) =
            (gates.fused.held_qubits(), space.factor_tables[usize::from(is_backward)]);
        let (tile_bits, amplitudes) =
            (tables::geometry(gates, self.launcher.plan.precision).tile_bits, self.rows() << qubits);
        // A state of up to nine qubits has no more than a warp, and a multiprocessor runs four warps at full speed.
        let is_small = tile_bits == 12 && gates.fused.qubits <= 9;
        let idle_bits =
            u32::from(is_small && amplitudes >> (tile_bits - 1) < self.launcher.cuda.limits.multiprocessors);
        let params = params::Pass {
            stages: tiled.tables.stages + pass.stages.start * size_of::<Stage>(),
            parities: tiled.tables.parities,
            sign_tables: tiled.tables.sign_tables,
            states,
            gradients,
            sums: if part_bits == 0 { sums } else { self.at(space.parts) },
            word_gradients,
            factor_tables: factor_tables.map_or(0, |offset| self.at(offset)),
            stage_count: pass.stages.len() as u32,
            first_sum: pass.sums.start,
            sum_stride: if part_bits == 0 { schedule.sum_count } else { pass.sums.len() as u32 },
            word_count: gates.readout.value_count() as u32,
            is_first: (number == 0).into(),
            zero: 0,
            spread: self.spread(),
            idle_bits,
            qubits,
            last_tile: (1 << qubits.saturating_sub(tile_bits)) - 1,
            lanes: 1 << (qubits - SLOTS as u32).min(5),
            warps: 1 << part_bits,
            plain_tiles: if gates.fused.qubits == qubits && idle_bits == 0 && qubits + self.spread() <= 32 {
                amplitudes >> tile_bits
            } else {
                0
            },
            columns,
        };
        let launch = |kernel, tiles| Launch {
            threads: 1 << (tile_bits - SLOTS as u32),
            ..Launch::new(Kernel::Gates { kernel, real: self.launcher.real }, tiles)
        };
        if factor_tables.is_some() && !has_factors[usize::from(is_backward)].replace(true) {
            let tiles = tables::tabled(&schedule).count() << qubits.saturating_sub(tile_bits);
            let own = params::Pass { stages: tiled.tables.tabled, ..params };
            // SAFETY: the space has room for the tables, and the chunk's matrices have been queued.
            unsafe { self.launcher.run(&launch(GatesKernel::Factors, tiles), &self.angles, &own) }?;
        }
        self.launcher.pace(queued, amplitudes, SLOTS * pass.stages.len())?;
        let kernel = match (gates.is_real, is_backward) {
            (false, false) => GatesKernel::Forward,
            (false, true) => GatesKernel::Backward,
            (true, false) => GatesKernel::RealForward,
            (true, true) => GatesKernel::RealBackward,
        };
        let launch = Launch {
            shared_bytes: tables::amplitude_bytes(gates, self.launcher.plan.precision)
                << tile_bits
                << u32::from(is_backward),
            ..launch(kernel, amplitudes.div_ceil(1 << tile_bits >> idle_bits))
        };
        // SAFETY: the schedule is for this launch's tiles, the space was sized from it, and the caller vouches for the rest.
        unsafe {
            self.launcher.run(&launch, &self.angles, &params)?;
            if part_bits == 0 || pass.sums.is_empty() {
                return Ok(());
            }
            let (runs_per_row, row_stride) = (pass.sums.len(), schedule.sum_count as usize);
            let (input, runs) = (params.sums, self.rows() * runs_per_row);
            self.launcher.add_up(Totals {
                input,
                output: sums,
                runs,
                count: 1 << part_bits,
                runs_per_row,
                row_stride,
                ..Totals::default()
            })
        }
    }

    /// Runs segments of a forward schedule, from the states at `from` unless they are the first.
    ///
    /// # Safety
    /// `states` must have room for the chunk's, unless the schedule is one pass from zero that only sums words.
    pub(super) unsafe fn run_forward(
        &self,
        purpose: Purpose,
        segments: Range<usize>,
        [mut from, states]: [usize; 2],
        dtype: Dtype,
    ) -> Result<()> {
        if let Some(family) = self.call.gates.fused.given.filter(|_| segments.start == 0) {
            from = self.call.space.given.map_or(states, |offset| self.at(offset));
            // SAFETY: either has room for the states.
            unsafe { self.make_start(family, from, dtype) }?;
        }
        let ((schedule, _), is_wanted) = (
            self.schedule(purpose)?,
            purpose == Purpose::States
                || self.kept_states().is_some()
                || !self.call.gates.readout.has_only_words(),
        );
        schedule.passes_of(segments).try_for_each(|number| {
            let is_read =
                schedule.passes[number].changes_states && (is_wanted || number + 1 < schedule.passes.len());
            let both = [std::mem::replace(&mut from, states), if is_read { states } else { 0 }];
            // SAFETY: the space gives the start a buffer of its own wherever it must have one.
            unsafe { self.pass(purpose, number, both, [0; 2], 0) }
        })
    }
}
