//! The matrices of a circuit's dense blocks, in double, and back from their gradients to those of their factors.

use num_complex::Complex64;
use qdp_kernels::gates::{Factor, factor};

use super::amplitude::Exact;
use super::angles::{Adjoints, Angles, Wide, generator, in_all_lanes, rotation};
use crate::backend::cpu::lanes::{LANES, Lanes, Pairs};
use crate::base::simd::{Fma, turn_by_turn, vectorised};
use crate::program::gates::undoing::inverse;

/// A matrix in each lane, row by row.
pub(super) type Dense = Vec<Pairs<f64>>;

/// The pairs of elements that a factor on one bit joins, where its controls are met.
fn pairs(own: &Factor, size: usize) -> impl Iterator<Item = (usize, usize)> {
    let (step, read, wanted) =
        (size << own.target, usize::from(own.controls | 1 << own.target), usize::from(own.wanted));
    (0..size)
        .filter(move |line| line & read == wanted)
        .flat_map(move |line| line * size..(line + 1) * size)
        .map(move |at| (at, at + step))
}

/// The adjoint of each lane's inverse.
fn inverted(matrix: &Dense) -> Dense {
    let (size, mut result) = (matrix.len().isqrt(), matrix.clone());
    let (mut last, mut inverted) = (Vec::new(), Vec::new());
    for lane in 0..LANES {
        let own: Vec<_> = matrix.iter().map(|z| Complex64::new(z.re.0[lane], z.im.0[lane])).collect();
        if own != last {
            (inverted, last) = (inverse(own.clone(), size), own);
        }
        for (at, z) in inverted.iter().enumerate() {
            let to = &mut result[at % size * size + at / size];
            (to.re.0[lane], to.im.0[lane]) = (z.re, -z.im);
        }
    }
    result
}

#[inline(never)]
fn turn(own: &Factor, by: &Exact, matrix: &mut Dense) {
    let each = pairs(own, matrix.len().isqrt());
    vectorised!(|fma| for (zero, one) in each {
        (matrix[zero], matrix[one]) = by.apply(fma, matrix[zero], matrix[one]);
    });
}

#[inline(never)]
fn multiply(fixed: &[Complex64], is_adjoint: bool, matrix: &mut Dense) {
    let (size, before) =
        (matrix.len().isqrt(), std::mem::replace(matrix, vec![Pairs::default(); fixed.len()]));
    vectorised!(|fma| for (at, z) in fixed.iter().enumerate().filter(|(_, z)| **z != Complex64::ZERO) {
        let (to, from, z) =
            if is_adjoint { (at % size, at / size, z.conj()) } else { (at / size, at % size, *z) };
        for column in 0..size {
            let sum = &mut matrix[to * size + column];
            *sum = sum.plus_product(fma, in_all_lanes(z), before[from * size + column]);
            turn_by_turn();
        }
    });
}

#[inline(always)]
fn slope(fma: Fma, own: &Factor, matrix: &Dense, gradient: &Dense) -> Wide {
    let (change, mut sum) = (generator(own.kind, Wide::all(own.scale)), Wide::default());
    for (zero, one) in pairs(own, matrix.len().isqrt()) {
        let (x, y) = change.apply(fma, matrix[zero], matrix[one]);
        for (g, z) in [(gradient[zero], x), (gradient[one], y)] {
            sum = sum.plus_product(fma, g.re, z.re).plus_product(fma, g.im, z.im);
        }
    }
    sum
}

fn identity(size: usize) -> Dense {
    (0..size * size).map(|at| in_all_lanes(f64::from(at % (size + 1) == 0).into())).collect()
}

impl Angles<'_> {
    /// Multiplies matrices by a factor of a block, or by its adjoint. For each that has `true`, a fixed factor gives way to
    /// the one whose adjoint undoes it.
    fn apply_factor(&self, entry: u32, at: usize, is_adjoint: bool, matrices: &mut [(&mut Dense, bool)]) {
        let own = &self.fused.factors(entry)[at];
        if own.kind == factor::FIXED {
            for (matrix, is_undoing) in matrices {
                let qubits = matrix.len().ilog2() as usize / 2;
                multiply(self.fixed(own, qubits, *is_undoing), is_adjoint, matrix);
            }
            return;
        }
        let by = vectorised!(self.turn(entry, at));
        let by = rotation(own.kind, if is_adjoint { by.conj() } else { by }, 1.0);
        matrices.iter_mut().for_each(|(matrix, _)| turn(own, &by, matrix));
    }

    fn fixed(&self, own: &Factor, qubits: usize, is_undoing: bool) -> &[Complex64] {
        let skipped = u32::from(is_undoing && own.needs_undoing()) << (2 * qubits - 2);
        self.fused.fixed(&Factor { argument: own.argument + skipped, ..*own }, qubits)
    }

    /// Its matrix, or the one whose adjoint undoes that.
    pub fn block(&self, entry: u32, qubits: usize, is_undoing: bool) -> Dense {
        let factors = self.fused.factors(entry);
        let is_fixed = factors[0].kind == factor::FIXED;
        let mut matrix: Dense = if self.fused.is_given(entry) {
            let element =
                |own: &[Factor]| Pairs::new(self.value(own[0].argument), self.value(own[1].argument));
            return match is_undoing {
                false => factors.chunks(2).map(element).collect(),
                true if factors[0].target == factor::LOSSY => identity(1 << qubits),
                true => inverted(&self.block(entry, qubits, false)),
            };
        } else if is_fixed {
            self.fixed(&factors[0], qubits, is_undoing).iter().map(|&z| in_all_lanes(z)).collect()
        } else {
            identity(1 << qubits)
        };
        (usize::from(is_fixed)..factors.len())
            .for_each(|at| self.apply_factor(entry, at, false, &mut [(&mut matrix, is_undoing)]));
        matrix
    }
}

impl Adjoints {
    /// `sums` are the gradient of the matrix, with or without its imaginary parts. This is the adjoint method, with the
    /// matrix's columns for the states.
    pub fn add_block(&mut self, angles: &Angles, entry: u32, sums: &[Wide]) {
        let (factors, qubits) = (angles.fused.factors(entry), sums.len().ilog2() as usize / 2);
        let element =
            |parts: &[Wide]| Pairs::new(parts[0], parts.get(1).copied().unwrap_or(Lanes::default()));
        let mut gradient: Dense = sums.chunks(sums.len() >> (2 * qubits)).map(element).collect();
        if angles.fused.is_given(entry) {
            let parts = gradient.iter().flat_map(|z| [z.re, z.im]);
            return factors.iter().zip(parts).for_each(|(own, part)| self.add(own.argument, part));
        }
        let mut matrix = angles.block(entry, qubits, false);
        let first = factors.iter().position(|own| own.kind != factor::FIXED).unwrap_or(factors.len());
        for (at, own) in factors.iter().enumerate().skip(first).rev() {
            if own.kind != factor::FIXED {
                self.add(own.argument, vectorised!(|fma| slope(fma, own, &matrix, &gradient)));
            }
            if at > first {
                angles.apply_factor(entry, at, true, &mut [(&mut matrix, true), (&mut gradient, false)]);
            }
        }
    }
}
