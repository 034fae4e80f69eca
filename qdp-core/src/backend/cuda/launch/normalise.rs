//! Launches of the normalise family: how many threads and blocks share a row, and how they meet.

use qdp_kernels::{HELD_BYTES, Kernel, NormaliseForm, SHORT_ROWS, THREADS, params};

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
            .run()
    }
}

impl Tiled<'_> {
    fn kernel(&self) -> Kernel {
        Kernel::Normalise { form: NormaliseForm::Long, held: self.held, real: self.launcher.real }
    }

    fn run(self) -> Result<()> {
        let cuda = self.launcher.cuda;
        let resident = cuda.context.function(self.kernel())?.resident;
        let room = (cuda.limits.shared_bytes / resident).saturating_sub(RESERVED_SHARED_BYTES) / TILE_BYTES;
        let cluster = cuda.cluster_for(self.kernel(), self.row_tiles)?;
        let team = self.row_tiles.div_ceil(room.max(1) + 1);
        // A team's blocks wait for each other, so no more are launched than can run at once.
        let teams = resident * cuda.limits.multiprocessors / team;
        // With more than two tiles to each of its blocks, a cluster is slower than a team. Where the chip cannot
        // hold a row, two plain passes are faster than a team that reads it again.
        if self.row_tiles <= 2 * cluster {
            self.in_clusters(cluster, room)
        } else if teams > 0 {
            self.in_teams(team, teams, room)
        } else {
            self.in_two_passes()
        }
    }

    /// A launch in which `team` blocks share a row, and each stashes up to `room` tiles in shared memory.
    fn shared(&mut self, team: usize, teams: usize, room: usize) -> Launch {
        let tiles = self.row_tiles.div_ceil(team);
        let stashed = room.min(tiles - 1);
        (self.params.team, self.params.tiles, self.params.stashed) =
            (team as u32, tiles as u32, stashed as u32);
        Launch { shared_bytes: stashed * TILE_BYTES, ..Launch::new(self.kernel(), team * teams) }
    }

    fn in_clusters(mut self, cluster: usize, room: usize) -> Result<()> {
        let clusters = self.launcher.batch.rows.div_ceil(THREADS as usize >> self.params.lane_bits);
        let launch = Launch { cluster: cluster as u32, ..self.shared(cluster, clusters, room) };
        // SAFETY: these are the kernel's parameters, and they name no memory.
        unsafe { self.launcher.run(&launch, &self.params, &()) }
    }

    fn in_teams(mut self, team: usize, teams: usize, room: usize) -> Result<()> {
        let Launcher { batch, .. } = *self.launcher;
        let launch = Launch { cooperative: true, ..self.shared(team, teams.min(batch.rows), room) };
        let exchange = self.launcher.zeroed_scratch(2 * 8 * launch.blocks)?;
        self.params.exchange = exchange.address();
        // SAFETY: the exchange has two words for each block.
        let launched = unsafe { self.launcher.run(&launch, &self.params, &()) };
        // Under MPS a process may have fewer multiprocessors than it is told of, and the driver then refuses.
        // Any lasting failure shows again in the next launch.
        launched.or_else(|_| self.in_two_passes())
    }

    fn in_two_passes(mut self) -> Result<()> {
        let (Launcher { batch, real, .. }, held) = (*self.launcher, self.held);
        let team = self.row_tiles.min(THREADS as usize);
        let sums = self.launcher.scratch(batch.rows * 3 * team * 8)?;
        (self.params.exchange, self.params.team, self.params.tiles, self.params.stashed) =
            (sums.address(), team as u32, (self.row_tiles / team) as u32, 0);
        let run = |form, blocks| {
            let launch = Launch::new(Kernel::Normalise { form, held, real }, batch.rows * blocks);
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
