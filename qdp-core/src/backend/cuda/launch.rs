//! Launch shapes for each family. A shape never depends on the number of rows, so that a row
//! gives the same bits in any batch. Every function here needs the context to be current.

use qdp_kernels::params::{self, Batch, MAX_AXES};
use qdp_kernels::{HELD_BYTES, Kernel, ONE_HOT_TILE_BITS, SHORT_ROWS, THREADS, WHOLE_PRODUCT_BYTES};

use super::context::{Context, Launch, argument};
use super::driver::cuda;
use super::schedule::{self, Circuit};
use super::stream::Stream;
use super::{Cuda, parameters};
use crate::encoding::{Family, Normalise, Product};
use crate::plan::Plan;
use crate::{Array, Dtype, Error, Precision, Result};

/// The most shared memory that a block of the product kernel takes, so that many fit on a multiprocessor.
const PRODUCT_SHARED_BYTES: usize = 16 << 10;
/// Its blocks write at most 2 to this power amplitudes.
const PRODUCT_TILE_BITS: u32 = 12;
/// Shared memory that a block takes besides what it is launched with.
const RESERVED_SHARED_BYTES: usize = 2 << 10;

fn float_name(precision: Precision) -> &'static str {
    match precision {
        Precision::F32 => "f32",
        Precision::F64 => "f64",
    }
}

fn tiles(batch: &Batch, tile_bits: u32) -> usize {
    (batch.rows << batch.qubits).div_ceil(1 << tile_bits)
}

/// Copies an array to `output` in row-major order.
///
/// # Safety
/// `output` must have room for it, and both must be valid until the kernel has run.
pub(super) unsafe fn gather(context: &Context, stream: Stream, array: &Array, output: usize) -> Result<()> {
    let word = array.dtype.real().size();
    let axes: Vec<_> =
        array.axes.iter().copied().chain([(array.dtype.size() / word, word as isize)]).collect();
    if axes.len() > MAX_AXES {
        return Err(Error::invalid("the data has too many strided axes; make it contiguous"));
    }
    let axis = |index: usize| axes.get(index).copied().unwrap_or_default();
    let params = params::Gather {
        input: array.address,
        output,
        words: axes.iter().map(|axis| axis.0).product(),
        word_bytes: word as u32,
        axes: axes.len() as u32,
        shape: std::array::from_fn(|index| axis(index).0),
        strides: std::array::from_fn(|index| axis(index).1),
    };
    let launch = Launch::new(Kernel::Gather, params.words.div_ceil(THREADS as usize));
    // SAFETY: the caller vouches for the memory.
    unsafe { context.launch(&launch, stream, &mut [argument(&params)]) }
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
    pub cuda: &'a Cuda,
    stream: Stream,
    pub plan: &'a Plan,
    pub batch: &'a Batch,
    pub real: &'static str,
}

impl<'a> Launcher<'a> {
    /// # Safety
    /// The memory that `batch` describes, and any that is named to a method, must be valid until the kernels
    /// have run.
    pub unsafe fn new(cuda: &'a Cuda, stream: Stream, plan: &'a Plan, batch: &'a Batch) -> Self {
        Self { cuda, stream, plan, batch, real: float_name(plan.precision) }
    }

    pub fn with_batch(self, batch: &'a Batch) -> Self {
        Self { batch, ..self }
    }

    /// Writes the states of input of `dtype`.
    pub fn encode(&self, dtype: Dtype) -> Result<()> {
        match &self.plan.family {
            Family::Normalise(family) => self.normalise(family, dtype),
            Family::Product(family) => self.product(family),
            Family::OneHot { .. } => self.one_hot(),
            Family::Layers(family) => {
                self.circuit(&Circuit::of(family, self.plan.qubits), &parameters::phase(family, self.plan))
            }
        }
    }

    /// Launches a kernel that takes the batch and then these parameters, or as many of them as it declares.
    pub fn run<A, B>(&self, launch: &Launch, first: &A, second: &B) -> Result<()> {
        let mut arguments = [argument(self.batch), argument(first), argument(second)];
        // SAFETY: the batch is valid, and each caller passes its kernel's parameters.
        unsafe { self.cuda.context.launch(launch, self.stream, &mut arguments) }
    }

    fn amplitude_bytes(&self) -> usize {
        self.plan.precision.dtype().size()
    }

    fn one_hot(&self) -> Result<()> {
        self.run(
            &Launch::new(Kernel::OneHot { real: self.real }, tiles(self.batch, ONE_HOT_TILE_BITS)),
            &(),
            &(),
        )
    }

    fn product(&self, family: &Product) -> Result<()> {
        let n = self.plan.qubits;
        if self.plan.state_bytes() <= WHOLE_PRODUCT_BYTES {
            let tile_bits = n + THREADS.ilog2();
            let launch = Launch::new(Kernel::WholeProduct { real: self.real }, tiles(self.batch, tile_bits));
            return self.run(&launch, &parameters::product(family, tile_bits), &());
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
        self.run(&Launch { shared_bytes: shared(tile_bits), ..launch }, &params, &())
    }

    fn normalise(&self, family: &Normalise, dtype: Dtype) -> Result<()> {
        let (batch, real) = (self.batch, self.real);
        let single = self.plan.precision == Precision::F32
            && dtype.as_float().real() == Dtype::F32
            && family.pad == 0.0.into();
        let (held_dtype, held) = match (dtype.is_complex(), single) {
            (false, true) => (Dtype::F32, "f32"),
            (false, false) => (Dtype::F64, "f64"),
            (true, true) => (Dtype::C64, "c64"),
            (true, false) => (Dtype::C128, "c128"),
        };
        // A unit is 16 bytes of output.
        let unit = 16 / self.amplitude_bytes();
        let (units, unit_bytes) = (self.plan.amplitudes() / unit, unit * held_dtype.size());
        let packed = dtype == held_dtype
            && batch.column_stride == dtype.size() as isize
            && batch.width.is_multiple_of(unit)
            && (batch.input | batch.row_stride as usize).is_multiple_of(unit_bytes.min(16));
        let held_units = HELD_BYTES as usize / unit_bytes;
        let short = units <= 32;
        let lanes = if short { units } else { (units / held_units).clamp(8, THREADS as usize) };
        let block_rows = THREADS as usize / lanes * if short { SHORT_ROWS as usize } else { 1 };
        let kernel =
            if short { Kernel::NormaliseShort { held, real } } else { Kernel::NormaliseLong { held, real } };
        let row_tiles = units.div_ceil(lanes * held_units);
        let mut launch = Launch::new(kernel, batch.rows.div_ceil(block_rows));
        let mut params = params::Normalise { packed: packed.into(), ..parameters::normalise(family, lanes) };
        let function = self.cuda.context.function(kernel)?;
        let tile_bytes = (HELD_BYTES * THREADS) as usize;
        let room = (self.cuda.limits.shared_bytes / function.resident).saturating_sub(RESERVED_SHARED_BYTES)
            / tile_bytes;
        let mut share = |team: usize| {
            let tiles = row_tiles.div_ceil(team);
            let stashed = room.min(tiles - 1);
            (params.team, params.tiles, params.stashed) = (team as u32, tiles as u32, stashed as u32);
            stashed * tile_bytes
        };

        // With more than two tiles to each of its blocks, a cluster is slower than a team.
        let cluster = self.cuda.cluster_for(kernel, row_tiles)?;
        if row_tiles <= 2 * cluster {
            (launch.blocks, launch.cluster, launch.shared_bytes) =
                (launch.blocks * cluster, cluster as u32, share(cluster));
            return self.run(&launch, &params, &());
        }

        // A team's blocks wait for each other, so no more are launched than can run at once.
        let capacity = function.resident * self.cuda.limits.multiprocessors;
        let team = row_tiles.div_ceil(room.max(1) + 1);
        if team > capacity {
            // The chip cannot hold the row, and two plain passes are faster than a team that reads it again.
            let team = row_tiles.min(THREADS as usize);
            let sums = self.cuda.take_for(self.stream, batch.rows * 3 * team * 8)?;
            (params.exchange, params.team, params.tiles) =
                (sums.address(), team as u32, (row_tiles / team) as u32);
            self.run(&Launch::new(Kernel::NormaliseSums { held, real }, batch.rows * team), &params, &())?;
            return self.run(
                &Launch::new(Kernel::NormaliseScale { held, real }, batch.rows * row_tiles),
                &params,
                &(),
            );
        }
        launch.shared_bytes = share(team);
        launch.blocks = team * batch.rows.min(capacity / team);
        launch.cooperative = true;
        let exchange = self.cuda.take_for(self.stream, 2 * 8 * launch.blocks)?;
        // SAFETY: the block is this long, and the pool's quarantine keeps it until the kernel has run.
        unsafe {
            cuda!(cuMemsetD8Async(exchange.address() as u64, 0, 2 * 8 * launch.blocks, self.stream.raw()))?
        };
        params.exchange = exchange.address();
        self.run(&launch, &params, &())
    }

    /// Leaves the result of a circuit of phase layers in the batch's output.
    pub fn circuit(&self, circuit: &Circuit, phase: &params::Phase) -> Result<()> {
        let schedule =
            schedule::choose(circuit, self.plan.qubits, self.plan.precision, self.cuda.limits.shared_bytes);
        schedule.passes.iter().try_for_each(|pass| {
            let threads = 1 << (pass.window.bits - schedule.register_bits);
            let kernel = Kernel::Layers {
                form: schedule.form(pass),
                register_bits: schedule.register_bits,
                real: self.real,
            };
            let launch = Launch::new(kernel, tiles(self.batch, pass.window.bits));
            self.run(&Launch { threads, shared_bytes: schedule.shared_bytes(pass), ..launch }, phase, pass)
        })
    }
}
