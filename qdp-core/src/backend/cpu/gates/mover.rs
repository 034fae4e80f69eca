//! Moves amplitudes between the states in memory and the tiles in the lanes.

use qdp_kernels::gates::HELD;

use crate::backend::cpu::lanes::{LANES, Lanes, Pairs};
use crate::backend::cpu::real::Real;
use crate::base::simd::{turn_by_turn, vectorised};
use crate::program::gates::list::bits;

/// The floats of a run of amplitudes.
const FLOATS: usize = 2 * HELD;

/// A run of each lane. In memory's order a float's place is its lane, its address and its part, from the highest
/// bits down. In the tile's order the lane comes last.
#[repr(align(64))]
struct Runs<T>([T; LANES * FLOATS]);

impl<T: Real> Runs<T> {
    fn new() -> Self {
        Self([T::zero(); LANES * FLOATS])
    }

    /// Makes the lowest bit of each float's place the highest, which vectorises where a transposition does not.
    #[inline(always)]
    fn unzip(&mut self, from: &Self) {
        for at in 0..LANES * HELD {
            (self.0[at], self.0[at + LANES * HELD]) = (from.0[2 * at], from.0[2 * at + 1]);
        }
    }

    #[inline(always)]
    fn unzip_four_times(&mut self, spare: &mut Self) {
        for _ in 0..2 {
            spare.unzip(self);
            self.unzip(spare);
        }
    }
}

pub(super) struct Mover<'a> {
    /// The bits of the index that each bit of a position flips.
    columns: &'a [u64],
    /// Each lane's first index.
    firsts: Vec<usize>,
    /// The first addresses with their indices, but for those at which an idle qubit is one.
    run: Vec<(usize, usize)>,
}

fn combined(columns: &[u64], bits_set: usize) -> usize {
    bits(bits_set as u64).fold(0, |index, bit| index ^ columns[bit] as usize)
}

impl<'a> Mover<'a> {
    fn new(columns: &'a [u64], qubits: u32, firsts: Vec<usize>) -> Self {
        let run = (0..HELD).map(|address| (address, combined(columns, address)));
        Self { columns, firsts, run: run.filter(|(_, index)| index >> qubits == 0).collect() }
    }

    /// For a whole state in each of the first lanes.
    pub fn of_rows(columns: &'a [u64], qubits: u32, rows: usize) -> Self {
        Self::new(columns, qubits, (0..rows).map(|row| row << qubits).collect())
    }

    /// For the tiles of one state.
    pub fn of_tiles(columns: &'a [u64], qubits: u32, positions: Lanes<u64>) -> Self {
        Self::new(columns, qubits, positions.0.map(|first| combined(columns, first as usize)).into())
    }

    /// Whether each lane's run is a block of neighbours in memory, in the same order for all of them.
    fn has_blocks(&self) -> bool {
        self.run.len() == HELD
            && self.run.iter().all(|&(_, index)| index < HELD)
            && self.firsts.iter().all(|first| first % HELD == 0)
    }

    pub fn load<T: Real>(&self, memory: &[T::Shared], tile: &mut [Pairs<T>]) {
        let (has_blocks, mut runs, mut turned) = (self.has_blocks(), Runs::new(), Runs::new());
        vectorised!(for (at, run) in tile.as_chunks_mut::<HELD>().0.iter_mut().enumerate() {
            let shared = combined(self.columns, at * HELD);
            if has_blocks {
                for (block, first) in runs.0.as_chunks_mut().0.iter_mut().zip(&self.firsts) {
                    let from = &memory.as_chunks::<FLOATS>().0[(first ^ shared) / HELD];
                    // SAFETY: these are the floats themselves, and a pass's tiles do not overlap.
                    *block = unsafe { from.as_ptr().cast::<[T; FLOATS]>().read() };
                }
                runs.unzip_four_times(&mut turned);
                turned.unzip(&runs);
                for &(address, index) in &self.run {
                    let [re, im] = turned.0.as_chunks().0.as_chunks().0[(shared ^ index) % HELD];
                    run[address % HELD] = Pairs::new(Lanes(re), Lanes(im));
                    turn_by_turn();
                }
                continue;
            }
            for (lane, first) in (0..LANES).zip(&self.firsts) {
                for &(address, index) in &self.run {
                    let ([re, im], to) =
                        (&memory.as_chunks().0[first ^ shared ^ index], &mut run[address % HELD]);
                    (to.re.0[lane], to.im.0[lane]) = (T::load(re), T::load(im));
                }
            }
        });
    }

    pub fn store<T: Real>(&self, tile: &[Pairs<T>], memory: &[T::Shared]) {
        let (has_blocks, mut runs, mut spare) = (self.has_blocks(), Runs::new(), Runs::new());
        let tile = if memory.is_empty() { &[] } else { tile.as_chunks::<HELD>().0 };
        vectorised!(for (at, run) in tile.iter().enumerate() {
            let shared = combined(self.columns, at * HELD);
            if has_blocks {
                for &(address, index) in &self.run {
                    let Pairs { re, im } = run[address % HELD];
                    runs.0.as_chunks_mut().0.as_chunks_mut().0[(shared ^ index) % HELD] = [re.0, im.0];
                    turn_by_turn();
                }
                runs.unzip_four_times(&mut spare);
                for (&block, first) in runs.0.as_chunks().0.iter().zip(&self.firsts) {
                    let to = &memory.as_chunks::<FLOATS>().0[(first ^ shared) / HELD];
                    // SAFETY: as in `load`.
                    unsafe { to.as_ptr().cast::<[T; FLOATS]>().cast_mut().write(block) };
                }
                continue;
            }
            for (lane, first) in (0..LANES).zip(&self.firsts) {
                for &(address, index) in &self.run {
                    let ([re, im], from) =
                        (&memory.as_chunks().0[first ^ shared ^ index], &run[address % HELD]);
                    from.re.0[lane].store(re);
                    from.im.0[lane].store(im);
                }
            }
        });
    }
}
