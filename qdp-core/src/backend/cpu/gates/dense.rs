//! The matrices of a circuit's dense blocks, in double, and back from their gradients to those of their factors.

use num_complex::Complex64;
use qdp_kernels::gates::{Factor, factor};

use super::amplitude::Exact;
use super::angles::{Adjoints, Angles, Wide, generator, in_all_lanes, rotation};
use crate::backend::cpu::lanes::{LANES, Lanes, Pairs};
use crate::base::simd::{Fma, turn_by_turn, vectorised};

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

/// Gauss-Jordan elimination with the largest pivots. A matrix that is nearly singular gives NaN.
fn inverse(mut left: Vec<Complex64>, size: usize) -> Vec<Complex64> {
    let mut right: Vec<Complex64> =
        (0..size * size).map(|at| f64::from(at % (size + 1) == 0).into()).collect();
    for step in 0..size {
        let square = |line: &usize| left[line * size + step].norm_sqr();
        let pivot = (step..size).max_by(|a, b| square(a).total_cmp(&square(b))).expect("a line is left");
        let scale =
            left[pivot * size + step].conj() / if square(&pivot) > 1e-6 { square(&pivot) } else { f64::NAN };
        let mut leads: Vec<_> = left.iter().skip(step).step_by(size).copied().collect();
        leads.swap(step, pivot);
        for side in [&mut left, &mut right] {
            for column in 0..size {
                side.swap(step * size + column, pivot * size + column);
                let top = side[step * size + column] * scale;
                (0..size).for_each(|line| side[line * size + column] -= leads[line] * top);
                side[step * size + column] = top;
            }
        }
    }
    right
}

/// The adjoint of each lane's inverse.
pub(super) fn undoing(matrix: &Dense) -> Dense {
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

impl Angles<'_> {
    /// Multiplies matrices by a factor of a block, or by its adjoint.
    fn apply_factor(&self, entry: u32, at: usize, is_adjoint: bool, matrices: &mut [&mut Dense]) {
        let own = &self.fused.factors(entry)[at];
        if own.kind == factor::FIXED {
            let fixed = self.fused.fixed(own, matrices[0].len().ilog2() as usize / 2);
            return matrices.iter_mut().for_each(|matrix| multiply(fixed, is_adjoint, matrix));
        }
        let by = vectorised!(self.turn(entry, at));
        let by = rotation(own.kind, if is_adjoint { by.conj() } else { by }, 1.0);
        matrices.iter_mut().for_each(|matrix| turn(own, &by, matrix));
    }

    pub fn block(&self, entry: u32, qubits: usize) -> Dense {
        let (factors, size) = (self.fused.factors(entry), 1 << qubits);
        let is_fixed = factors[0].kind == factor::FIXED;
        let mut matrix: Dense = if self.fused.is_given(entry) {
            return factors
                .chunks(2)
                .map(|own| Pairs::new(self.value(own[0].argument), self.value(own[1].argument)))
                .collect();
        } else if is_fixed {
            self.fused.fixed(&factors[0], qubits).iter().map(|&z| in_all_lanes(z)).collect()
        } else {
            (0..size * size).map(|at| in_all_lanes(f64::from(at % (size + 1) == 0).into())).collect()
        };
        (usize::from(is_fixed)..factors.len())
            .for_each(|at| self.apply_factor(entry, at, false, &mut [&mut matrix]));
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
        let mut matrix = angles.block(entry, qubits);
        let first = factors.iter().position(|own| own.kind != factor::FIXED).unwrap_or(factors.len());
        for (at, own) in factors.iter().enumerate().skip(first).rev() {
            if own.kind != factor::FIXED {
                self.add(own.argument, vectorised!(|fma| slope(fma, own, &matrix, &gradient)));
            }
            if at > first {
                angles.apply_factor(entry, at, true, &mut [&mut matrix, &mut gradient]);
            }
        }
    }
}
