//! Backward passes on the GPU. They run on the caller's stream and never wait for it.

use qdp_kernels::params::{Batch, Gradient};
use qdp_kernels::{
    GRADIENT_HELD_BYTES, GradientStage as Stage, Kernel, MAX_JOINED_BITS, MOMENTS, SEGMENT_BITS, THREADS,
};

use super::Launcher;
use super::gates::Gradients;
use crate::backend::cuda::tiling::Stack;
use crate::backend::cuda::{Cuda, parameters};
use crate::backend::{Backward, Task};
use crate::base::dtype::Dtype;
use crate::base::error::Result;
use crate::base::workers::pieces;
use crate::driver::context::Launch;
use crate::driver::stream::Stream;
use crate::memory::array::Array;
use crate::program::family::{Family, Layers, Normalise, Operation};

/// Rows are taken in groups whose copies of the states stay below this size.
const GROUP_BYTES: usize = 256 << 20;

pub(in crate::backend::cuda) fn run(cuda: &Cuda, task: &Task, arrays: &Backward) -> Result<()> {
    let (plan, input) = (task.plan, &arrays.input);
    let _scope = cuda.context.enter()?;
    let stream = input.place().stream.unwrap_or(Stream::LEGACY);
    if task.allocator.is_none() {
        stream.refuse_capture()?;
    }
    let strides = [plan.width * input.dtype().size(), input.dtype().size()].map(|bytes| bytes as isize);
    let output = arrays.out.as_ref().map_or(0, Array::address);
    let batch = Batch {
        output,
        ..parameters::batch(plan, input.address(), input.dtype(), strides, task.rows.clone())
    };
    let gradients = Gradients {
        result: arrays.result_gradient.address(),
        weights: arrays.weights_out.as_ref().map_or(0, Array::address),
    };
    // SAFETY: the engine has checked the arrays' sizes, and their owner releases them in the stream's order.
    unsafe {
        let launcher = Launcher::new(cuda, stream, task, &batch);
        match &plan.family {
            Family::Gates(gates) => launcher.undo_gates(gates, input.dtype(), gradients)?,
            Family::Parts(parts) => launcher.undo_parts(parts, gradients)?,
            Family::Normalise(family) => {
                launcher.undo_normalise(family, arrays.result_gradient.address(), input.dtype())?
            }
            Family::Product(_) | Family::Layers(_) => launcher.undo_in_groups(arrays)?,
            Family::OneHot { .. } | Family::Draws(_) => unreachable!("the engine refuses them"),
        }
    }
    if input.place().stream.is_none() { stream.synchronize() } else { Ok(()) }
}

impl Launcher<'_> {
    /// # Safety
    /// `state_gradient` must hold that of the batch's states, and the output have room for that of its rows.
    pub(super) unsafe fn undo_normalise(
        &self,
        family: &Normalise,
        state_gradient: usize,
        dtype: Dtype,
    ) -> Result<()> {
        let gradient = Gradient {
            state_gradient,
            states: 0,
            partials: 0,
            scale: 1.0,
            accumulate: 0,
            joined: 0,
            lane_bits: 0,
        };
        // SAFETY: the kernel reads nothing else.
        unsafe { Pass { launcher: *self, segments: 0 }.normalise(family, &gradient, dtype.is_complex()) }
    }

    /// For product states and phase layers.
    ///
    /// # Safety
    /// The arrays must be those of the batch.
    unsafe fn undo_in_groups(&self, arrays: &Backward) -> Result<()> {
        let (plan, real_bytes) = (self.plan, self.amplitude_bytes() / 2);
        let most_joined = if matches!(plan.family, Family::Product(_)) { MAX_JOINED_BITS } else { 0 };
        let joined = plan.qubits.saturating_sub(SEGMENT_BITS).min(most_joined);
        let segments = plan.amplitudes().div_ceil(1 << (SEGMENT_BITS + joined));
        let (partial_bytes, copies) = match &plan.family {
            Family::Layers(layers) => {
                (segments * MOMENTS * real_bytes, (layers.transforms() as usize).min(2))
            }
            _ => (segments * plan.qubits as usize * real_bytes, 0),
        };
        let copy_bytes = if copies > 0 { plan.state_bytes() } else { 0 };
        let group = (GROUP_BYTES / copy_bytes.max(partial_bytes)).clamp(1, self.batch.rows);
        let scratch = self.scratch(group * (copies * copy_bytes + partial_bytes))?;
        let after_copies = |count: usize| scratch.address() + count * group * copy_bytes;

        pieces(0..self.batch.rows, group).try_for_each(|rows| {
            let start = |array: &Array| array.slice(rows.clone()).address();
            let batch =
                &Batch { output: arrays.out.as_ref().map_or(0, start), ..self.batch.of_rows(rows.clone()) };
            let gradient = Gradient {
                state_gradient: start(&arrays.result_gradient),
                states: arrays.states.as_ref().map_or(0, start),
                partials: after_copies(copies),
                scale: 1.0,
                accumulate: 0,
                joined,
                lane_bits: segments.ilog2().min(5),
            };
            // SAFETY: the gradient names these rows' states, and scratch that was sized for this family above.
            unsafe {
                let pass = Pass { launcher: self.with_batch(plan, batch), segments };
                match &plan.family {
                    Family::Product(family) => pass.product(&parameters::product(family, 0), &gradient),
                    Family::Layers(family) => pass.layers(family, gradient, [0, 1].map(after_copies)),
                    _ => unreachable!("the others have passes of their own"),
                }
            }
        })
    }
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
