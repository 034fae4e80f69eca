//! A stage of dense blocks. Backward, a block's sums are the gradient of its matrix: the gradient after it times the
//! conjugate of the state before it.

use qdp_kernels::gates::{HELD, NONE, stage};

use super::amplitude::Amplitude;
use super::angles::{Wide, narrowed};
use super::dense::Dense;
use super::shrinks::Shrinks;
use super::walk::{Controls, Emit, Group, Tiles, Walk};
use crate::backend::cpu::lanes::{LANES, Lanes};
use crate::base::simd::{Fma, turn_by_turn, unrolled, vectorised};

struct Block<'a, A> {
    entry: u32,
    /// What the states are multiplied by, and in a backward pass their gradient.
    matrices: [Vec<A>; 2],
    /// The offset of each of its values.
    lines: Vec<usize>,
    /// The held amplitudes at which those are zero, with their offsets.
    rests: Vec<(usize, usize)>,
    /// For each of its qubits, the lanes whose tiles exchange zero and one.
    flips: Vec<u32>,
    controls: Controls<'a>,
    /// Where its sums start among the stage's, if it has any.
    sums: Option<usize>,
}

/// Exchanges zero and one of each qubit in its lanes. `all` are a matrix's elements, with so many `parts` each.
fn flip<A: Amplitude>(all: &mut [A], parts: usize, flips: &[u32]) {
    for (bit, &lanes) in flips.iter().enumerate().filter(|(_, lanes)| **lanes != 0) {
        let both = (parts << bit) * ((1 << flips.len()) + 1);
        for at in (0..all.len()).filter(|at| at & parts << bit == 0) {
            (all[at], all[at ^ both]) =
                (all[at].or_where(lanes, all[at ^ both]), all[at ^ both].or_where(lanes, all[at]));
        }
    }
}

#[inline(always)]
fn dot<A: Amplitude>(fma: Fma, line: &[A], [a, b, c, d]: [A; 4]) -> A {
    let sum = line[0].product(fma, a).plus_product(fma, line[1], b);
    sum.plus_product(fma, line[2], c).plus_product(fma, line[3], d)
}

/// These two have no loop, since the compiler would vectorise across its turns.
#[inline(always)]
fn times<A: Amplitude>(fma: Fma, matrix: &[A; 16], x: [A; 4]) -> [A; 4] {
    [dot(fma, matrix, x), dot(fma, &matrix[4..], x), dot(fma, &matrix[8..], x), dot(fma, &matrix[12..], x)]
}

#[inline(always)]
fn plus<A: Amplitude>(fma: Fma, [a, b, c, d]: [A; 4], factor: A, x: [A; 4]) -> [A; 4] {
    [
        a.plus_product(fma, factor, x[0]),
        b.plus_product(fma, factor, x[1]),
        c.plus_product(fma, factor, x[2]),
        d.plus_product(fma, factor, x[3]),
    ]
}

impl<'a, A: Amplitude> Block<'a, A> {
    fn new(walk: &Walk<'a>, which: usize, qubits: usize, is_backward: bool) -> Self {
        let (angles, entry, first, size) =
            (walk.context.angles, walk.stage.gates[which], which * qubits, 1 << qubits);
        let flips: Vec<_> =
            walk.stage.slots[first..][..qubits].iter().map(|slot| walk.odd_lanes(slot.mask)).collect();
        let in_lanes = |matrix: &Dense| {
            let mut own = Vec::with_capacity(matrix.len());
            vectorised!(for at in 0..matrix.len() {
                own.push(narrowed(
                    if is_backward { matrix[at % size * size + at / size].conj() } else { matrix[at] },
                    entry,
                ));
            });
            flip(&mut own, 1, &flips);
            own
        };
        let own = in_lanes(&angles.block(entry, qubits, false));
        let matrices = match is_backward {
            false => [own, Vec::new()],
            true if angles.fused.has_undoing(entry) => [in_lanes(&angles.block(entry, qubits, true)), own],
            true => [own.clone(), own],
        };
        Self {
            entry,
            matrices,
            lines: (0..size).map(|line| walk.offsets[line << first]).collect(),
            rests: (0..HELD)
                .filter(|held| held >> first & (size - 1) == 0)
                .map(|held| (held, walk.offsets[held]))
                .collect(),
            flips,
            controls: walk.controls(which),
            sums: (walk.stage.sums[which] != NONE).then_some(which * size * size * A::PARTS),
        }
    }

    /// `held` takes the amplitudes as they were, and zeros where the controls are not met. Two lines at a time keep
    /// the registers busy.
    #[inline(always)]
    fn apply(&self, fma: Fma, size: usize, matrix: &[A], tile: &mut [A], group: Group, held: &mut [A; HELD]) {
        let (lines, matrix) = (&self.lines[..size], &matrix[..size * size]);
        for (&(low, offset), before) in self.rests.iter().zip(held.chunks_exact_mut(size)) {
            let (first, lanes) = (group.first ^ offset, self.controls.enabled(group, low));
            for (to, line) in before.iter_mut().zip(lines) {
                *to = tile[first ^ line];
            }
            for (two, lines) in
                matrix.chunks_exact(2 * size).zip(lines.as_chunks::<2>().0).filter(|_| lanes != 0)
            {
                let mut sums = [two[0].product(fma, before[0]), two[size].product(fma, before[0])];
                for column in 1..size {
                    sums[0] = sums[0].plus_product(fma, two[column], before[column]);
                    sums[1] = sums[1].plus_product(fma, two[size + column], before[column]);
                }
                if lanes != (1 << LANES) - 1 {
                    sums = [
                        tile[first ^ lines[0]].or_where(lanes, sums[0]),
                        tile[first ^ lines[1]].or_where(lanes, sums[1]),
                    ];
                }
                (tile[first ^ lines[0]], tile[first ^ lines[1]]) = (sums[0], sums[1]);
            }
            if lanes != (1 << LANES) - 1 {
                before.iter_mut().for_each(|z| *z = A::default().or_where(lanes, *z));
            }
        }
    }

    #[inline(always)]
    fn weigh(
        &self,
        fma: Fma,
        size: usize,
        after: &[A; HELD],
        states: &[A],
        group: Group,
        sums: &mut [Lanes<A::Real>],
    ) {
        let rests = &self.rests[..HELD / size];
        for (column, offset) in self.lines[..size].iter().enumerate() {
            let before = |rest: usize| states[group.first ^ rests[rest].1 ^ offset].conj();
            for line in 0..size {
                let mut sum = after[line].product(fma, before(0));
                for rest in 1..HELD / size {
                    sum = sum.plus_product(fma, after[rest * size + line], before(rest));
                }
                let (to, sum) = (&mut sums[(line * size + column) * A::PARTS..][..A::PARTS], sum.complex());
                to.iter_mut().zip([sum.re, sum.im]).for_each(|(to, part)| *to = *to + part);
                turn_by_turn();
            }
        }
    }

    /// The same as `visit`, for a real 4 × 4 matrix without controls. That is what a mixed state's qubit gets, and it
    /// fits in the registers, as do its sums.
    #[inline(always)]
    fn visit_quads(
        &self,
        fma: Fma,
        [states, gradients]: [&mut [A]; 2],
        group: Group,
        sums: &mut [Lanes<A::Real>],
    ) {
        let (across, down, last) = (self.lines[1], self.lines[2], states.len() - 1);
        let places = |offset: usize| {
            let at = group.first ^ offset;
            [at & last, (at ^ across) & last, (at ^ down) & last, (at ^ across ^ down) & last]
        };
        let Some(first) = self.matrices[0].first_chunk::<16>() else { return };
        let Some(second) = self.matrices[1].first_chunk::<16>() else {
            let matrix = *first;
            for &(_, offset) in &self.rests {
                let [a, b, c, d] = places(offset);
                [states[a], states[b], states[c], states[d]] =
                    times(fma, &matrix, [states[a], states[b], states[c], states[d]]);
                turn_by_turn();
            }
            return;
        };
        let (gradients, mut overlaps) = (&mut gradients[..=last], [[A::default(); 4]; 4]);
        for &(_, offset) in &self.rests {
            let [a, b, c, d] = places(offset);
            let before = times(fma, first, [states[a], states[b], states[c], states[d]]);
            [states[a], states[b], states[c], states[d]] = before;
            let after = [gradients[a], gradients[b], gradients[c], gradients[d]];
            let [p, q, r, s] = overlaps;
            overlaps = [
                plus(fma, p, after[0], before),
                plus(fma, q, after[1], before),
                plus(fma, r, after[2], before),
                plus(fma, s, after[3], before),
            ];
            [gradients[a], gradients[b], gradients[c], gradients[d]] = times(fma, second, after);
            turn_by_turn();
        }
        if let Some(sums) = self.sums.and_then(|first| sums[first..].first_chunk_mut::<16>()) {
            for (sum, own) in sums.iter_mut().zip(overlaps.as_flattened()) {
                *sum = *sum + own.complex().re;
                turn_by_turn();
            }
        }
    }

    #[inline(always)]
    fn visit(
        &self,
        fma: Fma,
        size: usize,
        mut tiles: [&mut [A]; 2],
        group: Group,
        held: &mut [A; HELD],
        sums: &mut [Lanes<A::Real>],
    ) {
        for (matrix, tile) in self.matrices.iter().zip(&mut tiles).filter(|(matrix, _)| !matrix.is_empty()) {
            self.apply(fma, size, matrix, tile, group, held);
        }
        if let Some(first) = self.sums {
            self.weigh(fma, size, held, tiles[0], group, &mut sums[first..]);
        }
    }
}

impl<A: Amplitude> Tiles<A> {
    pub fn blocks(&mut self, walk: &Walk, emit: Emit) {
        let (is_backward, slots) = (self.gradients.len() > 0, usize::from(walk.stage.used_slots));
        let qubits = if walk.stage.kind == stage::TWO_BLOCKS { 2 } else { slots };
        let blocks: Vec<_> =
            (0..slots / qubits).map(|which| Block::<A>::new(walk, which, qubits, is_backward)).collect();
        let (size, mut held) = (1_usize << qubits, [A::default(); HELD]);
        let (count, shrinks) = (size * size * A::PARTS, Shrinks::new::<A>(walk));
        let mut sums: Vec<Wide> = self.each_group(
            walk,
            0..2,
            blocks.iter().filter_map(|block| block.sums).max().map_or(0, |last| last + count),
            #[inline(always)]
            |fma, [states, gradients]: [&mut [A]; 2], group: Group, sums: &mut [Lanes<A::Real>]| {
                if A::PARTS == 1 && !is_backward {
                    walk.scale(&shrinks, group, states, &mut []);
                }
                for block in &blocks {
                    if A::PARTS == 1 && size == 4 && block.controls.is_empty() {
                        block.visit_quads(fma, [states, gradients], group, sums);
                    } else {
                        unrolled!(
                            size,
                            block.visit(fma, size, [states, gradients], group, &mut held, sums),
                            4
                        );
                    }
                }
                if A::PARTS == 1 && is_backward {
                    walk.scale(&shrinks, group, gradients, states);
                }
            },
        );
        for block in &blocks {
            if let Some(own) = block.sums.map(|first| &mut sums[first..first + count]) {
                flip(own, A::PARTS, &block.flips);
                emit(block.entry, own);
            }
        }
    }
}
