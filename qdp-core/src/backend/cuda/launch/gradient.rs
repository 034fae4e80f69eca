//! Backward passes on the GPU. They run on the caller's stream and never wait for it.

use qdp_kernels::params::{Batch, Gradient};
use qdp_kernels::{
    GRADIENT_HELD_BYTES, GradientStage as Stage, Kernel, MAX_JOINED_BITS, MOMENTS, SEGMENT_BITS, THREADS,
};

use super::Launcher;
use crate::backend::cuda::tiling::Stack;
use crate::backend::cuda::{Cuda, parameters};
use crate::backend::{Backward, Task};
use crate::base::error::Result;
use crate::base::workers::pieces;
use crate::driver::context::Launch;
use crate::driver::stream::Stream;
use crate::memory::array::Array;
use crate::memory::device::DeviceMemory;
use crate::memory::pool::Block;
use crate::program::family::{Family, Layers, Normalise, Operation};

/// Rows are taken in groups whose copies of the states stay below this size.
const GROUP_BYTES: usize = 256 << 20;

pub(in crate::backend::cuda) fn run(cuda: &Cuda, task: &Task, arrays: &Backward) -> Result<()> {
    let plan = task.plan;
    let _scope = cuda.context.enter()?;
    let stream = arrays.input.place().stream.unwrap_or(Stream::LEGACY);
    stream.refuse_capture()?;
    let (input, real_bytes) = (&arrays.input, plan.precision.dtype().real().size());
    let most_joined = if matches!(plan.family, Family::Product(_)) { MAX_JOINED_BITS } else { 0 };
    let joined = plan.qubits.saturating_sub(SEGMENT_BITS).min(most_joined);
    let segments = plan.amplitudes().div_ceil(1 << (SEGMENT_BITS + joined));
    let (partial_bytes, copies) = match &plan.family {
        Family::Layers(layers) => (segments * MOMENTS * real_bytes, (layers.transforms() as usize).min(2)),
        Family::Product(_) => (segments * plan.qubits as usize * real_bytes, 0),
        _ => (0, 0),
    };
    let copy_bytes = if copies > 0 { plan.state_bytes() } else { 0 };
    let group = (GROUP_BYTES / copy_bytes.max(partial_bytes).max(1)).clamp(1, input.rows());
    // The pool's quarantine keeps these blocks until the kernels have run.
    let sizes =
        [partial_bytes].into_iter().chain(std::iter::repeat_n(copy_bytes, copies)).filter(|&bytes| bytes > 0);
    let scratch = sizes
        .map(|bytes| cuda.take_for(stream, group * bytes))
        .collect::<Result<Vec<Block<DeviceMemory>>>>()?;
    let address = |index: usize| scratch.get(index).map_or(0, Block::address);

    for rows in pieces(0..input.rows(), group) {
        let start = |array: &Array| array.slice(rows.clone()).address();
        let strides = [plan.width * input.dtype().size(), input.dtype().size()].map(|bytes| bytes as isize);
        let batch = &Batch {
            output: start(&arrays.out),
            ..parameters::batch(plan, start(input), input.dtype(), strides, rows.clone())
        };
        // SAFETY: the engine has checked the arrays' sizes, and their owner releases them in the stream's order.
        let launcher = unsafe { Launcher::new(cuda, stream, task, batch) };
        let gradient = Gradient {
            state_gradient: start(&arrays.state_gradient),
            states: arrays.states.as_ref().map_or(0, start),
            partials: address(0),
            scale: 1.0,
            accumulate: 0,
            joined,
            lane_bits: segments.ilog2().min(5),
        };
        let pass = Pass { launcher, segments };
        // SAFETY: the gradient names these rows' states, and scratch that was sized for this family above.
        unsafe {
            match &plan.family {
                Family::Normalise(family) => pass.normalise(family, &gradient, input.dtype().is_complex())?,
                Family::Product(family) => pass.product(&parameters::product(family, 0), &gradient)?,
                Family::Layers(family) => pass.layers(family, gradient, [address(1), address(2)])?,
                Family::OneHot { .. } => unreachable!("the engine refuses it"),
            }
        }
    }
    if input.place().stream.is_none() { stream.synchronize() } else { Ok(()) }
}

/// The backward pass for a group of rows. The launcher's output is their gradient.
///
/// Its unsafe methods need the memory that a [`Gradient`] names to fit these rows and to be valid until the
/// kernels have run, and `params` to be those of the stage's kernel.
struct Pass<'a> {
    launcher: Launcher<'a>,
    /// In each row.
    segments: usize,
}

impl Pass<'_> {
    fn launch(&self, stage: Stage, threads: usize) -> Launch {
        Launch::new(Kernel::Gradient { stage, real: self.launcher.real }, threads.div_ceil(THREADS as usize))
    }

    unsafe fn over_segments<P>(&self, stage: Stage, params: &P, gradient: &Gradient) -> Result<()> {
        let launch = self.launch(stage, self.launcher.batch.rows * self.segments * 32);
        // SAFETY: the caller vouches for both parameters.
        unsafe { self.launcher.run(&launch, params, gradient) }
    }

    unsafe fn totals<P>(&self, stage: Stage, params: &P, gradient: &Gradient) -> Result<()> {
        let Batch { rows, width, .. } = *self.launcher.batch;
        // SAFETY: the caller vouches for both parameters.
        unsafe {
            self.launcher.run(&self.launch(stage, (rows * width) << gradient.lane_bits), params, gradient)
        }
    }

    unsafe fn product(&self, product: &qdp_kernels::params::Product, gradient: &Gradient) -> Result<()> {
        // SAFETY: both kernels take a product, and the caller vouches for the gradient.
        unsafe {
            self.over_segments(Stage::Product, product, gradient)?;
            self.totals(Stage::ProductTotals, product, gradient)
        }
    }

    unsafe fn normalise(&self, family: &Normalise, gradient: &Gradient, complex: bool) -> Result<()> {
        let (batch, amplitudes) = (self.launcher.batch, self.launcher.plan.amplitudes());
        let held = GRADIENT_HELD_BYTES / batch.column_stride as usize;
        let lanes = (amplitudes / held).clamp(amplitudes.min(8), THREADS as usize);
        let mut launch =
            self.launch(if complex { Stage::ComplexRows } else { Stage::RealRows }, batch.rows * lanes);
        let row_tiles = amplitudes.div_ceil(lanes * held);
        let team = self.launcher.cuda.cluster_for(launch.kernel, row_tiles)?;
        (launch.blocks, launch.cluster) = (launch.blocks * team, team as u32);
        let params = qdp_kernels::params::Normalise {
            team: team as u32,
            tiles: (row_tiles / team) as u32,
            ..parameters::normalise(family, lanes)
        };
        // SAFETY: these are the kernel's parameters, and the caller vouches for the gradient.
        unsafe { self.launcher.run(&launch, &params, gradient) }
    }

    /// Takes the gradient and the states back through the layers together, and weighs them at each phase layer.
    /// Before the first layer the states are constant, so there the gradient alone is needed.
    /// Each of `copies` that is needed must have room for the rows' states.
    unsafe fn layers(&self, family: &Layers, mut gradient: Gradient, copies: [usize; 2]) -> Result<()> {
        use Operation::{Phase, Transform};
        let Launcher { plan, batch, .. } = self.launcher;
        let (phase, inverse) = (parameters::phase(family, plan), parameters::phase(&family.inverse(), plan));
        let unit = (plan.amplitudes() as f64).sqrt().recip();
        let undo = |source: usize, output: usize, operations: &[Operation], scale: f64| {
            let stack = Stack {
                source: Some(source),
                operations: operations.into(),
                scales: (0.0, scale),
                tensor_cores: false,
            };
            // SAFETY: every source and output below is the rows' states, their gradient, or one of the copies.
            unsafe { self.launcher.with_batch(plan, &Batch { output, ..*batch }).stack(&stack, &inverse) }
                .map(|()| output)
        };
        // SAFETY: the kernel takes a phase, and each gradient below names the caller's memory.
        let weigh = |gradient: &Gradient| unsafe { self.over_segments(Stage::Moments, &phase, gradient) };

        if !family.closing_transform {
            weigh(&gradient)?;
            gradient.accumulate = 1;
        }
        for _ in 2..family.repeats {
            gradient.state_gradient = undo(gradient.state_gradient, copies[0], &[Phase(0), Transform], unit)?;
            gradient.states = undo(gradient.states, copies[1], &[Phase(0), Transform], unit)?;
            weigh(&gradient)?;
        }
        if family.transforms() > 0 {
            let (operations, scale): (&[_], _) = match family.closing_transform {
                true => (&[Transform, Phase(0)], unit),
                false => (&[Phase(0), Transform, Phase(0)], unit.sqrt()),
            };
            let state_gradient = undo(gradient.state_gradient, copies[0], operations, scale)?;
            weigh(&Gradient { state_gradient, states: 0, scale: unit, ..gradient })?;
        }
        // SAFETY: as for `weigh`.
        unsafe { self.totals(Stage::PhaseTotals, &phase, &gradient) }
    }
}
