//! Launch shapes for each family. A shape never depends on the number of rows, so that a row
//! gives the same bits in any batch. Every function here needs the context to be current.

pub(crate) mod draws;
pub(crate) mod gates;
pub(super) mod gradient;
pub(super) mod gram;
mod layers;
mod normalise;
mod page;
pub(crate) mod parts;
mod scratch;
mod uploaded;
mod weights;

use std::cell::Cell;

use qdp_kernels::gates::Totals;
use qdp_kernels::params::Batch;
use qdp_kernels::{GatesKernel, Kernel, ONE_HOT_TILE_BITS, THREADS, WHOLE_PRODUCT_BYTES};

use super::tiling::Stack;
use super::{Cuda, parameters};
use crate::backend::Task;
use crate::base::dtype::{Dtype, Precision};
use crate::base::error::Result;
use crate::driver::context::{Context, Launch, argument};
use crate::driver::stream::Stream;
use crate::program::family::{Family, Product};
use crate::program::plan::Plan;

/// The most shared memory that a block of the product kernel takes, so that many fit on a multiprocessor.
const PRODUCT_SHARED_BYTES: usize = 16 << 10;
/// Its blocks write at most 2 to this power amplitudes.
const PRODUCT_TILE_BITS: u32 = 12;

/// After so many gates on an amplitude, which take a fraction of a second, a call may be interrupted.
const BURST_WORK: usize = 1 << 38;

fn float_name(precision: Precision) -> &'static str {
    match precision {
        Precision::F32 => "f32",
        Precision::F64 => "f64",
    }
}

fn tiles(batch: &Batch, tile_bits: u32) -> usize {
    (batch.rows << batch.page_qubits).div_ceil(1 << tile_bits)
}

/// Reports the bad rows of a batch of angles or indices.
///
/// # Safety
/// The memory that `batch` describes must be valid until the kernel has run.
pub(super) unsafe fn check(context: &Context, stream: Stream, plan: &Plan, batch: &Batch) -> Result<()> {
    let indices = u32::from(matches!(plan.family, Family::OneHot { .. }));
    let launch = Launch::new(Kernel::Check, (batch.rows * batch.width).div_ceil(THREADS as usize));
    // SAFETY: the caller vouches for the memory.
    unsafe { context.launch(&launch, stream, &mut [argument(batch), argument(&indices)]) }
}

/// Launches kernels for a batch.
#[derive(Clone, Copy)]
pub(super) struct Launcher<'a> {
    cuda: &'a Cuda,
    stream: Stream,
    plan: &'a Plan,
    batch: &'a Batch,
    real: &'static str,
    task: &'a Task<'a>,
    /// Called if all that can report a bad row has been queued, and more work follows.
    on_checked: &'a dyn Fn() -> Result<()>,
    /// For a last kernel that can tell the same before it ends: a word of host memory for it to set, or zero.
    signal: &'a dyn Fn() -> usize,
}

impl<'a> Launcher<'a> {
    /// # Safety
    /// The memory that `batch` describes must fit the task's plan, and be valid until the kernels have run.
    pub unsafe fn new(cuda: &'a Cuda, stream: Stream, task: &'a Task, batch: &'a Batch) -> Self {
        let plan = task.plan;
        Self {
            cuda,
            stream,
            plan,
            batch,
            task,
            on_checked: &|| Ok(()),
            signal: &|| 0,
            real: float_name(plan.precision),
        }
    }

    /// # Safety
    /// As for [`Self::new`].
    unsafe fn with_batch(self, plan: &'a Plan, batch: &'a Batch) -> Self {
        Self { plan, batch, signal: &|| 0, ..self }
    }

    pub fn with_on_checked(self, on_checked: &'a dyn Fn() -> Result<()>) -> Self {
        Self { on_checked, ..self }
    }

    pub fn with_signal(self, signal: &'a dyn Fn() -> usize) -> Self {
        Self { signal, ..self }
    }

    /// Writes the result of input of `dtype`.
    pub fn encode(&self, dtype: Dtype) -> Result<()> {
        let has_nan = matches!(&self.plan.family, Family::Gates(gates) if gates.fused.given.is_none());
        if has_nan || !self.task.never_waits {
            return self.encode_family(dtype);
        }
        let marks = self.zeroed_scratch(self.batch.rows)?;
        let batch =
            Batch { report: marks.address().wrapping_sub(self.batch.first_row), marks: 1, ..*self.batch };
        let launch = Launch::new(Kernel::Spoil, batch.rows.div_ceil(THREADS as usize));
        // SAFETY: there is a mark for each row, and a row of the result has so many words.
        unsafe {
            let marking = self.with_batch(self.plan, &batch);
            marking.encode_family(dtype)?;
            marking.run(&launch, &(self.plan.result_bytes() / 4), &())
        }
    }

    fn encode_family(&self, dtype: Dtype) -> Result<()> {
        match &self.plan.family {
            _ if self.plan.page_qubits < page::least_qubits(self.plan) => self.cut_page(dtype),
            Family::Layers(family) if family.closing_transform && self.plan.is_paged() => {
                self.summed_page(family)
            }
            Family::Normalise(family) => self.normalise(family, dtype),
            Family::Product(family) => self.product(family),
            Family::OneHot { .. } => self.one_hot(),
            Family::Gates(gates) => self.gates(gates, dtype),
            Family::Draws(draws) => self.draws(draws, dtype),
            Family::Parts(parts) => self.parts(parts),
            Family::Layers(family) => {
                let stack =
                    Stack { tensor_cores: self.plan.tensor_cores, ..Stack::of(family, self.plan.qubits) };
                // SAFETY: the stack has no source.
                unsafe { self.stack(&stack, &parameters::phase(family, self.plan)) }
            }
        }
    }

    /// Launches a kernel that takes the batch and then these parameters, or as many of them as it declares.
    ///
    /// # Safety
    /// They must be the kernel's, the launch must have the shape that it expects for this batch, and any memory
    /// that they name must be valid until it has run.
    unsafe fn run<A, B>(&self, launch: &Launch, first: &A, second: &B) -> Result<()> {
        let mut arguments = [argument(self.batch), argument(first), argument(second)];
        // SAFETY: the batch is valid, and the caller vouches for the rest.
        unsafe { self.cuda.context.launch(launch, self.stream, &mut arguments) }
    }

    /// Launches one of a circuit's kernels with at least so many threads.
    ///
    /// # Safety
    /// As for [`Self::run`].
    unsafe fn run_threads<A, B>(
        &self,
        kernel: GatesKernel,
        threads: usize,
        first: &A,
        second: &B,
    ) -> Result<()> {
        let launch =
            Launch::new(Kernel::Gates { kernel, real: self.real }, threads.div_ceil(THREADS as usize));
        // SAFETY: the caller vouches for the parameters.
        unsafe { self.run(&launch, first, second) }
    }

    /// A launcher for a part of the plan. None of its kernels counts as the last to report a bad row.
    ///
    /// # Safety
    /// As for [`Self::new`].
    unsafe fn of_part(self, task: &'a Task, plan: &'a Plan, batch: &'a Batch) -> Self {
        Self { task, plan, batch, signal: &|| 0, on_checked: &|| Ok(()), ..self }
    }

    fn is_captured(&self) -> Result<bool> {
        Ok(self.task.allocator.is_some() && self.stream.is_capturing()?)
    }

    /// What is queued cannot be taken back, so long work waits here now and then, and may be interrupted.
    fn catch_up(&self) -> Result<()> {
        if self.task.never_waits {
            return Ok(());
        }
        self.stream.synchronize().and_then(|()| (self.task.interrupt)())
    }

    /// Counts so many gates as `queued`, and first catches up if that is long.
    fn pace(&self, queued: &Cell<usize>, amplitudes: usize, gates: usize) -> Result<()> {
        if queued.get() > BURST_WORK {
            queued.set(0);
            self.catch_up()?;
        }
        queued.set(queued.get().saturating_add(amplitudes.max(1 << 20).saturating_mul(gates)));
        Ok(())
    }

    /// Adds up `runs` runs of `count` values into rows of `row_stride` values.
    ///
    /// # Safety
    /// Both must have room for that.
    unsafe fn add_up(&self, totals: Totals) -> Result<()> {
        let lane_bits = totals.count.div_ceil(8).next_power_of_two().min(THREADS as usize).ilog2();
        // SAFETY: the caller vouches for the memory.
        unsafe {
            self.run_threads(
                GatesKernel::Totals,
                totals.runs << lane_bits,
                &Totals { lane_bits, ..totals },
                &(),
            )
        }
    }

    fn amplitude_bytes(&self) -> usize {
        self.plan.precision.dtype().size()
    }

    fn one_hot(&self) -> Result<()> {
        let launch = Launch::new(Kernel::OneHot { real: self.real }, tiles(self.batch, ONE_HOT_TILE_BITS));
        // SAFETY: the kernel takes the batch alone.
        unsafe { self.run(&launch, &(), &()) }
    }

    fn product(&self, family: &Product) -> Result<()> {
        let n = self.plan.qubits;
        if self.plan.state_bytes() <= 2 * WHOLE_PRODUCT_BYTES {
            let tile_bits = (THREADS as usize * WHOLE_PRODUCT_BYTES / self.amplitude_bytes()).ilog2();
            let launch = Launch::new(Kernel::WholeProduct { real: self.real }, tiles(self.batch, tile_bits));
            // SAFETY: these are the kernel's parameters, for the tiles of this launch.
            return unsafe { self.run(&launch, &parameters::product(family, tile_bits), &()) };
        }
        let shared = |tile_bits: u32| {
            let entries = 2 * n as usize + (2 << n.min(tile_bits).div_ceil(2));
            (entries << tile_bits.saturating_sub(n)) * self.amplitude_bytes()
        };
        let tile_bits = (1..=PRODUCT_TILE_BITS)
            .rfind(|&bits| shared(bits) <= PRODUCT_SHARED_BYTES)
            .expect("one row's tables fit");
        let params = parameters::product(family, tile_bits);
        let launch = Launch::new(Kernel::Product { real: self.real }, tiles(self.batch, tile_bits));
        // SAFETY: these are the kernel's parameters, and its tables fit in this shared memory.
        unsafe { self.run(&Launch { shared_bytes: shared(tile_bits), ..launch }, &params, &()) }
    }
}
