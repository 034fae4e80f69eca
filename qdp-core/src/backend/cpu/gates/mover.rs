//! Moves amplitudes between the states in memory and the tiles in the lanes.

use qdp_kernels::gates::HELD;

use super::amplitude::Amplitude;
use super::walk::Tile;
use crate::backend::cpu::lanes::{LANES, Lanes, Pairs};
use crate::backend::cpu::real::Real;
use crate::base::simd::{turn_by_turn, vectorised};
use crate::program::gates::list::bits;

type Shared<A> = <<A as Amplitude>::Real as Real>::Shared;

/// A run of each lane, with `PARTS` floats in an amplitude. In memory's order a float's place is its lane, its address
/// and its part, from the highest bits down. In the tile's order the lane comes last.
#[repr(align(64))]
struct Runs<T, const PARTS: usize>([[[T; PARTS]; HELD]; LANES]);

impl<T: Real, const PARTS: usize> Runs<T, PARTS> {
    fn new() -> Self {
        Self([[[T::zero(); PARTS]; HELD]; LANES])
    }

    #[inline(always)]
    fn floats(&mut self) -> &mut [T] {
        self.0.as_flattened_mut().as_flattened_mut()
    }

    /// In the tile's order, the parts at an address.
    #[inline(always)]
    fn parts(&mut self, address: usize) -> &mut [[T; LANES]; PARTS] {
        &mut self.floats().as_chunks_mut().0.as_chunks_mut().0[address % HELD]
    }

    /// Makes the lowest bit of each float's place the highest, which vectorises where a transposition does not.
    #[inline(always)]
    fn unzip(&mut self, from: &mut Self) -> &mut Self {
        let (to, from, half) = (self.floats(), from.floats(), LANES * HELD * PARTS / 2);
        for at in 0..half {
            (to[at], to[at + half]) = (from[2 * at], from[2 * at + 1]);
        }
        self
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
    /// Memory has no imaginary parts. A state then fills the first half of its room.
    is_packed: bool,
}

fn combined(columns: &[u64], bits_set: usize) -> usize {
    bits(bits_set as u64).fold(0, |index, bit| index ^ columns[bit] as usize)
}

impl<'a> Mover<'a> {
    fn new(columns: &'a [u64], qubits: u32, firsts: Vec<usize>, is_packed: bool) -> Self {
        let run = (0..HELD).map(|address| (address, combined(columns, address)));
        Self { columns, firsts, run: run.filter(|(_, index)| index >> qubits == 0).collect(), is_packed }
    }

    /// For a whole state in each of the first lanes.
    pub fn of_rows(columns: &'a [u64], qubits: u32, rows: usize, is_packed: bool) -> Self {
        Self::new(
            columns,
            qubits,
            (0..rows).map(|row| row << qubits << u32::from(is_packed)).collect(),
            is_packed,
        )
    }

    /// For the tiles of one state.
    pub fn of_tiles(columns: &'a [u64], qubits: u32, positions: Lanes<u64>, is_packed: bool) -> Self {
        Self::new(
            columns,
            qubits,
            positions.0.map(|first| combined(columns, first as usize)).into(),
            is_packed,
        )
    }

    /// Whether each lane's run is a block of neighbours in memory, in the same order for all of them.
    fn has_blocks(&self) -> bool {
        self.run.len() == HELD
            && self.run.iter().all(|&(_, index)| index < HELD)
            && self.firsts.iter().all(|first| first % HELD == 0)
    }

    /// Gives `visit` each of so many addresses, with its floats in memory, for one row.
    fn each_of_row<S>(&self, addresses: usize, memory: &[S], mut visit: impl FnMut(usize, &[S])) {
        let parts = 2 - usize::from(self.is_packed);
        for first in (0..addresses).step_by(HELD) {
            let shared = combined(self.columns, first);
            self.run.iter().for_each(|(address, index)| {
                visit(first + address, &memory[(shared ^ index) * parts..][..parts])
            });
        }
    }

    pub fn load<A: Amplitude>(&self, memory: &[Shared<A>], tile: &mut Tile<A>) {
        if !tile.row.is_empty() {
            let load = |at: usize, from: &[_]| {
                tile.row[at].iter_mut().zip(from).for_each(|(to, from)| *to = Real::load(from))
            };
            self.each_of_row(1 << self.columns.len(), memory, load);
        } else if A::PARTS == 1 && self.is_packed {
            self.load_lanes::<A, 1>(memory, &mut tile.lanes);
        } else {
            self.load_lanes::<A, 2>(memory, &mut tile.lanes);
        }
    }

    /// Empty memory takes nothing.
    pub fn store<A: Amplitude>(&self, tile: &Tile<A>, memory: &[Shared<A>]) {
        if memory.is_empty() {
        } else if !tile.row.is_empty() {
            let store =
                |at: usize, to: &[_]| tile.row[at].iter().zip(to).for_each(|(from, to)| from.store(to));
            self.each_of_row(tile.row.len(), memory, store);
        } else if A::PARTS == 1 && self.is_packed {
            self.store_lanes::<A, 1>(&tile.lanes, memory);
        } else {
            self.store_lanes::<A, 2>(&tile.lanes, memory);
        }
    }

    fn load_lanes<A: Amplitude, const PARTS: usize>(&self, memory: &[Shared<A>], tile: &mut [A]) {
        let (has_blocks, memory) = (self.has_blocks(), memory.as_chunks::<PARTS>().0);
        let (mut runs, mut spare) = (Runs::<A::Real, PARTS>::new(), Runs::new());
        vectorised!(for (at, run) in tile.as_chunks_mut::<HELD>().0.iter_mut().enumerate() {
            let shared = combined(self.columns, at * HELD);
            for (block, first) in runs.0.iter_mut().zip(&self.firsts) {
                if has_blocks {
                    let from = &memory.as_chunks::<HELD>().0[(first ^ shared) / HELD];
                    // SAFETY: these are the floats themselves, and a pass's tiles do not overlap.
                    *block = unsafe { from.as_ptr().cast::<[[A::Real; PARTS]; HELD]>().read() };
                    continue;
                }
                for &(address, index) in &self.run {
                    block[address % HELD] = memory[first ^ shared ^ index].each_ref().map(Real::load);
                }
            }
            runs.unzip_four_times(&mut spare);
            let turned = if PARTS == 1 { &mut runs } else { spare.unzip(&mut runs) };
            for &(address, index) in &self.run {
                let parts = turned.parts(if has_blocks { shared ^ index } else { address });
                run[address % HELD] = A::of(Pairs::new(Lanes(parts[0]), Lanes(parts[PARTS - 1])));
                turn_by_turn();
            }
        });
    }

    fn store_lanes<A: Amplitude, const PARTS: usize>(&self, tile: &[A], memory: &[Shared<A>]) {
        let (has_blocks, memory) = (self.has_blocks(), memory.as_chunks::<PARTS>().0);
        let (mut runs, mut spare) = (Runs::<A::Real, PARTS>::new(), Runs::new());
        vectorised!(for (at, run) in tile.as_chunks::<HELD>().0.iter().enumerate() {
            let shared = combined(self.columns, at * HELD);
            for &(address, index) in &self.run {
                let Pairs { re, im } = run[address % HELD].complex();
                runs.parts(if has_blocks { shared ^ index } else { address })
                    .copy_from_slice(&[re.0, im.0][..PARTS]);
                turn_by_turn();
            }
            runs.unzip_four_times(&mut spare);
            for (&block, first) in runs.0.iter().zip(&self.firsts) {
                if has_blocks {
                    let to = &memory.as_chunks::<HELD>().0[(first ^ shared) / HELD];
                    // SAFETY: as in `load_lanes`.
                    unsafe { to.as_ptr().cast::<[[A::Real; PARTS]; HELD]>().cast_mut().write(block) };
                    continue;
                }
                for &(address, index) in &self.run {
                    block[address % HELD]
                        .iter()
                        .zip(&memory[first ^ shared ^ index])
                        .for_each(|(from, to)| from.store(to));
                }
            }
        });
    }
}
