//! Launches of the normalise family: how many threads and blocks share a row, and how they meet.

use qdp_kernels::{HELD_BYTES, HELD_TILES, Kernel, NormaliseForm, SHORT_ROWS, THREADS, params};

use super::Launcher;
use crate::backend::cuda::parameters;
use crate::base::dtype::{Dtype, Precision};
use crate::base::error::Result;
use crate::driver::context::Launch;
use crate::program::family::Normalise;

/// Shared memory that a block takes besides what it is launched with.
const RESERVED_SHARED_BYTES: usize = 2 << 10;
/// The input that a block holds in its registers.
const TILE_BYTES: usize = (HELD_BYTES * THREADS) as usize;
/// The blocks of teams on a multiprocessor.
const TEAM_BLOCKS: usize = 2;
/// The most tiles that each of them reads twice. More would have left L2 by then, and two passes are as fast.
const REREAD_TILES: usize = 2;

/// Rows that are cut into tiles, each of which is one block's registers full.
struct Tiled<'a> {
    launcher: &'a Launcher<'a>,
    params: params::Normalise,
    held: &'static str,
    row_tiles: usize,
}

impl Launcher<'_> {
    pub(super) fn normalise(&self, family: &Normalise, dtype: Dtype) -> Result<()> {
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
        let packed = (dtype == held_dtype || (dtype == Dtype::U8 && unit == 2))
            && batch.column_stride == dtype.size() as isize
            && batch.width.is_multiple_of(unit)
            && (batch.input | batch.row_stride as usize).is_multiple_of((unit * dtype.size()).min(16));
        let params =
            |lanes| params::Normalise { packed: packed.into(), ..parameters::normalise(family, lanes) };
        if units <= 32 {
            let blocks = batch.rows.div_ceil((THREADS * SHORT_ROWS) as usize / units);
            let launch = Launch::new(Kernel::Normalise { form: NormaliseForm::Short, held, real }, blocks);
            // SAFETY: these are the kernel's parameters, and they name no memory.
            return unsafe { self.run(&launch, &params(units), &()) };
        }
        let held_units = HELD_BYTES as usize / unit_bytes;
        let lanes = (units / held_units).clamp(8, THREADS as usize);
        Tiled { launcher: self, params: params(lanes), held, row_tiles: units.div_ceil(lanes * held_units) }
            .run(packed && dtype == held_dtype)
    }
}

impl Tiled<'_> {
    fn kernel(&self, form: NormaliseForm) -> Kernel {
        Kernel::Normalise { form, held: self.held, real: self.launcher.real }
    }

    /// The tiles that each of so many blocks on a multiprocessor can stash in shared memory.
    fn room(&self, resident: usize) -> usize {
        (self.launcher.cuda.limits.shared_bytes / resident).saturating_sub(RESERVED_SHARED_BYTES) / TILE_BYTES
    }

    fn run(self, is_dense: bool) -> Result<()> {
        let cuda = self.launcher.cuda;
        let cluster = match self.row_tiles {
            1 => 1,
            tiles => cuda.cluster_for(self.kernel(NormaliseForm::Long), tiles)?,
        };
        // A team's blocks wait for each other, so no more are launched than can run at once.
        let (blocks, room) = (TEAM_BLOCKS * cuda.limits.multiprocessors, self.room(TEAM_BLOCKS));
        // With more than two tiles to each of its blocks, a cluster is slower than a team.
        if self.row_tiles <= 2 * cluster {
            self.in_clusters(cluster)
        } else if !is_dense || self.row_tiles > (HELD_TILES + room + REREAD_TILES) * blocks {
            self.in_two_passes()
        } else if self.row_tiles <= blocks {
            let team = self.row_tiles;
            self.in_teams(NormaliseForm::Ahead, team, blocks / team, 0)
        } else {
            let least = self.row_tiles.div_ceil(HELD_TILES + room);
            let team = if 2 * least > blocks { blocks } else { least };
            self.in_teams(NormaliseForm::Spread, team, blocks / team, room)
        }
    }

    fn in_clusters(mut self, cluster: usize) -> Result<()> {
        let Launcher { cuda, batch, .. } = *self.launcher;
        let (kernel, tiles) = (self.kernel(NormaliseForm::Long), self.row_tiles.div_ceil(cluster));
        let stashed =
            if tiles > 1 { self.room(cuda.context.function(kernel)?.resident).min(tiles - 1) } else { 0 };
        (self.params.team, self.params.tiles, self.params.stashed) =
            (cluster as u32, tiles as u32, stashed as u32);
        // A few rows are spread over more multiprocessors. Their sums stay the same.
        let lanes = 1_u32 << self.params.lane_bits;
        let is_few = batch.rows * lanes as usize <= THREADS as usize * cuda.limits.multiprocessors;
        let threads = if is_few { lanes.max(32) } else { THREADS };
        let blocks = cluster * batch.rows.div_ceil((threads / lanes) as usize);
        let launch = Launch {
            threads,
            cluster: cluster as u32,
            shared_bytes: stashed * TILE_BYTES,
            ..Launch::new(kernel, blocks)
        };
        // SAFETY: these are the kernel's parameters, and they name no memory.
        unsafe { self.launcher.run(&launch, &self.params, &()) }
    }

    fn in_teams(mut self, form: NormaliseForm, team: usize, teams: usize, stashed: usize) -> Result<()> {
        let launch = Launch::new(self.kernel(form), team * teams.min(self.launcher.batch.rows));
        let launch = Launch { cooperative: true, shared_bytes: stashed * TILE_BYTES, ..launch };
        let exchange = self.launcher.zeroed_scratch(8 * 8 * launch.blocks)?;
        (self.params.exchange, self.params.team, self.params.stashed) =
            (exchange.address(), team as u32, stashed as u32);
        self.params.checked = if launch.blocks == team { (self.launcher.signal)() } else { 0 };
        // SAFETY: the exchange has eight words for each block, and the job keeps the signal until it is set.
        let launched = unsafe { self.launcher.run(&launch, &self.params, &()) };
        // Under MPS a process may have fewer multiprocessors than it is told of, and the driver then refuses.
        // Any lasting failure shows again in the next launch.
        launched.or_else(|_| self.in_two_passes())
    }

    fn in_two_passes(mut self) -> Result<()> {
        let Launcher { batch, .. } = *self.launcher;
        let team = self.row_tiles.min(THREADS as usize);
        let sums = self.launcher.scratch(batch.rows * 3 * team * 8)?;
        (self.params.exchange, self.params.team, self.params.tiles, self.params.stashed) =
            (sums.address(), team as u32, (self.row_tiles / team) as u32, 0);
        let run = |form, blocks| {
            let launch = Launch::new(self.kernel(form), batch.rows * blocks);
            // SAFETY: there are three sums for each block of a row.
            unsafe { self.launcher.run(&launch, &self.params, &()) }
        };
        run(NormaliseForm::Sums, team)?;
        if batch.report != 0 {
            run(NormaliseForm::Check, 1).and_then(|()| (self.launcher.on_checked)())?;
        }
        run(NormaliseForm::Scale, self.row_tiles)
    }
}
