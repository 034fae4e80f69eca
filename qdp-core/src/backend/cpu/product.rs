//! The product family on the CPU: a table for the low index bits, times a factor for the high ones.

use std::f64::consts::FRAC_1_SQRT_2;

use multiversion::multiversion;
use num_complex::{Complex, Complex64};

use super::real::Real;
use super::rows::{PerQubit, Rows, TASK};
use crate::Result;
use crate::encoding::Product;

/// Index bits that the innermost loop spans.
const LOW_BITS: usize = 5;
const LOW: usize = 1 << LOW_BITS;

type Qubit = [Complex64; 2];

#[inline]
fn qubit(family: &Product, feature: f64) -> Qubit {
    let up = f64::rotation(f64::turn(family.scale * feature));
    let down = if family.symmetric { up.conj() } else { Complex64::ONE };
    let (mut zero, mut one) = (down, up);
    for _ in 1..family.layers {
        (zero, one) = ((zero + one) * FRAC_1_SQRT_2 * down, (zero - one) * FRAC_1_SQRT_2 * up);
    }
    [family.mix[0] * zero + family.mix[1] * one, family.mix[2] * zero + family.mix[3] * one]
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
#[multiversion(targets("x86_64+avx512f+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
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

pub(super) fn encode<T: Real>(rows: &Rows, family: &Product, out: &mut [Complex<T>]) -> Result<()> {
    const { assert!(TASK <= LOW * LOW * LOW) };
    let n = rows.plan.qubits as usize;
    rows.each_piece(out, TASK, |row, first, out| {
        let mut qubits: PerQubit<Qubit> = [[Complex64::ZERO; 2]; _];
        for k in 0..n {
            let feature = if k < rows.plan.width { rows.value(row, k)? } else { 0.0 };
            qubits[if family.reversed { n - 1 - k } else { k }] = qubit(family, feature);
        }
        let inside = out.len().ilog2() as usize;
        let factor = (inside..n).map(|bit| qubits[bit][first >> bit & 1]).product();
        expand(&qubits[..inside], factor, out);
        Ok(())
    })
}
