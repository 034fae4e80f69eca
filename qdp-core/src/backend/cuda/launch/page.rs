//! The pages that a family's own kernel cannot make.

use qdp_kernels::params::{Batch, Pass, Summed, Window};
use qdp_kernels::{Kernel, LayersForm, THREADS};

use super::{Launcher, tiles};
use crate::backend::cuda::parameters;
use crate::backend::cuda::tiling::{self, Stack};
use crate::base::dtype::{Dtype, Precision};
use crate::base::error::Result;
use crate::base::workers::pieces;
use crate::driver::context::Launch;
use crate::memory::device::gather;
use crate::program::family::{Family, Layers, Operation};
use crate::program::plan::Plan;

/// No kernel that makes pages has a larger tile.
const TILE_QUBITS: u32 = 13;
/// A summed page takes the same work at any size, and from this size on one row's keeps the GPU busy.
const SUMMED_QUBITS: u32 = 22;
/// A launch sums 2 to this power phases, which takes a fraction of a second.
const LAUNCH_QUBITS: u32 = 33;
/// The working space for pages that are cut out of larger ones.
const SCRATCH_BYTES: usize = 64 << 20;

/// The size of the smallest page that is made directly.
pub(super) fn least_qubits(plan: &Plan) -> u32 {
    let summed = matches!(&plan.family, Family::Layers(family) if family.closing_transform);
    plan.qubits.min(if summed { SUMMED_QUBITS } else { TILE_QUBITS })
}

impl Launcher<'_> {
    /// Cuts a small page out of a larger one.
    pub(super) fn cut_page(&self, dtype: Dtype) -> Result<()> {
        let (plan, batch, size) = (self.plan, self.batch, self.amplitude_bytes());
        let wide = plan.page(least_qubits(plan), plan.page_start);
        let step = (SCRATCH_BYTES / wide.state_bytes()).min(batch.rows);
        let scratch = self.scratch(step * wide.state_bytes())?;
        pieces(0..batch.rows, step).try_for_each(|rows| {
            let part = Batch {
                output: scratch.address(),
                page_start: wide.page_start,
                page_qubits: wide.page_qubits,
                ..batch.of_rows(rows.clone())
            };
            // SAFETY: these are some of the batch's rows, and the scratch has room for their wide pages.
            unsafe { self.with_batch(&wide, &part) }.encode(dtype)?;
            let from = scratch.address() + (plan.page_start - wide.page_start) * size;
            let axes = [(rows.len(), wide.state_bytes() as isize), (plan.amplitudes(), size as isize)];
            let to = batch.output + rows.start * plan.state_bytes();
            // SAFETY: both hold these rows.
            unsafe { gather(self.cuda.context, self.stream, from, plan.precision.dtype(), &axes, to) }
        })
    }

    /// A page of one phase layer and a transform: a sum over the high bits, and then a transform of the page.
    pub(super) fn summed_page(&self, family: &Layers) -> Result<()> {
        let (plan, batch, phase) = (self.plan, self.batch, parameters::phase(family, self.plan));
        let register_bits = if plan.precision == Precision::F32 { 4 } else { 3 };
        let bits = register_bits + THREADS.ilog2();
        let window = Window { bits, low: bits, start: bits };
        let mut pass = Pass { first_scale: family.scales(plan.qubits).0, window, ..Pass::default() };
        pass.steps[0].position = THREADS.ilog2();
        let kernel = Kernel::Layers {
            form: LayersForm::Page,
            fused: false,
            tensor_cores: false,
            register_bits,
            real: self.real,
        };
        let shared_bytes = tiling::angle_bytes(plan.qubits, bits, self.amplitude_bytes());
        let term_bits = plan.qubits.min(LAUNCH_QUBITS).max(plan.page_qubits);
        let launches = pieces(0..batch.rows, 1 << LAUNCH_QUBITS.saturating_sub(term_bits)).flat_map(|rows| {
            pieces(0..1 << plan.qubits, 1 << term_bits).map(move |terms| (rows.clone(), terms))
        });
        for (index, (rows, terms)) in launches.enumerate() {
            if index > 0 {
                self.catch_up()?;
            }
            let part =
                Batch { output: batch.output + rows.start * plan.state_bytes(), ..batch.of_rows(rows) };
            let launch = Launch { shared_bytes, ..Launch::new(kernel, tiles(&part, bits)) };
            let summed = Summed { pass, first: terms.start, end: terms.end };
            // SAFETY: these are some of the batch's rows, and the kernel's parameters, which name no memory.
            unsafe { self.with_batch(plan, &part).run(&launch, &phase, &summed)? };
        }

        let alone = Batch { qubits: plan.page_qubits, page_start: 0, ..*batch };
        let stack = Stack {
            source: Some(batch.output),
            operations: vec![Operation::Transform],
            scales: (0.0, 0.0),
            tensor_cores: false,
        };
        // SAFETY: the batch's pages are taken for whole states, and transformed in place.
        unsafe { self.with_batch(plan, &alone).stack(&stack, &phase) }
    }
}
