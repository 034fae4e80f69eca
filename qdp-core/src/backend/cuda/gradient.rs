//! Backward passes on the GPU. They run on the caller's stream and never wait for it.

use qdp_kernels::params::{Batch, Gradient};
use qdp_kernels::{
    GRADIENT_HELD_BYTES, GradientStage as Stage, Kernel, MAX_JOINED_BITS, MOMENTS, SEGMENT_BITS, THREADS,
};

use super::context::Launch;
use super::launch::Launcher;
use super::memory::DeviceMemory;
use super::schedule::{Circuit, Operation};
use super::stream::Stream;
use super::{Cuda, parameters};
use crate::backend::Backward;
use crate::backend::Task;
use crate::encoding::{Family, Layers, Normalise};
use crate::memory::Block;
use crate::workers::pieces;
use crate::{Array, Result};

/// Rows are taken in groups whose copies of the states stay below this size.
const GROUP_BYTES: usize = 256 << 20;

pub(super) fn run(cuda: &Cuda, task: &Task, arrays: &Backward) -> Result<()> {
    let plan = task.plan;
    let _scope = cuda.context.enter()?;
    let stream = arrays.input.place.stream.unwrap_or(Stream::LEGACY);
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
        let start = |array: &Array| array.slice(rows.clone()).address;
        let strides = [plan.width * input.dtype.size(), input.dtype.size()].map(|bytes| bytes as isize);
        let batch = &Batch {
            output: start(&arrays.out),
            ..parameters::batch(plan, start(input), input.dtype, strides, rows.clone())
        };
        // SAFETY: the engine has checked the arrays' sizes, and their owner releases them in the stream's order.
        let launcher = unsafe { Launcher::new(cuda, stream, task, batch) };
        let gradient = Gradient {
            incoming: start(&arrays.incoming),
            states: arrays.states.as_ref().map_or(0, start),
            partials: address(0),
            scale: 1.0,
            accumulate: 0,
            joined,
            lane_bits: segments.ilog2().min(5),
        };
        let pass = Pass { launcher, segments };
        match &plan.family {
            Family::Normalise(family) => pass.normalise(family, &gradient, input.dtype.is_complex())?,
            Family::Product(family) => {
                let product = parameters::product(family, 0);
                pass.over_segments(Stage::Product, &product, &gradient)?;
                pass.totals(Stage::ProductTotals, &product, &gradient)?;
            }
            Family::Layers(family) => pass.layers(family, gradient, [address(1), address(2)])?,
            Family::OneHot { .. } => unreachable!("the engine refuses it"),
        }
    }
    if input.place.stream.is_none() { stream.synchronize() } else { Ok(()) }
}

/// The backward pass for a group of rows. The launcher's output is their gradient.
struct Pass<'a> {
    launcher: Launcher<'a>,
    /// In each row.
    segments: usize,
}

impl Pass<'_> {
    fn launch(&self, stage: Stage, threads: usize) -> Launch {
        Launch::new(Kernel::Gradient { stage, real: self.launcher.real }, threads.div_ceil(THREADS as usize))
    }

    fn over_segments<P>(&self, stage: Stage, params: &P, gradient: &Gradient) -> Result<()> {
        self.launcher.run(
            &self.launch(stage, self.launcher.batch.rows * self.segments * 32),
            params,
            gradient,
        )
    }

    fn totals<P>(&self, stage: Stage, params: &P, gradient: &Gradient) -> Result<()> {
        let Batch { rows, width, .. } = *self.launcher.batch;
        self.launcher.run(&self.launch(stage, (rows * width) << gradient.lane_bits), params, gradient)
    }

    fn normalise(&self, family: &Normalise, gradient: &Gradient, complex: bool) -> Result<()> {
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
        self.launcher.run(&launch, &params, gradient)
    }

    /// Takes the gradient and the states back through the circuit together, and weighs them at each phase layer.
    /// Before the first layer the states are constant, so there the gradient alone is needed.
    fn layers(&self, family: &Layers, mut gradient: Gradient, copies: [usize; 2]) -> Result<()> {
        use Operation::{Phase, Transform};
        let Launcher { plan, batch, .. } = self.launcher;
        let (phase, inverse) = (parameters::phase(family, plan), parameters::phase(&family.inverse(), plan));
        let unit = (plan.amplitudes() as f64).sqrt().recip();
        let undo = |source: usize, output: usize, operations: &[Operation], scale: f64| {
            let circuit = Circuit {
                source: Some(source),
                operations: operations.into(),
                scales: (0.0, scale),
                tensor_cores: false,
            };
            self.launcher.with_batch(&Batch { output, ..*batch }).circuit(&circuit, &inverse).map(|()| output)
        };

        if !family.closing_transform {
            self.over_segments(Stage::Moments, &phase, &gradient)?;
            gradient.accumulate = 1;
        }
        for _ in 2..family.repeats {
            gradient.incoming = undo(gradient.incoming, copies[0], &[Phase(0), Transform], unit)?;
            gradient.states = undo(gradient.states, copies[1], &[Phase(0), Transform], unit)?;
            self.over_segments(Stage::Moments, &phase, &gradient)?;
        }
        if family.transforms() > 0 {
            let (operations, scale): (&[_], _) = match family.closing_transform {
                true => (&[Transform, Phase(0)], unit),
                false => (&[Phase(0), Transform, Phase(0)], unit.sqrt()),
            };
            let incoming = undo(gradient.incoming, copies[0], operations, scale)?;
            self.over_segments(
                Stage::Moments,
                &phase,
                &Gradient { incoming, states: 0, scale: unit, ..gradient },
            )?;
        }
        self.totals(Stage::PhaseTotals, &phase, &gradient)
    }
}
