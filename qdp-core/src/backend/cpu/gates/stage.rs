//! One stage on the tiles in the lanes, forward or backward. The 16 amplitudes that its directions span stay in
//! the first-level cache while all its gates act on them.

use std::ops::{Add, Neg};

use qdp_kernels::gates::{HELD, NONE, Parity, Slot, Stage, flag, stage};

use super::angles::{Angles, Wide};
use crate::backend::cpu::lanes::{LANES, Lanes, Matrices, Overlaps, Pairs, add_overlaps, transform};
use crate::backend::cpu::real::Real;
use crate::backend::stages::Schedule;
use crate::base::simd::{Fma, vectorised};
use crate::program::gates::list::{bits, is_odd};

/// Takes the sums of a word, or of a gate's or term's entry.
pub(super) type Emit<'a> = &'a mut dyn FnMut(u32, &Overlaps<f64>);

/// A tile in each lane.
#[derive(Default)]
pub(super) struct Tiles<T> {
    pub states: Vec<Pairs<T>>,
    /// Empty in a forward pass.
    pub gradients: Vec<Pairs<T>>,
    /// Each tile's first position.
    pub positions: Lanes<u64>,
}

/// What the stages of a pass share.
pub(super) struct Context<'a> {
    pub angles: &'a Angles<'a>,
    pub schedule: &'a Schedule,
    /// Each qubit's start gate, by entry.
    pub start: &'a [(u32, Matrices<f64>)],
    /// The gradient of each word, in a backward pass.
    pub word_gradients: &'a [Wide],
}

/// A parity, with what is the same for all of a tile.
struct Signed<V> {
    mask: u64,
    class: usize,
    /// Where the parity of the address is even, and where it is odd.
    values: [V; 2],
}

struct Gate<'a, T> {
    matrices: Matrices<T>,
    direction: usize,
    /// The held amplitudes that have the slot's bit clear, with their offsets.
    lows: [(u16, u16); HELD / 2],
    /// The offsets of those that also have the next slot's bit clear.
    corners: [u16; HELD / 4],
    controls: Vec<(&'a Parity, u32)>,
    overlaps: Option<Overlaps<T>>,
}

struct Walk<'a> {
    context: &'a Context<'a>,
    stage: &'a Stage,
    positions: Lanes<u64>,
    offsets: [usize; HELD],
}

fn wide<T: Real>(lanes: Lanes<T>) -> Wide {
    lanes.map(T::wide)
}

impl<'a> Walk<'a> {
    /// The lanes whose tiles make this parity odd.
    #[inline(always)]
    fn odd_lanes(&self, mask: u64) -> u32 {
        (0..LANES).map(|lane| u32::from(is_odd(mask & self.positions.0[lane])) << lane).sum()
    }

    #[inline(always)]
    fn first(&self, group: usize) -> usize {
        usize::from(self.stage.threads[0][group % 16] ^ self.stage.threads[1][group / 16 % 16])
    }

    fn parities(&self) -> &'a [Parity] {
        self.context.schedule.parities_of(self.stage)
    }

    fn signed<V: Copy + Default + Neg<Output = V>>(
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

    fn gate<T: Real>(&self, slot: usize, is_undone: bool) -> Gate<'a, T> {
        let (Slot { mask, controls }, gate, sum) =
            (self.stage.slots[slot], self.stage.gates[slot], self.stage.sums[slot]);
        let matrices = vectorised!({
            let matrices = self.context.angles.matrices(gate).flipped(self.odd_lanes(mask));
            if is_undone { matrices.adjoint() } else { matrices }
        });
        let controls = &self.context.schedule.parities[controls[0] as usize..controls[1] as usize];
        Gate {
            matrices,
            direction: self.stage.directions[slot].into(),
            lows: std::array::from_fn(|pair| pair >> slot << (slot + 1) | pair & ((1 << slot) - 1))
                .map(|low| (low as u16, self.offsets[low] as u16)),
            corners: std::array::from_fn(|four| self.offsets[four << if slot < 2 { 2 } else { 0 }] as u16),
            controls: controls.iter().map(|control| (control, self.odd_lanes(control.mask))).collect(),
            overlaps: (sum != NONE).then(Overlaps::default),
        }
    }
}

/// The sum of each class's values, with their signs at `first`.
#[inline(always)]
fn by_class<V: Copy + Default + Add<Output = V>>(parities: &[Signed<V>], first: usize) -> [V; HELD] {
    let mut sums = [V::default(); HELD];
    for each in parities {
        sums[each.class % HELD] =
            sums[each.class % HELD] + each.values[usize::from(is_odd(each.mask & first as u64))];
    }
    sums
}

/// Adds each class's value to its parities' sums, with their signs at `first`.
#[inline(always)]
fn add_signed<T: Real>(
    sums: &mut [Lanes<T>],
    signs: &[Signed<Lanes<T>>],
    first: usize,
    values: &[Lanes<T>; HELD],
) {
    for (sum, each) in sums.iter_mut().zip(signs) {
        *sum = *sum + values[each.class % HELD] * each.values[usize::from(is_odd(each.mask & first as u64))];
    }
}

impl<T: Real> Gate<'_, T> {
    /// The lanes in which the controls let it act on a held amplitude.
    #[inline(always)]
    fn enabled(&self, first: usize, held: usize) -> u32 {
        let lanes = |&(control, odd): &(&Parity, u32)| {
            if (control.index >> held & 1 == 1) != is_odd(control.mask & first as u64) { !odd } else { odd }
        };
        self.controls.iter().map(lanes).fold((1 << LANES) - 1, |all, own| all & own)
    }

    #[inline(always)]
    fn apply(&self, fma: Fma, tile: &mut [Pairs<T>], first: usize) {
        let (matrices, direction) = (self.matrices, self.direction);
        if self.controls.is_empty() {
            for &(_, offset) in &self.lows {
                let at = first ^ usize::from(offset);
                (tile[at], tile[at ^ direction]) = matrices.apply(fma, tile[at], tile[at ^ direction]);
            }
            return;
        }
        for &(low, offset) in &self.lows {
            let (at, lanes) = (first ^ usize::from(offset), self.enabled(first, low.into()));
            if lanes != 0 {
                let (x, y) = (tile[at], tile[at ^ direction]);
                let (new_x, new_y) = matrices.apply(fma, x, y);
                (tile[at], tile[at ^ direction]) = (x.or_where(lanes, new_x), y.or_where(lanes, new_y));
            }
        }
    }

    #[inline(always)]
    fn weigh(&mut self, fma: Fma, states: &[Pairs<T>], gradients: &[Pairs<T>], first: usize) {
        let Some(before) = self.overlaps else { return };
        let (mut sums, direction, gradients) =
            (Overlaps::default(), self.direction, &gradients[..states.len()]);
        if self.controls.is_empty() {
            for &(_, offset) in &self.lows {
                let at = first ^ usize::from(offset);
                add_overlaps(
                    fma,
                    &mut sums,
                    (states[at], states[at ^ direction]),
                    (gradients[at], gradients[at ^ direction]),
                );
            }
        } else {
            for &(low, offset) in &self.lows {
                let (at, off) = (first ^ usize::from(offset), !self.enabled(first, low.into()));
                let [g, h] = [
                    gradients[at].or_where(off, Pairs::default()),
                    gradients[at ^ direction].or_where(off, Pairs::default()),
                ];
                add_overlaps(fma, &mut sums, (states[at], states[at ^ direction]), (g, h));
            }
        }
        self.overlaps =
            Some([before[0] + sums[0], before[1] + sums[1], before[2] + sums[2], before[3] + sums[3]]);
    }
}

/// Stores take longer than a gate's arithmetic, so two gates without controls act on four amplitudes at once.
#[inline(always)]
fn apply_two<T: Real>(fma: Fma, [low, high]: [&Gate<T>; 2], tile: &mut [Pairs<T>], first: usize) {
    let (matrices, across, down) = ([low.matrices, high.matrices], low.direction, high.direction);
    for corner in low.corners {
        let at = first ^ usize::from(corner);
        let (a, b, c, d) = (tile[at], tile[at ^ across], tile[at ^ down], tile[at ^ across ^ down]);
        let ((a, b), (c, d)) = (matrices[0].apply(fma, a, b), matrices[0].apply(fma, c, d));
        (tile[at], tile[at ^ down]) = matrices[1].apply(fma, a, c);
        (tile[at ^ across], tile[at ^ across ^ down]) = matrices[1].apply(fma, b, d);
    }
}

impl<T: Real> Tiles<T> {
    pub fn run(&mut self, context: &Context, stage: &Stage, emit: Emit) {
        let offset = |held: usize| {
            bits(held as u64).fold(0, |address, slot| address ^ usize::from(stage.directions[slot]))
        };
        let walk = &Walk { context, stage, positions: self.positions, offsets: std::array::from_fn(offset) };
        match (stage.kind, self.gradients.is_empty()) {
            (stage::START, _) => self.start(walk),
            (stage::GATES, true) => self.gates(walk),
            (stage::GATES, false) => self.undo_gates(walk, emit),
            (_, true) => self.sum_words(walk, emit),
            (_, false) => self.seed_words(walk),
        }
    }

    /// Calls `visit` with each group's first address. It must be inlined all the way down.
    #[inline(always)]
    fn each_group(
        &mut self,
        walk: &Walk,
        mut visit: impl FnMut(Fma, &mut [Pairs<T>], &mut [Pairs<T>], usize),
    ) {
        let (states, gradients) = (&mut self.states[..], &mut self.gradients[..]);
        vectorised!(|fma| for group in 0..states.len() / HELD {
            visit(fma, states, gradients, walk.first(group));
        });
    }

    fn start(&mut self, walk: &Walk) {
        let column = |gate: u32, mask: u64| {
            let own = walk.context.start.iter().find(|own| own.0 == gate).expect("a start gate").1.0;
            let [zero, one] = [own[0], own[2]].map(|z| Pairs::new(z.re.map(T::of), z.im.map(T::of)));
            [zero.or_where(walk.odd_lanes(mask), one), one.or_where(walk.odd_lanes(mask), zero)]
        };
        let mut held = [Pairs::new(walk.context.angles.scale.map(T::of), Lanes::default()); HELD];
        for (slot, own) in walk.stage.slots.iter().enumerate() {
            let [zero, one] = column(walk.stage.gates[slot], own.mask);
            (0..1 << slot).for_each(|at| {
                (held[at], held[at | 1 << slot]) = (held[at].times(zero), held[at].times(one))
            });
        }
        let others: Vec<_> =
            walk.parities().iter().map(|qubit| (qubit.mask, column(qubit.index, qubit.mask))).collect();
        self.each_group(
            walk,
            #[inline(always)]
            |fma, states, _, first| {
                let mut factor = Pairs::new(Lanes::all(T::one()), Lanes::default());
                for (mask, column) in &others {
                    factor = factor.product(fma, column[usize::from(is_odd(mask & first as u64))]);
                }
                for (offset, own) in walk.offsets.iter().zip(&held) {
                    states[first ^ offset] = own.product(fma, factor);
                }
            },
        );
    }

    fn gates(&mut self, walk: &Walk) {
        let terms = walk.signed(|term| walk.context.angles.term::<T>(term.index));
        let gates: Vec<_> = (0..walk.stage.used_slots as usize).map(|slot| walk.gate(slot, false)).collect();
        self.each_group(
            walk,
            #[inline(always)]
            |fma, states, _, first| {
                if !terms.is_empty() {
                    let mut turns = by_class(&terms, first);
                    transform(&mut turns, 0);
                    for (offset, turns) in walk.offsets.iter().zip(turns) {
                        states[first ^ offset] = states[first ^ offset].product(fma, Pairs::rotation(turns));
                    }
                }
                for two in gates.chunks(2) {
                    match two {
                        [low, high] if low.controls.is_empty() && high.controls.is_empty() => {
                            apply_two(fma, [low, high], states, first);
                        }
                        _ => {
                            for gate in two {
                                gate.apply(fma, states, first);
                            }
                        }
                    }
                }
            },
        );
    }

    fn undo_gates(&mut self, walk: &Walk, emit: Emit) {
        let (terms, signs) = (
            walk.signed(|term| -walk.context.angles.term::<T>(term.index)),
            walk.signed(|_| Lanes::all(T::one())),
        );
        let mut gates: Vec<_> =
            (0..walk.stage.used_slots as usize).map(|slot| walk.gate(slot, true)).collect();
        let (mut sums, is_undone) =
            (vec![Lanes::default(); terms.len()], walk.stage.flags & flag::LEADING == 0);
        self.each_group(
            walk,
            #[inline(always)]
            |fma, states, gradients, first| {
                for two in gates.chunks_mut(2).rev() {
                    match two {
                        // They commute, so neither changes the other's overlaps.
                        [low, high] if low.controls.is_empty() && high.controls.is_empty() => {
                            low.weigh(fma, states, gradients, first);
                            high.weigh(fma, states, gradients, first);
                            if is_undone {
                                apply_two(fma, [low, high], states, first);
                                apply_two(fma, [low, high], gradients, first);
                            }
                        }
                        _ => {
                            for gate in two.iter_mut().rev() {
                                gate.weigh(fma, states, gradients, first);
                                if is_undone {
                                    gate.apply(fma, states, first);
                                    gate.apply(fma, gradients, first);
                                }
                            }
                        }
                    }
                }
                if !terms.is_empty() {
                    let (mut turns, mut weights) = (by_class(&terms, first), [Lanes::default(); HELD]);
                    transform(&mut turns, 0);
                    for held in 0..HELD {
                        let (at, factor) = (first ^ walk.offsets[held], Pairs::rotation(turns[held]));
                        weights[held] = states[at].overlap(gradients[at]).im;
                        (states[at], gradients[at]) =
                            (states[at].product(fma, factor), gradients[at].product(fma, factor));
                    }
                    transform(&mut weights, 0);
                    add_signed(&mut sums, &signs, first, &weights);
                }
            },
        );
        for ((gate, slot), entry) in gates.iter().zip(&walk.stage.slots).zip(walk.stage.gates) {
            if let Some([zero, one, x, y]) = gate.overlaps.map(|sums| sums.map(wide)) {
                let odd = walk.odd_lanes(slot.mask);
                emit(entry, &[zero.or_where(odd, one), one.or_where(odd, zero), x, y.or_where(odd, -y)]);
            }
        }
        for (term, sum) in walk.parities().iter().zip(sums).filter(|(term, _)| term.sum != NONE) {
            emit(walk.context.angles.fused.gate_count() + term.index, &[wide(sum); 4]);
        }
    }

    fn sum_words(&mut self, walk: &Walk, emit: Emit) {
        let (signs, flips) =
            (walk.signed(|_| Lanes::all(T::one())), walk.stage.kind == stage::FLIPPING_WORDS);
        let mut sums = vec![Lanes::default(); signs.len()];
        self.each_group(
            walk,
            #[inline(always)]
            |_, states, _, first| {
                let mut values = [Lanes::default(); HELD];
                for low in (0..HELD / 2).map(|pair| 2 * pair) {
                    let (x, y) = (states[first ^ walk.offsets[low]], states[first ^ walk.offsets[low + 1]]);
                    (values[low], values[low + 1]) = match flips {
                        true => (x.overlap(y).re + x.overlap(y).re, x.overlap(y).im + x.overlap(y).im),
                        false => (x.overlap(x).re + y.overlap(y).re, x.overlap(x).re - y.overlap(y).re),
                    };
                }
                transform(&mut values, 1);
                add_signed(&mut sums, &signs, first, &values);
            },
        );
        walk.parities().iter().zip(sums).for_each(|(word, sum)| emit(word.index, &[wide(sum); 4]));
    }

    /// Adds 2 Σ c P |state⟩ to the gradient, for the words P and their gradients c.
    fn seed_words(&mut self, walk: &Walk) {
        let words = walk
            .signed(|word| walk.context.word_gradients[word.index as usize].map(|value| T::of(2.0 * value)));
        let flips = walk.stage.kind == stage::FLIPPING_WORDS;
        self.each_group(
            walk,
            #[inline(always)]
            |_, states, gradients, first| {
                let mut values = by_class(&words, first);
                transform(&mut values, 1);
                for low in (0..HELD / 2).map(|pair| 2 * pair) {
                    let (at, other, both) = (
                        first ^ walk.offsets[low],
                        first ^ walk.offsets[low + 1],
                        Pairs::new(values[low], values[low + 1]),
                    );
                    let (g, h) = match flips {
                        true => (both.overlap(states[other]), both.times(states[at])),
                        false => {
                            (states[at].scaled(both.re + both.im), states[other].scaled(both.re - both.im))
                        }
                    };
                    (gradients[at], gradients[other]) = (gradients[at].plus(g), gradients[other].plus(h));
                }
            },
        );
    }
}
