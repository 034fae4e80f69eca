//! Marks the stages in which a GPU can save work.

use num_complex::Complex64;
use qdp_kernels::gates::{Factor, Stage, factor, flag, stage};

use crate::program::gates::Gates;
use crate::program::gates::fused::Fused;

/// What the tables of a schedule's factors may take.
const TABLE_BYTES: usize = 64 << 20;
/// Anything smaller is rounding.
const NOTHING: f64 = 2e-15;

/// One element of a factor of a block on two qubits.
fn element(fused: &Fused, own: &Factor, angle: f64, line: usize, column: usize) -> Complex64 {
    if own.kind == factor::FIXED {
        return fused.fixed(own, 2)[4 * line + column];
    } else if line as u8 & own.controls != own.wanted || (line ^ column) & !(1 << own.target) != 0 {
        return f64::from(line == column).into();
    }
    let ((sine, cosine), is_one) = (angle.sin_cos(), line >> own.target & 1 == 1);
    let signed = if is_one { sine } else { -sine };
    match (own.kind, line == column) {
        (factor::X | factor::Y, true) => cosine.into(),
        (factor::X, false) => Complex64::new(0.0, -sine),
        (factor::Y, false) => signed.into(),
        (factor::Z, true) => Complex64::new(cosine, signed),
        (_, true) => Complex64::cis(angle * f64::from(is_one)),
        (_, false) => Complex64::ZERO,
    }
}

/// The matrix is a polynomial in the sines and cosines of its angles. So an element that is zero at these angles, which
/// have no relation to each other, is zero at all.
fn is_sparse(gates: &Gates, entry: u32) -> bool {
    let fused = &*gates.fused;
    let identity: [Complex64; 16] = std::array::from_fn(|at| f64::from(at % 5 == 0).into());
    let times = |matrix: [Complex64; 16], (number, own): (u32, &Factor)| {
        let angle = f64::from(number).sin();
        let left: [_; 16] = std::array::from_fn(|at| element(fused, own, angle, at / 4, at % 4));
        std::array::from_fn(|at| (0..4).map(|k| left[at / 4 * 4 + k] * matrix[4 * k + at % 4]).sum())
    };
    let is_known =
        |at: &usize| if gates.is_real { *at < 4 } else { !((at / 4) ^ (at % 4)).is_multiple_of(3) };
    !fused.is_given(entry) && {
        let matrix = (1..).zip(fused.factors(entry)).fold(identity, times);
        (0..16).filter(is_known).all(|at| (matrix[at] - identity[at]).l1_norm() < NOTHING)
    }
}

/// Each table of factors takes so many `bytes`.
pub(super) fn mark(gates: &Gates, stages: &mut [Stage], bytes: usize) {
    for own in stages.iter_mut().filter(|own| own.kind == stage::TWO_BLOCKS) {
        let blocks = &own.gates[..usize::from(own.used_slots / 2)];
        own.flags |= flag::SPARSE * u16::from(blocks.iter().all(|&entry| is_sparse(gates, entry)));
    }
    let has_lists = |own: &&mut Stage| {
        matches!(own.kind, stage::GATES | stage::TWO_BLOCKS)
            && own.flags & flag::FULL == 0
            && (own.parity_count > 0 || own.signs[0] < own.signs[1])
    };
    let most = if gates.is_mixed() { TABLE_BYTES / bytes } else { 0 };
    for (number, own) in (0..).zip(stages.iter_mut().filter(has_lists).take(most)) {
        (own.flags, own.factor_table) = (own.flags | flag::TABLE, number);
    }
}
