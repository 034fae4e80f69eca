//! The way of a stage through the tiles in the lanes. The 16 amplitudes that its directions span are a group, and stay
//! in the first-level cache while all its gates act on them.
//!
//! A row that has the lanes to itself has 16 of its groups in them at a time. Each amplitude and each sum then goes
//! through the same steps as it would beside other rows, so that the bits are the same.

use std::ops::{Neg, Range};

use bytemuck::{Pod, bytes_of};
use qdp_kernels::gates::{HELD, NONE, Parity, Stage};

use super::amplitude::{Amplitude, Exact};
use super::angles::{Angles, Wide};
use crate::backend::cpu::lanes::{LANES, Lanes, Pairs};
use crate::backend::cpu::real::Real;
use crate::backend::stages::Schedule;
use crate::base::simd::{Fma, turn_by_turn, vectorised};
use crate::program::gates::list::{bits, is_odd};

/// Takes the sums of a word, or of an entry.
pub(super) type Emit<'a> = &'a mut dyn FnMut(u32, &[Wide]);

/// What the stages of a pass share.
pub(super) struct Context<'a> {
    pub angles: &'a Angles<'a>,
    pub schedule: &'a Schedule,
    /// Each qubit's start gate, by entry.
    pub start: &'a [(u32, Exact)],
    /// The gradient of each word and operator, in a backward pass.
    pub word_gradients: &'a [Wide],
}

/// The states or their gradient.
#[derive(Default)]
pub(super) struct Tile<A: Amplitude> {
    /// A tile in each lane or, with a row, one of its groups.
    pub lanes: Vec<A>,
    /// The real and imaginary parts of a row that has the lanes to itself.
    pub row: Vec<[A::Real; 2]>,
}

#[derive(Default)]
pub(super) struct Tiles<A: Amplitude> {
    pub states: Tile<A>,
    /// Empty in a forward pass.
    pub gradients: Tile<A>,
    /// Each tile's first position.
    pub positions: Lanes<u64>,
}

#[derive(Clone, Copy)]
pub(super) struct Group {
    pub number: usize,
    /// Where its first amplitude is in the lanes.
    pub first: usize,
    /// With each lane's own position, this gives that amplitude's.
    pub position: u64,
}

/// A parity, with what is the same for all of a tile.
pub(super) struct Signed<V> {
    mask: u64,
    pub class: usize,
    /// Where the parity of the address is even, and where it is odd.
    values: [V; 2],
}

impl<V: Pod> Signed<Lanes<V>> {
    /// Whether all lanes have the same value.
    pub fn is_uniform(&self) -> bool {
        self.values[0].0.iter().all(|own| bytes_of(own) == bytes_of(&self.values[0].0[0]))
    }
}

impl<V: Copy> Signed<V> {
    #[inline(always)]
    pub fn at(&self, group: Group) -> V {
        self.values[usize::from(is_odd(self.mask & group.position))]
    }
}

/// Each with the lanes in which it is odd.
pub(super) struct Controls<'a>(Vec<(&'a Parity, u32)>);

impl Controls<'_> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The lanes in which they are met at a held amplitude.
    #[inline(always)]
    pub fn enabled(&self, group: Group, held: usize) -> u32 {
        let lanes = |&(control, odd): &(&Parity, u32)| {
            if control.met(group.position) >> held & 1 == 1 { !odd } else { odd }
        };
        self.0.iter().map(lanes).fold((1 << LANES) - 1, |all, own| all & own)
    }
}

pub(super) struct Walk<'a> {
    pub context: &'a Context<'a>,
    pub stage: &'a Stage,
    positions: Lanes<u64>,
    /// Of the held amplitudes from the first, in the lanes.
    pub offsets: [usize; HELD],
    /// The groups of a tile. They are summed in up to 16 stretches.
    groups: usize,
    /// Each lane has a stretch of one row.
    is_row: bool,
    /// The controls of the signs that are in no table, and all ones in the lanes in which each is odd.
    signs: Vec<(&'a Parity, Lanes<u32>)>,
}

fn offsets(stage: &Stage) -> [usize; HELD] {
    std::array::from_fn(|held| {
        bits(held as u64).fold(0, |address, slot| address ^ usize::from(stage.directions[slot]))
    })
}

impl<'a> Walk<'a> {
    pub fn new<A: Amplitude>(context: &'a Context, stage: &'a Stage, tiles: &Tiles<A>) -> Self {
        let (is_row, groups) = (!tiles.states.row.is_empty(), tiles.states.len() / HELD);
        let (positions, offsets) = match is_row {
            true => {
                let first = |lane| stage.first(lane * groups.div_ceil(LANES) % groups) as u64;
                (Lanes::from_fn(first), std::array::from_fn(|held| held))
            }
            false => (tiles.positions, offsets(stage)),
        };
        let odd = |own: &'a Parity| {
            (own, positions.map(|position| u32::from(is_odd(own.mask & position)).wrapping_neg()))
        };
        let signs = context.schedule.parities[stage.signs[0] as usize..stage.signs[1] as usize]
            .iter()
            .map(odd)
            .collect();
        Self { context, stage, positions, offsets, groups, is_row, signs }
    }

    /// The lanes whose tiles make this parity odd.
    #[inline(always)]
    pub fn odd_lanes(&self, mask: u64) -> u32 {
        (0..LANES).map(|lane| u32::from(is_odd(mask & self.positions.0[lane])) << lane).sum()
    }

    pub fn parities(&self) -> &'a [Parity] {
        self.context.schedule.parities_of(self.stage)
    }

    pub fn controls(&self, slot: usize) -> Controls<'a> {
        let [start, end] = self.stage.slots[slot].controls;
        let own = &self.context.schedule.parities[start as usize..end as usize];
        Controls(own.iter().map(|control| (control, self.odd_lanes(control.mask))).collect())
    }

    pub fn signed<V: Copy + Default + Neg<Output = V>>(
        &self,
        value: impl Fn(&Parity) -> Lanes<V>,
    ) -> Vec<Signed<Lanes<V>>> {
        let signed = |(at, parity): (usize, &Parity)| {
            let value = value(parity);
            let value = value.or_where(self.odd_lanes(parity.mask), -value);
            let class = self.stage.ends.partition_point(|&end| usize::from(end) <= at);
            Signed { mask: parity.mask, class, values: [value, -value] }
        };
        self.parities().iter().enumerate().map(signed).collect()
    }

    /// In each lane, bit j tells whether the stage's signs negate held amplitude j.
    #[inline(always)]
    pub fn signs(&self, group: Group) -> Lanes<u32> {
        let (mut odd, mut all) = (Lanes::default(), Lanes::all(u32::MAX));
        if self.stage.sign_table != NONE {
            let table = &self.context.schedule.sign_tables[self.stage.sign_table as usize..];
            let own = |lane: usize| {
                table[(lane * self.groups.div_ceil(LANES) + group.number) & (self.groups - 1)].into()
            };
            odd = if self.is_row { Lanes::from_fn(own) } else { Lanes::all(table[group.number].into()) };
        }
        for (control, flips) in &self.signs {
            let met = control.met(group.position);
            all = Lanes::from_fn(|lane| all.0[lane] & (met ^ flips.0[lane]));
            if control.sum == 1 {
                (odd, all) = (Lanes::from_fn(|lane| odd.0[lane] ^ all.0[lane]), Lanes::all(u32::MAX));
            }
        }
        odd
    }
}

impl<A: Amplitude> Tile<A> {
    /// Its amplitudes.
    pub fn len(&self) -> usize {
        if self.row.is_empty() { self.lanes.len() } else { self.row.len() }
    }

    /// Amplitudes that it had before keep their values.
    pub fn resize(&mut self, amplitudes: usize, is_row: bool) {
        self.lanes.resize(if is_row { amplitudes.min(HELD) } else { amplitudes }, A::default());
        self.row.resize(if is_row { amplitudes } else { 0 }, Default::default());
    }

    #[inline(never)]
    fn gather(&mut self, firsts: &[usize; LANES], offsets: &[usize; HELD]) {
        let last = self.row.len().wrapping_sub(1);
        for (to, offset) in self.lanes.iter_mut().zip(offsets) {
            let mut z = Pairs::<A::Real>::default();
            (0..LANES)
                .for_each(|lane| [z.re.0[lane], z.im.0[lane]] = self.row[(firsts[lane] ^ offset) & last]);
            *to = A::of(z);
        }
    }

    #[inline(never)]
    fn scatter(&mut self, firsts: &[usize; LANES], offsets: &[usize; HELD]) {
        let last = self.row.len().wrapping_sub(1);
        for (from, offset) in self.lanes.iter().zip(offsets) {
            let z = from.complex();
            (0..LANES)
                .for_each(|lane| self.row[(firsts[lane] ^ offset) & last] = [z.re.0[lane], z.im.0[lane]]);
        }
    }
}

/// What a stage does to one group of the states and their gradient. It may add one value to each of its sums.
pub(super) trait Visit<A: Amplitude>: FnMut(Fma, [&mut [A]; 2], Group, &mut [Lanes<A::Real>]) {}

impl<A: Amplitude, F: FnMut(Fma, [&mut [A]; 2], Group, &mut [Lanes<A::Real>])> Visit<A> for F {}

impl<A: Amplitude> Tiles<A> {
    /// Takes `visit` through the groups, and gives its `sums`. It must be inlined all the way down. Only the
    /// states or the gradient in `changed` keep what it does to them.
    #[inline(always)]
    pub fn each_group(
        &mut self,
        walk: &Walk,
        changed: Range<usize>,
        sums: usize,
        mut visit: impl Visit<A>,
    ) -> Vec<Wide> {
        let (stretch, stretches) = (walk.groups.div_ceil(LANES), walk.groups.min(LANES));
        let (mut totals, mut parts) =
            (vec![Lanes::default(); sums], vec![Lanes::default(); sums * usize::from(stretch > 1)]);
        let (in_row, mut both) = (offsets(walk.stage), [&mut self.states, &mut self.gradients]);
        vectorised!(|fma| for number in 0..if walk.is_row { stretch } else { walk.groups } {
            let (first, mut firsts) = (walk.stage.first(number), [0; LANES]);
            if walk.is_row {
                firsts = walk.positions.map(|position| position as usize ^ first).0;
                both.iter_mut().for_each(|tile| tile.gather(&firsts, &in_row));
            }
            let group = Group { number, first: if walk.is_row { 0 } else { first }, position: first as u64 };
            let [states, gradients] = &mut both;
            visit(
                fma,
                [&mut states.lanes[..], &mut gradients.lanes[..]],
                group,
                if stretch > 1 { &mut parts[..] } else { &mut totals[..] },
            );
            if walk.is_row {
                both[changed.clone()].iter_mut().for_each(|tile| tile.scatter(&firsts, &in_row));
            }
            if (number + 1) & (stretch - 1) == 0 {
                for (total, part) in totals.iter_mut().zip(&mut parts) {
                    *total = *total + std::mem::take(part);
                    turn_by_turn();
                }
            }
        });
        let of_row = |own: &Lanes<A::Real>| {
            own.0[..stretches].iter().fold(A::Real::default(), |sum, &part| sum + part).wide()
        };
        totals
            .iter()
            .map(|own| if walk.is_row { Wide::all(of_row(own)) } else { own.map(Real::wide) })
            .collect()
    }
}
