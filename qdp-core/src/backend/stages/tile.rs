//! Where a pass keeps each amplitude. A position is a tile's number, above an address in the tile.

use qdp_kernels::gates::{NONE, SLOTS, Stage};

use super::span::Span;
use crate::program::gates::fused::Qubit;
use crate::program::gates::list::{bits, is_odd};

const WARP_BITS: usize = 5;

/// The sizes that suit a back end.
#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    /// A tile has 2 to this power amplitudes, of one state or of several.
    pub tile_bits: u32,
    /// It is made of runs of 2 to this power neighbours in memory.
    pub run_bits: u32,
    /// Amplitudes whose addresses differ in these low bits, three to five, are in different banks or cache sets.
    pub bank_bits: u32,
}

pub(super) struct Tile {
    pub geometry: Geometry,
    qubits: u32,
    /// The indices that the tile spans, by their lowest bits. Those beyond a state's step to other rows.
    basis: Vec<u64>,
    /// The bits of the index that each bit of a position flips.
    pub columns: Vec<u64>,
}

impl Tile {
    pub fn new(geometry: Geometry, qubits: u32, mut span: Span) -> Self {
        let units = (0..qubits.max(geometry.tile_bits)).map(|bit| 1 << bit);
        units.clone().for_each(|unit| _ = span.admit(unit, geometry.tile_bits));
        let mut basis = span.basis().to_vec();
        basis.sort_by_key(|vector| vector.trailing_zeros());
        let mut tile = Self { geometry, qubits, basis, columns: Vec::new() };
        let inside = (0..geometry.tile_bits)
            .map(|bit| bits(tile.swizzled(1 << bit)).fold(0, |index, at| index ^ tile.basis[at]));
        let outside =
            units.filter(|unit| tile.basis.iter().all(|own| own.trailing_zeros() != unit.trailing_zeros()));
        tile.columns = inside.chain(outside).collect();
        tile
    }

    /// XORs the bank bits with a power of a field's generator for each higher bit, so that few sets of directions
    /// fall in one bank. It is its own inverse.
    fn swizzled(&self, coordinates: u64) -> u64 {
        let banks = self.geometry.bank_bits;
        let first = if banks == 5 { 0b101 } else { 0b11 };
        let powers = std::iter::successors(Some(first), |power| {
            Some((power << 1) ^ ((power >> (banks - 1)) * (1 << banks | first)))
        });
        powers
            .zip(banks..self.geometry.tile_bits)
            .fold(coordinates, |address, (power, bit)| address ^ ((coordinates >> bit & 1) * power))
    }

    /// The address bits that a direction inside the tile flips.
    pub fn address(&self, direction: u64) -> u64 {
        self.swizzled(
            (0..).zip(&self.basis).map(|(at, own)| (direction >> own.trailing_zeros() & 1) << at).sum(),
        )
    }

    /// The bits of a position that have the parity of these bits of the index.
    pub fn mask(&self, mask: u64) -> u64 {
        (0..).zip(&self.columns).map(|(at, column)| u64::from(is_odd(mask & column)) << at).sum()
    }

    /// A stage whose first slots are these qubits, of which none flips another's parity. The threads, and any
    /// further slots, span what leaves all those parities alone. If it can, a warp agrees on the parity `control`.
    pub fn stage(&self, kind: u16, qubits: &[Qubit], control: u64) -> Stage {
        let (own, rows) = self.basis.split_at(self.basis.len().min(self.qubits as usize));
        let mut free = own.to_vec();
        let mut pivot = |mask: u64| {
            let pivot = free.remove(free.iter().position(|vector| is_odd(vector & mask))?);
            free.iter_mut().filter(|vector| is_odd(**vector & mask)).for_each(|vector| *vector ^= pivot);
            Some(pivot)
        };
        qubits.iter().for_each(|qubit| _ = pivot(qubit.mask).expect("its direction is inside"));
        let last = pivot(if own.len() > SLOTS + WARP_BITS { control } else { 0 });
        // Neighbouring threads take the vectors that spread them over the most banks.
        let (mut banks, bank_mask) = (Span::default(), (1 << self.geometry.bank_bits) - 1);
        let (mut threads, others): (Vec<_>, Vec<_>) = free
            .iter()
            .map(|&vector| self.address(vector))
            .partition(|address| banks.insert(address & bank_mask));
        threads.extend(others.into_iter().chain(last.map(|vector| self.address(vector))));
        let spare = threads.split_off(own.len() - SLOTS);
        threads.extend(rows.iter().map(|&row| self.address(row)));

        let mut stage = Stage { kind, sums: [NONE; SLOTS], sign_table: NONE, ..Stage::default() };
        let directions = qubits.iter().map(|qubit| self.address(qubit.direction)).chain(spare);
        stage.directions.iter_mut().zip(directions).for_each(|(slot, address)| *slot = address as u16);
        for (table, vectors) in stage.threads.iter_mut().zip(threads.chunks(4)) {
            for (number, entry) in (0..1 << vectors.len()).zip(table) {
                *entry = bits(number).fold(0, |address, at| address ^ vectors[at]) as u16;
            }
        }
        stage
    }
}
