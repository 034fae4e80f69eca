//! The forward pass of a circuit on a GPU, up to what is read from its states.

use qdp_kernels::gates::{self as params, Picks, Product, Totals, Words};
use qdp_kernels::{GatesKernel, THREADS};

use super::space::{forward_purpose, reduced_part_bits};
use super::{Call, Chunk};
use crate::backend::stages::Purpose;
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::program::gates::readout::Readout;

impl Chunk<'_> {
    /// `values` are those of the read-out, or their gradient.
    pub(super) fn reduced(&self, bits: &[u32], is_matrix: bool, values: usize) -> params::Reduced {
        let (fused, space) = (&self.call.gates.fused, &self.call.space);
        params::Reduced {
            states: self.states(),
            values,
            gradients: self.at(space.gradients),
            kept_mask: bits.iter().map(|bit| 1 << bit).sum(),
            parts: fused.parts,
            kept_count: bits.len() as u32,
            is_matrix: is_matrix.into(),
            lane_bits: (fused.qubits - bits.len() as u32).min(5),
            part_bits: reduced_part_bits(fused, bits.len()),
            kept: std::array::from_fn(|at| bits.get(at).map_or(0, |&bit| bit as u8)),
        }
    }

    /// Multiplies the states by an operator. `like` tells what becomes of the product.
    ///
    /// # Safety
    /// The states must have been made, and `like` must have room for the rest.
    pub(super) unsafe fn multiply(&self, operator: usize, like: Product) -> Result<()> {
        let (inner, outer) = self.call.shared.tables.products[operator];
        let Product { states, output, factors, factor_stride, accumulate, .. } = like;
        let (own, projected) = (self.states(), self.at(self.call.space.projected));
        let input = if inner.is_some() { projected } else { own };
        let both = [
            inner.map(|inner| Product { input: own, output: projected, ..inner }),
            Some(Product { input, states, output, factors, factor_stride, accumulate, ..outer }),
        ];
        both.into_iter().flatten().try_for_each(|product| {
            let threads = self.rows() << (product.written.count_ones() + product.lane_bits);
            // SAFETY: the space has room for a projector's overlaps, and the caller vouches for the rest.
            unsafe { self.run(GatesKernel::Product, threads, &product, &()) }
        })
    }

    /// # Safety
    /// The states must have been made.
    unsafe fn sum_operators(&self) -> Result<()> {
        let (Call { gates, space, shared, .. }, input) = (self.call, self.at(self.call.space.parts));
        (0..).zip(&shared.tables.products).try_for_each(|(operator, (_, outer))| {
            let totals = Totals {
                input,
                output: self.values() + (gates.readout.words().len() + operator) * self.real_bytes(),
                runs: self.rows(),
                count: (1_usize << (gates.fused.qubits + outer.lane_bits)).div_ceil(THREADS as usize),
                runs_per_row: 1,
                row_stride: gates.readout.value_count(),
                ..Totals::default()
            };
            // SAFETY: the space has room for the parts and the values.
            unsafe {
                self.multiply(
                    operator,
                    Product { states: self.states(), output: self.at(space.parts), ..*outer },
                )?;
                self.launcher.add_up(totals)
            }
        })
    }

    pub(super) fn forward(&self, dtype: Dtype) -> Result<()> {
        let (Call { gates, space, shared, .. }, output) = (self.call, self.launcher.batch.output);
        let (states, sums, plan) = (self.states(), self.values(), self.launcher.plan);
        // SAFETY: the output has room for the read-out, and the space for what leads to it.
        unsafe {
            match &*gates.readout {
                Readout::States => self.run_forward(Purpose::States, 0..1, [0, output], dtype),
                Readout::Linear(own) => {
                    self.run_forward(forward_purpose(gates), 0..1, [0, states], dtype)?;
                    let picks = Picks {
                        input: states + own.first * self.real_bytes(),
                        output,
                        ..shared.tables.picks[0]
                    };
                    self.run(GatesKernel::Pick, self.rows() * own.count, &picks, &())
                }
                Readout::Expectations(observables) => {
                    let combine = Words { input: sums, output, ..shared.tables.words[0] };
                    if gates.has_closed_form() {
                        let words = Words { output: sums, output_width: combine.input_width, ..combine };
                        self.run(
                            GatesKernel::ProductWords,
                            self.rows() * words.output_width as usize,
                            &self.angles,
                            &words,
                        )?;
                    } else {
                        self.run_forward(forward_purpose(gates), 0..1, [0, states], dtype)?;
                        self.sum_operators()?;
                    }
                    if observables.are_values {
                        return Ok(());
                    }
                    self.run(GatesKernel::Combine, self.rows() * plan.result_width(), &combine, &())
                }
                Readout::Reduced { bits, is_matrix } => {
                    self.run_forward(Purpose::States, 0..1, [0, states], dtype)?;
                    let (direct, input) = (self.reduced(bits, *is_matrix, output), self.at(space.parts));
                    let threads =
                        (self.rows() * plan.result_width()) << (direct.lane_bits + direct.part_bits);
                    if direct.part_bits == 0 {
                        return self.run(GatesKernel::Reduce, threads, &direct, &());
                    }
                    self.run(
                        GatesKernel::Reduce,
                        threads,
                        &params::Reduced { values: input, ..direct },
                        &(),
                    )?;
                    let (runs, count) =
                        (self.rows() * plan.result_bytes() / self.real_bytes(), 1 << direct.part_bits);
                    self.launcher.add_up(Totals {
                        input,
                        output,
                        runs,
                        count,
                        runs_per_row: runs,
                        ..Totals::default()
                    })
                }
            }
        }
    }
}
