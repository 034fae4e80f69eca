//! The stages that hold one-qubit gates, diagonal gates or words, forward and backward.

use std::ops::Add;

use qdp_kernels::gates::{HELD, NONE, Parity, Stage, flag, stage};

use super::amplitude::{Amplitude, Matrices, Overlaps};
use super::angles::Wide;
use super::shrinks::Shrinks;
use super::walk::{Context, Controls, Emit, Group, Signed, Tiles, Walk};
use crate::backend::cpu::lanes::{Lanes, Pairs, transform};
use crate::backend::cpu::real::Real;
use crate::base::simd::{Fma, turn_by_turn, vectorised};
use crate::program::gates::list::{bits, is_odd};

pub(super) struct Gate<'a, A> {
    pub matrices: Matrices<A>,
    pub direction: usize,
    /// The held amplitudes that have the slot's bit clear, with their offsets.
    pub lows: [(u16, u16); HELD / 2],
    /// The offsets of those that also have the next slot's bit clear.
    corners: [u16; HELD / 4],
    pub controls: Controls<'a>,
    /// Where its four overlaps are among the stage's sums, if it has any.
    pub sums: Option<usize>,
}

impl<'a> Walk<'a> {
    pub fn gate<A: Amplitude>(&self, slot: usize, is_adjoint: bool) -> Gate<'a, A> {
        let matrices = vectorised!({
            let matrices = self.context.angles.matrices(self.stage.gates[slot]);
            let matrices = matrices.flipped(self.odd_lanes(self.stage.slots[slot].mask));
            if is_adjoint { matrices.adjoint() } else { matrices }
        });
        Gate {
            matrices,
            direction: self.offsets[1 << slot],
            lows: std::array::from_fn(|pair| pair >> slot << (slot + 1) | pair & ((1 << slot) - 1))
                .map(|low| (low as u16, self.offsets[low] as u16)),
            corners: std::array::from_fn(|four| self.offsets[four << if slot < 2 { 2 } else { 0 }] as u16),
            controls: self.controls(slot),
            sums: (self.stage.sums[slot] != NONE).then_some(4 * slot),
        }
    }

    /// The angles of its phase terms. Real states have none.
    fn terms<A: Amplitude>(&self, is_adjoint: bool) -> Vec<Signed<Lanes<<A::Real as Real>::Turn>>> {
        let angle = |term: &Parity| {
            let own = self.context.angles.term::<A::Real>(term.index);
            if is_adjoint { -own } else { own }
        };
        if A::PARTS == 1 { Vec::new() } else { self.signed(angle) }
    }

    /// `sums` start with four for each slot.
    pub fn emit_overlaps<A: Amplitude>(&self, sums: &[Wide], emit: Emit) {
        for (slot, &[zero, one, x, y]) in
            sums.as_chunks().0.iter().enumerate().take(self.stage.used_slots.into())
        {
            if self.stage.sums[slot] != NONE {
                let odd = self.odd_lanes(self.stage.slots[slot].mask);
                let own = [zero.or_where(odd, one), one.or_where(odd, zero), x, y.or_where(odd, -y)];
                emit(self.stage.gates[slot], &own[A::FIRST_OVERLAP..]);
            }
        }
    }

    /// Applies the stage's signs and shrinks to `forward`, and takes them back on `undone` unless that is empty.
    #[inline(always)]
    pub fn scale<A: Amplitude>(
        &self,
        shrinks: &Shrinks<A::Real>,
        group: Group,
        forward: &mut [A],
        undone: &mut [A],
    ) {
        if self.stage.flags & flag::SIGNS != 0 {
            let signs = self.signs(group);
            self.negate(group, signs, forward);
            if !undone.is_empty() {
                self.negate(group, signs, undone);
            }
        }
        if A::PARTS == 1 && !shrinks.is_empty() {
            shrinks.apply(self, group, forward, undone);
        }
    }

    #[inline(always)]
    fn negate<A: Amplitude>(&self, group: Group, signs: Lanes<u32>, tile: &mut [A]) {
        let (any, all) = signs.0.iter().fold((0, u32::MAX), |(any, all), own| (any | own, all & own));
        for held in bits(u64::from(any as u16)) {
            let (offset, mut sign) = (self.offsets[held % HELD], Lanes::all(A::Real::of(-1.0)));
            if all >> held & 1 == 0 {
                sign = signs.map(|odd| A::Real::of(f64::from(1 - 2 * (odd >> held & 1) as i32)));
            }
            tile[group.first ^ offset] = tile[group.first ^ offset].scaled(sign);
            turn_by_turn();
        }
    }
}

/// The sum of each class's values, with their signs in this group.
#[inline(always)]
fn by_class<V: Copy + Default + Add<Output = V>>(parities: &[Signed<V>], group: Group) -> [V; HELD] {
    let mut sums = [V::default(); HELD];
    for each in parities {
        sums[each.class % HELD] = sums[each.class % HELD] + each.at(group);
    }
    sums
}

/// Those of a group's held amplitudes.
struct Phases<T: Real> {
    turns: [Lanes<T::Turn>; HELD],
    /// Where all lanes have the same terms, one sine serves them, and the lanes here stand for the held amplitudes.
    shared: Option<Pairs<T>>,
}

impl<T: Real> Phases<T> {
    #[inline(always)]
    fn new(terms: &[Signed<Lanes<T::Turn>>], are_uniform: bool, group: Group) -> Self {
        let mut own = Self { turns: by_class(terms, group), shared: None };
        transform(&mut own.turns, 0);
        if are_uniform {
            own.shared = Some(Pairs::rotation(Lanes::from_fn(|held| own.turns[held].0[0])));
        }
        own
    }

    #[inline(always)]
    fn at(&self, held: usize) -> Pairs<T> {
        match &self.shared {
            Some(all) => Pairs::new(Lanes::all(all.re.0[held]), Lanes::all(all.im.0[held])),
            None => Pairs::rotation(self.turns[held]),
        }
    }
}

/// Adds each class's value to its parities' sums, with their signs in this group.
#[inline(always)]
fn add_signed<T: Real>(
    sums: &mut [Lanes<T>],
    signs: &[Signed<Lanes<T>>],
    group: Group,
    values: &[Lanes<T>; HELD],
) {
    for (sum, each) in sums.iter_mut().zip(signs) {
        *sum = *sum + values[each.class % HELD] * each.at(group);
    }
}

#[inline(always)]
pub(super) fn add_to<A: Amplitude>(sums: &mut [Lanes<A::Real>], own: &Overlaps<A::Real>) {
    for at in A::FIRST_OVERLAP..4 {
        sums[at] = sums[at] + own[at];
    }
}

/// conj(x) y.
#[inline(always)]
fn overlap<A: Amplitude>(x: A, y: A) -> Pairs<A::Real> {
    let (x, y) = (x.complex(), y.complex());
    if A::PARTS == 1 { (x.re * y.re).complex() } else { x.overlap(y) }
}

impl<A: Amplitude> Gate<'_, A> {
    #[inline(always)]
    fn apply(&self, fma: Fma, tile: &mut [A], group: Group) {
        let (matrices, direction) = (self.matrices, self.direction);
        if self.controls.is_empty() {
            for &(_, offset) in &self.lows {
                let at = group.first ^ usize::from(offset);
                (tile[at], tile[at ^ direction]) = matrices.apply(fma, tile[at], tile[at ^ direction]);
            }
            return;
        }
        for &(low, offset) in &self.lows {
            let (at, lanes) = (group.first ^ usize::from(offset), self.controls.enabled(group, low.into()));
            if lanes != 0 {
                let (x, y) = (tile[at], tile[at ^ direction]);
                let (new_x, new_y) = matrices.apply(fma, x, y);
                (tile[at], tile[at ^ direction]) = (x.or_where(lanes, new_x), y.or_where(lanes, new_y));
            }
        }
    }

    #[inline(always)]
    fn weigh(&self, fma: Fma, [states, gradients]: [&[A]; 2], group: Group, all: &mut [Lanes<A::Real>]) {
        let Some(place) = self.sums else { return };
        let (mut sums, direction, gradients) =
            (Overlaps::default(), self.direction, &gradients[..states.len()]);
        if self.controls.is_empty() {
            for &(_, offset) in &self.lows {
                let at = group.first ^ usize::from(offset);
                let pair = (states[at], states[at ^ direction]);
                A::add_overlaps(fma, &mut sums, pair, (gradients[at], gradients[at ^ direction]));
            }
        } else {
            for &(low, offset) in &self.lows {
                let (at, lanes) =
                    (group.first ^ usize::from(offset), self.controls.enabled(group, low.into()));
                if lanes != 0 {
                    let (g, h) = (
                        A::default().or_where(lanes, gradients[at]),
                        A::default().or_where(lanes, gradients[at ^ direction]),
                    );
                    A::add_overlaps(fma, &mut sums, (states[at], states[at ^ direction]), (g, h));
                }
            }
        }
        add_to::<A>(&mut all[place..], &sums);
    }
}

/// Stores take longer than a gate's arithmetic, so two gates without controls act on four amplitudes at once.
#[inline(always)]
fn apply_two<A: Amplitude>(fma: Fma, [low, high]: [&Gate<A>; 2], tile: &mut [A], first: usize) {
    let (matrices, across, down) = ([low.matrices, high.matrices], low.direction, high.direction);
    for corner in low.corners {
        let at = first ^ usize::from(corner);
        let (a, b, c, d) = (tile[at], tile[at ^ across], tile[at ^ down], tile[at ^ across ^ down]);
        let ((a, b), (c, d)) = (matrices[0].apply(fma, a, b), matrices[0].apply(fma, c, d));
        (tile[at], tile[at ^ down]) = matrices[1].apply(fma, a, c);
        (tile[at ^ across], tile[at ^ across ^ down]) = matrices[1].apply(fma, b, d);
    }
}

impl<A: Amplitude> Tiles<A> {
    pub fn run(&mut self, context: &Context, stage: &Stage, emit: Emit) {
        let walk = &Walk::new(context, stage, self);
        match (stage.kind, self.gradients.len() == 0) {
            (stage::START, _) => self.start(walk),
            (stage::GATES, true) => self.gates(walk),
            (stage::GATES, false) => self.undo_gates(walk, emit),
            (stage::TWO_BLOCKS | stage::BLOCK, _) => self.blocks(walk, emit),
            (stage::SHEARS, _) => self.shears(walk, emit),
            (_, true) => self.sum_words(walk, emit),
            (_, false) => self.seed_words(walk),
        }
    }

    fn start(&mut self, walk: &Walk) {
        let column = |gate: u32, mask: u64| {
            let own = walk.context.start.iter().find(|own| own.0 == gate).expect("a start gate").1.0;
            let [zero, one] =
                [own[0], own[2]].map(|z| A::of(Pairs::new(z.re.map(Real::of), z.im.map(Real::of))));
            [zero.or_where(walk.odd_lanes(mask), one), one.or_where(walk.odd_lanes(mask), zero)]
        };
        let mut held = [A::of(walk.context.angles.scale.map(A::Real::of).complex()); HELD];
        for (slot, own) in walk.stage.slots.iter().enumerate() {
            let [zero, one] = column(walk.stage.gates[slot], own.mask);
            for at in 0..1 << slot {
                (held[at], held[at | 1 << slot]) =
                    (held[at].product(Fma::BASELINE, zero), held[at].product(Fma::BASELINE, one));
            }
        }
        let others: Vec<_> =
            walk.parities().iter().map(|qubit| (qubit.mask, column(qubit.index, qubit.mask))).collect();
        self.each_group(
            walk,
            0..1,
            0,
            #[inline(always)]
            |fma, [states, _]: [&mut [A]; 2], group: Group, _: &mut [Lanes<A::Real>]| {
                let mut factor = A::of(Lanes::all(A::Real::of(1.0)).complex());
                for (mask, column) in &others {
                    factor = factor.product(fma, column[usize::from(is_odd(mask & group.position))]);
                }
                for (offset, own) in walk.offsets.iter().zip(&held) {
                    states[group.first ^ offset] = own.product(fma, factor);
                }
            },
        );
    }

    fn gates(&mut self, walk: &Walk) {
        let (terms, shrinks) = (walk.terms::<A>(false), Shrinks::new::<A>(walk));
        let are_uniform = terms.iter().all(Signed::is_uniform);
        let gates: Vec<_> = (0..walk.stage.used_slots as usize).map(|slot| walk.gate(slot, false)).collect();
        self.each_group(
            walk,
            0..1,
            0,
            #[inline(always)]
            |fma, [states, _]: [&mut [A]; 2], group: Group, _: &mut [Lanes<A::Real>]| {
                walk.scale(&shrinks, group, states, &mut []);
                if A::PARTS == 2 && !terms.is_empty() {
                    let phases = Phases::new(&terms, are_uniform, group);
                    for (held, offset) in walk.offsets.iter().enumerate() {
                        let at = group.first ^ offset;
                        states[at] = states[at].product(fma, A::of(phases.at(held)));
                    }
                }
                for two in gates.chunks(2) {
                    match two {
                        [low, high] if low.controls.is_empty() && high.controls.is_empty() => {
                            apply_two(fma, [low, high], states, group.first);
                        }
                        _ => {
                            for gate in two {
                                gate.apply(fma, states, group);
                            }
                        }
                    }
                }
            },
        );
    }

    fn undo_gates(&mut self, walk: &Walk, emit: Emit) {
        let (terms, signs) = (walk.terms::<A>(true), walk.signed(|_| Lanes::all(A::Real::of(1.0))));
        let (shrinks, are_uniform) = (Shrinks::new::<A>(walk), terms.iter().all(Signed::is_uniform));
        let gates: Vec<_> = (0..walk.stage.used_slots as usize).map(|slot| walk.gate(slot, true)).collect();
        let (first_term, is_undone) = (4 * gates.len(), walk.stage.flags & flag::LEADING == 0);
        let sums = self.each_group(
            walk,
            0..2 * usize::from(is_undone),
            first_term + terms.len(),
            #[inline(always)]
            |fma, [states, gradients]: [&mut [A]; 2], group: Group, sums: &mut [Lanes<A::Real>]| {
                for two in gates.chunks(2).rev() {
                    match two {
                        // They commute, so neither changes the other's overlaps.
                        [low, high] if low.controls.is_empty() && high.controls.is_empty() => {
                            low.weigh(fma, [states, gradients], group, sums);
                            high.weigh(fma, [states, gradients], group, sums);
                            if is_undone {
                                apply_two(fma, [low, high], states, group.first);
                                apply_two(fma, [low, high], gradients, group.first);
                            }
                        }
                        _ => {
                            for gate in two.iter().rev() {
                                gate.weigh(fma, [states, gradients], group, sums);
                                if is_undone {
                                    gate.apply(fma, states, group);
                                    gate.apply(fma, gradients, group);
                                }
                            }
                        }
                    }
                }
                if A::PARTS == 2 && !terms.is_empty() {
                    let (phases, mut weights) =
                        (Phases::new(&terms, are_uniform, group), [Lanes::default(); HELD]);
                    for (held, weight) in weights.iter_mut().enumerate() {
                        let (at, factor) = (group.first ^ walk.offsets[held], A::of(phases.at(held)));
                        *weight = overlap(states[at], gradients[at]).im;
                        (states[at], gradients[at]) =
                            (states[at].product(fma, factor), gradients[at].product(fma, factor));
                    }
                    transform(&mut weights, 0);
                    add_signed(&mut sums[first_term..], &signs, group, &weights);
                }
                walk.scale(&shrinks, group, gradients, states);
            },
        );
        walk.emit_overlaps::<A>(&sums, emit);
        for (term, sum) in
            walk.parities().iter().zip(&sums[first_term..]).filter(|(term, _)| term.sum != NONE)
        {
            emit(walk.context.angles.fused.gate_count() + term.index, &[*sum]);
        }
    }

    fn sum_words(&mut self, walk: &Walk, emit: Emit) {
        let (signs, flips) =
            (walk.signed(|_| Lanes::all(A::Real::of(1.0))), walk.stage.kind == stage::FLIPPING_WORDS);
        let sums = self.each_group(
            walk,
            0..0,
            signs.len(),
            #[inline(always)]
            |_, [states, _]: [&mut [A]; 2], group: Group, sums: &mut [Lanes<A::Real>]| {
                let mut values = [Lanes::default(); HELD];
                for low in (0..HELD / 2).map(|pair| 2 * pair) {
                    let (x, y) = (
                        states[group.first ^ walk.offsets[low]],
                        states[group.first ^ walk.offsets[low + 1]],
                    );
                    (values[low], values[low + 1]) = match flips {
                        true => (overlap(x, y).re + overlap(x, y).re, overlap(x, y).im + overlap(x, y).im),
                        false => (overlap(x, x).re + overlap(y, y).re, overlap(x, x).re - overlap(y, y).re),
                    };
                }
                transform(&mut values, 1);
                add_signed(sums, &signs, group, &values);
            },
        );
        walk.parities().iter().zip(sums).for_each(|(word, sum)| emit(word.index, &[sum]));
    }

    /// Adds 2 Σ c P |state⟩ to the gradient, for the words P and their gradients c.
    fn seed_words(&mut self, walk: &Walk) {
        let words = walk.signed(|word| {
            walk.context.word_gradients[word.index as usize].map(|value| A::Real::of(2.0 * value))
        });
        let flips = walk.stage.kind == stage::FLIPPING_WORDS;
        self.each_group(
            walk,
            1..2,
            0,
            #[inline(always)]
            |fma, [states, gradients]: [&mut [A]; 2], group: Group, _: &mut [Lanes<A::Real>]| {
                let mut values = by_class(&words, group);
                transform(&mut values, 1);
                for low in (0..HELD / 2).map(|pair| 2 * pair) {
                    let (at, other) = (group.first ^ walk.offsets[low], group.first ^ walk.offsets[low + 1]);
                    let both = Pairs::new(values[low], values[low + 1]);
                    let (g, h) = match flips {
                        true => (
                            A::of(both.conj()).product(fma, states[other]),
                            A::of(both).product(fma, states[at]),
                        ),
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
