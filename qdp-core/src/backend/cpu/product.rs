//! The product family on the CPU: a table for the low index bits, times a factor for the high ones.

use std::f64::consts::FRAC_1_SQRT_2;

use num_complex::{Complex, Complex64};

use super::real::Real;
use super::rows::{Rows, TASK};
use crate::base::error::Result;
use crate::base::simd::{unrolled, vectorised};
use crate::program::family::Product;
use crate::program::width::MAX_QUBITS;

/// Index bits that the innermost loop spans.
const LOW_BITS: usize = 5;
const LOW: usize = 1 << LOW_BITS;

pub(super) type Qubit = [Complex64; 2];
type Turn = <f64 as Real>::Turn;

/// Features whose qubits are worked out side by side.
const BLOCK: usize = 64;

fn turn(family: &Product, feature: f64) -> Turn {
    f64::turn(family.scale * feature)
}

/// The diagonal of a feature's phase gate.
#[inline(always)]
fn gate(family: &Product, turn: Turn) -> Qubit {
    let up = f64::rotation(turn);
    [if family.symmetric { up.conj() } else { Complex64::ONE }, up]
}

/// A Hadamard gate, and then a diagonal one.
#[inline(always)]
fn layer([zero, one]: Qubit, [down, up]: Qubit) -> Qubit {
    [(zero + one) * FRAC_1_SQRT_2 * down, (zero - one) * FRAC_1_SQRT_2 * up]
}

#[inline(always)]
fn mixed(family: &Product, [zero, one]: Qubit) -> Qubit {
    [family.mix[0] * zero + family.mix[1] * one, family.mix[2] * zero + family.mix[3] * one]
}

#[inline(always)]
fn make_qubits(family: &Product, turns: &[Turn], qubits: &mut [Qubit]) {
    qubits.iter_mut().zip(turns).for_each(|(qubit, &turn)| *qubit = gate(family, turn));
    if family.layers > 1 {
        for qubit in qubits.iter_mut() {
            *qubit = (1..family.layers).fold(*qubit, |so_far, _| layer(so_far, *qubit));
        }
    }
    qubits.iter_mut().for_each(|qubit| *qubit = mixed(family, *qubit));
}

/// A qubit, and its derivative by the feature.
pub(super) fn qubit_and_slope(family: &Product, feature: f64) -> [Qubit; 2] {
    let (gate, rate) = (gate(family, turn(family, feature)), Complex64::new(0.0, family.scale));
    let gate_slope = [if family.symmetric { -rate * gate[0] } else { Complex64::ZERO }, rate * gate[1]];
    let next = |[qubit, slope]: [Qubit; 2], _| {
        let (carried, added) = (layer(slope, gate), layer(qubit, gate_slope));
        [layer(qubit, gate), [carried[0] + added[0], carried[1] + added[1]]]
    };
    (1..family.layers).fold([gate, gate_slope], next).map(|part| mixed(family, part))
}

/// `factor` times the product state of up to `LOW_BITS` qubits.
#[inline(always)]
fn table(qubits: &[Qubit], factor: Complex64) -> [Complex64; LOW] {
    let mut table = [factor; LOW];
    for (bit, [zero, one]) in qubits.iter().enumerate() {
        let (lower, upper) = table.split_at_mut(1 << bit);
        for (lower, upper) in lower.iter_mut().zip(upper) {
            (*lower, *upper) = (*lower * zero, *lower * one);
        }
    }
    table
}

/// Writes `factor` times the product state of `qubits`.
#[inline(always)]
fn expand<T: Real>(qubits: &[Qubit], factor: Complex64, out: &mut [Complex<T>]) {
    let narrow = |z: Complex64| Complex::new(T::of(z.re), T::of(z.im));
    let (low, rest) = qubits.split_at(qubits.len().min(LOW_BITS));
    let low = table(low, factor).map(narrow);
    if rest.is_empty() {
        return out.copy_from_slice(&low[..out.len()]);
    }
    // z × w = z × Re w + (i z) × Im w, which treats real and imaginary parts alike.
    let turned = low.map(|z| Complex::new(-z.im, z.re));
    let (low, turned): (&[T], &[T]) = (bytemuck::cast_slice(&low), bytemuck::cast_slice(&turned));
    let (middle, high) = rest.split_at(rest.len().min(LOW_BITS));
    let (middle, high) = (table(middle, Complex64::ONE), table(high, Complex64::ONE));
    for (index, out) in bytemuck::cast_slice_mut::<_, T>(out).chunks_exact_mut(2 * LOW).enumerate() {
        let w = narrow(middle[index % LOW] * high[index / LOW]);
        for part in 0..2 * LOW {
            out[part] = low[part] * w.re + turned[part] * w.im;
        }
    }
}

/// Writes the amplitudes from `first` on of each of several states of `n` qubits, 2 to the power `inside` of each.
#[inline(always)]
fn expand_each<T: Real>(qubits: &[Qubit], n: usize, inside: usize, first: usize, out: &mut [Complex<T>]) {
    for (qubits, out) in qubits.chunks_exact(n).zip(out.chunks_exact_mut(1 << inside)) {
        let factor = (inside..n).map(|bit| qubits[bit][first >> bit & 1]).product();
        expand(&qubits[..inside], factor, out);
    }
}

pub(super) fn encode<T: Real>(rows: &Rows, family: &Product, out: &mut [Complex<T>]) -> Result<()> {
    const { assert!(TASK <= LOW * LOW * LOW && MAX_QUBITS as usize <= BLOCK) };
    let (n, inside) = (rows.plan.qubits as usize, rows.plan.amplitudes().min(TASK).ilog2() as usize);
    rows.each_task(out, TASK, |row, first, out| {
        let (mut turns, mut qubits) = ([Turn::default(); BLOCK], [[Complex64::ZERO; 2]; BLOCK]);
        for (row, out) in (row..).step_by(BLOCK / n).zip(out.chunks_mut((BLOCK / n) << inside)) {
            let count = n * (out.len() >> inside);
            for (row, turns) in (row..).zip(turns[..count].chunks_exact_mut(n)) {
                for k in 0..rows.plan.width {
                    turns[if family.reversed { n - 1 - k } else { k }] = turn(family, rows.value(row, k)?);
                }
            }
            vectorised!(make_qubits(family, &turns[..count], &mut qubits[..count]));
            vectorised!(unrolled!(inside, expand_each(&qubits, n, inside, first, out)));
        }
        Ok(())
    })
}
